"""The flags that say which compositions Fleet handles, where it applies them, and whose fields it takes."""

import time

from fleet.compositions.api import COMPOSITION, SYMPHONY
from fleet.engine.partitions import LABEL
from fleet.kube.kinds import CONFIG_MAP, NAMESPACE
from support.manifests import SERVICE, service
from support.resources import becomes
from support.samples import config_map as sample
from support.tenant import Tenant, binding, computing, config_map, idle, ref
from support.waiting import eventually

VALUE = {"key": "value"}


async def new_namespace(client, name):
    await client.create(NAMESPACE, {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})
    return name


async def test_a_fleet_keeps_to_its_namespace(tenant, forecast):
    other = Tenant(tenant.plane, tenant.client, await new_namespace(tenant.client, f"{tenant.namespace}-b"))
    await other.emit("theirs", [config_map("theirs")])
    await tenant.emit("ours", [config_map("ours")])
    assert await forecast(tenant) == {("synthesize", "Composition", "ours"): "initial"}
    start = time.time()
    async with tenant.shard(cluster=tenant.audited()) as engine:
        await tenant.reaches("ours")
        await idle(engine)
        assert not [r for r in await tenant.requests(start) if r.namespace == other.namespace]
        async with other.shard():
            await other.reaches("theirs")


async def test_fleets_with_disjoint_selectors_run_side_by_side(tenant, forecast):
    for team in ("red", "blue", "neither"):
        await tenant.emit(team, [config_map(team)], labels={"team": team})
    await tenant.synthesizer("member", [config_map("member")])
    spec = {"variations": [{"synthesizer": {"name": tenant.synthesizer_name("member")}}]}
    metadata = {"name": "set", "labels": {"team": "blue"}}
    await tenant.put(
        {"apiVersion": "eno.azure.io/v1", "kind": "Symphony", "metadata": metadata, "spec": spec}, SYMPHONY
    )
    assert list(await forecast(tenant, composition_label_selector="team=red")) == [
        ("synthesize", "Composition", "red")
    ]
    async with tenant.shard(composition_label_selector="team=blue") as blue:
        await tenant.shows("member", VALUE)
        await tenant.reaches("blue")
        start = time.time()
        async with tenant.shard(cluster=tenant.audited(), composition_label_selector="team=red") as red:
            await tenant.reaches("red")
            await idle(red)
            await idle(blue)
            written = {r.name for r in await tenant.requests(start) if r.is_write}
            assert all(name.startswith("red") for name in written - {""}), written
            assert len(await tenant.slices()) == 3

            uid = (await tenant.get("red"))["metadata"]["uid"]
            await tenant.patch("red", {"metadata": {"labels": {"team": "blue"}}}, COMPOSITION)
            await eventually(lambda: sum(red.objects) == 0)
        await tenant.patch("red", {"data": {"key": "drift"}})
        assert (await tenant.shows("red", VALUE))["metadata"]["uid"] == uid
    untouched = await tenant.get("neither", COMPOSITION)
    assert "status" not in untouched and LABEL not in untouched["metadata"]["labels"]


async def test_resources_go_to_the_remote_cluster(tenant, eno, forecast):
    remote = Tenant(eno.tenant.plane, eno.client, await new_namespace(eno.client, tenant.namespace))
    options = {"remote": remote.plane.cluster}
    await tenant.put(config_map("setting", {"from": "here"}))
    await remote.put(config_map("setting", {"from": "there"}))
    await tenant.put(config_map("copy", {"a": "namesake"}))
    command = computing('[config_map("copy", inputs["setting"]["data"])]')
    await tenant.synthesizer("copy", command=command, refs=[ref("setting")])
    await tenant.composition("copy", bindings=[binding("setting")])
    async with tenant.shard(**options):
        await tenant.reaches("copy")
        await remote.shows("copy", {"from": "here"})
        await remote.patch("copy", {"data": {"from": "drift"}})
        await remote.shows("copy", {"from": "here"})
    assert await remote.slices() == []

    await remote.delete("copy", CONFIG_MAP)
    assert await forecast(tenant, **options) == {("create", "ConfigMap", "copy"): "it does not exist"}
    assert await remote.get("copy") is None
    async with tenant.shard(**options):
        await remote.shows("copy", {"from": "here"})
        await tenant.delete("copy")
        await tenant.gone("copy", COMPOSITION)
    assert await remote.get("copy") is None
    assert (await tenant.get("copy"))["data"] == {"a": "namesake"}


async def test_a_field_that_is_in_the_way_is_foretold_as_a_change_and_no_refusal(eno, forecast):
    tenant = eno.tenant
    await eno.leave("app", [service("web", {"name": "http", "port": 80})])
    await tenant.patch("web", {"spec": {"ports": [{"name": "http", "port": 81}]}}, SERVICE)
    assert list(await forecast(tenant)) == [("change", "Service", "web")]
    async with tenant.shard():
        await becomes(tenant, "web", lambda obj: [p["port"] for p in obj["spec"]["ports"]] == [80], SERVICE)


async def test_fields_are_taken_over_from_the_named_managers_only(eno, forecast):
    tenant = eno.tenant
    await tenant.client.create(
        CONFIG_MAP, sample(tenant.namespace, "app", key="value", old="1"), manager="helm"
    )
    for manager in ("kustomize", "bystander"):
        await tenant.client.apply(
            CONFIG_MAP, sample(tenant.namespace, "app", **{manager: "1"}), manager=manager
        )
    await eno.leave("app", [config_map("app")])
    options = {"migrating_field_managers": ("helm", "kustomize")}
    assert await forecast(tenant) == {}
    assert "migrating managers" in (await forecast(tenant, **options))["change", "ConfigMap", "app"]
    async with tenant.shard(**options):
        found = await tenant.shows("app", {"key": "value", "bystander": "1"})
    assert {entry["manager"] for entry in found["metadata"]["managedFields"]} == {"eno", "bystander"}
    assert await forecast(tenant, **options) == {}
