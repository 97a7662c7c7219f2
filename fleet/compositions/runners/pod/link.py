"""The connection between a shard and a warm Pod. Both ends use this, so it imports no library.

Messages are framed as the courier's are. An empty line is a heartbeat.
"""

import asyncio
import json
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from fleet.compositions.runners.pod.courier import header

Handler = Callable[[dict[str, Any], list[bytes]], Awaitable[None]]

_CHUNK_BYTES = 2**20
_HEARTBEATS = 5
"""For each silence that the other end bears."""


class Link:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, silence: float) -> None:
        self._reader, self._writer, self._silence = reader, writer, silence
        self._outbox: asyncio.Queue[Sequence[bytes | bytearray]] = asyncio.Queue()

    def send(self, verb: str, parts: Sequence[bytes | bytearray] = (), **fields: Any) -> None:
        self._outbox.put_nowait([header(parts, verb=verb, **fields), *parts])

    async def run(self, handle: Handler, limits: Sequence[int] | None = None) -> None:
        """Until the other end hangs up. `limits` are those of a message's parts.

        Raises TimeoutError if it falls silent, and ValueError if it sends something else than a message.
        """
        sending = asyncio.create_task(self._send_all())
        try:
            while line := await self._patiently(self._reader.readline()):
                if line.strip():
                    message = json.loads(line)
                    await handle(message, [await self._read(size) for size in _sizes(message, limits)])
        except (ConnectionError, EOFError):
            pass
        finally:
            sending.cancel()

    async def _read(self, size: int) -> bytes:
        sizes = (min(_CHUNK_BYTES, size - start) for start in range(0, size, _CHUNK_BYTES))
        return b"".join([await self._patiently(self._reader.readexactly(each)) for each in sizes])

    async def _patiently(self, reading: Awaitable[bytes]) -> bytes:
        async with asyncio.timeout(self._silence):
            return await reading

    async def _send_all(self) -> None:
        try:
            while True:
                await self._write(await self._next())
        except OSError:
            self._writer.transport.abort()

    async def _next(self) -> Sequence[bytes | bytearray]:
        try:
            async with asyncio.timeout(self._silence / _HEARTBEATS):
                return await self._outbox.get()
        except TimeoutError:
            return [b"\n"]

    async def _write(self, pieces: Sequence[bytes | bytearray]) -> None:
        """In chunks, since TLS would else hold a second copy of a large output."""
        for piece in pieces:
            for start in range(0, len(piece), _CHUNK_BYTES):
                if self._writer.is_closing():
                    raise ConnectionResetError
                self._writer.write(piece[start : start + _CHUNK_BYTES])
                await self._writer.drain()


def _sizes(message: Any, limits: Sequence[int] | None) -> list[int]:
    sizes = message.get("sizes") if isinstance(message, dict) else None
    if not (isinstance(sizes, list) and all(isinstance(size, int) and size >= 0 for size in sizes)):
        raise ValueError("not a message")
    if limits and any(size > limit for size, limit in zip(sizes, limits, strict=True)):
        raise ValueError("more than a courier sends")
    return sizes
