"""What each shard reports of a set's members, and the status and the verdict of the brake that follow."""

from collections import Counter
from collections.abc import Mapping
from datetime import datetime
from typing import Final, NamedTuple

from fleet.compositions.api import Composition, Synthesizer
from fleet.compositions.set_member import LEAVING, SET, Stamp
from fleet.compositions.sets.api import SetStatus
from fleet.compositions.status.phase import Phase, is_away, stored_phase, with_ready
from fleet.compositions.synthesizer_version import Origin
from fleet.engine.partitions import COUNT
from fleet.kube.meta import Meta

MOST_FAILURES: Final = 10
MANY: Final = 10
MISSING, FAILED, FAILURE = "missing", "failed", "failure/"

_BROKEN: Final = (Phase.DEGRADED, Phase.UNKNOWN, Phase.DELETION_HELD, Phase.SYNTHESIS_BACKOFF)


class Problem(NamedTuple):
    reason: str
    message: str


def labels_of(member: Composition, stamp: Stamp) -> tuple[str, ...]:
    """What it counts as."""
    if LEAVING in member.metadata.labels:
        return ("leaving", "held") if stored_phase(member) is Phase.DELETION_HELD else ("leaving",)
    return health_of(member), f"spec/{Origin(*stamp.origin).spec}", *["away"] * is_away(member)


def health_of(composition: Composition) -> str:
    phase, shown = stored_phase(composition), composition.status.simplified
    if phase in _BROKEN or (shown and shown.error and phase is not Phase.PROGRESSING):
        return "degraded"
    return "ready" if phase is Phase.READY else "progressing"


def coverage_label(live: Synthesizer) -> str:
    """Counts the partitions whose members have been held against this very version."""
    return f"partitions/{live.metadata.uid}/{live.metadata.generation}"


def counts_of(name: str, live: Synthesizer, tally: Mapping[str, int]) -> Counter[str] | None:
    """None unless they are of every partition."""
    own = Counter(
        {label.removeprefix(f"{name}/"): n for label, n in tally.items() if label.startswith(f"{name}/")}
    )
    return own if own[coverage_label(live)] == COUNT else None


def is_too_many(leaving: int, staying: int) -> bool:
    """Ten, or in a large set one in a hundred. In a small one, more than half."""
    return leaving >= max(MANY, (leaving + staying) / 100) or leaving > max(staying, 1)


def members_in(counts: Counter[str]) -> int:
    return counts["ready"] + counts["progressing"] + counts["degraded"] + counts[MISSING]


def status_of(
    meta: Meta,
    old: SetStatus | None,
    live: Synthesizer | None,
    counts: Counter[str],
    problem: Problem | None,
    now: datetime,
) -> SetStatus:
    members, updated = members_in(counts), counts[f"spec/{Origin.running(live).spec}"] if live else 0
    failures = sorted(label.removeprefix(FAILURE) for label in counts if label.startswith(FAILURE))
    approve = f"`fleet rollout approve set/{meta.name}`"
    degraded = f"`kubectl get compositions -A -l {SET}={meta.name}` shows why"
    if counts["away"]:
        degraded = f"{counts['away']} are on clusters that are away"
    problems = {
        Problem("MembersFailed", failures[0] if failures else ""): counts[FAILED],
        Problem("DeletionHeld", f"the removal of {counts['held']} waits for {approve}"): counts["held"],
        Problem("Degraded", degraded): counts["degraded"],
        Problem("Progressing", ""): counts["leaving"] or min(counts["ready"], updated) < members,
    }
    reason, message = problem or next((each for each, holds in problems.items() if holds), ("Ready", ""))
    return SetStatus(
        observed_generation=meta.generation,
        members=members,
        ready=counts["ready"],
        progressing=counts["progressing"] + counts[MISSING],
        degraded=counts["degraded"],
        leaving=counts["leaving"],
        updated=updated,
        failed=counts[FAILED],
        failures=tuple(failures[:MOST_FAILURES]),
        conditions=with_ready(old.conditions if old else (), meta, reason, message, now),
    )
