"""What a Synthesizer records of the Package or set whose spec it holds."""

from typing import Final

import msgspec

from fleet.compositions.api import Synthesizer
from fleet.kube.meta import Record

PINNED: Final = "fleet.reconciler/pinned"


class Pinned(Record, frozen=True):
    owner: str = ""
    """`KIND/NAME`."""
    digest: str = ""
    """Of the spec that was last written. The Synthesizer has another after an undo."""
    annotations: tuple[str, ...] = ()
    """The keys that were passed on."""
    note: str = ""
    """What the owner has to remember of that spec."""


def pinned_in(synthesizer: Synthesizer | None) -> Pinned:
    try:
        return msgspec.json.decode(
            synthesizer.metadata.annotations[PINNED] if synthesizer else "", type=Pinned
        )
    except (KeyError, msgspec.DecodeError):
        return Pinned()
