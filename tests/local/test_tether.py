import os
import signal
import subprocess
import sys

import psutil
import pytest

from support.processes import alive
from support.waiting import eventually

PARENT = """
import signal, sys
from pathlib import Path
from fleet.local.tether import Tether

signal.signal(signal.SIGINT, lambda *_: print("interrupted", flush=True))
with open(sys.argv[1] + "/lock", "w") as lock, Tether(lock.fileno()) as tether:
    child = tether.spawn(["sleep", "600"], Path(sys.argv[1], "log"))
    print("started", flush=True)
    sys.stdin.read()
    print(child.wait(), flush=True)
"""


@pytest.fixture
def parent(tmp_path):
    command = [sys.executable, "-c", PARENT, tmp_path]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, **pipes, text=True, start_new_session=True) as parent:
        assert parent.stdout.readline() == "started\n"
        yield parent
        parent.kill()


@pytest.mark.parametrize("kill", [os.kill, os.killpg])
async def test_children_die_with_a_killed_parent(parent, kill):
    children = psutil.Process(parent.pid).children()
    assert len(children) == 2
    kill(parent.pid, signal.SIGKILL)
    await eventually(lambda: not alive(children))


def test_ctrl_c_reaches_the_parent_alone(parent):
    os.killpg(parent.pid, signal.SIGINT)
    assert parent.stdout.readline() == "interrupted\n"
    (child,) = [p for p in psutil.Process(parent.pid).children() if p.name() == "sleep"]
    child.terminate()
    assert parent.communicate()[0] == f"{-signal.SIGTERM}\n"
