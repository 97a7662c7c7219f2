"""`fleet pause`, and what `fleet resume` shares with it."""

import asyncio
import sys
from collections.abc import Awaitable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Annotated, NamedTuple

import msgspec
import typer
from msgspec.structs import replace

from actors.leases import read_fleet
from fleet.cli.flags import ClusterFlags, FleetNamespace, names, namespace_name
from fleet.cli.subjects import ObjectNamespace, advising, find_subject, kind_named, parse_subject
from fleet.compositions.api import COMPOSITION, SLICE, SYMPHONY, SYNTHESIZER
from fleet.compositions.packages.api import PACKAGE
from fleet.compositions.sets.api import COMPOSITION_SET
from fleet.engine.partitions import Key
from fleet.engine.pause import ALL_PAUSED, PAUSED, REASON_LENGTH, pause_in
from fleet.engine.tasks import fan_out
from fleet.errors import UserError
from fleet.explain.findings import Cause, Finding
from fleet.explain.holds import is_root, own_pauses, wide_pauses
from fleet.kube.client import Client
from fleet.kube.discovery import Discovery
from fleet.kube.errors import Forbidden, NotFound, one_line
from fleet.kube.kinds import NAMESPACE, Kind, Obj
from fleet.kube.meta import Meta
from fleet.kube.selectors import parse_selector
from fleet.logs import printable

WIDTH = 16

_ALWAYS = {
    kind.resource for kind in (COMPOSITION, SYMPHONY, SYNTHESIZER, PACKAGE, COMPOSITION_SET, NAMESPACE)
}


@dataclass(frozen=True)
class Scope:
    subjects: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[KIND/NAME]...",
            help="Such as composition/web, namespace/shop or synthesizer/app. With --selector, kinds.",
        ),
    ] = None
    # Eager, so that no variable in the environment widens a command to the whole fleet.
    everything: Annotated[bool, typer.Option("--all", help="The whole fleet.", is_eager=True)] = False
    selector: Annotated[
        str | None,
        typer.Option(
            "--selector",
            "-l",
            help="The objects with these labels; compositions unless a kind is named.",
            metavar="SELECTOR",
            is_eager=True,
        ),
    ] = None
    all_namespaces: Annotated[
        bool, typer.Option("--all-namespaces", "-A", help="Select in every namespace.", is_eager=True)
    ] = False
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Name the objects, and change nothing.", is_eager=True)
    ] = False
    namespace: ObjectNamespace = None
    fleet_namespace: FleetNamespace = "fleet-system"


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


class _Found(NamedTuple):
    """What is kept of an object, since a selector can match a whole fleet."""

    kind: Kind
    meta: Meta
    synthesizer: str
    is_pausable: bool

    @staticmethod
    def of(kind: Kind, obj: Obj) -> "_Found":
        full = msgspec.convert(obj["metadata"], Meta)
        meta = Meta(
            name=full.name,
            namespace=full.namespace,
            annotations={key: value for key, value in full.annotations.items() if key == PAUSED},
            owner_references=full.owner_references,
        )
        spec = obj.get("spec", {}) if kind.resource == COMPOSITION.resource else {}
        return _Found(kind, meta, spec.get("synthesizer", {}).get("name", ""), _is_pausable(kind, obj))

    @property
    def key(self) -> Key:
        return Key(self.kind.kind, self.meta.namespace, self.meta.name)


async def annotate(scope: Scope, cluster: ClusterFlags, value: str | None) -> None:
    """Pauses with that reason, or with None resumes. Changes nothing unless every object is found."""
    _check(scope)
    labels = "" if scope.selector is None else _labels(scope.selector)
    keys = [] if labels else [parse_subject(text, scope.namespace) for text in scope.subjects or ()]
    home = namespace_name("--fleet-namespace", scope.fleet_namespace)
    async with advising(cluster.cluster()) as client:
        if scope.everything:
            await _annotate_fleet(client, home, value, dry_run=scope.dry_run)
            return
        discovery = Discovery(client)
        found = [_Found.of(*await find_subject(client, discovery, key)) for key in keys]
        found = found or await _selected(client, discovery, scope, labels)
        if value and (other := next((each for each in found if not each.is_pausable), None)):
            raise UserError(
                f"Fleet does not reconcile {other.kind.kind} {other.meta.name} itself; "
                "pause the composition or other object that it belongs to, or its namespace"
            )
        await fan_out(
            partial(_annotate_object, client, value, scope.dry_run), iter(found), WIDTH if labels else 1
        )
        if value is None:
            await _tell_of_wider_pauses(client, found, home)


def _check(scope: Scope) -> None:
    by_label = scope.selector is not None
    if bool(scope.subjects or by_label) == scope.everything:
        raise UserError(
            "name either objects, such as composition/web or namespace/shop, or a --selector, or --all"
        )
    if scope.everything and scope.namespace:
        raise UserError(
            "--all is the whole fleet; for one namespace write namespace/NAME, "
            "and for another fleet --fleet-namespace NAME"
        )
    if scope.all_namespaces and (scope.namespace or not by_label):
        raise UserError("--all-namespaces needs a --selector, and no --namespace")
    if by_label and any("/" in text or not text.strip() for text in scope.subjects or ()):
        raise UserError("with --selector, name kinds and no objects, as in `namespaces -l tier=gold`")


def _labels(text: str) -> str:
    """An empty selector, as an unset variable leaves it, would match everything."""
    try:
        labels = str(parse_selector(text))
    except ValueError as error:
        raise UserError(f"--selector: {error}") from None
    if not labels:
        raise UserError("--selector is empty; for the whole fleet, there is --all")
    return labels


async def _selected(client: Client, discovery: Discovery, scope: Scope, labels: str) -> list[_Found]:
    found: list[_Found] = []
    own = namespace_name("--namespace", scope.namespace) if scope.namespace else client.namespace
    namespace = "" if scope.all_namespaces else own
    named = names(scope.subjects) or [COMPOSITION.resource]
    kinds = dict.fromkeys([await kind_named(discovery, text) for text in named])

    def keep(kind: Kind, obj: Obj) -> None:
        found.append(_Found.of(kind, obj))

    for kind in kinds:
        where = namespace if kind.namespaced else ""
        await client.list(kind, partial(keep, kind), namespace=where, labels=labels, not_older_than=None)
    if not found:
        is_scoped = namespace and any(kind.namespaced for kind in kinds)
        hint = f" in the namespace {namespace}; -A looks in all" if is_scoped else ""
        raise UserError(f"no {' or '.join(kind.kind for kind in kinds)} matches {labels}{hint}")
    return found


async def _annotate_fleet(client: Client, home: str, value: str | None, *, dry_run: bool) -> None:
    if await client.find(NAMESPACE, "", home, metadata_only=True) is None:
        raise UserError(f"there is no namespace {home}; name the fleet's with --fleet-namespace")
    patch = {"metadata": {"annotations": {ALL_PAUSED: value}}}
    await client.patch(NAMESPACE, "", home, patch, dry_run=dry_run)
    print(f"The fleet in {home} {_outcome(value, dry_run)}." + ("" if value else " Narrower pauses stay."))
    with suppress(Forbidden):
        if not (await read_fleet(client, home)).live:
            print(f"No fleet is running in {home}. Is it in another --fleet-namespace?", file=sys.stderr)


async def _annotate_object(client: Client, value: str | None, dry_run: bool, found: _Found) -> None:
    kind, meta = found.kind, found.meta
    outcome = "has no pause of its own"
    if value or PAUSED in meta.annotations:
        patch, outcome = {"metadata": {"annotations": {PAUSED: value}}}, _outcome(value, dry_run)
        try:
            await client.patch(kind, meta.namespace, meta.name, patch, dry_run=dry_run)
        except NotFound as error:
            if not error.names(meta.name):
                raise
            outcome = "is gone"
    print(printable(f"{found.key} {outcome}."))


def _outcome(value: str | None, dry_run: bool) -> str:
    return f"{'would be' if dry_run else 'is'} {'paused' if value else 'resumed'}"


async def _tell_of_wider_pauses(client: Client, resumed: Sequence[_Found], home: str) -> None:
    """Each once, and looked up once, however many of the objects it covers."""
    messages: dict[str, None] = {}

    async def look(asking: Awaitable[list[Finding]]) -> None:
        messages.update(dict.fromkeys(f.message for f in await asking if f.cause is Cause.PAUSED))

    namespaces = dict.fromkeys(each.meta.namespace for each in resumed)
    await fan_out(look, (wide_pauses(client, namespace, home) for namespace in namespaces), WIDTH)
    alike = {
        (each.synthesizer, each.meta.controller(SYMPHONY.kind)): each for each in resumed if each.synthesizer
    }
    parents = (
        own_pauses(client, each.kind, replace(each.meta, annotations={}), each.synthesizer)
        for each in alike.values()
    )
    await fan_out(look, parents, WIDTH)
    for message in messages:
        print(printable("But " + "; ".join(message.splitlines())))


def _is_pausable(kind: Kind, obj: Obj) -> bool:
    return kind.resource in _ALWAYS or (is_root(obj) and kind.resource != SLICE.resource)
