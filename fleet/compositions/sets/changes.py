"""The writes that give a member the composition that its set wants."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from fleet.compositions.api import COMPOSITION, FINALIZER, Composition
from fleet.compositions.set_member import LEAVING, SET, STAMP, Stamp
from fleet.compositions.sets.template import Wanted
from fleet.compositions.target_name import TARGET, asked_for
from fleet.engine import partitions
from fleet.kube.kinds import Obj
from fleet.kube.meta import Meta

_SPEC_FIELDS = ("bindings", "synthesisEnv", "dependsOn")


class MemberPatch(NamedTuple):
    metadata: Obj
    spec: Obj | None = None


def new_member(stamp: Stamp, wanted: Wanted, partition: int) -> Obj:
    """With its label and its finalizer, so that intake has nothing to write."""
    namespace, name = stamp.composition.split("/")
    target = asked_for(Meta(annotations=wanted.metadata.annotations))
    own = {SET: stamp.set, partitions.LABEL: partitions.label_of(partition)} | (
        {TARGET: target} if target else {}
    )
    metadata = {
        "namespace": namespace,
        "name": name,
        "labels": wanted.metadata.labels | own,
        "annotations": wanted.metadata.annotations | {STAMP: _text(_with_keys(stamp, wanted))},
        "finalizers": [FINALIZER],
    }
    names = {"apiVersion": COMPOSITION.api_version, "kind": COMPOSITION.kind}
    return names | {"metadata": metadata, "spec": msgspec.to_builtins(wanted.spec)}


def patch_for(member: Composition, stamp: Stamp, wanted: Wanted | None) -> MemberPatch | None:
    """Without `wanted` it keeps what it has, and gets only the stamp. Others' labels and annotations stay."""
    meta, spec = member.metadata, None
    labels: dict[str, str | None] = {SET: stamp.set, LEAVING: None}
    annotations: dict[str, str | None] = {}
    if wanted:
        labels = _replacing(stamp.labels, wanted.metadata.labels) | labels
        annotations = _replacing(stamp.annotations, wanted.metadata.annotations)
        stamp = _with_keys(stamp, wanted)
        if wanted.spec != member.spec:
            spec = dict.fromkeys(_SPEC_FIELDS) | msgspec.to_builtins(wanted.spec)
            spec["synthesizer"] = {"labelSelector": None} | spec["synthesizer"]
            stamp = replace(stamp, since=meta.generation + 1)
    maps = (
        ("labels", labels, meta.labels),
        ("annotations", annotations | {STAMP: _text(stamp)}, meta.annotations),
    )
    changes = {field: {k: v for k, v in want.items() if have.get(k) != v} for field, want, have in maps}
    metadata = {field: values for field, values in changes.items() if values}
    return MemberPatch(metadata, spec) if metadata or spec else None


def _replacing(earlier: Sequence[str], values: Mapping[str, str]) -> dict[str, str | None]:
    return {**dict.fromkeys(earlier), **values}


def _with_keys(stamp: Stamp, wanted: Wanted) -> Stamp:
    names = wanted.metadata
    return replace(stamp, labels=tuple(sorted(names.labels)), annotations=tuple(sorted(names.annotations)))


def _text(stamp: Stamp) -> str:
    return msgspec.json.encode(stamp).decode()
