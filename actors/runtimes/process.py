"""Actors as processes on this machine, without Ray."""

import asyncio
import contextlib
import os
import pickle
import socket
import subprocess
import sys
from collections.abc import AsyncIterator
from pathlib import Path

from actors.messages import Message
from actors.runtimes.capacity import local_capacity
from actors.runtimes.channel import Channel
from actors.runtimes.runtime import ActorSpec, Inbox, socket_folder
from actors.runtimes.unix_sockets import run_actor
from fleet.processes.reaper import ProcessReaper

# The path is not passed as PYTHONPATH, which a credential plugin in another Python would inherit.
_PROGRAM = f"import sys; sys.path[:] = sys.argv[1:]; from {__name__} import main; main()"


@contextlib.asynccontextmanager
async def open_processes() -> AsyncIterator["ProcessRuntime"]:
    folder = socket_folder()
    with ProcessReaper(folder=folder) as reaper:
        yield ProcessRuntime(folder, reaper)


class ProcessRuntime:
    def __init__(self, folder: Path, reaper: ProcessReaper) -> None:
        self.capacity = local_capacity()
        self._folder = folder
        self._reaper = reaper

    def spawn(self, role: ActorSpec, inbox: Inbox) -> "_ProcessHandle":
        return _ProcessHandle(role, inbox, self._folder, self._reaper)

    async def watch(self) -> None:
        await asyncio.Future()


class _ProcessHandle:
    def __init__(self, role: ActorSpec, inbox: Inbox, folder: Path, reaper: ProcessReaper) -> None:
        # The folder is gone if something has tidied the temporary files of a long-running machine.
        folder.mkdir(mode=0o700, exist_ok=True)
        self._address = folder / role.name
        self._channel = Channel(inbox)
        ours, theirs = socket.socketpair()
        with theirs:
            # multiprocessing would add a process to track resources, and load the CLI in each child.
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-c", _PROGRAM, *map(str, sys.path)],
                stdin=subprocess.PIPE,
                pass_fds=[theirs.fileno()],
                # A terminal's Ctrl-C then reaches only the driver, which stops things in order.
                process_group=0,
            )
            assert self._process.stdin
            with contextlib.suppress(BrokenPipeError), self._process.stdin as stdin:
                pickle.dump((role, theirs.fileno(), folder), stdin)
        self._life = asyncio.create_task(self._follow(ours, reaper))

    def send(self, message: Message) -> None:
        self._channel.send(message)

    def kill(self) -> None:
        self._process.kill()
        self._channel.close()

    async def wait(self) -> bool:
        await asyncio.shield(self._life)
        return True

    async def _follow(self, ours: socket.socket, reaper: ProcessReaper) -> None:
        process = self._process
        reaper.adopt(process.pid)
        await asyncio.get_running_loop().create_unix_connection(lambda: self._channel, sock=ours)
        await self._channel.closed.wait()
        # It may only have closed its socket. Its group is killed along with what it left running.
        process.kill()
        reaper.kill(process.pid)
        while process.poll() is None:
            await asyncio.sleep(0.005)
        self._channel.close()
        self._address.unlink(missing_ok=True)


def main() -> None:
    role, descriptor, folder = pickle.load(sys.stdin.buffer)
    os.set_inheritable(descriptor, False)
    run_actor(role, socket.socket(fileno=descriptor), folder)
