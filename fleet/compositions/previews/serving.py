"""Watches for previews, starts a shard's part in each, and removes those whose caller is gone."""

import asyncio
import logging
from contextlib import suppress
from typing import NamedTuple

import msgspec

from fleet.compositions.context import Context
from fleet.compositions.previews import exchange
from fleet.compositions.previews.errand import Errand
from fleet.compositions.previews.exchange import Request
from fleet.engine.cache import Cache, Source
from fleet.engine.workers import end_tasks
from fleet.kube.errors import Forbidden, KubeError
from fleet.kube.kinds import SECRET, Obj
from fleet.kube.meta import Meta, Partial

log = logging.getLogger(__name__)


class _Asked(NamedTuple):
    meta: Meta
    request: Request | None


class Previews:
    """Without a request, one idle watch. A shard does not wait for it, and runs on if it is forbidden."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._client = context.engine.client
        self._requests = Cache(
            self._client,
            SECRET,
            _parse,
            self._observe,
            namespace=context.engine.namespace,
            labels=f"{exchange.LABEL}={exchange.REQUEST}",
            fields=exchange.OF_TYPE,
        )
        self._requests.on_failure = self._failed
        self._is_refused = False
        self._errands: dict[str, tuple[Errand, asyncio.Task[None]]] = {}
        self._vigils: dict[str, asyncio.Task[None]] = {}
        self._tasks: set[asyncio.Task[None]] = set()

    async def run(self) -> None:
        try:
            await self._requests.run()
        finally:
            await end_tasks(list(self._tasks))

    def _observe(self, old: _Asked | None, new: _Asked | None, source: Source) -> None:
        if old:
            self._vigils.pop(old.meta.uid).cancel()
            if new is None or new.meta.uid != old.meta.uid:
                self._stop(old.meta)
        if new is None:
            return
        meta = new.meta
        self._vigils[meta.uid] = self._own(asyncio.create_task(self._expire(meta)))
        # One that is merely found may have been left long ago, and runs nothing before its next renewal.
        if new.request and meta.uid not in self._errands and (old or source is Source.EVENT):
            log.info("Previewing a change to the synthesizer %s", new.request.candidate.metadata.name)
            errand = Errand(self._context, meta, new.request)
            self._errands[meta.uid] = errand, self._own(asyncio.create_task(errand.run()))
        if meta.uid in self._errands:
            self._errands[meta.uid][0].answered |= exchange.answered(meta)

    async def _expire(self, meta: Meta) -> None:
        """By this shard's clock alone. The request's end, or a renewal, cancels it."""
        while True:
            await asyncio.sleep(exchange.PATIENCE_SECONDS)
            self._stop(meta)
            with suppress(KubeError):
                await self._client.delete(
                    SECRET, meta.namespace, meta.name, uid=meta.uid, resource_version=meta.resource_version
                )

    def _stop(self, meta: Meta) -> None:
        if running := self._errands.pop(meta.uid, None):
            running[1].cancel()

    def _own(self, task: asyncio.Task[None]) -> asyncio.Task[None]:
        self._tasks.add(task)
        task.add_done_callback(self._ended)
        return task

    def _ended(self, task: asyncio.Task[None]) -> None:
        self._tasks.discard(task)
        if not task.cancelled() and (error := task.exception()):
            log.error("A preview failed", exc_info=error)

    def _failed(self, error: KubeError) -> None:
        if isinstance(error, Forbidden) and not self._is_refused:
            self._is_refused = True
            log.warning("`fleet diff` will get no answer: %s", error)


def _parse(obj: Obj, _: _Asked | None) -> _Asked:
    return _Asked(msgspec.convert(obj, Partial).metadata, exchange.body_of(obj, Request))
