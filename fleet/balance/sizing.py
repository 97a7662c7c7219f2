"""How many shards there should be."""

import math
from dataclasses import dataclass


@dataclass(frozen=True)
class Demand:
    """A fleet-wide amount, such as objects or busy time, and how much of it one shard should carry."""

    amount: float
    per_shard: float
    grow_above: float = 1.2
    shrink_below: float = 0.6
    pieces: int | None = None
    """Into how many parts the amount divides at most. More shards than that would not help."""

    @property
    def shards(self) -> int:
        needed = math.ceil(self.amount / self.per_shard)
        return needed if self.pieces is None else min(needed, self.pieces)


def shard_count(present: int, *demands: Demand, most: int) -> int:
    """Enough shards for the greatest demand, from 1 to `most`. With none present, the plain recommendation.

    The count grows only if some demand is above its band, and shrinks only if all are below theirs.
    """
    most = max(most, 1)
    wanted = min(max([1, *(demand.shards for demand in demands)]), most)
    if present < 1:
        return wanted
    if wanted > present:
        short = (each for each in demands if each.shards > present)
        change = any(each.amount / present / each.per_shard > each.grow_above for each in short)
    else:
        change = all(each.amount / present / each.per_shard < each.shrink_below for each in demands)
    return wanted if change else min(present, most)
