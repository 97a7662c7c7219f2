"""What holds an object back on purpose: a pause, or the deletion brake."""

import shlex
from typing import NamedTuple

from fleet.compositions.api import COMPOSITION, SYMPHONY, SYNTHESIZER, Composition
from fleet.compositions.status.deletion_hold import hold_on, unapproved
from fleet.engine.partitions import LABEL, Key
from fleet.engine.pause import fleet_pause_in, pause_in
from fleet.explain.findings import Cause, Finding
from fleet.kube.client import Client
from fleet.kube.errors import Forbidden, Invalid
from fleet.kube.kinds import NAMESPACE, Kind, Obj
from fleet.kube.meta import Meta


class _Subject(NamedTuple):
    kind: Kind
    namespace: str
    name: str

    def argument(self) -> str:
        where = f" -n {self.namespace}" if self.namespace else ""
        return shlex.quote(f"{self.kind.kind.lower()}/{self.name}") + where


def is_root(obj: Obj) -> bool:
    """A root gets its partition label from the engine, and a resource from its controller's field manager."""
    return any(
        entry.get("manager") == "fleet"
        and f"f:{LABEL}" in entry.get("fieldsV1", {}).get("f:metadata", {}).get("f:labels", ())
        for entry in obj["metadata"].get("managedFields", ())
    )


async def wide_pauses(client: Client, namespace: str, fleet_namespace: str) -> list[Finding]:
    """Of the whole fleet and of a namespace."""
    annotations = await _annotations(client, _Subject(NAMESPACE, "", fleet_namespace))
    everything = _paused(fleet_pause_in(annotations), "--all") if annotations is not None else _UNKNOWN
    found = everything + (await _look(client, _Subject(NAMESPACE, "", namespace)) if namespace else [])
    return [finding for finding in found if finding.cause is Cause.PAUSED] or found[:1]


async def own_pauses(client: Client, kind: Kind, meta: Meta, synthesizer: str = "") -> list[Finding]:
    """Of the object itself, and for a composition of its Synthesizer and its Symphony."""
    above = [_Subject(SYNTHESIZER, "", synthesizer)] if synthesizer else []
    if kind.resource == COMPOSITION.resource and (symphony := meta.controller(SYMPHONY.kind)):
        above.append(_Subject(SYMPHONY, meta.namespace, symphony.name))
    found = [f for subject in above for f in await _look(client, subject) if f.cause is Cause.PAUSED]
    pause = pause_in(meta.annotations, Key(kind.kind, meta.namespace, meta.name))
    return found + _paused(pause, _Subject(kind, meta.namespace, meta.name).argument())


def braked(composition: Composition) -> list[Finding]:
    if (hold := unapproved(composition)) is None:
        return []
    subject = _Subject(COMPOSITION, composition.metadata.namespace, composition.metadata.name)
    command = f"fleet rollout approve {subject.argument()} --code {shlex.quote(hold.code)}"
    what = "its synthesis" if hold == hold_on(composition.status.in_flight_synthesis) else "a removal"
    listed = [Finding(Cause.REMOVAL, line) for line in hold.listing.splitlines()]
    return [Finding(Cause.BRAKE, f"{what} is held: {hold.summary}\nto approve: {command}", listed)]


_UNKNOWN = [Finding(Cause.UNREADABLE, "a pause cannot be ruled out without the right to read namespaces")]


async def _look(client: Client, subject: _Subject) -> list[Finding]:
    if (annotations := await _annotations(client, subject)) is None:
        return _UNKNOWN
    return _paused(pause_in(annotations, Key(subject.kind.kind, *subject[1:])), subject.argument())


async def _annotations(client: Client, subject: _Subject) -> dict[str, str] | None:
    """None if they may not be read."""
    try:
        found = await client.find(*subject, metadata_only=True)
    except Forbidden:
        return None
    except Invalid:
        return {}  # No object can have that name.
    return (found["metadata"].get("annotations") or {}) if found else {}


def _paused(pause: str, argument: str) -> list[Finding]:
    return [Finding(Cause.PAUSED, f"{pause}\nto go on: fleet resume {argument}")] if pause else []
