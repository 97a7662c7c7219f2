"""A fleet on the embedded control plane: what `fleet dev` and `fleet demo` have in common."""

import asyncio
from collections.abc import Callable, Coroutine, Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated, Any

from actors.driver import Driver
from fleet.cli.flags import flag
from fleet.cli.run_flags import RunFlags
from fleet.cli.serving import drive, to_the_end
from fleet.compositions.clusters.registration import registration
from fleet.kube.client import connect
from fleet.kube.config import Cluster
from fleet.kube.install import apply_all
from fleet.kube.kinds import NAMESPACE, Obj
from fleet.local import ControlPlane
from fleet.local.node import HollowNode
from fleet.local.pki import write_private

DEFAULTS = {"runner": "exec", "rollout_cooldown": "0", "listen": "127.0.0.1:0"}

BinariesFlag = Annotated[
    Path | None, flag("Control plane", "Take etcd and Kubernetes from here, and fetch nothing.", "DIR")
]

_KUBECONFIG = "pki/admin.kubeconfig"


class LocalFleet:
    def __init__(self, directory: Path, binaries: Path | None, flags: RunFlags, clusters: int = 0) -> None:
        """Checks the flags, and then fetches the programs if need be."""
        self.settings = flags.settings(Cluster(str(directory / _KUBECONFIG)).resolved())
        self.plane = ControlPlane(directory, binaries=binaries, kubeconfig=_KUBECONFIG)
        self.kubeconfig = self.plane.directory / "kubeconfig"
        self.targets = [
            ControlPlane(directory / "clusters" / f"cluster-{number}", binaries=binaries, beside=self.plane)
            for number in range(1, clusters + 1)
        ]

    async def run(self, objects: Sequence[Obj], work: Callable[[Driver], Coroutine[Any, Any, None]]) -> None:
        """Start everything, apply `objects`, and do `work`. The servers stop last, after the driver."""
        driver = Driver(self.settings)
        with ExitStack() as servers:
            preparing = asyncio.create_task(driver.prepare())
            try:
                for plane in (self.plane, *self.targets):
                    await to_the_end(asyncio.create_task(asyncio.to_thread(servers.enter_context, plane)))
                await self._install(objects)
            except BaseException:
                # Run after it was stopped, the driver only takes down what it has prepared.
                driver.stop()
                await drive(driver)
                raise
            finally:
                preparing.cancel()
            nodes = map(_stand_in, (self.plane, *self.targets))
            await drive(driver, work(driver), self._watch_servers(), *nodes)

    async def _install(self, objects: Sequence[Obj]) -> None:
        async with connect(self.settings.cluster) as client:
            await apply_all(client, [crd for each in self.settings.controllers for crd in each.crds()])
            # Only now, so that a script can wait for this file and then use the CRDs.
            write_private(self.kubeconfig, self.plane.kubeconfig.read_bytes())
            await apply_all(client, [*self._registrations(), *objects])

    def _registrations(self) -> Iterator[Obj]:
        namespace = self.settings.namespace
        if self.targets:
            yield {"apiVersion": "v1", "kind": NAMESPACE.kind, "metadata": {"name": namespace}}
        for plane in self.targets:
            labels = {"ring": "canary" if plane is self.targets[0] else "stable"}
            yield from registration(
                plane.directory.name, namespace, plane.kubeconfig.read_bytes(), labels, {"tenants": {}}
            )

    async def _watch_servers(self) -> None:
        """A target's servers may be killed, to see what Fleet makes of that."""
        while True:
            self.plane.check()
            await asyncio.sleep(1)


async def _stand_in(plane: ControlPlane) -> None:
    async with connect(plane.cluster) as client:
        await HollowNode(client, "fleet-hollow").run()
