"""The server's JSON, parsed piece by piece so that a list never has to fit in memory."""

import codecs
import json
import re
from collections.abc import Iterator
from typing import Any

import orjson

from fleet.kube.kinds import Obj

KEPT_DEPTH = 200
"""The server stores objects nested 10,000 deep, ten times what Python's parsers read. Such an object must
not break the list or watch that it shares with others, so it arrives with null below this depth."""

_TOKEN = re.compile(r'"(?:[^"\\]++|\\.)*+(?:"|\\?\Z)|[][{}]')
_ITEMS = re.compile(r'"items"\s*:\s*\[')
_NEXT = re.compile(r"[^\s,]")
_decode = json.JSONDecoder().raw_decode


def decode(data: bytes | bytearray) -> Obj:
    """One object. Raises ValueError."""
    try:
        value = orjson.loads(data)
    except orjson.JSONDecodeError:
        value, _ = _decode_shallow(data.decode(errors="replace"), 0)
    if not isinstance(value, dict):
        raise ValueError("not a JSON object")
    return value


def _decode_shallow(text: str, start: int) -> tuple[Any, int]:
    kept, depth = [], 0
    for token in _TOKEN.finditer(text, start):
        if token[0] in "[{":
            depth += 1
            if depth == KEPT_DEPTH + 1:
                kept.append(text[start : token.start()] + "null")
        elif token[0] in "]}":
            depth -= 1
            if depth == KEPT_DEPTH:
                start = token.end()
            elif depth == 0:
                return json.loads("".join(kept) + text[start : token.end()]), token.end()
    raise ValueError("not a whole JSON object")


class ListDecoder:
    """Gives the items of a list as its bytes arrive. Its metadata can come before or after them."""

    def __init__(self) -> None:
        self._utf8 = codecs.getincrementaldecoder("utf-8")("replace")
        self._text = ""
        self._head: str | None = None
        self._items_ended = False
        self._wanted = 0

    def feed(self, data: bytes) -> Iterator[Obj]:
        """The items that are now complete. Empty data marks the end."""
        self._text += self._utf8.decode(data)
        if self._items_ended or (data and len(self._text) < self._wanted):
            return
        if self._head is None and (opening := _ITEMS.search(self._text)):
            self._head, self._text = self._text[: opening.end()], self._text[opening.end() :]
        if self._head is not None:
            yield from self._items()
        # Trying again only when the text has doubled keeps the cost of a large item linear.
        self._wanted = 2 * len(self._text)

    def version(self) -> int:
        """The list's resourceVersion, 0 if it has none. Raises ValueError unless the list was whole."""
        if self._head is not None and not self._items_ended:
            raise ValueError("the list was cut short")
        envelope = decode(((self._head or "") + self._text).encode())
        if "items" not in envelope:
            raise ValueError("not a list")
        return int((envelope.get("metadata") or {}).get("resourceVersion") or 0)

    def _items(self) -> Iterator[Obj]:
        text, position = self._text, 0
        while start := _NEXT.search(text, position):
            if start[0] != "{":
                self._items_ended = start[0] == "]"
                break
            try:
                try:
                    item, position = _decode(text, start.start())
                except RecursionError:
                    item, position = _decode_shallow(text, start.start())
            except ValueError:
                break
            yield item
        self._text = text[position:]


class LineDecoder:
    """Gives the lines of a watch, however long, as its bytes arrive."""

    def __init__(self) -> None:
        self._pieces: list[bytes] = []

    def feed(self, data: bytes) -> Iterator[Obj]:
        *lines, rest = data.split(b"\n")
        if lines and self._pieces:
            lines[0] = b"".join([*self._pieces, lines[0]])
            self._pieces.clear()
        if rest:
            self._pieces.append(rest)
        return (decode(line) for line in lines if line)
