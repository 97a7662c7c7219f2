"""Weights as whole numbers.

Sums of floats depend on their order, which would break ties differently from one run to the next. Whole
numbers add exactly, and leave room to pack an index into the low bits, so that one plain sort orders by
weight and then by index.
"""

import math

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.int64]


def to_units(weights: NDArray[np.float64], shards: int) -> Ints:
    """Scales by a power of ten, which keeps counts and short decimals exact. Only 0 becomes 0."""
    heaviest = float(weights.max(initial=0))
    if heaviest == 0:
        return np.zeros(len(weights), np.int64)
    # The sum of all weights must fit beside a shard's index, and each one in a float's mantissa.
    bits = min(48, 62 - len(weights).bit_length() - shards.bit_length())
    digits = math.floor(bits * math.log10(2) - math.log10(heaviest))
    # In two steps, because 10 ** digits alone overflows for the tiniest weights.
    scaled = weights * 10.0 ** (digits // 2)
    scaled *= 10.0 ** (digits - digits // 2)
    units: Ints = np.rint(scaled, out=scaled).astype(np.int64)
    return np.maximum(units, weights > 0, out=units)


def heaviest_first(units: Ints, chosen: NDArray[np.bool_]) -> tuple[Ints, Ints]:
    """The chosen items and their units, by falling weight, then by rising index."""
    bits = len(units).bit_length()
    items = np.flatnonzero(chosen)
    keys = units[items]
    keys *= -1 << bits
    keys |= items
    keys.sort()
    np.bitwise_and(keys, (1 << bits) - 1, out=items)
    keys >>= bits
    return items, np.negative(keys, out=keys)
