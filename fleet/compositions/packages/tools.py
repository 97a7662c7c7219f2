"""Runs git, helm or kustomize on what others have written, under limits of memory and size."""

import shutil
from collections.abc import Mapping, Sequence
from typing import Final

from fleet.compositions.runners.interface import Printed
from fleet.compositions.runners.limits import MAX_OUTPUT_BYTES
from fleet.errors import UserError
from fleet.processes.child import ChildProcess

MAX_BYTES: Final = 100 * 2**20
"""Of a download, and of what it unpacks to."""
MAX_MEMORY: Final = 2**30
_LIMITED: Final = f'ulimit -d {MAX_MEMORY // 1024}; ulimit -f {MAX_BYTES // 512}; ulimit -c 0; exec "$@"'


class ToolError(Exception):
    def __init__(self, cause: str, stderr: bytes) -> None:
        super().__init__(cause)
        self.stderr = stderr


async def run_tool(command: Sequence[str], env: Mapping[str, str], stdin: bytes = b"") -> Printed:
    """Raises ToolError, whose `stderr` may hold secrets, or UserError."""
    if (program := shutil.which(command[0], path=env["PATH"])) is None:
        raise UserError(f"{command[0]} is not on Fleet's PATH")
    if any("\0" in word for word in (*command, *env.values())):
        raise UserError(f"{command[0]} cannot be given a NUL character")
    child = ChildProcess(["/bin/sh", "-c", _LIMITED, "sh", program, *command[1:]], env, "/")
    try:
        await child.exchange(stdin, lambda stdout: len(stdout) > MAX_OUTPUT_BYTES, last=True)
    finally:
        await child.end()
    if len(child.stdout) > MAX_OUTPUT_BYTES:
        raise ToolError(f"{command[0]} printed more than {MAX_OUTPUT_BYTES // 2**20} MiB", b"")
    if child.status and (b"runtime.goexit" in child.stderr or b"out of memory" in child.stderr):
        raise ToolError(f"{command[0]} crashed; it may have {MAX_MEMORY // 2**20} MiB of memory", b"")
    if child.status:
        raise ToolError(f"{command[0]} {child.ending()}", child.stderr)
    return Printed(bytes(child.stdout), child.stderr)
