"""Watches an API server from outside, and holds a fleet to the concurrency limit and to single ownership."""

import asyncio
import contextlib
import time
from collections import Counter, defaultdict
from itertools import groupby

from msgspec import json

from actors.leases import DRIVER_LEASE, PREFIX, ShardNote
from fleet.compositions.api import COMPOSITION
from fleet.engine.informer import name_of
from fleet.engine.partitions import partition_of
from fleet.kube import lease
from fleet.kube.kinds import LEASE
from fleet.kube.watch import Reflector
from support.audit import requests
from support.waiting import eventually


class _States:
    """A watch's sink that shows `judge` every state that the kind passes through, and no mixture of two."""

    def __init__(self, judge):
        self.objects = None
        self._judge = judge

    def listing(self):
        self._incoming = []
        return self._incoming.append

    def listed(self, version):
        self.objects = {name_of(obj): obj for obj in self._incoming}
        self._judge(self.objects)

    def changed(self, obj):
        self.objects[name_of(obj)] = obj
        self._judge(self.objects)

    def deleted(self, obj):
        self.objects.pop(name_of(obj), None)
        self._judge(self.objects)

    def failed(self, error):
        pass


def in_flight(composition):
    synthesis = composition.get("status", {}).get("inFlightSynthesis")
    return synthesis if synthesis and "canceled" not in synthesis else None


class Referee:
    def __init__(self, plane, limit):
        self.since = time.time()
        self.peak = 0
        """The most syntheses that were recorded as in flight at once. A quick one may never be."""
        self.dispatched = set()
        """The uuids of the syntheses that were first seen after the referee began."""
        self.finished = {}
        """The generation at which one of those was last seen Ready, by namespace and name."""
        self._earlier = None
        self.owners = defaultdict(list)
        """For each partition, the shards whose Leases recorded it, in order."""
        self._plane = plane
        self._limit = limit
        self._shared = set()

    @contextlib.asynccontextmanager
    async def watching(self, client):
        compositions, leases = _States(self._count), _States(self._survey)
        watches = [
            Reflector(client, COMPOSITION, compositions),
            Reflector(client, LEASE, leases, labels=lease.LABEL),
        ]
        tasks = [asyncio.create_task(watch.run()) for watch in watches]
        try:
            await eventually(lambda: None not in (compositions.objects, leases.objects))
            yield self
        finally:
            for task in tasks:
                task.cancel()
                with contextlib.suppress(asyncio.CancelledError):
                    await task

    def requests(self):
        """What the shards have asked since the referee began."""
        return [each for each in requests(self._plane, self.since) if each.agent.startswith("fleet/shard-")]

    async def verdict(self, tenants):
        """`tenants` are namespaces whose objects have stayed in the namespace's own partition."""
        assert self.peak <= self._limit
        assert not self._shared, "these Leases recorded the same partition at once"
        writes = [each for each in self.requests() if each.is_write and each.code < 300]
        # A shard that thaws may still create a slice, which has no earlier state to be conditional on.
        writes = [each for each in writes if each.subresource or each.resource == "configmaps"]
        assert writes

        def only_owners_wrote_and_each_in_its_turn():
            for tenant in tenants:
                agents = (each.agent.removeprefix("fleet/") for each in writes if each.namespace == tenant)
                writers, owners = [name for name, _ in groupby(agents)], self.owners[partition_of(tenant, "")]
                remaining = iter(owners)
                assert all(writer in remaining for writer in writers), (tenant, writers, owners)
            return True

        await eventually(only_owners_wrote_and_each_in_its_turn, 15)

    def _count(self, compositions):
        currents = {
            name: each.get("status", {}).get("currentSynthesis") for name, each in compositions.items()
        }
        flying = list(filter(None, map(in_flight, compositions.values())))
        self.peak = max(self.peak, len(flying))
        if self._earlier is None:
            self._earlier = {each["uuid"] for each in currents.values() if each}
        self.dispatched |= {each["uuid"] for each in (*flying, *currents.values()) if each} - self._earlier
        for name, current in currents.items():
            if current and "ready" in current and current["uuid"] in self.dispatched:
                self.finished[name] = current["observedCompositionGeneration"]

    def _survey(self, leases):
        claims = {
            name.removeprefix(PREFIX): json.decode(
                obj["metadata"]["annotations"][lease.NOTE], type=ShardNote
            ).partitions
            for (_, name), obj in leases.items()
            if name != DRIVER_LEASE
        }
        counts = Counter(partition for partitions in claims.values() for partition in partitions)
        for shard, partitions in claims.items():
            for partition in partitions:
                if counts[partition] > 1:
                    self._shared.add(shard)
                elif self.owners[partition][-1:] != [shard]:
                    self.owners[partition].append(shard)
