"""Files of YAML or JSON documents, read into plain values as Kubernetes reads them."""

import json
import re
import sys
from collections.abc import Iterator
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import orjson

from fleet.errors import UserError
from fleet.kube.errors import one_line
from fleet.kube.kinds import Obj
from fleet.kube.yamlstream import MAX_DEPTH, TOO_DEEP, Malformed, parse_yaml

MAX_BYTES = 256 * 2**20
SUFFIXES = (".yaml", ".yml", ".json")
_SPACE = re.compile(r"\s*")


class DocumentError(UserError):
    """A file cannot be read. The message says where, and never quotes the content, which may be secret."""


def parse_documents(data: bytes, source: str) -> list[Any]:
    """The documents that are not empty. `source` names the data in errors."""
    try:
        text = decode_text(_within_limit(data, source))
        documents = _parse_json(text) if text.lstrip().startswith(("{", "[")) else parse_yaml(text)
    except Malformed as error:
        raise DocumentError(f"{source}: {error}") from None
    return [document for document in documents if document is not None]


def read_objects(path: str | Path) -> list[Obj]:
    """The objects in a file, in the YAML and JSON files directly inside a folder, or on standard input."""
    return [obj for file in _files(Path(path)) for obj in objects_of(*read_file(file))]


def read_file(path: str | Path) -> tuple[bytes, str]:
    """The content of a file, or of standard input for `-`, and its name for errors."""
    source = "standard input" if str(path) == "-" else one_line(str(path))
    try:
        with nullcontext(sys.stdin.buffer) if str(path) == "-" else Path(path).open("rb") as stream:
            return _within_limit(stream.read(MAX_BYTES + 1), source), source
    except OSError as error:
        raise DocumentError(f"cannot read {source}: {error.strerror}") from None


def _within_limit(data: bytes, source: str) -> bytes:
    if len(data) > MAX_BYTES:
        raise DocumentError(f"{source}: larger than the limit of {MAX_BYTES // 2**20} MiB")
    return data


def decode_text(data: bytes) -> str:
    """Text in any Unicode encoding. Raises `Malformed`."""
    encoding = json.detect_encoding(data)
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
    try:
        if str(path) == "-" or not path.is_dir():
            return [path]
        visible = [file for file in path.iterdir() if not (file.name.startswith(".") or file.is_dir())]
    except OSError as error:
        raise DocumentError(one_line(f"cannot read {path}: {error.strerror}")) from None
    files = sorted(file for file in visible if file.suffix.lower() in SUFFIXES)
    if not files:
        raise DocumentError(one_line(f"{path} holds no .yaml, .yml or .json file"))
    return files


def objects_of(data: bytes, source: str) -> list[Obj]:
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
