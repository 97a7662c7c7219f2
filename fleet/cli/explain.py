"""`fleet explain`."""

import asyncio
from contextlib import AsyncExitStack
from typing import Annotated

import msgspec
import typer

from actors.ledger import Ledger, read_fleet
from fleet.cli.flags import ClusterFlags, OutputFlag, flag, namespace_name
from fleet.engine.partitions import Key
from fleet.errors import UserError
from fleet.explain.inquiry import Place
from fleet.explain.report import Report, explain
from fleet.kube.access import advice
from fleet.kube.client import Client, connect
from fleet.kube.config import Cluster
from fleet.kube.errors import Forbidden, KubeError
from fleet.logs import printable


def command(
    subject: Annotated[str, typer.Argument(metavar="KIND/NAME", help="Such as composition/web.")],
    cluster: ClusterFlags,
    # Eager, so that FLEET_NAMESPACE, which is where the Leases are, does not stand for it.
    namespace: Annotated[
        str | None,
        flag(
            "Cluster", "The object's. By default the context's.", "NAME", "--namespace", "-n", is_eager=True
        ),
    ] = None,
    fleet_namespace: Annotated[
        str, flag("Cluster", "Where the fleet's Leases are.", "NAME", envvar="FLEET_NAMESPACE")
    ] = "fleet-system",
    remote_kubeconfig: Annotated[
        str | None, flag("Cluster", "The cluster that resources are applied to, if it is another.", "FILE")
    ] = None,
    output: OutputFlag = "text",
) -> None:
    """Say why a symphony, a composition or another controller's object is not ready, or not gone."""
    kind, _, name = subject.strip().partition("/")
    if not kind or name in ("", ".", "..") or "/" in name or "%" in name:
        raise UserError(f"name the object as KIND/NAME, such as composition/web, not {subject[:80]!r}")
    key = Key(kind, namespace_name("--namespace", namespace) if namespace else "", name)
    remote = Cluster(remote_kubeconfig, None).resolved() if remote_kubeconfig else None
    leases = namespace_name("--fleet-namespace", fleet_namespace)
    report = asyncio.run(_ask(cluster.cluster(), remote, leases, key))
    if output == "json":
        print(msgspec.json.format(msgspec.json.encode(report)).decode())
    else:
        print("\n".join(map(printable, report.lines())))


async def _ask(cluster: Cluster, remote: Cluster | None, leases: str, key: Key) -> Report:
    async with AsyncExitStack() as stack:
        home = Place(await stack.enter_async_context(connect(cluster)))
        site = Place(await stack.enter_async_context(connect(remote))) if remote else home
        try:
            kind, ledger = await asyncio.gather(home.discovery.find(key.kind), _ledger(home.client, leases))
            namespace = (key.namespace or home.client.namespace) if kind.namespaced else ""
            obj = await home.client.find(kind, namespace, key.name)
            if obj is None:
                raise UserError(f"there is no {Key(kind.kind, namespace, key.name)}")
            return await explain(home, site, ledger, kind, obj, leases)
        except KubeError as error:
            raise UserError(advice(error, home.client)) from None


async def _ledger(client: Client, namespace: str) -> Ledger | None:
    """A tenant may ask about its own objects without the right to see the fleet."""
    try:
        return await read_fleet(client, namespace)
    except Forbidden:
        return None
