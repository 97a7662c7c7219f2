"""One seeded run: steady change and random faults, then calm, in which the fleet must converge.

Replay one with its log: `PYTHONPATH=tests python -m support.simulation.storm SEED`.
"""

import asyncio
import logging
import sys
from contextlib import contextmanager

from actors.coordinator.member import EVERYTHING
from fleet.compositions.tallies import SYNTHESES
from support.simulation.server import BrokenPromise
from support.simulation.world import World

log = logging.getLogger(__name__)

STORM_SECONDS = 40
CALM_SECONDS = 240


class Storm:
    def __init__(self, world):
        self.world = world
        self.random = world.random
        self.roots = world.server.roots

    def rage(self):
        world, random, server = self.world, self.random, self.world.server
        world.noise = random.choice([0, 0.02, 0.15])
        server.flakiness = random.choice([0, 0.02, 0.1])
        world.machines = random.choice([1, 3])
        world.listing = (0, random.choice([0.1, 3]))
        world.durations = [0.1, 0.5, 3, 8]
        world.runner = random.choice(["exec", "pod"])
        world.lingering = [0.01, 0.01, 25]
        for _ in range(random.choice([1, 2])):
            self.start_driver()
        for root in self.roots:
            world.disturb(root)
        self.blow()
        world.loop.run(STORM_SECONDS)
        world.noise = server.flakiness = 0
        world.durations = [0.1]

    def blow(self):
        faults = [self.kill, self.kill, self.freeze, self.freeze, self.cut_off, self.take_offline]
        faults += [self.outage, self.stop_driver, self.shift_load, self.shift_load]
        when = self.random.uniform(1, 8)
        while when < STORM_SECONDS:
            self.world.loop.outside(when, self.random.choice(faults))
            # Faults come in bursts, so that one meets the recovery from another.
            when += self.random.choice([0.05, 0.5, 2, 4, 8, 12]) * self.random.uniform(0.5, 1.5)
        for _ in range(STORM_SECONDS):
            root = self.random.choice(self.roots)
            self.world.loop.outside(self.random.uniform(0, STORM_SECONDS), self.world.disturb, root)

    def kill(self):
        if victim := self._victim("killing"):
            victim.process.kill()

    def freeze(self):
        if victim := self._victim("freezing"):
            victim.process.frozen = True
            self._after_a_while(victim.process.thaw)

    def cut_off(self):
        """A lost node: the runtime gives the actor up, perhaps, but it runs on."""
        if (victim := self._victim("cutting off")) and victim not in self.world.drivers:
            victim.process.cut_off = True
            self._after_a_while(lambda: victim.lose(proven=False))

    def take_offline(self):
        if victim := self._victim("taking offline"):
            victim.process.offline = True
            self._after_a_while(lambda: setattr(victim.process, "offline", False))

    def outage(self):
        log.info("the API server goes down")
        self.world.server.down = True
        self._after_a_while(lambda: setattr(self.world.server, "down", False))

    def stop_driver(self):
        if leader := self.world.leader:
            log.info("stopping the driver")
            leader.process.later(0, leader.stop)

    def shift_load(self):
        log.info("shifting the load")
        self.world.objects[:] = self.random.randrange(5)
        start = self.random.randrange(4)
        self.world.objects[start:512:4] *= 2

    def start_driver(self):
        self.world.start_driver().process.on_exit.append(lambda: self._after_a_while(self.start_driver))

    def _victim(self, doing):
        world = self.world
        drivers = [driver for driver in world.drivers if not driver.process.dead]
        if victims := self.random.choice(
            [world.living(True), world.living(True), world.living(False), drivers]
        ):
            victim = self.random.choice(victims)
            log.info("%s %s", doing, "a driver" if victim in drivers else victim.role.name)
            return victim
        return None

    def _after_a_while(self, callback):
        self.world.loop.outside(self.random.choice([0.3, 3, 12, 18, 25]), callback)


def settings_of(seed):
    shards, limit, interval = [2, 3, None][seed % 3], [1, 2, 3, 5][seed % 4], [9, 9, 2, 2, 2][seed % 5]
    sizing = {"shards": shards, "max_shards": 4, "objects_per_shard": 1100, "shrink_after": 3}
    return {"limit": limit, "interval": interval, **sizing}


@contextmanager
def naming(seed):
    try:
        yield
    except BrokenPromise as broken:
        raise BrokenPromise(f"seed {seed}, {broken}") from None


def weather(seed):
    """Raises BrokenPromise if one was. Returns the dispatches, which are the same for the same seed."""
    with World(seed, **settings_of(seed)) as world, naming(seed):
        Storm(world).rage()
        if not world.loop.run(CALM_SECONDS, until=lambda: is_whole(world)):
            raise BrokenPromise("the fleet did not converge again")
        return world.server.dispatches


def is_whole(world):
    if not world.converged() or world.leader.state.summary.figures.limits[SYNTHESES].used:
        return False
    writers = [each.work for each in world.living(shards=True) if each.work and each.work.could_write()]
    return frozenset().union(*(work.active for work in writers)) == EVERYTHING


def log_in_virtual_time():
    def stamp(record):
        record.at = asyncio.get_running_loop().time()
        return True

    logging.basicConfig(level=logging.INFO, format="%(at)7.2f %(message)s")
    logging.getLogger().handlers[0].addFilter(stamp)


if __name__ == "__main__":
    log_in_virtual_time()
    print(len(weather(int(sys.argv[1]))), "dispatches, and every promise kept")
