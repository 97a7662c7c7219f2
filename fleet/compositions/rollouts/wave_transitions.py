"""The next state of a rollout: from the live Synthesizer, the count of its compositions, and the time."""

from dataclasses import dataclass
from datetime import datetime
from typing import Final

from msgspec.structs import replace

from fleet.compositions.api import Composition, InputRevision, Synthesizer
from fleet.compositions.inputs.revisions import is_change
from fleet.compositions.rollouts.count import Count
from fleet.compositions.rollouts.members import MemberState, renumbered
from fleet.compositions.rollouts.order import EVERYBODY, end_of_ring, widened
from fleet.compositions.rollouts.record import InputChange, Rollout, Version
from fleet.compositions.rollouts.settings import WaveSettings
from fleet.compositions.status.health import has_been_healthy
from fleet.kube.duration import format_duration

MOST_SUPERSEDED: Final = 3
ALL_HELD: Final = "every composition that could try the change next is frozen, paused or away"
RING_HELD: Final = "every composition in the ring is frozen, paused or away"
ALL_LOST: Final = "the clusters that got the change last have gone away since"

_FAILED: Final = (MemberState.FAILED, MemberState.BRAKED)
_TROUBLED: Final = (MemberState.FAILING, *_FAILED)
_LATE: Final = (MemberState.PENDING, MemberState.PROGRESSING, *_TROUBLED)


@dataclass(frozen=True, slots=True, kw_only=True)
class RolloutClock:
    now: datetime
    counts_from: datetime
    """Time in which no Fleet ran, or a wave waited for the cooldown, must not use up a deadline."""
    freeze: str = ""
    """Why the synthesizer is frozen."""
    failing_lasts: bool = False
    """Whether there has been too much trouble, of the kind that may pass, for too long."""


def begun(live: Synthesizer, earlier: Synthesizer | None) -> Rollout:
    """For a synthesizer without a record. `earlier` is its version before this, if that was seen."""
    return Rollout(
        uid=live.metadata.uid,
        first=earlier.metadata.generation + 1 if earlier else live.metadata.generation,
        good=Version.of(earlier, presumed=True) if earlier else None,
        candidate=Version.of(live),
    )


def taken_over(rollout: Rollout, replaced: Rollout) -> Rollout:
    """A restore from a backup gives the Synthesizer a new uid. That must end no pause, and no halt."""
    same = rollout.candidate and replaced.candidate and rollout.candidate.spec == replaced.candidate.spec
    return replace(rollout, paused=replaced.paused, halt=replaced.halt if same else "")


def edited(rollout: Rollout, live: Synthesizer) -> Rollout:
    """An edit starts again from the first wave, and ends a halt. It does not end a pause."""
    newest = rollout.candidate or rollout.good
    if newest and live.metadata.generation <= newest.generation:
        return rollout
    has_spread = (rollout.wave or rollout.undoing) and not rollout.input
    reached = (rollout.candidate,) if rollout.candidate and has_spread else ()
    uncounted = newest and newest.generation == rollout.first and not (rollout.good or rollout.wave)
    return Rollout(
        uid=rollout.uid,
        first=rollout.first,
        incumbent=newest if uncounted else rollout.incumbent,
        good=rollout.good,
        former=rollout.former,
        candidate=Version.of(live),
        superseded=(*rollout.superseded, *reached)[-MOST_SUPERSEDED:],
        paused=rollout.paused,
    )


def input_edited(rollout: Rollout, change: InputChange) -> Rollout:
    """A further edit of the input starts again from the first wave. Another input waits for its turn.

    A later one displaces a halted one, so that one tenant's bad input stops no other.
    """
    if (earlier := rollout.input) and replace(earlier, tried=change.tried) == change:
        if not is_newer(change.tried[-1], earlier.tried[-1]):
            return rollout
        change = replace(change, tried=(*earlier.tried[-MOST_SUPERSEDED:], *change.tried))
    elif rollout.candidate and not (
        earlier and rollout.halt and is_newer(change.tried[-1], earlier.tried[-1])
    ):
        return rollout
    return replace(_at_rest(rollout), candidate=rollout.good, input=change)


def is_newer(revision: InputRevision | None, than: InputRevision | None) -> bool:
    """A shard whose watch lags must not take the record back."""
    if revision and than and (revision.resource_version + than.resource_version).isdecimal():
        return is_change(than, revision, ignoring=False) and int(revision.resource_version) > int(
            than.resource_version
        )
    return is_change(than, revision, ignoring=False)


def proven(rollout: Rollout, live: Synthesizer, composition: Composition) -> Rollout:
    """Name the version that went to everyone as good, if this composition has been healthy on it."""
    if (good := rollout.good) and good.unproven:
        status = renumbered(composition, live, rollout).status
        for synthesis in filter(None, (status.current_synthesis, status.previous_synthesis)):
            if synthesis.observed_synthesizer_generation == good.generation and has_been_healthy(synthesis):
                return replace(rollout, good=replace(good, unproven=False))
    return rollout


def has_too_much_trouble(settings: WaveSettings, count: Count) -> bool:
    return count.of(*_TROUBLED) > _allowed(settings, count)


def advanced(rollout: Rollout, settings: WaveSettings, count: Count, moment: RolloutClock) -> Rollout:
    if rollout.candidate is None:
        return rollout
    if rollout.halt:
        return _stopped(rollout) if _has_recovered(rollout, settings, count) else rollout
    if rollout.undoing:
        return _undoing(rollout, settings, count, moment)
    if rollout.incumbent:
        return _inherited(rollout, rollout.incumbent, count)
    if not rollout.wave and _has_nobody_to_try(rollout, count):
        return _completed(rollout, presumed=bool(count.behind))
    if not settings.problem and (halt := _failures(settings, count, moment)):
        return _halted(rollout, settings, count, halt, _TROUBLED)
    waiting = settings.problem or moment.freeze or _why_starved(rollout, settings, count)
    if waiting or rollout.paused:
        return _stopped(rollout, waiting=waiting)
    if not rollout.wave and rollout.rings != settings.rings:
        return replace(rollout, rings=settings.rings)  # The shards count again, by those.
    if not rollout.wave:
        return _next_wave(replace(rollout, born_by=count.born_by), settings, count, moment.now)
    rollout = replace(rollout, waiting="", started=rollout.started or moment.now)
    witnessed = any(standing.is_witness for standing in count.newcomers)
    if (cutoff := _filled(rollout, settings, count, witnessed=witnessed)) != rollout.cutoff:
        return replace(_unhealthy(rollout, moment.now), cutoff=cutoff)
    return _judged(rollout, settings, count, moment)


def _judged(rollout: Rollout, settings: WaveSettings, count: Count, moment: RolloutClock) -> Rollout:
    now = moment.now
    # In a large fleet, some workload is always being scaled or moved.
    unsteady = count.of(MemberState.PROGRESSING) > count.inside.total() // 100
    waits = count.of(MemberState.QUEUED, MemberState.PENDING) or unsteady
    if waits or has_too_much_trouble(settings, count) or _works_nowhere(count):
        rollout = _unhealthy(rollout, now)
        if not _is_overdue(rollout, settings, moment):
            return rollout
        halt = f"{_some(count, _LATE, 'not ready')} after {format_duration(settings.deadline)}"
        return _halted(rollout, settings, count, halt, _LATE)
    if count.inside[MemberState.UNCHECKED]:
        return rollout
    if settings.soak and not rollout.confirming:
        since = rollout.healthy_since or now
        return replace(
            rollout, healthy_since=since, confirming=(now - since).total_seconds() >= settings.soak
        )
    if count.outside:
        return _next_wave(rollout, settings, count, now)
    return _completed(rollout, unproven=not count.of(MemberState.HEALTHY))


def _next_wave(rollout: Rollout, settings: WaveSettings, count: Count, now: datetime) -> Rollout:
    """In a small fleet some waves add nobody, and those are left out."""
    later = range(rollout.wave + 1, len(settings.waves))
    reached = count.inside.total()

    def adds_anyone(wave: int) -> bool:
        ring_end = end_of_ring(rollout, settings.waves[wave - 1])
        return ring_end > rollout.cutoff or settings.size(wave, count.total) > reached

    wave = next(filter(adds_anyone, later), None)
    last = max(len(settings.waves), rollout.wave + 1)
    rollout = replace(_stopped(rollout), wave=wave or last, floor=rollout.cutoff, started=now)
    if wave and (ring_end := end_of_ring(rollout, settings.waves[wave - 1])) > rollout.cutoff:
        return replace(rollout, cutoff=ring_end)
    return replace(rollout, cutoff=_filled(rollout, settings, count, witnessed=False) if wave else EVERYBODY)


def _filled(rollout: Rollout, settings: WaveSettings, count: Count, *, witnessed: bool) -> int:
    """A wave that lacks anyone whose health counts would prove nothing, so it grows until it has one."""
    lacking = 0  # An edit that shortens the list must not turn a wave that is under way into everyone.
    if rollout.wave < len(settings.waves):
        lacking = settings.size(rollout.wave, count.total) - count.inside.total()
    return max(
        widened(rollout.cutoff, count.outside, lacking),
        widened(rollout.cutoff, count.witnesses, 0 if witnessed else 1),
    )


def _undoing(rollout: Rollout, settings: WaveSettings, count: Count, moment: RolloutClock) -> Rollout:
    rollout = replace(rollout, started=rollout.started or moment.now)
    if count.inside[MemberState.PENDING] and not _is_overdue(rollout, settings, moment):
        return rollout
    assert rollout.good is not None
    completed = _completed(rollout, presumed=rollout.good.presumed, unproven=rollout.good.unproven)
    # With nothing to go back to, an undo that is run twice does no more than one.
    return replace(completed, former=rollout.former if rollout.good.unproven else None)


def _inherited(rollout: Rollout, incumbent: Version, count: Count) -> Rollout:
    rollout = replace(rollout, incumbent=None)
    if count.behind or not count.total:
        return rollout
    return replace(rollout, good=replace(incumbent, presumed=True), first=incumbent.generation + 1)


def _has_nobody_to_try(rollout: Rollout, count: Count) -> bool:
    """Where waves are new, a few broken stragglers must not call in question what all others run."""
    stragglers = count.behind.keys() == {MemberState.EXEMPT} and count.behind.total() < count.total / 2
    return not count.behind or (rollout.good is None and stragglers)


def _works_nowhere(count: Count) -> bool:
    """Failures that are allowed are still no proof."""
    return bool(count.of(*_TROUBLED)) and not count.of(MemberState.HEALTHY, MemberState.UNCHECKED)


def _why_starved(rollout: Rollout, settings: WaveSettings, count: Count) -> str:
    """Nobody stands in for a ring, or for a cluster that the change itself may have taken down."""
    if any(standing.is_witness for standing in count.newcomers):
        return ""
    if count.newcomers[MemberState.LOST]:
        return ALL_LOST
    held, away = count.newcomers[MemberState.HELD], count.newcomers[MemberState.AWAY]
    if not (held or away):
        return ""
    if 0 < rollout.wave <= len(settings.waves) and settings.waves[rollout.wave - 1] in rollout.rings:
        return RING_HELD
    is_shown = not held and count.of(MemberState.HEALTHY, MemberState.UNCHECKED, MemberState.PROGRESSING)
    return "" if count.witnesses or is_shown else ALL_HELD


def _failures(settings: WaveSettings, count: Count, moment: RolloutClock) -> str:
    kinds = _TROUBLED if moment.failing_lasts else _FAILED
    allowed = _allowed(settings, count)
    if count.of(*kinds) <= allowed:
        return ""
    return _some(count, kinds, "failed") + (f", and {allowed} may" if allowed else "")


def _allowed(settings: WaveSettings, count: Count) -> int:
    return settings.max_failures.at_most(count.inside.total())


def _some(count: Count, kinds: tuple[MemberState, ...], what: str) -> str:
    number = count.of(*kinds)
    example = next((count.examples[kind] for kind in kinds if kind in count.examples), "")
    named = f" ({'such as ' * (number > 1)}{example})" if example else ""
    return f"{number} of {count.inside.total()} {what}{named}"


def _is_overdue(rollout: Rollout, settings: WaveSettings, moment: RolloutClock) -> bool:
    since = max(rollout.started or moment.now, moment.counts_from)
    return (moment.now - since).total_seconds() > settings.deadline


def _unhealthy(rollout: Rollout, now: datetime) -> Rollout:
    """The soak starts again, and the time that it took does not count against the deadline."""
    return replace(_stopped(rollout), started=now) if rollout.healthy_since else rollout


def _stopped(rollout: Rollout, *, waiting: str = "") -> Rollout:
    return replace(
        rollout, waiting=waiting, halt="", resumes_at=0, started=None, healthy_since=None, confirming=False
    )


def _halted(
    rollout: Rollout, settings: WaveSettings, count: Count, halt: str, culprits: tuple[MemberState, ...]
) -> Rollout:
    """It ends when the culprits are healthy. To delete or pause them proves nothing.

    A halt for a failure in a soak does not end so: what crashes now and then always recovers.
    """
    tried = count.of(MemberState.HEALTHY, MemberState.UNCHECKED, *culprits)
    excused = min(_allowed(settings, count), count.of(*_TROUBLED))
    resumes_at = 0 if count.relapsed > excused else max(tried - excused, 1)
    if braked := count.of(MemberState.BRAKED):
        halt += f"; the deletion brake holds {braked}, and `fleet rollout approve` shows what they would lose"
    return replace(_stopped(rollout), halt=halt, resumes_at=resumes_at)


def _has_recovered(rollout: Rollout, settings: WaveSettings, count: Count) -> bool:
    enough = 0 < rollout.resumes_at <= count.inside[MemberState.HEALTHY]
    return enough and not has_too_much_trouble(settings, count)


def _completed(rollout: Rollout, *, presumed: bool = False, unproven: bool = True) -> Rollout:
    assert rollout.candidate is not None
    if rollout.input:
        return _at_rest(rollout)
    good = replace(rollout.candidate, presumed=presumed, unproven=unproven)
    return replace(_at_rest(rollout), first=good.generation + 1, good=good, former=rollout.last_good)


def _at_rest(rollout: Rollout) -> Rollout:
    return Rollout(rollout.uid, rollout.first, rollout.good, rollout.former, paused=rollout.paused)
