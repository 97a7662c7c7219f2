"""Which version of its synthesizer a composition runs, and whether a change may go ahead."""

from msgspec.structs import replace

from fleet.compositions.api import Composition, Synthesizer, in_flight
from fleet.compositions.rollouts.members import (
    current_generation,
    has_candidate,
    is_changed,
    is_healthy,
    latest_generation,
    renumbered,
    takes_part,
)
from fleet.compositions.rollouts.order import rank_of
from fleet.compositions.rollouts.record import Rollout, StoredRollout
from fleet.compositions.rollouts.rings import Labels
from fleet.compositions.rollouts.settings import is_gated, is_paced, settings_of
from fleet.compositions.rollouts.wave_transitions import edited
from fleet.compositions.synthesis.scheduling import Hold, HoldCause, TargetRevision, ignores_side_effects


def target_revision(
    live: Synthesizer | None,
    stored: StoredRollout | None,
    composition: Composition,
    freeze: Hold | None,
    labels: Labels = None,
) -> TargetRevision:
    if live is None or not is_gated(live) or (stored is None and is_paced(live)):
        return TargetRevision(live, live, freeze=freeze)
    rollout, generation = stored and stored.of(live), live.metadata.generation
    composition = renumbered(composition, live, rollout)
    latest = latest_generation(composition)
    if (
        rollout
        and rollout.is_undone_by(generation, live.spec)
        and is_changed(edited(rollout, live), composition)
    ):
        returns = latest != generation and not ignores_side_effects(composition)
        return TargetRevision(live, live, moves=returns, urgent=returns)
    if rollout and rollout.input:
        if edited(rollout, live) == rollout and _lacks_input(rollout, composition):
            hold = (
                freeze
                or _stop(live, rollout)
                or (None if _is_turn(rollout, composition, labels) else unreached(live))
            )
            return TargetRevision(live, live, freeze=hold, joins=not hold)
        rollout = replace(rollout, candidate=None, input=None, halt="")
    if latest == generation:
        if (
            rollout
            and rollout.good
            and not is_paced(live)
            and _may_be_a_stranger(rollout, composition, labels)
        ):
            hold = _stop(live, rollout) or unreached(live)
            return TargetRevision(live, rollout.good.target(live), hold, freeze)
        return TargetRevision(live, live, freeze=freeze)
    if not rollout:
        hold = _invalid(live, stored.problem if stored else "") or unreached(live)
        return (
            TargetRevision(live, live, freeze=hold)
            if is_paced(live)
            else TargetRevision(live, None, hold, freeze)
        )
    stop, newest = _stop(live, rollout), rollout.candidate or rollout.good
    is_recorded = newest is not None and newest.generation == generation
    if is_recorded and not (stop or freeze) and _is_turn(rollout, composition, labels):
        return TargetRevision(live, live, moves=not is_paced(live), joins=True)
    if is_paced(live) and not (stop and rollout.good):
        # As in Eno, a synthesis for any other reason brings the live version.
        is_complete = is_recorded and not rollout.candidate
        return TargetRevision(live, live, freeze=stop or freeze or (None if is_complete else unreached(live)))
    return _kept(live, rollout, composition, stop, freeze)


def _lacks_input(rollout: Rollout, composition: Composition) -> bool:
    """One that an earlier value has harmed waits for no wave."""
    harmed = is_changed(rollout, composition) and not is_healthy(composition)
    return takes_part(rollout, composition) and not (has_candidate(rollout, composition) or harmed)


def _is_turn(rollout: Rollout, composition: Composition, labels: Labels) -> bool:
    """A synthesis in flight ends first, since it may decide whether the composition was healthy before."""
    if rollout.candidate is None or in_flight(composition):
        return False
    return (
        takes_part(rollout, composition)
        and rank_of(rollout, composition.metadata.uid, labels) <= rollout.cutoff
    )


def _may_be_a_stranger(rollout: Rollout, composition: Composition, labels: Labels) -> bool:
    """An edit may have moved it here from another synthesizer, whose generation or spec is the same."""
    latest = composition.status.in_flight_synthesis or composition.status.current_synthesis
    if not (latest and rollout.candidate) or rollout.candidate.generation != latest_generation(composition):
        return False
    edited = latest.observed_composition_generation != composition.metadata.generation
    return edited and rank_of(rollout, composition.metadata.uid, labels) > rollout.cutoff


def _kept(
    live: Synthesizer, rollout: Rollout, composition: Composition, stop: Hold | None, freeze: Hold | None
) -> TargetRevision:
    latest, generation = latest_generation(composition), live.metadata.generation
    follows, good = not ignores_side_effects(composition), rollout.good
    if rollout.candidate and rollout.candidate.generation == latest:
        version = rollout.version(latest)
    else:
        current = current_generation(composition)
        version = next((v for v in rollout.superseded if v.generation == current), good)
    hold = None
    if version is None or (follows and version.generation != generation):
        hold = stop or freeze or unreached(live)
    if version is None:
        return TargetRevision(live, None, hold, freeze)
    # A generation above the live one stands for another Synthesizer, such as an earlier one of this name.
    behind = (
        version is good and not version.presumed and (0 < latest < version.generation or latest > generation)
    )
    moves = behind and follows and not (freeze or is_paced(live))
    return TargetRevision(live, version.target(live), hold, freeze, moves=moves)


def _stop(live: Synthesizer, rollout: Rollout) -> Hold | None:
    if rollout.halt:
        return Hold(HoldCause.HALTED, f"{_subject(live)} is halted: {rollout.halt}")
    if rollout.paused:
        return Hold(HoldCause.PAUSED, f"{_subject(live)} is paused")
    return _invalid(live, settings_of(live.metadata.annotations).problem)


def unreached(live: Synthesizer) -> Hold:
    return Hold(HoldCause.WAVE, f"{_subject(live)} has not reached it")


def _invalid(live: Synthesizer, problem: str) -> Hold | None:
    return Hold(HoldCause.INVALID, f"Synthesizer {live.metadata.name}: {problem}") if problem else None


def _subject(live: Synthesizer) -> str:
    return f"the rollout of {live.metadata.name}"
