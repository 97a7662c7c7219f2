"""A release of the chart on real containers, and a load of compositions that must come through anything."""

import asyncio
import os
import socket
import time
from contextlib import asynccontextmanager, suppress

import aiohttp
from msgspec import json

from actors.leases import DRIVER_LEASE, ShardNote
from fleet.compositions.api import COMPOSITION, SYNTHESIZER
from fleet.compositions.runners.pod.manifest import LABEL, POD, SYNTHESIZE
from fleet.engine.informer import Informer
from fleet.engine.tasks import end_tasks
from fleet.kube import lease
from fleet.kube.documents import read_objects
from fleet.kube.kinds import CONFIG_MAP, LEASE, NAMESPACE, SECRET
from support.audit import requests
from support.chart import CHART, ROOT, Release, restricted_namespace
from support.cluster.build import EXAMPLES, FLEET, RELEASED, RELEASED_FLEET
from support.cluster.images import CACHE
from support.cluster.network import API_SERVER
from support.referee import Referee
from support.resources import custom
from support.tenant import Tenant, config_map, printing
from support.waiting import eventually

HOME, SYNTHESIS = "fleet-system", "fleet-synthesis"
DRIVER = {"app.kubernetes.io/component": "driver"}
LIMIT = 10
COMPOSITIONS = int(os.environ.get("COMPOSITIONS", 1000))

_TENANTS = 100
_PATIENCE = 900
_OUTPUT = printing([config_map("%s", {"version": "%s"}, labels={"load": "yes"})])[-1]
# The sleep makes the programs overlap, so that a count of them means something.
_PROGRAM = ["sh", "-c", 'sleep 1; printf "$0" "$COMPOSITION_NAME" "$VERSION"', _OUTPUT]
_TRY_TO_REACH = """
import socket, sys
for host, port in zip(sys.argv[2::2], sys.argv[3::2]):
    try:
        socket.create_connection((host, int(port)), 1)
        sys.exit(f"reached {host}:{port}")
    except TimeoutError:
        pass
print(sys.argv[1])
"""


def image_values(name):
    return {"image": dict(zip(("repository", "tag"), name.split(":"), strict=True))}


class Scenario:
    def __init__(self, cluster, values):
        self.cluster, self.client, self._release = cluster, cluster.client, Release(cluster.plane, HOME)
        self._values = values | {
            "compositions": {"synthesisNamespace": SYNTHESIS},
            "rbac": {"apply": [{"apiGroups": [""], "resources": ["configmaps", "secrets"], "verbs": ["*"]}]},
            "flags": {"concurrency-limit": LIMIT} | values.get("flags", {}),
        }
        self.wanted, self.most_programs, self._began = {}, 0, time.monotonic()
        self._outputs = Informer(self.client, CONFIG_MAP, lambda obj, _: obj["data"], labels="load")
        self._compositions = Informer(self.client, COMPOSITION, lambda obj, _: obj, labels="load")

    def say(self, what):
        print(f"{time.monotonic() - self._began:5.0f} s, {self.applied()} applied: {what}", flush=True)

    async def until(self, condition):
        def check():
            if self.cluster.kubelet.errors:
                raise RuntimeError("the stand-in kubelet failed") from self.cluster.kubelet.errors[0]
            return condition()

        return await eventually(check, _PATIENCE)

    @asynccontextmanager
    async def from_the_released_chart(self):
        """The block's end holds all that happened in it to Fleet's promises."""
        for namespace in (HOME, SYNTHESIS):
            await restricted_namespace(self.client, namespace)
        await self._release.install(
            self._values | image_values(RELEASED_FLEET), CACHE / RELEASED / "helm/fleet"
        )
        await self.until(lambda: self.cluster.kubelet.pods(HOME, DRIVER))
        spec = {"image": FLEET, "command": _PROGRAM}
        await self.client.apply(SYNTHESIZER, custom(SYNTHESIZER, "load", spec=spec), manager="test")
        watches = (self._outputs.run(), self._compositions.run(), self._count_programs())
        tasks = list(map(asyncio.create_task, watches))
        try:
            async with Referee(self.cluster.plane, LIMIT).watching(self.client) as referee:
                yield
                await referee.verdict({namespace for namespace, _ in self.wanted})
        finally:
            await end_tasks(tasks)
        self.say(f"at most {referee.peak} syntheses were in flight, and {self.most_programs} programs ran")
        assert 1 < self.most_programs <= LIMIT
        deletions = [
            r for r in requests(self.cluster.plane) if (r.verb, r.resource) == ("delete", "configmaps")
        ]
        assert deletions and self.wanted.keys().isdisjoint((r.namespace, r.name) for r in deletions)
        assert self.cluster.network.strays() == []

    async def upgrade(self):
        await self._release.upgrade(self._values | image_values(FLEET), CHART)

        async def only_new_pods():
            pods = await self.client.items(POD, namespace=HOME)
            return {pod["spec"]["containers"][0]["image"] for pod in pods} == {FLEET}

        await self.until(only_new_pods)
        self.upgraded = time.time()
        self.say("upgraded")

    async def set(self, numbers, version):
        """Creates or changes these compositions."""
        for number in numbers:
            namespace, name = f"tenant-{number % _TENANTS}", f"app-{number}"
            await self.client.apply(NAMESPACE, custom(NAMESPACE, namespace), manager="test")
            spec = {"synthesizer": {"name": "load"}, "synthesisEnv": [{"name": "VERSION", "value": version}]}
            composition = custom(COMPOSITION, name, spec=spec)
            composition["metadata"] |= {"namespace": namespace, "labels": {"load": "yes"}}
            await self.client.apply(COMPOSITION, composition, manager="test")
            self.wanted[namespace, name] = {"version": version}

    def applied(self):
        return sum(self._outputs.get(*name) == data for name, data in self.wanted.items())

    async def progress(self, count):
        goal = min(self.applied() + count, len(self.wanted))
        await self.until(lambda: self.applied() >= goal)

    async def converged(self):
        def ready():
            statuses = [
                each.get("status", {}).get("simplified", {}).get("status") for each in self._compositions
            ]
            return (
                statuses == ["Ready"] * len(self.wanted) and set(self._outputs.names()) == self.wanted.keys()
            )

        await self.until(lambda: self.applied() == len(self.wanted) and ready())
        self.say("converged")

    async def finish(self, unreachable):
        """Deletions, the examples, and a synthesizer that tries each `unreachable` host and port."""
        for namespace, name in list(self.wanted)[:10]:
            del self.wanted[namespace, name]
            await self.client.delete(COMPOSITION, namespace, name)
        await self.converged()
        tenant = Tenant(self.cluster.plane, self.client, "tenant-0")
        kinds = {kind.kind: kind for kind in (SYNTHESIZER, COMPOSITION, CONFIG_MAP, SECRET)}
        for example, name in (("helm", "shop"), ("kustomize", "blog")):
            for obj in read_objects(ROOT / f"examples/{example}/site.yaml"):
                if obj["kind"] == SYNTHESIZER.kind:
                    obj["spec"]["image"] = EXAMPLES
                await tenant.put(obj, kinds[obj["kind"]])
            await tenant.reaches(name)
        for host, port in unreachable:
            if host != API_SERVER:  # Which Fleet's own Pods have reached all along.
                socket.create_connection((host, port), 5).close()
        command = [
            "python3",
            "-c",
            _TRY_TO_REACH,
            printing([])[-1],
            *(str(p) for pair in unreachable for p in pair),
        ]
        await tenant.synthesizer("curious", image=FLEET, command=command)
        await tenant.composition("curious")
        await tenant.reaches("curious")
        await self.until(lambda: not self.cluster.kubelet.pods(SYNTHESIS))
        made = [r for r in requests(self.cluster.plane, self.upgraded) if f":{HOME}:" in r.user]
        assert made and [request for request in made if request.code in (401, 403)] == []

    async def leader(self):
        for pod in self.cluster.kubelet.pods(HOME, DRIVER):
            with suppress(aiohttp.ClientError):
                async with aiohttp.request("GET", f"http://{pod.ip}:8080/readyz") as response:
                    if response.ok:
                        return pod
        return None

    async def has_shards(self, count, hosts):
        """At least so many that serve, on so many hosts."""
        leases = await self.client.items(LEASE, namespace=HOME)
        marks = (
            each["metadata"]["annotations"] for each in leases if each["metadata"]["name"] != DRIVER_LEASE
        )
        notes = [json.decode(each[lease.NOTE], type=ShardNote) for each in marks]
        serving = [note.process.host for note in notes if note.partitions]
        return len(serving) >= count and len(set(serving)) == hosts

    async def _count_programs(self):
        while True:
            pods = self.cluster.kubelet.pods(SYNTHESIS, {LABEL: HOME})
            self.most_programs = max(self.most_programs, sum(SYNTHESIZE in pod.containers for pod in pods))
            await asyncio.sleep(0.1)
