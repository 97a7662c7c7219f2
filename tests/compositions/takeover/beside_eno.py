"""From the real Eno to Fleet and back, with changes and deletions after each step. It is no part of CI.

In a checkout of Azure/eno, `go build -o bin/ ./cmd/...`. Then here:

    ENO_CHECKOUT=PATH pytest tests/compositions/takeover/beside_eno.py
"""

import asyncio
import os
import subprocess
from contextlib import ExitStack, asynccontextmanager, suppress
from pathlib import Path

from fleet.compositions.api import COMPOSITION, SLICE
from fleet.compositions.preflight.eno import look_for_eno
from fleet.compositions.runners.pod.manifest import POD
from fleet.kube.client import connect
from fleet.kube.documents import read_objects
from fleet.kube.errors import NotFound
from fleet.kube.install import apply_all
from fleet.kube.kinds import SECRET
from support.eno import secret
from support.fleet import environment, fleet
from support.tenant import Tenant, config_map
from support.waiting import eventually

NO_SERVERS = ("--metrics-addr=0", "--health-probe-addr=0")


@asynccontextmanager
async def real_eno(tenant, checkout, folder):
    """Its two programs, and a stand-in node that runs the executor of each synthesizer Pod."""
    env, executor = environment({"KUBECONFIG": tenant.plane.kubeconfig}), folder / "executor"
    if not executor.exists():
        executor.symlink_to(checkout / "bin/eno-controller")

    async def node():
        while True:
            for pod in await tenant.client.items(POD, fields="status.phase=Pending"):
                variables = {each["name"]: each["value"] for each in pod["spec"]["containers"][0]["env"]}
                await asyncio.to_thread(subprocess.run, executor, env=env | variables, capture_output=True)
                with suppress(NotFound):  # Eno deletes it once the output is stored.
                    ended = {"status": {"phase": "Succeeded"}}
                    await tenant.patch(pod["metadata"]["name"], ended, POD, subresource="status")
            await asyncio.sleep(0.2)

    flags = ("--synthesizer-pod-namespace=default", "--executor-image=eno", "--rollout-cooldown=10ms")
    with ExitStack() as stack:
        for name, *arguments in (("eno-controller", *flags), ("eno-reconciler",)):
            log = stack.enter_context((folder / f"{name}.log").open("a"))
            command = [checkout / "bin" / name, *arguments, *NO_SERVERS]
            stack.callback(
                stack.enter_context(subprocess.Popen(command, env=env, stdout=log, stderr=log)).kill
            )
        running = asyncio.create_task(node())
        try:
            yield
        finally:
            running.cancel()


async def test_to_fleet_and_back(new_plane, tmp_path):
    assert "ENO_CHECKOUT" in os.environ, __doc__
    checkout, plane = Path(os.environ["ENO_CHECKOUT"]), new_plane()
    names = {"kept", "eno-first", "fleet", "eno-again"}

    async def publish(version, *of):
        for name in of:
            items = [
                config_map(name, {"version": version}, namespace="default"),
                config_map(f"{name}-{version}", namespace="default"),
                secret(name, key=version),
            ]
            items[-1]["metadata"]["namespace"] = "default"
            await tenant.synthesizer(name, items)

    async def change_and_delete(old, new, doomed):
        await publish(new, *names)
        for name in names:
            await tenant.shows(name, {"version": new})
            await tenant.gone(f"{name}-{old}")
            await tenant.reaches(name)
        names.remove(doomed)
        await delete(doomed)

    async def delete(name):
        await tenant.delete(name)
        await tenant.gone(name, COMPOSITION)
        assert (await tenant.get(name), await tenant.get(name, SECRET)) == (None, None)

    async def no_slices():
        return not await client.items(SLICE)

    async with connect(plane.cluster) as client:
        tenant = Tenant(plane, client, "default")
        crds = read_objects(checkout / "api/v1/config/crd")
        await apply_all(client, crds)
        async with real_eno(tenant, checkout, tmp_path):
            await publish("1", *names)
            for name in names:
                await tenant.composition(name)
            for name in names:
                await tenant.reaches(name)
            uid = (await tenant.get("kept"))["metadata"]["uid"]
            await change_and_delete("1", "2", "eno-first")
        await client.request("DELETE", POD.path("default"))
        assert (await look_for_eno(client)).running is False

        async with tenant.shard():
            await change_and_delete("2", "3", "fleet")
            await publish("3", "born")
            await tenant.composition("born")
            await tenant.reaches("born")
            names.add("born")
            for name in names:  # The same output, so that two syntheses share their slices.
                await tenant.composition(name, synthesisEnv=[{"name": "UNUSED", "value": "1"}])
                status = (await tenant.reaches(name))["status"]
                assert (
                    status["currentSynthesis"]["resourceSlices"]
                    == status["previousSynthesis"]["resourceSlices"]
                )
        released = await asyncio.to_thread(fleet, "release", "--for-eno", "--kubeconfig", plane.kubeconfig)
        assert released.returncode == 0, released.stdout + released.stderr

        async with real_eno(tenant, checkout, tmp_path):
            names.remove("eno-again")
            await delete("eno-again")  # Its slices are as Fleet left them.
            assert (await tenant.get("kept"))["metadata"]["uid"] == uid
            await change_and_delete("3", "4", "kept")
            await delete("born")
            await eventually(no_slices)
