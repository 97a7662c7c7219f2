"""A stand-in for a kubelet, and for a provisioner of volumes."""

import asyncio
import copy
import traceback
from contextlib import suppress

from fleet.compositions.runners.pod.manifest import POD
from fleet.engine.informer import Informer
from fleet.engine.tasks import end_tasks
from fleet.kube.errors import Conflict, NotFound
from fleet.kube.kinds import PERSISTENT_VOLUME, VOLUME_CLAIM
from fleet.local.node import simulation
from fleet.local.node.registration import NODE, keep_registered, let_go, register
from support.cluster.network import GATEWAY
from support.cluster.pod import RunningPod

NODE_NAME = "node"


class Kubelet:
    def __init__(self, client, network, folder):
        self._client, self._network, self._folder = client, network, folder
        self._lives, self._deleted, self._tasks = {}, set(), set()
        self.registered, self.errors = asyncio.Event(), []
        self.history = {}
        """Every Pod that it has started, by its uid."""

    def pods(self, namespace, labels=None):
        """Those that have a running container."""
        found = (self.history[uid] for uid in self._lives)
        return [
            p
            for p in found
            if p.containers and p.namespace == namespace and p.labels.items() >= (labels or {}).items()
        ]

    async def run(self):
        (self._folder / "logs").mkdir()
        await register(self._client, NODE_NAME)
        room = {"cpu": "64", "memory": "256Gi", "pods": "110"}
        status = {
            "capacity": room,
            "allocatable": room,
            "addresses": [{"type": "InternalIP", "address": GATEWAY}],
        }
        await self._client.patch(NODE, "", NODE_NAME, {"status": status}, subresource="status")
        self.registered.set()
        pods = Informer(
            self._client, POD, lambda obj, _: obj, self._observe, fields=f"spec.nodeName={NODE_NAME}"
        )
        claims = Informer(self._client, VOLUME_CLAIM, lambda obj, _: obj, self._provision)
        try:
            await asyncio.gather(keep_registered(self._client, NODE_NAME), pods.run(), claims.run())
        finally:
            await end_tasks(list(self._tasks))

    def _start(self, work):
        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(self._ended)
        return task

    def _ended(self, task):
        self._tasks.discard(task)
        if (
            not task.cancelled()
            and (error := task.exception())
            and not isinstance(error, NotFound | Conflict)
        ):
            traceback.print_exception(error)
            self.errors.append(error)

    def _provision(self, old, claim, _):
        if not old:
            self._start(self._client.create(PERSISTENT_VOLUME, simulation.volume_for(claim, ())))

    def _observe(self, old, new, _):
        if old and (not new or new["metadata"]["uid"] != old["metadata"]["uid"]):
            self._delete(old, 0)
        if new and "deletionTimestamp" in new["metadata"]:
            self._delete(new, new["metadata"]["deletionGracePeriodSeconds"])
        elif new and (uid := new["metadata"]["uid"]) not in self.history:
            self.history[uid] = RunningPod(self._client, self._network, copy.deepcopy(new), self._folder)
            self._lives[uid] = self._start(self.history[uid].run())

    def _delete(self, pod, grace):
        if (uid := pod["metadata"]["uid"]) not in self._deleted:
            self._deleted.add(uid)
            self._start(self._terminate(pod, grace))

    async def _terminate(self, pod, grace):
        uid = pod["metadata"]["uid"]
        if life := self._lives.get(uid):
            if grace:
                await self.history[uid].stop()
                await asyncio.wait([life], timeout=grace)
            await end_tasks([life])
            del self._lives[uid]
        with suppress(NotFound, Conflict):
            await let_go(self._client, pod)
