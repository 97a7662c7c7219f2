"""Telling whether processes have ended."""

import contextlib

import psutil


def alive(processes):
    """Those of the `psutil.Process`es that still run. A zombie does not: nobody may be there to reap it."""
    running = []
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                running.append(process)
    return running
