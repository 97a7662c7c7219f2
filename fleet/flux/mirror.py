"""One kind, boiled down to the few fields that matter and kept current by a watch."""

import asyncio
import logging
from collections.abc import Callable
from typing import Generic, TypeVar

import msgspec

from fleet.kube.access import advice
from fleet.kube.client import Client
from fleet.kube.errors import KubeError, NotFound
from fleet.kube.kinds import Kind, Obj
from fleet.kube.watch import Watch

log = logging.getLogger(__name__)

T = TypeVar("T")
Observer = Callable[[str, T | None, T | None], None]
"""Is told the path, the old record and the new one."""


class _Entry(msgspec.Struct, Generic[T], gc=False):
    version: int
    record: T
    listing: int


class Records(Generic[T]):
    """Tells its observer of a path, `namespace/name` or a bare name, only when that object's record differs.

    Unlike the engine's cache it takes in a list item by item. It holds a whole cluster's objects rather
    than one shard's, and swapping that many at once would stall the loop.
    """

    def __init__(self, parse: Callable[[Obj], T | None], observer: Observer[T]) -> None:
        """`parse` gives None for an object of no interest."""
        self.synced = asyncio.Event()
        self._parse = parse
        self._observer = observer
        self._entries: dict[str, _Entry[T]] = {}
        self._listing = 0
        self._superseded = 0

    def get(self, path: str) -> T | None:
        entry = self._entries.get(path)
        return entry.record if entry else None

    def listing(self, cursor: int = 0) -> Callable[[Obj], None]:
        """The list replaces all up to `cursor`, even if it is older, as after etcd was restored."""
        self._listing += 1
        self._superseded = cursor
        return self.changed

    def listed(self, version: int) -> None:
        latest, version, self._superseded = self._listing, max(version, self._superseded), 0
        for path in [p for p, e in self._entries.items() if e.listing != latest and e.version <= version]:
            self._observer(path, self._entries.pop(path).record, None)
        self.synced.set()

    def changed(self, obj: Obj) -> None:
        self._put(obj, self._parse(obj))

    def deleted(self, obj: Obj) -> None:
        self._put(obj, None)

    def _put(self, obj: Obj, record: T | None) -> None:
        meta = obj["metadata"]
        path = f"{meta['namespace']}/{meta['name']}" if meta.get("namespace") else meta["name"]
        version, entry = int(meta["resourceVersion"]), self._entries.get(path)
        old = entry.record if entry else None
        if entry and entry.version > max(version, self._superseded):
            entry.listing = self._listing
            return
        if record is None:
            self._entries.pop(path, None)
        else:
            self._entries[path] = _Entry(version, record, self._listing)
        if record != old:
            self._observer(path, old, record)


class Mirror(Generic[T]):
    """Feeds records from the API server."""

    def __init__(
        self,
        client: Client,
        kind: Kind,
        records: Records[T],
        *,
        namespace: str = "",
        labels: str = "",
        metadata_only: bool = True,
    ) -> None:
        self.kind = kind
        self.records = records
        self._client = client
        self._scope = (namespace, labels, metadata_only)
        self._complaint: tuple[type[KubeError], int] | None = None
        self._watch = Watch(
            client, kind, self, namespace=namespace, labels=labels, metadata_only=metadata_only
        )

    async def run(self) -> None:
        await self._watch.run()

    async def read(self) -> None:
        """One consistent list, instead of `run`."""
        self.records.listed(await self._list(self.records.listing()))

    async def catch_up(self) -> None:
        """The watch starts from the server's cache. This takes in what is newer than that."""
        await self._list(self.remember)

    async def _list(self, each: Callable[[Obj], None]) -> int:
        namespace, labels, metadata_only = self._scope
        return await self._client.list(
            self.kind,
            each,
            namespace=namespace,
            labels=labels,
            metadata_only=metadata_only,
            not_older_than=None,
        )

    def remember(self, obj: Obj) -> None:
        """Take in the answer to a write, unless the watch is past it and may have seen the object go."""
        if int(obj["metadata"]["resourceVersion"]) > self._watch.version:
            self.records.changed(obj)

    # The rest is the watch's sink.

    def listing(self) -> Callable[[Obj], None]:
        return self.records.listing(self._watch.version)

    def listed(self, version: int) -> None:
        self.records.listed(version)

    def changed(self, obj: Obj) -> None:
        self.records.changed(obj)

    def deleted(self, obj: Obj) -> None:
        self.records.deleted(obj)

    def failed(self, error: KubeError) -> None:
        complaint = (type(error), self._watch.version)
        if complaint == self._complaint:
            return
        self._complaint = complaint
        if isinstance(error, NotFound):
            log.info("Waiting until the cluster serves %s", self.kind.resource)
        else:
            log.warning("Cannot watch %s: %s", self.kind.resource, advice(error, self._client))
