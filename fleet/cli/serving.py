"""Running a driver in the foreground, until a signal."""

import asyncio
import signal
from collections.abc import Coroutine
from typing import Any, TypeVar

import uvloop

from actors.driver import Driver

T = TypeVar("T")

_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def run_until_signal(main: Coroutine[Any, Any, None]) -> bool:
    """Run `main`, and cancel it on the first signal. False if it was cancelled.

    Later signals change nothing: shutting down is bounded, and cutting it short would strand the Leases.
    """

    async def guarded() -> bool:
        task = asyncio.create_task(main)
        for number in _SIGNALS:
            # Under nohup, a closed terminal is no reason to stop.
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:
                asyncio.get_running_loop().add_signal_handler(
                    number, lambda: task.cancelling() or task.cancel()
                )
        await asyncio.wait([task])
        if not task.cancelled():
            task.result()
        return not task.cancelled()

    return uvloop.run(guarded())


async def drive(driver: Driver, *work: Coroutine[Any, Any, None]) -> None:
    """Run the driver until it or any of `work` ends, or this is cancelled. It then stops in good order."""
    running = asyncio.create_task(driver.run())
    tasks = [asyncio.create_task(coroutine) for coroutine in work]
    try:
        await asyncio.wait([running, *tasks], return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
        driver.stop()
        outcomes = await to_the_end(asyncio.gather(*tasks, running, return_exceptions=True))
    for outcome in outcomes:
        if isinstance(outcome, Exception):
            raise outcome


async def to_the_end(future: asyncio.Future[T]) -> T:
    """Await `future`, and hold a cancellation back until it is done."""
    try:
        return await asyncio.shield(future)
    except asyncio.CancelledError:
        await asyncio.gather(future, return_exceptions=True)
        raise
