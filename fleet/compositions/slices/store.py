"""Finds, writes and removes the slices of compositions."""

import asyncio
import logging
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress

import msgspec

from fleet.compositions.api import (
    COMPOSITION,
    FINALIZER,
    SLICE,
    Composition,
    ResourceState,
    SliceEntry,
    SliceRef,
    SliceSpec,
    SliceStatus,
    Synthesis,
    in_flight,
)
from fleet.compositions.cached_client import CachedClient, owner_reference, put_status
from fleet.compositions.options import Options
from fleet.compositions.slices.compression import PACKING
from fleet.compositions.slices.first_output import (
    FIRST_SYNTHESIS,
    LONGEST,
    first_name,
    slice_name,
    synthesis_in,
)
from fleet.compositions.slices.items import needs_compression
from fleet.compositions.slices.job_outcomes import JobOutcome, annotation
from fleet.compositions.slices.keyring import Keyring
from fleet.compositions.slices.model import Slice, cut, opened, parse_resource, parse_slice
from fleet.compositions.slices.sealing import seal
from fleet.compositions.slices.targeting import unwrapped, wrapped
from fleet.compositions.target_name import target_on
from fleet.engine import partitions
from fleet.engine.index import Index
from fleet.engine.informer import PartitionedInformer, Source
from fleet.engine.manager import Engine, Service
from fleet.engine.partitions import Key
from fleet.engine.reconcile import DONE, PartitionedKind, Priority, Result, done, priority_of, requeue_after
from fleet.kube.errors import ApiError, Conflict, KubeError, NotFound
from fleet.kube.kinds import Obj
from fleet.kube.meta import Meta
from fleet.kube.selectors import parse_selector

log = logging.getLogger(__name__)

RESEAL_SECONDS = 60
OPENED_PER_TURN = 50
"""A slice with more resources than this lets the event loop turn before it is opened."""
LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"
_MAY_BE_SECRET = re.compile(r'"secret"|\\u00', re.IGNORECASE)
"""Spares most manifests a second parse."""


def is_needed(slice_: Slice, composition: Composition | None) -> bool:
    if composition is None or not slice_.belongs_to(composition.metadata):
        return False
    meta, status = composition.metadata, composition.status
    if meta.deleting and FINALIZER not in meta.finalizers:
        return False
    if status.current_synthesis is None and synthesis_in(slice_, meta):
        return True
    running = in_flight(composition)
    syntheses = (status.current_synthesis, None if slice_.meta.deleting else status.previous_synthesis)
    return (running is not None and running.uuid == slice_.synthesis) or any(
        SliceRef(slice_.meta.name) in synthesis.resource_slices for synthesis in syntheses if synthesis
    )


def _needs_seal(entry: SliceEntry) -> bool:
    oversized = needs_compression(entry.manifest)
    if not (oversized or _MAY_BE_SECRET.search(entry.manifest)):
        return False
    resource = parse_resource(entry)
    return resource.is_exposed or (oversized and not resource.locked)


class SliceStore(PartitionedKind):
    """Slices go through intake too, or a spare one that Eno left would keep its finalizer for ever.

    Secrets are sealed on their way in and opened on their way out. The cache has slices as they are stored.
    """

    kind = SLICE

    def __init__(self, engine: Engine, compositions: CachedClient[Composition], options: Options) -> None:
        self.namespace = options.composition_namespace
        self._scope = parse_selector(options.composition_label_selector)
        self._client = engine.client
        self._workqueue = engine.workqueue
        self._compositions = compositions
        self._cache = engine.add(
            PartitionedInformer(
                engine.client,
                SLICE,
                parse_slice,
                self._changed,
                namespace=self.namespace,
                codec=PACKING,
                unpacked=engine.settings.unpacked_records,
            )
        )
        self._by_owner: Index[Key, str] = Index()
        self._lost: dict[Key, set[str]] = {}
        """Slices of previous syntheses that are proven missing, and are not looked for again."""
        self._retired: set[tuple[str, str]] = set()
        """Slices that one of this shard's own writes left without a synthesis."""
        self._sealed: dict[tuple[str, str], Key] = {}
        """The owner of each slice that has something sealed."""
        self._keyring = Keyring(engine.client, options.namespace, self._keys_changed)
        engine.add(Service(self._keyring.run))
        engine.add(self)

    def spread_name(self, meta: Meta) -> str:
        owner = meta.controller(COMPOSITION.kind)
        return owner.name if owner else meta.name

    async def of(self, composition: Meta, synthesis: Synthesis | None) -> list[Slice | None]:
        """In order, with None for each that is proven missing. Labels those that lack its label."""
        return [
            await self._get(composition, ref.name) for ref in (synthesis.resource_slices if synthesis else ())
        ]

    async def peek(self, composition: Meta, synthesis: Synthesis | None) -> list[Slice]:
        """Those that exist. Writes nothing."""
        slices = []
        for ref in synthesis.resource_slices if synthesis else ():
            slice_ = self._cache.get(composition.namespace, ref.name)
            if slice_ is None and (found := await self._client.find(SLICE, composition.namespace, ref.name)):
                slice_ = parse_slice(found)
            if slice_ and slice_.belongs_to(composition):
                slices.append(await self._open(slice_))
        return slices

    async def of_previous(self, key: Key, composition: Composition) -> list[Slice]:
        previous, lost, found = composition.status.previous_synthesis, self._lost.pop(key, set()), []
        for ref in previous.resource_slices if previous else ():
            if ref.name not in lost and (slice_ := await self._get(composition.metadata, ref.name)):
                found.append(slice_)
            else:
                self._lost.setdefault(key, set()).add(ref.name)
        return found

    def cached_first(self, composition: Meta) -> Synthesis | None:
        return synthesis_in(self._cache.get(composition.namespace, first_name(composition)), composition)

    async def read_first(self, composition: Meta) -> Synthesis | None:
        """None proves that a composition without a current synthesis has had nothing applied."""
        found = await self._client.find(SLICE, composition.namespace, first_name(composition))
        return synthesis_in(self._take_in(found, None), composition) if found else None

    async def in_force(self, composition: Composition) -> Synthesis | None:
        """The current synthesis, also if no status names it yet."""
        return composition.status.current_synthesis or await self.read_first(composition.metadata)

    async def create(
        self,
        composition: Composition,
        synthesis: Synthesis,
        entries: Sequence[SliceEntry],
        annotations: Mapping[str, str],
        runs: Mapping[str, JobOutcome],
    ) -> Synthesis:
        """Returns the synthesis with its slices, or the one whose first output was there before.

        `annotations` are for the first slice. Each gets those of the `runs` whose Job it has.
        """
        meta, refs = composition.metadata, []
        sealed = await self._seal(meta.namespace, entries, target_on(meta))
        if composition.status.current_synthesis is None:
            record = msgspec.json.encode(synthesis).decode()
            if len(record) <= LONGEST and len(next(cut(sealed), ())) == len(sealed) > 0:
                with suppress(Conflict):
                    marks = {**annotations, FIRST_SYNTHESIS: record}
                    ref = await self._create(meta, first_name(meta), synthesis, sealed, marks)
                    return msgspec.structs.replace(synthesis, resource_slices=(ref,))
            if first := await self.read_first(meta):
                return first
        for index, part in enumerate(cut(sealed)):
            jobs = (
                parse_resource(unwrapped(e)).digest
                for e in part
                if runs and not e.deleted and '"Job"' in e.manifest
            )
            marks = annotation({digest: runs[digest] for digest in jobs if digest in runs})
            marks |= annotations if index == 0 else {}
            refs.append(
                await self._create(meta, slice_name(meta, synthesis.uuid, index), synthesis, part, marks)
            )
        return msgspec.structs.replace(synthesis, resource_slices=tuple(refs))

    async def _create(
        self, owner: Meta, name: str, synthesis: Synthesis, entries: Sequence[SliceEntry], annotations: Obj
    ) -> SliceRef:
        metadata: Obj = {
            "namespace": owner.namespace,
            "name": name,
            "labels": {partitions.LABEL: owner.labels[partitions.LABEL]},
            "finalizers": [FINALIZER],
            "ownerReferences": [owner_reference(COMPOSITION, owner)],
        }
        if annotations:
            metadata["annotations"] = annotations
        spec = msgspec.to_builtins(SliceSpec(synthesis_uuid=synthesis.uuid, resources=tuple(entries)))
        obj = {"apiVersion": SLICE.api_version, "kind": SLICE.kind, "metadata": metadata, "spec": spec}
        self._cache.remember(await self._client.create(SLICE, obj))
        return SliceRef(name)

    async def write_states(self, slice_: Slice, states: tuple[ResourceState, ...]) -> Slice:
        answer = await put_status(self._client, SLICE, slice_.meta, SliceStatus(states))
        return msgspec.structs.replace(self._take_in(answer, slice_), resources=slice_.resources)

    async def annotate(self, slice_: Slice, annotations: Mapping[str, str]) -> Slice:
        answer = await self._patch(slice_.meta, {"annotations": annotations})
        return msgspec.structs.replace(self._take_in(answer, slice_), resources=slice_.resources)

    def retire(self, namespace: str, synthesis: Synthesis | None) -> None:
        refs = synthesis.resource_slices if synthesis else ()
        self._retired.update((namespace, ref.name) for ref in refs if self._cache.get(namespace, ref.name))

    async def collect_garbage(self, key: Key, composition: Composition | None) -> Result:
        """Remove the slices that no synthesis needs. Those that a composition left behind follow it.

        Those that stay are sealed, if Eno or an older Fleet wrote them.
        """
        if composition is None:
            self._lost.pop(key, None)
        spare, result = [], DONE
        # Those without an owner were orphaned on purpose, but must not hold up whoever deletes them.
        for slice_ in [self._cache.get(key.namespace, name) for name in self._by_owner[key]]:
            if slice_ and (is_needed(slice_, composition) or not (key.name or slice_.meta.deleting)):
                result |= await self._seal_stored(slice_)
            elif slice_:
                spare.append(slice_)
        if key.name and any((key.namespace, slice_.meta.name) not in self._retired for slice_ in spare):
            composition = await self._compositions.read(key.namespace, key.name)
            if composition and not self._scope.matches(composition.metadata.labels):
                return result  # They are another Fleet's.
        for slice_ in spare:
            try:
                if composition and is_needed(slice_, composition):
                    await self._label(slice_, composition.metadata)
                else:
                    await self._remove(slice_.meta)
            except NotFound as error:
                if not error.names(slice_.meta.name):
                    raise
        return result

    async def _get(self, composition: Meta, name: str) -> Slice | None:
        slice_ = self._cache.get(composition.namespace, name)
        if slice_ is None and (found := await self._client.find(SLICE, composition.namespace, name)):
            slice_ = self._take_in(found, None)
        if slice_ is None or not slice_.belongs_to(composition):
            return None
        return await self._open(await self._label(slice_, composition))

    async def _open(self, slice_: Slice) -> Slice:
        if not slice_.locked:
            return slice_
        if len(slice_.resources) > OPENED_PER_TURN:
            await asyncio.sleep(0)
        slice_ = opened(slice_, self._keyring.known)
        return opened(slice_, await self._keyring.read()) if slice_.locked else slice_

    async def _seal(self, namespace: str, entries: Sequence[SliceEntry], cluster: str) -> list[SliceEntry]:
        """A locked one is carried on as it is."""
        sealed = []
        for index, entry in enumerate(entries, 1):
            if index % OPENED_PER_TURN == 0:
                await asyncio.sleep(0)
            if _needs_seal(entry):
                manifest = seal(entry.manifest, namespace, await self._keyring.sealing_key())
                sealed.append(SliceEntry(manifest, entry.deleted))
            else:
                sealed.append(entry)
        return [wrapped(entry, cluster) for entry in sealed]

    async def _seal_stored(self, slice_: Slice) -> Result:
        """In place: the manifests, their order and their states stay, so no resource is touched."""
        meta = slice_.meta
        if not any(resource.is_exposed for resource in slice_.resources):
            return DONE
        # A slice that was restored with `kubectl apply` has a copy of itself in that annotation.
        metadata = {"resourceVersion": meta.resource_version, "annotations": {LAST_APPLIED: None}}
        try:
            spec = {
                "resources": msgspec.to_builtins(
                    await self._seal(meta.namespace, slice_.entries(), slice_.cluster)
                )
            }
            patch = {"metadata": metadata, "spec": spec}
            self._cache.remember(await self._client.patch(SLICE, meta.namespace, meta.name, patch))
        except KubeError as error:
            # Its composition is served all the same. Not the server's message: a webhook may quote the slice.
            if not isinstance(error, Conflict):
                cause = f"the server answered {error.code}" if isinstance(error, ApiError) else error
                log.warning("Cannot seal the Secrets in slice %s/%s: %s", meta.namespace, meta.name, cause)
            return requeue_after(RESEAL_SECONDS, "cannot seal a slice", Priority.RESYNC)
        return done("sealed a slice")

    def _keys_changed(self) -> None:
        for owner in set(self._sealed.values()):
            self._workqueue.enqueue(owner, Priority.RESYNC)

    async def _label(self, slice_: Slice, composition: Meta) -> Slice:
        label = composition.labels.get(partitions.LABEL)
        if slice_.meta.labels.get(partitions.LABEL) == label or partitions.parse_label(label) is None:
            return slice_
        return self._take_in(await self._patch(slice_.meta, {"labels": {partitions.LABEL: label}}), slice_)

    async def _remove(self, meta: Meta) -> None:
        if FINALIZER in meta.finalizers:
            others = [name for name in meta.finalizers if name != FINALIZER]
            self._cache.remember(await self._patch(meta, {"finalizers": others}))
        if not meta.deleting:
            await self._client.delete(SLICE, meta.namespace, meta.name, uid=meta.uid)

    async def _patch(self, meta: Meta, metadata: Obj) -> Obj:
        patch = {"metadata": metadata | {"resourceVersion": meta.resource_version}}
        return await self._client.patch(SLICE, meta.namespace, meta.name, patch)

    def _take_in(self, obj: Obj, old: Slice | None) -> Slice:
        self._cache.remember(obj)
        return self._cache.record_of(obj) or parse_slice(obj, old)

    def _changed(self, old: Slice | None, new: Slice | None, source: Source) -> None:
        before, after = ([s.owner] if s else [] for s in (old, new))
        either = new or old
        assert either is not None
        self._by_owner.move(either.meta.name, before, after)
        name = either.meta.namespace, either.meta.name
        if new is None:
            self._retired.discard(name)
        if new and new.locked:
            self._sealed[name] = new.owner
        else:
            self._sealed.pop(name, None)
        if source is not Source.OWN:
            # One that turns up by itself was only labelled by intake, as all are in a take-over.
            priority = priority_of(source) if old else Priority.RESYNC
            for owner in before + after:
                self._workqueue.enqueue(owner, priority)
