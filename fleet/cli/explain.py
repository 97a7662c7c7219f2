"""`fleet explain`."""

import asyncio
from contextlib import AsyncExitStack
from typing import Annotated

import msgspec
import typer

from actors.leases import FleetLeases, read_fleet
from fleet.cli.flags import ClusterFlags, FleetNamespace, OutputFlag, RemoteKubeconfig, flag, namespace_name
from fleet.cli.subjects import ObjectNamespace, advising, find_subject, parse_subject
from fleet.compositions.clusters.lookup import connect_to
from fleet.compositions.target_name import NAME
from fleet.engine.partitions import Key
from fleet.errors import UserError
from fleet.explain.inquiry import ClusterReader
from fleet.explain.report import Report, explain
from fleet.kube.client import Client, connect
from fleet.kube.config import Cluster
from fleet.kube.errors import Forbidden
from fleet.logs import printable


def command(
    subject: Annotated[
        str,
        typer.Argument(
            metavar="KIND/NAME", help="Such as composition/web, synthesizer/app or deployment/web."
        ),
    ],
    cluster: ClusterFlags,
    namespace: ObjectNamespace = None,
    fleet_namespace: FleetNamespace = "fleet-system",
    remote_kubeconfig: RemoteKubeconfig = None,
    on: Annotated[
        str | None,
        flag("Cluster", "The TargetCluster that the resource is on.", "NAME", "--cluster", is_eager=True),
    ] = None,
    output: OutputFlag = "text",
) -> None:
    """Say why an object is not ready, or not gone.

    It takes a composition, a Symphony, a Synthesizer, a Package, a set, a namespace, a TargetCluster, another
    controller's object, or a resource, which it follows to its composition.

    It reads with your own rights, names what it may not read, and never shows a Secret's data.
    """
    key = parse_subject(subject, namespace)
    remote = Cluster(remote_kubeconfig, None).resolved() if remote_kubeconfig else None
    leases = namespace_name("--fleet-namespace", fleet_namespace)
    if on is not None and not NAME.fullmatch(on):
        raise UserError(f"--cluster must be the name of a TargetCluster, not {on[:80]!r}")
    report = asyncio.run(_ask(cluster.cluster(), remote, leases, key, on))
    if output == "json":
        print(msgspec.json.format(msgspec.json.encode(report)).decode())
    else:
        print("\n".join(map(printable, report.lines())))


async def _ask(cluster: Cluster, remote: Cluster | None, leases: str, key: Key, on: str | None) -> Report:
    async with AsyncExitStack() as stack:
        home = ClusterReader(await stack.enter_async_context(advising(cluster)))
        target = ClusterReader(await stack.enter_async_context(connect(remote))) if remote else home
        there = target if on and remote else None
        if on and not remote:
            there = ClusterReader(await stack.enter_async_context(connect_to(home.client, on, leases)))
        place, key = there or home, key._replace(namespace=key.namespace or home.client.namespace)
        (kind, obj), fleet = await asyncio.gather(
            find_subject(place.client, place.discovery, key), _ledger(home.client, leases)
        )
        return await explain(home, target, fleet, kind, obj, leases, found_on=there)


async def _ledger(client: Client, namespace: str) -> FleetLeases | None:
    """A tenant may ask about its own objects without the right to see the fleet."""
    try:
        return await read_fleet(client, namespace)
    except Forbidden:
        return None
