"""Stand-in nodes, as the control plane has no kubelet."""

import asyncio
import uuid
from contextlib import asynccontextmanager, suppress

from fleet.compositions.runners.pod.manifest import POD
from fleet.engine.cache import Cache
from fleet.kube.errors import Conflict, NotFound
from fleet.kube.kinds import Kind
from fleet.local.node import Node
from fleet.local.node.life import now


@asynccontextmanager
async def _alongside(work, started):
    task, waiting = asyncio.create_task(work), asyncio.create_task(started.wait())
    try:
        await asyncio.wait([task, waiting], return_when=asyncio.FIRST_COMPLETED)
        if task.done():
            task.result()
        yield
    finally:
        waiting.cancel()
        task.cancel()
        with suppress(asyncio.CancelledError):
            await task


def running_node(client, namespace, **options):
    """`async with` it, the namespace's synthesis Pods are really executed."""
    node = Node(client, f"node-{uuid.uuid4().hex[:10]}", namespace=namespace, **options)
    return _alongside(node.run(), node.ready)


class HollowNode:
    """Reports every Pod of a namespace as running, and runs nothing."""

    def __init__(self, client, namespace, ready):
        self._client, self._ready, self._changed = client, ready, asyncio.Event()
        self.pods = Cache(
            client, POD, lambda pod, _: pod, lambda *_: self._changed.set(), namespace=namespace
        )

    def ready_when(self, ready):
        """`ready(pod)` decides from now on, for the Pods that exist too."""
        self._ready = ready
        self._changed.set()

    async def run(self):
        async with _alongside(self.pods.run(), self.pods.synced):
            while await self._changed.wait():
                self._changed.clear()
                for pod in list(self.pods):
                    await self._report(pod)

    async def _report(self, pod):
        meta, wanted = pod["metadata"], ("Ready", str(bool(self._ready(pod))))
        if wanted not in [(c["type"], c["status"]) for c in pod["status"].get("conditions", ())]:
            condition = {"type": "Ready", "status": wanted[1], "lastTransitionTime": now()}
            patch = {
                "metadata": {"resourceVersion": meta["resourceVersion"]},
                "status": {"phase": "Running", "conditions": [condition]},
            }
            with suppress(NotFound, Conflict):
                await self._client.patch(POD, meta["namespace"], meta["name"], patch, subresource="status")


@asynccontextmanager
async def hollow_node(client, namespace, ready=lambda pod: True):
    """Yields a HollowNode. Its Pods are bound to no node, so a deleted one goes at once."""
    node = HollowNode(client, namespace, ready)
    async with _alongside(node.run(), node.pods.synced):
        yield node


async def service_account(client, namespace, name="default"):
    """No Pod is admitted before its service account exists, and the default one comes a moment late."""
    metadata = {"name": name, "namespace": namespace}
    account = {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata}
    await client.apply(Kind("", "v1", "ServiceAccount", "serviceaccounts"), account, manager="test")
