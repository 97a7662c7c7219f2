"""How each server of the control plane is configured."""

from pathlib import Path
from typing import NamedTuple

from fleet.local.folder import Folder


class Storage(NamedTuple):
    """An API server's place in an etcd."""

    folder: Folder
    """That of the control plane which runs the etcd."""
    port: int
    prefix: str = "/registry"


def etcd(folder: Folder, port: int, peer_port: int) -> list[str]:
    url, peer_url = f"https://127.0.0.1:{port}", f"https://127.0.0.1:{peer_port}"
    flags = [
        f"--data-dir={folder.data}",
        f"--listen-client-urls={url}",
        f"--advertise-client-urls={url}",
        f"--listen-peer-urls={peer_url}",
        f"--initial-advertise-peer-urls={peer_url}",
        f"--initial-cluster=default={peer_url}",
        "--logger=zap",
        "--log-level=warn",
        "--quota-backend-bytes=8589934592",
        # etcd holds every write since its last snapshot in memory; the default is 100,000 of them.
        "--snapshot-count=10000",
    ]
    for side in ("--", "--peer-"):
        flags += [
            f"{side}cert-file={folder.etcd_identity}",
            f"{side}key-file={folder.etcd_identity}",
            f"{side}trusted-ca-file={folder.etcd_authority.file}",
            f"{side}client-cert-auth",
        ]
    return flags


def apiserver(folder: Folder, port: int, storage: Storage, audit_log: Path | None) -> list[str]:
    flags = [
        "--bind-address=127.0.0.1",
        "--advertise-address=127.0.0.1",
        f"--secure-port={port}",
        "--endpoint-reconciler-type=none",
        f"--tls-cert-file={folder.apiserver_identity}",
        f"--tls-private-key-file={folder.apiserver_identity}",
        f"--client-ca-file={folder.authority.file}",
        "--anonymous-auth=false",
        "--authorization-mode=RBAC",
        f"--etcd-servers=https://127.0.0.1:{storage.port}",
        f"--etcd-prefix={storage.prefix}",
        f"--etcd-cafile={storage.folder.etcd_authority.file}",
        f"--etcd-certfile={storage.folder.etcd_identity}",
        f"--etcd-keyfile={storage.folder.etcd_identity}",
        "--service-account-issuer=https://kubernetes.default.svc",
        f"--service-account-key-file={folder.service_account_key}",
        f"--service-account-signing-key-file={folder.service_account_key}",
        "--service-cluster-ip-range=10.96.0.0/16",
        "--allow-privileged",
    ]
    if audit_log:
        flags += [
            f"--audit-policy-file={folder.audit_policy}",
            f"--audit-log-path={audit_log}",
            "--audit-log-maxsize=10000",
        ]
    return flags


def controller_manager(folder: Folder, kubeconfig: Path) -> list[str]:
    return [
        f"--kubeconfig={kubeconfig}",
        "--secure-port=0",
        "--leader-elect=false",
        # At the default of 20 a second, collecting a fleet's garbage takes minutes.
        "--kube-api-qps=1000",
        "--kube-api-burst=2000",
        f"--root-ca-file={folder.authority.file}",
        f"--service-account-private-key-file={folder.service_account_key}",
        # The default is a system folder, which it would try to create.
        f"--flex-volume-plugin-dir={folder.logs / 'volume-plugins'}",
    ]
