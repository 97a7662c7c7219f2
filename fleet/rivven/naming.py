"""The names and labels of what belongs to a cluster."""

import re

MANAGER = "rivven-operator"
VERSION_LABEL = "app.kubernetes.io/version"


def child_name(cluster: str, suffix: str = "") -> str:
    return f"rivven-{cluster}-{suffix}" if suffix else f"rivven-{cluster}"


def broker_host(cluster: str, namespace: str, ordinal: int) -> str:
    """Without the cluster's domain, which a Pod's resolver adds."""
    return f"{child_name(cluster, str(ordinal))}.{child_name(cluster, 'headless')}.{namespace}.svc"


def selector(cluster: str) -> dict[str, str]:
    return {"app.kubernetes.io/name": "rivven", "app.kubernetes.io/instance": cluster}


def labels(cluster: str, version: str) -> dict[str, str]:
    return selector(cluster) | {
        "app.kubernetes.io/component": "broker",
        "app.kubernetes.io/managed-by": MANAGER,
        VERSION_LABEL: version,
    }


def is_claim_of(cluster: str, claim: str) -> bool:
    return re.fullmatch(f"data-{re.escape(child_name(cluster))}-(0|[1-9][0-9]*)", claim) is not None
