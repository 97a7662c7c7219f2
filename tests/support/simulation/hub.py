"""The hub's TargetClusters and Secrets, behind the verbs of a client, so that real informers follow them."""

import asyncio
from collections import defaultdict
from datetime import UTC, datetime

from fleet.compositions.api import COMPOSITION, SYNTHESIZER
from fleet.compositions.clusters.api import TARGET_CLUSTER, cluster_definition, home_of
from fleet.kube.errors import Conflict, NotFound
from fleet.kube.kinds import CRD

_SYNTHESIZER = {"metadata": {"uid": "", "generation": 0}}


class Hub:
    def __init__(self, world):
        self.objects = defaultdict(dict)
        self.events = defaultdict(lambda: [None])
        """A kind's resourceVersion is the length of its list."""
        self.waiters = defaultdict(list)
        self.on_change = lambda kind, name, obj: None
        self._world = world
        crd = cluster_definition()
        established = [{"type": "Established", "status": "True"}]
        self.store(CRD, crd | {"status": {"conditions": established, "acceptedNames": crd["spec"]["names"]}})

    def store(self, kind, obj):
        events = self.events[kind]
        meta = obj["metadata"] | {"resourceVersion": str(len(events) + 1)}
        obj = self.objects[kind][meta["name"]] = obj | {"metadata": meta}
        if is_gone := "deletionTimestamp" in meta and not meta.get("finalizers"):
            del self.objects[kind][meta["name"]]
        events.append(("DELETED" if is_gone else "MODIFIED", obj))
        for waiter in self.waiters.pop(kind, ()):
            if not waiter.done():
                waiter.set_result(None)
        self.on_change(kind, meta["name"], None if is_gone else obj)
        return obj

    def update(self, kind, name, metadata, **fields):
        if (obj := self.objects[kind].get(name)) is None:
            raise NotFound(404)
        if metadata.get("resourceVersion") not in (None, obj["metadata"]["resourceVersion"]):
            raise Conflict(409)
        self._world.server.wrote(f"the {kind.kind} {name}")
        return self.store(kind, obj | fields | {"metadata": obj["metadata"] | metadata})

    def delete(self, kind, name):
        now = datetime.fromtimestamp(self._world.loop.wall(), UTC)
        self.update(kind, name, {"deletionTimestamp": now.isoformat()})


class HubClient:
    """One shard's. Its watches fall behind in an outage, but do not break."""

    watch_seconds = 60

    def __init__(self, world, work, beside):
        self.beside = beside
        self._world, self._hub, self._server, self._work = world, world.hub, world.server, work

    async def find(self, kind, namespace, name, **_):
        if kind is SYNTHESIZER:
            return _SYNTHESIZER
        if (kind, name) == (CRD, COMPOSITION.resource):
            return {"metadata": {}}
        return await self._server.call(self._work.process, lambda: self._hub.objects[kind].get(name), 1)

    async def items(self, kind, *, labels):
        root = self._world.targets[labels.partition("=")[2]].root
        return await self._server.call(self._work.process, root.as_list, 1)

    async def list(self, kind, each, **_):
        hub = self._hub
        objects, version = await self._insist(lambda: ([*hub.objects[kind].values()], len(hub.events[kind])))
        for obj in objects:
            each(obj)
        return version

    async def watch(self, kind, version, **_):
        events = self._hub.events[kind]
        while True:
            if version == len(events):
                self._hub.waiters[kind].append(waiter := self._world.loop.create_future())
                await waiter
            await asyncio.sleep(self._world.random.uniform(0, 0.2))
            for event in await self._insist(lambda since=version: events[since:]):
                version += 1
                yield event

    async def patch(self, kind, namespace, name, patch):
        return await self._write(name, patch["metadata"])

    async def replace(self, kind, obj, **_):
        meta = obj["metadata"]
        return await self._write(
            meta["name"], {"resourceVersion": meta["resourceVersion"]}, status=obj["status"]
        )

    async def _write(self, name, metadata, **fields):
        await self._work.pass_gate(home_of(name))
        return await self._server.call(
            self._work.process, lambda: self._hub.update(TARGET_CLUSTER, name, metadata, **fields), 20
        )

    def _insist(self, act):
        return self._server.insist(self._work.process, act)
