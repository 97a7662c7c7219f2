"""Removes one resource of a composition: one that has left the output, or one of a deleted composition."""

from collections.abc import Sequence
from datetime import UTC, datetime

from fleet.compositions import deletion_policy, metrics
from fleet.compositions.api import ResourceState
from fleet.compositions.apply import patches, plan
from fleet.compositions.apply.plan import Entry
from fleet.compositions.apply.resource_reconciler import Outcome, ResourceReconciler
from fleet.compositions.directives.annotations import Handling
from fleet.compositions.directives.overrides import apply_overrides
from fleet.compositions.errors import DirectiveError
from fleet.compositions.slices.history import Past
from fleet.compositions.slices.model import Identity, StoredResource
from fleet.engine.apply import removal
from fleet.engine.apply.observed import ObservedObject
from fleet.engine.apply.owner_claims import Address
from fleet.engine.apply.removal import RemovalOptions, RemovalState, why_terminating
from fleet.engine.deletion import DeletionFacts, is_marked_to_stay
from fleet.kube.errors import Forbidden, Invalid
from fleet.kube.kinds import NAMESPACE, Obj

_PUT_OFF = {
    RemovalState.WAITING: "it has left the output, and stays until what has changed is healthy",
    RemovalState.HELD: "it has left the output, and stays until its removal is approved",
}


class ResourceRemover:
    def __init__(
        self, reconciler: ResourceReconciler, entries: Sequence[Entry], *, leave: bool = False
    ) -> None:
        """With `leave`, resources are released and not deleted."""
        self._leave = leave
        self._reconciler = reconciler
        self._context, self._cluster, self._owner = reconciler.context, reconciler.cluster, reconciler.owner
        self._staying = plan.staying(entries, self._owner.meta)
        """The resources that are not to go, which a Namespace or a CRD must not take along."""
        self._home_is_going: bool | None = None

    async def remove(self, entry: Entry) -> Outcome:
        gone = Outcome(
            ResourceState(reconciled=True, ready=entry.state.ready or datetime.now(UTC), deleted=True)
        )
        resource = entry.resource
        if not resource.name or (entry.successor and resource.patch):
            return gone
        address = await self._reconciler.locate(entry)
        if address is None or plan.is_still_wanted(entry, namespaced=address.kind.namespaced):
            return gone
        try:
            result = await self._remove(entry, address)
            version = self._reconciler.cached_version(entry)
            if result is RemovalState.GONE:
                return gone
            if result in _PUT_OFF:
                return Outcome(ResourceState(), version, waiting=_PUT_OFF[result], put_off=result)
            left = await self._cluster.client.find(*address, metadata_only=True)
        except Forbidden:
            if not await self._needs_no_rights(entry, address):
                raise
            return gone
        if left is None:
            return gone
        return Outcome(ResourceState(), poll=True, version=version, waiting=why_terminating(left))

    async def _needs_no_rights(self, entry: Entry, address: Address) -> bool:
        """Whether a removal counts as done although the tenant's ServiceAccount is refused it.

        Fleet's own rights never stand in for the write. They only show that there is nothing to wait for.
        """
        if not self._cluster.restricted:
            return False
        resource = entry.resource
        if self._owner.meta.deleting:
            obj, handling = self._reconciler.overridden(resource, None)
            stays = (
                self._leave
                or handling.disabled
                or handling.orphan
                or (resource.patch and not patches.deletes(obj))
            )
            if stays or await self._goes_with_namespace(address):
                return True
        written = plan.was_written(entry, self._reconciler.previous.get(entry.target))
        return not written if resource.patch else await self._is_not_ours(address, written=written)

    async def _remove(self, entry: Entry, address: Address) -> RemovalState:
        """GONE if nothing is left to wait for.

        A stored manifest cannot be mended, so overrides that fail hold up only a delete that depends on them.
        """
        cluster, resource, live = self._cluster, entry.resource, None
        if resource.patch:
            done = self._leave or await self._delete_by_patch(resource, address)
            return RemovalState.GONE if done else RemovalState.TERMINATING
        written = plan.was_written(entry, self._reconciler.previous.get(entry.target))
        if resource.directives.overrides:
            found = await cluster.read_for(self._owner, address)
            if found is None or not (written or found[0].claimant == self._owner.claimant):
                return RemovalState.GONE
            live = found[1]
        try:
            obj, handling = self._reconciler.overridden(resource, live)
        except DirectiveError:
            if not self._leave:
                raise
            obj, handling = resource.obj(), Handling()
        if self._leave or handling.disabled or (handling.orphan and self._owner.meta.deleting):
            await removal.release(cluster, self._owner, address, keep_shared=not handling.disabled)
            return RemovalState.GONE
        deleting = self._owner.meta.deleting
        terms = RemovalOptions(
            self._case(entry, obj), handling.foreground, written, not deleting, self._stays
        )
        result = await removal.delete(cluster, self._owner, address, terms)
        if result is RemovalState.DELETED:
            metrics.ACTIONS.labels("delete").inc()
        return result if result in _PUT_OFF or handling.foreground else RemovalState.GONE

    def _case(self, entry: Entry, manifest: Obj) -> DeletionFacts:
        """To delete a composition is a yes to all that its slices show. So is to switch the brake off."""
        deleting, locked = self._owner.meta.deleting, entry.resource.locked
        if deleting:
            approved = not (locked or Past.FOUND in entry.past)
        else:
            approved = not (locked or self._context.options.deletion_brake)
        return DeletionFacts(
            replaced=deleting or entry.replaced,
            approved=approved or Past.APPROVED in entry.past,
            marked_to_stay=is_marked_to_stay(manifest),
            irreplaceable=locked,
        )

    def _stays(self, address: Address) -> bool:
        return Identity(address.kind.group, address.kind.kind, *address[1:]) in self._staying

    async def _delete_by_patch(self, resource: StoredResource, address: Address) -> bool:
        if (found := await self._cluster.read_for(self._owner, address)) is None:
            return True
        live = found[1]
        if not patches.deletes(
            apply_overrides(resource.directives.overrides, resource.obj(), live, self._owner.meta)
        ):
            return True
        obj, handling = self._reconciler.overridden(resource, live)
        if handling.disabled or handling.orphan:
            return True
        left = await patches.carry_out(
            self._cluster, self._owner.claimant, address, live, obj, foreground=handling.foreground
        )
        return left is None or not handling.foreground

    async def _goes_with_namespace(self, address: Address) -> bool:
        """A deleted namespace loses its RoleBindings, and would wait for the composition for ever."""
        home = self._owner.meta.namespace
        place = address.name if address.kind.resource == NAMESPACE.resource else address.namespace
        if self._cluster.is_remote or place != home:
            return False
        if self._home_is_going is None:
            self._home_is_going = await deletion_policy.namespace_is_going(self._context.engine.client, home)
        return self._home_is_going

    async def _is_not_ours(self, address: Address, *, written: bool) -> bool:
        """As when the account was never allowed to create it. `written` is what the slices say.

        An absent object and someone else's give the same answer, so the tenant learns of neither.
        """
        try:
            live = await self._cluster.client.acting_as("").find(*address, metadata_only=True)
        except Forbidden:
            return not written
        except Invalid:
            return True  # No object can have that name.
        return live is None or ObservedObject.of(address, live).claimant != self._owner.claimant
