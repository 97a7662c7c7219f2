"""Kills child processes with all that they have started: on request, and when this process dies.

A reaper starts a process, and sends it the id of each child. Only the parent holds the writing end of that
pipe, so the kernel closes it however the parent dies, by SIGKILL too. Unlike Linux's parent-death signal,
that works everywhere and reaches grandchildren.
"""

import os
import shutil
import signal
import sys
import threading
from collections.abc import Mapping, Sequence
from contextlib import nullcontext, suppress
from pathlib import Path
from subprocess import DEVNULL, PIPE, Popen
from typing import Self

import psutil

_PYTHON = sys.executable

# A shell waits in a tenth of Python's memory. It runs this module only if children are left, and kills their
# groups itself if that fails. A service manager may signal every process at once, and this must outlast them.
_WAIT = f"""
trap '' TERM INT HUP
children=
while read -r pid; do
    others=
    for child in $children; do [ "-$child" = "$pid" ] || others="$others $child"; done
    case $pid in -*) children=$others ;; *) children="$others $pid" ;; esac
done
[ -z "$children" ] || "$0" -P -m {__name__} $children || for pid in $children; do kill -9 "-$pid"; done
command -p rm -rf -- "$@"
"""


class ProcessReaper:
    def __init__(self, *, folder: Path | None = None, lock: int | None = None) -> None:
        """`folder` is removed after the children. Each inherits `lock`, so it is held until all are gone."""
        self._folders = [folder] if folder else []
        self._inherited = [] if lock is None else [lock]
        self._mutex = threading.RLock()
        self._children: dict[int, Popen[bytes] | None] = {}
        self.process: Popen[bytes] | None = None

    def spawn(
        self,
        command: Sequence[str],
        log: Path | None = None,
        env: Mapping[str, str] | None = None,
        directory: str | None = None,
    ) -> Popen[bytes]:
        """Starts a child that writes to `log`, or else has three pipes. A terminal's Ctrl-C passes it by."""
        self._start()  # First, so that the child is unguarded only for the time of one write.
        with log.open("wb") if log else nullcontext(PIPE) as output:
            child = Popen(
                command,
                bufsize=0,
                stdin=DEVNULL if log else PIPE,
                stdout=output,
                stderr=output,
                env=env,
                cwd=directory,
                pass_fds=self._inherited,
                start_new_session=True,
            )
        self.adopt(child.pid, child)
        return child

    def adopt(self, pid: int, child: Popen[bytes] | None = None) -> None:
        """Takes on a child that was started in another way."""
        with self._mutex:
            self._start()
            self._children[pid] = child
            self._send(pid)

    def kill(self, pid: int) -> None:
        """Kills a child's process group, and forgets the child. Call it also for one that has exited."""
        with self._mutex:
            if pid in self._children:
                del self._children[pid]
                _kill_group(pid)
                self._send(-pid)

    def close_if_idle(self) -> None:
        with self._mutex:
            if not self._children:
                self.close()

    def close(self) -> None:
        """Kills every child that is left, and ends the reaper's own process. It can be used again."""
        with self._mutex:
            for pid, child in list(self._children.items()):
                kill_tree(pid)
                self.kill(pid)
                if child:
                    child.wait()
            if self.process:
                self.process.communicate()
                self.process = None
            for folder in self._folders:
                shutil.rmtree(folder, ignore_errors=True)

    def __enter__(self) -> Self:
        self._start()
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _start(self) -> None:
        with self._mutex:
            if self.process and self.process.poll() is None:
                return
            if self.process:
                self.process.communicate()  # Closes the pipe of one that was killed.
            self.process = Popen(
                ["/bin/sh", "-c", _WAIT, _PYTHON, *self._folders],
                stdin=PIPE,
                stdout=DEVNULL,
                stderr=DEVNULL,
                env=python_environment(),
                start_new_session=True,
            )
            for pid in self._children:
                self._send(pid)

    def _send(self, number: int) -> None:
        """`123` lists a child, and `-123` takes it off the list."""
        if self.process and self.process.stdin:
            with suppress(BrokenPipeError):
                os.write(self.process.stdin.fileno(), b"%d\n" % number)


def python_environment() -> dict[str, str]:
    """What another Python needs in order to start, and to import what this one does."""
    needed = ("LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH", "PYTHONHOME")
    path = os.pathsep.join(map(os.path.realpath, sys.path))
    return {name: os.environ[name] for name in needed if name in os.environ} | {"PYTHONPATH": path}


def kill_tree(pid: int) -> None:
    """Kills a process, its descendants, and the process groups that any of them leads."""
    kill_descendants(pid)
    _kill_group(pid)
    with suppress(ProcessLookupError, PermissionError):
        os.kill(pid, signal.SIGKILL)


def kill_descendants(pid: int, wait: float = 0) -> None:
    """Kills the children last, and gives each parent `wait` seconds to collect its own.

    In a container, an orphan may stay a zombie for ever.
    """
    with suppress(psutil.Error):
        parent = psutil.Process(pid)
        children = parent.children()
        for generation in (set(parent.children(recursive=True)) - set(children), children):
            for process in generation:
                _kill_group(process.pid)
                with suppress(psutil.Error):
                    process.kill()
            psutil.wait_procs(generation if wait else [], timeout=wait)


def _kill_group(leader: int) -> None:
    # It fails if the process leads no group, if that is empty, or on macOS if it holds only zombies.
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(leader, signal.SIGKILL)


if __name__ == "__main__":
    for orphan in sys.argv[1:]:
        kill_tree(int(orphan))
