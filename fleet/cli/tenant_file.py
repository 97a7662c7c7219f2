"""Reads a list of tenants from CSV or JSON, as people and spreadsheets save it."""

import codecs
import csv
import io
import json
import math
import re
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, Final, NamedTuple

from fleet.errors import UserError

MAX_BYTES: Final = 256 << 20
MAX_SHARDS: Final = 65_536
MAX_WEIGHT: Final = 1e18

_COLUMNS: Final = ("tenant", "weight", "shard")
_SEPARATORS: Final = ",;\t|"
_HEADER_WITHIN: Final = 50
_NO_SHARD: Final = frozenset({"", "-", "na", "n/a", "#n/a", "nan", "none", "null"})
_TOTALS: Final = frozenset({"total", "totals", "grand total", "sum"})
_INDEX: Final = re.compile(r"0*([0-9]{1,5})(?:[.,]0{1,2})?")


@dataclass(frozen=True)
class Tenants:
    names: list[str]
    weights: list[float]
    shards: list[int | None]


class _Row(NamedTuple):
    line: int
    tenant: str
    weight: str
    shard: str


class _Refusal(Exception):
    def __init__(self, line: int, reason: str) -> None:
        super().__init__(f"line {line}: {reason}")


def read_tenants(path: str) -> Tenants:
    """Reads a file, or standard input for `-`. The content decides the format, not the name."""
    source = "standard input" if path == "-" else path if path.isprintable() else repr(path)
    try:
        with sys.stdin.buffer if path == "-" else Path(path).open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise UserError(f"cannot read {source}: {error.strerror}") from None
    if len(data) > MAX_BYTES:
        raise UserError(f"{source} is larger than {MAX_BYTES >> 20} MiB")
    try:
        return _parse(_decode(data))
    except _Refusal as refusal:
        raise UserError(f"{source}, {refusal}") from None


def _decode(data: bytes) -> str:
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError:
        # What Excel writes for "CSV" in western locales.
        text = data.removeprefix(codecs.BOM_UTF8).decode("cp1252", "replace")
    if "\0" in text:
        raise _Refusal(1, "this is not text; save it as CSV or JSON")
    text = text.replace("\r\n", "\n").replace("\r", "\n").rstrip("\x1a")
    return re.sub(r"(?m)^```\w*$", "", text)


def _parse(text: str) -> Tenants:
    if re.match(r"\s*[\[{]", text):
        rows, separator = list(_json_rows(text)), ","
    else:
        header = _find_header(text)
        rows, separator = list(_csv_rows(text, header)), header.separator
    lines: dict[str, int] = {}
    for row in rows:
        if not row.tenant:
            raise _Refusal(row.line, "the tenant has no name")
        if "\n" in row.tenant:
            raise _Refusal(row.line, "the tenant's name spans lines; is a quotation mark missing?")
        if row.tenant in lines:
            raise _Refusal(
                row.line, f"duplicate tenant {_quote(row.tenant)}, first on line {lines[row.tenant]}"
            )
        lines[row.tenant] = row.line
    weights = _weights(rows, separator)
    if _ends_in_total(rows, weights):
        del rows[-1], weights[-1]
    return Tenants([row.tenant for row in rows], weights, [_shard(row) for row in rows])


def _ends_in_total(rows: Sequence[_Row], weights: Sequence[float]) -> bool:
    named = len(rows) > 2 and rows[-1].tenant.lower().rstrip(":") in _TOTALS
    return named and math.isclose(weights[-1], sum(weights[:-1]), rel_tol=1e-3)


def _quote(text: str) -> str:
    return repr(text if len(text) <= 60 else f"{text[:60]}...")


class _Header(NamedTuple):
    line: int
    separator: str
    names: list[str]


def _find_header(text: str) -> _Header:
    for number, line in enumerate(islice(io.StringIO(text), _HEADER_WITHIN), 1):
        for separator in _SEPARATORS:
            cells = next(
                csv.reader([line[: csv.field_size_limit()]], delimiter=separator, skipinitialspace=True)
            )
            names = [cell.strip().lower() for cell in cells]
            if "tenant" in names and "weight" in names:
                _refuse_repeats(names, number)
                return _Header(number, separator, names)
    raise _Refusal(1, "expected JSON, or a CSV header with the columns tenant, weight and optionally shard")


def _refuse_repeats(names: Sequence[str], line: int) -> None:
    for name in _COLUMNS:
        if names.count(name) > 1:
            raise _Refusal(line, f"{name} is given twice")


def _csv_rows(text: str, header: _Header) -> Iterator[_Row]:
    body = islice(io.StringIO(text), header.line, None)
    reader = csv.reader(body, delimiter=header.separator, skipinitialspace=True)
    width = max(position for position, name in enumerate(header.names) if name) + 1
    positions = [header.names.index(name) if name in header.names else width for name in _COLUMNS]
    unbalanced = text.count('"') % 2
    line = header.line + 1
    try:
        for raw in reader:
            cells = [cell.strip() for cell in raw]
            if unbalanced and any("\n" in cell for cell in raw):
                raise _Refusal(line, "a quotation mark is never closed")
            if any(cells[width:]):
                raise _Refusal(
                    line, f"more values than columns; quote a value that holds {header.separator!r}"
                )
            if any(cells) and not _is_comment_or_header(cells, header):
                cells += [""] * (width + 1 - len(cells))
                yield _Row(line, *(cells[position] for position in positions))
            line = header.line + reader.line_num + 1
    except csv.Error as error:
        raise _Refusal(line, f"not CSV: {error}") from None


def _is_comment_or_header(cells: list[str], header: _Header) -> bool:
    if cells[0].startswith("#"):
        return not any(cells[1:])
    return cells[0].lower() == header.names[0] and [cell.lower() for cell in cells] == header.names


class _JsonObject(NamedTuple):
    line: int
    pairs: list[tuple[str, Any]]


def _object_lines(text: str) -> Iterator[int]:
    """The line on which each object opens, in the order in which they close. `json` tells no positions."""
    line, opened = 1, []
    for token in re.finditer(r'"(?:[^"\\]++|\\.)*+"|([{}\n])', text):
        if token[1] == "\n":
            line += 1
        elif token[1] == "{":
            opened.append(line)
        elif token[1] == "}":
            yield opened.pop()


def _json_documents(text: str) -> Iterator[Any]:
    lines = _object_lines(text)
    # Numbers stay text, so that they are judged as those in CSV are.
    decoder = json.JSONDecoder(
        object_pairs_hook=lambda pairs: _JsonObject(next(lines), pairs),
        parse_float=str,
        parse_int=str,
        parse_constant=str,
    )
    content, position = re.compile(r"\S"), 0
    while start := content.search(text, position):
        try:
            document, position = decoder.raw_decode(text, start.start())
        except json.JSONDecodeError as error:
            raise _Refusal(error.lineno, f"not JSON at column {error.colno}: {error.msg}") from None
        except RecursionError:
            raise _Refusal(text.count("\n", 0, start.start()) + 1, "nested too deeply") from None
        yield document


def _json_rows(text: str) -> Iterator[_Row]:
    """Takes a list of objects, the same under the key `tenants`, or one object after another."""
    line = 1
    for document in _json_documents(text):
        if isinstance(document, _JsonObject):
            document = next((value for key, value in document.pairs if key.lower() == "tenants"), document)
        for number, entry in enumerate(document if isinstance(document, list) else [document], 1):
            if not isinstance(entry, _JsonObject):
                raise _Refusal(line, f"entry {number} of this list is not an object with tenant and weight")
            line = entry.line
            yield _json_row(entry)


def _json_row(entry: _JsonObject) -> _Row:
    fields = {key.strip().lower(): value for key, value in entry.pairs}
    if len(fields) < len(entry.pairs):
        _refuse_repeats([key.strip().lower() for key, _ in entry.pairs], entry.line)
    if "tenant" not in fields:
        raise _Refusal(entry.line, "expected an object with the keys tenant and weight, and optionally shard")
    for name in _COLUMNS:
        if not isinstance(fields.get(name), str | None):
            raise _Refusal(entry.line, f"the {name} is neither text nor a number")
    row = _Row(entry.line, *((fields.get(name) or "").strip() for name in _COLUMNS))
    if re.search("[\ud800-\udfff]", row.tenant):
        raise _Refusal(entry.line, f"tenant {_quote(row.tenant)} is not valid Unicode")
    return row


class _Notation:
    """A way to write numbers: its decimal mark, and what may stand between groups of digits."""

    def __init__(self, mark: str, other: str) -> None:
        gaps = f"{other} '\u00a0\u202f\u2019"
        whole = f"[0-9]+|[1-9][0-9]{{0,2}}(?:[{gaps}][0-9]{{3}})+"
        self._pattern = re.compile(
            f"[+-]?(?:(?:{whole})(?:[{mark}][0-9]*)?|[{mark}][0-9]+)(?:[eE][+-]?[0-9]+)?"
        )
        self._plain = str.maketrans(mark, ".", gaps)

    def read(self, text: str) -> float | None:
        return float(text.translate(self._plain)) if self._pattern.fullmatch(text) else None


_POINT: Final = _Notation(".", ",")
_COMMA: Final = _Notation(",", ".")


def _weights(rows: Sequence[_Row], separator: str) -> list[float]:
    notation = _notation(rows, separator)
    weights = []
    for row in rows:
        weight = notation.read(row.weight)
        if weight is None or not 0 <= weight <= MAX_WEIGHT:
            raise _Refusal(
                row.line, f"weight {_quote(row.weight)} of {_quote(row.tenant)} {_fault(row, weight)}"
            )
        weights.append(abs(weight))
    return weights


def _fault(row: _Row, weight: float | None) -> str:
    if weight is not None:
        return "is negative" if weight < 0 else f"is above {MAX_WEIGHT:g}"
    if _POINT.read(row.weight) is None and _COMMA.read(row.weight) is None:
        return "is not a number" if row.weight else "is missing"
    return "has another decimal mark than the other weights"


def _notation(rows: Sequence[_Row], separator: str) -> _Notation:
    """The first weight that can be read only one way settles how all are read."""
    # Spreadsheets separate with semicolons where the comma is the decimal mark.
    if separator != ";" and not any("," in row.weight for row in rows):
        return _POINT
    doubtful = None
    for row in rows:
        point, comma = _POINT.read(row.weight), _COMMA.read(row.weight)
        if (point is None) != (comma is None):
            return _COMMA if point is None else _POINT
        if point != comma:
            doubtful = doubtful or row
    if doubtful:
        digits, decimal = re.sub("[.,]", "", doubtful.weight), doubtful.weight.replace(",", ".")
        raise _Refusal(
            doubtful.line, f"weight {_quote(doubtful.weight)} is ambiguous; write {digits} or {decimal}0"
        )
    return _POINT


def _shard(row: _Row) -> int | None:
    if row.shard.lower() in _NO_SHARD:
        return None
    index = _INDEX.fullmatch(row.shard)
    if not index or int(index[1]) >= MAX_SHARDS:
        raise _Refusal(row.line, f"shard {_quote(row.shard)} is not an index from 0 to {MAX_SHARDS - 1}")
    return int(index[1])
