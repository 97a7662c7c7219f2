"""What the targets that are well notice while the other half are killed, frozen, slow or refusing.

One shard serves both halves, and both are on one real API server. The half that fails is behind a relay,
which resets, swallows or delays its connections, and it has a user whose rights can be taken away.
Its inputs change at the same rate throughout, so Fleet is given the same work with and without a fault.
"""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from itertools import count, cycle
from time import monotonic
from typing import Final

import uvloop

from bench import workload
from bench.clusters import Scene
from bench.population import converge, create_inputs, expecting, fleet_flags, patience, with_tenants
from bench.probes import Probes, milliseconds, probing
from bench.relay import Relay, relaying
from bench.suite import Size, Suite, SuiteRun
from bench.testbed import Testbed, target_plane
from fleet.compositions.clusters.api import cluster_definition
from fleet.compositions.target_name import CLUSTER
from fleet.engine.informer import Name, name_of
from fleet.kube.client import Client
from fleet.kube.install import apply_all
from fleet.kube.kinds import CONFIG_MAP, Obj

FAULTS: Final = ("killed", "frozen", "slow", "refusing")
SLOW_SECONDS = 2
PAUSE_SECONDS = 0.2
"""Between two changes of the half that fails. On a saturated machine a fault would only bring relief."""
_LEAST_LAG = 5
"""More changes than are on their way to targets that are well."""
_RBAC = "rbac.authorization.k8s.io"


class FailingHalf:
    def __init__(self, hub: Testbed, target: Client, relay: Relay, compositions: Sequence[Obj]) -> None:
        self._hub, self._target, self._relay = hub, target, relay
        self._values = dict.fromkeys(map(name_of, compositions), workload.FIRST_VALUE)
        self._changes = zip(cycle(self._values), count())

    @asynccontextmanager
    async def being(self, fault: str) -> AsyncIterator[None]:
        relay = self._relay
        relay.down, relay.frozen = fault == "killed", fault == "frozen"
        relay.delay = SLOW_SECONDS * (fault == "slow")
        await _allow(self._target, fault != "refusing")
        if relay.down:
            relay.cut()
        yield
        if relay.frozen:
            relay.cut()
        relay.down, relay.frozen, relay.delay = False, False, 0
        await _allow(self._target, True)

    async def change_until(self, end: float) -> None:
        while True:
            name, number = next(self._changes)
            value = self._values[name] = f"change-{number}"
            given = name_of(workload.input_of(*name))
            await self._hub.client.patch(CONFIG_MAP, *given, {"data": {"value": value}}, manager="bench")
            if monotonic() >= end:
                return
            await asyncio.sleep(PAUSE_SECONDS)

    async def lag(self) -> int:
        """How many compositions' last change has not arrived."""
        found = await self._target.items(CONFIG_MAP, labels=workload.LABEL)
        return len(self._wanted().items() - {(name_of(obj), obj["data"]["value"]) for obj in found})

    async def catch_up(self, run: SuiteRun) -> None:
        while await self.lag():
            await asyncio.sleep(0.2)
        async with expecting(run, self._hub, self._values) as ready:
            await ready.wait()

    def _wanted(self) -> dict[Name, str]:
        return {name_of(workload.resources(*name)[0]): value for name, value in self._values.items()}


def measure(run: SuiteRun, *, clusters: int, each: int, seconds: int) -> None:
    rounds = [
        uvloop.run(_latencies(run, clusters, each, seconds))
        for _ in run.rounds(f"{clusters} targets that fail beside {clusters} that do not")
    ]
    for percentile in (50, 99):
        id, base = f"p{percentile}", milliseconds([each["well"] for each in rounds], percentile)
        run.record(f"well.{id}", f"input change while all are well, {id}", base, "ms")
        for fault in FAULTS:
            pairs = zip(milliseconds([each[fault] for each in rounds], percentile), base, strict=True)
            run.record_ratio(f"{fault}.{id}", f"while half are {fault}, {id}", pairs, "times", at_most=2)


async def _latencies(run: SuiteRun, half: int, each: int, seconds: int) -> dict[str, list[float]]:
    """The targets with odd numbers fail."""
    well, total = range(0, 2 * half, 2), 2 * half
    timed = [_composition(index, total) for index in well]
    others = [_composition(index, total) for index in range(1, total * each, 2)]
    async with (
        with_tenants(run, total, workload.synthesizer(inputs=True)) as bed,
        target_plane(run, bed, 0) as (plane, target),
        relaying(plane.kubeconfig_for(workload.NAME), bed.folder) as relay,
    ):
        await apply_all(bed.client, [cluster_definition(), workload.namespace(workload.NAME)])
        await _allow(target, True)
        await Scene(bed, [plane] * 2, [target] * 2, [plane.kubeconfig, relay.kubeconfig]).register(
            range(total)
        )
        await create_inputs(bed, timed + others)
        failing, latencies = FailingHalf(bed, target, relay, others), {}
        async with bed.fleet(*fleet_flags(run, 1, "process")) as fleet, probing(bed, target) as probes:
            await converge(run, bed, fleet, timed + others)
            # A cold start would make the figures without a fault worse, and so every ratio better.
            await fleet.during(_time(probes, well, failing, seconds // 6), patience(total) + seconds)
            for fault in ("well", *FAULTS):
                run.progress(f"half are {fault}")
                async with failing.being(fault):
                    timing = _time(probes, well, failing, seconds)
                    latencies[fault] = await fleet.during(timing, patience(total) + seconds)
                    if fault not in ("well", "slow"):
                        is_felt = await failing.lag() >= min(len(others), seconds, _LEAST_LAG)
                        run.check(is_felt, f"targets that are {fault} fall behind")
                await fleet.during(failing.catch_up(run), patience(len(others)))
    return latencies


async def _time(probes: Probes, tenants: Sequence[int], failing: FailingHalf, seconds: int) -> list[float]:
    """Each tenant makes a change a second, at a moment of its own, so a bad spell meets them all."""
    start, latencies = monotonic(), []

    async def change(tenant: int, offset: float) -> None:
        for second in range(max(seconds, 1)):
            await asyncio.sleep(start + second + offset - monotonic())
            latencies.append(await probes.change_input(tenant))

    async with asyncio.TaskGroup() as group:
        group.create_task(failing.change_until(start + seconds))
        for index, tenant in enumerate(tenants):
            group.create_task(change(tenant, index / len(tenants)))
    return latencies


def _composition(index: int, tenants: int) -> Obj:
    composition = workload.composition(index, tenants)
    composition["metadata"]["annotations"] = {CLUSTER: composition["metadata"]["namespace"]}
    return composition


async def _allow(target: Client, is_allowed: bool) -> None:
    binding = {
        "apiVersion": f"{_RBAC}/v1",
        "kind": "ClusterRoleBinding",
        "metadata": {"name": workload.NAME},
        "roleRef": {"apiGroup": _RBAC, "kind": "ClusterRole", "name": "cluster-admin"},
        "subjects": [{"apiGroup": _RBAC, "kind": "User", "name": workload.NAME}] * is_allowed,
    }
    await apply_all(target, [binding])


SUITE = Suite(
    "The other targets' changes, while half are killed, frozen, slow or refusing. A relay plays the network.",
    measure,
    sizes={
        "clusters": Size("How many targets fail. As many do not.", 8, quick=1),
        "each": Size("How many compositions each that fails has.", 5, quick=1),
        "seconds": Size("How long each fault lasts. An outage is told after 15.", 18, quick=0, least=0),
    },
    repeats=1,
)
