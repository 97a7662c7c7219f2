"""One HTTP/1.1 connection, which carries one request at a time.

A general HTTP client spends several times as much CPU on a request, and a shard does little else.
"""

import asyncio
import re
from collections.abc import Iterable
from functools import partial
from math import inf
from typing import cast

import httptools

from fleet.kube.coalescing import Coalescer

Headers = Iterable[tuple[str, str]]

BACKLOG = 256 * 1024
"""With so many bytes of a stream unread, the server has to wait."""
KEPT_AFTER_WRITE = 45
"""Seconds. A handshake costs more than a write, but load balancers silently forget a connection after 50."""
KEPT_AFTER_READ = 15
"""A cluster at rest is only probed, and should not keep a connection for that."""
_LOST = asyncio.Transport()
_TARGET = re.compile(r"[!-~]+")


class NotHttp(OSError):
    pass


def head(method: str, target: str, headers: Headers) -> bytes:
    """A request up to its body. Raises ValueError for text that would break out of its place."""
    lines = [f"{method} {target} HTTP/1.1", *map(": ".join, headers)]
    if not (_TARGET.fullmatch(target) and "".join(lines).isprintable()):
        raise ValueError("its path or one of its headers holds a line break or a control character")
    return "\r\n".join((*lines, "\r\n")).encode()


def _resolve(waiter: asyncio.Future[None]) -> None:
    if not waiter.done():
        waiter.set_result(None)


class Connection(asyncio.BufferedProtocol):
    """Every failure is an OSError, and closes the connection. So does a cancelled wait."""

    def __init__(self, scratch: memoryview, coalescer: Coalescer | None = None) -> None:
        """The connections of one event loop can share `scratch`."""
        self._coalescer = coalescer
        self.status = 0
        self.retry_after = ""
        self._closed = False
        self._scratch = scratch
        self._loop = asyncio.get_running_loop()
        self._parser = httptools.HttpResponseParser(self)
        self._body = bytearray()
        self._whole = True
        self._streaming = self._framed = self._paused = self._is_tunnel = self._has_written = False
        self._failure: OSError | None = None
        self._waiter: asyncio.Future[None] | None = None
        self._timeout = 0.0
        self._due = self._alarm_at = inf
        self._alarm: asyncio.TimerHandle | None = None

    @property
    def is_open(self) -> bool:
        return not (self._closed or self.transport.is_closing())

    @property
    def is_free(self) -> bool:
        return self._whole and not self._body and self.is_open

    async def ask(self, request: bytes, timeout: float, *, stream: bool = False) -> bytes:
        """The body of the answer. That of a successful `stream` is left for `read`."""
        if not self.is_open:
            raise ConnectionError
        self.status, self.retry_after, self._timeout = 0, "", timeout
        self._whole, self._streaming, self._framed = False, stream, False
        self._is_tunnel = request.startswith(b"CONNECT ")
        self._has_written = not request.startswith(b"GET ")
        self.transport.write(request)
        await self._wait_for_data()
        return b"" if self._streaming else self._take(len(self._body))

    async def read(self, most: int) -> bytes:
        """More of a stream, or nothing at its end. Silence for the request's `timeout` is a failure."""
        if not (self._body or self._whole):
            await self._wait_for_data()
        return self._take(most)

    def mark_idle(self, seconds: float | None = None) -> None:
        """It closes unless a request comes by then."""
        self._allow(seconds or (KEPT_AFTER_WRITE if self._has_written else KEPT_AFTER_READ))

    def close(self, failure: OSError | None = None) -> None:
        if not self._closed:
            self._closed = True
            self._failure = None if self._whole else failure or ConnectionError()
            if self._alarm:
                self._alarm.cancel()
            self.transport.abort()
            self._wake()

    async def _wait_for_data(self) -> None:
        if not self._closed:
            self._allow(self._timeout)
            self._waiter = self._loop.create_future()
            try:
                await self._waiter
            except asyncio.CancelledError:
                self.close()
                raise
        # What a stream brought before it failed is still delivered.
        if self._failure and not (self._streaming and self._body):
            raise self._failure

    def _wake(self) -> None:
        waiter, self._waiter = self._waiter, None
        if waiter:
            self._due = inf
            if self._coalescer:
                self._coalescer.deliver(partial(_resolve, waiter))
            else:
                _resolve(waiter)

    def _take(self, most: int) -> bytes:
        data = bytes(self._body[:most])
        del self._body[:most]
        if self._paused and self.is_open and len(self._body) < BACKLOG:
            self._paused = False
            self.transport.resume_reading()
        return data

    def _allow(self, seconds: float) -> None:
        """An alarm that rings too early is set again, which spares most requests a timer of their own."""
        self._due = self._loop.time() + seconds
        if self._due < self._alarm_at:
            if self._alarm:
                self._alarm.cancel()
            self._alarm_at, self._alarm = self._due, self._loop.call_later(seconds, self._ring)

    def _ring(self) -> None:
        left = self._due - self._loop.time()
        self._alarm_at = inf
        if left <= 0.001:
            self.close(TimeoutError())
        elif left < inf:
            self._allow(left)

    # What the event loop calls.

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def get_buffer(self, sizehint: int) -> memoryview:
        return self._scratch

    def buffer_updated(self, nbytes: int) -> None:
        if self._whole:
            self.close()  # Nothing was asked, so this would pass for the answer to the next request.
            return
        try:
            self._parser.feed_data(self._scratch[:nbytes])
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            self.close(NotHttp())

    def eof_received(self) -> None:
        self._whole |= self.status > 0 and not self._framed
        self.close()

    def connection_lost(self, exc: Exception | None) -> None:
        self.close(exc if isinstance(exc, OSError) else None)
        # It holds the buffers of TLS, and this object is in a cycle with its parser until a full collection.
        self.transport = _LOST

    # What the parser calls.

    def on_message_begin(self) -> None:
        if self._whole:
            raise NotHttp("two answers to one request")

    def on_header(self, name: bytes, value: bytes) -> None:
        name = name.lower()
        if name in (b"content-length", b"transfer-encoding"):
            self._framed = True
        elif name == b"retry-after":
            self.retry_after = value.decode("latin-1")

    def on_headers_complete(self) -> None:
        if (status := self._parser.get_status_code()) >= 200:
            self.status = status
            self._streaming &= status < 300
            if self._streaming:
                self._wake()

    def on_body(self, data: bytes) -> None:
        self._body += data
        if self._streaming:
            self._wake()
            if len(self._body) >= BACKLOG and not self._paused:
                self._paused = True
                self.transport.pause_reading()

    def on_message_complete(self) -> None:
        if self.status:  # Or it was an interim answer.
            self._whole = True
            self._wake()
            if not (self._parser.should_keep_alive() or self._is_tunnel):
                self.close()
