"""A shard's engine around the real workqueue, dispatcher and synthesis run, on the simulated server."""

import asyncio
import contextlib
from datetime import UTC, datetime
from functools import partial
from types import SimpleNamespace

import numpy as np

from fleet.compositions.api import Ref, Synthesizer, SynthesizerSpec
from fleet.compositions.options import Options
from fleet.compositions.runners.interface import Printed, RunnerOptions
from fleet.compositions.status.phase import Situation
from fleet.compositions.status.writer import StatusWriter
from fleet.compositions.synthesis.dispatch import Dispatcher
from fleet.compositions.synthesis.scheduling import TargetRevision
from fleet.compositions.tallies import SYNTHESES
from fleet.compositions.timing import Timing
from fleet.engine.partitions import COUNT
from fleet.engine.reconcile import DONE, Priority
from fleet.engine.settings import DEFAULTS
from fleet.engine.workqueue import Jobs, WorkQueue
from fleet.kube.errors import KubeError

_NO_OUTPUT = Printed(b'{"apiVersion": "config.kubernetes.io/v1", "kind": "ResourceList", "items": []}', b"")
SYNTHESIZERS = {
    deferred: Synthesizer(spec=SynthesizerSpec(refs=(Ref(key="input", defer=deferred),)))
    for deferred in (False, True)
}
_SYNTHESIZER_AS_STORED = {"metadata": {"uid": "", "generation": 0}}


def answering(value):
    async def answer(*_, **__):
        return value

    return answer


def nothing(*_):
    pass


async def _no_slices(composition, synthesis, *_):
    return synthesis


class SimWork:
    def __init__(self, world, name, process, limiter, gate):
        self.name = name
        self.process = process
        self.active = frozenset()
        self._world = world
        self._server = world.server
        self._gate = gate
        self._limiter = limiter
        self._roots = {(root.key.namespace, root.key.name): root for root in world.server.roots}
        self._cache = {}
        self._inputs = {}
        self._serve(frozenset())
        self._born = world.loop.time()
        self._workqueue = WorkQueue(self._reconcile)
        self._jobs = Jobs(self._workqueue)
        self._install(self._context())
        limiter.on_grant = partial(self._workqueue.enqueue, priority=Priority.URGENT)

    def _install(self, context):
        self._dispatcher = Dispatcher(context)
        self._observe = self._dispatcher.observe

    def _context(self):
        """What the dispatcher and a run use of the controller's Context. The output is always empty."""
        engine = SimpleNamespace(
            limiter=self._limiter,
            workqueue=self._workqueue,
            jobs=self._jobs,
            start=partial(self._jobs.start, charge=nothing),
            settings=DEFAULTS,
            client=SimpleNamespace(find=answering(_SYNTHESIZER_AS_STORED), pass_gate=self._pass_gate_of),
            events=SimpleNamespace(emit=nothing),
            pauses=SimpleNamespace(of=nothing, guarding=contextlib.nullcontext),
        )
        cache = SimpleNamespace(get=lambda *name: self._cache.get(self._roots[name]), amend=self._amend)
        compositions = SimpleNamespace(
            cache=cache,
            read=self._read,
            write_status=self._write_status,
            is_latest=lambda seen: cache.get(seen.metadata.namespace, seen.metadata.name) == seen,
            storable=lambda status: status,
        )
        self._status = StatusWriter(compositions)
        timing = Timing(now=lambda: datetime.fromtimestamp(self._world.loop.wall(), UTC))
        return SimpleNamespace(
            engine=engine,
            options=Options(runners=RunnerOptions(runner=self._world.runner), timing=timing),
            permits=self._limiter.limit(SYNTHESES),
            compositions=compositions,
            status=self._status,
            release=lambda _: SimpleNamespace(results=tuple, takes_over=False),
            inputs=SimpleNamespace(read=self._read_inputs),
            runner=SimpleNamespace(run=self._run_synthesizer),
            slices=SimpleNamespace(of=answering([]), create=_no_slices, retire=nothing),
            identify=nothing,
            changed_since_gain=lambda _: True,
            targets=SimpleNamespace(applier_if_any=nothing),
        )

    # What the shard calls.

    @property
    def objects(self):
        mine = np.zeros(COUNT + 1, np.int64)
        mine[self._indexes] = 1
        return (self._world.objects * mine[:COUNT]).tolist()

    clusters = (0,) * COUNT

    @property
    def busy(self):
        return (self._world.heat * (self._world.loop.time() - self._born)).tolist()

    def tallies(self):
        return {"roots": {"running": len(self._jobs.running)}}

    async def run(self):
        def watcher(root, composition):
            if root.partition in self.active:
                self.process.later(self._world.random.uniform(0, 0.1), self._event, root, composition)

        self._server.watchers.append(watcher)
        try:
            await asyncio.Future()
        finally:
            self._server.watchers.remove(watcher)
            self.active = self._served = frozenset()
            await self._jobs.close()
            await self._workqueue.close()

    async def gain(self, partitions):
        # A shard that thaws may begin to list. Its gate is shut, so that is all it does.
        if self.could_write():
            self._world.claim(self, partitions)
        self.active |= partitions
        await self._list(partitions)
        self._serve(self._served | partitions)
        for root in self._server.roots:
            if root.partition in partitions:
                self._event(root, root.composition)

    async def drop(self, partitions):
        """As the engine does: a moment of grace, and then until all work is known to be over."""
        self._serve(self._served - partitions)
        await asyncio.sleep(self._world.random.uniform(0, 1))
        leaving = [root for root in self._cache if root.partition in partitions]
        while busy := [r.key for r in leaving if r.key in self._jobs or r.key in self._workqueue.running]:
            for key in busy:
                self._stop(key)
            await asyncio.sleep(0.1)
        for root in leaving:
            self._forget(root)
        self.active -= partitions

    async def pass_gate(self, partition):
        await self._gate()
        self._world.claim(self, {partition})

    def could_write(self):
        if self.process.dead:
            return False
        with contextlib.closing(attempt := self._gate()):
            try:
                attempt.send(None)
            except StopIteration:
                return True
            except KubeError:
                pass
        return False

    # The informer and the reconciler.

    async def _list(self, partitions):
        await asyncio.sleep(self._world.random.uniform(*self._world.listing))
        await self._server.insist(self.process, lambda: None)

    def _stop(self, key):
        self._limiter.withdraw(key)
        self._jobs.interrupt(key)
        if task := self._workqueue.running.get(key):
            task.cancel()

    def _serve(self, partitions):
        self._served, self._indexes = partitions, np.fromiter(partitions, np.int64)

    def _event(self, root, composition):
        if root.partition in self._served:
            self._inputs[root] = root.inputs
            self._remember(root, composition)
            self._workqueue.enqueue(root.key)

    def _remember(self, root, new):
        old = self._cache.get(root)
        if old is None or int(old.metadata.resource_version) < int(new.metadata.resource_version):
            self._amend(root.key.namespace, root.key.name, self._status.as_shown(new))
        return new

    def _amend(self, namespace, name, new):
        root = self._roots[namespace, name]
        old, self._cache[root] = self._cache.get(root), new
        self._observe(root.key, old, new)

    def _forget(self, root):
        if old := self._cache.pop(root, None):
            self._status.forget(old.metadata)
            self._observe(root.key, old, None)

    async def _reconcile(self, key, priority):
        root = self._roots[key.namespace, key.name]
        if root.partition not in self._served:
            self._limiter.withdraw(key)
            return DONE
        try:
            return await self._consider(root)
        except BaseException as error:
            self._dispatcher.withdraw(key)
            if not isinstance(error, KubeError | asyncio.CancelledError):
                self._world.loop.fail(error)
            raise

    async def _consider(self, root):
        synthesizer, situation = SYNTHESIZERS[root.deferred], Situation(inputs=self._inputs[root])
        revision = TargetRevision(synthesizer, synthesizer)
        result = (await self._dispatcher.consider(root.key, self._cache[root], revision, situation)).result
        return result | await self._status.flush(self._cache.get(root), Timing().quick)

    # The API server and the synthesizer.

    async def _read(self, *name):
        root = self._roots[name]
        return self._remember(root, await self._server.call(self.process, lambda: root.composition, 1))

    async def _pass_gate(self, kind, *name):
        await self._gate()
        self._world.claim(self, {self._roots[name].partition})

    async def _pass_gate_of(self, kind, *name):
        await self.pass_gate(self._roots[name].partition)

    async def _write_status(self, meta, status, *, timeout=None):
        root = self._roots[meta.namespace, meta.name]
        await self.pass_gate(root.partition)
        write = partial(self._server.write_status, root, int(meta.resource_version), status)
        return self._remember(root, await self._server.call(self.process, write, timeout or 20))

    async def _read_inputs(self, composition, refs):
        root = self._roots[composition.metadata.namespace, composition.metadata.name]
        return [("input", {"metadata": {"resourceVersion": str(root.input)}})]

    async def _run_synthesizer(self, request):
        seconds = self._world.random.choice(self._world.durations)
        with self._server.program(self.process, seconds):
            await asyncio.sleep(seconds)
        return _NO_OUTPUT
