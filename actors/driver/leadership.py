"""A driver's terms as leader, and the waits between them."""

import asyncio
import logging
from collections.abc import Awaitable, Callable

import msgspec

from actors.coordinator.policy import CoordinatorPolicy
from actors.driver.election import Election
from actors.driver.state import DriverState
from actors.driver.supervisor import Supervisor
from actors.driver.yield_to import OtherControllerLease
from actors.environment import ActorEnvironment
from actors.identity import Process
from actors.leases import PREFIX, Figures, abridge
from actors.runtimes.runtime import ActorSpec, Runtime
from actors.settings import FleetSettings
from actors.timing import LeaseTiming
from fleet.kube.errors import KubeError

log = logging.getLogger(__name__)


def policy_of(settings: FleetSettings) -> CoordinatorPolicy:
    return CoordinatorPolicy(
        timing=LeaseTiming(settings.lease_duration),
        limits=settings.limits,
        paces=settings.paces,
        automatic=settings.shards is None,
        max_shards=settings.max_shards,
        objects_per_shard=settings.objects_per_shard,
        clusters_per_shard=settings.clusters_per_shard,
        shrink_after=settings.shrink_after,
    )


class Leadership:
    def __init__(
        self,
        settings: FleetSettings,
        runtime: Runtime,
        env: ActorEnvironment,
        state: DriverState,
        other_lease: OtherControllerLease | None,
    ) -> None:
        self.supervisor: Supervisor | None = None
        """There is one while this driver leads."""
        self._settings = settings
        self._policy = policy_of(settings)
        self._runtime = runtime
        self._env = env
        self._state = state
        self._other_lease = other_lease
        self._election = Election(self._policy.timing, env)
        self._figures = Figures()
        state.on_change = self._election.alarm.ring

    async def serve(self, term: str, before: Callable[[], Awaitable[None]]) -> None:
        """Stand by, then lead until the supervisor is stopped, the Lease is lost or the rival is back.

        A restore of etcd ends the term too: the next one's actors remember nothing of what was lost.
        `term` must never be used again. `before` runs once writing is allowed.
        """
        if self._other_lease:
            await self._other_lease.wait_until_expired()
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(self._lead(term, before))]
            if self._other_lease:
                tasks.append(group.create_task(self._other_lease.wait_until_live()))
            await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            for task in tasks:
                task.cancel()

    async def _lead(self, term: str, before: Callable[[], Awaitable[None]]) -> None:
        await before()
        holder = f"{self._env.process.host}-{term}"
        note = await self._election.win(holder)
        settings = self._settings
        shards = settings.shards or max(
            min(note.figures.shards, settings.max_shards, self._runtime.capacity.shards), 1
        )
        self._figures = Figures(shards=shards)
        log.info("leading as %s", holder)
        role = ActorSpec(term, holder, None, shards, settings, self._policy)
        supervisor = self.supervisor = Supervisor(self._runtime, role, self._env.clock, self._state)
        try:
            async with asyncio.TaskGroup() as group:
                supervising = group.create_task(supervisor.run())
                keeping = group.create_task(self._election.keep(holder, self._news))
                tasks = [supervising, keeping, group.create_task(supervisor.restored.wait())]
                await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
                for task in tasks:
                    task.cancel()
            if supervisor.restored.is_set() or (not keeping.cancelled() and keeping.result()):
                log.warning("etcd was restored to an earlier state; starting new shards, which list again")
            elif supervising.cancelled():
                log.warning("another driver has taken over")
            else:
                await self._hand_back(holder, {PREFIX + name for name in supervisor.exited})
        finally:
            self.supervisor = None

    def _news(self) -> tuple[Process | None, Figures]:
        if summary := self._state.summary:
            self._figures = msgspec.structs.replace(summary.figures, tallies=abridge(summary.figures.tallies))
        return self.supervisor.coordinator if self.supervisor else None, self._figures

    async def _hand_back(self, holder: str, exited: set[str]) -> None:
        leases = self._env.leases
        try:
            await asyncio.gather(
                *(leases.delete(lease) for lease in await leases.list() if lease.name in exited)
            )
            await self._election.resign(holder)
        except KubeError as error:
            log.warning("cannot hand back the Leases, so they will run out instead: %s", error)
