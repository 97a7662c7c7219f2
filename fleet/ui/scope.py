"""Where the user may read compositions."""

from contextlib import suppress

from fleet.compositions.api import COMPOSITION
from fleet.engine.tasks import fan_out
from fleet.kube.access import missing_rights
from fleet.kube.client import Client
from fleet.kube.errors import Forbidden
from fleet.kube.kinds import NAMESPACE

EVERYWHERE = ""
_WIDTH = 16


async def may_list(client: Client, namespace: str) -> bool:
    return not await missing_rights(client, COMPOSITION, ["list"], namespace=namespace)


async def readable_namespaces(client: Client) -> list[str]:
    """`[EVERYWHERE]`, or some, or none. Of namespaces that cannot be listed, only the context's is known."""
    if await may_list(client, EVERYWHERE):
        return [EVERYWHERE]
    candidates, readable = {client.namespace}, []
    with suppress(Forbidden):
        candidates |= {obj["metadata"]["name"] for obj in await client.items(NAMESPACE, metadata_only=True)}

    async def ask(namespace: str) -> None:
        if await may_list(client, namespace):
            readable.append(namespace)

    await fan_out(ask, iter(candidates), _WIDTH)
    return sorted(readable)
