"""The way to the API server: straight or through a proxy, and the connections that are kept open on it."""

import asyncio
import base64
import os
import socket
import ssl
import threading
from collections import deque
from contextlib import suppress
from functools import cached_property
from urllib.parse import SplitResult, quote, unquote, urlsplit
from weakref import WeakKeyDictionary

from fleet.errors import UserError
from fleet.kube.coalescing import Coalescer
from fleet.kube.connection import Connection, Headers, head
from fleet.kube.proxies import port_of, proxy_for

_ADDRESS_SECONDS = 2.0
"""How long one address of a name is tried while there is another, which may be the only one with a route."""


class ProxyRefused(OSError):
    """The message is fit to show."""


class _Scratch(threading.local):
    """One buffer serves all the connections of an event loop, to however many servers."""

    def __init__(self) -> None:
        self.buffer = memoryview(bytearray(64 * 1024))


_SCRATCH = _Scratch()


class ConnectionPool:
    def __init__(self, url: str, server_name: str, proxy_url: str) -> None:
        self.coalescer: Coalescer | None = None
        self._server = server = urlsplit(url)
        self._server_name = _checked(server_name) or server.hostname
        self._proxy = proxy = proxy_for(server, proxy_url, os.environ)
        self._scratch = _SCRATCH.buffer
        self._all: WeakKeyDictionary[Connection, ssl.SSLContext | None] = WeakKeyDictionary()
        self._idle: list[Connection] = []
        self._tls: ssl.SSLContext | None = None
        self._answered = ""
        self._closed = False
        self._prefix = quote(server.path.rstrip("/"), safe="/%:@!$&'()*+,;=")
        self._headers = [("Host", _authority(server))]
        if proxy and proxy.scheme.startswith("http") and server.scheme == "http":
            self._prefix = f"http://{_authority(server)}{self._prefix}"
            self._headers += _proxy_authorization(proxy)

    def head(self, method: str, target: str, headers: Headers) -> bytes:
        return head(method, self._prefix + target, (*self._headers, *headers))

    def take_idle(self, tls: ssl.SSLContext | None) -> Connection | None:
        """The one that was used last, so that the others grow old and close."""
        if tls is not self._tls:
            self._tls = tls
            self.close_idle()
        while self._idle:
            if (connection := self._idle.pop()).is_open:
                return connection
        return None

    def put_back(self, connection: Connection) -> None:
        """Closes it if its answer has not been read to the end, or if the credentials have changed."""
        if connection.is_free and self._all[connection] is self._tls:
            connection.mark_idle()
            self._idle.append(connection)
        else:
            connection.close()

    def close_idle(self) -> None:
        """What killed one connection has probably killed the idle ones too, perhaps silently."""
        while self._idle:
            self._idle.pop().close()

    def close(self) -> None:
        self._closed = True
        for connection in list(self._all):
            connection.close()

    async def dial(self, tls: ssl.SSLContext | None, seconds: float) -> Connection:
        """Raises OSError."""
        if self._closed:
            raise ConnectionError
        async with asyncio.timeout(seconds):
            if self._proxy is None:
                connection = await self._connect(self._server, tls, self._server_name)
            elif self._proxy.scheme.startswith("socks"):
                connection = await self._through_socks(self._proxy, tls)
            else:
                outer = self._system_trust if self._proxy.scheme == "https" else None
                connection = await self._connect(self._proxy, outer, self._proxy.hostname)
                if tls:
                    connection = await self._tunnel(
                        connection, _proxy_authorization(self._proxy), tls, seconds
                    )
        self._all[connection] = tls
        if self._closed:
            connection.close()
        return connection

    @cached_property
    def _system_trust(self) -> ssl.SSLContext:
        return ssl.create_default_context()

    async def _connect(self, to: SplitResult, tls: ssl.SSLContext | None, name: str | None) -> Connection:
        loop = asyncio.get_running_loop()

        async def connect(address: str) -> Connection:
            _, connection = await loop.create_connection(
                lambda: Connection(self._scratch, self.coalescer),
                address,
                port_of(to),
                ssl=tls,
                server_hostname=name if tls else None,
            )
            self._answered = address
            return connection

        found = await loop.getaddrinfo(to.hostname, port_of(to), type=socket.SOCK_STREAM)
        addresses = sorted((str(each[4][0]) for each in found), key=lambda each: each != self._answered)
        tries = deque((address, _ADDRESS_SECONDS if len(addresses) > 1 else None) for address in addresses)
        while True:
            address, seconds = tries.popleft()
            try:
                async with asyncio.timeout(seconds):
                    return await connect(address)
            except TimeoutError:
                tries.append((address, None))  # It may only be slow.
            except OSError as error:
                if isinstance(error, ssl.SSLError) or not tries:
                    raise

    async def _through_socks(self, proxy: SplitResult, tls: ssl.SSLContext | None) -> Connection:
        """The proxy resolves the server's name."""
        # Few need it, and every process would load it.
        from python_socks import ProxyError, ProxyType
        from python_socks.async_.asyncio import Proxy

        login = unquote(proxy.username or "") or None, unquote(proxy.password or "") or None
        socks = Proxy(ProxyType.SOCKS5, proxy.hostname or "", port_of(proxy), *login, rdns=True)
        try:
            sock = await socks.connect(self._server.hostname or "", port_of(self._server))
        except ProxyError as error:
            raise ProxyRefused(f"the SOCKS proxy refused ({error})") from None
        except ValueError:
            raise ProxyRefused("the SOCKS proxy's login must be ASCII, of 255 bytes at most") from None
        _, connection = await asyncio.get_running_loop().create_connection(
            lambda: Connection(self._scratch, self.coalescer),
            sock=sock,
            ssl=tls,
            server_hostname=self._server_name if tls else None,
        )
        return connection

    async def _tunnel(
        self, outer: Connection, headers: Headers, tls: ssl.SSLContext, seconds: float
    ) -> Connection:
        where = _authority(self._server, port_of(self._server))
        try:
            await outer.ask(head("CONNECT", where, (("Host", where), *headers)), seconds, stream=True)
            if outer.status >= 300:
                raise ProxyRefused(f"the proxy answered with status {outer.status}")
            if not outer.is_open:
                raise ConnectionError
            inner = Connection(self._scratch, self.coalescer)
            inner.connection_made(outer.transport)  # A failed handshake closes it.
            secured = await asyncio.get_running_loop().start_tls(
                outer.transport, inner, tls, server_hostname=self._server_name
            )
            if secured is None:
                raise ConnectionError
        except BaseException:
            outer.close()
            raise
        inner.connection_made(secured)
        return inner


def _checked(server_name: str) -> str:
    with suppress(UnicodeError):
        if server_name.isprintable():
            return server_name.encode("idna").decode()
    raise UserError("the kubeconfig's tls-server-name is not a host name")


def _authority(url: SplitResult, usual_port: int | None = None) -> str:
    host = (url.hostname or "").encode("idna").decode()
    host, port = f"[{host}]" if ":" in host else host, url.port or usual_port
    return f"{host}:{port}" if port else host


def _proxy_authorization(proxy: SplitResult) -> list[tuple[str, str]]:
    if proxy.username is None:
        return []
    login = unquote(f"{proxy.username}:{proxy.password or ''}")
    return [("Proxy-Authorization", f"Basic {base64.b64encode(login.encode()).decode()}")]
