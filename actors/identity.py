"""Names a process, so that another on the same machine can prove that it has exited."""

import os
import socket
import time
from functools import cache
from hashlib import blake2b
from pathlib import Path

import msgspec
import psutil


class Process(msgspec.Struct, frozen=True):
    host: str
    pid: int
    machine: str
    """Equal for two processes only if a pid means the same to both."""


def this_process() -> Process:
    return Process(socket.gethostname(), os.getpid(), _machine())


def is_local(process: Process) -> bool:
    return process.machine == _machine()


def has_exited(process: Process) -> bool:
    """True only with proof. A process elsewhere, or a pid that is in use again, proves nothing."""
    if not is_local(process) or process.pid <= 0:
        return False
    try:
        os.kill(process.pid, 0)
        return psutil.Process(process.pid).status() == psutil.STATUS_ZOMBIE
    except ProcessLookupError:
        return True
    except (OSError, OverflowError, psutil.Error):
        return False


def wait_for_exit(process: Process, seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while not (exited := has_exited(process)) and time.monotonic() < deadline:
        time.sleep(0.01)
    return exited


@cache
def _machine() -> str:
    try:
        boot = Path("/proc/sys/kernel/random/boot_id").read_text()
        pids = str(Path("/proc/self/ns/pid").readlink())
    except OSError:
        boot, pids = str(psutil.boot_time()), ""
    return blake2b(f"{socket.gethostname()} {boot} {pids}".encode(), digest_size=8).hexdigest()
