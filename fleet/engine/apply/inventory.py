"""The owned resources of one target cluster: an informer for each kind, for as long as it is in use."""

import asyncio
import logging
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, suppress
from functools import partial
from math import inf
from time import monotonic

from fleet.engine import cache_sync
from fleet.engine.apply.observed import ObservedObject
from fleet.engine.apply.owner_claims import Address
from fleet.engine.informer import Informer, PartitionedInformer, Source, name_of, version_of
from fleet.engine.manager import Engine
from fleet.engine.ratelimiter import Backoff, RateLimiter
from fleet.engine.reconcile import Priority, priority_of
from fleet.engine.tasks import end_tasks
from fleet.kube.client import Client
from fleet.kube.discovery import Discovery
from fleet.kube.errors import ApiError, KubeError, NotFound, UnknownKind, Unlisted, Unreachable
from fleet.kube.kinds import Kind, Obj

log = logging.getLogger(__name__)

PATIENCE_SECONDS = 1
"""How long a reconcile waits for the first list of a kind, before it gives its worker back."""
UNWATCHED = Backoff(0.5, 60)
"""How long a kind goes without its watch. After a refusal it is the longest at once."""


class Syncing(KubeError):
    """The first list of a kind is still under way."""


class Inventory:
    keeps_idle_kinds = False

    def __init__(self, engine: Engine, namespace: str = "") -> None:
        self.namespace = namespace
        """The only one that is watched, if it is set."""
        self._engine = engine
        self._settings = engine.settings
        self._client = engine.client
        self._discovery = engine.discovery
        self._open = asyncio.Event()
        self._covered: frozenset[int] = frozenset()
        self._informers: dict[Kind, Informer[ObservedObject]] = {}
        self._tasks: dict[Kind, asyncio.Task[None]] = {}
        self._retries: RateLimiter[Kind] = RateLimiter(UNWATCHED)
        self._warned: set[Kind] = set()
        self._errors: dict[Kind, Exception] = {}
        """Why a kind has no synced cache, if that is known."""
        self._asked: dict[Kind, float] = {}
        self._restored = -inf
        self._consequence = "they are polled"

    @asynccontextmanager
    async def watching(self, client: Client, discovery: Discovery) -> AsyncIterator[None]:
        """No partition is gained before this has begun."""
        self._client, self._discovery = client, discovery
        self._open.set()
        stopping = asyncio.create_task(self._stop_idle_informers())
        try:
            yield
        finally:
            self._open.clear()
            await end_tasks([stopping, *self._tasks.values()])

    def labels(self, kind: Kind) -> bool:
        """An output that is itself a root keeps its own partition label, and so cannot be watched."""
        return self._is_remote or not self._engine.roots.is_root(kind)

    async def watches(self, kind: Kind) -> bool:
        """Whether changes to this kind arrive by themselves. Starts the watch if there is none.

        Raises Syncing until its first list is complete, or Unlisted if that is not going to be soon.
        """
        self._asked[kind] = monotonic()
        if kind not in self._informers:
            is_barred = self._retries.remaining(kind) or not self._open.is_set()
            if is_barred or (new := self._cache_for(kind)) is None:
                return False
            self._start(new)
        cache = self._informers[kind]
        if not cache.synced.is_set() and monotonic() < cache.heard + self._settings.silence_seconds:
            with suppress(TimeoutError):
                await asyncio.wait_for(cache.synced.wait(), PATIENCE_SECONDS)
        if kind not in self._informers:
            return False
        if not self._has(kind):
            raise self.why_not(kind)
        self._retries.forget(kind)
        self._errors.pop(kind, None)
        return True

    def why_not(self, kind: Kind) -> Syncing | Unlisted:
        """For a kind that has no synced cache."""
        cache, error = self._informers.get(kind), self._errors.get(kind)
        if cache:
            lasting = monotonic() > cache.heard + self._settings.outage_seconds
        else:
            lasting = self._retries.remaining(kind) > UNWATCHED.after(2)
        if not lasting:
            return Syncing(f"still listing {kind.resource}")
        # A server's own words may quote another tenant's object.
        why = f"the server answered {error.code}" if isinstance(error, ApiError) else error
        return Unlisted(f"cannot list {kind.resource}: {why or 'no answer in time'}")

    def is_blind(self, kind: Kind | None, error: Exception) -> bool:
        """Whether a request's failure means that nothing is known of the kind's resources any more."""
        if isinstance(error, ApiError):
            outage = error.code in (401, 403, 429) or error.code >= 500
        else:
            outage = isinstance(error, Syncing | UnknownKind | Unlisted | Unreachable)
        return outage and not (kind and self._has(kind))

    def get(self, address: Address) -> ObservedObject | None:
        cache = self._informers.get(address.kind)
        return cache.get(address.namespace, address.name) if cache else None

    def __iter__(self) -> Iterator[tuple[Address, ObservedObject]]:
        for kind, cache in list(self._informers.items()):
            yield from (
                (Address(kind, *name), observed) for name, observed in cache.items() if self._serves(observed)
            )

    def remember(self, address: Address, obj: Obj) -> ObservedObject | None:
        """Take in an answer from the server. Returns the cache's record of that state, if it has one."""
        if cache := self._informers.get(address.kind):
            cache.remember(obj)
        observed = self.get(address)
        return observed if observed and observed.version == version_of(obj) else None

    async def gain(self, wanted: frozenset[int]) -> None:
        await self._open.wait()
        self._covered = wanted
        await asyncio.gather(*(self._gain(cache, wanted) for cache in list(self._informers.values())))

    def drop(self, lost: frozenset[int]) -> None:
        self._covered -= lost
        for cache in self._informers.values():
            cache.drop(lost)

    @property
    def _is_remote(self) -> bool:
        return self._client is not self._engine.client

    def _has(self, kind: Kind) -> bool:
        return kind in self._informers and self._informers[kind].synced.is_set()

    async def _gain(self, cache: Informer[ObservedObject], wanted: frozenset[int]) -> None:
        """One broken kind must not keep a partition from its new owner."""
        gaining = asyncio.create_task(cache.gain(wanted))
        try:
            if await cache_sync.finishes(gaining, cache, self._settings.silence_seconds):
                gaining.result()
            else:
                self._start_over(cache)
        except ApiError as error:
            self._give_up(cache, error)
        except KubeError:
            if not self._is_remote:
                raise  # Nothing else can be listed either.
            self._start_over(cache)
        finally:
            gaining.cancel()

    async def _stop_idle_informers(self) -> None:
        while not self.keeps_idle_kinds:
            await asyncio.sleep(self._settings.idle_seconds)
            for kind in list(filter(self._is_idle, self._asked)):
                if kind in self._informers:
                    self._stop(self._informers[kind])
                del self._asked[kind]
                self._errors.pop(kind, None)
                self._retries.forget(kind)
                self._warned.discard(kind)

    def _is_idle(self, kind: Kind) -> bool:
        cache = self._informers.get(kind)
        # A root that waits for an unlisted kind retries only once a minute.
        idle = self._settings.idle_seconds * (1 if self._has(kind) else 4)
        return monotonic() > self._asked[kind] + idle and (cache is None or cache.is_empty)

    def _cache_for(self, kind: Kind) -> Informer[ObservedObject] | None:
        if not self.labels(kind):
            return None
        observe = partial(self._observe, kind)
        return PartitionedInformer(
            self._client, kind, observe, self._changed, covered=self._covered, namespace=self.namespace
        )

    def _start(self, cache: Informer[ObservedObject]) -> None:
        cache.on_failure = partial(self._failed, cache)
        cache.on_restore = self._log_restore
        self._informers[cache.kind] = cache
        self._tasks[cache.kind] = asyncio.create_task(self._follow(cache))

    async def _follow(self, cache: Informer[ObservedObject]) -> None:
        try:
            await cache.run()
        except Exception as error:  # An aggregated API can send anything.
            self._give_up(cache, error)

    def _failed(self, cache: Informer[ObservedObject], error: KubeError) -> None:
        # Keep a synced informer through a brief failure, and through any outage of the roots' own server.
        synced, lasting = cache.synced.is_set(), cache.watch.failing_for > self._settings.outage_seconds
        if isinstance(error, ApiError):
            if lasting or not synced or error.code in (403, 404, 405):
                self._give_up(cache, error)
        elif not self._is_remote:
            cache.heard = monotonic()  # Or every root would report the outage once it is over.
        elif lasting or not synced:
            self._errors[cache.kind] = error
            if synced:
                self._start_over(cache, heard=-inf)

    def _start_over(self, cache: Informer[ObservedObject], heard: float | None = None) -> None:
        """The new cache lists all partitions when it can. Until then their owners wait."""
        if self._informers.get(cache.kind) is not cache or (new := self._cache_for(cache.kind)) is None:
            return
        if cache.synced.is_set():
            log.warning("Cannot list %s, so those who need them wait", cache.kind.resource)
        new.heard = heard or (new.heard if cache.synced.is_set() else cache.heard)
        self._stop(cache)
        self._start(new)

    def _give_up(self, cache: Informer[ObservedObject], error: Exception) -> None:
        kind = cache.kind
        if self._informers.get(kind) is not cache:
            return
        self._stop(cache)
        self._errors[kind] = error
        if isinstance(error, NotFound):
            self._discovery.forget(kind)
        else:
            if kind not in self._warned:
                self._warned.add(kind)
                log.warning("Cannot watch %s, so %s: %s", kind.resource, self._consequence, error)
            transient = isinstance(error, ApiError) and error.code not in (403, 405)
            self._retries.when(kind, at_least=0 if transient else UNWATCHED.longest)

    def _stop(self, cache: Informer[ObservedObject]) -> None:
        del self._informers[cache.kind]
        self._tasks.pop(cache.kind).cancel()
        cache.synced.set()
        for observed in cache:
            self._changed(observed, None, Source.LIST)

    def _log_restore(self) -> None:
        """Log a remote cluster's restore once for all kinds. The driver logs that of Fleet's own."""
        if self._is_remote and monotonic() > self._restored + UNWATCHED.longest:
            self._restored = monotonic()
            log.warning("%s was restored to an earlier state; listing it again", self._client.server)

    def _changed(self, old: ObservedObject | None, new: ObservedObject | None, source: Source) -> None:
        if source is Source.OWN:
            return
        # A listed resource with a second writer goes first: it is the likeliest to have drifted.
        priority = Priority.FRESH if new and new.touched else priority_of(source)
        for observed in (old, new):
            claimant = observed.claimant if observed and self._serves(observed) else None
            if claimant and claimant.key in self._engine.roots:
                self._engine.workqueue.enqueue(claimant.key, priority)

    def _serves(self, seen: ObservedObject) -> bool:
        """Whether the claimant uses this inventory. Those that watch one kind see each other's resources."""
        claimant = seen.claimant
        return (
            claimant is not None
            and (claimant.group, claimant.key.kind) not in self._engine.roots.with_own_inventory
        )

    def _observe(self, kind: Kind, obj: Obj, old: ObservedObject | None) -> ObservedObject:
        observed = self._record(Address(kind, *name_of(obj)), obj)
        if old and old.digest == observed.digest:
            observed.accepted = old.accepted
        return observed

    def _record(self, address: Address, obj: Obj) -> ObservedObject:
        observed = ObservedObject.of(address, obj)
        if self._serves(observed):
            observed.keep(obj)
        return observed
