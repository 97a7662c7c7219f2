"""`fleet dev`."""

import asyncio
import shlex
from functools import partial
from pathlib import Path
from typing import Annotated

from actors.driver import Driver
from fleet import logs
from fleet.cli import local_fleet
from fleet.cli.flags import flag
from fleet.cli.local_fleet import BinariesFlag, LocalFleet
from fleet.cli.run_flags import RunFlags
from fleet.cli.serving import run_until_signal
from fleet.errors import UserError
from fleet.kube.client import connect
from fleet.kube.documents import read_objects
from fleet.kube.kinds import Obj
from fleet.local.node.simulation import SIMULATE
from fleet.ui.server import serve_ui

DEFAULTS = local_fleet.DEFAULTS

_flag = partial(flag, "Control plane")


def command(
    *,
    directory: Annotated[Path, _flag("Holds the state, which survives a restart.", "DIR", "--dir")] = Path(
        ".fleet"
    ),
    files: Annotated[
        list[Path] | None, _flag("A file or folder to apply; - for standard input.", "FILE", "--file", "-f")
    ] = None,
    clusters: Annotated[int, _flag("Also start so many target clusters.", "N", min=0, max=16)] = 0,
    binaries: BinariesFlag = None,
    flags: RunFlags,
) -> None:
    """Start a local control plane, apply files to it, and run the controllers until Ctrl-C.

    It never uses the cluster that kubectl points to. Synthesizers run as you, so apply only files you trust.
    """
    logs.configure(flags.log_level, flags.log_format, "driver")
    objects = [obj for file in files or () for obj in _objects(file)]
    fleet = LocalFleet(directory.expanduser(), binaries, flags, clusters)
    run_until_signal(fleet.run(objects, partial(_introduce, fleet)))


def _objects(file: Path) -> list[Obj]:
    if objects := read_objects(file):
        return objects
    raise UserError(f"{file} holds no objects: add some, or leave out -f {file}")


async def _introduce(fleet: LocalFleet, driver: Driver) -> None:
    await driver.ready.wait()
    settings = fleet.settings
    async with (
        connect(settings.cluster) as client,
        serve_ui(client, ("127.0.0.1", 0), settings.namespace) as site,
    ):
        _tell(fleet, driver, site.link)
        await asyncio.Event().wait()


def _tell(fleet: LocalFleet, driver: Driver, link: str) -> None:
    host, port = driver.address
    lines = [
        "Fleet is ready. Ctrl-C stops it. To reach the cluster from another terminal:",
        "",
        f"  export KUBECONFIG={shlex.quote(str(fleet.kubeconfig))}",
        f'  export PATH={shlex.quote(str(fleet.plane.kubectl.parent))}:"$PATH"',
        "  kubectl get compositions --all-namespaces",
        *(
            f"  kubectl get configmaps --kubeconfig {shlex.quote(str(each.kubeconfig))}"
            for each in fleet.targets
        ),
        "",
        "No container runs here: a stand-in kubelet calls Pods ready, completes Jobs and binds claims.",
        f"To make a Pod fail, annotate it or its template with {SIMULATE}=crash.",
        f"See the fleet at {link}",
        f"Metrics are at http://{f'[{host}]' if ':' in host else host}:{port}/metrics",
    ]
    print("\n".join(map(logs.printable, lines)), flush=True)
