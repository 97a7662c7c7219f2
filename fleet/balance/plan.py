"""Sticky assignment of weighted items, such as partitions or tenants, to shards."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Final, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fleet.balance.filling import fill
from fleet.balance.levelling import Levelling, level
from fleet.balance.units import Ints, heaviest_first, to_units

UNASSIGNED: Final = -1

_Scalar = TypeVar("_Scalar", bound=np.generic)


@dataclass(frozen=True, eq=False)
class Plan:
    assignment: Ints
    """Each item's shard. UNASSIGNED only if no shard is open."""

    moves: Ints
    """The items whose shard changes, in input order. Those that had none are among them."""


def place(
    weights: ArrayLike,
    shards: int | Iterable[int],
    present: ArrayLike = UNASSIGNED,
    *,
    names: Sequence[str] | None = None,
    closed: Iterable[int] = (),
    pins: ArrayLike = UNASSIGNED,
    anchored: ArrayLike = False,
    cooling: ArrayLike = False,
    threshold: float = 0.25,
    levelling: Levelling = Levelling.LEAST_WEIGHT,
    max_moves: int | None = None,
) -> Plan:
    """Plans where each item goes. The arrays hold one value per item; a single value stands for all.

    `shards` is a count, or the indexes of the shards that are to remain. Those also in `closed` keep what
    they have and receive nothing. Any other shard in `present` is going away.

    1. An `anchored` item that has a shard stays, even on one that is going away. Its pin is ignored.
    2. An item goes to its pin, once that shard is open. A pin outside `shards` is ignored.
    3. An item on a shard that remains stays. The rest go, heaviest first, to the lightest open shard.
    4. While (heaviest - lightest) / mean of the open shards exceeds `threshold`, items move as `levelling`
       says, except anchored, pinned, `cooling` and weightless ones. A threshold of 0 switches this off.

    `max_moves` bounds how many items steps 2 to 4 take away from a shard; one without a shard never waits.
    Ties go to the lowest shard, and to the first item: by `names` if given, else in input order.
    """
    sizes = np.asarray(weights, np.float64)
    if sizes.ndim != 1 or not np.isfinite(sizes).all() or (sizes < 0).any():
        raise ValueError("weights must be a list of finite numbers, none negative")
    if names is not None and len(names) != len(sizes):
        raise ValueError("there must be one name for each weight")
    remaining = np.unique(np.fromiter(range(shards) if isinstance(shards, int) else shards, np.int64))
    before = np.broadcast_to(np.asarray(present, np.int64), sizes.shape)
    order = slice(None) if names is None else _by_name(names)

    def column(values: ArrayLike, dtype: type[_Scalar]) -> NDArray[_Scalar]:
        return np.broadcast_to(np.asarray(values, dtype), sizes.shape)[order]

    draft = _PartialPlan(
        to_units(sizes[order], len(remaining)),
        before[order],
        open_shards=np.setdiff1d(remaining, np.fromiter(closed, np.int64)),
        max_moves=max_moves,
    )
    if len(draft.open):
        stays = column(anchored, np.bool_)
        targets = column(pins, np.int64)
        pinned = _among(targets, remaining) & ~stays
        draft.pin(targets, pinned)
        draft.house(~_among(draft.homes, remaining) & ~(stays & (draft.homes >= 0)))
        if threshold > 0:
            draft.level(~(stays | pinned | column(cooling, np.bool_)), levelling, threshold)
    assignment = draft.homes
    if names is not None:
        assignment = np.empty_like(draft.homes)
        assignment[order] = draft.homes
    return Plan(assignment, np.flatnonzero(assignment != before))


def shard_loads(weights: ArrayLike, assignment: ArrayLike, shards: int) -> NDArray[np.float64]:
    """The weight on each of the shards 0 to `shards` - 1."""
    homes = np.asarray(assignment, np.int64)
    counted = (homes >= 0) & (homes < shards)
    return np.bincount(homes[counted], np.asarray(weights, np.float64)[counted], shards).astype(np.float64)


class _PartialPlan:
    """A plan in the making. A slot is a position among the open shards."""

    def __init__(self, units: Ints, present: Ints, open_shards: Ints, max_moves: int | None) -> None:
        self.units = units
        self.homes = present.copy()
        self.open = open_shards
        self.budget = None if max_moves is None else max(max_moves, 0)

    @property
    def _is_dense(self) -> bool:
        """Whether each open shard's slot is its index."""
        return bool(self.open[-1] == len(self.open) - 1)

    def pin(self, targets: Ints, pinned: NDArray[np.bool_]) -> None:
        due = np.flatnonzero(pinned & (targets != self.homes))
        items = due[_among(targets[due], self.open)]
        items = items[self._afford(items)]
        self.homes[items] = targets[items]

    def house(self, homeless: NDArray[np.bool_]) -> None:
        if homeless.any():
            items, units = heaviest_first(self.units, homeless)
            afforded = self._afford(items)
            loads = np.zeros_like(self.open) if homeless.all() else self._loads(self._slots())
            slots = fill(units[afforded], loads)
            self.homes[items[afforded]] = slots if self._is_dense else self.open[slots]

    def level(self, free: NDArray[np.bool_], rule: Levelling, threshold: float) -> None:
        slots = self._slots()
        movable = free & (slots < len(self.open)) & (self.units > 0)
        loads = self._loads(slots)
        budget = np.iinfo(np.int64).max if self.budget is None else self.budget
        moved = level(self.units, slots, movable, loads, rule=rule, threshold=threshold, budget=budget)
        self.homes[list(moved)] = self.open[list(moved.values())]

    def _afford(self, items: Ints) -> NDArray[np.bool_] | slice:
        """Which of the items may move, taken in order. Leaving a shard costs one move."""
        if (budget := self.budget) is None:
            return slice(None)
        leaving = self.homes[items] >= 0
        self.budget = max(budget - int(np.count_nonzero(leaving)), 0)
        return ~leaving | (leaving.cumsum() <= budget)

    def _slots(self) -> Ints:
        """Each item's slot; one past the last for an item that is on no open shard."""
        slots = self.homes if self._is_dense else np.searchsorted(self.open, self.homes)
        on_open = _among(self.homes, self.open)
        return slots if on_open.all() else np.where(on_open, slots, len(self.open))

    def _loads(self, slots: Ints) -> Ints:
        loads = np.zeros(len(self.open) + 1, np.int64)
        np.add.at(loads, slots, self.units)
        return loads[:-1]


def _among(values: Ints, shards: Ints) -> NDArray[np.bool_]:
    if len(shards) and shards[-1] == len(shards) - 1:
        return (values >= 0) & (values < len(shards))
    return np.isin(values, shards)


def _by_name(names: Sequence[str]) -> Ints:
    return np.array(sorted(range(len(names)), key=names.__getitem__), np.int64)
