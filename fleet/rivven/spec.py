"""Turns a spec as it was written into settings, and finds all that is wrong with it."""

from dataclasses import dataclass, field
from typing import TypeVar

import msgspec
from msgspec.structs import fields, replace

from fleet import Model
from fleet.rivven import releases
from fleet.rivven.api import ClusterSpec, Obj
from fleet.rivven.field_aliases import without_aliases
from fleet.rivven.naming import selector
from fleet.rivven.validation import faults_of

M = TypeVar("M", bound=Model)

_MOST_NAMED = 40


@dataclass
class Findings:
    faults: list[str]
    warnings: dict[str, str] = field(default_factory=dict)
    """By the reason of their Event."""


def read_spec(
    name: str, written: Obj, *, running_version: str = "", clustered: bool = False
) -> tuple[ClusterSpec, Findings]:
    """The spec may be used only if there are no faults. No default changes the brokers that exist."""
    written, faults = without_aliases(written)
    findings, unknown = Findings(faults), list[str]()
    spec = _read(ClusterSpec, written, "", faults, unknown)
    if clustered and written.get("replicas") is None:
        spec = replace(spec, replicas=3)
    if written.get("version") is None:
        version = releases.version_of_image(spec) or running_version
        spec = replace(spec, version=version or releases.default_version(spec.replicas))
    config = written.get("config")
    unset = not isinstance(config, dict) or config.get("defaultReplicationFactor") is None
    if unset and spec.config.default_replication_factor > spec.replicas >= 1:
        spec = replace(spec, config=replace(spec.config, default_replication_factor=spec.replicas))
        findings.warnings["SingleReplica"] = (
            "with one replica the replication factor is 1, so no data has a copy"
        )
    faults += faults_of(name, spec)
    if ignored := unknown + _without_effect(name, spec):
        more = f" and {len(ignored) - _MOST_NAMED} more" if len(ignored) > _MOST_NAMED else ""
        ignored.sort(key=lambda path: not path.startswith("tls."))
        findings.warnings["IgnoredFields"] = f"ignored: {', '.join(ignored[:_MOST_NAMED])}{more}"
    if not faults:
        findings.warnings.update(releases.caveats(spec))
    return spec, findings


def _read(model: type[M], written: Obj, prefix: str, faults: list[str], unknown: list[str]) -> M:
    """Field by field, since msgspec stops at the first fault. A faulty field keeps its default."""
    known, values = {each.encode_name: each for each in fields(model)}, {}
    for name, value in written.items():
        path = prefix + name[:63]
        if value is None:
            continue
        if name not in known:
            unknown += [f"{path}.{key[:63]}" for key in value] if isinstance(value, dict) else [path]
        elif isinstance(known[name].default, Model) and isinstance(value, dict):
            values[known[name].name] = _read(known[name].type, value, f"{path}.", faults, unknown)
        else:
            try:
                values[known[name].name] = msgspec.convert(value, known[name].type)
            except msgspec.ValidationError as error:
                faults.append(f"{path}: {error}")
    return model(**values)


def _without_effect(name: str, spec: ClusterSpec) -> list[str]:
    fixed = [key for key, value in selector(name).items() if spec.pod_labels.get(key, value) != value]
    ignored = [f"podLabels.{key}" for key in fixed]
    if spec.tls.cert_secret_name and not spec.tls.enabled:
        ignored.append("tls.certSecretName (TLS is off without tls.enabled)")
    if spec.tls.ca_secret_name and not spec.tls.enabled:
        ignored.append("tls.caSecretName (TLS is off without tls.enabled)")
    return ignored
