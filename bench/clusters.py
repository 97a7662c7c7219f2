"""Many TargetClusters: the rate, the share of each shard, a delay, and the cost of one at rest.

Each has its own Secret, client, connections, watch and namespace. They share a few real API servers, which
share the hub's etcd. The hub, the targets, Fleet and the client that creates the work share one machine.
"""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import psutil
import uvloop

from bench import workload
from bench.floor import targets_floor
from bench.population import converge, fleet_flags, patience, shard_processes, with_tenants
from bench.program import cpu_seconds, samples
from bench.relay import relaying
from bench.suite import Size, Suite, SuiteRun
from bench.testbed import CONCURRENCY, Testbed, target_plane
from fleet.compositions.clusters.api import TARGET_CLUSTER, cluster_definition
from fleet.compositions.clusters.registration import registration
from fleet.compositions.target_name import CLUSTER
from fleet.engine.informer import name_of
from fleet.engine.tasks import fan_out
from fleet.kube.client import Client
from fleet.kube.connection import KEPT_AFTER_WRITE
from fleet.kube.install import apply_all
from fleet.kube.kinds import CONFIG_MAP, NAMESPACE, SECRET, Obj
from fleet.local import ControlPlane

DELAY_SECONDS = 0.05


class Figures(NamedTuple):
    rate: float
    cpu: list[float]
    """The seconds that each shard took."""
    connections: float
    watches: float
    """Both for each target: the first the most while converging, the second at the end."""


@dataclass
class Scene:
    bed: Testbed
    planes: Sequence[ControlPlane]
    clients: Sequence[Client]
    kubeconfigs: Sequence[Path]

    async def register(self, numbers: Sequence[int]) -> None:
        async def register(number: int) -> None:
            name, server = workload.tenant(number), number % len(self.planes)
            kubeconfig = self.kubeconfigs[server].read_bytes()
            secret, cluster = registration(name, workload.NAME, kubeconfig, {}, {"tenants": {}})
            await self.clients[server].apply(NAMESPACE, workload.namespace(name))
            await self.bed.client.apply(SECRET, secret)
            await self.bed.client.apply(TARGET_CLUSTER, cluster)

        await fan_out(register, iter(numbers), CONCURRENCY)

    async def reached(self, count: int) -> None:
        def is_ready(cluster: Obj) -> bool:
            return any(each["status"] == "True" for each in cluster.get("status", {}).get("conditions", ()))

        while sum(map(is_ready, await self.bed.client.items(TARGET_CLUSTER))) < count:
            await asyncio.sleep(1)

    async def watches(self) -> float:
        """Of ConfigMaps, as the targets count them."""
        texts = [(await client.read("/metrics")).decode() for client in self.clients]
        found = (each for text in texts for each in samples(text, "apiserver_longrunning_requests"))
        return sum(each.value for each in found if each.labels["resource"] == CONFIG_MAP.plural)

    def connections(self, shards: Sequence[psutil.Process]) -> int:
        ports = {plane.port for plane in self.planes}
        return sum(
            bool(c.raddr) and c.raddr[1] in ports for each in shards for c in each.net_connections("tcp")
        )

    async def check(self, run: SuiteRun, compositions: Sequence[Obj]) -> None:
        wanted: list[set[tuple[str, str]]] = [set() for _ in self.clients]
        for namespace, name in map(name_of, compositions):
            server = int(namespace.rpartition("-")[2]) % len(wanted)
            wanted[server].update(map(name_of, workload.resources(namespace, name)))
        for client, names in zip((self.bed.client, *self.clients), (set(), *wanted), strict=True):
            found = await client.items(CONFIG_MAP, labels=workload.LABEL, metadata_only=True)
            run.check(
                set(map(name_of, found)) == names, "each server has just its own compositions' resources"
            )


def measure(run: SuiteRun, *, clusters: int, each: int, servers: int, shards: int, seconds: int) -> None:
    compositions = _compositions(range(clusters), each)
    floors, one, many, far, idle = [], [], [], [], []
    for _ in run.rounds(f"{clusters} clusters on {servers} servers"):
        floors.append(uvloop.run(_floor(run, clusters, servers, compositions)))
        one.append(uvloop.run(_converge(run, clusters, servers, compositions, 1)))
        many.append(uvloop.run(_converge(run, clusters, servers, compositions, shards)))
        far.append(uvloop.run(_converge(run, clusters, servers, compositions, 1, DELAY_SECONDS)))
        idle.append(uvloop.run(_idle(run, clusters, servers, seconds)))
    rates, per_second = [figures.rate for figures in one], "compositions/s"
    run.record("rate", "rate, one shard", rates, per_second)
    run.record("floor", "floor", floors, per_second)
    shares = [100 * rate / floor for rate, floor in zip(rates, floors, strict=True)]
    run.record("floor_share", "rate against the floor", shares, "%", at_least=85)
    run.record(
        "cpu", "CPU, one shard", [1000 * f.cpu[0] / len(compositions) for f in one], "ms per composition"
    )
    busiest = [(max(b.cpu), a.cpu[0]) for a, b in zip(one, many, strict=True)]
    run.record_ratio(
        "busiest", f"CPU, busiest of {shards} against one", busiest, "times", at_most=1.25 / shards
    )
    for count, figures in ((1, one), (shards, many)):
        which, unit = "one" if figures is one else "many", "per target"
        run.record(
            f"connections.{which}", f"connections, {count} shards", [f.connections for f in figures], unit
        )
        run.record(
            f"watches.{which}", f"watches, {count} shards", [f.watches for f in figures], unit, at_most=1
        )
    delayed = [100 * b.rate / a.rate for a, b in zip(one, far, strict=True)]
    run.record("delayed_share", "rate with 50 ms of delay, against none", delayed, "%", at_least=80)
    run.record(
        "idle_memory", "memory at rest", [memory / 1000 for memory, _ in idle], "KB per target", at_most=300
    )
    run.record(
        "idle_cpu", "CPU at rest", [100 * cpu for _, cpu in idle], "% of a core per target", at_most=0.02
    )


def _compositions(numbers: Sequence[int], each: int) -> list[Obj]:
    compositions = []
    for index in range(each):
        for number in numbers:
            composition, name = workload.composition(index, 1, bound=False), workload.tenant(number)
            composition["metadata"] |= {"namespace": name, "annotations": {CLUSTER: name}}
            compositions.append(composition)
    return compositions


async def _floor(run: SuiteRun, clusters: int, servers: int, compositions: Sequence[Obj]) -> float:
    """It has one client for each real server, which is cheaper than Fleet's one for each target."""
    async with _scene(run, clusters, servers) as scene:
        await scene.register(range(clusters))
        places = (scene.clients[index % clusters % servers] for index in range(len(compositions)))
        rate = await targets_floor(run, scene.bed.client, list(zip(compositions, places, strict=True)))
        await scene.check(run, compositions)
    return rate


async def _converge(
    run: SuiteRun, clusters: int, servers: int, compositions: Sequence[Obj], shards: int, delay: float = 0
) -> Figures:
    run.progress(f"{shards} shards, {1000 * delay:g} ms of delay")
    async with (
        _scene(run, clusters, servers, delay) as scene,
        scene.bed.fleet(*fleet_flags(run, shards, "process")) as fleet,
    ):
        await scene.register(range(clusters))
        await fleet.during(scene.reached(clusters), patience(clusters))
        processes, watches, most = await shard_processes(scene.bed), await scene.watches(), Counter[str]()
        run.check(len(processes) == shards, "every shard is found")

        async def sample() -> None:
            while not delay:
                most["connections"] = max(most["connections"], scene.connections(processes))
                await asyncio.sleep(10)

        before, sampling = [cpu_seconds([each]) for each in processes], asyncio.create_task(sample())
        try:
            elapsed = await converge(run, scene.bed, fleet, compositions)
        finally:
            sampling.cancel()
        cpu = [cpu_seconds([each]) - used for each, used in zip(processes, before, strict=True)]
        watches = await scene.watches() - watches
        await scene.check(run, compositions)
    return Figures(len(compositions) / elapsed, cpu, most["connections"] / clusters, watches / clusters)


async def _idle(run: SuiteRun, clusters: int, servers: int, seconds: int) -> tuple[float, float]:
    """The bytes and the cores that one more target takes, with one composition and so one watch."""
    run.progress("targets at rest")
    warm = max(clusters // 25, 1)
    async with (
        _scene(run, warm + clusters, servers) as scene,
        scene.bed.fleet(*fleet_flags(run, 1, "process")) as fleet,
    ):
        costs = []
        for numbers, lasting in ((range(warm), seconds / 6), (range(warm, warm + clusters), seconds)):
            await scene.register(numbers)
            await converge(run, scene.bed, fleet, _compositions(numbers, 1))
            await asyncio.sleep(0 if run.quick else KEPT_AFTER_WRITE + 1)
            before = fleet.cpu()
            await asyncio.sleep(lasting)
            costs.append((fleet.memory(), (fleet.cpu() - before) / lasting))
    (memory, cpu), (more_memory, more_cpu) = costs
    return (more_memory - memory) / clusters, (more_cpu - cpu) / clusters


@asynccontextmanager
async def _scene(run: SuiteRun, clusters: int, servers: int, delay: float = 0) -> AsyncIterator[Scene]:
    async with with_tenants(run, clusters) as bed, AsyncExitStack() as stack:
        await apply_all(bed.client, [cluster_definition(), workload.namespace(workload.NAME)])
        planes, clients, kubeconfigs = [], [], []
        for number in range(servers):
            plane, client = await stack.enter_async_context(target_plane(run, bed, number))
            planes.append(plane)
            clients.append(client)
            path = plane.kubeconfig
            relay = await stack.enter_async_context(relaying(path, plane.directory, delay)) if delay else None
            kubeconfigs.append(relay.kubeconfig if relay else path)
        yield Scene(bed, planes, clients, kubeconfigs)


SUITE = Suite(
    "Compositions on many TargetClusters, which share a few real API servers, one etcd and one machine.",
    measure,
    sizes={
        "clusters": Size("How many TargetClusters there are.", 500, quick=5, least=5),
        "each": Size("How many compositions each has.", 20, quick=2, least=2),
        "servers": Size("How many real API servers they share.", 3, quick=1, most=32),
        "shards": Size("How many shards are compared with one.", 8, quick=2, most=64),
        "seconds": Size("How long the targets are watched at rest.", 90, quick=1, most=3600),
    },
    repeats=1,
)
