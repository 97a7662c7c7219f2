"""Puts the workload on a testbed, waits for it, and checks the outcome."""

import asyncio
import tempfile
from collections.abc import AsyncIterator, Callable, Collection, Sequence
from contextlib import asynccontextmanager
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

import orjson
import psutil

from actors.leases import read_fleet
from bench import workload
from bench.existing_cluster import existing_testbed
from bench.program import MeasuredProgram
from bench.suite import Size, SuiteRun
from bench.testbed import CONCURRENCY, Testbed, testbed
from fleet.compositions.api import COMPOSITION, SLICE, SYNTHESIZER
from fleet.compositions.crds import definitions
from fleet.engine.informer import Informer, Name, Source, name_of
from fleet.engine.partitions import CLUSTER
from fleet.engine.tasks import fan_out
from fleet.kube.kinds import CONFIG_MAP, NAMESPACE, Kind, Obj

COMPOSITIONS = Size("How many compositions the fleet holds.", 10_000, quick=10)
TENANTS = Size("How many namespaces they are spread over.", 1000, quick=5)
SHARDS = Size("How many shards run.", 2, quick=1, most=64)
SETTLED = {"compositions": COMPOSITIONS, "tenants": replace(TENANTS, within="compositions"), "shards": SHARDS}
"""The sizes of a suite that measures on a settled fleet."""


def fleet_flags(run: SuiteRun, shards: int, runtime: str = "ray") -> tuple[str, ...]:
    """Starting Ray would be most of a quick run."""
    runtime = "process" if run.quick else runtime
    return "--runtime", runtime, "--shards", str(shards), *workload.FLAGS


@asynccontextmanager
async def with_tenants(
    run: SuiteRun, tenants: int, synthesizer: Obj | None = None, save: Path | None = None
) -> AsyncIterator[Testbed]:
    """A testbed with the CRDs, the synthesizer and the tenants' namespaces."""
    synthesizer, names = synthesizer or workload.synthesizer(), list(map(workload.tenant, range(tenants)))
    if run.cluster:
        async with existing_testbed(run.cluster, synthesizer, names) as bed:
            run.kubernetes = orjson.loads(await bed.client.read("/version"))["gitVersion"].removeprefix("v")
            yield bed
        return
    async with testbed(run, [*definitions(), synthesizer], save=save) as bed:
        await bed.add_tenants(tenants)
        yield bed


@asynccontextmanager
async def settled(run: SuiteRun, count: int, tenants: int) -> AsyncIterator[Testbed]:
    """A testbed on which Fleet has converged that many compositions with an input each, and has stopped.

    That takes minutes, so the embedded control plane's data is kept for the other suites of the command.
    """
    kept = snapshot(run, count, tenants)
    if not (kept and kept.exists()):
        async with with_tenants(run, tenants, workload.synthesizer(inputs=True), kept) as bed:
            async with bed.fleet(*fleet_flags(run, 1 if run.quick else 2, "process")) as fleet:
                await _settle(run, bed, fleet, count, tenants)
            if not kept:
                yield bed
                return
    async with testbed(run, load=kept) as bed:
        # The first request for a kind fills the server's watch cache, which is none of Fleet's doing.
        for kind in (COMPOSITION, SLICE, CONFIG_MAP):
            await bed.client.list(kind, lambda _: None, fields="metadata.name=none")
        yield bed


@asynccontextmanager
async def settled_fleet(
    run: SuiteRun, count: int, tenants: int, shards: int, *flags: str
) -> AsyncIterator[tuple[Testbed, MeasuredProgram]]:
    """A fleet at rest on a `settled` testbed. In a quick run it converges the compositions itself."""
    synthesizer = workload.synthesizer(inputs=True)
    async with (
        with_tenants(run, tenants, synthesizer) if run.quick else settled(run, count, tenants) as bed,
        bed.fleet(*fleet_flags(run, shards), *flags) as fleet,
    ):
        if run.quick:
            await _settle(run, bed, fleet, count, tenants)
        await fleet.rest()
        yield bed, fleet
        await fleet.rest()
        await check_converged(run, bed)


async def _settle(run: SuiteRun, bed: Testbed, fleet: MeasuredProgram, count: int, tenants: int) -> None:
    run.progress(f"converging {count} compositions to measure on")
    compositions = [workload.composition(index, tenants) for index in range(count)]
    await create_inputs(bed, compositions)
    await converge(run, bed, fleet, compositions)


def snapshot(run: SuiteRun, count: int, tenants: int) -> Path | None:
    """Where the data of a settled testbed is kept, unless its control plane is shared."""
    return None if run.cluster or run.quick else Path(_snapshots().name, f"{count}-in-{tenants}")


@cache
def _snapshots() -> "tempfile.TemporaryDirectory[str]":
    return tempfile.TemporaryDirectory(prefix="fleet-bench-")


async def create_inputs(bed: Testbed, compositions: Sequence[Obj]) -> None:
    await bed.create(CONFIG_MAP, (workload.input_of(*name_of(each)) for each in compositions))


def is_ready(composition: Obj, generation: int = 1) -> bool:
    """On that generation of the synthesizer."""
    status = composition.get("status", {})
    current = status.get("currentSynthesis", {}).get("observedSynthesizerGeneration")
    return (status.get("simplified", {}).get("status"), current) == ("Ready", generation)


@asynccontextmanager
async def expecting(
    run: SuiteRun,
    bed: Testbed,
    names: Collection[Name],
    done: Callable[[Obj], bool] = is_ready,
    kind: Kind = COMPOSITION,
) -> AsyncIterator[asyncio.Event]:
    """The event is set when a watch has seen each of these objects done."""
    pending, finished = set(names), asyncio.Event()

    def observe(old: Name | None, new: Name | None, source: Source) -> None:
        if new in pending:
            pending.remove(new)
            if len(pending) % 1000 == 0:
                run.progress(f"{len(names) - len(pending)} of {len(names)} ready")
            if not pending:
                finished.set()

    seen: Informer[Name] = Informer(
        bed.client, kind, lambda obj, _: name_of(obj) if done(obj) else None, observe
    )
    watching = asyncio.create_task(seen.run())
    try:
        await seen.synced.wait()
        yield finished
    finally:
        watching.cancel()


async def shard_processes(bed: Testbed) -> list[psutil.Process]:
    """The one that runs intake first."""
    leases = await read_fleet(bed.client, workload.NAME)
    shards = sorted(leases.shards, key=lambda shard: CLUSTER not in shard.note.partitions)
    return [psutil.Process(shard.note.process.pid) for shard in shards if shard.live]


def patience(count: int) -> float:
    return 120 + count / 5


async def converge(run: SuiteRun, bed: Testbed, fleet: MeasuredProgram, compositions: Sequence[Obj]) -> float:
    """Creates the compositions. Returns the seconds until a watch had seen all of them Ready."""
    clock = asyncio.get_running_loop().time
    async with expecting(run, bed, [name_of(each) for each in compositions]) as ready:
        start = clock()
        await bed.create(COMPOSITION, compositions)
        await fleet.during(ready.wait(), patience(len(compositions)))
        return clock() - start


async def check_converged(run: SuiteRun, bed: Testbed) -> None:
    """Every composition is Ready, with its slices and its resources, and nothing is left over.

    It goes by namespace, since the server ends a list that takes over a minute.
    """
    version = (await bed.client.get(SYNTHESIZER, "", workload.NAME))["metadata"]["generation"]
    names = [obj["metadata"]["name"] for obj in await bed.client.items(NAMESPACE, metadata_only=True)]
    counts = []

    async def check(namespace: str) -> None:
        counts.append(await _check_namespace(run, bed, namespace, version))

    await fan_out(check, (name for name in names if name.startswith(workload.NAME)), CONCURRENCY)
    run.check(any(counts), "there are compositions")


async def _check_namespace(run: SuiteRun, bed: Testbed, namespace: str, version: int) -> int:
    items = partial(bed.client.items, namespace=namespace)
    compositions = await items(COMPOSITION, labels=workload.LABEL)
    run.check(all(is_ready(each, version) for each in compositions), "every composition is Ready")
    named = {
        reference["name"]
        for composition in compositions
        for synthesis in ("currentSynthesis", "previousSynthesis")
        for reference in composition["status"].get(synthesis, {}).get("resourceSlices", ())
    }
    slices = {obj["metadata"]["name"] for obj in await items(SLICE, metadata_only=True)}
    run.check(slices == named, "the slices are exactly those of the compositions")
    found = {name_of(obj): obj["data"] for obj in await items(CONFIG_MAP, labels=workload.LABEL)}
    wanted: dict[Name, Obj] = {}
    for name in map(name_of, compositions):
        given = workload.input_of(*name)
        value = found.pop(name_of(given), given["data"])["value"]
        wanted |= {name_of(obj): obj["data"] for obj in workload.resources(*name, value, version)}
    run.check(found == wanted, "the resources are exactly those of the compositions")
    return len(compositions)
