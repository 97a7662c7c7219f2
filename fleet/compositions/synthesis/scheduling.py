"""Whether a composition needs a synthesis, and why."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from enum import IntEnum, StrEnum
from hashlib import blake2b
from typing import NamedTuple

from msgspec.structs import replace

from fleet.compositions.api import (
    FORCE,
    Composition,
    InputRevision,
    Ref,
    Synthesis,
    Synthesizer,
    was_interrupted,
)
from fleet.compositions.inputs.revisions import IGNORE_SIDE_EFFECTS, is_change
from fleet.compositions.status.deletion_hold import hold_on
from fleet.compositions.synthesizer_version import Origin
from fleet.engine.ratelimiter import Backoff

RETRY = Backoff(1, 600)


class Reason(IntEnum):
    """In the order of their priority."""

    INITIAL = 0
    FORCED = 1
    COMPOSITION_MODIFIED = 2
    INPUT_MODIFIED = 3
    DEFERRED_INPUT_MODIFIED = 4
    SYNTHESIZER_MODIFIED = 5
    RETRY = 6

    @property
    def deferred(self) -> bool:
        return self in (Reason.DEFERRED_INPUT_MODIFIED, Reason.SYNTHESIZER_MODIFIED)


class HoldCause(StrEnum):
    WAVE = "wave"
    HALTED = "halted"
    PAUSED = "rollout-paused"
    FROZEN = "frozen"
    INVALID = "invalid"


class Hold(NamedTuple):
    why: HoldCause
    message: str


class TargetRevision(NamedTuple):
    live: Synthesizer | None = None
    target: Synthesizer | None = None
    """The version to run. None beside a live one: no version may be run, and the output stays as it is."""
    hold: Hold | None = None
    """What keeps the live version from it."""
    freeze: Hold | None = None
    moves: bool = False
    """It is to get the target now, whatever the cooldown."""
    joins: bool = False
    """That is because its wave has started."""
    urgent: bool = False
    """That is because a rollout is undone."""


class Decision(NamedTuple):
    reason: Reason | None = None
    hold: Hold | None = None


def decide(
    revision: TargetRevision, composition: Composition, inputs: Sequence[InputRevision] | None, now: datetime
) -> Decision:
    """`inputs` is None for a composition that something else keeps from being synthesized."""
    if revision.target is None or inputs is None:
        return Decision(None, revision.hold)
    reason = reason_for(composition, revision.target, inputs, now)
    if revision.freeze and _is_deferred(reason, composition, revision.target, inputs, now):
        return Decision(None, revision.freeze)
    if revision.moves and reason in (None, Reason.RETRY):
        reason = Reason.SYNTHESIZER_MODIFIED
    return Decision(reason, revision.hold)


def _is_deferred(
    reason: Reason | None,
    composition: Composition,
    target: Synthesizer,
    inputs: Sequence[InputRevision],
    now: datetime,
) -> bool:
    if reason is Reason.RETRY:  # It counts as what it tries again.
        unattempted = replace(composition, status=replace(composition.status, in_flight_synthesis=None))
        reason = reason_for(unattempted, target, inputs, now)
    return reason is not None and reason.deferred


def ignores_side_effects(composition: Composition) -> bool:
    return composition.metadata.annotations.get(IGNORE_SIDE_EFFECTS, "").strip().lower() == "true"


def reason_for(
    composition: Composition, target: Synthesizer, inputs: Sequence[InputRevision], now: datetime
) -> Reason | None:
    """For a composition that nothing holds back. `target` is the synthesizer as it is to be run."""
    status, meta = composition.status, composition.metadata
    current = status.current_synthesis
    latest = status.in_flight_synthesis or (current if current and current.synthesized else None)
    if latest is None:
        return Reason.INITIAL
    if latest.uuid and meta.annotations.get(FORCE) == latest.uuid:
        return Reason.FORCED
    if latest.observed_composition_generation != meta.generation:
        return Reason.COMPOSITION_MODIFIED
    outdated = Origin.of(latest).is_behind(target)
    other_spec = outdated and Origin.of(latest).spec != Origin.running(target).spec  # Not so after an undo.
    if changes := _input_changes(composition, target, latest, inputs, other_spec):
        return min(changes)
    if outdated and not ignores_side_effects(composition):
        return Reason.SYNTHESIZER_MODIFIED
    due = retry_at(composition)
    return Reason.RETRY if due and due <= now else None


def _input_changes(
    composition: Composition,
    target: Synthesizer,
    latest: Synthesis,
    inputs: Sequence[InputRevision],
    other_spec: bool,
) -> list[Reason]:
    seen = {revision.key: revision for revision in latest.input_revisions}
    present = {revision.key: revision for revision in inputs}
    bound = {binding.key for binding in composition.spec.bindings}
    ignoring = ignores_side_effects(composition)

    def reason(ref: Ref) -> Reason:
        # A new version of the synthesizer may add a ref, or point one at another object. That is part of its
        # rollout, and must not reach every composition at once as if an input had changed.
        if other_spec and (ref.key not in seen or ref.key not in bound):
            return Reason.SYNTHESIZER_MODIFIED
        return Reason.DEFERRED_INPUT_MODIFIED if ref.defer else Reason.INPUT_MODIFIED

    refs = target.spec.refs
    return [reason(r) for r in refs if is_change(seen.get(r.key), present.get(r.key), ignoring=ignoring)]


def retry_at(composition: Composition) -> datetime | None:
    flight = composition.status.in_flight_synthesis
    if flight is None or flight.canceled is None:
        return None
    hold = hold_on(flight)
    if hold and not hold.is_approved(composition.metadata):
        return None
    if hold or was_interrupted(flight):
        return datetime.min.replace(tzinfo=flight.canceled.tzinfo)  # At once, whatever the clocks say.
    return flight.canceled + timedelta(seconds=RETRY.after(flight.attempts))


def needs_record(composition: Composition, revision: TargetRevision, reason: Reason) -> bool:
    """Whether a successor would miss the dispatch: the cooldown, the waves and the back-off rest on it."""
    is_retry = composition.status.in_flight_synthesis is not None
    return reason.deferred or revision.moves or revision.joins or is_retry


def rollout_order(reason: Reason, composition: Composition, target: Synthesizer) -> int:
    """Repeatable, and different for each rollout, so that no tenant is always first."""
    text = f"{target.metadata.uid}/{target.metadata.generation}/{composition.metadata.uid}"
    return reason << 56 | int.from_bytes(blake2b(text.encode(), digest_size=7).digest())


def new_synthesis(
    composition: Composition,
    target: Synthesizer,
    inputs: tuple[InputRevision, ...],
    reason: Reason,
    uuid: str,
    now: datetime,
) -> Synthesis:
    failed = composition.status.in_flight_synthesis
    return Synthesis(
        uuid=Origin.running(target).stamp(uuid),
        initialized=now,
        observed_composition_generation=composition.metadata.generation,
        observed_synthesizer_generation=target.metadata.generation,
        input_revisions=inputs,
        attempts=failed.attempts + 1 if failed else 1,
        deferred=reason.deferred,
    )
