"""The settings that concern the coordinator, which knows no controller."""

from collections.abc import Mapping
from dataclasses import dataclass

from actors.timing import LeaseTiming


@dataclass(frozen=True)
class CoordinatorPolicy:
    timing: LeaseTiming
    limits: Mapping[str, int]
    paces: Mapping[str, float]
    automatic: bool
    max_shards: int
    objects_per_shard: int
    clusters_per_shard: int
    shrink_after: float
