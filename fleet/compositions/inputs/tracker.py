"""Which objects a composition's inputs are, and what state they are in."""

import asyncio
import sys
from collections.abc import Callable, Iterable
from math import inf
from time import monotonic
from typing import NamedTuple

from msgspec.structs import replace

from fleet.compositions.api import SYMPHONY, Composition, InputRevision, Ref, RefResource, Synthesizer
from fleet.compositions.inputs.informer import InputInformer
from fleet.compositions.inputs.revisions import revision_of
from fleet.compositions.options import Options
from fleet.compositions.synthesizer_version import Origin
from fleet.engine.informer import Name
from fleet.engine.manager import Engine, Service
from fleet.engine.partitions import Key
from fleet.engine.reconcile import DONE, Result, requeue_after
from fleet.engine.redaction import Redactor
from fleet.engine.tasks import end_tasks
from fleet.kube.client import Client
from fleet.kube.discovery import Discovery
from fleet.kube.errors import ApiError, Forbidden, Invalid, NotFound, UnknownKind
from fleet.kube.kinds import NAMESPACE, SECRET, Kind, Obj

ERROR_LENGTH = 500
LONGEST_NAME = 1024
SHARED_INPUT = "fleet.reconciler/shared-input"
"""The label by which an administrator lets every tenant bind a cluster-scoped object."""
LOOKED_UP = "fleet.reconciler/looked-up-secrets"
"""The tag of a result. It has NAMESPACE/NAME/RESOURCE_VERSION of each Secret that a chart has read."""

UNREADABLE = (Forbidden, Invalid, NotFound, UnknownKind)

Substitute = Callable[[Kind, Name, Obj | None], Obj | None]
_Located = tuple[InputInformer, Name]


class NotAllowed(Exception):
    """An input that Fleet will not read, such as one in another tenant's namespace."""


class NotShared(NotAllowed):
    """Also for an absent object, or a tenant could find out which exist. An optional input waits too."""

    def __init__(self, kind: Kind, name: str) -> None:
        super().__init__(f"there is no {kind.kind} {name[:253]!r} with the label {SHARED_INPUT}=true")


class _TenantRead(NamedTuple):
    revision: InputRevision | None
    shared: bool


class InputStates(NamedTuple):
    revisions: tuple[InputRevision, ...] = ()
    missing: str = ""
    """The key of the first input that is missing, and the reason if it is not plain absence."""
    result: Result = DONE
    """It has a timer if an input has to be polled."""


class _Lookup(NamedTuple):
    revision: InputRevision | None = None
    problem: str = ""
    """What is wrong beyond plain absence."""
    is_watched: bool = True


class _Unserved(NamedTuple):
    """A kind that the server lacks. Discovery takes a second to say so, for every user in turn."""

    until: float
    problem: str


def object_for(ref: Ref, kind: Kind, composition: Composition, options: Options) -> Name | None:
    """None if nothing names an object for this ref."""
    origin = composition.metadata.namespace
    binding = next((b.resource for b in reversed(composition.spec.bindings) if b.key == ref.key), None)
    named = binding or ref.resource
    if not named.name:
        return None
    if max(len(named.name), len(named.namespace)) > LONGEST_NAME:
        raise NotAllowed("no object can have so long a name")
    if not kind.namespaced:
        return "", named.name
    namespace = named.namespace or origin
    chosen_by_administrator = (named.namespace, named.name) == (ref.resource.namespace, ref.resource.name)
    if not (chosen_by_administrator or options.may_refer(origin, namespace)):
        raise NotAllowed(f"namespace {namespace} is not among the --shared-namespaces")
    return sys.intern(namespace), named.name


def stray_bindings(composition: Composition, target: Synthesizer) -> str:
    """Tells of bindings that no ref takes. A symphony gives all of its bindings to each composition."""
    keys = [ref.key for ref in target.spec.refs]
    stray = [binding.key for binding in composition.spec.bindings if binding.key not in keys]
    if not stray or composition.metadata.controller(SYMPHONY.kind):
        return ""
    message = (
        f"no ref has the key of the binding {', '.join(stray)}; the refs are: {', '.join(keys) or 'none'}"
    )
    return Redactor(()).head(message, ERROR_LENGTH)


def must_be_shared(ref: Ref, kind: Kind, name: str, composition: Composition, options: Options) -> bool:
    """Whether the object may be read only if it has the label."""
    is_home = kind.resource == NAMESPACE.resource and name == composition.metadata.namespace
    return not (kind.namespaced or is_home or name == ref.resource.name or "*" in options.shared_namespaces)


def is_shared(obj: Obj | None) -> bool:
    return obj is not None and (obj["metadata"].get("labels") or {}).get(SHARED_INPUT) == "true"


async def kind_for(resource: RefResource, discovery: Discovery) -> Kind:
    if resource.version:
        return await discovery.kind(f"{resource.group}/{resource.version}".lstrip("/"), resource.kind)
    return await discovery.find(f"{resource.kind}.{resource.group}" if resource.group else resource.kind)


def _may_be_secret(resource: RefResource) -> bool:
    """Without a version, a kind can be spelled as for kubectl."""
    return resource.kind.strip().lower().partition(".")[0] in (SECRET.kind.lower(), SECRET.plural)


def _has_produced(target: Synthesizer, composition: Composition) -> bool:
    """If not, a key that is a ConfigMap's in `target` may have been a Secret's in the current synthesis."""
    meta, current = composition.metadata, composition.status.current_synthesis
    if current is None or Origin.of(current).generation_of(target) != target.metadata.generation:
        return False
    # An edit may have named another synthesizer. A deletion raises the generation too.
    return current.observed_composition_generation >= meta.generation - meta.deleting


class Inputs:
    def __init__(self, engine: Engine, options: Options) -> None:
        self._engine = engine
        self._options = options
        self._informers: dict[Kind, InputInformer] = {}
        self._tasks: dict[Kind, asyncio.Task[None]] = {}
        self._bound: dict[Key, tuple[_Located, ...]] = {}
        self._tenant_reads: dict[Key, dict[_Located, _TenantRead]] = {}
        """What was last read for each composition, where the informer's word is not enough."""
        self._unserved: dict[Ref, _Unserved] = {}
        self._failing_since: dict[Key, float] = {}
        engine.add(Service(self._run))

    async def survey(self, key: Key, composition: Composition, target: Synthesizer) -> InputStates:
        """From now on, a change to any of these inputs enqueues the key."""
        revisions: list[InputRevision] = []
        missing: list[str] = []
        wanted: set[_Located] = set()
        failing_since, result = None, DONE
        for ref in target.spec.refs:
            try:
                revision, problem, is_watched = await self._look_up(key, ref, composition, wanted)
            except ApiError as error:
                failing_since = self._raise_if_brief(key, error)
                revision, problem, is_watched = None, str(error), False
            if not is_watched:
                result = requeue_after(self._options.timing.input_poll, "polls an input")
            if revision is not None:
                revisions.append(replace(revision, key=ref.key))
            elif problem or not ref.optional:
                if not (
                    problem or ref.resource.name or any(b.key == ref.key for b in composition.spec.bindings)
                ):
                    problem = stray_bindings(composition, target)
                missing.append(f"{ref.key}: {problem}" if problem else ref.key)
        self.keep_only(key, wanted)
        if failing_since is not None:
            self._failing_since[key] = failing_since
        return InputStates(
            tuple(revisions), Redactor(()).head(missing[0], ERROR_LENGTH) if missing else "", result
        )

    async def read(
        self, composition: Composition, refs: Iterable[Ref], substitute: Substitute | None = None
    ) -> list[tuple[str, Obj]]:
        """The inputs that exist, by key, as they are now. `substitute` is asked after the tenant's read."""
        found = []
        for ref in refs:
            try:
                kind = await kind_for(ref.resource, self._engine.discovery)
                if (name := object_for(ref, kind, composition, self._options)) is None:
                    continue
                obj = await self._fetch(kind, name, composition)
                obj = substitute(kind, name, obj) if substitute else obj
                if must_be_shared(ref, kind, name[1], composition, self._options) and not is_shared(obj):
                    raise NotShared(kind, name[1])
                if obj:
                    found.append((ref.key, obj))
            except UNREADABLE as error:
                if not await self._may_go_without(ref, error):
                    raise
        return found

    async def secrets(
        self, composition: Composition, target: Synthesizer | None, looked_up_in: Client
    ) -> list[Obj]:
        """The Secrets that the current synthesis read. Raises NotAllowed if they cannot be had any more."""
        current, refs = composition.status.current_synthesis, target.spec.refs if target else ()
        seen = {r.key: r.resource_version for r in current.input_revisions} if current else {}
        known = refs if target and _has_produced(target, composition) else ()
        harmless = {ref.key for ref in known if not _may_be_secret(ref.resource)}
        wanted = {key: version for key, version in seen.items() if key not in harmless}
        found = await self.read(composition, [ref for ref in refs if ref.key in wanted])
        if {key: obj["metadata"]["resourceVersion"] for key, obj in found} != wanted:
            raise NotAllowed("an input Secret has changed since the synthesis")
        return [obj for _, obj in found] + await self._looked_up(composition, looked_up_in)

    async def _looked_up(self, composition: Composition, client: Client) -> list[Obj]:
        current, found = composition.status.current_synthesis, []
        tags = (
            result.tags[LOOKED_UP]
            for result in (current.results if current else ())
            if LOOKED_UP in result.tags
        )
        for entry in (entry for tag in tags for entry in tag.split(",")):
            *name, version = entry.split("/")
            secret = await client.find(SECRET, name[0], name[1]) if len(name) == 2 else None
            if not secret or secret["metadata"]["resourceVersion"] != version:
                raise NotAllowed("a Secret that the chart looked up has changed since the synthesis")
            found.append(secret)
        return found

    def keep_only(self, key: Key, wanted: set[_Located]) -> None:
        self._failing_since.pop(key, None)
        for informer, name in set(self._bound.pop(key, ())) - wanted:
            informer.unbind(name, key)
            self._tenant_reads.get(key, {}).pop((informer, name), None)
        if wanted:
            self._bound[key] = tuple(wanted)
        else:
            self._tenant_reads.pop(key, None)

    async def _fetch(self, kind: Kind, name: Name, composition: Composition) -> Obj | None:
        """Starts no watch, which would outlast a preview of a synthesizer that is never applied."""
        informer, reader = self._informers.get(kind), self._reader(composition)
        return await (informer.read(name, reader) if informer else reader.find(kind, *name))

    def _reader(self, composition: Composition) -> Client:
        user = self._options.user_for(composition.metadata.namespace)
        return self._engine.client.acting_as(user) if user else self._engine.client

    async def _read_as_tenant(
        self, key: Key, located: _Located, revision: InputRevision | None, reader: Client
    ) -> _TenantRead:
        """The informer has Fleet's rights and serves all tenants. Each learns only what it may read."""
        reads = self._tenant_reads.setdefault(key, {})
        if located not in reads or reads[located].revision != revision:
            reads.pop(located, None)
            informer, name = located
            obj = await informer.read(name, reader, metadata_only=True)
            reads[located] = _TenantRead(revision_of(obj) if obj else None, is_shared(obj))
        return reads[located]

    def _raise_if_brief(self, key: Key, error: ApiError) -> float:
        """Raises the error while it may be a blip, which is worth no status. Returns when it began.

        A broken aggregated API or conversion webhook must be told of, and must not stop repairs.
        """
        since = self._failing_since.setdefault(key, monotonic()) if error.code >= 500 else inf
        if monotonic() < since + self._options.timing.input_poll:
            raise error
        return since

    async def _look_up(self, key: Key, ref: Ref, composition: Composition, wanted: set[_Located]) -> _Lookup:
        if (unserved := self._unserved.get(ref)) and unserved.until > monotonic():
            return _Lookup(None, unserved.problem, is_watched=False)
        try:
            return await self._follow(key, ref, composition, wanted)
        except NotAllowed as error:
            return _Lookup(None, str(error))
        except UNREADABLE as error:
            problem = "" if await self._may_go_without(ref, error) else str(error)
            if isinstance(error, UnknownKind):
                self._unserved[ref] = _Unserved(monotonic() + self._options.timing.input_poll, problem)
            return _Lookup(None, problem, is_watched=False)

    async def _follow(self, key: Key, ref: Ref, composition: Composition, wanted: set[_Located]) -> _Lookup:
        kind = await kind_for(ref.resource, self._engine.discovery)
        if (name := object_for(ref, kind, composition, self._options)) is None:
            return _Lookup()
        if kind not in self._informers:
            self._informers[kind] = InputInformer(self._engine.client, kind, self._engine.workqueue.enqueue)
            self._tasks[kind] = asyncio.create_task(self._informers[kind].run())
        informer = self._informers[kind]
        informer.bind(name, key)
        if (located := (informer, name)) not in (bound := self._bound.get(key, ())):
            self._bound[key] = (*bound, located)
        wanted.add(located)
        reader = self._reader(composition)
        refused = must_be_shared(ref, kind, name[1], composition, self._options)
        try:
            revision = await informer.revision(name, reader)
            if refused or self._options.impersonate:
                revision, shared = await self._read_as_tenant(key, located, revision, reader)
                refused &= not shared
        except NotFound:
            self._engine.discovery.forget(kind)  # Its CRD is gone, or serves another version now.
            raise
        if refused:
            return _Lookup(None, str(NotShared(kind, name[1])), informer.working)
        return _Lookup(revision, "", informer.working)

    async def _may_go_without(self, ref: Ref, error: Exception) -> bool:
        """To take an optional input for absent can delete resources, so it takes proof."""
        if not (ref.optional and isinstance(error, NotFound | UnknownKind)):
            return False
        try:
            return await self._engine.discovery.locate(ref.resource.group, ref.resource.kind) is None
        except UnknownKind:
            return False

    async def _run(self) -> None:
        try:
            while True:
                await asyncio.sleep(self._engine.settings.idle_seconds)
                self._forget_unused()
        finally:
            await end_tasks(list(self._tasks.values()))

    def _forget_unused(self) -> None:
        self._unserved = {ref: u for ref, u in self._unserved.items() if u.until > monotonic()}
        for kind, informer in list(self._informers.items()):
            informer.prune()
            if informer.is_idle:
                del self._informers[kind]
                self._tasks.pop(kind).cancel()
