"""How many shards there should be: more at once, fewer only after a while."""

import numpy as np

from actors.coordinator.loads import BUSY_PER_SHARD, Loads
from actors.messages import Capacity
from fleet.balance import Demand, shard_count


class Scaling:
    def __init__(self, count: int, most: int, shrink_after: float) -> None:
        self.count = count
        self._most = most
        self._shrink_after = shrink_after
        self._low_since: float | None = None
        self._peak = 0

    def review(self, loads: Loads, capacity: Capacity, now: float) -> None:
        # A partition cannot be divided, so one that overloads a shard still counts as only one shard's worth.
        objects = np.minimum(loads.objects, loads.objects_per_shard).sum()
        busy = np.minimum(loads.busy, BUSY_PER_SHARD).sum()
        wanted = shard_count(
            self.count,
            Demand(float(objects), loads.objects_per_shard),
            Demand(float(loads.clusters.sum()), loads.clusters_per_shard),
            Demand(float(busy), BUSY_PER_SHARD, pieces=capacity.cores),
            most=min(self._most, max(capacity.shards, self.count)),
        )
        if wanted >= self.count:
            self.count, self._low_since = wanted, None
            return
        if self._low_since is None:
            self._low_since, self._peak = now, wanted
        self._peak = max(self._peak, wanted)
        if now - self._low_since >= self._shrink_after:
            self.count, self._low_since = self._peak, None
