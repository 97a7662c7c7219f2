"""One pass over a composition's resources: reconciles those that need it, group by group."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace as changed
from functools import cached_property
from itertools import islice
from math import inf
from time import monotonic

from msgspec.structs import replace

from fleet.compositions import metrics
from fleet.compositions.api import COMPOSITION, Composition, ResourceState
from fleet.compositions.apply import plan
from fleet.compositions.apply.errors import ErrorRecorder, is_quiet, is_unserved
from fleet.compositions.apply.health_checks import MISSING
from fleet.compositions.apply.hooks import Hooks, PendingHook
from fleet.compositions.apply.plan import Entry, Slot, Stage
from fleet.compositions.apply.resource_reconciler import Outcome, ResourceReconciler
from fleet.compositions.apply.resource_remover import ResourceRemover
from fleet.compositions.apply.resource_timers import (
    ResourceProgress,
    after_failure,
    after_pause,
    after_success,
)
from fleet.compositions.directives.annotations import Handling, resolve
from fleet.compositions.errors import DirectiveError
from fleet.compositions.slices.history import Past
from fleet.compositions.slices.job_outcomes import annotation, runs_in
from fleet.compositions.slices.model import Slice
from fleet.engine.apply.applier import Refused
from fleet.engine.apply.removal import RemovalState
from fleet.engine.health import HEALTHY, Health, Verdict
from fleet.engine.pause import Paused
from fleet.engine.reconcile import Result, requeue_after
from fleet.engine.tasks import fan_out
from fleet.kube.errors import ApiError, KubeError
from fleet.kube.kinds import Obj

SMALL_PASS = 16
"""A pass may run into overtime until it has reconciled so many resources."""
WIDTH = 6
SCANS_PER_TURN, RECONCILES_PER_TURN = 500, 50
"""So much is done between two turns of the event loop. A resource that needs no request does not yield."""


class StagedApply:
    def __init__(
        self,
        reconciler: ResourceReconciler,
        composition: Composition,
        slices: Sequence[Slice],
        all_progress: dict[Slot, ResourceProgress],
    ) -> None:
        self._reconciler = reconciler
        self._context = reconciler.context
        self._timing = reconciler.context.options.timing
        self._composition = composition
        self._slices = list(slices)
        self._progress = all_progress
        self._health = reconciler.health
        self._key = reconciler.owner.claimant.key
        self._count = 0
        self._next = inf
        self._hook: PendingHook | None = None
        self._has_begun = True
        self.entries = plan.entries_of(slices, self._context.identifier(composition.metadata))
        plan.link(self.entries)
        self._tombstones = [entry for entry in self.entries if entry.resource.deleted]
        for entry in self.entries:
            if progress := self._progress.get(entry.slot):
                entry.state, entry.run = progress.state, progress.run or entry.run
            elif composition.metadata.deleting:
                deleted = entry.resource.deleted and entry.state.deleted
                entry.state = replace(entry.state, deleted=deleted, reconciliation_error="")
        # Each pass scans all entries, so a very large composition gets longer passes and not more of them.
        self._deadline = monotonic() + self._timing.apply_pass * max(1, len(self.entries) / 1000)

    @cached_property
    def _errors(self) -> ErrorRecorder:
        return ErrorRecorder(self._context, self._composition, self.entries)

    @property
    def error(self) -> str:
        if self._hook and (
            self._hook.is_error or (self._hook.has_failed and self._composition.metadata.deleting)
        ):
            return f"{self._hook.entry}: {self._hook.why}"
        failed = next((entry for entry in self.entries if entry.state.reconciliation_error), None)
        return f"{failed}: {failed.state.reconciliation_error}" if failed else ""

    @property
    def result(self) -> Result:
        did = f"reconciled {self._count} of {len(self.entries)} resources"
        waits = "".join(f", and waits for {entry}" for entry, _ in islice(self._awaited(), 1))
        return requeue_after(self._next - monotonic(), did + waits)

    @property
    def states(self) -> list[ResourceState]:
        """A removal that is put off does not keep the synthesis from being reconciled and ready."""
        put_off = self.put_off
        hooks = [ResourceState(reconciled=self._has_begun)] if self._hook else []
        return [entry.state for entry in self.entries if entry not in put_off] + hooks

    @property
    def blind(self) -> bool:
        return any(
            progress.blind and progress.state.reconciliation_error for progress in self._progress.values()
        )

    @property
    def waiting(self) -> str:
        """The first resource that has no error but is not ready, or not gone, and why."""
        return next((f"{entry}: {why}" for entry, why in self._awaited()), "")

    @property
    def health(self) -> Verdict:
        """That of the first of its worst resources, which the reason names. It is not redacted."""
        if self._hook and self._hook.has_failed:
            return Verdict(Health.DEGRADED, f"{self._hook.entry}: {self._hook.why}")
        if not self._has_begun or (worst := self._health.worst(self.entries)) is None:
            return HEALTHY
        return worst[1]._replace(reason=f"{worst[0]}: {worst[1].reason}")

    @property
    def is_complete(self) -> bool:
        """False if the time ran out, or a resource could not be looked at, so that `health` may be wrong."""
        all_progress = self._progress.values()
        unseen = (
            progress.blind or (progress.failures and not progress.state.reconciliation_error)
            for progress in all_progress
        )
        return self._next != 0 and not any(unseen)

    async def redacted(self, health: Verdict) -> Verdict:
        resource, colon, reason = health.reason.partition(": ")
        return health._replace(reason=resource + colon + await self._errors.redact_reason(reason))

    @property
    def put_off(self) -> dict[Entry, RemovalState]:
        """The removals that wait, or are held."""
        all_progress = ((entry, self._progress.get(entry.slot)) for entry in self._tombstones)
        return {entry: progress.put_off for entry, progress in all_progress if progress and progress.put_off}

    @property
    def has_seen_tombstones(self) -> bool:
        """False if the time ran out first, so that `put_off` may lack some."""
        return all(entry.state.deleted or entry.slot in self._progress for entry in self._tombstones)

    async def apply(self, *, approved: bool = False) -> None:
        """`approved` lets every tombstone go."""
        if not await self._run_hooks(after_resources=False):
            return
        stages = plan.applying(self.entries)
        open_group = plan.open_group(stages)

        async def reconcile(entry: Entry) -> None:
            progress = self._progress.get(entry.slot)
            fresh, first = (
                bool(progress and progress.due <= monotonic()),
                progress is None or progress.failures > 0,
            )
            await self._reconcile(entry, self._reconciler.apply(entry, fresh=fresh, first=first))

        for stage, blocker in plan.walk(stages, lambda entry: entry.state.ready):
            if blocker:
                break
            waiting = await _filter(
                stage.entries,
                lambda e: not (e.resource.deleted or plan.is_superseded(e, open_group)) and self._is_due(e),
            )
            while (now := [e for e in waiting if e.is_unblocked]) and not self._is_out_of_time():
                if any(earlier.successor is entry for entry in now for earlier in entry.after):
                    await self._save()  # Or a restart would run the earlier item again, after the later one.
                await self._fan_out(reconcile, now)
                done = set(now)
                waiting = [entry for entry in waiting if entry not in done]
        await self._check_health_only(plan.open_group(stages))
        if self._tombstones:
            self._mark_removable(plan.open_group(stages), approved)
            await self._remove(self._tombstones, ResourceRemover(self._reconciler, self.entries))
        await self._save()
        await self._prune()
        if plan.open_group(stages) is None:
            await self._run_hooks(after_resources=True)

    async def delete(self, *, leave: bool) -> bool:
        """Whether all is gone. Progress is not stored: a new owner proves each absence again."""
        if not (leave or await self._run_hooks(after_resources=False)):
            return False
        remover = ResourceRemover(self._reconciler, self.entries, leave=leave)
        stages = [Stage(self.entries, [])] if leave else plan.deleting(self.entries)
        for stage, blocker in plan.walk(stages, lambda entry: entry.state.deleted):
            if blocker:
                break
            await self._remove(stage.entries, remover)
        are_gone = all(entry.state.deleted for entry in self.entries)
        return are_gone and (leave or await self._run_hooks(after_resources=True))

    async def _run_hooks(self, *, after_resources: bool) -> bool:
        """Whether they are over."""
        if any(entry.resource.directives.hook for entry in self.entries):
            hooks = Hooks(self._reconciler, self._composition, self._slices, self.entries, self._errors)
            self._hook = await hooks.run(after_resources=after_resources)
        if self._hook:
            self._has_begun, self._next = after_resources, min(self._next, monotonic() + self._hook.after)
        return self._hook is None

    async def _remove(self, entries: Sequence[Entry], remover: ResourceRemover) -> None:
        due = await _filter(entries, self._is_due)
        await self._fan_out(lambda entry: self._reconcile(entry, remover.remove(entry)), due)

    def _awaited(self) -> Iterator[tuple[Entry, str]]:
        if self._hook:
            yield self._hook.entry, self._hook.why
        for entry in self.entries if self._progress else ():
            if (progress := self._progress.get(entry.slot)) and progress.waiting:
                yield entry, progress.waiting

    def _mark_removable(self, open_group: int | None, approved: bool) -> None:
        """Tell each tombstone whether it may go. Without a deadline, it waits only for its group."""
        waits = self._context.options.removal_deadline
        ready = self.is_complete and plan.is_replacement_ready(self.entries, self._health.is_healthy)
        for entry in self._tombstones:
            entry.replaced = approved or (ready if waits else open_group is None or entry.group <= open_group)
            entry.past |= Past.APPROVED if approved else Past.NOTHING
            progress = self._progress.get(entry.slot)
            if progress and progress.put_off is RemovalState.WAITING and entry.replaced:
                del self._progress[entry.slot]

    def _is_due(self, entry: Entry) -> bool:
        removing = entry.resource.deleted or self._composition.metadata.deleting
        if removing and entry.state.deleted:
            return False
        if progress := self._progress.get(entry.slot):
            due = progress.next_due(self._reconciler.cached_version(entry))
            if due > monotonic():
                self._next = min(self._next, due)
                return False
            return True
        return removing or not self._is_settled(entry)

    def _is_settled(self, entry: Entry) -> bool:
        """Whether the cache alone shows that there is nothing to do, now or at any set time."""
        resource, state = entry.resource, entry.state
        if not state.ready or state.reconciliation_error or resource.directives.overrides or resource.patch:
            return False
        if not self._health.is_healthy(entry):
            return False
        try:
            handling = resolve(resource.directives.settings, self._composition.metadata.annotations)
        except DirectiveError:
            return False
        plain = handling == Handling(orphan=handling.orphan, foreground=handling.foreground)
        address = (
            self._reconciler.address(entry) if plain and self._context.options.drift == "watch" else None
        )
        return address is not None and self._reconciler.applier.is_clean(
            self._reconciler.owner, address, resource.digest
        )

    def _is_out_of_time(self) -> bool:
        if self._context.engine.pauses.holds_back(self._key):
            return True
        if monotonic() < self._deadline + (self._timing.apply_overtime if self._count < SMALL_PASS else 0):
            return False
        self._next = 0
        return True

    async def _fan_out(self, reconcile: Callable[[Entry], Awaitable[None]], entries: Sequence[Entry]) -> None:
        def in_time() -> Iterator[Entry]:
            yield from entries[:1]
            for entry in entries[1:]:
                if self._is_out_of_time():
                    return
                yield entry

        await fan_out(reconcile, in_time(), min(WIDTH, len(entries) // 4))

    async def _reconcile(self, entry: Entry, reconcile: Awaitable[Outcome]) -> None:
        start, last = monotonic(), self._progress.get(entry.slot)
        try:
            outcome = await reconcile
            if outcome.live is None:
                self._health.record(entry, outcome.health)
            elif not await self._check(entry, outcome.live):
                outcome = changed(outcome, poll=True)
            progress = after_success(
                last, outcome, monotonic(), self._timing, healthy=self._health.is_healthy(entry)
            )
        except Paused as pause:
            self._record_pause(entry, pause)
            return
        except (KubeError, Refused, DirectiveError) as error:
            if isinstance(error, KubeError):
                await self._reconciler.cluster.confirm()
            if is_unserved(error) and (address := self._reconciler.address(entry)):
                self._reconciler.cluster.discovery.forget(address.kind)
            hold = error.retry_after if isinstance(error, Refused) else 0
            quiet = is_quiet(error, entry.state, last.failures if last else 0)
            state = entry.state if quiet else await self._errors.record(entry, error)
            progress = after_failure(
                last, state, self._reconciler.cached_version(entry), hold, monotonic(), self._timing
            )
            kind = address.kind if (address := self._reconciler.address(entry)) else None
            blind = self._reconciler.cluster.inventory.is_blind(kind, error)
            progress.blind = blind and not self._errors.fails_open(entry)
            refused = isinstance(error, Refused) or (isinstance(error, ApiError) and error.code < 429)
            if refused and not quiet and entry.state.ready and not self._composition.metadata.deleting:
                await self._read_and_check(entry)
        self._progress[entry.slot], entry.state, progress.run = progress, progress.state, entry.run
        self._next = min(self._next, progress.next_due(self._reconciler.cached_version(entry)))
        metrics.RECONCILIATION_SECONDS.observe(monotonic() - start)
        self._count += 1
        if self._count % RECONCILES_PER_TURN == 0:
            await asyncio.sleep(0)

    def _record_pause(self, entry: Entry, pause: Paused) -> None:
        """A paused resource has not failed, so it cannot fail open. The other resources go on."""
        self._progress[entry.slot] = after_pause(
            self._progress.get(entry.slot), entry.state, str(pause), monotonic()
        )
        engine = self._context.engine
        if not engine.pauses.of(self._key):
            message = f"{entry} is left alone, since {pause}"
            engine.events.emit(
                COMPOSITION, self._composition.metadata, "ResourcePaused", message, warning=False
            )

    async def _save(self) -> None:
        start = 0
        for number, slice_ in enumerate(self._slices):
            entries = self.entries[start : start + len(slice_.states)]
            start += len(entries)
            runs = {entry.resource.digest: entry.run for entry in entries if entry.run}
            if runs and runs != runs_in(slice_):
                self._slices[number] = slice_ = await self._context.slices.annotate(slice_, annotation(runs))
            states = tuple(entry.state for entry in entries)
            if states != slice_.states:
                self._slices[number] = await self._context.slices.write_states(slice_, states)

    async def _check(self, entry: Entry, live: Obj) -> bool:
        return await self._health.check(entry, live, self._reconciler.cluster.client.acting_as(""))

    async def _read_and_check(self, entry: Entry) -> None:
        address, resource = self._reconciler.address(entry), entry.resource
        if address is None or resource.patch or resource.deleted:
            return
        with suppress(KubeError):
            if live := await self._reconciler.cluster.client.find(*address):
                await self._check(entry, live)
            else:
                self._record_absence(entry)

    def _record_absence(self, entry: Entry) -> None:
        """A later item, such as a Patch, may have been meant to delete it."""
        excused = (
            entry.successor or entry.resource.directives.ignores_health or self._errors.fails_open(entry)
        )
        self._health.record(entry, HEALTHY if excused else MISSING)

    async def _check_health_only(self, open_group: int | None) -> None:
        """Check the health of the resources whose events call for no reconcile, and drop their bodies."""

        def ignores_events(entry: Entry) -> bool:
            progress = self._progress.get(entry.slot)
            ignores = plan.is_superseded(entry, open_group) or bool(progress and progress.health_only)
            return ignores and not entry.resource.patch

        for entry in await _filter(self.entries, ignores_events):
            if not plan.is_last_manifest(entry):
                continue
            if (seen := self._reconciler.seen(entry)) is None:
                self._record_absence(entry)
            elif live := seen.live():
                seen.body = None
                await (
                    self._read_and_check(entry)
                    if self._reconciler.cluster.restricted
                    else self._check(entry, live)
                )

    async def _prune(self) -> None:
        """Forget the progress of each resource that the cache alone shows to be settled."""
        for index, entry in enumerate(self.entries, 1):
            if index % SCANS_PER_TURN == 0:
                await asyncio.sleep(0)
            progress, gone = self._progress.get(entry.slot), entry.resource.deleted and entry.state.deleted
            if progress and progress.due == inf and (gone or self._is_settled(entry)):
                del self._progress[entry.slot]
            elif (
                progress
                and progress.is_polled
                and not entry.resource.patch
                and (seen := self._reconciler.seen(entry))
            ):
                seen.body = None


async def _filter(entries: Sequence[Entry], test: Callable[[Entry], bool]) -> list[Entry]:
    passed: list[Entry] = []
    for start in range(0, len(entries), SCANS_PER_TURN):
        if start:
            await asyncio.sleep(0)
        passed += filter(test, entries[start : start + SCANS_PER_TURN])
    return passed
