"""Slices in the form that a shard keeps them, and how a synthesis's output is cut into new ones."""

import sys
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import msgspec
import orjson

from fleet.compositions.api import (
    COMPOSITION,
    MAX_SLICE_BYTES,
    ResourceSlice,
    ResourceState,
    SliceEntry,
    parse,
)
from fleet.compositions.directives.annotations import Directives, is_patch, parse_directives, strip
from fleet.compositions.slices.items import stored_size
from fleet.compositions.slices.keyring import NAME as KEY_NAME
from fleet.compositions.slices.keyring import Keys
from fleet.compositions.slices.sealing import is_sealed, is_secret, unseal
from fleet.compositions.slices.targeting import cluster_in, unwrapped
from fleet.engine.apply.manifests import with_encoded_data
from fleet.engine.apply.owner_claims import digest_of
from fleet.engine.partitions import Key
from fleet.kube.kinds import CRD, Obj, group_of
from fleet.kube.meta import Meta

MAX_RESOURCES = 500
"""With the longest error on each, the status of a full slice still fits into etcd."""
LOCKED = (
    f"it is sealed, and no key in Fleet's Secret {KEY_NAME} opens it; restore that from a backup, or "
    "synthesize again and let the new output replace it with `fleet rollout approve`"
)
_ENVELOPE_BYTES = 2048
_ENTRY_BYTES = len('{"manifest":,"deleted":true},')


class Identity(NamedTuple):
    group: str
    kind: str
    namespace: str
    name: str


class StoredResource(msgspec.Struct, frozen=True, gc=False):
    """One item of the output. For a Patch, the names are its target's."""

    manifest: str
    api_version: str = ""
    kind: str = ""
    namespace: str = ""
    name: str = ""
    digest: str = ""
    deleted: bool = False
    patch: bool = False
    defines: tuple[str, str] | None = None
    """The group and kind that a CRD brings."""
    fault: str = ""
    """Why the manifest cannot be used: it is locked, or another controller stored a faulty one."""
    locked: bool = False
    """It is sealed, and no key has opened it. Only its names and directives, less overrides, are known."""
    directives: Directives = parse_directives({})

    def obj(self) -> Obj:
        obj: Obj = orjson.loads(self.manifest)
        return obj["visible"] if self.locked else obj

    @property
    def is_exposed(self) -> bool:
        """As stored: a Secret, or a Patch of one, that is not sealed."""
        return is_secret(self.kind) and not self.locked


Identify = Callable[[StoredResource], Identity]


class Slice(msgspec.Struct, frozen=True, gc=False):
    meta: Meta
    synthesis: str
    resources: tuple[StoredResource, ...]
    states: tuple[ResourceState, ...]
    """As long as `resources`. A stored status that is shorter is padded with "not reconciled"."""
    cluster: str = ""

    def entries(self) -> list[SliceEntry]:
        return [SliceEntry(resource.manifest, resource.deleted) for resource in self.resources]

    @property
    def owner(self) -> Key:
        """Without a name if there is none, as after `kubectl delete --cascade=orphan`."""
        reference = self.meta.controller(COMPOSITION.kind)
        return Key(COMPOSITION.kind, self.meta.namespace, reference.name if reference else "")

    @property
    def locked(self) -> bool:
        return any(resource.locked for resource in self.resources)

    def belongs_to(self, composition: Meta) -> bool:
        reference = self.meta.controller(COMPOSITION.kind)
        return reference is not None and reference.uid == composition.uid


def parse_slice(obj: Obj, old: Slice | None = None) -> Slice:
    """What is sealed stays locked, until `opened`."""
    stored = parse(obj, ResourceSlice)
    meta = stored.metadata
    if old and (old.meta.uid, old.meta.generation) == (meta.uid, meta.generation):
        resources = old.resources
    else:
        resources = tuple(parse_resource(unwrapped(entry)) for entry in stored.spec.resources)
    states = stored.status.resources[: len(resources)]
    padding = (ResourceState(),) * (len(resources) - len(states))
    cluster = cluster_in(stored.spec.resources[0]) if stored.spec.resources else ""
    return Slice(meta, stored.spec.synthesis_uuid, resources, states + padding, cluster)


def opened(slice_: Slice, keys: Keys) -> Slice:
    def open_one(resource: StoredResource) -> StoredResource:
        manifest = resource.locked and unseal(resource.manifest, slice_.meta.namespace, keys)
        return parse_resource(SliceEntry(manifest, resource.deleted)) if manifest else resource

    return msgspec.structs.replace(slice_, resources=tuple(map(open_one, slice_.resources)))


def parse_resource(entry: SliceEntry) -> StoredResource:
    try:
        obj = orjson.loads(entry.manifest)
        if locked := is_sealed(obj):
            obj = obj["visible"]
        subject = obj["patch"] if is_patch(obj) else obj
        names = (subject["apiVersion"], subject["kind"], obj["metadata"].get("namespace") or "")
        api_version, kind, namespace = map(sys.intern, names)
        resource = StoredResource(entry.manifest, api_version, kind, namespace, str(obj["metadata"]["name"]))
    except (ValueError, LookupError, TypeError, AttributeError):
        return StoredResource(
            entry.manifest, deleted=entry.deleted, fault="the stored manifest is not an object"
        )
    resource = msgspec.structs.replace(
        resource, deleted=entry.deleted, patch=is_patch(obj), defines=_defines(obj)
    )
    try:
        resource = msgspec.structs.replace(
            resource, directives=parse_directives(obj), digest="" if locked else digest_of(sendable(obj))
        )
    except (ValueError, TypeError) as error:
        resource = msgspec.structs.replace(resource, fault=str(error))
    return msgspec.structs.replace(resource, locked=True, fault=LOCKED) if locked else resource


def sendable(obj: Obj) -> Obj:
    """The manifest as it is hashed and handed to the engine."""
    return with_encoded_data(strip(obj))


def _defines(obj: Obj) -> tuple[str, str] | None:
    if obj["kind"] != CRD.kind or group_of(obj["apiVersion"]) != CRD.group:
        return None
    try:
        return str(obj["spec"]["group"]), str(obj["spec"]["names"]["kind"])
    except (LookupError, TypeError):
        return None


def cut(entries: Sequence[SliceEntry]) -> Iterator[Sequence[SliceEntry]]:
    """In order, into as few slices as hold them. One at a time, since measuring them all takes a while."""
    start, size = 0, _ENVELOPE_BYTES
    for index, entry in enumerate(entries):
        length = stored_size(entry.manifest) + _ENTRY_BYTES
        if index > start and (size + length > MAX_SLICE_BYTES or index - start == MAX_RESOURCES):
            yield entries[start:index]
            start, size = index, _ENVELOPE_BYTES
        size += length
    if entries:
        yield entries[start:]
