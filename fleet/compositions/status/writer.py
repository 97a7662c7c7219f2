"""The one writer of a composition's status.

A status that will be overtaken within moments may be postponed: this shard's cache shows it, and the server
gets only the one that follows. That is for a status whose loss in a crash costs nothing.
"""

import asyncio
from dataclasses import dataclass
from datetime import UTC, datetime

from msgspec.structs import replace

from fleet.compositions.api import Composition, CompositionStatus, Synthesis, in_flight
from fleet.compositions.cached_client import CachedClient
from fleet.compositions.status.phase import Situation, describe
from fleet.engine.reconcile import DONE, Result, done, requeue_after
from fleet.kube.meta import Meta

DISPATCH_SECONDS = 2
"""The server drops a dispatch that it has not stored by then, so a dead shard's cannot land later."""


@dataclass(slots=True)
class _Postponed:
    status: CompositionStatus
    stored: CompositionStatus
    version: int
    """The resourceVersion at which the server had `stored`."""
    since: float
    is_sent: bool = False
    """A write has been tried since, and may land at any time."""


class StatusWriter:
    def __init__(self, compositions: CachedClient[Composition]) -> None:
        self._compositions = compositions
        self._postponed: dict[str, _Postponed] = {}
        """By uid."""

    async def write(
        self, meta: Meta, status: CompositionStatus, situation: Situation, *, timeout: float | None = None
    ) -> Composition:
        """Record that a synthesis starts or ends. Raises Conflict if the composition is newer than `meta`."""
        return await self._write(meta, describe(meta, status, situation, datetime.now(UTC)), timeout)

    async def report(self, seen: Composition, current: Synthesis | None, situation: Situation) -> Result:
        """Record what a reconcile found, unless that is stored already, or obsolete."""
        latest = self._compositions.cache.get(seen.metadata.namespace, seen.metadata.name)
        if latest is None or _basis(latest) != _basis(seen):
            return DONE
        status = replace(latest.status, current_synthesis=current)
        status = describe(latest.metadata, status, situation, datetime.now(UTC))
        if postponed := self._postponed.get(latest.metadata.uid):
            if in_flight(latest):
                if self._compositions.storable(status) != latest.status:
                    self.postpone(latest, status, situation)
                return DONE
            postponed.is_sent |= self._compositions.storable(status) != latest.status
        return await self._compositions.update_status(latest, status)

    def postpone(
        self, seen: Composition, status: CompositionStatus, situation: Situation
    ) -> Composition | None:
        """Put the status into the cache alone. None if it has to be written instead."""
        meta = seen.metadata
        fresh = _Postponed(seen.status, seen.status, int(meta.resource_version), _clock())
        postponed = self._postponed.get(meta.uid, fresh)
        if postponed.is_sent or not self._compositions.is_latest(seen):
            return None
        postponed.status = self._compositions.storable(describe(meta, status, situation, datetime.now(UTC)))
        self._postponed[meta.uid] = postponed
        shown = replace(seen, status=postponed.status)
        self._compositions.cache.amend(meta.namespace, meta.name, shown)
        return shown

    def is_postponed(self, meta: Meta) -> bool:
        return meta.uid in self._postponed

    def as_shown(self, read: Composition) -> Composition:
        """One from the server, with the status that is postponed for it, unless another has been stored."""
        if postponed := self._postponed.get(read.metadata.uid):
            if read.status == postponed.stored:
                return replace(read, status=postponed.status)
            if int(read.metadata.resource_version) > postponed.version:
                self.forget(read.metadata)
        return read

    async def flush(self, latest: Composition | None, patience: float) -> Result:
        """Write what is still postponed. A synthesis in flight has `patience` seconds to overtake it."""
        if latest is None or (postponed := self._postponed.get(latest.metadata.uid)) is None:
            return DONE
        if in_flight(latest) and (left := postponed.since + patience - _clock()) > 0:
            return requeue_after(left, "its synthesis is not recorded yet")
        await self._write(latest.metadata, latest.status, DISPATCH_SECONDS if in_flight(latest) else None)
        return done("wrote its status")

    def forget(self, meta: Meta) -> None:
        self._postponed.pop(meta.uid, None)

    async def _write(self, meta: Meta, status: CompositionStatus, timeout: float | None) -> Composition:
        if postponed := self._postponed.get(meta.uid):
            postponed.is_sent = True
        written = await self._compositions.write_status(meta, status, timeout=timeout)
        if self._postponed.get(meta.uid) is postponed:
            self.forget(meta)
        return written


def _clock() -> float:
    return asyncio.get_running_loop().time()


def _basis(composition: Composition) -> tuple[object, ...]:
    return composition.metadata.uid, composition.metadata.generation, composition.status.current_synthesis
