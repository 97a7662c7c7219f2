"""Which cluster to talk to, and what its kubeconfig or the Pod's service account says about it."""

import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import msgspec

from fleet.errors import UserError
from fleet.kube.documents import MAX_BYTES, parse_documents
from fleet.kube.errors import one_line

SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")


@dataclass(frozen=True)
class Cluster:
    """A choice of cluster. What is not given is found as kubectl finds it, and then in the Pod."""

    kubeconfig: str | None = None
    """A file, or several joined as in `KUBECONFIG`. Empty means that there is none."""
    context: str | None = None
    home: str | None = None
    """The `HOME` that credential plugins run with."""
    profile: "Profile | None" = None
    """One that comes from no file, in place of a kubeconfig."""

    def resolved(self) -> "Cluster":
        """The same choice, for a process with another environment or working directory."""
        home = self.home or os.path.expanduser("~")  # noqa: PTH111 (Path.home raises for a user without one)
        kubeconfig = self.kubeconfig
        if kubeconfig is None:
            default = Path(home, ".kube", "config")
            kubeconfig = os.environ.get("KUBECONFIG") or (str(default) if os.access(default, os.F_OK) else "")
        paths = [home + path[1:] if path.startswith("~/") else path for path in _split(kubeconfig)]
        return replace(
            self, kubeconfig=os.pathsep.join(str(Path(path).absolute()) for path in paths), home=home
        )


class _Section(msgspec.Struct, frozen=True, rename="kebab"):
    def __repr__(self) -> str:
        return f"{type(self).__name__}(...)"  # Entries hold credentials.


class NamedValue(_Section, frozen=True):
    name: str
    value: str = ""
    extension: Any = None


class Server(_Section, frozen=True):
    server: str = ""
    certificate_authority: str = ""
    certificate_authority_data: str = ""
    insecure_skip_tls_verify: bool = False
    tls_server_name: str = ""
    proxy_url: str = ""
    extensions: tuple[NamedValue, ...] = ()


class Plugin(_Section, frozen=True, rename="camel"):
    command: str
    api_version: str
    args: tuple[str, ...] = ()
    env: tuple[NamedValue, ...] = ()
    install_hint: str = ""
    provide_cluster_info: bool = False
    interactive_mode: str = "IfAvailable"


class AuthProvider(_Section, frozen=True):
    name: str
    config: dict[str, str] = {}


class User(_Section, frozen=True):
    client_certificate: str = ""
    client_certificate_data: str = ""
    client_key: str = ""
    client_key_data: str = ""
    token: str = ""
    token_file: str = msgspec.field(default="", name="tokenFile")
    username: str = ""
    password: str = ""
    exec: Plugin | None = None
    auth_provider: AuthProvider | None = None
    as_user: str = msgspec.field(default="", name="as")
    as_uid: str = ""
    as_groups: tuple[str, ...] = ()
    as_user_extra: dict[str, tuple[str, ...]] = {}


class _ContextEntry(_Section, frozen=True):
    cluster: str = ""
    user: str = ""
    namespace: str = ""


class _NamedEntry(_Section, frozen=True):
    name: str
    cluster: Server = Server()
    user: User = User()
    context: _ContextEntry = _ContextEntry()


class _File(_Section, frozen=True):
    clusters: tuple[_NamedEntry, ...] = ()
    users: tuple[_NamedEntry, ...] = ()
    contexts: tuple[_NamedEntry, ...] = ()
    current_context: str = ""


@dataclass(frozen=True)
class Profile:
    """A server and a user. Their relative paths start from the folder of the file that defines each."""

    context: str | None
    url: str
    server: Server
    server_file: Path
    user: User
    user_file: Path
    namespace: str = "default"
    alias: str = ""
    """What messages call the server, if its URL is not to be shown."""


def load_profile(cluster: Cluster) -> Profile:
    """Reads the chosen context. With several files the first to define a name wins, as in kubectl."""
    if cluster.profile:
        return cluster.profile
    paths = [Path(path) for path in _split(cluster.resolved().kubeconfig or "")]
    if not paths:
        return _in_cluster(cluster)
    files = {path: _read(path) for path in [path for path in paths if os.access(path, os.F_OK)] or paths}
    return _chosen(files, cluster.context, one_line("kubeconfig " + ", ".join(map(str, files))))


def parse_profile(data: bytes) -> Profile:
    """The current context of a kubeconfig that is no file, or its only one. Errors may quote its names."""
    file = _parse(data, "the kubeconfig")
    only = file.contexts[0].name if len(file.contexts) == 1 else None
    return _chosen({Path(): file}, file.current_context or only, "the kubeconfig")


def _chosen(files: dict[Path, _File], context_name: str | None, source: str) -> Profile:
    def entry(section: str, name: str) -> tuple[_NamedEntry, Path]:
        items = [(item, path) for path, file in files.items() for item in getattr(file, section + "s")]
        for item, path in items:
            if item.name == name:
                return item, path
        known = one_line(", ".join(item.name for item, _ in items[:10])) or "none"
        raise UserError(f"{source} has no {section} {name!r}; it has: {known}")

    name = context_name or next((file.current_context for file in files.values() if file.current_context), "")
    if not name:
        raise UserError(f"{source} has no current-context; choose one with --context")
    context = entry("context", name)[0].context
    server, server_file = entry("cluster", context.cluster)
    user, user_file = entry("user", context.user) if context.user else (_NamedEntry(""), server_file)
    url = server_url(server.cluster.server, f"{source}: cluster {context.cluster!r}")
    return Profile(
        name, url, server.cluster, server_file, user.user, user_file, context.namespace or "default"
    )


def _split(paths: str) -> list[str]:
    return [path for path in str(paths).split(os.pathsep) if path]


def _read(path: Path) -> _File:
    source = one_line(f"kubeconfig {path}")
    try:
        with path.open("rb") as stream:
            return _parse(stream.read(MAX_BYTES + 1), source)
    except OSError as error:
        raise UserError(f"cannot read {source}: {error.strerror}; check --kubeconfig or KUBECONFIG") from None


def _parse(data: bytes, source: str) -> _File:
    try:
        documents = parse_documents(data, source)
        return msgspec.convert(_without_nulls(documents[0]), _File) if documents else _File()
    except msgspec.ValidationError as error:
        raise UserError(f"{source} is not valid: {one_line(str(error))}") from None


def _without_nulls(value: Any) -> Any:
    """kubectl writes `null` for what is not set."""
    if isinstance(value, dict):
        return {key: _without_nulls(item) for key, item in value.items() if item is not None}
    if isinstance(value, list):
        return [_without_nulls(item) for item in value if item is not None]
    return value


def server_url(server: str, source: str) -> str:
    server = server.strip()
    try:
        url = urlsplit(server if "://" in server else f"https://{server}")
        host = (url.hostname or "").encode("idna")
        usable = url.scheme in ("http", "https") and host and url.port != 0 and "@" not in url.netloc
    except ValueError:
        usable = False
    if not usable or not server.isprintable() or " " in server:
        raise UserError(f"{source} needs a server of the form https://HOST:PORT")
    return f"{url.scheme}://{url.netloc}{url.path.rstrip('/')}"


def _in_cluster(cluster: Cluster) -> Profile:
    host, port = os.environ.get("KUBERNETES_SERVICE_HOST"), os.environ.get("KUBERNETES_SERVICE_PORT", "443")
    if not host or cluster.context:
        raise UserError(
            "found no kubeconfig: pass --kubeconfig, set KUBECONFIG, or start a cluster with `fleet dev`"
        )
    token = SERVICE_ACCOUNT / "token"
    if not os.access(token, os.F_OK):
        raise UserError(f"this Pod has no service account token at {token}; set automountServiceAccountToken")
    url = server_url(f"[{host}]:{port}" if ":" in host else f"{host}:{port}", "KUBERNETES_SERVICE_HOST")
    return Profile(
        None, url, Server(url, certificate_authority="ca.crt"), token, User(token_file="token"), token
    )
