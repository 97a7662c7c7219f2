"""The load of each partition, which stays known when the partition changes hands."""

from typing import Final

import numpy as np
from numpy.typing import NDArray

from actors.messages import Load
from fleet.balance import load_scores, smooth
from fleet.engine.partitions import COUNT

BUSY_PER_SHARD: Final = 0.6
_HALF_LIFE: Final = 30.0


class Loads:
    def __init__(self, objects_per_shard: int, clusters_per_shard: int) -> None:
        self.objects = np.zeros(COUNT, np.int64)
        self.clusters = np.zeros(COUNT, np.int64)
        self.busy = np.zeros(COUNT)
        self.clusters_per_shard = clusters_per_shard
        self.objects_per_shard = objects_per_shard
        self._measured = np.zeros(COUNT, np.bool_)

    @property
    def complete(self) -> bool:
        return bool(self._measured.all())

    def record(self, load: Load) -> None:
        which = np.array(load.partitions, np.int64)
        self.objects[which] = load.objects
        self.clusters[which] = load.clusters
        self.busy[which] = smooth(self.busy[which], load.seconds, load.elapsed, _HALF_LIFE)
        self._measured[which] = True

    def weights(self) -> NDArray[np.float64]:
        """One for each partition, and nothing for the cluster partition."""
        scores = load_scores(
            self.objects,
            self.busy,
            objects_per_shard=self.objects_per_shard,
            busy_per_shard=BUSY_PER_SHARD,
            others=self.clusters / self.clusters_per_shard,
        )
        return np.append(scores, 0.0)
