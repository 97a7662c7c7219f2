"""`fleet diff`."""

import asyncio
import json
import signal
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer
import uvloop

from actors.leases import read_fleet
from fleet.cli.flags import ClusterFlags, OutputFlag, SourceFlag, flag, namespace_name, seconds
from fleet.cli.overview import cannot_work
from fleet.cli.subjects import advising
from fleet.compositions.diff.candidate import Candidate, choose, dry_run_synthesizer, is_synthesizer
from fleet.compositions.diff.client import DiffClient
from fleet.compositions.diff.outcomes import DiffGroup
from fleet.compositions.diff.protocol import EVERY_PARTITION
from fleet.compositions.diff.report import describe, exit_status, summarize
from fleet.compositions.diff.run import run_diff
from fleet.compositions.diff.sample import Sample, parse_sample
from fleet.compositions.diff.set_members import describe_set, diff_set, has_differences, is_set, version_of
from fleet.compositions.options import Options
from fleet.compositions.packages.files import is_package, synthesizer_of
from fleet.compositions.packages.sources.cache import SourceCache
from fleet.compositions.runners.interface import RunnerOptions
from fleet.compositions.sets.template import SetVersion
from fleet.errors import UserError
from fleet.kube.access import advice
from fleet.kube.client import Client, connect
from fleet.kube.config import Cluster
from fleet.kube.documents import read_objects
from fleet.kube.errors import KubeError
from fleet.kube.kinds import Obj
from fleet.logs import printable

_REDRAW_SECONDS = 0.5


def command(
    *,
    name: Annotated[str, typer.Argument(help="The synthesizer, if the files have several.")] = "",
    files: Annotated[
        list[Path],
        typer.Option(
            "--file", "-f", help="A changed Package or Synthesizer, changed sets or inputs.", metavar="FILE"
        ),
    ],
    source: SourceFlag = None,
    sample: Annotated[
        str | None, typer.Option(help="Try only so many compositions.", metavar="N|PERCENT%")
    ] = None,
    timeout: Annotated[
        str, typer.Option(help="Give up after so long; 0 is never.", metavar="DURATION")
    ] = "1h",
    output: OutputFlag = "text",
    namespace: Annotated[str, flag("Cluster", "Where the fleet's Leases are.", "NAME")] = "fleet-system",
    cluster: ClusterFlags,
) -> None:
    """Show what a changed Package, set, Synthesizer or input would do. The running shards try it.

    It changes nothing of any tenant's. It exits 0 without differences, 1 with some, and 2 on an error.
    """
    objects = [obj for file in files for obj in read_objects(file)]
    sets = [version_of(obj) for obj in objects if is_set(obj)]
    objects = [obj for obj in objects if not is_set(obj)]
    chosen = choose(objects, name) if objects or name or not sets else None
    if source and not (chosen and is_package(chosen)):
        raise UserError("--source is for a Package, and the files have none")
    home, limit = namespace_name("--namespace", namespace), seconds("--timeout", timeout)
    size = None if sample is None else parse_sample(sample)
    try:
        members = uvloop.run(_diff_sets(cluster.cluster(), sets, objects)) if sets else []
        candidate, groups = Candidate(), list[DiffGroup]()
        if objects:
            candidate, groups = uvloop.run(
                _run(cluster.cluster(), home, objects, chosen, source, size, limit)
            )
    except asyncio.CancelledError:
        raise typer.Exit(128 + signal.SIGTERM) from None
    except (UserError, KubeError):
        raise
    except Exception:
        traceback.print_exc()
        raise typer.Exit(2) from None  # Python's own 1 would mean differences.
    if output == "json":
        print(json.dumps(summarize(candidate, groups) | ({"sets": members} if sets else {}), indent=2))
    else:
        lines = [*describe(candidate, groups), *(line for each in members for line in describe_set(each))]
        text = "\n".join(map(printable, lines))
        encoding = sys.stdout.encoding or "utf-8"
        print(text.encode(encoding, "backslashreplace").decode(encoding))
    raise typer.Exit(max(exit_status(groups), int(any(map(has_differences, members)))))


async def _diff_sets(cluster: Cluster, sets: list[SetVersion], others: list[Obj]) -> list[Obj]:
    coming = [obj["metadata"]["name"] for obj in others if is_synthesizer(obj)]
    async with advising(cluster) as client:
        return [await diff_set(client, each, coming) for each in sets]


async def _run(
    cluster: Cluster,
    namespace: str,
    objects: list[Obj],
    chosen: Obj | None,
    folder: Path | None,
    sample: Sample | None,
    limit: float,
) -> tuple[Candidate, list[DiffGroup]]:
    task = asyncio.current_task()
    assert task is not None
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, task.cancel)
    async with connect(cluster) as client:
        try:
            if chosen and is_package(chosen):
                sources = SourceCache(client, Options(runners=RunnerOptions(), namespace=namespace))
                chosen = await synthesizer_of(chosen, sources, folder)
            candidate = await dry_run_synthesizer(client, chosen) if chosen else Candidate()
            shards = await _find_shards(client, namespace)
            with _showing_progress(shards):
                async with asyncio.timeout(limit or None):
                    return await run_diff(client, shards, candidate, objects, sample)
        except KubeError as error:
            raise UserError(advice(error, client)) from None
        except TimeoutError:
            raise UserError(
                f"--timeout is over after {_progress(shards)}; raise it, or take a --sample"
            ) from None


async def _find_shards(client: Client, namespace: str) -> DiffClient:
    async def is_running() -> bool:
        return (await read_fleet(client, namespace)).live

    fleet = await read_fleet(client, namespace)
    if fleet.unwritable:
        raise UserError(cannot_work(fleet.unwritable))
    if not fleet.live:
        raise UserError(
            f"no Fleet is running with --namespace {namespace}, and its shards do the work; "
            "`fleet render` tries one composition on this machine"
        )
    return DiffClient(client, namespace, is_running)


@contextmanager
def _showing_progress(preview: DiffClient) -> Iterator[None]:
    async def show() -> None:
        while True:
            print(f"\r\x1b[K{_progress(preview)}", end="", file=sys.stderr, flush=True)
            await asyncio.sleep(_REDRAW_SECONDS)

    task = asyncio.create_task(show()) if sys.stderr.isatty() else None
    try:
        yield
    finally:
        if task and task.cancel():
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)


def _progress(preview: DiffClient) -> str:
    done, total = len(preview.answered), len(EVERY_PARTITION)
    return f"{done:,} of {total:,} partitions (compositions: {preview.compositions:,})"
