"""kro, with the resources in a ResourceGraphDefinition."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from pathlib import Path

from bench import workload
from bench.peers.contender import (
    UNLIMITED,
    Contender,
    has_ready_condition,
    manifest,
    resources_in,
    running_peer,
)
from bench.peers.folder import described, find
from bench.program import START_SECONDS, MeasuredProgram
from bench.testbed import Testbed
from fleet.kube.kinds import Kind, Obj

GRAPH = Kind("kro.run", "v1alpha1", "ResourceGraphDefinition", "resourcegraphdefinitions", namespaced=False)
APP = Kind("kro.run", "v1alpha1", "BenchApp", "benchapps")


def contender(folder: Path | None, workers: int) -> Contender:
    (program,), crds = find(folder, "kro", ["kro"], [GRAPH])
    flags = (
        f"--dynamic-controller-concurrent-reconciles={workers}",
        f"--client-qps={UNLIMITED}",
        f"--client-burst={UNLIMITED}",
        f"--dynamic-controller-rate-limiter-rate-limit={UNLIMITED}",
        f"--dynamic-controller-rate-limiter-burst-limit={UNLIMITED}",
        "--zap-devel=false",
        "--zap-log-level=error",
        "--metrics-bind-address=0",
        "--health-probe-bind-address=0",
        "--pprof-bind-address=127.0.0.1:0",
    )

    @asynccontextmanager
    async def start(bed: Testbed) -> AsyncIterator[Sequence[MeasuredProgram]]:
        await bed.client.create(GRAPH, _graph())
        async with running_peer(bed, program, flags) as kro:
            await kro.during(_served(bed), START_SECONDS)
            yield [kro]

    return Contender(
        "kro", "kro", described(program, flags), crds, start, APP, lambda _: {}, has_ready_condition
    )


def _graph() -> Obj:
    templates = enumerate(resources_in("${schema.metadata.namespace}"))
    schema = {"apiVersion": APP.version, "kind": APP.kind, "spec": {"unused": "string"}}
    resources = [{"id": f"map{number}", "template": template} for number, template in templates]
    return manifest(GRAPH, workload.NAME, {"schema": schema, "resources": resources})


async def _served(bed: Testbed) -> None:
    while not has_ready_condition(await bed.client.get(GRAPH, "", workload.NAME)):
        await asyncio.sleep(0.2)
