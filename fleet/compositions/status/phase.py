"""What a composition's status says, given all that is known of it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum

from msgspec.structs import replace

from fleet.compositions.api import (
    OUTCOME,
    Composition,
    CompositionStatus,
    Condition,
    DependencyStatus,
    InputRevision,
    ResourceState,
    Simplified,
    Synthesis,
    was_interrupted,
)
from fleet.compositions.status.deletion_hold import hold_after, hold_on
from fleet.compositions.status.health import stored_health
from fleet.engine.health import Health
from fleet.engine.reconcile import DONE, Result
from fleet.kube.meta import Meta

TIMED_OUT = {OUTCOME: "timeout"}
AWAY = "its cluster is away: "
_AWAITED = {
    "DependencyNotFound": "to exist",
    "DependentNotDeleted": "to be gone",
    "NotInSharedNamespaces": "to be in one of the --shared-namespaces",
}


class Phase(StrEnum):
    """The first that holds applies."""

    WAITING_ON_DEPENDENTS = "WaitingOnDependents"
    DELETING = "Deleting"
    INVALID_CLUSTER = "InvalidCluster"
    MISSING_SYNTHESIZER = "MissingSynthesizer"
    DELETION_HELD = "DeletionHeld"
    SYNTHESIS_BACKOFF = "SynthesisBackoff"
    SYNTHESIZING = "Synthesizing"
    MISSING_INPUTS = "MissingInputs"
    MISMATCHED_INPUTS = "MismatchedInputs"
    WAITING_ON_DEPENDENCIES = "WaitingOnDependencies"
    PENDING_SYNTHESIS = "PendingSynthesis"
    UNKNOWN = "Unknown"
    DEGRADED = "Degraded"
    PROGRESSING = "Progressing"
    READY = "Ready"
    NOT_READY = "NotReady"
    RECONCILING = "Reconciling"


_BY_WORD = {phase.value: phase for phase in Phase}


def stored_phase(composition: Composition) -> Phase:
    """The word in its status, or what a change to the composition has since made of that."""
    meta, status = composition.metadata, composition.status
    phase = _BY_WORD.get(status.simplified.status if status.simplified else "", Phase.PENDING_SYNTHESIS)
    if meta.deleting and phase is not Phase.WAITING_ON_DEPENDENTS:
        return Phase.DELETING
    current = status.current_synthesis
    outdated = phase is Phase.READY and current and current.observed_composition_generation != meta.generation
    return Phase.PENDING_SYNTHESIS if outdated else phase


def is_away(composition: Composition) -> bool:
    shown = composition.status.simplified
    return shown is not None and shown.error.startswith(AWAY)


@dataclass(frozen=True, slots=True, kw_only=True)
class Situation:
    """What is known of a composition beyond the object itself. A text is empty when all is well."""

    invalid_cluster: str = ""
    away: str = ""
    is_slow: bool = False
    """Whether its cluster is."""
    missing_synthesizer: str = ""
    inputs: tuple[InputRevision, ...] = ()
    missing_input: str = ""
    mismatched: bool = False
    dependencies: DependencyStatus | None = None
    pending: str | None = None
    """Is set once a change has made the output obsolete: to why its synthesis is slowed down, if it is."""
    held: str = ""
    """What keeps a synthesis that is due from starting. That is no error."""
    apply_error: str = ""
    waiting: str = ""
    """The first resource that is not ready, or not gone, and why. That is no error."""
    blind: bool = False
    """Some of its resources are of a kind that cannot be listed."""
    result: Result = DONE
    """When to look again at what no event will tell."""

    @property
    def allows_synthesis(self) -> bool:
        lacking = self.invalid_cluster or self.missing_synthesizer or self.missing_input
        return not (lacking or self.mismatched or self.dependencies)


def phase_of(meta: Meta, status: CompositionStatus, situation: Situation) -> Phase:
    if situation.away and not meta.deleting:
        return Phase.UNKNOWN
    in_flight, current = status.in_flight_synthesis, status.current_synthesis or Synthesis()
    health = stored_health(current).health
    holds = {
        Phase.WAITING_ON_DEPENDENTS: meta.deleting and situation.dependencies,
        Phase.DELETING: meta.deleting,
        Phase.INVALID_CLUSTER: situation.invalid_cluster,
        Phase.MISSING_SYNTHESIZER: situation.missing_synthesizer,
        Phase.DELETION_HELD: hold_on(in_flight) if in_flight else hold_after(current),
        Phase.SYNTHESIS_BACKOFF: in_flight and in_flight.canceled and not was_interrupted(in_flight),
        Phase.SYNTHESIZING: in_flight and not in_flight.canceled,
        Phase.MISSING_INPUTS: situation.missing_input,
        Phase.MISMATCHED_INPUTS: situation.mismatched,
        Phase.WAITING_ON_DEPENDENCIES: situation.dependencies,
        Phase.PENDING_SYNTHESIS: not current.synthesized or situation.pending is not None,
        Phase.UNKNOWN: current.ready and situation.blind,
        Phase.DEGRADED: health is Health.DEGRADED,
        Phase.PROGRESSING: health is Health.PROGRESSING,
        Phase.READY: current.ready,
        Phase.NOT_READY: current.reconciled,
    }
    return next((phase for phase, true in holds.items() if true), Phase.RECONCILING)


def _error(phase: Phase, status: CompositionStatus, situation: Situation) -> str:
    in_flight = status.in_flight_synthesis
    if situation.away or phase is Phase.INVALID_CLUSTER:
        return situation.away or situation.invalid_cluster
    if phase is Phase.MISSING_SYNTHESIZER:
        return situation.missing_synthesizer
    if phase is Phase.MISSING_INPUTS:
        return situation.missing_input
    if in_flight and phase in (Phase.DELETION_HELD, Phase.SYNTHESIS_BACKOFF):
        errors = (r.message for r in in_flight.results if r.severity == "error" and r.tags != TIMED_OUT)
        return next(errors, "Timeout")
    if phase is Phase.DELETION_HELD and (hold := hold_after(status.current_synthesis)):
        return "; ".join(filter(None, (hold.summary, situation.apply_error)))
    if phase in (Phase.DEGRADED, Phase.PROGRESSING):
        return "; ".join(
            filter(None, (stored_health(status.current_synthesis).reason, situation.apply_error))
        )
    shown = status.simplified or Simplified()
    retrying = (
        in_flight and in_flight.attempts > 1 and shown.status in (Phase.SYNTHESIS_BACKOFF, Phase.SYNTHESIZING)
    )
    if phase is Phase.SYNTHESIZING and retrying:
        return shown.error  # Or the error of a synthesizer that hangs would hardly ever show.
    return (phase is Phase.PENDING_SYNTHESIS and situation.pending) or situation.apply_error


def _waiting(phase: Phase, status: CompositionStatus, situation: Situation) -> str:
    if phase in (Phase.WAITING_ON_DEPENDENCIES, Phase.WAITING_ON_DEPENDENTS) and situation.dependencies:
        return _blockers(situation.dependencies)
    if phase is Phase.MISMATCHED_INPUTS:
        return "waits for its inputs to agree on their revision and generations"
    if phase is Phase.PENDING_SYNTHESIS:
        return situation.held
    if phase not in (Phase.RECONCILING, Phase.NOT_READY, Phase.DELETING):
        return ""
    if situation.waiting or status.simplified != Simplified(status=phase.value):
        return situation.waiting
    # A new owner may not have looked at the resource yet, and a restart must write nothing.
    return next((condition.message for condition in status.conditions if condition.type == "Ready"), "")


def _blockers(dependencies: DependencyStatus) -> str:
    blockers = dependencies.blocked_by
    named = [
        f"{each.namespace}/{each.name} {_AWAITED.get(each.reason, 'to be ready')}" for each in blockers[:3]
    ]
    more = f", and {len(blockers) - len(named)} more" if len(blockers) > len(named) else ""
    cycle = "; the dependencies form a cycle" if dependencies.reason == "CircularDependency" else ""
    return f"waits for {', '.join(named)[:500]}{more}{cycle}"


def describe(meta: Meta, status: CompositionStatus, situation: Situation, now: datetime) -> CompositionStatus:
    """The status, with all that is derived from its syntheses and the situation brought up to date."""
    phase = phase_of(meta, status, situation)
    error = _error(phase, status, situation)
    current = status.current_synthesis
    outdated = phase is Phase.READY and current and current.observed_composition_generation != meta.generation
    reason = Phase.PENDING_SYNTHESIS if outdated else phase
    message = error or _waiting(phase, status, situation)
    return replace(
        status,
        simplified=Simplified(status=phase.value, error=error),
        input_revisions=situation.inputs,
        dependency_status=situation.dependencies,
        conditions=with_ready(status.conditions, meta, reason.value, message, now),
    )


def with_ready(
    conditions: Sequence[Condition], meta: Meta, reason: str, message: str, now: datetime
) -> tuple[Condition, ...]:
    """The Ready condition is true when its reason is `Ready`."""
    value = str(reason == Phase.READY)
    since = next((c.last_transition_time for c in conditions if (c.type, c.status) == ("Ready", value)), None)
    ready = Condition(
        type="Ready",
        status=value,
        reason=reason,
        message=message,
        observed_generation=meta.generation,
        last_transition_time=since or now.replace(microsecond=0),
    )
    return (ready, *(condition for condition in conditions if condition.type != "Ready"))


def progressed(synthesis: Synthesis, states: Iterable[ResourceState], now: datetime) -> Synthesis:
    """The synthesis with the times that its resources have reached. A time that is set stays."""
    reconciled, times = True, []
    for state in states:
        reconciled &= state.reconciled
        times.append(state.ready)
    ready = max(filter(None, times), default=now) if reconciled and all(times) else None
    return replace(
        synthesis,
        reconciled=synthesis.reconciled or (now if reconciled else None),
        ready=synthesis.ready or ready,
    )
