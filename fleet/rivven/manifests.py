"""The children of one cluster."""

import base64
import hashlib
from dataclasses import dataclass

import yaml
from msgspec.structs import asdict

from fleet.rivven.api import ADMIN_PORT, BROKER_PORT, RAFT_PORT, ClusterSpec, Obj
from fleet.rivven.broker import TOKEN_KEY, pod_spec
from fleet.rivven.naming import child_name, labels, selector
from fleet.rivven.validation import amount

CONFIG_HASH = "rivven.hupe1980.github.io/config-hash"
TOKEN_UID = "rivven.hupe1980.github.io/token-uid"


@dataclass(frozen=True)
class Manifests:
    name: str
    spec: ClusterSpec

    def config_map(self) -> Obj:
        return self._child("v1", "ConfigMap", "config", data={"config.yaml": self._config()})

    def headless_service(self) -> Obj:
        ports = [_port("broker", BROKER_PORT), _port("raft", RAFT_PORT)]
        return self._service("headless", ports, clusterIP="None", publishNotReadyAddresses=True)

    def service(self) -> Obj:
        ports = [_port("broker", BROKER_PORT)]
        if self.spec.metrics.enabled:
            ports.append(_port("metrics", self.spec.metrics.port) | {"targetPort": ADMIN_PORT})
        return self._service("", ports)

    def token_secret(self, token: str) -> Obj:
        return self._child(
            "v1", "Secret", "cluster", data={TOKEN_KEY: base64.b64encode(token.encode()).decode()}
        )

    def seed_service(self) -> Obj:
        """Gives the first broker a fixed IP address, since a seed cannot be a host name."""
        first = selector(self.name) | {"statefulset.kubernetes.io/pod-name": child_name(self.name, "0")}
        ports = [_port("raft", RAFT_PORT), _port("gossip", RAFT_PORT, "UDP")]
        return self._service("seed", ports, selector=first, publishNotReadyAddresses=True)

    def claim_templates(self) -> list[Obj]:
        storage = self.spec.storage
        claim = {
            "accessModes": list(storage.access_modes),
            "storageClassName": storage.storage_class_name,
            "resources": {"requests": {"storage": str(storage.size)}},
        }
        # Only the labels that never change, as the template cannot.
        return [{"metadata": {"name": "data", "labels": selector(self.name)}, "spec": claim}]

    def stateful_set(self, claim_templates: list[Obj], seed_ip: str, token_uid: str) -> Obj:
        # The Pods roll when either changes: brokers with different tokens cannot talk to each other.
        marks = {
            CONFIG_HASH: hashlib.sha256(self._config().encode()).hexdigest(),
            TOKEN_UID: token_uid or None,
        }
        metadata = {
            "labels": labels(self.name, self.spec.version) | self.spec.pod_labels | selector(self.name),
            "annotations": {**self.spec.pod_annotations, **marks},
        }
        spec = {
            "replicas": self.spec.replicas,
            "serviceName": child_name(self.name, "headless"),
            "podManagementPolicy": "Parallel",
            # Without a partition, Kubernetes can recreate a Pod from the old template again and again.
            "updateStrategy": {"type": "RollingUpdate", "rollingUpdate": {"partition": 0}},
            "selector": {"matchLabels": selector(self.name)},
            "template": {"metadata": metadata, "spec": pod_spec(self.name, self.spec, seed_ip)},
            "volumeClaimTemplates": claim_templates,
        }
        return self._child("apps/v1", "StatefulSet", "", spec=spec)

    def disruption_budget(self) -> Obj:
        budget = self.spec.pod_disruption_budget
        if budget.min_available is not None:
            field, value = "minAvailable", budget.min_available
        else:
            field, value = "maxUnavailable", 1 if budget.max_unavailable is None else budget.max_unavailable
        # The API server takes a string only if it is a percentage.
        spec = {
            field: value if str(value).endswith("%") else int(value),
            "selector": {"matchLabels": selector(self.name)},
        }
        return self._child("policy/v1", "PodDisruptionBudget", "pdb", spec=spec)

    def _config(self) -> str:
        settings = asdict(self.spec.config)
        raw = settings.pop("raw")
        return yaml.safe_dump(settings | dict(sorted(raw.items())), sort_keys=False)

    def _service(self, suffix: str, ports: list[Obj], **spec: object) -> Obj:
        return self._child(
            "v1", "Service", suffix, spec={"selector": selector(self.name), "ports": ports, **spec}
        )

    def _child(self, api_version: str, kind: str, suffix: str, **body: Obj) -> Obj:
        metadata = {"name": child_name(self.name, suffix), "labels": labels(self.name, self.spec.version)}
        return {"apiVersion": api_version, "kind": kind, "metadata": metadata, **body}


def _port(name: str, number: int, protocol: str = "TCP") -> Obj:
    return {"name": name, "port": number, "targetPort": number, "protocol": protocol}


def is_clustered(stateful_set: Obj) -> bool:
    """Whether it was written for several brokers. The variables do not tell, as `env` can replace them."""
    return bool(stateful_set["spec"]["template"]["metadata"].get("annotations", {}).get(TOKEN_UID))


def keep_storage(wanted: list[Obj], live: Obj | None) -> tuple[list[Obj], bool]:
    """The claim templates that the StatefulSet can take, and whether they give the storage that is wanted."""
    if live is None:
        return wanted, True
    held = live["spec"].get("volumeClaimTemplates", [])
    same = list(map(_storage, held)) == list(map(_storage, wanted))
    labelled_alike = same and held[0]["metadata"].get("labels") == wanted[0]["metadata"]["labels"]
    return wanted if labelled_alike else held, same


def _storage(template: Obj) -> object:
    claim = template["spec"]
    size = amount(claim.get("resources", {}).get("requests", {}).get("storage"))
    return template["metadata"].get("name"), claim.get("accessModes"), claim.get("storageClassName"), size
