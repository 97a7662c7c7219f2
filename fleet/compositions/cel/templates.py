"""Data with `${…}` in its strings. It is filled in after parsing, so no value can become YAML structure."""

import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import datetime
from typing import Any, Final, NamedTuple

from fleet.compositions.cel.cost import CostBudget
from fleet.compositions.cel.expression import ExpressionError, compile_expression
from fleet.errors import UserError

MAX_DEPTH: Final = 64

_OPENING = re.compile(r"\$?\$\{")
_TOKEN = re.compile(
    r"""(?s) [bB]?[rR] (?P<raw>'''|\"\"\"|'|") .*? (?P=raw)
           | [bB]? (?P<quote>'''|\"\"\"|'|") (?:\\.|[^\\])*? (?P=quote)
           | \.\??\s*\w+ | \w+ | [{}]""",
    re.VERBOSE,
)
_RENAMED: Final = {"namespace": "Namespace"}
"""CEL reserves the word. The other is as long, so an error still names the right column."""
_ABSENT: Final = object()

Check = Callable[[str, Any, Sequence[str]], None]
"""Is given the place and the value of each string with expressions, and the text that was written there."""


class TemplateError(UserError):
    """The message names the place, and quotes no value."""


class _Scope(NamedTuple):
    variables: Mapping[str, Any]
    budget: CostBudget
    check: Check | None


_Fill = Callable[[_Scope], Any]


class Template:
    def __init__(self, data: Any, where: str, variables: tuple[str, ...]) -> None:
        """Raises TemplateError. `where` names the data in errors, as in `spec.values`."""
        self._variables = tuple(_RENAMED.get(name, name) for name in variables)
        self._data, self._fill = data, self._compile(data, where, 0)

    def fill(self, variables: Mapping[str, Any], check: Check | None = None) -> Any:
        """Raises TemplateError. What has no expression is shared with the template, so change nothing."""
        if self._fill is None:
            return self._data
        renamed = {_RENAMED.get(name, name): value for name, value in variables.items()}
        return None if (value := self._fill(_Scope(renamed, CostBudget(), check))) is _ABSENT else value

    def _compile(self, data: Any, where: str, depth: int) -> _Fill | None:
        """None for data that stays as it is."""
        if depth > MAX_DEPTH:
            raise TemplateError(f"{where[:200]} is nested more than {MAX_DEPTH} levels deep")
        if isinstance(data, str):
            return self._text(data, where) if "${" in data else None
        if isinstance(data, list | tuple):
            items = [(each, self._compile(each, f"{where}[{n}]", depth + 1)) for n, each in enumerate(data)]
            if any(fill for _, fill in items):
                return lambda s: [
                    v for each, fill in items if (v := fill(s) if fill else each) is not _ABSENT
                ]
        if isinstance(data, dict):
            return self._map(data, where, depth)
        return None

    def _map(self, data: dict[str, Any], where: str, depth: int) -> _Fill | None:
        fields = [
            (key, self._compile(key, where, depth), each, self._compile(each, f"{where}.{key}", depth + 1))
            for key, each in data.items()
        ]

        def fill(scope: _Scope) -> dict[str, Any]:
            pairs = ((k(scope) if k else key, v(scope) if v else each) for key, k, each, v in fields)
            return {_as_text(k, where): v for k, v in pairs if k is not _ABSENT and v is not _ABSENT}

        return fill if any(k or v for _, k, _, v in fields) else None

    def _text(self, text: str, where: str) -> _Fill:
        literals, sources = _split(text, where)
        try:
            expressions = [compile_expression(source, self._variables) for source in sources]
        except ExpressionError as error:
            raise TemplateError(f"{where} {error}; for a literal ${{, write $${{") from None

        def fill(scope: _Scope) -> Any:
            values = []
            for expression in expressions:
                try:
                    value = expression.evaluate(scope.variables, scope.budget)
                except ExpressionError as error:
                    raise TemplateError(f"{where} {error}") from None
                if expression.is_optional and not value:
                    return _ABSENT
                values.append(_as_json(value[0] if expression.is_optional else value, where))
            if literals == ["", ""]:
                value = values[0]
            else:
                texts = (_as_text(each, where) for each in values)
                value = literals[0] + "".join(a + b for a, b in zip(texts, literals[1:], strict=True))
            if scope.check:
                scope.check(where, value, literals)
            return value

        return fill


def _split(text: str, where: str) -> tuple[list[str], list[str]]:
    """The texts around the expressions, and the expressions."""
    literals, sources, position = [""], [], 0
    while opening := _OPENING.search(text, position):
        literals[-1] += text[position : opening.start()]
        position = opening.end()
        if opening[0] == "$${":
            literals[-1] += "${"
            continue
        end = next(_closing_braces(text, position), None)
        if end is None:
            raise TemplateError(f"{where} has a ${{ without its }}; for a literal one, write $${{")
        sources.append(_TOKEN.sub(lambda token: _RENAMED.get(token[0], token[0]), text[position:end]))
        literals.append("")
        position = end + 1
    literals[-1] += text[position:]
    return literals, sources


def _closing_braces(text: str, start: int) -> Iterator[int]:
    depth = 0
    for token in _TOKEN.finditer(text, start):
        depth += (token[0] == "{") - (token[0] == "}")
        if depth < 0:
            yield token.start()


def _as_json(value: Any, where: str) -> Any:
    if isinstance(value, str | int | None) or (isinstance(value, float) and math.isfinite(value)):
        return value
    if isinstance(value, list):
        return [_as_json(each, where) for each in value]
    if isinstance(value, dict):
        return {_as_text(key, where): _as_json(each, where) for key, each in value.items()}
    if isinstance(value, datetime):
        return value.isoformat().replace("+00:00", "Z")
    raise TemplateError(f"{where} gives a value that JSON lacks, such as bytes; convert it with string()")


def _as_text(value: Any, where: str) -> str:
    if isinstance(value, dict | list | None):
        raise TemplateError(f"{where} gives a list, a map or null where text is needed")
    return str(value).lower() if isinstance(value, bool) else str(value)
