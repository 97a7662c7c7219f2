"""`fleet run --controllers flux` and `fleet place --from-cluster`, as users run them."""

import asyncio
import base64
import json

import pytest

from fleet.flux.names import DEPLOYMENT, HELM_RELEASE
from fleet.kube.install import apply_all
from fleet.kube.kinds import CRD, LEASE, Kind
from fleet.kube.lease import VERBS
from fleet.local.pki import Authority
from fleet.local.ports import free_ports
from support.fleet import Fleet, fleet, refusal
from support.flux import HOME, KEY, MAKES_TENANT, USER, grant, install_certificate, release
from support.waiting import eventually

REGISTRATION = Kind(
    "admissionregistration.k8s.io",
    "v1",
    "MutatingWebhookConfiguration",
    "mutatingwebhookconfigurations",
    namespaced=False,
)


@pytest.fixture
async def register(cozy):
    async def register(port, authority):
        rule = {"apiGroups": [HELM_RELEASE.group], "apiVersions": ["v2"], "resources": ["helmreleases"]}
        webhook = {
            "name": "flux.fleet.reconciler",
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "failurePolicy": "Ignore",
            "rules": [rule | {"operations": ["CREATE"]}],
            "clientConfig": {
                "url": f"https://127.0.0.1:{port}/mutate-helmrelease-shard",
                "caBundle": base64.b64encode(authority.certificate).decode(),
            },
        }
        head = {"apiVersion": REGISTRATION.api_version, "kind": REGISTRATION.kind}
        await cozy.client.apply(REGISTRATION, head | {"metadata": {"name": "fleet"}, "webhooks": [webhook]})

    yield register
    await cozy.client.request("DELETE", REGISTRATION.path())


async def test_alone_it_places_tenants_and_every_replica_admits_over_tls(cozy, register, tmp_path):
    assert not any(
        "eno" in each["metadata"]["name"] for each in await cozy.client.items(CRD, metadata_only=True)
    )
    await apply_all(cozy.client, grant("leases", [(LEASE, VERBS)], "default", user=USER))
    await cozy.tenant("tenant-root", 2)
    await cozy.tenant("tenant-a", 1)
    old, new, ports = Authority(tmp_path, "old"), Authority(tmp_path, "new"), free_ports(2)
    install_certificate(tmp_path, old)

    def replica(port):
        flags = "--controllers flux --runtime process --shards 1 --namespace default --flux-shards 2"
        webhook = ("--webhook-cert-dir", tmp_path, "--webhook-listen", f"127.0.0.1:{port}")
        return Fleet("run", *flags.split(), *webhook, kubeconfig=cozy.plane.kubeconfig_for(USER))

    async def born(*arguments, **options):
        return (await cozy.create(release(*arguments, **options)))["metadata"]["labels"][KEY]

    async def stamped():
        trial = await cozy.client.apply(HELM_RELEASE, release("tenant-a", "trial"), dry_run=True)
        return trial["metadata"]["labels"][KEY] == "shard1"

    with replica(ports[0]) as leader:
        await leader.ready()
        with replica(ports[1]) as standby:
            await cozy.ready(0, 1)
            await cozy.reaches(root="shard0", a="shard1")
            await register(ports[0], old)
            await eventually(stamped)
            assert await born("tenant-a", "new") == "shard1"
            assert await born("tenant-a", "bare", key=None) == "shard1"
            assert await born("tenant-root", "tenant-a", labels=MAKES_TENANT) == "shard1"
            assert await born("default", "of-no-tenant") == "tenants"
            await cozy.add("tenant-root", [2, 3], "tenants")

            await leader.until(lambda: 'fleet_flux{figure="helmreleases"} 8.0' in leader.get("/metrics")[1])
            series = {
                'cozy_flux_shard_load{shard="shard0"} 4.0',
                'cozy_flux_shard_load{shard="shard1"} 4.0',
                "cozy_flux_shard_tenants 2.0",
                "cozy_flux_shard_helmreleases 8.0",
                "cozy_flux_shard_pending_moves 0.0",
                "cozy_flux_shard_recommended_count 1.0",
                "cozy_flux_shard_moves_total 2.0",
            }
            await leader.until(lambda: series <= set(leader.get("/metrics")[1].splitlines()))
            shards = [
                {"name": f"shard{n}", "state": "ready", "tenants": 1, "helmreleases": 4} for n in (0, 1)
            ]
            await leader.until(lambda: (leader.status()["flux"] or {}).get("shards") == shards)

            async def missed():
                return not await stamped()

            await standby.printed("Serving /mutate-helmrelease-shard")
            await register(ports[1], new)
            await eventually(missed)
            install_certificate(tmp_path, new)
            await eventually(stamped)
            assert await standby.stop() == 0
        assert await leader.stop() == 0
    assert await born("tenant-a", "while-down") == "tenants"


async def test_place_prints_the_plan_for_a_cluster_and_writes_nothing(cozy):
    await cozy.provision(3)
    for name, releases, shard in [("c", 2, "shard2"), ("b", 1, None), ("a", 3, "shard0")]:
        await cozy.tenant(f"tenant-{name}", releases, shard)
    place = ("place", "--from-cluster", "--kubeconfig", cozy.plane.kubeconfig_for(USER))
    as_json, as_text = await asyncio.gather(
        asyncio.to_thread(fleet, *place, "--shards", "2", "-o", "json"),
        asyncio.to_thread(fleet, *place, "--flux-shards", "3", "--pinned-tenants", "tenant-a=shard1"),
    )
    assert json.loads(as_json.stdout) == {
        "assignment": {"tenant-a": 0, "tenant-b": 1, "tenant-c": 1},
        "moves": [{"tenant": "tenant-c", "weight": 2, "from": 2, "to": 1}],
        "loads_before": [3, 0, 2],
        "loads": [3, 3],
    }
    assert ["tenant-a", "3", "0", "1"] in map(str.split, as_text.stdout.splitlines())
    assert as_text.stdout.endswith("1 stay, 1 move, 1 new. Spread: 1.00.\n")
    assert await cozy.writes() == []

    await cozy.client.request("DELETE", DEPLOYMENT.path(HOME))
    stranger = ("--kubeconfig", cozy.plane.kubeconfig_for("stranger"))
    no_flux, no_rights = await asyncio.gather(
        asyncio.to_thread(refusal, *place), asyncio.to_thread(refusal, *place, *stranger)
    )
    assert "there is no Deployment flux" in no_flux
    assert "cannot list" in no_rights
