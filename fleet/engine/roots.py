"""The roots that a shard holds: counts them, checks their labels and hands them to their reconcilers."""

import sys
from collections.abc import Iterator
from typing import Any, NamedTuple

import msgspec

from fleet.engine import partitions
from fleet.engine.events import Events
from fleet.engine.holds import HoldCounter
from fleet.engine.informer import Informer, PartitionedInformer, Source
from fleet.engine.intake import home, intake_patch, run_intake
from fleet.engine.limits import LimiterClient
from fleet.engine.lost_namespaces import is_root_gone
from fleet.engine.metadata import MetadataInformer
from fleet.engine.partitions import Key, partition_on
from fleet.engine.pause import Paused, Pauses
from fleet.engine.reconcile import (
    PartitionedKind,
    Priority,
    R,
    Reconciler,
    Result,
    done,
    priority_of,
    requeue_after,
)
from fleet.engine.settings import Settings
from fleet.engine.workqueue import Jobs, WorkQueue
from fleet.kube.client import Client
from fleet.kube.errors import NotFound
from fleet.kube.kinds import NAMESPACE, Kind, Obj
from fleet.kube.meta import Meta, Partial


class Roots:
    def __init__(
        self,
        client: Client,
        workqueue: WorkQueue,
        jobs: Jobs,
        limiter: LimiterClient,
        holds: HoldCounter,
        events: Events,
        namespaces: MetadataInformer,
        settings: Settings,
        home: str,
    ) -> None:
        self.pauses = Pauses(self, holds, events, server=client.server, home=home)
        self.counts = [0] * partitions.COUNT
        self.kinds: dict[str, Kind] = {}
        self.partitioned: list[PartitionedKind] = []
        self.uids: set[str] = set()
        """The uids of this shard's roots, so that a scan need not decompress them."""
        self.with_own_inventory: set[tuple[str, str]] = set()
        """The group and kind of each reconciler that `has_own_inventory`."""
        self._namespaces = namespaces
        self._settings = settings
        namespaces.handlers.append(self._namespace_changed)
        self._client = client
        self._workqueue = workqueue
        self._jobs = jobs
        self._limiter = limiter
        self._holds = holds
        self._handled: dict[str, tuple[Reconciler[Any], PartitionedInformer[Any]]] = {}

    def add(self, reconciler: Reconciler[R]) -> PartitionedInformer[R]:
        def observe(old: R | None, new: R | None, source: Source) -> None:
            either = new or old
            assert either is not None
            key = reconciler.key(either.metadata)
            before, after = _identity(old), _identity(new)
            if before and before != after:
                self.uids.discard(before.uid)
                self.counts[before.partition] -= 1
                self.stop(key)
            if after and before != after:
                self.uids.add(sys.intern(after.uid))
                self.counts[after.partition] += 1
            reconciler.observe(key, old, new)
            live = old is not None and source is not Source.LIST
            self.pauses.observe(
                kind,
                key,
                new.metadata if new else None,
                live=live,
                is_pause_parent=reconciler.is_pause_parent,
            )
            if new is None:
                self._holds.forget(key)
            if source is not Source.OWN or old is None:
                can_wait = old is None and reconciler.is_settled(either)
                self._workqueue.enqueue(key, Priority.RESYNC if can_wait else priority_of(source))

        kind = reconciler.kind
        if kind.kind in self.kinds:
            raise ValueError(f"two controllers handle a kind named {kind.kind}")
        cache = PartitionedInformer[R](
            self._client,
            kind,
            lambda obj, _: reconciler.parse(obj),
            observe,
            namespace=reconciler.namespace,
            labels=reconciler.labels,
            codec=reconciler.codec,
            unpacked=self._settings.unpacked_records,
        )
        if reconciler.has_own_inventory:
            self.with_own_inventory.add((kind.group, kind.kind))
        self.kinds[kind.kind] = kind
        self.partitioned.append(reconciler)
        self._handled[kind.kind] = (reconciler, cache)
        return cache

    def __contains__(self, key: Key) -> bool:
        handled = self._handled.get(key.kind)
        return handled is not None and (key.namespace, key.name) in handled[1]

    def get(self, key: Key) -> Partial | None:
        handled = self._handled.get(key.kind)
        return handled[1].get(key.namespace, key.name) if handled else None

    def partition(self, key: Key) -> int | None:
        root = self.get(key)
        return partition_on(root.metadata) if root else None

    def in_doubt(self, key: Key) -> bool:
        return key.kind in self._handled and self._handled[key.kind][1].watch.in_doubt

    def is_root(self, kind: Kind) -> bool:
        return kind.kind in self.kinds and self.kinds[kind.kind].group == kind.group

    def is_spread(self, namespace: str) -> bool:
        return _is_spread(self._namespaces.get("", namespace))

    def stop(self, key: Key) -> None:
        """End all work on a root that is no longer this shard's, or no longer the same object."""
        self._limiter.withdraw(key)
        self._jobs.interrupt(key)
        if task := self._workqueue.running.get(key):
            task.cancel()
        self._workqueue.enqueue(key, Priority.RESYNC)

    def keys(self) -> Iterator[Key]:
        return (Key(kind, *name) for kind, (_, cache) in self._handled.items() for name in cache.names())

    def pause_parents(self, key: Key) -> tuple[Key, ...] | None:
        root = self.get(key)
        return self._handled[key.kind][0].pause_parents(root) if root else None

    def halt(self, key: Key) -> None:
        """End the work on a root that is paused."""
        self._limiter.withdraw(key)
        self._jobs.interrupt(key)
        if (task := self._workqueue.running.get(key)) and self._handled[key.kind][0].cancels_on_pause:
            task.cancel()

    def resume(self, key: Key) -> None:
        self._workqueue.enqueue(key, Priority.RESYNC)

    def namespaces(self) -> set[str]:
        return {namespace for _, cache in self._handled.values() for namespace, _ in cache.names()} - {""}

    async def intake(self) -> None:
        await run_intake(self._client, self.partitioned, self.is_spread)

    def describe(self, key: Key) -> str:
        if (root := self.get(key)) is None:
            return f"{key} (not in the cache)"
        meta = root.metadata
        deleting = ", being deleted" if meta.deleting else ""
        return f"{key} (generation {meta.generation}, resourceVersion {meta.resource_version}{deleting})"

    async def reconcile(self, key: Key) -> Result:
        reconciler, cache = self._handled[key.kind]
        root = cache.get(key.namespace, key.name)
        try:
            # A key without a root is reconciled even in a pause, to free its memory.
            if root and self.pauses.holds_back(key):
                raise Paused
            with self.pauses.guarding(key):
                try:
                    if root and (patch := await self._correction(reconciler, root)):
                        return await self._correct(key, cache, patch)
                    return await reconciler.reconcile(key, cache.get(key.namespace, key.name))
                except NotFound as error:
                    if not await is_root_gone(self._client, key, error):
                        raise
                    return done("was deleted meanwhile")
        except Paused:
            self._limiter.withdraw(key)
            return done("waits for the end of a pause")
        except Exception:
            # A key that keeps failing must not sit on a grant that it never takes.
            self._limiter.withdraw(key)
            raise

    async def _correction(self, reconciler: Reconciler[Any], root: Partial) -> Obj | None:
        meta = root.metadata
        partition = home(
            reconciler, meta, reconciler.partition_key(root), spread=self.is_spread(meta.namespace)
        )
        if partition != partition_on(meta) and meta.namespace:
            # Read the namespace, or shards whose caches differ would pass the root back and forth.
            found = await self._client.find(NAMESPACE, "", meta.namespace, metadata_only=True)
            namespace = msgspec.convert(found or {}, Partial).metadata
            own_key = await reconciler.read_partition_key(root)
            partition = home(reconciler, meta, own_key, spread=_is_spread(namespace))
        return intake_patch(meta, partition, reconciler.finalizer, reconciler.own_labels(root))

    async def _correct(self, key: Key, cache: Informer[Any], patch: Obj) -> Result:
        self._limiter.withdraw(key)
        if key in self._jobs:
            self._jobs.interrupt(key)
            return done("waits for its job to end, to be relabelled")
        cache.remember(await self._client.patch(cache.kind, key.namespace, key.name, patch))
        return requeue_after(0, "corrected its label or finalizer")

    def _namespace_changed(self, old: Meta | None, new: Meta | None, source: Source) -> None:
        if (namespace := new or old) and _is_spread(old) != _is_spread(new):
            for key in self.keys():
                if key.namespace == namespace.name:
                    self._workqueue.enqueue(key, Priority.RESYNC)


def _is_spread(namespace: Meta | None) -> bool:
    return namespace is not None and namespace.labels.get(partitions.SPREAD_LABEL) == "true"


class _Identity(NamedTuple):
    uid: str
    partition: int


def _identity(root: Partial | None) -> _Identity | None:
    return _Identity(root.metadata.uid, partition_on(root.metadata)) if root else None
