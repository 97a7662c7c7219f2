"""One shard's engine. Controllers register with `Engine.add`, and the shard gives it partitions."""

import asyncio
import logging
from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from functools import partial
from typing import Any, NamedTuple, Protocol, TypeVar, overload

from fleet.engine import metrics, partitions
from fleet.engine.cache_sync import OptionalInformer, until_listed
from fleet.engine.events import Events
from fleet.engine.holds import HoldCounter
from fleet.engine.informer import Informer, PartitionedInformer
from fleet.engine.limits import LimiterClient
from fleet.engine.lost_namespaces import clear_lost_namespaces
from fleet.engine.metadata import MetadataInformer
from fleet.engine.partitions import CLUSTER, Key
from fleet.engine.pause import CAUSE as PAUSE
from fleet.engine.reconcile import PartitionedKind, Priority, R, Reconciler, Result, done
from fleet.engine.roots import Roots
from fleet.engine.settings import DEFAULTS, Settings
from fleet.engine.tasks import end_tasks, metered, periodically
from fleet.engine.workqueue import Job, Jobs, WorkQueue
from fleet.kube.client import Client
from fleet.kube.config import Cluster
from fleet.kube.discovery import Discovery
from fleet.kube.kinds import NAMESPACE

log = logging.getLogger(__name__)

Routine = Callable[[], Coroutine[Any, Any, None]]

DUTY_RESTART_SECONDS = 5


class Service(NamedTuple):
    """Runs on every shard, for as long as the shard does. An exception ends the shard."""

    run: Routine


class Duty(NamedTuple):
    """Runs once in the fleet, on the shard with the `cluster` partition. An exception restarts it."""

    run: Routine
    paused_as: str = ""
    """With a name for `fleet status` to show, the duty stops while the whole fleet is paused."""


class Cache(Protocol):
    """An Informer, or something made of them. It runs as a Service does, and follows the partitions."""

    async def run(self) -> None: ...

    async def gain(self, wanted: frozenset[int]) -> None:
        """Return once these partitions may be served."""

    def drop(self, lost: frozenset[int]) -> None: ...


Part = TypeVar("Part", bound=Cache | Service | Duty | PartitionedKind)


class Installable(Protocol):
    def install(self, engine: "Engine") -> None: ...


class Engine:
    def __init__(
        self,
        client: Client,
        controllers: Sequence[Installable],
        limiter: LimiterClient,
        *,
        cluster: Cluster,
        namespace: str,
        settings: Settings = DEFAULTS,
    ) -> None:
        self.client = client
        self.cluster = cluster
        self.namespace = namespace
        self.limiter = limiter
        self.settings = settings
        self.discovery = Discovery(client)
        self.events = Events(client)
        self.workqueue = WorkQueue(self._handle, settings, lambda key: self.roots.describe(key))
        self.jobs = Jobs(self.workqueue)
        self.holds = HoldCounter(self.tally)
        self.namespaces = MetadataInformer(client, NAMESPACE)
        self.roots: Roots = Roots(
            client,
            self.workqueue,
            self.jobs,
            limiter,
            self.holds,
            self.events,
            self.namespaces,
            settings,
            namespace,
        )
        self.pauses = self.roots.pauses
        self.pauses.emits_shared_events = lambda: CLUSTER in self._active
        self.busy = [0.0] * partitions.COUNT
        """The CPU seconds that each partition has used."""
        self.objects = self.roots.counts
        self.clusters = [0] * partitions.COUNT
        """How many remote clusters each partition talks to."""
        self.on_drop: list[Callable[[frozenset[int]], None]] = []
        """Is told the partitions that are to go, before their work is waited for."""
        self.on_dropped: list[Callable[[frozenset[int]], Awaitable[None]]] = []
        """Is awaited once their work is over, while the shard may still write."""
        self.on_restore: Callable[[], None] = lambda: None
        """Called by each registered informer that finds that etcd was restored."""
        self._tallies: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self._services: list[Routine] = [self.events.run]
        self._caches: list[Cache] = []
        self._shared: list[Informer[Any]] = []
        self._duties: list[Duty] = []
        self._duty_tasks: list[asyncio.Task[None]] = []
        self._active: frozenset[int] = frozenset()
        self._moving = False
        self._held_back: dict[Key, Priority] = {}
        self._reconciling: dict[Key, int | None] = {}
        limiter.on_grant = partial(self.workqueue.enqueue, priority=Priority.URGENT)
        for controller in controllers:
            controller.install(self)
        if self.roots.kinds:
            self.add(Duty(self.roots.intake))
            scan = partial(clear_lost_namespaces, client, self._unpaused_namespaces)
            self.add(Service(partial(periodically, scan, settings.first_scan_seconds, settings.scan_seconds)))
        if self.roots.kinds or any(duty.paused_as for duty in self._duties):
            self.pauses.follow(self.add(self.namespaces))
            self.holds.declare(PAUSE)

    # What controllers call.

    @overload
    def add(self, part: Reconciler[R]) -> PartitionedInformer[R]: ...

    @overload
    def add(self, part: Part) -> Part: ...

    def add(self, part: Cache | Service | Duty | PartitionedKind) -> object:
        """Register a part of a controller, in `Controller.install`.

        Returns the part, or for a Reconciler the informer of this shard's roots. An Informer that is not
        partitioned is synced before any root is seen, and no root is reconciled while it is in doubt.
        """
        match part:
            case Reconciler():
                roots = self.roots.add(part)
                metrics.RECONCILE_ERRORS.labels(part.kind.kind)  # So that the series starts at zero.
                self._rely_on(roots)
                self.add(OptionalInformer(roots, self.settings.silence_seconds) if part.optional else roots)
                return roots
            case PartitionedKind():
                self.roots.partitioned.append(part)
            case Duty():
                self._duties.append(part)
            case Service():
                self._services.append(part.run)
            case _:
                self._services.append(part.run)
                self._caches.append(part)
        if isinstance(part, Informer):
            self._rely_on(part)
            if not isinstance(part, PartitionedInformer):
                self._shared.append(part)
        return part

    def tally(self, name: str) -> Counter[str]:
        """Counts that the coordinator sums over all shards."""
        return self._tallies[name]

    @property
    def active(self) -> frozenset[int]:
        """The partitions that are synced, and not on their way out."""
        return self._active

    def start(self, key: Key, job: Job, partition: int) -> None:
        self.jobs.start(key, job, partition, partial(self._charge, partition))

    # What the shard calls.

    async def run(self) -> None:
        try:
            async with asyncio.TaskGroup() as group:
                for service in self._services:
                    group.create_task(service())
        finally:
            await asyncio.gather(self.jobs.close(), self.workqueue.close(), end_tasks(self._duty_tasks))

    async def gain(self, gained: frozenset[int]) -> None:
        """Returns once the partitions are synced and the work that is in flight in them is known."""
        for informer in self._shared:
            await informer.synced.wait()
        self._moving = True
        async with asyncio.TaskGroup() as group:
            for cache in self._caches:
                group.create_task(until_listed(partial(cache.gain, (self._active | gained) - {CLUSTER})))
        self._active |= gained
        self._resume()
        if CLUSTER in gained and not self._duty_tasks:
            self._duty_tasks = [asyncio.create_task(self._keep_running(duty)) for duty in self._duties]

    async def drop(self, lost: frozenset[int]) -> None:
        """Returns once all work on the partitions is known to be over."""
        self._active -= lost
        self._moving = True
        if CLUSTER in lost:
            await end_tasks(self._duty_tasks)
            self._duty_tasks = []
        for observer in self.on_drop:
            observer(lost)
        if work := self._work_in(lost):
            await asyncio.wait(work.values(), timeout=self.settings.grace_seconds)
        while work := self._work_in(lost):
            for key, _ in work:
                self.roots.stop(key)
            await asyncio.wait(work.values())
        for finish in self.on_dropped:
            await finish(lost)
        for cache in self._caches:
            cache.drop(lost)
        self._resume()

    def tallies(self) -> dict[str, dict[str, int]]:
        counts = {name: dict(tally) for name, tally in self._tallies.items()}
        return counts | {
            "fleet_queue{state}": {
                "waiting": len(self.workqueue.queue),
                "running": len(self.workqueue.running),
            }
        }

    def _rely_on(self, cache: Informer[Any]) -> None:
        cache.on_restore = lambda: self.on_restore()  # The shard sets it after this.
        cache.watch.on_trust = self._enqueue_held_back

    def _unpaused_namespaces(self) -> set[str]:
        return set() if self.pauses.everything else self.roots.namespaces()

    def _work_in(self, lost: frozenset[int]) -> dict[tuple[Key, str], asyncio.Task[None]]:
        jobs = {(key, "job"): job.task for key, job in self.jobs.running.items() if job.partition in lost}
        # A reconcile without a root may be cleaning up in any partition.
        return jobs | {
            (key, "reconcile"): self.workqueue.running[key]
            for key, partition in self._reconciling.items()
            if partition in lost or partition is None
        }

    def _resume(self) -> None:
        self._moving = False
        self._enqueue_held_back()

    def _enqueue_held_back(self) -> None:
        held_back, self._held_back = self._held_back, {}
        for key, priority in held_back.items():
            self.workqueue.enqueue(key, priority)

    async def _handle(self, key: Key, priority: Priority) -> Result:
        partition = self.roots.partition(key)
        in_doubt = self.roots.in_doubt(key) or any(cache.watch.in_doubt for cache in self._shared)
        if in_doubt or (self._moving if partition is None else partition not in self._active):
            # Reconcile later: the informers may predate a restore of etcd, or the partition is moving.
            self.limiter.withdraw(key)
            self._held_back[key] = priority
            return done("waits for its partition's caches")
        self._reconciling[key] = partition
        try:
            return await metered(self.roots.reconcile(key), partial(self._charge, partition))
        finally:
            del self._reconciling[key]

    def _charge(self, partition: int | None, seconds: float) -> None:
        if partition is not None:
            self.busy[partition] += seconds

    async def _keep_running(self, duty: Duty) -> None:
        while True:
            try:
                if duty.paused_as:
                    return await self.pauses.unless_all_paused(duty.paused_as, duty.run)
                return await duty.run()
            except Exception:
                log.exception("A duty failed, and starts again in %d s", DUTY_RESTART_SECONDS)
                await asyncio.sleep(DUTY_RESTART_SECONDS)
