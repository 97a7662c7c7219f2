"""One change of the synthesizer over a whole fleet, beside the floor that the API server sets."""

from dataclasses import replace
from functools import partial
from time import monotonic

import uvloop

from bench import workload
from bench.floor import applies_floor, record_rates, rollout_floor
from bench.population import (
    COMPOSITIONS,
    SETTLED,
    expecting,
    is_ready,
    patience,
    settled_fleet,
)
from bench.suite import Suite, SuiteRun
from bench.testbed import Testbed
from fleet.compositions.api import SYNTHESIZER
from fleet.engine.informer import Name, name_of
from fleet.kube.kinds import CONFIG_MAP

_OF_THE_RECORD = ("POST", "PUT", "create", "update")
"""The rollout's own ConfigMap is created and updated. Resources are applied."""


def measure(run: SuiteRun, *, compositions: int, tenants: int, shards: int) -> None:
    floors, applies, rounds = [], [], []
    for _ in run.rounds(f"{compositions} compositions"):
        floors.append(uvloop.run(rollout_floor(run, compositions, tenants)))
        applies.append(applies_floor(run, compositions, tenants, changed=True))
        rounds.append(uvloop.run(_roll_out(run, compositions, tenants, shards)))
    rates, writes, needless, cpu = zip(*rounds, strict=True)
    record_rates(run, rates, floors, applies, at_least=75)
    run.record("writes", "writes", writes, "per composition")
    run.record("needless_writes", "writes to resources that did not change", needless, "requests", at_most=0)
    run.record("cpu", "CPU, Fleet", cpu, "ms per composition")


async def _roll_out(run: SuiteRun, count: int, tenants: int, shards: int) -> tuple[float, ...]:
    names = [name_of(workload.composition(index, tenants)) for index in range(count)]
    async with settled_fleet(run, count, tenants, shards) as (bed, fleet):
        versions, applied = await _versions(bed), await bed.writes(fleet, but=_OF_THE_RECORD)
        async with expecting(run, bed, names, partial(is_ready, generation=2)) as ready:
            before, cpu, start = await bed.writes(fleet), fleet.cpu(), monotonic()
            await bed.client.apply(SYNTHESIZER, workload.synthesizer(inputs=True, version=2), manager="bench")
            await fleet.during(ready.wait(), patience(count))
            seconds, cpu = monotonic() - start, fleet.cpu() - cpu
        await fleet.rest()
        written = await bed.writes(fleet) - before
        applied = await bed.writes(fleet, but=_OF_THE_RECORD) - applied
        changed = (await _versions(bed)).items() - versions.items()
    run.check(len(changed) == count, "one resource of each composition has changed")
    writes = written.total()
    return count / seconds, writes / count, applied["configmaps"] - count, 1000 * cpu / count


async def _versions(bed: Testbed) -> dict[Name, str]:
    found = await bed.client.items(CONFIG_MAP, labels=workload.LABEL, metadata_only=True)
    return {name_of(obj): obj["metadata"]["resourceVersion"] for obj in found}


SUITE = Suite(
    "A changed synthesizer reaches every composition, without a cooldown, against a bare client's rate.",
    measure,
    sizes={**SETTLED, "compositions": replace(COMPOSITIONS, least=10)},
    portable=True,
)
