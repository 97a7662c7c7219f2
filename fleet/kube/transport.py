"""One request on the wire: connections, the write gate, deadlines, and what may be sent again."""

import asyncio
import os
import random
import socket
import ssl
import time
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from functools import partial

from fleet.kube.coalescing import Coalescer
from fleet.kube.connection import Connection, NotHttp
from fleet.kube.connection_pool import ConnectionPool, ProxyRefused
from fleet.kube.credentials import Credential, Credentials
from fleet.kube.errors import (
    Invalid,
    KubeError,
    Throttled,
    Unauthorized,
    Unreachable,
    from_response,
    one_line,
)
from fleet.kube.kind_limits import CALLER, Caller, KindLimiter, QueuedRequest
from fleet.kube.slow_requests import SlowRequests
from fleet.kube.tenant_limits import TENANT, TenantWriteLimiter

Gate = Callable[[], Awaitable[None]]
Observer = Callable[[str, str, int], None]

POOL = 64
"""Reads in flight at once, and writes. Watches, lists and stalled requests have connections of their own."""
CONNECT_TIMEOUT = 10.0
SERVER_TIMEOUT = 60.0
"""How long the API server works on a request that names no time-out."""
THROTTLE_PATIENCE = 60.0


@dataclass(slots=True)
class ApiRequest:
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
    timeout: float
    sent: bool = False
    reused: bool = False
    code: int = 0
    refusal: Exception | None = None


class Transport:
    """A pool of connections to one server."""

    def __init__(
        self,
        credentials: Credentials,
        gate: Gate | None,
        observe: Observer | None,
        qps: float,
        agent: str,
        coalescer: Coalescer | None = None,
    ) -> None:
        profile = credentials.profile
        self.server = profile.alias or profile.url
        self.namespace = profile.namespace
        self.agent = agent
        self.qps = qps
        self.grace = 2.0
        self._credentials = credentials
        self.gate = gate
        self.observe = observe
        self.slow: SlowRequests | None = None
        self._pool = ConnectionPool(profile.url, profile.server.tls_server_name, profile.server.proxy_url)
        self._pool.coalescer = coalescer
        self._tenant_limiter = TenantWriteLimiter()
        self._kind_limiter = KindLimiter()
        self._next_turn = 0.0
        # Apart, so that writes that wait at the gate cannot keep reads out.
        self._reads, self._writes = asyncio.Semaphore(POOL), asyncio.Semaphore(POOL)

    async def close(self) -> None:
        self._pool.close()
        await self._credentials.close()

    async def send(self, call: ApiRequest) -> tuple[Connection, bytes]:
        """The body of a successful answer. For a stream, the caller reads the connection, and releases it."""
        unknown = renewed = False
        timeout = call.timeout if call.timeout and not call.stream else THROTTLE_PATIENCE
        give_up = time.monotonic() + timeout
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

    def release(self, stream: Connection) -> None:
        self._pool.put_back(stream)

    def broken(self, error: OSError, sent: bool = True) -> Unreachable:
        """The exception for a connection that failed."""
        self._pool.close_idle()
        return Unreachable(f"cannot reach {self.server}: {_cause(error)}", sent)

    async def _try(
        self, call: ApiRequest, attempt: _Attempt, credential: Credential
    ) -> tuple[Connection, bytes]:
        request = self._encoded(call, credential)
        if self.qps > 0 and call.verb != "watch":
            await self._take_turn()
        if call.stream:
            return await self._ask(call, request, attempt, credential)
        tenant, caller, queued = TENANT.get(), CALLER.get() or Caller(None), None
        # A request that takes long gives these back early, so that it holds up nothing but its own kind.
        shared: list[Callable[[], None]] = []
        caller.requests += 1
        ended = self.slow and self.slow.began(caller)
        try:
            if tenant:
                if call.write:
                    await self._tenant_limiter.enter(tenant)
                    shared.append(partial(self._tenant_limiter.leave, tenant))
                queued, admission = _queued_request(tenant, caller, shared)
                self._kind_limiter.join((call.kind, call.write), queued)
                if not await admission:
                    what = f"requests for {call.kind} objects" if call.kind else "requests"
                    raise Unreachable(f"not sent, since {self.server} is slow to answer {what}", sent=False)
            if coalescer := self._pool.coalescer:
                shared.append(partial(coalescer.ended, coalescer.began()))
            pool = self._writes if call.write else self._reads
            await pool.acquire()
            shared.append(pool.release)
            return await self._ask(call, request, attempt, credential)
        finally:
            caller.requests -= 1
            if ended:
                ended()
            _give_back(shared)
            if queued:
                self._kind_limiter.leave((call.kind, call.write), queued, answered=0 < attempt.code < 500)

    async def _ask(
        self, call: ApiRequest, request: bytes, attempt: _Attempt, credential: Credential
    ) -> tuple[Connection, bytes]:
        try:
            connection = await self._open_connection(attempt, credential.tls)
            attempt.sent, sent_at = True, time.monotonic()
            body = await connection.ask(request, attempt.timeout, stream=call.stream)
            attempt.code = code = connection.status
            if call.write and code < 300:
                self._tenant_limiter.answered(call.verb, call.kind, time.monotonic() - sent_at)
            if code >= 300 or not call.stream:
                self._pool.put_back(connection)
        except OSError as error:
            if error is attempt.refusal:
                raise
            raise self.broken(error, attempt.sent) from error
        finally:
            if self.observe is not None and attempt.refusal is None:
                self.observe(call.verb, call.kind, attempt.code)
        if code >= 300:
            raise from_response(code, body, connection.retry_after)
        return connection, body

    def _encoded(self, call: ApiRequest, credential: Credential) -> bytes:
        # No Accept-Encoding: compressing would spend the server's CPU, which is scarcer than the network.
        headers = [("User-Agent", self.agent), *_headers(call, credential)]
        if call.method != "GET" or call.body:
            headers.append(("Content-Length", str(len(call.body or b""))))
        try:
            return self._pool.head(call.method, call.target, headers) + (call.body or b"")
        except ValueError as error:
            raise Invalid(400, "BadRequest", f"the request cannot be sent: {error}") from None

    async def _open_connection(self, attempt: _Attempt, tls: ssl.SSLContext | None) -> Connection:
        """An open connection. The gate comes last, so that nothing waits between it and the wire."""
        dialled = 0
        while dialled < 2:  # One may be closed while the gate is shut.
            kept = self._pool.take_idle(tls)
            attempt.reused = kept is not None
            connection = kept or await self._pool.dial(tls, min(CONNECT_TIMEOUT, attempt.timeout))
            try:
                if attempt.gate:
                    connection.mark_idle()
                    await attempt.gate()
                if attempt.check:
                    attempt.check()
            except BaseException as error:
                self._pool.put_back(connection)
                attempt.refusal = error if isinstance(error, Exception) else None
                raise
            if connection.is_open:
                return connection
            dialled += not attempt.reused
        raise ConnectionError

    async def _take_turn(self) -> None:
        """A token bucket that holds one second's worth of requests."""
        now = time.monotonic()
        self._next_turn = max(self._next_turn, now - max(1.0, 1 / self.qps)) + 1 / self.qps
        if self._next_turn > now:
            await asyncio.sleep(self._next_turn - now)


def _give_back(shared: list[Callable[[], None]]) -> None:
    """An ExitStack would do, at several times the cost for each request."""
    while shared:
        shared.pop()()


def _queued_request(
    tenant: str, caller: Caller, shared: list[Callable[[], None]]
) -> tuple[QueuedRequest, asyncio.Future[bool]]:
    admission: asyncio.Future[bool] = asyncio.get_running_loop().create_future()

    def decided(admitted: bool) -> None:
        if not admission.cancelled():
            admission.set_result(admitted)

    def stalled() -> None:
        _give_back(shared)
        if caller.step_aside:
            caller.step_aside()

    return QueuedRequest(tenant, decided, stalled, gives_up=caller.step_aside is not None), admission


def _headers(call: ApiRequest, credential: Credential) -> list[tuple[str, str]]:
    if not call.user:
        return [*call.headers.items(), *credential.headers]
    # A group that the kubeconfig impersonates would add its rights to the user's.
    own = (header for header in credential.headers if not header[0].startswith("Impersonate-"))
    return [*call.headers.items(), *own, ("Impersonate-User", call.user)]


def _was_stale(error: KubeError, attempt: _Attempt) -> bool:
    """Whether a kept connection broke, as it does when the other end closed it while it was idle."""
    return isinstance(error, Unreachable) and attempt.reused and not isinstance(error.__cause__, TimeoutError)


def _cause(error: OSError) -> str:
    """In a person's words."""
    if isinstance(error, TimeoutError):
        return "no answer in time"
    if isinstance(error, ssl.SSLCertVerificationError):
        return f"its certificate is not trusted ({one_line(error.verify_message)})"
    if isinstance(error, ssl.SSLError):
        return f"TLS failed ({getattr(error, 'reason', None) or 'no reason given'})"
    if isinstance(error, ProxyRefused):
        return str(error)
    if isinstance(error, NotHttp):
        return "the answer is not HTTP"
    if isinstance(error, socket.gaierror):
        return "its host name is unknown"
    return os.strerror(error.errno).lower() if error.errno else "the connection was closed"
