"""One fleet at a tenth of its size and at all of it: what a composition costs, and how soon changes show."""

from itertools import pairwise
from typing import NamedTuple

import uvloop

from bench import workload
from bench.latency import CHANGES, KINDS, Latencies, time_changes
from bench.population import (
    SHARDS,
    TENANTS,
    check_converged,
    converge,
    create_inputs,
    fleet_flags,
    shard_processes,
    with_tenants,
)
from bench.probes import milliseconds
from bench.program import MeasuredProgram
from bench.suite import Size, Suite, SuiteRun
from bench.testbed import Testbed


class Stage(NamedTuple):
    """The costs are of the compositions that it adds, with their inputs."""

    start: int
    size: int
    rate: float
    cpu: float
    server_cpu: float
    memory: float
    total_memory: float
    latencies: Latencies


_FIGURES = (
    ("rate", "rate", "compositions/s", 1),
    ("cpu", "CPU, Fleet", "ms per composition", 1000),
    ("server_cpu", "CPU, API server", "ms per composition", 1000),
    ("memory", "memory, shards", "KB per composition", 1e-3),
)


def measure(run: SuiteRun, *, compositions: int, tenants: int, shards: int, changes: int) -> None:
    tenants = min(tenants, compositions // 10)
    rounds = [
        uvloop.run(_grow(run, compositions, tenants, shards, changes))
        for _ in run.rounds(f"{compositions} compositions")
    ]
    for id, stages in zip(("small", "large"), zip(*rounds, strict=True), strict=True):
        size = f"{stages[0].size:,}"
        for field, name, unit, scale in _FIGURES:
            samples = [scale * getattr(stage, field) for stage in stages]
            run.record(f"{id}.{field}", f"{name}, from {stages[0].start:,} to {size}", samples, unit)
        run.record(
            f"{id}.total_memory", f"memory in all, at {size}", [s.total_memory / 1e6 for s in stages], "MB"
        )
        for kind, name in KINDS.items():
            looks = [look for stage in stages for look in stage.latencies[kind]]
            for rank in (50, 99):
                figure = f"{name}, p{rank} at {size}"
                run.record(f"{id}.{kind}.p{rank}", figure, milliseconds(looks, rank), "ms")


async def _grow(run: SuiteRun, count: int, tenants: int, shards: int, changes: int) -> list[Stage]:
    """The first hundredth only warms the fleet up."""
    stages, looks = [], 1 if run.quick else 3
    async with with_tenants(run, tenants, workload.synthesizer(inputs=True)) as bed:
        async with bed.fleet(*fleet_flags(run, shards)) as fleet:
            for start, end in pairwise((0, max(count // 100, 1), count // 10, count)):
                run.progress(f"from {start} compositions to {end}")
                added = [workload.composition(index, tenants) for index in range(start, end)]
                before = await _used(bed, fleet)
                await create_inputs(bed, added)
                rate = len(added) / await converge(run, bed, fleet, added)
                await fleet.rest()
                after, total = await _used(bed, fleet), fleet.memory()
                cpu, server_cpu, memory = ((b - a) / len(added) for a, b in zip(before, after, strict=True))
                run.progress(f"{rate:.1f} a second, {1000 * cpu:.1f} ms each, {total / 1e6:.0f} MB in all")
                if start:
                    latencies = await time_changes(run, bed, fleet, tenants, shards, changes, looks)
                    stages.append(Stage(start, end, rate, cpu, server_cpu, memory, total, latencies))
            await fleet.rest()
        await check_converged(run, bed)
    return stages


async def _used(bed: Testbed, fleet: MeasuredProgram) -> tuple[float, float, float]:
    """The memory is the shards' alone: the synthesizers' processes follow the backlog, and not the size."""
    memory = sum(shard.memory_info().rss for shard in await shard_processes(bed))
    return fleet.cpu(), await bed.server_cpu(), memory


SUITE = Suite(
    "One fleet with inputs at a tenth of its size and at all of it: cost for each, latency and memory.",
    measure,
    sizes={
        "compositions": Size("How many compositions it grows to.", 100_000, quick=20, least=20),
        "tenants": TENANTS,
        "shards": SHARDS,
        "changes": CHANGES,
    },
    repeats=1,
)
