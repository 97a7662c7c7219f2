"""A shard with the real reconciler, finalizer, Targets and ClusterController, on simulated servers."""

import asyncio
import math
from collections import Counter, defaultdict
from dataclasses import replace
from functools import partial
from types import SimpleNamespace

from fleet.compositions.clusters.controller import ClusterController
from fleet.compositions.clusters.targets import Targets
from fleet.compositions.finalizer import Finalizer
from fleet.compositions.reconciler import CompositionReconciler
from fleet.compositions.status.phase import Situation
from fleet.compositions.synthesis.scheduling import TargetRevision
from fleet.compositions.target_name import target_on
from fleet.engine.partitions import COUNT
from fleet.engine.reconcile import DONE, requeue_after
from fleet.kube.errors import Conflict, KubeError
from support.simulation.hub import HubClient
from support.simulation.target import SimInventory, TargetClient
from support.simulation.work import SYNTHESIZERS, SimWork, answering, nothing


class _Pass:
    """Stands for the staged apply, which turns a failed request into the error of a resource."""

    error, waiting, result = "", "", DONE

    def __init__(self, targets, key, composition, *_):
        meta = composition.metadata
        self.cluster = targets.applier(meta).cluster if target_on(meta) else None

    async def write(self, resource):
        try:
            await self.cluster.write(resource)
        except KubeError as error:
            self.error, self.result = str(error), requeue_after(1, "a resource failed")
        return not self.error

    async def delete(self, *, leave):
        return await self.write(None)


class _Reconciler(CompositionReconciler):
    """Without rollouts, sets, dependencies, slices and health."""

    def __init__(self, context, dispatcher, schedule):
        async def same(composition):
            return composition

        async def no_member(key, composition):
            return composition, DONE

        self.stored, self._context, self._targets = context.compositions, context, context.targets
        self._dispatcher, self._assess, self._queued_since = dispatcher, None, {}
        self._members = SimpleNamespace(reconcile=no_member)
        self._dependencies = SimpleNamespace(advertise=same, holding_deletion=answering(None))
        self._gate = SimpleNamespace(schedule=schedule, reconciled=answering(None))
        self._gauges = SimpleNamespace(check_stuck=lambda *_: DONE)
        self._health = SimpleNamespace(written=nothing, forget=nothing)
        self._applier = SimpleNamespace(
            throttled=nothing, forget=nothing, new_pass=partial(_Pass, self._targets)
        )
        self._finalizer = Finalizer(context, self._dependencies, self._applier)

    async def _apply(self, key, composition, stored, situation):
        staged = self._applier.new_pass(key, composition)
        if staged.cluster and not await staged.write(stored.input_revisions[0].resource_version):
            await staged.cluster.confirm()
            situation = replace(situation, apply_error=staged.error, result=situation.result | staged.result)
        return stored, situation, None


class TargetWork(SimWork):
    def _install(self, context):
        engine, world = context.engine, self._world
        engine.client = HubClient(world, self, lambda cluster: TargetClient(world, self, cluster.profile))
        engine.client.pass_gate = self._pass_gate_of
        engine.clusters = self.clusters = [0] * COUNT
        engine.on_drop, engine.add, engine.tally = [], nothing, defaultdict(Counter).__getitem__
        engine.events.emit = lambda *_, **__: None
        engine.pauses.everything = False
        engine.roots = SimpleNamespace(
            partition=lambda key: self._roots[key.namespace, key.name].partition,
            keys=lambda: [root.key for root in self._cache],
            stop=self._stop,
        )
        context.options = replace(context.options, watchdog_threshold=math.inf)
        clusters = SimpleNamespace(local=None, remote={})
        inventory = partial(SimInventory, world, self._workqueue.enqueue)
        self.targets = context.targets = Targets(engine, context.options, clusters, inventory)
        context.cluster_of = lambda meta: self.targets.applier(meta).cluster
        context.compositions.update_status = self._update_status
        context.compositions.drop_finalizer = self._drop_finalizer
        context.slices.of_previous, context.slices.collect_garbage = answering([]), answering(DONE)
        context.inputs.keep_only = nothing
        super()._install(context)
        self._observe = self._observe_both
        self._on_drop = engine.on_drop
        self._controller = ClusterController(engine, context.options, self.targets)
        self._reconciler = _Reconciler(context, self._dispatcher, self._schedule)

    async def run(self):
        async with asyncio.TaskGroup() as group:
            for service in (super().run, self.targets.run, self._controller.run):
                group.create_task(service())

    async def drop(self, partitions):
        for observer in self._on_drop:
            observer(partitions)
        await super().drop(partitions)
        self.targets.drop(partitions)

    async def _list(self, partitions):
        await self.targets.gain(self._served | partitions)
        await super()._list(partitions)

    def _observe_both(self, key, old, new):
        self.targets.observe(key, old, new)
        self._dispatcher.observe(key, old, new)

    def _remember(self, root, new):
        if root.exists:
            return super()._remember(root, new) if new else None
        self._forget(root)
        return new

    async def _consider(self, root):
        return await self._reconciler.reconcile(root.key, self._cache.get(root))

    async def _schedule(self, key, composition, _):
        root = self._roots[key.namespace, key.name]
        synthesizer = SYNTHESIZERS[root.deferred]
        is_slow = self.targets.is_slow(composition.metadata)
        situation = Situation(inputs=self._inputs[root], is_slow=is_slow)
        return composition, TargetRevision(synthesizer, synthesizer), situation

    async def _update_status(self, composition, status):
        if status != composition.status:
            await self._write_status(composition.metadata, status)
        return DONE

    async def _drop_finalizer(self, meta):
        root = self._roots[meta.namespace, meta.name]

        def act():
            if root.version != int(meta.resource_version):
                raise Conflict(409)
            self._server.require(root.target.resource is None, f"forgotten: the resource on {meta.name}")
            root.exists, root.version = False, root.version + 1
            self._server.announce(root)

        await self.pass_gate(root.partition)
        await self._server.call(self.process, act, 20)
        self._remember(root, None)
