"""Takes Fleet's marks and finalizers off every object of a cluster. It changes metadata, and nothing else."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import NamedTuple

import msgspec

from fleet.engine import partitions
from fleet.engine.partitions import Key
from fleet.engine.tasks import fan_out
from fleet.kube.catalog import patchable_kinds
from fleet.kube.client import Client
from fleet.kube.errors import ApiError, Conflict, NotFound, Unauthorized
from fleet.kube.kinds import Kind, Obj
from fleet.kube.meta import Meta, Partial

WIDTH = 16
ATTEMPTS = 5
ROUNDS = 3
"""Kubernetes copies marks, as from a Deployment to its ReplicaSets, and can put back one that was removed."""


class Traces(NamedTuple):
    """What Fleet leaves on objects."""

    marks: Collection[str]
    """Labels and annotations."""
    finalizers: Collection[str]
    """They go only from an object with a partition label: another controller may use the same names."""


@dataclass
class Released:
    objects: set[tuple[Kind, str, str]] = field(default_factory=set)
    unblocked: set[Key] = field(default_factory=set)
    """They were being deleted, and lose a finalizer before its clean-up was done."""
    unsealed: int = 0
    """Slices whose Secrets are in plain text again."""
    problems: dict[str, str] = field(default_factory=dict)
    """By what could not be listed or patched."""

    @contextmanager
    def noting(self, subject: object, failure: str = "the server answered {}") -> Iterator[None]:
        """Makes a refusal a problem, without the server's message: a webhook may quote the object."""
        try:
            yield
        except Unauthorized:
            raise
        except ApiError as error:
            self.problems[str(subject)] = failure.format(f"{error.code} {error.reason}")


def unmarking(meta: Meta, traces: Traces) -> Obj:
    """The merge patch for the metadata. Empty if the object has no trace of Fleet."""
    changes: Obj = {}
    for name, present in (("labels", meta.labels), ("annotations", meta.annotations)):
        if marks := [key for key in present if key in traces.marks]:
            changes[name] = dict.fromkeys(marks)
    placed = partitions.LABEL in meta.labels
    kept = [
        name
        for name in meta.finalizers
        if not (name.startswith("fleet.reconciler/") or (placed and name in traces.finalizers))
    ]
    if len(kept) < len(meta.finalizers):
        changes |= {"finalizers": kept, "resourceVersion": meta.resource_version}
    return changes


async def release(client: Client, traces: Traces, outcome: Released, *, dry_run: bool) -> None:
    """Searches every kind that is served: no record says which kinds Fleet has ever written."""
    kinds, failures = await patchable_kinds(client)
    for api_version, error in failures.items():
        outcome.problems[api_version] = f"cannot be searched ({error.code} {error.reason})"
    for _ in range(1 if dry_run else ROUNDS):
        kinds = [kind for kind in kinds if await _release_kind(client, kind, traces, outcome, dry_run)]


async def _release_kind(client: Client, kind: Kind, traces: Traces, outcome: Released, dry_run: bool) -> bool:
    """Whether any object was released."""
    marked: list[Meta] = []
    released = False

    def collect(obj: Obj) -> None:
        meta = msgspec.convert(obj, Partial).metadata
        if unmarking(meta, traces):
            # Annotations can be large, and only the keys of the marks are needed.
            marks = {key: "" for key in meta.annotations if key in traces.marks}
            marked.append(msgspec.structs.replace(meta, annotations=marks))

    async def unmark(meta: Meta) -> None:
        nonlocal released
        key = Key(kind.kind, meta.namespace, meta.name)
        with outcome.noting(key):
            changes = unmarking(meta, traces) if dry_run else await _patch(client, kind, meta, traces)
            outcome.problems.pop(str(key), None)
            if changes:
                released = True
                outcome.objects.add((kind, meta.namespace, meta.name))
            if meta.deleting and "finalizers" in changes:
                outcome.unblocked.add(key)

    # Its CRD may have gone since discovery.
    with outcome.noting(kind.resource, "cannot be listed ({})"), suppress(NotFound):
        await client.list(kind, collect, metadata_only=True, not_older_than=None)
    await fan_out(unmark, iter(marked), WIDTH)
    return released


async def _patch(client: Client, kind: Kind, meta: Meta, traces: Traces, attempts: int = ATTEMPTS) -> Obj:
    """Returns the changes that were made."""
    try:
        if changes := unmarking(meta, traces):
            await client.patch(kind, meta.namespace, meta.name, {"metadata": changes})
        return changes
    except NotFound as error:
        if not error.names(meta.name):
            raise
        return {}
    except Conflict:
        if attempts == 1:
            raise
    found = await client.find(kind, meta.namespace, meta.name, metadata_only=True)
    return await _patch(client, kind, msgspec.convert(found or {}, Partial).metadata, traces, attempts - 1)
