"""How heavy each partition is."""

from typing import Final

import numpy as np
from numpy.typing import ArrayLike, NDArray

# Spread over all partitions on top of what was measured: this many shards' worth, and this share of it.
_BALLAST: Final = 0.5
_BALLAST_SHARE: Final = 0.25


def smooth(busy: ArrayLike, seconds: ArrayLike, elapsed: float, half_life: float) -> NDArray[np.float64]:
    """Updates `busy`, in busy seconds per second, with the `seconds` of work done in the last `elapsed`.

    The result does not depend on how often it is called. A counter that went back counts as no work.
    """
    previous = np.array(busy, np.float64)
    if elapsed <= 0:
        return previous
    rate = np.maximum(np.asarray(seconds, np.float64), 0) / elapsed
    kept: float = 0.5 ** (elapsed / half_life)
    return previous * kept + rate * (1 - kept)


def load_scores(
    objects: ArrayLike,
    busy: ArrayLike,
    *,
    objects_per_shard: float,
    busy_per_shard: float,
    others: ArrayLike = 0,
) -> NDArray[np.float64]:
    """Each partition's weight, where 1 is a shard's worth of objects or of busy time, or 1 of `others`.

    Every partition also carries an equal ballast. It spreads the empty ones, where the next tenants will
    appear, and keeps the noise of a nearly idle fleet from moving anything.
    """
    measured = (
        np.asarray(objects, np.float64) / objects_per_shard
        + np.asarray(busy, np.float64) / busy_per_shard
        + np.asarray(others, np.float64)
    )
    return measured + (_BALLAST + _BALLAST_SHARE * float(measured.sum())) / max(len(measured), 1)
