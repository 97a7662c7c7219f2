"""Turns what `helm template` prints into an output that has the effect of `helm install`."""

import re
from collections.abc import Container
from typing import Any, Final

import msgspec

from fleet.compositions.api import ENO
from fleet.compositions.helm_protocol import CRDS, HELM_HOOK, HOOK, TAKEN_OVER, ClusterFacts, words_in
from fleet.compositions.shims.tool import objects_in
from fleet.engine.deletion import HELM_POLICY
from fleet.kube.kinds import Obj

_SOURCE: Final = "the output of helm"
_FIRST_TEMPLATE = re.compile(rb"^---\n# Source: (?!(?:[^/\n]+/(?:charts/[^/\n]+/)*)?crds/)", re.MULTILINE)
_GROUP: Final = ENO + "readiness-group"
_FIRST_GROUP: Final = -1000
_EVENTS: Final = [
    f"{when}-{what}" for what in ("install", "upgrade", "rollback", "delete") for when in ("pre", "post")
]


class Installation(msgspec.Struct, frozen=True):
    release: str
    namespace: str
    upgrades_crds: bool = False
    cluster_scoped: frozenset[str] = frozenset()
    """The names of kinds."""
    record: str = ""

    def on(self, facts: ClusterFacts | None) -> "Installation":
        if facts is None:
            return self
        scoped = frozenset(kind for _, kind, _, namespaced in facts.kinds if not namespaced)
        return msgspec.structs.replace(self, cluster_scoped=scoped, record=facts.record)


def installed(printed: bytes, installation: Installation) -> list[Obj]:
    """Hooks come first, in the order in which they run. Whoever does not know hooks leaves them alone."""
    crds, templated = _split(printed)
    resources = [obj for obj in templated if HELM_HOOK not in _annotations(obj)]
    # Helm has sorted them by kind already.
    hooks = sorted(
        filter(_events, templated), key=lambda obj: (_weight(obj), str(_metadata(obj).get("name")))
    )
    if not any(key.startswith(ENO + "readiness") for obj in resources for key in _annotations(obj)):
        kinds = list(dict.fromkeys(str(obj.get("kind")) for obj in resources))
        for obj in resources:
            _annotate(obj, {_GROUP: str(_group_of(str(obj.get("kind")), kinds))})
    for obj in resources:
        _mark_as_helm_does(obj, installation)
    for obj in hooks:
        _make_hook(obj, ",".join(_events(obj)))
    for obj in crds:
        if installation.upgrades_crds:
            _annotate(obj, {HELM_POLICY: "keep", _GROUP: str(_FIRST_GROUP)} | _annotations(obj))
        else:
            _make_hook(obj, CRDS)
    return [*crds, *hooks, *resources, *_taking_over(installation.record)]


def applied_at_once(printed: bytes) -> list[Obj]:
    """For a controller that runs no hooks, such as Eno. Only those of an installation are safe to apply."""
    crds, templated = _split(printed)
    for obj in crds:
        _annotate(obj, {HELM_POLICY: "keep"} | _annotations(obj))
    wanted: Container[str] = _EVENTS[:4]
    return crds + [
        obj
        for obj in templated
        if HELM_HOOK not in _annotations(obj) or any(event in wanted for event in _events(obj))
    ]


def _split(printed: bytes) -> tuple[list[Obj], list[Obj]]:
    start = found.start() if (found := _FIRST_TEMPLATE.search(printed)) else len(printed)
    return objects_in(printed[:start], _SOURCE), objects_in(printed[start:], _SOURCE)


_INSTALL_ORDER: Final = (
    "PriorityClass", "Namespace", "NetworkPolicy", "ResourceQuota", "LimitRange", "PodSecurityPolicy",
    "PodDisruptionBudget", "ServiceAccount", "Secret", "ConfigMap", "StorageClass", "PersistentVolume",
    "PersistentVolumeClaim", "CustomResourceDefinition", "ClusterRole", "ClusterRoleBinding", "Role",
    "RoleBinding", "Service", "DaemonSet", "Pod", "ReplicationController", "ReplicaSet", "Deployment",
    "HorizontalPodAutoscaler", "StatefulSet", "Job", "CronJob", "IngressClass", "Ingress", "APIService",
)  # fmt: skip


def _group_of(kind: str, printed: list[str]) -> int:
    """A known kind has the same group in every output, so that a new kind changes no other manifest."""
    if kind in _INSTALL_ORDER:
        return _INSTALL_ORDER.index(kind) - len(_INSTALL_ORDER)
    return [each for each in printed if each not in _INSTALL_ORDER].index(kind)


def _mark_as_helm_does(obj: Obj, installation: Installation) -> None:
    """Only what is in the release's namespace names the release, so that tenants can share the rest."""
    metadata = _metadata(obj)
    if isinstance(labels := metadata.get("labels") or {}, dict):
        metadata["labels"] = labels | {"app.kubernetes.io/managed-by": "Helm"}
    at_home = (metadata.get("namespace") or installation.namespace) == installation.namespace
    if at_home and str(obj.get("kind")) not in installation.cluster_scoped:
        names = {"release-name": installation.release, "release-namespace": installation.namespace}
        _annotate(obj, {f"meta.helm.sh/{key}": value for key, value in names.items()})


def _make_hook(obj: Obj, events: str) -> None:
    _annotate(obj, {HOOK: events, ENO + "disable-reconciliation": "true", _GROUP: str(_FIRST_GROUP)})


def _taking_over(record: str) -> list[Obj]:
    if not record:
        return []
    label = {"op": "add", "path": f"/metadata/labels/{TAKEN_OVER.replace('/', '~1')}", "value": "true"}
    patch = {"apiVersion": "v1", "kind": "Secret", "ops": [label]}
    metadata = {"name": record, "annotations": {ENO + "fail-open": "true"}}
    return [{"apiVersion": ENO + "v1", "kind": "Patch", "metadata": metadata, "patch": patch}]


def _events(obj: Obj) -> list[str]:
    return [event for event in words_in(_annotations(obj).get(HELM_HOOK)) if event in _EVENTS]


def _weight(obj: Obj) -> int:
    text = str(_annotations(obj).get("helm.sh/hook-weight"))
    return int(text) if re.fullmatch(r"[+-]?[0-9]{1,18}", text) else 0


def _metadata(obj: Obj) -> Obj:
    """A malformed one is left for the check of the output to refuse."""
    return metadata if isinstance(metadata := obj.get("metadata"), dict) else {}


def _annotations(obj: Obj) -> dict[str, Any]:
    return found if isinstance(found := _metadata(obj).get("annotations"), dict) else {}


def _annotate(obj: Obj, annotations: dict[str, Any]) -> None:
    if isinstance(_metadata(obj).get("annotations") or {}, dict):
        _metadata(obj)["annotations"] = _annotations(obj) | annotations
