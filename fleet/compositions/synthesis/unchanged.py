"""A synthesis whose output is the one in force keeps that output's slices."""

from collections.abc import Sequence

from msgspec.structs import replace

from fleet.compositions.api import FORCE, Composition, Synthesis
from fleet.compositions.slices.history import history_of
from fleet.compositions.slices.hook_progress import progress_in
from fleet.compositions.slices.items import Item
from fleet.compositions.slices.model import Slice
from fleet.compositions.status.deletion_hold import hold_after
from fleet.compositions.status.health import stored_health
from fleet.engine.health import HEALTHY


def keeps_slices(composition: Composition, old: Sequence[Slice], items: Sequence[Item], name: str) -> bool:
    """`old` are the current slices, and `name` is the Synthesizer's.

    New slices make Fleet go over each resource again. That is what a forced synthesis asks for, what an
    output that does not work may need, and what a Patch expects.
    """
    status = composition.status
    current, flight = status.current_synthesis, status.in_flight_synthesis
    if not (current and flight and _is_settled(current)) or flight.attempts > 1:
        return False
    if composition.metadata.annotations.get(FORCE) == current.uuid:
        return False
    if len(old) != len(current.resource_slices) or any(s.meta.deleting or not s.meta.name for s in old):
        return False
    if history_of(old).synthesizer != name or progress_in(old).events:
        return False
    stored = [pair for slice_ in old for pair in zip(slice_.resources, slice_.states, strict=True)]
    kept = [(resource, state) for resource, state in stored if not (resource.deleted and state.deleted)]
    return len(kept) == len(items) and all(
        resource.manifest == item.manifest
        and state.ready
        and not (resource.deleted or resource.patch or resource.fault or state.reconciliation_error)
        for (resource, state), item in zip(kept, items, strict=True)
    )


def as_ready_as(previous: Synthesis | None, done: Synthesis) -> Synthesis:
    """On the same slices, there is nothing to wait for, unless they have stopped working meanwhile."""
    if previous and previous.resource_slices == done.resource_slices and _is_settled(previous):
        return replace(done, reconciled=done.synthesized, ready=done.synthesized)
    return done


def _is_settled(synthesis: Synthesis) -> bool:
    return bool(synthesis.ready) and stored_health(synthesis) == HEALTHY and not hold_after(synthesis)
