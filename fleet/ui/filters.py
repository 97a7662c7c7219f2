"""Which rows to show. The page's address and the flags of `fleet get` have the same words."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from operator import attrgetter

from fleet.compositions.status.phase import Phase
from fleet.errors import UserError
from fleet.kube.selectors import Requirement, Selector, parse_selector
from fleet.ui.rows import HEALTHS, Row

PAUSED = "Paused"
HUB = "-"
"""In place of a cluster's name: those that have no target."""
STATUSES = (*(phase.value for phase in Phase), PAUSED)

_MOST_WORDS = 20
_FIELDS = {"health": "health", "tenant": "namespace", "cluster": "cluster", "synthesizer": "synthesizer"}


@dataclass(frozen=True)
class Filter:
    """A row must pass every part."""

    allowed: Mapping[str, frozenset[str]] = field(default_factory=dict)
    """The values that each of these fields of a row may have."""
    statuses: frozenset[str] = frozenset()
    selector: Selector = field(default_factory=Selector)
    words: Sequence[str] = ()

    def apply(self, rows: list[Row]) -> list[Row]:
        """In the same order. One pass for each part is several times quicker than one call for each row."""
        for name, values in self.allowed.items():
            value_of = attrgetter(name)
            rows = [row for row in rows if value_of(row) in values]
        if statuses := self.statuses:
            rows = [row for row in rows if row.status in statuses or (row.paused and PAUSED in statuses)]
        for word in self.words:
            rows = [row for row in rows if word in row.text]
        for requirement in self.selector.requirements:
            rows = _labelled(rows, requirement)
        return rows


def parse_filter(given: Mapping[str, str]) -> Filter:
    """Raises UserError. Several values for one part are separated by commas."""
    allowed = {name: frozenset(_items(given.get(key, ""))) for key, name in _FIELDS.items()}
    allowed["health"] = _among("health", allowed["health"], HEALTHS)
    allowed["cluster"] = frozenset("" if name == HUB else name for name in allowed["cluster"])
    allowed["cause"] = frozenset(filter(None, [given.get("cause", "")]))
    try:
        selector = parse_selector(given.get("selector", ""))
    except ValueError as error:
        raise UserError(str(error)) from None
    words = list(dict.fromkeys(given.get("search", "").lower().split()))
    if len(words) > _MOST_WORDS:
        raise UserError(f"a search can have {_MOST_WORDS} words at most")
    statuses = _among("status", _items(given.get("status", "")), STATUSES)
    return Filter({name: values for name, values in allowed.items() if values}, statuses, selector, words)


def _items(text: str) -> list[str]:
    return text.replace(",", " ").split()


def _among(what: str, given: Iterable[str], known: Sequence[str]) -> frozenset[str]:
    spelled = {word.lower(): word for word in known}
    try:
        return frozenset(spelled[word.lower()] for word in given)
    except KeyError as error:
        raise UserError(f"{error.args[0][:80]!r} is no {what}; choose from {', '.join(known)}") from None


def _labelled(rows: list[Row], requirement: Requirement) -> list[Row]:
    key = requirement.key

    @cache
    def passes(value: str | None) -> bool:
        return requirement.matches({} if value is None else {key: value})

    return [row for row in rows if passes(row.labels.get(key))]
