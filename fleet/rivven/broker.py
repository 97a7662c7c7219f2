"""The Pod that a broker runs in. The broker is configured by variables alone."""

import msgspec

from fleet.rivven.api import ADMIN_PORT, BROKER_PORT, RAFT_PORT, ClusterSpec, Obj, Probe
from fleet.rivven.naming import child_name
from fleet.rivven.releases import image

TOKEN_KEY = "token"

_DATA, _CERTS, _CA = "/data", "/etc/rivven/certs", "/etc/rivven/ca"
_USER = {
    "runAsNonRoot": True,
    "runAsUser": 1000,
    "runAsGroup": 1000,
    "seccompProfile": {"type": "RuntimeDefault"},
}
_POD_SECURITY = _USER | {"fsGroup": 1000}
_CONTAINER_SECURITY = _USER | {
    "allowPrivilegeEscalation": False,
    "readOnlyRootFilesystem": True,
    "capabilities": {"drop": ["ALL"]},
}


def pod_spec(name: str, spec: ClusterSpec, seed_ip: str) -> Obj:
    """`seed_ip` is empty for a broker that is alone."""
    volumes: dict[str, Obj] = {"/tmp": {"name": "tmp", "emptyDir": {}}}
    if spec.tls.enabled:
        volumes[_CERTS] = {"name": "tls", "secret": {"secretName": spec.tls.cert_secret_name}}
        if spec.tls.ca_secret_name:
            volumes[_CA] = {"name": "ca", "secret": {"secretName": spec.tls.ca_secret_name}}
    ports = {"broker": BROKER_PORT, "raft": RAFT_PORT, "metrics": ADMIN_PORT}
    admin = {"port": ADMIN_PORT, "scheme": "HTTPS" if spec.tls.enabled else "HTTP"}
    container = {
        "name": "rivven",
        "image": image(spec),
        "imagePullPolicy": spec.image_pull_policy,
        "ports": [{"name": port, "containerPort": number} for port, number in ports.items()],
        "env": _environment(name, spec, seed_ip),
        "volumeMounts": [
            {"name": "data", "mountPath": _DATA},
            *({"name": volume["name"], "mountPath": path} for path, volume in volumes.items()),
        ],
        "resources": spec.resources,
        # /health fails without a leader, and a restart brings none.
        "livenessProbe": _probe(spec.liveness_probe, admin | {"path": "/metrics"}),
        "readinessProbe": _probe(spec.readiness_probe, admin | {"path": "/health"}),
        "securityContext": _given_or(spec.container_security_context, _container_security(spec)),
    }
    return {
        "containers": [container],
        "volumes": list(volumes.values()),
        "automountServiceAccountToken": False,
        # A Service named `rivven-...` would add variables that begin with RIVVEN_.
        "enableServiceLinks": False,
        "serviceAccountName": spec.service_account,
        "imagePullSecrets": [{"name": secret} for secret in dict.fromkeys(spec.image_pull_secrets)] or None,
        "securityContext": _given_or(spec.security_context, _POD_SECURITY),
        "affinity": spec.affinity,
        "nodeSelector": spec.node_selector,
        "tolerations": spec.tolerations,
    }


def _given_or(given: Obj | None, default: Obj) -> Obj:
    return default if given is None else given


def _container_security(spec: ClusterSpec) -> Obj:
    """A container's settings beat its Pod's, so a default gives way to what the spec says of the Pod."""
    return {
        key: value for key, value in _CONTAINER_SECURITY.items() if key not in (spec.security_context or ())
    }


def _probe(probe: Probe, request: Obj) -> Obj | None:
    settings: Obj = msgspec.to_builtins(probe)
    return settings | {"httpGet": request} if settings.pop("enabled") else None


def _environment(name: str, spec: ClusterSpec, seed_ip: str) -> list[Obj]:
    config, tls = spec.config, spec.tls
    values: dict[str, str | int | Obj] = {
        "RIVVEN_BIND": f"0.0.0.0:{BROKER_PORT}",
        "RIVVEN_DATA_DIR": _DATA,
        "RIVVEN_CLUSTER_NAME": name,
        "RIVVEN_NODE_ID": {"fieldRef": {"fieldPath": "metadata.name"}},
        "RIVVEN_DEFAULT_PARTITIONS": config.default_partitions,
        "RIVVEN_REPLICATION_FACTOR": config.default_replication_factor,
        "RIVVEN_MIN_ISR": max(config.default_replication_factor - 1, 1),
        "RIVVEN_MAX_SEGMENT_SIZE": config.log_segment_bytes,
        "RIVVEN_MAX_REQUEST_SIZE": config.max_message_bytes,
        "RIVVEN_RAFT_HEARTBEAT_MS": config.raft_heartbeat_interval_ms,
        "RIVVEN_RAFT_ELECTION_MIN_MS": config.raft_election_timeout_ms,
        "RIVVEN_RAFT_ELECTION_MAX_MS": 2 * config.raft_election_timeout_ms,
        "RIVVEN_METRICS": spec.metrics.enabled,
        "RIVVEN_TLS_ENABLED": tls.enabled,
    }
    if tls.enabled:
        values["RIVVEN_TLS_CERT"], values["RIVVEN_TLS_KEY"] = f"{_CERTS}/tls.crt", f"{_CERTS}/tls.key"
        values["RIVVEN_TLS_VERIFY_CLIENT"] = tls.mtls_enabled
        if tls.ca_secret_name:
            values["RIVVEN_TLS_CA"] = f"{_CA}/ca.crt"
    if seed_ip:
        address = f"[{{}}]:{RAFT_PORT}" if ":" in seed_ip else f"{{}}:{RAFT_PORT}"
        values |= {
            "POD_IP": {"fieldRef": {"fieldPath": "status.podIP"}},
            "RIVVEN_MODE": "cluster",
            "RIVVEN_ADVERTISE_ADDR": address.format("$(POD_IP)"),
            "RIVVEN_CLUSTER_AUTH_TOKEN": {
                "secretKeyRef": {"name": child_name(name, "cluster"), "key": TOKEN_KEY}
            },
            "RIVVEN_SEEDS": address.format(seed_ip),
        }
    # An apply may name a variable only once. POD_IP keeps its place, ahead of the variable that refers to it.
    theirs = {variable["name"]: variable for variable in spec.env}
    ours = {
        key: _variable(key, value) for key, value in values.items() if key not in theirs or key == "POD_IP"
    }
    return list((ours | theirs).values())


def _variable(name: str, value: str | int | Obj) -> Obj:
    if isinstance(value, dict):
        return {"name": name, "valueFrom": value}
    return {"name": name, "value": str(value).lower() if isinstance(value, bool) else str(value)}
