"""Forces a new synthesis where the stored output has become unusable, or usable again."""

from collections.abc import Sequence
from datetime import UTC, datetime

from fleet.compositions.api import COMPOSITION, FORCE, Composition, Synthesis
from fleet.compositions.context import Context
from fleet.compositions.deletion_policy import namespace_is_going
from fleet.compositions.slices.model import Slice
from fleet.compositions.status.deletion_hold import FOR_KEY, hold_on
from fleet.compositions.synthesis.scheduling import ignores_side_effects
from fleet.engine.reconcile import DONE, Result, requeue_after


async def replace_lost_slices(context: Context, composition: Composition, current: Synthesis) -> Result:
    """Only a new synthesis can replace a slice that is missing, or on its way out."""
    meta = composition.metadata
    if composition.status.in_flight_synthesis or ignores_side_effects(composition):
        return DONE
    assert current.synthesized is not None
    age = (datetime.now(UTC) - current.synthesized).total_seconds()
    if (left := context.options.timing.lost_slice_grace - age) > 0:
        return requeue_after(left, "a slice is missing")
    if not _may_force(context, composition, current) or await namespace_is_going(
        context.engine.client, meta.namespace
    ):
        return DONE
    result = await _force(context, composition, current)
    context.engine.events.emit(
        COMPOSITION, meta, "SliceLost", "a ResourceSlice was deleted; synthesizing again"
    )
    return result


async def retry_if_unlocked(context: Context, composition: Composition, slices: Sequence[Slice]) -> Result:
    """A synthesis that was held for locked Secrets runs again once they open."""
    held = composition.status.in_flight_synthesis
    if not (held and (hold := hold_on(held)) and FOR_KEY in hold.summary):
        return DONE
    if any(slice_.locked for slice_ in slices) or not _may_force(context, composition, held):
        return DONE
    return await _force(context, composition, held)


def _may_force(context: Context, composition: Composition, synthesis: Synthesis) -> bool:
    meta = composition.metadata
    return meta.annotations.get(FORCE) != synthesis.uuid and context.compositions.is_latest(composition)


async def _force(context: Context, composition: Composition, synthesis: Synthesis) -> Result:
    await context.compositions.patch(composition.metadata, {"annotations": {FORCE: synthesis.uuid}})
    return requeue_after(0, "forced a synthesis")
