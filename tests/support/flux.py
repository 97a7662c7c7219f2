"""A cluster with Flux installed, and short ways to fill it with tenants and to see where they are."""

import asyncio
import time
import uuid
from collections import defaultdict

from fleet.engine.metrics import REGISTRY
from fleet.engine.partitions import CLUSTER
from fleet.flux.controller import Flux
from fleet.flux.names import DEPLOYMENT, HELM_RELEASE
from fleet.flux.options import FluxOptions
from fleet.kube.config import Cluster
from fleet.kube.kinds import NAMESPACE
from fleet.local.pki import LOOPBACK, write_private
from support.audit import requests
from support.shard import shard
from support.waiting import eventually

KEY = "sharding.fluxcd.io/key"
RECORD = "internal.cozystack.io/flux-shard"
MAKES_TENANT = {"apps.cozystack.io/application.kind": "Tenant"}
HOME = "cozy-fluxcd"
USER = "flux-placement"


def release(namespace, name, key="tenants", labels=None):
    labels = ({KEY: key} if key else {}) | (labels or {})
    return {
        "apiVersion": HELM_RELEASE.api_version,
        "kind": HELM_RELEASE.kind,
        "metadata": {"namespace": namespace, "name": name} | ({"labels": labels} if labels else {}),
        "spec": {"interval": "5m", "chartRef": {"kind": "OCIRepository", "name": "chart"}},
    }


def grant(name, rules, namespace="", user=None):
    """A role with these (kind, verbs), bound to the user of its own name by default."""
    role, api = "Role" if namespace else "ClusterRole", "rbac.authorization.k8s.io"
    head = {"apiVersion": f"{api}/v1", "metadata": {"name": name, "namespace": namespace}}
    rules = [{"apiGroups": [k.group], "resources": [k.plural], "verbs": list(verbs)} for k, verbs in rules]
    binding = {"roleRef": {"kind": role, "name": name}, "subjects": [{"kind": "User", "name": user or name}]}
    return [head | {"kind": role, "rules": rules}, head | {"kind": f"{role}Binding"} | binding]


def rights(user, on_releases=("list", "watch", "patch")):
    """No more than the controller says that it needs."""
    needs = Flux(FluxOptions()).needs()
    everywhere = [(need.kind, need.verbs) for need in needs if not need.namespace]
    at_home = [(need.kind, need.verbs) for need in needs if need.namespace]
    return grant(user, [*everywhere, (HELM_RELEASE, on_releases)]) + grant(user, at_home, HOME)


def install_certificate(folder, authority):
    certificate, key = authority.issue("webhook", hosts=LOOPBACK)
    write_private(folder / "tls.crt", certificate)
    write_private(folder / "tls.key", key)


def metric(name, **labels):
    return REGISTRY.get_sample_value(f"cozy_flux_shard_{name}", labels)


def syncs():
    return REGISTRY.get_sample_value("fleet_flux_syncs_total")


class Cozystack:
    """No controller manager runs here, so a Deployment is ready when the test says so."""

    def __init__(self, plane, client):
        self.plane, self.client, self.since = plane, client, time.time()

    def cluster(self, user=USER):
        return Cluster(str(self.plane.kubeconfig_for(user)))

    async def start(self, user=USER, **options):
        """`async with await cozy.start():` runs the controller, with no pause between batches."""
        await self.cached()
        controller = Flux(FluxOptions(**{"batch_interval": 0, "burst": 0.01} | options))
        return shard(self.cluster(user), controller, holding={CLUSTER})

    async def cached(self):
        """Waits until the server's watch cache, which a first list comes from, has all that was written."""

        async def current(kind):
            cached = []
            await self.client.list(kind, cached.append, metadata_only=True)
            stored = await self.client.items(kind, metadata_only=True)
            return _versions(cached) == _versions(stored)

        for kind in (HELM_RELEASE, DEPLOYMENT, NAMESPACE):
            await eventually(lambda kind=kind: current(kind))

    async def tenant(self, name, releases, shard=None):
        """With a shard it is settled there. Without, it is on the legacy key."""
        labels = {RECORD: shard} if shard else {}
        await self.client.create(NAMESPACE, {"metadata": {"name": name, "labels": labels}})
        await self.add(name, range(releases), shard or "tenants")

    async def add(self, namespace, numbers, key):
        await asyncio.gather(*(self.create(release(namespace, f"app{number}", key)) for number in numbers))

    async def remove(self, namespace, numbers):
        await asyncio.gather(*(self.client.delete(HELM_RELEASE, namespace, f"app{n}") for n in numbers))

    async def create(self, obj):
        return await self.client.create(HELM_RELEASE, obj)

    async def label(self, namespace, name, key):
        await self.client.patch(HELM_RELEASE, namespace, name, {"metadata": {"labels": {KEY: key}}})

    async def key(self, namespace, name):
        return (await self.client.get(HELM_RELEASE, namespace, name))["metadata"].get("labels", {}).get(KEY)

    async def deployment(self, name):
        return await self.client.find(DEPLOYMENT, HOME, name)

    async def plain_deployment(self, name, labels=None):
        selector = {"app.kubernetes.io/name": name}
        pod = {"containers": [{"name": "helm-controller", "image": "old"}]}
        spec = {
            "selector": {"matchLabels": selector},
            "template": {"metadata": {"labels": selector}, "spec": pod},
        }
        metadata = {"name": name, "namespace": HOME, "labels": labels}
        await self.client.create(DEPLOYMENT, {"metadata": metadata, "spec": spec})

    async def ready(self, *indexes, replicas=1, **status):
        """Waits for these shards' Deployments, and reports their replicas."""
        for name in (f"helm-controller-shard{index}" for index in indexes):
            await eventually(lambda name=name: self.deployment(name))
            patch = {"status": {"replicas": 1, "readyReplicas": replicas} | status}
            await self.client.patch(DEPLOYMENT, HOME, name, patch, subresource="status")

    async def provision(self, count):
        """Ready shards, before any tenant exists."""
        async with await self.start(shards=count):
            await self.ready(*range(count))
        self.since = time.time()

    async def shards(self):
        names = [each["metadata"]["name"] for each in await self.client.items(DEPLOYMENT, namespace=HOME)]
        return sorted(int(name.removeprefix("helm-controller-shard")) for name in names if "shard" in name)

    async def has_shards(self, *indexes):
        async def found():
            assert await self.shards() == list(indexes)
            return True

        await eventually(found)

    async def homes(self):
        """Each tenant namespace's label and its HelmReleases' keys: `shard0`, or `shard0+tenants`."""
        found = defaultdict(set)
        for kind, label, field in ((NAMESPACE, RECORD, "name"), (HELM_RELEASE, KEY, "namespace")):
            for each in await self.client.items(kind, labels=label, metadata_only=True):
                if each["metadata"][field].startswith("tenant-"):
                    found[each["metadata"][field]].add(each["metadata"]["labels"][label])
        return {name.removeprefix("tenant-"): "+".join(sorted(keys)) for name, keys in found.items()}

    async def reaches(self, **homes):
        async def reached():
            assert await self.homes() == homes
            return True

        await eventually(reached)

    async def counts(self, **figures):
        def shown():
            assert {name: metric(name) for name in figures} == figures
            return True

        await eventually(shown)

    async def synced(self):
        """Returns once a whole sync has run, set off by HelmReleases that belong to no tenant."""
        for _ in range(2):
            before = syncs()
            await self.create(release("default", f"poke-{uuid.uuid4().hex}", "poke"))
            await eventually(lambda before=before: syncs() > before)

    async def writes(self, user=USER):
        """What the controller has written, oldest first."""
        marker = f"marker-{uuid.uuid4().hex}"
        await self.deployment(marker)

        def logged():
            made = requests(self.plane, self.since)
            return made if any(request.name == marker for request in made) else None

        return [request for request in await eventually(logged) if request.user == user and request.is_write]


def _versions(objects):
    return {each["metadata"]["resourceVersion"] for each in objects}
