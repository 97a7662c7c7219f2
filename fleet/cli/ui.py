"""`fleet ui`."""

import asyncio
import sys
from collections.abc import Sequence
from contextlib import AsyncExitStack
from typing import Annotated

from fleet.cli.flags import (
    ClusterFlags,
    FleetNamespace,
    RemoteKubeconfig,
    flag,
    host_and_port,
    names,
    namespace_name,
)
from fleet.cli.serving import run_until_signal
from fleet.kube.client import connect
from fleet.kube.config import Cluster
from fleet.logs import printable
from fleet.ui.guard import is_loopback
from fleet.ui.server import serve_ui

_EXPOSED = "Other machines can reach this, over plain HTTP. Whoever sees the token acts with your kubeconfig."


def command(
    cluster: ClusterFlags,
    # Eager, so that FLEET_LISTEN, which is for the metrics, does not open this to other machines.
    listen: Annotated[
        str, flag("Page", "Where to serve it. Port 0 takes a free one.", "HOST:PORT", is_eager=True)
    ] = "127.0.0.1:0",
    namespaces: Annotated[
        list[str] | None,
        flag(
            "Page",
            "Only these. By default all that you may read.",
            "NAME",
            "--namespace",
            "-n",
            is_eager=True,
        ),
    ] = None,
    fleet_namespace: FleetNamespace = "fleet-system",
    remote_kubeconfig: RemoteKubeconfig = None,
) -> None:
    """Serve a web page that shows the fleet, until Ctrl-C.

    It reads and acts with your own rights. Whoever has the link that it prints can do the same.
    """
    run_until_signal(
        _serve(
            cluster.cluster(),
            Cluster(remote_kubeconfig).resolved() if remote_kubeconfig else None,
            host_and_port("--listen", listen),
            namespace_name("--fleet-namespace", fleet_namespace),
            [namespace_name("--namespace", name) for name in names(namespaces)],
        )
    )


async def _serve(
    cluster: Cluster, remote: Cluster | None, listen: tuple[str, int], home: str, namespaces: Sequence[str]
) -> None:
    async with AsyncExitStack() as stack:
        client = await stack.enter_async_context(connect(cluster))
        there = await stack.enter_async_context(connect(remote)) if remote else None
        site = await stack.enter_async_context(
            serve_ui(client, listen, home, namespaces=namespaces, remote=there)
        )
        site.wanted.set()
        if not is_loopback(listen[0]):
            print(_EXPOSED, file=sys.stderr)
        print(printable(f"Showing {client.server} until Ctrl-C. Open:"), site.link, sep="\n\n  ", flush=True)
        await asyncio.Event().wait()
