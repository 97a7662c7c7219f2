"""The annotations that say in which waves a synthesizer's changes spread."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from fractions import Fraction
from functools import lru_cache
from itertools import pairwise
from math import ceil, floor
from typing import Final, TypeVar

from fleet.compositions.rollouts.rings import is_ring, parse_ring
from fleet.kube.duration import parse_duration
from fleet.kube.meta import Partial

T = TypeVar("T")

WAVES: Final = "fleet.reconciler/rollout"
SOAK: Final = "fleet.reconciler/rollout-soak"
DEADLINE: Final = "fleet.reconciler/rollout-deadline"
MAX_FAILURES: Final = "fleet.reconciler/rollout-max-failures"
ON_FAILURE: Final = "fleet.reconciler/rollout-on-failure"
ALL: Final = (WAVES, SOAK, DEADLINE, MAX_FAILURES, ON_FAILURE)

DEFAULT_WAVES: Final = "1,10%,50%"
MOST_WAVES: Final = 50
DEFAULT_DEADLINE: Final = 1800.0

MAX_LENGTH: Final = 4096

_OUTER_COMMA = re.compile(r",(?![^()]*\))")
_AMOUNT = re.compile(r"([0-9]{1,9})|([0-9]{1,3}(?:\.[0-9]{1,6})?) ?%")


@dataclass(frozen=True, slots=True)
class Amount:
    """A number of compositions, or a percentage of them."""

    value: Fraction
    percent: bool = False

    def at_least(self, total: int) -> int:
        return min(ceil(self._of(total)), total)

    def at_most(self, total: int) -> int:
        return floor(self._of(total))

    def _of(self, total: int) -> Fraction:
        return self.value * total / 100 if self.percent else self.value


EVERYONE: Final = Amount(Fraction(100), percent=True)


@dataclass(frozen=True, slots=True)
class WaveSettings:
    waves: tuple[Amount | str, ...] = (EVERYONE,)
    """How many have the change by the end of each wave, or the selector of a ring. The last is everyone."""
    soak: float = 0
    deadline: float = DEFAULT_DEADLINE
    max_failures: Amount = Amount(Fraction(0))
    undoes: bool = False
    """Whether a halt undoes itself."""
    problem: str = ""
    """What does not parse. Nothing may then move on."""

    @property
    def rings(self) -> tuple[str, ...]:
        return tuple(wave for wave in self.waves if isinstance(wave, str))

    def size(self, wave: int, total: int) -> int:
        """How many have the change by the end of that wave, counted from 1. A ring asks for none."""
        amount = self.waves[wave - 1]
        return amount.at_least(total) if isinstance(amount, Amount) else 0


def is_gated(synthesizer: Partial) -> bool:
    return synthesizer.metadata.annotations.get(WAVES, "").strip().lower() != "off"


def is_paced(synthesizer: Partial) -> bool:
    """Whether it has the default waves, which add a gate to Eno's rules and keep the cooldown."""
    return WAVES not in synthesizer.metadata.annotations


def settings_of(annotations: Mapping[str, str]) -> WaveSettings:
    if unknown := sorted(written(annotations).keys() - ALL):
        return WaveSettings(problem=f"{unknown[0]}: there is no such setting; is it misspelt?")
    return _parse(*(annotations.get(name) for name in ALL))


def written(annotations: Mapping[str, str]) -> dict[str, str]:
    """The annotations that are meant as settings."""
    return {name: text for name, text in annotations.items() if name.startswith(WAVES)}


@lru_cache(maxsize=256)
def _parse(
    waves: str | None, soak: str | None, deadline: str | None, failures: str | None, on_failure: str | None
) -> WaveSettings:
    try:
        return WaveSettings(
            _read(WAVES, DEFAULT_WAVES if waves is None else waves, _waves),
            _read(SOAK, "0" if soak is None else soak, _soak),
            DEFAULT_DEADLINE if deadline is None else _read(DEADLINE, deadline, _deadline),
            _read(MAX_FAILURES, "0" if failures is None else failures, _amount),
            _read(ON_FAILURE, "halt" if on_failure is None else on_failure, _undoes),
        )
    except ValueError as error:
        return WaveSettings(problem=str(error))


def _read(name: str, text: str, parse: Callable[[str], T]) -> T:
    try:
        return parse(text.strip() if name == WAVES else text.strip().lower())
    except ValueError as error:
        raise ValueError(f"{name}: {error}") from None


def _waves(text: str) -> tuple[Amount | str, ...]:
    parts = _OUTER_COMMA.split(text[:MAX_LENGTH].removesuffix(","), MOST_WAVES)
    if len(parts) > MOST_WAVES or len(text) > MAX_LENGTH:
        raise ValueError(f"there can be {MOST_WAVES} waves at most, in {MAX_LENGTH} characters")
    waves: list[Amount | str] = [_ring(p) if is_ring(p) else _amount(p.strip()) for p in parts]
    amounts = [wave for wave in waves if isinstance(wave, Amount)]
    if not all(amount.value for amount in amounts):
        raise ValueError("a wave cannot be empty")
    for percent in (False, True):
        if any(a >= b for a, b in pairwise(each.value for each in amounts if each.percent == percent)):
            raise ValueError("each wave includes those before it, so the sizes must rise, as in 1,10%,100%")
    if EVERYONE in waves[:-1]:
        raise ValueError("no wave can follow 100%")
    return tuple(waves if waves[-1] == EVERYONE else [*waves, EVERYONE])


def _ring(text: str) -> str:
    return "&".join(map(str, parse_ring(text).requirements))


def _undoes(text: str) -> bool:
    if text not in ("halt", "undo"):
        raise ValueError(f"{text[:40]!r} is neither halt nor undo")
    return text == "undo"


def _amount(text: str) -> Amount:
    found = _AMOUNT.fullmatch(text)
    if found is None or (found[2] and Fraction(found[2]) > 100):
        raise ValueError(f"{text[:40]!r} is neither a number such as 5 nor a percentage such as 10%")
    return Amount(Fraction(found[1] or found[2]), percent=bool(found[2]))


def _soak(text: str) -> float:
    if (seconds := parse_duration(text)) < 0:
        raise ValueError("it cannot be negative")
    return seconds


def _deadline(text: str) -> float:
    if (seconds := parse_duration(text)) <= 0:
        raise ValueError("it must be longer than zero")
    return seconds
