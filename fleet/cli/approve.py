"""`fleet rollout approve`."""

import asyncio
import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from hashlib import blake2b
from typing import Annotated, NamedTuple

import typer

from fleet.cli.flags import ClusterFlags
from fleet.cli.subjects import ObjectNamespace, advising, find_subject, parse_subject, synthesizer_named
from fleet.compositions.api import COMPOSITION, SYNTHESIZER, Composition, parse
from fleet.compositions.rollouts.set_members import synthesizers_of
from fleet.compositions.status.deletion_hold import APPROVED, DeletionHold, unapproved
from fleet.engine.partitions import Key
from fleet.engine.tasks import fan_out
from fleet.errors import UserError
from fleet.kube.config import Cluster
from fleet.kube.discovery import Discovery
from fleet.kube.errors import NotFound
from fleet.kube.kinds import NAMESPACE, Obj
from fleet.logs import printable

WIDTH = 16
NAMED = 20
"""Of the compositions that lose the same."""


class Waiting(NamedTuple):
    namespace: str
    name: str
    hold: DeletionHold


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


def code_of(waiting: Sequence[Waiting]) -> str:
    """For one composition, the code that `fleet explain` shows."""
    codes = sorted(each.hold.code for each in waiting)
    return codes[0] if len(codes) == 1 else blake2b(" ".join(codes).encode(), digest_size=8).hexdigest()


def describe(waiting: Sequence[Waiting]) -> Iterator[str]:
    """Compositions that lose the same, each in its own namespace, are shown together."""
    groups: defaultdict[tuple[str, str], list[str]] = defaultdict(list)
    for namespace, name, hold in sorted(waiting):
        listing = hold.listing.replace(f" {namespace}/", " ") if len(waiting) > 1 else hold.listing
        groups[hold.summary, listing].append(f"{namespace}/{name}")
    for (summary, listing), names in sorted(groups.items(), key=lambda group: len(group[1])):
        more = f" and {len(names) - NAMED:,} more" if len(names) > NAMED else ""
        yield f"{', '.join(names[:NAMED])}{more}: {summary.partition(', and waits')[0]}"
        yield from (f"  {line}" for line in listing.splitlines())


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
    """Needs no precondition: a code lets through only the removal that it was shown for."""
    async with advising(cluster) as client:

        async def approve(each: Waiting) -> None:
            patch = {"metadata": {"annotations": {APPROVED: each.hold.code}}}
            try:
                await client.patch(COMPOSITION, each.namespace, each.name, patch)
            except NotFound as error:
                if not error.names(each.name):
                    raise

        await fan_out(approve, iter(waiting), WIDTH)
