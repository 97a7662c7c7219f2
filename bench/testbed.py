"""A fresh control plane to measure on, and the shipped `fleet run` against it."""

import asyncio
import tempfile
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import psutil
from prometheus_client.parser import text_string_to_metric_families

from bench.subject import Subject, cpu_seconds, running_fleet
from fleet.kube.client import Client, connect
from fleet.kube.install import apply_all
from fleet.kube.kinds import Obj
from fleet.local import ControlPlane

T = TypeVar("T")

_WRITES = ("POST", "PUT", "PATCH", "APPLY", "DELETE")


@dataclass(frozen=True)
class Testbed:
    plane: ControlPlane
    client: Client
    folder: Path

    def fleet(self, *flags: str) -> AbstractAsyncContextManager[Subject]:
        """Runs `fleet run` with these flags. It is ready on entry."""
        return running_fleet(self.plane.kubeconfig, self.folder / "fleet.log", flags)

    def server_cpu(self) -> float:
        """The CPU seconds of the API server and etcd so far."""
        return cpu_seconds(map(psutil.Process, self.plane.pids))

    async def writes(self) -> Counter[str]:
        """The server's own count of write requests so far, failed ones included, by resource."""
        lines = (await self.client.read("/metrics")).decode().splitlines()
        wanted = "\n".join(line for line in lines if line.startswith("apiserver_request_total"))
        counts: Counter[str] = Counter()
        for family in text_string_to_metric_families(wanted):
            for sample in family.samples:
                if sample.labels["verb"] in _WRITES and not sample.labels["dry_run"]:
                    counts[sample.labels["resource"]] += int(sample.value)
        return counts


@asynccontextmanager
async def testbed(objects: Sequence[Obj] = ()) -> AsyncIterator[Testbed]:
    """With these objects applied. There is no controller manager, whose own work would only be noise."""
    with (
        tempfile.TemporaryDirectory(prefix="fleet-bench-") as folder,
        ControlPlane(Path(folder, "plane"), controller_manager=False) as plane,
    ):
        async with connect(plane.cluster) as client:
            await apply_all(client, list(objects))
            yield Testbed(plane, client, Path(folder))


async def for_each(items: Iterable[T], step: Callable[[T], Awaitable[object]], concurrency: int = 16) -> None:
    shared = iter(items)

    async def lane() -> None:
        for item in shared:
            await step(item)

    await asyncio.gather(*(lane() for _ in range(concurrency)))
