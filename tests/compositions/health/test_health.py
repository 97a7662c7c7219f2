"""Ready means that a composition's resources work now."""

import asyncio

import pytest

from fleet.compositions.api import COMPOSITION, SYMPHONY
from fleet.kube.kinds import CRD, STORAGE_CLASS, Kind
from support.health import HEALTH, lamp, ready_condition, switch, web
from support.jobs import JOB, finish, job
from support.node import hollow_node, service_account
from support.removals import lives, volume_claim
from support.resources import DEPLOYMENT, GO, becomes, custom, let_go, secret
from support.tenant import config_map, eno, idle

QUICK = {"health_delay": 0.1}
NONE_AVAILABLE = "/web: 0 of 1 replicas are available"


async def test_ready_follows_a_workload_down_and_up_and_the_ready_time_stays(tenant):
    await service_account(tenant.client, tenant.namespace)
    async with (
        tenant.shard(**QUICK),
        hollow_node(tenant.client, tenant.namespace, lambda pod: False) as node,
    ):
        await tenant.emit("app", [config_map("conf"), web()])
        starting = await tenant.reaches("app", "Progressing", NONE_AVAILABLE)
        assert (ready_condition(starting)["status"], ready_condition(starting)["reason"]) == (
            "False",
            "Progressing",
        )
        node.ready_when(lambda pod: True)
        assert ready_condition(await tenant.reaches("app"))["status"] == "True"
        node.ready_when(lambda pod: False)
        await tenant.reaches("app", "Progressing", NONE_AVAILABLE)
        node.ready_when(lambda pod: True)
        back = await tenant.reaches("app")
    assert back["status"]["currentSynthesis"]["ready"] == starting["status"]["currentSynthesis"]["ready"]
    assert "results" not in back["status"]["currentSynthesis"]


async def test_a_new_workload_is_never_called_ready_on_its_way(tenant):
    """Neither at first, nor when a new version replaces one that was healthy."""
    await service_account(tenant.client, tenant.namespace)
    seen, version = [], await tenant.client.list(COMPOSITION, print, namespace=tenant.namespace)

    async def follow():
        async for _, obj in tenant.client.watch(COMPOSITION, version, namespace=tenant.namespace):
            status = obj.get("status", {})
            if status.get("simplified", {}).get("status") == "Ready":
                seen.append(status["currentSynthesis"]["observedSynthesizerGeneration"])

    def is_good(pod):
        return pod["spec"]["containers"][0]["image"] == "good"

    following = asyncio.create_task(follow())
    async with tenant.shard(), hollow_node(tenant.client, tenant.namespace, is_good):
        for image, phase in (("bad", "Progressing"), ("good", "Ready"), ("worse", "Progressing")):
            await tenant.emit("app", [web(image=image)])
            await becomes(tenant, "web", lambda obj, image=image: image in str(obj["spec"]), DEPLOYMENT)
            await tenant.reaches("app", phase)
    assert not following.done()
    following.cancel()
    assert set(seen) == {2}


async def test_the_worst_resource_is_named_and_degraded_beats_progressing(tenant):
    async with tenant.shard(**QUICK):
        await tenant.emit("app", [web(), lamp(), lamp("other")])
        await tenant.reaches("app", "Progressing", "/web")
        await switch(tenant, "Degraded", "other")
        await tenant.reaches("app", "Degraded", f"/other: {HEALTH} is Degraded")
        await switch(tenant, "Healthy", "other")
        await tenant.reaches("app", "Progressing", "/web")


async def test_health_holds_up_neither_a_readiness_group_nor_a_dependent(tenant):
    async with tenant.shard():
        await tenant.emit("app", [web(), config_map("later", annotations=eno(readiness_group=1))])
        await tenant.emit("dependent", [config_map("last")], dependsOn=[{"name": "app"}])
        await tenant.reaches("dependent")
        await tenant.reaches("app", "Progressing")
    assert await lives(tenant, "later")


async def test_annotations_replace_the_rules(tenant):
    items = [web("a", {HEALTH: "ignore"}), web("b", {HEALTH: "true"}), web("c", eno(readiness="true"))]
    async with tenant.shard():
        await tenant.emit("app", items)
        await tenant.reaches("app")
        await tenant.synthesizer("app", [web("a", {HEALTH: "self.("})])
        await tenant.reaches("app", "SynthesisBackoff", HEALTH)


async def test_a_readiness_check_is_evaluated_again_after_it_has_passed(tenant):
    async with tenant.shard(**QUICK):
        await tenant.emit("app", [config_map("gate", annotations=GO)])
        await tenant.reaches("app", "NotReady")
        await let_go(tenant, "gate")
        await tenant.reaches("app")
        await tenant.patch("gate", {"data": {"go": "no"}})
        await tenant.reaches("app", "Progressing", "eno.azure.io/readiness is false")
        await let_go(tenant, "gate")
        await tenant.reaches("app")


@pytest.mark.parametrize("drift", ["watch", "interval"])
async def test_a_restart_writes_nothing_and_sees_what_changed_meanwhile(tenant, drift):
    options = QUICK | {"drift": drift}
    async with tenant.shard(**options):
        await tenant.emit("down", [lamp("down")])
        await tenant.emit("app", [lamp()])
        await tenant.reaches("app")
        await tenant.reaches("down")
        await switch(tenant, "Degraded", "down")
        down = await tenant.reaches("down", "Degraded")
    await switch(tenant, "Progressing")
    async with tenant.shard(**options) as engine:
        await tenant.reaches("app", "Progressing")
        await switch(tenant, "Healthy")
        await tenant.reaches("app")
        await idle(engine)
    assert await tenant.get("down", COMPOSITION) == down


async def test_an_unchanged_resource_keeps_its_verdict_through_a_new_synthesis(tenant):
    async with tenant.shard(**QUICK):
        await tenant.emit("app", [lamp()])
        await tenant.reaches("app")
        await switch(tenant, "Degraded")
        await tenant.reaches("app", "Degraded")
        await tenant.composition("app", synthesisEnv=[{"name": "A", "value": "b"}])

        def is_applied_again(obj):
            current = obj["status"]["currentSynthesis"]
            return current["observedCompositionGeneration"] == 2 and "ready" in current

        again = await becomes(tenant, "app", is_applied_again, COMPOSITION)
        assert again["status"]["simplified"]["status"] == "Degraded"
        await tenant.synthesizer("app", [config_map("more")])
        await tenant.reaches("app")


async def test_a_short_failure_is_not_written(tenant):
    async with tenant.shard(health_delay=600) as engine:
        await tenant.emit("app", [lamp(), config_map("marker")])
        before = await tenant.reaches("app")
        for state in ("Degraded", "Healthy", "Progressing", "Healthy"):
            await switch(tenant, state)
            await tenant.patch("marker", {"data": {"key": "edited"}})
            await tenant.shows("marker", {"key": "value"})
        await idle(engine)
    assert await tenant.get("app", COMPOSITION) == before


async def test_a_failed_job_stays_degraded_after_its_ttl_a_restart_and_a_synthesis(tenant):
    async with tenant.shard(**QUICK):
        await tenant.emit("app", [job("migrate")])
        await tenant.reaches("app", "Progressing", "it has not completed")
        await finish(tenant, "migrate", failed=True)
        await tenant.reaches("app", "Degraded", "it failed and has been removed")
    async with tenant.shard(**QUICK):
        await tenant.synthesizer("app", [job("migrate"), config_map("more")])
        await tenant.shows("more", {"key": "value"})
        await becomes(tenant, "app", lambda obj: "ready" in obj["status"]["currentSynthesis"], COMPOSITION)
        await tenant.reaches("app", "Degraded", "it failed and has been removed")
        assert await tenant.get("migrate", JOB) is None
        await tenant.synthesizer("app", [job("migrate", image="mended")])
        await tenant.reaches("app", "Progressing")
        await finish(tenant, "migrate")
        await tenant.reaches("app")


async def test_a_pending_claim_is_healthy_only_if_its_class_binds_at_first_use(tenant):
    for name, mode in (("late", "WaitForFirstConsumer"), ("early", "Immediate")):
        fields = {"provisioner": "example.com/none", "volumeBindingMode": mode}
        await tenant.put(custom(STORAGE_CLASS, f"{tenant.namespace}-{name}", **fields), STORAGE_CLASS)
    async with tenant.shard():
        for name in ("late", "early"):
            claim = volume_claim(name) | {"metadata": {"name": name}}
            claim["spec"]["storageClassName"] = f"{tenant.namespace}-{name}"
            await tenant.emit(name, [claim])
        await tenant.reaches("late")
        await tenant.reaches("early", "Progressing", "it is not bound")


async def test_a_condition_is_quoted_without_the_secrets_that_it_repeats(tenant):
    group = f"{tenant.namespace}.example.com"
    kind = Kind(group, "v1", "Database", "databases")
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    version = {
        "name": "v1",
        "served": True,
        "storage": True,
        "schema": schema,
        "subresources": {"status": {}},
    }
    names = {"kind": kind.kind, "plural": kind.plural}
    spec = {"group": group, "scope": "Namespaced", "names": names, "versions": [version]}
    items = [
        custom(CRD, kind.resource, spec=spec),
        custom(kind, "db", spec={}),
        secret("login", stringData={"password": "correct-horse-battery"}),
    ]
    async with tenant.shard(**QUICK):
        await tenant.emit("app", items)
        await tenant.reaches("app")
        refused = {"type": "Ready", "status": "False", "message": "login correct-horse-battery refused"}
        await tenant.patch("db", {"status": {"conditions": [refused]}}, kind, subresource="status")
        composition = await tenant.reaches("app", "Progressing", "it is not ready: login ")
    assert "refused" in composition["status"]["simplified"]["error"]
    assert "correct-horse" not in str([composition, await tenant.events(), await tenant.slices()])


async def test_what_left_the_output_stays_until_its_replacement_is_healthy(tenant):
    await service_account(tenant.client, tenant.namespace)
    async with (
        tenant.shard(**QUICK) as engine,
        hollow_node(tenant.client, tenant.namespace, lambda pod: False) as node,
    ):
        await tenant.emit("app", [config_map("old"), config_map("kept")])
        await tenant.reaches("app")
        await tenant.synthesizer("app", [web(), config_map("kept")])
        await becomes(tenant, "web", lambda obj: obj["status"].get("replicas"), DEPLOYMENT)
        await idle(engine)
        assert await lives(tenant, "old")
        await tenant.reaches("app", "Progressing", NONE_AVAILABLE)
        node.ready_when(lambda pod: True)
        await tenant.gone("old")
        await tenant.reaches("app")


async def test_a_symphony_is_as_bad_as_its_worst_composition(tenant):
    async def says(reason):
        def has_reason(obj):
            return "conditions" in obj.get("status", ()) and ready_condition(obj)["reason"] == reason

        return ready_condition(await becomes(tenant, "all", has_reason, SYMPHONY))

    for name in ("one", "two"):
        await tenant.synthesizer(name, [lamp(name)])
    variations = [{"synthesizer": {"name": tenant.synthesizer_name(name)}} for name in ("one", "two")]
    async with tenant.shard(**QUICK):
        await tenant.put(custom(SYMPHONY, "all", spec={"variations": variations}), SYMPHONY)
        await says("Ready")
        await switch(tenant, "Progressing", "one")
        assert "/one" in (await says("Progressing"))["message"]
        await switch(tenant, "Degraded", "two")
        assert "/two" in (await says("Degraded"))["message"]
        for name in ("one", "two"):
            await switch(tenant, "Healthy", name)
        assert (await says("Ready"))["status"] == "True"
