"""Partitions are served without the kinds that cannot be listed, and those who need them say why."""

import asyncio
from dataclasses import replace

import orjson
import pytest

from fleet import Condition, Controller, Model, Resource, Watch
from fleet.compositions.crds import definitions
from fleet.custom.adapter import ControllerAdapter
from fleet.engine import partitions
from fleet.kube.client import connect
from fleet.kube.config import Cluster
from fleet.kube.discovery import AGGREGATED, API_SERVICE
from fleet.kube.errors import ApiError
from fleet.kube.install import apply_all
from fleet.kube.kinds import CONFIG_MAP, CRD
from fleet.local.ports import free_ports
from support.relay import Relay
from support.samples import new_crd
from support.shard import EVERYTHING, shard, tuned
from support.tenant import Tenant, compositions, config_map
from support.waiting import eventually

IMPATIENT = tuned(silence_seconds=0.5, outage_seconds=1)


@pytest.fixture
async def tenant(plane, client, namespace):
    await apply_all(client, definitions())
    return Tenant(plane, client, namespace)


async def gains(engine, wanted):
    gaining = asyncio.create_task(engine.gain(wanted))
    await eventually(gaining.done)
    gaining.result()


async def waits(tenant, name, why):
    status = (await tenant.reaches(name, "Unknown", why))["status"]
    assert [condition["status"] for condition in status["conditions"]] == ["False"]


@pytest.mark.parametrize("how", ["dead", "frozen"])
async def test_a_partition_changes_hands_while_the_remote_cluster_is_down(tenant, tmp_path, how):
    own = frozenset({partitions.partition_of(tenant.namespace, "")})
    async with Relay(tenant.plane, tmp_path) as remote:
        async with tenant.shard(remote=remote.cluster, settings=IMPATIENT) as engine:
            await tenant.emit("app", [config_map("made")])
            await tenant.reaches("app")
            await engine.drop(own)
            remote.go_down(frozen=how == "frozen")
            await gains(engine, own)
            await waits(tenant, "app", "its cluster is away: cannot reach")

        async with tenant.shard(remote=remote.cluster, settings=IMPATIENT):
            await waits(tenant, "app", "cannot reach")
            await tenant.delete("made", CONFIG_MAP)
            remote.come_back()
            await tenant.shows("made", {"key": "value"})
            await tenant.reaches("app")


async def test_a_lasting_outage_is_told_although_no_shard_dies(tenant, tmp_path):
    async with (
        Relay(tenant.plane, tmp_path) as remote,
        tenant.shard(remote=remote.cluster, settings=IMPATIENT),
    ):
        await tenant.emit("app", [config_map("made")])
        await tenant.reaches("app")
        remote.go_down()
        await waits(tenant, "app", "its cluster is away: cannot reach")
        remote.come_back()
        await tenant.reaches("app")


async def test_a_remote_cluster_that_refuses_is_told_of(tenant):
    async with tenant.shard(remote=tenant.plane.cluster):
        await tenant.emit("app", [config_map("made")])
        await tenant.reaches("app")
    async with tenant.shard(remote=Cluster(str(tenant.plane.kubeconfig_for("nobody")))):
        await waits(tenant, "app", "forbidden")


async def test_a_broken_aggregated_api_holds_up_only_those_who_need_its_kind(new_plane):
    plane, (kind, crd) = new_plane(controller_manager=False), new_crd()
    async with connect(plane.cluster) as client:
        await apply_all(client, [*definitions(), crd])
        tenant = Tenant(plane, client, "default")
        async with tenant.shard():
            await tenant.emit(
                "needy", [{"apiVersion": kind.api_version, "kind": kind.kind, "metadata": {"name": "w"}}]
            )
            await tenant.reaches("needy")
        spec = {"service": {"namespace": "default", "name": "absent"}, "insecureSkipTLSVerify": True}
        await client.patch(API_SERVICE, "", f"v1.{kind.group}", {"metadata": {"labels": None}, "spec": spec})

        async def broken():
            return b'"Stale"' in orjson.dumps(await client.request("GET", "/apis", accept=AGGREGATED))

        await eventually(broken)
        async with tenant.shard():
            await tenant.emit("bystander", [config_map("made")])
            await tenant.reaches("bystander")
            await waits(tenant, "needy", "is not available")


class Status(Model):
    conditions: list[Condition] = []  # noqa: RUF012


async def break_conversion(client, kind):
    """Objects are stored at v1, and the webhook that would make them v2 is not there."""
    webhook = {"url": f"https://127.0.0.1:{free_ports(1)[0]}"}
    conversion = {"clientConfig": webhook, "conversionReviewVersions": ["v1"]}
    await client.patch(
        CRD, "", kind.resource, {"spec": {"conversion": {"strategy": "Webhook", "webhook": conversion}}}
    )

    async def broken():
        try:
            await client.items(kind)
        except ApiError:
            return True

    await eventually(broken)


@pytest.mark.parametrize("role", ["owns", "watches"])
async def test_a_broken_conversion_webhook_holds_up_only_those_who_need_its_kind(tenant, role):
    client, (stored, crd) = tenant.client, new_crd(("v1", "v2"))
    kind, name = replace(stored, version="v2"), f"{stored.group}/v2/Widget"

    class Widget(Resource, api_version=kind.api_version):
        pass

    class Site(Resource, api_version=f"sites.{kind.group}/v1"):
        status: Status = Status()

    async def ready(root, ctx):
        ctx.set_condition("Ready", True, "Done")

    async def nothing(root, ctx):
        pass

    need = {role: [name if role == "owns" else Watch(name)]}
    sites = ControllerAdapter(lambda: Controller(Site, ready, namespace=tenant.namespace, **need))
    widgets = ControllerAdapter(lambda: Controller(Widget, nothing, namespace=tenant.namespace))
    site = Site.__declared__.kind
    await apply_all(client, [crd, *sites.crds()])

    async def says(status, why=""):
        (condition,) = (await tenant.get("s", site)).get("status", {}).get("conditions") or [{}]
        return condition.get("status") == status and why in condition.get("message", "")

    controllers = compositions(composition_namespace=tenant.namespace), sites
    widget = {"apiVersion": kind.api_version, "kind": kind.kind, "metadata": {"name": "w"}}
    try:
        async with shard(tenant.plane.cluster, *controllers, settings=IMPATIENT):
            await tenant.put(
                {"apiVersion": site.api_version, "kind": "Site", "metadata": {"name": "s"}}, site
            )
            await tenant.emit("needy", [widget])
            await tenant.reaches("needy")
            await eventually(lambda: says("True"))
        await break_conversion(client, kind)
        async with shard(
            tenant.plane.cluster, *controllers, widgets, holding=(), settings=IMPATIENT
        ) as engine:
            await gains(engine, EVERYTHING)
            await tenant.emit("bystander", [config_map("made")])
            await tenant.reaches("bystander")
            await waits(tenant, "needy", "")
            await eventually(lambda: says("Unknown", "cannot list"))
    finally:
        await client.patch(
            CRD, "", kind.resource, {"spec": {"conversion": {"strategy": "None", "webhook": None}}}
        )
