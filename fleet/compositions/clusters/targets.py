"""A shard's view of the clusters: all TargetClusters, and a connection to each that its partitions need."""

import asyncio
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext, suppress
from contextvars import Context
from enum import Enum, auto
from typing import NamedTuple

from fleet.compositions.api import Composition
from fleet.compositions.clusters.api import (
    TARGET_CLUSTER,
    ClusterObject,
    home_of,
    parse_cluster,
    partition_key,
    tenants_of,
)
from fleet.compositions.clusters.credentials import secret_of
from fleet.compositions.clusters.namespace_labels import NamespaceLabels
from fleet.compositions.clusters.secret_watch import SecretWatch
from fleet.compositions.clusters.target import Shared, Target
from fleet.compositions.options import Options
from fleet.compositions.status.phase import AWAY
from fleet.compositions.target_name import CLUSTER, INVALID, stays_with_maker, target_of, target_on
from fleet.engine.apply.applier import Applier
from fleet.engine.apply.cluster import TargetCluster
from fleet.engine.apply.liveness import ClusterAway
from fleet.engine.apply.registry import TargetClusters
from fleet.engine.index import Index
from fleet.engine.informer import Informer, Source
from fleet.engine.manager import Engine
from fleet.engine.optional_kind import while_served
from fleet.engine.partitions import Key, partition_on
from fleet.engine.reconcile import Priority, Result, done, requeue_after
from fleet.errors import UserError
from fleet.kube.client import Client
from fleet.kube.config import load_profile
from fleet.kube.errors import NotFound
from fleet.kube.kinds import CRD
from fleet.kube.meta import Meta, Partial
from fleet.kube.selectors import Selector

WAITS_FOR_TURN = requeue_after(5, "waits for its turn on its cluster", Priority.RESYNC)
"""The timer is for when those that were called ahead of it no longer needed their turns."""


class Reach(Enum):
    OPEN = auto()
    UNDECIDED = auto()
    """It is being connected to, or has a blip. Nothing is done, and nothing is told."""
    AWAY = auto()
    REFUSED = auto()


class Access(NamedTuple):
    reach: Reach = Reach.OPEN
    why: str = ""


class Targets:
    def __init__(
        self,
        engine: Engine,
        options: Options,
        clusters: TargetClusters,
        cluster_on: Callable[[Client], TargetCluster],
    ) -> None:
        self.stored: Informer[ClusterObject] = Informer(
            engine.client, TARGET_CLUSTER, lambda obj, _: parse_cluster(obj), self._stored_changed
        )
        self.connected: dict[str, Target] = {}
        self.held: frozenset[int] = frozenset()
        self.on_change: Callable[[str], None] = lambda name: None
        """Is given the name of a cluster whose status may have to change."""
        self.on_labels: list[Callable[[Key], None]] = []
        """Is given a composition whose namespace or cluster has other labels now."""
        self._engine, self._options, self._clusters = engine, options, clusters
        self._shared = Shared(engine, options, cluster_on, self._turn, lambda name: self.on_change(name))
        self._namespaces = NamespaceLabels(engine, self._labels_changed)
        self._secrets = SecretWatch(engine.client, lambda name: self.connected[name].check_secret())
        self._users: Index[str, Key] = Index()
        self._tenants: dict[str, Selector | None] = {}
        self._tasks: dict[str, asyncio.Task[None]] = {}
        self._group: asyncio.TaskGroup | None = None
        self._is_known = asyncio.Event()
        self._next_turn = 0.0
        engine.on_drop.append(self._hurry)

    # Where a composition belongs.

    def partition_key(self, composition: Partial) -> str:
        name = target_of(composition)
        return _key(name, composition.metadata, self.stored.get("", name)) if name else ""

    async def read_partition_key(self, composition: Partial) -> str:
        name = target_of(composition)
        return _key(name, composition.metadata, await self.read(name)) if name else ""

    async def read(self, name: str) -> ClusterObject | None:
        """None proves that there is no such TargetCluster, or no such kind."""
        try:
            found = await self._engine.client.find(TARGET_CLUSTER, "", name)
        except NotFound:
            if await self._engine.client.find(CRD, "", TARGET_CLUSTER.resource, metadata_only=True):
                raise
            return None
        return parse_cluster(found) if found else None

    async def is_gone(self, name: str) -> bool:
        """A TargetCluster that is in use goes only when someone gives it up."""
        return bool(name) and ("", name) not in self.stored and await self.read(name) is None

    @property
    def knows_labels(self) -> bool:
        return self._namespaces.is_synced

    def labels_of(self, key: Key, meta: Meta) -> tuple[Mapping[str, str], ...] | None:
        """Those of a composition, its namespace and its target. None while some are not known."""
        stored, namespace = self.stored.get("", target_on(meta)), self._namespaces.of(key)
        if namespace is None or (target_on(meta) and not stored):
            return None
        return meta.labels, namespace, stored.metadata.labels if stored else {}

    # Whether its resources can be reached.

    def access(self, key: Key, composition: Composition) -> Access:
        """Unless it is OPEN, the key is enqueued when that may have changed."""
        admission = self.admission(key, composition)
        return self.reach(key, composition) if admission.reach is Reach.OPEN else admission

    def admission(self, key: Key, composition: Composition) -> Access:
        if not (name := target_of(composition)):
            return Access()
        if name == INVALID:
            return Access(Reach.REFUSED, f"the annotation {CLUSTER} is not the name of a TargetCluster")
        stored, tenants = self.stored.get("", name), self._tenants.get(name)
        labels = self._namespaces.of(key) if tenants and tenants.requirements else {}
        if labels is None and self.knows_labels and composition.metadata.deleting:
            return Access(Reach.REFUSED, "its namespace is gone")
        if labels is None or not self._is_known.is_set():
            return Access(Reach.UNDECIDED)
        if not (stored and tenants and tenants.matches(labels)):
            # One answer for both, so that a tenant does not learn which clusters there are.
            return Access(Reach.REFUSED, f"there is no TargetCluster {name} that admits this namespace")
        if stored.metadata.deleting and not composition.status.current_synthesis:
            return Access(Reach.REFUSED, f"the TargetCluster {name} is being deleted")
        return Access()

    def reach(self, key: Key, composition: Composition) -> Access:
        """Whoever is admitted."""
        if (name := target_of(composition)) != target_on(composition.metadata):
            return Access(Reach.UNDECIDED)
        if self._is_local(name) or ((target := self.connected.get(name)) and target.serves(key)):
            return Access()
        if not (target and (trouble := target.trouble)):
            return Access(Reach.UNDECIDED)
        # The cause can change, and each change would be a write for every composition.
        return Access(
            Reach.AWAY, AWAY + (f"`fleet cluster list {name}` says why" if name else trouble.message)
        )

    def wait(self, key: Key, meta: Meta) -> Result:
        """For a reconcile that has run into ClusterAway."""
        target = self.connected.get(target_on(meta))
        if target and not target.serves(key) and not target.trouble:
            return done("waits for its cluster")
        return requeue_after(self._options.timing.poll / 2, "its cluster has changed meanwhile")

    def applier(self, meta: Meta) -> Applier:
        """Raises ClusterAway."""
        if applier := self.applier_if_any(meta):
            return applier
        raise ClusterAway

    def applier_if_any(self, meta: Meta) -> Applier | None:
        if self._is_local(name := target_on(meta)):
            return self._clusters.local
        return target.remote.applier if (target := self.connected.get(name)) else None

    def is_slow(self, meta: Meta) -> bool:
        return (target := self.connected.get(target_on(meta))) is not None and target.remote.is_slow

    def turn(self, key: Key, meta: Meta) -> AbstractContextManager[bool]:
        target = self.connected.get(target_on(meta))
        return target.turn(key) if target else nullcontext(True)

    def observe(self, key: Key, old: Composition | None, new: Composition | None) -> None:
        if new is None:
            self._namespaces.forget(key)
        if (before := self._use(old)) == (after := self._use(new)):
            return
        self._users.move(key, before[:1] if before else (), after[:1] if after else ())
        if before and (target := self.connected.get(before[0])):
            target.set_user(key, None)
        if after and (target := self.connected.get(after[0])):
            target.set_user(key, after[1])
        for name in {use[0] for use in (before, after) if use}:
            self._review(name)

    # What the engine calls.

    async def run(self) -> None:
        if self._options.remote:
            load_profile(self._options.remote)  # A mistake in a flag ends the shard.
        async with asyncio.TaskGroup() as group:
            self._group = group
            try:
                await while_served(self._engine.client, TARGET_CLUSTER, self._watch, self._known)
            finally:
                self._group = None
                await self._secrets.close()

    async def gain(self, wanted: frozenset[int]) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(self._engine.settings.silence_seconds):
                await self._is_known.wait()
        self._hold(wanted)

    def drop(self, lost: frozenset[int]) -> None:
        self._hold(self.held - lost)

    def _hold(self, held: frozenset[int]) -> None:
        self.held = held
        for name in {*self.connected, *(name for _, name in self.stored.names())}:
            self._review(name)
            self.on_change(name)

    def _hurry(self, lost: frozenset[int]) -> None:
        """A hand-over does not wait for a slow cluster."""
        for target in self.connected.values():
            for key in list(target.passes) if target.remote.is_slow else ():
                if self._engine.roots.partition(key) in lost:
                    self._engine.roots.stop(key)

    async def _watch(self) -> None:
        async with asyncio.TaskGroup() as group:
            group.create_task(self.stored.run())
            await self.stored.synced.wait()
            self._known()

    def _known(self) -> None:
        if not self._is_known.is_set():
            self._is_known.set()
            for key in self._engine.roots.keys():  # noqa: SIM118 (no dict)
                self._engine.workqueue.enqueue(key, Priority.RESYNC)

    def _is_local(self, name: str) -> bool:
        return not (name or self._options.remote)

    def _use(self, composition: Composition | None) -> tuple[str, int] | None:
        if composition is None or self._is_local(name := target_on(composition.metadata)):
            return None
        return name, partition_on(composition.metadata)

    def _review(self, name: str) -> None:
        """Connects to a cluster that this shard has compositions on, or keeps the status of."""
        stored, target = self.stored.get("", name), self.connected.get(name)
        is_needed = name in self._users or (stored and home_of(name) in self.held)
        if not (is_needed and (stored or not name) and self._group):
            if target:
                del self.connected[name], self._clusters.remote[name]
                self._tasks.pop(name).cancel()
                self._secrets.follow(name, None)
            return
        if target is None:
            target = self.connected[name] = Target(self._shared, name, stored)
            self._clusters.remote[name] = target.remote
            self._tasks[name] = self._group.create_task(target.run(), context=Context())
            self._secrets.follow(name, secret_of(stored, self._options.namespace) if stored else None)
            for key in self._users[name]:
                target.set_user(key, self._engine.roots.partition(key))
        target.cover(self.held)

    def _stored_changed(self, old: ClusterObject | None, new: ClusterObject | None, source: Source) -> None:
        either = new or old
        assert either is not None
        name = either.metadata.name
        self._engine.clusters[home_of(name)] += (new is not None) - (old is not None)
        self._tenants.pop(name, None)
        if new:
            with suppress(UserError):  # Its status tells of it.
                self._tenants[name] = tenants_of(new)
        if new and old and (target := self.connected.get(name)):
            target.stored = new
            if new.spec.secret != old.spec.secret:
                self._secrets.follow(name, secret_of(new, self._options.namespace))
                target.check_secret()
            if new.status.uid != old.status.uid:
                target.remote.review()
        self._review(name)
        if _essence(old) != _essence(new):
            for key in self._users[name]:
                self._labels_changed(key)
        if source is not Source.OWN:
            self.on_change(name)

    def _labels_changed(self, key: Key) -> None:
        self._engine.workqueue.enqueue(key, Priority.RESYNC)
        for observer in self.on_labels:
            observer(key)

    async def _turn(self) -> None:
        now = asyncio.get_running_loop().time()
        due = max(now, self._next_turn)
        self._next_turn = due + self._engine.settings.return_seconds
        await asyncio.sleep(due - now)


def _key(name: str, meta: Meta, stored: ClusterObject | None) -> str:
    return "" if stays_with_maker(meta) or (stored and stored.spec.spread) else partition_key(name)


def _essence(stored: ClusterObject | None) -> object:
    """All that its compositions depend on."""
    return stored and (stored.spec, stored.metadata.labels, stored.metadata.deleting)
