"""The same fleet on more and more shards: what falls to the busiest, and what the API server pays."""

from collections.abc import Sequence
from itertools import takewhile
from typing import NamedTuple

import psutil
import uvloop

from bench import workload
from bench.population import (
    TENANTS,
    check_converged,
    converge,
    create_inputs,
    fleet_flags,
    shard_processes,
    with_tenants,
)
from bench.program import cpu_seconds
from bench.suite import Size, Suite, SuiteRun
from fleet.compositions.api import FINALIZER
from fleet.engine.informer import name_of
from fleet.engine.partitions import LABEL, label_of, partition_of
from fleet.kube.kinds import Obj

SLACK = 1.25
WARM_UP = 200
"""Uncounted compositions for each shard of the widest run. They fill its connections and open records."""


class Share(NamedTuple):
    cpu: float
    """Of the busiest shard, as is the memory."""
    memory: float
    server_cpu: float
    rate: float
    input_watch: float
    """What one new input costs the shard that it costs most."""
    input_memory: float
    intake: float
    """What one new composition costs the shard that runs intake, beyond what it costs the others."""


def measure(run: SuiteRun, *, compositions: int, tenants: int, shards: int, factor: int) -> None:
    counts = [*takewhile(lambda n: n < shards, (factor**power for power in range(shards))), shards]
    warm = min(compositions, WARM_UP * counts[-1])
    rounds = [
        {n: uvloop.run(_share(run, warm, compositions, tenants, n)) for n in counts}
        for _ in run.rounds(f"{compositions} compositions after {warm} that are not counted")
    ]
    for n in counts:
        name = "1 shard" if n == 1 else f"{n} shards"
        run.record(f"{n}.rate", f"{name}: rate", [each[n].rate for each in rounds], "compositions/s")
    run.record(
        "1.cpu", "1 shard: CPU", [1000 * each[1].cpu / compositions for each in rounds], "ms per composition"
    )
    run.record(
        "1.memory",
        "1 shard: memory",
        [each[1].memory / compositions / 1000 for each in rounds],
        "KB per composition",
    )
    for field, what in (("cpu", "busiest's CPU"), ("memory", "busiest's memory growth")):
        for n in counts[1:]:
            pairs = [(getattr(each[n], field), getattr(each[1], field)) for each in rounds]
            run.record_ratio(
                f"{n}.{field}_share", f"{n} shards: {what}", pairs, "of one shard's", at_most=SLACK / n
            )
    for n in counts[1:]:
        ratios = [each[n].server_cpu / each[1].server_cpu for each in rounds]
        run.record(f"{n}.server_cpu", f"{n} shards: API server's CPU", ratios, "times", at_most=1.2)
    widest = [each[counts[-1]] for each in rounds]
    run.record(
        "input.cpu", "aside: an input, on every shard", [1000 * each.input_watch for each in widest], "ms CPU"
    )
    run.record(
        "input.memory",
        "aside: an input's memory, on every shard",
        [each.input_memory for each in widest],
        "bytes",
    )
    run.record("intake.cpu", "aside: intake, on one shard", [1000 * each.intake for each in widest], "ms CPU")


async def _share(run: SuiteRun, warm: int, count: int, tenants: int, shards: int) -> Share:
    """The compositions that count are created with label and finalizer, and after their inputs."""
    run.progress(f"{shards} shards")
    warm_up = [_admitted(workload.composition(index, tenants, "warm")) for index in range(warm)]
    main = [_admitted(workload.composition(index, tenants)) for index in range(count)]
    raw = [workload.composition(index, tenants, "raw") for index in range(max(count // 8, 1))]
    async with with_tenants(run, tenants, workload.synthesizer(inputs=True)) as bed:
        await create_inputs(bed, warm_up + raw)
        async with bed.fleet(*fleet_flags(run, shards)) as fleet:
            await converge(run, bed, fleet, warm_up)
            processes = await shard_processes(bed)
            start, bare = _cpu(processes), _memory(processes)
            await create_inputs(bed, main)
            with_inputs, memory, server_cpu = _cpu(processes), _memory(processes), await bed.server_cpu()
            seconds = await converge(run, bed, fleet, main)
            with_main, server_cpu = _cpu(processes), await bed.server_cpu() - server_cpu
            growth = _gains(memory, _memory(processes))
            await converge(run, bed, fleet, raw)
            holder, *others = _gains(with_main, _cpu(processes))
        await check_converged(run, bed)
    intake = (holder - sum(others) / len(others)) / len(raw) if others else 0
    return Share(
        cpu=max(_gains(with_inputs, with_main)),
        memory=max(growth),
        server_cpu=server_cpu,
        rate=count / seconds,
        input_watch=max(_gains(start, with_inputs)) / count,
        input_memory=max(_gains(bare, memory)) / count,
        intake=intake,
    )


def _admitted(composition: Obj) -> Obj:
    metadata = composition["metadata"]
    metadata["labels"][LABEL] = label_of(partition_of(*name_of(composition)))
    metadata["finalizers"] = [FINALIZER]
    return composition


def _cpu(shards: Sequence[psutil.Process]) -> list[float]:
    return [cpu_seconds([shard, *shard.children(recursive=True)]) for shard in shards]


def _memory(shards: Sequence[psutil.Process]) -> list[float]:
    """Without the synthesizers' processes, whose number follows the backlog and not the fleet's size."""
    return [shard.memory_info().rss for shard in shards]


def _gains(before: Sequence[float], after: Sequence[float]) -> list[float]:
    return [later - earlier for earlier, later in zip(before, after, strict=True)]


SUITE = Suite(
    "The same fleet, with inputs, on 1, 2, 4 and 8 shards.",
    measure,
    sizes={
        "compositions": Size("How many compositions to create.", 4000, quick=8),
        "tenants": TENANTS,
        "shards": Size("The most shards.", 8, quick=2, least=2, most=64),
        "factor": Size("By how much the count grows from 1 up to that.", 2, quick=2, least=2),
    },
    portable=True,
)
