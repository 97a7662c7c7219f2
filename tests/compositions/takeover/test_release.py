"""`fleet release`, and the way back to Eno."""

import asyncio
import json
import re
import time
from dataclasses import replace

import pytest

from fleet.cli.release import refuse_if_running
from fleet.compositions.api import COMPOSITION, SLICE, SYMPHONY, Synthesizer
from fleet.compositions.diff.protocol import Request, request_object
from fleet.compositions.preflight.eno import DEPLOYMENT
from fleet.compositions.runners.pod.manifest import LABEL as SYNTHESIS
from fleet.compositions.runners.pod.manifest import POD
from fleet.compositions.slices.keyring import NAME as KEY
from fleet.engine.apply.owner_claims import CLAIM, MARKS
from fleet.engine.partitions import LABEL, SPREAD_LABEL
from fleet.engine.release import Released, Traces, release, unmarking
from fleet.errors import UserError
from fleet.kube.install import apply_all
from fleet.kube.kinds import CONFIG_MAP, LEASE, NAMESPACE, SECRET, Kind
from fleet.kube.lease import Lease, Leases
from fleet.kube.meta import Meta
from support.eno import FINALIZER, deployment, secret
from support.fleet import fleet, refusal
from support.node import service_account
from support.samples import new_crd
from support.tenant import binding, config_map, idle, ref
from support.waiting import eventually

REPLICA_SET = Kind("apps", "v1", "ReplicaSet", "replicasets")
KINDS = (COMPOSITION, SYMPHONY, SLICE, CONFIG_MAP, DEPLOYMENT, REPLICA_SET)


async def run(tenant, *flags, status=0):
    arguments = ("release", "--kubeconfig", tenant.audited().kubeconfig, *flags)
    result = await asyncio.to_thread(fleet, *arguments)
    assert (result.returncode, result.stderr) == (status, ""), result.stdout
    return json.loads(result.stdout) if "json" in flags else result.stdout


async def everything(tenant, kinds=KINDS):
    return [obj for kind in kinds for obj in await tenant.client.items(kind, namespace=tenant.namespace)]


def marked(objects):
    return {obj["kind"] for obj in objects if "fleet.reconciler/" in json.dumps(obj["metadata"])}


async def test_a_released_namespace_keeps_its_workloads_and_can_be_deleted(eno):
    tenant = eno.tenant
    widget, crd = new_crd()
    await apply_all(tenant.client, [crd])
    finalizers = [
        "fleet.reconciler/widgets",
        "example.com/named",
        "rivven.hupe1980.github.io/cluster-finalizer",
    ]
    metadata = {"name": "root", "labels": {LABEL: "001"}, "finalizers": finalizers}
    await tenant.put({"apiVersion": widget.api_version, "kind": "Widget", "metadata": metadata}, widget)
    await tenant.emit("web", [deployment("web"), config_map("common")])
    await tenant.emit("stuck", [config_map("stuck"), config_map("common")])
    await eno.symphony("set", {"member": [config_map("member")]})
    kinds = (*KINDS, widget)

    async def all_marked():
        return marked(await everything(tenant, kinds)) == {kind.kind for kind in kinds}

    async with tenant.shard() as engine:
        await tenant.reaches("web", "Progressing")
        await tenant.reaches("stuck")
        await eventually(all_marked)
        await idle(engine)
    await tenant.delete("stuck")
    workloads = {obj["metadata"]["uid"] for obj in await everything(tenant, KINDS[3:])}

    start = time.time()
    planned = await run(tenant, "--dry-run", "--finalizers", "example.com/named", "-o", "json")
    assert {"kind": "Composition", "namespace": tenant.namespace, "name": "stuck"} in planned["unblocked"]
    assert planned["released"][widget.resource] == 1
    assert not [request for request in await tenant.requests(start) if request.is_write]

    assert f"Composition {tenant.namespace}/stuck" in await run(tenant, "--finalizers", "example.com/named")
    left = await everything(tenant, kinds)
    assert marked(left) == set() and not any(obj["metadata"].get("finalizers") for obj in left)
    assert workloads == {obj["metadata"]["uid"] for obj in await everything(tenant, KINDS[3:])}
    assert {request.verb for request in await tenant.requests(start) if request.is_write} == {"patch"}

    # The namespace controller waits five seconds before it starts.
    await tenant.client.delete(NAMESPACE, "", tenant.namespace)
    start = time.time()
    assert await run(tenant) == "Released 0 objects.\n"
    assert not [request for request in await tenant.requests(start) if request.is_write]
    await tenant.gone(tenant.namespace, NAMESPACE)


async def test_the_way_back_leaves_eno_nothing_to_do(eno):
    tenant = eno.tenant
    setting = await tenant.put(config_map("setting"))
    web = deployment("web", annotations={"eno.azure.io/readiness": "true"})
    items = [web, config_map("plain"), secret("login", password="hunter2")]
    await eno.leave("shop", [config_map("old")], refs=[ref("setting")], bindings=[binding("setting")])
    await eno.synthesizer("shop", items, refs=[ref("setting")])
    await eno.leave("doomed", [config_map("doomed")])
    async with tenant.shard() as engine:
        await tenant.reaches("shop")
        await tenant.gone("old")
        await idle(engine)
    await tenant.delete("doomed")
    await tenant.put(secret("own"), SECRET)
    await tenant.put(request_object(tenant.namespace, "preview", Request(candidate=Synthesizer())), SECRET)
    await service_account(tenant.client, tenant.namespace)
    ours, spec = {SYNTHESIS: "fleet-system"}, {"containers": [{"name": "any", "image": "any"}]}
    pods = {"synthesis-warm-left": ours, "synthesis-own": {}, "own": ours}
    for name, labels in pods.items():
        metadata = {"name": name, "labels": labels}
        await tenant.put({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}, POD)
    await run(tenant, "--for-eno")

    assert [name for name in pods if await tenant.get(name, POD)] == ["synthesis-own", "own"]
    assert [obj["metadata"]["name"] for obj in await everything(tenant, [SECRET])] == ["login", "own"]
    assert marked(await everything(tenant)) == set()
    stored = await everything(tenant, (COMPOSITION, SLICE))
    assert all(obj["metadata"]["finalizers"] == [FINALIZER] for obj in stored)
    assert await tenant.get("doomed", COMPOSITION)
    shop = await tenant.get("shop", COMPOSITION)
    current = shop["status"]["currentSynthesis"]
    assert "inFlightSynthesis" not in shop["status"]
    assert current["observedCompositionGeneration"] == shop["metadata"]["generation"]
    seen = [{"key": "setting", "resourceVersion": setting["metadata"]["resourceVersion"]}]
    assert current["inputRevisions"] == shop["status"]["inputRevisions"] == seen
    slice_ = await tenant.get(current["resourceSlices"][0]["name"], SLICE)
    assert slice_["metadata"]["ownerReferences"][0]["uid"] == shop["metadata"]["uid"]
    assert [state["reconciled"] for state in slice_["status"]["resources"]] == [True] * 4
    times = [state["ready"] for state in slice_["status"]["resources"]]
    assert all(re.fullmatch(r"[\d-]+T[\d:]+Z", time) for time in times), "Eno compares them in whole seconds"
    for entry, kind in zip(slice_["spec"]["resources"], (DEPLOYMENT, CONFIG_MAP, SECRET), strict=False):
        manifest = json.loads(entry["manifest"])
        live, again = (
            await tenant.get(manifest["metadata"]["name"], kind),
            await eno.apply(manifest, dry_run=True),
        )
        assert (again.get("spec"), again.get("data")) == (live.get("spec"), live.get("data"))
        assert again["metadata"].get("generation") == live["metadata"].get("generation")


async def test_a_slice_that_no_key_opens_is_named_and_one_that_opens_is_unsealed(eno):
    tenant, items = eno.tenant, [secret("login", password="hunter2")]
    await tenant.emit("app", items)
    async with tenant.shard(namespace=tenant.namespace) as engine:
        await tenant.reaches("app")
        await idle(engine)
    (sealed,), key = await tenant.slices(), await tenant.get(KEY, SECRET)
    await tenant.delete(KEY, SECRET)
    problems = (await run(tenant, "--for-downgrade", "-o", "json", status=1))["problems"]
    assert KEY in problems[f"ResourceSlice {tenant.namespace}/{sealed['metadata']['name']}"]

    await tenant.put(key | {"metadata": {"name": KEY}}, SECRET)
    assert "Would unseal the Secrets in 1 slice." in await run(tenant, "--for-downgrade", "--dry-run")
    assert await tenant.slices() == [sealed]
    await run(tenant, "--for-downgrade")
    (plain,) = await tenant.slices()
    assert [json.loads(entry["manifest"]) for entry in plain["spec"]["resources"]] == items
    assert plain["status"] == sealed["status"] and marked([plain]) and await tenant.get(KEY, SECRET)


async def test_it_refuses_while_any_fleet_is_running(eno):
    tenant = eno.tenant
    await tenant.put(config_map("owned", annotations={CLAIM: "x"}))
    leases = Leases(tenant.client, tenant.namespace, timeout=30)
    lease = await leases.create(Lease("fleet-shard-0", "someone", 3600, time.time()))
    try:
        line = await asyncio.to_thread(refusal, "release", "--kubeconfig", tenant.plane.kubeconfig)
        assert f"running with --namespace {tenant.namespace}" in line
        assert marked([await tenant.get("owned")])

        for skew in (3600, -3600):
            lease = await leases.update(replace(lease, duration=1, renewed=time.time() + skew))
            await refuse_if_running(tenant.client)

        class Renewed:
            """Its holder's clock is an hour behind, and it renews between any two looks."""

            def __getattr__(self, name):
                return getattr(tenant.client, name)

            async def items(self, *arguments, **options):
                nonlocal lease
                lease = await leases.update(replace(lease, renewed=lease.renewed + 1))
                return await tenant.client.items(*arguments, **options)

        with pytest.raises(UserError, match="a Fleet is running"):
            await refuse_if_running(Renewed())
    finally:
        await tenant.delete(lease.name, LEASE)


async def test_what_cannot_be_released_is_named_and_the_rest_is_done(eno):
    tenant = eno.tenant
    for name in ("allowed", "forbidden"):
        await tenant.put(config_map(name, annotations={CLAIM: "x"}))
    user, rbac = f"{tenant.namespace}-user", "rbac.authorization.k8s.io"
    rules = [
        {"apiGroups": ["*"], "resources": ["configmaps", "leases"], "verbs": ["list"]},
        {"apiGroups": [""], "resources": ["configmaps"], "verbs": ["patch"], "resourceNames": ["allowed"]},
    ]
    named = {"apiVersion": f"{rbac}/v1", "metadata": {"name": user}}
    role = {"apiGroup": rbac, "kind": "ClusterRole", "name": user}
    grant = {"kind": "ClusterRoleBinding", "roleRef": role, "subjects": [{"kind": "User", "name": user}]}
    await apply_all(tenant.client, [named | {"kind": "ClusterRole", "rules": rules}, named | grant])
    flags = ("--kubeconfig", tenant.plane.kubeconfig_for(user), "-o", "json")
    problems = (await run(tenant, *flags, status=1))["problems"]
    assert "403" in problems[f"ConfigMap {tenant.namespace}/forbidden"] and "403" in problems["secrets"]
    assert [bool(marked([await tenant.get(name)])) for name in ("allowed", "forbidden")] == [False, True]


async def test_a_finalizer_that_is_added_meanwhile_stays(eno, monkeypatch):
    tenant, patch = eno.tenant, eno.client.patch
    await tenant.put(config_map("raced", finalizers=["fleet.reconciler/x"]))

    async def racing(kind, namespace, name, body):
        if name == "raced":
            monkeypatch.undo()
            await patch(
                kind, namespace, name, [{"op": "add", "path": "/metadata/finalizers/-", "value": "a.b/c"}]
            )
        return await patch(kind, namespace, name, body)

    monkeypatch.setattr(eno.client, "patch", racing)
    await release(eno.client, Traces((), ()), Released(), dry_run=False)
    assert (await tenant.get("raced"))["metadata"]["finalizers"] == ["a.b/c"]


def test_settings_and_what_fleet_never_handled_are_left_alone():
    meta = Meta(
        labels={SPREAD_LABEL: "true"},
        annotations={"fleet.reconciler/drift": "interval"},
        finalizers=(FINALIZER,),
    )
    assert unmarking(meta, Traces(MARKS, {FINALIZER})) == {}
