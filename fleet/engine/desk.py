"""Where a shard's controllers ask for permits and slots. It does no I/O."""

import asyncio
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager

from fleet.engine.limits import Limit
from fleet.engine.paces import Pace
from fleet.engine.partitions import Key


class Desk:
    def __init__(self, intervals: Mapping[str, float] | None = None) -> None:
        """`intervals` has the seconds between the slots of each pace. Any other pace is free."""
        self.on_grant: Callable[[Key], None] = lambda key: None
        """Wakes a key that got what it waited for."""
        self.on_change: Callable[[], None] = lambda: None
        """Called when there is news for the coordinator."""
        self.totals: Mapping[str, Mapping[str, int]] = {}
        """The tallies of the whole fleet. Only the owner of the cluster partition is told."""
        self.limits: dict[str, Limit] = {}
        self.paces: dict[str, Pace] = {}
        self._intervals = intervals or {}
        self._awaited: dict[Key, asyncio.Event] = {}

    def limit(self, name: str) -> Limit:
        if name not in self.limits:
            self.limits[name] = Limit(self._granted, self._changed)
        return self.limits[name]

    def pace(self, name: str) -> Pace:
        if name not in self.paces:
            self.paces[name] = Pace(self._granted, self._changed, free=not self._intervals.get(name))
        return self.paces[name]

    @asynccontextmanager
    async def permit(self, name: str, key: Key) -> AsyncIterator[None]:
        """Wait for a permit and hold it, for work that is no root's and leaves nothing in stored state."""
        limit = self.limit(name)
        granted = self._awaited[key] = asyncio.Event()
        try:
            while not limit.acquire(key):
                await granted.wait()
                granted.clear()
            yield
        finally:
            del self._awaited[key]
            limit.release(key)

    def withdraw(self, key: Key) -> None:
        """Give up all of the key's waits, and the grants that it has not taken yet."""
        for limit in self.limits.values():
            limit.withdraw(key)
        for pace in self.paces.values():
            pace.withdraw(key)

    def restart(self) -> None:
        """Begin to deal with a new coordinator."""
        for limit in self.limits.values():
            limit.restart()
        for pace in self.paces.values():
            pace.restart()

    def _granted(self, key: Key) -> None:
        if granted := self._awaited.get(key):
            granted.set()
        else:
            self.on_grant(key)

    def _changed(self) -> None:
        self.on_change()
