"""How a slice holds a Secret: encrypted, beside a copy of what is no secret about it.

A sealed manifest is `{"sealed": CIPHERTEXT, "visible": OBJECT}`. It has no kind and no name where other
readers look for them, so Eno and older Fleets can neither write the Secret nor delete it.

A large manifest is compressed first. So one of any kind is sealed if it fits into no slice as it is.
"""

import base64
import os
import zlib
from collections.abc import Iterable
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import orjson

from fleet.compositions.api import ENO, MAX_SLICE_BYTES
from fleet.compositions.directives.annotations import is_patch
from fleet.compositions.directives.overrides import OVERRIDES
from fleet.kube.kinds import SECRET, Obj

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.ciphers.aead import AESGCM

_PLAIN, _COMPRESSED = "v1:", "v2:"
_NONCE_BYTES = 12
_DIRECTIVES = (ENO, "fleet.reconciler/")


def is_secret(kind: str) -> bool:
    """In any group and letter case: a mistyped Secret has its values all the same."""
    return kind.lower() == SECRET.kind.lower()


def is_sealed(obj: Any) -> bool:
    """No synthesizer can print such a one, since each item must have a kind."""
    return isinstance(obj, dict) and obj.keys() == {"sealed", "visible"}


def seal(manifest: str, namespace: str, key: "AESGCM") -> str:
    """`namespace` is the slice's. The result opens only there, but under any name and uid."""
    visible, nonce = _visible(orjson.loads(manifest)), os.urandom(_NONCE_BYTES)
    version, data = _PLAIN, manifest.encode()
    if len(data) > MAX_SLICE_BYTES:
        version, data = _COMPRESSED, zlib.compress(data)
    ciphertext = nonce + key.encrypt(nonce, data, _bound(version, visible, namespace))
    return orjson.dumps(
        {"sealed": version + base64.b64encode(ciphertext).decode(), "visible": visible}
    ).decode()


def unseal(manifest: str, namespace: str, keys: Iterable["AESGCM"]) -> str | None:
    """The very text that was sealed. None if none of the keys opens it."""
    from cryptography.exceptions import InvalidTag  # Loaded with the first Secret, as in the keyring.

    obj = orjson.loads(manifest)
    text = str(obj["sealed"])
    version = _COMPRESSED if text.startswith(_COMPRESSED) else _PLAIN
    for key in keys:
        with suppress(InvalidTag, ValueError):
            data = base64.b64decode(text.removeprefix(version), validate=True)
            bound = _bound(version, obj["visible"], namespace)
            data = key.decrypt(data[:_NONCE_BYTES], data[_NONCE_BYTES:], bound)
            return (zlib.decompress(data) if version == _COMPRESSED else data).decode()
    return None


def _bound(version: str, visible: Obj, namespace: str) -> bytes:
    return orjson.dumps([version, namespace, visible], option=orjson.OPT_SORT_KEYS)


def _visible(obj: Obj) -> Obj:
    """Its names and directives. Overrides can hold values, as can kubectl's copy of the whole object."""
    metadata = _only(obj["metadata"], "name", "namespace")
    if isinstance(annotations := obj["metadata"].get("annotations"), dict):
        shown = {k: v for k, v in annotations.items() if k.startswith(_DIRECTIVES) and k != OVERRIDES}
        metadata |= {"annotations": shown} if shown else {}
    target = {"patch": _only(obj["patch"], "apiVersion", "kind")} if is_patch(obj) else {}
    return _only(obj, "apiVersion", "kind") | {"metadata": metadata} | target


def _only(obj: Obj, *fields: str) -> Obj:
    return {field: obj[field] for field in fields if field in obj}
