"""Starts each pass over a composition's resources, and keeps what one pass leaves for the next."""

from collections.abc import Sequence
from time import monotonic
from weakref import ref

from fleet.compositions.api import COMPOSITION, Composition
from fleet.compositions.apply import plan
from fleet.compositions.apply.resource_reconciler import ResourceReconciler
from fleet.compositions.apply.resource_timers import ApplyProgress
from fleet.compositions.apply.staged_apply import StagedApply
from fleet.compositions.context import Context
from fleet.compositions.slices.model import Slice
from fleet.engine.apply.owner_claims import Owner
from fleet.engine.partitions import Key
from fleet.engine.reconcile import Result, requeue_after

LARGE = 200
"""A composition with so many resources is throttled."""


class CompositionApplier:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._progress: dict[Key, ApplyProgress] = {}

    def throttled(self, key: Key) -> Result | None:
        left = progress.next_pass - monotonic() if (progress := self._progress.get(key)) else 0
        return requeue_after(left, "it is large, and has just had a pass") if left > 0 else None

    def new_pass(
        self, key: Key, composition: Composition, slices: Sequence[Slice], previous: Sequence[Slice]
    ) -> StagedApply:
        """`previous` are the slices of the previous synthesis."""
        meta, current = composition.metadata, composition.status.current_synthesis
        stored, inventory = [(s.meta.uid, s.locked) for s in slices], self._context.cluster_of(meta).inventory
        epoch = (
            current and current.uuid,
            stored,
            meta.deleting,
            meta.labels,
            meta.annotations,
            ref(inventory),
        )
        progress = self._progress.setdefault(key, ApplyProgress(epoch))
        if progress.epoch != epoch:
            progress.epoch, progress.resources = epoch, {}
        if (size := sum(len(slice_.resources) for slice_ in slices)) >= LARGE:
            progress.next_pass = monotonic() + size * self._context.options.timing.throttle_per_resource
        previous = () if current and current.reconciled else previous
        earlier = plan.by_target(previous, self._context.identifier(meta))
        reconciler = ResourceReconciler(
            self._context, Owner.of(COMPOSITION, meta), earlier, health=progress.health
        )
        return StagedApply(reconciler, composition, slices, progress.resources)

    def forget_if_settled(self, key: Key) -> None:
        progress = self._progress[key]
        if not (progress.resources or progress.health or progress.next_pass):
            del self._progress[key]

    def forget(self, key: Key) -> None:
        self._progress.pop(key, None)
