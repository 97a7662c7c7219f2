"""A controller that runs once in the fleet, for a cluster-scoped kind whose CRD need not be installed."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Coroutine
from typing import Any, Final, Generic, TypeVar

import msgspec

from fleet.compositions.api import Synthesizer
from fleet.compositions.cached_client import put_status
from fleet.compositions.context import Context
from fleet.compositions.pinning.pinned import pinned_in
from fleet.engine.informer import Informer, Source, typed
from fleet.engine.optional_kind import while_served
from fleet.engine.partitions import Key
from fleet.engine.reconcile import Priority, Result, requeue_after
from fleet.engine.workqueue import WorkQueue
from fleet.kube.kinds import Kind
from fleet.kube.meta import Meta, Partial

T = TypeVar("T", bound=Partial)

_PAUSE_POLL_SECONDS: Final = 2


class PinningController(ABC, Generic[T]):
    kind: Kind
    record: type[T]

    def __init__(self, context: Context) -> None:
        self._context, self._client = context, context.engine.client
        self._workqueue: WorkQueue | None = None
        self._cache: Informer[T]
        context.synthesizers.handlers.append(self._synthesizer_changed)

    @abstractmethod
    async def reconcile(self, name: str, obj: T | None) -> Result: ...

    @abstractmethod
    def beside(self) -> Coroutine[Any, Any, None]:
        """Runs for as long as the objects are reconciled."""

    def enqueue(self, name: str) -> None:
        if self._workqueue:
            self._workqueue.enqueue(Key(self.kind.kind, "", name))

    async def write_status(self, meta: Meta, status: msgspec.Struct) -> None:
        self._cache.remember(await put_status(self._client, self.kind, meta, status))

    async def run(self) -> None:
        """The duty. It serves the kind whenever its CRD is established."""
        await while_served(self._client, self.kind, self._serve)

    async def _serve(self) -> None:
        self._cache = Informer(self._client, self.kind, typed(self.record), self._changed)
        self._workqueue = workqueue = WorkQueue(self._handle)
        try:
            async with asyncio.TaskGroup() as group:
                group.create_task(self._cache.run())
                await self._cache.synced.wait()
                for synthesizer in self._context.synthesizers:
                    self._synthesizer_changed(None, synthesizer, Source.LIST)
                await self.beside()
        finally:
            self._workqueue = None
            await workqueue.close()

    async def _handle(self, key: Key, _: Priority) -> Result:
        await self._cache.synced.wait()
        if self._context.engine.pauses.everything:
            return requeue_after(_PAUSE_POLL_SECONDS, "waits for the end of a pause")
        return await self.reconcile(key.name, self._cache.get("", key.name))

    def _changed(self, old: T | None, new: T | None, source: Source) -> None:
        if (either := new or old) and source is not Source.OWN:
            self.enqueue(either.metadata.name)

    def _synthesizer_changed(self, old: Synthesizer | None, new: Synthesizer | None, source: Source) -> None:
        if self._workqueue and (either := new or old):
            kind, _, name = pinned_in(either).owner.partition("/")
            # One that is someone else's may have stood in the way.
            names = [name] if kind == self.kind.kind else [n for _, n in self._cache.names() if not new]
            for each in names:
                self.enqueue(each)
