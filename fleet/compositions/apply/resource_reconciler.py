"""Applies one resource of a composition: a manifest, a Patch or a Job."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime

from fleet.compositions import metrics
from fleet.compositions.api import COMPOSITION, ResourceState
from fleet.compositions.apply import patches, plan
from fleet.compositions.apply.health_checks import HealthChecks
from fleet.compositions.apply.job_watch import InventoryWithJobs, JobWatch
from fleet.compositions.apply.plan import Entry
from fleet.compositions.context import Context
from fleet.compositions.directives.annotations import Handling, resolve, valid_settings
from fleet.compositions.directives.overrides import apply_overrides
from fleet.compositions.directives.readiness import ready_since, why_not_ready
from fleet.compositions.slices.history import Past
from fleet.compositions.slices.job_outcomes import FINISHED, JobOutcome, has_ttl, is_job, run_of, was_created
from fleet.compositions.slices.model import Identity, StoredResource, sendable
from fleet.engine.apply import removal
from fleet.engine.apply.applier import Action, Applier, Policy, Refused, Written
from fleet.engine.apply.cluster import Found, TargetCluster, retry_on_conflict
from fleet.engine.apply.observed import ObservedObject
from fleet.engine.apply.owner_claims import Address, Owner
from fleet.engine.apply.removal import RemovalState, why_terminating
from fleet.engine.health import HEALTHY, Health, Verdict
from fleet.kube.discovery import kinds_of
from fleet.kube.errors import UnknownKind
from fleet.kube.kinds import Kind, Obj

OVERRIDE_ROUNDS = 4
RESTLESS_SECONDS = 30


@dataclass(frozen=True, slots=True)
class Outcome:
    state: ResourceState
    version: int | None = None
    """The state of the resource that was dealt with, if a later one calls for another reconcile."""
    poll: bool = False
    """No event will say when to come again."""
    interval: float | None = None
    waiting: str = ""
    """Why it is not ready, or not gone."""
    put_off: RemovalState | None = None
    """Its removal waits, or is held."""
    live: Obj | None = None
    health: Verdict = HEALTHY
    """Stands in for a verdict on `live`, where there is none."""
    health_only: bool = False
    """Its events count for its health, but call for no reconcile."""


@dataclass(slots=True)
class ResourceReconciler:
    context: Context
    owner: Owner
    previous: Mapping[Identity, Entry] = field(default_factory=dict)
    """The resources of the previous synthesis, while the current one is not reconciled."""
    health: HealthChecks = field(default_factory=HealthChecks)
    jobs: JobWatch = field(init=False)
    applier: Applier = field(init=False)
    cluster: TargetCluster = field(init=False)
    _located: dict[tuple[str, str], Kind | None] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.applier = self.context.applier_for(self.owner.meta)
        self.cluster = self.applier.cluster
        inventory = self.cluster.inventory
        self.jobs = inventory.jobs if isinstance(inventory, InventoryWithJobs) else JobWatch()

    async def apply(self, entry: Entry, *, fresh: bool, first: bool) -> Outcome:
        """`fresh` asks for a look at the server, whatever the cache says.

        `first` says that it is not reconciled since a restart, or a change of the composition's metadata.
        """
        resource = entry.resource
        if resource.fault:
            raise Refused(resource.fault)
        if resource.directives.hook:
            return await self._leave_to_hooks(entry)
        if not resource.directives.overrides and self._handling(resource.directives.settings).disabled:
            return await self._give_up(entry)
        if resource.patch:
            if await self.locate(entry) is None:
                return Outcome(_reconciled(entry, None))
            target = await self._served(entry)
            return await retry_on_conflict(lambda _: self._patch(entry, target, fresh, first))
        address = await self._served(entry)
        if is_job(resource) and (run := self._run(entry, address)):
            return await retry_on_conflict(lambda _: self._follow_job(entry, address, run))
        if resource.directives.overrides:
            return await retry_on_conflict(lambda _: self._read_and_write(entry, address))
        handling = self._handling(resource.directives.settings)
        # An earlier Patch may just have deleted what the cache still shows.
        fresh |= not (entry.has_own_target or entry.state.reconciled)
        policy = self._policy(entry, handling, None, fresh=fresh)
        written = await self.applier.write(self.owner, address, sendable(resource.obj()), policy)
        return self._outcome(entry, address, handling, written)

    def seen(self, entry: Entry) -> ObservedObject | None:
        address = self.address(entry)
        return self.cluster.inventory.get(address) if address else None

    def cached_version(self, entry: Entry) -> int:
        """The version of the resource in the cache, or zero."""
        return seen.version if (seen := self.seen(entry)) else 0

    def address(self, entry: Entry) -> Address | None:
        kind = self.cluster.discovery.cached(entry.resource.api_version, entry.resource.kind)
        return Address.of(kind, entry.target.namespace, entry.target.name) if kind else None

    def _handling(self, annotations: Mapping[str, str]) -> Handling:
        return resolve(annotations, self.owner.meta.annotations)

    def overridden(self, resource: StoredResource, live: Obj | None) -> tuple[Obj, Handling]:
        obj = apply_overrides(resource.directives.overrides, resource.obj(), live, self.owner.meta)
        annotations = obj.get("metadata", {}).get("annotations")
        settings = annotations if isinstance(annotations, dict) else {}
        # A stored manifest cannot be mended, so what Eno passed over must not block its removal.
        return obj, self._handling(valid_settings(settings) if resource.fault else settings)

    def _policy(self, entry: Entry, handling: Handling, live: Obj | None, *, fresh: bool = False) -> Policy:
        earlier, resource, previous = self.previous.get(entry.target), entry.resource, None
        if earlier and earlier.resource.digest != resource.digest and not entry.state.reconciled:
            # With today's overrides, so that a field that one of them hands to another writer stays with it.
            overrides = resource.directives.overrides
            previous = sendable(apply_overrides(overrides, earlier.resource.obj(), live, self.owner.meta))
        is_awaited = not entry.state.ready and bool(resource.directives.checks or resource.defines)
        return Policy(
            history=plan.apply_history(entry, earlier),
            create_only=handling.create_only,
            replace=handling.replace,
            fresh=fresh,
            want_live=is_awaited or not self.health.is_healthy(entry),
            previous=previous,
            predecessors=self.context.options.migrating_field_managers,
        )

    def _run(self, entry: Entry, address: Address) -> JobOutcome | None:
        """None unless the Job was created from this manifest, and has a TTL."""
        run = plan.run_so_far(entry, self.previous.get(entry.target))
        expires = run in FINISHED or self.jobs.get(address) or has_ttl(entry.resource.obj())
        return run if expires else None

    async def _follow_job(self, entry: Entry, address: Address, run: JobOutcome) -> Outcome:
        """It is created again only if it is known to have been deleted before it finished."""
        watched = await self.cluster.inventory.watches(address.kind)
        found, last = await self.cluster.read(address), self.jobs.get(address)
        latest = run_of(found[1]) if found else last and last.run
        if latest in FINISHED:
            entry.run = run = latest
        elif run in FINISHED:
            entry.run = run
        if found and not (found[0].deleting and run in FINISHED):
            return await self._write(entry, address, found)
        if run is JobOutcome.STARTED and last and last.deleted:
            return await self._write(entry, address, None)
        if run is JobOutcome.STARTED and self.seen(entry):
            unknown = _job_verdict(entry, Health.PROGRESSING, "the watch has yet to say how it ended")
            return Outcome(entry.state, self.cached_version(entry), poll=True, health=unknown)
        waiting = "" if entry.state.ready else _why_gone_job_is_unready(entry, run)
        state = ResourceState(reconciled=True) if waiting else _reconciled(entry, None)
        failed = _job_verdict(entry, Health.DEGRADED, _why_job_is_gone(JobOutcome.FAILED))
        health = failed if run is JobOutcome.FAILED else HEALTHY
        return Outcome(state, self.cached_version(entry) if watched else None, waiting=waiting, health=health)

    async def _read_and_write(self, entry: Entry, address: Address) -> Outcome:
        return await self._write(entry, address, await self.cluster.read(address))

    async def _write(self, entry: Entry, address: Address, found: Found | None) -> Outcome:
        cluster = self.cluster
        live = found[1] if found else None
        obj, handling = self.overridden(entry.resource, live)
        for _ in range(OVERRIDE_ROUNDS):
            if handling.disabled:
                return await self._give_up(entry)
            policy = self._policy(entry, handling, live)
            written = await self.applier.write_onto(found, self.owner, address, sendable(obj), policy)
            outcome = self._outcome(entry, address, handling, written)
            assert written.live is not None
            before, live, found = obj, written.live, (cluster.observe(address, written.live), written.live)
            obj, handling = self.overridden(entry.resource, live)
            if obj == before:
                return outcome
        raise Refused("its overrides change it again after every write", RESTLESS_SECONDS)

    def _outcome(self, entry: Entry, address: Address, handling: Handling, written: Written) -> Outcome:
        if written.action is not Action.NONE:
            metrics.ACTIONS.labels(written.action.value).inc()
        if written.action is Action.REPAIR and entry.has_own_target:
            message = f"{address} was changed or deleted, and has been restored"
            self.context.engine.events.emit(COMPOSITION, self.owner.meta, "Repaired", message, warning=False)
        if entry.resource.defines and self._may_have_just_changed(entry, written.live):
            # It stays established, but for a moment the server still prunes its objects by the old schema.
            waiting = "its schema may not be in use yet"
            return Outcome(ResourceState(reconciled=True), poll=True, waiting=waiting)
        state = _reconciled(entry, written.live)
        on_interval = handling.drift_on_interval
        if on_interval is None:
            on_interval = self.context.options.drift == "interval"
        ignores_events = on_interval and state.ready is not None
        return Outcome(
            state,
            version=written.version if written.watched and not ignores_events else None,
            poll=not (written.watched or ignores_events),
            interval=self._interval(handling),
            waiting=_waiting(entry, state, written.live),
            live=written.live,
            health_only=ignores_events and written.watched,
        )

    def _may_have_just_changed(self, entry: Entry, live: Obj | None) -> bool:
        """By this reconcile, by one whose answer was lost, or by a composition that shares the resource."""
        state, earlier = entry.state, self.previous.get(entry.target)
        if state.ready or (state.reconciled and not state.reconciliation_error):
            return False
        is_new = not (earlier and earlier.state.ready and earlier.resource.digest == entry.resource.digest)
        return is_new and live is not None and live["metadata"].get("generation", 0) > 1

    def _interval(self, handling: Handling) -> float | None:
        default = self.context.options.default_reconcile_interval if handling.default_interval else None
        return handling.interval or default

    async def _leave_to_hooks(self, entry: Entry) -> Outcome:
        earlier = self.previous.get(entry.target)
        if earlier and not (earlier.resource.directives.hook or entry.successor):
            return await self._give_up(entry)
        return Outcome(_reconciled(entry, None))

    async def _give_up(self, entry: Entry) -> Outcome:
        if not entry.resource.patch and (address := await self.locate(entry)):
            await removal.release(self.cluster, self.owner, address, keep_shared=False)
        # On a Patch or a Job, `deleted` records that it is still to be sent when it is switched on.
        unsent = entry.resource.patch and _is_unsent(entry.state)
        unsent |= is_job(entry.resource) and not was_created(entry.state)
        state = ResourceState(reconciled=True, ready=entry.state.ready or _now(), deleted=unsent)
        # Overrides may switch it on again, and nothing watches a resource without a claim.
        return Outcome(state, poll=bool(entry.resource.directives.overrides))

    async def _served(self, entry: Entry) -> Address:
        kind = await self.cluster.discovery.kind(entry.resource.api_version, entry.resource.kind)
        return Address.of(kind, entry.target.namespace, entry.target.name)

    async def locate(self, entry: Entry) -> Address | None:
        """Under any version that is served, if the manifest's is not. None proves that the kind is gone."""
        try:
            return await self._served(entry)
        except UnknownKind:
            group_kind = entry.target.group, entry.target.kind
            if group_kind not in self._located:
                self._located[group_kind] = await self.cluster.discovery.locate(*group_kind)
            kind = self._located[group_kind]
            return Address.of(kind, entry.target.namespace, entry.target.name) if kind else None

    async def _patch(self, entry: Entry, address: Address, fresh: bool, first: bool) -> Outcome:
        cluster, state = self.cluster, entry.state
        live = await cluster.client.find(*address)
        if (
            live
            and ObservedObject.of(address, live).claimant == self.owner.claimant
            and not plan.is_owned(entry)
        ):
            await removal.release(cluster, self.owner, address)  # The Patch has replaced it in the output.
        obj, handling = self.overridden(entry.resource, live)
        if handling.disabled:
            return await self._give_up(entry)
        interval = self._interval(handling)
        again = (fresh and interval and state.ready) or (first and entry.resource.directives.overrides)
        if live and (
            _is_unsent(state) or (again and await patches.would_change(cluster, address, live, obj))
        ):
            live = await patches.carry_out(
                cluster, self.owner.claimant, address, live, obj, foreground=handling.foreground
            )
            if live and handling.foreground and patches.deletes(obj):
                return Outcome(ResourceState(), poll=True, waiting=why_terminating(live))
        skipped = live is None or patches.deletes(obj)
        state = _reconciled(entry, None if skipped else live)
        directives = entry.resource.directives
        checked = live if not skipped and (directives.checks or directives.health_check) else None
        poll, waiting = not state.ready or checked is not None, _waiting(entry, state, live)
        return Outcome(state, poll=poll, interval=interval, waiting=waiting, live=checked)


def _reconciled(entry: Entry, live: Obj | None) -> ResourceState:
    """`live` is given whenever there is something to check."""
    ready = entry.state.ready
    if ready is None and live is None:
        ready = _now()
    elif ready is None and live and not (entry.resource.defines and not kinds_of(live)):
        ready = ready_since(entry.resource.directives.checks, live, _now())
    return ResourceState(reconciled=True, ready=ready)


def _waiting(entry: Entry, state: ResourceState, live: Obj | None) -> str:
    if state.ready or live is None:
        return ""
    return why_not_ready(entry.resource.directives.checks, live) or "it is not established"


def _why_gone_job_is_unready(entry: Entry, run: JobOutcome) -> str:
    """No check can be evaluated any more, so completion stands in for them."""
    if run is JobOutcome.COMPLETE or not entry.resource.directives.checks or Past.UNCHANGED in entry.past:
        return ""
    return _why_job_is_gone(run)


def _job_verdict(entry: Entry, health: Health, reason: str) -> Verdict:
    return HEALTHY if entry.resource.directives.ignores_health else Verdict(health, reason)


def _why_job_is_gone(run: JobOutcome) -> str:
    how = (
        "failed and has been removed"
        if run is JobOutcome.FAILED
        else "was removed before Fleet saw how it ended"
    )
    return f"it {how}; change its manifest to run it again"


def _is_unsent(patch: ResourceState) -> bool:
    return not patch.reconciled or patch.deleted or bool(patch.reconciliation_error)


def _now() -> datetime:
    return datetime.now(UTC)
