"""/healthz, /readyz and /metrics: one request for each connection.

A web framework would be a quarter of the driver's memory, and of the CPU of its start.
"""

import asyncio
import contextlib
import errno
import os
from collections.abc import AsyncIterator, Awaitable, Callable
from http import HTTPStatus
from typing import Final

from fleet.errors import UserError

_PATIENCE: Final = 30.0
"""For a client to send its request and to take the answer."""
_TEXT: Final = "text/plain; charset=utf-8"
_METRICS: Final = "text/plain; version=0.0.4; charset=utf-8"


@contextlib.asynccontextmanager
async def serve_endpoints(
    listen: tuple[str, int], why_not_ready: Callable[[], str], metrics: Callable[[], Awaitable[bytes]]
) -> AsyncIterator[tuple[str, int]]:
    """Yields the address. `why_not_ready` says why the fleet is not ready, or nothing if it is."""
    exchanges: set[asyncio.Task[None]] = set()

    async def answer(request: bytes) -> tuple[bytes, bytes]:
        match request.partition(b"\r\n")[0].split(b" "):
            case [b"GET" | b"HEAD", target, b"HTTP/1.1" | b"HTTP/1.0"]:
                return await get(target.partition(b"?")[0])
            case [_, _, b"HTTP/1.1" | b"HTTP/1.0"]:
                return _response(HTTPStatus.METHOD_NOT_ALLOWED, b"only GET and HEAD are served\n")
            case _:
                return _response(HTTPStatus.BAD_REQUEST, b"that is no HTTP/1 request\n")

    async def get(path: bytes) -> tuple[bytes, bytes]:
        if path == b"/metrics":
            return _response(HTTPStatus.OK, await metrics(), _METRICS)
        if path == b"/readyz" and (why := why_not_ready()):
            return _response(HTTPStatus.SERVICE_UNAVAILABLE, f"{why}\n".encode())
        if path in (b"/healthz", b"/readyz"):
            return _response(HTTPStatus.OK, b"ok\n")
        return _response(HTTPStatus.NOT_FOUND, b"try /metrics, /healthz or /readyz\n")

    def connected(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        task = asyncio.create_task(_exchange(reader, writer, answer))
        exchanges.add(task)
        task.add_done_callback(exchanges.discard)

    try:
        server = await asyncio.start_server(connected, *listen)
    except (OSError, UnicodeError) as error:
        raise cannot_listen(listen, error) from None
    try:
        yield server.sockets[0].getsockname()[:2]
    finally:
        server.close()
        for task in exchanges:
            task.cancel()
        await asyncio.gather(*exchanges, return_exceptions=True)


async def _exchange(
    reader: asyncio.StreamReader,
    writer: asyncio.StreamWriter,
    answer: Callable[[bytes], Awaitable[tuple[bytes, bytes]]],
) -> None:
    try:
        async with asyncio.timeout(_PATIENCE):
            request = await reader.readuntil(b"\r\n\r\n")
            head, body = await answer(request)
            if not writer.is_closing():
                writer.write(head if request.startswith(b"HEAD ") else head + body)
                writer.close()
                await writer.wait_closed()
    except (OSError, EOFError, asyncio.LimitOverrunError):
        pass  # The client has left, is too slow, or says too much.
    finally:
        # Some versions of asyncio cannot abort what is closed.
        if not writer.is_closing() or writer.transport.get_write_buffer_size():
            writer.transport.abort()


def _response(status: HTTPStatus, body: bytes, content_type: str = _TEXT) -> tuple[bytes, bytes]:
    head = (
        f"HTTP/1.1 {status.value} {status.phrase}\r\nContent-Type: {content_type}\r\n"
        f"Content-Length: {len(body)}\r\nAllow: GET, HEAD\r\nConnection: close\r\n\r\n"
    )
    return head.encode(), body


def cannot_listen(listen: tuple[str, int], error: Exception) -> UserError:
    return UserError(f"cannot listen on {listen[0]}:{listen[1]}: {_why(error)}; choose another with --listen")


def _why(error: Exception) -> str:
    code = getattr(error, "errno", None)
    if code == errno.EADDRINUSE:
        return "the port is in use"
    return os.strerror(code).lower() if code and code > 0 else "that is no address of this machine"
