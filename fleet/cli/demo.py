"""`fleet demo`."""

import asyncio
import tempfile
import time
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing
from functools import partial
from pathlib import Path
from typing import Annotated, TypeVar

import typer
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn

from actors.driver import Driver
from actors.settings import FleetSettings
from fleet import logs
from fleet.cli import local_fleet, sample
from fleet.cli.flags import flag
from fleet.cli.local_fleet import BinariesFlag, LocalFleet
from fleet.cli.run_flags import RunFlags
from fleet.cli.serving import run_until_signal
from fleet.compositions.api import COMPOSITION
from fleet.compositions.packages.api import PACKAGE
from fleet.compositions.rollouts import commands
from fleet.compositions.rollouts.record import read_record
from fleet.compositions.sets.api import COMPOSITION_SET
from fleet.errors import UserError
from fleet.kube.client import Client, connect
from fleet.kube.kinds import CONFIG_MAP, Obj

T = TypeVar("T")

DEFAULTS = local_fleet.DEFAULTS | {"shards": "2", "concurrency_limit": "50", "log_level": "warning"}

_PATIENCE = 120
"""Seconds without any progress after which the demo gives up."""
_MOST_EACH = 1000
"""Compositions of one tenant. They are a list in one object."""
_LOOK_CLOSER = "try again with --log-level debug"

_console = Console(markup=False, highlight=False, soft_wrap=True)
_flag = partial(flag, "Sample fleet")


def command(
    *,
    size: Annotated[int, _flag("How many compositions.", "N", "--compositions", min=1, max=100_000)] = 500,
    tenants: Annotated[int, _flag("How many namespaces they are spread over.", "N", min=1)] = 100,
    binaries: BinariesFlag = None,
    flags: RunFlags,
) -> None:
    """Converge a sample fleet on a local control plane, show a repair and a halted rollout, and exit.

    It works in a temporary folder and stops all that it started. After Ctrl-C it exits 130.
    """
    logs.configure(flags.log_level, flags.log_format, "driver")
    tenants = min(max(tenants, -(-size // _MOST_EACH)), size)
    with tempfile.TemporaryDirectory(prefix="fleet-demo-") as directory:
        _console.print(
            "Starting Kubernetes on loopback, with a stand-in kubelet. The first run fetches 150 MB."
        )
        fleet = LocalFleet(Path(directory), binaries, flags)
        objects = [sample.package(), *map(sample.tenant, range(tenants))]
        if not run_until_signal(fleet.run(objects, partial(_show, fleet.settings, size, tenants))):
            raise typer.Exit(130)
    _console.print("All stopped. For a cluster to keep, and compositions of your own, run `fleet dev`.")


async def _show(settings: FleetSettings, size: int, tenants: int, driver: Driver) -> None:
    try:
        await asyncio.wait_for(driver.ready.wait(), _PATIENCE)
    except TimeoutError:
        raise UserError(f"the shards were not ready after {_PATIENCE} s: {_LOOK_CLOSER}") from None
    shards = "Ray shards" if settings.runtime == "ray" else "Shard processes"
    _console.print(
        f"{shards} are up. A set gives the Package {sample.NAME} to {size} compositions in {tenants} tenants."
    )
    async with connect(settings.cluster) as client:
        started = time.monotonic()
        version = await client.list(COMPOSITION, lambda _: None, not_older_than=None)
        for each in sample.composition_sets(size, tenants):
            await client.create(COMPOSITION_SET, each)
        await _follow(client, version, size)
        elapsed = time.monotonic() - started
        _console.print(f"{size} compositions of three resources each were Ready in {elapsed:.1f} s.")
        await _repair(client, sample.tenant(tenants // 2)["metadata"]["name"], f"{sample.NAME}-app-0")
        await _bad_rollout(client, settings.namespace, size)


async def _follow(client: Client, version: int, size: int) -> None:
    """Show how many compositions the API server says are Ready, until all are."""
    ready: set[str] = set()
    problem = _LOOK_CLOSER
    with Progress(
        "Ready", BarColumn(), MofNCompleteColumn(), TimeElapsedColumn(), console=_console
    ) as progress:
        bar = progress.add_task("", total=size)
        try:
            async with asyncio.timeout(_PATIENCE) as patience, aclosing(_changes(client, version)) as changes:
                async for obj in changes:
                    summary = obj.get("status", {}).get("simplified", {})
                    problem = summary.get("error") or problem
                    if summary.get("status") == "Ready":
                        ready.add(obj["metadata"]["uid"])
                        progress.update(bar, completed=len(ready))
                        patience.reschedule(asyncio.get_running_loop().time() + _PATIENCE)
                    if len(ready) == size:
                        return
        except TimeoutError:
            raise UserError(f"stuck at {len(ready)} of {size} compositions: {problem}") from None


async def _changes(client: Client, version: int) -> AsyncGenerator[Obj, None]:
    while True:
        async with aclosing(client.watch(COMPOSITION, version)) as events:
            async for _, obj in events:
                version = int(obj["metadata"]["resourceVersion"])
                yield obj


async def _repair(client: Client, namespace: str, name: str) -> None:
    _console.print(f"Deleting the ConfigMap {namespace}/{name} behind Fleet's back.")
    started = time.monotonic()
    await client.delete(CONFIG_MAP, namespace, name)
    await _until(partial(client.find, CONFIG_MAP, namespace, name), "the ConfigMap was not back", 0.005)
    _console.print(f"It was back after {(time.monotonic() - started) * 1000:.0f} ms.")


async def _bad_rollout(client: Client, namespace: str, size: int) -> None:
    name = sample.NAME
    harmed = partial(client.items, CONFIG_MAP, labels=sample.BAD_LABEL, metadata_only=True)

    async def halt() -> str | None:
        filed = await read_record(client, namespace, name)
        return filed.rollout.halt if filed and filed.rollout else None

    async def restored() -> bool:
        return not await harmed()

    _console.print("Rolling out a version that never becomes ready, in waves of 1, 10%, 50% and 100%.")
    await client.patch(PACKAGE, "", name, sample.package(is_bad=True))
    await _until(harmed, "the first wave had not started")  # On a busy machine it can outlast the deadline.
    await client.patch(PACKAGE, "", name, sample.SHORT_DEADLINE)
    why = await _until(halt, "the rollout had not halted")
    _console.print(f"It halted, having reached {len(await harmed())} of {size} compositions: {why}.")
    await commands.undo(client, namespace, name)
    await _until(restored, "the rollout was not undone")
    _console.print(f"After `fleet rollout undo {name}`, all run the good version again.")


async def _until(look: Callable[[], Awaitable[T | None]], failure: str, pause: float = 0.1) -> T:
    deadline = time.monotonic() + _PATIENCE
    while not (found := await look()):
        if time.monotonic() > deadline:
            raise UserError(f"{failure} after {_PATIENCE} s: {_LOOK_CLOSER}")
        await asyncio.sleep(pause)
    return found
