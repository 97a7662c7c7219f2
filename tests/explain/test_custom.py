"""Kinds that a controller on the public API reconciles."""

import asyncio
import json

import pytest

from fleet import Controller, Resource
from fleet.compositions.runners.pod.manifest import POD
from fleet.rivven import controller
from support.fleet import fleet
from support.node import hollow_node, service_account
from support.waiting import eventually

RIVVEN = "rivven.hupe1980.github.io/v1alpha1"


class Lamp(Resource, api_version="explain.test/v1"):
    pass


async def fail(*_):
    raise ValueError("the bulb is gone")


@pytest.fixture
def cluster(cluster):
    cluster.run(controller, Controller(Lamp, fail), strict=False)
    return cluster


async def causes(cluster, subject):
    """All but the first, which is that no `fleet run` is behind the test's controller."""
    flags = ("-n", cluster.namespace, "-o", "json", "--kubeconfig", cluster.kubeconfig)
    result = await asyncio.to_thread(fleet, "explain", subject, *flags)
    return json.loads(result.stdout)["causes"][1:]


async def says(cluster, subject, cause, text):
    async def named():
        found = await causes(cluster, subject)
        return [each for each in found if each["cause"] == cause and text in each["message"]]

    return (await eventually(named))[0]


async def test_a_rivven_cluster_is_followed_down_to_its_pod(cluster, client):
    await service_account(client, cluster.namespace)
    for name, replicas in (("events", 2), ("wrong", 0)):
        spec = {"replicas": replicas}
        cluster.apply(
            {"apiVersion": RIVVEN, "kind": "RivvenCluster", "metadata": {"name": name}, "spec": spec}
        )

    async def has_reported():
        pod = await client.find(POD, cluster.namespace, "rivven-events-1")
        return pod and pod["status"].get("conditions")

    async with hollow_node(client, cluster.namespace, lambda pod: pod["metadata"]["name"].endswith("-0")):
        await eventually(has_reported)
        found = await says(
            cluster, "rivvencluster/events", "Workload", "rivven-events has 1 of 2 replicas ready"
        )
    assert "Pod rivven-events-1 is not ready" in found["because"][0]["message"]
    await says(cluster, "rivvencluster/wrong", "Condition", "replicas must be from 1 to 100")


async def test_an_error_that_is_only_in_an_event_is_shown(cluster):
    cluster.apply({"apiVersion": "explain.test/v1", "kind": "Lamp", "metadata": {"name": "limiter"}})
    await says(cluster, "lamp/limiter", "Warning", "ReconcileFailed: ValueError at test_custom.py")
