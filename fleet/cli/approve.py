"""`fleet rollout approve`."""

import asyncio
import sys
from collections.abc import Iterator, Sequence
from typing import Annotated

import typer

from fleet.cli.flags import ClusterFlags
from fleet.cli.subjects import ObjectNamespace, advising, find_subject, parse_subject, synthesizer_named
from fleet.compositions.api import COMPOSITION, SYNTHESIZER, Composition, parse
from fleet.compositions.brake.approval import Waiting, approve, code_of, losses
from fleet.compositions.rollouts.set_members import synthesizers_of
from fleet.compositions.status.deletion_hold import unapproved
from fleet.engine.partitions import Key
from fleet.errors import UserError
from fleet.kube.config import Cluster
from fleet.kube.discovery import Discovery
from fleet.kube.kinds import NAMESPACE, Obj
from fleet.logs import printable

NAMED = 20
"""Of the compositions that lose the same."""


def command(
    subject: Annotated[
        str,
        typer.Argument(
            metavar="NAME",
            help="A Package or a Synthesizer, or else set/NAME, composition/NAME or namespace/NAME.",
        ),
    ],
    cluster: ClusterFlags,
    namespace: ObjectNamespace = None,
    # Eager, so that no variable in the environment approves anything.
    code: Annotated[
        str, typer.Option(help="Approve only if this is still what is held.", metavar="TEXT", is_eager=True)
    ] = "",
    yes: Annotated[
        bool, typer.Option("--yes", "-y", help="Approve whatever is held now.", is_eager=True)
    ] = False,
) -> None:
    """Show the removals that the deletion brake holds, and let exactly those go ahead.

    Without a terminal to ask on, --code or --yes, it only shows them and exits 1.
    """
    synthesizer = synthesizer_named(subject)
    key = parse_subject(f"{SYNTHESIZER.resource}/{synthesizer}" if synthesizer else subject, namespace)
    waiting = asyncio.run(_find(cluster.cluster(), key))
    if not waiting:
        print("No removal waits for approval.")
        return
    if code and code.strip().lower() != code_of(waiting):
        raise UserError("what is held is not what that --code stands for; run this without it, to see it")
    print("\n".join(map(printable, describe(waiting))))
    if not (code or yes or (sys.stdin.isatty() and _is_confirmed())):
        print(f"Nothing is approved. To approve exactly this, add --code {printable(code_of(waiting))}")
        raise typer.Exit(1)
    asyncio.run(_approve(cluster.cluster(), waiting))
    print(f"Approved for {len(waiting):,} composition{'s' * (len(waiting) != 1)}.")


def describe(waiting: Sequence[Waiting]) -> Iterator[str]:
    for summary, resources, alike in losses(waiting):
        names = ", ".join(f"{each.namespace}/{each.name}" for each in alike[:NAMED])
        more = f" and {len(alike) - NAMED:,} more" if len(alike) > NAMED else ""
        yield f"{names}{more}: {summary}"
        yield from (f"  {line}" for line in resources)


def _is_confirmed() -> bool:
    try:
        return input("Approve? [y/N] ").strip().lower() in ("y", "yes")
    except EOFError:
        return False


async def _find(cluster: Cluster, key: Key) -> list[Waiting]:
    waiting: list[Waiting] = []

    def collect(obj: Obj, synthesizer: str = "") -> None:
        composition = parse(obj, Composition)
        if (hold := unapproved(composition)) and synthesizer in ("", *synthesizers_of(composition)):
            waiting.append(Waiting(composition.metadata.namespace, composition.metadata.name, hold))

    async with advising(cluster) as client:
        kind, obj = await find_subject(client, Discovery(client), key)
        if kind.resource == COMPOSITION.resource:
            collect(obj)
        elif kind.resource == NAMESPACE.resource:
            await client.list(COMPOSITION, collect, namespace=key.name, not_older_than=None)
        elif kind.resource == SYNTHESIZER.resource:
            await client.list(
                COMPOSITION, lambda obj: collect(obj, key.name), namespace=key.namespace, not_older_than=None
            )
        else:
            raise UserError(f"name a Synthesizer, a composition or a namespace, not a {kind.kind}")
    return waiting


async def _approve(cluster: Cluster, waiting: Sequence[Waiting]) -> None:
    async with advising(cluster) as client:
        await approve(client, waiting)
