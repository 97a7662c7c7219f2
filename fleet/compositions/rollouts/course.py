"""Which version of its synthesizer a composition runs, and whether a change may go ahead."""

from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

from msgspec.structs import replace

from fleet.compositions.api import Composition, InputRevision, Synthesizer
from fleet.compositions.rollouts.hold import Hold, Why
from fleet.compositions.rollouts.order import rank_of
from fleet.compositions.rollouts.record import Filed, Rollout
from fleet.compositions.rollouts.settings import WAVES, settings_of
from fleet.compositions.rollouts.standing import (
    current_generation,
    is_changed,
    latest_generation,
    renumbered,
    takes_part,
)
from fleet.compositions.synthesis.scheduling import Reason, ignores_side_effects, in_flight, reason_for


class Course(NamedTuple):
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


class Verdict(NamedTuple):
    reason: Reason | None = None
    hold: Hold | None = None


def course_of(
    live: Synthesizer | None, filed: Filed | None, composition: Composition, freeze: Hold | None
) -> Course:
    if live is None or WAVES not in live.metadata.annotations:
        return Course(live, live, freeze=freeze)
    rollout, generation = filed and filed.of(live), live.metadata.generation
    composition = renumbered(composition, live, rollout)
    latest, follows = latest_generation(composition), not ignores_side_effects(composition)
    if (
        rollout
        and rollout.is_undone_by(generation, live.spec)
        and is_changed(rollout, composition, generation)
    ):
        returns = follows and latest != generation
        return Course(live, live, moves=returns, urgent=returns)
    if latest == generation:
        if rollout and rollout.good and _may_be_a_stranger(rollout, composition):
            return Course(live, rollout.good.target(live), _stop(live, rollout) or _unreached(live), freeze)
        return Course(live, live, freeze=freeze)
    if not rollout:
        return Course(live, None, _unrecorded(live, filed), freeze)
    stop = _stop(live, rollout)
    if not (stop or freeze) and _is_turn(rollout, composition, generation):
        return Course(live, live, moves=True, joins=True)
    return _kept(live, rollout, composition, stop, freeze)


def verdict_of(
    course: Course, composition: Composition, inputs: Sequence[InputRevision] | None, now: datetime
) -> Verdict:
    """`inputs` is None for a composition that something else keeps from being synthesized."""
    if course.target is None or inputs is None:
        return Verdict(None, course.hold)
    reason = reason_for(composition, course.target, inputs, now)
    if course.freeze and _is_deferred(reason, composition, course.target, inputs, now):
        return Verdict(None, course.freeze)
    if course.moves and reason in (None, Reason.RETRY):
        reason = Reason.SYNTHESIZER_MODIFIED
    return Verdict(reason, course.hold)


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


def _is_turn(rollout: Rollout, composition: Composition, generation: int) -> bool:
    """A synthesis in flight ends first, since it may decide whether the composition was healthy before."""
    if rollout.candidate is None or rollout.candidate.generation != generation or in_flight(composition):
        return False
    return takes_part(rollout, composition) and rank_of(rollout, composition.metadata.uid) <= rollout.cutoff


def _may_be_a_stranger(rollout: Rollout, composition: Composition) -> bool:
    """An edit may have moved it here from another synthesizer, whose generation or spec is the same."""
    latest = composition.status.in_flight_synthesis or composition.status.current_synthesis
    if not (latest and rollout.candidate) or rollout.candidate.generation != latest_generation(composition):
        return False
    edited = latest.observed_composition_generation != composition.metadata.generation
    return edited and rank_of(rollout, composition.metadata.uid) > rollout.cutoff


def _kept(
    live: Synthesizer, rollout: Rollout, composition: Composition, stop: Hold | None, freeze: Hold | None
) -> Course:
    latest, generation = latest_generation(composition), live.metadata.generation
    follows, good = not ignores_side_effects(composition), rollout.good
    if rollout.candidate and rollout.candidate.generation == latest:
        version = rollout.version(latest)
    else:
        current = current_generation(composition)
        version = next((v for v in rollout.superseded if v.generation == current), good)
    hold = None
    if version is None or (follows and version.generation != generation):
        hold = stop or freeze or _unreached(live)
    if version is None:
        return Course(live, None, hold, freeze)
    # A generation above the live one stands for another Synthesizer, such as an earlier one of this name.
    behind = (
        version is good and not version.presumed and (0 < latest < version.generation or latest > generation)
    )
    return Course(live, version.target(live), hold, freeze, moves=behind and follows and not freeze)


def _stop(live: Synthesizer, rollout: Rollout) -> Hold | None:
    if rollout.halt:
        return Hold(Why.HALTED, f"{_subject(live)} is halted: {rollout.halt}")
    if rollout.paused:
        return Hold(Why.PAUSED, f"{_subject(live)} is paused")
    return _invalid(live, settings_of(live.metadata.annotations).problem)


def _unreached(live: Synthesizer) -> Hold:
    return Hold(Why.WAVE, f"{_subject(live)} has not reached it")


def _unrecorded(live: Synthesizer, filed: Filed | None) -> Hold:
    return _invalid(live, filed.problem if filed else "") or Hold(Why.WAVE, f"{_subject(live)} has not begun")


def _invalid(live: Synthesizer, problem: str) -> Hold | None:
    return Hold(Why.INVALID, f"Synthesizer {live.metadata.name}: {problem}") if problem else None


def _subject(live: Synthesizer) -> str:
    return f"the rollout of {live.metadata.name}"
