"""Roots that change hands between two engines, on the real API server."""

import time

import pytest

from fleet.compositions.api import COMPOSITION, FINALIZER
from fleet.compositions.context import SYNTHESES
from fleet.compositions.crds import definitions
from fleet.engine import partitions
from fleet.kube.install import apply_all
from fleet.kube.kinds import NAMESPACE
from support.audit import requests
from support.shard import EVERYTHING, shard, tuned
from support.tenant import Tenant, compositions, config_map
from support.waiting import eventually


@pytest.fixture
async def tenant(plane, client, namespace):
    await apply_all(client, definitions())
    return Tenant(plane, client, namespace)


@pytest.fixture
async def engines(tenant):
    """The first holds the tenant's partition, and the second all others."""
    home = frozenset({partitions.partition_of(tenant.namespace, "")})
    controller = compositions(composition_namespace=tenant.namespace)
    async with (
        shard(tenant.plane.cluster, controller, holding=home) as first,
        shard(tenant.plane.cluster, controller, holding=EVERYTHING - home) as second,
    ):
        yield first, second, home


async def labels(tenant, name):
    objects = [await tenant.get(name, COMPOSITION), await tenant.get(name), *await tenant.slices()]
    return {obj["metadata"].get("labels", {}).get(partitions.LABEL) for obj in objects}


async def labelled(tenant, name, partition):
    async def all_follow():
        assert await labels(tenant, name) == {partitions.label_of(partition)}
        return True

    await eventually(all_follow)


async def test_a_move_writes_nothing_and_the_new_owner_repairs(tenant, engines):
    first, second, home = engines
    await tenant.emit("app", [config_map("app"), config_map("witness")])
    await tenant.reaches("app")
    assert (sum(first.objects), sum(second.objects)) == (1, 0)
    assert first.busy[min(home)] > 0

    await first.drop(home)
    since = time.time()
    await tenant.patch("witness", {"data": {"key": "edited"}})
    await second.gain(home)
    await tenant.shows("witness", {"key": "value"})
    await second.drop(home)

    def writes():
        made = [r for r in requests(tenant.plane, since) if r.namespace == tenant.namespace and r.is_write]
        return [r.name for r in made if r.resource != "events" and "fieldManager=test" not in r.uri]

    assert await eventually(writes) == ["witness"]
    assert (sum(first.objects), sum(second.objects)) == (0, 0)


async def test_a_drop_settles_the_synthesis_in_flight_before_it_returns(tenant, engines):
    first, _, home = engines
    first.settings = tuned(grace_seconds=0.01)
    await tenant.synthesizer("app", command=["sleep", "600"])
    await tenant.composition("app")
    await tenant.reaches("app", "Synthesizing")
    assert first.limiter.limit(SYNTHESES).usage().holders

    await first.drop(home)

    assert "canceled" in (await tenant.get("app", COMPOSITION))["status"]["inFlightSynthesis"]
    assert not first.limiter.limit(SYNTHESES).usage().holders


@pytest.mark.parametrize("wrong", ["junk", None, "another"])
async def test_a_wrong_label_and_a_missing_finalizer_are_put_right(tenant, engines, wrong):
    (home,) = engines[2]
    await tenant.emit("app", [config_map("app")])
    uuid = (await tenant.reaches("app"))["status"]["currentSynthesis"]["uuid"]
    label = partitions.label_of((home + 1) % partitions.COUNT) if wrong == "another" else wrong
    await tenant.patch(
        "app", {"metadata": {"labels": {partitions.LABEL: label}, "finalizers": []}}, COMPOSITION
    )

    await labelled(tenant, "app", home)
    await tenant.patch("app", {"data": {"key": "edited"}})
    await tenant.shows("app", {"key": "value"})
    composition = await tenant.reaches("app")
    assert composition["metadata"]["finalizers"] == [FINALIZER]
    assert composition["status"]["currentSynthesis"]["uuid"] == uuid


async def test_slices_and_resources_follow_when_spread_is_switched_on_and_off(tenant, engines):
    (home,) = engines[2]
    name = next(
        n for n in ("a", "b", "c") if partitions.partition_of(tenant.namespace, n, spread=True) != home
    )
    await tenant.emit(name, [config_map(name)])
    await tenant.reaches(name)
    uid = (await tenant.get(name))["metadata"]["uid"]

    for spread in (True, False):
        patch = {"metadata": {"labels": {partitions.SPREAD_LABEL: "true" if spread else None}}}
        await tenant.client.patch(NAMESPACE, "", tenant.namespace, patch)
        await labelled(tenant, name, partitions.partition_of(tenant.namespace, name, spread=spread))
        await tenant.patch(name, {"data": {"key": "edited"}})
        assert (await tenant.shows(name, {"key": "value"}))["metadata"]["uid"] == uid
