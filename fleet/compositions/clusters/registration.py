"""What `fleet cluster add` makes: an account on the target, and a Secret and a TargetCluster on the hub."""

import asyncio
import base64
from collections.abc import Mapping
from contextlib import suppress
from typing import Final

import orjson

from fleet.compositions.clusters.api import TARGET_CLUSTER
from fleet.errors import UserError
from fleet.kube.client import Client
from fleet.kube.config import Profile
from fleet.kube.credentials import authority_of
from fleet.kube.errors import NotFound
from fleet.kube.kinds import NAMESPACE, SECRET, Kind, Obj

MADE_FOR: Final = "fleet.reconciler/credentials-of"
"""A label on a Secret that was made with its TargetCluster, and goes with it."""

_ACCOUNT: Final = Kind("", "v1", "ServiceAccount", "serviceaccounts")
_BINDING: Final = Kind(
    "rbac.authorization.k8s.io", "v1", "ClusterRoleBinding", "clusterrolebindings", namespaced=False
)
_HOME: Final = "kube-system"
_TOKEN_SECONDS: Final = 30


def secret_name(cluster: str) -> str:
    return f"cluster-{cluster}"


def registration(
    name: str, namespace: str, kubeconfig: bytes, labels: Mapping[str, str], spec: Obj
) -> list[Obj]:
    """The Secret, and the TargetCluster that names it."""
    place = {"namespace": namespace, "name": secret_name(name)}
    return [
        _object(SECRET, place | {"labels": {MADE_FOR: name}}, data={"value": _encoded(kubeconfig)}),
        _object(TARGET_CLUSTER, {"name": name, "labels": dict(labels)}, spec=spec | {"secret": place}),
    ]


async def account_name(hub: Client, cluster: str) -> str:
    """It differs from hub to hub, so that one cannot revoke another's."""
    uid = (await hub.get(NAMESPACE, "", _HOME, metadata_only=True))["metadata"]["uid"]
    return f"fleet-{cluster}-{uid[:8]}"


async def grant(target: Client, account: str, role: str) -> str:
    """Makes the account, and returns its token. Kubernetes removes both with the binding."""
    subject = {"kind": _ACCOUNT.kind, "namespace": _HOME, "name": account}
    reference = {"apiGroup": _BINDING.group, "kind": "ClusterRole", "name": role}
    binding = _object(_BINDING, {"name": account}, roleRef=reference, subjects=[subject])
    uid = (await target.apply(_BINDING, binding))["metadata"]["uid"]
    owner = {"apiVersion": _BINDING.api_version, "kind": _BINDING.kind, "name": account, "uid": uid}
    metadata: Obj = {"namespace": _HOME, "name": account, "ownerReferences": [owner]}
    await target.apply(_ACCOUNT, _object(_ACCOUNT, metadata))
    metadata |= {"annotations": {"kubernetes.io/service-account.name": account}}
    await target.apply(SECRET, _object(SECRET, metadata, type="kubernetes.io/service-account-token"))
    for _ in range(5 * _TOKEN_SECONDS):
        if token := (await target.get(SECRET, _HOME, account)).get("data", {}).get("token"):
            return base64.b64decode(token).decode()
        await asyncio.sleep(0.2)
    raise UserError(
        f"{target.server} issued no token in {_TOKEN_SECONDS} s; is its controller manager running?"
    )


async def revoke(target: Client, account: str) -> None:
    with suppress(NotFound):
        await target.delete(_BINDING, "", account)


def kubeconfig_for(profile: Profile, url: str, token: str) -> bytes:
    """With the server of `profile`, inline, and none of its user."""
    server = {
        "server": url,
        "certificate-authority-data": _encoded(authority_of(profile).encode()),
        "tls-server-name": profile.server.tls_server_name,
        "proxy-url": profile.server.proxy_url,
    }
    config = {
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "target", "cluster": {key: value for key, value in server.items() if value}}],
        "users": [{"name": "fleet", "user": {"token": token}}],
        "contexts": [{"name": "target", "context": {"cluster": "target", "user": "fleet"}}],
        "current-context": "target",
    }
    return orjson.dumps(config)


def _object(kind: Kind, metadata: Mapping[str, object], **fields: object) -> Obj:
    return {"apiVersion": kind.api_version, "kind": kind.kind, "metadata": metadata, **fields}


def _encoded(data: bytes) -> str:
    return base64.b64encode(data).decode()
