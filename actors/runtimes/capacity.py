"""How many shards this machine, or this container, has room for."""

import contextlib
import math
import os
from pathlib import Path
from typing import Final

import psutil

from actors.messages import Capacity

_SHARD_BYTES: Final = 200 << 20
_SHARDS_PER_CORE: Final = 4
"""Shards that hold many objects and do little can share a core."""


def local_capacity(cgroup: Path = Path("/sys/fs/cgroup")) -> Capacity:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    memory = psutil.virtual_memory().total
    # The first file of each is that of cgroup v2, and the others are those of v1.
    if len(quota := _limits(cgroup, "cpu.max", "cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us")) == 2:
        cores = min(cores, math.ceil(quota[0] / quota[1]))
    memory = min([memory, *_limits(cgroup, "memory.max", "memory/memory.limit_in_bytes")])
    # One share is left for the driver and the coordinator.
    return Capacity(cores, max(min(memory // _SHARD_BYTES - 1, cores * _SHARDS_PER_CORE), 1))


def _limits(cgroup: Path, *names: str) -> list[int]:
    """The numbers in those of the control files that exist. Where no limit is set, they say max or -1."""
    words: list[str] = []
    for name in names:
        with contextlib.suppress(OSError):
            words += (cgroup / name).read_text().split()
    return [int(word) for word in words if word.isdecimal()]
