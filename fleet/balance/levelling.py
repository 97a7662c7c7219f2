"""Moves items from the heaviest shard to the lightest until the spread is under a threshold."""

from bisect import bisect_left
from enum import StrEnum
from heapq import heapify, heappop, heappush, heapreplace
from typing import Final

import numpy as np
from numpy.typing import NDArray

from fleet.balance.units import Ints

# Grouping all items by shard costs about as much as this many searches for one shard's.
_SEARCHES: Final = 16


class Levelling(StrEnum):
    """Which item moves next. Under both rules every move narrows the gap between its two shards."""

    LEAST_WEIGHT = "least-weight"
    """The heaviest that takes neither shard across the mean, else the lightest.

    A shard with nothing to give is set aside and the others go on, so one huge item leaves no shard idle.
    """

    WIDEST_GAP = "widest-gap"
    """The one that leaves the two shards closest, the lighter on a tie.

    Levelling ends when the heaviest shard has nothing to give.
    """


class _Stock:
    """Each shard's movable items as `weight << bits | ~index`, in order. Only a giver's are ever sorted.

    The index is inverted so that the first of many equal items comes last, where a list pops cheaply.
    """

    def __init__(self, units: Ints, slots: Ints, movable: NDArray[np.bool_], shards: int) -> None:
        self.bits = len(units).bit_length()
        self.mask = (1 << self.bits) - 1
        self._units = units
        # numpy sorts integers of up to 16 bits by radix.
        self._homes = slots.astype(np.min_scalar_type(shards))
        self._homes[~movable] = shards
        self._groups: list[Ints] = []
        self._sorted: dict[int, list[int]] = {}
        self.received: list[list[int]] = [[] for _ in range(shards)]

    def of(self, shard: int) -> list[int]:
        keys = self._sorted.get(shard)
        if keys is None:
            items = self._items_on(shard)
            keys = np.sort((self._units[items] << self.bits) | (items ^ self.mask)).tolist()
            self._sorted[shard] = keys
        if received := self.received[shard]:
            keys += received
            keys.sort()
            received.clear()
        return keys

    def _items_on(self, shard: int) -> Ints:
        if len(self._sorted) < _SEARCHES:
            return np.flatnonzero(self._homes == shard)
        if not self._groups:
            ends = np.bincount(self._homes, minlength=len(self.received)).cumsum()
            self._groups = np.split(np.argsort(self._homes, kind="stable"), ends)
        return self._groups[shard]


class _Ranking:
    """The shards by load, the lowest first on a tie. Stale heap entries are dropped when they surface."""

    def __init__(self, loads: Ints) -> None:
        self.loads: dict[int, int] = dict(enumerate(loads.tolist()))
        self.total = sum(self.loads.values())
        self._rebuild()

    def _rebuild(self) -> None:
        self._light = [(load, shard) for shard, load in self.loads.items()]
        self._heavy = [(-load, shard) for shard, load in self.loads.items()]
        heapify(self._light)
        heapify(self._heavy)

    def ends(self) -> tuple[int, int]:
        """The heaviest shard and the lightest."""
        heavy, light, loads = self._heavy, self._light, self.loads
        while loads.get(heavy[0][1]) != -heavy[0][0]:
            heappop(heavy)
        while loads.get(light[0][1]) != light[0][0]:
            heappop(light)
        return heavy[0][1], light[0][1]

    def shift(self, weight: int) -> None:
        """From the heaviest shard to the lightest, as `ends` has just given them."""
        heavy, light, loads = self._heavy, self._light, self.loads
        (_, giver), (_, taker) = heavy[0], light[0]
        high = loads[giver] = loads[giver] - weight
        low = loads[taker] = loads[taker] + weight
        heapreplace(heavy, (-high, giver))
        heapreplace(light, (low, taker))
        heappush(heavy, (-low, taker))
        heappush(light, (high, giver))
        if len(light) > 4 * len(loads) + 256:
            self._rebuild()

    def set_aside(self, shard: int) -> None:
        self.total -= self.loads.pop(shard)


def level(
    units: Ints,
    slots: Ints,
    movable: NDArray[np.bool_],
    loads: Ints,
    *,
    rule: Levelling,
    threshold: float,
    budget: int,
) -> dict[int, int]:
    """Where the items that move end up, in at most `budget` steps. Shards are positions in `loads`.

    The lightest load never falls and the heaviest never rises. So a shard that was set aside stays on top
    with nothing to give, and levelling the result again moves nothing.
    """
    moved: dict[int, int] = {}
    ranking = _Ranking(loads)
    stock = None
    while budget > 0:
        giver, taker = ranking.ends()
        high, low, shards = ranking.loads[giver], ranking.loads[taker], len(ranking.loads)
        if high == low or (high - low) * shards / ranking.total <= threshold:
            break
        stock = stock or _Stock(units, slots, movable, len(loads))
        keys, bits = stock.of(giver), stock.bits
        if not keys or keys[0] >> bits >= high - low:
            if rule is Levelling.WIDEST_GAP:
                break
            ranking.set_aside(giver)
            continue
        if rule is Levelling.WIDEST_GAP:
            key = keys.pop(_nearest_half(keys, bits, high - low))
        else:
            mean = ranking.total // shards
            key = keys.pop(_heaviest_within(keys, bits, min(high - mean, mean - low)))
        stock.received[taker].append(key)
        ranking.shift(key >> bits)
        moved[~key & stock.mask] = taker
        budget -= 1
    return moved


def _heaviest_within(keys: list[int], bits: int, room: int) -> int:
    """The position of the heaviest item that fits, or of the lightest if none does."""
    return bisect_left(keys, (max(room, keys[0] >> bits) + 1) << bits) - 1


def _nearest_half(keys: list[int], bits: int, gap: int) -> int:
    if keys[-1] >> bits <= gap // 2:
        return len(keys) - 1
    below = _heaviest_within(keys, bits, gap // 2)
    if below + 1 == len(keys) or (keys[below] >> bits) + (keys[below + 1] >> bits) >= gap:
        return below
    return _heaviest_within(keys, bits, keys[below + 1] >> bits)
