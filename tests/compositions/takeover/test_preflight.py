"""`fleet preflight` as a command. What it foretells is checked beside the take-over itself."""

import asyncio
import base64
import json
import time

import pytest

from fleet.cli.preflight import describe
from fleet.compositions.preflight.dry_run_client import connect_dry_run, tracing
from fleet.compositions.preflight.eno import DEPLOYMENT, EnoPresence, look_for_eno
from fleet.compositions.preflight.findings import Prediction, PreflightReport, difference
from fleet.compositions.runners.pod.manifest import POD
from fleet.engine.partitions import LABEL, Key
from fleet.errors import UserError
from fleet.kube.client import connect
from fleet.kube.config import Cluster
from fleet.kube.discovery import API_SERVICE
from fleet.kube.kinds import CONFIG_MAP, LEASE, SECRET, Kind
from support.eno import deployment, secret
from support.first_outputs import leave_unnamed
from support.fleet import fleet, refusal
from support.node import service_account
from support.resources import custom
from support.tenant import binding, config_map, idle, ref
from support.waiting import eventually


async def test_it_writes_nothing_and_shows_no_secret(eno):
    tenant = eno.tenant
    given = await tenant.put(secret("given", key="Hush_Input"), SECRET)
    leaky = deployment("leaky", labels={"copy": "Hush_Input!", "other": "Hush_Output!"})
    await eno.leave("drifted", [secret("password", key="Hush_Output"), config_map("missing")])
    await eno.leave("doomed", [config_map("goes")])
    bound = {"refs": [ref("given", "Secret")], "inputs": {"given": given}, "bindings": [binding("given")]}
    await eno.leave("leaky", [leaky, secret("new", key="Hush_Output")], applied=False, **bound)
    await tenant.patch("password", {"stringData": {"key": "Hush_Live"}}, SECRET)
    await tenant.delete("missing", CONFIG_MAP)
    await tenant.delete("doomed")

    start = time.time()
    flags = ("--kubeconfig", tenant.audited().kubeconfig, "--composition-namespace", tenant.namespace)
    text, data = await asyncio.gather(
        *(asyncio.to_thread(fleet, "preflight", *flags, "-o", output) for output in ("text", "json"))
    )
    assert [(result.returncode, result.stderr) for result in (text, data)] == [(0, "")] * 2
    requests = await tenant.requests(start)
    assert {request.verb for request in requests} >= {"patch", "delete"}
    assert [request for request in requests if request.is_write] == []
    assert await tenant.get("goes") and not await tenant.get("missing") and not await tenant.events()

    report = json.loads(data.stdout)
    assert report["counts"] == {
        "refuse": 1,
        "delete": 1,
        "change": 1,
        "create": 2,
        "synthesize": 0,
        "wait": 0,
    }
    assert (report["compositions"], report["resources"], report["eno"]["running"]) == (3, 5, False)
    assert "Invalid value" in report["findings"][0]["reason"]
    assert (
        f"Secret {tenant.namespace}/password (Composition {tenant.namespace}/drifted): data\n" in text.stdout
    )
    for hidden in ("Hush", base64.b64encode(b"Hush_Live"[:3]).decode()):
        assert hidden not in text.stdout + data.stdout


async def test_a_first_output_counts_although_no_status_names_it(eno, forecast):
    tenant = eno.tenant
    async with tenant.shard():
        await tenant.emit("doomed", [config_map("goes")])
        await tenant.emit("kept", [config_map("missing")])
        made = [await tenant.reaches(name) for name in ("doomed", "kept")]
    await leave_unnamed(tenant.client, *made)
    await tenant.delete("doomed")
    await tenant.delete("missing", CONFIG_MAP)
    assert set(await forecast(tenant)) == {
        (Prediction.DELETE, "ConfigMap", "goes"),
        (Prediction.CREATE, "ConfigMap", "missing"),
    }


async def test_a_write_that_is_no_dry_run_never_leaves_the_process(eno):
    async with connect_dry_run(eno.tenant.plane.cluster) as client:
        with pytest.raises(RuntimeError, match="about to write"):
            await client.create(CONFIG_MAP, config_map("stray", namespace=eno.namespace))
    assert await eno.tenant.get("stray") is None


async def test_an_aggregated_api_is_sent_no_dry_run(eno):
    tenant, kind = eno.tenant, Kind("aggregated.example.com", "v1", "Widget", "widgets")
    spec = {"group": kind.group, "version": "v1", "groupPriorityMinimum": 1, "versionPriority": 1}
    spec["service"] = {"namespace": tenant.namespace, "name": "absent"}
    named = {
        "apiVersion": API_SERVICE.api_version,
        "kind": "APIService",
        "metadata": {"name": f"v1.{kind.group}"},
    }
    widget = {
        "apiVersion": kind.api_version,
        "metadata": {"namespace": "a", "name": "b"},
        "spec": {"size": 1},
    }
    await tenant.put(named | {"spec": spec}, API_SERVICE)
    start = time.time()
    try:
        async with connect_dry_run(tenant.audited()) as client:
            with tracing() as trace:
                await client.apply(kind, widget)
                await client.replace(kind, widget)
                await client.patch(kind, "a", "b", {"spec": {"size": None, "colour": "red"}})
                await client.patch(kind, "a", "b", [{"op": "remove", "path": "/spec"}])
                await client.delete(kind, "a", "b")
    finally:
        await tenant.delete(named["metadata"]["name"], API_SERVICE)
    assert trace.deleted and trace.unpredictable and trace.after["spec"] == {"colour": "red"}
    assert {request.verb for request in await tenant.requests(start)} == {"list"}


async def test_a_remote_kubeconfig_that_cannot_be_used_is_a_users_mistake(eno, forecast):
    with pytest.raises(UserError, match="nonexistent"):
        await forecast(eno.tenant, remote=Cluster("/nonexistent"))


def test_credentials_that_may_not_read_are_one_line(eno_plane):
    assert "grant that right" in refusal("preflight", "--kubeconfig", eno_plane.kubeconfig_for("nobody"))


async def test_eno_is_known_by_its_deployments_and_leases(eno):
    tenant = eno.tenant

    async def signs(*arguments):
        return [sign.split()[0] for sign in (await look_for_eno(eno.client, *arguments)).signs]

    async def shows(expected, *arguments):
        async def shown():
            assert await signs(*arguments) == expected
            return True

        await eventually(shown)

    async def lease(name, holder, renewed, duration=3600):
        spec = {"holderIdentity": holder, "leaseDurationSeconds": duration}
        spec["renewTime"] = time.strftime("%Y-%m-%dT%H:%M:%S.000000Z", time.gmtime(renewed))
        obj = {"apiVersion": LEASE.api_version, "kind": "Lease", "metadata": {"name": name}, "spec": spec}
        await tenant.put(obj, LEASE)

    await eno.apply(deployment("unrelated", "example.com/xeno-controller:1"))
    await eno.apply(deployment("operator", "example.com/eno-reconciler:1"))
    await shows(["Deployment"])
    await tenant.patch("operator", {"spec": {"replicas": 0}}, DEPLOYMENT)
    await lease("lock", "eno-controller-7d9f-x2x_1", time.time())
    await lease("unusual", "someone", time.time())
    await shows(["Lease"])
    for skew in (-7200, 7200):
        await lease("lock", "eno-controller-7d9f-x2x_1", time.time() + skew, duration=1)
        await shows([])
    await shows(["Lease"], f"{tenant.namespace}/unusual")
    labels = {"app.kubernetes.io/managed-by": "eno", "eno.azure.io/synthesis-uuid": "1"}
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "synthesis", "labels": labels}}
    await service_account(eno.client, tenant.namespace)
    await tenant.put(pod | {"spec": {"containers": [{"name": "executor", "image": "none"}]}}, POD)
    await shows(["Pod"])
    await tenant.patch("synthesis", {"status": {"phase": "Succeeded"}}, POD, subresource="status")
    await shows([])
    async with connect(Cluster(str(tenant.plane.kubeconfig_for("nobody")))) as client:
        assert (await look_for_eno(client)).running is None


@pytest.mark.parametrize(
    ("change", "text"),
    [
        ({"metadata": {"labels": {LABEL: "001"}, "generation": 2}}, ""),
        ({"metadata": {"annotations": {"private": "x"}}}, "metadata.annotations"),
        ({"data": {"private": "x"}, "spec": {"replicas": 2}}, "data, spec.replicas"),
        ({"spec": {"template": {"spec": {}}}}, "spec.template, which rolls its Pods"),
        (
            {"spec": dict.fromkeys("abcdefghij", 1)},
            ", ".join(f"spec.{c}" for c in "abcdefgh") + " and 2 more",
        ),
    ],
)
def test_a_difference_names_fields_only(change, text):
    before = {"apiVersion": "apps/v1", "metadata": {}, "data": {}, "spec": {}}
    assert difference(before, before | change) == text


def test_the_text_stays_short_however_much_is_found():
    forecast = PreflightReport()
    for number in range(30_000):
        forecast.add(Prediction.SYNTHESIZE, *[Key("Composition", "a", str(number))] * 2, "initial")
    lines = list(describe(forecast, EnoPresence(False, [])))
    assert len(lines) < 60 and "Would synthesize (30,000):" in lines and "29,950 more" in lines[-1]


@pytest.mark.parametrize(
    ("item", "cause"),
    [
        (config_map("unnamed", labels=["a"]), "metadata.labels must be a map"),
        (config_map("a%b"), "metadata.name cannot be part of a URL"),
        (
            custom(Kind("eno.azure.io", "v1", "Patch", ""), "absent")
            | {"patch": {"apiVersion": "v1", "kind": "ConfigMap", "ops": [{"op": "add", "path": "/data"}]}},
            "patch.ops[0] has no value",
        ),
    ],
)
async def test_output_that_the_next_synthesis_would_refuse_is_told(eno, forecast, item, cause):
    await eno.leave("app", [config_map("fine"), item], applied=False)
    reason = (await forecast(eno.tenant))["refuse", "Composition", "app"]
    assert (
        reason.startswith(f"its next synthesis would fail at {item['metadata']['name']}") and cause in reason
    )


async def test_a_duplicate_that_eno_passed_over_is_neither_listed_nor_applied(eno, forecast):
    tenant = eno.tenant
    await eno.leave("app", [config_map("twice", {"from": each}) for each in ("first", "second", "last")])
    (slice_,) = await tenant.slices()
    await eno.status(slice_, {"resources": [{}, {}, slice_["status"]["resources"][2]]})
    assert await forecast(tenant) == {}

    start = time.time()
    async with tenant.shard(cluster=tenant.audited()) as engine:
        await eventually(lambda: is_labelled(tenant, "twice"))
        await idle(engine)
    writes = [r for r in await tenant.requests(start) if r.is_write and r.name == "twice" and r.code < 300]
    assert len(writes) == 1 and (await tenant.get("twice"))["data"] == {"from": "last"}
    await tenant.reaches("app")


async def is_labelled(tenant, name):
    return LABEL in (await tenant.get(name))["metadata"].get("labels", {})
