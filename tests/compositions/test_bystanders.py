"""A tenant is served while many others are stuck, and before any of them has been given up on."""

import asyncio

import pytest

from actors.coordinator.permits import Permits
from bench.operator_fleet import Kit
from bench.webhook import hanging_webhook
from fleet.compositions.api import COMPOSITION
from fleet.compositions.tallies import SYNTHESES
from fleet.custom.adapter import ControllerAdapter, Reference
from fleet.custom.model import crd_of
from fleet.engine.limits import LimiterClient
from fleet.engine.settings import DEFAULTS
from fleet.kube.install import apply_all
from fleet.kube.kind_limits import MOST
from fleet.kube.kinds import CONFIG_MAP, NAMESPACE, Kind
from support.relay import Relay
from support.shard import shard
from support.tenant import Tenant, compositions, config_map, gated, idle, printing
from support.waiting import eventually

SERVICE = Kind("", "v1", "Service", "services")
WEB = {"apiVersion": "v1", "kind": "Service", "metadata": {"name": "web"}, "spec": {"clusterIP": "None"}}
MANY = DEFAULTS.workers + 4


def coordinated(size):
    """A limiter that the coordinator's own permits serve."""
    limiter, permits = LimiterClient(), Permits(size)

    def exchange():
        permits.report("shard", limiter.limit(SYNTHESES).usage())
        permits.grant(0)
        assert permits.used <= size
        if grants := permits.grants("shard"):
            limiter.limit(SYNTHESES).grant(grants)

    limiter.on_change = lambda: asyncio.get_running_loop().call_soon(exchange)
    return limiter


class Remote(Relay):
    frozen = False

    def freeze(self):
        """New connections are taken, and fall silent too."""
        self.frozen = True
        self.silence()

    async def _pump(self, link, *streams):
        link.silent |= self.frozen
        await super()._pump(link, *streams)


class Crowd:
    def __init__(self, tenant):
        self.tenant, self.labels, self.members = tenant, {"test": tenant.namespace}, []

    def controller(self, **options):
        return compositions(composition_label_selector=f"test={self.tenant.namespace}", **options)

    async def gather(self, count):
        names = [f"{self.tenant.namespace}-{index}" for index in range(count)]
        for name in names:
            namespace = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}
            await self.tenant.client.create(NAMESPACE, namespace)
        self.members = [Tenant(self.tenant.plane, self.tenant.client, name) for name in names]
        return names

    async def use(self, synthesizer, members=None):
        for member in members or self.members:
            named = {"synthesizer": {"name": self.tenant.synthesizer_name(synthesizer)}}
            head = {"apiVersion": COMPOSITION.api_version, "kind": COMPOSITION.kind}
            await member.put(
                head | {"metadata": {"name": "app", "labels": self.labels}, "spec": named}, COMPOSITION
            )

    async def statuses(self):
        found = await self.tenant.client.items(COMPOSITION, labels=f"test={self.tenant.namespace}")
        return [c.get("status", {}) for c in found if c["metadata"]["namespace"] != self.tenant.namespace]

    async def serve_the_bystander(self):
        """A new composition, and a repair."""
        await self.tenant.emit("mine", [config_map("mine")], labels=self.labels)
        await self.tenant.reaches("mine")
        await self.tenant.patch("mine", {"data": {"key": "edited"}})
        await self.tenant.shows("mine", {"key": "value"})


@pytest.fixture
def crowd(tenant):
    return Crowd(tenant)


@pytest.mark.parametrize(
    ("kind", "item"), [(SERVICE, WEB), (CONFIG_MAP, config_map("web"))], ids=["another kind", "the same kind"]
)
async def test_a_webhook_that_hangs_holds_up_no_tenant_that_it_spares(tenant, crowd, tmp_path, kind, item):
    names = await crowd.gather(MANY)
    await tenant.synthesizer("stuck", [item])
    async with shard(tenant.plane.cluster, crowd.controller(), limiter=coordinated(10)) as engine:
        async with hanging_webhook(tenant.client, tmp_path, kind, names, seconds=30) as webhook:
            await crowd.use("stuck")
            await eventually(
                lambda: len(engine.workqueue.running) >= DEFAULTS.workers and not engine.jobs.running
            )
            await crowd.serve_the_bystander()
            assert webhook.ended == 0 < webhook.held <= MOST

        async def recovered():
            return all(status.get("currentSynthesis", {}).get("ready") for status in await crowd.statuses())

        await eventually(recovered)


async def test_a_permit_does_not_lie_idle_with_a_composition_whose_requests_hang(tenant, crowd, tmp_path):
    names = await crowd.gather(1)
    await tenant.synthesizer("stuck", [WEB])
    await tenant.synthesizer("mended", [config_map("mended")])
    async with shard(tenant.plane.cluster, crowd.controller(), limiter=coordinated(1)):
        await crowd.use("stuck")
        await crowd.members[0].reaches("app")
        async with hanging_webhook(tenant.client, tmp_path, SERVICE, names, seconds=30) as webhook:
            paused = {"metadata": {"annotations": {"fleet.reconciler/paused": "true"}}}
            await crowd.members[0].patch("app", paused, COMPOSITION)
            await eventually(crowd.members[0].events)
            await crowd.members[0].delete("web", SERVICE)
            await crowd.use("mended")
            await crowd.members[0].patch("app", {"metadata": {"annotations": None}}, COMPOSITION)
            await eventually(lambda: webhook.held)
            await crowd.serve_the_bystander()
            assert webhook.ended == 0
            webhook.hang_up()
            await crowd.members[0].shows("mended", {"key": "value"})


async def test_a_frozen_remote_cluster_holds_up_no_other_controller(tenant, crowd, tmp_path, monkeypatch):
    monkeypatch.setattr("fleet.kube.transport.CONNECT_TIMEOUT", 600)
    monkeypatch.setattr("fleet.kube.transport.SERVER_TIMEOUT", 600)
    await apply_all(tenant.client, [crd_of(Kit)])
    await crowd.gather(MANY)
    await tenant.synthesizer("stuck", [config_map("remote")])
    kit = {"apiVersion": Kit.__declared__.kind.api_version, "kind": "Kit", "metadata": {"name": "kit"}}
    async with Remote(tenant.plane, tmp_path) as relay:
        remote = crowd.controller(remote=relay.cluster)
        async with shard(
            tenant.plane.cluster, remote, ControllerAdapter(Reference("bench.operator_fleet:controller", "."))
        ) as engine:
            await tenant.emit("first", [config_map("first")], labels=crowd.labels)
            await tenant.reaches("first")
            await idle(engine)
            relay.freeze()
            await crowd.use("stuck")
            await eventually(
                lambda: len(engine.workqueue.running) >= DEFAULTS.workers and not engine.jobs.running
            )
            await tenant.put(kit | {"spec": {"level": "info"}}, Kit.__declared__.kind)
            await tenant.shows("kit-0", {"part": "0", "level": "info"})
            assert not [member for member in crowd.members if await member.get("remote")]


@pytest.mark.parametrize(("limit", "hanging"), [(10, 1), (1, 2)])
async def test_synthesizers_that_hang_make_room_for_another(tenant, crowd, tmp_path, limit, hanging):
    await crowd.gather(limit + 3)
    controller = crowd.controller(synthesis_timeout=600)
    async with shard(tenant.plane.cluster, controller, limiter=coordinated(limit)) as engine:
        for index in range(hanging):
            await tenant.synthesizer(f"hangs-{index}", command=["sleep", "600"])
            await crowd.use(f"hangs-{index}", crowd.members[index::hanging])
        await eventually(lambda: len(engine.jobs.running) == limit)
        await crowd.serve_the_bystander()
        await eventually(lambda: len(engine.jobs.running) == limit)
        assert not [status for status in await crowd.statuses() if status.get("simplified", {}).get("error")]


async def test_the_retries_of_some_tenants_make_room_for_another_of_the_same_synthesizer(
    tenant, crowd, tmp_path
):
    await crowd.gather(4)
    mark = f"{tmp_path}/$COMPOSITION_NAMESPACE"
    script = f'[ $COMPOSITION_NAME = mine ] && exec "$@"; [ -e {mark} ] && sleep 600; touch {mark}; exit 1'
    controller = crowd.controller(synthesis_timeout=600)
    async with shard(tenant.plane.cluster, controller, limiter=coordinated(2)) as engine:
        await tenant.synthesizer("mine", command=["sh", "-c", script, "sh", *printing([])])
        await crowd.use("mine")

        async def hanging():
            flights = [status.get("inFlightSynthesis", {}) for status in await crowd.statuses()]
            retries = [f for f in flights if f.get("attempts", 0) > 1 and "canceled" not in f]
            return len(retries) == len(engine.jobs.running) == 2

        await eventually(hanging)
        await tenant.composition("mine", labels=crowd.labels)
        await tenant.reaches("mine")


async def test_a_slow_synthesizer_that_loses_its_only_permit_gets_longer_each_time(tenant, tmp_path):
    tenant.timing.overdue = 0.1
    command = ["sh", "-c", 'sleep 1; exec "$@"', "sh", *gated([], tmp_path / "gate")]
    async with tenant.shard(limiter=coordinated(1)) as engine:
        await tenant.synthesizer("slow", command=command)
        await tenant.synthesizer("quick")
        await tenant.composition("slow")
        await eventually(lambda: engine.jobs.running)
        for number in range(20):
            await tenant.composition("quick", synthesisEnv=[{"name": "V", "value": str(number)}])
            await tenant.reaches("quick")
            (tmp_path / "gate").touch()
            if done := (await tenant.status("slow")).get("currentSynthesis"):
                break
    assert done["attempts"] > 1
