"""A second address for an API server, which can be far away, or fall silent behind a broken network."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from urllib.parse import urlsplit

import yaml

from fleet.local.pki import write_private


class Relay:
    def __init__(self, port: int, kubeconfig: Path, delay: float) -> None:
        self.delay = delay
        """It is added to each round trip."""
        self.kubeconfig = kubeconfig
        self.frozen = False
        """Connections are still taken, but nothing passes."""
        self.down = False
        """New connections are reset."""
        self._port = port
        self._writers: set[asyncio.StreamWriter] = set()

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        if self.down:
            writer.transport.abort()
            return
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", self._port)
        await asyncio.gather(self._pump(reader, far_writer), self._pump(far_reader, writer))

    def cut(self) -> None:
        for writer in self._writers:
            writer.transport.abort()

    async def _pump(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._writers.add(writer)
        loop, due = asyncio.get_running_loop(), 0.0
        pending: deque[bytes] = deque()  # Timers that fall due together may ring in any order.

        def pass_on() -> None:
            data = pending.popleft()
            if not (self.frozen or writer.is_closing()):
                writer.write(data)

        with suppress(OSError):
            while data := await reader.read(65536):
                pending.append(data)
                loop.call_at(due := loop.time() + self.delay / 2, pass_on)
        await asyncio.sleep(due - loop.time() + 0.002)
        if not self.frozen:
            self._writers.discard(writer)
            writer.close()


@asynccontextmanager
async def relaying(kubeconfig: Path, folder: Path, delay: float = 0) -> AsyncIterator[Relay]:
    """For the kubeconfig of an embedded control plane."""
    config = yaml.safe_load(kubeconfig.read_text())
    cluster = config["clusters"][0]["cluster"]
    relay = Relay(urlsplit(cluster["server"]).port or 443, folder / "relay.kubeconfig", delay)
    server = await asyncio.start_server(relay.serve, "127.0.0.1", 0)
    cluster["server"] = f"https://127.0.0.1:{server.sockets[0].getsockname()[1]}"
    write_private(relay.kubeconfig, yaml.safe_dump(config).encode())
    try:
        yield relay
    finally:
        server.close()
        relay.cut()
