"""Real connections to simulated clusters that come and go, in virtual time.

For a long run: SIMULATION_SEEDS=1000 SIMULATION_TARGETS=1000 pytest tests/engine/apply/test_remote.py
"""

import asyncio
import os
import random
from contextlib import asynccontextmanager, nullcontext, suppress
from types import SimpleNamespace

import pytest

from fleet.engine.apply.liveness import ClusterAway, Liveness
from fleet.engine.apply.remote import RemoteCluster
from fleet.engine.settings import DEFAULTS
from fleet.kube.errors import KubeError, Unauthorized, Unreachable
from support.simulation.loop import VirtualLoop

SEEDS = int(os.environ.get("SIMULATION_SEEDS", "5"))
TARGETS = int(os.environ.get("SIMULATION_TARGETS", "50"))
STORM_SECONDS, CALM_SECONDS = 300, 120
PARTITION = frozenset([0])


async def nothing(*_):
    pass


class SimTarget:
    """The server, the client of it, and the host of its connection."""

    server = "the cluster"

    def __init__(self, chance):
        self.chance, self.loop = chance, asyncio.get_running_loop()
        self.state, self.uid, self.recorded = "up", 0, "0"
        self.faulty_at = self.written_at = -1e9
        self.remote = RemoteCluster(self, DEFAULTS, self, nothing, identifies=True)
        self.remote.cover(PARTITION)

    async def come_and_go(self):
        while (pause := self.chance.uniform(1, 100)) + self.loop.time() < STORM_SECONDS:
            await asyncio.sleep(pause)
            fault = self.chance.choice(["dead", "frozen", "slow", "refusing", "rebuilt", "rotated"])
            if fault == "rotated":
                self.remote.reconnect()
                continue
            self.state, seconds = fault, self.chance.choice([8, 20] if fault == "rebuilt" else [1, 8, 40])
            self.faulty_at = self.loop.time() + seconds
            await asyncio.sleep(seconds)
            self.state, self.uid = "up", self.uid + (fault == "rebuilt")

    async def write(self):
        while True:
            await asyncio.sleep(self.chance.expovariate(0.2))
            if self.remote.serves(0):
                with suppress(ClusterAway, KubeError):
                    await self.remote.applier.cluster.liveness.confirm()
                    uid = await self._answer("apply")
                    assert uid == self.recorded, "a write reached a cluster that nobody has confirmed"
                    self.written_at = self.loop.time()

    def confirm(self):
        self.recorded = str(self.uid)
        self.remote.review()

    async def _answer(self, verb):
        """A request reaches the server that was there when it was sent."""
        state, uid = self.state, str(self.uid)
        await asyncio.sleep(
            {"frozen": 62, "rebuilt": self.chance.choice([0, 62]), "slow": 2}.get(state, 0.01)
        )
        code = {"up": 200, "slow": 200, "refusing": 401}.get(state, 0)
        self._observe(verb, "", code)
        if code != 200:
            raise Unauthorized(code) if code else Unreachable("no answer")
        return uid

    @asynccontextmanager
    async def beside(self, _):
        yield self

    def guard(self, gate, observe, slow):
        self._observe = observe

    async def get(self, *_, **__):
        return {"metadata": {"uid": await self._answer("get")}}

    async def request(self, *_):
        return {"gitVersion": await self._answer("get")}

    credentials = nothing

    def accepts(self, identity):
        return identity.uid == self.recorded

    def cluster_on(self, _):
        inventory = SimpleNamespace(gain=nothing, drop=lambda _: None)
        return SimpleNamespace(
            engine=SimpleNamespace(settings=DEFAULTS), inventory=inventory, watching=nullcontext
        )

    def changed(self):
        assert not self.remote.trouble or self.loop.time() < self.faulty_at + 40, "it is away without a cause"

    def closing(self):
        pass


async def weather(seed):
    targets = [SimTarget(random.Random(f"{seed}/{number}")) for number in range(TARGETS)]
    async with asyncio.TaskGroup() as group:
        tasks = [group.create_task(w) for t in targets for w in (t.remote.run(), t.write(), t.come_and_go())]
        await asyncio.sleep(STORM_SECONDS + CALM_SECONDS)
        for target in targets:
            assert target.remote.serves(0) == (target.uid == 0), "all but the rebuilt ones are served again"
            target.confirm()
        await asyncio.sleep(CALM_SECONDS)
        assert all(target.written_at > STORM_SECONDS + CALM_SECONDS for target in targets)
        for task in tasks:
            task.cancel()


def simulate(course, seed=0):
    random.seed(seed)
    loop = VirtualLoop()
    process = loop.process("shard")
    process.start(course(seed))
    try:
        assert loop.run(3 * STORM_SECONDS, until=lambda: process.dead)
    finally:
        loop.close()


@pytest.mark.parametrize("seed", range(SEEDS))
def test_no_write_reaches_a_rebuilt_cluster_and_every_other_comes_back(seed):
    simulate(weather, seed)


def test_a_write_does_reach_one_if_an_old_probe_may_vouch_for_it(monkeypatch):
    monkeypatch.setattr(Liveness, "_is_stale", False)
    with pytest.raises(ExceptionGroup) as failure:
        for seed in range(20):
            simulate(weather, seed)
    assert failure.group_contains(AssertionError, match="nobody has confirmed")


def test_an_outage_of_the_cluster_that_has_its_credentials_is_not_its_own():
    async def connect(seed):
        target = SimTarget(random.Random(seed))

        async def credentials():
            if target.loop.time() < 60:
                raise Unreachable("cannot reach the hub")

        target.credentials = credentials
        running = asyncio.create_task(target.remote.run())
        while not target.remote.serves(0):
            assert target.remote.trouble is None
            await asyncio.sleep(1)
        running.cancel()

    simulate(connect)
