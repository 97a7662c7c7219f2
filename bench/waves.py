"""One change of the synthesizer in health-gated waves, beside the same change without any gate."""

import asyncio
from dataclasses import replace
from functools import partial
from time import monotonic

import uvloop

from bench import workload
from bench.population import (
    COMPOSITIONS,
    SHARDS,
    TENANTS,
    expecting,
    is_ready,
    patience,
    settled_fleet,
)
from bench.suite import Size, Suite, SuiteRun
from bench.testbed import Testbed
from fleet.compositions.api import SYNTHESIZER
from fleet.compositions.rollouts.record import read_record
from fleet.compositions.rollouts.settings import SOAK, WAVES, settings_of
from fleet.engine.informer import name_of

PLAN = "1,10%,50%,100%"


def measure(run: SuiteRun, *, compositions: int, tenants: int, shards: int, soak: int) -> None:
    annotations = {WAVES: PLAN, SOAK: f"{soak}s"}
    # The last soak begins when all are Ready, and a wave that would add nobody is left out.
    settings = settings_of(annotations)
    soaks = soak * (len({settings.size(wave + 1, compositions) for wave in range(len(settings.waves))}) - 1)
    ungated, gated = [], []
    for _ in run.rounds(f"{compositions} compositions"):
        ungated.append(uvloop.run(_roll_out(run, compositions, tenants, shards, {})))
        gated.append(uvloop.run(_roll_out(run, compositions, tenants, shards, annotations)))
    run.check(min(gated) > soaks, "every wave has soaked")
    run.record("ungated", "without waves", ungated, "s")
    run.record("gated", "in waves", gated, "s")
    ratios = [(a - soaks) / b for a, b in zip(gated, ungated, strict=True)]
    run.record("ratio", "in waves, less the soaks, against without", ratios, "times", at_most=1.5)


async def _roll_out(
    run: SuiteRun, count: int, tenants: int, shards: int, annotations: dict[str, str]
) -> float:
    names = [name_of(workload.composition(index, tenants)) for index in range(count)]
    change = {"spec": workload.synthesizer(inputs=True, version=2)["spec"]}
    async with settled_fleet(run, count, tenants, shards) as (bed, fleet):
        if annotations:
            await bed.client.patch(SYNTHESIZER, "", workload.NAME, {"metadata": {"annotations": annotations}})
            await fleet.during(_is_good(bed, 1), patience(count))
            await fleet.rest()
        async with expecting(run, bed, names, partial(is_ready, generation=2)) as ready:
            start = monotonic()
            await bed.client.patch(SYNTHESIZER, "", workload.NAME, change)
            await fleet.during(ready.wait(), patience(count) + 4 * settings_of(annotations).soak)
            seconds = monotonic() - start
        if annotations:
            await fleet.during(_is_good(bed, 2), patience(count) + settings_of(annotations).soak)
    return seconds


async def _is_good(bed: Testbed, generation: int) -> None:
    while True:
        filed = await read_record(bed.client, workload.NAME, workload.NAME)
        if filed and filed.rollout and filed.rollout.good and filed.rollout.good.generation == generation:
            return
        await asyncio.sleep(0.1)


SUITE = Suite(
    f"A changed synthesizer reaches every composition in waves of {PLAN}, against no gate at all.",
    measure,
    sizes={
        "compositions": replace(COMPOSITIONS, default=1000, least=10),
        "tenants": replace(TENANTS, default=100),
        "shards": replace(SHARDS, default=4),
        "soak": Size("The seconds that each wave soaks.", 2, quick=0, least=0),
    },
)
