"""The cluster in which a controller keeps its resources."""

import copy
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from typing import Self, TypeVar

from fleet.engine.apply.inventory import Inventory
from fleet.engine.apply.liveness import Liveness
from fleet.engine.apply.observed import ObservedObject
from fleet.engine.apply.owner_claims import Address, Claimant, Owner
from fleet.engine.manager import Engine
from fleet.kube.client import Client
from fleet.kube.discovery import Discovery
from fleet.kube.errors import Conflict, Invalid
from fleet.kube.kinds import Obj
from fleet.kube.openapi import Schemas

T = TypeVar("T")
Found = tuple[ObservedObject, Obj]

ATTEMPTS = 5


class TargetCluster:
    def __init__(
        self,
        engine: Engine,
        manager: str,
        *,
        inventory: Inventory | None = None,
        client: Client | None = None,
    ) -> None:
        """`manager` is the field manager. Without a `client`, the resources live beside their roots."""
        self.engine = engine
        self.manager = manager
        self.is_remote = client is not None
        self.has_tenants = not self.is_remote
        """Whether its namespaces are those of the roots' tenants, who must be kept apart."""
        self.client = client or engine.client
        self.discovery = Discovery(client, engine.settings.outage_seconds) if client else engine.discovery
        self.liveness: Liveness | None = None
        self.schemas = Schemas()
        self.inventory = inventory or Inventory(engine)
        self.restricted = False
        """Whether it acts for someone who may not be allowed to see what the inventory has."""
        self.migrates = False
        """Whether it takes over the fields of other managers."""

    def acting_as(self, user: str) -> Self:
        """A view that reads and writes resources with that user's rights. The watches keep Fleet's own."""
        view = copy.copy(self)
        view.client, view.restricted = self.client.acting_as(user), True
        return view

    async def read(self, address: Address) -> Found | None:
        """The resource as it is now. None proves that it is absent."""
        live = await self.client.find(*address)
        return (self.observe(address, live), live) if live else None

    async def read_for(self, owner: Owner, address: Address) -> Found | None:
        """Read what may be another root's resource. None proves that it is absent, or its name is invalid."""
        try:
            found = await self.read(address)
        except Invalid:
            return None
        if found:
            self.enqueue_claimant(owner, found[0])
        return found

    def enqueue_claimant(self, reader: Owner, seen: ObservedObject) -> None:
        """The informer drops the event for a state that `reader` read or wrote, so tell the claimant here."""
        if seen.claimant and seen.claimant != reader.claimant and seen.claimant.key in self.engine.roots:
            self.engine.workqueue.enqueue(seen.claimant.key)

    def observe(self, address: Address, live: Obj) -> ObservedObject:
        return self.inventory.remember(address, live) or ObservedObject.of(address, live)

    async def mark(self, address: Address, seen: ObservedObject, metadata: Obj) -> Obj:
        """Patch the metadata, on condition that the resource is still as `seen`."""
        patch = {"metadata": metadata | seen.preconditions()}
        return await self.client.patch(*address, patch, manager=self.manager)

    async def exists(self, claimant: Claimant) -> bool:
        """False only if the root's absence is proven."""
        if claimant.uid in self.engine.roots.uids and claimant.key in self.engine.roots:
            return True
        kind = self.engine.roots.kinds.get(claimant.key.kind)
        if kind is None or kind.group != claimant.group:
            kind = await self.engine.discovery.locate(claimant.group, claimant.key.kind)
        if kind is None:
            return False
        _, namespace, name = claimant.key
        root = await self.engine.client.find(kind, namespace, name, metadata_only=True)
        return root is not None and root["metadata"]["uid"] == claimant.uid

    async def confirm(self) -> None:
        """Raises ClusterAway if a failure may be due to a remote cluster as a whole."""
        if self.liveness:
            await self.liveness.confirm()

    def watching(self) -> AbstractAsyncContextManager[None]:
        return self.inventory.watching(self.client, self.discovery)


async def retry_on_conflict(attempt: Callable[[bool], Awaitable[T]]) -> T:
    """Try from the cache. After a 409, read and decide again: `attempt` is told to read."""
    for tried in range(ATTEMPTS - 1):
        try:
            return await attempt(tried > 0)
        except Conflict:
            continue
    return await attempt(True)
