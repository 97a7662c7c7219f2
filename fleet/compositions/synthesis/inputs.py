"""Which objects a composition's inputs are, and what state they are in."""

import asyncio
from typing import NamedTuple

from msgspec.structs import replace

from fleet.compositions.api import Composition, InputRevision, Ref, RefResource, Synthesizer
from fleet.compositions.options import Options
from fleet.compositions.synthesis.input_watch import InputWatch
from fleet.engine.cache import Name
from fleet.engine.engine import Engine
from fleet.engine.partitions import Key
from fleet.engine.workers import end_tasks
from fleet.kube.discovery import Discovery
from fleet.kube.errors import Forbidden, Invalid, NotFound, UnknownKind
from fleet.kube.kinds import SECRET, Kind, Obj

POLL_SECONDS = 10

UNREADABLE = (Forbidden, Invalid, NotFound, UnknownKind)


class NotAllowed(Exception):
    """A binding reaches into another tenant's namespace."""


class Survey(NamedTuple):
    revisions: tuple[InputRevision, ...] = ()
    missing: str = ""
    """The key of the first input that is missing, and the reason if it is not plain absence."""


def object_for(ref: Ref, kind: Kind, composition: Composition, options: Options) -> Name | None:
    """None if nothing names an object for this ref."""
    origin = composition.metadata.namespace
    binding = next((b.resource for b in reversed(composition.spec.bindings) if b.key == ref.key), None)
    named = binding or ref.resource
    if not named.name:
        return None
    if not kind.namespaced:
        return "", named.name
    namespace = named.namespace or origin
    chosen_by_administrator = (named.namespace, named.name) == (ref.resource.namespace, ref.resource.name)
    if not (chosen_by_administrator or options.may_refer(origin, namespace)):
        raise NotAllowed(f"namespace {namespace} is not among the --shared-namespaces")
    return namespace, named.name


async def kind_for(resource: RefResource, discovery: Discovery) -> Kind:
    if resource.version:
        return await discovery.kind(f"{resource.group}/{resource.version}".lstrip("/"), resource.kind)
    return await discovery.find(f"{resource.kind}.{resource.group}" if resource.group else resource.kind)


class Inputs:
    def __init__(self, engine: Engine, options: Options) -> None:
        self._engine = engine
        self._options = options
        self._watches: dict[Kind, InputWatch] = {}
        self._tasks: list[asyncio.Task[None]] = []
        self._bound: dict[Key, set[tuple[InputWatch, Name]]] = {}
        engine.background(self._run)

    async def survey(self, key: Key, composition: Composition, target: Synthesizer) -> Survey:
        """From now on, a change to any of these inputs wakes the key."""
        revisions: list[InputRevision] = []
        missing: list[str] = []
        wanted: set[tuple[InputWatch, Name]] = set()
        for ref in target.spec.refs:
            try:
                revision = await self._follow(key, ref, composition, wanted)
            except NotAllowed as error:
                missing.append(f"{ref.key}: {error}")
            except UNREADABLE as error:
                self._engine.workers.wake_after(key, POLL_SECONDS)
                if not (ref.optional and await self._kind_is_absent(ref, error)):
                    missing.append(f"{ref.key}: {error}")
            else:
                if revision is not None:
                    revisions.append(replace(revision, key=ref.key))
                elif not ref.optional:
                    missing.append(ref.key)
        self.keep_only(key, wanted)
        return Survey(tuple(revisions), missing[0] if missing else "")

    async def read(self, composition: Composition, target: Synthesizer) -> list[tuple[str, Obj]]:
        """The inputs that exist, by key, as they are now."""
        found = []
        for ref in target.spec.refs:
            try:
                located = await self._locate(ref, composition)
                if located and (obj := await located[0].read(located[1])):
                    found.append((ref.key, obj))
            except UNREADABLE as error:
                if not (ref.optional and await self._kind_is_absent(ref, error)):
                    raise
        return found

    async def secrets(self, composition: Composition, target: Synthesizer) -> list[Obj]:
        refs = tuple(ref for ref in target.spec.refs if ref.resource.kind == SECRET.kind)
        return [
            obj
            for _, obj in await self.read(composition, replace(target, spec=replace(target.spec, refs=refs)))
        ]

    def keep_only(self, key: Key, wanted: set[tuple[InputWatch, Name]]) -> None:
        for watch, name in self._bound.pop(key, set()) - wanted:
            watch.unbind(name, key)
        if wanted:
            self._bound[key] = wanted

    async def _follow(
        self, key: Key, ref: Ref, composition: Composition, wanted: set[tuple[InputWatch, Name]]
    ) -> InputRevision | None:
        if (located := await self._locate(ref, composition)) is None:
            return None
        watch, name = located
        watch.bind(name, key)
        self._bound.setdefault(key, set()).add(located)
        wanted.add(located)
        revision = await watch.revision(name)
        if not watch.working:
            self._engine.workers.wake_after(key, POLL_SECONDS)
        return revision

    async def _locate(self, ref: Ref, composition: Composition) -> tuple[InputWatch, Name] | None:
        kind = await kind_for(ref.resource, self._engine.discovery)
        if (name := object_for(ref, kind, composition, self._options)) is None:
            return None
        if kind not in self._watches:
            self._watches[kind] = InputWatch(self._engine.client, kind, self._engine.workers.wake)
            self._tasks.append(asyncio.create_task(self._watches[kind].run()))
        return self._watches[kind], name

    async def _kind_is_absent(self, ref: Ref, error: Exception) -> bool:
        """To take an optional input for absent can delete resources, so it takes proof."""
        if not isinstance(error, NotFound | UnknownKind):
            return False
        return await self._engine.discovery.locate(ref.resource.group, ref.resource.kind) is None

    async def _run(self) -> None:
        try:
            await asyncio.Future()
        finally:
            await end_tasks(self._tasks)
