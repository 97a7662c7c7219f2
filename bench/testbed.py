"""A cluster to measure on, and the shipped `fleet run` against it."""

import atexit
import shutil
import tempfile
from collections import Counter
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from contextlib import AbstractAsyncContextManager, ExitStack, asynccontextmanager, suppress
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

import psutil

from bench import workload
from bench.program import MeasuredProgram, cpu_seconds, running_fleet, samples
from bench.suite import SuiteRun
from fleet.engine.tasks import fan_out
from fleet.kube.client import Client, connect
from fleet.kube.config import Cluster
from fleet.kube.errors import NotFound
from fleet.kube.install import apply_all
from fleet.kube.kinds import CONFIG_MAP, CRD, LEASE, NAMESPACE, SECRET, Kind, Obj
from fleet.local import ControlPlane

CONCURRENCY = 16
"""Of the requests that set a benchmark up."""

DEPLOYMENT = Kind("apps", "v1", "Deployment", "deployments")
SERVICE = Kind("", "v1", "Service", "services")

_READS = ("get", "list", "watch", "dry-run")
_WRITES = ("POST", "PUT", "PATCH", "APPLY", "DELETE")
_UNCOUNTED = (
    "leases",
    # The API server keeps these for itself.
    *("endpoints", "endpointslices", "servicecidrs", "ipaddresses"),
    # A question about rights, which stores nothing.
    "selfsubjectaccessreviews",
)


@dataclass(frozen=True)
class Testbed:
    cluster: Cluster
    client: Client
    folder: Path
    servers: Sequence[int] = ()
    """The process ids of the API server and etcd, if they are on this machine."""
    scope: Sequence[str] = ()
    """Flags that keep Fleet away from what others have on the cluster."""
    plane: ControlPlane | None = None

    def fleet(self, *flags: str) -> AbstractAsyncContextManager[MeasuredProgram]:
        """Runs `fleet run` with these flags. It is ready on entry."""
        flags = ("--namespace", workload.NAME, *self.scope, *flags)
        return running_fleet(self.cluster, self.folder / "fleet.log", flags)

    async def create(self, kind: Kind, objects: Iterable[Obj]) -> None:
        await fan_out(partial(self.client.create, kind), iter(objects), CONCURRENCY)

    async def add_tenants(self, count: int) -> None:
        namespaces = map(workload.namespace, map(workload.tenant, range(count)))
        await fan_out(partial(self.client.apply, NAMESPACE), namespaces, CONCURRENCY)

    async def server_cpu(self) -> float:
        """The CPU seconds of the API server so far, and of etcd if it is on this machine."""
        if self.servers:
            return cpu_seconds(map(psutil.Process, self.servers))
        text = (await self.client.read("/metrics")).decode()
        return sum(sample.value for sample in samples(text, "process_cpu_seconds_total"))

    async def writes(self, fleet: MeasuredProgram | None = None, *, but: Sequence[str] = ()) -> Counter[str]:
        """The write requests so far, failed ones included, by resource. Those for Leases are left out.

        The server counts them. Where it serves others too, they are the fleet's own count.
        `but` has verbs to leave out, as either of them spells those.
        """
        counts: Counter[str] = Counter()
        if fleet and not self.servers:
            for sample in await fleet.metric("fleet_api_requests_total"):
                if sample.labels["verb"] not in (*_READS, *but) and sample.labels["kind"]:
                    counts[f"{sample.labels['kind'].lower()}s"] += int(sample.value)
        else:
            for sample in samples((await self.client.read("/metrics")).decode(), "apiserver_request_total"):
                if sample.labels["verb"] in set(_WRITES).difference(but) and not sample.labels["dry_run"]:
                    counts[sample.labels["resource"]] += int(sample.value)
        return Counter({resource: n for resource, n in counts.items() if resource not in _UNCOUNTED})


@asynccontextmanager
async def testbed(
    run: SuiteRun, objects: Sequence[Obj] = (), *, load: Path | None = None, save: Path | None = None
) -> AsyncIterator[Testbed]:
    """A control plane with these objects. Its data can be loaded first, and saved at the end.

    There is no controller manager, whose own work would only be noise. Quick runs take turns on one control
    plane, since starting one would be most of each.
    """
    with tempfile.TemporaryDirectory(prefix="fleet-bench-") as folder:
        data = Path(folder, "plane", "etcd")
        if load:
            shutil.copytree(load, data)
        with ExitStack() as stack:
            plane = _shared_plane() if run.quick else _start_plane(stack, data.parent)
            async with connect(plane.cluster) as client:
                if run.quick:
                    await _clear(client)
                await apply_all(client, list(objects))
                yield Testbed(plane.cluster, client, Path(folder), plane.pids, plane=plane)
        if save and not save.exists():
            shutil.move(data, save)


def _start_plane(stack: ExitStack, folder: Path, beside: ControlPlane | None = None) -> ControlPlane:
    return stack.enter_context(ControlPlane(folder, controller_manager=False, beside=beside))


@cache
def _shared_plane() -> ControlPlane:
    stack = ExitStack()
    atexit.register(stack.close)
    return _start_plane(stack, Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="fleet-bench-"))))


@asynccontextmanager
async def target_plane(
    run: SuiteRun, bed: Testbed, number: int
) -> AsyncIterator[tuple[ControlPlane, Client]]:
    """One more API server on the testbed's etcd. Quick runs take turns on it."""
    with ExitStack() as stack:
        folder = bed.folder / f"target-{number}"
        plane = _shared_target(number) if run.quick else _start_plane(stack, folder, bed.plane)
        async with connect(plane.cluster) as client:
            await purge(client, CONFIG_MAP, lambda namespace: namespace.startswith(workload.NAME))
            yield plane, client


@cache
def _shared_target(number: int) -> ControlPlane:
    hub, stack = _shared_plane(), ExitStack()
    atexit.register(stack.close)
    return _start_plane(stack, hub.directory / f"target-{number}", hub)


async def _clear(client: Client) -> None:
    """Deletes what earlier runs made, but for namespaces and CRDs."""
    specs = [crd["spec"] for crd in await client.items(CRD)]
    custom = [
        Kind(
            s["group"],
            s["versions"][0]["name"],
            s["names"]["kind"],
            s["names"]["plural"],
            s["scope"] != "Cluster",
        )
        for s in specs
    ]
    for kind in (*custom, CONFIG_MAP, SECRET, SERVICE, DEPLOYMENT, LEASE):
        await purge(client, kind, lambda namespace: not namespace or namespace.startswith(workload.NAME))


async def purge(client: Client, kind: Kind, within: Callable[[str], bool]) -> None:
    """Deletes the objects in those namespaces. No fleet runs that would remove their finalizers."""

    async def delete(meta: Obj) -> None:
        if within(namespace := meta.get("namespace", "")):
            with suppress(NotFound):
                if meta.get("finalizers"):
                    await client.patch(kind, namespace, meta["name"], {"metadata": {"finalizers": None}})
                await client.delete(kind, namespace, meta["name"])

    found = await client.items(kind, metadata_only=True)
    await fan_out(delete, (obj["metadata"] for obj in found), CONCURRENCY)
