"""What makes a spec invalid, beyond the types of its fields."""

import re
from collections.abc import Iterator
from fractions import Fraction

from fleet import parse_quantity
from fleet.rivven.api import BROKER_PORT, MOST_REPLICAS, RAFT_PORT, ClusterSpec, DisruptionBudget, Probe, Tls

LONGEST_NAME = 45
"""A Pod has a label of `rivven-NAME`, a dash and a hash of ten, and a label holds 63 characters."""

_INT32 = 2**31 - 1
_LABEL = r"[A-Za-z0-9]([-\w.]{0,61}[A-Za-z0-9])?"
_KEY = rf"([a-z0-9][-a-z0-9.]{{0,252}}/)?{_LABEL}"
_PULL_POLICIES = ("Always", "IfNotPresent", "Never")
_ACCESS_MODES = ("ReadWriteOnce", "ReadOnlyMany", "ReadWriteMany", "ReadWriteOncePod")


def faults_of(name: str, spec: ClusterSpec) -> Iterator[str]:
    if len(name) > LONGEST_NAME or "." in name:
        yield f"the name must have at most {LONGEST_NAME} characters and no dot"
    yield from _within("replicas", spec.replicas, 1, MOST_REPLICAS)
    if not _matches(_LABEL, spec.version):
        yield "version must be a valid label value, such as 1.2.3"
    if spec.image_pull_policy not in _PULL_POLICIES:
        yield f"imagePullPolicy must be one of {', '.join(_PULL_POLICIES)}"
    if not amount(spec.storage.size):
        yield "storage.size must be a positive quantity, such as 10Gi"
    if not spec.storage.access_modes or not set(spec.storage.access_modes) <= set(_ACCESS_MODES):
        yield f"storage.accessModes must be among {', '.join(_ACCESS_MODES)}"
    yield from _within("metrics.port", spec.metrics.port, 1, 65535)
    if spec.metrics.enabled and spec.metrics.port in (BROKER_PORT, RAFT_PORT):
        yield f"metrics.port must not be {spec.metrics.port}, which the broker uses"
    yield from _config(spec)
    yield from _tls(spec.tls)
    yield from _budget(spec.pod_disruption_budget)
    yield from _probe("livenessProbe", spec.liveness_probe)
    yield from _probe("readinessProbe", spec.readiness_probe)
    if spec.liveness_probe.enabled and spec.liveness_probe.success_threshold > 1:
        yield "livenessProbe.successThreshold must be 1"
    yield from _passed_through(spec)


def _config(spec: ClusterSpec) -> Iterator[str]:
    config = spec.config
    yield from _within("config.defaultPartitions", config.default_partitions, 1, 1000)
    factor = config.default_replication_factor
    if factor < 1 or factor > spec.replicas >= 1:
        yield f"config.defaultReplicationFactor must be from 1 to replicas ({spec.replicas}), not {factor}"
    positive = {
        "logRetentionHours": config.log_retention_hours,
        "logSegmentBytes": config.log_segment_bytes,
        "maxMessageBytes": config.max_message_bytes,
        "raftHeartbeatIntervalMs": config.raft_heartbeat_interval_ms,
    }
    yield from (f"config.{field} must be positive, not {n}" for field, n in positive.items() if n < 1)
    if config.raft_election_timeout_ms < 3 * config.raft_heartbeat_interval_ms:
        yield "config.raftElectionTimeoutMs must be at least 3 times config.raftHeartbeatIntervalMs"


def _tls(tls: Tls) -> Iterator[str]:
    if tls.enabled and not tls.cert_secret_name:
        yield "tls.enabled needs tls.certSecretName"
    if tls.mtls_enabled and not tls.ca_secret_name:
        yield "tls.mtlsEnabled needs tls.caSecretName"
    if tls.mtls_enabled and not tls.enabled:
        yield "tls.mtlsEnabled needs tls.enabled"


def _budget(budget: DisruptionBudget) -> Iterator[str]:
    given = {"minAvailable": budget.min_available, "maxUnavailable": budget.max_unavailable}
    if None not in given.values():
        yield "podDisruptionBudget takes minAvailable or maxUnavailable, not both"
    for field, value in given.items():
        if value is not None and not _matches(r"\d{1,9}|(100|\d\d?)%", str(value)):
            yield f"podDisruptionBudget.{field} must be a number or a percentage"


def _probe(path: str, probe: Probe) -> Iterator[str]:
    yield from _within(f"{path}.initialDelaySeconds", probe.initial_delay_seconds, 0, _INT32)
    yield from _within(f"{path}.periodSeconds", probe.period_seconds, 1, _INT32)
    yield from _within(f"{path}.timeoutSeconds", probe.timeout_seconds, 1, _INT32)
    yield from _within(f"{path}.successThreshold", probe.success_threshold, 1, _INT32)
    yield from _within(f"{path}.failureThreshold", probe.failure_threshold, 1, _INT32)


def _passed_through(spec: ClusterSpec) -> Iterator[str]:
    """The common slips. The API server finds the rest, but only once the other children are written."""
    for path, labels in (("podLabels", spec.pod_labels), ("nodeSelector", spec.node_selector or {})):
        for key, value in labels.items():
            if not (_matches(_KEY, key) and _matches(f"({_LABEL})?", value)):
                yield f"{path} has an invalid label, {key[:63]!r}"
    for index, variable in enumerate(spec.env):
        if not (variable.get("name") and isinstance(variable["name"], str)):
            yield f"env[{index}] needs a name"
        if not isinstance(variable.get("value"), str | None):
            yield f"env[{index}].value must be a string"
    for side in ("requests", "limits"):
        amounts = (spec.resources or {}).get(side) or {}
        if not isinstance(amounts, dict) or any(amount(value) is None for value in amounts.values()):
            yield f"resources.{side} must hold quantities, such as 500m or 1Gi"


def _within(path: str, value: int, least: int, most: int) -> Iterator[str]:
    if not least <= value <= most:
        yield f"{path} must be from {least} to {most}, not {value}"


def _matches(pattern: str, text: str) -> bool:
    return re.fullmatch(pattern, text, re.ASCII) is not None


def amount(quantity: object) -> Fraction | None:
    """None if it is no quantity, or a negative one."""
    try:
        value = parse_quantity(str(quantity))
    except ValueError:
        return None
    return value if value >= 0 else None
