"""How a slice holds a manifest that is for another cluster than the default one.

It is `{"fleet.reconciler/cluster": NAME, "object": MANIFEST}`. That has no kind and no name where other
readers look for them, so Eno and older Fleets fail on it, and do not apply it to the hub.
"""

import re

from fleet.compositions.api import SliceEntry
from fleet.compositions.target_name import CLUSTER

_START = re.compile(rf'\{{"{re.escape(CLUSTER)}":"([\w.-]+)","object":')


def wrapped(entry: SliceEntry, cluster: str) -> SliceEntry:
    if not cluster:
        return entry
    return SliceEntry(f'{{"{CLUSTER}":"{cluster}","object":{entry.manifest}}}', entry.deleted)


def unwrapped(entry: SliceEntry) -> SliceEntry:
    found = _START.match(entry.manifest)
    return SliceEntry(entry.manifest[found.end() : -1], entry.deleted) if found else entry


def cluster_in(entry: SliceEntry) -> str:
    return found[1] if (found := _START.match(entry.manifest)) else ""
