"""The stand-in node that only reports."""

import pytest

from fleet.compositions.runners.pod.manifest import LABEL, POD
from fleet.engine.health import Health, health_of
from fleet.kube.kinds import PERSISTENT_VOLUME, VOLUME_CLAIM, Kind
from fleet.local.node import HollowNode, running
from fleet.local.node.registration import NODE, register
from fleet.local.node.simulation import SIMULATE, next_status, volume_for
from support.jobs import JOB
from support.node import service_account
from support.waiting import eventually

DEPLOYMENT, STATEFUL_SET, DAEMON_SET = (
    Kind("apps", "v1", kind, f"{kind.lower()}s") for kind in ("Deployment", "StatefulSet", "DaemonSet")
)
CONTAINERS = {"containers": [{"name": "main", "image": "any"}]}
CLAIM = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}


@pytest.mark.parametrize(
    ("fault", "policy", "phase", "health"),
    [
        ("", "Always", "Running", Health.HEALTHY),
        ("", "OnFailure", "Succeeded", Health.HEALTHY),
        ("hang", "Never", "Running", Health.PROGRESSING),
        ("crash", "Always", "Running", Health.DEGRADED),
        ("crash", "Never", "Failed", Health.DEGRADED),
        ("image-pull", "Always", "Pending", Health.DEGRADED),
        ("unschedulable", "Always", "Pending", Health.DEGRADED),
        ("misspelt", "Always", "Pending", Health.PROGRESSING),
    ],
)
def test_a_pod_is_reported_once(fault, policy, phase, health):
    spec = CONTAINERS | {"restartPolicy": policy}
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {}, "spec": spec, "status": {"phase": "Pending"}}
    pod["status"] = next_status(pod, fault, "2030-01-01T00:00:00Z")
    assert (pod["status"]["phase"], health_of(pod).health) == (phase, health)
    assert next_status(pod, fault, "2030-01-01T00:00:09Z") is None


@pytest.mark.parametrize(
    ("volume", "provisioned"),
    [
        ({"storageClassName": "fast"}, False),
        ({"storageClassName": "slow"}, True),
        ({"claimRef": {"namespace": "a", "name": "data"}}, False),
        ({"storageClassName": "fast", "claimRef": {"namespace": "a", "name": "data", "uid": "old"}}, True),
    ],
)
def test_a_claim_is_left_to_a_volume_that_is_meant_for_it(volume, provisioned):
    metadata = {"namespace": "a", "name": "data", "uid": "new"}
    claim = {"metadata": metadata, "spec": CLAIM | {"storageClassName": "fast"}}
    assert bool(volume_for(claim, [{"spec": volume}])) == provisioned


async def test_workloads_become_healthy_unless_they_ask_to_fail(client, namespace):
    async def create(kind, name, spec, **metadata):
        metadata |= {"name": name, "namespace": namespace}
        await client.create(
            kind, {"apiVersion": kind.api_version, "kind": kind.kind, "metadata": metadata, "spec": spec}
        )

    def workload(name, fault="", policy="Always"):
        metadata = {"labels": {"app": name}, "annotations": {SIMULATE: fault}}
        spec = {"template": {"metadata": metadata, "spec": CONTAINERS | {"restartPolicy": policy}}}
        return spec | ({"selector": {"matchLabels": {"app": name}}} if policy == "Always" else {})

    async def becomes(health, kind, name):
        async def check():
            found = await client.get(kind, namespace, name)
            assert health_of(found).health is health, found["status"]
            assert found["status"].get("desiredNumberScheduled") != 0
            return found

        return await eventually(check)

    async def goes(kind, name):
        async def check():
            return not await client.find(kind, namespace, name)

        await eventually(check)

    # Without a class of its own, a claim is bound to any free volume that another test has left.
    claim = CLAIM | {"storageClassName": namespace}
    await service_account(client, namespace)
    await register(client, f"{namespace}-real", runs=f"really={namespace}")
    await create(POD, "synthesis", CONTAINERS, labels={LABEL: "a"})
    await create(POD, "selected", CONTAINERS, labels={"really": namespace})
    await create(POD, "early", CONTAINERS)
    try:
        async with running(HollowNode(client, namespace, namespace=namespace)):
            claims = {"volumeClaimTemplates": [{"metadata": {"name": "data"}, "spec": claim}]}
            await create(POD, "bound", CONTAINERS | {"nodeName": namespace})
            await create(DEPLOYMENT, "web", workload("web"))
            await create(STATEFUL_SET, "db", workload("db") | claims | {"replicas": 2})
            await create(DAEMON_SET, "agent", workload("agent"))
            await create(VOLUME_CLAIM, "spare", claim)
            await create(JOB, "good", workload("good", "", "Never"))
            await create(JOB, "bad", workload("bad", "crash", "Never") | {"backoffLimit": 0})
            await create(JOB, "looping", workload("looping", "crash", "OnFailure"))
            for healthy in (DEPLOYMENT, "web"), (STATEFUL_SET, "db"), (DAEMON_SET, "agent"), (JOB, "good"):
                await becomes(Health.HEALTHY, *healthy)
            for name in ("bad", "looping"):
                await becomes(Health.DEGRADED, JOB, name)
            await becomes(Health.HEALTHY, POD, "early")

            for fault, health in (("crash", Health.PROGRESSING), (None, Health.HEALTHY)):
                await client.patch(POD, namespace, "db-1", {"metadata": {"annotations": {SIMULATE: fault}}})
                await becomes(health, STATEFUL_SET, "db")

            volume = (await becomes(Health.HEALTHY, VOLUME_CLAIM, "spare"))["spec"]["volumeName"]
            await client.delete(VOLUME_CLAIM, namespace, "spare")
            await client.delete(POD, namespace, "bound")
            await goes(PERSISTENT_VOLUME, volume)
            await goes(POD, "bound")
        for name in ("synthesis", "selected"):
            assert (await client.get(POD, namespace, name))["status"]["phase"] == "Pending"
    finally:
        for name in (f"{namespace}-real", namespace):
            await client.delete(NODE, "", name)
