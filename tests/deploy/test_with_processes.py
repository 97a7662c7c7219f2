"""The chart as it installs by default, with the shards in the leader's Pod."""

import pytest

from support.cluster.network import API_SERVER
from support.cluster.scenario import COMPOSITIONS, Scenario

pytestmark = [pytest.mark.asyncio(loop_scope="module"), pytest.mark.timeout(3600)]


async def test_a_fleet_comes_through_an_upgrade_and_the_loss_of_its_leader(cluster):
    tenth, fleet = COMPOSITIONS // 10, Scenario(cluster, {"flags": {"objects-per-shard": COMPOSITIONS // 3}})
    async with fleet.from_the_released_chart():
        await fleet.set(range(tenth), "old")
        await fleet.progress(tenth // 2)
        await fleet.upgrade()
        await fleet.converged()

        await fleet.set(range(tenth // 2, COMPOSITIONS), "new")
        await fleet.until(lambda: fleet.has_shards(2, hosts=1))
        await fleet.progress(tenth)
        assert fleet.applied() < COMPOSITIONS
        await (await fleet.until(fleet.leader)).signal("KILL")
        fleet.say("killed the leader")
        await fleet.progress(tenth)
        fleet.say("it goes on")
        await fleet.converged()
        await fleet.finish([(API_SERVER, 443), ((await fleet.until(fleet.leader)).ip, 8080)])
