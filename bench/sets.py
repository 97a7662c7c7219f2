"""A set from its creation to Ready, one more namespace, the rest after it, and the cost of a chart."""

import asyncio
import os
import resource
import subprocess
import tempfile
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from pathlib import Path
from time import monotonic
from typing import NamedTuple

import orjson
import uvloop
from aiohttp import web

from bench import workload
from bench.floor import applies_floor, members_floor, record_rates
from bench.population import SHARDS, check_converged, expecting, fleet_flags, patience
from bench.probes import milliseconds
from bench.program import MeasuredProgram
from bench.suite import Size, Suite, SuiteRun
from bench.testbed import Testbed, testbed
from fleet.compositions.api import COMPOSITION
from fleet.compositions.crds import definitions
from fleet.compositions.packages.api import PACKAGE, package_definition
from fleet.compositions.sets.api import COMPOSITION_SET, set_definition
from fleet.engine.informer import Informer, Name, Source, name_of
from fleet.engine.tasks import fan_out
from fleet.kube.kinds import CONFIG_MAP, NAMESPACE, Kind, Obj
from fleet.local import tools

WRITES = workload.RESOURCES + 4
"""Three of Fleet's own, and the composition's creation."""
MEMBER = "app-0"
_SELECTED = "fleet.reconciler/bench-set"
_LOOKUP = '{{- $_ := lookup "v1" "Secret" .Release.Namespace "login" }}'


class Figures(NamedTuple):
    rate: float
    writes: float
    cpu: float
    latencies: list[float]
    idle_writes: int


def measure(
    run: SuiteRun, *, namespaces: int, shards: int, additions: int, charts: int, seconds: int
) -> None:
    floors, applies, figures, costs = [], [], [], []
    for _ in run.rounds(f"{namespaces} namespaces"):
        floors.append(uvloop.run(members_floor(run, namespaces)))
        applies.append(applies_floor(run, namespaces, namespaces))
        figures.append(uvloop.run(_inline(run, namespaces, shards, additions, seconds)))
        costs.append(uvloop.run(_chart(run, charts)))
    rates, writes, cpu, latencies, idle_writes = zip(*figures, strict=True)
    record_rates(run, rates, floors, applies, at_least=85)
    run.record("writes", "writes", writes, "per composition", at_most=WRITES)
    run.record("cpu", "CPU, Fleet", [1000 * each for each in cpu], "ms per composition")
    run.record("addition.p50", "one more namespace, p50", milliseconds(latencies, 50), "ms", at_most=200)
    run.record("idle_writes", "writes at rest", idle_writes, "requests", at_most=0)
    run.record("helm_cpu", "CPU, helm template", [1000 * bare for _, bare in costs], "ms")
    run.record_ratio("chart", "CPU of a chart's composition against that", costs, "times")
    syntheses = [(whole - rest, bare) for (whole, bare), rest in zip(costs, cpu, strict=True)]
    run.record_ratio("synthesis", "the same, less an inline composition", syntheses, "times", at_most=1.3)


async def _inline(run: SuiteRun, count: int, shards: int, additions: int, seconds: int) -> Figures:
    resources = workload.resources("${composition.metadata.namespace}", MEMBER)
    async with _with_package(run, {"resources": resources}, fleet_flags(run, shards)) as (bed, fleet):
        await _select(bed, range(count), "inline")
        await fleet.rest()
        before, cpu = await bed.writes(fleet), fleet.cpu()
        elapsed = await _converge(run, bed, fleet, range(count), "inline")
        cpu, written = fleet.cpu() - cpu, await bed.writes(fleet) - before
        # The set's own writes, and those of the rollouts' records, do not grow with its members.
        own = written["compositions"] + written["resourceslices"] + count * workload.RESOURCES
        run.check(written.total() - own < 50 + elapsed / 10, "the set itself takes few writes")
        latencies = await fleet.during(_add(bed, range(count, count + additions)), patience(additions))
        await fleet.during(_reported(bed, "inline", count + additions), patience(0))
        await fleet.rest()
        before = await bed.writes(fleet)
        await asyncio.sleep(seconds)
        idle_writes = (await bed.writes(fleet) - before).total()
        await check_converged(run, bed)
    return Figures(count / elapsed, own / count, cpu / count, latencies, idle_writes)


async def _add(bed: Testbed, numbers: Sequence[int]) -> list[float]:
    """For each, the seconds from sending the namespace until a watch has seen all its resources."""
    arrivals: asyncio.Queue[Name] = asyncio.Queue()

    def observe(old: Name | None, new: Name | None, source: Source) -> None:
        if new and not old and source is Source.EVENT:
            arrivals.put_nowait(new)

    seen: Informer[Name] = Informer(
        bed.client, CONFIG_MAP, lambda obj, _: name_of(obj), observe, metadata_only=True
    )
    watching, seconds = asyncio.create_task(seen.run()), []
    try:
        await seen.synced.wait()
        for number in numbers:
            await asyncio.sleep(0.2)
            start = monotonic()
            await _select(bed, [number], "inline")
            missing = set(map(name_of, workload.resources(workload.tenant(number), MEMBER)))
            while missing:
                missing.discard(await arrivals.get())
            seconds.append(monotonic() - start)
    finally:
        watching.cancel()
    return seconds


async def _chart(run: SuiteRun, count: int) -> tuple[float, float]:
    """The CPU seconds of all of Fleet for a composition of a chart, and of `helm template` on that chart."""
    helm, warm_up = tools.helm(), max(count // 10, 1)
    os.environ["PATH"] = f"{helm.parent}{os.pathsep}{os.environ['PATH']}"
    flags = fleet_flags(run, 1, "process")
    async with _repository(helm) as (url, archive):
        source = {"helm": {"repository": url, "chart": "app"}}
        async with _with_package(run, {"source": source}, flags) as (bed, fleet):
            await _select(bed, range(warm_up), "warm")
            await _select(bed, range(warm_up, warm_up + count), "chart")
            await _converge(run, bed, fleet, range(warm_up), "warm")
            before = fleet.cpu()
            await _converge(run, bed, fleet, range(warm_up, warm_up + count), "chart")
            whole = (fleet.cpu() - before) / count
            await check_converged(run, bed)
        before = _children_cpu()
        command = [str(helm), "template", MEMBER, str(archive)]
        await fan_out(lambda _: asyncio.to_thread(_run, *command), iter(range(count)), 10)
        return whole, (_children_cpu() - before) / count


@asynccontextmanager
async def _with_package(
    run: SuiteRun, spec: Obj, flags: Sequence[str]
) -> AsyncIterator[tuple[Testbed, MeasuredProgram]]:
    objects = [*definitions(), package_definition(), set_definition(), _object(PACKAGE, workload.NAME, spec)]
    async with testbed(run, objects) as bed:
        # A quick run finds the namespaces of the run before it.
        for each in await bed.client.items(NAMESPACE, labels=_SELECTED, metadata_only=True):
            await bed.client.patch(
                NAMESPACE, "", each["metadata"]["name"], {"metadata": {"labels": {_SELECTED: None}}}
            )
        async with bed.fleet(*flags) as fleet:
            yield bed, fleet


async def _select(bed: Testbed, numbers: Sequence[int], name: str) -> None:
    async def apply(number: int) -> None:
        namespace = workload.namespace(workload.tenant(number))
        namespace["metadata"]["labels"] = {_SELECTED: name}
        await bed.client.apply(NAMESPACE, namespace, manager="bench")

    await fan_out(apply, iter(numbers), min(len(numbers), 16))


async def _converge(
    run: SuiteRun, bed: Testbed, fleet: MeasuredProgram, numbers: Sequence[int], name: str
) -> float:
    """Creates the set. Returns the seconds until a watch had seen all its members Ready."""
    metadata = {"name": MEMBER, "labels": {workload.LABEL: "composition"}}
    template = {"metadata": metadata, "spec": {"synthesizer": {"name": workload.NAME}}}
    spec = {"namespaces": {"matchLabels": {_SELECTED: name}}, "template": template}
    async with expecting(
        run, bed, [(workload.tenant(number), MEMBER) for number in numbers], kind=COMPOSITION
    ) as ready:
        start = monotonic()
        await bed.client.create(COMPOSITION_SET, _object(COMPOSITION_SET, name, spec))
        await fleet.during(ready.wait(), patience(len(numbers)))
        return monotonic() - start


async def _reported(bed: Testbed, name: str, count: int) -> None:
    while (await bed.client.get(COMPOSITION_SET, "", name)).get("status", {}).get("ready") != count:
        await asyncio.sleep(0.2)


@asynccontextmanager
async def _repository(helm: Path) -> AsyncIterator[tuple[str, Path]]:
    """Serves a chart of the same three resources, with a lookup. Yields the URL and the archive."""
    with tempfile.TemporaryDirectory(prefix="fleet-bench-") as name:
        (templates := Path(name, "app/templates")).mkdir(parents=True)
        Path(name, "app/Chart.yaml").write_text("{apiVersion: v2, name: app, version: 1.0.0}")
        documents = (
            orjson.dumps(each).decode() for each in workload.resources("{{ .Release.Namespace }}", MEMBER)
        )
        (templates / "all.yaml").write_text("\n---\n".join((_LOOKUP, *documents)))
        _run(str(helm), "package", str(templates.parent), "--destination", name)
        _run(str(helm), "repo", "index", name)
        application = web.Application()
        application.router.add_static("/", name)
        runner = web.AppRunner(application, access_log=None)
        await runner.setup()
        try:
            await web.TCPSite(runner, "127.0.0.1", 0).start()
            yield f"http://127.0.0.1:{runner.addresses[0][1]}", Path(name, "app-1.0.0.tgz")
        finally:
            await runner.cleanup()


def _object(kind: Kind, name: str, spec: Obj) -> Obj:
    return {"apiVersion": kind.api_version, "kind": kind.kind, "metadata": {"name": name}, "spec": spec}


def _run(*command: str) -> None:
    subprocess.run(command, check=True, capture_output=True, env={"HOME": "/nonexistent"})


def _children_cpu() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


SUITE = Suite(
    "An inline Package to every namespace through a set, one more namespace, and the cost of a chart.",
    measure,
    sizes={
        "namespaces": Size("How many namespaces the set selects.", 10_000, quick=10, least=10),
        "shards": SHARDS,
        "additions": Size("How many further namespaces are timed.", 50, quick=2),
        "charts": Size("How many compositions of a chart are measured.", 300, quick=2),
        "seconds": Size("How long the settled set is watched.", 30, quick=1, most=3600),
    },
    repeats=1,
)
