"""A control plane's folder: its lock, its credentials and its state."""

import fcntl
import json
import time
from base64 import b64encode
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from fleet.errors import UserError
from fleet.local.pki import LOOPBACK, Authority, kept_key, write_private

CONTROLLER_MANAGER_USER = "system:kube-controller-manager"

_AUDIT_POLICY = {
    "apiVersion": "audit.k8s.io/v1",
    "kind": "Policy",
    "omitStages": ["RequestReceived"],
    "rules": [
        {"level": "None", "users": ["system:apiserver", CONTROLLER_MANAGER_USER]},
        {"level": "Metadata"},
    ],
}


@contextmanager
def locked(path: Path) -> Iterator[int]:
    """Make the folder if need be and hold it. Yields the lock's descriptor."""
    path.mkdir(mode=0o700, parents=True, exist_ok=True)
    with (path / "lock").open("w") as lock:
        # The servers of a predecessor that was just killed take a moment to follow it.
        deadline = time.monotonic() + 2
        while True:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            except BlockingIOError:
                if time.monotonic() > deadline:
                    raise UserError(
                        f"{path} is in use by another control plane: stop that one, or choose another --dir"
                    ) from None
                time.sleep(0.05)
        yield lock.fileno()


class Folder:
    """Writes what the servers read. The caller holds the lock."""

    def __init__(self, path: Path) -> None:
        self.pki, self.data, self.logs = path / "pki", path / "etcd", path / "logs"
        for private in (self.pki, self.data, self.logs):
            private.mkdir(mode=0o700, exist_ok=True)
            private.chmod(0o700)
        self._port = path / "port"
        # etcd admits whatever its authority signed, so that is not the one that signs for users.
        self.authority = Authority(self.pki, "ca")
        self.etcd_authority = Authority(self.pki, "etcd-ca")
        self.apiserver_identity = self._identity(self.authority, "apiserver")
        self.etcd_identity = self._identity(self.etcd_authority, "etcd")
        self.service_account_key = self.pki / "service-accounts.key"
        kept_key(self.service_account_key)
        self.audit_policy = write_private(self.logs / "audit-policy.json", json.dumps(_AUDIT_POLICY).encode())

    def _identity(self, authority: Authority, name: str) -> Path:
        return write_private(self.pki / f"{name}.pem", b"".join(authority.issue(name, hosts=LOOPBACK)))

    def last_port(self) -> int | None:
        """The API server's port of last time. Using it again keeps copies of the kubeconfig working."""
        try:
            port = int(self._port.read_text())
        except (FileNotFoundError, ValueError):
            return None
        return port if 1024 <= port <= 65535 else None

    def keep_port(self, port: int) -> None:
        self._port.write_text(f"{port}\n")

    def write_kubeconfig(self, path: Path, port: int, user: str, groups: Sequence[str]) -> Path:
        certificate, key = self.authority.issue(user, groups)
        cluster = {
            "server": f"https://127.0.0.1:{port}",
            "certificate-authority-data": b64encode(self.authority.certificate).decode(),
        }
        credentials = {
            "client-certificate-data": b64encode(certificate).decode(),
            "client-key-data": b64encode(key).decode(),
        }
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "fleet", "cluster": cluster}],
            "users": [{"name": user, "user": credentials}],
            "contexts": [{"name": "fleet", "context": {"cluster": "fleet", "user": user}}],
            "current-context": "fleet",
        }
        return write_private(path, json.dumps(config, indent=2).encode())
