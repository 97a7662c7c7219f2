"""Gives a reconcile's worker back while it waits for a server that is far away, slow or frozen."""

import asyncio
from collections.abc import Callable
from contextvars import Context
from functools import partial

from fleet.kube.kind_limits import Caller

SLOW_SECONDS = 0.1


class SlowRequests:
    def __init__(self, on_slow: Callable[[], None]) -> None:
        self.is_slow = False
        """Whether the request that ended or fell overdue last was slow."""
        self._on_slow = on_slow
        self._loop, self._blank = asyncio.get_running_loop(), Context()

    def began(self, caller: Caller) -> Callable[[], None]:
        """Returns what to call when the request ends."""
        timer = self._loop.call_later(SLOW_SECONDS, self._overdue, caller, context=self._blank)
        return partial(self._ended, timer, self._loop.time())

    def _overdue(self, caller: Caller) -> None:
        self.is_slow = True
        self._on_slow()
        if caller.step_aside:
            caller.step_aside()

    def _ended(self, timer: asyncio.TimerHandle, began: float) -> None:
        timer.cancel()
        self.is_slow = self._loop.time() - began >= SLOW_SECONDS
