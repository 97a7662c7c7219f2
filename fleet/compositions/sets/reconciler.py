"""Makes, changes or removes one member of a set. It is the first step in the reconcile of its composition."""

from contextlib import suppress
from typing import Final

from msgspec.structs import replace

from fleet.compositions.api import COMPOSITION, SYNTHESIZER, Composition, Synthesizer
from fleet.compositions.brake.overdue import check_leaving_member
from fleet.compositions.cel.templates import TemplateError
from fleet.compositions.context import Context
from fleet.compositions.rollouts.gate import RolloutGate
from fleet.compositions.set_member import LEAVING, SYNTHESIZER_PREFIX, Leaving, Stamp, stamp_on
from fleet.compositions.sets.changes import MemberPatch, new_member, patch_for
from fleet.compositions.sets.members import MemberId, Members, namespace_record
from fleet.compositions.sets.template import SetVersion, version_in
from fleet.compositions.synthesizer_version import Origin
from fleet.compositions.target_name import target_of
from fleet.engine.deletion import DeletionFacts, delete_if_allowed
from fleet.engine.partitions import Key
from fleet.engine.reconcile import DONE, Result, done, requeue_after
from fleet.kube.errors import Conflict, Forbidden, Invalid, NotFound, one_line
from fleet.kube.kinds import NAMESPACE
from fleet.kube.meta import Meta
from fleet.kube.selectors import parse_selector

RETRY_SECONDS: Final = 30


class MemberReconciler:
    def __init__(self, context: Context, gate: RolloutGate) -> None:
        self._context, self._engine, self._gate = context, context.engine, gate
        self._scope = parse_selector(context.options.composition_label_selector)
        self._members = context.engine.add(Members(context, self._review))
        self._due: set[Key] = set()
        """The others are known to be as their sets want them, until their wave comes."""

    def observe(self, key: Key, old: Composition | None, new: Composition | None) -> None:
        self._members.observe(key, old, new)
        if new is None:
            self._due.discard(key)
        elif self._members.sets and (old is None or _editable(old) != _editable(new)):
            self._due.add(key)

    async def reconcile(self, key: Key, root: Composition | None) -> tuple[Composition | None, Result]:
        """Returns the composition as it is afterwards. One that was made is left to its next reconcile."""
        if root is None:
            member = self._members.missing.get(key)
            return None, await self._create(key, member) if member and self._members.is_synced else DONE
        stamp = stamp_on(root.metadata)
        live = self._members.version_for(MemberId.of(stamp)) if stamp else None
        if not (stamp and live and self._members.is_synced) or root.metadata.deleting:
            self._due.discard(key)
            return root, DONE
        target = self._gate.template_for(root, stamp.synthesizer)
        if key not in self._due and LEAVING not in root.metadata.labels and not _is_other(target, stamp):
            return root, DONE
        self._due.discard(key)
        try:
            return await self._update(root, stamp, live, target)
        except BaseException as error:
            self._due.add(key)
            if isinstance(error, Forbidden | Invalid):
                return root, self._refused(MemberId.of(stamp), error)
            raise

    def _review(self, key: Key) -> None:
        """Enqueues only one that needs a write, so that a move or an edit of a namespace costs little."""
        root = self._context.compositions.cache.get(key.namespace, key.name)
        if (
            root
            and (stamp := stamp_on(root.metadata))
            and (live := self._members.version_for(MemberId.of(stamp)))
        ):
            namespace, target = (
                self._members.namespace(key.namespace),
                self._gate.template_for(root, stamp.synthesizer),
            )
            if not (namespace and live.selects(namespace, stamp.item)) or self._patch(
                root, stamp, live, target, namespace
            ):
                self._due.add(key)
                self._engine.workqueue.enqueue(key)

    async def _create(self, key: Key, member: MemberId) -> Result:
        members, synthesizer = self._members, SYNTHESIZER_PREFIX + member.set
        live, namespace = members.version_for(member), members.namespace(member.namespace)
        target = self._gate.template_for(Composition(metadata=Meta(namespace=key.namespace)), synthesizer)
        paused = self._engine.pauses.is_paused(Key(SYNTHESIZER.kind, "", synthesizer))
        try:
            is_wanted = live and namespace and live.selects(namespace, member.item) and not namespace.deleting
            if is_wanted and live and namespace and not (paused or members.has(member)):
                partition = members.partition_of(member, namespace)
                if partition in self._engine.active and live.name_of(namespace, member.item) == key.name:
                    await self._stamp(key, member, live, target, namespace, partition)
        except TemplateError as error:
            members.note_failure(member, str(error))
        except (Forbidden, Invalid, NotFound) as error:
            if not error.caused_by("NamespaceTerminating"):
                return self._refused(member, error)
        members.forget_missing(key)
        return done("is a member of a set")

    async def _stamp(
        self,
        key: Key,
        member: MemberId,
        live: SetVersion,
        target: Synthesizer | None,
        namespace: Meta,
        partition: int,
    ) -> None:
        """A new member gets the template that the waves have shown to work, if that suits it."""
        newest = self._context.synthesizers.get("", SYNTHESIZER_PREFIX + member.set)
        wanted = None
        if version := _version_beside(live, target):
            with suppress(TemplateError):
                wanted = version.wanted(namespace, member.item, live.items)
        if wanted is None:
            target, wanted = newest, live.wanted(namespace, member.item)
        assert target is not None
        stamp = Stamp(
            member.set,
            f"{key.namespace}/{key.name}",
            Origin.running(target),
            member.item,
            cluster=member.cluster,
        )
        obj = new_member(stamp, wanted, partition)
        if not self._scope.matches(obj["metadata"]["labels"]):
            return  # It is another Fleet's to make.
        try:
            await self._context.compositions.create(obj)
        except Conflict:
            if (found := await self._context.compositions.read(key.namespace, key.name)) is None:
                raise
            if (own := stamp_on(found.metadata)) is None or MemberId.of(own) != member:
                self._members.note_taken(member, key)
                return
        self._members.note_failure(member, "")

    async def _update(
        self, root: Composition, stamp: Stamp, live: SetVersion, target: Synthesizer | None
    ) -> tuple[Composition, Result]:
        namespace = self._members.namespace(root.metadata.namespace)
        if not (namespace and live.selects(namespace, stamp.item)):
            if not await self._may_go_on_leaving(root):
                return root, done("has left its set, and waits for the brake")
            # Absence is proven by the server, and never by a cache or a list.
            found = await self._engine.client.find(NAMESPACE, "", root.metadata.namespace, metadata_only=True)
            if (namespace := namespace_record(found) if found else None) is None or namespace.deleting:
                return root, done("goes with its namespace")
            if stamp.cluster:
                cluster = await self._context.targets.read(stamp.cluster)
                live = live.on(stamp.cluster, cluster.metadata if cluster else None)
            if not live.selects(namespace, stamp.item):
                return await self._remove(root, stamp)
        if patch := self._patch(root, stamp, live, target, namespace):
            return await self._context.compositions.patch(root.metadata, *patch), requeue_after(
                0, "follows its set"
            )
        return root, DONE

    def _patch(
        self, root: Composition, stamp: Stamp, live: SetVersion, target: Synthesizer | None, namespace: Meta
    ) -> MemberPatch | None:
        """One whose expressions fail keeps what it has, and does not hold up the waves."""
        member, wanted, failure = MemberId.of(stamp), None, ""
        if (version := _version_beside(live, target)) and stamp.item not in live.homeless:
            try:
                wanted = version.wanted(namespace, stamp.item, live.items)
            except TemplateError as error:
                failure = str(error)
        self._members.note_failure(member, failure)
        if target and _is_other(target, stamp):
            before = self._gate.mark_before(root, stamp.synthesizer, counts=wanted is not None)
            stamp = replace(stamp, origin=Origin.running(target), before=before)
        return patch_for(root, stamp, wanted)

    async def _may_go_on_leaving(self, root: Composition) -> bool:
        if (state := root.metadata.labels.get(LEAVING)) not in (Leaving.ALLOWED, Leaving.HELD):
            return state != Leaving.PENDING
        if await self._context.targets.is_gone(target_of(root)):
            return True  # Nothing would be deleted with it.
        hold, is_held = await check_leaving_member(self._context, root)
        return not is_held or hold.is_approved(root.metadata)

    async def _remove(self, root: Composition, stamp: Stamp) -> tuple[Composition, Result]:
        meta, client = root.metadata, self._engine.client
        self._members.note_failure(MemberId.of(stamp), "")
        if meta.labels.get(LEAVING) not in (Leaving.ALLOWED, Leaving.HELD):
            marked = await self._context.compositions.patch(meta, {"labels": {LEAVING: Leaving.PENDING}})
            return marked, done("has left its set")
        cached = self._context.synthesizers.get("", stamp.synthesizer)
        found = await client.find(SYNTHESIZER, "", stamp.synthesizer, metadata_only=True)
        if not (
            cached and found and found["metadata"]["resourceVersion"] == cached.metadata.resource_version
        ):
            return root, requeue_after(self._context.options.timing.poll, "the cache is behind its set")
        place, facts = (COMPOSITION, meta.namespace, meta.name), DeletionFacts(replaced=True)
        await delete_if_allowed(client, *place, facts, uid=meta.uid, resource_version=meta.resource_version)
        return await self._context.compositions.read(meta.namespace, meta.name) or root, done(
            "was removed from its set"
        )

    def _refused(self, member: MemberId, error: Exception) -> Result:
        self._members.note_failure(member, one_line(str(error)))
        return requeue_after(RETRY_SECONDS, "the server refuses what its set wants")


def _version_beside(live: SetVersion, target: Synthesizer | None) -> SetVersion | None:
    """That of `target`, for the same cluster."""
    version = version_in(target)
    return version and version.on(live.cluster.name, live.cluster)


def _editable(composition: Composition) -> tuple[object, ...]:
    meta = composition.metadata
    return meta.generation, meta.labels, meta.annotations


def _is_other(target: Synthesizer | None, stamp: Stamp) -> bool:
    origin = Origin(*stamp.origin)
    return target is not None and (
        origin.generation != target.metadata.generation or origin.is_from_another(target)
    )
