"""The stored state, and the checks of the promises at every change to it."""

import asyncio
import contextlib
import math
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from itertools import count

from actors.leases import DRIVER_LEASE, ShardNote, decode
from fleet.compositions.api import Composition, CompositionStatus, InputRevision, Synthesis
from fleet.engine.partitions import LABEL, Key, label_of
from fleet.kube.errors import Conflict, KubeError, NotFound, Unreachable
from fleet.kube.meta import Meta

_LONG_AGO = datetime(2020, 1, 1, tzinfo=UTC)


class BrokenPromise(AssertionError):
    pass


@dataclass(eq=False)
class Root:
    """A composition with one input."""

    key: Key
    partition: int
    deferred: bool
    version: int = 0
    input: int = 0
    exists: bool = True

    def __post_init__(self):
        self.reset()

    def reset(self):
        done = Synthesis(uuid="first", synthesized=_LONG_AGO, input_revisions=self.inputs)
        self.status = CompositionStatus(current_synthesis=done)

    @property
    def inputs(self):
        return (InputRevision(key="input", resource_version=str(self.input)),)

    @property
    def composition(self):
        labels = {LABEL: label_of(self.partition)}
        meta = Meta(
            namespace=self.key.namespace,
            name=self.key.name,
            uid=self.key.name,
            resource_version=str(self.version),
            labels=labels,
        )
        return Composition(metadata=meta, status=self.status)

    @property
    def pending(self):
        return self.status.current_synthesis.input_revisions != self.inputs

    @property
    def in_flight(self):
        synthesis = self.status.in_flight_synthesis
        return synthesis if synthesis and not synthesis.canceled else None


class Server:
    def __init__(self, loop, random, limit, interval):
        self.down = False
        self.flakiness = 0.0
        self.leases = {}
        self.recorded = {}
        """The partitions in each shard's Lease."""
        self.roots = []
        self.watchers = []
        self.dispatches = []
        """When each program began, and in which process."""
        self._programs = {}
        self.peak = 0
        self.last_write = None
        """When something other than a Lease was last written, and what."""
        self._loop = loop
        self._random = random
        self._limit = limit
        self._interval = interval
        self._paced_at = -math.inf
        self._versions = count(1)

    def require(self, kept, promise):
        if not kept:
            self._loop.fail(BrokenPromise(f"at {self._loop.time():.2f}s: {promise}"))

    async def call(self, process, act, lands_within):
        """A request can fail, lose its answer, or land long after its sender has given up."""
        loop, random = self._loop, self._random
        answer = loop.create_future()
        unlucky = random.random() < self.flakiness

        def land():
            result = Unreachable("no answer")
            if not (self.down or process.offline):
                try:
                    result = act()
                except KubeError as error:
                    result = error
            if not unlucky:
                loop.outside(random.uniform(0.001, 0.02), resolve, result)

        def resolve(result):
            if not answer.done():
                answer.set_result(result)

        loop.outside(random.uniform(0.001, lands_within if unlucky else 0.02), land)
        if unlucky:
            loop.outside(random.uniform(0.05, 2), resolve, Unreachable("no answer"))
        if isinstance(result := await answer, KubeError):
            raise result
        return result

    async def insist(self, process, act):
        while True:
            with contextlib.suppress(KubeError):
                return await self.call(process, act, 1)
            await asyncio.sleep(1)

    def store(self, lease, uid):
        lease = self.leases[lease.name] = replace(lease, uid=uid, version=str(next(self._versions)))
        if lease.name != DRIVER_LEASE:
            partitions = decode(lease, ShardNote).partitions
            if partitions != self.recorded.pop(lease.name, None):
                overlap = [name for name, other in self.recorded.items() if not other.isdisjoint(partitions)]
                self.require(not overlap, f"one owner: the Leases {lease.name} and {overlap} overlap")
            self.recorded[lease.name] = partitions
        return lease

    def write_status(self, root, version, status):
        if version != root.version:
            raise Conflict(409)
        self.wrote(f"the status of {root.key}")
        before = root.in_flight
        root.status, root.version = status, version + 1
        if root.in_flight and not before:
            self._dispatched(root)
        return self.announce(root)

    def wrote(self, what):
        self.last_write = self._loop.time(), what

    def announce(self, root):
        composition = root.composition
        for watcher in self.watchers:
            watcher(root, composition)
        return composition

    @contextlib.contextmanager
    def program(self, process, seconds):
        """It dies with its shard, and runs on while that is frozen."""
        now, token = self._loop.time(), object()
        self.dispatches.append((now, process.identity))
        self._programs[token] = (process, now + seconds)
        running = sum(now < end and not parent.dead for parent, end in self._programs.values())
        self.require(running <= self._limit, f"global limit: {running} programs run")
        try:
            yield
        finally:
            del self._programs[token]

    def _dispatched(self, root):
        now = self._loop.time()
        flying = sum(bool(each.in_flight) for each in self.roots)
        self.peak = max(self.peak, flying)
        self.require(flying <= self._limit, f"global limit: {flying} in flight")
        if root.in_flight.deferred:
            gap, self._paced_at = now - self._paced_at, now
            self.require(gap >= self._interval - 1e-6, f"global pace: only {gap:.2f}s between two slots")


class SimLeases:
    """One process's `Leases`."""

    def __init__(self, server, process):
        self._server = server
        self._process = process

    async def list(self):
        return await self._call(lambda: list(self._server.leases.values()))

    async def find(self, name):
        return await self._call(lambda: self._server.leases.get(name))

    async def create(self, lease):
        def act():
            if lease.name in self._server.leases:
                raise Conflict(409)
            return self._server.store(lease, uid=f"{asyncio.get_running_loop().time()}")

        return await self._call(act)

    async def update(self, lease):
        return await self._call(lambda: self._server.store(lease, self._current(lease).uid))

    async def delete(self, lease):
        def act():
            self._current(lease)
            del self._server.leases[lease.name]
            self._server.recorded.pop(lease.name, None)

        await self._call(act)

    def _current(self, lease):
        if lease.name not in self._server.leases:
            raise NotFound(404)
        if self._server.leases[lease.name].version != lease.version:
            raise Conflict(409)
        return self._server.leases[lease.name]

    async def _call(self, act):
        return await self._server.call(self._process, act, lands_within=20)
