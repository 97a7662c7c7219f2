"""The pod runner on the stand-in node: a Pod for each synthesis, and warm Pods.

Real are Fleet with its default limit, the API server, the Pods and their Secrets, the TLS transfers, and each
container's program, in namespaces of its own. There is no scheduler, kubelet, container runtime, network
plugin or image pull. A cluster pays for those with each Pod, so its gap is wider than the one measured here.
"""

import asyncio
import sys
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from statistics import median
from typing import NamedTuple

import uvloop

from bench import workload
from bench.population import check_converged, converge, with_tenants
from bench.program import START_SECONDS, MeasuredProgram, running
from bench.suite import Size, Suite, SuiteRun
from bench.testbed import Testbed
from fleet.compositions.api import SYNTHESIZER
from fleet.compositions.options import Options
from fleet.compositions.runners.pod.warm_pool import KEEP_WARM
from fleet.errors import UserError
from fleet.kube.kinds import NAMESPACE, Kind, Obj
from fleet.local.node.registration import NODE

_MODES = {
    "cold": "a Pod for each",
    "warm": "warm Pods with their start",
    "started": "warm Pods, once started",
}
_TENANTS = 20
_ACCOUNT = Kind("", "v1", "ServiceAccount", "serviceaccounts")


class Cost(NamedTuple):
    """But for the rate and the latency, for each composition."""

    rate: float
    latency: float
    pods: float
    writes: float
    node_cpu: float
    server_cpu: float
    cpu: float


_FIGURES = (
    ("rate", "rate", "compositions/s", 1),
    ("latency", "one alone, creation to Ready", "ms", 1000),
    ("pods", "Pods", "per composition", 1),
    ("writes", "writes, the node's included", "per composition", 1),
    ("node_cpu", "CPU, node and containers", "ms per composition", 1000),
    ("server_cpu", "CPU, API server", "ms per composition", 1000),
    ("cpu", "CPU, Fleet", "ms per composition", 1000),
)


def measure(run: SuiteRun, *, compositions: int, alone: int) -> None:
    if sys.platform != "linux":
        raise UserError("this suite needs Linux, for the stand-in node")
    run.progress("on the stand-in node: real processes, but no scheduler, kubelet, runtime or image pull")
    rounds = [
        uvloop.run(_costs(run, compositions, alone)) for _ in run.rounds(f"{compositions} compositions")
    ]
    for field, name, unit, scale in _FIGURES:
        for mode, words in _MODES.items():
            samples = [scale * getattr(costs[mode], field) for costs in rounds]
            run.record(f"{mode}_{field}", f"{name}, {words}", samples, unit)
    for id, mode in (("gain", "warm"), ("started_gain", "started")):
        gains = [costs[mode].rate / costs["cold"].rate for costs in rounds]
        run.record(
            id, f"{_MODES[mode]} against a Pod for each, on the stand-in node", gains, "times", at_least=5
        )


async def _costs(run: SuiteRun, count: int, alone: int) -> dict[str, Cost]:
    costs, tenants = {}, min(_TENANTS, count)
    async with (
        with_tenants(run, tenants, workload.synthesizer(runner="exec")) as bed,
        _node(bed) as node,
        bed.fleet("--runtime", "process", "--shards", "1") as fleet,
    ):
        await node.during(_registered(bed), START_SECONDS)
        for mode in _MODES:
            annotations = {KEEP_WARM: None if mode == "cold" else "5m"}
            await bed.client.patch(SYNTHESIZER, "", workload.NAME, {"metadata": {"annotations": annotations}})
            wanted = [workload.composition(n, tenants, mode, bound=False) for n in range(count + alone)]
            costs[mode] = await _cost(run, bed, fleet, node, wanted[:count], wanted[count:])
        await check_converged(run, bed)
    run.check(costs["cold"].pods >= 1, "each synthesis had a Pod of its own")
    most = Options.concurrency_limit
    started = round((costs["warm"].pods + costs["started"].pods) * count)
    run.check(started <= most, f"at most {most} warm Pods ran all syntheses")
    return costs


async def _cost(
    run: SuiteRun,
    bed: Testbed,
    fleet: MeasuredProgram,
    node: MeasuredProgram,
    together: Sequence[Obj],
    alone: Sequence[Obj],
) -> Cost:
    async def totals() -> list[float]:
        """Each Pod has one Secret, and nothing else writes any."""
        writes = await bed.writes()
        return [writes["secrets"], writes.total(), node.cpu(), await bed.server_cpu(), fleet.cpu()]

    count, before = len(together), await totals()
    seconds = await converge(run, bed, fleet, together)
    pods, writes, *cpu = ((end - start) / count for start, end in zip(before, await totals(), strict=True))
    latency = median([await converge(run, bed, fleet, [each]) for each in alone])
    return Cost(count / seconds, latency, pods, writes - 1, *cpu)


@asynccontextmanager
async def _node(bed: Testbed) -> AsyncIterator[MeasuredProgram]:
    """Without a controller manager, nothing else makes the account that Pods need."""
    await bed.client.apply(NAMESPACE, workload.namespace(workload.NAME))
    metadata = {"namespace": workload.NAME, "name": "default"}
    await bed.client.apply(_ACCOUNT, {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata})
    command = sys.executable, "-m", "fleet", "node", "--name", workload.NAME
    async with running(
        command, bed.folder / "node.log", {"KUBECONFIG": bed.cluster.kubeconfig or ""}
    ) as node:
        yield node


async def _registered(bed: Testbed) -> None:
    while not await bed.client.find(NODE, "", workload.NAME):
        await asyncio.sleep(0.05)


SUITE = Suite(
    "Syntheses in a Pod each and in warm Pods, on the stand-in node.",
    measure,
    sizes={
        "compositions": Size(
            "How many compositions to create at once, for each of the three runs.", 200, quick=2
        ),
        "alone": Size("How many more to create one by one.", 5, quick=1),
    },
)
