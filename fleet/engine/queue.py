"""A queue of keys that drops duplicates, never hands one key out twice and takes tenants in turn."""

from collections import Counter, OrderedDict
from enum import IntEnum

from fleet.engine.partitions import Key


class Priority(IntEnum):
    URGENT = 0
    """The key holds something that others wait for, such as a permit."""
    FRESH = 1
    RESYNC = 2


RESYNC_TURN = 8
"""Resyncs go first once in this many turns, so that steady change cannot starve them."""


class FairQueue:
    def __init__(self, per_tenant: int) -> None:
        """`per_tenant` bounds the keys that one tenant has out at a time."""
        self._per_tenant = per_tenant
        self._lanes: list[OrderedDict[str, OrderedDict[Key, None]]] = [OrderedDict() for _ in Priority]
        self._waiting: dict[Key, tuple[Priority, float]] = {}
        self._out: set[Key] = set()
        self._aside: set[Key] = set()
        self._out_by_tenant: Counter[str] = Counter()
        self._turn = 0

    def __len__(self) -> int:
        return len(self._waiting)

    def add(self, key: Key, priority: Priority, now: float) -> None:
        """A key that is out now comes round again once it is `done`."""
        before, since = self._waiting.get(key, (None, now))
        if before is not None and before <= priority:
            return
        self._waiting[key] = (priority, since)
        if key not in self._out:
            if before is not None:
                self._leave(key, before)
            self._enter(key, priority)

    def take(self) -> tuple[Key, Priority, float] | None:
        """The next key, with its priority and the time at which it was added."""
        resync_first = self._turn % RESYNC_TURN == RESYNC_TURN - 1
        for lane in reversed(self._lanes) if resync_first else self._lanes:
            for tenant, keys in lane.items():
                if self._out_by_tenant[tenant] < self._per_tenant:
                    lane.move_to_end(tenant)
                    return self._hand_out(next(iter(keys)))
        return None

    @property
    def busy(self) -> int:
        """How many keys are out and not set aside."""
        return len(self._out) - len(self._aside)

    def set_aside(self, key: Key) -> None:
        """The key stays out, but no longer counts against its tenant."""
        if key not in self._aside:
            self._aside.add(key)
            self._out_by_tenant[key.tenant] -= 1
            if not self._out_by_tenant[key.tenant]:
                del self._out_by_tenant[key.tenant]

    def done(self, key: Key) -> None:
        self.set_aside(key)
        self._aside.remove(key)
        self._out.remove(key)
        if key in self._waiting:
            self._enter(key, self._waiting[key][0])

    def _hand_out(self, key: Key) -> tuple[Key, Priority, float]:
        priority, since = self._waiting.pop(key)
        self._leave(key, priority)
        self._out.add(key)
        self._out_by_tenant[key.tenant] += 1
        self._turn += 1
        return key, priority, since

    def _enter(self, key: Key, priority: Priority) -> None:
        self._lanes[priority].setdefault(key.tenant, OrderedDict())[key] = None

    def _leave(self, key: Key, priority: Priority) -> None:
        lane = self._lanes[priority]
        del lane[key.tenant][key]
        if not lane[key.tenant]:
            del lane[key.tenant]
