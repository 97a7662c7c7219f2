"""Takes a slow server's answers in batches, as a network card coalesces its interrupts.

A loop that wakes for each answer runs all its code on cold processor caches, which costs more than the work.
"""

import asyncio
import time

CROWD = 8
"""With fewer requests out than this, somebody is waiting for each answer."""
LONGEST_NAP = 0.1
_GLANCE = 0.001


def nap_for(latency: float, busy: float) -> float:
    """A small part of the time that an answer takes anyway, and only if the loop has little to do."""
    return min(latency / 4, LONGEST_NAP) if busy < 0.3 else 0


class Coalescer:
    def __init__(self) -> None:
        self._out = 0
        self._latency = 0.0
        self._watching = False

    def began(self) -> float:
        self._out += 1
        if not self._watching:
            self._watch()
        return time.monotonic()

    def ended(self, began: float) -> None:
        self._out -= 1
        self._latency += (min(time.monotonic() - began, 1) - self._latency) / 32

    def _watch(self) -> None:
        self._watching = self._out >= CROWD
        if self._watching:
            asyncio.get_running_loop().call_later(_GLANCE, self._glance, time.thread_time())

    def _glance(self, cpu: float) -> None:
        if self._out >= CROWD and (seconds := nap_for(self._latency, (time.thread_time() - cpu) / _GLANCE)):
            time.sleep(seconds)  # It blocks the loop on purpose: the sockets fill meanwhile.
        self._watch()
