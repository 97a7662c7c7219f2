"""What bystanders wait for while many other tenants are stuck. A part of the `fairness` suite."""

import asyncio
import json
from collections.abc import Awaitable, Callable
from itertools import count, cycle
from pathlib import Path
from time import monotonic
from typing import NamedTuple

from bench import workload
from bench.operator_fleet import Kit
from bench.population import converge, create_inputs, fleet_flags, is_ready, patience, with_tenants
from bench.program import MeasuredProgram
from bench.relay import relaying
from bench.suite import SuiteRun
from bench.testbed import CONCURRENCY, SERVICE, Testbed
from bench.webhook import hanging_webhook
from fleet.compositions.api import COMPOSITION, SYNTHESIZER
from fleet.custom.model import crd_of
from fleet.engine.tasks import fan_out
from fleet.kube.install import apply_all
from fleet.kube.kinds import CONFIG_MAP, Obj

CAUSES = {
    "synthesizer": "a hanging Synthesizer",
    "webhook": "a hanging webhook",
    "remote": "a frozen remote cluster",
}
KIT = Kit.__declared__.kind
PAUSE_SECONDS = 0.5
BYSTANDERS = 60
"""They take turns, since a resource that is repaired again and again counts as fought over."""

_values = (f"value-{number}" for number in count())


class Waits(NamedTuple):
    """The longest, in seconds."""

    repair: float
    change: float


async def waits(run: SuiteRun, stuck: int, shards: int, seconds: int) -> dict[str, Waits]:
    total = stuck + min(BYSTANDERS, 4 * seconds + 2)
    flags = fleet_flags(run, shards)
    async with with_tenants(run, total, workload.synthesizer(inputs=True)) as bed:
        scene, found = _Scene(run, bed, stuck, total, seconds), {}
        bystanders = [workload.composition(index, total) for index in range(stuck, total)]
        await create_inputs(bed, bystanders)
        async with bed.fleet(*flags) as fleet:
            await converge(run, bed, fleet, bystanders)
            found["synthesizer"] = await scene.play(fleet, "hangs", ["sleep", "600"])
            async with hanging_webhook(bed.client, bed.folder, SERVICE, scene.stuck) as webhook:
                found["webhook"] = await scene.play(fleet, "web", _serving("web"))
                await fleet.during(_until(lambda: bool(webhook.namespaces)), patience(stuck))
        await apply_all(bed.client, [crd_of(Kit)])
        async with relaying(Path(bed.cluster.kubeconfig or ""), bed.folder) as relay:
            flags += ("--controllers", "compositions,bench.operator_fleet:controller")
            async with bed.fleet(*flags, "--remote-kubeconfig", str(relay.kubeconfig)) as fleet:
                await fleet.during(fan_out(scene.kit, iter(scene.bystanders), CONCURRENCY), patience(total))
                await fleet.rest()
                relay.frozen = True
                found["remote"] = await scene.play(fleet, "far", _serving("far"), kits=True)
                relay.frozen = False
                relay.cut()
    return found


class _Scene:
    def __init__(self, run: SuiteRun, bed: Testbed, stuck: int, total: int, seconds: int) -> None:
        self.stuck = [workload.tenant(index) for index in range(stuck)]
        self.bystanders = [workload.tenant(index) for index in range(stuck, total)]
        self._run, self._client, self._seconds = run, bed.client, seconds
        self._turns = cycle(self.bystanders)

    async def play(
        self, fleet: MeasuredProgram, name: str, command: list[str], *, kits: bool = False
    ) -> Waits:
        """Gives the stuck tenants a synthesizer with that command, and times the bystanders from then on."""
        self._run.progress(f"{len(self.stuck)} tenants get the synthesizer {name!r}")
        synthesizer = workload.synthesizer() | {"spec": {"image": "none", "command": command}}
        await self._client.create(SYNTHESIZER, synthesizer | {"metadata": {"name": name}})
        head, spec = workload.composition(0, 1), {"synthesizer": {"name": name}}
        await fan_out(
            lambda composition: self._client.apply(COMPOSITION, composition, manager="bench"),
            (head | {"metadata": {"namespace": each, "name": "stuck"}, "spec": spec} for each in self.stuck),
            CONCURRENCY,
        )
        turns = self._take_turns(self.kit, "kit-1") if kits else self._take_turns(self._compose, "app-0-1")
        found = await fleet.during(turns, self._seconds + patience(len(self.stuck)))
        stuck = await self._client.items(COMPOSITION, fields="metadata.name=stuck")
        self._run.check(not any(map(_is_served, stuck)), "the stuck tenants stay stuck")
        return found

    async def _compose(self, namespace: str) -> None:
        """Changes a composition's input."""
        value = next(_values)
        await self._client.patch(CONFIG_MAP, namespace, f"app-0-{workload.INPUT}", {"data": {"value": value}})
        await self._shows(namespace, "app-0-0", "value", value)

    async def kit(self, namespace: str) -> None:
        """Changes the root of a controller that does not need the remote cluster."""
        value, metadata = next(_values), {"namespace": namespace, "name": "kit"}
        kit = {
            "apiVersion": KIT.api_version,
            "kind": KIT.kind,
            "metadata": metadata,
            "spec": {"level": value},
        }
        await self._client.apply(KIT, kit, manager="bench")
        await self._shows(namespace, "kit-2", "level", value)

    async def _take_turns(self, change: Callable[[str], Awaitable[None]], resource: str) -> Waits:
        end, found = monotonic() + self._seconds, list[tuple[float, float]]()
        while not found or monotonic() < end:
            await asyncio.sleep(PAUSE_SECONDS if found else 0)
            repairing, changing = self._repair(next(self._turns), resource), change(next(self._turns))
            found.append(await asyncio.gather(_timed(repairing), _timed(changing)))
        return Waits(*map(max, zip(*found, strict=True)))

    async def _repair(self, namespace: str, name: str) -> None:
        level = (await self._client.get(CONFIG_MAP, namespace, name))["data"]["level"]
        await self._client.patch(CONFIG_MAP, namespace, name, {"data": {"level": "edited"}}, manager="bench")
        await self._shows(namespace, name, "level", level)

    async def _shows(self, namespace: str, name: str, field: str, value: str) -> None:
        while (await self._client.find(CONFIG_MAP, namespace, name) or {}).get("data", {}).get(
            field
        ) != value:
            await asyncio.sleep(0.02)


def _serving(name: str) -> list[str]:
    service = {
        "apiVersion": "v1",
        "kind": "Service",
        "metadata": {"name": name},
        "spec": {"clusterIP": "None"},
    }
    return [
        "echo",
        json.dumps({"apiVersion": "config.kubernetes.io/v1", "kind": "ResourceList", "items": [service]}),
    ]


def _is_served(composition: Obj) -> bool:
    current = composition.get("status", {}).get("currentSynthesis", {})
    latest = current.get("observedCompositionGeneration") == composition["metadata"]["generation"]
    return latest and is_ready(composition)


async def _timed(work: Awaitable[None]) -> float:
    start = monotonic()
    await work
    return monotonic() - start


async def _until(condition: Callable[[], bool]) -> None:
    while not condition():
        await asyncio.sleep(0.02)
