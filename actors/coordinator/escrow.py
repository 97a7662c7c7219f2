"""Permits whose work may still be in flight although no shard counts it."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from actors.coordinator.member import Member


@dataclass
class _Deposit:
    permits: Mapping[str, int] | None
    """By limit. None if nobody knows how many."""
    partitions: frozenset[int]
    not_before: float
    asked: dict[Member, int] = field(default_factory=dict)


class Escrow:
    """Holds permits until late dispatches have landed, and the partitions' owners have reported since."""

    def __init__(self) -> None:
        self._deposits: list[_Deposit] = []

    def __bool__(self) -> bool:
        return bool(self._deposits)

    @property
    def unknown(self) -> bool:
        return any(deposit.permits is None for deposit in self._deposits)

    def deposit(
        self, permits: Mapping[str, int] | None, partitions: frozenset[int], not_before: float
    ) -> None:
        self._deposits.append(_Deposit(permits, partitions, not_before))

    def reserved(self, limit: str) -> float:
        return sum(
            math.inf if each.permits is None else each.permits.get(limit, 0) for each in self._deposits
        )

    def due(self, now: float) -> float:
        return min((each.not_before for each in self._deposits if each.not_before > now), default=math.inf)

    def review(self, members: Collection[Member], now: float) -> None:
        ripe = [deposit for deposit in self._deposits if now >= deposit.not_before]
        for deposit in ripe:
            for member in members:
                if deposit.partitions.isdisjoint(serving := member.serving):
                    continue
                if member not in deposit.asked:
                    # Only a report that acknowledges new orders is sure to have been written after now.
                    member.revision += 1
                    deposit.asked[member] = member.revision
                elif member.acknowledged >= deposit.asked[member]:
                    deposit.partitions -= serving
        self._deposits = [each for each in self._deposits if each.partitions or now < each.not_before]
