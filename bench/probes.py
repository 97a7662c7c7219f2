"""Small changes to a settled fleet, timed until a watch sees their effect."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from itertools import count
from time import monotonic

import numpy as np

from bench import workload
from bench.testbed import Testbed
from fleet.engine.informer import Informer, Name, Source, name_of
from fleet.kube.client import Client
from fleet.kube.kinds import CONFIG_MAP

PROBED = "app-0"
"""The first composition of each tenant."""

_values = (f"value-{number}" for number in count())


class Probes:
    def __init__(self, bed: Testbed, target: Client | None = None) -> None:
        """`target` has the resources, if the testbed's own cluster does not."""
        self._client, self._target = bed.client, target or bed.client
        self.writes: list[float] = []
        """The seconds that each of the probes' own writes took."""
        self._expected: dict[tuple[Name, str], asyncio.Future[float]] = {}
        self.cache: Informer[tuple[Name, str]] = Informer(
            self._target,
            CONFIG_MAP,
            lambda obj, _: (name_of(obj), obj["data"]["value"]),
            self._observe,
            labels=f"{workload.LABEL}={PROBED}",
        )

    async def change_input(self, tenant: int) -> float:
        """Seconds from sending the change until the resource shows it."""
        namespace, value = workload.tenant(tenant), next(_values)
        start, shown = monotonic(), self._expect(name_of(workload.resources(namespace, PROBED)[0]), value)
        await self._set(self._client, name_of(workload.input_of(namespace, PROBED)), value)
        return await shown - start

    async def drift(self, tenant: int) -> asyncio.Future[float]:
        """Edits a resource. The future gets the time at which it was seen repaired."""
        resource = workload.resources(workload.tenant(tenant), PROBED)[1]
        repaired = self._expect(name_of(resource), resource["data"]["value"])
        await self._set(self._target, name_of(resource), next(_values))
        return repaired

    async def repair(self, tenant: int) -> float:
        start = monotonic()
        return await (await self.drift(tenant)) - start

    async def _set(self, client: Client, name: Name, value: str) -> None:
        start = monotonic()
        await client.patch(CONFIG_MAP, *name, {"data": {"value": value}}, manager="bench")
        self.writes.append(monotonic() - start)

    def _expect(self, name: Name, value: str) -> asyncio.Future[float]:
        return self._expected.setdefault((name, value), asyncio.get_running_loop().create_future())

    def _observe(self, old: tuple[Name, str] | None, new: tuple[Name, str] | None, source: Source) -> None:
        if new and new != old and (waiting := self._expected.pop(new, None)) and not waiting.done():
            waiting.set_result(monotonic())


@asynccontextmanager
async def probing(bed: Testbed, target: Client | None = None) -> AsyncIterator[Probes]:
    probes = Probes(bed, target)
    watching = asyncio.create_task(probes.cache.run())
    try:
        await probes.cache.synced.wait()
        yield probes
    finally:
        watching.cancel()


def milliseconds(rounds: Sequence[Sequence[float]], percentile: int) -> list[float]:
    return [1000 * float(np.percentile(seconds, percentile)) for seconds in rounds]
