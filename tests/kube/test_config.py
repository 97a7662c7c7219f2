import os
import pickle

import pytest

from fleet.errors import UserError
from fleet.kube import config
from fleet.kube.config import Cluster, load_profile

KUBECONFIG = """
current-context: NAME
contexts: [{name: NAME, context: {cluster: NAME, user: shared}}]
clusters: [{name: NAME, cluster: {server: "https://NAME.example.com/prefix/", extensions: null}}]
users: [{name: shared, user: {token: hush-NAME}}]
"""
GOOD = KUBECONFIG.replace("NAME", "a")


@pytest.fixture(autouse=True)
def bare_environment(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    for name in ("KUBECONFIG", "KUBERNETES_SERVICE_HOST", "KUBERNETES_SERVICE_PORT"):
        monkeypatch.delenv(name, raising=False)


def write(path, name):
    path.parent.mkdir(exist_ok=True)
    path.write_text(KUBECONFIG.replace("NAME", name))


def test_the_flag_comes_before_the_variable_the_home_folder_and_the_pod(tmp_path, monkeypatch):
    with pytest.raises(UserError, match="found no kubeconfig"):
        load_profile(Cluster())
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "::1")
    monkeypatch.setattr(config, "SERVICE_ACCOUNT", tmp_path)
    with pytest.raises(UserError, match="automountServiceAccountToken"):
        load_profile(Cluster())
    (tmp_path / "token").touch()
    assert load_profile(Cluster()).url == "https://[::1]:443"
    write(tmp_path / ".kube/config", "home")
    assert load_profile(Cluster()).url == "https://home.example.com/prefix"
    write(tmp_path / "variable", "variable")
    monkeypatch.setenv("KUBECONFIG", "variable")
    assert load_profile(Cluster()).context == "variable"
    write(tmp_path / "flag", "flag")
    assert load_profile(Cluster("~/flag")).context == "flag"
    with pytest.raises(UserError, match=r"cannot read kubeconfig .*typo: No such file"):
        load_profile(Cluster("typo"))


def test_the_first_of_several_files_wins(tmp_path):
    write(tmp_path / "a/config", "a")
    write(tmp_path / "b/config", "b")
    paths = os.pathsep.join(["absent", "a/config", "", "b/config"])
    assert load_profile(Cluster(paths)).context == "a"
    profile = load_profile(Cluster(paths, "b"))
    assert profile.user.token == "hush-a"
    assert (profile.user_file, profile.server_file) == (tmp_path / "a/config", tmp_path / "b/config")
    assert "hush" not in repr(profile)


def test_a_resolved_cluster_means_the_same_in_another_process(tmp_path, monkeypatch):
    write(tmp_path / ".kube/config", "home")
    clusters = [pickle.dumps(cluster.resolved()) for cluster in (Cluster(), Cluster(".kube/config"))]
    monkeypatch.setenv("HOME", "/elsewhere")
    monkeypatch.setenv("KUBECONFIG", "/elsewhere")
    monkeypatch.chdir("/")
    for cluster in map(pickle.loads, clusters):
        assert load_profile(cluster).context == "home"
        assert cluster.resolved().home == str(tmp_path)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no current-context"),
        ("hush", "not valid: Expected `object`"),
        ("users: [hush", "line 2, column 1"),
        (GOOD.replace("hush-a", "[hush]"), r"not valid: .*users\[0\].user.token"),
        (GOOD.replace("current-context: a", "current-context: b"), "no context 'b'; it has: a"),
        (GOOD.replace("cluster: a,", "cluster: b,"), "no cluster 'b'"),
        (GOOD.replace("user: shared", "user: b"), "no user 'b'"),
        (GOOD.replace("server:", "sever:"), "needs a server"),
        (GOOD.replace("https://", "ftp://"), "needs a server"),
        (GOOD.replace("https://", "https://ann:hush@"), "needs a server"),
        (GOOD.replace(".com", ".com:port"), "needs a server"),
        (GOOD.replace("a.example", "a..example"), "needs a server"),
    ],
)
def test_a_bad_kubeconfig_gives_one_line(tmp_path, text, message):
    (tmp_path / "config").write_text(text)
    with pytest.raises(UserError, match=message) as failure:
        load_profile(Cluster("config"))
    assert str(tmp_path / "config") in str(failure.value)
    assert "hush" not in str(failure.value)
