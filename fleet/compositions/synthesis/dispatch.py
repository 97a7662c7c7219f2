"""Starts the syntheses that are due, under the fleet-wide limit and the rollout cooldown."""

import asyncio
from contextvars import Context as Variables
from dataclasses import dataclass
from time import monotonic
from typing import NamedTuple
from uuid import uuid4

from msgspec.structs import replace

from fleet.compositions import metrics
from fleet.compositions.api import (
    COMPOSITION,
    SYNTHESIZER,
    Composition,
    Synthesizer,
    in_flight,
    was_interrupted,
)
from fleet.compositions.context import Context
from fleet.compositions.runners.by_image import ends_with_shard
from fleet.compositions.status.phase import Situation
from fleet.compositions.status.writer import DISPATCH_SECONDS
from fleet.compositions.synthesis.feedback_loops import FeedbackLoops
from fleet.compositions.synthesis.run import SynthesisRun
from fleet.compositions.synthesis.scheduling import (
    Reason,
    TargetRevision,
    decide,
    needs_record,
    new_synthesis,
    retry_at,
    rollout_order,
)
from fleet.compositions.tallies import ROLLOUT
from fleet.engine.partitions import Key, partition_on
from fleet.engine.reconcile import DONE, Result, done, requeue_after
from fleet.kube.errors import KubeError


@dataclass(slots=True)
class _Run:
    """What a composition's last synthesis leaves for the next, for as long as one follows another."""

    patience: int = 1
    """How many times `Timing.overdue` it may take."""
    next_patience: int = 1
    may_finish: bool = False
    """The one before was overtaken by a change. If this one gave way too, there might never be output."""
    overtaken: bool = False
    preempted: bool = False
    failing: bool = False


class Dispatch(NamedTuple):
    result: Result = DONE
    pending: str | None = None
    """None unless a change has made the output obsolete. Then, why its synthesis is slowed, if it is."""
    queued: bool = False
    """It waits for nothing but a permit."""
    goes_first: bool = False
    """It is to wait for that without applying, since requests that hang would cost it the permit again."""


class Dispatcher:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._engine = context.engine
        self._timing = context.options.timing
        self._permits = context.permits
        self._pace = context.engine.limiter.pace(ROLLOUT)
        self._feedback = FeedbackLoops(context)
        self._runs: dict[Key, _Run] = {}
        self._queued: set[Key] = set()
        """Those that wait for a permit or a slot."""
        self._stalled: set[Key] = set()
        """Those that had to give that up, because their resources' requests hang."""
        self._permits.on_preempt = self._preempt
        self._engine.workqueue.on_step_aside.append(self._step_aside)

    def observe(self, key: Key, old: Composition | None, new: Composition | None) -> None:
        """Count what a predecessor left in flight, before its partition is reported as synced."""
        if new is None:
            self._forget(key)
            return
        status = new.status
        for synthesis in (status.in_flight_synthesis, status.current_synthesis, status.previous_synthesis):
            if synthesis and synthesis.deferred and synthesis.initialized:
                self._pace.observe(synthesis.initialized.timestamp())
        if old is None or old.metadata.uid != new.metadata.uid:
            self._cancel_orphaned(key, new)

    def withdraw(self, key: Key) -> None:
        """Give up every wait. A permit that is in use stays with its synthesis."""
        self._queued.discard(key)
        self._pace.release(key)
        self._permits.withdraw(key)

    def interrupt(self, key: Key, composition: Composition) -> bool:
        """End the synthesis in flight. True until that is done; the key is enqueued then."""
        self._engine.jobs.interrupt(key)
        return key in self._engine.jobs or self._cancel_orphaned(key, composition)

    async def consider(
        self, key: Key, composition: Composition, revision: TargetRevision, situation: Situation
    ) -> Dispatch:
        """Dispatch a synthesis if one is due and may start."""
        now, target = self._timing.now(), revision.target
        reason = decide(
            revision, composition, situation.inputs if situation.allows_synthesis else None, now
        ).reason
        self._queued.discard(key)
        pending = None if reason is None or reason.deferred or reason is Reason.RETRY else ""
        if key in self._engine.jobs or self._cancel_orphaned(key, composition):
            if reason is not None and (revision.urgent or not reason.deferred) and in_flight(composition):
                self._overtake(key, urgent=revision.urgent)
            return Dispatch(done("a synthesis is in flight"), pending)
        if target is None or reason is None:
            self._forget(key)
            if target and situation.allows_synthesis and (due := retry_at(composition)) and due > now:
                return Dispatch(requeue_after((due - now).total_seconds(), "its synthesis backs off"))
            return Dispatch()
        if slowed := await self._slow_down(key, composition, revision, situation, reason):
            return slowed
        self._queued.add(key)
        if revision.moves or not reason.deferred:
            self._pace.release(key)
        elif not self._pace.request(key, rollout_order(reason, composition, target)):
            self._permits.withdraw(key)
            return Dispatch(done("waits for a slot of the cooldown"))
        group = self._group(key, composition, target, reason) + "/slow" * situation.is_slow
        if not self._permits.acquire(key, Reason.FORCED if revision.urgent else reason, group):
            return Dispatch(done("waits for a permit"), pending, queued=True, goes_first=key in self._stalled)
        self._queued.discard(key)
        self._stalled.discard(key)
        try:
            await self._dispatch(key, composition, revision, situation, reason)
        finally:
            self._pace.release(key)
            if key not in self._engine.jobs:
                self._permits.release(key)
        return Dispatch(done(f"a synthesis is due: {reason.name.lower()}"), pending)

    def _overtake(self, key: Key, *, urgent: bool) -> None:
        run = self._runs.setdefault(key, _Run())
        run.overtaken = True
        if urgent or not run.may_finish:
            self._engine.jobs.interrupt(key)

    async def _slow_down(
        self,
        key: Key,
        composition: Composition,
        revision: TargetRevision,
        situation: Situation,
        reason: Reason,
    ) -> Dispatch | None:
        if revision.moves or reason not in (Reason.INPUT_MODIFIED, Reason.DEFERRED_INPUT_MODIFIED):
            self._feedback.forget(key)
            return None
        assert revision.target is not None
        pause, why = await self._feedback.pause(key, composition, revision.target, situation.inputs)
        if not pause:
            return None
        self.withdraw(key)
        self._engine.events.emit(COMPOSITION, composition.metadata, "FeedbackLoop", why)
        return Dispatch(requeue_after(pause, "its output keeps changing its input"), why)

    def _group(self, key: Key, composition: Composition, target: Synthesizer, reason: Reason) -> str:
        """Retries of failures count apart, so that the tenants that a Synthesizer hangs for make room too."""
        run, flight = self._runs.setdefault(key, _Run()), composition.status.in_flight_synthesis
        failed = flight is not None and not was_interrupted(flight)
        run.failing = reason is Reason.RETRY and (failed or run.failing)
        return f"{target.metadata.name}/retries" if run.failing else target.metadata.name

    def _forget(self, key: Key) -> None:
        self.withdraw(key)
        self._feedback.forget(key)
        self._stalled.discard(key)
        self._runs.pop(key, None)

    def _step_aside(self, key: Key) -> None:
        """A permit or a slot that is granted now would lie idle until the reconcile ends."""
        if key in self._queued:
            self.withdraw(key)
            self._stalled.add(key)
            self._engine.workqueue.enqueue(key)

    def _preempt(self, key: Key) -> None:
        if run := self._runs.get(key):
            run.preempted = True
            if not self._permits.peers(key):  # Or a Synthesizer that is only slow might never finish.
                run.next_patience = 2 * run.patience
        self._engine.jobs.interrupt(key)
        if key in self._queued:
            self.withdraw(key)
            self._engine.workqueue.enqueue(key)

    def _cancel_orphaned(self, key: Key, composition: Composition) -> bool:
        """Cancel a synthesis that is in flight although nothing in this shard runs it."""
        synthesis = in_flight(composition)
        if synthesis is None or key in self._engine.jobs:
            return False
        self._permits.adopt(key, composition.spec.synthesizer.name)
        situation = Situation(inputs=composition.status.input_revisions)
        self._start(key, composition, SynthesisRun(self._context, key, composition, synthesis, situation))
        return True

    async def _dispatch(
        self,
        key: Key,
        composition: Composition,
        revision: TargetRevision,
        situation: Situation,
        reason: Reason,
    ) -> None:
        live, target = revision.live, revision.target
        assert live is not None and target is not None
        last = self._runs.setdefault(key, _Run())
        last.preempted = False
        if (reason.deferred or revision.moves) and not await self._is_latest(live):
            return  # The event that the cache lacks will enqueue the key.
        meta, now, start = composition.metadata, self._timing.now(), monotonic()
        synthesis = new_synthesis(composition, target, situation.inputs, reason, str(uuid4()), now)
        if revision.moves or revision.joins:  # What failed before was another version.
            synthesis = replace(synthesis, deferred=synthesis.deferred and not revision.moves, attempts=1)
        status = replace(composition.status, in_flight_synthesis=synthesis)
        dispatched, writer = None, self._context.status
        may_be_quick = self._timing.quick and ends_with_shard(self._context.options.runners, target.spec)
        # No other conditional write comes before a first output, to fail if the composition is gone.
        may_be_stale = not (composition.status.current_synthesis or self._context.changed_since_gain(meta))
        if may_be_quick and not may_be_stale and not needs_record(composition, revision, reason):
            # No program starts on a shard that could not have recorded it.
            await self._engine.client.pass_gate(COMPOSITION, meta.namespace, meta.name)
            dispatched = writer.postpone(composition, status, situation)
        try:
            dispatched = dispatched or await writer.write(meta, status, situation, timeout=DISPATCH_SECONDS)
        except BaseException as error:
            if not isinstance(error, KubeError) or error.may_have_landed:
                self._start(
                    key, composition, SynthesisRun(self._context, key, composition, synthesis, situation)
                )
            raise
        self._start(
            key, composition, SynthesisRun(self._context, key, dispatched, synthesis, situation, target)
        )
        self._feedback.dispatched(key)
        self._supervise(key, last)
        metrics.SYNTHESES.inc()
        metrics.SCHEDULING_SECONDS.observe(monotonic() - start)

    def _start(self, key: Key, composition: Composition, run: SynthesisRun) -> None:
        if key not in self._engine.jobs:
            self._engine.start(key, run, partition_on(composition.metadata))

    def _supervise(self, key: Key, last: _Run) -> None:
        run = self._runs[key] = _Run(last.next_patience, may_finish=last.overtaken, failing=last.failing)
        if running := self._engine.jobs.running.get(key):
            loop = asyncio.get_running_loop()
            timer = loop.call_later(
                run.patience * self._timing.overdue, self._permits.overdue, key, context=Variables()
            )
            running.task.add_done_callback(lambda _: timer.cancel())
            if last.preempted:  # While it was being dispatched.
                running.job.interrupt()

    async def _is_latest(self, target: Synthesizer) -> bool:
        """A rollout must not go on with a version that its author has already replaced."""
        found = await self._engine.client.find(SYNTHESIZER, "", target.metadata.name, metadata_only=True)
        known = (target.metadata.uid, target.metadata.generation)
        return found is not None and (found["metadata"]["uid"], found["metadata"]["generation"]) == known
