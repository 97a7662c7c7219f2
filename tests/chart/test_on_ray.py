"""Runs ray_scenario.py where nothing but loopback exists, since `ray start` cannot keep a worker to it."""

import subprocess
import sys
from pathlib import Path

from fleet.local import binaries, tools
from support.processes import tethered


def test_a_driver_waits_out_another_version_then_converges_on_both_workers():
    # Nothing can be fetched in there.
    binaries.locate(), tools.helm(), tools.bubblewrap()
    isolated = ["unshare", "-rn", "sh", "-ec", '"$0" ip link set lo up; exec "$@"', tools.static_busybox()]
    scenario = tethered(sys.executable, "-m", "pytest", "-q", Path(__file__).with_name("ray_scenario.py"))
    assert subprocess.run([*isolated, *scenario], check=False).returncode == 0
