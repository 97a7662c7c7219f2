"""`fleet run` with its default runner, and `fleet node` to run the Pods."""

import os
from functools import partial
from signal import SIGKILL

from fleet.compositions.crds import definitions
from fleet.compositions.runners.pod.manifest import POD, WARM_LABEL
from fleet.kube.client import connect
from fleet.kube.documents import read_objects
from fleet.kube.install import apply_all
from fleet.local.node.registration import NODE
from support.eno_examples import examples_become_ready
from support.fleet import Fleet
from support.node import service_account
from support.processes import alive, with_argument
from support.tenant import Tenant, config_map, gated
from support.tools import path_with_tools
from support.waiting import eventually

RUN = "run --runtime process --shards 1 --synthesis-namespace default --synthesis-timeout 3m"


async def test_examples_run_in_pods_and_a_killed_shard_leaves_none(
    new_plane, upstream, pytestconfig, tmp_path
):
    plane, root = new_plane(), pytestconfig.rootpath
    async with connect(plane.cluster) as client:
        tenant = Tenant(plane, client, "default")
        await apply_all(client, definitions())
        await service_account(client, "default")
        with (
            Fleet(*RUN.split(), kubeconfig=plane.kubeconfig) as fleet,
            Fleet("node", kubeconfig=plane.kubeconfig, env={"PATH": path_with_tools()}, cwd=root) as node,
        ):
            await node.printed("Node fleet-node is ready")
            await fleet.ready()
            await examples_become_ready(tenant, upstream)

            for tool in ("helm", "kustomize"):
                await apply_all(client, read_objects(root / "examples" / tool / "site.yaml"))
            for name in ("shop-site", "blog-page"):
                await tenant.shows(name, {"greeting": "welcome", "theme": "light"})

            gates, orphans = {"slow": tmp_path / "gate", "warm": tmp_path / "other"}, []
            for (name, gate), keep_warm in zip(gates.items(), (None, "1h"), strict=True):
                await tenant.synthesizer(name, command=gated([config_map(name)], gate), keep_warm=keep_warm)
                await tenant.composition(name)
                orphans += await eventually(partial(with_argument, str(gate)))
            os.kill(fleet.status()["shards"][0]["pid"], SIGKILL)
            await eventually(lambda: not alive(orphans))
            for name, gate in gates.items():
                gate.touch()
                await tenant.reaches(name)

            (idle,) = await client.items(POD)
            assert idle["metadata"]["labels"][WARM_LABEL] == tenant.synthesizer_name("warm")
            assert (await fleet.stop(), await node.stop()) == (0, 0)
        assert await client.items(POD) == []
        assert await client.items(NODE) == []
        assert "correct-horse-battery" not in fleet.logs() + node.logs()
