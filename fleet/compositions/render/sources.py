"""Where `fleet render` finds its composition, its synthesizer and its inputs."""

import base64
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from pathlib import Path
from typing import TypeVar

import msgspec

from fleet.compositions.api import COMPOSITION, SYNTHESIZER, Composition, Ref, Synthesizer, parse
from fleet.compositions.clusters.lookup import connect_to
from fleet.compositions.diff.set_members import is_set, version_of
from fleet.compositions.helm_protocol import PACKAGE_SCHEME, runs_helm
from fleet.compositions.inputs.lookups import Lookups
from fleet.compositions.inputs.tracker import NotShared, is_shared, kind_for, must_be_shared, object_for
from fleet.compositions.options import Options
from fleet.compositions.packages.api import PACKAGE
from fleet.compositions.packages.files import is_package, synthesizer_of
from fleet.compositions.packages.sources.cache import SourceCache
from fleet.compositions.release import Release
from fleet.compositions.target_name import target_of
from fleet.errors import UserError
from fleet.kube.client import Client
from fleet.kube.discovery import Discovery
from fleet.kube.errors import UnknownKind
from fleet.kube.kinds import NAMESPACE, Kind, Obj, group_of
from fleet.kube.meta import Meta, Partial
from fleet.kube.schema import unknown_fields

T = TypeVar("T", bound=Partial)


class Sources:
    """Files, a cluster, or both, and then the files win."""

    def __init__(
        self, objects: Sequence[Obj], client: Client | None, options: Options, folder: Path | None = None
    ) -> None:
        """`folder` stands in for the source of a Package."""
        self.cache, self._folder = SourceCache(client, options), folder
        self.warnings: list[str] = []
        self._objects = objects
        self._client = client
        self._discovery = client and Discovery(client)

    async def composition(self, name: str, namespace: str) -> Composition:
        """Either may be empty if the files have only one composition that fits."""
        found = {
            (own, obj["metadata"]["name"]): obj
            for obj in self._of_kind(COMPOSITION)
            for own in [obj["metadata"].get("namespace") or namespace or "default"]
            if name in ("", obj["metadata"]["name"]) and namespace in ("", own)
        }
        if len(found) > 1:
            listed = ", ".join(map("/".join, list(found)[:5]))
            raise UserError(f"the files have {len(found)} compositions; choose one by name and -n: {listed}")
        for (own, _), obj in found.items():
            return self._from_file(_in(own, obj), Composition)
        if member := await self._member(name, namespace):
            return member
        if not (self._client and name):
            raise UserError(_no_composition(name, namespace))
        namespace = namespace or "default"
        if (live := await self._client.find(COMPOSITION, namespace, name)) is None:
            raise UserError(f"there is no composition {name} in the namespace {namespace}")
        return _typed(live, Composition)

    async def synthesizer(self, name: str) -> Synthesizer | None:
        for obj in reversed(self._objects):
            if obj["metadata"]["name"] == name and is_package(obj):
                return _typed(await synthesizer_of(obj, self.cache, self._folder), Synthesizer)
            if obj["metadata"]["name"] == name and obj in self._of_kind(SYNTHESIZER) and not self._folder:
                return self._from_file(obj, Synthesizer)
        if self._folder:
            package = await self._client.find(PACKAGE, "", name) if self._client and name else None
            if package is None:
                raise UserError(f"--source is for a Package, and there is none named {name}")
            return _typed(await synthesizer_of(package, self.cache, self._folder), Synthesizer)
        found = await self._client.find(SYNTHESIZER, "", name) if self._client and name else None
        return None if found is None else _typed(found, Synthesizer)

    async def _member(self, name: str, namespace: str) -> Composition | None:
        """What a set in the files would make, if the namespace were among those that it selects."""
        for version in (version_of(obj) for obj in self._objects if is_set(obj)):
            in_files = [obj["metadata"]["name"] for obj in self._of_kind(NAMESPACE)]
            for home in [namespace] if namespace else [*version.homes] or in_files or ["default"]:
                obj = self._in_files(NAMESPACE, ("", home), "")
                if obj is None and self._client:
                    obj = await self._client.find(NAMESPACE, "", home)
                meta = _typed(obj, Partial).metadata if obj else Meta(name=home)
                for item in version.homes.get(home, ()) if version.homes else version.items:
                    if name in ("", own := version.name_of(meta, item)):
                        wanted = version.wanted(meta, item)
                        labels, annotations = wanted.metadata.labels, wanted.metadata.annotations
                        return Composition(
                            Meta(name=own, namespace=home, labels=labels, annotations=annotations),
                            wanted.spec,
                        )
        return None

    def _from_file(self, obj: Obj, record: type[T]) -> T:
        subject = f"{obj['kind']} {obj['metadata']['name']}"
        self.warnings += (f"{subject} has no field {path}" for path in unknown_fields(obj, record))
        return _typed(obj, record)

    async def input(self, ref: Ref, composition: Composition, options: Options) -> Obj | None:
        """Raises NotAllowed. An object in a file that has no namespace is in the composition's."""
        # Files do not say whether a kind is namespaced.
        kind, served = Kind(ref.resource.group, ref.resource.version, ref.resource.kind, ""), False
        if self._discovery:
            try:
                kind, served = await kind_for(ref.resource, self._discovery), True
            except UnknownKind:
                if not self._of_kind(kind) and await self._discovery.locate(kind.group, kind.kind):
                    raise
        if (name := object_for(ref, kind, composition, options)) is None:
            return None
        obj = self._in_files(kind, name, composition.metadata.namespace)
        if obj is None and self._client and served:
            obj = await self._client.find(kind, *name)
        if must_be_shared(ref, kind, name[1], composition, options) and not is_shared(obj):
            raise NotShared(kind, name[1])
        return obj

    @asynccontextmanager
    async def release(
        self, composition: Composition, target: Synthesizer, options: Options
    ) -> AsyncIterator[Release | None]:
        """A chart asks the cluster that its resources go to."""
        if not (self._client and self._discovery):
            yield None
        elif (name := target_of(composition)) and (
            runs_helm(target.spec) or target.spec.image.startswith(PACKAGE_SCHEME)
        ):
            async with connect_to(self._client, name, options.namespace) as client:
                yield Release(client, Lookups(client, Discovery(client), composition, options), composition)
        else:
            yield Release(
                self._client, Lookups(self._client, self._discovery, composition, options), composition
            )

    def _in_files(self, kind: Kind, name: tuple[str, str], home: str) -> Obj | None:
        for obj in reversed(self._of_kind(kind)):
            own = obj["metadata"].get("namespace") or home
            if (own if kind.namespaced else "", obj["metadata"]["name"]) == name:
                return _as_stored(_in(own, obj) if kind.namespaced else obj)
        return None

    def _of_kind(self, kind: Kind) -> list[Obj]:
        return [o for o in self._objects if (group_of(o["apiVersion"]), o["kind"]) == (kind.group, kind.kind)]


def _no_composition(name: str, namespace: str) -> str:
    where = f" in the namespace {namespace}" if namespace else ""
    if name:
        return f"the files have no Composition {name}{where}; add --live to take it from the cluster"
    return f"the files have no Composition{where}"


def _in(namespace: str, obj: Obj) -> Obj:
    return obj | {"metadata": obj["metadata"] | {"namespace": namespace}}


def _typed(obj: Obj, record: type[T]) -> T:
    try:
        return parse(_without_nulls(obj), record)
    except msgspec.ValidationError as error:
        raise UserError(f"{obj['kind']} {obj['metadata']['name']}: {error}") from None


def _without_nulls(obj: Obj) -> Obj:
    """The API server drops them, so a file may have `labels:` with nothing under it."""

    def kept(value: object) -> object:
        if isinstance(value, list):
            return list(map(kept, value))
        return _without_nulls(value) if isinstance(value, dict) else value

    return {key: kept(value) for key, value in obj.items() if value is not None}


class _SecretData(Partial, frozen=True):
    data: dict[str, str] = {}  # noqa: RUF012
    string_data: dict[str, str] = {}  # noqa: RUF012


def _as_stored(obj: Obj) -> Obj:
    """What the synthesizer would get, had the object gone through an API server."""
    if (obj["apiVersion"], obj["kind"]) != ("v1", "Secret"):
        _typed(obj, Partial)
        return obj
    secret = _typed(obj, _SecretData)
    encoded = {key: base64.b64encode(text.encode()).decode() for key, text in secret.string_data.items()}
    return {key: value for key, value in obj.items() if key != "stringData"} | {"data": secret.data | encoded}
