"""What a CompositionSet writes on each composition that it makes."""

from enum import StrEnum
from typing import Final

import msgspec

from fleet.kube.meta import Meta, Record

SET: Final = "fleet.reconciler/set"
"""A label with the set's name."""
STAMP: Final = "fleet.reconciler/member"
LEAVING: Final = "fleet.reconciler/leaving"
"""A label on a member that its set no longer selects."""
SYNTHESIZER_PREFIX: Final = "set."
"""A set's spec is pinned in a Synthesizer of this name and its own, so that its edits have waves."""


class Leaving(StrEnum):
    PENDING = "pending"
    """Until it is known how many leave with it."""
    HELD = "held"
    ALLOWED = "allowed"


class Stamp(Record, frozen=True):
    set: str
    composition: str
    """`NAMESPACE/NAME`, which makes a copy void."""
    origin: tuple[int, str, str]
    """The version of the set that it has."""
    item: str = ""
    since: int = 1
    """The composition's first generation with that version's spec."""
    before: str = ""
    """Its health when the last rollout of the set reached it."""
    labels: tuple[str, ...] = ()
    annotations: tuple[str, ...] = ()
    """The keys that came from the template."""
    cluster: str = ""

    @property
    def synthesizer(self) -> str:
        return SYNTHESIZER_PREFIX + self.set


def stamp_on(meta: Meta) -> Stamp | None:
    if STAMP not in meta.annotations:
        return None
    try:
        stamp = msgspec.json.decode(meta.annotations[STAMP], type=Stamp)
    except msgspec.DecodeError:
        return None
    return stamp if stamp.composition == f"{meta.namespace}/{meta.name}" else None


def spread_name(set_name: str, item: str) -> str:
    """Places a member in a namespace that is spread, whatever the template names it."""
    return f"{set_name}/{item}"
