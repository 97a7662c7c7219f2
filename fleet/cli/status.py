"""`fleet status`."""

import asyncio
import json
from collections.abc import Iterator
from typing import Annotated, Any

import msgspec

from actors.identity import Process
from actors.ledger import Figures, Ledger, read_fleet
from fleet.cli.columns import columns
from fleet.cli.flags import ClusterFlags, OutputFlag, flag, namespace_name
from fleet.errors import UserError
from fleet.kube.access import advice
from fleet.kube.client import connect
from fleet.kube.config import Cluster
from fleet.kube.duration import format_duration
from fleet.kube.errors import KubeError
from fleet.logs import printable

_LABELS_SHOWN = 8


def command(
    cluster: ClusterFlags,
    namespace: Annotated[str, flag("Cluster", "Where the fleet's Leases are.", "NAME")] = "fleet-system",
    output: OutputFlag = "text",
) -> None:
    """Show the fleet at a glance. It reads only the fleet's Leases."""
    status = summarize(asyncio.run(_read(cluster.cluster(), namespace_name("--namespace", namespace))))
    if output == "json":
        print(json.dumps(status, indent=2))
    else:
        print("\n".join(map(printable, describe(status, namespace))))


async def _read(cluster: Cluster, namespace: str) -> Ledger:
    async with connect(cluster) as client:
        try:
            return await read_fleet(client, namespace)
        except KubeError as error:
            raise UserError(advice(error, client)) from None


def summarize(ledger: Ledger) -> dict[str, Any]:
    """What a stopped or dead driver left in its Lease is history, and is not shown as the present."""
    driver = ledger.driver if ledger.live else None
    figures = driver.figures if driver else Figures()
    shards = [
        {
            "name": shard.name,
            **_place(shard.note.process),
            "ready": shard.note.ready,
            "partitions": shard.partitions,
            "objects": shard.note.objects,
            "busy": round(shard.note.busy, 3),
        }
        for shard in ledger.shards
        if shard.live
    ]
    return {
        "running": driver is not None,
        "ready": driver is not None and figures.unserved == 0,
        "driver": _place(driver.process if driver else None),
        "coordinator": _place(driver.coordinator if driver else None),
        "shards": shards,
        "limits": msgspec.to_builtins(figures.limits),
        "paces": msgspec.to_builtins(figures.paces),
        "tallies": figures.tallies,
    }


def _place(process: Process | None) -> dict[str, object]:
    return {"host": process.host, "pid": process.pid} if process else {"host": None, "pid": None}


def describe(status: dict[str, Any], namespace: str) -> Iterator[str]:
    if not status["running"]:
        yield f"No fleet is running in the namespace {namespace}. Is it in another --namespace?"
        return
    yield (
        "Fleet is ready." if status["ready"] else "Fleet is not ready: some partitions have no synced owner."
    )
    for role in ("driver", "coordinator"):
        if status[role]["pid"]:
            yield f"{role.capitalize()}: pid {status[role]['pid']} on {status[role]['host']}"
    yield ""
    rows = [_row(**shard) for shard in status["shards"]]
    yield from columns(("SHARD", "READY", "PARTITIONS", "OBJECTS", "BUSY", "PID", "HOST"), rows)
    for name, limit in status["limits"].items():
        yield f"Limit {name}: {limit['used']} of {limit['size']} in use, {limit['waiting']} waiting"
    for name, pace in status["paces"].items():
        if pace["interval"]:
            yield f"Pace {name}: one every {format_duration(pace['interval'])}, {pace['waiting']} waiting"
    for name, counts in status["tallies"].items():
        if counts:
            yield _tally(name, counts)


def _row(
    name: str, host: str, pid: int, ready: bool, partitions: int, objects: int, busy: float
) -> list[object]:
    return [name, "yes" if ready else "no", partitions, objects, f"{busy:.0%}", pid, host]


def _tally(name: str, counts: dict[str, int]) -> str:
    title = name.partition("{")[0].removeprefix("fleet_").removeprefix("eno_").removesuffix("_total")
    largest = sorted(counts, key=lambda label: (-counts[label], label))
    parts = [f"{counts[label]} {label}".strip() for label in largest[:_LABELS_SHOWN]]
    if rest := largest[_LABELS_SHOWN:]:
        parts.append(f"{sum(counts[label] for label in rest)} other")
    return f"{title.replace('_', ' ').capitalize()}: {', '.join(parts)}"
