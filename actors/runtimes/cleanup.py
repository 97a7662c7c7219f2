"""Leaves nothing behind when an actor or its driver has gone."""

import asyncio
import contextlib
import os
import shutil
import signal
import tempfile
from collections.abc import Iterable
from pathlib import Path

import msgspec
import psutil

from actors.identity import this_process, wait_for_exit


def socket_folder() -> Path:
    """A new folder that only this user can enter, with a path short enough for the Unix sockets in it."""
    short = len(os.fsencode(tempfile.gettempdir())) <= 12
    return Path(tempfile.mkdtemp(prefix="fleet-", dir=None if short else "/tmp"))


def kill_descendants(parent: psutil.Process | None = None) -> None:
    with contextlib.suppress(psutil.Error):
        _kill((parent or psutil.Process()).children(recursive=True))


async def kill_and_confirm(process: psutil.Process) -> bool:
    """For a process on this machine that is not our child. Returns whether it is known to have exited."""
    kill_descendants(process)
    _kill([process])
    return await asyncio.to_thread(
        wait_for_exit, msgspec.structs.replace(this_process(), pid=process.pid), 4.0
    )


def vanish(folder: Path) -> None:
    """Kill all that this process started, remove the folder, and die. The caller leads its process group."""
    with contextlib.suppress(psutil.Error):
        children = psutil.Process().children()
        # From the bottom up, so that each is reaped. In a container, an orphan may stay a zombie for ever.
        for generation in (set(psutil.Process().children(recursive=True)) - set(children), children):
            _kill(generation)
            psutil.wait_procs(generation, timeout=0.5)
    kill_descendants()
    shutil.rmtree(folder, ignore_errors=True)
    os.killpg(os.getpid(), signal.SIGKILL)


def _kill(processes: Iterable[psutil.Process]) -> None:
    for process in processes:
        with contextlib.suppress(psutil.Error):
            process.kill()
