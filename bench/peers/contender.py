"""One side of a race, and what its instances cost from their creation to Ready."""

import asyncio
import resource
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from time import monotonic
from typing import NamedTuple, TypeVar

import psutil

from bench import workload
from bench.population import expecting
from bench.program import START_SECONDS, MeasuredProgram, running
from bench.suite import SuiteRun
from bench.testbed import Testbed, testbed
from fleet.engine.informer import name_of
from fleet.kube.kinds import CONFIG_MAP, Kind, Obj

T = TypeVar("T")

INSTANCE = "app"
"""The name of each instance."""
UNLIMITED = 100_000
"""Requests a second that no server here reaches."""


def resources_in(namespace: str) -> list[Obj]:
    return workload.resources(namespace, INSTANCE)


@dataclass(frozen=True)
class Contender:
    id: str
    name: str
    settings: str
    crds: Sequence[Obj]
    start: Callable[[Testbed], AbstractAsyncContextManager[Sequence[MeasuredProgram]]]
    kind: Kind
    spec: Callable[[str], Obj]
    """Of the instance in a namespace."""
    is_ready: Callable[[Obj], bool]
    resources: Callable[[str], list[Obj]] = resources_in
    """What that instance must lead to."""
    is_peer: bool = True


class Cost(NamedTuple):
    rate: float
    cpu: float
    server_cpu: float
    writes: float
    rss: float
    pss: float


def manifest(kind: Kind, name: str, spec: Obj, namespace: str = "") -> Obj:
    metadata = {"name": name} | ({"namespace": namespace} if namespace else {})
    return {"apiVersion": kind.api_version, "kind": kind.kind, "metadata": metadata, "spec": spec}


def has_ready_condition(obj: Obj) -> bool:
    conditions = obj.get("status", {}).get("conditions") or ()
    return any((each["type"], each["status"]) == ("Ready", "True") for each in conditions)


@asynccontextmanager
async def running_peer(bed: Testbed, program: Path, flags: Sequence[str]) -> AsyncIterator[MeasuredProgram]:
    command = [str(program), *flags]
    async with running(command, bed.folder / f"{program.name}.log", environment_of(bed)) as peer:
        yield peer


def environment_of(bed: Testbed) -> Mapping[str, str]:
    return {"KUBECONFIG": str(bed.cluster.kubeconfig), "TMPDIR": str(bed.folder)}


async def during(programs: Sequence[MeasuredProgram], work: Awaitable[T], seconds: float) -> T:
    for program in programs:
        work = program.during(work, seconds)
    return await work


async def cost_of(run: SuiteRun, contender: Contender, count: int) -> Cost:
    first, *others = namespaces = list(map(workload.tenant, range(count + 1)))
    # A peer's CRDs must not stay on the control plane that quick runs share.
    own = replace(run, quick=False) if contender.is_peer else run
    async with testbed(own, [*contender.crds, workload.namespace(workload.NAME)]) as bed:
        await bed.add_tenants(len(namespaces))
        async with contender.start(bed) as programs:
            # One instance ahead of the clock shows that the programs are up, and fills their caches.
            await during(programs, _converge(run, bed, contender, [first]), START_SECONDS)
            writes = await during(programs, _writes_at_rest(own, bed), START_SECONDS)
            cpu, server_cpu = _cpu(programs), await bed.server_cpu()
            seconds = await during(programs, _converge(run, bed, contender, others), START_SECONDS + count)
            rss, pss = _memory(programs)
            writes = await during(programs, _writes_at_rest(own, bed), START_SECONDS + count) - writes
            cpu, server_cpu = _cpu(programs) - cpu, await bed.server_cpu() - server_cpu
        await _check(run, bed, contender, namespaces)
    each = 1000 * cpu / count, 1000 * server_cpu / count, (writes - count) / count
    return Cost(count / seconds, *each, rss / 1e6, pss / 1e6)


async def _converge(run: SuiteRun, bed: Testbed, contender: Contender, namespaces: Sequence[str]) -> float:
    """Creates an instance in each. Returns the seconds until a watch had seen all of them ready."""
    instances = [manifest(contender.kind, INSTANCE, contender.spec(each), each) for each in namespaces]
    names = list(map(name_of, instances))
    async with expecting(run, bed, names, contender.is_ready, contender.kind) as ready:
        start = monotonic()
        await bed.create(contender.kind, instances)
        await ready.wait()
        return monotonic() - start


async def _writes_at_rest(run: SuiteRun, bed: Testbed) -> int:
    """Some follow Ready, such as Events. Eno deletes a Pod up to a second after its synthesis."""
    before = None
    while (writes := (await bed.writes()).total()) != before:
        before = writes
        await asyncio.sleep(0.2 if run.quick else 1.5)
    return writes


def _cpu(programs: Sequence[MeasuredProgram]) -> float:
    """With that of the Pods that a stand-in node has run, which are children of this process."""
    pods = resource.getrusage(resource.RUSAGE_CHILDREN)
    return sum(program.cpu() for program in programs) + pods.ru_utime + pods.ru_stime


def _memory(programs: Sequence[MeasuredProgram]) -> tuple[int, int]:
    """RSS and PSS, each summed over the processes. Only Linux has a PSS; elsewhere it is the USS."""
    rss = pss = 0
    for process in (each for program in programs for each in program.processes()):
        with suppress(psutil.NoSuchProcess):
            memory = process.memory_full_info()
            rss, pss = rss + memory.rss, pss + getattr(memory, "pss", memory.uss)
    return rss, pss


async def _check(run: SuiteRun, bed: Testbed, contender: Contender, namespaces: Sequence[str]) -> None:
    ready = {name_of(obj) for obj in await bed.client.items(contender.kind) if contender.is_ready(obj)}
    run.check(
        ready == {(each, INSTANCE) for each in namespaces}, f"each instance of {contender.name} is ready"
    )
    wanted = {
        (namespace, obj["metadata"]["name"]): obj["data"]
        for namespace in namespaces
        for obj in contender.resources(namespace)
    }
    found = {
        name_of(obj): obj.get("data") for obj in await bed.client.items(CONFIG_MAP, labels=workload.LABEL)
    }
    run.check(found == wanted, f"{contender.name} makes exactly the ConfigMaps of its instances")
