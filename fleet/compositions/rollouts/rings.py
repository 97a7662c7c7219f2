"""A ring: the compositions that one wave picks by their labels, their namespaces' and their targets'."""

from collections.abc import Mapping, Sequence
from functools import lru_cache

from fleet.kube.selectors import Selector, parse_selector

Labels = Sequence[Mapping[str, str]] | None
"""Of a composition, its namespace and its target. None while they are not known."""

_DENIALS = ("!=", "notin", "!")


def is_ring(wave: str) -> bool:
    """It takes an operator, so that a mistyped number is not read as the key of a label."""
    return "=" in wave or "(" in wave


@lru_cache(maxsize=256)
def parse_ring(text: str) -> Selector:
    """Raises ValueError. Its requirements are joined by `&`, since a comma ends the wave."""
    return parse_selector(text.replace("&&", ",").replace("&", ","))


def ring_of(rings: Sequence[str], labels: Labels) -> int:
    """The position of the first that it is in, or else the number of rings."""
    for position, text in enumerate(rings):
        if labels and all(
            (all if each.operator in _DENIALS else any)(map(each.matches, labels))
            for each in parse_ring(text).requirements
        ):
            return position
    return len(rings)
