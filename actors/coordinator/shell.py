"""Carries the coordinator's messages, and reads and writes Leases for it."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import msgspec

from actors.coordinator.core import Coordinator, CoordinatorTerm
from actors.coordinator.membership import LeaseWrite
from actors.coordinator.policy import CoordinatorPolicy
from actors.environment import ActorEnvironment
from actors.leases import DRIVER_LEASE, PREFIX, DriverNote, decode, encode
from actors.messages import DRIVER, Heartbeat, Message, MessageSender, Roster, ShardReport, Summary
from actors.timing import Alarm, Throttle
from fleet.kube.errors import Conflict, KubeError
from fleet.kube.lease import Lease

log = logging.getLogger(__name__)


class Superseded(Exception):
    """The driver's Lease names another driver, or a later epoch."""


class CoordinatorShell:
    def __init__(
        self, name: str, driver: str, policy: CoordinatorPolicy, sender: MessageSender, env: ActorEnvironment
    ) -> None:
        self._name = name
        self._driver = driver
        self._policy = policy
        self._timing = policy.timing
        self._sender = sender
        self._env = env
        self._clock = env.clock
        self._roster: Roster | None = None
        self._core: Coordinator | None = None
        self._epoch = 0
        self._throttles: defaultdict[str, Throttle] = defaultdict(lambda: Throttle(policy.limits))
        self._wakes_at = 0.0
        self._round_alarm = Alarm()
        self._list_alarm = Alarm()
        self._save_alarm = Alarm()

    def receive(self, message: Message) -> Message | None:
        core, now = self._core, self._clock.now()
        reply: Message | None = None
        if isinstance(message, Roster):
            if core is None and (self._roster is None or message.sequence > self._roster.sequence):
                self._roster = message
            if core is None or core.update_roster(message, now):
                self._list_alarm.ring()
            reply = Heartbeat(message.sequence)
        elif isinstance(message, ShardReport) and core and core.report(message, now, self._clock.wall()):
            self._throttles[message.shard].spend(now)
            reply = core.orders(message.shard)
        if core and self._follow_up(core, now) < self._wakes_at:
            self._round_alarm.ring()
        return reply

    async def run(self) -> None:
        try:
            core = self._core = await self._take_epoch()
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self._watch_leases(core))
                tasks.create_task(self._save_marks(core))
                tasks.create_task(self._run_rounds(core))
        except* Superseded:
            log.warning("another coordinator has taken over")

    async def _take_epoch(self) -> Coordinator:
        while self._roster is None:
            await self._list_alarm.sleep()
        note = await self._update_note(lambda note: msgspec.structs.replace(note, epoch=note.epoch + 1))
        self._epoch = note.epoch
        term = CoordinatorTerm(self._name, self._driver, note.epoch, note.paces)
        return Coordinator(self._policy, term, self._roster, self._clock.now(), self._clock.wall())

    async def _run_rounds(self, core: Coordinator) -> None:
        told: Summary | None = None
        told_at = 0.0
        while True:
            now = self._clock.now()
            if now >= core.due:
                summary = core.round(now, self._clock.wall())
                same = told and summary == msgspec.structs.replace(told, sequence=summary.sequence)
                if not same or now >= told_at + self._timing.duration / 2:
                    told, told_at = summary, now
                    self._sender.send(DRIVER, summary)
            self._wakes_at = self._follow_up(core, now)
            await self._round_alarm.sleep(self._wakes_at - now)

    def _follow_up(self, core: Coordinator, now: float) -> float:
        """Send the orders that need not wait, and return when there is next something to do.

        Replies use up a shard's throttle too, so a shard that reports often is sent nothing else.
        """
        due = core.due
        for shard in list(core.unsent_orders):
            throttle = self._throttles[shard]
            if now >= throttle.opens:
                throttle.spend(now)
                self._sender.send(shard, core.orders(shard))
            else:
                due = min(due, throttle.opens)
        if any(pacer.mark != pacer.saved for pacer in core.pacers.values()):
            self._save_alarm.ring()
        return due

    async def _watch_leases(self, core: Coordinator) -> None:
        while True:
            try:
                leases = {lease.name: lease for lease in await self._env.leases.list()}
            except KubeError as error:
                log.debug("cannot list the Leases: %s", error)
                core.membership.read_failed()
                await self._list_alarm.sleep(self._timing.retry)
                continue
            # In the same snapshot, so a deposed coordinator never acts on its successor's shards.
            self._check_owned(leases.pop(DRIVER_LEASE, None))
            core.observe(leases.values(), self._clock.now(), self._env.has_exited)
            lease_writes = list(core.membership.lease_writes(self._clock.wall()))
            self._round_alarm.ring()
            done = await asyncio.gather(
                *(self._write_lease(core, write, lease) for write, lease in lease_writes)
            )
            for gone in self._throttles.keys() - core.membership.members.keys():
                del self._throttles[gone]
            if not any(done):
                await self._list_alarm.sleep(core.membership.next_list_in())

    async def _write_lease(self, core: Coordinator, write: LeaseWrite, lease: Lease) -> bool:
        leases = self._env.leases
        try:
            await {
                LeaseWrite.CREATE: leases.create,
                LeaseWrite.UPDATE: leases.update,
                LeaseWrite.DELETE: leases.delete,
            }[write](lease)
        except KubeError as error:
            log.debug("cannot %s the Lease %s: %s", write.name.lower(), lease.name, error)
            return False
        if write is LeaseWrite.DELETE:
            core.remove_member(lease.name.removeprefix(PREFIX), self._clock.now())
            self._round_alarm.ring()
        return True

    async def _save_marks(self, core: Coordinator) -> None:
        while True:
            await self._save_alarm.sleep()
            if all(pacer.mark == pacer.saved for pacer in core.pacers.values()):
                continue
            marks = {name: pacer.mark for name, pacer in core.pacers.items()}
            await self._update_note(partial(msgspec.structs.replace, paces=marks))
            for name, mark in marks.items():
                core.pacers[name].saved = mark
            core.grant(self._clock.now(), self._clock.wall())
            self._round_alarm.ring()

    async def _update_note(self, change: Callable[[DriverNote], DriverNote]) -> DriverNote:
        """Change the note in the driver's Lease, for as long as this coordinator may."""
        while True:
            try:
                lease, note = self._check_owned(await self._env.leases.find(DRIVER_LEASE))
                note = change(note)
                await self._env.leases.update(replace(lease, note=encode(note)))
            except KubeError as error:
                log.debug("cannot write the driver's Lease: %s", error)
                await asyncio.sleep(0.01 if isinstance(error, Conflict) else self._timing.retry)
            else:
                return note

    def _check_owned(self, lease: Lease | None) -> tuple[Lease, DriverNote]:
        note = decode(lease, DriverNote) if lease else None
        if (
            lease is None
            or note is None
            or lease.holder != self._driver
            or self._epoch not in (0, note.epoch)
        ):
            raise Superseded
        return lease, note
