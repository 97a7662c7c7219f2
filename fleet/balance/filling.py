"""Gives each item in turn to the lightest shard, the lowest on a tie."""

from heapq import heapreplace
from typing import Final

import numpy as np

from fleet.balance.units import Ints

# A round costs about as much as this many steps of a heap.
_SHORT_ROUND: Final = 24
_HEAP_STRETCH: Final = 1024


def fill(units: Ints, loads: Ints) -> Ints:
    """The shard of each item, as a position in `loads`. Exactly what a heap would answer."""
    bits = len(loads).bit_length()
    queue = np.sort((loads << bits) | np.arange(len(loads)))
    steps = units << bits
    chosen = np.empty(len(units), np.int64)
    done = 0
    while done < len(steps):
        placed = _round(queue, steps[done : done + len(queue)], chosen[done:])
        done += placed
        if placed < _SHORT_ROUND:
            done += _one_by_one(queue, steps[done : done + _HEAP_STRETCH], chosen[done:])
    chosen &= (1 << bits) - 1
    return chosen


def _round(queue: Ints, steps: Ints, chosen: Ints) -> int:
    """Deals one item to each shard, lightest first, until a shard already dealt to is the lightest again."""
    refilled = queue[: len(steps)] + steps
    (overtaken,) = (np.minimum.accumulate(refilled[:-1]) < queue[1 : len(steps)]).nonzero()
    count = int(overtaken[0]) + 1 if len(overtaken) else len(steps)
    chosen[:count] = queue[:count]
    queue[:count] = refilled[:count]
    queue.sort()
    return count


def _one_by_one(queue: Ints, steps: Ints, chosen: Ints) -> int:
    heap = queue.tolist()
    chosen[: len(steps)] = [heapreplace(heap, heap[0] + step) for step in steps.tolist()]
    queue[:] = heap
    queue.sort()
    return len(steps)
