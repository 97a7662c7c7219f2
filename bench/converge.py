"""New compositions from their creation to Ready, beside the floor that the API server sets."""

from time import monotonic
from typing import NamedTuple

import uvloop

from bench import workload
from bench.floor import best_concurrency, floor_rate
from bench.population import check_converged, converge, tenanted
from bench.suite import Run, Size, Suite

LIMIT = 100
WRITES = workload.RESOURCES + 6


class Cost(NamedTuple):
    rate: float
    writes: float
    cpu: float
    server_cpu: float


def measure(run: Run, *, compositions: int, tenants: int, shards: int) -> None:
    concurrency = uvloop.run(best_concurrency(run, compositions, tenants))
    floors, costs = [], []
    for _ in run.rounds(f"{compositions} compositions"):
        floors.append(uvloop.run(floor_rate(run, compositions, tenants, concurrency)))
        costs.append(uvloop.run(_cost(run, compositions, tenants, shards)))
    rates, writes, cpu, server_cpu = zip(*costs, strict=True)
    shares = [100 * rate / floor for rate, floor in zip(rates, floors, strict=True)]
    run.record("rate", rates, "compositions/s")
    run.record("floor", floors, "compositions/s")
    run.record("rate against the floor", shares, "%", at_least=60)
    run.record("writes", writes, "per composition", at_most=WRITES)
    run.record("CPU, Fleet", cpu, "ms per composition", at_most=10)
    run.record("CPU, API server and etcd", server_cpu, "ms per composition")


async def _cost(run: Run, count: int, tenants: int, shards: int) -> Cost:
    compositions = [workload.composition(index, tenants) for index in range(count)]
    flags = ("--runtime", "ray", "--shards", str(shards), "--concurrency-limit", str(LIMIT), *workload.FLAGS)
    async with tenanted(tenants) as bed, bed.fleet(*flags) as fleet:
        before = await bed.writes()
        cpu, server_cpu, start = fleet.cpu(), bed.server_cpu(), monotonic()
        await converge(run, bed, fleet, compositions)
        seconds, cpu, server_cpu = monotonic() - start, fleet.cpu() - cpu, bed.server_cpu() - server_cpu
        written = await bed.writes() - before
        await check_converged(run, bed)
    writes = sum(written[resource] for resource in ("compositions", "resourceslices", "configmaps", "events"))
    return Cost(count / seconds, (writes - count) / count, 1000 * cpu / count, 1000 * server_cpu / count)


SUITE = Suite(
    "New compositions of three resources to Ready, against a bare client's rate.",
    measure,
    sizes={
        "compositions": Size("How many compositions to create.", 2000, quick=30),
        "tenants": Size("How many namespaces they are spread over.", 200, quick=10),
        "shards": Size("How many shards run.", 2, quick=2, most=64),
    },
)
