"""Watches owned resources: one watch for each kind, from the first time that the kind is used."""

import asyncio
import logging
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager
from functools import partial
from time import monotonic

from fleet.engine.backoff import Backoff
from fleet.engine.cache import Cache, PartitionedCache, Source, name_of, version_of
from fleet.engine.engine import Engine
from fleet.engine.owned.claims import Address
from fleet.engine.owned.sighting import Sighting
from fleet.engine.queue import Priority
from fleet.engine.roots import priority_of
from fleet.engine.workers import end_tasks
from fleet.kube.client import Client
from fleet.kube.discovery import Discovery
from fleet.kube.errors import ApiError, KubeError, NotFound
from fleet.kube.kinds import Kind, Obj

log = logging.getLogger(__name__)

PATIENCE_SECONDS = 1
"""How long a reconcile waits for the first list of a kind, before it gives its worker back."""
UNWATCHED = Backoff(0.5, 60)
"""How long a kind goes without its watch. After a refusal it is the longest at once."""


class Syncing(KubeError):
    """The first list of a kind is still under way."""


class Unpartitioned(Cache[Sighting]):
    """Resources that every shard watches, whichever partition their owner is in."""

    async def gain(self, wanted: frozenset[int]) -> None:
        await self.synced.wait()

    def drop(self, lost: frozenset[int]) -> None:
        pass


Followed = PartitionedCache[Sighting] | Unpartitioned


class Inventory:
    def __init__(self, engine: Engine, namespace: str = "") -> None:
        self.namespace = namespace
        """The only one that is watched, if it is set."""
        self._engine = engine
        self._client = engine.client
        self._discovery = engine.discovery
        self._open = asyncio.Event()
        self._covered: frozenset[int] = frozenset()
        self._caches: dict[Kind, Followed] = {}
        self._tasks: dict[Kind, asyncio.Task[None]] = {}
        self._unwatched: dict[Kind, float] = {}
        self._failures: dict[Kind, int] = {}
        self._meanwhile = "they are polled"

    @asynccontextmanager
    async def watching(self, client: Client, discovery: Discovery) -> AsyncIterator[None]:
        """No partition is gained before this has begun."""
        self._client, self._discovery = client, discovery
        self._open.set()
        try:
            yield
        finally:
            await end_tasks(list(self._tasks.values()))

    def labels(self, kind: Kind) -> bool:
        """An output that is itself a root keeps its own partition label, and so cannot be watched."""
        return self._client is not self._engine.client or not self._engine.roots.is_root(kind)

    async def watches(self, kind: Kind) -> bool:
        """Whether changes to this kind arrive by themselves. Starts the watch if there is none."""
        if kind not in self._caches:
            if monotonic() < self._unwatched.get(kind, 0) or (new := self._cache_for(kind)) is None:
                return False
            self._start(new)
        cache = self._caches[kind]
        if not cache.synced.is_set():
            try:
                await asyncio.wait_for(cache.synced.wait(), PATIENCE_SECONDS)
            except TimeoutError:
                raise Syncing(f"still listing {kind.resource}") from None
        if watched := self._caches.get(kind) is cache:
            self._failures.pop(kind, None)
        return watched

    def get(self, address: Address) -> Sighting | None:
        cache = self._caches.get(address.kind)
        return cache.get(address.namespace, address.name) if cache else None

    def __iter__(self) -> Iterator[tuple[Address, Sighting]]:
        for kind, cache in list(self._caches.items()):
            yield from (
                (Address(kind, *name), sighting) for name, sighting in cache.items() if self._serves(sighting)
            )

    def remember(self, address: Address, obj: Obj) -> Sighting | None:
        """Take in an answer from the server. Returns the cache's record of that state, if it has one."""
        if cache := self._caches.get(address.kind):
            cache.remember(obj)
        sighting = self.get(address)
        return sighting if sighting and sighting.version == version_of(obj) else None

    async def gain(self, wanted: frozenset[int]) -> None:
        await self._open.wait()
        self._covered = wanted
        await asyncio.gather(*(self._gain(cache, wanted) for cache in list(self._caches.values())))

    def drop(self, lost: frozenset[int]) -> None:
        self._covered -= lost
        for cache in self._caches.values():
            cache.drop(lost)

    async def _gain(self, cache: Followed, wanted: frozenset[int]) -> None:
        try:
            await cache.gain(wanted)
        except ApiError as error:
            self._give_up(cache, error)  # One broken kind must not keep a partition from its new owner.

    def _cache_for(self, kind: Kind) -> Followed | None:
        if not self.labels(kind):
            return None
        sight = partial(self._sight, kind)
        return PartitionedCache(
            self._client, kind, sight, self._changed, covered=self._covered, namespace=self.namespace
        )

    def _start(self, cache: Followed) -> None:
        cache.on_failure = partial(self._failed, cache)
        self._caches[cache.kind] = cache
        self._tasks[cache.kind] = asyncio.create_task(self._follow(cache))

    async def _follow(self, cache: Followed) -> None:
        try:
            await cache.run()
        except Exception as error:  # An aggregated API can send anything.
            self._give_up(cache, error)

    def _failed(self, cache: Followed, error: KubeError) -> None:
        # An outage is no reason to drop a cache that has synced: its watch resumes without a list.
        if isinstance(error, ApiError) and (not cache.synced.is_set() or error.code in (403, 404, 405)):
            self._give_up(cache, error)

    def _give_up(self, cache: Followed, error: Exception) -> None:
        kind = cache.kind
        if self._caches.get(kind) is not cache:
            return
        del self._caches[kind]
        self._tasks.pop(kind).cancel()
        if isinstance(error, NotFound):
            self._discovery.forget(kind)
        else:
            if kind not in self._unwatched:
                log.warning("Cannot watch %s, so %s: %s", kind.resource, self._meanwhile, error)
            failures = self._failures[kind] = self._failures.get(kind, 0) + 1
            passing = isinstance(error, ApiError) and error.code not in (403, 405)
            self._unwatched[kind] = monotonic() + (
                UNWATCHED.after(failures) if passing else UNWATCHED.longest
            )
        cache.synced.set()
        for sighting in cache:
            self._changed(sighting, None, Source.LIST)

    def _changed(self, old: Sighting | None, new: Sighting | None, source: Source) -> None:
        if source is Source.OWN:
            return
        # Of all that a list brings, what has a second writer is the likeliest to have drifted.
        priority = Priority.FRESH if new and new.touched else priority_of(source)
        for sighting in (old, new):
            claimant = sighting.claimant if sighting and self._serves(sighting) else None
            if claimant and claimant.key in self._engine.roots:
                self._engine.workers.wake(claimant.key, priority)

    def _serves(self, seen: Sighting) -> bool:
        """Whether the claimant looks here. Inventories that watch one kind see each other's resources."""
        claimant = seen.claimant
        return claimant is not None and (claimant.group, claimant.key.kind) not in self._engine.families

    def _sight(self, kind: Kind, obj: Obj, old: Sighting | None) -> Sighting:
        sighting = self._record(Address(kind, *name_of(obj)), obj)
        if old and old.digest == sighting.digest:
            sighting.accepted = old.accepted
        return sighting

    def _record(self, address: Address, obj: Obj) -> Sighting:
        sighting = Sighting.of(address, obj)
        if self._serves(sighting):
            sighting.keep(obj)
        return sighting
