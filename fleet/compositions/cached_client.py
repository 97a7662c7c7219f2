"""A client for compositions or symphonies that puts each of the server's answers into the informer."""

from time import monotonic
from typing import Generic, TypeVar

import msgspec

from fleet.compositions.api import (
    FINALIZER,
    Composition,
    CompositionStatus,
    Symphony,
    SymphonyStatus,
    parse,
)
from fleet.engine.informer import Informer, Source
from fleet.engine.manager import Engine
from fleet.engine.partitions import Key
from fleet.engine.reconcile import DONE, Priority, Result, done, requeue_after
from fleet.kube.client import Client
from fleet.kube.kinds import CRD, Kind, Obj
from fleet.kube.meta import Meta

R = TypeVar("R", Composition, Symphony)
S = TypeVar("S", CompositionStatus, SymphonyStatus)

LONGEST_SCHEMA_LAG = 300


class CachedClient(Generic[R]):
    """Reads and conditional writes of one kind of root. Each answer goes into the cache."""

    def __init__(self, engine: Engine, cache: Informer[R], record: type[R]) -> None:
        self.cache: Informer[R] = cache
        self._record: type[R] = record
        self._client = engine.client
        self._workqueue = engine.workqueue
        self._kind = cache.kind
        self._conditions_since = monotonic()
        self._crd: Informer[bool] = engine.add(
            Informer(
                engine.client,
                CRD,
                lambda crd, _: _has_conditions(crd),
                self._crd_changed,
                fields=f"metadata.name={cache.kind.resource}",
            )
        )

    def is_latest(self, root: R) -> bool:
        latest = self.cache.get(root.metadata.namespace, root.metadata.name)
        return latest is root or latest == root

    async def read(self, namespace: str, name: str) -> R | None:
        """None proves that there is no such object."""
        found = await self._client.find(self._kind, namespace, name)
        if found is None:
            return None
        before, root = self.cache.get(namespace, name), self._take_in(found)
        if self.cache.get(namespace, name) is not before:
            # The read overtook an event, which the cache will now drop as old news.
            self._workqueue.enqueue(Key(self._kind.kind, namespace, name))
        return root

    async def create(self, obj: Obj) -> R:
        return self._take_in(await self._client.create(self._kind, obj))

    async def patch(self, meta: Meta, metadata: Obj, spec: Obj | None = None) -> R:
        patch = {"metadata": metadata | {"resourceVersion": meta.resource_version}} | (
            {"spec": spec} if spec else {}
        )
        return self._take_in(await self._client.patch(self._kind, meta.namespace, meta.name, patch))

    async def drop_finalizer(self, meta: Meta) -> None:
        await self.patch(meta, {"finalizers": [name for name in meta.finalizers if name != FINALIZER]})

    async def write_status(self, meta: Meta, status: S, *, timeout: float | None = None) -> R:
        return self._take_in(await put_status(self._client, self._kind, meta, self.storable(status), timeout))

    async def update_status(self, root: R, status: S) -> Result:
        """Write the status if it differs from the root's."""
        if (status := self.storable(status)) == root.status:
            return DONE
        written = await self.write_status(root.metadata, status)
        pruned = status.conditions and not written.status.conditions
        if pruned and (pause := pause_after_pruning(monotonic() - self._conditions_since)):
            return requeue_after(pause, "the server dropped its conditions", Priority.RESYNC)
        return done("wrote its status")

    def storable(self, status: S) -> S:
        """Eno's CRDs prune conditions, and a status that never reads back as written is written for ever."""
        has_conditions = self._crd.get("", self._kind.resource)
        return status if has_conditions else msgspec.structs.replace(status, conditions=())

    def _take_in(self, obj: Obj) -> R:
        self.cache.remember(obj)
        return self.cache.record_of(obj) or parse(obj, self._record)

    def _crd_changed(self, old: bool | None, new: bool | None, source: Source) -> None:
        if new and not old:
            self._conditions_since = monotonic()
            for name in self.cache.names():
                self._workqueue.enqueue(Key(self._kind.kind, *name), Priority.RESYNC)


def pause_after_pruning(crd_age: float) -> float | None:
    """When to send conditions again that the server dropped, if at all.

    A shard can see a changed CRD before an API server uses its schema, and no event says when it does.
    Long after the change, something else drops them, and always will.
    """
    return max(crd_age, 0.25) if crd_age < LONGEST_SCHEMA_LAG else None


async def put_status(
    client: Client, kind: Kind, meta: Meta, status: msgspec.Struct, timeout: float | None = None
) -> Obj:
    """On condition that the object is as it was read. The server keeps all but the status as it is.

    The metadata goes along, or the server forgets who set each label, and their apply cannot remove it.
    """
    body = {
        "apiVersion": kind.api_version,
        "kind": kind.kind,
        "metadata": msgspec.to_builtins(meta),
        "status": msgspec.to_builtins(status),
    }
    return await client.replace(kind, body, subresource="status", timeout=timeout)


def owner_reference(kind: Kind, meta: Meta) -> Obj:
    return {
        "apiVersion": kind.api_version,
        "kind": kind.kind,
        "name": meta.name,
        "uid": meta.uid,
        "controller": True,
    }


def _has_conditions(crd: Obj) -> bool:
    schemas = (version.get("schema", {}).get("openAPIV3Schema", {}) for version in crd["spec"]["versions"])
    return any(
        "conditions" in s.get("properties", {}).get("status", {}).get("properties", ()) for s in schemas
    )
