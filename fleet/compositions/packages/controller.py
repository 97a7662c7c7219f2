"""Resolves each Package's source, and pins the result in the Package's Synthesizer."""

import asyncio
import logging
from dataclasses import dataclass
from math import inf
from time import monotonic
from typing import Final

import msgspec

from fleet.compositions.api import Synthesizer, SynthesizerSpec
from fleet.compositions.context import Context
from fleet.compositions.helm_protocol import PACKAGE_SCHEME
from fleet.compositions.packages.api import PACKAGE, Package, PackageSpec, PackageStatus
from fleet.compositions.packages.snapshot import Revision, check, interval_of, synthesizer_spec
from fleet.compositions.packages.sources.cache import SourceCache
from fleet.compositions.pinning.controller import PinningController
from fleet.compositions.pinning.pinned import pinned_in
from fleet.compositions.pinning.synthesizer import NameTaken, keep_synthesizer
from fleet.compositions.status.phase import with_ready
from fleet.engine.reconcile import DONE, Result, done, requeue_after
from fleet.engine.tasks import end_tasks
from fleet.errors import UserError
from fleet.kube.errors import Forbidden, Invalid

log = logging.getLogger(__name__)

REFRESH: Final = "fleet.reconciler/refresh"
"""Any new value makes Fleet look at the source at once."""
_AT_ONCE: Final = 8


@dataclass
class _Resolution:
    occasion: object
    """What was asked. Another one calls for another look."""
    task: "asyncio.Task[None] | None" = None
    revision: Revision | None = None
    error: str = ""
    failures: int = 0
    due: float = 0


class PackageController(PinningController[Package]):
    kind, record = PACKAGE, Package

    def __init__(self, context: Context, sources: SourceCache) -> None:
        super().__init__(context)
        self._sources = sources
        self._resolutions: dict[str, _Resolution] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._turns = asyncio.Semaphore(_AT_ONCE)

    async def beside(self) -> None:
        try:
            await asyncio.Future()
        finally:
            self._resolutions.clear()
            await end_tasks(list(self._tasks))

    async def reconcile(self, name: str, obj: Package | None) -> Result:
        if obj is None or obj.metadata.deleting:
            self._forget(name)
            return DONE
        try:
            check(obj.spec)
        except UserError as error:
            self._forget(name)
            return await self._pin(obj, None, "InvalidSpec", str(error))
        if obj.spec.remote is None:
            return await self._pin(obj, None, spec=synthesizer_spec(obj.spec, None))
        resolution = self._resolve(obj)
        timer = requeue_after(resolution.due - monotonic(), "looks at its source again")
        if not (resolution.revision or resolution.error):
            return await self._pin(obj, None, "Resolving")
        # While the source is down, an edit of the values still goes out with the revision that is pinned.
        revision = resolution.revision or last_revision(self._context.synthesizers.get("", name), obj.spec)
        spec = synthesizer_spec(obj.spec, revision) if revision else None
        reason = "SourceFailed" if resolution.error else "Ready"
        return await self._pin(obj, revision, reason, resolution.error, spec) | timer

    def _resolve(self, package: Package) -> _Resolution:
        """Starts a look at the source if one is due. Its end enqueues the Package."""
        meta = package.metadata
        occasion = meta.uid, meta.generation, meta.annotations.get(REFRESH)
        if (resolution := self._resolutions.get(meta.name)) is None or resolution.occasion != occasion:
            self._forget(meta.name)
            resolution = self._resolutions[meta.name] = _Resolution(occasion)
        if resolution.due <= monotonic():
            resolution.due, resolution.task = inf, asyncio.create_task(self._look(package, resolution))
            self._tasks.add(resolution.task)
            resolution.task.add_done_callback(self._tasks.discard)
        return resolution

    async def _look(self, package: Package, resolution: _Resolution) -> None:
        assert package.spec.remote is not None
        pause = interval_of(package.spec.remote)
        try:
            async with self._turns:
                resolution.revision = await self._sources.resolve(package.spec)
            resolution.error, resolution.failures = "", 0
        except Exception as error:
            if not isinstance(error, UserError):
                log.exception("Package %s: to resolve its source ran into a bug", package.metadata.name)
            resolution.error = (
                str(error) if isinstance(error, UserError) else "internal error; see Fleet's log"
            )
            resolution.failures += 1
            pause = min(pause, self._context.options.timing.source_retry.after(resolution.failures))
        resolution.due = monotonic() + pause
        self.enqueue(package.metadata.name)

    def _forget(self, name: str) -> None:
        if (resolution := self._resolutions.pop(name, None)) and resolution.task:
            resolution.task.cancel()

    async def _pin(
        self,
        package: Package,
        revision: Revision | None,
        reason: str = "Ready",
        message: str = "",
        spec: SynthesizerSpec | None = None,
    ) -> Result:
        meta, old, synthesizers, result = package.metadata, package.status, self._context.synthesizers, DONE
        note = msgspec.json.encode([_address(package.spec), revision]).decode() if revision else ""
        try:
            live = await keep_synthesizer(self._client, synthesizers, meta.name, PACKAGE, meta, spec, note)
        except NameTaken as error:
            live, reason, message = None, "NameTaken", str(error)
        except (Forbidden, Invalid) as error:
            live, reason, message = None, "Refused", f"its Synthesizer is refused: {str(error)[:500]}"
            result = requeue_after(30, "its Synthesizer was refused")
        if reason == "Resolving" and old.observed_generation == meta.generation:
            return result  # As after a restart, which is worth no write.
        if reason == "Ready" and live and live.spec != spec:
            reason, message = "Undone", "its rollout was undone; a newer revision or an edit starts another"
        status = PackageStatus(
            observed_generation=meta.generation,
            revision=live.spec.image.removeprefix(PACKAGE_SCHEME) if live else "",
            conditions=with_ready(old.conditions, meta, reason, message, self._context.options.timing.now()),
        )
        if status == old:
            return result
        await self.write_status(meta, status)
        return result | done(f"is {reason}")


def last_revision(live: Synthesizer | None, spec: PackageSpec) -> Revision | None:
    """The newest that was pinned, also if it has been undone. None if that was of another source."""
    try:
        address, revision = msgspec.json.decode(pinned_in(live).note, type=tuple[list[str], Revision])
    except msgspec.DecodeError:
        return None
    return revision if address == _address(spec) else None


def _address(spec: PackageSpec) -> list[str]:
    fields = ("repository", "chart", "version", "url", "ref", "path")
    return [getattr(spec.remote, field) for field in fields if hasattr(spec.remote, field)]
