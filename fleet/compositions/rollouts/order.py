"""Cuts waves of an exact size out of the rollout order, although nobody sees all compositions.

Each shard counts the ranks beyond the cut-off in buckets that widen with their distance from it, so a few
hundred counts describe any fleet. The cut-off moves over whole buckets, and never lets in too many. What is
still lacking is then close to the new cut-off, where the buckets are narrow.
"""

from collections.abc import Mapping
from hashlib import blake2b
from typing import Final

from fleet.compositions.rollouts.record import NOBODY, Rollout
from fleet.compositions.rollouts.rings import Labels, ring_of

EVERYBODY: Final = 2**52 - 1
"""The highest rank. Tools that read JSON numbers as floats still show it right."""

_BITS: Final = 5


def rank_of(rollout: Rollout, composition_uid: str, labels: Labels = None) -> int:
    """The same until a version has proved good, so that a fix goes first to those that need it.

    Each ring has a band of the ranks, and the last band is for those in none.
    """
    text, width = f"{rollout.uid}/{rollout.first}/{composition_uid}", _band_width(rollout)
    drawn = int.from_bytes(blake2b(text.encode(), digest_size=7).digest())
    return ring_of(rollout.rings, labels) * width + drawn % width


def end_of_ring(rollout: Rollout, wave: object) -> int:
    """The cut-off that lets all of that wave's ring in. NOBODY if it is none of the rollout's rings."""
    is_known = isinstance(wave, str) and wave in rollout.rings
    return (rollout.rings.index(str(wave)) + 1) * _band_width(rollout) - 1 if is_known else NOBODY


def _band_width(rollout: Rollout) -> int:
    return (EVERYBODY + 1) // (len(rollout.rings) + 1)


def bucket_of(rank: int, cutoff: int) -> int:
    distance = rank - cutoff - 1
    shift = max(distance.bit_length() - _BITS, 0)
    return shift << _BITS | distance >> shift


def widened(cutoff: int, buckets: Mapping[int, int], wanted: int) -> int:
    """A cut-off that lets in up to `wanted` more. It moves whenever some are wanted, and some are left."""
    reached = cutoff
    for bucket in sorted(buckets):
        if wanted <= 0:
            break
        shift, leading = divmod(bucket, 1 << _BITS)
        if buckets[bucket] > wanted and shift:
            return cutoff + (leading << shift)
        wanted -= buckets[bucket]
        reached = cutoff + (leading + 1 << shift)
    return min(reached, EVERYBODY)
