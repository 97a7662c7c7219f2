"""What `fleet place` prints."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

from fleet.balance import UNASSIGNED, shard_loads
from fleet.cli.columns import columns


class Placement(NamedTuple):
    names: Sequence[str]
    weights: Sequence[float]
    present: Sequence[int]
    planned: Sequence[int]
    shards: Collection[int]
    """Those that are to remain."""
    dead: Collection[int] = ()
    """Those of them that are being emptied."""


def summarize(placement: Placement) -> dict[str, Any]:
    names, weights, present, planned, shards, _ = placement
    moves = [
        {"tenant": name, "weight": _tidy(weight), "from": old, "to": new}
        for name, weight, old, new in zip(names, weights, present, planned, strict=True)
        if old not in (new, UNASSIGNED)
    ]

    def loads(homes: Sequence[int]) -> list[float]:
        size = max(max(shards), max(homes, default=0)) + 1
        return [_tidy(load) for load in shard_loads(weights, homes, size).tolist()]

    return {
        "assignment": dict(zip(names, planned, strict=True)),
        "moves": moves,
        "loads_before": loads(present),
        "loads": loads(planned),
    }


def describe(placement: Placement, summary: dict[str, Any]) -> Iterator[str]:
    names, weights, present, planned, shards, dead = placement
    moves, after = summary["moves"], dict(enumerate(summary["loads"]))
    rows = zip(names, map(_tidy, weights), planned, strict=True)
    yield from columns(("TENANT", "WEIGHT", "SHARD"), list(rows))
    yield from columns(("MOVE", "WEIGHT", "FROM", "TO"), [tuple(move.values()) for move in moves])
    loads = [
        (shard, load, after[shard] if shard in shards or after.get(shard) else "removed")
        for shard, load in enumerate(summary["loads_before"])
        if load or shard in shards
    ]
    yield from columns(("SHARD", "BEFORE", "AFTER"), loads)
    new, working = present.count(UNASSIGNED), [after[shard] for shard in shards if shard not in dead]
    spread = (max(working) - min(working)) * len(working) / (sum(working) or 1)
    yield f"{len(names) - len(moves) - new} stay, {len(moves)} move, {new} new. Spread: {spread:.2f}."


def _tidy(weight: float) -> float:
    """Whole numbers without `.0`, and sums such as 0.1 + 0.2 without their rounding noise."""
    return int(weight) if weight.is_integer() and weight < 2**53 else float(f"{weight:.12g}")
