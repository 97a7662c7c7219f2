"""The informer: it lists and watches one kind, and keeps a compact record of each object."""

import asyncio
import logging
import sys
from collections.abc import Callable, Hashable, Iterable, Iterator
from enum import Enum, auto
from time import monotonic
from typing import Any, Generic, TypeVar

import msgspec

from fleet.engine import partitions
from fleet.engine.index import Index
from fleet.engine.settings import DEFAULTS
from fleet.engine.store import Codec, CompressedStore, StoreEntry
from fleet.kube.client import Client
from fleet.kube.errors import KubeError
from fleet.kube.kinds import Kind, Obj
from fleet.kube.meta import Meta
from fleet.kube.selectors import parse_selector
from fleet.kube.watch import Reflector
from fleet.kube.watch import version_of as version_of

log = logging.getLogger(__name__)

T = TypeVar("T")
K = TypeVar("K", bound=Hashable)
Name = tuple[str, str]


class Source(Enum):
    """How a change became known."""

    LIST = auto()
    EVENT = auto()
    OWN = auto()
    """From the answer to one of this shard's requests. Its echo on the watch is dropped."""


Parse = Callable[[Obj, T | None], T | None]
"""Makes a record from an object, and may reuse parts of the record that it replaces. None keeps no record."""

Handler = Callable[[T | None, T | None, Source], None]
"""Is told the old and the new record. None means "not in the cache", which does not prove absence."""


def typed(record: type[T]) -> Parse[T]:
    return lambda obj, _: msgspec.convert(obj, record)


def name_of(obj: Obj) -> Name:
    meta = obj["metadata"]
    return sys.intern(meta.get("namespace") or ""), meta["name"]


def partition_in(obj: Obj) -> int | None:
    return partitions.parse_label((obj["metadata"].get("labels") or {}).get(partitions.LABEL))


class Informer(Generic[T]):
    def __init__(
        self,
        client: Client,
        kind: Kind,
        parse: Parse[T],
        handler: Handler[T] | None = None,
        *,
        namespace: str = "",
        labels: str = "",
        fields: str = "",
        metadata_only: bool = False,
        codec: Codec[T] | None = None,
        unpacked: int = DEFAULTS.unpacked_records,
        incremental: bool = False,
    ) -> None:
        """With a `codec`, all but the `unpacked` records that were used last are compressed.

        An `incremental` informer tells its handlers of each item of a list as it arrives, and not of all at
        the end. That is for so many objects that it would stall the loop.
        """
        self.kind = kind
        self.handlers = [handler] if handler else []
        self.synced = asyncio.Event()
        self.heard = monotonic()
        """When a list last delivered an object."""
        self.on_failure: Callable[[KubeError], None] = lambda error: None
        self.on_restore: Callable[[], None] = lambda: None
        """Called when the server has gone back in time, as after etcd was restored. The cache follows it."""
        self._namespace = namespace
        self._labels = labels
        self._matches = parse_selector(labels).matches
        self._parse = parse
        self._incremental = incremental
        self._indexes: list[tuple[Index[Any, Name], Callable[[T], Iterable[Any]]]] = []
        self._store = CompressedStore(codec, unpacked)
        self._entries: dict[Name, StoreEntry[T]] = {}
        self._listing: dict[Name, StoreEntry[T]] = {}
        self.watch = Reflector(
            client, kind, self, namespace=namespace, labels=labels, fields=fields, metadata_only=metadata_only
        )
        self.watch.on_restore = self._restored

    async def run(self) -> None:
        await self.watch.run()

    async def gain(self, wanted: frozenset[int]) -> None:
        """The shard gains partitions. This informer is not divided by them, so it only has to be synced."""
        await self.synced.wait()

    def drop(self, lost: frozenset[int]) -> None:
        pass

    async def relist(self) -> None:
        """Take in a consistent list, and move the watch past it. Also works without `run`."""
        listing: dict[Name, StoreEntry[T]] = {}
        version = await self.watch.list(self._collector(listing), not_older_than=None)
        # Skip the earlier events even if the list shows nothing new: they would bring back older states.
        if version > self.watch.version:
            self.watch.version = version
            self.watch.select(self.watch.labels)
            self._replace_all(listing, version)

    def index_by(self, keys_of: Callable[[T], Iterable[K]]) -> Index[K, Name]:
        """The names of the objects under each key. Call it before `run`. Handlers see it up to date."""
        index: Index[K, Name] = Index()
        self._indexes.append((index, keys_of))
        return index

    def get(self, namespace: str, name: str) -> T | None:
        entry = self._entries.get((namespace, name))
        return self._store.use(entry) if entry else None

    def __contains__(self, name: Name) -> bool:
        """Unlike `get`, it unpacks nothing."""
        return name in self._entries

    def __iter__(self) -> Iterator[T]:
        return map(self._store.peek, list(self._entries.values()))

    @property
    def is_empty(self) -> bool:
        return not self._entries

    def names(self) -> list[Name]:
        return list(self._entries)

    def items(self) -> Iterator[tuple[Name, T]]:
        return ((name, self._store.peek(entry)) for name, entry in list(self._entries.items()))

    def record_of(self, obj: Obj) -> T | None:
        """The record of exactly this resourceVersion, if the cache has it."""
        entry = self._entries.get(name_of(obj))
        return self._store.use(entry) if entry and entry.version == version_of(obj) else None

    def remember(self, obj: Obj) -> None:
        """Cache the answer to a request, unless the watch has delivered that state or a later one."""
        if version_of(obj) <= self.watch.version:
            return
        if self._in_scope(obj):
            self._put(obj, Source.OWN)
        else:
            self.deleted(obj)  # The watch would never report its deletion.

    def amend(self, namespace: str, name: str, record: T) -> None:
        """Show another record for the state that is cached. The next state is parsed as usual."""
        old = self._entries[namespace, name]
        self._replace((namespace, name), old, StoreEntry(old.version, old.partition, record), Source.OWN)

    def _in_scope(self, obj: Obj) -> bool:
        meta = obj["metadata"]
        elsewhere = self.kind.namespaced and self._namespace not in ("", meta.get("namespace"))
        return not elsewhere and self._matches(meta.get("labels") or {})

    def _restored(self) -> None:
        """Let the next list replace every record: a restored etcd gives out the same versions again."""
        for entry in self._entries.values():
            entry.version = 0
        self.on_restore()

    # The watch calls the rest.

    def listing(self) -> Callable[[Obj], None]:
        self._listing = {}
        return self._collector(self._listing)

    def listed(self, version: int) -> None:
        listing, self._listing = self._listing, {}
        held = self._entries
        if any(name in held and new.version < held[name].version <= version for name, new in listing.items()):
            # The list is newer than a cached state, yet shows an older one: etcd was restored.
            for name, entry in held.items():
                if entry.version <= version and listing.get(name) is not entry:
                    entry.version = 0
            self.on_restore()
        self._replace_all(listing, version)

    def changed(self, obj: Obj) -> None:
        self._put(obj, Source.EVENT)

    def deleted(self, obj: Obj) -> None:
        entry = self._entries.get(name := name_of(obj))
        if entry and entry.version <= version_of(obj):
            self._remove(name, Source.EVENT)

    def failed(self, error: KubeError) -> None:
        self.on_failure(error)

    def _put(self, obj: Obj, source: Source) -> None:
        old = self._entries.get(name := name_of(obj))
        if old and old.version >= version_of(obj):
            return
        if new := self._entry(obj, old):
            self._replace(name, old, new, source)
        elif old:
            self._remove(name, source)

    def _entry(self, obj: Obj, old: StoreEntry[T] | None) -> StoreEntry[T] | None:
        try:
            record = self._parse(obj, self._store.use(old) if old else None)
        except msgspec.ValidationError as error:
            log.warning("Ignoring %s %s, which cannot be read: %s", self.kind.kind, name_of(obj), error)
            return None
        if record is None:
            return None
        self._store.use(entry := StoreEntry(version_of(obj), partition_in(obj), record))
        return entry

    def _collector(self, into: dict[Name, StoreEntry[T]]) -> Callable[[Obj], None]:
        def collect(obj: Obj) -> None:
            self.heard = monotonic()
            if self._incremental:
                self._put(obj, Source.LIST)
            old = self._entries.get(name := name_of(obj))
            if entry := old if old and old.version == version_of(obj) else self._entry(obj, old):
                into[name] = entry

        return collect

    def _replace_all(self, listing: dict[Name, StoreEntry[T]], version: int) -> None:
        gone = [
            name for name, held in self._entries.items() if name not in listing and held.version <= version
        ]
        for name in gone:
            self._remove(name, Source.LIST)
        self._merge(listing)
        self.heard = monotonic()
        self.synced.set()

    def _merge(self, listing: dict[Name, StoreEntry[T]]) -> None:
        for name, new in listing.items():
            old = self._entries.get(name)
            if old is None or old.version < new.version:
                self._replace(name, old, new, Source.LIST)

    def _replace(self, name: Name, old: StoreEntry[T] | None, new: StoreEntry[T], source: Source) -> None:
        self._entries[name] = new
        self._notify(name, self._store.discard(old) if old else None, self._store.use(new), source)

    def _remove(self, name: Name, source: Source) -> None:
        self._notify(name, self._store.discard(self._entries.pop(name)), None, source)

    def _notify(self, name: Name, old: T | None, new: T | None, source: Source) -> None:
        for index, keys_of in self._indexes:
            index.move(name, () if old is None else keys_of(old), () if new is None else keys_of(new))
        for handler in self.handlers:
            handler(old, new, source)


class PartitionedInformer(Informer[T]):
    """Holds the objects of a changing set of partitions, on one watch."""

    def __init__(
        self,
        client: Client,
        kind: Kind,
        parse: Parse[T],
        handler: Handler[T],
        *,
        covered: frozenset[int] = frozenset(),
        **options: Any,
    ) -> None:
        """`options` are an Informer's."""
        super().__init__(client, kind, parse, handler, **options)
        self._known_through = dict.fromkeys(covered, 0)
        """For each covered partition, the version up to which events are already taken in."""
        self.notes_gains = False
        """Whether to ask the server for its version at each gain, which `changed_since_gain` needs."""
        self._gained_at: dict[int, int] = {}
        self.watch.select(self._selector(covered))

    async def gain(self, wanted: frozenset[int]) -> None:
        """List the partitions that are new, while the others' events go on; then widen the watch."""
        await self.synced.wait()
        gained = wanted.difference(self._known_through)
        if not gained:
            return
        if self.notes_gains:
            self._gained_at.update(dict.fromkeys(gained, await self.watch.server_version()))
        listing: dict[Name, StoreEntry[T]] = {}
        version = await self.watch.list(
            self._collector(listing), labels=self._selector(gained), not_older_than=self.watch.version
        )
        # The one watch resumes from the older of two versions, and so repeats events of one side.
        kept = {p: max(known, self.watch.version) for p, known in self._known_through.items()}
        self._known_through = kept | dict.fromkeys(gained, version)
        self.watch.select(self._selector(frozenset(self._known_through)), since=version)
        self._merge(listing)

    def changed_since_gain(self, meta: Meta) -> bool:
        """If so, this state has all that the partition's earlier owners wrote. A list alone may be stale."""
        gained_at = self._gained_at.get(partitions.partition_on(meta))
        return gained_at is not None and gained_at < int(meta.resource_version)

    def drop(self, lost: frozenset[int]) -> None:
        if lost.isdisjoint(self._known_through):
            return
        self._known_through = {p: known for p, known in self._known_through.items() if p not in lost}
        self.watch.select(self._selector(frozenset(self._known_through)))
        for name in [name for name, entry in self._entries.items() if entry.partition in lost]:
            self._remove(name, Source.LIST)

    def _restored(self) -> None:
        self._known_through = dict.fromkeys(self._known_through, 0)
        super()._restored()

    def _put(self, obj: Obj, source: Source) -> None:
        partition = partition_in(obj)
        if partition is None or partition not in self._known_through:
            self.deleted(obj)
        elif version_of(obj) > self._known_through[partition]:
            super()._put(obj, source)

    def _selector(self, covered: frozenset[int]) -> str:
        return ",".join(filter(None, (partitions.selector(covered), self._labels)))
