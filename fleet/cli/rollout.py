"""`fleet rollout`."""

import asyncio
import json
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass
from datetime import UTC
from typing import Annotated, Any, TypeVar

import msgspec
import typer

from actors.leases import FleetLeases, read_fleet
from fleet.cli import approve
from fleet.cli.columns import columns
from fleet.cli.composition_status import wave_counts
from fleet.cli.flags import ClusterFlags, OutputFlag, flag, namespace_name
from fleet.cli.overview import cannot_work
from fleet.cli.signature import flattened
from fleet.cli.subjects import advising, synthesizer_named
from fleet.compositions.rollouts import commands
from fleet.compositions.rollouts.commands import LiveRollout
from fleet.compositions.rollouts.history import describe_change
from fleet.compositions.rollouts.messages import describe_rollout
from fleet.compositions.rollouts.record import Change, State
from fleet.compositions.rollouts.settings import settings_of
from fleet.errors import UserError
from fleet.kube.client import Client
from fleet.kube.duration import format_roughly
from fleet.logs import printable

T = TypeVar("T")

REFRESH_SECONDS = 0.5
RECORD_LOOKS = 6

command = typer.Typer(add_completion=False, help="Watch and steer a change of a synthesizer.")


@dataclass(frozen=True)
class Subject:
    name: Annotated[str, typer.Argument(metavar="NAME", help="A Package or a Synthesizer, or else set/NAME.")]
    cluster: ClusterFlags
    namespace: Annotated[str, flag("Cluster", "Where the fleet's Leases are.", "NAME")] = "fleet-system"

    def run(self, action: Callable[[Client, str, str], Awaitable[T]]) -> T:
        namespace = namespace_name("--namespace", self.namespace)
        if (name := synthesizer_named(self.name)) is None:
            raise UserError(f"name a Synthesizer, a Package or set/NAME, not {self.name[:80]!r}")

        async def connected() -> T:
            async with advising(self.cluster.cluster()) as client:
                return await action(client, namespace, name)

        return asyncio.run(connected())


@command.command("status")
@flattened
def _status(
    subject: Subject,
    watch: Annotated[
        bool, typer.Option("--watch", "-w", help="Follow it until it is complete or halted.")
    ] = False,
    output: OutputFlag = "text",
) -> None:
    """Show how far the waves have come. It exits 1 if they are halted."""

    async def follow(client: Client, namespace: str, name: str) -> str:
        shown = None
        while True:
            report = await _report(client, namespace, name)
            if report != shown:
                lines = map(printable, _describe(report))
                as_json = json.dumps(report, indent=None if watch else 2)
                print(as_json if output == "json" else "\n".join(lines), flush=True)
            if not watch or report["state"] == State.HALTED or report["candidate"] is None:
                return str(report["state"])
            shown = report
            await asyncio.sleep(REFRESH_SECONDS)

    raise typer.Exit(1 if subject.run(follow) == State.HALTED else 0)


@command.command("history")
@flattened
def _history(subject: Subject, output: OutputFlag = "text") -> None:
    """List the last 20 changes: when each began, what it changed, and what became of it."""

    async def look_up(client: Client, namespace: str, name: str) -> LiveRollout:
        return await _look_up(client, namespace, name, await read_fleet(client, namespace))

    found = subject.run(look_up)
    good = found.rollout.last_good.generation if found.rollout.last_good else None
    if output == "json":
        changes = [msgspec.to_builtins(msgspec.structs.asdict(change)) for change in found.history]
        print(
            json.dumps({"synthesizer": found.live.metadata.name, "good": good, "changes": changes}, indent=2)
        )
        return
    header = ("GENERATION", "STATE", "STARTED", "TOOK", "IMAGE", "CHANGE")
    print("\n".join(columns(header, [_row(change) for change in found.history], words=len(header))))
    print("Last good version:", f"generation {good}" if good else "none is on record")


def _row(change: Change) -> list[object]:
    started, ended = change.started, change.ended
    return [
        change.generation,
        change.state,
        f"{started.astimezone(UTC):%Y-%m-%dT%H:%M:%SZ}" if started else "-",
        format_roughly((ended - started).total_seconds()) if started and ended else "-",
        change.image or "-",
        describe_change(change),
    ]


@command.command("pause")
@flattened
def _pause(subject: Subject) -> None:
    """Let the change reach no further composition. Everything else goes on."""

    async def pause(client: Client, namespace: str, name: str) -> LiveRollout:
        await _look_up(client, namespace, name, await read_fleet(client, namespace))
        return await commands.pause(client, namespace, name)

    _tell(subject.run(pause))


@command.command("resume")
@flattened
def _resume(subject: Subject) -> None:
    """End a pause or a halt. If the cause of a halt is still there, it halts again."""
    _tell(subject.run(commands.resume))


@command.command("undo")
@flattened
def _undo(subject: Subject) -> None:
    """Give the Synthesizer its last good spec back, and return the changed compositions to it at once."""
    _tell(subject.run(commands.undo))


command.command("approve")(flattened(approve.command))


def _tell(found: LiveRollout) -> None:
    story = describe_rollout(found.rollout, settings_of(found.live.metadata.annotations))
    print(printable(f"{found.live.metadata.name}: {story}."))


async def _look_up(client: Client, namespace: str, name: str, leases: FleetLeases) -> LiveRollout:
    """A first edit is recorded a moment after it is made, and must not be reported as complete until then."""
    found = await commands.look_up(client, namespace, name)
    if not (found.stored or leases.live or leases.driver):
        raise commands.unrecorded(namespace, name)
    for _ in range(RECORD_LOOKS):
        if found.stored or not leases.live or found.live.metadata.generation == 1:
            break
        await asyncio.sleep(REFRESH_SECONDS)
        found = await commands.look_up(client, namespace, name)
    return found


async def _report(client: Client, namespace: str, name: str) -> dict[str, Any]:
    fleet = await read_fleet(client, namespace)
    live, _, rollout = await _look_up(client, namespace, name, fleet)
    settings = settings_of(live.metadata.annotations)
    counts = fleet.driver.figures.tallies if fleet.live and fleet.driver else {}
    return {
        "synthesizer": name,
        "state": rollout.state.value,
        "message": describe_rollout(rollout, settings),
        "good": rollout.last_good.generation if rollout.last_good else None,
        "candidate": rollout.candidate.generation if rollout.candidate else None,
        "input": str(rollout.input) if rollout.input else None,
        "wave": rollout.wave,
        "waves": None if settings.problem else len(settings.waves),
        "problem": settings.problem,
        "running": fleet.live,
        "unwritable": fleet.unwritable or None,
        "compositions": wave_counts(counts, name) if rollout.candidate else {},
    }


def _describe(report: dict[str, Any]) -> Iterator[str]:
    yield f"{report['synthesizer']} is {report['state']}: {report['message']}."
    if report["candidate"]:
        good = f"generation {report['good']}" if report["good"] else "none is on record"
        yield f"Last good version: {good}"
    if counts := report["compositions"]:
        yield "Compositions: " + ", ".join(f"{count} {state}" for state, count in counts.items())
    if report["problem"] and report["problem"] not in report["message"]:
        yield f"Changes are held: {report['problem']}"
    if not report["running"]:
        yield cannot_work(report["unwritable"]) if report["unwritable"] else "No fleet is running."
