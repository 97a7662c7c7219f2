"""From a kubeconfig's entries to what a request needs: a TLS context and headers."""

import asyncio
import base64
import logging
import math
import os
import ssl
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from urllib.parse import quote

from fleet.errors import UserError
from fleet.kube.config import Cluster, Profile, User, load_profile
from fleet.kube.credential_plugins import IssuedCredential, run_plugin
from fleet.kube.documents import decode_text
from fleet.kube.errors import Unauthorized, one_line
from fleet.kube.oidc import id_token

log = logging.getLogger(__name__)

REREAD_FILES = 60.0
"""Seconds after which tokens and certificates in files of their own are read again, as they may rotate."""
_RENEW_EARLY = 30.0
_RENEW_PAUSE = 1.0


@dataclass(frozen=True)
class Credential:
    headers: tuple[tuple[str, str], ...] = field(default=(), repr=False)
    tls: ssl.SSLContext | None = None
    material: tuple[str, str, bool] = field(default=("", "", False), repr=False)
    """What `tls` was made from. Connections are pooled by context, so it is replaced only if this changes."""
    renew_at: float = math.inf


class Credentials:
    """The present credential of one client, renewed before it expires and when the server refuses it."""

    def __init__(self, cluster: Cluster, profile: Profile, credential: Credential) -> None:
        # A later `kubectl config use-context` must not change who this client is.
        self._cluster = replace(cluster, context=profile.context)
        self.profile = profile
        self.current = credential
        self._renewal: asyncio.Task[str] | None = None
        self._renewed = -math.inf

    @classmethod
    async def load(cls, cluster: Cluster) -> "Credentials":
        cluster = cluster.resolved()
        profile = await asyncio.to_thread(load_profile, cluster)
        return cls(cluster, profile, await _credential(profile, cluster, Credential()))

    def get(self) -> Credential:
        """Never waits: a slow plugin must not hold up requests while the old credential still works."""
        if time.time() >= self.current.renew_at and time.monotonic() >= self._renewed + _RENEW_PAUSE:
            self._start_renewal()
        return self.current

    async def replace(self, refused: Credential) -> bool:
        """Whether there is now another credential to try. Concurrent callers share one renewal."""
        if self.current is refused and (problem := await asyncio.shield(self._start_renewal())):
            raise Unauthorized(401, "Unauthorized", f"cannot renew the credentials: {problem}")
        return (self.current.headers, self.current.material) != (refused.headers, refused.material)

    async def close(self) -> None:
        if self._renewal:
            self._renewal.cancel()
            await asyncio.wait([self._renewal])

    def _start_renewal(self) -> asyncio.Task[str]:
        if self._renewal is None or self._renewal.done():
            self._renewal = asyncio.create_task(self._renew())
        return self._renewal

    async def _renew(self) -> str:
        """Returns what went wrong, if anything."""
        await asyncio.sleep(max(0.0, self._renewed + _RENEW_PAUSE - time.monotonic()))
        try:
            profile = await asyncio.to_thread(load_profile, self._cluster)
            if profile.url != self.profile.url:
                raise UserError(f"the kubeconfig now names another server, {profile.url}; restart to use it")
            self.current = await _credential(profile, self._cluster, self.current)
        except UserError as error:
            log.warning("cannot renew the credentials: %s", error)
            self.current = replace(self.current, renew_at=time.time() + _RENEW_EARLY / 3)
            return str(error)
        finally:
            self._renewed = time.monotonic()
        return ""


async def _credential(profile: Profile, cluster: Cluster, previous: Credential) -> Credential:
    server, user = profile.server, profile.user
    if profile.url.startswith("http://"):
        return Credential(_impersonation(user))  # As with kubectl, no secret travels in the clear.
    authority = authority_of(profile)
    issued = await _issue(profile, cluster, authority)
    headers = _authorization(issued.token.strip(), user) + _impersonation(user)
    if not all(value.isprintable() for _, value in headers):
        raise UserError("the token or user name of the kubeconfig holds a line break or a control character")
    identity = f"{issued.certificate}\n{issued.key}".strip()
    material = (authority, identity, server.insecure_skip_tls_verify)
    tls = previous.tls if previous.tls and material == previous.material else _tls(*material)
    left = issued.expires - time.time()
    return Credential(headers, tls, material, issued.expires - min(_RENEW_EARLY, max(left, 0) / 2))


async def _issue(profile: Profile, cluster: Cluster, authority: str) -> IssuedCredential:
    user, file = profile.user, profile.user_file
    certificate = _pem(user.client_certificate_data, user.client_certificate, file, "client-certificate")
    key = _pem(user.client_key_data, user.client_key, file, "client-key")
    token = _text(file.parent / user.token_file, "tokenFile") if user.token_file else user.token
    if user.exec and not (token or certificate):
        return await run_plugin(user.exec, profile, authority, cluster.home)
    if user.auth_provider and not token:
        return IssuedCredential(await asyncio.to_thread(id_token, user.auth_provider, file), certificate, key)
    rotates = user.token_file or user.client_certificate
    return IssuedCredential(token, certificate, key, time.time() + REREAD_FILES if rotates else math.inf)


def authority_of(profile: Profile) -> str:
    """As PEM. Empty if the system's authorities vouch for the server."""
    server = profile.server
    data, path = server.certificate_authority_data, server.certificate_authority
    return _pem(data, path, profile.server_file, "certificate-authority")


def _authorization(token: str, user: User) -> tuple[tuple[str, str], ...]:
    if token:
        return (("Authorization", f"Bearer {token}"),)
    if user.username:
        return (
            (
                "Authorization",
                "Basic " + base64.b64encode(f"{user.username}:{user.password}".encode()).decode(),
            ),
        )
    return ()


def _impersonation(user: User) -> tuple[tuple[str, str], ...]:
    headers = [("User", user.as_user), ("Uid", user.as_uid), *(("Group", group) for group in user.as_groups)]
    for key, values in user.as_user_extra.items():
        headers += [(f"Extra-{quote(key, safe='')}", value) for value in values]
    return tuple((f"Impersonate-{name}", value) for name, value in headers if value)


def _pem(data: str, path: str, kubeconfig: Path, name: str) -> str:
    if not data:
        return _text(kubeconfig.parent / path, name) if path else ""
    try:
        return decode_text(base64.b64decode("".join(data.split()), validate=True))
    except ValueError:
        raise UserError(one_line(f"kubeconfig {kubeconfig}: {name}-data is not base64-encoded PEM")) from None


def _text(path: Path, name: str) -> str:
    try:
        return decode_text(path.read_bytes())
    except (OSError, ValueError) as error:
        reason = error.strerror if isinstance(error, OSError) else "not text"
        raise UserError(one_line(f"cannot read the kubeconfig's {name}, {path}: {reason}")) from None


def _tls(authority: str, identity: str, insecure: bool) -> ssl.SSLContext:
    if not (authority or identity or insecure):
        return _system_trust()
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    if insecure:
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
    elif authority:
        context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # Go trusts an intermediate that it is given.
        try:
            context.load_verify_locations(cadata=authority.encode("ascii", "ignore").decode())
        except (ssl.SSLError, ValueError):
            raise UserError("the kubeconfig's certificate-authority is not a PEM certificate") from None
    else:
        context.load_default_certs()
    if identity:
        try:
            with _private_file(identity.encode()) as path:
                context.load_cert_chain(path, password="")  # Without a password OpenSSL would prompt for one.
        except ssl.SSLError:
            raise UserError(
                "the kubeconfig's client certificate and key are not a matching, unencrypted PEM pair"
            ) from None
    return context


@cache
def _system_trust() -> ssl.SSLContext:
    """Shared, since the system's authorities take most of a megabyte."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.load_default_certs()
    return context


@contextmanager
def _private_file(content: bytes) -> Iterator[str]:
    """`ssl` takes keys only from a path. Where the system allows it, that path leads to memory."""
    if hasattr(os, "memfd_create") and Path("/proc/self/fd").is_dir():
        with os.fdopen(os.memfd_create("identity"), "wb", buffering=0) as memory:
            memory.write(content)
            yield f"/proc/self/fd/{memory.fileno()}"
    else:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "identity.pem")
            path.write_bytes(content)
            yield str(path)
