"""Leaves nothing behind when a driver has gone."""

import contextlib
import os
import shutil
import signal
import tempfile
from pathlib import Path

import psutil


def socket_folder() -> Path:
    """A new folder that only this user can enter, with a path short enough for the Unix sockets in it."""
    short = len(os.fsencode(tempfile.gettempdir())) <= 12
    return Path(tempfile.mkdtemp(prefix="fleet-", dir=None if short else "/tmp"))


def kill_descendants() -> None:
    for child in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.Error):
            child.kill()


def vanish(folder: Path) -> None:
    """Kill all that this process started, remove the folder, and die. The caller leads its process group."""
    kill_descendants()
    shutil.rmtree(folder, ignore_errors=True)
    os.killpg(os.getpid(), signal.SIGKILL)
