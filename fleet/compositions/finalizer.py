"""Removes the resources of a deleted composition, and then its finalizer."""

from dataclasses import replace

from msgspec import structs

from fleet.compositions import deletion_policy
from fleet.compositions.api import COMPOSITION, Composition, ResourceState
from fleet.compositions.apply import lost_slices
from fleet.compositions.apply.composition_applier import CompositionApplier
from fleet.compositions.clusters.targets import WAITS_FOR_TURN, Reach
from fleet.compositions.context import Context
from fleet.compositions.dependencies import Dependencies
from fleet.compositions.slices.model import Slice
from fleet.compositions.status.phase import Situation
from fleet.compositions.target_name import target_of
from fleet.engine.apply.liveness import ClusterAway
from fleet.engine.partitions import Key
from fleet.engine.reconcile import DONE, Result, requeue_after
from fleet.kube.errors import KubeError

SEARCH_RETRY_SECONDS = 10


class Finalizer:
    def __init__(self, context: Context, dependencies: Dependencies, applier: CompositionApplier) -> None:
        self._context = context
        self._dependencies = dependencies
        self._applier = applier
        self._stand_ins: dict[Key, Slice] = {}
        """For compositions that have lost a slice."""

    async def finalize(self, key: Key, composition: Composition) -> Result:
        meta, status = composition.metadata, composition.status
        if throttled := self._applier.throttled(key):
            return throttled
        # This also labels them, so that they are removed too.
        previous = await self._context.slices.of_previous(key, composition)
        if not await deletion_policy.skips_cleanup(self._context.engine.client, meta) and (
            unfinished := await self._delete_resources(key, composition, previous)
        ):
            return await self._report(composition, unfinished)
        await self._context.compositions.drop_finalizer(meta)
        for synthesis in (status.current_synthesis, status.previous_synthesis):
            self._context.slices.retire(meta.namespace, synthesis)
        return requeue_after(0, "dropped its finalizer")

    async def let_go(self, key: Key, composition: Composition | None) -> Result:
        """For one that is gone, or that only others' finalizers keep. That must not say Ready."""
        self._stand_ins.pop(key, None)
        self._applier.forget(key)
        if composition is None or not composition.metadata.finalizers:
            return DONE
        waiting = "other finalizers than Fleet's keep the composition"
        return await self._report(composition, Situation(waiting=waiting))

    async def _delete_resources(
        self, key: Key, composition: Composition, previous: list[Slice]
    ) -> Situation | None:
        """Returns what is not gone yet, if anything."""
        if dependents := await self._dependencies.holding_deletion(key, composition):
            return Situation(dependencies=dependents, result=self._dependencies.requeue(key, dependents))
        meta, current, targets = (
            composition.metadata,
            composition.status.current_synthesis,
            self._context.targets,
        )
        if current is None or await self._is_abandoned(composition):
            return None
        admission, access = targets.admission(key, composition), targets.reach(key, composition)
        if Reach.UNDECIDED in (admission.reach, access.reach):
            raise ClusterAway
        if access.reach is Reach.AWAY:
            return Situation(away=access.why)
        found = await self._context.slices.of(meta, current)
        slices = [slice_ for slice_ in found if slice_]
        leave = await deletion_policy.leaves_resources(self._context.engine, composition)
        if len(slices) < len(found) and not leave:
            try:
                if key not in self._stand_ins:
                    self._stand_ins[key] = await lost_slices.stand_in(self._context, composition, slices)
            except KubeError as error:
                retry = requeue_after(SEARCH_RETRY_SECONDS, "cannot search for the resources of a lost slice")
                return Situation(apply_error=f"a ResourceSlice is missing, and {error}", result=retry)
            slices.append(self._stand_ins[key])
        if admission.reach is Reach.REFUSED:
            slices, previous = list(map(_only_what_is_claimed, slices)), []
        with targets.turn(key, meta) as is_turn:
            if not is_turn:
                return Situation(result=WAITS_FOR_TURN)
            staged = self._applier.new_pass(key, composition, slices, previous)
            is_gone = await staged.delete(leave=leave)
            await self._context.cluster_of(meta).confirm()
        return (
            None
            if is_gone
            else Situation(apply_error=staged.error, waiting=staged.waiting, result=staged.result)
        )

    async def _is_abandoned(self, composition: Composition) -> bool:
        if not await self._context.targets.is_gone(name := target_of(composition)):
            return False
        message = f"its resources stay, because the TargetCluster {name} is gone"
        self._context.engine.events.emit(COMPOSITION, composition.metadata, "ResourcesKept", message)
        return True

    async def _report(self, composition: Composition, situation: Situation) -> Result:
        status = composition.status
        situation = replace(situation, inputs=status.input_revisions)
        return situation.result | await self._context.status.report(
            composition, status.current_synthesis, situation
        )


def _only_what_is_claimed(slice_: Slice) -> Slice:
    """A tenant that its cluster no longer admits may take its own resources away, and do nothing else."""
    own = tuple(each for each in slice_.resources if not (each.patch or each.directives.hook))
    return Slice(structs.replace(slice_.meta, annotations={}), "", own, (ResourceState(),) * len(own))
