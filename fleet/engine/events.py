"""Kubernetes Events, rate-limited and sent in the background. Losing one is never an error."""

import asyncio
import logging
from collections import OrderedDict
from datetime import UTC, datetime
from time import monotonic

from fleet.kube.client import Client
from fleet.kube.errors import KubeError
from fleet.kube.kinds import EVENT, Kind, Obj
from fleet.kube.meta import Meta

log = logging.getLogger(__name__)

QUIET_SECONDS = 60
"""An object gets one Event for a reason and a generation in this time."""
PER_SECOND = 10
BACKLOG = 200
MESSAGE_LENGTH = 1024


class Events:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._backlog: asyncio.Queue[Obj] = asyncio.Queue(BACKLOG)
        self._sent: OrderedDict[tuple[str, int, str], float] = OrderedDict()

    def emit(self, kind: Kind, meta: Meta, reason: str, message: str, *, warning: bool = True) -> None:
        """Tell the operator, in the log and on the object. The message must be free of secrets."""
        now = monotonic()
        while self._sent and next(iter(self._sent.values())) < now - QUIET_SECONDS:
            self._sent.popitem(last=False)
        if (meta.uid, meta.generation, reason) in self._sent:
            return
        self._sent[meta.uid, meta.generation, reason] = now
        where = f"{meta.namespace}/{meta.name}".lstrip("/")
        log.log(logging.WARNING if warning else logging.INFO, "%s %s: %s", kind.kind, where, message)
        if not self._backlog.full():
            self._backlog.put_nowait(_event(kind, meta, reason, message, warning))

    async def run(self) -> None:
        while True:
            event = await self._backlog.get()
            try:
                await self._client.create(EVENT, event)
            except KubeError as error:
                log.debug("An Event was lost: %s", error)
            await asyncio.sleep(1 / PER_SECOND)


def _event(kind: Kind, meta: Meta, reason: str, message: str, warning: bool) -> Obj:
    now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    return {
        "apiVersion": "v1",
        "kind": "Event",
        "metadata": {"namespace": meta.namespace or "default", "generateName": f"{kind.kind.lower()}-"},
        "involvedObject": {
            "apiVersion": kind.api_version,
            "kind": kind.kind,
            "namespace": meta.namespace,
            "name": meta.name,
            "uid": meta.uid,
        },
        "type": "Warning" if warning else "Normal",
        "reason": reason,
        "message": message[:MESSAGE_LENGTH],
        "source": {"component": "fleet"},
        "firstTimestamp": now,
        "lastTimestamp": now,
        "count": 1,
    }
