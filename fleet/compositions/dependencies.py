"""`dependsOn`: what holds back a composition's synthesis, and what holds back its deletion."""

from collections.abc import Iterable
from math import inf

from fleet.compositions.api import COMPOSITION, Blocker, Composition, DependencyStatus, parse
from fleet.compositions.context import Context
from fleet.engine.index import Index
from fleet.engine.informer import Informer, Source
from fleet.engine.partitions import LABEL, Key
from fleet.engine.reconcile import Result, requeue_after
from fleet.kube.errors import Invalid
from fleet.kube.kinds import Obj

REMOTE = "fleet.reconciler/remote-deps"
"""On a composition that may depend on one in another partition. Every shard watches these."""

SEARCH_LIMIT = 200
"""How many compositions are followed in the search for a cycle."""

Edges = tuple[Key, tuple[Key, ...]]


def entries_of(composition: Composition | None) -> tuple[Key, ...]:
    if composition is None:
        return ()
    home = composition.metadata.namespace
    return tuple(Key(COMPOSITION.kind, d.namespace or home, d.name) for d in composition.spec.depends_on)


def is_ready(composition: Composition | None) -> bool:
    current = composition.status.current_synthesis if composition else None
    if composition is None or current is None or current.ready is None:
        return False
    meta = composition.metadata
    return meta.deleting or current.observed_composition_generation == meta.generation


class Dependencies:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._engine = context.engine
        self._local: Index[Key, Key] = Index()
        self._remote: Index[Key, Key] = Index()
        """Both give the dependents of a composition."""
        self._had_clusters = False
        context.targets.stored.handlers.append(self._clusters_changed)
        self._engine.add(
            Informer(
                self._engine.client,
                COMPOSITION,
                lambda obj, _: _edges(obj),
                self._remote_changed,
                labels=REMOTE,
            )
        )

    def observe(self, key: Key, old: Composition | None, new: Composition | None) -> None:
        before, after = entries_of(old), entries_of(new)
        if before != after:
            self._local.move(key, before, after)
            self._enqueue((*before, *after, *self._downstream(key)))
        if (_place(old), is_ready(old)) != (_place(new), is_ready(new)):
            self._enqueue(self._local[key])

    async def advertise(self, composition: Composition) -> Composition:
        """Set or clear the label by which the shards of its entries learn of a composition."""
        meta = composition.metadata
        wanted = any(
            self._may_be_remote(Key(COMPOSITION.kind, meta.namespace, meta.name), entry)
            for entry in entries_of(composition)
        )
        if wanted == (REMOTE in meta.labels):
            return composition
        return await self._context.compositions.patch(meta, {"labels": {REMOTE: "true" if wanted else None}})

    async def holding_synthesis(self, key: Key, composition: Composition) -> DependencyStatus | None:
        blockers = []
        for entry in entries_of(composition):
            if not self._context.options.may_refer(key.namespace, entry.namespace):
                blockers.append(_blocker(entry, "NotInSharedNamespaces"))
            elif not is_ready(found := await self._look_up(key, entry)):
                blockers.append(_blocker(entry, "DependencyNotReady" if found else "DependencyNotFound"))
        if not blockers:
            return None
        circular = key in await self._upstream(key, composition)
        reason = "CircularDependency" if circular else "WaitingOnDependencies"
        return DependencyStatus(blocked=True, reason=reason, blocked_by=tuple(blockers))

    async def holding_deletion(self, key: Key, composition: Composition) -> DependencyStatus | None:
        dependents = {*self._local[key], *self._remote[key]}
        # One that has left the caches may only have changed its partition.
        known = composition.status.dependency_status
        for blocker in known.blocked_by if known and known.reason == "WaitingOnDependents" else ():
            other = Key(COMPOSITION.kind, blocker.namespace, blocker.name)
            if other not in dependents and key in entries_of(await self._read(other)):
                dependents.add(other)
        dependents = {d for d in dependents if self._context.options.may_refer(d.namespace, key.namespace)}
        if dependents:
            dependents -= await self._upstream(key, composition)  # In a cycle each would wait for the next.
        blockers = tuple(_blocker(dependent, "DependentNotDeleted") for dependent in sorted(dependents)[:50])
        return (
            DependencyStatus(blocked=True, reason="WaitingOnDependents", blocked_by=blockers)
            if blockers
            else None
        )

    def requeue(self, key: Key, status: DependencyStatus) -> Result:
        """Poll if a blocker is in no cache of this shard, so that no event will tell of its change."""
        others = (Key(COMPOSITION.kind, blocker.namespace, blocker.name) for blocker in status.blocked_by)
        if status.reason == "WaitingOnDependents":
            unwatched = any(
                other not in self._local[key] and other not in self._remote[key] for other in others
            )
        else:
            unwatched = any(o not in self._engine.roots and self._may_be_remote(key, o) for o in others)
        return requeue_after(self._context.options.timing.poll if unwatched else inf, status.reason)

    async def _upstream(self, key: Key, composition: Composition) -> set[Key]:
        """All that the composition depends on, directly or not."""
        reached: set[Key] = set()
        pending = [composition]
        while pending and len(reached) < SEARCH_LIMIT:
            dependent = pending.pop()
            for entry in entries_of(dependent):
                allowed = self._context.options.may_refer(dependent.metadata.namespace, entry.namespace)
                if allowed and entry not in reached:
                    reached.add(entry)
                    if found := await self._look_up(key, entry):
                        pending.append(found)
        return reached

    def _downstream(self, key: Key) -> set[Key]:
        """All that are known to depend on a composition. An edit of its entries may close their cycle."""
        reached: set[Key] = set()
        pending = [key]
        while pending and len(reached) < SEARCH_LIMIT:
            entry = pending.pop()
            dependents = {*self._local[entry], *self._remote[entry]} - reached
            reached |= dependents
            pending += dependents
        return reached

    async def _look_up(self, asker: Key, entry: Key) -> Composition | None:
        cached = self._context.compositions.cache.get(entry.namespace, entry.name)
        if cached or not self._may_be_remote(asker, entry):
            return cached
        return await self._read(entry)

    async def _read(self, other: Key) -> Composition | None:
        """Past the cache, which must not take in a composition that is outside this Fleet's scope."""
        try:
            obj = await self._engine.client.find(COMPOSITION, other.namespace, other.name)
        except Invalid:
            return None  # No object can have that name.
        return parse(obj, Composition) if obj else None

    def _may_be_remote(self, asker: Key, entry: Key) -> bool:
        options, roots = self._context.options, self._engine.roots
        if entry.namespace != asker.namespace:
            return options.may_refer(asker.namespace, entry.namespace)
        if roots.is_spread(asker.namespace) or options.composition_label_selector:
            return True
        # One with a target is in the partition of that.
        return not self._context.targets.stored.is_empty and roots.partition(entry) != roots.partition(asker)

    def _clusters_changed(self, old: object, new: object, source: Source) -> None:
        if self._had_clusters != (has_clusters := not self._context.targets.stored.is_empty):
            self._had_clusters = has_clusters
            self._enqueue(key for entry in self._local.keys() for key in self._local[entry])  # noqa: SIM118

    def _remote_changed(self, old: Edges | None, new: Edges | None, source: Source) -> None:
        either = new or old
        if either and old != new:
            before, after = old[1] if old else (), new[1] if new else ()
            self._remote.move(either[0], before, after)
            self._enqueue((*before, *after, *self._downstream(either[0])))

    def _enqueue(self, keys: Iterable[Key]) -> None:
        for key in keys:
            if key in self._engine.roots:
                self._engine.workqueue.enqueue(key)


def _place(composition: Composition | None) -> str | None:
    return composition.metadata.labels.get(LABEL, "") if composition else None


def _edges(obj: Obj) -> Edges:
    composition = parse(obj, Composition)
    return Key(COMPOSITION.kind, composition.metadata.namespace, composition.metadata.name), entries_of(
        composition
    )


def _blocker(key: Key, reason: str) -> Blocker:
    return Blocker(name=key.name, namespace=key.namespace, reason=reason)
