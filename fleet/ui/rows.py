"""A composition as one row of a list."""

import sys
from datetime import datetime
from functools import lru_cache
from typing import Final

import msgspec

from fleet.compositions.api import Composition
from fleet.compositions.gauges import pattern_of
from fleet.compositions.sets.counts import health_of
from fleet.compositions.status.phase import Phase, is_away, stored_phase
from fleet.compositions.target_name import target_of
from fleet.engine.pause import pause_in
from fleet.kube.kinds import Obj

HEALTHS: Final = ("degraded", "unknown", "progressing", "ready")
"""The worst first."""
BROKEN: Final = HEALTHS[:2]
MESSAGE_LENGTH: Final = 1000


class Row(msgspec.Struct, frozen=True, gc=False):
    namespace: str
    name: str
    health: str
    status: str
    paused: bool
    """By its own annotation."""
    synthesizer: str
    cluster: str
    message: str
    cause: str
    """Of a broken one: its error, without what tells one composition from another."""
    labels: dict[str, str]
    created: datetime | None
    since: datetime | None
    """When it last became ready, or ceased to be."""
    order: str
    """Sorts the worst first, and then by name."""
    text: str
    """What a search looks in."""

    def shown(self) -> Obj:
        return {name: getattr(self, name) for name in self.__struct_fields__ if name not in ("order", "text")}


@lru_cache(maxsize=16_384)
def _shared(labels: tuple[tuple[str, str], ...]) -> dict[str, str]:
    """Most of a selector's time would go into fetching each row's own copy from memory."""
    return {sys.intern(key): sys.intern(value) for key, value in labels}


def row_of(composition: Composition) -> Row:
    meta, status, phase = composition.metadata, composition.status, stored_phase(composition)
    health = "unknown" if phase is Phase.UNKNOWN or is_away(composition) else health_of(composition)
    ready = next((condition for condition in status.conditions if condition.type == "Ready"), None)
    error = status.simplified.error if status.simplified else ""
    message = (error or (ready.message if ready else ""))[:MESSAGE_LENGTH]
    synthesizer, cluster = composition.spec.synthesizer.name, target_of(composition)
    cause = f"{phase}: {message}".removesuffix(": ")
    return Row(
        namespace=sys.intern(meta.namespace),
        name=meta.name,
        health=health,
        status=phase.value,
        paused=bool(pause_in(meta.annotations, "it")),
        synthesizer=sys.intern(synthesizer),
        cluster=sys.intern(cluster),
        message=message,
        cause=sys.intern(pattern_of(cause, meta.namespace, meta.name)) if health in BROKEN else "",
        labels=_shared(tuple(meta.labels.items())),
        created=meta.creation_timestamp,
        since=ready.last_transition_time if ready else None,
        order=f"{HEALTHS.index(health)}{meta.namespace} {meta.name}",
        text=f"{meta.namespace}/{meta.name} {synthesizer} {cluster} {phase} {message}".lower(),
    )
