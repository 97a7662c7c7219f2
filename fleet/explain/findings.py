"""What an explanation is made of."""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from enum import StrEnum
from typing import Final, NamedTuple

import msgspec

from fleet.kube.duration import format_roughly

MOST_SHOWN: Final = 10
"""Of the compositions, resources or Pods under one object."""


class Cause(StrEnum):
    NO_FLEET = "NoFleet"
    NO_OWNER = "NoOwner"
    NOT_ADMITTED = "NotAdmitted"
    CLUSTER = "Cluster"
    MISSING_SYNTHESIZER = "MissingSynthesizer"
    MISSING_INPUT = "MissingInput"
    MISMATCHED_INPUTS = "MismatchedInputs"
    PAUSED = "Paused"
    BRAKE = "DeletionBrake"
    REMOVAL = "Removal"
    DEPENDENCY = "Dependency"
    DEPENDENT = "Dependent"
    PERMIT = "Permit"
    SLOT = "Slot"
    ROLLOUT = "Rollout"
    FREEZE = "Freeze"
    INVALID_SETTING = "InvalidSetting"
    SYNTHESIZING = "Synthesizing"
    SYNTHESIS_FAILED = "SynthesisFailed"
    MISSING_SLICE = "MissingSlice"
    REFUSED = "Refused"
    READINESS = "Readiness"
    HEALTH = "Health"
    EARLIER_GROUP = "EarlierGroup"
    FINALIZER = "Finalizer"
    VARIATION = "Variation"
    COMPOSITION = "Composition"
    OWNER = "Owner"
    CONDITION = "Condition"
    WARNING = "Warning"
    WORKLOAD = "Workload"
    POD = "Pod"
    PENDING = "Pending"
    UNREADABLE = "Unreadable"
    MORE = "More"


class Finding(msgspec.Struct, frozen=True, omit_defaults=True):
    cause: Cause
    message: str
    because: Sequence["Finding"] = ()
    values: dict[str, str] = {}
    """What was seen, such as the fields that a readiness check reads."""


class Explanation(NamedTuple):
    state: str
    ready: bool | None
    causes: Sequence[Finding]
    compositions: dict[str, int] | None = None
    """By status, for what stands for many."""

    def after(self, *causes: Finding, state: str = "") -> "Explanation":
        """With these causes first. A `state` is one in which it is not ready."""
        ready = False if state else self.ready
        return self._replace(state=state or self.state, ready=ready, causes=[*causes, *self.causes])


def abridged(findings: Sequence[Finding], total: int, what: str) -> list[Finding]:
    """The first few of `total` findings, and a word on the rest."""
    shown = list(findings[:MOST_SHOWN])
    return shown + (
        [Finding(Cause.MORE, f"and {total - len(shown)} more {what}")] if total > len(shown) else []
    )


def tree(findings: Sequence[Finding], indent: str = "") -> Iterator[str]:
    for number, finding in enumerate(findings, 1):
        branch, stem = ("└─ ", "   ") if number == len(findings) else ("├─ ", "│  ")
        first, *rest = finding.message.splitlines() or [""]
        yield indent + branch + first
        for line in (*rest, *(f"{name} = {value}" for name, value in finding.values.items())):
            yield f"{indent}{stem}{'│ ' if finding.because else '  '}{line}"
        yield from tree(finding.because, indent + stem)


def since(time: datetime | None) -> str:
    return format_roughly((datetime.now(UTC) - time).total_seconds()) if time else "an unknown time"
