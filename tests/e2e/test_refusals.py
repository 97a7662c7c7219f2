"""A person's mistake gives one line that says what to do, and exit status 2."""

import json
import socket
import subprocess

import pytest

from support.fleet import fleet, refusal

RUN = ["run", "--runner", "exec", "--listen", "127.0.0.1:0"]


@pytest.mark.parametrize("command", [RUN, ["status"]], ids=["run", "status"])
def test_an_unreachable_server(command, plane, tmp_path):
    # Bound, so that it stays ours, and not listening.
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        config = json.loads(plane.kubeconfig.read_text())
        config["clusters"][0]["cluster"]["server"] = f"https://{address}"
        (tmp_path / "config").write_text(json.dumps(config))
        line = refusal(*command, "--kubeconfig", tmp_path / "config")
    assert address in line
    assert "check that the cluster is running" in line


def test_a_bad_kubeconfig(tmp_path):
    (tmp_path / "config").write_text("clusters: [\n")
    line = refusal(*RUN, env={"KUBECONFIG": tmp_path / "config"})
    assert f"kubeconfig {tmp_path}/config" in line
    assert "line 2" in line


def test_a_malformed_file_is_refused_before_anything_starts(tmp_path):
    (tmp_path / "app.yaml").write_text("apiVersion: v1\nkind: ConfigMap\nmetadata: {name: a\n")
    line = refusal("dev", "-f", "app.yaml", cwd=tmp_path)
    assert "app.yaml" in line
    assert "line 4" in line
    assert [path.name for path in tmp_path.iterdir()] == ["app.yaml"]


def test_missing_crds_then_a_missing_right_then_a_port_in_use(new_plane, tmp_path):
    plane = new_plane(controller_manager=False)
    assert "fleet crds" in refusal(*RUN, "--kubeconfig", plane.kubeconfig)

    kubectl = [plane.kubectl, "--kubeconfig", plane.kubeconfig, "--cache-dir", tmp_path]
    subprocess.run([*kubectl, "apply", "-f", "-"], input=fleet("crds").stdout, text=True, check=True)
    subprocess.run([*kubectl, "wait", "--for=condition=Established", "crd", "--all"], check=True)
    assert "grant" in refusal(*RUN, "--kubeconfig", plane.kubeconfig_for("visitor"))

    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        line = refusal(*RUN, "--kubeconfig", plane.kubeconfig, "--listen", address)
    assert address in line
    assert "--listen" in line
