"""This shard's members of each set: those that it has, those that it lacks, and those that fail."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from heapq import nsmallest
from operator import itemgetter
from typing import NamedTuple

import msgspec

from fleet.compositions import tallies
from fleet.compositions.api import COMPOSITION, Composition, Synthesizer
from fleet.compositions.cel.templates import TemplateError
from fleet.compositions.clusters.api import ClusterObject, home_of
from fleet.compositions.context import Context
from fleet.compositions.set_member import SYNTHESIZER_PREFIX, Stamp, spread_name, stamp_on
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

_PER_TURN = 200
_REPORT_SECONDS = 0.1


class MemberId(NamedTuple):
    set: str
    namespace: str
    item: str
    cluster: str = ""

    @classmethod
    def of(cls, stamp: Stamp) -> "MemberId":
        return cls(stamp.set, stamp.composition.partition("/")[0], stamp.item, stamp.cluster)

    def __str__(self) -> str:
        return "/".join(filter(None, (self.namespace, self.cluster, self.item)))


def namespace_record(obj: Obj) -> Meta:
    meta = msgspec.convert(obj["metadata"], Meta)
    meta.annotations.pop(LAST_APPLIED, None)
    return meta


class Members:
    """While there is no set, it watches nothing. Otherwise it keeps the namespaces of its own partitions.

    A member with a cluster is placed by that, so a set of clusters makes it keep all.
    """

    def __init__(self, context: Context, review: Callable[[Key], None]) -> None:
        """`review` is given each composition that its set, or its namespace, may want otherwise now."""
        self.sets: dict[str, SetVersion] = {}
        self.missing: dict[Key, MemberId] = {}
        self._context, self._engine, self._review = context, context.engine, review
        self._held: frozenset[int] = frozenset()
        self._namespaces: Informer[Meta] | None = None
        self._names: dict[MemberId, str] = {}
        self._in_namespace: Index[tuple[str, str], MemberId] = Index()
        self._on_cluster: Index[tuple[str, str], MemberId] = Index()
        """By set and namespace, and by set and cluster, those that have a composition."""
        self._clusters = context.targets.stored
        self._own: dict[str, dict[str, SetVersion]] = {}
        """By set and by each cluster that this shard may have members on, the version for those."""
        self._changed_clusters: set[str] = set()
        self._keeps_all = False
        self._waiting: Index[Key, MemberId] = Index()
        """Those whose name another composition has."""
        self._failures: defaultdict[str, dict[MemberId, str]] = defaultdict(dict)
        self._counts: Counter[str] = Counter()
        self._scanned: dict[str, str] = {}
        """For each set, the coverage label of the version that every member has been held against."""
        self._changed = asyncio.Event()
        context.synthesizers.handlers.append(self._synthesizer_changed)
        self._clusters.handlers.append(self._cluster_changed)

    @property
    def is_synced(self) -> bool:
        return self._namespaces is not None and self._namespaces.synced.is_set()

    def namespace(self, name: str) -> Meta | None:
        """None does not prove that it is absent."""
        return self._namespaces.get("", name) if self._namespaces else None

    def version_for(self, member: MemberId) -> SetVersion | None:
        """The newest, for the member's cluster."""
        if (version := self.sets.get(member.set)) is None or not member.cluster:
            return version
        stored = self._clusters.get("", member.cluster)
        own = self._own.get(member.set, {}).get(member.cluster)
        is_current = own and stored and own.cluster == stored.metadata
        return own if is_current else version.on(member.cluster, stored.metadata if stored else None)

    def partition_of(self, member: MemberId, namespace: Meta) -> int:
        if member.cluster and not self._is_spread(member.cluster):
            return home_of(member.cluster)
        spread = namespace.labels.get(partitions.SPREAD_LABEL) == "true"
        return partitions.partition_of(member.namespace, spread_name(member.set, member.item), spread=spread)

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
        version, namespace = self.version_for(member), self.namespace(member.namespace)
        if self.has(member):
            return
        self.note_failure(member, "")
        if not (version and namespace) or namespace.deleting or member.item in version.homeless:
            return
        if (
            not version.selects(namespace, member.item)
            or self.partition_of(member, namespace) not in self._held
        ):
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
                keeps_all = any(version.has_clusters for version in self.sets.values())
                if not (self.sets and self._namespaces) or keeps_all != self._keeps_all:
                    await end_tasks(watching)
                    self._keeps_all = keeps_all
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
            self._engine.tally(tallies.SETS).clear()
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
        is_own = self._keeps_all or is_spread or partitions.partition_of(meta["name"], "") in self._held
        return namespace_record(obj) if is_own and scope in ("", meta["name"]) else None

    def _namespace_changed(self, old: Meta | None, new: Meta | None, source: Source) -> None:
        if (either := new or old) and self.is_synced:
            for name, versions in self._own.items():
                self._review_all(self._in_namespace[name, either.name])
                for cluster, version in versions.items():
                    for item in version.items_in(old) if old else ():
                        self.consider(MemberId(name, either.name, item, cluster))
                    self._look_at(version, either.name)

    def _cluster_changed(self, old: ClusterObject | None, new: ClusterObject | None, source: Source) -> None:
        if (either := new or old) and self.sets and _essence(old) != _essence(new):
            self._changed_clusters.add(either.metadata.name)
            self._changed.set()

    def _synthesizer_changed(self, old: Synthesizer | None, new: Synthesizer | None, source: Source) -> None:
        if (either := new or old) and either.metadata.name.startswith(SYNTHESIZER_PREFIX):
            name = either.metadata.name.removeprefix(SYNTHESIZER_PREFIX)
            self.sets.pop(name, None)
            self._scanned.pop(name, None)
            self._own.pop(name, None)
            if version := version_in(new):
                self.sets[name] = version
            self._changed.set()

    async def _scan(self) -> None:
        changed, self._changed_clusters = self._changed_clusters, set()
        for name in list(self.sets):
            version, live = self.sets.get(name), self._context.synthesizers.get("", SYNTHESIZER_PREFIX + name)
            if not (self.is_synced and version and live):
                continue
            if name in self._scanned:
                for cluster in changed:
                    failures = self._failures[name]
                    self._failures[name] = {
                        each: why for each, why in failures.items() if each.cluster != cluster
                    }
                    await self._scan_cluster(version, cluster)
                continue
            self._failures[name], self._own[name] = {}, {}
            self._scanned[name] = ""  # A change meanwhile removes this, and so calls for another scan.
            clusters = [cluster for _, cluster in self._clusters.names()] if version.has_clusters else [""]
            for cluster in {*clusters, *(each.cluster for each in self._names if each.set == name)}:
                await self._scan_cluster(version, cluster)
            if name in self._scanned:
                self._scanned[name] = counts.coverage_label(live)

    async def _scan_cluster(self, newest: SetVersion, cluster: str) -> None:
        name, stored = newest.name, self._clusters.get("", cluster)
        if self.sets.get(name) is not newest or name not in self._own or not self._namespaces:
            return
        version, homes = newest.on(cluster, stored.metadata if stored else None), list[str]()
        self._own[name].pop(cluster, None)
        if version.has_members and (
            not cluster or self._is_spread(cluster) or home_of(cluster) in self._held
        ):
            self._own[name][cluster] = version
            homes = (
                [each for _, each in self._namespaces.names()] if version.has_namespaces else [*version.homes]
            )
            for item, why in version.homeless.items():
                if (home_of(cluster) if cluster else partitions.partition_of("", item)) in self._held:
                    self.note_failure(MemberId(name, "", item, cluster), why)
        members = self._on_cluster[name, cluster]
        for start in range(0, max(len(homes), len(members), 1), _PER_TURN):
            self._review_all(members[start : start + _PER_TURN])
            for each in homes[start : start + _PER_TURN]:
                self._look_at(version, each)
            await asyncio.sleep(0)

    def _review_all(self, members: Iterable[MemberId]) -> None:
        for member in members:
            if name := self._names.get(member):
                self._review(Key(COMPOSITION.kind, member.namespace, name))

    def _look_at(self, version: SetVersion, name: str) -> None:
        cluster = version.cluster.name
        if namespace := self.namespace(name):
            for item in version.items_in(namespace):
                self.consider(MemberId(version.name, name, item, cluster))
        elif self._context.options.composition_namespace in ("", name):
            for item in version.homes.get(name, ()):
                member = MemberId(version.name, name, item, cluster)
                if (home_of(cluster) if cluster else partitions.partition_of(name, "")) in self._held:
                    self.note_failure(member, "there is no such namespace")

    def _is_spread(self, cluster: str) -> bool:
        return (stored := self._clusters.get("", cluster)) is not None and stored.spec.spread

    def _count(self, composition: Composition | None, step: int) -> MemberId | None:
        if composition is None or (stamp := stamp_on(composition.metadata)) is None:
            return None
        for label in counts.labels_of(composition, stamp):
            self._counts[f"{stamp.set}/{label}"] += step
        self._changed.set()
        return MemberId.of(stamp)

    def _move(self, key: Key, before: MemberId | None, after: MemberId | None) -> None:
        if before and self._names.get(before) == key.name:
            del self._names[before]
            self._in_namespace.move(before, [before[:2]], ())
            self._on_cluster.move(before, [(before.set, before.cluster)], ())
            self.consider(before)
        if after:
            self._names[after] = key.name
            self._in_namespace.move(after, (), [after[:2]])
            self._on_cluster.move(after, (), [(after.set, after.cluster)])

    def _report(self) -> None:
        self._counts = +self._counts
        report = Counter(
            {label: n for label, n in self._counts.items() if label.partition("/")[0] in self.sets}
        )
        missing = Counter(map(itemgetter(0), self.missing.values()))  # There can be very many.
        report.update({f"{name}/{counts.MISSING}": count for name, count in missing.items()})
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
        tally = self._engine.tally(tallies.SETS)
        tally.clear()
        tally.update(+report)


def _essence(cluster: ClusterObject | None) -> object:
    meta = cluster.metadata if cluster else Meta()
    return meta.uid, meta.labels, meta.annotations, meta.deleting, cluster and cluster.spec.spread
