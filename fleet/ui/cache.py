"""What the screens are made from: watches with the user's rights, shared by all open pages."""

import asyncio
from collections.abc import Callable, Iterator, Sequence
from datetime import UTC, datetime
from enum import StrEnum
from typing import Any, Generic, TypeVar

import msgspec

from actors.leases import FleetLeases, read_fleet
from fleet.compositions.api import COMPOSITION, SYNTHESIZER, Composition, Synthesizer, parse
from fleet.compositions.brake.approval import Waiting
from fleet.compositions.clusters.api import TARGET_CLUSTER, parse_cluster
from fleet.compositions.rollouts.record import LABEL as RECORD
from fleet.compositions.rollouts.record import Rollout, parse_record
from fleet.compositions.status.deletion_hold import unapproved
from fleet.engine.informer import Informer, Name, Source
from fleet.kube.access import advice
from fleet.kube.client import Client
from fleet.kube.errors import Forbidden, KubeError, NotFound
from fleet.kube.kinds import CONFIG_MAP, Kind, Obj
from fleet.ui.moves import Moves
from fleet.ui.progress import Progress, memberships
from fleet.ui.rows import Row, row_of
from fleet.ui.scope import EVERYWHERE, readable_namespaces
from fleet.ui.table import Table

T = TypeVar("T")

LEASE_SECONDS = 2
"""A Lease runs out without any event, so they are read as often as they are renewed."""
SCOPE_SECONDS = 3


class Access(StrEnum):
    LOADING = "loading"
    OK = "ok"
    FORBIDDEN = "forbidden"
    ABSENT = "absent"
    """The kind is not installed."""


class Entry(msgspec.Struct, frozen=True, gc=False):
    row: Row
    version: str
    waiting: Waiting | None
    memberships: dict[str, Composition]


def entry_of(obj: Obj) -> Entry:
    composition = parse(obj, Composition)
    meta, hold = composition.metadata, unapproved(composition)
    waiting = Waiting(meta.namespace, meta.name, hold) if hold else None
    return Entry(row_of(composition), meta.resource_version, waiting, memberships(composition))


class Watched(Generic[T]):
    """An informer, and how its requests fare."""

    def __init__(
        self,
        client: Client,
        kind: Kind,
        record_of: Callable[[Obj], T | None],
        changed: Callable[[], None],
        **options: Any,
    ) -> None:
        self.informer: Informer[T] = Informer(
            client, kind, lambda obj, _: record_of(obj), lambda *_: changed(), **options
        )
        self._failure: KubeError | None = None
        self._changed = changed
        self.informer.on_failure = self._note
        self.informer.watch.on_trust = self._trusted

    @property
    def access(self) -> Access:
        if isinstance(self._failure, Forbidden):
            return Access.FORBIDDEN
        if isinstance(self._failure, NotFound):
            return Access.ABSENT
        return Access.OK if self.informer.synced.is_set() else Access.LOADING

    @property
    def outage(self) -> KubeError | None:
        """Why what it holds may be out of date."""
        return None if isinstance(self._failure, Forbidden | NotFound) else self._failure

    def _trusted(self) -> None:
        if self.informer.synced.is_set():
            self._note(None)

    def _note(self, failure: KubeError | None) -> None:
        self._failure = failure
        self._changed()


class FleetCache:
    def __init__(self, client: Client, fleet_namespace: str, namespaces: Sequence[str] = ()) -> None:
        """Without `namespaces`, it holds all that the user may read."""
        self.client = client
        self.fleet_namespace = fleet_namespace
        self.changed = asyncio.Event()
        """Is set by the next change, and then replaced."""
        self.table = Table()
        self.held: dict[Name, Waiting] = {}
        self.compositions: dict[str, Watched[Entry]] = {}
        """By namespace, or the one for all of them."""
        self.synthesizers = Watched(client, SYNTHESIZER, lambda obj: parse(obj, Synthesizer), self.touch)
        self.records = Watched(
            client, CONFIG_MAP, parse_record, self.touch, namespace=fleet_namespace, labels=RECORD
        )
        self.clusters = Watched(client, TARGET_CLUSTER, parse_cluster, self.touch)
        self.leases: FleetLeases | None = None
        self.lease_access = Access.LOADING
        self.moves = Moves()
        self._given = namespaces
        self._is_scoped = False
        self._failure: KubeError | None = None
        self._progress: dict[str, Progress] = {}
        self._tasks = asyncio.TaskGroup()

    async def run(self) -> None:
        async with self._tasks:
            for watched in (self.synthesizers, self.records, self.clusters):
                self._tasks.create_task(watched.informer.run())
            self._tasks.create_task(self._find_scope())
            await self._follow_leases()

    def watch(self, namespace: str) -> None:
        """Take in the compositions of one more namespace."""
        if not self._covering(namespace):
            watched = Watched(
                self.client, COMPOSITION, entry_of, self.touch, namespace=namespace, incremental=True
            )
            watched.informer.handlers.append(self._composition_changed)
            self.compositions[namespace] = watched
            self._tasks.create_task(watched.informer.run())

    @property
    def access(self) -> Access:
        """To compositions. One namespace that is forbidden does not hide the others."""
        states = {watched.access for watched in self.compositions.values()}
        ranked = (state for state in (Access.LOADING, Access.OK, Access.ABSENT) if state in states)
        return next(ranked, Access.FORBIDDEN) if self._is_scoped else Access.LOADING

    @property
    def outage(self) -> str:
        failures = (self._failure, *(watched.outage for watched in self.compositions.values()))
        return next((advice(failure, self.client) for failure in failures if failure), "")

    def access_in(self, namespace: str) -> Access:
        watched = self._covering(namespace)
        return watched.access if watched else Access.FORBIDDEN

    def get(self, namespace: str, name: str) -> Entry | None:
        watched = self._covering(namespace)
        return watched.informer.get(namespace, name) if watched else None

    def _covering(self, namespace: str) -> Watched[Entry] | None:
        return self.compositions.get(namespace) or self.compositions.get(EVERYWHERE)

    def progress(self, synthesizer: str, rollout: Rollout) -> Progress:
        """It is counted once, and from then on follows each change."""
        known = self._progress.get(synthesizer)
        if not (known and known.holds_for(rollout)):
            known = self._progress[synthesizer] = Progress(rollout, self._members(synthesizer))
        return known

    def _members(self, synthesizer: str) -> Iterator[tuple[Row, Composition]]:
        for watched in self.compositions.values():
            for entry in watched.informer:
                if member := entry.memberships.get(synthesizer):
                    yield entry.row, member

    def _composition_changed(self, old: Entry | None, new: Entry | None, _: Source) -> None:
        if old:
            self.table.remove(old.row)
            self.held.pop((old.row.namespace, old.row.name), None)
            self._count(old, -1)
        if new:
            self.table.add(new.row)
            if new.waiting:
                self.held[new.row.namespace, new.row.name] = new.waiting
            self._count(new, 1)

    def _count(self, entry: Entry, change: int) -> None:
        for synthesizer, member in entry.memberships.items():
            if progress := self._progress.get(synthesizer):
                progress.count(entry.row, member, change)

    def touch(self) -> None:
        """Have every open screen made again."""
        self.changed.set()
        self.changed = asyncio.Event()

    async def _find_scope(self) -> None:
        """Goes on while there is none, since rights may yet be granted."""
        while not self.compositions:
            try:
                namespaces = self._given or await readable_namespaces(self.client)
            except KubeError as error:
                self._failure = error
            else:
                self._is_scoped = True
                for namespace in namespaces:
                    self.watch(namespace)
            self.touch()
            await asyncio.sleep(SCOPE_SECONDS)

    async def _follow_leases(self) -> None:
        """This also notices a server that has gone silent, long before a watch would."""
        while True:
            try:
                self.leases = await read_fleet(self.client, self.fleet_namespace)
            except Forbidden:
                self.leases, self.lease_access, self._failure = None, Access.FORBIDDEN, None
            except KubeError as error:
                self._failure = error
            else:
                self.lease_access, self._failure = Access.OK, None
                self.moves.observe(self.leases, datetime.now(UTC))
            self.touch()
            await asyncio.sleep(LEASE_SECONDS)
