"""Moves each rollout on, by the counts of all shards. It runs once in the fleet."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from time import monotonic

from msgspec.structs import replace

from fleet.compositions import tallies
from fleet.compositions.api import SYNTHESIZER, Synthesizer
from fleet.compositions.rollouts.commands import undo
from fleet.compositions.rollouts.count import Count, count_of, decode_reports
from fleet.compositions.rollouts.freezes import Freezes
from fleet.compositions.rollouts.members import MemberState
from fleet.compositions.rollouts.messages import describe_rollout, event_for
from fleet.compositions.rollouts.record import Rollout, State, StoredRollout
from fleet.compositions.rollouts.settings import WaveSettings, is_gated, is_paced, settings_of
from fleet.compositions.rollouts.store import RolloutStore
from fleet.compositions.rollouts.wave_transitions import RolloutClock, advanced, edited, has_too_much_trouble
from fleet.engine.informer import Informer
from fleet.engine.manager import Engine
from fleet.engine.partitions import Key
from fleet.errors import UserError
from fleet.kube.errors import ApiError, Conflict, KubeError

POLL_SECONDS = 0.05
"""While a rollout is under way. It is a look at the tallies, and no request."""
RETRY_SECONDS = 1
FAILING_SECONDS = 15
"""A resource that needs another of the same output can be refused at first."""


@dataclass
class _Memory:
    """What is remembered of one synthesizer. To lose it only delays a halt, or repeats an Event."""

    counts_from: datetime = field(default_factory=lambda: datetime.now(UTC))
    told: Rollout | None = None
    problem: str = ""
    count: Count | None = None
    failing_since: float | None = None
    retry_at: float = 0
    shown: list[tuple[str, str]] = field(default_factory=list)


class RolloutController:
    def __init__(
        self, engine: Engine, synthesizers: Informer[Synthesizer], store: RolloutStore, freezes: Freezes
    ) -> None:
        self._engine = engine
        self._synthesizers = synthesizers
        self._store = store
        self._freezes = freezes
        self._memories: dict[str, _Memory] = {}
        self._queue: set[str] = set()
        self._enqueued = asyncio.Event()

    def enqueue(self, name: str) -> None:
        self._queue.add(name)
        self._enqueued.set()

    async def run(self) -> None:
        self._queue |= {each.metadata.name for each in self._synthesizers} | self._store.records.keys()
        try:
            while True:
                self._enqueued.clear()
                for name in list(self._queue):
                    self._queue.discard(name)
                    if await self._attempt(name):
                        self._queue.add(name)
                with suppress(TimeoutError):
                    async with asyncio.timeout(POLL_SECONDS if self._queue else None):
                        await self._enqueued.wait()
        finally:
            while self._memories:
                self._hide(self._memories.popitem()[1])

    async def _attempt(self, name: str) -> bool:
        """Whether it needs another look even if no object changes."""
        memory, live = self._memories.setdefault(name, _Memory()), self._synthesizers.get("", name)
        if monotonic() < memory.retry_at:
            return True
        try:
            return await self._reconcile(name, live, memory)
        except Conflict:
            return True  # The cache is behind.
        except KubeError as error:
            memory.retry_at = monotonic() + RETRY_SECONDS
            if live and isinstance(error, ApiError):
                message = f"its rollout cannot be recorded, and so waits: {error}"
                self._engine.events.emit(SYNTHESIZER, live.metadata, "RolloutWaiting", message)
            return True

    async def _reconcile(self, name: str, live: Synthesizer | None, memory: _Memory) -> bool:
        stored = self._store.records.get(name)
        if live is None or not is_gated(live) or (stored is None and is_paced(live)):
            discarded = stored is None or await self._store.discard(stored)
            self._hide(self._memories.pop(name))
            return not discarded
        settings = settings_of(live.metadata.annotations)
        rollout = stored and stored.of(live)
        self._tell(live, stored, memory, settings)
        if stored and stored.problem:
            self._show(name, memory, State.WAITING, stored.problem, None)
            return False
        if stored is None or rollout is None:
            await self._store.begin(live, self._store.first_state(live))
            return True
        following = edited(rollout, live)
        if following == rollout and rollout.candidate:
            count = self._count(stored)
            memory.count = count or memory.count
            if count and rollout.candidate.generation == live.metadata.generation:
                following = advanced(rollout, settings, count, self._moment(name, memory, settings, count))
        else:
            memory.count = memory.failing_since = None
        self._show(name, memory, rollout.state, describe_rollout(rollout, settings), rollout)
        if following != rollout:
            await self._store.write(stored._replace(rollout=following))
        elif settings.undoes and _is_to_be_undone(rollout, memory.count) and not self._is_paused(name):
            await self._undo(live, rollout, memory)
        return following.candidate is not None

    async def _undo(self, live: Synthesizer, rollout: Rollout, memory: _Memory) -> None:
        meta, engine = live.metadata, self._engine
        memory.retry_at = monotonic() + RETRY_SECONDS / 5  # Until the caches show it.
        with suppress(UserError):
            await undo(engine.client, engine.namespace, meta.name, generation=meta.generation)
            message = f"generation {meta.generation} undoes itself: {rollout.halt}"
            engine.events.emit(SYNTHESIZER, meta, "RolloutUndone", message)

    def _is_paused(self, name: str) -> bool:
        pauses = self._engine.pauses
        return bool(pauses.everything or pauses.is_paused(Key(SYNTHESIZER.kind, "", name)))

    def _count(self, stored: StoredRollout) -> Count | None:
        """A shard that holds every partition needs no coordinator for this."""
        own, fleet = self._engine.tally(tallies.WAVE_COUNTS), self._engine.limiter.totals
        return count_of(stored, decode_reports(own)) or count_of(
            stored, decode_reports(fleet.get(tallies.WAVE_COUNTS, {}))
        )

    def _moment(self, name: str, memory: _Memory, settings: WaveSettings, count: Count) -> RolloutClock:
        now = datetime.now(UTC)
        troubled = has_too_much_trouble(settings, count) and not (memory.told and memory.told.halt)
        memory.failing_since = (memory.failing_since or monotonic()) if troubled else None
        if count.of(MemberState.QUEUED):
            memory.counts_from = now
        freeze, paused = self._freezes.of("", name), self._is_paused(name)
        return RolloutClock(
            now=now,
            counts_from=memory.counts_from,
            freeze=freeze.message if freeze else "its compositions are paused" if paused else "",
            failing_lasts=troubled and monotonic() >= (memory.failing_since or 0) + FAILING_SECONDS,
        )

    def _tell(
        self, live: Synthesizer, stored: StoredRollout | None, memory: _Memory, settings: WaveSettings
    ) -> None:
        """From what is stored, so that a pause by the command line is told too."""
        rollout, problem = stored and stored.of(live), settings.problem or (stored.problem if stored else "")
        # Events are limited for each generation, and one generation has many waves.
        meta = replace(live.metadata, generation=hash((live.metadata.resource_version, stored and stored[1])))
        if problem and problem != memory.problem:
            self._engine.events.emit(SYNTHESIZER, meta, "InvalidRollout", f"its changes are held: {problem}")
        if rollout and (event := event_for(memory.told, rollout)):
            message = describe_rollout(rollout, settings)
            self._engine.events.emit(SYNTHESIZER, meta, event.reason, message, warning=event.warning)
        memory.told, memory.problem = rollout, problem

    def _show(self, name: str, memory: _Memory, state: State, message: str, rollout: Rollout | None) -> None:
        figures = {(tallies.WAVE_STATE, f"{name}/{state}"): 1, (tallies.WAVE_STORIES, f"{name}/{message}"): 1}
        if rollout and rollout.candidate:
            figures[tallies.WAVE, name] = rollout.wave
            if count := memory.count:
                counts = [*count.inside.items(), (tallies.OUTSIDE, count.outside.total())]
                figures |= {(tallies.WAVE_MEMBERS, f"{name}/{each}"): n for each, n in counts}
        self._hide(memory)
        for (tally, label), value in figures.items():
            self._engine.tally(tally)[label] = value
        memory.shown = list(figures)

    def _hide(self, memory: _Memory) -> None:
        for tally, label in memory.shown:
            del self._engine.tally(tally)[label]


def _is_to_be_undone(rollout: Rollout, count: Count | None) -> bool:
    """A halt that only waits for the approval of a removal is no failure yet."""
    if not (rollout.halt and rollout.last_good and count) or rollout.input or rollout.paused:
        return False
    failed = count.of(MemberState.FAILED, MemberState.FAILING)
    return bool(failed or not count.of(MemberState.BRAKED))
