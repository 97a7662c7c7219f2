"""Reconciles a composition's resources as a dry run, and says what would come of each."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from contextlib import suppress
from functools import partial
from weakref import WeakValueDictionary

from msgspec.structs import replace

from fleet.compositions import deletion_policy
from fleet.compositions.api import COMPOSITION, FINALIZER, Composition
from fleet.compositions.apply import lost_slices, plan
from fleet.compositions.apply.errors import ErrorRecorder
from fleet.compositions.apply.plan import Entry
from fleet.compositions.apply.resource_reconciler import Outcome, ResourceReconciler
from fleet.compositions.apply.resource_remover import ResourceRemover
from fleet.compositions.errors import DirectiveError
from fleet.compositions.preflight.dry_run_client import Trace, tracing
from fleet.compositions.preflight.environment import DryRunEnv, key_of
from fleet.compositions.preflight.findings import Prediction, PreflightReport, difference
from fleet.compositions.slices.items import read_item
from fleet.compositions.slices.model import Identity, Slice
from fleet.engine import partitions
from fleet.engine.apply.applier import Refused
from fleet.engine.apply.owner_claims import Owner
from fleet.engine.partitions import Key
from fleet.kube.errors import ApiError, NotFound, Throttled, Unauthorized, UnknownKind


class Resources:
    def __init__(self, env: DryRunEnv, report: PreflightReport) -> None:
        self._context = env.context
        self._dependencies = env.dependencies
        self._report = report
        self._locks: WeakValueDictionary[Identity, asyncio.Lock] = WeakValueDictionary()
        """No dry run conflicts with another, so those who want the same resource take turns."""
        self._created: set[tuple[str, str]] = set()
        """The kind and name of each resource to be created; for a CRD, the group and kind that it brings."""

    async def apply(self, composition: Composition) -> bool:
        """False if a slice of the current synthesis is lost."""
        meta, current = composition.metadata, composition.status.current_synthesis
        if not (current and current.synthesized):
            return True
        found = await self._context.slices.of(meta, current)
        slices = [slice_ for slice_ in found if slice_]
        if len(slices) < len(found):
            return False
        reconciler, entries = await self._prepare(composition, slices)
        if refusal := next(_refusals(entries), None):
            key = key_of(COMPOSITION, meta)
            self._report.add(Prediction.REFUSE, key, key, refusal)
        stages, faults = plan.applying(entries), ErrorRecorder(self._context, composition, entries)
        open_group, apply = plan.open_group(stages), partial(reconciler.apply, fresh=False, first=True)
        remove = ResourceRemover(reconciler, entries).remove
        for stage, blocker in plan.walk(stages, lambda entry: entry.state.ready):
            when = f", once readiness group {blocker.entries[0].group} is ready" if blocker else ""
            for entry in sorted(stage.entries, key=lambda entry: len(entry.after)):
                if not (plan.is_superseded(entry, open_group) or _is_gone(entry)):
                    act = remove if entry.resource.deleted else apply
                    await self._predict(reconciler, entry, act, faults, when)
        return not any(slice_.meta.deleting for slice_ in slices)

    async def delete(self, composition: Composition) -> None:
        meta, engine = composition.metadata, self._context.engine
        if FINALIZER not in meta.finalizers or await deletion_policy.skips_cleanup(engine.client, meta):
            return
        found = await self._context.slices.of(meta, composition.status.current_synthesis)
        slices = [slice_ for slice_ in found if slice_]
        leave = await deletion_policy.leaves_resources(engine, composition)
        if len(slices) < len(found) and not leave:
            slices.append(await lost_slices.stand_in(self._context, composition, slices))
        reconciler, entries = await self._prepare(composition, slices)
        remove = ResourceRemover(reconciler, entries, leave=leave).remove
        held = await self._dependencies.holding_deletion(key_of(COMPOSITION, meta), composition)
        faults = ErrorRecorder(self._context, composition, entries)
        for entry in entries:
            if not _is_gone(entry):
                await self._predict(
                    reconciler, entry, remove, faults, ", after its dependents" if held else ""
                )

    async def _prepare(
        self, composition: Composition, slices: list[Slice]
    ) -> tuple[ResourceReconciler, list[Entry]]:
        meta, status = composition.metadata, composition.status
        reconciled = status.current_synthesis and status.current_synthesis.reconciled
        previous = await self._context.slices.peek(meta, None if reconciled else status.previous_synthesis)
        if partitions.parse_label(meta.labels.get(partitions.LABEL)) is None:
            label = partitions.label_of(partitions.partition_of(meta.namespace, meta.name))
            meta = replace(meta, labels=meta.labels | {partitions.LABEL: label})
        for kind in {(item.api_version, item.kind) for slice_ in slices for item in slice_.resources}:
            with suppress(UnknownKind):  # An identity is right only once its kind's scope is known.
                await self._context.cluster_of(meta).discovery.kind(*kind)
        entries = plan.entries_of(slices, partial(self._context.identify, meta))
        plan.link(entries)
        earlier = plan.by_target(previous, self._context.identifier(meta))
        return ResourceReconciler(self._context, Owner.of(COMPOSITION, meta), earlier), entries

    async def _predict(
        self,
        reconciler: ResourceReconciler,
        entry: Entry,
        reconcile: Callable[[Entry], Awaitable[Outcome]],
        faults: ErrorRecorder,
        when: str,
    ) -> None:
        self._report.resources += 1
        verdict: tuple[Prediction, str] | None
        try:
            async with self._locks.setdefault(entry.target, asyncio.Lock()):
                with tracing() as trace:
                    outcome = await reconcile(entry)
        except (Unauthorized, Throttled):
            raise
        except (ApiError, UnknownKind, Refused, DirectiveError) as error:
            if self._awaits_creation(error, entry):
                verdict = Prediction.CREATE, "it does not exist"
            else:
                entry.state = await faults.record(entry, error)
                verdict = Prediction.REFUSE, entry.state.reconciliation_error
        else:
            entry.state, deleting = outcome.state, reconciler.owner.meta.deleting
            verdict = (
                (Prediction.WAIT, outcome.waiting)
                if outcome.put_off
                else _verdict(trace, entry, deleting=deleting)
            )
            self._report.labelled += verdict is None and trace.after not in (None, trace.before)
        if verdict:
            subject = entry.target
            self._report.add(verdict[0], Key(*subject[1:]), reconciler.owner.claimant.key, verdict[1] + when)
            if verdict[0] is Prediction.CREATE:
                self._created.add(entry.resource.defines or (subject.kind, subject.name))

    def _awaits_creation(self, error: Exception, entry: Entry) -> bool:
        """Whether it fails only because its namespace or CRD was created in a dry run."""
        if isinstance(error, NotFound):
            return ("Namespace", error.details.get("name")) in self._created
        return isinstance(error, UnknownKind) and (entry.target.group, entry.target.kind) in self._created


def _refusals(entries: list[Entry]) -> Iterator[str]:
    """What Eno has stored, but Fleet would not take from a synthesizer. A `fault` is told by its dry run."""
    for resource in (entry.resource for entry in entries):
        if not (resource.deleted or resource.fault):
            try:
                read_item(resource.obj())
            except ValueError as error:
                yield f"its next synthesis would fail at {resource.name[:100]} ({resource.kind}): {error}"


def _is_gone(entry: Entry) -> bool:
    return entry.resource.deleted and entry.state.deleted


def _verdict(trace: Trace, entry: Entry, *, deleting: bool) -> tuple[Prediction, str] | None:
    if trace.deleted:
        if deleting:
            return Prediction.DELETE, "its composition is deleted"
        return Prediction.DELETE, "a Patch deletes it" if entry.resource.patch else "it has left the output"
    if trace.after is None:
        return None
    if trace.before is None:
        return Prediction.CREATE, "it does not exist"
    changes = "; ".join(filter(None, (difference(trace.before, trace.after), trace.unpredictable)))
    return (Prediction.CHANGE, changes) if changes else None
