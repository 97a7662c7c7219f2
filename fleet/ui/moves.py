"""Partitions that have changed shards. Nothing stores that, so it is known only from looking."""

from collections import Counter, deque
from datetime import datetime
from typing import NamedTuple

from actors.leases import FleetLeases
from fleet.engine.partitions import CLUSTER

_KEPT = 20


class Move(NamedTuple):
    time: datetime
    source: str
    target: str
    partitions: int


class Moves:
    def __init__(self) -> None:
        self.latest: deque[Move] = deque(maxlen=_KEPT)
        """The newest first."""
        self._owners: dict[int, str] = {}
        """The last one that each had: on its way, a partition has none."""

    def observe(self, fleet: FleetLeases, now: datetime) -> None:
        owners = {p: shard.name for shard in fleet.shards if shard.live for p in shard.note.partitions}
        owners.pop(CLUSTER, None)
        pairs = Counter((self._owners.get(partition, owner), owner) for partition, owner in owners.items())
        self.latest.extendleft(Move(now, old, new, n) for (old, new), n in pairs.items() if old != new)
        self._owners |= owners
