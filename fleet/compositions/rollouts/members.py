"""How one composition is doing in a rollout, by its stored state."""

from collections.abc import Sequence
from enum import StrEnum
from typing import Final

from msgspec.structs import replace

from fleet.compositions.api import (
    Composition,
    InputRevision,
    Simplified,
    Synthesis,
    Synthesizer,
    was_interrupted,
)
from fleet.compositions.inputs.revisions import is_change
from fleet.compositions.rollouts.record import InputChange, Rollout
from fleet.compositions.rollouts.settings import is_paced
from fleet.compositions.status.deletion_hold import unapproved
from fleet.compositions.status.health import Observed, has_been_healthy, stored_health
from fleet.compositions.status.phase import Phase, is_away
from fleet.compositions.synthesis.scheduling import ignores_side_effects
from fleet.compositions.synthesizer_version import FOREIGN, Origin
from fleet.engine.health import Health

BEFORE: Final = "fleet.reconciler/before-rollout"
"""On a composition whose status will no longer show what its health was when its wave came."""

LASTING_ATTEMPTS: Final = 3
"""A synthesis that has failed so often is not expected to succeed."""

_BLOCKED: Final = (Phase.MISSING_INPUTS, Phase.MISMATCHED_INPUTS, Phase.WAITING_ON_DEPENDENCIES)


class MemberState(StrEnum):
    HEALTHY = "healthy"
    QUEUED = "queued"
    """It waits for a slot of the cooldown."""
    PENDING = "pending"
    PROGRESSING = "progressing"
    """It has been healthy on the change, and is Progressing again."""
    UNCHECKED = "unchecked"
    """Its status says that it is healthy, and its shard has yet to see that."""
    FAILING = "failing"
    """A synthesis has failed, or a write is refused. Either may pass."""
    FAILED = "failed"
    BRAKED = "needs-approval"
    EXEMPT = "unhealthy-before"
    HELD = "held"
    AWAY = "away"
    LOST = "lost"
    """Its cluster has gone away since the change reached it."""

    @property
    def is_witness(self) -> bool:
        """Whether it can yet show that the candidate works."""
        silent = (MemberState.EXEMPT, MemberState.HELD, MemberState.AWAY, MemberState.LOST)
        return self not in (MemberState.FAILED, MemberState.BRAKED, *silent)


def renumbered(composition: Composition, live: Synthesizer, rollout: Rollout | None) -> Composition:
    """For decisions only. Its syntheses bear the generations of `live` that they stand for."""
    created, status = live.metadata.creation_timestamp, composition.status

    def told_apart(made: Synthesis | None) -> Synthesis | None:
        if made is None:
            return None
        if (origin := Origin.of(made)).is_from_another(live):
            earlier = [version.target(live) for version in rollout.versions] if rollout else []
            return replace(made, observed_synthesizer_generation=origin.generation_of(live, *earlier))
        if is_paced(live):  # Eno's rule holds: a generation above the live one is not behind it.
            generation = (
                min(origin.generation, live.metadata.generation) if not origin.uid else origin.generation
            )
            return replace(made, observed_synthesizer_generation=generation)
        if not origin.uid and made.initialized and created and made.initialized < created:
            return replace(made, observed_synthesizer_generation=FOREIGN)
        return made

    syntheses = status.in_flight_synthesis, status.current_synthesis, status.previous_synthesis
    flight, current, previous = map(told_apart, syntheses)
    if (flight, current, previous) == syntheses:
        return composition
    status = replace(
        status, in_flight_synthesis=flight, current_synthesis=current, previous_synthesis=previous
    )
    return replace(composition, status=status)


def latest_generation(composition: Composition) -> int:
    """Of the synthesizer that was last run for it, or zero."""
    latest = composition.status.in_flight_synthesis or composition.status.current_synthesis
    return latest.observed_synthesizer_generation if latest else 0


def current_generation(composition: Composition) -> int:
    current = composition.status.current_synthesis
    return current.observed_synthesizer_generation if current else 0


def born(composition: Composition) -> int:
    created = composition.metadata.creation_timestamp
    return int(created.timestamp()) if created else 0


def revision_in(revisions: Sequence[InputRevision], key: str) -> InputRevision | None:
    return next((revision for revision in revisions if revision.key == key), None)


def uses_input(composition: Composition, change: InputChange) -> bool:
    bound = (b.resource for b in reversed(composition.spec.bindings) if b.key == change.ref.key)
    named = next(bound, change.ref.resource)
    namespace = named.namespace or composition.metadata.namespace
    return named.name == change.name and change.namespace in ("", namespace)


def takes_part(rollout: Rollout, composition: Composition) -> bool:
    if composition.metadata.deleting or ignores_side_effects(composition):
        return False
    if rollout.input and not uses_input(composition, rollout.input):
        return False
    return latest_generation(composition) > 0 and (not rollout.wave or born(composition) <= rollout.born_by)


def is_candidate(rollout: Rollout, synthesis: Synthesis | None) -> bool:
    """Whether a synthesis ran with the change that rolls out."""
    if not (synthesis and rollout.candidate):
        return False
    if change := rollout.input:
        seen = revision_in(synthesis.input_revisions, change.ref.key)
        return not is_change(seen, change.tried[-1], ignoring=False)
    return synthesis.observed_synthesizer_generation == rollout.candidate.generation


def has_candidate(rollout: Rollout, composition: Composition) -> bool:
    status = composition.status
    return is_candidate(rollout, status.in_flight_synthesis or status.current_synthesis)


def is_changed(rollout: Rollout, composition: Composition) -> bool:
    """Whether a change that is not known to be good has reached it."""
    status = composition.status
    return _is_trial(rollout, status.in_flight_synthesis) or _is_trial(rollout, status.current_synthesis)


def _is_trial(rollout: Rollout, synthesis: Synthesis | None) -> bool:
    """A generation above the candidate's is that of an earlier Synthesizer of the same name."""
    if not (synthesis and rollout.candidate):
        return False
    if change := rollout.input:
        seen = revision_in(synthesis.input_revisions, change.ref.key)
        return seen in change.tried or is_candidate(rollout, synthesis)
    return rollout.first <= synthesis.observed_synthesizer_generation <= rollout.candidate.generation


def has_failed(composition: Composition) -> bool:
    flight = composition.status.in_flight_synthesis
    return bool(flight and flight.canceled and not was_interrupted(flight))


def is_healthy(composition: Composition) -> bool:
    shown, current = composition.status.simplified, composition.status.current_synthesis
    if not (shown and current and _works(current)):
        return False
    # The Synthesizer is back before the status says so, or it is the new version that asks for the input.
    is_new_input = not revision_in(current.input_revisions, shown.error.partition(":")[0])
    is_passing = shown.status == Phase.MISSING_INPUTS and is_new_input
    if is_passing or shown.status == Phase.MISSING_SYNTHESIZER or is_away(composition):
        return not has_failed(composition)
    return not shown.error and shown.status in (Phase.READY, Phase.PENDING_SYNTHESIS, Phase.SYNTHESIZING)


def _works(synthesis: Synthesis) -> bool:
    return bool(synthesis.ready) and stored_health(synthesis).health is Health.HEALTHY


def was_healthy(rollout: Rollout, composition: Composition) -> bool:
    """Whether it was healthy before the rollout reached it. One that was created on the change was not."""
    if (marked := marked_healthy(rollout, composition)) is not None:
        return marked
    if not is_changed(rollout, composition):
        return is_healthy(composition)
    status = composition.status
    for synthesis in (status.current_synthesis, status.previous_synthesis):
        if synthesis is None or not _is_trial(rollout, synthesis):
            return synthesis is not None and _works(synthesis)
    return True


def mark_of(rollout: Rollout, *, healthy: bool) -> str:
    return f"{'healthy' if healthy else 'unhealthy'} {rollout.uid}/{rollout.first}"


def marked_healthy(rollout: Rollout, composition: Composition) -> bool | None:
    """None without a mark from this rollout."""
    mark = composition.metadata.annotations.get(BEFORE)
    return next((h for h in (True, False) if mark == mark_of(rollout, healthy=h)), None) if mark else None


def member_state(
    rollout: Rollout, composition: Composition, *, held: bool, paced: bool = False
) -> MemberState:
    """`held` says that something other than the rollout keeps changes from it."""
    status, reached = composition.status, has_candidate(rollout, composition)
    if is_away(composition):
        is_lost = reached and not held and was_healthy(rollout, composition)
        return MemberState.LOST if is_lost else MemberState.AWAY
    if status.simplified and status.simplified.status == Phase.INVALID_CLUSTER:
        return MemberState.AWAY
    if held and not (reached and is_candidate(rollout, status.current_synthesis)):
        return MemberState.HELD
    if not was_healthy(rollout, composition):
        return MemberState.EXEMPT
    if reached:
        return _outcome(rollout, composition)
    blocked = status.simplified and status.simplified.status in _BLOCKED
    return MemberState.QUEUED if paced and not blocked else MemberState.PENDING


def as_observed(current: Synthesis | None, observed: Observed | None) -> MemberState:
    """For one that is healthy by its status, which follows its resources some seconds later."""
    if not (current and observed) or observed.synthesis != current.uuid:
        return MemberState.UNCHECKED
    return MemberState.HEALTHY if observed.verdict.health is Health.HEALTHY else MemberState.PROGRESSING


def _outcome(rollout: Rollout, composition: Composition) -> MemberState:
    status = composition.status
    flight, current, shown = (
        status.in_flight_synthesis,
        status.current_synthesis,
        status.simplified or Simplified(),
    )
    if unapproved(composition):
        return MemberState.BRAKED
    if flight and has_failed(composition):
        return MemberState.FAILED if flight.attempts >= LASTING_ATTEMPTS else MemberState.FAILING
    if flight and flight.attempts > 1 and shown.error:  # A retry shows the error of the attempt before it.
        if flight.attempts > LASTING_ATTEMPTS:
            return MemberState.FAILED
        return MemberState.PENDING if flight.attempts == 2 else MemberState.FAILING
    if not (current and is_candidate(rollout, current)):
        return MemberState.PENDING
    if stored_health(current).health is Health.DEGRADED:
        return MemberState.FAILED
    if shown.error and shown.status not in (Phase.PROGRESSING, Phase.UNKNOWN):
        return MemberState.FAILING
    if _works(current) and shown.status != Phase.UNKNOWN:
        return MemberState.HEALTHY
    tried = (each for each in (current, status.previous_synthesis) if is_candidate(rollout, each))
    return MemberState.PROGRESSING if any(map(has_been_healthy, tried)) else MemberState.PENDING
