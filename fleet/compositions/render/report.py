"""What is shown of a rendering."""

from typing import Any

import msgspec
import orjson

from fleet.compositions.api import ENO
from fleet.compositions.render.run import Rendering
from fleet.engine.redaction import BLANK, Redactor, secret_values
from fleet.kube.kinds import Obj

_SHOWN_BYTES = 16 * 1024
_COPYING_ANNOTATIONS = ("kubectl.kubernetes.io/last-applied-configuration", ENO + "overrides")
_WITHHELD = "(not shown, as it may hold a Secret; use --show-secrets)"


def report(rendering: Rendering, *, show_secrets: bool) -> Obj:
    """`stdout` is there only when it gave no items to show."""
    request = rendering.request
    given = orjson.loads(request.input) if request else None
    objects = [*(given["items"] if given else ()), *rendering.items]
    secrets = [] if show_secrets else [*secret_values(objects), *(request.secrets if request else ())]
    if given:
        given["functionConfig"].get("cluster", {}).pop("kinds", None)  # Hundreds of lines.
    redactor = Redactor(secrets)
    stdout = request.stdout if request and rendering.has_failed else b""
    withheld = not show_secrets and b"Secret" in stdout.replace(b"\0", b"")

    def shown(value: Any) -> Any:
        if show_secrets:
            return value
        if isinstance(value, dict):
            return {shown(key): shown(each) for key, each in _without_secret_values(value).items()}
        if isinstance(value, list):
            return list(map(shown, value))
        return redactor.head(value, len(value)) if secrets and isinstance(value, str) else value

    return {
        "succeeded": not rendering.has_failed,
        "environment": shown(request.variables() if request else {}),
        "input": shown(given),
        "items": shown(rendering.items),
        "stdout": _WITHHELD if withheld else redactor.head(stdout.decode(errors="replace"), _SHOWN_BYTES),
        "stderr": redactor.tail(bytes(request.stderr) if request else b"", _SHOWN_BYTES),
        "results": shown(msgspec.to_builtins(rendering.results)),
    }


def _without_secret_values(obj: Obj) -> Obj:
    """For a Secret, a Patch whose target is one, and the `patch` of that."""
    target = obj["patch"] if isinstance(obj.get("patch"), dict) else {}
    if "Secret" not in (obj.get("kind"), target.get("kind")):
        return obj
    obj = dict(obj)
    for field in ("data", "stringData"):
        if obj.get(field):
            obj[field] = dict.fromkeys(obj[field], BLANK) if isinstance(obj[field], dict) else BLANK
    if isinstance(obj.get("ops"), list):
        obj["ops"] = [
            op | {"value": BLANK} if isinstance(op, dict) and "value" in op else op for op in obj["ops"]
        ]
    match obj:
        case {"metadata": {"annotations": dict(annotations)} as metadata}:
            copies = {name: BLANK for name in _COPYING_ANNOTATIONS if name in annotations}
            obj["metadata"] = {**metadata, "annotations": annotations | copies}
    return obj
