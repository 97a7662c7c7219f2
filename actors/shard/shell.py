"""Runs an engine on the partitions that the coordinator orders and the shard's Lease records."""

import asyncio
import logging
from collections.abc import Callable, Mapping
from typing import Final, Protocol

import numpy as np
from numpy.typing import NDArray

from actors.ledger import PREFIX, Tallies
from actors.messages import DRIVER, Message, Orders, Post, Restored, Stop
from actors.shard.gauge import LoadGauge
from actors.shard.tenure import Standing, Tenure
from actors.surroundings import Surroundings
from actors.timing import Alarm, Throttle, Timing
from fleet.engine.desk import Desk
from fleet.kube.errors import Conflict, KubeError, NotFound, Unreachable

log = logging.getLogger(__name__)

_TALLY_INTERVAL: Final = 0.5


class Work(Protocol):
    """What a shard needs of its engine."""

    @property
    def objects(self) -> NDArray[np.int64]: ...
    @property
    def busy(self) -> NDArray[np.float64]: ...
    def tallies(self) -> Tallies: ...
    async def run(self) -> None: ...
    async def gain(self, partitions: frozenset[int]) -> None: ...
    async def drop(self, partitions: frozenset[int]) -> None: ...


class ShardShell:
    def __init__(
        self,
        name: str,
        driver: str,
        timing: Timing,
        limits: Mapping[str, int],
        desk: Desk,
        post: Post,
        world: Surroundings,
    ) -> None:
        self.on_shards: Callable[[int], None] = lambda shards: None
        """Told how many shards share the API server."""
        self._tenure = Tenure(name, driver, timing, desk)
        self._timing = timing
        self._post = post
        self._leases = world.leases
        self._clock = world.clock
        self._gauge = LoadGauge(world.clock.now())
        self._throttle = Throttle(limits)
        self._news = False
        self._restored = False
        self._stale = False
        """Whether the Lease may have changed since it was last seen."""
        self._renewed = asyncio.Event()
        self._keeper, self._mover, self._reporter = Alarm(), Alarm(), Alarm()
        desk.on_change = self._tell

    def receive(self, message: Message) -> None:
        if isinstance(message, Stop):
            self._tenure.leave()
            self._stir()
        elif isinstance(message, Orders):
            shards = self._tenure.shards
            if self._tenure.obey(message):
                self._stir()
            if self._tenure.shards != shards:
                self.on_shards(self._tenure.shards)

    def restored(self) -> None:
        """What this shard knows may be from a history that is lost. It writes no more, and is replaced."""
        if not self._restored:
            self._restored = True
            self._post.send(DRIVER, Restored())
            self._keeper.ring()

    async def gate(self) -> None:
        """Awaited just before every write. Holds it back while the Lease is overdue."""
        while self._restored or not self._tenure.may_write(self._clock.now()):
            if self._tenure.standing is Standing.ENDED:
                raise Unreachable("this shard no longer holds its Lease", sent=False)
            self._renewed.clear()
            await self._renewed.wait()

    async def run(self, work: Work) -> None:
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(job) for job in (work.run(), self._move(work), self._report(work))]
            try:
                await self._keep_lease(work)
            finally:
                self._tenure.standing = Standing.ENDED
                self._renewed.set()
            for task in tasks:
                task.cancel()
        await self._release()

    def _tell(self) -> None:
        self._news = True
        self._reporter.ring()

    def _stir(self) -> None:
        self._keeper.ring()
        self._mover.ring()
        self._tell()

    async def _keep_lease(self, work: Work) -> None:
        tenure = self._tenure
        while tenure.standing is Standing.SERVING or (tenure.standing is Standing.LEAVING and tenure.active):
            if self._restored:
                await asyncio.sleep(self._timing.fence)  # The driver ends it sooner, if it has heard.
                log.warning("stopping, because what it has seen is no longer on the API server")
                return
            wait = tenure.renew_at - self._clock.now() if tenure.leased else None
            if not (tenure.summoned or tenure.outdated) and (wait is None or wait > 0):
                await self._keeper.sleep(wait)
                continue
            failing = tenure.cut_off
            try:
                await self._renew(work)
            except KubeError as error:
                self._stale = True
                if not isinstance(error, Conflict | NotFound):
                    level = logging.DEBUG if failing else logging.WARNING
                    log.log(level, "cannot renew the Lease: %s", error)
                    tenure.cut_off = True
                    await asyncio.sleep(self._timing.retry)
            else:
                if failing:
                    log.info("renewing the Lease again")
        if tenure.standing is Standing.ENDED:
            log.warning("stopping, because the Lease was revoked")

    async def _renew(self, work: Work) -> None:
        tenure = self._tenure
        if self._stale or tenure.summoned:
            found = await self._leases.find(PREFIX + tenure.name)
            if tenure.finds_restored(found):
                self.restored()
                return
            tenure.read(found)
            self._stale = False
            self._stir()
            if tenure.standing is Standing.ENDED:
                return
        news, sent = tenure.outdated, self._clock.now()
        lease = tenure.renewal(self._clock.wall(), int(work.objects.sum()), self._gauge.busy)
        tenure.renewed(await self._leases.update(lease), sent)
        self._renewed.set()
        if news:
            self._stir()

    async def _release(self) -> None:
        """Saves the next owner the wait for the Lease to run out. Nothing else depends on it."""
        try:
            if self._tenure.leased:
                self._tenure.read(await self._leases.find(PREFIX + self._tenure.name))
            if lease := self._tenure.farewell():
                await self._leases.update(lease)
        except KubeError as error:
            log.debug("cannot release the Lease: %s", error)

    async def _move(self, work: Work) -> None:
        tenure = self._tenure
        while True:
            if surplus := tenure.surplus:
                tenure.synced -= surplus
                await work.drop(surplus)
                tenure.active -= surplus
            elif missing := tenure.missing:
                tenure.active |= missing
                if await self._gain(work, missing):
                    tenure.synced |= missing
            else:
                await self._mover.sleep()
                continue
            self._stir()

    async def _gain(self, work: Work, partitions: frozenset[int]) -> bool:
        """A gain can take for ever, so it gives way when something must be dropped."""
        async with asyncio.TaskGroup() as group:
            gain = group.create_task(work.gain(partitions))
            gain.add_done_callback(lambda _: self._mover.ring())
            while not gain.done() and not self._tenure.surplus:
                await self._mover.sleep()
            gain.cancel()
        return not gain.cancelled()

    async def _report(self, work: Work) -> None:
        tenure = self._tenure
        told: Tallies = {}
        measured: tuple[str | None, frozenset[int]] = (None, frozenset())
        quiet = False
        while True:
            heartbeat = self._gauge.read_at + self._timing.renew - self._clock.now()
            await self._reporter.sleep(heartbeat if quiet else min(heartbeat, _TALLY_INTERVAL))
            if (wait := self._throttle.opens - self._clock.now()) > 0:
                await asyncio.sleep(wait)
            now, tallies, load = self._clock.now(), work.tallies(), None
            if now >= self._gauge.read_at + self._timing.renew or measured != (
                tenure.coordinator,
                tenure.synced,
            ):
                load = self._gauge.read(tenure.synced, work.objects, work.busy, now)
                measured = (tenure.coordinator, tenure.synced)
            quiet = not self._news and tallies == told
            if tenure.coordinator and (load or not quiet):
                self._news, told = False, {name: dict(counts) for name, counts in tallies.items()}
                self._throttle.spend(now)
                self._post.send(tenure.coordinator, tenure.report(told, load))
