"""What the objects in the files would be if they were applied, by dry runs with the caller's own rights."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from enum import StrEnum
from typing import NamedTuple

import msgspec

from fleet.compositions.api import SYNTHESIZER, Synthesizer, parse
from fleet.compositions.diff.bindings import InputName
from fleet.compositions.packages.files import is_package
from fleet.compositions.pinning.pinned import pinned_in
from fleet.compositions.pinning.synthesizer import digest_of
from fleet.compositions.slices.store import LAST_APPLIED
from fleet.engine.redaction import Redactor, secret_values
from fleet.errors import UserError
from fleet.kube.access import advice
from fleet.kube.client import Client
from fleet.kube.errors import KubeError
from fleet.kube.kinds import Kind, Obj, group_of
from fleet.kube.meta import Meta

_KUBECTL_APPLY = ("kubectl", "kubectl-client-side-apply")
_FREE_MAPS = ("labels", "annotations")


class InputState(StrEnum):
    CHANGED = "changed"
    UNCHANGED = "unchanged"
    UNBOUND = "unbound"


class Candidate(NamedTuple):
    synthesizer: Synthesizer | None = None
    is_change: bool = False
    """Whether to apply the synthesizer would start a rollout."""
    inputs: Sequence[tuple[InputName, InputState]] = ()


def is_synthesizer(obj: Obj) -> bool:
    """A Package stands for the one that it keeps."""
    return is_package(obj) or (group_of(obj["apiVersion"]), obj["kind"]) == (
        SYNTHESIZER.group,
        SYNTHESIZER.kind,
    )


def choose(objects: Sequence[Obj], name: str) -> Obj | None:
    """The Synthesizer to try. Of two with one name the later counts, as it would if they were applied."""
    found = {
        obj["metadata"]["name"]: obj
        for obj in objects
        if is_synthesizer(obj) and name in ("", obj["metadata"]["name"])
    }
    if len(found) > 1:
        listed = ", ".join(list(found)[:5])
        raise UserError(f"the files have {len(found)} synthesizers; choose one by name: {listed}")
    if not objects:
        raise UserError("the files are empty; give a changed Synthesizer or input")
    if name and not found:
        others = (f"{obj['apiVersion']} {obj['kind']} {obj['metadata']['name']}" for obj in objects[:3])
        raise UserError(
            f"the files have no Synthesizer {name} of {SYNTHESIZER.api_version}; "
            f"they begin with {', '.join(others)[:500]}"
        )
    return next(iter(found.values()), None)


async def dry_run_synthesizer(client: Client, obj: Obj) -> Candidate:
    name = obj["metadata"]["name"]
    stored = await client.find(SYNTHESIZER, "", name)
    if stored and (pinned := pinned_in(parse(stored, Synthesizer)).digest):
        with suppress(msgspec.ValidationError):
            if pinned == digest_of(parse(obj, Synthesizer).spec):
                obj = obj | {
                    "spec": stored["spec"]
                }  # If its rollout was undone, applying it starts no other.
    admitted = parse(await _dry_run(client, SYNTHESIZER, "", obj, stored), Synthesizer)
    generation = admitted.metadata.generation
    return Candidate(
        Synthesizer(Meta(name=name, generation=generation), admitted.spec),
        is_change=stored is None or stored["metadata"]["generation"] != generation,
    )


async def dry_run_input(client: Client, kind: Kind, name: InputName, obj: Obj) -> Obj | None:
    """The object as a synthesizer would get it. None if the cluster has it so already."""
    stored = None
    try:
        stored = await client.find(kind, name.namespace, name.name)
        admitted = _comparable(await _dry_run(client, kind, name.namespace, obj, stored))
    except KubeError as error:
        # The server, or a webhook, may quote a value.
        redactor = Redactor(secret_values([obj, stored or {}]))
        raise UserError(f"{name}: {redactor.blank(advice(error, client))}") from None
    if stored and admitted == _comparable(stored):
        return None
    # A dry run gets no resourceVersion of its own, and a shard tells a change by that.
    return admitted | {"metadata": admitted["metadata"] | {"resourceVersion": "0"}}


async def _dry_run(client: Client, kind: Kind, namespace: str, obj: Obj, stored: Obj | None) -> Obj:
    """Brings the server's defaults, checks and webhooks, and the generation that the object would get."""
    name, before = obj["metadata"]["name"], stored["metadata"] if stored else {}
    metadata = before | {"name": name, "namespace": namespace}
    for field in _FREE_MAPS:
        applied, given = set(_applied_keys(before, field)), obj["metadata"].get(field) or {}
        kept = {key: value for key, value in before.get(field, {}).items() if key not in applied}
        metadata[field] = kept | given if isinstance(given, dict) else given
    return await client.request(
        "PUT" if stored else "POST",
        kind.path(namespace, name if stored else ""),
        params={"dryRun": "All", "fieldValidation": "Strict"},
        body=obj | {"metadata": metadata},
        write=False,
    )


def _applied_keys(metadata: Obj, field: str) -> Iterator[str]:
    """The labels or annotations that `kubectl apply` has set, and would remove if the file lacks them."""
    for entry in metadata.get("managedFields", ()):
        if entry.get("manager") in _KUBECTL_APPLY:
            keys = entry.get("fieldsV1", {}).get("f:metadata", {}).get(f"f:{field}", ())
            yield from (key.removeprefix("f:") for key in keys)


def _comparable(obj: Obj) -> Obj:
    """Without the bookkeeping of writes. That of kubectl has a copy of a Secret's old values."""
    metadata = {key: value for key, value in obj["metadata"].items() if key != "managedFields"}
    annotations = {k: v for k, v in metadata.pop("annotations", {}).items() if k != LAST_APPLIED}
    return obj | {"metadata": metadata | ({"annotations": annotations} if annotations else {})}
