"""Each suite checks its own result, so a quick run that ends well shows that it works."""

import json
import math

import pytest

from bench import SUITES
from support.fleet import fleet


@pytest.mark.timeout(900)
def test_every_suite_works_and_leaves_its_figures_and_a_plot(tmp_path):
    done = fleet("bench", "all", "--quick", "--json", cwd=tmp_path, timeout=900)
    assert done.returncode == 0, done.stderr
    report = json.loads(done.stdout)
    assert {result["suite"] for result in report["results"]} == set(SUITES)
    assert all(math.isfinite(result["value"]) and "target" not in result for result in report["results"])
    assert {"converge-inputs-yes", "converge-runner-exec"} < report["suites"].keys()
    for title in report["suites"]:
        assert json.loads((tmp_path / "bench-results" / f"{title}.json").read_text())["suites"].keys() == {
            title
        }
        assert title in (tmp_path / "bench-results" / f"{title}.svg").read_text()
    counts = {(r["suite"], r["name"]): r["value"] for r in report["results"] if "variant" not in r}
    assert counts["converge", "writes"] == 9
    assert counts["flux", "memory, records alone"] > 50
    assert counts["idle", "writes other than Leases"] == 0
    assert counts["restart", "writes other than repairs and their Events"] == 0
    assert counts["rollout", "writes to resources that did not change"] == 0
