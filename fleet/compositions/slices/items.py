"""The items of a synthesizer's output, checked one by one."""

import re
import zlib
from typing import Any, NamedTuple

import orjson

from fleet.compositions.directives.annotations import is_patch, parse_directives
from fleet.compositions.helm_protocol import HOOK
from fleet.engine.redaction import Redactor
from fleet.kube.kinds import Obj, group_of

MAX_MANIFEST_BYTES = (1536 - 64) * 1024
"""As stored. etcd takes 1.5 MiB, and the rest is for the slice's metadata and status."""
MAX_REQUEST_BYTES = 3 * 2**20
"""The most that an API server reads."""

_API_VERSION = re.compile(r"([A-Za-z0-9][A-Za-z0-9.-]{0,252}/)?[A-Za-z0-9][A-Za-z0-9-]{0,62}")
_KIND = re.compile(r"[A-Za-z][A-Za-z0-9-]{0,62}")
_PATH_SEGMENT = re.compile(r"(?!\.\.?\Z)[^/%\x00-\x1f\x7f-\x9f]{1,1024}")
_OPERATIONS = ("add", "remove", "replace", "move", "copy", "test")
_ESCAPED_BY_GO = "<>&\u2028\u2029"


class Item(NamedTuple):
    """For a Patch, the names are its target's."""

    api_version: str
    kind: str
    namespace: str
    name: str
    manifest: str
    """Compact JSON, with its annotations still on."""


def stored_size(manifest: str) -> int:
    """The bytes that a manifest takes in a stored slice: it is a JSON string there, as Go escapes it."""
    return len(orjson.dumps(manifest)) + 5 * sum(map(manifest.count, _ESCAPED_BY_GO))


def needs_compression(manifest: str) -> bool:
    return len(manifest) * 6 > MAX_MANIFEST_BYTES and stored_size(manifest) > MAX_MANIFEST_BYTES


def read_item(obj: Any) -> Item:
    """Raises a ValueError that gives the cause and quotes nothing."""
    if not isinstance(obj, dict):
        raise ValueError("it is not an object")
    api_version, kind = _type_of(obj, "")
    metadata = obj["metadata"] if isinstance(obj.get("metadata"), dict) else {}
    name = _segment(_required(metadata, "name", "metadata."), "metadata.name")
    namespace = ""
    if metadata.get("namespace") not in (None, ""):
        namespace = _segment(_required(metadata, "namespace", "metadata."), "metadata.namespace")
    if not isinstance(metadata.get("labels") or {}, dict):
        raise ValueError("metadata.labels must be a map")
    if is_patch(obj):
        _check_patch(obj.get("patch"))
        api_version, kind = _type_of(obj["patch"], "patch.")
    manifest = _manifest(obj)
    parse_directives(obj)
    return Item(api_version, kind, namespace, name, manifest)


def is_patch_manifest(manifest: str) -> bool:
    return '"Patch"' in manifest and is_patch(orjson.loads(manifest))


def identity(obj: Obj, item: Item, default_namespace: str) -> tuple[object, ...]:
    """A Patch differs from its target, and a hook from its namesake that runs at other events."""
    return (
        is_patch(obj),
        (obj["metadata"].get("annotations") or {}).get(HOOK),
        group_of(item.api_version),
        item.kind,
        item.namespace or default_namespace,
        item.name,
    )


def describe(index: int, obj: Any, redactor: Redactor) -> str:
    """Such as `items[2] (ConfigMap shop/settings)`, with as much as the item has."""
    fields = obj if isinstance(obj, dict) else {}
    metadata = fields["metadata"] if isinstance(fields.get("metadata"), dict) else {}
    kind, namespace, name = (
        " ".join(redactor.head(part, 100).split()) if isinstance(part, str) else ""
        for part in (fields.get("kind"), metadata.get("namespace"), metadata.get("name"))
    )
    label = f"{kind} {namespace}/{name}" if namespace and name else f"{kind} {name}"
    return f"items[{index}] ({label.strip()})" if kind or name else f"items[{index}]"


def _manifest(obj: Obj) -> str:
    data = orjson.dumps(obj)
    size, limit, form = len(data), MAX_REQUEST_BYTES, "as JSON"
    if size <= limit and needs_compression(data.decode()):
        size, limit, form = len(zlib.compress(data)), MAX_MANIFEST_BYTES * 3 // 4, "compressed"
    if size > limit:
        raise ValueError(
            f"it is too big: {-(-size // 1024)} KiB {form}, and the limit is {limit // 1024} KiB"
        )
    return data.decode()


def _required(fields: Obj, key: str, prefix: str) -> str:
    value = fields.get(key)
    if value in (None, ""):
        raise ValueError(f"it has no {prefix}{key}")
    if not isinstance(value, str):
        raise ValueError(f"{prefix}{key} must be a string; put it in quotes")
    return value


def _type_of(fields: Obj, prefix: str) -> tuple[str, str]:
    api_version, kind = _required(fields, "apiVersion", prefix), _required(fields, "kind", prefix)
    if not _API_VERSION.fullmatch(api_version):
        raise ValueError(f"{prefix}apiVersion must be like v1 or apps/v1")
    if not _KIND.fullmatch(kind):
        raise ValueError(f"{prefix}kind must be like ConfigMap")
    return api_version, kind


def _segment(text: str, field: str) -> str:
    if not _PATH_SEGMENT.fullmatch(text):
        raise ValueError(
            f"{field} cannot be part of a URL: it is . or .., too long, or has /, % or a control character"
        )
    return text


def _check_patch(patch: Any) -> None:
    if not isinstance(patch, dict):
        raise ValueError("a Patch needs `patch`, with its target's apiVersion and kind, and ops")
    operations = patch.get("ops") or []
    if not isinstance(operations, list):
        raise ValueError("patch.ops must be a list")
    for index, operation in enumerate(operations):
        _check_operation(operation, f"patch.ops[{index}]")


def _check_operation(operation: Any, where: str) -> None:
    if not isinstance(operation, dict) or operation.get("op") not in _OPERATIONS:
        raise ValueError(f"{where}.op must be one of {', '.join(_OPERATIONS)}")
    for field in ("path", "from") if operation["op"] in ("move", "copy") else ("path",):
        pointer = operation.get(field)
        if not isinstance(pointer, str) or pointer[:1] not in ("", "/"):
            raise ValueError(f"{where}.{field} must be a JSON pointer such as /data/key")
    # Go leaves out a null value, which a `test` for absence has.
    if operation["op"] in ("add", "replace") and "value" not in operation:
        raise ValueError(f"{where} has no value")
