"""Runs an engine on the partitions that the coordinator orders and the shard's Lease records."""

import asyncio
import logging
from collections.abc import Callable, Mapping
from typing import Final, Protocol

from actors.environment import ActorEnvironment
from actors.leases import PREFIX, Tallies
from actors.messages import DRIVER, Message, MessageSender, Orders, Restored, Stop
from actors.shard.load import LoadGauge
from actors.shard.ownership import PartitionOwnership, ShardState
from actors.timing import Alarm, LeaseTiming, Throttle
from fleet.engine.limits import LimiterClient
from fleet.kube.errors import Conflict, KubeError, NotFound, Unreachable

log = logging.getLogger(__name__)

_TALLY_INTERVAL: Final = 0.5


class Work(Protocol):
    """What a shard needs of its engine."""

    @property
    def objects(self) -> list[int]: ...
    @property
    def clusters(self) -> list[int]: ...
    @property
    def busy(self) -> list[float]: ...
    def tallies(self) -> Tallies: ...
    async def run(self) -> None: ...
    async def gain(self, partitions: frozenset[int]) -> None: ...
    async def drop(self, partitions: frozenset[int]) -> None: ...


class ShardShell:
    def __init__(
        self,
        name: str,
        driver: str,
        timing: LeaseTiming,
        limits: Mapping[str, int],
        limiter: LimiterClient,
        sender: MessageSender,
        env: ActorEnvironment,
    ) -> None:
        self.on_shards: Callable[[int], None] = lambda shards: None
        """Told how many shards share the API server."""
        self._ownership = PartitionOwnership(name, driver, timing, limiter)
        self._timing = timing
        self._sender = sender
        self._leases = env.leases
        self._clock = env.clock
        self._gauge = LoadGauge(env.clock.now())
        self._throttle = Throttle(limits)
        self._news = False
        self._restored = False
        self._stale = False
        """Whether the Lease may have changed since it was last seen."""
        self._renewed = asyncio.Event()
        self._lease_alarm, self._move_alarm, self._report_alarm = Alarm(), Alarm(), Alarm()
        limiter.on_change = self._report_soon

    def receive(self, message: Message) -> None:
        if isinstance(message, Stop):
            self._ownership.leave()
            self._wake_loops()
        elif isinstance(message, Orders):
            shards = self._ownership.shards
            if self._ownership.apply_orders(message):
                self._wake_loops()
            if self._ownership.shards != shards:
                self.on_shards(self._ownership.shards)

    def restored(self) -> None:
        """What this shard knows may be from a history that is lost. It writes no more, and is replaced."""
        if not self._restored:
            self._restored = True
            self._sender.send(DRIVER, Restored())
            self._lease_alarm.ring()

    async def gate(self) -> None:
        """Awaited just before every write. Holds it back while the Lease is overdue."""
        while self._restored or not self._ownership.may_write(self._clock.now()):
            if self._ownership.state is ShardState.ENDED:
                raise Unreachable("this shard no longer holds its Lease", sent=False)
            self._renewed.clear()
            await self._renewed.wait()

    async def run(self, work: Work) -> None:
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(job) for job in (work.run(), self._move(work), self._report(work))]
            try:
                await self._keep_lease(work)
            finally:
                self._ownership.state = ShardState.ENDED
                self._renewed.set()
            for task in tasks:
                task.cancel()
        await self._release()

    def _report_soon(self) -> None:
        self._news = True
        self._report_alarm.ring()

    def _wake_loops(self) -> None:
        self._lease_alarm.ring()
        self._move_alarm.ring()
        self._report_soon()

    async def _keep_lease(self, work: Work) -> None:
        ownership = self._ownership
        while ownership.state is ShardState.SERVING or (
            ownership.state is ShardState.LEAVING and ownership.active
        ):
            if self._restored:
                await asyncio.sleep(self._timing.fence)  # The driver ends it sooner, if it has heard.
                log.warning("stopping, because what it has seen is no longer on the API server")
                return
            wait = ownership.renew_at - self._clock.now() if ownership.leased else None
            if not (ownership.has_new_coordinator or ownership.outdated) and (wait is None or wait > 0):
                await self._lease_alarm.sleep(wait)
                continue
            failing = ownership.cut_off
            try:
                await self._renew(work)
            except KubeError as error:
                self._stale = True
                if not isinstance(error, Conflict | NotFound):
                    level = logging.DEBUG if failing else logging.WARNING
                    log.log(level, "cannot renew the Lease: %s", error)
                    ownership.cut_off = True
                    await asyncio.sleep(self._timing.retry)
            else:
                if failing:
                    log.info("renewing the Lease again")
        if ownership.state is ShardState.ENDED:
            log.warning("stopping, because the Lease was revoked")

    async def _renew(self, work: Work) -> None:
        ownership = self._ownership
        if self._stale or ownership.has_new_coordinator:
            found = await self._leases.find(PREFIX + ownership.name)
            if ownership.finds_restored(found):
                self.restored()
                return
            ownership.read(found)
            self._stale = False
            self._wake_loops()
            if ownership.state is ShardState.ENDED:
                return
        news, sent = ownership.outdated, self._clock.now()
        lease = ownership.renewal(self._clock.wall(), sum(work.objects), self._gauge.busy)
        ownership.renewed(await self._leases.update(lease), sent)
        self._renewed.set()
        if news:
            self._wake_loops()

    async def _release(self) -> None:
        """Saves the next owner the wait for the Lease to run out. Nothing else depends on it."""
        try:
            if self._ownership.leased:
                self._ownership.read(await self._leases.find(PREFIX + self._ownership.name))
            if lease := self._ownership.release():
                await self._leases.update(lease)
        except KubeError as error:
            log.debug("cannot release the Lease: %s", error)

    async def _move(self, work: Work) -> None:
        ownership = self._ownership
        while True:
            if surplus := ownership.surplus:
                ownership.synced -= surplus
                await work.drop(surplus)
                ownership.active -= surplus
            elif missing := ownership.missing:
                ownership.active |= missing
                if await self._gain(work, missing):
                    ownership.synced |= missing
            else:
                await self._move_alarm.sleep()
                continue
            self._wake_loops()

    async def _gain(self, work: Work, partitions: frozenset[int]) -> bool:
        """A gain can take for ever, so it gives way when something must be dropped."""
        async with asyncio.TaskGroup() as group:
            gain = group.create_task(work.gain(partitions))
            gain.add_done_callback(lambda _: self._move_alarm.ring())
            while not gain.done() and not self._ownership.surplus:
                await self._move_alarm.sleep()
            gain.cancel()
        return not gain.cancelled()

    async def _report(self, work: Work) -> None:
        ownership = self._ownership
        told: Tallies = {}
        measured: tuple[str | None, frozenset[int]] = (None, frozenset())
        quiet = False
        while True:
            heartbeat = self._gauge.read_at + self._timing.renew - self._clock.now()
            await self._report_alarm.sleep(heartbeat if quiet else min(heartbeat, _TALLY_INTERVAL))
            if (wait := self._throttle.opens - self._clock.now()) > 0:
                await asyncio.sleep(wait)
            now, tallies, load = self._clock.now(), work.tallies(), None
            if now >= self._gauge.read_at + self._timing.renew or measured != (
                ownership.coordinator,
                ownership.synced,
            ):
                load = self._gauge.read(ownership.synced, work.objects, work.clusters, work.busy, now)
                measured = (ownership.coordinator, ownership.synced)
            quiet = not self._news and tallies == told
            if ownership.coordinator and (load or not quiet):
                self._news, told = False, {name: dict(counts) for name, counts in tallies.items()}
                self._throttle.spend(now)
                self._sender.send(ownership.coordinator, ownership.report(told, load))
