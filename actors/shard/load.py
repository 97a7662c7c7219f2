"""Turns an engine's counters into the load that a shard reports."""

import numpy as np
from numpy.typing import NDArray

from actors.messages import Load
from fleet.engine.partitions import CLUSTER, COUNT


class LoadGauge:
    def __init__(self, now: float) -> None:
        self.busy = 0.0
        """Seconds of work per second, in the last reading."""
        self.read_at = now
        self._seconds = np.zeros(COUNT)

    def read(
        self,
        partitions: frozenset[int],
        objects: NDArray[np.int64],
        clusters: NDArray[np.int64],
        seconds: NDArray[np.float64],
        now: float,
    ) -> Load:
        which = np.fromiter(partitions - {CLUSTER}, np.int64)
        load = Load(
            which, objects[which], (seconds - self._seconds)[which], now - self.read_at, clusters[which]
        )
        self._seconds, self.read_at = seconds.copy(), now
        if load.elapsed > 0:
            self.busy = round(float(load.seconds.sum()) / load.elapsed, 3)
        return load
