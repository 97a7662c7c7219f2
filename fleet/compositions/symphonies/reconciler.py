"""Keeps one composition for each variation of a symphony."""

from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime

import msgspec

from fleet.compositions.api import COMPOSITION, FINALIZER, SYMPHONY, Composition, Symphony, Variation, parse
from fleet.compositions.brake.overdue import check_removed_variation
from fleet.compositions.cached_client import CachedClient, owner_reference
from fleet.compositions.context import Context
from fleet.compositions.deletion_policy import ORPHANING, SYMPHONY_DELETING
from fleet.compositions.helm_protocol import RELEASE
from fleet.compositions.status.deletion_hold import REMOVED
from fleet.compositions.symphonies import variations
from fleet.compositions.symphonies.variations import MEMBER
from fleet.engine import partitions
from fleet.engine.deletion import DeletionDecision, DeletionFacts, delete_if_allowed
from fleet.engine.index import Index
from fleet.engine.partitions import Key
from fleet.engine.reconcile import DONE, Reconciler, Result, done, requeue_after
from fleet.kube.errors import Conflict, Forbidden, Invalid, NotFound
from fleet.kube.kinds import Obj
from fleet.kube.selectors import parse_selector

RETRY_SECONDS = 30

_ORDERED = DeletionFacts(ordered=True)
"""For a composition that has been told to leave its resources."""


class SymphonyReconciler(Reconciler[Symphony]):
    kind = SYMPHONY
    finalizer = FINALIZER
    is_pause_parent = True
    cancels_on_pause = False

    def __init__(self, context: Context) -> None:
        engine, options = context.engine, context.options
        self._context = context
        self.namespace = options.composition_namespace
        self.labels = options.composition_label_selector
        self._engine = engine
        self._stored = CachedClient(engine, engine.add(self), Symphony)
        self._compositions = context.compositions
        self._members: Index[Key, str] = Index()

    def parse(self, obj: Obj) -> Symphony:
        return parse(obj, Symphony)

    def observe_composition(self, key: Key, old: Composition | None, new: Composition | None) -> None:
        before, after = _symphony_of(old), _symphony_of(new)
        if before or after:
            self._members.move(key.name, before, after)
            for symphony in {*before, *after}:
                self._engine.workqueue.enqueue(symphony)

    async def reconcile(self, key: Key, root: Symphony | None) -> Result:
        if root is None:
            for name in self._members[key]:  # They may have been waiting for it to go.
                self._engine.workqueue.enqueue(Key(COMPOSITION.kind, key.namespace, name))
        elif not root.metadata.deleting:
            return await self._converge(key, root)
        elif FINALIZER in root.metadata.finalizers:
            return await self._finalize(key, root)
        return DONE

    async def _converge(self, key: Key, symphony: Symphony) -> Result:
        wanted = variations.by_synthesizer(symphony)
        order, cyclic = variations.creation_order(wanted)
        members = self._cached(key, symphony)
        if set(order) - {member.spec.synthesizer.name for member in members}:
            members += await self._unseen(key, symphony, members)
        existing, spare = variations.sort_out(members, wanted)
        if spare and not await self._is_current(symphony):
            return requeue_after(self._context.options.timing.poll, "the cache is behind")
        result = DONE
        problems = [f"a circular dependency holds up {', '.join(cyclic)}"[:500]] if cyclic else []
        replaced = not self._context.options.removal_deadline or variations.have_worked(wanted, existing)
        for member in spare:
            if member.spec.synthesizer.name in wanted:
                await self._delete(await self._spare_resources(member), _ORDERED)
            else:
                problems += await self._remove_variation(member, replaced)
        for name, composition in existing.items():
            if changes := variations.removals(wanted[name], composition):
                existing[name] = await self._change(composition, changes)
        for name in order:
            try:
                existing[name] = await self._carry_out(key, symphony, wanted[name], existing)
            except (Forbidden, Invalid) as error:
                if error.caused_by("NamespaceTerminating"):
                    return done("its namespace is being deleted")
                problems.append(f"{name}: {error}"[:500])
                result |= requeue_after(RETRY_SECONDS, "a composition was refused")
        status = variations.summarize(symphony, existing, problems[0] if problems else "", datetime.now(UTC))
        if problems:
            self._engine.events.emit(SYMPHONY, symphony.metadata, "VariationSkipped", problems[0])
        result |= self._poll_if_unwatched([*members, *existing.values()])
        return result | await self._stored.update_status(symphony, status)

    def _poll_if_unwatched(self, members: Iterable[Composition]) -> Result:
        """A composition that has no partition label yet, or another one, sends this shard no events."""
        cache = self._compositions.cache
        if all(cache.get(member.metadata.namespace, member.metadata.name) for member in members):
            return DONE
        return requeue_after(self._context.options.timing.poll, "a composition is not in this partition yet")

    async def _remove_variation(self, member: Composition, replaced: bool) -> list[str]:
        """Returns what is to be said of a composition that stays for now."""
        meta, hold, braked = member.metadata, *await check_removed_variation(self._context, member)
        approved = hold.is_approved(meta)
        replaced = replaced or approved or await self._context.slices.in_force(member) is None
        case = DeletionFacts(replaced=replaced, approved=approved, irreplaceable=braked)
        verdict = await self._delete(member, case)
        if verdict is DeletionDecision.DELETE:
            return []
        if REMOVED not in meta.annotations:
            await self._change(
                member, {"annotations": {REMOVED: datetime.now(UTC).isoformat(timespec="seconds")}}
            )
        until = "its removal is approved" if braked else "the other variations are ready"
        return [f"{meta.name} has lost its variation, and stays until {until}"]

    async def _is_current(self, symphony: Symphony) -> bool:
        """The cache can be older than a composition that this shard's predecessor created."""
        meta = symphony.metadata
        found = await self._stored.read(meta.namespace, meta.name)
        return found is not None and found.metadata.resource_version == meta.resource_version

    async def _carry_out(
        self, key: Key, symphony: Symphony, variation: Variation, existing: dict[str, Composition]
    ) -> Composition:
        spec = variations.spec_for(symphony, variation, existing)
        composition = existing.get(variation.synthesizer.name)
        if composition is None:
            return await self._create(key, symphony, variation, msgspec.to_builtins(spec))
        additions = variations.additions(variation, composition)
        same = variations.same_spec(spec, composition.spec, key.namespace)
        if composition.metadata.deleting or (same and not additions):
            return composition
        emptied = dict.fromkeys(("bindings", "synthesisEnv", "dependsOn"))
        return await self._change(
            composition, additions, None if same else emptied | msgspec.to_builtins(spec)
        )

    async def _create(self, key: Key, symphony: Symphony, variation: Variation, spec: Obj) -> Composition:
        meta, name = symphony.metadata, variations.name_for(symphony, variation.synthesizer.name)
        metadata: Obj = variations.additions(variation, Composition())
        marks = {partitions.LABEL: meta.labels[partitions.LABEL], MEMBER: meta.uid}
        # The labels that put the symphony into this Fleet's scope put its compositions there too.
        metadata["labels"] = self._scope_labels(symphony) | metadata.get("labels", {}) | marks
        release = variations.release_for(symphony, variation.synthesizer.name)
        metadata["annotations"] = {RELEASE: release} | metadata.get("annotations", {})
        metadata |= {
            "namespace": meta.namespace,
            "name": name,
            "finalizers": [FINALIZER],
            "ownerReferences": [owner_reference(SYMPHONY, meta) | {"blockOwnerDeletion": True}],
        }
        obj = {
            "apiVersion": COMPOSITION.api_version,
            "kind": COMPOSITION.kind,
            "metadata": metadata,
            "spec": spec,
        }
        try:
            return await self._compositions.create(obj)
        except Conflict:
            if found := await self._compositions.read(meta.namespace, name):
                return found
            raise

    def _scope_labels(self, symphony: Symphony) -> dict[str, str]:
        named = {requirement.key for requirement in parse_selector(self.labels).requirements}
        return {key: value for key, value in symphony.metadata.labels.items() if key in named}

    async def _finalize(self, key: Key, symphony: Symphony) -> Result:
        members = self._cached(key, symphony)
        members += await self._unseen(key, symphony, members)
        # With `--cascade=orphan`, the garbage collector is about to set them free.
        if members and ORPHANING not in symphony.metadata.finalizers:
            for member in [await self._spare_resources(member) for member in members]:
                if not member.metadata.deleting:
                    await self._delete(member, _ORDERED)
        elif not members:
            await self._stored.drop_finalizer(symphony.metadata)
        return self._poll_if_unwatched(members)

    def _cached(self, key: Key, symphony: Symphony) -> list[Composition]:
        found = (self._compositions.cache.get(key.namespace, name) for name in self._members[key])
        return [member for member in found if member and _is_member(member, symphony)]

    async def _unseen(self, key: Key, symphony: Symphony, seen: list[Composition]) -> list[Composition]:
        """Members that Eno made under names of its own, and that intake has not labelled yet."""
        names: set[str] = set()

        def collect(obj: Obj) -> None:
            if _is_member(parse(obj, Composition), symphony):
                names.add(obj["metadata"]["name"])

        await self._engine.client.list(
            COMPOSITION, collect, namespace=key.namespace, labels=f"!{MEMBER}", metadata_only=True
        )
        names -= {member.metadata.name for member in seen}
        return [found for name in names if (found := await self._compositions.read(key.namespace, name))]

    async def _spare_resources(self, member: Composition) -> Composition:
        if member.metadata.labels.get(SYMPHONY_DELETING) == "true":
            return member
        return await self._change(member, {"labels": {SYMPHONY_DELETING: "true"}})

    async def _change(self, member: Composition, metadata: Obj, spec: Obj | None = None) -> Composition:
        changed = await self._compositions.patch(member.metadata, metadata, spec)
        self._engine.workqueue.enqueue(Key(COMPOSITION.kind, member.metadata.namespace, member.metadata.name))
        return changed

    async def _delete(self, member: Composition, case: DeletionFacts) -> DeletionDecision:
        meta, client = member.metadata, self._engine.client
        place = COMPOSITION, meta.namespace, meta.name
        with suppress(NotFound):
            return await delete_if_allowed(
                client, *place, case, uid=meta.uid, resource_version=meta.resource_version
            )
        return DeletionDecision.DELETE


def _symphony_of(composition: Composition | None) -> list[Key]:
    reference = composition.metadata.controller(SYMPHONY.kind) if composition else None
    return (
        [Key(SYMPHONY.kind, composition.metadata.namespace, reference.name)]
        if composition and reference
        else []
    )


def _is_member(composition: Composition, symphony: Symphony) -> bool:
    reference = composition.metadata.controller(SYMPHONY.kind)
    return reference is not None and reference.uid == symphony.metadata.uid
