"""Whether the cluster behind one client answers, and which cluster it is."""

import asyncio
from contextlib import suppress
from math import inf
from typing import NamedTuple

from fleet.engine.ratelimiter import Backoff
from fleet.engine.settings import Settings
from fleet.kube.client import Client
from fleet.kube.errors import Forbidden, KubeError, NotFound, Unreachable
from fleet.kube.kinds import NAMESPACE
from fleet.kube.slow_requests import SlowRequests

_RETRY = Backoff(0.1, 2)
_OUTAGES = (0, 401, 502, 503, 504)


class ClusterAway(Exception):
    """The cluster does not answer, or is not the one that was meant. That is no fault of any resource."""


class Identity(NamedTuple):
    uid: str
    """That of the namespace kube-system. Empty if it may not be read, and need not be."""
    version: str


class Liveness:
    """Probes when a request casts doubt, and before a write that no recent probe vouches for."""

    def __init__(self, client: Client, settings: Settings, *, identifies: bool) -> None:
        self.identity: Identity | None = None
        self.is_up = False
        self.slow = SlowRequests(self._probe_if_stale)
        self._client, self._settings, self._identifies = client, settings, identifies
        self._loop = asyncio.get_running_loop()
        self._confirmed = self._versioned = -inf
        self._wanted = asyncio.Event()
        self._next: asyncio.Future[None] | None = None
        self._latest: asyncio.Future[None] | None = None
        """Both end with a probe that began after some doubt: the next to begin, and the last asked for."""
        self.failing_since: float | None = None
        self._failures = 0
        client.guard(self.confirm, self._observe, self.slow)

    async def confirm(self) -> None:
        """Raises ClusterAway, unless the cluster is known to be there, and to be the same as before."""
        if self.is_up and self._is_stale and not (self._latest and not self._latest.done()):
            self._doubt()
        if self.is_up and self._latest and not self._latest.done():
            await asyncio.shield(self._latest)
        if not self.is_up:
            raise ClusterAway

    async def probe(self) -> None:
        """Waits until one is due. Raises KubeError after an outage, or if another cluster answers."""
        if self._failures:
            await asyncio.sleep(_RETRY.after(self._failures))
        elif self.identity:
            with suppress(TimeoutError):
                async with asyncio.timeout(self._settings.probe_seconds):
                    await self._wanted.wait()
        self._wanted.clear()
        began, answered, self._next = self._loop.time(), self._next, None
        try:
            found = await self._ask(began)
        except KubeError:
            self.is_up, self._failures, self._versioned = False, self._failures + 1, -inf
            self.failing_since = began if self.failing_since is None else self.failing_since
            lasts = self._loop.time() >= self.failing_since + self._settings.outage_seconds
            if lasts or self.identity is None:
                raise
        except asyncio.CancelledError:
            self.is_up = False
            raise
        else:
            self.is_up = self.identity is None or self.identity.uid == found.uid
            if not self.is_up:
                raise Unreachable(f"another cluster now answers for {self._client.server}")
            self.identity, self._confirmed, self.failing_since, self._failures = found, began, None, 0
        finally:
            if answered:
                answered.set_result(None)

    def close(self) -> None:
        self.is_up = False
        if self._next:
            self._next.set_result(None)
        self._next = None

    @property
    def _is_stale(self) -> bool:
        return self._loop.time() > self._confirmed + self._settings.silence_seconds

    async def _ask(self, now: float) -> Identity:
        uid, version = "", self.identity.version if self.identity else ""
        try:
            async with asyncio.timeout(self._settings.outage_seconds):
                with suppress(*(() if self._identifies else (Forbidden, NotFound))):
                    found = await self._client.get(NAMESPACE, "", "kube-system", metadata_only=True)
                    uid = str(found["metadata"]["uid"]) if self._identifies else ""
                if self._identifies and now >= self._versioned + self._settings.probe_seconds:
                    version = str((await self._client.request("GET", "/version"))["gitVersion"])
                    self._versioned = now
        except TimeoutError:
            raise Unreachable(f"cannot reach {self._client.server}: no answer in time") from None
        except (LookupError, TypeError):
            raise Unreachable(f"{self._client.server} did not answer as an API server does") from None
        return Identity(uid, version)

    def _observe(self, verb: str, kind: str, code: int) -> None:
        """A watch that was cut goes on with a list, and another cluster may answer that."""
        if self.is_up and (verb == "list" or code in _OUTAGES):
            self._doubt()

    def _doubt(self) -> None:
        self._latest = self._next = self._next or self._loop.create_future()
        self._wanted.set()

    def _probe_if_stale(self) -> None:
        if self._is_stale:
            self._wanted.set()
