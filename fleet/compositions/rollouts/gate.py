"""What a reconcile asks about waves and freezes, and who is enqueued when the answer changes."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import replace as changed
from datetime import UTC, datetime
from typing import NamedTuple

from msgspec.structs import replace

from fleet.compositions.api import (
    COMPOSITION,
    SYNTHESIZER,
    Composition,
    CompositionSpec,
    Synthesizer,
    SynthesizerRef,
)
from fleet.compositions.context import Context
from fleet.compositions.rollouts.controller import RolloutController
from fleet.compositions.rollouts.deferred_inputs import is_only_change, shared_change
from fleet.compositions.rollouts.freeze import FREEZE
from fleet.compositions.rollouts.freezes import Freezes
from fleet.compositions.rollouts.members import (
    BEFORE,
    current_generation,
    is_changed,
    is_healthy,
    latest_generation,
    mark_of,
    marked_healthy,
    renumbered,
    revision_in,
    uses_input,
    was_healthy,
)
from fleet.compositions.rollouts.predecessors import Predecessors
from fleet.compositions.rollouts.record import InputChange, Rollout, StoredRollout, Version
from fleet.compositions.rollouts.set_members import seen_by, synthesizers_of
from fleet.compositions.rollouts.settings import is_gated, is_paced, written
from fleet.compositions.rollouts.store import RolloutStore
from fleet.compositions.rollouts.target import target_revision, unreached
from fleet.compositions.rollouts.wave_counters import WaveCounters
from fleet.compositions.rollouts.wave_transitions import edited, input_edited, is_newer, proven
from fleet.compositions.set_member import SYNTHESIZER_PREFIX
from fleet.compositions.status.health import Observed
from fleet.compositions.status.phase import Situation
from fleet.compositions.synthesis.scheduling import (
    Hold,
    HoldCause,
    Reason,
    TargetRevision,
    decide,
    ignores_side_effects,
)
from fleet.compositions.synthesizer_version import Origin
from fleet.engine.index import Index
from fleet.engine.informer import Source
from fleet.engine.manager import Duty, Service
from fleet.engine.metadata import annotations_of
from fleet.engine.partitions import CLUSTER, Key
from fleet.engine.reconcile import Priority
from fleet.kube.kinds import NAMESPACE
from fleet.kube.meta import Meta

Assess = Callable[[Key, Composition, Synthesizer | None], Awaitable[Situation]]
"""Finds the composition's inputs and dependencies for a version, and what is missing."""


class Schedule(NamedTuple):
    composition: Composition
    revision: TargetRevision
    situation: Situation


class RolloutGate:
    def __init__(self, context: Context, users: Index[str, Key]) -> None:
        """`users` has the compositions of each synthesizer."""
        self._context = context
        self._engine = engine = context.engine
        self._users = users
        self._store = RolloutStore(engine, self._record_changed)
        self.freezes = Freezes(self._freeze_changed)
        self._predecessors = Predecessors()
        self._counters = WaveCounters(
            context, users, self.freezes, self._predecessors, self._store.records.get
        )
        self._controller = RolloutController(engine, context.synthesizers, self._store, self.freezes)
        self._held: dict[Key, Hold] = {}
        self._unrecorded: dict[Key, InputChange | None] = {}
        """Those that wait for a rollout to be recorded: of this input, or else of their synthesizer."""
        self._recording = asyncio.Lock()
        self._changed_freezes: set[Key] = set()
        engine.namespaces.handlers.append(self._namespace_changed)
        engine.pauses.observers.append(self._counters.refresh)
        context.targets.on_labels.append(self._counters.refresh)
        engine.add(Service(self.freezes.run))
        engine.add(Service(self._counters.run))
        engine.add(Duty(self._controller.run))
        for cause in HoldCause:
            engine.holds.declare(cause.value)

    async def schedule(self, key: Key, composition: Composition, assess: Assess) -> Schedule | None:
        """Which version the composition is to run, and whether it may start. None if it changed meanwhile."""
        revision = self._target(composition, self._store.records.get(composition.spec.synthesizer.name))
        situation = await assess(key, composition, revision.target)
        if revision.live and not revision.target:
            situation = changed(situation, missing_synthesizer="")
        if not self._context.compositions.is_latest(composition):
            return None
        return await self._admit(key, composition, revision, situation)

    def version_in_force(self, composition: Composition) -> Synthesizer | None:
        """The one that produced its output. None if it has waves of its own, and that one is not known."""
        live, rollout = self._rollout(composition.spec.synthesizer.name)
        if live is None or not is_gated(live):
            return live
        generation = current_generation(renumbered(composition, live, rollout))
        if rollout and (version := rollout.version(generation)):
            return version.target(live)
        return live if generation == live.metadata.generation or is_paced(live) else None

    def template_for(self, member: Composition, name: str) -> Synthesizer | None:
        """The version of the set's Synthesizer, `name`, that a member is to have. None to keep its own."""
        seen = seen_by(name, member)
        if seen is member:  # It is yet to be made.
            seen = replace(member, spec=CompositionSpec(SynthesizerRef(name)))
        revision = self._target(seen, self._store.records.get(name))
        is_held = (
            revision.freeze
            and revision.target
            and latest_generation(seen) not in (0, revision.target.metadata.generation)
        )
        return None if is_held else revision.target

    def mark_before(self, member: Composition, name: str, *, counts: bool) -> str:
        """For the stamp of a member that the rollout of its set reaches now: whether its health counts."""
        (live, rollout), seen = self._rollout(name), seen_by(name, member)
        if not (live and rollout and rollout.candidate):
            return ""
        return mark_of(rollout, healthy=counts and was_healthy(rollout, renumbered(seen, live, rollout)))

    def is_undo(self, version: Synthesizer) -> bool:
        _, rollout = self._rollout(version.metadata.name)
        known_good = filter(None, (rollout.last_good, rollout.former) if rollout else ())
        return any(v.spec == version.spec and v.generation < version.metadata.generation for v in known_good)

    async def _admit(
        self, key: Key, composition: Composition, target: TargetRevision, situation: Situation
    ) -> Schedule:
        """Settle whether a deferred change may start, and store what would be lost if it does."""
        if (known := self._predecessors.attributed(composition)) is not composition:
            composition = await self._context.status.write(known.metadata, known.status, situation)
        self._unrecorded.pop(key, None)
        if target.live and is_gated(target.live) and not ignores_side_effects(composition):
            target = await self._with_unrecorded(key, composition, target, situation)
        inputs = situation.inputs if situation.allows_synthesis else None
        self._hold(key, decide(target, composition, inputs, datetime.now(UTC)).hold)
        if target.joins or BEFORE in composition.metadata.annotations:
            composition = await self._mark(composition, target, situation)
        return Schedule(composition, target, situation)

    async def reconciled(self, key: Key, observed: Observed | None) -> None:
        """Count the health that a reconcile saw. `observed` is None if it did not see all resources."""
        if (composition := self._context.compositions.cache.get(key.namespace, key.name)) is None:
            return
        for name in synthesizers_of(composition):
            if observed and name in self._counters.observed:
                self._counters.observed[name][key] = observed
                self._counters.refresh(key)
            _, rollout = self._rollout(name)
            waits = key in self._unrecorded and name == composition.spec.synthesizer.name
            if waits or (rollout and rollout.good and rollout.good.unproven):
                async with self._recording:  # Or each of a thousand compositions would try the same write.
                    await self._record(key if waits else None, seen_by(name, composition))

    def observe(self, key: Key, old: Composition | None, new: Composition | None) -> None:
        if new is None or new.metadata.deleting:
            self._hold(key, None)
            self._unrecorded.pop(key, None)
        if self._counters.observed:
            self._counters.observe(key, old, new)

    def observe_synthesizer(self, old: Synthesizer | None, new: Synthesizer | None) -> None:
        either = new or old
        assert either is not None
        name, earlier = either.metadata.name, self._store.earlier
        if not (old and new and new.metadata.uid == old.metadata.uid):
            earlier.pop(name, None)
            if old and name in self._users:
                self._predecessors.add(old)
        elif old.metadata.generation < new.metadata.generation and not self._rollout(name)[1]:
            if any(
                latest_generation(each) == old.metadata.generation for _, each in self._compositions(name)
            ):
                earlier[name] = old
            elif not is_paced(new):
                earlier.setdefault(name, old)
        subject = Key(SYNTHESIZER.kind, "", name)
        self.freezes.observe(subject, new.metadata.annotations.get(FREEZE) if new else None)
        self._controller.enqueue(name)
        self._counters.recount(name)
        if old and new and written(old.metadata.annotations) != written(new.metadata.annotations):
            for key in self._users[name]:
                self._engine.workqueue.enqueue(key, Priority.RESYNC)

    def _rollout(self, name: str) -> tuple[Synthesizer | None, Rollout | None]:
        live, stored = self._context.synthesizers.get("", name), self._store.records.get(name)
        return live, stored.of(live) if stored and live else None

    def _compositions(self, name: str) -> Iterator[tuple[Key, Composition]]:
        for key in self._users[name]:
            if composition := self._context.compositions.cache.get(key.namespace, key.name):
                yield key, seen_by(name, composition)

    def _target(self, composition: Composition, stored: StoredRollout | None) -> TargetRevision:
        name = composition.spec.synthesizer.name
        freeze = self.freezes.of(composition.metadata.namespace, name)
        live = self._context.synthesizers.get("", name)
        labels = self._counters.labels_of(composition, stored and stored.rollout)
        return target_revision(live, stored, self._predecessors.attributed(composition), freeze, labels)

    async def _with_unrecorded(
        self, key: Key, composition: Composition, target: TargetRevision, situation: Situation
    ) -> TargetRevision:
        """Hold what no record knows of: a first edit under the default waves, or a shared input's."""
        live, version, status = target.live, target.target, composition.status
        if not (live and version and (latest := status.in_flight_synthesis or status.current_synthesis)):
            return target
        stored = self._store.records.get(live.metadata.name)
        rollout, held = (
            stored and stored.of(live),
            target._replace(freeze=target.freeze or target.hold or unreached(live)),
        )
        if stored is None and Origin.of(latest).is_behind(live):
            self._unrecorded[key] = None
            return held
        if not situation.allows_synthesis:
            return target
        change, harmed = None, False
        if rollout and (recorded := rollout.input) and uses_input(composition, recorded):
            present = revision_in(situation.inputs, recorded.ref.key)
            harmed = is_changed(rollout, composition) and not is_healthy(composition)
            if is_newer(present, recorded.tried[-1]):
                change = self._unrecorded[key] = replace(recorded, tried=(present,))
        reason = decide(target, composition, situation.inputs, datetime.now(UTC)).reason
        # One that only catches up with the generation of an undo must not take a waiting input along.
        is_for_input = (reason is Reason.DEFERRED_INPUT_MODIFIED and not target.moves) or (
            reason and reason.deferred and is_only_change(latest, version, situation.inputs)
        )
        if target.urgent or not is_for_input:
            return target
        if harmed:
            return target._replace(moves=True, urgent=True)
        if target.joins and not change:
            return target._replace(moves=not is_paced(live))
        if not (is_healthy(composition) or (rollout and rollout.paused)):
            # It would show nothing, and the change may be its fix.
            return target._replace(moves=not is_paced(live))
        users = self._users[live.metadata.name]
        if change := change or await shared_change(
            self._context, users, composition, version, situation.inputs
        ):
            self._unrecorded[key] = change
            return held._replace(joins=False)
        return target

    async def _mark(
        self, composition: Composition, target: TargetRevision, situation: Situation
    ) -> Composition:
        """Note its health before the change, where its status will not show it, until the rollout ends."""
        (live, rollout), mark = self._rollout(composition.spec.synthesizer.name), None
        if live and rollout and rollout.candidate:
            if not target.joins or marked_healthy(rollout, composition) is not None:
                return composition
            healthy = was_healthy(rollout, renumbered(composition, live, rollout))
            if healthy and situation.allows_synthesis:
                return composition
            mark = mark_of(rollout, healthy=healthy)
        return await self._context.compositions.patch(composition.metadata, {"annotations": {BEFORE: mark}})

    async def _record(self, waiting: Key | None, composition: Composition) -> None:
        """Write what only the composition's shard sees: that a change is due, or that a version works."""
        name, change = composition.spec.synthesizer.name, self._unrecorded.get(waiting) if waiting else None
        (live, rollout), stored = self._rollout(name), self._store.records.get(name)
        if live and stored and rollout:
            following = proven(rollout, live, composition)
            if change and edited(rollout, live) == rollout:
                following = input_edited(following, change)
            if following != rollout:
                await self._store.write(stored._replace(rollout=following))
        elif live and not stored and is_paced(live) and waiting in self._unrecorded:
            rollout = self._store.first_state(live)
            if change:
                good = Version.of(live, presumed=True)
                rollout = input_edited(Rollout(live.metadata.uid, good.generation + 1, good), change)
            await self._store.begin(live, proven(rollout, live, composition))

    def _hold(self, key: Key, hold: Hold | None) -> None:
        if (before := self._held.get(key)) == hold:
            return
        if before:
            del self._held[key]
            self._engine.holds.clear(key, before.why.value)
        if hold:
            self._held[key] = hold
            self._engine.holds.set(key, hold.why.value, hold.message)

    def _record_changed(self, old: StoredRollout | None, new: StoredRollout | None) -> None:
        either = new or old
        assert either is not None
        name = either.synthesizer
        live, rollout = self._rollout(name)
        if rollout:
            self._store.earlier.pop(name, None)
        self._controller.enqueue(name)
        self._counters.recount(name)
        unproven = rollout and rollout.good and rollout.good.unproven
        for key, composition in self._compositions(name):
            target = self._target(composition, new)
            proves = unproven and live and rollout and proven(rollout, live, composition) != rollout
            unproven = unproven and not proves
            waits = key in self._unrecorded or BEFORE in composition.metadata.annotations
            waits &= not name.startswith(SYNTHESIZER_PREFIX)  # A member keeps its mark.
            if proves or waits or target != self._target(composition, old):
                self._engine.workqueue.enqueue(key, Priority.FRESH if target.urgent else Priority.RESYNC)

    def _namespace_changed(self, old: Meta | None, new: Meta | None, source: Source) -> None:
        if (meta := new or old) and (freeze := annotations_of(new).get(FREEZE)) != annotations_of(old).get(
            FREEZE
        ):
            self.freezes.observe(Key(NAMESPACE.kind, "", meta.name), freeze)

    def _freeze_changed(self, subject: Key, hold: Hold | None) -> None:
        if not self._changed_freezes:
            asyncio.get_running_loop().call_soon(self._review_freezes)
        self._changed_freezes.add(subject)
        if CLUSTER not in self._engine.active:
            return  # Every shard sees it, and one tells of it.
        if subject.kind == NAMESPACE.kind:
            kind, meta = NAMESPACE, self._engine.namespaces.get("", subject.name) or Meta()
        else:
            live = self._context.synthesizers.get("", subject.name)
            kind, meta = SYNTHESIZER, live.metadata if live else Meta()
        if meta.uid:
            invalid = hold is not None and hold.why is HoldCause.INVALID
            reason = "InvalidFreeze" if invalid else "Frozen" if hold else "Thawed"
            message = hold.message if hold else f"{subject} is no longer frozen"
            self._engine.events.emit(kind, meta, reason, message, warning=invalid)

    def _review_freezes(self) -> None:
        """One pass for all the windows that open in one minute, instead of an index by namespace."""
        subjects, self._changed_freezes = self._changed_freezes, set()
        namespaces = {subject.name for subject in subjects if subject.kind == NAMESPACE.kind}
        keys = [key for s in subjects if s.kind == SYNTHESIZER.kind for key in self._users[s.name]]
        if namespaces:
            names = self._context.compositions.cache.names()
            keys += [Key(COMPOSITION.kind, *name) for name in names if name[0] in namespaces]
        for key in keys:
            self._counters.refresh(key)
            self._engine.workqueue.enqueue(key, Priority.RESYNC)
