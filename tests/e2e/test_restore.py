"""etcd is restored from a snapshot under a running `fleet run`."""

import pytest

from fleet.compositions.api import COMPOSITION
from fleet.compositions.crds import definitions
from fleet.kube.client import connect
from fleet.kube.install import apply_all
from fleet.kube.kinds import CONFIG_MAP
from support.fleet import Fleet
from support.restoring import restore, snapshot
from support.tenant import Tenant, binding, computing, config_map, ref

ECHO = computing('[config_map(os.environ["COMPOSITION_NAME"] + "-out", inputs["a"]["data"])]')


async def serves(tenant, value):
    await tenant.put(config_map("a", {"v": value}))
    await tenant.shows("kept-out", {"v": value})
    await tenant.reaches("kept")


@pytest.mark.parametrize("runtime", ["process", "ray"])
async def test_the_fleet_converges_on_the_restored_state_and_says_so_once(new_plane, runtime):
    plane = new_plane(controller_manager=False)
    flags = "--runtime", runtime, "--shards", 2, "--runner", "exec"
    async with connect(plane.cluster) as client:
        await apply_all(client, definitions())
        tenant = Tenant(plane, client, "default")
        await tenant.synthesizer("app", command=ECHO, refs=[ref("a")])
        await tenant.composition("kept", "app", bindings=[binding("a")])
        with Fleet("run", *flags, kubeconfig=plane.kubeconfig) as fleet:
            await fleet.ready()
            for count, revisions in enumerate(["behind", "bumped"], 1):
                await serves(tenant, "saved")
                await snapshot(plane)
                await tenant.composition("lost", "app", bindings=[binding("a")])
                await serves(tenant, "lost")
                await tenant.reaches("lost")

                await restore(plane, revisions)
                assert await tenant.get("lost", COMPOSITION) is None
                await tenant.delete("kept-out", CONFIG_MAP)
                await tenant.shows("kept-out", {"v": "saved"})
                await serves(tenant, "new")
                await fleet.ready()
                assert await tenant.get("lost-out") is None
                assert fleet.logs().count("etcd was restored") == count
            assert "Traceback" not in fleet.logs()
