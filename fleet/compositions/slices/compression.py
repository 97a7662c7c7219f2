"""A slice at rest: compressed, since its manifests are most of what a shard holds."""

from msgspec.structs import astuple

from fleet.compositions.api import ResourceState
from fleet.compositions.directives.annotations import Directives
from fleet.compositions.slices.model import Slice, StoredResource
from fleet.engine.store import Codec, codec_of
from fleet.kube.meta import Meta

_Row = tuple[str, str, str, str, str, str, bool, bool, tuple[str, str] | None, str, bool]
"""A Resource without its directives, which hold compiled expressions and are shared between slices."""
_Packed = tuple[bytes, *tuple[Directives, ...]]

_DATA = codec_of(tuple[Meta, str, list[_Row], tuple[ResourceState, ...], str])


def _pack(slice_: Slice) -> _Packed:
    rows = [astuple(resource)[:-1] for resource in slice_.resources]
    data = _DATA.pack((slice_.meta, slice_.synthesis, rows, slice_.states, slice_.cluster))
    return data, *(resource.directives for resource in slice_.resources)


def _unpack(packed: _Packed) -> Slice:
    data, *directives = packed
    meta, synthesis, rows, states, cluster = _DATA.unpack(data)
    resources = tuple(StoredResource(*(*row, each)) for row, each in zip(rows, directives, strict=True))
    return Slice(meta, synthesis, resources, states, cluster)


PACKING = Codec(_pack, _unpack)
