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
    with_tenants,
)
from bench.probes import milliseconds
from bench.suite import Size, Suite, SuiteRun


class Stage(NamedTuple):
    """The costs are of the compositions that it adds."""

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
    ("memory", "memory, Fleet", "KB per composition", 1e-3),
    ("total_memory", "memory in all", "MB", 1e-6),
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
            run.record(f"{id}.{field}", f"{name}, at {size}", samples, unit)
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
                added, before = [workload.composition(n, tenants) for n in range(start, end)], fleet.memory()
                await create_inputs(bed, added)
                cpu, server_cpu = fleet.cpu(), await bed.server_cpu()
                seconds = await converge(run, bed, fleet, added)
                cpu, server_cpu = fleet.cpu() - cpu, await bed.server_cpu() - server_cpu
                if start:
                    await fleet.rest()
                    memory = fleet.memory()
                    latencies = await time_changes(run, bed, fleet, tenants, shards, changes, looks)
                    each = cpu / len(added), server_cpu / len(added), (memory - before) / len(added)
                    stages.append(Stage(end, len(added) / seconds, *each, memory, latencies))
            await fleet.rest()
        await check_converged(run, bed)
    return stages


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
