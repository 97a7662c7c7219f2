"""The peers themselves are no part of CI. `fleet bench peers --quick --peers DIR` tries them."""

import json
from contextlib import nullcontext
from dataclasses import replace

import pytest
from rich.console import Console

from bench import peers, report, testbed
from bench.peers import kro, ours
from bench.peers.contender import Cost, cost_of
from bench.peers.folder import Lacking
from bench.plot import plot
from bench.suite import SuiteRun, WrongResult, run_suite
from fleet.compositions.crds import definitions
from fleet.errors import UserError
from fleet.kube.kinds import CRD
from fleet.local import ControlPlane


def install(folder, programs, crds):
    (folder / "crds").mkdir(parents=True)
    (folder / "crds/all.json").write_text(json.dumps(crds))
    for name in programs:
        (folder / name).write_bytes(b"\x7fELF\npath\texample.com/peer/cmd\nmod\texample.com/peer\tv1.2.3\t\n")
        (folder / name).chmod(0o755)


@pytest.fixture
def only_eno(tmp_path, monkeypatch):
    """A run with made-up costs."""

    async def cost(run, contender, count):
        return Cost(10, 50, 90, 13, 200, 190) if contender.is_peer else Cost(90, 10, 40, 9, 300, 95)

    monkeypatch.setattr(peers, "cost_of", cost)
    monkeypatch.setattr(peers, "applies_floor", lambda *_: 360)
    install(tmp_path / "eno", ["eno-controller", "eno-reconciler"], definitions())
    install(tmp_path / "flux", ["helm-controller"], [])
    return run_suite("peers", {"peers": tmp_path, "workers": 7}, repeats=1, quick=False)


def test_the_peers_that_are_there_are_raced_against_their_targets(only_eno):
    figures = {result.id: (result.value, result.met) for result in only_eno.results}
    assert {id.partition(".")[0] for id in figures} == {"eno", "exec", "applies"}
    assert figures["eno.rate_ratio"] == (9, True)
    assert figures["eno.rss_ratio"] == (1.5, False)
    assert figures["eno.pss_ratio"] == (0.5, True)
    assert figures["exec.applies_share"] == (25, None)


def test_the_report_has_the_settings_and_what_is_lacking(only_eno):
    console = Console(record=True, width=1000)
    console.print(report.as_table(only_eno))
    stored = "\n".join(report.as_json([only_eno])["suites"]["peers"]["notes"])
    for text in (console.export_text(), stored):
        assert "Eno: eno-controller v1.2.3 --concurrency-limit=7" in text
        assert "flux lacks the program kustomize-controller and" in text
        assert "flux lacks in crds the CRD of helmreleases.helm.toolkit.fluxcd.io" in text


def test_the_plot_has_only_the_ratios_of_rate_and_memory(only_eno, tmp_path):
    plot(only_eno, tmp_path / "plot.svg")
    drawn = (tmp_path / "plot.svg").read_text()
    assert "rate against Eno" in drawn and "RSS against Eno" in drawn
    assert "rate, Eno" not in drawn and "CPU" not in drawn


def test_only_crds_are_taken_from_the_folder_and_a_program_must_be_executable(tmp_path):
    crd = {"apiVersion": CRD.api_version, "kind": CRD.kind, "metadata": {"name": kro.GRAPH.resource}}
    install(tmp_path / "kro", ["kro"], [crd, crd | {"kind": "Deployment", "metadata": {"name": "kro"}}])
    assert kro.contender(tmp_path, 1).crds == [crd]
    (tmp_path / "kro/kro").chmod(0o644)
    with pytest.raises(Lacking, match=r"lacks the program kro$"):
        kro.contender(tmp_path, 1)


def test_a_single_race_without_its_peer_is_refused(tmp_path):
    with pytest.raises(UserError, match=r"cannot race kro: .*/kro lacks the program kro"):
        run_suite("peers", {"peers": tmp_path, "race": "kro"}, repeats=1, quick=True)


def test_all_suites_together_run_each_race_once():
    assert peers.SUITE.variants() == [{}]


async def test_an_outcome_counts_only_if_the_config_maps_are_there(tmp_path, monkeypatch):
    run = SuiteRun("peers", {}, 1, quick=True)
    idle = replace(ours.inline(), start=lambda _: nullcontext([]), is_ready=lambda _: True)
    with ControlPlane(tmp_path, controller_manager=False) as plane:
        monkeypatch.setattr(testbed, "_shared_plane", lambda: plane)
        cost = await cost_of(run, ours.manifests("--runtime", "process"), 1)
        assert cost.writes > 3 and 0 < cost.pss <= cost.rss
        with pytest.raises(WrongResult, match="makes exactly the ConfigMaps"):
            await cost_of(run, idle, 1)
