import os
import subprocess
import sys
from importlib.metadata import version

import pytest

from actors.settings import FleetSettings
from fleet.cli import main
from fleet.cli.flags import ClusterFlags
from fleet.cli.run_flags import RunFlags
from fleet.cli.signature import flattened
from fleet.kube.config import Cluster


@pytest.fixture
def invoke(monkeypatch, capsys, own_logging):
    """Calls the command in this process. Gives its exit status and what it printed on standard error."""
    monkeypatch.setenv("KUBECONFIG", "/nonexistent")

    def invoke(*arguments):
        with pytest.raises(SystemExit) as exit:
            main.main(list(arguments))
        return exit.value.code or 0, capsys.readouterr().err

    return invoke


@pytest.fixture
def settings(invoke):
    """The settings that `fleet run` gives its driver."""

    def settings(*arguments):
        command = main.load("run")
        command.callback = flattened(settings_of)
        return command.main(list(arguments), standalone_mode=False)

    def settings_of(cluster: ClusterFlags, flags: RunFlags):
        return flags.settings(cluster.cluster())

    return settings


def test_the_module_is_the_command():
    printed = subprocess.check_output([sys.executable, "-m", "fleet", "--version"], text=True)
    assert printed == f"fleet {version('fleet-reconciler')}\n"


@pytest.mark.parametrize(("name", "needed"), [("status", set()), ("explain", {"cel_expr_python"})])
def test_a_question_starts_without_the_heavy_libraries(name, needed):
    program = f"import sys; from fleet.cli import main; main.load('{name}'); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    heavy = {"ray", "numpy", "prometheus_client", "rattler", "cel_expr_python", "fleet.cli.run"}
    assert heavy.intersection(loaded) <= needed


@pytest.mark.parametrize("name", main.COMMANDS)
def test_every_command_has_help(invoke, name):
    assert invoke(name, "--help") == (0, "")


def test_the_flags_defaults_are_the_drivers(settings):
    found = settings()
    assert found == FleetSettings(cluster=Cluster().resolved(), controllers=found.controllers)
    assert (found.limits.popitem()[1], found.paces.popitem()[1]) == (10, 60)


def test_a_flag_wins_over_its_environment_variable(settings, monkeypatch):
    for name, value in {"SHARDS": "3", "MAX_SHARDS": "5", "LEASE_DURATION": "1m30s", "QPS": ""}.items():
        monkeypatch.setenv(f"FLEET_{name}", value)
    found = settings("--shards", "4", "--listen", "[::1]:0", "--log-level", "DEBUG")
    assert (found.shards, found.max_shards, found.lease_duration) == (4, 5, 90)
    assert (found.listen, found.log_level) == (("::1", 0), "debug")


def test_the_url_to_notify_is_in_no_text_of_the_settings_and_no_child_inherits_it(settings, monkeypatch):
    monkeypatch.setenv("FLEET_NOTIFY", "http://127.0.0.1:1/hunter2\n")
    found = settings()
    assert found.controllers[-1].webhook.url == "http://127.0.0.1:1/hunter2"
    assert "hunter2" not in repr(found) and "FLEET_NOTIFY" not in os.environ


def test_lists_may_be_repeated_or_separated_by_commas(settings):
    (controller,) = settings("--shared-namespaces", "a, b,", "--shared-namespaces", "c,a").controllers
    assert controller.options.shared_namespaces == ("a", "b", "c")


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        ("stats", "Did you mean 'status'?"),
        ("run --shard 3", "fleet run --help"),
        ("run --shards many", "--shards must be a number or auto"),
        ("run --shards 0", "--shards must be auto, or 1 to 1024"),
        ("run --runtime threads", "'ray', 'process'"),
        ("run --concurrency-limit 0", "--concurrency-limit"),
        ("run --synthesis-timeout 30", "--synthesis-timeout: '30' is not a duration"),
        ("run --rollout-cooldown -1s", "--rollout-cooldown must be at least 0"),
        ("run --listen 8080", "--listen must be HOST:PORT"),
        ("run --listen localhost:65536", "--listen must be HOST:PORT"),
        ("run --composition-namespace a/b", "--composition-namespace"),
        ("run --composition-label-selector a=(", "--composition-label-selector"),
        ("run --notify hook", "--notify must be one https://"),
        ("run --notify http://127.0.0.1:1/ --controllers rivven", "--notify needs compositions"),
        ("crds --controllers compositions,nope", "--controllers must be among compositions"),
        ("status -o yaml", "'text', 'json'"),
        ("status --namespace A/b", "--namespace"),
        ("dev -f \x1b[2Jmissing.yaml", "missing.yaml: No such file"),
        ("dev -f /dev/null", "/dev/null holds no objects"),
        ("dev --binaries /nonexistent", "no executable etcd"),
        ("\x1b[2J", "No such command"),
    ],
)
def test_a_mistake_is_one_printable_line(invoke, arguments, advice):
    status, printed = invoke(*arguments.split())
    assert status == 2
    assert advice in printed
    assert printed.removesuffix("\n").isprintable()
