"""Keeps a shard's counts of all rollouts in step with its compositions and its partitions."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

from fleet.compositions import tallies
from fleet.compositions.api import COMPOSITION, Composition
from fleet.compositions.context import Context
from fleet.compositions.rollouts.count import encode_report
from fleet.compositions.rollouts.freezes import Freezes
from fleet.compositions.rollouts.members import MemberState, as_observed, member_state, renumbered
from fleet.compositions.rollouts.predecessors import Predecessors
from fleet.compositions.rollouts.record import Rollout, StoredRollout
from fleet.compositions.rollouts.rings import Labels
from fleet.compositions.rollouts.set_members import seen_by, synthesizers_of
from fleet.compositions.rollouts.settings import is_paced, settings_of
from fleet.compositions.rollouts.wave_counter import WaveCounter
from fleet.compositions.status.health import Observed, has_been_healthy
from fleet.engine.index import Index
from fleet.engine.partitions import Key, partition_on
from fleet.engine.reconcile import Priority

MOVE_POLL_SECONDS = 0.2


class WaveCounters:
    def __init__(
        self,
        context: Context,
        users: Index[str, Key],
        freezes: Freezes,
        predecessors: Predecessors,
        stored: Callable[[str], StoredRollout | None],
    ) -> None:
        self.observed: dict[str, dict[Key, Observed]] = {}
        """For each rollout that is under way, the health that each composition's last reconcile saw."""
        self._context = context
        self._engine = context.engine
        self._users = users
        self._freezes = freezes
        self._predecessors = predecessors
        self._stored = stored
        self._counters: dict[str, WaveCounter] = {}
        self._changed = asyncio.Event()

    def recount(self, name: str) -> None:
        """Drop the count of this synthesizer's rollout, and make another if that is still under way."""
        stored, live = self._stored(name), self._context.synthesizers.get("", name)
        rollout = stored.of(live) if stored and live else None
        self._counters.pop(name, None)
        self._changed.set()
        if rollout and rollout.candidate:
            self.observed.setdefault(name, {})
        else:
            self.observed.pop(name, None)

    def observe(self, key: Key, old: Composition | None, new: Composition | None) -> None:
        after = synthesizers_of(new)
        for before in set(synthesizers_of(old)).difference(after):
            self.observed.get(before, {}).pop(key, None)
            if counter := self._counter(before):
                counter.remove(key)
                self._changed.set()
        if new:
            for name in after:
                self._count(name, key, new)

    def refresh(self, key: Key) -> None:
        if key.kind == COMPOSITION.kind and (
            composition := self._context.compositions.cache.get(key.namespace, key.name)
        ):
            for name in synthesizers_of(composition):
                self._count(name, key, composition)

    def labels_of(self, composition: Composition, rollout: Rollout | None) -> Labels:
        """They are looked up only for a rollout with rings, and not for a member that is yet to be made."""
        meta = composition.metadata
        key = Key(COMPOSITION.kind, meta.namespace, meta.name)
        return self._context.targets.labels_of(key, meta) if rollout and rollout.rings and meta.name else None

    async def run(self) -> None:
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(MOVE_POLL_SECONDS if self._counters else None):
                    await self._changed.wait()
            self._changed.clear()
            uncounted = [name for name in self.observed if not self._counter(name)]
            for name in uncounted:
                self._open(name)
            self._publish(at_once=bool(uncounted))

    def _publish(self, *, at_once: bool) -> None:
        """Hurry only news that can move a rollout. The rest waits for the shard's next heartbeat."""
        tally = self._engine.tally(tallies.WAVE_COUNTS)
        knows_labels = self._context.targets.knows_labels
        complete = (c for c in self._counters.values() if knows_labels or not c.needs_labels)
        reports = {encode_report(report): report for report in (counter.report() for counter in complete)}
        news = [report.examples.keys() for text, report in reports.items() if text not in tally]
        tally.clear()
        tally.update(reports.keys())
        waiting = {MemberState.PENDING, MemberState.QUEUED, MemberState.UNCHECKED}
        if at_once or any(MemberState.FAILED in states or not waiting & states for states in news):
            self._engine.limiter.on_change()

    def _open(self, name: str) -> None:
        if not ((stored := self._stored(name)) and stored.rollout):
            return
        self._counters[name] = WaveCounter(stored, stored.rollout, self._engine.active)
        for key in self._users[name]:
            composition = self._context.compositions.cache.get(key.namespace, key.name)
            if composition and self._count(name, key, composition) is MemberState.UNCHECKED:
                self._engine.workqueue.enqueue(key, Priority.RESYNC)

    def _counter(self, name: str) -> WaveCounter | None:
        """A partition stops being active before its compositions leave the cache."""
        counter = self._counters.get(name)
        if counter and counter.held is not self._engine.active:
            self.recount(name)
            return None
        return counter

    def _count(self, name: str, key: Key, composition: Composition) -> MemberState | None:
        counter, live = self._counter(name), self._context.synthesizers.get("", name)
        if not (counter and live) or partition_on(composition.metadata) not in counter.held:
            return None
        current, paused = composition.status.current_synthesis, self._engine.pauses.of(key)
        composition = renumbered(
            self._predecessors.attributed(seen_by(name, composition)), live, counter.rollout
        )
        held = bool(paused or self._freezes.of(key.namespace, name))
        state = member_state(counter.rollout, composition, held=held, paced=is_paced(live))
        labels = self.labels_of(composition, counter.rollout)
        if state is MemberState.HEALTHY:  # A paused one is not reconciled, so nobody would look.
            state = MemberState.HELD if paused else as_observed(current, self.observed[name].get(key))
        relapsed = state is MemberState.FAILED and not composition.status.in_flight_synthesis
        relapsed = relapsed and has_been_healthy(current) and settings_of(live.metadata.annotations).soak > 0
        if counter.count(key, composition, state, labels, relapsed=relapsed):
            self._changed.set()
        return state
