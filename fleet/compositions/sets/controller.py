"""Pins each set, sums its members into its status, and tells whether too many of them leave at once."""

import asyncio
from collections import Counter, defaultdict, deque
from collections.abc import Mapping
from contextlib import suppress
from time import monotonic
from typing import Final

import msgspec

from fleet.compositions import tallies
from fleet.compositions.api import COMPOSITION, SYNTHESIZER, Synthesizer
from fleet.compositions.context import Context
from fleet.compositions.pinning.controller import PinningController
from fleet.compositions.pinning.pinned import pinned_in
from fleet.compositions.pinning.synthesizer import NameTaken, check_size, keep_synthesizer
from fleet.compositions.set_member import LEAVING, SET, SYNTHESIZER_PREFIX, Leaving, stamp_on
from fleet.compositions.sets import counts
from fleet.compositions.sets.api import COMPOSITION_SET, CompositionSet, SetSpec, SetStatus
from fleet.compositions.sets.counts import Problem
from fleet.compositions.sets.template import compiled, synthesizer_spec
from fleet.engine.informer import Informer, Source, typed
from fleet.engine.ratelimiter import Backoff, RateLimiter
from fleet.engine.reconcile import DONE, Result, done, requeue_after
from fleet.engine.tasks import fan_out
from fleet.errors import UserError
from fleet.kube.errors import Conflict, Forbidden, Invalid, NotFound
from fleet.kube.meta import Meta, Partial

FINALIZER: Final = "fleet.reconciler/prune"
_POLL_SECONDS: Final = 0.25
"""While there are sets. It is a look at the tallies, and no request."""
_RECENT_SECONDS: Final = 600
"""Removals count together for so long, so that a slow mistake is held too."""
_STATUS: Final = Backoff(1, 30, reset_after=30)


class SetController(PinningController[CompositionSet]):
    kind, record = COMPOSITION_SET, CompositionSet

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._timing = context.options.timing
        self._writes: RateLimiter[str] = RateLimiter(_STATUS)
        self._written: dict[str, tuple[str, SetStatus]] = {}
        self._leaving: defaultdict[str, dict[tuple[str, str], Meta]] = defaultdict(dict)
        self._pending_since: dict[str, float] = {}
        self._allowed: defaultdict[str, deque[float]] = defaultdict(deque)
        self._has_sets = asyncio.Event()
        self._informer: Informer[Partial]

    async def beside(self) -> None:
        self._has_sets.clear()
        if self._cache.is_empty:
            await self._has_sets.wait()
        options, seen = self._context.options, set[tuple[int, str, int]]()
        labels = ",".join(filter(None, (LEAVING, options.composition_label_selector)))
        self._informer = Informer(
            self._client,
            COMPOSITION,
            typed(Partial),
            self._observe,
            namespace=options.composition_namespace,
            labels=labels,
            metadata_only=True,
        )
        self._leaving.clear()
        async with asyncio.TaskGroup() as group:
            group.create_task(self._informer.run())
            while True:
                await asyncio.sleep(_POLL_SECONDS)
                figures = {(n, *each) for n, tally in enumerate(self._tallies()) for each in tally.items()}
                for name in {label.partition("/")[0] for _, label, _ in figures ^ seen}:
                    self.enqueue(name)
                seen = figures

    async def reconcile(self, name: str, obj: CompositionSet | None) -> Result:
        if obj is None:
            return await self._retire(name)
        self._has_sets.set()
        meta, prunes = obj.metadata, FINALIZER in obj.metadata.finalizers
        if prunes != obj.spec.prune and (prunes or not meta.deleting):
            return await self._set_finalizer(meta, obj.spec.prune)
        if meta.deleting and not prunes:
            return await self._retire(name, meta)
        live, problem = await self._pin(obj)
        found = (
            (counts.counts_of(name, live, tally) for tally in self._tallies()) if live else [Counter[str]()]
        )
        if (counted := next((each for each in found if each is not None), None)) is None:
            return done("waits for the counts of all shards")
        if meta.deleting and not (
            counted["leaving"] or counts.members_in(counted) or await self._has_members(name)
        ):
            return await self._set_finalizer(meta, False)
        result = (
            requeue_after(30, "its Synthesizer was refused")
            if problem and problem.reason == "Refused"
            else DONE
        )
        result |= await self._brake(name, counts.members_in(counted))
        return result | await self._report(
            obj, counts.status_of(meta, obj.status, live, counted, problem, self._timing.now())
        )

    def _tallies(self) -> tuple[Mapping[str, int], ...]:
        """A shard that holds every partition needs no coordinator for this."""
        engine = self._context.engine
        return engine.tally(tallies.SETS), engine.limiter.totals.get(tallies.SETS, {})

    async def _pin(self, obj: CompositionSet) -> tuple[Synthesizer | None, Problem | None]:
        meta, problem = obj.metadata, None
        wanted = SetSpec() if meta.deleting else obj.spec  # That selects nothing.
        spec = synthesizer_spec(meta.name, wanted)
        try:
            check_size(spec)
            compiled(spec.command)
        except UserError as error:
            problem = Problem("InvalidSpec", str(error))
        name, cache = SYNTHESIZER_PREFIX + meta.name, self._context.synthesizers
        try:
            live = await keep_synthesizer(
                self._client, cache, name, self.kind, meta, None if problem else spec
            )
        except NameTaken as error:
            return None, Problem("NameTaken", str(error))
        except (Forbidden, Invalid) as error:
            return None, Problem("Refused", f"its Synthesizer is refused: {str(error)[:500]}")
        if live and not problem and live.spec != spec:
            problem = Problem("Undone", "its rollout was undone; an edit starts another")
        return live, problem

    async def _brake(self, name: str, staying: int) -> Result:
        """A removal waits a while, so that those of one mistake are judged together."""
        leaving, now = self._leaving[name].values(), monotonic()
        pending = [meta for meta in leaving if meta.labels[LEAVING] == Leaving.PENDING]
        if not pending:
            self._pending_since.pop(name, None)
            return DONE
        if (left := self._pending_since.setdefault(name, now) + self._timing.set_removal - now) > 0:
            return requeue_after(left, "waits to see how many members leave")
        allowed = self._allowed[name]
        while allowed and allowed[0] < now - _RECENT_SECONDS:
            allowed.popleft()
        together = len(allowed) + sum(meta.labels[LEAVING] != Leaving.ALLOWED for meta in leaving)
        is_held = self._context.options.deletion_brake and counts.is_too_many(together, staying)

        async def mark(meta: Meta) -> None:
            labels = {LEAVING: Leaving.HELD if is_held else Leaving.ALLOWED}
            patch = {"metadata": {"resourceVersion": meta.resource_version, "labels": labels}}
            with suppress(Conflict, NotFound):  # Its event brings another turn.
                written = await self._client.patch(COMPOSITION, meta.namespace, meta.name, patch)
                self._informer.remember(written)
                allowed.extend([] if is_held else [now])

        await fan_out(mark, iter(pending), 8)
        del self._pending_since[name]
        return done(f"{'held' if is_held else 'allowed'} the removal of {len(pending)} members")

    async def _report(self, obj: CompositionSet, status: SetStatus) -> Result:
        """However many members change, the writes are few: each waits twice as long as the one before."""
        meta = obj.metadata
        if status == obj.status or (obj.status and self._written.get(meta.name) == (meta.uid, status)):
            return DONE  # Another Fleet, with another scope, may have written its own counts since.
        is_current = obj.status and obj.status.observed_generation == meta.generation
        if (
            is_current
            and status.conditions[0].reason != "Ready"
            and (left := self._writes.remaining(meta.name))
        ):
            return requeue_after(left, "has just written its status")
        await self.write_status(meta, status)
        self._written[meta.name] = meta.uid, status
        self._writes.when(meta.name, (meta.uid, meta.generation))
        return done("wrote its status")

    async def _has_members(self, name: str) -> bool:
        found = await self._client.items(COMPOSITION, labels=f"{SET}={name}", metadata_only=True)
        return any(stamp_on(msgspec.convert(each["metadata"], Meta)) for each in found)

    async def _set_finalizer(self, meta: Meta, wanted: bool) -> Result:
        finalizers = [each for each in meta.finalizers if each != FINALIZER] + [FINALIZER] * wanted
        patch = {"metadata": {"resourceVersion": meta.resource_version, "finalizers": finalizers}}
        await self._client.patch(self.kind, "", meta.name, patch)
        return done("changed its finalizer")

    async def _retire(self, name: str, going: Meta | None = None) -> Result:
        """Without its Synthesizer the shards leave the members alone, also after `--cascade=orphan`."""
        for memory in (self._written, self._pending_since, self._allowed):
            memory.pop(name, None)
        live = self._context.synthesizers.get("", SYNTHESIZER_PREFIX + name)
        if live and pinned_in(live).owner == f"{self.kind.kind}/{name}":
            with suppress(NotFound):
                if going or await self._client.find(self.kind, "", name, metadata_only=True) is None:
                    await self._client.delete(SYNTHESIZER, "", live.metadata.name, uid=live.metadata.uid)
        return DONE

    def _observe(self, old: Partial | None, new: Partial | None, source: Source) -> None:
        if old and (stamp := stamp_on(old.metadata)):
            self._leaving[stamp.set].pop((old.metadata.namespace, old.metadata.name), None)
        if new and (stamp := stamp_on(new.metadata)):
            self._leaving[stamp.set][new.metadata.namespace, new.metadata.name] = new.metadata
            self.enqueue(stamp.set)
