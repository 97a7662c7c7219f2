"""What the status says, over the whole state space, against the table in docs/compositions.md."""

from datetime import UTC, datetime, timedelta
from itertools import product

from msgspec.structs import replace

from fleet.compositions.api import (
    INTERRUPTED,
    CompositionStatus,
    Condition,
    DependencyStatus,
    ResourceState,
    Simplified,
    Synthesis,
    SynthesisResult,
)
from fleet.compositions.status.deletion_hold import DeletionHold
from fleet.compositions.status.health import with_health
from fleet.compositions.status.phase import TIMED_OUT, Phase, Situation, describe, progressed
from fleet.engine.health import Health, Verdict
from fleet.kube.meta import Meta

NOW = datetime(2030, 1, 1, tzinfo=UTC)
LATER = NOW + timedelta(hours=1)
ERRORS = tuple(
    SynthesisResult(message=m, severity=s) for m, s in [("w", "warning"), ("1st", "error"), ("2nd", "error")]
)
FLIGHTS = {
    "none": None,
    "flying": Synthesis(attempts=1),
    "interrupted": Synthesis(canceled=NOW, results=(INTERRUPTED,)),
    "held": Synthesis(canceled=NOW, results=DeletionHold("code", "too much", "all").results()),
    "failed": Synthesis(canceled=NOW, results=ERRORS),
    "timed out": Synthesis(
        canceled=NOW, results=(SynthesisResult(message="slow", severity="error", tags=TIMED_OUT),)
    ),
    "cancelled by Eno": Synthesis(canceled=NOW),
}
STEPS = ["synthesized", "reconciled", "ready"]


def test_the_first_status_that_holds_applies_in_every_state():
    reached = set()
    for (
        flight,
        steps,
        generation,
        deleting,
        no_synthesizer,
        no_input,
        mismatched,
        blocked,
        refused,
        blind,
        health,
        cluster,
    ) in product(FLIGHTS, [None, 0, 1, 2, 3], [1, 2], *[[False, True]] * 7, Health, ["", "invalid", "away"]):
        times = dict.fromkeys(STEPS[: steps or 0], NOW)
        current = None if steps is None else Synthesis(observed_composition_generation=generation, **times)
        current = current and with_health(current, Verdict(health, "down"), was_healthy=False)
        meta = Meta(generation=2, deletion_timestamp=NOW if deleting else None)
        situation = Situation(
            missing_synthesizer="no synthesizer" * no_synthesizer,
            missing_input="key" * no_input,
            mismatched=mismatched,
            dependencies=DependencyStatus(blocked=True) if blocked else None,
            apply_error="refused" * refused,
            blind=blind,
            invalid_cluster="no cluster" * (cluster == "invalid"),
            away="away" * (cluster == "away"),
        )
        apply_error = situation.apply_error
        table = [
            (deleting and blocked, "WaitingOnDependents", situation.away or apply_error),
            (deleting, "Deleting", situation.away or apply_error),
            (cluster == "away", "Unknown", "away"),
            (cluster == "invalid", "InvalidCluster", "no cluster"),
            (no_synthesizer, "MissingSynthesizer", "no synthesizer"),
            (flight == "held", "DeletionHeld", "too much"),
            (flight == "failed", "SynthesisBackoff", "1st"),
            (flight in ("timed out", "cancelled by Eno"), "SynthesisBackoff", "Timeout"),
            (flight == "flying", "Synthesizing", apply_error),
            (no_input, "MissingInputs", "key"),
            (mismatched, "MismatchedInputs", apply_error),
            (blocked, "WaitingOnDependencies", apply_error),
            (not steps, "PendingSynthesis", apply_error),
            (steps == 3 and blind, "Unknown", apply_error),
            (health is not Health.HEALTHY, health.value, "down" + "; refused" * refused),
            (steps == 3, "Ready", apply_error),
            (steps == 2, "NotReady", apply_error),
            (True, "Reconciling", apply_error),
        ]
        word, error = next(row[1:] for row in table if row[0])
        stored = CompositionStatus(in_flight_synthesis=FLIGHTS[flight], current_synthesis=current)

        status = describe(meta, stored, situation, NOW)

        assert status.simplified == Simplified(status=word, error=error), (meta, stored, situation)
        (ready,) = status.conditions
        assert (ready.status, ready.observed_generation) == (str(word == "Ready" and generation == 2), 2)
        assert describe(meta, status, situation, LATER) == status, "or the status is written for ever"
        lacking = cluster == "invalid" or no_synthesizer or no_input
        assert situation.allows_synthesis != (lacking or mismatched or blocked)
        reached.add(word)
    assert reached == set(Phase)


def test_a_retry_keeps_showing_the_last_failure_but_no_other_error():
    def shown(before):
        retry = CompositionStatus(simplified=before, in_flight_synthesis=Synthesis(attempts=2))
        return describe(Meta(), retry, Situation(), NOW).simplified.error

    assert shown(Simplified(status="SynthesisBackoff", error="Timeout")) == "Timeout"
    assert shown(Simplified(status="Synthesizing", error="Timeout")) == "Timeout"
    assert shown(Simplified(status="MissingInputs", error="key")) == ""


def test_the_ready_condition_has_the_time_of_its_last_turn_and_leaves_others_alone():
    theirs = Condition(type="Audited", status="True")
    before = (theirs, Condition(type="Ready", status="False", last_transition_time=NOW))

    def after(current):
        status = CompositionStatus(conditions=before, current_synthesis=current)
        ready, other = describe(Meta(), status, Situation(), LATER).conditions
        assert other == theirs
        return ready.last_transition_time

    assert after(Synthesis(synthesized=NOW)) == NOW
    assert after(Synthesis(synthesized=NOW, reconciled=NOW, ready=NOW)) == LATER


def test_a_synthesis_is_as_far_as_the_last_of_its_resources():
    first, second = NOW - timedelta(seconds=2), NOW - timedelta(seconds=1)
    choices = [ResourceState(), *(ResourceState(reconciled=True, ready=t) for t in (None, first, second))]
    for states in (states for count in range(4) for states in product(choices, repeat=count)):
        done = progressed(Synthesis(), states, NOW)

        times = {state.ready for state in states}
        assert done.reconciled == (None if choices[0] in states else NOW)
        assert done.ready == (None if None in times else max(times, default=NOW))
        assert progressed(done, [ResourceState()], LATER) == done


def test_what_is_waited_for_is_no_error_and_outlasts_a_restart_but_not_the_wait():
    def after(status, **situation):
        return describe(Meta(), status, Situation(**situation), NOW)

    applied = Synthesis(synthesized=NOW, reconciled=NOW)
    waiting = after(CompositionStatus(current_synthesis=applied), waiting="web: not yet")
    assert (waiting.simplified.error, waiting.conditions[0].message) == ("", "web: not yet")
    assert after(waiting) == waiting

    refused = after(waiting, waiting="web: not yet", apply_error="refused")
    assert (refused.conditions[0].message, after(refused).conditions[0].message) == ("refused", "")
    ready = replace(waiting, current_synthesis=replace(applied, ready=NOW))
    assert after(ready).conditions[0].message == ""
