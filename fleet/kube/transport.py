"""One request on the wire: connections, the write gate, deadlines, and what may be sent again."""

import asyncio
import os
import random
import ssl
import time
from collections.abc import Awaitable, Callable, Mapping
from contextlib import AbstractAsyncContextManager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass
from urllib.request import getproxies_environment, proxy_bypass
from weakref import WeakKeyDictionary

import aiohttp
from aiohttp.connector import Connection
from yarl import URL

from fleet.errors import UserError
from fleet.kube.coalescing import Coalescer
from fleet.kube.credentials import Credential, Credentials
from fleet.kube.errors import KubeError, Throttled, Unauthorized, Unreachable, from_response, one_line

Gate = Callable[[], Awaitable[None]]
Observer = Callable[[str, str, int], None]

POOL = 64
"""Reads in flight at once, and writes. Watches and lists have connections of their own."""
CONNECT_TIMEOUT = 10.0
SERVER_TIMEOUT = 60.0
"""How long the API server works on a request that names no time-out."""
THROTTLE_PATIENCE = 60.0
FAILURES = (aiohttp.ClientError, OSError)


@dataclass(slots=True)
class Call:
    """A request, and how to treat it."""

    method: str
    target: str
    """The path and query, already encoded."""
    headers: Mapping[str, str]
    verb: str
    kind: str
    body: bytes | None = None
    write: bool = False
    repeatable: bool = True
    """Whether it may be sent again after an unknown outcome."""
    timeout: float | None = None
    """When the server was told to give up."""
    stream: bool = False
    user: str = ""
    """Whom to impersonate, in place of anyone whom the kubeconfig does."""
    check: Callable[[], None] | None = None
    """Is called after the gate, and may raise."""


@dataclass(slots=True)
class _Attempt:
    gate: Gate | None
    check: Callable[[], None] | None
    patience: float
    deadline: asyncio.Timeout | None = None
    sent: bool = False
    reused: bool = False
    refusal: Exception | None = None


_attempt: ContextVar[_Attempt] = ContextVar("attempt")


class _Connector(aiohttp.TCPConnector):
    """Steps in between getting a connection and writing to it, which aiohttp offers no cheap hook for."""

    def __init__(self) -> None:
        super().__init__(limit=0)
        self._eras: WeakKeyDictionary[object, int] = WeakKeyDictionary()
        self._era = 0

    def distrust_pool(self) -> None:
        """What killed one connection has probably killed the idle ones too, perhaps silently."""
        self._era += 1

    async def connect(  # type: ignore[no-untyped-def]
        self, req: aiohttp.ClientRequest, *args, **kwargs
    ) -> Connection:
        attempt = _attempt.get()
        if attempt.sent:
            # aiohttp repeats PUT and DELETE by itself, which would hide that the first may have landed.
            raise aiohttp.ServerDisconnectedError
        opened = 0
        while True:
            connection = await super().connect(req, *args, **kwargs)
            protocol = connection.protocol
            assert protocol is not None
            attempt.reused = protocol in self._eras
            if self._eras.setdefault(protocol, self._era) == self._era:
                if attempt.gate or attempt.check:
                    await self._pass_gate(attempt, connection)
                if protocol.is_connected():
                    break
            connection.close()
            opened += not attempt.reused
            if opened > 1:  # One may have been closed while the gate was shut.
                raise aiohttp.ServerDisconnectedError
        attempt.sent = True
        if attempt.deadline is not None:
            attempt.deadline.reschedule(asyncio.get_running_loop().time() + attempt.patience)
        return connection

    @staticmethod
    async def _pass_gate(attempt: _Attempt, connection: Connection) -> None:
        try:
            if attempt.gate:
                await attempt.gate()
            if attempt.check:
                attempt.check()
        except BaseException as error:
            connection.close()
            if isinstance(error, Exception):
                attempt.refusal = error  # aiohttp would wrap some kinds.
            raise


class Transport:
    """A pool of connections to one server."""

    def __init__(
        self, credentials: Credentials, gate: Gate | None, observe: Observer | None, qps: float, agent: str
    ) -> None:
        profile = credentials.profile
        self.server = profile.url
        self.namespace = profile.namespace
        self.agent = agent
        self.qps = qps
        self.grace = 2.0
        self.coalescer: Coalescer | None = None
        self._credentials = credentials
        self.gate = gate
        self.observe = observe
        self._base = str(URL(profile.url)).rstrip("/")
        self._server_name = profile.server.tls_server_name or None
        self._proxy = _proxy(URL(profile.url), profile.server.proxy_url)
        self._next_turn = 0.0
        # Apart, so that writes that wait at the gate cannot keep reads out.
        self._reads, self._writes = asyncio.Semaphore(POOL), asyncio.Semaphore(POOL)
        self._connector = _Connector()
        self._session = aiohttp.ClientSession(
            connector=self._connector,
            cookie_jar=aiohttp.DummyCookieJar(),
            # Compressing a list would spend the server's CPU, which is scarcer than the network.
            headers={"User-Agent": agent, "Accept-Encoding": "identity"},
        )

    async def close(self) -> None:
        await self._session.close()
        await self._credentials.close()

    async def send(self, call: Call) -> tuple[aiohttp.ClientResponse, bytes]:
        """A successful response and its body. For a stream, the caller reads and closes the response."""
        unknown = renewed = False
        patience = call.timeout if call.timeout and not call.stream else THROTTLE_PATIENCE
        give_up = time.monotonic() + patience
        while True:
            attempt = _Attempt(
                self.gate if call.write else None, call.check, (call.timeout or SERVER_TIMEOUT) + self.grace
            )
            credential = self._credentials.get()
            try:
                try:
                    return await self._try(call, attempt, credential)
                except KubeError as error:
                    if error is attempt.refusal:
                        raise
                    if isinstance(error, Throttled):
                        pause = max(error.retry_after or 1.0, 0.1) * random.uniform(1, 1.25)
                        if time.monotonic() + pause > give_up:
                            raise
                        await asyncio.sleep(pause)
                    elif isinstance(error, Unauthorized) and not renewed:
                        renewed = True
                        if not await self._credentials.replace(credential):
                            raise
                    elif _was_stale(error, attempt) and call.repeatable and not unknown:
                        unknown = True
                    else:
                        raise
            except KubeError as error:
                if unknown:
                    error.may_have_landed = True
                    if isinstance(error, Unreachable):
                        error.sent = True
                raise

    def broken(self, error: BaseException, sent: bool = True) -> Unreachable:
        """The exception for a connection that failed."""
        self._connector.distrust_pool()
        return Unreachable(f"cannot reach {self.server}: {_cause(error)}", sent)

    async def _try(
        self, call: Call, attempt: _Attempt, credential: Credential
    ) -> tuple[aiohttp.ClientResponse, bytes]:
        if self.qps > 0 and call.verb != "watch":
            await self._take_turn()
        slot: AbstractAsyncContextManager[None] = (
            nullcontext() if call.stream else self._writes if call.write else self._reads
        )
        code = 0
        token = _attempt.set(attempt)
        coalescer = self.coalescer
        began = coalescer.began() if coalescer else 0
        try:
            # The connector starts the deadline, so waiting for a slot or at the gate does not count.
            async with slot, asyncio.timeout(None) as attempt.deadline:
                response = await self._session.request(
                    call.method,
                    URL(self._base + call.target, encoded=True),
                    data=call.body,
                    headers=_headers(call, credential),
                    ssl=credential.tls or True,
                    server_hostname=self._server_name if credential.tls else None,
                    proxy=self._proxy,
                    allow_redirects=False,
                    timeout=aiohttp.ClientTimeout(
                        connect=min(CONNECT_TIMEOUT, attempt.patience),
                        sock_read=attempt.patience if call.stream else None,
                    ),
                )
                body = b"" if call.stream and response.status < 300 else await response.read()
                code = response.status
        except FAILURES as error:
            if attempt.refusal is not None:
                raise attempt.refusal from None
            raise self.broken(error, attempt.sent) from error
        finally:
            _attempt.reset(token)
            if coalescer:
                coalescer.ended(began)
            if self.observe is not None and attempt.refusal is None:
                self.observe(call.verb, call.kind, code)
        if code >= 300:
            raise from_response(code, body, response.headers.get("Retry-After", ""))
        return response, body

    async def _take_turn(self) -> None:
        """A token bucket that holds one second's worth of requests."""
        now = time.monotonic()
        self._next_turn = max(self._next_turn, now - max(1.0, 1 / self.qps)) + 1 / self.qps
        if self._next_turn > now:
            await asyncio.sleep(self._next_turn - now)


def _headers(call: Call, credential: Credential) -> list[tuple[str, str]]:
    if not call.user:
        return [*call.headers.items(), *credential.headers]
    # A group that the kubeconfig impersonates would add its rights to the user's.
    own = (header for header in credential.headers if not header[0].startswith("Impersonate-"))
    return [*call.headers.items(), *own, ("Impersonate-User", call.user)]


def _was_stale(error: KubeError, attempt: _Attempt) -> bool:
    """Whether a kept connection broke, as it does when the other end closed it while it was idle."""
    return isinstance(error, Unreachable) and attempt.reused and not isinstance(error.__cause__, TimeoutError)


def _proxy(server: URL, configured: str) -> URL | None:
    host = server.host or ""
    proxy = configured
    if (
        not proxy
        and host not in ("localhost", "::1")
        and not host.startswith("127.")
        and not proxy_bypass(host)
    ):
        proxy = getproxies_environment().get(server.scheme, "")
    if not proxy:
        return None
    try:
        url = URL(proxy if "://" in proxy else f"http://{proxy}")
    except ValueError:
        url = URL()
    if url.scheme not in ("http", "https"):
        raise UserError(
            f"{'proxy-url' if configured else 'HTTPS_PROXY'} must be an http:// or https:// address"
        )
    return url


def _cause(error: BaseException) -> str:
    """In a person's words. aiohttp's own messages can quote the proxy's credentials."""
    if isinstance(error, TimeoutError):
        return "no answer in time"
    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        reason = getattr(error.certificate_error, "verify_message", "unknown")
        return f"its certificate is not trusted ({one_line(reason)})"
    if isinstance(error, aiohttp.ClientHttpProxyError):
        return f"the proxy answered with status {error.status}"
    if isinstance(error, aiohttp.ClientResponseError):
        return "the answer is not HTTP"
    if isinstance(error, aiohttp.ClientConnectorDNSError):
        return "its host name is unknown"
    if isinstance(error, aiohttp.ClientConnectorError):
        error = error.os_error
    if isinstance(error, ssl.SSLError):
        return f"TLS failed ({getattr(error, 'reason', None) or 'no reason given'})"
    if isinstance(error, OSError) and error.errno:
        return os.strerror(error.errno).lower()
    return "the connection was closed"
