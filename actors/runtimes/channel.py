"""Messages over a Unix socket that only this user can reach."""

import asyncio
import pickle
import struct
from collections.abc import Callable
from typing import Final, cast

from actors.messages import Message

_LENGTH: Final = struct.Struct("!I")
_BACKLOG: Final = 16 << 20


class Channel(asyncio.Protocol):
    """Passes each message that arrives to `receive`, and sends back what that returns."""

    def __init__(self, receive: Callable[[Message], Message | None]) -> None:
        self.closed = asyncio.Event()
        self._receive = receive
        self._transport: asyncio.Transport | None = None
        self._unsent: list[bytes] = []
        self._unread = bytearray()

    def send(self, message: Message) -> None:
        data = pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
        frame = _LENGTH.pack(len(data)) + data
        if self._transport is None:
            self._unsent.append(frame)
        # What a frozen peer would only read too late is dropped.
        elif not self._transport.is_closing() and self._transport.get_write_buffer_size() < _BACKLOG:
            self._transport.write(frame)

    def close(self) -> None:
        self.closed.set()
        if self._transport:
            self._transport.abort()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._transport.write(b"".join(self._unsent))
        self._unsent.clear()

    def connection_lost(self, exc: Exception | None) -> None:
        self.closed.set()

    def data_received(self, data: bytes) -> None:
        unread = self._unread
        unread += data
        while len(unread) >= _LENGTH.size and len(unread) >= (
            end := _LENGTH.size + _LENGTH.unpack_from(unread)[0]
        ):
            message = pickle.loads(unread[_LENGTH.size : end])
            del unread[:end]
            if (reply := self._receive(message)) is not None:
                self.send(reply)
