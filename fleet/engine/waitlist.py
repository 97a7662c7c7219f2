"""Keys in order of rank, from which any key can leave."""

from heapq import heapify, heappop, heappush
from itertools import count

from fleet.engine.partitions import Key


class Waitlist:
    """The lowest rank comes first, and equal ranks in the order of arrival."""

    def __init__(self) -> None:
        self._entries: dict[Key, tuple[int, int, Key]] = {}
        self._heap: list[tuple[int, int, Key]] = []
        self._arrivals = count()

    def __len__(self) -> int:
        return len(self._entries)

    def add(self, key: Key, rank: int) -> bool:
        """Returns False if the key already waits at this rank, and so keeps its place."""
        if key in self._entries and self._entries[key][0] == rank:
            return False
        entry = self._entries[key] = (rank, next(self._arrivals), key)
        heappush(self._heap, entry)
        if len(self._heap) > 2 * len(self._entries) + 16:
            self._heap = list(self._entries.values())
            heapify(self._heap)
        return True

    def discard(self, key: Key) -> bool:
        return self._entries.pop(key, None) is not None

    def first(self) -> tuple[int, Key]:
        while self._entries.get(self._heap[0][2]) is not self._heap[0]:
            heappop(self._heap)
        rank, _, key = self._heap[0]
        return rank, key
