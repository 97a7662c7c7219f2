"""YAML as JSON values, by the rules of the parser that Kubernetes uses.

Values are built from libyaml's events. PyYAML's own builder differs from Kubernetes on dates, `1e3`, `y`
and `12:30`, has no limit on aliases, and overflows the C stack on deep nesting.
"""

import base64
import math
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import yaml

MAX_DEPTH = 128
MAX_ALIASED = 4 * 2**20
"""About how many bytes aliases may add to a stream."""
TOO_DEEP = f"nested more than {MAX_DEPTH} levels deep"

_TAG = "tag:yaml.org,2002:"
_WORDS: dict[str, bool | None] = {
    spelling: value
    for value, words in ((True, "y yes true on"), (False, "n no false off"), (None, "~ null"))
    for word in words.split()
    for spelling in (word, word.title(), word.upper())
} | {"": None}
_INTEGER = re.compile(r"[-+]?(0[xX][0-9a-fA-F]+|0[oO][0-7]+|0[bB][01]+|(?P<octal>0[0-7]*)|[1-9][0-9]{0,19})")
_FLOAT = re.compile(r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?")
_NOT_FINITE = re.compile(r"[-+]?\.(inf|Inf|INF)|\.(nan|NaN|NAN)")
_NODE_SIZE = 16


class Malformed(ValueError):
    """The text is not a usable document."""

    @classmethod
    def at(cls, mark: Any, problem: str) -> "Malformed":
        return cls(f"line {mark.line + 1}, column {mark.column + 1}: {problem}")

    @classmethod
    def after(cls, text: str, problem: str) -> "Malformed":
        lines = text.split("\n")
        return cls(f"line {len(lines)}, column {len(lines[-1]) + 1}: {problem}")


def parse_yaml(text: str) -> list[Any]:
    """Every document of the stream. No two parts of the result are the same list or dict."""
    try:
        return list(_Builder(yaml.parse(text, yaml.CSafeLoader)).documents())
    except yaml.MarkedYAMLError as error:
        problem = f"{error.problem} {error.context or ''}".strip()
        if "cannot start any token" in problem:
            problem += " (indent with spaces, not tabs, and quote values that begin with @, ` or %)"
        raise Malformed.at(error.problem_mark, problem) from None
    except yaml.reader.ReaderError as error:
        before = text.encode()[: error.position].decode(errors="ignore")
        raise Malformed.after(before, "control characters are not allowed") from None


class _Anchor(NamedTuple):
    value: Any
    size: int


class _Builder:
    def __init__(self, events: Iterator[Any]) -> None:
        self._events = events
        self._anchors: dict[str, _Anchor] = {}
        self._size = 0
        self._aliased = 0

    def documents(self) -> Iterator[Any]:
        for event in self._events:
            if isinstance(event, yaml.DocumentStartEvent):
                yield self._value(next(self._events), 0)

    def _value(self, event: Any, depth: int) -> Any:
        if isinstance(event, yaml.AliasEvent):
            return self._alias(event, depth)
        start = self._size
        self._size += _NODE_SIZE
        if isinstance(event, yaml.ScalarEvent):
            self._size += len(event.value)
            value = _scalar(event)
        elif depth >= MAX_DEPTH:
            raise Malformed.at(event.start_mark, TOO_DEEP)
        elif isinstance(event, yaml.SequenceStartEvent):
            value = [self._value(item, depth + 1) for item in self._until(yaml.SequenceEndEvent)]
        else:
            value = self._mapping(depth + 1)
        if event.anchor:
            self._anchors[event.anchor] = _Anchor(value, self._size - start)
        return value

    def _until(self, end: type) -> Iterator[Any]:
        while not isinstance(event := next(self._events), end):
            yield event

    def _mapping(self, depth: int) -> dict[str, Any]:
        mapping: dict[str, Any] = {}
        for event in self._until(yaml.MappingEndEvent):
            key = self._value(event, depth)
            value = self._value(next(self._events), depth)
            if key == "<<" and not getattr(event, "style", ""):
                for merged in reversed(value) if isinstance(value, list) else [value]:
                    if not isinstance(merged, dict):
                        raise Malformed.at(event.start_mark, "<< needs a mapping or a list of mappings")
                    mapping.update(merged)
            elif key is None or isinstance(key, dict | list):
                raise Malformed.at(event.start_mark, "a key must be a string; is a template left unfilled?")
            else:
                mapping[key if isinstance(key, str) else str(key).lower()] = value
        return mapping

    def _alias(self, event: Any, depth: int) -> Any:
        anchor = self._anchors.get(event.anchor)
        if anchor is None:
            raise Malformed.at(event.start_mark, "an alias without an anchor; quote values that begin with *")
        self._size += anchor.size
        self._aliased += anchor.size
        if self._aliased > MAX_ALIASED:
            raise Malformed.at(event.start_mark, f"aliases expand to more than {MAX_ALIASED // 2**20} MiB")
        return _copy(anchor.value, depth, event.start_mark)


def _copy(value: Any, depth: int, mark: Any) -> Any:
    if not isinstance(value, dict | list):
        return value
    if depth >= MAX_DEPTH:
        raise Malformed.at(mark, TOO_DEEP)
    if isinstance(value, list):
        return [_copy(item, depth + 1, mark) for item in value]
    return {key: _copy(item, depth + 1, mark) for key, item in value.items()}


def _scalar(event: Any) -> Any:
    text: str = event.value
    if event.tag == _TAG + "binary":
        try:
            return base64.b64decode(text).decode(errors="replace")
        except ValueError:
            raise Malformed.at(event.start_mark, "!!binary needs base64") from None
    typed = event.tag in (_TAG + "int", _TAG + "float", _TAG + "bool", _TAG + "null")
    if not typed and (event.tag or event.style):
        return text
    if text in _WORDS:
        return _WORDS[text]
    if text[0] not in "+-.0123456789":
        return text
    if _NOT_FINITE.fullmatch(text):
        raise Malformed.at(event.start_mark, "JSON has no infinity or NaN; put the value in quotes")
    return _number(text)


def _number(text: str) -> int | float | str:
    digits = text.replace("_", "")
    if match := _INTEGER.fullmatch(digits):
        integer = int(digits, 8 if match["octal"] else 0)
        if -(2**63) <= integer < 2**64:
            return integer
    if _FLOAT.fullmatch(digits) and math.isfinite(number := float(digits)):
        # Go prints a whole float without a fraction, so `replicas: 3.0` is an integer.
        return int(number) if number.is_integer() and abs(number) < 2**63 else number
    return text
