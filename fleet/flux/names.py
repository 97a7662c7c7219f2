"""Cozystack's kinds, labels and names, and which tenant a HelmRelease belongs to."""

import re
from collections.abc import Mapping
from typing import Final

from fleet.kube.kinds import Kind

HELM_RELEASE: Final = Kind("helm.toolkit.fluxcd.io", "v2", "HelmRelease", "helmreleases")
DEPLOYMENT: Final = Kind("apps", "v1", "Deployment", "deployments")

KEY_LABEL: Final = "sharding.fluxcd.io/key"
"""On a HelmRelease: which helm-controller sees it."""
RECORD_LABEL: Final = "internal.cozystack.io/flux-shard"
"""On a tenant's namespace: the shard that its HelmReleases follow."""
KIND_LABEL: Final = "apps.cozystack.io/application.kind"
MANAGED_BY: Final = "app.kubernetes.io/managed-by"
MANAGER: Final = "flux-shard-operator"
"""Cozystack's own, so that either can take over from the other and leave no field behind."""

TENANT_PREFIX: Final = "tenant-"
SOURCE: Final = "flux"
CONTAINER: Final = "helm-controller"
LEGACY_DEPLOYMENT: Final = "flux-tenants"
LEGACY_KEY: Final = "tenants"

NO_SHARD: Final = -1
MAX_SHARDS: Final = 1024

_SHARD = re.compile(r"shard(0|[1-9][0-9]{0,3})")


def shard_key(index: int) -> str:
    return f"shard{index}"


def shard_index(key: str) -> int:
    match = _SHARD.fullmatch(key)
    return int(match[1]) if match else NO_SHARD


def deployment_name(index: int) -> str:
    return f"{CONTAINER}-{shard_key(index)}"


def deployment_index(name: str) -> int:
    start, _, key = name.rpartition("-")
    return shard_index(key) if start == CONTAINER else NO_SHARD


def tenant_of(namespace: str, name: str, labels: Mapping[str, str]) -> str:
    """Empty for a HelmRelease of no tenant. One that creates a tenant belongs to what it creates."""
    if not namespace.startswith(TENANT_PREFIX):
        return ""
    child = name.removeprefix(TENANT_PREFIX)
    if labels.get(KIND_LABEL) != "Tenant" or child in ("", name):
        return namespace
    return name if namespace == "tenant-root" else f"{namespace}-{child}"
