"""One Pod on the stand-in node: its volumes, its containers and its status."""

import asyncio
import base64
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from fleet.compositions.runners.pod.manifest import POD
from fleet.engine.tasks import fan_out
from fleet.kube.client import Client
from fleet.kube.kinds import SECRET, Obj
from fleet.local.node import sandbox

_LISTS = {"initContainers": "initContainerStatuses", "containers": "containerStatuses"}


def now() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


@dataclass(frozen=True)
class Machine:
    client: Client
    bubblewrap: Path
    folder: Path
    image: Callable[[str], sandbox.Image]


class PodLifecycle:
    def __init__(self, machine: Machine, pod: Obj, folder: Path) -> None:
        self._machine, self._pod, self._folder = machine, pod, folder
        self._namespace, self._name = pod["metadata"]["namespace"], pod["metadata"]["name"]
        self._states: dict[str, Obj] = {}
        self._started = now()
        self._reporting = asyncio.Lock()

    async def run(self) -> None:
        if lacking := _unsupported(self._pod["spec"]):
            return await self._report(
                "Failed", reason="Unsupported", message=f"the stand-in node cannot run a Pod with {lacking}"
            )
        try:
            async with asyncio.timeout(self._pod["spec"].get("activeDeadlineSeconds")):
                await self._make_volumes()
                phase = await self._run_containers()
        except TimeoutError:
            killed = {"terminated": {"exitCode": 137, "reason": "Error"}}
            self._states |= {name: killed for name, state in self._states.items() if "running" in state}
            await self._report("Failed", reason="DeadlineExceeded", message="the Pod outlasted its deadline")
        else:
            await self._report(phase)

    async def _make_volumes(self) -> None:
        for volume in self._pod["spec"].get("volumes", ()):
            folder = self._folder / "volumes" / volume["name"]
            folder.mkdir(parents=True)
            if "secret" in volume:
                name, pause = volume["secret"]["secretName"], 0.02
                while not (secret := await self._machine.client.find(SECRET, self._namespace, name)):
                    await asyncio.sleep(pause := min(2 * pause, 2))
                for key, value in (secret.get("data") or {}).items():
                    (folder / key).write_bytes(base64.b64decode(value))

    async def _run_containers(self) -> str:
        """Returns the phase that the Pod is left in."""
        spec = self._pod["spec"]
        stages = [([container], "Pending") for container in spec.get("initContainers", ())]
        for containers, phase in (*stages, (spec["containers"], "Running")):
            if not self._pull(containers):
                return "Pending"
            self._states |= {container["name"]: {"running": {"startedAt": now()}} for container in containers}
            await self._report(phase)
            await fan_out(self._run_container, iter(containers), len(containers))
            if any(self._states[container["name"]]["terminated"]["exitCode"] for container in containers):
                return "Failed"
        return "Succeeded"

    def _pull(self, containers: list[Obj]) -> bool:
        for container in containers:
            if not (root := self._machine.image(container["image"]).root).is_dir():
                waiting = {"reason": "ErrImagePull", "message": f"{root} is not a folder"}
                self._states[container["name"]] = {"waiting": waiting}
                return False
        return True

    async def _run_container(self, container: Obj) -> None:
        machine, name = self._machine, container["name"]
        image = machine.image(container["image"])
        words = sandbox.arguments(self._pod, container, image, self._folder / "volumes", machine.folder)
        ended = await sandbox.execute(machine.bubblewrap, words, self._folder / f"{name}.log")
        self._states[name] = {"terminated": ended | {"finishedAt": now()}}
        if any("running" in state for state in self._states.values()):
            await self._report("Running")

    async def _report(self, phase: str, **more: str) -> None:
        async with self._reporting:
            status: Obj = {"phase": phase, "startTime": self._started, **more}
            for group, field in _LISTS.items():
                status[field] = [self._status_of(container) for container in self._pod["spec"].get(group, ())]
            patch = {"metadata": {"uid": self._pod["metadata"]["uid"]}, "status": status}
            await self._machine.client.patch(POD, self._namespace, self._name, patch, subresource="status")

    def _status_of(self, container: Obj) -> Obj:
        state = self._states.get(container["name"], {"waiting": {"reason": "PodInitializing"}})
        named = {"name": container["name"], "image": container["image"], "imageID": ""}
        return named | {"state": state, "ready": "running" in state, "restartCount": 0}


def _unsupported(spec: Obj) -> str:
    containers = [container for group in _LISTS for container in spec.get(group, ())]
    faults = {
        "a restartPolicy other than Never": spec["restartPolicy"] != "Never",
        "a volume other than emptyDir and secret (set automountServiceAccountToken: false)": any(
            not volume.keys() & {"emptyDir", "secret"} for volume in spec.get("volumes", ())
        ),
        "a container that has no command": any("command" not in each for each in containers),
        "envFrom or valueFrom": any(
            "envFrom" in each or any("valueFrom" in variable for variable in each.get("env", ()))
            for each in containers
        ),
    }
    return next((fault for fault, holds in faults.items() if holds), "")
