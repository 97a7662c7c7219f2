"""Following one kind for ever: a list, then every change after it."""

import asyncio
import random
import time
from collections.abc import Callable
from contextlib import aclosing
from typing import Protocol

from fleet.kube.client import Client
from fleet.kube.errors import ApiError, Gone, KubeError
from fleet.kube.kinds import Kind, Obj

_FIRST_PAUSE = 0.1
_LONGEST_PAUSE = 5.0
_HEALTHY = 10.0
"""A request that lasts this long resets the back-off, although it brought no event."""


class Sink(Protocol):
    """Where a watch delivers. An exception from here ends `Watch.run`."""

    def listing(self) -> Callable[[Obj], None]:
        """A list begins. Returns the collector for its items. A list that fails is never completed."""

    def listed(self, version: int) -> None:
        """The latest list is complete, and replaces all that came before it."""

    def changed(self, obj: Obj) -> None: ...

    def deleted(self, obj: Obj) -> None:
        """The object was deleted, or only left the selector."""

    def failed(self, error: KubeError) -> None:
        """A request failed. The watch tries again by itself."""


class Watch:
    """Lists again only when the server no longer has the changes since `version`."""

    def __init__(
        self,
        client: Client,
        kind: Kind,
        sink: Sink,
        *,
        namespace: str = "",
        labels: str = "",
        fields: str = "",
        metadata_only: bool = False,
        longest_pause: float = _LONGEST_PAUSE,
    ) -> None:
        self.kind = kind
        self.labels = labels
        self.version = 0
        """The cursor: 0 until the first list is complete, and advanced before the sink is called."""
        self._client = client
        self._sink = sink
        self._namespace = namespace
        self._fields = fields
        self._metadata_only = metadata_only
        self._longest_pause = longest_pause
        self._must_list = True
        self._newest = 0
        """Where the cursor was before `select` set it back. No list may take the sink behind it."""
        self._selection = 0
        self._following: asyncio.Task[None] | None = None

    async def run(self) -> None:
        """Runs until it is cancelled."""
        while True:
            following = self._following = asyncio.create_task(self._follow())
            try:
                await asyncio.wait([following])
            finally:
                self._selection += 1
                if following.cancel():
                    await asyncio.wait([following])
            if not following.cancelled():
                following.result()

    def select(self, labels: str, *, since: int | None = None) -> None:
        """Goes on with another selector, from `since` if that is earlier than the cursor, without a list.

        Nothing of the present request reaches the sink afterwards, even if the sink itself calls this.
        A list that is under way starts again.
        """
        self.labels = labels
        if since is not None and since < self.version:
            self._newest = max(self._newest, self.version)
            self.version = since
            self._must_list |= since == 0
        self._selection += 1
        if self._following is not None:
            self._following.cancel()

    async def _follow(self) -> None:
        selection = self._selection
        pause = _FIRST_PAUSE
        while True:
            began, asked = time.monotonic(), 0.0
            cursor: int | None = None
            try:
                if self._must_list:
                    await self._list(selection)
                cursor = self.version
                await self._watch(selection)
            except KubeError as error:
                self._check(selection)
                if isinstance(error, Gone) or _server_is_behind(error):
                    self._must_list = True
                else:
                    self._sink.failed(error)
                if isinstance(error, ApiError):
                    asked = error.retry_after or 0.0
            else:
                if self.version != cursor:
                    pause = _FIRST_PAUSE
                    continue
            if cursor is not None and (self.version != cursor or time.monotonic() - began > _HEALTHY):
                pause = _FIRST_PAUSE
            await asyncio.sleep(asked + pause * random.uniform(0.5, 1))
            pause = min(2 * pause, self._longest_pause)

    async def _list(self, selection: int) -> None:
        try:
            version = await self._list_once(selection, max(self.version, self._newest))
        except ApiError as error:
            if not (isinstance(error, Gone) or _server_is_behind(error)):
                raise
            version = await self._list_once(selection, None)
        self._check(selection)
        self.version, self._newest, self._must_list = version, 0, False
        self._sink.listed(version)

    async def _list_once(self, selection: int, not_older_than: int | None) -> int:
        self._check(selection)
        collect = self._sink.listing()

        def each(obj: Obj) -> None:
            self._check(selection)
            collect(obj)

        return await self._client.list(
            self.kind,
            each,
            namespace=self._namespace,
            labels=self.labels,
            fields=self._fields,
            metadata_only=self._metadata_only,
            not_older_than=not_older_than,
        )

    async def _watch(self, selection: int) -> None:
        events = self._client.watch(
            self.kind,
            self.version,
            namespace=self._namespace,
            labels=self.labels,
            fields=self._fields,
            metadata_only=self._metadata_only,
        )
        async with aclosing(events):
            async for change, obj in events:
                self._check(selection)
                self.version = max(self.version, int(obj["metadata"]["resourceVersion"]))
                if change == "DELETED":
                    self._sink.deleted(obj)
                elif change != "BOOKMARK":
                    self._sink.changed(obj)

    def _check(self, selection: int) -> None:
        """A cancellation lands only at the next real wait, and what is already buffered needs none."""
        if selection != self._selection:
            raise asyncio.CancelledError


def _server_is_behind(error: KubeError) -> bool:
    """As with a replica whose cache lags, or after etcd was restored from a backup."""
    return isinstance(error, ApiError) and error.caused_by("ResourceVersionTooLarge")
