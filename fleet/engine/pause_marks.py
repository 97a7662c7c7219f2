"""The annotations that pause, and what their values mean."""

from collections.abc import Mapping
from typing import Final

from fleet.kube.errors import one_line

PAUSED: Final = "fleet.reconciler/paused"
"""On a root, a namespace or a Synthesizer. Its value is the reason."""
ALL_PAUSED: Final = "fleet.reconciler/all-paused"
"""On the namespace that has a fleet's Leases."""

REASON_LENGTH = 200


def pause_in(annotations: Mapping[str, str], subject: object, mark: str = PAUSED) -> str:
    """The pause in words, or empty if there is none. Only `false` is no pause, so a typing error holds."""
    if (value := annotations.get(mark)) is None:
        return ""
    reason = one_line(value[:REASON_LENGTH])
    if reason.lower() == "false":
        return ""
    return f"{subject} is paused" + ("" if reason.lower() in ("", "true") else f": {reason}")


def fleet_pause_in(annotations: Mapping[str, str]) -> str:
    return pause_in(annotations, "the whole fleet", ALL_PAUSED)
