"""Telling whether processes have ended, and seeing that they do."""

import contextlib
import sys

import psutil


def alive(processes):
    """Those of the `psutil.Process`es that still run. A zombie does not: nobody may be there to reap it."""
    running = []
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                running.append(process)
    return running


def with_argument(word):
    """The running processes that have this word as one of their arguments."""
    return alive(each for each in psutil.process_iter(["cmdline"]) if word in (each.info["cmdline"] or ()))


def tethered(*command):
    """The same command, but killed when the thread that starts it ends, as when pytest is killed."""
    return [*(["setpriv", "--pdeathsig", "KILL"] if sys.platform == "linux" else []), *command]
