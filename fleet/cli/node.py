"""`fleet node`."""

import asyncio
from pathlib import Path
from typing import Annotated

import typer

from fleet import logs
from fleet.cli.flags import ClusterFlags
from fleet.cli.serving import run_until_signal
from fleet.compositions.runners.pod.manifest import LABEL
from fleet.errors import UserError
from fleet.kube.client import connect
from fleet.kube.config import Cluster
from fleet.kube.selectors import parse_selector
from fleet.local.node import Image, Node


def command(
    cluster: ClusterFlags,
    name: Annotated[str, typer.Option(help="The Node's name.")] = "fleet-node",
    selector: Annotated[str, typer.Option(help="The labels of the Pods to run.")] = LABEL,
    image: Annotated[
        list[str] | None, typer.Option(help="A folder that holds an image's files.", metavar="IMAGE=DIR")
    ] = None,
) -> None:
    """Run synthesis Pods on this machine, for a control plane that has no nodes, until Ctrl-C.

    It pulls no image: a container sees this machine's files, read-only. It is no security boundary.
    """
    logs.configure("info", "text", "node")
    try:
        selector = str(parse_selector(selector))
    except ValueError as error:
        raise UserError(f"--selector: {error}") from None
    run_until_signal(_run(cluster.cluster(), name, selector, dict(map(_image, image or ()))))


def _image(text: str) -> tuple[str, Image]:
    name, _, folder = text.partition("=")
    if not (name and folder and Path(folder).is_dir()):
        raise UserError(f"--image must be IMAGE=DIR with a folder that exists, not {text!r}")
    return name, Image(Path(folder).resolve())


async def _run(cluster: Cluster, name: str, selector: str, images: dict[str, Image]) -> None:
    async with connect(cluster) as client:
        node = Node(client, name, selector=selector, images=images)
        announcing = asyncio.create_task(_announce(node, name))
        try:
            await node.run()
        finally:
            announcing.cancel()


async def _announce(node: Node, name: str) -> None:
    await node.ready.wait()
    print(f"Node {logs.printable(name)} is ready. Ctrl-C stops it.", flush=True)
