"""A TCP relay on loopback, for connections to the API server that are cut or fall silent."""

import asyncio
import contextlib
from dataclasses import dataclass

import yaml

from fleet.kube.config import Cluster


@dataclass(eq=False)
class Link:
    writers: list
    silent: bool = False
    stale: bool = False
    lose_answer: bool = False

    def cut(self):
        for writer in self.writers:
            writer.transport.abort()


class Relay:
    """Use `async with Relay(plane, tmp_path) as relay`, and connect to `relay.cluster`.

    The methods act on the connections that are open now. With `proxy` it is an HTTP proxy instead,
    which speaks TLS itself if it is given that context.
    """

    def __init__(self, plane, folder, proxy=False, tls=None):
        self.links = set()
        self.accepted = 0
        self.refusing = self._frozen = False
        self.greeting = b"HTTP/1.1 200 OK\r\n\r\n"
        self._plane = plane
        self._path = folder / "relay.kubeconfig"
        self._proxy = proxy
        self._tls = tls
        self.cluster = Cluster(str(self._path))

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._serve, "127.0.0.1", 0, ssl=self._tls)
        address = f"127.0.0.1:{self._server.sockets[0].getsockname()[1]}"
        config = yaml.safe_load(self._plane.kubeconfig.read_text())
        proxy = f"{'https' if self._tls else 'http'}://{address}"
        change = {"proxy-url": proxy} if self._proxy else {"server": f"https://{address}"}
        config["clusters"][0]["cluster"].update(change)
        self._path.write_text(yaml.safe_dump(config))
        return self

    async def __aexit__(self, *_):
        self._server.close()
        self.cut()
        while self.links:
            await asyncio.sleep(0.01)

    def cut(self):
        for link in self.links:
            link.cut()

    def silence(self):
        """Nothing passes any more, not even a close."""
        for link in self.links:
            link.silent = True

    def go_down(self, frozen=False):
        """For new connections too. They are refused, or else accepted and never answered."""
        self.refusing, self._frozen = not frozen, frozen
        self.silence() if frozen else self.cut()

    def come_back(self):
        self.refusing = self._frozen = False
        self.cut()

    def make_stale(self):
        """The next request is lost, and its connection reset."""
        for link in self.links:
            link.stale = True

    def lose_answers(self):
        """The next request arrives, and its connection is reset when the answer comes."""
        for link in self.links:
            link.lose_answer = True

    async def _serve(self, reader, writer):
        link = Link([writer], silent=self._frozen)
        self.links.add(link)
        self.accepted += 1
        try:
            if self.refusing:
                return
            if self._proxy:
                await reader.readuntil(b"\r\n\r\n")
                writer.write(self.greeting)
            far_reader, far_writer = await asyncio.open_connection("127.0.0.1", self._plane.port)
            link.writers.append(far_writer)
            await asyncio.gather(
                self._pump(link, reader, far_writer, lambda: link.stale),
                self._pump(link, far_reader, writer, lambda: link.lose_answer),
            )
        except OSError:
            pass  # The API server is down; the client sees its connection cut.
        finally:
            link.cut()
            self.links.discard(link)

    async def _pump(self, link, reader, writer, doomed):
        with contextlib.suppress(OSError):
            while (data := await reader.read(65536)) and not doomed():
                if not link.silent:
                    writer.write(data)
                    await writer.drain()
        if not link.silent:
            link.cut()
