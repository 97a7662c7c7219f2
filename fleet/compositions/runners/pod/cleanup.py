"""Deletes synthesis Pods that nothing waits for: a dead shard's, and those kept for a while after failing."""

import asyncio
import logging
import time
from contextlib import suppress

from fleet.compositions.runners.pod.manifest import LABEL, NAME_PREFIX, POD
from fleet.engine.informer import name_of
from fleet.engine.ratelimiter import Backoff
from fleet.engine.release import Released
from fleet.kube.client import Client
from fleet.kube.errors import Conflict, KubeError, NotFound
from fleet.kube.kinds import Obj

log = logging.getLogger(__name__)

FAILED_AT = "fleet.reconciler/failed-at"
"""On a Pod that is kept, in seconds since 1970."""

_SETTLE_SECONDS = 1
"""The watch can show a Pod just after its run has deleted it. That needs no second request."""
_RETRY = Backoff(1, 30)


class PodCleanup:
    def __init__(self, client: Client, keep: float) -> None:
        self._client = client
        self._keep = keep
        self._timers: dict[str, asyncio.TimerHandle] = {}
        self._due: asyncio.Queue[tuple[Obj, int]] = asyncio.Queue()

    def add(self, pod: Obj, *, inherited: bool = False) -> None:
        """Replaces what was known of it."""
        meta = pod["metadata"]
        failed_at = (meta.get("annotations") or {}).get(FAILED_AT, "")
        age = time.time() - int(failed_at) if failed_at.isdecimal() and len(failed_at) < 20 else self._keep
        self._schedule(meta, max(self._keep - max(age, 0), 0 if inherited else _SETTLE_SECONDS), 0)

    async def cleared(self) -> None:
        """Returns once each Pod that is due has been deleted, or that has failed."""
        await self._due.join()

    def forget(self, name: str) -> None:
        if timer := self._timers.pop(name, None):
            timer.cancel()

    async def run(self) -> None:
        while True:
            meta, failures = await self._due.get()
            try:
                # After a conflict the watch brings the newer state, which may say that the Pod is kept.
                with suppress(NotFound, Conflict):
                    await self._client.delete(
                        POD, meta["namespace"], meta["name"], resource_version=meta["resourceVersion"]
                    )
            except KubeError as error:
                if (failures + 1).bit_count() == 1:
                    log.warning("Cannot delete the synthesis Pod %s: %s", meta["name"], error)
                if meta["name"] not in self._timers:
                    self._schedule(meta, _RETRY.after(failures + 1), failures + 1)
            self._due.task_done()

    def _schedule(self, meta: Obj, seconds: float, failures: int) -> None:
        def fall_due() -> None:
            self.forget(meta["name"])
            self._due.put_nowait((meta, failures))

        if seconds:
            self.forget(meta["name"])
            self._timers[meta["name"]] = asyncio.get_running_loop().call_later(seconds, fall_due)
        else:
            fall_due()


async def remove_synthesis_pods(client: Client, outcome: Released, *, dry_run: bool) -> None:
    """Those that no shard is left to delete. An uninstall can take Fleet's rights before its shards stop."""
    with outcome.noting(POD.resource, "synthesis Pods cannot be removed ({})"):
        found = await client.items(POD, labels=LABEL, metadata_only=True)
        for namespace, name in map(name_of, found):
            if name.startswith(NAME_PREFIX):
                if not dry_run:
                    with suppress(NotFound):
                        await client.delete(POD, namespace, name)
                outcome.objects.add((POD, namespace, name))
