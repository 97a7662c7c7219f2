"""What is worth a message. All of it is read from stored state, so every shard would find the same."""

from datetime import datetime
from enum import StrEnum
from hashlib import blake2b
from typing import Final, NamedTuple

from fleet.compositions.api import Composition
from fleet.compositions.clusters.api import ClusterObject
from fleet.compositions.rollouts.history import TAKEN_BACK, updated
from fleet.compositions.rollouts.record import State, StoredRollout
from fleet.compositions.status.deletion_hold import unapproved

ID_BYTES: Final = 6


class Topic(StrEnum):
    HALT = "halted rollout"
    HOLD = "held deletion"
    LOSS = "lost cluster"


class Notice(NamedTuple):
    id: bytes
    """Stands for this one occurrence. The same trouble at a later time has another."""
    topic: Topic
    subject: str
    text: str
    """Notices with the same are told on one line."""
    ended: datetime | None = None


def _id(*parts: object) -> bytes:
    return blake2b("\0".join(map(str, parts)).encode(), digest_size=ID_BYTES).digest()


def halts_in(stored: StoredRollout) -> list[Notice]:
    """From the history, since a rollout that undoes itself is halted for only a moment."""
    notices = []
    for change in updated(stored.history, stored.rollout, None) if stored.rollout else ():
        if change.halt and change.state in (State.HALTED, TAKEN_BACK):
            what = f"the change of {change.input}" if change.input else f"generation {change.generation}"
            outcome = "is halted" if change.state == State.HALTED else "halted and was undone"
            notices.append(
                Notice(
                    _id(stored.synthesizer, change.generation, change.halted, change.halt),
                    Topic.HALT,
                    stored.synthesizer,
                    f"{what} {outcome}: {change.halt}",
                    change.ended,
                )
            )
    return notices


def hold_of(composition: Composition) -> Notice | None:
    meta = composition.metadata
    if (hold := unapproved(composition)) is None:
        return None
    text = f"Synthesizer {composition.spec.synthesizer.name}: {hold.summary}"
    return Notice(_id(meta.uid, hold.code), Topic.HOLD, f"{meta.namespace}/{meta.name}", text)


def loss_of(cluster: ClusterObject) -> Notice | None:
    ready = next((c for c in cluster.status.conditions if c.type == "Ready"), None)
    if ready is None or ready.status == "True" or ready.reason == "InvalidSpec":
        return None
    occurrence = _id(cluster.metadata.uid, ready.last_transition_time)
    return Notice(occurrence, Topic.LOSS, cluster.metadata.name, f"{ready.reason}: {ready.message}")
