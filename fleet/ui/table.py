"""All rows in order, and their counts. A change costs the same among 100,000 as among 100."""

from bisect import bisect_left, insort
from collections import Counter
from operator import attrgetter

from fleet.ui.rows import HEALTHS, Row

_ORDER = attrgetter("order")

Counts = list[int]
"""One for each of HEALTHS."""


class Table:
    def __init__(self) -> None:
        self.rows: list[Row] = []
        self.healths: Counts = [0] * len(HEALTHS)
        self.tenants: dict[str, Counts] = {}
        self.clusters: dict[str, Counts] = {}
        self.synthesizers: dict[str, Counts] = {}
        self.causes: Counter[str] = Counter()

    def add(self, row: Row) -> None:
        insort(self.rows, row, key=_ORDER)
        self._count(row, 1)

    def remove(self, row: Row) -> None:
        del self.rows[bisect_left(self.rows, row.order, key=_ORDER)]
        self._count(row, -1)

    def _count(self, row: Row, change: int) -> None:
        position = HEALTHS.index(row.health)
        self.healths[position] += change
        groupings = (
            (self.tenants, row.namespace),
            (self.clusters, row.cluster),
            (self.synthesizers, row.synthesizer),
        )
        for groups, name in groupings:
            counts = groups.setdefault(name, [0] * len(HEALTHS))
            counts[position] += change
            if not any(counts):
                del groups[name]
        if row.cause:
            self.causes[row.cause] += change
            if not self.causes[row.cause]:
                del self.causes[row.cause]
