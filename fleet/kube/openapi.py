"""How the server merges each field of a kind, from its OpenAPI documents."""

import asyncio
from collections import defaultdict
from dataclasses import dataclass, field
from hashlib import blake2b
from time import monotonic
from typing import Any
from weakref import WeakValueDictionary

import orjson

from fleet.kube.client import Client
from fleet.kube.errors import Forbidden, NotFound
from fleet.kube.kinds import Kind, Obj

REMEMBER_SECONDS = 60


@dataclass(slots=True, eq=False)
class Schema:
    fields: dict[str, "Schema"] = field(default_factory=dict)
    """Empty for a map whose keys are free."""
    element: "Schema | None" = None
    """Of a list's items, or of a map's values."""
    atomic: bool = False
    """A map that is replaced as a whole."""
    keys: dict[str, Any] | None = None
    """The fields that identify a list's items, with their defaults. Empty for a set, None if it is atomic."""

    def below(self, name: str = "") -> "Schema":
        return self.fields.get(name) or self.element or UNKNOWN


UNKNOWN = Schema()
"""The server merges what it has no schema for in this way: maps key by key, and lists not at all."""


class _ByKind(dict[str, Schema]):
    """Unlike a dict, it can be referred to weakly."""


_SHARED: WeakValueDictionary[bytes, _ByKind] = WeakValueDictionary()
"""By a digest of the document, so that servers with equal ones share what is made of it."""


class Schemas:
    """Fetches the document of an API version when it is first needed, and keeps it for a short while."""

    def __init__(self) -> None:
        self._known: dict[str, tuple[float, dict[str, Schema]]] = {}
        self._locks: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def of(self, client: Client, kind: Kind) -> Schema:
        path = f"/openapi/v3/{'apis' if kind.group else 'api'}/{kind.api_version}"
        async with self._locks[path]:
            self._known = {key: known for key, known in self._known.items() if known[0] > monotonic()}
            if path not in self._known or kind.kind not in self._known[path][1]:
                try:
                    document = await client.request("GET", path)
                except (NotFound, Forbidden):
                    return UNKNOWN
                digest = blake2b(orjson.dumps([kind.group, document])).digest()
                schemas = _SHARED[digest] = _SHARED.get(digest) or _ByKind(schemas_in(document, kind.group))
                self._known[path] = monotonic() + REMEMBER_SECONDS, schemas
            return self._known[path][1].get(kind.kind, UNKNOWN)


def schemas_in(document: Obj, group: str) -> dict[str, Schema]:
    """By kind."""
    definitions: Obj = (document.get("components") or {}).get("schemas") or {}
    built: dict[tuple[str, bool], Schema] = {}

    def build(node: Any) -> Schema:
        if not isinstance(node, dict):
            return UNKNOWN
        name, node = resolved(node)
        if not {"properties", "items", "additionalProperties", "x-kubernetes-map-type"} & node.keys():
            return UNKNOWN
        atomic = node.get("x-kubernetes-map-type") == "atomic"
        if (name, atomic) in built:
            return built[name, atomic]
        schema = Schema(atomic=atomic)
        if name:
            built[name, atomic] = schema  # Before its fields, since a definition may refer to itself.
        schema.fields = {key: build(below) for key, below in node.get("properties", {}).items()}
        schema.element = build(node.get("items") or node.get("additionalProperties"))
        if "items" in node and (keys := _keys_of(node)) is not None:
            fields = resolved(node["items"])[1].get("properties", {})
            schema.keys = {key: fields.get(key, {}).get("default") for key in keys}
        return schema

    def resolved(node: Obj) -> tuple[str, Obj]:
        name = (node.get("allOf") or [node])[0].get("$ref", "").rpartition("/")[2]
        return name, definitions.get(name, {}) | node

    return {
        served["kind"]: build(node)
        for node in definitions.values()
        for served in node.get("x-kubernetes-group-version-kind", ())
        if served.get("group", "") == group
    }


def _keys_of(node: Obj) -> list[str] | None:
    if list_type := node.get("x-kubernetes-list-type"):
        return None if list_type == "atomic" else node.get("x-kubernetes-list-map-keys", [])
    if "merge" not in node.get("x-kubernetes-patch-strategy", ""):
        return None
    return [key] if (key := node.get("x-kubernetes-patch-merge-key")) else []
