"""A shard's side of a fleet-wide pace: who waits for the one slot, and who has it."""

from collections.abc import Callable

import msgspec

from fleet.engine.partitions import Key
from fleet.engine.waitlist import Waitlist


class Bid(msgspec.Struct, frozen=True):
    """All that the coordinator needs to know."""

    seen: int = 0
    """The number of the last slot that arrived from this coordinator."""
    holding: bool = False
    uses: int = 0
    """How many slots have been used under this coordinator."""
    offer: int | None = None
    """The lowest order among the waiting keys."""
    observed: float = 0.0
    waiting: int = 0


class Pace:
    def __init__(self, granted: Callable[[Key], None], changed: Callable[[], None], *, free: bool) -> None:
        self.free = free
        """A pace of zero costs nothing and orders nothing."""
        self._granted = granted
        self._changed = changed
        self._queue = Waitlist()
        self._holder: Key | None = None
        self._taken = False
        self._seen = 0
        self._uses = 0
        self._observed = 0.0

    def request(self, key: Key, order: int) -> bool:
        """True if the key has the slot. If not, it waits, and is woken when it has it."""
        if self.free:
            return True
        if key == self._holder:
            self._taken = True
            return True
        if self._queue.add(key, order) and self._queue.first()[1] == key:
            self._changed()
        return False

    def release(self, key: Key) -> None:
        """The slot was used or is not wanted. If it was taken, the interval runs from now."""
        if key == self._holder:
            self._uses += self._taken
            self._holder, self._taken = None, False
            self._changed()
        elif self._queue.discard(key):
            self._changed()

    def withdraw(self, key: Key) -> None:
        """Give up a wait, or a slot that the key has not taken yet."""
        if not (key == self._holder and self._taken):
            self.release(key)

    def observe(self, when: float) -> None:
        """Note the wall time of a paced act that was found in stored state."""
        if not self.free and when > self._observed:
            self._observed = when
            self._changed()

    def bid(self) -> Bid:
        offer = self._queue.first()[0] if self._queue else None
        return Bid(self._seen, self._holder is not None, self._uses, offer, self._observed, len(self._queue))

    def grant(self, slot: int) -> None:
        if slot <= self._seen:
            return
        self._seen = slot
        if self._queue and self._holder is None:
            _, self._holder = self._queue.first()
            self._queue.discard(self._holder)
            self._granted(self._holder)
        else:
            self._changed()

    def restart(self) -> None:
        """A new coordinator counts from zero. A slot that is held stays held."""
        self._seen = self._uses = 0
