"""How many shards this machine, or this container, has room for."""

import math
import os
from pathlib import Path
from typing import Final

import psutil

from actors.messages import Capacity

_SHARD_BYTES: Final = 200 << 20
_SHARDS_PER_CORE: Final = 4
"""Shards that hold many objects and do little can share a core."""


def local_capacity() -> Capacity:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    memory = psutil.virtual_memory().total
    if len(quota := _cgroup("cpu.max")) == 2:
        cores = min(cores, math.ceil(quota[0] / quota[1]))
    memory = min([memory, *_cgroup("memory.max")])
    # One share is left for the driver and the coordinator.
    return Capacity(cores, max(min(memory // _SHARD_BYTES - 1, cores * _SHARDS_PER_CORE), 1))


def _cgroup(name: str) -> list[int]:
    """The numbers in a control file. There are none if it sets no limit."""
    try:
        return [int(word) for word in Path("/sys/fs/cgroup", name).read_text().split()]
    except (OSError, ValueError):
        return []
