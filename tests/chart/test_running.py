"""A release of every controller, whose Pods really run."""

import asyncio
import itertools
import json
import re
from dataclasses import dataclass

import pytest
import pytest_asyncio

from actors.leases import DRIVER_LEASE
from fleet.cli.composition_flags import CompositionFlags
from fleet.cli.controllers import ControllerFlags
from fleet.cli.pod_flags import PodFlags
from fleet.compositions.api import COMPOSITION, SYMPHONY, SYNTHESIZER
from fleet.engine.controller import Need
from fleet.flux.names import DEPLOYMENT, HELM_RELEASE
from fleet.kube import lease
from fleet.kube.client import connect
from fleet.kube.config import Cluster
from fleet.kube.discovery import Discovery
from fleet.kube.documents import read_objects
from fleet.kube.install import apply_all
from fleet.kube.kinds import CONFIG_MAP, LEASE, NAMESPACE, SECRET, Kind
from support import flux
from support.audit import requests
from support.brokers import brokers
from support.chart import ALL_CONTROLLERS, MONITORING, ROOT, Release, render, restricted_namespace
from support.fleet import fleet
from support.kubelet import Kubelet, kubelet
from support.node import hollow_node, running_node
from support.promtool import alerts, dashboard_queries, promtool
from support.resources import custom
from support.tenant import Tenant, binding, config_map, printing, ref
from support.webhook import Chat, webhook

pytestmark = pytest.mark.asyncio(loop_scope="module")

HOME, SYNTHESIS = "fleet-system", "fleet-synthesis"
USER = f"system:serviceaccount:{HOME}:fleet"
SERVICE = Kind("", "v1", "Service", "services")
CLAIM = Kind("", "v1", "PersistentVolumeClaim", "persistentvolumeclaims")
BUDGET = Kind("policy", "v1", "PodDisruptionBudget", "poddisruptionbudgets")
STATEFUL_SET = Kind("apps", "v1", "StatefulSet", "statefulsets")
RIVVEN = Kind("rivven.hupe1980.github.io", "v1alpha1", "RivvenCluster", "rivvenclusters")
FLOW_SCHEMA = Kind("flowcontrol.apiserver.k8s.io", "v1", "FlowSchema", "flowschemas", namespaced=False)
ECHO = "python://support.echo:synthesize"
SHARED = custom(SYNTHESIZER, "shared", spec={"image": ECHO})
STUCK = "eno_compositions_stuck_reconciling_total"

VALUES = ALL_CONTROLLERS | {
    "compositions": {"synthesisNamespace": SYNTHESIS},
    # The default would allow anything, and so hide a right that a controller's own role lacks.
    "rbac": {"apply": [{"apiGroups": [""], "resources": ["configmaps"], "verbs": ["*"]}]},
    "flags": {
        "shards": 2,
        "allow-python": ["support"],
        "rollout-cooldown": "10ms",
        "synthesis-timeout": "3m",
        "lease-duration": "1m",
        "watchdog-threshold": "1s",
        "flux-shards": 1,
    },
    "notify": {"secret": "chat"},
    "env": [{"name": "PYTHONPATH", "value": str(ROOT / "tests")}],
}


COMPOSITIONS = CompositionFlags(pods=PodFlags(synthesis_image="any", synthesis_namespace=SYNTHESIS))
CHECKED = [
    *(
        need
        for each in ControllerFlags("compositions,flux,rivven", COMPOSITIONS).chosen()
        for need in each.needs()
    ),
    Need(LEASE, lease.VERBS, namespace=HOME),
    Need(HELM_RELEASE, ("list", "watch", "patch")),
]


def is_checked(request):
    """Whether a driver that lacks the right to this request refuses to start, or needs no right to it."""
    if request.resource in ("", "selfsubjectaccessreviews"):
        return True
    return any(
        (need.kind.plural, need.subresource) == (request.resource, request.subresource)
        and request.verb in need.verbs
        and need.namespace in ("", request.namespace)
        for need in CHECKED
    )


@dataclass
class Installed:
    plane: object
    client: object
    release: Release
    node: Kubelet
    chat: Chat

    async def tenant(self, name):
        await self.client.create(NAMESPACE, {"metadata": {"name": name}})
        return Tenant(self.plane, self.client, name)

    async def steady(self):
        """Waits for a leader and a standby, and returns the leader."""
        await self.node.until(lambda: [pod.ready for pod in self.node.drivers] == [True, True])
        return await self.node.leader()

    async def none_refused(self, tenant):
        await tenant.requests(0)
        made = [request for request in requests(self.plane) if request.user == USER]
        assert any(request.is_write and request.namespace == tenant.namespace for request in made)
        assert [request for request in made if request.code in (401, 403)] == []
        assert {(r.verb, r.resource, r.subresource, r.namespace) for r in made if not is_checked(r)} == set()


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def installed(plane, upstream):
    def wanted(obj):
        names = (HELM_RELEASE.resource, flux.HOME, "flux")
        return obj["metadata"]["name"] in names and obj["kind"] != "ResourceQuota"

    async with connect(plane.cluster) as client, webhook() as chat:
        await apply_all(client, filter(wanted, read_objects(upstream / "flux/fluxcd.yaml")))
        await restricted_namespace(client, SYNTHESIS)
        release = Release(plane, await restricted_namespace(client, HOME))
        hook = {"metadata": {"name": "chat", "namespace": HOME}, "stringData": {"url": chat.url + "\n"}}
        await client.create(SECRET, hook)
        await release.install(VALUES)
        # No cluster IP leads anywhere here, and the API server must not try one.
        await client.delete(SERVICE, HOME, "fleet-webhook")
        async with (
            kubelet(plane, client, HOME) as node,
            running_node(client, SYNTHESIS),
            hollow_node(client, flux.HOME),
        ):
            yield Installed(plane, client, release, node, chat)


async def test_a_kind_can_be_proven_gone_with_the_charts_rights(installed):
    async with connect(Cluster(str(installed.plane.kubeconfig_for(USER)))) as client:
        assert await Discovery(client).locate("gone.example.com", "Thing") is None


async def test_compositions_have_the_rights_that_they_need(installed):
    await installed.steady()
    tenant = await installed.tenant("compositions")
    await tenant.put(config_map("settings"))
    await tenant.synthesizer("app", [config_map("first")], refs=[ref("settings")])
    await tenant.composition("app", bindings=[binding("settings")])
    await tenant.synthesizer("part", [config_map("part")], keep_warm="1ms")
    variations = [{"synthesizer": {"name": tenant.synthesizer_name("part")}}]
    symphony = {"apiVersion": SYMPHONY.api_version, "kind": SYMPHONY.kind, "metadata": {"name": "all"}}
    await tenant.put(symphony | {"spec": {"variations": variations}}, SYMPHONY)
    await tenant.reaches("app")

    await tenant.synthesizer("app", command=printing([config_map("second")]), refs=[ref("settings")])
    await tenant.shows("second", {"key": "value"})
    await tenant.gone("first")

    async def symphony_is_ready():
        return (await tenant.get("all", SYMPHONY)).get("status", {}).get("ready")

    await installed.node.until(symphony_is_ready)

    await tenant.synthesizer("part", [])
    await installed.node.until(lambda: installed.chat.lines("it would remove 1 of 1 resources"))
    await installed.node.until(lambda: installed.client.find(CONFIG_MAP, HOME, "fleet-notified"))
    await tenant.delete("app")
    await tenant.delete("all", SYMPHONY)
    for gone in (("app", COMPOSITION), ("all", SYMPHONY), ("second",)):
        await tenant.gone(*gone)
    await installed.none_refused(tenant)


async def test_flux_has_the_rights_that_it_needs_and_a_standby_serves_its_webhook(installed):
    leader, client = await installed.steady(), installed.client
    (standby,) = set(installed.node.drivers) - {leader}
    spec = {"type": "ExternalName", "externalName": standby.ip}
    await client.create(SERVICE, {"metadata": {"name": "fleet-webhook", "namespace": HOME}, "spec": spec})
    cozy, tenant = flux.Cozystack(installed.plane, client), await installed.tenant("tenant-a")
    await cozy.plain_deployment("flux-tenants")
    await cozy.create(flux.release("tenant-a", "old"))

    async def placed():
        return await cozy.key("tenant-a", "old") == "shard0" and not await cozy.deployment("flux-tenants")

    async def born_on_its_shard():
        tried = await client.apply(HELM_RELEASE, flux.release("tenant-a", "new"), dry_run=True)
        return tried["metadata"]["labels"][flux.KEY] == "shard0"

    await installed.node.until(placed)
    await installed.node.until(born_on_its_shard)
    await client.delete(SERVICE, HOME, "fleet-webhook")

    containers = (await cozy.deployment("flux"))["spec"]["template"]["spec"]["containers"]
    index = [container["name"] for container in containers].index("helm-controller")
    image = [{"op": "replace", "path": f"/spec/template/spec/containers/{index}/image", "value": "newer"}]
    await client.patch(DEPLOYMENT, flux.HOME, "flux", image)

    async def followed():
        shard = await cozy.deployment("helm-controller-shard0")
        return shard["spec"]["template"]["spec"]["containers"][0]["image"] == "newer"

    await installed.node.until(followed)
    await tenant.delete("old", HELM_RELEASE)
    await installed.none_refused(tenant)


async def test_rivven_has_the_rights_that_it_needs(installed):
    await installed.steady()
    tenant, until = await installed.tenant("brokers"), installed.node.until
    cluster = {"apiVersion": RIVVEN.api_version, "kind": RIVVEN.kind, "metadata": {"name": "events"}}
    cluster["metadata"]["annotations"] = {"fleet.reconciler/keep-volumes": "false"}

    async def runs(replicas):
        status = (await tenant.get("events", RIVVEN)).get("status", {})
        counts = (await tenant.get("rivven-events", STATEFUL_SET) or {}).get("status")
        seen = status.get("phase"), status.get("readyReplicas")
        assert seen == ("Running", replicas), f"{status}, with a StatefulSet at {counts}"
        return True

    async with hollow_node(installed.client, tenant.namespace), brokers(installed.client, tenant.namespace):
        await tenant.put(cluster | {"spec": {"replicas": 2}}, RIVVEN)
        await until(lambda: runs(2))
        assert await tenant.get("rivven-events-cluster", SECRET)
        assert await tenant.get("data-rivven-events-1", CLAIM)
        # This also changes the template, and hangs at two ready unless the StatefulSet names a partition.
        await tenant.put(
            cluster | {"spec": {"replicas": 1, "podDisruptionBudget": {"enabled": False}}}, RIVVEN
        )
        await until(lambda: runs(1))
        await tenant.gone("rivven-events-pdb", BUDGET)
        await tenant.delete("events", RIVVEN)
        for gone in (("events", RIVVEN), ("rivven-events", STATEFUL_SET), ("data-rivven-events-1", CLAIM)):
            await tenant.gone(*gone)
    await installed.none_refused(tenant)


async def test_a_rolling_restart_under_load_loses_no_change(installed):
    await installed.steady()
    client, node = installed.client, installed.node
    tenants = [await installed.tenant(f"load-{number}") for number in range(4)]
    for tenant in tenants:
        await tenant.synthesizer("echo", image=ECHO)
    wanted = {}

    async def change_without_end():
        """Each is changed only once, so that no later change can mend a lost one."""
        for step in itertools.count():
            for age, version in ((0, "created"), (3, "changed"), (6, None)):
                number = step - age
                tenant, name = tenants[number % len(tenants)], f"app-{number}"
                if number >= 0 and version:
                    await tenant.composition(
                        name, "echo", synthesisEnv=[{"name": "VERSION", "value": version}]
                    )
                    wanted[tenant.namespace, name] = version
                elif number >= 0 and number % 3 == 0:
                    await tenant.delete(name)
                    del wanted[tenant.namespace, name]
            if enough.is_set():
                return
            await asyncio.sleep(0.15)

    async def outputs():
        found = [obj for t in tenants for obj in await client.items(CONFIG_MAP, namespace=t.namespace)]
        versions = {(obj["metadata"]["namespace"], obj["metadata"]["name"]): obj["data"] for obj in found}
        return {key: data["version"] for key, data in versions.items() if "version" in data}

    async def converged():
        assert await outputs() == wanted
        made = [obj for t in tenants for obj in await client.items(COMPOSITION, namespace=t.namespace)]
        statuses = [obj.get("status", {}).get("simplified", {}).get("status") for obj in made]
        assert statuses == ["Ready"] * len(wanted)
        return True

    old, enough = set(node.drivers), asyncio.Event()
    changing = asyncio.create_task(change_without_end())
    try:
        await node.until(outputs)
        restart = {"spec": {"template": {"metadata": {"annotations": {"restarted": "now"}}}}}
        await client.patch(DEPLOYMENT, HOME, "fleet", restart)

        def replaced():
            if not any(pod.ready for pod in node.drivers):
                raise RuntimeError("no driver is ready")
            return old.isdisjoint(node.drivers)

        await node.until(replaced)
        leader = await installed.steady()
    finally:
        enough.set()
        await changing
    await node.until(converged)
    assert leader not in old
    await installed.none_refused(tenants[0])


async def test_only_lease_requests_take_the_charts_flow_schema(installed):
    leader = await installed.steady()
    schema = await installed.client.get(FLOW_SCHEMA, "", f"fleet.{HOME}-leases")

    async def matched(path):
        return (await leader.ask_api_server(path))["X-Kubernetes-PF-FlowSchema-UID"] == schema["metadata"][
            "uid"
        ]

    assert await matched(LEASE.path(HOME, DRIVER_LEASE))
    assert not await matched(NAMESPACE.path("", HOME))


async def test_a_real_scrape_passes_promtool_and_has_all_that_alerts_dashboard_and_manual_use(installed):
    leader, tenant = await installed.steady(), await installed.tenant("scraped")
    echo = await tenant.synthesizer("echo", image=ECHO)
    marks = {"eno.azure.io/owner": "team/a", "fleet.reconciler/rollout": "1"}
    await tenant.patch(echo["metadata"]["name"], {"metadata": {"annotations": marks}}, SYNTHESIZER)
    await tenant.composition("echo", synthesisEnv=[{"name": "VERSION", "value": "1"}])
    await tenant.reaches("echo")

    async def recorded():
        return (await leader.scrape()).value(
            "fleet_rollout_state", synthesizer="scraped-echo", state="Complete"
        )

    await installed.node.until(recorded)
    await tenant.synthesizer("echo", image="python://support.echo:missing")
    await tenant.put(custom(RIVVEN, "invalid", spec={"replicas": -1}), RIVVEN)

    objects = render(MONITORING)
    queries = [*dashboard_queries(objects), *(alert["expr"] for alert in alerts(objects))]
    manual = re.findall(r"`((?:fleet|eno)_\w+)(?:\{([\w,]+)\})?`", (ROOT / "docs/monitoring.md").read_text())

    async def complete():
        scrape = await leader.scrape()
        for query in queries:
            scrape.check_has_series_of(query)
        for name, labels in manual:
            assert scrape.labels_of(name) == set(filter(None, labels.split(","))), name
        assert scrape.value(STUCK, synthesizer="scraped-echo", owner="team/a") == 0
        assert scrape.value("eno_synthesis_result_total", synthesizer="scraped-echo", result="timeout")
        assert scrape.value("fleet_synthesis_failures_total", synthesizer="scraped-echo", reason="error")
        assert scrape.value("fleet_reconcile_errors_total", kind=RIVVEN.kind)
        return scrape

    scrape = await installed.node.until(complete)
    described_elsewhere = ("cozy_flux", "fleet_flux", "rivven_operator")
    undocumented = scrape.types.keys() - {name for name, _ in manual}
    assert {name for name in undocumented if not name.startswith(described_elsewhere)} == set()
    promtool("check", "metrics", text=scrape.text)
    for pod in set(installed.node.drivers) - {leader}:
        standby = await pod.scrape()
        assert standby.value("fleet_leader") == 0
        promtool("check", "metrics", text=standby.text)


async def test_no_series_names_a_tenant_and_no_counter_falls_when_a_shard_dies(installed):
    leader, until = await installed.steady(), installed.node.until
    tenants = [await installed.tenant(f"guest-{number}") for number in range(6)]
    await installed.client.apply(SYNTHESIZER, SHARED, manager="test")
    for tenant in tenants:
        env = [{"name": "VERSION", "value": "1"}]
        for name, used in (("guest-app", "shared"), ("guest-typo", f"{tenant.namespace}-typo")):
            spec = {"synthesizer": {"name": used}, "synthesisEnv": env}
            await tenant.put(custom(COMPOSITION, name, spec=spec), COMPOSITION)

    async def all_counted():
        scrape = await leader.scrape()
        assert scrape.value("eno_synthesis_result_total", synthesizer="shared", result="success") == 6
        assert scrape.value("fleet_compositions", status="MissingSynthesizer") == 6
        assert scrape.value(STUCK, synthesizer="", owner="") == 6
        return scrape

    scrapes = [await until(all_counted)]
    assert "guest" not in scrapes[0].text
    status = await asyncio.to_thread(
        fleet, "status", "-o", "json", "--kubeconfig", installed.plane.kubeconfig
    )
    leader.process(json.loads(status.stdout)["shards"][0]["pid"]).kill()

    async def replaced():
        scrapes.append(scrape := await leader.scrape())
        assert scrape.value("fleet_actor_restarts_total", role="shard") == 1
        return scrape.value("fleet_shards") == 2 and scrape.value("fleet_partitions_unserved") == 0

    await until(replaced)
    for before, after in itertools.pairwise(scrape.counters() for scrape in scrapes):
        assert [series for series, value in before.items() if after.get(series, -1) < value] == []
