"""A composition from its creation to its deletion, on the real API server."""

import time

from fleet.compositions.api import COMPOSITION
from fleet.kube.kinds import CONFIG_MAP
from support.audit import requests
from support.tenant import config_map
from support.waiting import eventually


async def test_a_composition_is_applied_repaired_changed_and_removed(tenant):
    async with tenant.shard():
        await tenant.emit("app", [config_map("kept", {"v": "1"}), config_map("dropped")])
        await tenant.reaches("app")

        await tenant.patch("kept", {"data": {"v": "edited", "theirs": "x"}})
        await tenant.shows("kept", {"v": "1", "theirs": "x"})
        await tenant.delete("dropped", CONFIG_MAP)
        await tenant.shows("dropped", {"key": "value"})

        await tenant.synthesizer("app", [config_map("kept", {"v": "2"})])
        await tenant.reaches("app")
        assert (await tenant.get("kept"))["data"] == {"v": "2", "theirs": "x"}
        assert await tenant.get("dropped") is None

        await tenant.delete("app")
        await tenant.gone("app", COMPOSITION)
        assert await tenant.get("kept") is None

        async def no_slices():
            return not await tenant.slices()

        await eventually(no_slices)


async def test_a_new_composition_costs_six_writes_more_than_its_resources_and_no_read(tenant):
    async with tenant.shard():
        await tenant.emit("first", [config_map("starts-the-watch")])
        await tenant.reaches("first")
        await tenant.synthesizer("app", [config_map(name) for name in "abc"])
        since = time.time()
        await tenant.composition("app")
        await tenant.reaches("app")

    def ours():
        made = [r for r in requests(tenant.plane, since) if r.namespace == tenant.namespace]
        return [r for r in made if "fieldManager=test" not in r.uri and r.verb not in ("list", "watch")]

    await eventually(lambda: sum(request.is_write for request in ours()) >= 3 + 6)
    assert sum(request.is_write for request in ours()) == 3 + 6
    assert {request.resource for request in ours() if not request.is_write} <= {"compositions"}
