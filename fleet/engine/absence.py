"""Roots that vanish under a write, and roots whose namespace was removed by force.

The server refuses every update in a namespace that does not exist, so a finalizer there could never be
removed. Creating the namespace and deleting it again lets the usual clean-up run to its end.
"""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress

from fleet.engine.partitions import Key
from fleet.kube.client import Client
from fleet.kube.errors import Conflict, KubeError, NotFound
from fleet.kube.kinds import NAMESPACE

log = logging.getLogger(__name__)

REVIVED = "fleet.reconciler/revived"
FIRST_SWEEP_SECONDS = 30
SWEEP_SECONDS = 600


@asynccontextmanager
async def tolerating_absence(client: Client, key: Key) -> AsyncIterator[None]:
    try:
        yield
    except NotFound as error:
        if error.details.get("kind") == "namespaces" and error.details.get("name") == key.namespace:
            await delete_again(client, key.namespace)
            raise
        if not error.names(key.name):
            raise


async def delete_again(client: Client, namespace: str) -> None:
    marked = {"name": namespace, "annotations": {REVIVED: "true"}}
    with suppress(Conflict):
        await client.create(NAMESPACE, {"apiVersion": "v1", "kind": "Namespace", "metadata": marked})
        log.warning("Namespace %s was removed with objects left in it, so it is deleted once more", namespace)
    found = await client.find(NAMESPACE, "", namespace, metadata_only=True)
    if found and REVIVED in found["metadata"].get("annotations", ()):
        await client.delete(NAMESPACE, "", namespace, uid=found["metadata"]["uid"])


async def sweep_namespaces(client: Client, in_use: Callable[[], set[str]]) -> None:
    """Finds the roots that no failing write would give away."""
    await asyncio.sleep(FIRST_SWEEP_SECONDS)
    while True:
        try:
            await clear_lost_namespaces(client, in_use)
        except KubeError as error:
            log.debug("The search for lost namespaces ended early: %s", error)
        await asyncio.sleep(SWEEP_SECONDS)


async def clear_lost_namespaces(client: Client, in_use: Callable[[], set[str]]) -> None:
    suspects = in_use()
    if not suspects:
        return
    for namespace in await client.items(NAMESPACE, metadata_only=True):
        if REVIVED not in namespace["metadata"].get("annotations", ()):
            suspects.discard(namespace["metadata"]["name"])
    for name in suspects & in_use():
        await delete_again(client, name)
