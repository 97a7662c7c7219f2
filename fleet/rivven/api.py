"""The RivvenCluster kind, and its settings with their defaults."""

from datetime import datetime
from enum import StrEnum
from typing import Any

from fleet import Condition, Model, Resource

Obj = dict[str, Any]

BROKER_PORT, RAFT_PORT, ADMIN_PORT = 9092, 9093, 9094
"""The last serves the probes, the metrics and Raft's requests."""
MOST_REPLICAS = 100


class ClusterPhase(StrEnum):
    PROVISIONING = "Provisioning"
    UPDATING = "Updating"
    RUNNING = "Running"
    DEGRADED = "Degraded"
    FAILED = "Failed"


class ClusterStatus(Model):
    phase: str = ""
    replicas: int = 0
    ready_replicas: int = 0
    updated_replicas: int = 0
    observed_generation: int = 0
    conditions: list[Condition] = []
    broker_endpoints: list[str] = []
    leader: str | None = None
    last_updated: datetime | None = None
    message: str | None = None


class RivvenCluster(
    Resource,
    api_version="rivven.hupe1980.github.io/v1alpha1",
    columns={
        "Replicas": ".status.replicas",
        "Ready": ".status.readyReplicas",
        "Phase": ".status.phase",
    },
):
    """A set of Rivven brokers."""

    # Untyped, so that the API server keeps every field and one message can name every fault.
    spec: Obj = {}
    status: ClusterStatus = ClusterStatus()


class Storage(Model):
    size: str | int = "10Gi"
    storage_class_name: str | None = None
    access_modes: tuple[str, ...] = ("ReadWriteOnce",)


class Config(Model):
    default_partitions: int = 3
    default_replication_factor: int = 2
    log_retention_hours: int = 168
    log_segment_bytes: int = 1 << 30
    max_message_bytes: int = 1 << 20
    auto_create_topics: bool = True
    compression_enabled: bool = True
    compression_type: str = "lz4"
    raft_election_timeout_ms: int = 1000
    raft_heartbeat_interval_ms: int = 100
    raw: Obj = {}


class Tls(Model):
    enabled: bool = False
    cert_secret_name: str = ""
    mtls_enabled: bool = False
    ca_secret_name: str = ""


class MetricsSpec(Model):
    enabled: bool = True
    port: int = 9090


class DisruptionBudget(Model):
    enabled: bool = True
    min_available: int | str | None = None
    max_unavailable: int | str | None = None


class Probe(Model):
    enabled: bool = True
    initial_delay_seconds: int = 30
    period_seconds: int = 10
    timeout_seconds: int = 5
    success_threshold: int = 1
    failure_threshold: int = 3


class ClusterSpec(Model):
    replicas: int = 1
    version: str = ""
    image: str = ""
    image_pull_policy: str = "IfNotPresent"
    image_pull_secrets: list[str] = []
    storage: Storage = Storage()
    config: Config = Config()
    tls: Tls = Tls()
    metrics: MetricsSpec = MetricsSpec()
    pod_disruption_budget: DisruptionBudget = DisruptionBudget()
    liveness_probe: Probe = Probe()
    readiness_probe: Probe = Probe()
    resources: Obj | None = None
    affinity: Obj | None = None
    node_selector: dict[str, str] | None = None
    tolerations: list[Obj] | None = None
    service_account: str | None = None
    pod_labels: dict[str, str] = {}
    pod_annotations: dict[str, str] = {}
    env: list[Obj] = []
    security_context: Obj | None = None
    container_security_context: Obj | None = None
