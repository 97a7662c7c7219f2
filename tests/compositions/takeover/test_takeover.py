"""Fleet on what Eno left behind, and whether a preflight said what then happened."""

import asyncio
import time
from collections import Counter

from fleet.compositions.api import COMPOSITION, SLICE, SYMPHONY
from fleet.compositions.preflight.eno import DEPLOYMENT
from fleet.compositions.slices.keyring import Keyring
from fleet.engine.apply.owner_claims import CLAIM
from fleet.engine.partitions import LABEL
from fleet.kube.client import Client
from fleet.kube.kinds import CONFIG_MAP, NAMESPACE, SECRET, Kind
from support.eno import THEN, deployment, secret
from support.shard import tuned
from support.tenant import binding, config_map, idle, ref
from support.tenant import eno as annotated
from support.waiting import eventually

REPLICA_SET = Kind("apps", "v1", "ReplicaSet", "replicasets")
SERVICE = Kind("", "v1", "Service", "services")
KINDS = (CONFIG_MAP, SECRET, SERVICE, DEPLOYMENT)


async def adopted(tenant, *names, kind=CONFIG_MAP):
    async def claimed():
        for name in names:
            found = await tenant.get(name, kind)
            assert found and CLAIM in found["metadata"].get("annotations", ()), name
        return True

    await eventually(claimed)


async def contents(tenant):
    """Each workload's uid and all but its metadata and status."""
    return {
        (kind, obj["metadata"]["name"]): obj | {"metadata": obj["metadata"]["uid"], "status": None}
        for kind in KINDS
        for obj in await tenant.client.items(kind, namespace=tenant.namespace)
        if obj["metadata"]["name"] != "kube-root-ca.crt"
    }


def patch_of(name, *ops):
    patch = {"apiVersion": "v1", "kind": "ConfigMap", "ops": list(ops)}
    return {"apiVersion": "eno.azure.io/v1", "kind": "Patch", "metadata": {"name": name}, "patch": patch}


async def test_what_is_up_to_date_is_only_labelled(eno, forecast):
    tenant = eno.tenant
    inputs = {
        "plain": await tenant.put(config_map("plain")),
        "numbered": await tenant.put(config_map("numbered", annotations=annotated(revision=3))),
    }
    await tenant.patch("numbered", {"data": {"key": "the same revision"}})
    await tenant.put(config_map("foreign"))
    service = {"apiVersion": "v1", "kind": "Service", "metadata": {"name": "web"}}
    scaled = '[{"path": "self.spec.replicas", "valueExpression": "self.spec.replicas"}]'
    items = [
        deployment("web", annotations=annotated(readiness="self.status.readyReplicas > 0")),
        deployment("scaled", annotations=annotated(overrides=scaled)),
        service | {"spec": {"ports": [{"port": 80}], "selector": {"app": "web"}}},
        secret("password", key="value"),
        config_map("once", annotations=annotated(disable_updates="true")),
        config_map("whole", annotations=annotated(replace="true")),
        config_map("common", annotations=annotated(reconcile_interval="1h")),
        patch_of("foreign", {"op": "add", "path": "/data/patched", "value": "yes"}),
    ]
    bindings = [binding(key, namespace=tenant.namespace) for key in inputs]
    await eno.leave("shop", items, refs=map(ref, inputs), inputs=inputs, bindings=bindings)
    await eno.symphony("both", {"left": [config_map("left")], "right": [config_map("common")]})
    await tenant.patch("once", {"data": {"key": "edited"}})
    await tenant.patch("scaled", {"spec": {"replicas": 0}}, DEPLOYMENT)

    async def replica_sets():
        found = await tenant.client.items(REPLICA_SET, namespace=tenant.namespace)
        return len(found) >= 2 and {obj["metadata"]["uid"] for obj in found}

    async def syntheses():
        found = await tenant.client.items(COMPOSITION, namespace=tenant.namespace)
        return {c["metadata"]["uid"]: (c["spec"], c["status"]["currentSynthesis"]) for c in found}

    before = await contents(tenant), await eventually(replica_sets), await syntheses()
    assert await forecast(tenant) == {}
    await Keyring(tenant.client, "fleet-system", lambda: None).sealing_key()

    start = time.time()
    async with tenant.shard(cluster=tenant.audited()) as engine:
        await adopted(tenant, "once", "whole", "common", "left")
        await adopted(tenant, "web", "scaled", kind=DEPLOYMENT)
        await adopted(tenant, "web", kind=SERVICE)
        await adopted(tenant, "password", kind=SECRET)
        await idle(engine)

    async def noticed():
        found = await tenant.client.items(DEPLOYMENT, namespace=tenant.namespace)
        return all(d["status"]["observedGeneration"] == d["metadata"]["generation"] for d in found)

    await eventually(noticed)
    assert (await contents(tenant), await replica_sets(), await syntheses()) == before
    assert eno.runs() == []
    writes = [request for request in await tenant.requests(start) if request.is_write]
    # The status shows the present version of the input whose revision stayed the same.
    assert [(r.name, r.subresource) for r in writes if r.verb != "patch"] == [("shop", "status")]
    assert not [request for request in writes if "force=true" in request.uri or request.name == "foreign"]
    assert all(LABEL in slice_["metadata"]["labels"] for slice_ in await tenant.slices())
    assert (await tenant.get("both", SYMPHONY))["status"]["ready"] == THEN

    start = time.time()
    async with tenant.shard(cluster=tenant.audited()) as engine:
        await idle(engine)
    assert [request for request in await tenant.requests(start) if request.is_write] == []


async def test_what_is_not_up_to_date_goes_as_the_preflight_said(eno, forecast):
    tenant = eno.tenant
    setting = await tenant.put(config_map("setting"))
    bound = {"refs": [ref("setting")], "inputs": {"setting": setting}}
    doomed, flying, lost, edited, *_ = await asyncio.gather(
        eno.leave(
            "doomed", [config_map("goes"), config_map("stays", None, annotated(deletion_strategy="orphan"))]
        ),
        eno.leave("flying", [config_map("flying")]),
        eno.leave("lost", [config_map("lost")]),
        eno.leave("edited", [config_map("edited")]),
        eno.leave("drifted", [deployment("web"), config_map("missing")]),
        eno.leave("unapplied", [config_map("new")], applied=False, stale=[config_map("stale")]),
        eno.leave("outdated", [config_map("outdated")]),
        eno.leave("fed", [config_map("fed")], bindings=[binding("setting")], **bound),
        eno.leave("maker", [config_map("made")]),
    )
    made = {"made": await tenant.get("made")}
    await eno.leave("taker", [], refs=[ref("made")], inputs=made, bindings=[binding("made")])
    _, (gone,) = await eno.symphony("set", {"gone": [config_map("gone")]})
    spare = (await eno.slice(edited, [config_map("never")], applied=False))["metadata"]["name"]
    flight = {"uuid": "left-in-flight", "initialized": THEN, "observedCompositionGeneration": 1}
    await eno.status(flying, {"inFlightSynthesis": flight})
    lost_slice = lost["status"]["currentSynthesis"]["resourceSlices"][0]["name"]
    await tenant.patch(lost_slice, {"metadata": {"finalizers": None}}, SLICE)
    await eno.synthesizer("outdated", [config_map("outdated")], image="newer")
    await eno.synthesizer("added", [])
    variations = [{"synthesizer": {"name": tenant.synthesizer_name("added")}}]
    image = [{"op": "replace", "path": "/spec/template/spec/containers/0/image", "value": "hotfix"}]
    await asyncio.gather(
        tenant.delete("doomed"),
        tenant.delete(lost_slice, SLICE),
        tenant.delete("missing", CONFIG_MAP),
        tenant.patch("edited", {"spec": {"synthesisEnv": [{"name": "A"}]}}, COMPOSITION),
        tenant.patch("set", {"spec": {"variations": variations}}, SYMPHONY),
        tenant.patch("setting", {"data": {"key": "newer"}}),
        tenant.patch("web", image, DEPLOYMENT),
    )
    before = await contents(tenant)

    said = await forecast(tenant)
    added = next(name for action, kind, name in said if (action, kind) == ("create", "Composition"))
    assert said == {
        ("delete", "ConfigMap", "goes"): "its composition is deleted",
        ("delete", "ConfigMap", "gone"): "its composition is deleted",
        ("delete", "ConfigMap", "stale"): "it has left the output",
        ("delete", "Composition", gone["metadata"]["name"]): "its variation is gone",
        ("delete", "ResourceSlice", spare): "no synthesis refers to it",
        ("change", "Deployment", "web"): "spec.template, which rolls its Pods",
        ("create", "ConfigMap", "missing"): "it does not exist",
        ("create", "ConfigMap", "new"): "it does not exist",
        ("create", "Composition", added): "its variation has no composition",
        ("synthesize", "Composition", added): "initial",
        ("synthesize", "Composition", "flying"): "the synthesis in flight is cancelled and retried",
        ("synthesize", "Composition", "lost"): "a ResourceSlice is missing",
        ("synthesize", "Composition", "edited"): "composition modified",
        ("synthesize", "Composition", "outdated"): "synthesizer modified, under the rollout cooldown",
        ("synthesize", "Composition", "fed"): "input modified",
        ("synthesize", "Composition", "taker"): "Fleet labels or changes its input made",
    }
    assert await contents(tenant) == before

    def named(action, *kinds):
        return sorted(name for what, kind, name in said if what == action and kind in kinds)

    async with tenant.shard() as engine:
        await eventually(lambda: set(eno.runs()) >= set(named("synthesize", "Composition")))
        for composition in (doomed, gone):
            await tenant.gone(composition["metadata"]["name"], COMPOSITION)
        for name in (*named("synthesize", "Composition"), "drifted", "unapplied"):
            await tenant.reaches(name)
        await adopted(tenant, "missing", "lost")
        await adopted(tenant, "web", kind=DEPLOYMENT)
        await tenant.gone(spare, SLICE)
        await idle(engine)
    after = await contents(tenant)
    assert eno.runs() == named("synthesize", "Composition")
    assert sorted(name for _, name in before.keys() - after.keys()) == named("delete", "ConfigMap")
    assert sorted(name for _, name in after.keys() - before.keys()) == named("create", "ConfigMap")
    assert [key[1] for key in before if after.get(key, before[key]) != before[key]] == ["web"]
    assert await forecast(tenant) == {}


async def test_a_composition_deleted_before_it_was_adopted_loses_its_resources(eno, forecast):
    tenant = eno.tenant
    posted = [config_map(name, None, annotated(**{name: "true"})) for name in ("replace", "disable-updates")]
    await eno.leave("plain", [deployment("web"), secret("password", key="value"), *posted])
    await eno.leave("foreground", [config_map("other")])
    # Only its previous synthesis shows that Eno wrote the resource.
    midway = await eno.leave("midway", [config_map("earlier")])
    unapplied = await eno.slice(midway, [config_map("earlier")], applied=False)
    current = {"reconciled": None, "ready": None, "resourceSlices": [{"name": unapplied["metadata"]["name"]}]}
    await eno.status(
        midway, {"previousSynthesis": midway["status"]["currentSynthesis"], "currentSynthesis": current}
    )
    await tenant.delete("midway")
    await tenant.delete("plain")
    await tenant.delete("foreground", propagation="Foreground")
    assert ("delete", "ConfigMap", "earlier") in await forecast(tenant)
    async with tenant.shard():
        for name in ("plain", "foreground", "midway"):
            await tenant.gone(name, COMPOSITION)
        assert await contents(tenant) == {}

        async def no_slices():
            return await tenant.slices() == []

        await eventually(no_slices)
    assert eno.runs() == []


async def test_fields_that_eno_wrote_go_when_they_leave_the_manifest(eno):
    tenant = eno.tenant
    await eno.leave("shop", [config_map("plain", {"a": "1", "b": "2"}), secret("password", a="1", b="2")])
    async with tenant.shard():
        await adopted(tenant, "password", kind=SECRET)
        await eno.synthesizer("shop", [config_map("plain", {"a": "1"}), secret("password", a="1")])
        await tenant.reaches("shop")
    plain = await tenant.get("plain")
    assert {entry["manager"] for entry in plain["metadata"]["managedFields"]} == {"eno"}
    assert (list(plain["data"]), list((await tenant.get("password", SECRET))["data"])) == (["a"], ["a"])


async def test_labelling_waits_for_fresh_work_and_goes_on_after_a_crash(eno):
    tenant, names = eno.tenant, [f"old-{number}" for number in range(16)]
    await asyncio.gather(*(eno.leave(name, [config_map(name)]) for name in names))
    await eno.synthesizer("fresh", [])
    turns = asyncio.Semaphore(0)

    async def rationed(client, kind, *arguments, **options):
        if kind == CONFIG_MAP:
            await turns.acquire()
        return await Client.patch(client, kind, *arguments, **options)

    async def half_labelled():
        return len(await tenant.client.items(CONFIG_MAP, namespace=tenant.namespace, labels=LABEL)) == 8

    tenant.interceptors["patch"] = rationed
    start = time.time()
    async with tenant.shard(cluster=tenant.audited(), settings=tuned(workers_per_tenant=1)) as engine:
        await eventually(lambda: sum(engine.objects) == 16)
        await tenant.composition("fresh")
        await eventually(lambda: sum(engine.objects) == 17)
        for _ in range(8):
            turns.release()
        await eventually(lambda: eno.runs() == ["fresh"])
        await eventually(half_labelled)
    tenant.interceptors.clear()
    async with tenant.shard(cluster=tenant.audited()):
        await adopted(tenant, *names)
    assert set(eno.runs()) == {"fresh"}
    writes = [
        r for r in await tenant.requests(start) if r.is_write and r.name.startswith("old-") and r.code == 200
    ]
    assert set(Counter((r.resource, r.name) for r in writes).values()) == {1}
    order = [r.resource for r in writes if r.name == "old-7" or r.name.startswith("old-7-")]
    assert order.index("resourceslices") < order.index("configmaps")


async def test_what_fleet_would_refuse_it_then_refuses(eno, forecast):
    tenant = eno.tenant
    elsewhere = await tenant.put(config_map(tenant.namespace, namespace="default"))
    far = [binding("far", tenant.namespace, "default")]
    await asyncio.gather(
        eno.leave("reader", [], refs=[ref("far")], inputs={"far": elsewhere}, bindings=far),
        eno.leave("follower", [], dependsOn=[{"name": "base", "namespace": "default"}]),
        eno.leave("starved", [], refs=[ref("absent")], bindings=[binding("absent")]),
        eno.leave("odd", [config_map("odd", annotations=annotated(readiness_group="first"))]),
        eno.leave("invalid", [config_map("Not_Valid")], applied=False),
        eno.leave("one", [config_map("contested", {"from": "one"})]),
    )
    await eno.leave("two", [config_map("contested", {"from": "two"})])

    said = await forecast(tenant)
    said.pop(("change", "ConfigMap", "contested"), None)  # If the first to come is not the last that wrote.
    expected = {
        ("refuse", "Composition", "reader"): "--shared-namespaces",
        ("refuse", "Composition", "follower"): "--shared-namespaces",
        ("refuse", "ConfigMap", "odd"): "readiness-group",
        ("refuse", "ConfigMap", "Not_Valid"): "is invalid",
        ("refuse", "ConfigMap", "contested"): "different manifest",
        ("wait", "Composition", "starved"): "input absent is missing",
    }
    assert said.keys() == expected.keys()
    assert all(cause in said[key] for key, cause in expected.items()), said
    shared = await forecast(tenant, shared_namespaces=("default",))
    assert {action for action, _, name in shared if name in ("reader", "follower")} == {"wait"}

    async def errors():
        found = await tenant.client.items(COMPOSITION, namespace=tenant.namespace)
        text = " ".join(c["status"]["simplified"].get("error", "") for c in found)
        return all(cause in text for key, cause in expected.items() if key[0] == "refuse")

    async with tenant.shard():
        await eventually(errors)
        await tenant.reaches("follower", "WaitingOnDependencies")


async def test_what_waits_for_a_new_namespace_is_not_taken_for_refused(eno, forecast):
    name = f"{eno.namespace}-new"
    namespace = {"apiVersion": "v1", "kind": NAMESPACE.kind, "metadata": {"name": name}}
    gate = config_map("gate", annotations=annotated(readiness="false", readiness_group=0))
    inside = config_map("inside", None, annotated(readiness_group=1), namespace=name)
    await eno.leave("new", [inside, gate, namespace], applied=False)
    assert await forecast(eno.tenant) == {
        ("create", "Namespace", name): "it does not exist",
        ("create", "ConfigMap", "gate"): "it does not exist",
        ("create", "ConfigMap", "inside"): "it does not exist, once readiness group 0 is ready",
    }
