"""Starts and stops the servers of the embedded control plane."""

import contextlib
import http.client
import os
import socket
import ssl
import subprocess
import time
import uuid
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Self

from fleet.errors import UserError
from fleet.kube.config import Cluster
from fleet.local import flags
from fleet.local.binaries import locate
from fleet.local.folder import CONTROLLER_MANAGER_USER, Folder, locked
from fleet.local.pki import write_private
from fleet.local.ports import free_ports
from fleet.logs import last_line
from fleet.processes.reaper import ProcessReaper

_ETCD, _APISERVER, _CONTROLLER_MANAGER = "etcd", "kube-apiserver", "kube-controller-manager"
_ADMINISTRATORS = ("system:masters",)
_START_TIMEOUT = 180


class ServerExited(UserError):
    def __init__(self, name: str, status: int, log: Path) -> None:
        how = f"exited with status {status} ({last_line(log)})"
        if status < 0:
            how = f"was killed by signal {-status}"
        super().__init__(f"{name} {how}: see {log}")
        self.port_taken = b"address already in use" in log.read_bytes()


class ControlPlane:
    """A Kubernetes control plane without nodes, running for the length of a `with` block.

    Its state stays in `directory`. Its servers end with this process, even if that is killed.
    """

    def __init__(
        self,
        directory: Path,
        *,
        binaries: Path | None = None,
        controller_manager: bool = True,
        audit: bool = False,
        kubeconfig: str = "kubeconfig",
        beside: "ControlPlane | None" = None,
    ) -> None:
        """`beside` is one that runs by then. This one keeps its data in that one's etcd, under `prefix`."""
        self.prefix = f"/clusters/{directory.name}"
        self._beside = beside
        self.directory = directory.absolute()
        self.kubeconfig = self.directory / kubeconfig
        self.cluster = Cluster(kubeconfig=str(self.kubeconfig))
        self.audit_log = self.directory / "logs" / "audit.jsonl"
        self._binaries = locate(binaries)
        self._controller_manager = controller_manager
        self._audit = audit
        self._servers: dict[str, subprocess.Popen[bytes]] = {}

    def tool(self, name: str) -> Path:
        return self._binaries / name

    @property
    def kubectl(self) -> Path:
        return self.tool("kubectl")

    @property
    def apiserver_pid(self) -> int:
        return self._servers[_APISERVER].pid

    @property
    def pids(self) -> list[int]:
        return [server.pid for server in self._servers.values()]

    def __enter__(self) -> Self:
        with contextlib.ExitStack() as stack:
            try:
                lock = stack.enter_context(locked(self.directory))
                self._folder = Folder(self.directory)
            except OSError as error:
                raise UserError(
                    f"cannot keep state in {self.directory} ({error.strerror}): choose another --dir"
                ) from error
            self._reaper = stack.enter_context(ProcessReaper(lock=lock))
            stack.callback(self._stop)
            self._start()
            self._cleanup = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def kubeconfig_for(self, user: str, groups: Sequence[str] = ()) -> Path:
        """A kubeconfig for someone who has only the rights that RBAC objects give them."""
        path = self._folder.pki / f"{uuid.uuid4().hex}.kubeconfig"
        return self._folder.write_kubeconfig(path, self.port, user, groups)

    def check(self) -> None:
        """Raise ServerExited if a server has ended by itself."""
        for name, server in self._servers.items():
            if (status := server.poll()) is not None:
                raise ServerExited(name, status, self._log(name))

    def stop_apiserver(self) -> None:
        # It has no state to save, and asked politely it waits up to a minute for open watches.
        self._kill(_APISERVER)

    def start_apiserver(self) -> None:
        """Start it on the port that it had, and wait until it serves."""
        audit_log = self.audit_log if self._audit else None
        host = self._beside or self
        storage = flags.Storage(host._folder, host._etcd_port)
        storage = storage._replace(prefix=self.prefix) if self._beside else storage
        self._spawn(_APISERVER, flags.apiserver(self._folder, self.port, storage, audit_log))
        tls = ssl.create_default_context(cafile=self._folder.authority.file)
        identity = b"".join(self._folder.authority.issue("system:apiserver", _ADMINISTRATORS))
        tls.load_cert_chain(write_private(self._folder.pki / "probe.pem", identity))
        for path in ("/readyz", "/api/v1/namespaces/default"):
            self._await(_APISERVER, partial(_serves, self.port, tls, path))

    def _start(self) -> None:
        for attempts_left in reversed(range(5)):
            self.port, self._etcd_port, peer_port = free_ports(3, preferred=self._folder.last_port())
            try:
                if not self._beside:
                    self._spawn(_ETCD, flags.etcd(self._folder, self._etcd_port, peer_port))
                    self._await(_ETCD, partial(_listens, self._etcd_port))
                self.start_apiserver()
                break
            except ServerExited as error:
                if not (error.port_taken and attempts_left):
                    raise
                self._stop()
        self._folder.keep_port(self.port)
        self._folder.write_kubeconfig(self.kubeconfig, self.port, "admin", _ADMINISTRATORS)
        if self._controller_manager:
            path = self._folder.pki / "controller-manager.kubeconfig"
            self._folder.write_kubeconfig(path, self.port, CONTROLLER_MANAGER_USER, _ADMINISTRATORS)
            self._spawn(_CONTROLLER_MANAGER, flags.controller_manager(self._folder, path))

    def _stop(self) -> None:
        self._kill(_CONTROLLER_MANAGER)
        self._kill(_APISERVER)
        if etcd := self._servers.get(_ETCD):
            etcd.terminate()
            with contextlib.suppress(subprocess.TimeoutExpired):
                etcd.wait(3)
        self._kill(_ETCD)

    def _spawn(self, name: str, arguments: list[str]) -> None:
        # The user's ETCD_* settings and proxies are not meant for these servers. Tests set the last two.
        passed = ("PATH", "TMPDIR", "GOGC", "ETCD_UNSAFE_NO_FSYNC")
        env = {key: os.environ[key] for key in passed if key in os.environ}
        env["ETCD_UNSUPPORTED_ARCH"] = "arm64"
        try:
            self._servers[name] = self._reaper.spawn([str(self.tool(name)), *arguments], self._log(name), env)
        except OSError as error:
            raise UserError(
                f"cannot run {self.tool(name)} ({error.strerror}): name another folder with --binaries"
            ) from error

    def _kill(self, name: str) -> None:
        if server := self._servers.pop(name, None):
            self._reaper.kill(server.pid)
            server.wait()

    def _log(self, name: str) -> Path:
        return self._folder.logs / f"{name}.log"

    def _await(self, name: str, condition: Callable[[], bool]) -> None:
        deadline = time.monotonic() + _START_TIMEOUT
        while not condition():
            self.check()
            if time.monotonic() > deadline:
                raise UserError(f"{name} was not ready after {_START_TIMEOUT} s: see {self._log(name)}")
            time.sleep(0.1)


def _listens(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def _serves(port: int, tls: ssl.SSLContext, path: str) -> bool:
    connection = http.client.HTTPSConnection("127.0.0.1", port, context=tls, timeout=5)
    try:
        connection.request("GET", path)
        return connection.getresponse().status == 200
    except (OSError, http.client.HTTPException):
        return False
    finally:
        connection.close()
