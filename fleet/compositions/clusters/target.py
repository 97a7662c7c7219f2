"""One remote cluster as one shard uses it: its connection, its compositions, and whose turn it is."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from contextvars import Context
from typing import Final, NamedTuple

from fleet.compositions.clusters.api import ClusterObject, home_of
from fleet.compositions.clusters.credentials import read_credentials, secret_of
from fleet.compositions.options import Options
from fleet.engine.apply.cluster import TargetCluster
from fleet.engine.apply.liveness import Identity
from fleet.engine.apply.remote import RemoteCluster, Trouble
from fleet.engine.manager import Engine
from fleet.engine.partitions import Key
from fleet.engine.reconcile import Priority
from fleet.engine.workqueue import FairQueue
from fleet.errors import UserError
from fleet.kube.client import Client
from fleet.kube.config import Cluster
from fleet.kube.errors import KubeError
from fleet.kube.kind_limits import MOST

PASSES: Final = MOST
"""So many compositions are applied to one cluster at a time: as many as it has seats for one kind."""


class Shared(NamedTuple):
    """What all the targets of a shard have in common."""

    engine: Engine
    options: Options
    cluster_on: Callable[[Client], TargetCluster]
    turn: Callable[[], Awaitable[None]]
    changed: Callable[[str], None]


class Target:
    def __init__(self, shared: Shared, name: str, stored: ClusterObject | None) -> None:
        """Without `stored`, it is that of `--remote-kubeconfig`."""
        self.name, self.stored = name, stored
        self.passes: set[Key] = set()
        self._shared, self._engine = shared, shared.engine
        self._users: dict[Key, int] = {}
        self._partitions: Counter[int] = Counter()
        self._waiting: set[Key] = set()
        self._queue: FairQueue | None = None
        self._loaded: Cluster | None = None
        self._checks: set[asyncio.Task[None]] = set()
        self.remote = RemoteCluster(
            self._engine.client, self._engine.settings, self, shared.turn, identifies=stored is not None
        )

    @property
    def trouble(self) -> Trouble | None:
        identity, recorded = self.remote.identity, self.stored.status.uid if self.stored else ""
        if identity and recorded not in ("", identity.uid):
            confirm = f"`fleet cluster confirm {self.name}`"
            return Trouble("Rebuilt", f"its kube-system has another uid; if it was rebuilt, run {confirm}")
        if (trouble := self.remote.trouble) and self.stored:
            # The address and the certificates come from there too, but a client's errors do not say so.
            secret = "the Secret " + "/".join(secret_of(self.stored, self._shared.options.namespace))
            if secret not in trouble.message:
                return trouble._replace(message=f"{trouble.message} (using {secret})")
        return trouble

    def set_user(self, key: Key, partition: int | None) -> None:
        if (before := self._users.pop(key, None)) is not None:
            self._partitions[before] -= 1
            if not self._partitions[before]:
                del self._partitions[before]
        if partition is None:
            self._waiting.discard(key)
        else:
            self._users[key] = partition
            self._partitions[partition] += 1

    def cover(self, held: frozenset[int]) -> None:
        """One partition if that is enough, since a watch's selector names each."""
        home = home_of(self.name)
        is_at_home = len(self._partitions) == 1 and home in self._partitions
        self.remote.cover(frozenset([home]) if is_at_home else held if self._users else frozenset())

    def serves(self, key: Key) -> bool:
        """If not, the key is enqueued when that may have changed."""
        if key in self._users and self.remote.serves(self._users[key]):
            return True
        self._waiting.add(key)
        return False

    @contextmanager
    def turn(self, key: Key) -> Iterator[bool]:
        """Whether the composition may be applied now. If not, it is enqueued when there is room."""
        if len(self.passes) >= PASSES:
            self._queue = self._queue or FairQueue(PASSES)
            self._queue.add(key, Priority.FRESH, 0)
            yield False
            return
        self.passes.add(key)
        try:
            if self.remote.is_slow:
                self._engine.workqueue.step_aside(key)
            yield True
        finally:
            self.passes.remove(key)
            self._call_next()

    def check_secret(self) -> None:
        """Connects anew if the credentials are others now."""
        task = asyncio.create_task(self._check_secret(), context=Context())
        self._checks.add(task)
        task.add_done_callback(self._checks.discard)

    async def run(self) -> None:
        try:
            await self.remote.run()
        finally:
            for task in self._checks:
                task.cancel()

    # What the connection calls.

    async def credentials(self) -> Cluster:
        self._loaded = None
        loaded = self._loaded = await self._read()
        return loaded

    def accepts(self, identity: Identity) -> bool:
        return self.stored is None or self.stored.status.uid == identity.uid

    def cluster_on(self, client: Client) -> TargetCluster:
        cluster = self._shared.cluster_on(client)
        cluster.has_tenants = self.stored is not None
        return cluster

    def changed(self) -> None:
        if self._waiting and ((self.remote.applier and self.remote.identity) or self.trouble):
            waiting, self._waiting = self._waiting, set()
            for key in waiting:
                self._engine.workqueue.enqueue(key, Priority.RESYNC)
        self._shared.changed(self.name)

    def closing(self) -> None:
        for key in self._users:
            self._engine.jobs.interrupt(key)  # Or it would fail with its next lookup.
            self._engine.workqueue.enqueue(key, Priority.RESYNC)

    async def _read(self) -> Cluster:
        options = self._shared.options
        if self.stored is None:
            assert options.remote is not None
            return options.remote
        return await read_credentials(
            self._engine.client, self.stored, options.namespace, options.credential_plugins
        )

    async def _check_secret(self) -> None:
        try:
            is_same = await self._read() == self._loaded
        except (KubeError, UserError):
            is_same = False
        if not is_same:
            self.remote.reconnect()

    def _call_next(self) -> None:
        for _ in range(PASSES - len(self.passes) if self._queue else 0):
            if not (self._queue and (taken := self._queue.take())):
                self._queue = None
                return
            self._queue.done(taken[0])
            self._engine.workqueue.enqueue(taken[0])
