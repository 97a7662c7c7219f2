"""What the `eno.azure.io/` annotations of a resource, and of its composition, ask for."""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from types import MappingProxyType
from typing import Any

from fleet.compositions.api import ENO
from fleet.compositions.cel.expression import ExpressionError, compile_expression
from fleet.compositions.directives.overrides import OVERRIDES, Override, parse_overrides
from fleet.compositions.directives.readiness import Check
from fleet.compositions.errors import DirectiveError
from fleet.compositions.helm_protocol import HOOK, words_in
from fleet.compositions.status.health import HEALTH
from fleet.kube.duration import parse_duration
from fleet.kube.kinds import Obj

__all__ = [
    "DirectiveError",
    "Directives",
    "Handling",
    "is_patch",
    "parse_directives",
    "resolve",
    "strip",
    "valid_settings",
]

MAX_CHECKS = 100
MIN_INTERVAL = 1.0

_READINESS = ENO + "readiness"
_READINESS_GROUP = ENO + "readiness-group"
_DELETION_GROUP = ENO + "deletion-group"
_FAIL_OPEN = ENO + "fail-open"
_STRATEGY = ENO + "deletion-strategy"
_CREATE_ONLY = ENO + "disable-updates"
_REPLACE = ENO + "replace"
_DISABLED = ENO + "disable-reconciliation"
_INTERVAL = ENO + "reconcile-interval"
_DEFAULT_INTERVAL = ENO + "use-default-reconcile-interval"
_DRIFT = "fleet.reconciler/drift"
_SETTINGS = (_STRATEGY, _CREATE_ONLY, _REPLACE, _DISABLED, _INTERVAL, _DEFAULT_INTERVAL, _DRIFT)

_BASE_KINDS = {
    "Namespace", "CustomResourceDefinition", "ConfigMap", "Secret", "Service", "ServiceAccount", "Role",
    "RoleBinding", "ClusterRole", "ClusterRoleBinding", "NetworkPolicy", "ResourceQuota", "LimitRange",
    "PriorityClass", "PodDisruptionBudget", "StorageClass", "PersistentVolume", "PersistentVolumeClaim",
    "EtcdCluster",
}  # fmt: skip
_BASE_GROUP = 100
_SERVER_SET = {
    "creationTimestamp", "deletionGracePeriodSeconds", "deletionTimestamp", "generation", "managedFields",
    "resourceVersion", "selfLink", "uid",
}  # fmt: skip
_BOOLEANS = {"true": True, "t": True, "1": True, "false": False, "f": False, "0": False}
_INTEGER = re.compile(r"[+-]?[0-9]{1,18}")
_CACHED_LENGTH = 32 * 1024


@dataclass(frozen=True, slots=True)
class Directives:
    checks: tuple[Check, ...]
    health_check: Check | None
    ignores_health: bool
    readiness_group: int
    deletion_group: int | None
    fail_open: bool | None
    overrides: tuple[Override, ...]
    settings: Mapping[str, str]
    """The annotations that `resolve` reads, as written."""
    hook: tuple[str, ...] = ()
    """For a Helm hook, its events."""


@dataclass(frozen=True, slots=True)
class Handling:
    """How a resource is written and deleted."""

    orphan: bool = False
    foreground: bool = False
    create_only: bool = False
    replace: bool = False
    disabled: bool = False
    drift_on_interval: bool | None = None
    interval: float | None = None
    default_interval: bool = False


_PLAIN = Handling()


def is_patch(obj: Obj) -> bool:
    return obj.get("kind") == "Patch" and obj.get("apiVersion") == ENO + "v1"


def parse_directives(obj: Obj) -> Directives:
    """Resources that say the same share the result. A Patch has the default groups of its target's kind."""
    annotations = obj.get("metadata", {}).get("annotations") or {}
    if not isinstance(annotations, dict):
        raise DirectiveError("metadata.annotations must be a map")
    ours = sorted(
        (k, _text(k, v)) for k, v in annotations.items() if k.startswith(ENO) or k in (_DRIFT, HEALTH, HOOK)
    )
    subject = obj["patch"] if is_patch(obj) and isinstance(obj.get("patch"), dict) else obj
    base = str(subject.get("kind")) in _BASE_KINDS
    small = sum(len(key) + len(value) for key, value in ours) <= _CACHED_LENGTH
    return (_interned if small else _parse)(tuple(ours), base)


def _parse(pairs: tuple[tuple[str, str], ...], base: bool) -> Directives:
    annotations = dict(pairs)
    settings = {key: annotations[key] for key in _SETTINGS if key in annotations}
    resolve(settings, {})
    checks = [(key, text) for key, text in pairs if key.startswith(_READINESS) and key != _READINESS_GROUP]
    if len(checks) > MAX_CHECKS:
        raise DirectiveError(f"there are more than {MAX_CHECKS} {_READINESS} annotations")
    readiness_group = _integer(annotations, _READINESS_GROUP)
    deletion_group = _integer(annotations, _DELETION_GROUP)
    if base:
        readiness_group = -_BASE_GROUP if readiness_group is None else readiness_group
        deletion_group = _BASE_GROUP if deletion_group is None else deletion_group
    health = annotations.get(HEALTH, "").strip()
    ignores_health = health.lower() == "ignore"
    return Directives(
        checks=tuple(_check(key, text) for key, text in checks),
        health_check=_check(HEALTH, health) if health and not ignores_health else None,
        ignores_health=ignores_health,
        readiness_group=readiness_group or 0,
        deletion_group=deletion_group,
        fail_open=_boolean(annotations, _FAIL_OPEN),
        overrides=parse_overrides(annotations[OVERRIDES]) if OVERRIDES in annotations else (),
        settings=MappingProxyType(settings),
        hook=tuple(words_in(annotations.get(HOOK))),
    )


_interned = lru_cache(maxsize=2048)(_parse)


def resolve(resource_annotations: Mapping[str, Any], composition_annotations: Mapping[str, str]) -> Handling:
    """The resource's annotation wins, even an empty one. An override may have put any JSON value there."""
    settings = {
        key: _text(key, source[key]).strip()
        for source in (composition_annotations, resource_annotations)
        if source
        for key in _SETTINGS
        if key in source
    }
    if not settings:
        return _PLAIN
    strategy = _choice(settings, _STRATEGY, "orphan", "foreground", "background", "delete")
    drift = _choice(settings, _DRIFT, "watch", "interval")
    return Handling(
        orphan=strategy == "orphan",
        foreground=strategy == "foreground",
        create_only=bool(_boolean(settings, _CREATE_ONLY)),
        replace=bool(_boolean(settings, _REPLACE)),
        disabled=bool(_boolean(settings, _DISABLED)),
        drift_on_interval=drift == "interval" if drift else None,
        interval=_interval(settings.get(_INTERVAL, "")),
        default_interval=bool(_boolean(settings, _DEFAULT_INTERVAL)),
    )


def valid_settings(annotations: Mapping[str, Any]) -> dict[str, str]:
    """Those that `resolve` reads and accepts."""
    valid = {}
    for key in annotations.keys() & _SETTINGS:
        with suppress(DirectiveError):
            resolve({key: annotations[key]}, {})
            valid[key] = annotations[key]
    return valid


def strip(obj: Obj) -> Obj:
    """The object as it is sent. Its metadata, labels and annotations are copies; the rest is shared."""
    metadata = {key: value for key, value in obj.get("metadata", {}).items() if key not in _SERVER_SET}
    for field in ("labels", "annotations"):
        values = metadata.pop(field, None)
        if isinstance(values, dict):
            values = {key: value for key, value in values.items() if not key.startswith(ENO)}
        if values:
            metadata[field] = values
    return {key: value for key, value in obj.items() if key != "status"} | {"metadata": metadata}


def _text(key: str, value: Any) -> str:
    if not isinstance(value, str | None):
        raise DirectiveError(f"{key} must be a string; put its value in quotes")
    return value or ""


def _check(key: str, text: str) -> Check:
    try:
        return Check(key, compile_expression(text))
    except ExpressionError as error:
        raise DirectiveError(f"{key} {error}") from None


def _integer(annotations: Mapping[str, str], key: str) -> int | None:
    if key not in annotations:
        return None
    if not _INTEGER.fullmatch(annotations[key].strip()):
        raise DirectiveError(f"{key} must be an integer")
    return int(annotations[key].strip())


def _boolean(annotations: Mapping[str, str], key: str) -> bool | None:
    text = annotations.get(key, "").strip().lower()
    if text and text not in _BOOLEANS:
        raise DirectiveError(f'{key} must be "true" or "false"')
    return _BOOLEANS.get(text)


def _choice(settings: Mapping[str, str], key: str, *choices: str) -> str:
    text = settings.get(key, "").lower()
    if text and text not in choices:
        raise DirectiveError(f"{key} must be one of {', '.join(choices)}")
    return text


def _interval(text: str) -> float | None:
    try:
        seconds = parse_duration(text) if text else 0
    except ValueError:
        raise DirectiveError(f"{_INTERVAL} must be a duration such as 30s or 1h30m") from None
    return max(seconds, MIN_INTERVAL) if seconds > 0 else None
