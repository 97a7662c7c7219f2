"""How soon a settled fleet follows a changed input and repairs drift, and whether its size matters."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import replace

import uvloop

from bench.population import COMPOSITIONS, SETTLED, settled_fleet
from bench.probes import milliseconds, probing
from bench.program import MeasuredProgram
from bench.suite import Size, Suite, SuiteRun
from bench.testbed import Testbed

PAUSE_SECONDS = 0.03
WARM_UP = 4
"""Changes that are not timed, since a shard starts its synthesizer's process on the first."""
KINDS = {"change": "input change", "drift": "drift"}
CHANGES = Size("How many changes of each kind are timed.", 200, quick=2)

Latencies = dict[str, list[list[float]]]
"""For each kind, the seconds of each change in each look."""


def measure(run: SuiteRun, *, compositions: int, tenants: int, shards: int, changes: int) -> None:
    large = uvloop.run(_latencies(run, compositions, tenants, shards, changes))
    small = uvloop.run(_latencies(run, compositions // 10, max(tenants // 10, 1), shards, changes))
    for id, what in KINDS.items():
        slow, base = milliseconds(large[id], 99), milliseconds(small[id], 99)
        run.record(f"{id}.p50", f"{what}, p50", milliseconds(large[id], 50), "ms")
        run.record(f"{id}.p99", f"{what}, p99", slow, "ms", at_most=100)
        run.record(f"{id}.small_p99", f"{what}, p99 at a tenth of the size", base, "ms")
        pairs = zip(slow, base, strict=True)
        run.record_ratio(f"{id}.growth", f"{what}, p99 against a tenth", pairs, "times", at_most=1.5)


async def _latencies(run: SuiteRun, count: int, tenants: int, shards: int, changes: int) -> Latencies:
    async with settled_fleet(run, count, tenants, shards) as (bed, fleet):
        return await time_changes(run, bed, fleet, tenants, shards, changes, run.repeats)


async def time_changes(
    run: SuiteRun, bed: Testbed, fleet: MeasuredProgram, tenants: int, shards: int, changes: int, looks: int
) -> Latencies:
    # A resource that is repaired again and again counts as fought over, so each drift takes the next tenant.
    turns = iter(range(10**9))

    async def series(probe: Callable[[int], Awaitable[float]], length: int) -> list[float]:
        seconds = []
        for _ in range(length):
            seconds.append(await probe(next(turns) % tenants))
            await asyncio.sleep(PAUSE_SECONDS)
        return seconds

    results: Latencies = {kind: [] for kind in KINDS}
    async with probing(bed) as probes:
        await fleet.during(series(probes.change_input, WARM_UP * shards), 120)
        for look in range(looks):
            run.progress(f"{changes} changes of each kind ({look + 1}/{looks})")
            for kind, probe in (("change", probes.change_input), ("drift", probes.repair)):
                results[kind].append(await fleet.during(series(probe, changes), 120 + 2 * changes))
    return results


SUITE = Suite(
    "From a changed input to the updated resource, and from drift to its repair.",
    measure,
    sizes={
        **SETTLED,
        "compositions": replace(COMPOSITIONS, least=10),
        "changes": CHANGES,
    },
    portable=True,
)
