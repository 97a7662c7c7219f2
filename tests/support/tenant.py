"""One tenant's namespace, with short ways to make compositions there and to see what became of them."""

import json
import sys
import uuid

from fleet.compositions.api import COMPOSITION, SLICE, SYNTHESIZER
from fleet.compositions.controller import Compositions
from fleet.compositions.options import Options
from fleet.compositions.runners.interface import RunnerOptions
from fleet.compositions.timing import Timing
from fleet.kube.config import Cluster
from fleet.kube.kinds import CONFIG_MAP, EVENT
from support.audit import requests
from support.shard import EVERYTHING, SETTINGS, shard
from support.waiting import eventually


def eno(**annotations):
    """`eno(readiness_group=1)` is `{"eno.azure.io/readiness-group": "1"}`."""
    return {f"eno.azure.io/{name.replace('_', '-')}": str(value) for name, value in annotations.items()}


def config_map(name, data=None, annotations=None, **metadata):
    metadata |= {"name": name} | ({"annotations": annotations} if annotations else {})
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data or {"key": "value"}}


def printing(items):
    """The command of a synthesizer that prints these objects."""
    output = {"apiVersion": "config.kubernetes.io/v1", "kind": "ResourceList", "items": list(items)}
    return ["printf", "%s", json.dumps(output)]


def gated(items, gate):
    """The same, but it first waits for the file `gate` to exist."""
    return ["sh", "-c", 'until [ -e "$0" ]; do sleep 0.05; done; exec "$@"', str(gate), *printing(items)]


def computing(expression):
    """The command of a synthesizer whose items are a Python expression over `inputs`, a dict by key."""
    program = f"""
import base64, json, os, sys
given = json.load(sys.stdin)
inputs = {{i["metadata"]["annotations"]["eno.azure.io/input-key"]: i for i in given["items"]}}
def config_map(name, data):
    return {{"apiVersion": "v1", "kind": "ConfigMap", "metadata": {{"name": name}}, "data": data}}
print(json.dumps({{"apiVersion": "config.kubernetes.io/v1", "kind": "ResourceList", "items": {expression}}}))
"""
    return [sys.executable, "-IS", "-c", program]


def ref(key, kind="ConfigMap", group="", version="v1", name="", namespace="", **flags):
    resource = {"group": group, "version": version, "kind": kind, "name": name, "namespace": namespace}
    return {"key": key, "resource": {field: value for field, value in resource.items() if value}} | flags


def binding(key, name=None, namespace=None):
    return {"key": key, "resource": {"name": name or key} | ({"namespace": namespace} if namespace else {})}


async def idle(engine):
    """Waits until the shard has nothing queued, running or in flight."""
    await eventually(
        lambda: not (len(engine.workqueue.queue) or engine.workqueue.running or engine.jobs.running)
    )


def compositions(**options):
    return Compositions(Options(**{"runners": RunnerOptions(runner="exec"), "rollout_cooldown": 0} | options))


class Tenant:
    def __init__(self, plane, client, namespace):
        self.plane, self.client, self.namespace = plane, client, namespace
        self.timing = Timing()
        """That of its shards, also of those that are running."""
        self.interceptors = {}
        """Functions that take the place of the client's methods, in the shards that it starts from now on."""

    def shard(self, *, cluster=None, holding=EVERYTHING, limiter=None, settings=SETTINGS, **options):
        """`async with tenant.shard():` runs the controller for this namespace alone."""
        controller = compositions(
            **{"composition_namespace": self.namespace, "timing": self.timing} | options
        )
        return shard(
            cluster or self.plane.cluster,
            controller,
            holding=holding,
            limiter=limiter,
            settings=settings,
            interceptors=self.interceptors,
        )

    def audited(self):
        """A `cluster` for a shard whose requests `requests` can tell from the test's own."""
        return Cluster(str(self.plane.kubeconfig_for(self.namespace, ["system:masters"])))

    async def requests(self, since):
        """What an `audited` shard has been answered, watches aside."""
        marker = f"marker-{uuid.uuid4().hex}"
        await self.get(marker)

        def logged():
            made = requests(self.plane, since)
            return made if any(request.name == marker for request in made) else None

        return [r for r in await eventually(logged) if r.user == self.namespace and r.verb != "watch"]

    def synthesizer_name(self, name):
        return f"{self.namespace}-{name}"

    async def synthesizer(self, name, items=(), *, waves=True, keep_warm=None, **spec):
        """Creates or changes one. It prints `items`, unless `spec` has a command."""
        annotations = {} if waves else {"fleet.reconciler/rollout": "off"}
        annotations |= {"fleet.reconciler/keep-warm": keep_warm} if keep_warm else {}
        obj = {
            "apiVersion": SYNTHESIZER.api_version,
            "kind": SYNTHESIZER.kind,
            "metadata": {"name": self.synthesizer_name(name)}
            | ({"annotations": annotations} if annotations else {}),
            "spec": {"image": "none", "command": printing(items)} | spec,
        }
        return await self.client.apply(SYNTHESIZER, obj, manager="test")

    async def composition(self, name, synthesizer=None, annotations=None, labels=None, **spec):
        """Creates or changes one. By default it uses the synthesizer of its own name."""
        metadata = {"name": name, "namespace": self.namespace, "annotations": annotations, "labels": labels}
        obj = {
            "apiVersion": COMPOSITION.api_version,
            "kind": COMPOSITION.kind,
            "metadata": {key: value for key, value in metadata.items() if value},
            "spec": {"synthesizer": {"name": self.synthesizer_name(synthesizer or name)}} | spec,
        }
        return await self.client.apply(COMPOSITION, obj, manager="test")

    async def emit(self, name, items, **composition):
        """Makes the composition of this name produce these objects."""
        await self.synthesizer(name, items)
        await self.composition(name, **composition)

    async def put(self, obj, kind=CONFIG_MAP):
        """Creates or changes an object as a user would, by default in this namespace."""
        metadata = ({"namespace": self.namespace} if kind.namespaced else {}) | obj["metadata"]
        return await self.client.apply(kind, obj | {"metadata": metadata}, manager="test")

    async def get(self, name, kind=CONFIG_MAP):
        """None if it does not exist."""
        return await self.client.find(kind, self.namespace, name)

    async def patch(self, name, patch, kind=CONFIG_MAP, **options):
        return await self.client.patch(kind, self.namespace, name, patch, **{"manager": "test"} | options)

    async def delete(self, name, kind=COMPOSITION, **options):
        await self.client.delete(kind, self.namespace, name, **options)

    async def status(self, name):
        return (await self.get(name, COMPOSITION)).get("status", {})

    async def events(self):
        return await self.client.items(EVENT, namespace=self.namespace)

    async def slices(self):
        return await self.client.items(SLICE, namespace=self.namespace)

    async def reaches(self, name, phase="Ready", error=""):
        """Waits for this status, with an error that contains `error`. Returns the composition.

        One that speaks of the resources counts only for the present composition and synthesizer.
        """

        async def reached():
            composition = await self.get(name, COMPOSITION)
            status = composition.get("status", {})
            simplified = status.get("simplified", {})
            assert simplified.get("status") == phase and error in simplified.get("error", ""), simplified
            if phase in ("Ready", "NotReady", "Progressing", "Degraded"):
                target = await self.client.get(SYNTHESIZER, "", composition["spec"]["synthesizer"]["name"])
                current = status["currentSynthesis"]
                assert current["observedCompositionGeneration"] == composition["metadata"]["generation"]
                assert current["observedSynthesizerGeneration"] == target["metadata"]["generation"]
            return composition

        return await eventually(reached)

    async def shows(self, name, data):
        """Waits for the ConfigMap to have exactly this data. Returns it."""

        async def shown():
            found = await self.get(name)
            assert found and found.get("data") == data, found
            return found

        return await eventually(shown)

    async def gone(self, name, kind=CONFIG_MAP):
        async def absent():
            assert await self.get(name, kind) is None
            return True

        await eventually(absent)
