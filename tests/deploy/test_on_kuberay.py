"""The chart on the real KubeRay operator, with Ray's own autoscaler."""

import pytest

from support.cluster.build import KUBERAY
from support.cluster.network import API_SERVER
from support.cluster.scenario import COMPOSITIONS, HOME, Scenario

pytestmark = [pytest.mark.asyncio(loop_scope="module"), pytest.mark.timeout(3600)]

HEAD, WORKER = ({"ray.io/node-type": kind} for kind in ("head", "worker"))


async def test_a_fleet_comes_through_an_upgrade_growth_and_the_loss_of_a_worker_and_the_head(cluster):
    pods, tenth = cluster.kubelet.pods, COMPOSITIONS // 10
    await cluster.kubectl("apply", "--server-side", "--kustomize", KUBERAY / "default")
    await cluster.kubectl("wait", "--for=condition=Available", "--timeout=2m", "deployment/kuberay-operator")
    # Two workers hold four shards, and all the compositions take five.
    flags = {"objects-per-shard": COMPOSITIONS // 6, "max-shards": 5}
    fleet = Scenario(cluster, {"ray": {"enabled": True}, "flags": flags})
    async with fleet.from_the_released_chart():
        await fleet.set(range(tenth), "old")
        await fleet.progress(tenth // 2)
        await fleet.upgrade()
        await fleet.converged()
        assert len(pods(HOME, WORKER)) == 2

        await fleet.set(range(tenth // 2, COMPOSITIONS), "new")
        await fleet.until(lambda: fleet.has_shards(5, hosts=3))
        fleet.say("the autoscaler has added a worker")
        for kind in (WORKER, HEAD):
            await fleet.progress(tenth)
            assert fleet.applied() < COMPOSITIONS
            victim = pods(HOME, kind)[0]
            await victim.signal("KILL")
            fleet.say(f"killed {victim.name}")
            await fleet.progress(tenth)
            fleet.say("it goes on")
        await fleet.converged()
        await fleet.finish([(API_SERVER, 443), (pods(HOME, HEAD)[0].ip, 6379)])
