"""What Fleet's containers in a warm Pod run: `prepare` first, and then `relay` beside the synthesizer's.

`relay` takes each synthesis from the shard, and has the supervisor of `wrapper` run it. Whatever ends `relay`
closes the supervisor's pipe, and so ends the program. It never prints what it carries.
"""

import asyncio
import os
import shutil
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO

from fleet.compositions.runners.limits import MAX_OUTPUT_BYTES
from fleet.compositions.runners.pod import courier
from fleet.compositions.runners.pod.courier import KILLED, MAX_STDERR_BYTES, SHARED, TransferError
from fleet.compositions.runners.pod.link import Link

WORK = Path("/.fleet-work")
"""The one volume that the program may write to."""
ORDERS, REPLIES = SHARED / "orders", SHARED / "replies"
CLEAN = "clean"

_INPUTS = (SHARED / "variables", SHARED / "stdin")


def _prepare(ticket: dict[str, Any]) -> int:
    # Linux lets nobody trace a process whose program they may not read, nor open its memory or its pipes.
    courier.copy_shell(0o111)
    os.mkfifo(ORDERS)
    os.mkfifo(REPLIES)
    return 0


class _Stream:
    """A new pipe from the program. It is closed at `limit`, unless only its `tail` is wanted."""

    def __init__(self, name: str, limit: int, *, tail: bool = False) -> None:
        self._path, self._limit, self._tail = SHARED / f"{name}.pipe", limit, tail
        self.content, self.closed = bytearray(), asyncio.Event()
        os.mkfifo(self._path)
        self._descriptor = os.open(self._path, os.O_RDONLY | os.O_NONBLOCK)
        asyncio.get_running_loop().add_reader(self._descriptor, self._read)

    def finish(self) -> bytearray:
        """Call it once no writer is left."""
        while not self.closed.is_set():
            self._read()
        self._path.unlink()
        return self.content

    def _read(self) -> None:
        with suppress(BlockingIOError):
            self.content += (chunk := os.read(self._descriptor, 2**16))
            if self._tail:
                del self.content[: -self._limit]
            if not chunk or (len(self.content) >= self._limit and not self._tail):
                del self.content[self._limit :]
                asyncio.get_running_loop().remove_reader(self._descriptor)
                os.close(self._descriptor)
                self.closed.set()


class _Relay:
    def __init__(self, link: Link, orders: int) -> None:
        self._link, self._orders = link, orders
        self._replies: asyncio.Queue[bytes] = asyncio.Queue()
        self._inputs: asyncio.Queue[list[bytes]] = asyncio.Queue()
        self._cancelled = asyncio.Event()

    async def run(self, replies: asyncio.StreamReader) -> None:
        """Until the shard or the supervisor has gone."""
        work = self._link.run(self._handle), self._hear(replies), self._synthesize_all()
        await _first(*map(asyncio.create_task, work))

    async def _handle(self, message: dict[str, Any], parts: list[bytes]) -> None:
        if message["verb"] == "run":
            self._cancelled.clear()
            self._inputs.put_nowait(parts)
        else:
            self._cancelled.set()

    async def _hear(self, replies: asyncio.StreamReader) -> None:
        async for line in replies:
            self._replies.put_nowait(line)

    async def _synthesize_all(self) -> None:
        untouched = _state_of_work()
        while True:
            await self._synthesize(await self._inputs.get(), untouched)

    async def _synthesize(self, files: list[bytes], untouched: object) -> None:
        for path, content in zip(_INPUTS, files, strict=True):
            path.write_bytes(content)
        (WORK / "tmp").mkdir()
        stdout, status = _Stream("stdout", MAX_OUTPUT_BYTES + 1), _Stream("status", 8)
        stderr = _Stream("stderr", MAX_STDERR_BYTES, tail=True)
        os.write(self._orders, b"start\n")
        await _first(asyncio.create_task(status.closed.wait()), asyncio.create_task(self._cancelled.wait()))
        os.write(self._orders, b"stop\n")
        # The reply comes once every process is gone, so none can meddle with what follows.
        clean = (await self._replies.get()).decode().strip() == CLEAN
        for path in _INPUTS:
            path.unlink()
        clean = clean and await asyncio.to_thread(_clear_work, untouched)
        code = status.finish().strip()
        printed = stdout.finish(), stderr.finish()
        self._link.send("deliver", printed, status=int(code) if code.isdigit() else KILLED, clean=clean)


def _clear_work(untouched: object) -> bool:
    """Whether that has left the volume as it was at first."""
    try:
        shutil.rmtree(WORK / "tmp")
        return _state_of_work() == untouched
    except (OSError, RecursionError):
        return False


def _state_of_work() -> object:
    attributes = []
    with suppress(OSError):  # The file system may have none.
        attributes = [(name, os.getxattr(WORK, name)) for name in os.listxattr(WORK)]
    return list(WORK.iterdir()), WORK.stat().st_mode, attributes


async def _first(*tasks: asyncio.Task[Any]) -> None:
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        for task in done:
            task.result()
    finally:
        for task in tasks:
            task.cancel()


def _relay(ticket: dict[str, Any]) -> int:
    orders = os.open(ORDERS, os.O_WRONLY)
    with REPLIES.open("rb", buffering=0) as replies:
        # Without their names, no program can speak for the supervisor or give it orders.
        ORDERS.unlink()
        REPLIES.unlink()
        with suppress(BrokenPipeError):  # The supervisor has ended, and its container's status says why.
            if replies.readline():
                asyncio.run(_serve(ticket, orders, replies))
    return 0


async def _serve(ticket: dict[str, Any], orders: int, pipe: BinaryIO) -> None:
    replies = asyncio.StreamReader()
    await asyncio.get_running_loop().connect_read_pipe(lambda: asyncio.StreamReaderProtocol(replies), pipe)
    link = await attach(ticket)
    try:
        await _Relay(link, orders).run(replies)
    except TimeoutError:
        raise TransferError(f"the shard was silent for {ticket['silence']:.3g} s") from None


async def attach(ticket: dict[str, Any]) -> Link:
    plain = await asyncio.to_thread(courier.connect_tcp, ticket["host"], ticket["port"])
    reader, writer = await asyncio.open_connection(sock=plain, ssl=courier.tls_context(), server_hostname="")
    try:
        courier.check_certificate(ticket, writer.get_extra_info("ssl_object").getpeercert(binary_form=True))
    except TransferError:
        writer.transport.abort()
        raise
    link = Link(reader, writer, ticket["silence"])
    link.send("attach", token=ticket["token"])
    return link


if __name__ == "__main__":
    sys.exit(courier.main({"prepare": _prepare, "relay": _relay}[sys.argv[1]]))
