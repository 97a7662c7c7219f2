"""Drivers and their actors, wired to the virtual loop, the stored state and a lossy network."""

import asyncio
from dataclasses import dataclass
from itertools import count
from random import Random

import numpy as np

from actors.coordinator.shell import CoordinatorShell
from actors.driver.leadership import Leadership
from actors.driver.state import DriverState
from actors.environment import ActorEnvironment
from actors.identity import Process
from actors.leases import PREFIX
from actors.messages import DRIVER, Capacity, Started
from actors.settings import FleetSettings
from actors.shard.shell import ShardShell
from fleet.compositions.tallies import ROLLOUT, SYNTHESES
from fleet.engine.controller import EngineController
from fleet.engine.limits import LimiterClient
from fleet.engine.partitions import COUNT, Key
from support.simulation.loop import VirtualLoop
from support.simulation.server import Root, Server, SimLeases
from support.simulation.work import SimWork


@dataclass(frozen=True)
class _Rationing(EngineController):
    limit: int
    interval: float

    def install(self, engine):
        raise AssertionError("the simulation has an engine of its own")

    def limits(self):
        return {SYNTHESES: self.limit}

    def paces(self):
        return {ROLLOUT: self.interval}


@dataclass(frozen=True)
class _Post:
    actor: "SimActor"

    def send(self, to, message):
        world = self.actor.world
        world.carry(self.actor, self.actor.driver if to == DRIVER else world.actors[to], message)


class SimActor:
    """An actor, and its driver's handle on it."""

    def __init__(self, driver, role, inbox):
        self.world = world = driver.world
        self.role = role
        self.driver = driver
        self.process = world.process()
        self.work = None
        self.receive = lambda message: None
        self.inbox = inbox
        self._lost = world.loop.create_future()
        self.process.on_exit.append(lambda: self.lose(proven=not self.process.cut_off))
        self.process.start(self._live())

    def send(self, message):
        self.world.carry(self.driver, self, message)

    def kill(self):
        self.lose(proven=False) if self.process.cut_off else self.process.kill()

    async def wait(self):
        return await asyncio.shield(self._lost)

    def lose(self, *, proven):
        if not self._lost.done():
            self._lost.set_result(proven)

    async def _live(self):
        world, role, policy = self.world, self.role, self.role.policy
        await asyncio.sleep(world.random.uniform(0.2, 2))
        around = world.surroundings(self.process)
        self.driver.process.later(0.01, self.inbox, Started(self.process.identity))
        if role.slot is None:
            shell = CoordinatorShell(role.name, role.driver, policy, _Post(self), around)
            self.receive = shell.receive
            await shell.run()
        else:
            limiter = LimiterClient(policy.paces)
            shell = ShardShell(
                role.name, role.driver, policy.timing, policy.limits, limiter, _Post(self), around
            )
            self.receive, self.work = (
                shell.receive,
                world.work(world, role.name, self.process, limiter, shell.gate),
            )
            await shell.run(self.work)


class SimDriver:
    """Both a driver and its runtime."""

    capacity = Capacity(cores=8, shards=8)

    def __init__(self, world):
        self.world = world
        self.process = world.process()
        self.state = DriverState()
        self.leadership = Leadership(world.settings, self, world.surroundings(self.process), self.state, None)
        self.stopping = False
        self.process.on_exit.append(self._orphan)
        self.process.start(self._live())

    def spawn(self, role, inbox):
        self.world.spawned.append((self.world.loop.time(), role))
        actor = self.world.actors[role.name] = SimActor(self, role, inbox)
        return actor

    def stop(self):
        self.stopping = True
        self.leadership.supervisor.stop() if self.leadership.supervisor else self.process.kill()

    async def _live(self):
        while not self.stopping:
            await self.leadership.serve(f"t{next(self.world.numbers)}x", lambda: asyncio.sleep(0))

    def _orphan(self):
        for actor in self.world.actors.values():
            if actor.driver is self and not actor.process.cut_off:
                self.world.loop.outside(self.world.random.choice(self.world.lingering), actor.process.kill)


class World:
    work = SimWork

    def __init__(self, seed=0, *, limit=3, interval=4.0, roots=16, **settings):
        self.random = Random(seed)
        self.loop = VirtualLoop()
        self.settings = FleetSettings(controllers=[_Rationing(limit, interval)], **settings)
        self.server = Server(self.loop, self.random, limit, interval)
        for index in range(roots):
            # Few tenants, each spread over many partitions.
            key = Key("Root", f"tenant-{index % 5}", f"root-{index}")
            self.server.roots.append(Root(key, self.random.randrange(COUNT), deferred=index % 4 == 0))
        self.objects = np.ones(COUNT, np.int64)
        self.heat = np.zeros(COUNT)
        self.noise = 0.0
        """The share of messages that are lost, and of those that are late, and of those that are repeated."""
        self.machines = 1
        self.listing = (0, 0.5)
        """The least and the most seconds that a gain takes."""
        self.durations = [0.1]
        self.runner = "exec"
        self.lingering = [0.01]
        """How long an actor may outlive its driver."""
        self.numbers = count(1)
        self.drivers = []
        self.actors = {}
        self.spawned = []
        self.messages = 0
        self._by_identity = {}

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.loop.close()

    def start_driver(self):
        self.drivers.append(SimDriver(self))
        return self.drivers[-1]

    def process(self):
        identity = Process("host", next(self.numbers), f"machine-{self.random.randrange(self.machines)}")
        self._by_identity[identity] = self.loop.process(identity)
        return self._by_identity[identity]

    def surroundings(self, process):
        def has_exited(other):
            return other.machine == process.identity.machine and self._by_identity[other].dead

        return ActorEnvironment(SimLeases(self.server, process), self.loop, process.identity, has_exited)

    def living(self, shards):
        actors = self.actors.values()
        return [each for each in actors if not each.process.dead and (each.role.slot is not None) == shards]

    @property
    def leader(self):
        return next(
            (each for each in self.drivers if not each.process.dead and each.state.ready.is_set()), None
        )

    def owned(self):
        """The partitions that each slot is acting on."""
        return {each.role.slot: each.work.active for each in self.living(shards=True) if each.work}

    def disturb(self, root):
        root.input += 1
        self.server.announce(root)

    def converged(self):
        return self.leader is not None and not any(
            root.pending or root.in_flight for root in self.server.roots
        )

    def claim(self, work, partitions):
        """A shard is about to act on partitions."""
        recorded = self.server.recorded.get(PREFIX + work.name, frozenset())
        self.server.require(recorded >= partitions, f"one owner: {work.name} acts beyond its Lease")
        for other in (actor.work for actor in self.living(shards=True)):
            if other and other is not work and not other.active.isdisjoint(partitions):
                self.server.require(
                    not other.could_write(), f"one owner: {work.name} and {other.name} both act"
                )

    def carry(self, sender, receiver, message):
        def arrive():
            receive = sender.inbox if isinstance(receiver, SimDriver) else receiver.receive
            if (reply := receive(message)) is not None:
                self.carry(receiver, sender, reply)

        self.messages += 1
        random = self.random
        if sender.process.cut_off or receiver.process.cut_off or random.random() < self.noise:
            return
        for _ in range(2 if random.random() < self.noise else 1):
            late = random.random() < self.noise
            receiver.process.later(random.uniform(0.001, 8 if late else 0.003), arrive)
