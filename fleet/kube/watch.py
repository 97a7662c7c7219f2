"""Following one kind for ever: a list, then every change after it."""

import asyncio
import random
import re
import time
from collections.abc import Callable
from contextlib import aclosing
from enum import Enum, auto
from typing import NamedTuple, Protocol

from fleet.kube.client import Client
from fleet.kube.errors import ApiError, Gone, Invalid, KubeError, Throttled
from fleet.kube.kinds import Kind, Obj

_FIRST_PAUSE = 0.1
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


class Latest(NamedTuple):
    """The latest change that a watch has delivered."""

    namespace: str = ""
    name: str = "none"
    version: int = 0
    exists: bool = False


class Continuity(Enum):
    """What has become of the changes that a watch has seen."""

    KEPT = auto()
    UNKNOWN = auto()
    LOST = auto()


def continuity(latest: Latest, cursor: int, found: int | None, current: int) -> Continuity:
    """`found` is the present version of the object that changed last, and `current` is the server's."""
    if current < cursor or (found is not None and found < latest.version):
        return Continuity.LOST
    unchanged = not latest.exists if found is None else found == latest.version
    return Continuity.KEPT if unchanged else Continuity.UNKNOWN


class Reflector:
    """Lists again when the server no longer has the changes since `version`, or may have lost earlier ones.

    A server whose etcd was restored accepts a cursor from the future, and sends nothing. So a watch that
    was interrupted first checks that the server still has what it last delivered.
    """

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
    ) -> None:
        self.kind = kind
        self.labels = labels
        self.longest_pause = 5.0
        """Between two attempts."""
        self.version = 0
        """The cursor: 0 until the first list is complete, and advanced before the sink is called."""
        self.on_restore: Callable[[], None] = lambda: None
        """Called when the server has gone back in time. Versions from before mean nothing. A list follows."""
        self.on_trust: Callable[[], None] = lambda: None
        """Called when `in_doubt` ends."""
        self._client = client
        self._sink = sink
        self._namespace = namespace
        self._fields = fields
        self._metadata_only = metadata_only
        self._must_list = True
        self._interrupted = False
        self._history = Continuity.KEPT
        self._latest = Latest()
        self._failing: tuple[type[KubeError], float] | None = None
        self._newest = 0
        """Where the cursor was before `select` set it back. No list may take the sink behind it."""
        self._selection = 0
        self._following: asyncio.Task[None] | None = None

    @property
    def in_doubt(self) -> bool:
        """Whether the sink may hold what a restore has undone."""
        return self._interrupted or self._history is not Continuity.KEPT

    @property
    def failing_for(self) -> float:
        """For how many seconds every attempt has failed in the same way."""
        return time.monotonic() - self._failing[1] if self._failing else 0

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

    async def list(self, each: Callable[[Obj], None], *, not_older_than: int | None, labels: str = "") -> int:
        """One list of what is watched, or of other `labels`. Returns its version, and moves no cursor."""
        return await self._client.list(
            self.kind,
            each,
            namespace=self._namespace,
            labels=labels or self.labels,
            fields=self._fields,
            metadata_only=self._metadata_only,
            not_older_than=not_older_than,
        )

    async def server_version(self) -> int:
        """The version that the server has now, however far its watch cache is behind."""
        return await self._look_up(Latest(), lambda _: None)

    async def _look_up(self, latest: Latest, found: Callable[[Obj], None]) -> int:
        """With a namespace and a name, this reads one key of etcd."""
        name = re.sub(r"[\\,=]", r"\\\g<0>", latest.name)
        return await self._client.list(
            self.kind,
            found,
            namespace=self._namespace or latest.namespace or "default",
            fields=",".join(filter(None, (f"metadata.name={name}", self._fields))),
            metadata_only=True,
            not_older_than=None,
        )

    async def _follow(self) -> None:
        selection = self._selection
        pause = _FIRST_PAUSE
        while True:
            began, asked = time.monotonic(), 0.0
            cursor: int | None = None
            try:
                if self._interrupted:
                    await self._check_history(selection)
                if self._must_list:
                    await self._list(selection)
                cursor = self.version
                await self._watch(selection)
            except KubeError as error:
                self._check(selection)
                self._interrupted = True
                if isinstance(error, Gone) or _server_is_behind(error):
                    self._must_list = True
                else:
                    lasted = time.monotonic() - began > _HEALTHY and not isinstance(error, Throttled)
                    self._fail(error, anew=cursor is not None and (self.version != cursor or lasted))
                if isinstance(error, ApiError):
                    asked = error.retry_after or 0.0
            else:
                self._interrupted = time.monotonic() - began < self._client.watch_seconds
                self._failing = None
                if self.version != cursor:
                    pause = _FIRST_PAUSE
                    continue
            if cursor is not None and (self.version != cursor or time.monotonic() - began > _HEALTHY):
                pause = _FIRST_PAUSE
            await asyncio.sleep(asked + pause * random.uniform(0.5, 1))
            pause = min(2 * pause, self.longest_pause)

    def _fail(self, error: KubeError, *, anew: bool) -> None:
        if anew or not self._failing or self._failing[0] is not type(error):
            self._failing = type(error), time.monotonic()
        self._sink.failed(error)

    async def _check_history(self, selection: int) -> None:
        latest, cursor = self._latest, max(self.version, self._newest)
        if cursor and self._history is not Continuity.LOST:
            found = list[Obj]()
            try:
                current = await self._look_up(latest, found.append)
                verdict = continuity(latest, cursor, version_of(found[0]) if found else None, current)
            except Invalid:  # An aggregated API need not select by name.
                verdict = Continuity.UNKNOWN
            self._check(selection)
            if verdict is not Continuity.KEPT:
                self._history, self._must_list = verdict, True
            if verdict is Continuity.LOST:
                self.on_restore()
        self._interrupted = False
        if not self.in_doubt:
            self.on_trust()

    async def _list(self, selection: int) -> None:
        oldest = None if self._history is Continuity.LOST else max(self.version, self._newest)
        try:
            version = await self._list_once(selection, oldest)
        except ApiError as error:
            if not (isinstance(error, Gone) or _server_is_behind(error)):
                raise
            version = await self._list_once(selection, None)
        self._check(selection)
        self.version, self._newest, self._must_list, self._history = version, 0, False, Continuity.KEPT
        self._sink.listed(version)
        self.on_trust()

    async def _list_once(self, selection: int, not_older_than: int | None) -> int:
        self._check(selection)
        collect, latest = self._sink.listing(), Latest()

        def each(obj: Obj) -> None:
            nonlocal latest
            self._check(selection)
            if (version := version_of(obj)) > latest.version:
                latest = _latest(obj, version, exists=True)
            collect(obj)

        version = await self.list(each, not_older_than=not_older_than)
        self._latest = latest
        return version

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
                version = int(obj["metadata"]["resourceVersion"])
                self.version = max(self.version, version)
                if change == "BOOKMARK":
                    continue
                self._latest = _latest(obj, version, exists=change != "DELETED")
                if change == "DELETED":
                    self._sink.deleted(obj)
                else:
                    self._sink.changed(obj)

    def _check(self, selection: int) -> None:
        """A cancellation lands only at the next real wait, and what is already buffered needs none."""
        if selection != self._selection:
            raise asyncio.CancelledError


def version_of(obj: Obj) -> int:
    """Versions of one kind are ordered. Some aggregated APIs have none, and then it is zero."""
    version = obj["metadata"].get("resourceVersion", "")
    return int(version) if version.isdecimal() else 0


def _latest(obj: Obj, version: int, *, exists: bool) -> Latest:
    meta = obj["metadata"]
    return Latest(meta.get("namespace") or "", meta["name"], version, exists)


def _server_is_behind(error: KubeError) -> bool:
    """As with a replica whose cache lags, or after etcd was restored from a backup."""
    return isinstance(error, ApiError) and error.caused_by("ResourceVersionTooLarge")
