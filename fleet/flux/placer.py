"""The duty: watch, and after each change that matters, plan and act."""

import asyncio
import logging
import time
from contextlib import suppress

from fleet.flux import history
from fleet.flux.moving import Mover
from fleet.flux.names import shard_key
from fleet.flux.options import Options
from fleet.flux.plan import Plan
from fleet.flux.provisioning import Provisioner
from fleet.flux.report import SYNCS, Report, Tally
from fleet.flux.setbacks import Setbacks
from fleet.flux.view import View
from fleet.kube.client import Client

log = logging.getLogger(__name__)

RESYNC_SECONDS = 60
BURST_SECONDS = 0.2
"""Changes that come within this time of the first share one sync."""


class Placer:
    def __init__(self, client: Client, options: Options, tally: Tally) -> None:
        self._changed = asyncio.Event()
        self.view = View(client, options, self._changed.set)
        self._setbacks = Setbacks()
        self._mover = Mover(self.view, self._setbacks)
        self._provisioner = Provisioner(self.view, self._setbacks)
        self._report = Report(tally)
        self._dead: list[int] = []

    async def run(self) -> None:
        try:
            self._report.waiting()
            async with asyncio.TaskGroup() as group:
                for mirror in self.view.mirrors:
                    group.create_task(mirror.run())
                for mirror in self.view.mirrors:
                    await mirror.records.synced.wait()
                await self._recall()
                while True:
                    await self._rest(until=await self.sync())
        finally:
            self._report.clear()

    async def sync(self) -> float:
        """Returns the time at which the next is due although nothing changes."""
        self._changed.clear()
        view, now = self.view, time.time()
        plan = view.plan(now)
        self._report.show(plan, view.deployments)
        SYNCS.inc()
        for index in set(plan.dead).difference(self._dead):
            log.warning("Emptying %s, which has had no ready replica for too long", shard_key(index))
        self._dead = plan.dead
        await asyncio.sleep(0)
        await self._provisioner.provide(plan)
        await self._mover.move(plan)
        await self._keep_history()
        await self._mover.mend(plan)
        await self._keep_history()
        await self._provisioner.retire(plan)
        return self._next_due(plan, now)

    async def _keep_history(self) -> None:
        if self.view.history.unsaved and self._setbacks.due(history.NAME):
            with self._setbacks.attempt("write the ConfigMap", history.NAME):
                await self.view.history.save()

    def _next_due(self, plan: Plan, planned: float) -> float:
        times = [planned + RESYNC_SECONDS, plan.next_death or planned, *self._setbacks.retries(planned)]
        if plan.pending:
            times.append(self._mover.next_batch_at)
        if moved := self.view.history.moved:
            times.append(min(moved.values()) + self.view.options.cooldown)
        return min(when for when in times if when > planned)

    async def _rest(self, until: float) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(min(until - time.time(), RESYNC_SECONDS)):
                await self._changed.wait()
                await asyncio.sleep(BURST_SECONDS)

    async def _recall(self) -> None:
        """A stale namespace label would send back the tenant that a predecessor has just moved."""
        what = "the namespaces and past moves"
        while True:
            with self._setbacks.attempt("read", what):
                await self.view.home_mirror.catch_up()
                await self.view.history.load()
            if not self._setbacks.failures(what):
                return
            await asyncio.sleep(max(self._setbacks.retries(time.time())) - time.time())
