"""One reconcile of a composition: schedule, synthesize, apply, report."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace as changed
from datetime import UTC, datetime
from functools import partial
from time import monotonic

from fleet.compositions import resynthesis
from fleet.compositions.api import (
    COMPOSITION,
    FINALIZER,
    SYMPHONY,
    SYNTHESIZER,
    Composition,
    Synthesis,
    Synthesizer,
    parse,
)
from fleet.compositions.apply.composition_applier import CompositionApplier
from fleet.compositions.apply.health_reporter import HealthReporter
from fleet.compositions.brake.overdue import OverdueRemovals
from fleet.compositions.cached_client import CachedClient
from fleet.compositions.clusters.targets import WAITS_FOR_TURN, Access, Reach, Targets
from fleet.compositions.context import Context
from fleet.compositions.dependencies import Dependencies, is_ready
from fleet.compositions.finalizer import Finalizer
from fleet.compositions.gauges import CompositionGauges
from fleet.compositions.inputs.tracker import Inputs
from fleet.compositions.options import Options
from fleet.compositions.preconditions import assess
from fleet.compositions.rollouts.gate import RolloutGate
from fleet.compositions.rollouts.set_members import synthesizers_of
from fleet.compositions.runners.interface import Runner
from fleet.compositions.set_member import spread_name, stamp_on
from fleet.compositions.sets.reconciler import MemberReconciler
from fleet.compositions.slices.first_output import adopted
from fleet.compositions.slices.store import SliceStore
from fleet.compositions.status.health import Observed
from fleet.compositions.status.phase import Situation, progressed
from fleet.compositions.status.writer import StatusWriter
from fleet.compositions.synthesis.dispatch import Dispatcher
from fleet.compositions.target_name import TARGET, target_of
from fleet.engine.apply.liveness import ClusterAway
from fleet.engine.index import Index
from fleet.engine.informer import Informer, Source
from fleet.engine.manager import Engine
from fleet.engine.partitions import Key
from fleet.engine.reconcile import DONE, Priority, Reconciler, Result, done, requeue_after
from fleet.engine.store import codec_of
from fleet.kube.errors import KubeError
from fleet.kube.kinds import Obj
from fleet.kube.meta import Meta, Partial

Observer = Callable[[Key, Composition | None, Composition | None], None]


class CompositionReconciler(Reconciler[Composition]):
    kind = COMPOSITION
    finalizer = FINALIZER
    codec = codec_of(Composition)
    cancels_on_pause = False

    def __init__(self, engine: Engine, options: Options, runner: Runner, targets: Targets) -> None:
        self.namespace = options.composition_namespace
        self.labels = options.composition_label_selector
        cache = engine.add(self)
        cache.notes_gains = True
        self.stored = CachedClient(engine, cache, Composition)
        self._engine, self._targets = engine, targets
        self._gauges = CompositionGauges(engine, options.watchdog_threshold)
        self._context = Context(
            engine=engine,
            options=options,
            compositions=self.stored,
            status=StatusWriter(self.stored),
            synthesizers=engine.add(
                Informer(
                    engine.client,
                    SYNTHESIZER,
                    lambda obj, _: parse(obj, Synthesizer),
                    self._synthesizer_changed,
                )
            ),
            slices=SliceStore(engine, self.stored, options),
            inputs=Inputs(engine, options),
            runner=runner,
            targets=targets,
            in_force=lambda composition: self._gate.version_in_force(composition),
            is_undo=lambda version: self._gate.is_undo(version),
            changed_since_gain=cache.changed_since_gain,
        )
        self._dependencies = Dependencies(self._context)
        self._assess = partial(assess, self._context, self._dependencies)
        self._users: Index[str, Key] = Index()
        """The compositions of each synthesizer."""
        self._gate: RolloutGate = RolloutGate(self._context, self._users)
        self._members = MemberReconciler(self._context, self._gate)
        self._dispatcher = Dispatcher(self._context)
        self._applier = CompositionApplier(self._context)
        self._removals = OverdueRemovals(self._context)
        self._health = HealthReporter(options.health_delay)
        self._finalizer = Finalizer(self._context, self._dependencies, self._applier)
        self._queued_since: dict[Key, float] = {}
        self.observers: list[Observer] = [
            targets.observe,
            self._dispatcher.observe,
            self._dependencies.observe,
            self._gauges.observe,
            self._gate.observe,
            self._members.observe,
        ]

    @property
    def context(self) -> Context:
        return self._context

    def parse(self, obj: Obj) -> Composition:
        return self._context.status.as_shown(parse(obj, Composition))

    def spread_name(self, meta: Meta) -> str:
        if stamp := stamp_on(meta):
            return spread_name(stamp.set, stamp.item)
        symphony = meta.controller(SYMPHONY.kind)
        return symphony.name if symphony else meta.name

    def partition_key(self, obj: Partial) -> str:
        return self._targets.partition_key(obj)

    async def read_partition_key(self, obj: Partial) -> str:
        return await self._targets.read_partition_key(obj)

    def own_labels(self, obj: Partial) -> Mapping[str, str | None]:
        return {TARGET: target_of(obj) or None}

    def pause_parents(self, root: Composition) -> tuple[Key, ...]:
        synthesizers = tuple(Key(SYNTHESIZER.kind, "", name) for name in synthesizers_of(root))
        if symphony := root.metadata.controller(SYMPHONY.kind):
            return *synthesizers, Key(SYMPHONY.kind, root.metadata.namespace, symphony.name)
        return synthesizers

    def is_settled(self, root: Composition) -> bool:
        return is_ready(root) and not root.metadata.deleting

    def observe(self, key: Key, old: Composition | None, new: Composition | None) -> None:
        before, after = synthesizers_of(old), synthesizers_of(new)
        if before != after:
            self._users.move(key, before, after)
        if old and (new is None or new.metadata.uid != old.metadata.uid):
            self._context.status.forget(old.metadata)
        for observer in self.observers:
            observer(key, old, new)

    async def reconcile(self, key: Key, root: Composition | None) -> Result:
        flush = partial(self._context.status.flush, patience=self._context.options.timing.quick)
        try:
            if root and (first := self._unnamed_first(key, root)):
                return await self._adopt(root, first)
            root, result = await self._members.reconcile(key, root)
            try:
                if root and not root.metadata.deleting:
                    result |= await self._converge(key, root)
                else:
                    result |= await self._delete(key, root)
            except ClusterAway:
                self._dispatcher.withdraw(key)
                result |= self._targets.wait(key, root.metadata) if root else DONE
            result |= await flush(self._latest(key))
            result |= await self._context.slices.collect_garbage(key, self._latest(key))
        except BaseException as error:
            self._dispatcher.withdraw(key)
            if isinstance(error, KubeError):
                with suppress(KubeError):
                    await flush(self._latest(key))
            raise
        finally:
            # Also after a failure: a composition that cannot even be reconciled is stuck.
            stuck = self._gauges.check_stuck(key, self._latest(key))
        return result | stuck

    def _unnamed_first(self, key: Key, composition: Composition) -> Synthesis | None:
        """One that the cache lacks is found by a synthesis when it stores its own, and by a deletion."""
        meta = composition.metadata
        if composition.status.current_synthesis or meta.deleting or key in self._engine.jobs:
            return None
        return self._context.slices.cached_first(meta)

    async def _adopt(self, composition: Composition, first: Synthesis) -> Result:
        """Its resources may exist."""
        status, situation = adopted(composition.status, first), Situation(inputs=first.input_revisions)
        await self._context.status.write(composition.metadata, status, situation)
        return requeue_after(0, "adopted an output that its status did not name")

    async def _converge(self, key: Key, composition: Composition) -> Result:
        if (access := self._targets.access(key, composition)).reach is not Reach.OPEN:
            return await self._stand_by(key, composition, access)

        # Schedule: which version is it to run, and are its inputs and dependencies there?
        composition = await self._dependencies.advertise(composition)
        if not (schedule := await self._gate.schedule(key, composition, self._assess)):
            return requeue_after(0, "it has changed meanwhile")
        composition, revision, situation = schedule

        # Synthesize, if that is due. The synthesis runs beside the workqueue, and its end enqueues the key.
        dispatch = await self._dispatcher.consider(key, composition, revision, situation)
        situation = changed(situation, pending=dispatch.pending, result=situation.result | dispatch.result)
        if dispatch.goes_first:
            return situation.result
        if throttled := self._applier.throttled(key):
            return situation.result | throttled

        # Apply the output of the current synthesis.
        current, observed = composition.status.current_synthesis, None
        if current and current.synthesized:
            with self._targets.turn(key, composition.metadata) as is_turn:
                if not is_turn:
                    return situation.result | WAITS_FOR_TURN
                current, situation, observed = await self._apply(key, composition, current, situation)

        # Report.
        result = situation.result | await self._report(
            key, composition, current, situation, queued=dispatch.queued
        )
        await self._gate.reconciled(key, observed)
        return result

    async def _stand_by(self, key: Key, composition: Composition, access: Access) -> Result:
        """Nothing is synthesized or applied for a cluster that is away, or that does not admit it."""
        self._dispatcher.withdraw(key)
        if self._dispatcher.interrupt(key, composition) or access.reach is Reach.UNDECIDED:
            return done("waits for its cluster")
        status, is_away = composition.status, access.reach is Reach.AWAY
        situation = Situation(
            away=access.why * is_away,
            invalid_cluster=access.why * (not is_away),
            inputs=status.input_revisions,
            dependencies=status.dependency_status,
        )
        return await self._context.status.report(composition, status.current_synthesis, situation)

    async def _apply(
        self, key: Key, composition: Composition, stored: Synthesis, situation: Situation
    ) -> tuple[Synthesis, Situation, Observed | None]:
        """Returns the synthesis with its progress, the situation with what holds that up, and the health."""
        context, result = self._context, situation.result
        found = await context.slices.of(composition.metadata, stored)
        previous = await context.slices.of_previous(key, composition)
        slices = [slice_ for slice_ in found if slice_]
        if len(slices) < len(found) or any(slice_.meta.deleting for slice_ in slices):
            result |= await resynthesis.replace_lost_slices(context, composition, stored)
        if len(slices) < len(found):
            error = "a ResourceSlice of the current synthesis is missing"
            return stored, changed(situation, apply_error=error, result=result), None
        if composition.status.in_flight_synthesis:
            result |= await resynthesis.retry_if_unlocked(context, composition, slices)

        staged = self._applier.new_pass(key, composition, slices, previous)
        await staged.apply(approved=self._removals.are_approved(composition, slices))
        self._applier.forget_if_settled(key)
        if staged.error:
            await context.cluster_of(composition.metadata).confirm()
        current, deadline = await self._removals.review(composition, slices, staged)
        current = progressed(current, staged.states, datetime.now(UTC))
        current, debounce = await self._health.update(key, stored, current, staged)

        result |= staged.result | deadline | debounce
        situation = changed(
            situation, apply_error=staged.error, waiting=staged.waiting, blind=staged.blind, result=result
        )
        return current, situation, Observed(stored.uuid, staged.health) if staged.is_complete else None

    async def _report(
        self, key: Key, seen: Composition, current: Synthesis | None, situation: Situation, *, queued: bool
    ) -> Result:
        """A wait for a permit is worth no write, until it has lasted long enough to worry someone."""
        now, result = monotonic(), DONE
        if not queued:
            self._queued_since.pop(key, None)
        elif (
            due := self._queued_since.setdefault(key, now) + self._context.options.watchdog_threshold
        ) > now:
            result = requeue_after(due - now, "waits for a permit", Priority.RESYNC)
            if current == seen.status.current_synthesis:
                return result
        if queued:
            situation = changed(situation, held="waits for a permit (--concurrency-limit)")
        result |= await self._context.status.report(seen, current, situation)
        self._health.written(key, seen.status.current_synthesis, current)
        return result

    async def _delete(self, key: Key, composition: Composition | None) -> Result:
        self._dispatcher.withdraw(key)
        self._context.inputs.keep_only(key, set())
        self._health.forget(key)
        self._queued_since.pop(key, None)
        if composition is None or FINALIZER not in composition.metadata.finalizers:
            return await self._finalizer.let_go(key, composition)
        if self._dispatcher.interrupt(key, composition):
            return done("waits for its synthesis to end")
        if not composition.status.current_synthesis and (
            first := await self._context.slices.read_first(composition.metadata)
        ):
            return await self._adopt(composition, first)
        return await self._finalizer.finalize(key, composition)

    def _latest(self, key: Key) -> Composition | None:
        return self.stored.cache.get(key.namespace, key.name)

    def _synthesizer_changed(self, old: Synthesizer | None, new: Synthesizer | None, source: Source) -> None:
        self._gauges.observe_synthesizer(old, new)
        self._gate.observe_synthesizer(old, new)
        either = new or old
        versions = {s and (s.metadata.uid, s.metadata.generation) for s in (old, new)}
        if either and len(versions) > 1:
            for key in self._users[either.metadata.name]:
                self._engine.workqueue.enqueue(key, Priority.RESYNC)
