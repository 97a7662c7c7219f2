"""Starts the syntheses that are due, under the fleet-wide limit and the rollout cooldown."""

from datetime import UTC, datetime
from time import monotonic
from uuid import uuid4

from msgspec.structs import replace

from fleet.compositions import metrics
from fleet.compositions.api import SYNTHESIZER, Composition, Synthesizer
from fleet.compositions.context import Context
from fleet.compositions.rollouts.course import Course
from fleet.compositions.rollouts.gate import Gate
from fleet.compositions.status import Situation, describe
from fleet.compositions.synthesis.flight import Flight
from fleet.compositions.synthesis.scheduling import (
    Reason,
    in_flight,
    new_flight,
    retry_at,
    rollout_order,
)
from fleet.compositions.tallies import ROLLOUT
from fleet.engine.partitions import Key, partition_on
from fleet.kube.errors import KubeError

DISPATCH_SECONDS = 2
"""The server drops a dispatch that it has not stored by then, so a dead shard's cannot land later."""


class Dispatcher:
    def __init__(self, context: Context, gate: Gate) -> None:
        self._context = context
        self._gate = gate
        self._engine = context.engine
        self._permits = context.permits
        self._pace = context.engine.desk.pace(ROLLOUT)

    def observe(self, key: Key, old: Composition | None, new: Composition | None) -> None:
        """Count what a predecessor left in flight, before its partition is reported as synced."""
        if new is None:
            self.stand_down(key)
            return
        status = new.status
        for synthesis in (status.in_flight_synthesis, status.current_synthesis, status.previous_synthesis):
            if synthesis and synthesis.deferred and synthesis.initialized:
                self._pace.observe(synthesis.initialized.timestamp())
        if old is None or old.metadata.uid != new.metadata.uid:
            self._recall(key, new)

    def stand_down(self, key: Key) -> None:
        """Give up every wait. A permit that is in use stays with its flight."""
        self._pace.release(key)
        self._permits.withdraw(key)

    def wind_up(self, key: Key, composition: Composition) -> bool:
        """End the synthesis in flight. True until that is done; the key is woken then."""
        self._engine.jobs.interrupt(key)
        return key in self._engine.jobs or self._recall(key, composition)

    async def consider(
        self, key: Key, composition: Composition, course: Course, situation: Situation
    ) -> bool:
        """Dispatch a synthesis if one is due and may start. True while it waits for nothing but a permit."""
        now, target = datetime.now(UTC), course.target
        reason = self._gate.reason(key, composition, course, situation, now)
        if key in self._engine.jobs or self._recall(key, composition):
            if reason is not None and (course.urgent or not reason.deferred) and in_flight(composition):
                self._engine.jobs.interrupt(key)
            return False
        if target is None or reason is None:
            self.stand_down(key)
            if target and situation.allows_synthesis and (due := retry_at(composition)) and due > now:
                self._engine.workers.wake_after(key, (due - now).total_seconds())
            return False
        if course.moves or not reason.deferred:
            self._pace.release(key)
        elif not self._pace.request(key, rollout_order(reason, composition, target)):
            self._permits.withdraw(key)
            return False
        if not self._permits.acquire(key, Reason.FORCED if course.urgent else reason):
            return True
        try:
            await self._dispatch(key, composition, course, situation, reason)
        finally:
            self._pace.release(key)
            if key not in self._engine.jobs:
                self._permits.release(key)
        return False

    def _recall(self, key: Key, composition: Composition) -> bool:
        """Cancel a synthesis that is in flight although nothing in this shard runs it."""
        synthesis = in_flight(composition)
        if synthesis is None or key in self._engine.jobs:
            return False
        self._permits.adopt(key)
        situation = Situation(inputs=composition.status.input_revisions)
        self._start(key, composition, Flight(self._context, key, composition, synthesis, situation))
        return True

    async def _dispatch(
        self, key: Key, composition: Composition, course: Course, situation: Situation, reason: Reason
    ) -> None:
        live, target = course.live, course.target
        assert live is not None and target is not None
        if (reason.deferred or course.moves) and not await self._is_latest(live):
            return  # The event that the cache lacks will wake the key.
        meta, now, start = composition.metadata, datetime.now(UTC), monotonic()
        synthesis = new_flight(composition, target, situation.inputs, reason, str(uuid4()), now)
        if course.moves:  # It took no slot, and what failed before was another version.
            synthesis = replace(synthesis, deferred=False, attempts=1)
        status = describe(meta, replace(composition.status, in_flight_synthesis=synthesis), situation, now)
        try:
            dispatched = await self._context.compositions.write_status(meta, status, timeout=DISPATCH_SECONDS)
        except BaseException as error:
            if not isinstance(error, KubeError) or error.may_have_landed:
                self._start(key, composition, Flight(self._context, key, composition, synthesis, situation))
            raise
        self._start(key, composition, Flight(self._context, key, dispatched, synthesis, situation, target))
        metrics.SYNTHESES.inc()
        metrics.SCHEDULING_SECONDS.observe(monotonic() - start)

    def _start(self, key: Key, composition: Composition, flight: Flight) -> None:
        if key not in self._engine.jobs:
            self._engine.start(key, flight, partition_on(composition.metadata))

    async def _is_latest(self, target: Synthesizer) -> bool:
        """A rollout must not go on with a version that its author has already replaced."""
        found = await self._engine.client.find(SYNTHESIZER, "", target.metadata.name, metadata_only=True)
        known = (target.metadata.uid, target.metadata.generation)
        return found is not None and (found["metadata"]["uid"], found["metadata"]["generation"]) == known
