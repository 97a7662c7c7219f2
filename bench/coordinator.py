"""The real coordinator in virtual time, with shards that only report and hand their permits back."""

import pickle
from dataclasses import replace
from time import thread_time

import numpy as np

from actors.coordinator.core import Coordinator, CoordinatorTerm
from actors.coordinator.member import EVERYTHING
from actors.coordinator.policy import CoordinatorPolicy
from actors.identity import Process
from actors.messages import Capacity, Load, Roster, RunningShard, ShardReport
from actors.timing import LeaseTiming
from bench.suite import Size, Suite, SuiteRun
from fleet.engine.limits import Limit
from fleet.engine.partitions import CLUSTER, COUNT, Key
from fleet.kube.lease import Lease

LIMIT = 5000
"""All come back on each tick, which makes 20,000 permits a second."""
TENANTS = 100
"""On each shard, that always wait for a permit."""
TICK = 0.25
WARM_UP_TICKS = 40
HOT_SPOTS = 16


class _Shard:
    def __init__(self, name: str) -> None:
        self.name, self.revision, self.sequence = name, 0, 0
        self.held: frozenset[int] = frozenset()
        self.granted: list[Key] = []
        self.limit = Limit(self.granted.append, lambda: None)
        for tenant in range(TENANTS):
            self.limit.acquire(Key("Composition", f"{name}-tenant-{tenant}", "app"))

    def report(self, objects: np.ndarray, heat: np.ndarray, with_load: bool) -> bytes:
        for key in self.granted:
            self.limit.release(key)
            self.limit.acquire(key)
        self.granted.clear()
        self.sequence += 1
        own = np.array(sorted(self.held - {CLUSTER}), np.int64)
        report = ShardReport(
            shard=self.name,
            epoch=1,
            sequence=self.sequence,
            revision=self.revision,
            held=self.held,
            synced=self.held,
            limits={"work": self.limit.usage()},
            tallies={"objects": {"all": int(objects[own].sum())}},
            load=Load(own.tolist(), objects[own].tolist(), (2 * heat[own]).tolist(), 2.0, [0] * len(own))
            if with_load
            else None,
        )
        return pickle.dumps(report)

    def obey(self, message: bytes) -> int:
        """Returns how many permits it got."""
        orders = pickle.loads(message)
        self.revision = orders.revision
        self.held = self.held if orders.partitions is None else orders.partitions
        if grants := orders.grants.get("work"):
            self.limit.grant(grants)
        return len(self.granted)


class _World:
    def __init__(self, shards: int, compositions: int, seed: int) -> None:
        self.random = np.random.default_rng(seed)
        weights = self.random.pareto(1.5, COUNT) + 1
        self.objects = (weights / weights.sum() * compositions).astype(np.int64)
        self.heat = np.zeros(COUNT)
        self.shards = [_Shard(f"shard-{slot}") for slot in range(shards)]
        seats = {
            shard.name: RunningShard(slot, Process("node", slot, "bench"))
            for slot, shard in enumerate(self.shards)
        }
        policy = CoordinatorPolicy(
            LeaseTiming(15), {"work": LIMIT}, {}, False, shards, max(compositions // shards, 1), 250, 300
        )
        roster = Roster(1, seats, frozenset(), shards, Capacity(shards, shards))
        self.core = Coordinator(policy, CoordinatorTerm("coordinator", "driver", 1, {}), roster, 0, 0)
        self.leases: dict[str, Lease] = {}
        self.moves = 0

    def round(self, now: float) -> float:
        """The CPU seconds that it takes to read the Leases, rebalance and sum up."""
        leases, start = [replace(lease, renewed=now) for lease in self.leases.values()], thread_time()
        self.core.observe(leases, now, lambda _: False)
        self.leases |= {lease.name: lease for _, lease in self.core.membership.lease_writes(now)}
        summary = self.core.round(now, now)
        seconds = thread_time() - start
        self.moves = summary.moves
        return seconds

    def exchange(self, now: float, with_load: bool) -> tuple[int, float]:
        """Each shard reports once. Returns the permits given, and the coordinator's CPU seconds."""
        permits, seconds = 0, 0.0
        for shard in self.shards:
            message, start = shard.report(self.objects, self.heat, with_load), thread_time()
            counted = self.core.report(pickle.loads(message), now, now)
            reply = pickle.dumps(self.core.orders(shard.name)) if counted else None
            seconds += thread_time() - start
            permits += shard.obey(reply) if reply else 0
        return permits, seconds


def measure(run: SuiteRun, *, compositions: int, shards: int, seconds: int) -> None:
    for count in (shards // 4, shards):
        rounds = [
            _simulate(run, _World(count, compositions, seed), seconds)
            for seed in run.rounds(f"{count} shards")
        ]
        slowest, rates, moves = zip(*rounds, strict=True)
        run.record(f"{count}.round", f"{count} shards: slowest round", slowest, "ms CPU", at_most=50)
        run.record(f"{count}.permits", f"{count} shards: permits", rates, "a CPU second", at_least=20_000)
        run.record(f"{count}.moves", f"{count} shards: partitions moved", moves, "moves")


def _simulate(run: SuiteRun, world: _World, seconds: int) -> tuple[float, float, int]:
    slowest, permits, spent = 0.0, 0, 0.0
    for tick in range(WARM_UP_TICKS + int(seconds / TICK)):
        if tick % int(30 / TICK) == 0:
            world.heat[:] = 0
            world.heat[world.random.choice(COUNT, HOT_SPOTS)] = world.random.uniform(0.1, 0.9, HOT_SPOTS)
        slowest = max(slowest, thinking := world.round(tick * TICK))
        given, cpu = world.exchange(tick * TICK, with_load=tick % int(2 / TICK) == 0)
        run.check(sum(len(shard.granted) for shard in world.shards) <= LIMIT, "the limit holds")
        held = [partition for shard in world.shards for partition in shard.held]
        run.check(len(held) == len(set(held)), "no partition has two owners")
        if tick >= WARM_UP_TICKS:
            permits, spent = permits + given, spent + cpu + thinking
    run.check(permits and len(held) >= 0.9 * len(EVERYTHING), "permits are given, and partitions owned")
    return 1000 * slowest, permits / spent, world.moves


SUITE = Suite(
    "The coordinator's rounds and permits, with simulated shards under skewed load.",
    measure,
    sizes={
        "compositions": Size("How many compositions the shards report.", 10_000_000, quick=100_000),
        "shards": Size(
            "How many shards. A quarter of that is measured too.", 256, quick=8, least=4, most=1024
        ),
        "seconds": Size("How much virtual time passes.", 60, quick=2, most=3600),
    },
)
