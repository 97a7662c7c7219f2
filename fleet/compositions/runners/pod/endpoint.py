"""Where a shard hands inputs to its Pods and takes their output. `courier` is the other side."""

import asyncio
import errno
import hashlib
import secrets
import socket
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass, field
from typing import Annotated, Literal, NamedTuple
from urllib.parse import urlsplit

import msgspec

from fleet.compositions.runners.limits import MAX_OUTPUT_BYTES
from fleet.compositions.runners.pod import courier
from fleet.compositions.runners.pod.options import AUTO
from fleet.engine.tasks import end_tasks
from fleet.kube.kinds import Obj


class PodOutput(NamedTuple):
    status: int
    stdout: bytes
    stderr: bytes


class _Header(msgspec.Struct):
    verb: Literal["fetch", "deliver", "attach"]
    token: str
    sizes: list[Annotated[int, msgspec.Meta(ge=0)]]
    status: int = 0


Serve = Callable[[asyncio.StreamReader, asyncio.StreamWriter], Awaitable[None]]


@dataclass(kw_only=True)
class _Ticket:
    next_verb: str
    connections: list[asyncio.StreamWriter] = field(default_factory=list)


@dataclass
class _Transfer(_Ticket):
    files: Sequence[bytes]
    delivered: Callable[[PodOutput], None]


@dataclass
class _Attachment(_Ticket):
    serve: Serve


class Endpoint:
    """A token is good for one fetch and then one delivery, or to attach once. Anyone else is hung up on."""

    def __init__(self, address: str, ports: range, api_server: str) -> None:
        self._address, self._ports, self._api_server = address, ports, api_server
        self.handshake_seconds = 10.0
        """Also for showing a token, and for hanging up. The synthesis's timeout bounds the rest."""
        self._tickets: dict[bytes, _Transfer | _Attachment] = {}
        self._serving: set[asyncio.Task[None]] = set()
        self._opening = asyncio.Lock()
        self._server: asyncio.Server | None = None
        self._contact: Obj = {}

    async def open(self) -> None:
        """Listens, unless it does already. Raises OSError."""
        async with self._opening:
            if self._server is None:
                # Imported here, as a shard that starts no Pod has no use for it.
                from fleet.compositions.runners.pod.certificate import new_identity

                context, fingerprint = new_identity()
                host = self._address
                if host == AUTO:
                    host = await asyncio.to_thread(_address_towards, self._api_server)
                listener = _bind(host, self._ports)
                port = listener.getsockname()[1]
                self._contact = {"host": host, "port": port, "certificate": fingerprint}
                self._server = await asyncio.start_server(
                    self._accept,
                    sock=listener,
                    ssl=context,
                    ssl_handshake_timeout=self.handshake_seconds,
                    ssl_shutdown_timeout=self.handshake_seconds,
                )

    async def close(self) -> None:
        if self._server:
            self._server.close()
        await end_tasks(list(self._serving))

    def transfer(
        self, files: Sequence[bytes], delivered: Callable[[PodOutput], None]
    ) -> AbstractContextManager[Obj]:
        """Yields a ticket, which is void once the block ends."""
        return self._issue(_Transfer(files, delivered, next_verb="fetch"))

    def attachment(self, serve: Serve) -> AbstractContextManager[Obj]:
        """Yields the ticket of a warm Pod, whose connection `serve` gets. The block's end cuts that."""
        return self._issue(_Attachment(serve, next_verb="attach"))

    @contextmanager
    def _issue(self, ticket: _Transfer | _Attachment) -> Iterator[Obj]:
        token = secrets.token_urlsafe(32)
        self._tickets[_digest(token)] = ticket
        try:
            yield {"version": courier.VERSION, "token": token} | self._contact
        finally:
            del self._tickets[_digest(token)]
            for writer in ticket.connections:
                writer.transport.abort()

    def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        task = asyncio.create_task(self._serve(reader, writer))
        self._serving.add(task)
        task.add_done_callback(self._serving.discard)

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            with suppress(OSError, EOFError, ValueError, RecursionError, msgspec.DecodeError):
                async with asyncio.timeout(self.handshake_seconds):
                    request = msgspec.json.decode(await reader.readline(), type=_Header)
                ticket = self._tickets.get(_digest(request.token))
                if not ticket or ticket.next_verb != request.verb:
                    return None
                ticket.connections.append(writer)
                if isinstance(ticket, _Attachment):
                    ticket.next_verb = ""
                    return await ticket.serve(reader, writer)
                await _handle(ticket, request, reader, writer)
                # The courier hangs up first, so that nothing still buffered here is cut off.
                async with asyncio.timeout(None if writer in ticket.connections else self.handshake_seconds):
                    await reader.read(1)
        finally:
            writer.transport.abort()


async def _handle(
    transfer: _Transfer, request: _Header, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
) -> None:
    if request.verb == "fetch":
        transfer.next_verb = "deliver"
        writer.writelines([courier.header(transfer.files), *transfer.files])
        return
    transfer.next_verb = ""
    stdout, stderr = request.sizes
    if stdout > MAX_OUTPUT_BYTES + 1 or stderr > courier.MAX_STDERR_BYTES:
        raise ValueError("more than a courier sends")
    delivery = PodOutput(request.status, await reader.readexactly(stdout), await reader.readexactly(stderr))
    writer.write(courier.header())
    transfer.connections.remove(writer)  # The delivery ends the transfer, which must not cut off the receipt.
    transfer.delivered(delivery)


def _digest(token: str) -> bytes:
    """So that the time of a look-up says nothing about a token."""
    return hashlib.sha256(token.encode()).digest()


def _bind(host: str, ports: range) -> socket.socket:
    for port in ports:
        try:
            return socket.create_server(
                (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET
            )
        except OSError as error:
            if error.errno != errno.EADDRINUSE:
                raise
    raise OSError(errno.EADDRINUSE, "every one of the --synthesis-ports is taken")


def _address_towards(url: str) -> str:
    """Connecting a datagram socket picks a route, and sends nothing."""
    server = urlsplit(url)
    family, kind, _, _, peer = socket.getaddrinfo(
        server.hostname, server.port or 443, type=socket.SOCK_DGRAM
    )[0]
    with socket.socket(family, kind) as probe:
        probe.connect(peer)
        return str(probe.getsockname()[0])
