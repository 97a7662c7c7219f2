"""Label selectors, in the syntax of `kubectl -l`."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from fleet.errors import UserError
from fleet.kube.meta import Record
from fleet.kube.schema import parse_strictly

MAX_LENGTH = 16 * 1024

_WORD = r"[^\s=!(),<>]"
_REQUIREMENT = re.compile(
    rf"""\s*+(?:
        !\s*+(?P<absent>{_WORD}++)
      | (?P<key>{_WORD}++) (?:
            \s*+(?P<operator>==|=|!=|<|>)\s*+(?P<value>{_WORD}*+)
          | \s++(?P<membership>in|notin)\s*+\((?P<values>[^()]*+)\)
        )?
    )\s*+(?P<end>,|\Z)""",
    re.VERBOSE,
)
_NAME = re.compile(r"[A-Za-z0-9](?:[-_.A-Za-z0-9]{0,61}[A-Za-z0-9])?")
_PREFIX = re.compile(r"[a-z0-9](?:[-a-z0-9]*[a-z0-9])?(?:\.[a-z0-9](?:[-a-z0-9]*[a-z0-9])?)*")
_INTEGER = re.compile(r"[0-9]{1,19}")


@dataclass(frozen=True, slots=True)
class Requirement:
    key: str
    operator: str
    """One of `=`, `!=`, `in`, `notin`, `<`, `>`, `!` (absent), or empty (present)."""
    values: frozenset[str] = frozenset()

    def matches(self, labels: Mapping[str, str]) -> bool:
        value = labels.get(self.key)
        match self.operator:
            case "=" | "in":
                return value in self.values
            case "!=" | "notin":
                return value not in self.values
            case "<" | ">":
                if value is None or not _is_integer(value):
                    return False
                (bound,) = self.values
                return int(value) < int(bound) if self.operator == "<" else int(value) > int(bound)
            case _:
                return (value is None) == (self.operator == "!")

    def __str__(self) -> str:
        values = ",".join(sorted(self.values))
        if self.operator in ("in", "notin"):
            return f"{self.key} {self.operator} ({values})"
        return f"!{self.key}" if self.operator == "!" else f"{self.key}{self.operator}{values}"


@dataclass(frozen=True, slots=True)
class Selector:
    """Requirements that must all hold. With none, everything matches."""

    requirements: tuple[Requirement, ...] = ()

    def matches(self, labels: Mapping[str, str] | None) -> bool:
        return all(requirement.matches(labels or {}) for requirement in self.requirements)

    def __str__(self) -> str:
        return ",".join(map(str, self.requirements))


class _Expression(Record, frozen=True):
    key: str
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist"]
    values: tuple[str, ...] = ()


class LabelSelector(Record, frozen=True):
    """As objects have it."""

    match_labels: dict[str, str] = {}  # noqa: RUF012
    match_expressions: tuple[_Expression, ...] = ()

    def selector(self) -> Selector:
        """Raises UserError."""
        requirements = [Requirement(key, "=", frozenset([value])) for key, value in self.match_labels.items()]
        for each in self.match_expressions:
            if bool(each.values) != each.operator.endswith("In"):
                raise UserError("in a selector, In and NotIn need values, and the other operators take none")
            operator = {"In": "in", "NotIn": "notin", "Exists": "", "DoesNotExist": "!"}[each.operator]
            requirements.append(Requirement(each.key, operator, frozenset(each.values)))
        try:
            return Selector(tuple(map(_checked, requirements)))
        except ValueError as error:
            raise UserError(f"in a selector, {error}") from None


def selector_in(given: Mapping[str, object], where: str) -> Selector:
    """Of a field that is a label selector. Raises UserError.

    The server drops a label without a value, as an unset variable leaves it. So only `{}` selects everything.
    """
    selector = parse_strictly(given, LabelSelector, where).selector()
    if given and not selector.requirements:
        raise UserError(f"{where} has no label with a value; to select everything, make it {{}}")
    return selector


def parse_selector(text: str) -> Selector:
    """Raises ValueError for what the API server would refuse."""
    if len(text) > MAX_LENGTH:
        raise ValueError(f"a label selector may have at most {MAX_LENGTH} characters")
    requirements = []
    position, more = 0, bool(text.strip())
    while more:
        match = _REQUIREMENT.match(text, position)
        if match is None:
            raise ValueError(
                f"{text[:80]!r} is not a label selector: at character {position + 1}, "
                "expected key, !key, key=value, key!=value, key in (a,b) or key notin (a,b)"
            )
        requirements.append(_requirement(match))
        position, more = match.end(), bool(match["end"])
    return Selector(tuple(requirements))


def _requirement(match: re.Match[str]) -> Requirement:
    key = match["absent"] or match["key"]
    if match["membership"]:
        operator, values = match["membership"], [value.strip() for value in match["values"].split(",")]
    elif match["operator"]:
        operator, values = match["operator"].replace("==", "="), [match["value"]]
    else:
        operator, values = "!" if match["absent"] else "", []
    return _checked(Requirement(key, operator, frozenset(values)))


def _checked(requirement: Requirement) -> Requirement:
    key, operator = requirement.key, requirement.operator
    prefix, slash, name = key.rpartition("/")
    if not _NAME.fullmatch(name) or (slash and (len(prefix) > 253 or not _PREFIX.fullmatch(prefix))):
        raise ValueError(f"{key[:80]!r} is not a valid label key")
    for value in sorted(requirement.values):
        if value and not _NAME.fullmatch(value):
            raise ValueError(f"{value[:80]!r} is not a valid label value")
        if operator in ("<", ">") and not _is_integer(value):
            raise ValueError(f"{key}{operator} needs a whole number")
    return requirement


def _is_integer(text: str) -> bool:
    return _INTEGER.fullmatch(text) is not None and int(text) < 2**63
