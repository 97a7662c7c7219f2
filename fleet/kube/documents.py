"""Files of YAML or JSON documents, read into plain values as Kubernetes reads them."""

import codecs
import json
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import orjson

from fleet.errors import UserError
from fleet.kube.errors import one_line
from fleet.kube.kinds import Obj
from fleet.kube.yamlstream import MAX_DEPTH, TOO_DEEP, Malformed, parse_yaml

MAX_BYTES = 256 * 2**20
_SUFFIXES = (".yaml", ".yml", ".json")
_SPACE = re.compile(r"\s*")
# The UTF-32 marks come first, as one of them begins with a UTF-16 mark.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


class DocumentError(UserError):
    """A file cannot be read. The message says where, and never quotes the content, which may be secret."""


def parse_documents(data: bytes, source: str) -> list[Any]:
    """The documents that are not empty. `source` names the data in errors."""
    if len(data) > MAX_BYTES:
        raise DocumentError(f"{source}: larger than the limit of {MAX_BYTES // 2**20} MiB")
    try:
        text = decode_text(data)
        documents = _parse_json(text) if text.lstrip().startswith(("{", "[")) else parse_yaml(text)
    except Malformed as error:
        raise DocumentError(f"{source}: {error}") from None
    return [document for document in documents if document is not None]


def read_objects(path: str | Path) -> list[Obj]:
    """The objects in a file, in the YAML and JSON files directly inside a folder, or on standard input."""
    if str(path) == "-":
        return _objects(sys.stdin.buffer.read(MAX_BYTES + 1), "standard input")
    objects = []
    try:
        for file in _files(Path(path)):
            with file.open("rb") as stream:
                objects += _objects(stream.read(MAX_BYTES + 1), one_line(str(file)))
    except OSError as error:
        raise DocumentError(one_line(f"cannot read {error.filename or path}: {error.strerror}")) from None
    return objects


def decode_text(data: bytes) -> str:
    """Text in any Unicode encoding. Raises `Malformed`."""
    encoding = next((name for mark, name in _MARKS if data.startswith(mark)), "utf-8")
    if encoding == "utf-8" and data[:2].count(0) == 1:
        encoding = "utf-16-be" if data[0] == 0 else "utf-16-le"
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        before = data[: error.start].decode(encoding, errors="replace")
        raise Malformed.after(before, "not Unicode text; save the file as UTF-8") from None
    # Files that were joined with `cat` each keep their mark.
    return text.lstrip("\ufeff").replace("\n\ufeff", "\n")


def _parse_json(text: str) -> list[Any]:
    try:
        documents = [orjson.loads(text)]
    except orjson.JSONDecodeError:
        try:
            documents = list(_json_stream(text))
        except (ValueError, RecursionError):
            # YAML's flow style begins like JSON. Its parser also locates a fault in either.
            return parse_yaml(text)
    level = documents
    for _ in range(MAX_DEPTH + 1):
        level = [value for value in level if isinstance(value, dict | list)]
        if not level:
            return documents
        level = [child for value in level for child in (value.values() if isinstance(value, dict) else value)]
    raise Malformed(TOO_DEEP)


def _json_stream(text: str) -> Iterator[Any]:
    """Values that follow each other, as `jq` prints them."""
    decoder = json.JSONDecoder()
    position = 0
    text = text.strip()
    while position < len(text):
        _, end = decoder.raw_decode(text, position)
        yield orjson.loads(text[position:end])  # Stricter: no NaN, no half surrogates.
        space = _SPACE.match(text, end)
        position = space.end() if space else end


def _files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    files = sorted(
        file
        for file in path.iterdir()
        if file.suffix.lower() in _SUFFIXES and not file.name.startswith(".") and not file.is_dir()
    )
    if not files:
        raise DocumentError(one_line(f"{path} holds no .yaml, .yml or .json file"))
    return files


def _objects(data: bytes, source: str) -> list[Obj]:
    documents = enumerate(parse_documents(data, source), 1)
    return [
        obj for number, document in documents for obj in _flatten(document, f"{source}: document {number}")
    ]


def _flatten(document: Any, where: str) -> Iterator[Obj]:
    if isinstance(document, dict) and str(document.get("kind")).endswith("List") and "items" in document:
        document = document["items"] or []
    if isinstance(document, list):
        for number, item in enumerate(document, 1):
            if item is not None:
                yield from _flatten(item, f"{where}, item {number}")
        return
    if not isinstance(document, dict):
        raise DocumentError(f"{where} is not a Kubernetes object: expected apiVersion, kind and metadata")
    metadata = document["metadata"] if isinstance(document.get("metadata"), dict) else {}
    required = {
        "apiVersion": document.get("apiVersion"),
        "kind": document.get("kind"),
        "metadata.name": metadata.get("name"),
    }
    for field, value in {**required, "metadata.namespace": metadata.get("namespace")}.items():
        if value is not None and not isinstance(value, str):
            raise DocumentError(f"{where}: {field} must be a string; put it in quotes")
        if field in required and not value:
            raise DocumentError(f"{where} has no {field}")
    yield document
