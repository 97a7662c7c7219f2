"""A composition's first output is in force from the moment that its slice exists.

The slice has a name that follows from the composition's uid, and its synthesis in an annotation. So it can be
applied before any status names it: whoever finds it there adopts it, and nobody can store a second one.
"""

from hashlib import blake2b
from typing import Final

import msgspec
from msgspec.structs import replace

from fleet.compositions.api import SLICE, CompositionStatus, SliceRef, Synthesis
from fleet.compositions.slices.model import Slice, parse_slice
from fleet.kube.client import Client
from fleet.kube.meta import Meta

FIRST_SYNTHESIS: Final = "fleet.reconciler/first-synthesis"
LONGEST: Final = 4096
"""A synthesis with more results than fit in so many bytes is recorded in the status before it is applied."""


def slice_name(composition: Meta, uuid: str, index: int) -> str:
    stem = composition.name[:200].rstrip(".-")
    return f"{stem}-{blake2b(uuid.encode(), digest_size=5).hexdigest()}-{index}"


def first_name(composition: Meta) -> str:
    return slice_name(composition, composition.uid, 0)


def synthesis_in(slice_: Slice | None, composition: Meta) -> Synthesis | None:
    """The composition's first, if this is its slice."""
    if not (slice_ and FIRST_SYNTHESIS in slice_.meta.annotations and slice_.belongs_to(composition)):
        return None
    try:
        synthesis = msgspec.json.decode(slice_.meta.annotations[FIRST_SYNTHESIS], type=Synthesis)
    except msgspec.DecodeError:
        return None
    is_whole = synthesis.synthesized and slice_.meta.name == first_name(composition)
    return replace(synthesis, resource_slices=(SliceRef(slice_.meta.name),)) if is_whole else None


async def read_first(client: Client, composition: Meta) -> Synthesis | None:
    """For a reader without a cache of slices. None proves that it has none."""
    found = await client.find(SLICE, composition.namespace, first_name(composition), metadata_only=True)
    return synthesis_in(parse_slice(found), composition) if found else None


def adopted(status: CompositionStatus, first: Synthesis) -> CompositionStatus:
    """For a status without a current synthesis."""
    flight = status.in_flight_synthesis
    is_same = flight is not None and flight.uuid == first.uuid
    return replace(status, current_synthesis=first, in_flight_synthesis=None if is_same else flight)
