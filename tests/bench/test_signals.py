import contextlib
import os
import subprocess
import sys

import psutil

from support.waiting import eventually


def runs_fleet(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.cmdline()[2:4] == ["fleet", "run"]


async def test_a_terminated_benchmark_leaves_no_fleet_and_no_folder(tmp_path):
    command = [sys.executable, "-m", "fleet", "bench", "heavy", "--quick"]
    with psutil.Popen(
        command, cwd=tmp_path, env=os.environ | {"TMPDIR": str(tmp_path)}, stdin=subprocess.DEVNULL
    ) as bench:
        try:
            [fleet] = await eventually(lambda: list(filter(runs_fleet, bench.children())))
            assert list(tmp_path.glob("fleet-bench-*"))
        finally:
            bench.terminate()
    assert bench.returncode == 130
    assert not fleet.is_running()
    assert not list(tmp_path.glob("fleet-bench-*"))
