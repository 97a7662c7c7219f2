"""Which shard gets what, and how many shards there are: pure functions over numpy arrays."""

from fleet.balance.levelling import Levelling
from fleet.balance.load import load_scores, smooth
from fleet.balance.plan import UNASSIGNED, Plan, place, shard_loads
from fleet.balance.sizing import Demand, shard_count

__all__ = [
    "UNASSIGNED",
    "Demand",
    "Levelling",
    "Plan",
    "load_scores",
    "place",
    "shard_count",
    "shard_loads",
    "smooth",
]
