"""The duty that posts each halted rollout, held deletion and lost cluster once."""

import asyncio
import logging
from collections.abc import Coroutine, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from time import monotonic
from typing import Any, NamedTuple

from prometheus_client import Counter

from fleet.compositions.clusters.api import TARGET_CLUSTER, parse_cluster
from fleet.compositions.options import Options
from fleet.compositions.rollouts import record
from fleet.engine.controller import EngineController
from fleet.engine.informer import Informer
from fleet.engine.manager import Duty, Engine
from fleet.engine.metrics import REGISTRY
from fleet.engine.optional_kind import while_served
from fleet.engine.ratelimiter import Backoff
from fleet.kube.errors import KubeError
from fleet.kube.kinds import CONFIG_MAP
from fleet.notifications.held_deletions import HeldDeletions
from fleet.notifications.ledger import Ledger
from fleet.notifications.notices import Notice, halts_in, loss_of
from fleet.notifications.slack import PostFailed, Webhook, message

log = logging.getLogger(__name__)

POSTS = Counter("fleet_notifications_total", "Posts to --notify.", ["result"], registry=REGISTRY)


class Timing(NamedTuple):
    """In seconds."""

    look: float = 3
    gap: float = 30
    """Between two messages. What happens meanwhile goes into the next."""
    post: float = 10
    retry: Backoff = Backoff(5, 300)
    grace: float = 2
    """How long a post that is under way may keep its shard from giving the duty up."""
    memory: float = 3600


@dataclass(frozen=True)
class Notifications(EngineController):
    """It runs beside the compositions controller with these `options`, and needs no further right."""

    webhook: Webhook
    options: Options
    timing: Timing = Timing()  # noqa: RUF009 (it is immutable)

    def install(self, engine: Engine) -> None:
        for result in ("posted", "failed"):
            POSTS.labels(result)  # So that the series start at zero.
        engine.add(Duty(lambda: _Notifier(engine, self).run()))


class _Notifier:
    def __init__(self, engine: Engine, settings: Notifications) -> None:
        self._engine, self._webhook, self._timing = engine, settings.webhook, settings.timing
        self._ledger = Ledger(engine.client, engine.namespace, settings.timing.memory)
        self._holds = HeldDeletions(engine, settings.options)
        self._halts: Informer[list[Notice]] = Informer(
            engine.client,
            CONFIG_MAP,
            lambda obj, _: halts_in(record.parse_record(obj)) or None,
            namespace=engine.namespace,
            labels=record.LABEL,
        )
        self._losses: Informer[Notice] | None = None
        self._failures = 0

    async def run(self) -> None:
        async with asyncio.TaskGroup() as group:
            group.create_task(self._halts.run())
            group.create_task(while_served(self._engine.client, TARGET_CLUSTER, self._watch_clusters))
            pause = 0.0
            while True:
                await asyncio.sleep(max(pause, self._timing.look))
                try:
                    pause = await self._look()
                except KubeError as error:
                    log.warning("Notifications wait for the API server: %s", error)
                    pause = self._timing.gap

    async def _watch_clusters(self) -> None:
        self._losses = Informer(
            self._engine.client, TARGET_CLUSTER, lambda obj, _: loss_of(parse_cluster(obj))
        )
        try:
            await self._losses.run()
        finally:
            self._losses = None

    async def _look(self) -> float:
        """Returns how long to wait before the next."""
        start = monotonic()
        await self._ledger.load(start)
        await self._holds.refresh()
        rest = 10 * (monotonic() - start)  # A list of many partitions must not take the shard.
        # An undo stays in the history, but is told only while the ledger is sure to remember it.
        recent = datetime.now(UTC) - timedelta(seconds=self._timing.memory)
        halts = (each for halts in self._halts for each in halts if not each.ended or each.ended > recent)
        present = {each.id: each for each in (*halts, *self._holds, *(self._losses or ()))}
        self._ledger.review(present, monotonic())
        if not (new := [each for each in present.values() if each.id not in self._ledger]):
            await self._ledger.save()
            return min(rest, self._timing.retry.longest)
        return await _with_grace(self._post(new), self._timing.grace)

    async def _post(self, notices: Sequence[Notice]) -> float:
        try:
            await self._webhook.post(message(self._engine.namespace, notices), self._timing.post)
        except PostFailed as error:
            self._failures += 1
            pause = max(self._timing.retry.after(self._failures), error.retry_after)
            POSTS.labels("failed").inc()
            log.warning("A post to --notify failed, and is tried again in %.0f s: %s", pause, error)
            return pause
        self._failures = 0
        POSTS.labels("posted").inc()
        self._ledger.add((notice.id for notice in notices), monotonic())
        await self._ledger.save()
        return self._timing.gap


async def _with_grace(posting: Coroutine[Any, Any, float], seconds: float) -> float:
    """If a move came between a post and its record, the next owner would post it again."""
    task = asyncio.create_task(posting)
    try:
        return await asyncio.shield(task)
    except asyncio.CancelledError:
        asyncio.get_running_loop().call_later(seconds, task.cancel)
        while not task.done():
            with suppress(asyncio.CancelledError, KubeError):  # The engine cancels a duty until it has ended.
                await asyncio.shield(task)
        raise
