"""A target's API server, its one composition, and a shard's client and inventory of it."""

import asyncio
import contextlib
from datetime import UTC, datetime
from enum import Enum, auto
from functools import partial
from types import SimpleNamespace

import msgspec
from msgspec.structs import replace

from fleet.compositions.api import FINALIZER, Composition
from fleet.compositions.clusters.api import home_of
from fleet.compositions.status.phase import Situation, describe
from fleet.compositions.target_name import CLUSTER, TARGET, results_for
from fleet.engine.partitions import LABEL, Key, label_of
from fleet.engine.settings import DEFAULTS
from fleet.kube.errors import KubeError, Unauthorized, Unreachable
from fleet.kube.kind_limits import CALLER, Caller
from fleet.kube.meta import Meta
from support.simulation.server import Root

_LONG_AGO = datetime(2020, 1, 1, tzinfo=UTC)
_NOBODY = Caller(None)


class State(Enum):
    UP = auto()
    SLOW = auto()
    FROZEN = auto()
    DEAD = auto()


_SECONDS = {State.UP: 0.01, State.SLOW: 2, State.FROZEN: 62, State.DEAD: 0.01}


class TargetRoot(Root):
    """Its one resource holds the revision of the input that it was synthesized from."""

    def __init__(self, target, tenant):
        self.target = target
        self.deleted_at = None
        super().__init__(Key("Composition", tenant, target.name), home_of(target.name), deferred=False)

    def reset(self):
        super().reset()
        meta, done = self.composition.metadata, self.status.current_synthesis
        done = replace(done, results=results_for(meta), reconciled=_LONG_AGO, ready=_LONG_AGO)
        status = replace(self.status, current_synthesis=done)
        self.status = describe(meta, status, Situation(inputs=self.inputs), _LONG_AGO)

    @property
    def composition(self):
        if not self.exists:
            return None
        meta = Meta(
            namespace=self.key.namespace,
            name=self.key.name,
            uid=self.key.name,
            resource_version=str(self.version),
            labels={LABEL: label_of(self.partition), TARGET: self.key.name},
            annotations={CLUSTER: self.key.name},
            finalizers=(FINALIZER,),
            deletion_timestamp=self.deleted_at,
        )
        return Composition(metadata=meta, status=self.status)

    @property
    def pending(self):
        return self.exists and not self.target.is_lost and super().pending

    def as_list(self):
        return [msgspec.to_builtins(self.composition)] if self.exists else []


class SimTarget:
    def __init__(self, name, tenant):
        self.name = name
        self.state = State.UP
        self.has_faults = False
        self.is_lost = False
        """Whether it is never to come back."""
        self.uid = self.confirmed = "first"
        """That of its kube-system, and the latest that a person has vouched for."""
        self.token = "first"
        self.resource = "0"
        self.inventories = []
        self.clients = []
        self.root = TargetRoot(self, tenant)

    def put(self, resource):
        self.resource = resource
        for inventory in self.inventories:
            inventory.tell()

    def cut_watches(self):
        for inventory in self.inventories:
            inventory.cut()


class TargetClient:
    def __init__(self, world, work, profile):
        self.server = profile.alias
        self.target = world.targets[profile.url.removeprefix("https://")]
        self.work = work
        self._world, self._token = world, profile.user.token

    async def __aenter__(self):
        self.target.clients.append(self)
        return self

    async def __aexit__(self, *_):
        self.target.clients.remove(self)

    def guard(self, gate, observe, slow):
        self._gate, self._observe, self._slow = gate, observe, slow

    async def get(self, *_, **__):
        return await self.send("get", lambda: {"metadata": {"uid": self.target.uid}})

    async def request(self, *_):
        return await self.send("get", lambda: {"gitVersion": "v1"})

    async def send(self, verb, act):
        """A request reaches the server that was there when its connection was opened."""
        target, caller, code = self.target, CALLER.get() or _NOBODY, 0
        uid, ended = target.uid, self._slow.began(caller)
        caller.requests += 1
        try:
            if verb == "apply":
                await self._gate()
                await self.work.pass_gate(target.root.partition)
            state = target.state if target.uid == uid else State.DEAD
            if state in (State.UP, State.SLOW):
                code = 200 if self._token == target.token else 401
            answer = act() if code == 200 else None
            await asyncio.sleep(_SECONDS[state])
        finally:
            caller.requests -= 1
            ended()
        self._observe(verb, "", code)
        if code != 200:
            raise Unauthorized(code) if code else Unreachable(f"cannot reach {self.server}")
        return answer


class SimInventory:
    """Stands for the engine's TargetCluster, with its inventory and its writes."""

    engine = SimpleNamespace(settings=DEFAULTS)
    is_remote = True

    def __init__(self, world, enqueue, client):
        self.inventory = self
        self.client = client
        self.liveness = self._seen = self._relisting = None
        self._world, self._target = world, client.target
        self._changed = partial(enqueue, client.target.root.key)
        self._is_listed = False

    @contextlib.asynccontextmanager
    async def watching(self):
        self._target.inventories.append(self)
        try:
            yield
        finally:
            self._target.inventories.remove(self)
            if self._relisting:
                self._relisting.cancel()

    async def gain(self, _=None):
        while not self._is_listed:
            try:
                await self.client.send("list", self._list)
            except KubeError:
                await asyncio.sleep(self._world.random.uniform(2.5, 5))

    def drop(self, _):
        pass

    def tell(self):
        if self._is_listed and self._uid == self._target.uid and self._seen != self._target.resource:
            self._seen = self._target.resource
            self.client.work.process.later(0.01, self._changed)

    def cut(self):
        def relist():
            if self._is_listed and self in self._target.inventories:
                self._is_listed, self._relisting = False, asyncio.create_task(self.gain())
                self._relisting.add_done_callback(lambda _: self._changed())

        self.client.work.process.later(0.1, relist)

    async def confirm(self):
        await self.liveness.confirm()

    async def write(self, resource):
        """None deletes it, which no cache is trusted for."""
        if resource is None or resource != self._seen:
            await self.client.send("apply", partial(self._store, resource))

    def _list(self):
        self._is_listed, self._uid, self._seen = True, self._target.uid, self._target.resource

    def _store(self, resource):
        target, server = self._target, self._world.server
        server.require(target.uid == target.confirmed, f"rebuilt: {target.name} is written to, unconfirmed")
        server.wrote(f"the resource on {target.name}")
        self._seen = resource
        target.put(resource)
