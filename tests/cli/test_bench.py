import json
import subprocess
import sys
from pathlib import Path


def test_a_quick_run_takes_sizes_and_keeps_progress_out_of_its_json(tmp_path):
    fleet = Path(sys.executable).with_name("fleet")
    command = [fleet, "bench", "placement", "--quick", "--json", "--shards", "16"]
    done = subprocess.run(command, capture_output=True, text=True, check=True, cwd=tmp_path)
    report = json.loads(done.stdout)
    figures = {result["name"]: result["value"] for result in report["results"]}
    assert 1 <= figures["capped tail: fullest"] <= 1.02 < figures["capped tail: fullest, hashing"]
    assert figures["10 to 9: others moved"] == 0
    assert not any("target" in result for result in report["results"])
    assert report["suites"]["placement"]["sizes"] == {"tenants": 20_000, "shards": 16}
    assert report["versions"]["numpy"] and report["hardware"]["cores"]
    assert "placement: rebalancing (1/1)" in done.stderr
