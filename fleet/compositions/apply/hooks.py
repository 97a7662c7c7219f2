"""Runs the Helm hooks of an output as Helm does: one at a time, before and after its resources.

A hook bears no claim, since it is not kept in place and outlives its composition. So it is polled.
"""

from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime
from math import inf
from typing import Final, NamedTuple

from msgspec.structs import replace

from fleet.compositions.api import Composition, in_flight
from fleet.compositions.apply.errors import ErrorRecorder
from fleet.compositions.apply.plan import Entry
from fleet.compositions.apply.resource_reconciler import ResourceReconciler
from fleet.compositions.helm_protocol import CRDS, HELM_HOOK, HOOK, words_in
from fleet.compositions.slices.hook_progress import HookProgress, progress_in, started
from fleet.compositions.slices.job_outcomes import TTL, JobOutcome, is_job, run_of
from fleet.compositions.slices.model import Slice, sendable
from fleet.engine.apply.applier import Refused
from fleet.engine.apply.manifests import without_nulls
from fleet.engine.apply.observed import ObservedObject
from fleet.engine.apply.owner_claims import Address
from fleet.engine.apply.removal import why_terminating
from fleet.engine.deletion import DeletionDecision, DeletionFacts, delete_if_allowed
from fleet.engine.pause import Paused
from fleet.kube.discovery import kinds_of
from fleet.kube.errors import ApiError, Conflict, KubeError, NotFound
from fleet.kube.kinds import Obj

SKIP: Final = "fleet.reconciler/skip-hooks"
"""On a composition."""
_RUN: Final = "fleet.reconciler/hook-run"
"""On a hook: `NAMESPACE/NAME RUN EVENT`, with the composition's names."""
_POLICY: Final = "helm.sh/hook-delete-policy"
_MANAGER: Final = "fleet-hooks"
_PATIENCE: Final = 300
"""Helm's timeout. For so long, a hook of an earlier revision may run before it is replaced."""
_SOON, _RETRY, _SLOWEST = 0.25, 5, 10


class PendingHook(NamedTuple):
    entry: Entry
    why: str
    after: float = _SOON
    """When to look again."""
    has_failed: bool = False
    is_error: bool = False


class Hooks:
    def __init__(
        self,
        reconciler: ResourceReconciler,
        composition: Composition,
        slices: list[Slice],
        entries: Sequence[Entry],
        errors: ErrorRecorder,
    ) -> None:
        """The first of `slices` is replaced whenever progress is stored on it."""
        self._context, self._owner, self._cluster = reconciler.context, reconciler.owner, reconciler.cluster
        self._composition, self._slices, self._errors = composition, slices, errors
        self._hooks = [e for e in entries if e.resource.directives.hook and not e.resource.deleted]
        self._stored = self._progress = progress_in(slices)
        meta = composition.metadata
        self._skips = meta.annotations.get(SKIP, "").strip().lower() == "true"
        if meta.deleting and self._progress.run != meta.uid:
            used = (event for hook in self._hooks for event in hook.resource.directives.hook)
            self._stored = self._progress = started(meta.uid, "delete", used, self._progress)

    async def run(self, *, after_resources: bool) -> PendingHook | None:
        """None once those before the resources are over, or all are."""
        pending = None
        while self._progress.events and (after_resources or self._progress.holds_resources) and not pending:
            event = self._progress.events[0]
            hooks = [hook for hook in self._hooks if event in hook.resource.directives.hook]
            if hooks and self._is_overtaken():
                return PendingHook(hooks[0], "a synthesis is in flight")
            if hooks and not (self._skips and event != CRDS):
                pending = await self._run_event(event, hooks)
            if not pending:
                self._progress = replace(
                    self._progress, events=self._progress.events[1:], step=0, failed=False
                )
            await self._save()
        return pending

    def _is_overtaken(self) -> bool:
        """A synthesis takes the progress over, and what is done meanwhile would be done twice."""
        meta, current = self._composition.metadata, self._composition.status.current_synthesis
        latest = self._context.compositions.cache.get(meta.namespace, meta.name) or self._composition
        newest = latest.status.current_synthesis
        return bool(in_flight(latest)) or (newest and newest.uuid) != (current and current.uuid)

    async def _run_event(self, event: str, hooks: Sequence[Entry]) -> PendingHook | None:
        hook = hooks[0]
        try:
            while not self._progress.failed and self._progress.step < len(hooks):
                if pending := await self._run_hook(event, hook := hooks[self._progress.step]):
                    if not pending.has_failed:
                        return pending
                    self._progress = replace(self._progress, failed=True)
                else:
                    self._progress = replace(self._progress, step=self._progress.step + 1)
                if _runs_to_completion(hook):
                    await self._save()
            await self._save()  # Or a hook that has been cleaned up would be run again.
            ended = self._progress.step
            for hook in reversed(hooks[:ended] if event != CRDS else ()):
                await self._clean_up(event, hook, "hook-succeeded")
            if not self._progress.failed:
                return None
            await self._clean_up(event, hook := hooks[ended], "hook-failed")
            return PendingHook(hook, f"the {event} hook has failed", inf, has_failed=True)
        except (Paused, Conflict):
            raise
        except (KubeError, Refused) as error:
            if isinstance(error, ApiError) and error.caused_by("NamespaceTerminating") and self._deletes:
                return None  # No hook can run there any more, and the namespace waits for the composition.
            state = await self._errors.record(hook, error)
            return PendingHook(hook, state.reconciliation_error, _RETRY, is_error=True)

    @property
    def _deletes(self) -> bool:
        return self._composition.metadata.deleting

    async def _run_hook(self, event: str, hook: Entry) -> PendingHook | None:
        if hook.resource.fault:
            raise Refused(hook.resource.fault)
        address = await self._address(hook)
        live = await self._cluster.client.find(*address)
        if live and event != CRDS and _mark_on(live) != self._mark(event):
            if waiting := await self._make_way(hook, address, live):
                return waiting
            if (live := await self._cluster.client.find(*address)) and _is_terminating(live):
                return PendingHook(hook, why_terminating(live))
            if live:
                return None
        live = live or await self._create(event, hook, address)
        if hook.resource.defines and not kinds_of(live):
            return PendingHook(hook, "it is not established", _poll_after(live))
        if not _runs_to_completion(hook) or (outcome := _outcome(live)) is JobOutcome.COMPLETE:
            return None
        has_failed = outcome is JobOutcome.FAILED
        return PendingHook(hook, f"the {event} hook is running", _poll_after(live), has_failed)

    async def _make_way(self, hook: Entry, address: Address, live: Obj) -> PendingHook | None:
        """Deletes what has the hook's name, if that is an earlier hook of this release."""
        if not self._is_replaceable(address, live):
            raise Refused("an object of its name exists, and is no hook of this composition")
        if _is_terminating(live):
            return PendingHook(hook, why_terminating(live), 1)
        if _runs_to_completion(hook) and _outcome(live) is JobOutcome.STARTED and _age(live) < _PATIENCE:
            return PendingHook(hook, "the hook of an earlier revision is still running", _poll_after(live))
        # Helm would fail on a Job without that policy, and no fix or undo could get past it.
        if _runs_to_completion(hook) or "before-hook-creation" in _policies(hook):
            await self._delete(address, live)
        return None

    def _is_replaceable(self, address: Address, live: Obj) -> bool:
        if claimant := ObservedObject.of(address, live).claimant:
            return claimant == self._owner.claimant
        if mark := _mark_on(live):
            return mark.partition(" ")[0] == self._mark("").partition(" ")[0]
        is_elsewhere = address.namespace not in ("", self._composition.metadata.namespace)
        return HELM_HOOK in (live["metadata"].get("annotations") or ()) and not is_elsewhere

    async def _create(self, event: str, hook: Entry, address: Address) -> Obj:
        obj = without_nulls(sendable(hook.resource.obj()))
        metadata = obj["metadata"]
        metadata["namespace"] = address.namespace
        del metadata["annotations"][HOOK]
        if event != CRDS:
            metadata["annotations"][_RUN] = self._mark(event)
        if is_job(hook.resource) and isinstance(obj.get("spec"), dict):
            obj["spec"].pop(TTL, None)  # It gets that once its end is stored.
        return await self._cluster.client.create(address.kind, obj, manager=_MANAGER)

    async def _clean_up(self, event: str, hook: Entry, policy: str) -> None:
        spec = hook.resource.obj().get("spec") if is_job(hook.resource) else None
        ttl = spec.get(TTL) if isinstance(spec, dict) else None
        if ttl is None and policy not in _policies(hook):
            return
        address = await self._address(hook)
        live = await self._cluster.client.find(*address)
        if not live or _mark_on(live) != self._mark(event) or _is_terminating(live):
            return
        if policy in _policies(hook):
            await self._delete(address, live)
        elif TTL not in live["spec"]:
            await self._cluster.client.patch(*address, {"spec": {TTL: ttl}}, manager=_MANAGER)

    async def _delete(self, address: Address, live: Obj) -> DeletionDecision | None:
        """A claim, a volume, a Namespace or a CRD stays, whatever its policy."""
        with suppress(NotFound):
            facts, uid = DeletionFacts(replaced=True), live["metadata"]["uid"]
            return await delete_if_allowed(self._cluster.client, *address, facts, uid=uid)
        return None

    async def _address(self, hook: Entry) -> Address:
        kind = await self._cluster.discovery.kind(hook.resource.api_version, hook.resource.kind)
        return Address.of(kind, hook.target.namespace or self._owner.meta.namespace, hook.target.name)

    def _mark(self, event: str) -> str:
        return f"{self._owner.meta.namespace}/{self._owner.meta.name} {self._progress.run} {event}"

    async def _save(self) -> None:
        progress: HookProgress = self._progress
        if progress != self._stored:
            self._slices[0] = await self._context.slices.annotate(self._slices[0], progress.annotations())
            self._stored = progress


def _runs_to_completion(hook: Entry) -> bool:
    return is_job(hook.resource) or hook.target[:2] == ("", "Pod")


def _outcome(live: Obj) -> JobOutcome:
    phases = {"Succeeded": JobOutcome.COMPLETE, "Failed": JobOutcome.FAILED}
    return phases.get(live.get("status", {}).get("phase")) or run_of(live)


def _policies(hook: Entry) -> list[str]:
    return words_in(hook.resource.obj()["metadata"]["annotations"].get(_POLICY)) or ["before-hook-creation"]


def _mark_on(live: Obj) -> str:
    return str((live["metadata"].get("annotations") or {}).get(_RUN, ""))


def _is_terminating(live: Obj) -> bool:
    return "deletionTimestamp" in live["metadata"]


def _age(live: Obj) -> float:
    return (datetime.now(UTC) - datetime.fromisoformat(live["metadata"]["creationTimestamp"])).total_seconds()


def _poll_after(live: Obj) -> float:
    return min(max(_age(live) / 5, _SOON), _SLOWEST)
