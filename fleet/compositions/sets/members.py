"""This shard's members of each set: those that it has, those that it lacks, and those that fail."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Callable
from heapq import nsmallest
from typing import NamedTuple

import msgspec

from fleet.compositions.api import COMPOSITION, Composition, Synthesizer
from fleet.compositions.cel.templates import TemplateError
from fleet.compositions.context import Context
from fleet.compositions.set_member import SYNTHESIZER_PREFIX, spread_name, stamp_on
from fleet.compositions.sets import counts
from fleet.compositions.sets.template import SetVersion, version_in
from fleet.compositions.slices.store import LAST_APPLIED
from fleet.engine import partitions
from fleet.engine.index import Index
from fleet.engine.informer import Informer, Source
from fleet.engine.partitions import Key
from fleet.engine.tasks import end_tasks
from fleet.kube.kinds import NAMESPACE, Obj
from fleet.kube.meta import Meta

_NAMESPACES_PER_TURN = 200
_REPORT_SECONDS = 0.1


class MemberId(NamedTuple):
    set: str
    namespace: str
    item: str

    def __str__(self) -> str:
        return "/".join(filter(None, self[1:]))


def partition_of(member: MemberId, namespace: Meta) -> int:
    spread = namespace.labels.get(partitions.SPREAD_LABEL) == "true"
    return partitions.partition_of(member.namespace, spread_name(member.set, member.item), spread=spread)


def namespace_record(obj: Obj) -> Meta:
    meta = msgspec.convert(obj["metadata"], Meta)
    meta.annotations.pop(LAST_APPLIED, None)
    return meta


class Members:
    """While there is no set, it watches nothing. Otherwise it keeps the namespaces of its own partitions."""

    def __init__(self, context: Context, review: Callable[[Key], None]) -> None:
        """`review` is given each composition that its set, or its namespace, may want otherwise now."""
        self.sets: dict[str, SetVersion] = {}
        self.missing: dict[Key, MemberId] = {}
        self._context, self._engine, self._review = context, context.engine, review
        self._held: frozenset[int] = frozenset()
        self._namespaces: Informer[Meta] | None = None
        self._names: dict[MemberId, str] = {}
        self._items: Index[tuple[str, str], str] = Index()
        """By set and namespace, those that have a composition."""
        self._waiting: Index[Key, MemberId] = Index()
        """Those whose name another composition has."""
        self._failures: defaultdict[str, dict[MemberId, str]] = defaultdict(dict)
        self._counts: Counter[str] = Counter()
        self._scanned: dict[str, str] = {}
        """For each set, the coverage label of the version that every member has been held against."""
        self._changed = asyncio.Event()
        context.synthesizers.handlers.append(self._synthesizer_changed)

    @property
    def is_synced(self) -> bool:
        return self._namespaces is not None and self._namespaces.synced.is_set()

    def namespace(self, name: str) -> Meta | None:
        """None does not prove that it is absent."""
        return self._namespaces.get("", name) if self._namespaces else None

    def has(self, member: MemberId) -> bool:
        return member in self._names

    def note_failure(self, member: MemberId, why: str) -> None:
        """Without a reason, it no longer fails."""
        if why != self._failures[member.set].pop(member, ""):
            self._changed.set()
        if why:
            self._failures[member.set][member] = why

    def note_taken(self, member: MemberId, key: Key) -> None:
        self.note_failure(member, f"the name {key.name} is another composition's")
        self._waiting.move(member, (), [key])

    def forget_missing(self, key: Key) -> None:
        if self.missing.pop(key, None):
            self._changed.set()

    def consider(self, member: MemberId) -> None:
        """Enqueues the key of a member that is this shard's and has no composition."""
        version, namespace = self.sets.get(member.set), self.namespace(member.namespace)
        if self.has(member):
            return
        self.note_failure(member, "")
        if not (version and namespace) or namespace.deleting or member.item in version.homeless:
            return
        if not version.selects(namespace, member.item) or partition_of(member, namespace) not in self._held:
            return
        try:
            key = Key(COMPOSITION.kind, member.namespace, version.name_of(namespace, member.item))
        except TemplateError as error:
            self.note_failure(member, str(error))
            return
        if key[1:] in self._context.compositions.cache or self.missing.setdefault(key, member) != member:
            self.note_taken(member, key)
            return
        self._changed.set()
        self._engine.workqueue.enqueue(key)

    def observe(self, key: Key, old: Composition | None, new: Composition | None) -> None:
        before, after = self._count(old, -1), self._count(new, 1)
        if before != after:
            self._move(key, before, after)
        if old is None and (awaited := self.missing.pop(key, None)):
            self.consider(awaited)
        if new is None:
            for member in list(self._waiting[key]):
                self._waiting.move(member, [key], ())
                self.consider(member)

    # What the engine calls.

    async def run(self) -> None:
        watching: list[asyncio.Task[None]] = []
        try:
            while await self._changed.wait():
                self._changed.clear()
                if not (self.sets and self._namespaces):
                    await end_tasks(watching)
                    watching = [asyncio.create_task(self._watch())] if self.sets and self._held else []
                await self._scan()
                self._report()
                await asyncio.sleep(_REPORT_SECONDS)
        finally:
            await end_tasks(watching)

    async def gain(self, wanted: frozenset[int]) -> None:
        self._hold(wanted)

    def drop(self, lost: frozenset[int]) -> None:
        self._hold(self._held - lost)

    def _hold(self, held: frozenset[int]) -> None:
        if held != self._held:
            self._held, self._namespaces, self._scanned = held, None, {}
            self._engine.tally(counts.TALLY).clear()
            self._changed.set()

    async def _watch(self) -> None:
        informer = Informer(
            self._engine.client, NAMESPACE, self._parse, self._namespace_changed, metadata_only=True
        )
        self._namespaces, self._scanned = informer, {}
        try:
            async with asyncio.TaskGroup() as group:
                group.create_task(informer.run())
                await informer.synced.wait()
                self._changed.set()
        finally:
            self._namespaces = None
            self.missing.clear()

    def _parse(self, obj: Obj, _: Meta | None) -> Meta | None:
        meta, scope = obj["metadata"], self._context.options.composition_namespace
        is_spread = (meta.get("labels") or {}).get(partitions.SPREAD_LABEL) == "true"
        is_own = is_spread or partitions.partition_of(meta["name"], "") in self._held
        return namespace_record(obj) if is_own and scope in ("", meta["name"]) else None

    def _namespace_changed(self, old: Meta | None, new: Meta | None, source: Source) -> None:
        if (either := new or old) and self.is_synced:
            for version in self.sets.values():
                if old:
                    for item in version.items_in(old):
                        self.consider(MemberId(version.name, old.name, item))
                self._look_at(version, either.name)

    def _synthesizer_changed(self, old: Synthesizer | None, new: Synthesizer | None, source: Source) -> None:
        if (either := new or old) and either.metadata.name.startswith(SYNTHESIZER_PREFIX):
            name = either.metadata.name.removeprefix(SYNTHESIZER_PREFIX)
            self.sets.pop(name, None)
            self._scanned.pop(name, None)
            if version := version_in(new):
                self.sets[name] = version
            self._changed.set()

    async def _scan(self) -> None:
        for name in self.sets.keys() - self._scanned:
            namespaces, version = self._namespaces, self.sets.get(name)
            live = self._context.synthesizers.get("", SYNTHESIZER_PREFIX + name)
            if not (namespaces and self.is_synced and version and live):
                continue
            self._failures[name] = {}
            self._scanned[name] = ""  # A change meanwhile removes this, and so calls for another scan.
            used = (member.namespace for member in self._names if member.set == name)
            for count, each in enumerate({*(n for _, n in namespaces.names()), *version.homes, *used}, 1):
                self._look_at(version, each)
                if count % _NAMESPACES_PER_TURN == 0:
                    await asyncio.sleep(0)
            for item, why in version.homeless.items():
                if partitions.partition_of("", item) in self._held:
                    self.note_failure(MemberId(name, "", item), why)
            if name in self._scanned:
                self._scanned[name] = counts.coverage_label(live)

    def _look_at(self, version: SetVersion, name: str) -> None:
        for item in list(self._items[version.name, name]):
            self._review(Key(COMPOSITION.kind, name, self._names[MemberId(version.name, name, item)]))
        if namespace := self.namespace(name):
            for item in version.items_in(namespace):
                self.consider(MemberId(version.name, name, item))
        elif partitions.partition_of(
            name, ""
        ) in self._held and self._context.options.composition_namespace in ("", name):
            for item in version.homes.get(name, ()):
                self.note_failure(MemberId(version.name, name, item), "there is no such namespace")

    def _count(self, composition: Composition | None, step: int) -> MemberId | None:
        if composition is None or (stamp := stamp_on(composition.metadata)) is None:
            return None
        for label in counts.labels_of(composition, stamp):
            self._counts[f"{stamp.set}/{label}"] += step
        self._changed.set()
        return MemberId(stamp.set, composition.metadata.namespace, stamp.item)

    def _move(self, key: Key, before: MemberId | None, after: MemberId | None) -> None:
        if before and self._names.get(before) == key.name:
            del self._names[before]
            self._items.move(before.item, [before[:2]], ())
            self.consider(before)
        if after:
            self._names[after] = key.name
            self._items.move(after.item, (), [after[:2]])

    def _report(self) -> None:
        self._counts = +self._counts
        report = Counter(
            {label: n for label, n in self._counts.items() if label.partition("/")[0] in self.sets}
        )
        report.update(f"{member.set}/{counts.MISSING}" for member in self.missing.values())
        for name in self._failures.keys() - self.sets:
            del self._failures[name]
        for name, failures in self._failures.items():
            report[f"{name}/{counts.FAILED}"] = len(failures)
            for member in nsmallest(counts.MOST_FAILURES, failures):
                report[f"{name}/{counts.FAILURE}{member}: {failures[member][:300]}"] = 1
        covered = len(self._held & self._engine.active)
        report.update({f"{name}/{label}": covered for name, label in self._scanned.items() if label})
        if self.sets and covered < len(self._held):
            self._changed.set()  # The engine is still taking them on.
        tally = self._engine.tally(counts.TALLY)
        tally.clear()
        tally.update(+report)
