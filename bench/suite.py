"""What a suite is, and the run that it records its figures in."""

import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from importlib import import_module
from statistics import median


class WrongResult(Exception):
    """The measured code gave a wrong answer, so its speed means nothing."""


@dataclass(frozen=True)
class Result:
    suite: str
    name: str
    unit: str
    samples: tuple[float, ...]
    at_most: float | None = None
    at_least: float | None = None

    @property
    def value(self) -> float:
        return median(self.samples)

    @property
    def target(self) -> float | None:
        return self.at_least if self.at_most is None else self.at_most

    @property
    def met(self) -> bool | None:
        if self.at_most is not None:
            return self.value <= self.at_most
        return None if self.at_least is None else self.value >= self.at_least


@dataclass
class Run:
    """One run of one suite."""

    suite: str
    sizes: Mapping[str, int]
    repeats: int
    quick: bool
    results: list[Result] = field(default_factory=list)

    def progress(self, message: str) -> None:
        print(f"{self.suite}: {message}", file=sys.stderr, flush=True)

    def rounds(self, what: str) -> Iterator[int]:
        """Counts the repeats from 0, and announces each."""
        for index in range(self.repeats):
            self.progress(f"{what} ({index + 1}/{self.repeats})")
            yield index

    def check(self, holds: object, expectation: str) -> None:
        if not holds:
            raise WrongResult(f"{self.suite}: expected that {expectation}")

    def record(
        self,
        name: str,
        samples: Sequence[float],
        unit: str,
        *,
        at_most: float | None = None,
        at_least: float | None = None,
    ) -> None:
        """Adds a figure, with one sample for each repeat. A quick run is too small to be held to a target."""
        if self.quick:
            at_most = at_least = None
        self.results.append(Result(self.suite, name, unit, tuple(map(float, samples)), at_most, at_least))


@dataclass(frozen=True)
class Size:
    """A whole-number flag of a suite."""

    help: str
    default: int
    quick: int
    least: int = 1
    most: int | None = None


@dataclass(frozen=True)
class Suite:
    summary: str
    measure: Callable[..., None]
    """Called with the Run, and with each size as a keyword."""

    sizes: Mapping[str, Size]
    repeats: int = 3


def load(name: str) -> Suite:
    suite: Suite = import_module(f"bench.{name}").SUITE
    return suite


def run_suite(name: str, sizes: Mapping[str, int | None], *, repeats: int | None, quick: bool) -> Run:
    """Runs a suite. A size that is missing or None takes its default."""
    suite = load(name)
    defaults = {key: size.quick if quick else size.default for key, size in suite.sizes.items()}
    given = {key: value for key, value in sizes.items() if value is not None}
    run = Run(name, defaults | given, repeats or (1 if quick else suite.repeats), quick)
    suite.measure(run, **run.sizes)
    return run
