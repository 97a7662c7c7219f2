"""Child processes that cannot outlive this one."""

import contextlib
import os
import signal
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Self


class Tether:
    """A process group that is killed when this process ends, however it ends.

    The group's leader is a shell that waits for the end of a pipe which only this process can write to.
    Being a group of its own also keeps a terminal's Ctrl-C from the children, so their parent can
    still use them while it shuts down.
    """

    def __init__(self, lock: int) -> None:
        """Every child inherits the descriptor `lock`, so that it is held until the last of them is gone."""
        self._lock = lock
        self._children: list[subprocess.Popen[bytes]] = []
        self._leader = subprocess.Popen(
            ["/bin/sh", "-c", "trap '' HUP INT TERM; read _; kill -s KILL 0"],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            process_group=0,
        )

    def spawn(
        self, command: Sequence[str], log: Path, env: Mapping[str, str] | None = None
    ) -> subprocess.Popen[bytes]:
        with log.open("wb") as output:
            child = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                env=env,
                process_group=self._leader.pid,
                pass_fds=[self._lock],
            )
        self._children.append(child)
        return child

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        # The leader is not reaped yet, so its id cannot have passed to another group.
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self._leader.pid, signal.SIGKILL)
        self._leader.communicate()
        for child in self._children:
            child.wait()


def last_line(log: Path) -> str:
    """A program's last words, which are usually why it exited."""
    lines = log.read_text(errors="replace").strip().splitlines()
    return lines[-1][-300:] if lines else "it printed nothing"
