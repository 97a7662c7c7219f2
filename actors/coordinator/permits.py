"""The coordinator's side of a limit. The cost of a report depends on its size, not on the shard count."""

import math
from collections import OrderedDict, deque
from dataclasses import dataclass, field
from typing import Final

from fleet.engine.limits import Grants, Usage

_SHARES: Final = 4
"""A shard may have one in this many permits unacknowledged, so a frozen one cannot swallow them all."""


@dataclass(eq=False)
class _Account:
    shard: str
    usage: Usage = field(default_factory=Usage)
    unseen: deque[str] = field(default_factory=deque)
    """The tenants of the grants that follow the `usage.seen` acknowledged ones."""
    wants: dict[str, int] = field(default_factory=dict)

    @property
    def charged(self) -> int:
        return sum(self.usage.holders.values()) + len(self.unseen)


class Permits:
    """Permits go round the shards and their tenants, first to tenants that hold none."""

    def __init__(self, size: int) -> None:
        self.size = size
        self.used = 0
        self._accounts: dict[str, _Account] = {}
        self._held: dict[str, int] = {}
        self._hungry: OrderedDict[_Account, None] = OrderedDict()
        """Shards that may have a waiting tenant which holds no permit."""
        self._waiting: OrderedDict[_Account, None] = OrderedDict()
        self._passed_over: dict[str, dict[_Account, None]] = {}
        """Where a tenant waits while it holds a permit, perhaps on another shard."""

    @property
    def waiting(self) -> int:
        return sum(account.usage.waiting for account in self._accounts.values())

    def report(self, shard: str, usage: Usage) -> int:
        """Returns how many permits the shard has abandoned since its last report."""
        if (account := self._accounts.get(shard)) is None:
            account = self._accounts[shard] = _Account(shard)
        before, account.usage = account.usage, usage
        for tenant in before.holders | usage.holders:
            if change := usage.holders.get(tenant, 0) - before.holders.get(tenant, 0):
                self._count(tenant, change)
        for _ in range(usage.seen - before.seen):
            self._count(account.unseen.popleft(), -1)
        account.wants = dict(usage.offers)
        for tenant in account.unseen:
            self._satisfy(account, tenant)
        if account.wants:
            self._hungry.setdefault(account)
            self._waiting.setdefault(account)
        return usage.abandoned - before.abandoned

    def suspend(self, shard: str) -> None:
        """Grant the shard nothing more. What it has stays counted."""
        if account := self._accounts.get(shard):
            account.wants = {}

    def forget(self, shard: str) -> int:
        """Returns how many permits the shard may have held. They are no longer counted here."""
        self.suspend(shard)
        account = self._accounts.pop(shard, _Account(shard))
        for tenant, count in [*account.usage.holders.items(), *((tenant, 1) for tenant in account.unseen)]:
            self._count(tenant, -count)
        return account.charged

    def grant(self, reserved: float) -> list[str]:
        """Give out every permit that is neither used nor reserved. Returns the shards that got one."""
        window = math.ceil(self.size / min(len(self._accounts) or 1, _SHARES))
        lucky = []
        while (free := self.size - self.used - reserved) > 0:
            # A tenant that holds a permit never gets the last free one.
            queue = self._hungry or (self._waiting if free > 1 else None)
            if not queue:
                break
            account = next(iter(queue))
            tenant = self._choose(account, queue is self._hungry) if len(account.unseen) < window else None
            if tenant is None:
                del queue[account]
                continue
            queue.move_to_end(account)
            account.unseen.append(tenant)
            self._satisfy(account, tenant)
            self._count(tenant, 1)
            lucky.append(account.shard)
        return lucky

    def grants(self, shard: str) -> Grants | None:
        account = self._accounts.get(shard)
        return Grants(account.usage.seen, tuple(account.unseen)) if account and account.unseen else None

    def _choose(self, account: _Account, empty_handed: bool) -> str | None:
        for tenant in account.wants:
            if not empty_handed or tenant not in self._held:
                return tenant
            self._passed_over.setdefault(tenant, {})[account] = None
        return None

    def _satisfy(self, account: _Account, tenant: str) -> None:
        """One want less, and the tenant goes to the back."""
        if (left := account.wants.pop(tenant, 0) - 1) > 0:
            account.wants[tenant] = left

    def _count(self, tenant: str, change: int) -> None:
        self.used += change
        if held := self._held.get(tenant, 0) + change:
            self._held[tenant] = held
            return
        del self._held[tenant]
        for account in self._passed_over.pop(tenant, ()):
            self._hungry.setdefault(account)
