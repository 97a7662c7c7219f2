"""One small operator, on Fleet and on kopf."""

import sys
from collections.abc import Callable, Sequence
from contextlib import AbstractAsyncContextManager
from importlib.util import find_spec
from time import monotonic
from typing import NamedTuple

import uvloop

from bench import workload
from bench.operator_fleet import Kit
from bench.operator_kit import config_maps
from bench.population import expecting, patience
from bench.program import START_SECONDS, MeasuredProgram, running
from bench.suite import Size, Suite, SuiteRun
from bench.testbed import Testbed, testbed
from fleet.custom.model import crd_of
from fleet.engine.informer import name_of
from fleet.errors import UserError
from fleet.kube.kinds import CONFIG_MAP, Obj

KIT = Kit.__declared__.kind
LEVEL = "info"

Start = Callable[[Testbed], AbstractAsyncContextManager[MeasuredProgram]]


class OperatorCost(NamedTuple):
    rate: float
    cpu: float
    server_cpu: float
    memory: float


def measure(run: SuiteRun, *, objects: int, tenants: int, shards: int) -> None:
    if find_spec("kopf") is None:
        raise UserError("this suite needs kopf: pip install 'fleet-reconciler[bench]'")

    def fleet(bed: Testbed) -> AbstractAsyncContextManager[MeasuredProgram]:
        controller = "bench.operator_fleet:controller"
        return bed.fleet("--controllers", controller, "--runtime", "process", "--shards", str(shards))

    costs: dict[str, list[OperatorCost]] = {"Fleet": [], "kopf": []}
    for _ in run.rounds(f"{objects} objects"):
        for name, start in (("Fleet", fleet), ("kopf", _kopf)):
            costs[name].append(uvloop.run(_cost(run, start, objects, tenants)))
    for name, samples in costs.items():
        rates, cpu, server_cpu, memory = zip(*samples, strict=True)
        run.record(f"{name.lower()}.rate", f"rate, {name}", rates, "objects/s")
        run.record(f"{name.lower()}.cpu", f"CPU, {name}", cpu, "ms per object")
        run.record(
            f"{name.lower()}.server_cpu",
            f"CPU of the API server and etcd, {name}",
            server_cpu,
            "ms per object",
        )
        run.record(f"{name.lower()}.memory", f"memory, {name}", memory, "MB")
    pairs = list(zip(*costs.values(), strict=True))
    run.record(
        "rate_ratio",
        "rate against kopf",
        [ours.rate / theirs.rate for ours, theirs in pairs],
        "times",
        at_least=1.2,
    )
    run.record(
        "cpu_ratio",
        "CPU against kopf",
        [ours.cpu / theirs.cpu for ours, theirs in pairs],
        "times",
        at_most=0.4,
    )


def _kopf(bed: Testbed) -> AbstractAsyncContextManager[MeasuredProgram]:
    flags = ("--standalone", "--all-namespaces", "--quiet", "--module", "bench.operator_kopf")
    env = {"KUBECONFIG": str(bed.cluster.kubeconfig)}
    return running([sys.executable, "-m", "kopf", "run", *flags], bed.folder / "kopf.log", env)


async def _cost(run: SuiteRun, start: Start, count: int, tenants: int) -> OperatorCost:
    first, *kits = (_kit(index, tenants) for index in range(count + 1))
    async with testbed(run, [crd_of(Kit)]) as bed:
        await bed.add_tenants(tenants)
        async with start(bed) as operator:
            # One object ahead of the clock shows that the operator is up.
            await operator.during(_converge(run, bed, [first]), START_SECONDS)
            cpu, server_cpu, began = operator.cpu(), await bed.server_cpu(), monotonic()
            await operator.during(_converge(run, bed, kits), patience(count))
            seconds, cpu, server_cpu = (
                monotonic() - began,
                operator.cpu() - cpu,
                await bed.server_cpu() - server_cpu,
            )
            memory = operator.memory()
        await _check(run, bed)
    return OperatorCost(count / seconds, 1000 * cpu / count, 1000 * server_cpu / count, memory / 1e6)


def _kit(index: int, tenants: int) -> Obj:
    metadata = {"namespace": workload.tenant(index % tenants), "name": f"kit-{index // tenants}"}
    return {"apiVersion": KIT.api_version, "kind": KIT.kind, "metadata": metadata, "spec": {"level": LEVEL}}


async def _converge(run: SuiteRun, bed: Testbed, kits: Sequence[Obj]) -> None:
    """Creates them, and returns when a watch has seen the status of each."""

    def is_done(kit: Obj) -> bool:
        return bool(kit.get("status", {}).get("level") == LEVEL)

    async with expecting(run, bed, [name_of(kit) for kit in kits], is_done, KIT) as done:
        await bed.create(KIT, kits)
        await done.wait()


async def _check(run: SuiteRun, bed: Testbed) -> None:
    wanted = {
        (kit["metadata"]["namespace"], child["metadata"]["name"]): (child["data"], [kit["metadata"]["uid"]])
        for kit in await bed.client.items(KIT)
        for child in config_maps(kit["metadata"]["name"], LEVEL)
    }
    found = {
        name_of(child): (child["data"], [ref["uid"] for ref in child["metadata"].get("ownerReferences", ())])
        for child in await bed.client.items(CONFIG_MAP, labels="kit")
    }
    run.check(found == wanted, "each object owns its three ConfigMaps, and there are no others")


SUITE = Suite(
    "An operator whose objects have three ConfigMaps and a status, on Fleet and on kopf.",
    measure,
    sizes={
        "objects": Size("How many objects to create.", 2000, quick=10),
        "tenants": Size("How many namespaces they are spread over.", 200, quick=5),
        "shards": Size("How many shards Fleet runs. kopf has one process.", 1, quick=1, most=64),
    },
)
