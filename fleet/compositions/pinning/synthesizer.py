"""Keeps the Synthesizer of a Package or a set. An undo of its rollout lasts until the pinned spec changes."""

from collections.abc import Mapping
from hashlib import blake2b
from typing import Final

import msgspec

from fleet.compositions.api import SYNTHESIZER, Ref, Synthesizer, SynthesizerSpec, parse
from fleet.compositions.cached_client import owner_reference
from fleet.compositions.pinning.pinned import PINNED, Pinned, pinned_in
from fleet.compositions.rollouts.settings import WAVES
from fleet.engine.informer import Informer
from fleet.engine.metadata import PREFIX
from fleet.errors import UserError
from fleet.kube.client import Client
from fleet.kube.kinds import Kind, Obj
from fleet.kube.meta import Meta

MAX_SNAPSHOT_BYTES: Final = 128 * 1024
"""A rollout's record holds six of them."""
_WAVES: Final = "1,10%,50%,100%"


class NameTaken(Exception):
    pass


def pinning(image: str, snapshot: msgspec.Struct, refs: tuple[Ref, ...] = ()) -> SynthesizerSpec:
    """In fields that Eno's CRD keeps."""
    return SynthesizerSpec(image, (msgspec.json.encode(snapshot, order="sorted").decode(),), refs)


def digest_of(spec: SynthesizerSpec) -> str:
    return blake2b(msgspec.json.encode(spec), digest_size=12).hexdigest()


def check_size(spec: SynthesizerSpec) -> None:
    if (size := len(spec.command[0].encode())) > MAX_SNAPSHOT_BYTES:
        raise UserError(f"spec has {-(-size // 1024)} KiB, and the limit is {MAX_SNAPSHOT_BYTES // 1024} KiB")


async def keep_synthesizer(
    client: Client,
    cache: Informer[Synthesizer],
    name: str,
    kind: Kind,
    owner: Meta,
    spec: SynthesizerSpec | None,
    note: str = "",
) -> Synthesizer | None:
    """Raises NameTaken. Without a `spec`, only the annotations are passed on."""
    live = cache.get("", name)
    before = pinned_in(live)
    if live and before.owner != f"{kind.kind}/{owner.name}":
        raise NameTaken(f"the Synthesizer {name} exists, and is not this {kind.kind}'s")
    passed = {WAVES: _WAVES} | {
        k: v for k, v in owner.annotations.items() if k.startswith(PREFIX) and k != PINNED
    }
    digest = digest_of(spec) if spec else before.digest
    after = Pinned(f"{kind.kind}/{owner.name}", digest, tuple(sorted(passed)), note if spec else before.note)
    annotations = passed | {PINNED: msgspec.json.encode(after).decode()}
    # An owner that is being deleted has work left for it, and the garbage collector would not wait.
    references = [] if owner.deleting else [owner_reference(kind, owner)]
    if live is None:
        if spec is None:
            return None
        metadata = {"name": name, "annotations": annotations, "ownerReferences": references}
        obj = {"apiVersion": SYNTHESIZER.api_version, "kind": SYNTHESIZER.kind, "metadata": metadata}
        written = await client.create(SYNTHESIZER, obj | {"spec": msgspec.to_builtins(spec)})
    else:
        metadata = _changes(live.metadata, dict.fromkeys(before.annotations) | annotations, references)
        if not metadata:
            return live
        patch: Obj = {"metadata": metadata | {"resourceVersion": live.metadata.resource_version}}
        if spec and digest != before.digest:
            patch["spec"] = {"refs": None} | msgspec.to_builtins(spec)
        written = await client.patch(SYNTHESIZER, "", name, patch)
    cache.remember(written)
    return parse(written, Synthesizer)


def _changes(meta: Meta, annotations: Mapping[str, str | None], references: list[Obj]) -> Obj:
    changes: Obj = {}
    if differing := {key: value for key, value in annotations.items() if meta.annotations.get(key) != value}:
        changes["annotations"] = differing
    if [each.uid for each in meta.owner_references] != [each["uid"] for each in references]:
        changes["ownerReferences"] = references
    return changes
