"""`fleet pause`, and what `fleet resume` shares with it."""

import asyncio
import sys
from contextlib import suppress
from dataclasses import dataclass
from typing import Annotated

import msgspec
import typer

from actors.leases import read_fleet
from fleet.cli.flags import ClusterFlags, flag, namespace_name
from fleet.cli.subjects import ObjectNamespace, advising, find_subject, parse_subject
from fleet.compositions.api import COMPOSITION, SLICE, SYMPHONY, SYNTHESIZER
from fleet.compositions.packages.api import PACKAGE
from fleet.compositions.sets.api import COMPOSITION_SET
from fleet.engine.partitions import LABEL, Key
from fleet.engine.pause import ALL_PAUSED, PAUSED, REASON_LENGTH, pause_in
from fleet.errors import UserError
from fleet.explain.findings import Cause
from fleet.explain.holds import own_pauses, wide_pauses
from fleet.kube.client import Client
from fleet.kube.discovery import Discovery
from fleet.kube.errors import Forbidden, one_line
from fleet.kube.kinds import NAMESPACE, Kind, Obj
from fleet.kube.meta import Meta
from fleet.logs import printable

_ALWAYS = {
    kind.resource for kind in (COMPOSITION, SYMPHONY, SYNTHESIZER, PACKAGE, COMPOSITION_SET, NAMESPACE)
}


@dataclass(frozen=True)
class Scope:
    subjects: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[KIND/NAME]...", help="Such as composition/web, namespace/shop or synthesizer/app."
        ),
    ] = None
    # Eager, so that no variable in the environment widens a command to the whole fleet.
    everything: Annotated[bool, typer.Option("--all", help="The whole fleet.", is_eager=True)] = False
    namespace: ObjectNamespace = None
    fleet_namespace: Annotated[
        str, flag("Cluster", "Where the fleet's Leases are.", "NAME", envvar="FLEET_NAMESPACE")
    ] = "fleet-system"


def command(
    scope: Scope,
    cluster: ClusterFlags,
    reason: Annotated[str, typer.Option(help="Shown by status and explain.", metavar="TEXT")] = "",
) -> None:
    """Stop every write and delete for some objects or the whole fleet, so that a hand-made fix stays."""
    value = one_line(reason) or "true"
    if len(value) > REASON_LENGTH:
        raise UserError(f"--reason can have {REASON_LENGTH} characters at most")
    if not pause_in({PAUSED: value}, "it"):
        raise UserError(f"--reason cannot be {value!r}, which means not paused; `fleet resume` ends a pause")
    asyncio.run(annotate(scope, cluster, value))


async def annotate(scope: Scope, cluster: ClusterFlags, value: str | None) -> None:
    """Pauses with that reason, or with None resumes. Changes nothing unless every object is found."""
    keys = [parse_subject(text, scope.namespace) for text in scope.subjects or ()]
    home = namespace_name("--fleet-namespace", scope.fleet_namespace)
    if bool(keys) == scope.everything:
        raise UserError("name either objects, such as composition/web or namespace/shop, or --all")
    if scope.everything and scope.namespace:
        raise UserError(
            "--all is the whole fleet; for one namespace write namespace/NAME, "
            "and for another fleet --fleet-namespace NAME"
        )
    async with advising(cluster.cluster()) as client:
        if scope.everything:
            await _annotate_fleet(client, home, value)
            return
        discovery = Discovery(client)
        found = [await find_subject(client, discovery, key) for key in keys]
        for kind, obj in found:
            if value and not _is_pausable(kind, obj):
                raise UserError(
                    f"Fleet does not reconcile {kind.kind} {obj['metadata']['name']} itself; "
                    "pause the composition or other object that it belongs to, or its namespace"
                )
        for kind, obj in found:
            await _annotate_object(client, kind, obj, home, value)


async def _annotate_fleet(client: Client, home: str, value: str | None) -> None:
    if await client.find(NAMESPACE, "", home, metadata_only=True) is None:
        raise UserError(f"there is no namespace {home}; name the fleet's with --fleet-namespace")
    await client.patch(NAMESPACE, "", home, {"metadata": {"annotations": {ALL_PAUSED: value}}})
    print(f"The fleet in {home} is " + ("paused." if value else "resumed. Narrower pauses stay."))
    with suppress(Forbidden):
        if not (await read_fleet(client, home)).live:
            print(f"No fleet is running in {home}. Is it in another --fleet-namespace?", file=sys.stderr)


async def _annotate_object(client: Client, kind: Kind, obj: Obj, home: str, value: str | None) -> None:
    meta = msgspec.convert(obj["metadata"], Meta)
    key = Key(kind.kind, meta.namespace, meta.name)
    if value is None and PAUSED not in meta.annotations:
        print(printable(f"{key} has no pause of its own."))
    else:
        obj = await client.patch(
            kind, meta.namespace, meta.name, {"metadata": {"annotations": {PAUSED: value}}}
        )
        meta = msgspec.convert(obj["metadata"], Meta)
        print(printable(f"{key} is {'paused' if value else 'resumed'}."))
    if value is None:
        synthesizer = (
            obj.get("spec", {}).get("synthesizer", {}) if kind.resource == COMPOSITION.resource else {}
        )
        wider = await wide_pauses(client, meta.namespace, home)
        for finding in wider + await own_pauses(client, kind, meta, synthesizer.get("name", "")):
            if finding.cause is Cause.PAUSED:
                print(printable("But " + "; ".join(finding.message.splitlines())))


def _is_pausable(kind: Kind, obj: Obj) -> bool:
    """A root gets its partition label from the engine, and a resource from its controller's field manager."""
    labelled = any(
        entry.get("manager") == "fleet"
        and f"f:{LABEL}" in entry.get("fieldsV1", {}).get("f:metadata", {}).get("f:labels", ())
        for entry in obj["metadata"].get("managedFields", ())
    )
    return kind.resource in _ALWAYS or (labelled and kind.resource != SLICE.resource)
