"""Rounds the `ready` times in slices down to whole seconds, for a hand-back to Eno.

Eno changes a resource's state only if it equals what Eno makes of it, and that has no fraction. With one,
Eno could never record a deletion.
"""

import re
from contextlib import suppress

from fleet.compositions.api import SLICE
from fleet.engine.informer import Name, name_of
from fleet.engine.partitions import Key
from fleet.engine.release import WIDTH, Released
from fleet.engine.tasks import fan_out
from fleet.kube.client import Client
from fleet.kube.errors import NotFound
from fleet.kube.kinds import Obj

_FRACTION = re.compile(r"\.\d+")


async def round_ready_times(client: Client, outcome: Released) -> None:
    patches: list[tuple[Name, Obj]] = []

    def collect(obj: Obj) -> None:
        states = (obj.get("status") or {}).get("resources") or []
        rounded = [s | {"ready": _FRACTION.sub("", s["ready"])} if s.get("ready") else s for s in states]
        if rounded != states:
            metadata = {"resourceVersion": obj["metadata"]["resourceVersion"]}
            patches.append((name_of(obj), {"metadata": metadata, "status": {"resources": rounded}}))

    async def write(each: tuple[Name, Obj]) -> None:
        name, patch = each
        with outcome.noting(Key(SLICE.kind, *name)), suppress(NotFound):
            await client.patch(SLICE, *name, patch, subresource="status")

    with suppress(NotFound):  # Compositions were never served here.
        await client.list(SLICE, collect, not_older_than=None)
    await fan_out(write, iter(patches), WIDTH)
