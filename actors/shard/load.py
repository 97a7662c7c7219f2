"""Turns an engine's counters into the load that a shard reports."""

from actors.messages import Load
from fleet.engine.partitions import CLUSTER, COUNT


class LoadGauge:
    def __init__(self, now: float) -> None:
        self.busy = 0.0
        """Seconds of work per second, in the last reading."""
        self.read_at = now
        self._seconds = [0.0] * COUNT

    def read(
        self,
        partitions: frozenset[int],
        objects: list[int],
        clusters: list[int],
        seconds: list[float],
        now: float,
    ) -> Load:
        which = list(partitions - {CLUSTER})
        load = Load(
            partitions=which,
            objects=[objects[each] for each in which],
            seconds=[seconds[each] - self._seconds[each] for each in which],
            elapsed=now - self.read_at,
            clusters=[clusters[each] for each in which],
        )
        self._seconds, self.read_at = seconds.copy(), now
        if load.elapsed > 0:
            self.busy = round(sum(load.seconds) / load.elapsed, 3)
        return load
