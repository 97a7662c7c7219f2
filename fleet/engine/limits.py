"""A shard's side of a fleet-wide limit: who waits for a permit, and who holds one."""

from collections import OrderedDict
from collections.abc import Callable
from itertools import islice
from typing import Final

import msgspec

from fleet.engine.partitions import Key
from fleet.engine.waitlist import Waitlist

OFFERED: Final = 64
"""How many tenants without a permit a shard names at once. The rest wait their turn unnamed."""


class Usage(msgspec.Struct, frozen=True):
    """All that the coordinator needs to know. Its size depends on the limit, not on the backlog."""

    seen: int = 0
    """How many of this coordinator's grants have arrived."""
    holders: dict[str, int] = {}
    offers: dict[str, int] = {}
    """Waiting keys by tenant, the longest waiting tenant first."""
    abandoned: int = 0
    """How many permits have been abandoned under this coordinator."""
    waiting: int = 0


class Grants(msgspec.Struct, frozen=True):
    """The tenants of all permits that the shard has not acknowledged, numbered from `first`."""

    first: int
    tenants: tuple[str, ...]


class Limit:
    def __init__(self, granted: Callable[[Key], None], changed: Callable[[], None]) -> None:
        self._granted = granted
        self._changed = changed
        self._queues: OrderedDict[str, Waitlist] = OrderedDict()
        self._waiting = 0
        self._taken: dict[Key, bool] = {}
        self._holders: dict[str, int] = {}
        self._seen = 0
        self._abandoned = 0

    def acquire(self, key: Key, priority: int = 0) -> bool:
        """True if the key holds a permit. If not, it waits, and is woken when it has one.

        A lower priority goes first, among the keys of one tenant.
        """
        if key in self._taken:
            self._taken[key] = True
            return True
        if (queue := self._queues.get(key.tenant)) is None:
            queue = self._queues[key.tenant] = Waitlist()
        before = len(queue)
        queue.add(key, priority)
        if len(queue) > before:
            self._waiting += 1
            self._changed()
        return False

    def adopt(self, key: Key) -> None:
        """Count work that was found in flight, whatever the limit."""
        if key not in self._taken:
            self._stop_waiting(key)
            self._hold(key)
            self._changed()
        self._taken[key] = True

    def release(self, key: Key) -> None:
        """The work is known to be over, or is no longer wanted."""
        if self._taken.pop(key, None) is not None:
            self._holders[key.tenant] -= 1
            if not self._holders[key.tenant]:
                del self._holders[key.tenant]
            self._changed()
        elif self._stop_waiting(key):
            self._changed()

    def abandon(self, key: Key) -> None:
        """The key leaves this shard with its work still in flight in stored state.

        Nobody else gets the permit until the next owner has had the chance to adopt it.
        """
        self._abandoned += self._taken.get(key, False)
        self.release(key)

    def withdraw(self, key: Key) -> None:
        """Give up a wait, or a permit that the key has not taken yet."""
        if not self._taken.get(key):
            self.release(key)

    def usage(self) -> Usage:
        first = islice(self._queues.items(), OFFERED + len(self._holders))
        offers = {tenant: len(queue) for tenant, queue in first}
        return Usage(self._seen, dict(self._holders), offers, self._abandoned, self._waiting)

    def grant(self, grants: Grants) -> None:
        """Hand out the permits that are new. One that its tenant no longer wants goes back."""
        fresh = grants.tenants[self._seen - grants.first :]
        self._seen += len(fresh)
        keys = [self._serve(tenant) for tenant in fresh if tenant in self._queues]
        if fresh and (self._queues or len(keys) < len(fresh)):
            self._changed()
        for key in keys:
            self._granted(key)

    def restart(self) -> None:
        """A new coordinator counts from zero. Permits that are held stay held."""
        self._seen = self._abandoned = 0

    def _serve(self, tenant: str) -> Key:
        self._queues.move_to_end(tenant)
        _, key = self._queues[tenant].first()
        self._stop_waiting(key)
        self._hold(key)
        return key

    def _hold(self, key: Key) -> None:
        self._taken[key] = False
        self._holders[key.tenant] = self._holders.get(key.tenant, 0) + 1

    def _stop_waiting(self, key: Key) -> bool:
        queue = self._queues.get(key.tenant)
        if queue is None or not queue.discard(key):
            return False
        self._waiting -= 1
        if not queue:
            del self._queues[key.tenant]
        return True
