"""Reaches a TargetCluster from a command, with the caller's right to read its Secret."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from fleet.compositions.clusters.api import TARGET_CLUSTER, parse_cluster
from fleet.compositions.clusters.credentials import read_credentials
from fleet.errors import UserError
from fleet.kube.client import Client, connect


@asynccontextmanager
async def connect_to(hub: Client, name: str, fleet_namespace: str) -> AsyncIterator[Client]:
    """Raises UserError or KubeError. It runs no credential plugin."""
    if (found := await hub.find(TARGET_CLUSTER, "", name)) is None:
        raise UserError(f"there is no TargetCluster {name}")
    async with connect(await read_credentials(hub, parse_cluster(found), fleet_namespace, ())) as client:
        yield client
