"""Waiting for a condition."""

import asyncio
import inspect
import time


async def eventually(condition, timeout=60):
    """Call `condition`, plain or async, until it returns something truthy, and return that.

    A failed assertion counts as "not yet". The last one is the cause of the failure at the time-out.
    """
    deadline = time.monotonic() + timeout
    pause = 0.01
    while True:
        result = failure = None
        try:
            result = condition()
            if inspect.isawaitable(result):
                result = await result
        except AssertionError as error:
            result, failure = None, error
        if result:
            return result
        if time.monotonic() > deadline:
            name = getattr(condition, "__qualname__", condition)
            raise AssertionError(f"after {timeout} s, {name} still gives {failure or result!r}") from failure
        await asyncio.sleep(pause)
        pause = min(pause * 1.5, 0.25)
