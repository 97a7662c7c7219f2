"""Brings one owned resource to its manifest, with as few requests as that takes."""

import copy
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple, Self

import orjson

from fleet.engine.apply import fields, manifests
from fleet.engine.apply.cluster import Found, TargetCluster, retry_on_conflict
from fleet.engine.apply.drift import contains, content_of, differs_in_atomics, has_lost_empties, is_intact
from fleet.engine.apply.field_managers import Ownership
from fleet.engine.apply.observed import ObservedObject
from fleet.engine.apply.origin import was_created
from fleet.engine.apply.owner_claims import (
    ADOPT,
    ADOPTED,
    CREATED,
    HASH,
    MARKS,
    ORIGIN,
    RELEASED,
    SHARED,
    Address,
    ApplyHistory,
    Disposition,
    Owner,
    digest_of,
    disposition,
    marks,
)
from fleet.engine.apply.patched import PATCHED, with_patches
from fleet.engine.apply.removal import why_terminating
from fleet.engine.apply.ssa import ServerSideApply, managed_by, may_be_due_to_live
from fleet.engine.deletion import holds_data
from fleet.engine.informer import partition_in, version_of
from fleet.engine.ratelimiter import RateLimiter
from fleet.kube.errors import ApiError, Conflict
from fleet.kube.kinds import Obj

_OBSTRUCTED_APPLIES = 3
"""The server converts before it validates, so one apply can meet two obstacles in turn."""


class Refused(Exception):
    """Fleet itself declines to write. The message says why."""

    def __init__(self, message: str, retry_after: float = 0) -> None:
        super().__init__(message)
        self.retry_after = retry_after


@dataclass(frozen=True, slots=True, kw_only=True)
class Policy:
    history: ApplyHistory = ApplyHistory.NEW
    create_only: bool = False
    replace: bool = False
    """PUT in place of apply."""
    fresh: bool = False
    """Read the resource, whatever the cache says."""
    want_live: bool = False
    """Return the live object, even if that takes a read."""
    previous: Obj | None = None
    """The manifest before this one, whose other fields are to go whoever manages them."""
    infer_previous: bool = False
    """For an owner that stores no manifests: take the previous one from `managedFields`."""
    predecessors: tuple[str, ...] = ()
    """Field managers whose fields are taken over."""


class Action(StrEnum):
    NONE = "none"
    CREATE = "create"
    APPLY = "apply"
    ADOPT = "adopt"
    REPAIR = "repair"


class Written(NamedTuple):
    action: Action
    live: Obj | None
    version: int
    watched: bool
    """Whether a change to the resource enqueues its owner. If not, the owner has to poll."""


class Applier:
    """Each target cluster has one, which `TargetClusters` keeps."""

    def __init__(self, cluster: TargetCluster) -> None:
        self.cluster = cluster
        self.repairs: RateLimiter[Address] = RateLimiter(cluster.engine.settings.repairs)

    def acting_as(self, user: str) -> Self:
        """A view that writes with that user's rights, and shares the count of repairs."""
        view = copy.copy(self)
        view.cluster = self.cluster.acting_as(user)
        return view

    def is_clean(self, owner: Owner, address: Address, digest: str) -> bool:
        """Whether the cache shows that `write` would have nothing to do."""
        seen = self.cluster.inventory.get(address)
        return seen is not None and seen.clean and _is_marked(seen, owner, digest)

    async def write(self, owner: Owner, address: Address, manifest: Obj, policy: Policy) -> Written:
        """Raises Refused or KubeError."""
        watched = await self.cluster.inventory.watches(address.kind)
        write = _Write(self, owner, address, manifest, policy, watched)
        return await retry_on_conflict(write.attempt)

    async def write_onto(
        self, found: Found | None, owner: Owner, address: Address, manifest: Obj, policy: Policy
    ) -> Written:
        """For a manifest made from what `TargetCluster.read` found. Raises Conflict if that has changed."""
        watched = await self.cluster.inventory.watches(address.kind)
        return await _Write(self, owner, address, manifest, policy, watched).onto(found)


def _is_marked(seen: ObservedObject, owner: Owner, digest: str) -> bool:
    return seen.digest == digest and seen.claimant == owner.claimant and seen.partition == owner.partition


class _Write:
    def __init__(
        self, applier: Applier, owner: Owner, address: Address, manifest: Obj, policy: Policy, watched: bool
    ) -> None:
        self._cluster = applier.cluster
        self._repairs = applier.repairs
        self._owner = owner
        self._address = address
        self._policy = policy
        self._watched = watched
        self._holds_data = holds_data(address.kind.group, address.kind.kind)
        self._digest = digest_of(manifest)
        self._manifest = self._unpatched = _prepared(manifest, address)
        self._ssa = ServerSideApply(self._cluster, address)
        self._accepted = False
        """It took a dry run to show that the resource satisfies the manifest."""
        self._marks = marks(
            owner, address, self._digest, labelled=self._cluster.inventory.labels(address.kind)
        )

    async def attempt(self, must_read: bool) -> Written:
        policy, seen = self._policy, self._cluster.inventory.get(self._address)
        if not (must_read or policy.fresh or self._cluster.restricted):
            if seen is None and policy.history is ApplyHistory.NEW:
                return await self._create()
            if seen and seen.claimant == self._owner.claimant and (done := await self._from_cache(seen)):
                return done
        return await self.onto(await self._cluster.read(self._address))

    async def onto(self, found: Found | None) -> Written:
        self._manifest = self._unpatched
        if found is None:
            return await self._create()
        seen, live = await self._yield_to_patches(*found) if found[0].patched else found
        if seen.claimant != self._owner.claimant:
            try:
                return await self._adopt_or_share(seen, live)
            finally:
                self._cluster.enqueue_claimant(self._owner, seen)
        if migration := self._migration(live):
            # A predecessor that is still running takes its fields back every time.
            if again := seen.digest == self._digest:
                await self._check_repair_backoff()
            seen = await self._migrate(live, migration)
            return await self._update(seen, Action.REPAIR if again else Action.APPLY)
        return await self._converge(seen, live)

    async def _yield_to_patches(self, seen: ObservedObject, live: Obj) -> Found:
        self._manifest, mark = with_patches(self._unpatched, live)
        if seen.claimant == self._owner.claimant and mark != live["metadata"]["annotations"][PATCHED]:
            live = await self._cluster.mark(self._address, seen, {"annotations": {PATCHED: mark or None}})
            seen = self._cluster.observe(self._address, live)
        return seen, live

    async def _from_cache(self, seen: ObservedObject) -> Written | None:
        """None if the cache is not enough, and the resource must be read."""
        if seen.patched:
            return None
        policy, live = self._policy, seen.live()
        if seen.digest != self._digest and not policy.create_only:
            return None if policy.predecessors else await self._update(seen, Action.APPLY)
        if policy.previous is not None:
            return None  # It was written, but its leftovers may not have been removed.
        if live is not None:
            return await self._converge(seen, live)
        if seen.clean and not policy.want_live and _is_marked(seen, self._owner, self._digest):
            return Written(Action.NONE, None, seen.version, self._watched)
        return None

    async def _adopt_or_share(self, seen: ObservedObject, live: Obj) -> Written:
        other = seen.claimant if seen.claimant and await self._cluster.exists(seen.claimant) else None
        verdict = disposition(
            claimed=other is not None,
            shared=seen.shared,
            same_manifest=seen.digest == self._digest,
            history=self._policy.history,
        )
        if other and verdict is Disposition.YIELD:
            raise Refused(f"it belongs to {other.key}, which has a different manifest for it")
        if seen.deleting:
            raise Refused(why_terminating(live))
        if verdict is Disposition.SHARE:
            if not seen.shared:
                live = await self._cluster.mark(self._address, seen, {"annotations": {SHARED: "true"}})
            return Written(Action.NONE, live, version_of(live), watched=False)
        if self._is_another_tenants(seen, live):
            raise Refused(
                "it exists already, in another namespace than its owner's; "
                f'to take it over, give its manifest the annotation {ADOPT}: "true"'
            )
        migration = self._migration(live)
        if self._holds_data:
            # Trust the origin annotation only on a known object: it may be a copy.
            known = not migration and self._policy.history is not ApplyHistory.NEW
            created = known and was_created(live, self._cluster)
            self._marks["annotations"][ORIGIN] = CREATED if created else ADOPTED
        if migration:
            return await self._update(await self._migrate(live, migration), Action.ADOPT)
        # What was written under this very manifest, by Eno for one, lacks nothing but the marks.
        settled = self._policy.history is ApplyHistory.SETTLED
        if self._policy.create_only or (settled and await self._contains_manifest(seen, live)):
            return await self._finish(
                Action.ADOPT, await self._cluster.mark(self._address, seen, self._marks)
            )
        return await self._update(seen, Action.ADOPT, live)

    def _is_another_tenants(self, seen: ObservedObject, live: Obj) -> bool:
        """Whether adoption takes another tenant's object. The history is no proof: a tenant can sway it."""
        home, there = self._owner.meta.namespace, self._address.namespace
        if not (self._cluster.has_tenants and home) or there in ("", home):
            return False
        annotations = self._manifest["metadata"].get("annotations")
        if isinstance(annotations, dict) and str(annotations.get(ADOPT)).strip().lower() == "true":
            return False
        if seen.claimant and seen.claimant.key.namespace == there:
            return True  # It is that tenant's own, even if it is shared or its claimant has gone.
        if not seen.claimant and RELEASED in (live["metadata"].get("annotations") or ()):
            return True
        return not (
            seen.claimant or fields.was_kept_by(live, self._cluster.manager, self._policy.predecessors)
        )

    async def _contains_manifest(self, seen: ObservedObject, live: Obj) -> bool:
        """As it is written or as the server normalises it. The marks do not count."""
        if self._is_intact(seen, live):
            return True
        try:
            outcome = await self._send(seen, dry_run=True)
        except ApiError as error:
            if may_be_due_to_live(error):
                return False
            raise
        outcome |= {"metadata": self._manifest["metadata"], "status": live.get("status")}
        if not contains(live, outcome):
            return False
        return not (seen.touched and differs_in_atomics(live, outcome, await self._ssa.schema()))

    def _is_intact(self, seen: ObservedObject, live: Obj) -> bool:
        applied = (
            None if self._policy.replace else orjson.loads(seen.applied or b"{}").get(self._cluster.manager)
        )
        return is_intact(live, self._manifest, applied, touched=seen.touched)

    async def _converge(self, seen: ObservedObject, live: Obj) -> Written:
        """The resource bears our claim, and `live` is the state that `seen` describes."""
        if seen.digest != self._digest and not self._policy.create_only:
            return await self._update(seen, Action.APPLY, live)
        if seen.deleting and self._policy.history is not ApplyHistory.SETTLED:
            raise Refused(why_terminating(live))
        if "labels" in self._marks and seen.partition != self._owner.partition:
            live = await self._cluster.mark(self._address, seen, {"labels": self._marks["labels"]})
            seen = self._cluster.observe(self._address, live)
        if self._policy.create_only or seen.deleting or await self._satisfies(seen, live):
            if self._policy.previous is not None and not (self._policy.create_only or self._policy.replace):
                live = await self._without_leftovers(live)
            return await self._finish(Action.NONE, live)
        await self._check_repair_backoff()
        return await self._update(seen, Action.REPAIR, live)

    async def _satisfies(self, seen: ObservedObject, live: Obj) -> bool:
        if seen.clean or self._is_intact(seen, live):
            return True
        self._accepted = content_of(live) == seen.accepted or await self._passes_dry_run(seen, live)
        return self._accepted

    async def _passes_dry_run(self, seen: ObservedObject, live: Obj) -> bool:
        if self._policy.replace:  # A PUT would also drop what others have added, which is no drift.
            return await self._contains_manifest(seen, live)
        body, labels = self._body(seen.preconditions(), seen.origin), live["metadata"].get("labels") or {}
        for name, value in manifests.default_labels(self._manifest).items():
            if labels.get(name) != value:  # The manifest does not set it, so that is no drift.
                body["metadata"].get("labels", {}).pop(name, None)
        if await self._ssa.would_change(live, body):
            return False
        if not (seen.touched and self._has_nulls):
            return True
        return not await self._ssa.unwanted(await self._ownership(seen, live), None, body)

    async def _create(self) -> Written:
        again = self._policy.history is ApplyHistory.SETTLED
        if again:
            await self._check_repair_backoff()
        # Version 1 creates an object that is missing, and conflicts with any that exists.
        body = self._body({"resourceVersion": "1"}, CREATED)
        live = await self._ssa.send(body)
        return await self._finish(Action.REPAIR if again else Action.CREATE, live)

    async def _update(self, seen: ObservedObject, action: Action, live: Obj | None = None) -> Written:
        policy = self._policy
        if policy.replace:
            return await self._finish(action, await self._send(seen))
        changed = policy.previous is not None or (policy.infer_previous and action is Action.APPLY)
        if not (changed or self._has_nulls):
            return await self._finish(action, await self._apply(seen, live))
        if seen.touched or action is Action.ADOPT:
            owners = await self._ownership(seen, live)
            if not fields.is_untracked(live := owners.live):
                if taken := await self._take_unwanted(seen, owners):
                    seen, live = self._cluster.observe(self._address, taken), taken
                return await self._finish(action, await self._apply(seen, live))
        # The answer shows, without a read, what the apply has left behind.
        return await self._finish(action, await self._without_leftovers(await self._apply(seen, live)))

    async def _apply(self, seen: ObservedObject, live: Obj | None) -> Obj:
        for left in reversed(range(_OBSTRUCTED_APPLIES)):
            try:
                result = await self._send(seen)
                break
            except ApiError as error:
                if not (left and may_be_due_to_live(error)):
                    raise
                body = self._body({}, seen.origin)
                live = await self._ssa.make_way(await self._ownership(seen, live), body, error)
                if live is None:
                    raise
                seen = self._cluster.observe(self._address, live)
        if has_lost_empties(result, self._manifest):
            return await self._send(self._cluster.observe(self._address, result))
        return result

    async def _without_leftovers(self, live: Obj) -> Obj:
        """`live` is the result of an apply."""
        seen = self._cluster.observe(self._address, live)
        taken = await self._take_unwanted(seen, Ownership(live, self._cluster.manager))
        return await self._apply(self._cluster.observe(self._address, taken), taken) if taken else live

    async def _take_unwanted(self, seen: ObservedObject, owners: Ownership) -> Obj | None:
        """None if the next apply leaves nothing behind as it is."""
        previous = self._policy.previous and _prepared(self._policy.previous, self._address)
        if self._policy.infer_previous and owners.is_shared:
            previous = owners.last_applied(await self._ssa.schema())
        paths = await self._ssa.unwanted(owners, previous, self._body({}, seen.origin))
        return await self._ssa.take(owners, paths) if paths else None

    async def _ownership(self, seen: ObservedObject, live: Obj | None) -> Ownership:
        """Of the state that `seen` describes. The cache has no `managedFields`."""
        if live is None or "managedFields" not in live["metadata"]:
            found = await self._cluster.read(self._address)
            if found is None or found[0].version != seen.version:
                raise Conflict(409, "Conflict", "the object has been modified")
            live = found[1]
        return Ownership(live, self._cluster.manager)

    @property
    def _has_nulls(self) -> bool:
        return bool(manifests.without_nulls(self._manifest) != self._manifest)

    async def _send(self, seen: ObservedObject, *, dry_run: bool = False) -> Obj:
        body, client = self._body(seen.preconditions(), seen.origin), self._cluster.client
        if not self._policy.replace:
            return await self._ssa.send(body, dry_run=dry_run)
        if seen.shared:
            body["metadata"]["annotations"][SHARED] = "true"
        return await client.replace(self._address.kind, body, manager=self._cluster.manager, dry_run=dry_run)

    async def _finish(self, action: Action, live: Obj) -> Written:
        """`live` satisfies the manifest: record that in the cache."""
        if (previous := self._policy.previous) and not self._policy.create_only:
            live = await self._ssa.without_empty_lists(live, previous, self._manifest)
        if action is Action.REPAIR:
            self._repairs.when(self._address)
        if action is not Action.NONE and (duplicates := self._ssa.duplicates):
            message = (
                f"{self._address}: left out {', '.join(duplicates)}, since a later item has the same key"
            )
            self._cluster.engine.events.emit(self._owner.kind, self._owner.meta, "DuplicateItems", message)
        if seen := self._cluster.inventory.remember(self._address, live):
            seen.body, seen.applied, seen.clean = None, b"", not (self._policy.create_only or seen.deleting)
            doubtful = self._accepted or not contains(live, self._manifest)
            seen.accepted = content_of(live) if seen.clean and doubtful else b""
        return Written(action, live, version_of(live), self._watched and self._is_visible(live))

    def _is_visible(self, live: Obj) -> bool:
        """Admission may strip the marks, and an aggregated API may keep neither them nor a version."""
        marked = HASH in (live["metadata"].get("annotations") or ())
        return marked and partition_in(live) == self._owner.partition and version_of(live) > 0

    def _migration(self, live: Obj) -> list[Obj] | None:
        if self._policy.create_only or not self._policy.predecessors:
            return None
        return fields.migrated(live, self._cluster.manager, self._policy.predecessors)

    async def _migrate(self, live: Obj, entries: list[Obj]) -> ObservedObject:
        """Take the predecessors' fields over, so that the next apply removes those that it does not name."""
        return self._cluster.observe(self._address, await self._ssa.patch(live, [managed_by(entries)]))

    async def _check_repair_backoff(self) -> None:
        if pause := self._repairs.remaining(self._address):
            found = await self._cluster.read(self._address)
            if found is None:
                raise Refused("something keeps deleting it, so repairs are slowed down", pause)
            writer = fields.last_writer(found[1], self._cluster.manager) or "another writer"
            raise Refused(f"{writer} keeps changing it, so repairs are slowed down", pause)

    def _body(self, preconditions: Obj, origin: str) -> Obj:
        metadata = self._manifest["metadata"]
        for field in self._marks:
            if not isinstance(metadata.get(field), dict | None):
                raise Refused(f"metadata.{field} must be a map")
        marked = {field: (metadata.get(field) or {}) | values for field, values in self._marks.items()}
        if "labels" in marked:
            marked["labels"] |= manifests.default_labels(self._manifest)
        if origin and self._holds_data:
            marked["annotations"].setdefault(ORIGIN, origin)  # An adoption has put its own among the marks.
        return self._manifest | {"metadata": metadata | marked | preconditions}


def _prepared(manifest: Obj, address: Address) -> Obj:
    return manifests.prepared(_addressed(manifest, address))


def _addressed(manifest: Obj, address: Address) -> Obj:
    """The manifest in the namespace that it goes to, and without marks that it copied from another object."""
    metadata = {key: value for key, value in manifest["metadata"].items() if key != "namespace"}
    if address.namespace:
        metadata["namespace"] = address.namespace
    for field in ("labels", "annotations"):
        if isinstance(values := metadata.get(field), dict):
            metadata[field] = {key: value for key, value in values.items() if key not in MARKS}
    return manifest | {"metadata": metadata | {"name": address.name}}
