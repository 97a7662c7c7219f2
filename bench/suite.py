"""What a suite is, and the run that it records its figures in."""

import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path
from statistics import median
from typing import Any

from fleet.errors import UserError
from fleet.kube.config import Cluster


class WrongResult(Exception):
    """The measured code gave a wrong answer, so its speed means nothing."""


@dataclass(frozen=True)
class Measurement:
    suite: str
    id: str
    """What programs know it by, within its suite. The name is for people, and may be reworded."""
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
class SuiteRun:
    """One run of one suite."""

    suite: str
    sizes: Mapping[str, int]
    repeats: int
    quick: bool
    variant: Mapping[str, str] = field(default_factory=dict)
    """The choices that are not the suite's defaults."""
    cluster: Cluster | None = None
    """Someone's own, in place of the embedded control plane."""
    kubernetes: str | None = None
    """That cluster's version."""
    results: list[Measurement] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    """What a reader of the figures has to know: settings, stand-ins, and what was left out."""
    plotted: set[str] = field(default_factory=set)
    """The ids of the figures in the plot, if they are not all."""

    @property
    def title(self) -> str:
        return "-".join([self.suite, *(f"{key}-{value}" for key, value in self.variant.items())])

    def progress(self, message: str) -> None:
        print(f"{self.title}: {message}", file=sys.stderr, flush=True)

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
        id: str,
        name: str,
        samples: Sequence[float],
        unit: str,
        *,
        at_most: float | None = None,
        at_least: float | None = None,
    ) -> None:
        """Adds a figure, with one sample for each repeat.

        A quick run is too small to be held to a target, and so is one whose noise makes a cost negative.
        """
        if self.quick or median(samples) < 0:
            at_most = at_least = None
        self.results.append(
            Measurement(self.suite, id, name, unit, tuple(map(float, samples)), at_most, at_least)
        )

    def record_ratio(
        self,
        id: str,
        name: str,
        pairs: Iterable[tuple[float, float]],
        unit: str,
        *,
        at_most: float | None = None,
        at_least: float | None = None,
    ) -> None:
        """A pair that noise has taken below zero would meet any target, so it gives no sample."""
        if ratios := [value / base for value, base in pairs if base > 0 and value >= 0]:
            self.record(id, name, ratios, unit, at_most=at_most, at_least=at_least)
        else:
            self.progress(f"too small to measure: {name}")


@dataclass(frozen=True)
class Size:
    """A whole-number flag of a suite."""

    help: str
    default: int
    quick: int
    least: int = 1
    most: int | None = None
    within: str | None = None
    """An earlier size of the suite, to which this one is cut."""


@dataclass(frozen=True)
class Choice:
    """A flag of a suite that takes one of a few words. The first is the default."""

    help: str
    values: tuple[str, ...]
    narrows: bool = False
    """Whether each other word picks a part of what the default measures."""


@dataclass(frozen=True)
class Suite:
    summary: str
    measure: Callable[..., None]
    """Called with the Run, and with each size, choice and folder as a keyword."""

    sizes: Mapping[str, Size]
    choices: Mapping[str, Choice] = field(default_factory=dict)
    folders: Mapping[str, str] = field(default_factory=dict)
    """The flags that may name a folder, with their help."""
    repeats: int = 3
    portable: bool = False
    """Whether it can run on a cluster that is not its own."""

    def variants(self) -> list[dict[str, str]]:
        """The defaults, and then each other value of one choice at a time."""
        others = {key: choice.values[1:] for key, choice in self.choices.items() if not choice.narrows}
        return [{}, *({key: value} for key, values in others.items() for value in values)]


def load(name: str) -> Suite:
    suite: Suite = import_module(f"bench.{name}").SUITE
    return suite


def run_suite(
    name: str,
    given: Mapping[str, Any],
    *,
    repeats: int | None,
    quick: bool,
    cluster: Cluster | None = None,
) -> SuiteRun:
    """Runs a suite. A size or choice that is missing or None takes its default."""
    suite = load(name)
    sizes = {
        key: int(value) if (value := given.get(key)) is not None else size.quick if quick else size.default
        for key, size in suite.sizes.items()
    }
    for key, size in suite.sizes.items():
        sizes[key] = min(sizes[key], sizes[size.within or key])
    choices = {key: str(given.get(key) or choice.values[0]).lower() for key, choice in suite.choices.items()}
    for key, choice in suite.choices.items():
        if choices[key] not in choice.values:
            raise UserError(f"--{key} must be {' or '.join(choice.values)}, not {choices[key]!r}")
    folders = {key: Path(given[key]).absolute() if given.get(key) else None for key in suite.folders}
    variant = {key: value for key, value in choices.items() if value != suite.choices[key].values[0]}
    repeats = repeats or (1 if quick else suite.repeats)
    run = SuiteRun(name, sizes, repeats, quick, variant, cluster if suite.portable else None)
    if cluster and not suite.portable:
        run.progress("this suite does not use the named cluster")
    suite.measure(run, **sizes, **choices, **folders)
    return run
