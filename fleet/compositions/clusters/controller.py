"""Keeps the status and the finalizer of each TargetCluster whose partition this shard has."""

import asyncio
from collections import Counter
from datetime import datetime

from msgspec.structs import replace

from fleet.compositions import tallies
from fleet.compositions.api import COMPOSITION, Composition, in_flight, parse
from fleet.compositions.cached_client import put_status
from fleet.compositions.clusters.api import (
    IN_USE,
    REBUILT,
    TARGET_CLUSTER,
    ClusterObject,
    ClusterStatus,
    home_of,
    tenants_of,
)
from fleet.compositions.clusters.targets import Targets
from fleet.compositions.options import Options
from fleet.compositions.slices.first_output import read_first
from fleet.compositions.status.phase import with_ready
from fleet.compositions.target_name import TARGET, target_of
from fleet.engine.apply.liveness import Identity
from fleet.engine.apply.remote import Trouble
from fleet.engine.manager import Engine
from fleet.engine.partitions import Key
from fleet.engine.reconcile import DONE, Priority, Result, done, requeue_after
from fleet.engine.workqueue import WorkQueue
from fleet.errors import UserError
from fleet.kube.client import Client
from fleet.kube.errors import one_line

_READY = Trouble("Ready", "")
_REASONS = ("Ready", "Unreachable", "Refused", "InvalidCredentials", "InvalidSpec", "Rebuilt")
_IN_USE_POLLS = 5


class ClusterController:
    def __init__(self, engine: Engine, options: Options, targets: Targets) -> None:
        self._engine, self._timing, self._targets = engine, options.timing, targets
        self._workqueue = WorkQueue(self._reconcile, engine.settings._replace(workers=8))
        self._written: dict[str, ClusterStatus] = {}
        self._counted: dict[str, str] = {}
        self._counts: Counter[str] = engine.tally(tallies.CLUSTERS)
        self._counts.update(dict.fromkeys(_REASONS, 0))
        targets.on_change = self._enqueue

    async def run(self) -> None:
        try:
            await asyncio.Future()
        finally:
            await self._workqueue.close()

    def _enqueue(self, name: str) -> None:
        if name in self._counted or (name and home_of(name) in self._targets.held):
            self._workqueue.enqueue(Key(TARGET_CLUSTER.kind, "", name))

    async def _reconcile(self, key: Key, _: Priority) -> Result:
        stored, target = self._targets.stored.get("", key.name), self._targets.connected.get(key.name)
        if not (stored and target and home_of(key.name) in self._targets.held):
            self._written.pop(key.name, None)
            self._count(key.name, "")
            return DONE
        meta = stored.metadata
        status = status_of(stored, target.remote.identity, target.trouble, self._timing.now())
        self._count(key.name, status.conditions[0].reason if status.conditions else "")
        if self._engine.pauses.everything:
            return requeue_after(self._timing.poll, "waits for the end of a pause")
        if IN_USE not in meta.finalizers:
            return DONE if meta.deleting else await self._set_finalizers(stored, [*meta.finalizers, IN_USE])
        # Another Fleet, with another scope, may see it otherwise, and must not be written over for ever.
        if status != stored.status and (
            status != self._written.get(key.name) or not stored.status.conditions
        ):
            self._targets.stored.remember(await put_status(self._engine.client, TARGET_CLUSTER, meta, status))
            self._written[key.name] = status
            self._tell(stored, status)
            return requeue_after(0, "wrote its status")
        return await self._finalize(stored) if meta.deleting else DONE

    async def _finalize(self, stored: ClusterObject) -> Result:
        meta = stored.metadata
        assert meta.deletion_timestamp is not None
        age = (self._timing.now() - meta.deletion_timestamp).total_seconds()
        if 0 <= age < self._timing.poll:
            return requeue_after(self._timing.poll - age, "waits for every shard to see its deletion")
        if await users_of(self._engine.client, meta.name):
            return requeue_after(_IN_USE_POLLS * self._timing.poll, "it is in use")
        return await self._set_finalizers(stored, [each for each in meta.finalizers if each != IN_USE])

    async def _set_finalizers(self, stored: ClusterObject, finalizers: list[str]) -> Result:
        meta = stored.metadata
        patch = {"metadata": {"resourceVersion": meta.resource_version, "finalizers": finalizers}}
        await self._engine.client.patch(TARGET_CLUSTER, "", meta.name, patch)
        return done("changed its finalizer")

    def _count(self, name: str, reason: str) -> None:
        if before := self._counted.pop(name, ""):
            self._counts[before] -= 1
        if reason:
            self._counted[name] = reason
            self._counts[reason] += 1

    def _tell(self, stored: ClusterObject, status: ClusterStatus) -> None:
        before, now = stored.status.conditions[:1], status.conditions[0]
        was = before[0].reason if before else _READY.reason
        if now.reason == _READY.reason != was:
            self._engine.events.emit(TARGET_CLUSTER, stored.metadata, "Back", "it is back", warning=False)
        elif now.reason != was and (was == _READY.reason or now.reason == "Rebuilt"):
            self._engine.events.emit(TARGET_CLUSTER, stored.metadata, now.reason, now.message)


def status_of(
    stored: ClusterObject, identity: Identity | None, trouble: Trouble | None, now: datetime
) -> ClusterStatus:
    """While neither an answer nor a lasting failure has come, it stays as it is."""
    status, meta = stored.status, stored.metadata
    if identity and (status.uid in ("", identity.uid) or meta.annotations.get(REBUILT) == identity.uid):
        status, trouble = replace(status, uid=identity.uid, new_uid="", version=identity.version[:63]), _READY
    elif identity:
        status = replace(status, new_uid=identity.uid)
    try:
        tenants_of(stored)
    except UserError as error:
        trouble = Trouble("InvalidSpec", str(error))
    if trouble is None:
        return status
    message = one_line(trouble.message)[:500]
    return replace(status, conditions=with_ready(status.conditions, meta, trouble.reason, message, now))


async def users_of(client: Client, name: str) -> int:
    """How many compositions have output for the cluster, or are about to. It is a consistent read."""
    found = await client.items(COMPOSITION, labels=f"{TARGET}={name}")
    compositions = [parse(obj, Composition) for obj in found]
    return sum([await _has_begun(client, each) for each in compositions if target_of(each) == name])


async def _has_begun(client: Client, composition: Composition) -> bool:
    status, meta = composition.status, composition.metadata
    return bool(status.current_synthesis or in_flight(composition) or await read_first(client, meta))
