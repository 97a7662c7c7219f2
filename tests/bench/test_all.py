"""Each suite checks its own result, so a quick run that ends well shows that it works."""

import json
import math

import pytest

from bench import SUITES
from bench.population import check_converged, settled, snapshot
from bench.suite import SuiteRun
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
    results = [result for result in report["results"] if "variant" not in result]
    counts = {(result["suite"], result["id"]): result["value"] for result in results}
    assert len(counts) == len(results)
    # A synthesis that takes over a second, as while its worker starts, costs two more than the usual 7.
    assert 7 <= counts["converge", "writes"] <= 9
    assert 7 <= counts["sets", "writes"] <= 9 and counts["sets", "idle_writes"] == 0
    assert counts["flap", "writes"] >= 1 and counts["flap", "failure_delay"] > 0
    assert counts["flux", "record_memory"] > 50
    assert counts["idle", "writes"] == 0
    assert counts["restart", "writes"] == 0
    assert counts["rollout", "needless_writes"] == 0


async def test_a_full_run_measures_on_a_copy_of_the_fleet_that_it_converged():
    run = SuiteRun("any", {}, 1, quick=False)
    async with settled(run, 1, 1) as bed:
        assert snapshot(run, 1, 1).is_dir()
        await check_converged(run, bed)
