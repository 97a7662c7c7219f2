"""`fleet explain` for what stands for many compositions, and for a resource."""

import json

import pytest

from fleet.compositions.api import COMPOSITION
from fleet.compositions.sets.api import COMPOSITION_SET
from fleet.engine.apply.owner_claims import CLAIM
from fleet.kube.kinds import NAMESPACE
from support.clusters import Clusters
from support.commands import said
from support.guards import ACCOUNT, allow, annotate
from support.health import HEALTH
from support.resources import becomes, deployment, uid
from support.tenant import config_map
from support.waiting import eventually
from support.waves import Waves, program


@pytest.fixture
def explain(tenant):
    async def explain(subject, kubeconfig=tenant.plane.kubeconfig):
        """Without the cause that no `fleet run` is behind the test's shard."""
        flags = "-n", tenant.namespace, "--fleet-namespace", tenant.namespace, "-o", "json"
        report = json.loads(await said(kubeconfig, "explain", subject, *flags))
        return report | {"causes": [each for each in report["causes"] if each["cause"] != "NoFleet"]}

    return explain


def about(report, cause):
    return [each for each in report["causes"] if each["cause"] == cause]


async def test_a_synthesizer_and_a_namespace_tell_of_their_compositions(tenant, explain):
    home = tenant.namespace
    waves = Waves(tenant.client, tenant.synthesizer_name("app"), home, home)
    async with Clusters(tenant, (), ()) as clusters, waves.shard(tenant.plane.cluster):
        await waves.publish(program("v1"), rollout="1")
        await waves.compose("web", BROKEN="v2")
        await waves.all_ready()

        async def can_go_back():
            return (await waves.state("Complete")).last_good

        await eventually(can_go_back)
        report = await explain(f"synthesizer/{waves.name}")
        assert (report["state"], report["compositions"]) == ("Ready", {"Ready": 1})

        await tenant.emit("other", [])
        await tenant.reaches("other")
        await waves.publish(program("v2"), rollout="1")
        halt = (await waves.state("Halted")).halt
        report = await explain(f"synthesizer/{waves.name}")
        assert (report["state"], report["ready"], sum(report["compositions"].values())) == (
            "Halted",
            False,
            1,
        )
        story = report["causes"][0]["message"]
        assert halt in story and f"fleet rollout undo {waves.name}" in story

        await clusters.add("east")
        await clusters.reaches("east", "InvalidCredentials")
        report = await explain(f"cluster/{clusters.name('east')}")
        assert (report["kind"], report["state"]) == ("TargetCluster", "InvalidCredentials")
        assert f"{home}/east" in about(report, "Cluster")[0]["message"]

        await annotate(tenant.client, NAMESPACE, "", home, "audit")
        report = await explain(f"namespace/{home}")
    assert (report["state"], report["compositions"]["Ready"]) == ("NotReady", 1)
    assert [each["cause"] for each in report["causes"]] == ["Paused", "Composition"]
    assert report["causes"][1]["message"].startswith(f"Composition {home}/web is ")


async def test_a_package_and_a_set_tell_of_their_own_errors_and_of_their_members(tenant, packages, explain):
    name, own = packages.name, {"test": packages.name}
    await tenant.patch(tenant.namespace, {"metadata": {"labels": own}}, NAMESPACE)
    members = {"namespaces": {"matchLabels": own}, "template": {"spec": {"synthesizer": {"name": name}}}}
    async with packages.shard():
        await packages.publish({"resources": [config_map("${unclosed")]})
        await packages.reaches("InvalidSpec")
        report = await explain(f"package/{name}")
        assert report["state"] == "InvalidSpec" and "without its }" in report["causes"][0]["message"]

        await packages.publish({"resources": [config_map("sick", None, {HEALTH: "false"})]})
        await packages.reaches()
        await packages.publish(members, COMPOSITION_SET)
        await becomes(tenant, name, names_the_sick, COMPOSITION)
    for kind in ("package", "set"):
        report = await explain(f"{kind}/{name}")
        (member,) = about(report, "Composition")
        assert report["ready"] is False
        assert f"ConfigMap {tenant.namespace}/sick" in str(member["because"])
    await tenant.patch(name, {"metadata": {"finalizers": None}}, COMPOSITION)
    await tenant.delete(name)


def names_the_sick(composition):
    return "/sick" in composition.get("status", {}).get("simplified", {}).get("error", "")


async def test_a_resource_leads_to_its_composition_and_a_copy_of_its_marks_does_not(tenant, explain):
    async with tenant.shard():
        await tenant.emit("app", [config_map("made"), deployment("web", paused=False)])
        await tenant.reaches("app", "Progressing")
    made = await tenant.get("made")
    above = {"apiVersion": "v1", "kind": "ConfigMap", "name": "made", "uid": uid(made), "controller": True}
    await tenant.put(config_map("below", ownerReferences=[above]))
    await tenant.put(config_map("copy", None, {CLAIM: made["metadata"]["annotations"][CLAIM]}))

    owner = {"kind": "Composition", "namespace": tenant.namespace, "name": "app"}
    for subject in ("configmap/made", "configmap/below"):
        report = await explain(subject)
        (cause,) = report["causes"]
        assert (report["owner"], report["ready"]) == (owner, True)
        assert f"Deployment {tenant.namespace}/web" in str(cause["because"])
    report = await explain("deployment/web")
    assert (report["owner"], report["ready"]) == (owner, False)
    assert [each["cause"] for each in report["causes"]] == ["Health", "Owner"]
    assert (await explain("configmap/copy"))["owner"] is None

    await allow(tenant, ["get"])
    reader = tenant.plane.kubeconfig_for(f"system:serviceaccount:{tenant.namespace}:{ACCOUNT}", [])
    report = await explain("configmap/made", reader)
    assert report["owner"] == owner and [each["cause"] for each in report["causes"]] == ["Unreadable"]
