"""TargetClusters on real API servers, for one tenant."""

import base64
from contextlib import suppress

from fleet.compositions.api import COMPOSITION, SYMPHONY, SYNTHESIZER
from fleet.compositions.clusters.api import TARGET_CLUSTER, cluster_definition
from fleet.compositions.target_name import CLUSTER
from fleet.engine.ratelimiter import Backoff
from fleet.kube.errors import NotFound
from fleet.kube.install import apply_all
from fleet.kube.kinds import NAMESPACE, SECRET
from support.shard import tuned
from support.tenant import Tenant
from support.waiting import eventually

IMPATIENT = tuned(outage_seconds=3, silence_seconds=1, probe_seconds=1, reconnects=Backoff(0.1, 0.5))


def secret(name, **data):
    encoded = {key: base64.b64encode(value).decode() for key, value in data.items()}
    return {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "data": encoded}


class Clusters:
    """`far[0]` and `far[1]` are the tenant on two other servers. A cluster's short name is made unique."""

    def __init__(self, tenant, planes, clients):
        self.tenant, self.client = tenant, tenant.client
        self.far = [Tenant(*each, tenant.namespace) for each in zip(planes, clients, strict=True)]

    async def __aenter__(self):
        await apply_all(self.client, [cluster_definition()])
        for each in self.far:
            await self.add_namespace(each)
        self.tenant.timing.poll = self.tenant.timing.set_removal = 0.2
        return self

    async def __aexit__(self, *_):
        """Or the next test's shard would serve them."""
        for kind in (SYMPHONY, COMPOSITION, SYNTHESIZER, TARGET_CLUSTER):
            for obj in await self.client.items(kind, metadata_only=True):
                place = obj["metadata"].get("namespace", ""), obj["metadata"]["name"]
                if self.tenant.namespace in "/".join(place):
                    with suppress(NotFound):
                        await self.client.patch(kind, *place, {"metadata": {"finalizers": None}})
                        await self.client.delete(kind, *place)

    async def add_namespace(self, far):
        await far.put(
            {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": far.namespace}}, NAMESPACE
        )

    def name(self, short):
        return f"{self.tenant.namespace}-{short}"

    def on(self, short):
        return {CLUSTER: self.name(short)}

    def shard(self, **options):
        return self.tenant.shard(**{"settings": IMPATIENT, "health_delay": 0.1} | options)

    async def store(self, short, **data):
        await self.tenant.put(secret(short, **data), SECRET)

    async def add(self, short, kubeconfig=None, labels=None, **spec):
        """Creates or changes one. It admits everybody, unless `tenants` says otherwise."""
        if kubeconfig:
            await self.store(short, value=kubeconfig.read_bytes())
        spec = {"secret": {"namespace": self.tenant.namespace, "name": short}, "tenants": {}} | spec
        obj = {
            "apiVersion": TARGET_CLUSTER.api_version,
            "kind": TARGET_CLUSTER.kind,
            "metadata": {"name": self.name(short), "labels": labels or {}},
            "spec": {key: value for key, value in spec.items() if value is not None},
        }
        await self.tenant.put(obj, TARGET_CLUSTER)

    async def reaches(self, short, reason="Ready", message=""):
        async def reached():
            status = (await self.tenant.get(self.name(short), TARGET_CLUSTER)).get("status", {})
            shown = [(each["reason"], each.get("message", "")) for each in status.get("conditions", ())]
            assert shown and shown[0][0] == reason and message in shown[0][1], shown
            return status

        return await eventually(reached)
