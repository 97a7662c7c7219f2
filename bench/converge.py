"""New compositions from their creation to Ready, beside the floor that the API server sets."""

from itertools import pairwise
from typing import NamedTuple

import uvloop

from bench import workload
from bench.floor import applies_floor, converge_floor, record_rates
from bench.population import (
    SHARDS,
    TENANTS,
    check_converged,
    converge,
    create_inputs,
    fleet_flags,
    snapshot,
    with_tenants,
)
from bench.suite import Choice, Size, Suite, SuiteRun

WRITES = workload.RESOURCES + 4


class Reading(NamedTuple):
    """What a fleet has taken since it started, once it has converged `size` compositions."""

    size: int
    cpu: float
    memory: int


class Cost(NamedTuple):
    rate: float
    writes: float
    server_cpu: float
    readings: list[Reading]


def measure(
    run: SuiteRun, *, compositions: int, tenants: int, shards: int, inputs: str, runner: str, runtime: str
) -> None:
    floors, applies, costs = [], [], []
    for index in run.rounds(f"{compositions} compositions"):
        floors.append(converge_floor(run, compositions, tenants, index))
        applies.append(applies_floor(run, compositions, tenants))
        flags = fleet_flags(run, shards, runtime)
        costs.append(uvloop.run(_cost(run, compositions, tenants, flags, inputs == "yes", runner)))
    rates, writes, server_cpu, readings = zip(*costs, strict=True)
    record_rates(run, rates, floors, applies, at_least=75)
    run.record("writes", "writes", writes, "per composition", at_most=WRITES)
    run.record("server_cpu", "CPU, API server", [1000 * cpu for cpu in server_cpu], "ms per composition")
    shares = [
        (_slope(first, last, "cpu"), cpu) for (first, _, last), cpu in zip(readings, server_cpu, strict=True)
    ]
    run.record_ratio("cpu_share", "CPU, Fleet against the API server", shares, "times", at_most=0.167)
    for field, name, unit, scale, most, fixed_unit, fixed_scale in (
        ("cpu", "CPU", "ms", 1000, 8, "s", 1),
        ("memory", "memory", "KB", 1e-3, 6, "MB", 1e-6),
    ):
        slopes = [_slope(first, last, field) for first, _, last in readings]
        fixed = [
            getattr(first, field) - slope * first.size
            for (first, *_), slope in zip(readings, slopes, strict=True)
        ]
        growth = [
            (_slope(middle, last, field), _slope(first, middle, field)) for first, middle, last in readings
        ]
        run.record(
            field,
            f"{name}, Fleet",
            [scale * slope for slope in slopes],
            f"{unit} per composition",
            at_most=most,
        )
        run.record(f"fixed_{field}", f"{name}, fixed", [fixed_scale * each for each in fixed], fixed_unit)
        run.record_ratio(
            f"{field}_growth", f"{name}, later slope against earlier", growth, "times", at_most=1.2
        )


def _slope(first: Reading, last: Reading, field: str) -> float:
    return float(getattr(last, field) - getattr(first, field)) / (last.size - first.size)


async def _cost(
    run: SuiteRun, count: int, tenants: int, flags: tuple[str, ...], inputs: bool, runner: str
) -> Cost:
    """In three stages, of a tenth, a half and all of them, so that one run gives the slopes."""
    compositions = [workload.composition(index, tenants, bound=inputs) for index in range(count)]
    keep = snapshot(run, count, tenants) if inputs and runner == "python" else None
    async with with_tenants(run, tenants, workload.synthesizer(inputs=inputs, runner=runner), keep) as bed:
        await create_inputs(bed, compositions if inputs else [])
        async with bed.fleet(*flags) as fleet:
            before, server_cpu = await bed.writes(fleet), await bed.server_cpu()
            seconds, readings = 0.0, []
            for start, end in pairwise((0, count // 10, count // 2, count)):
                run.progress(f"from {start} compositions to {end}")
                seconds += await converge(run, bed, fleet, compositions[start:end])
                readings.append(Reading(end, fleet.cpu(), fleet.memory()))
            server_cpu = await bed.server_cpu() - server_cpu
            written = await bed.writes(fleet) - before
        await check_converged(run, bed)
    creations = count if bed.servers else 0
    writes = written.total() - creations
    return Cost(count / seconds, writes / count, server_cpu / count, readings)


SUITE = Suite(
    "New compositions of three resources to Ready, against a bare client's rate.",
    measure,
    sizes={
        "compositions": Size("How many compositions to create.", 10_000, quick=10, least=10),
        "tenants": TENANTS,
        "shards": SHARDS,
    },
    choices={
        "inputs": Choice("Whether each composition has a ConfigMap as its input.", ("no", "yes")),
        "runner": Choice("What runs the synthesizer.", ("python", "exec")),
        "runtime": Choice("What runs the shards. A quick run uses processes.", ("ray", "process")),
    },
    portable=True,
)
