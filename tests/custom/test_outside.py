"""The tutorial's controller as its reader has it: in a folder of their own."""

import os
import re
import shutil
import signal
import subprocess
import sys

import pytest
import yaml

from fleet.engine import partitions
from fleet.kube.install import apply_all
from fleet.kube.kinds import CONFIG_MAP, NAMESPACE, Kind
from support.fleet import Fleet, environment, fleet, refusal

SITE = Kind("shop.example.com", "v1", "Site", "sites")


@pytest.fixture
def folder(pytestconfig, tmp_path):
    return shutil.copytree(pytestconfig.rootpath / "examples/controller", tmp_path / "shop")


def test_the_tutorial_quotes_the_example(pytestconfig, folder):
    tutorial = (pytestconfig.rootpath / "docs/controllers.md").read_text()
    blocks = re.findall(r"```python\n(.*?)```", tutorial, re.DOTALL)
    source = "".join(file.read_text() for file in folder.glob("*.py"))
    assert len(blocks) >= 3
    assert [block for block in blocks if block not in source] == []


def test_the_examples_own_test_passes_on_a_control_plane_from_the_fixtures(folder):
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:asyncio"]
    done = subprocess.run(command, cwd=folder, env=environment(), capture_output=True, text=True)
    assert "1 passed" in done.stdout and done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize("runtime", ["process", "ray"])
async def test_it_runs_sharded_and_survives_the_kill_of_a_shard(plane, client, namespace, folder, runtime):
    await apply_all(
        client, yaml.safe_load_all(fleet("crds", "--controllers", "sites:controller", cwd=folder).stdout)
    )
    await client.patch(NAMESPACE, "", namespace, {"metadata": {"labels": {partitions.SPREAD_LABEL: "true"}}})
    names = [f"site-{index}" for index in range(24)]

    async def publish(title):
        for name in names:
            site = {
                "metadata": {"name": name, "namespace": namespace},
                "spec": {"title": title, "replicas": 0},
            }
            await client.apply(SITE, {"apiVersion": SITE.api_version, "kind": SITE.kind} | site)

        async def shown():
            found = await client.items(CONFIG_MAP, namespace=namespace, labels=partitions.LABEL)
            return [page["data"]["index.html"] for page in found] == [f"<h1>{title}</h1>"] * len(names)

        await running.until(shown)

    def busy_shards():
        shards = running.status()["shards"]
        return len(shards) == 2 and all(shard["objects"] for shard in shards) and shards

    flags = (
        "--controllers",
        "sites:controller",
        "--runtime",
        runtime,
        "--shards",
        2,
        "--namespace",
        namespace,
    )
    with Fleet("run", *flags, kubeconfig=plane.kubeconfig, cwd=folder) as running:
        await running.ready()
        await publish("before")
        victim = (await running.until(busy_shards))[0]["pid"]
        assert victim in [process.pid for process in running.processes()]
        os.kill(victim, signal.SIGKILL)
        await publish("after")
        assert re.search(
            r"^site_controller_reconciliations_total [1-9]", running.get("/metrics")[1], re.MULTILINE
        )
        assert await running.stop() == 0
    for name in names:
        await client.delete(SITE, namespace, name)


@pytest.mark.parametrize(
    ("source", "line"),
    [
        (
            "x = 1\nimport no_such_thing",
            "cannot import mine: ModuleNotFoundError: .*'no_such_thing' .mine.py, line 2",
        ),
        ("def broken(:", "cannot import mine: SyntaxError: .*mine.py, line 1"),
        (
            "from sites import controller as other",
            "mine:controller is not a fleet.Controller; try mine:other",
        ),
        (None, "cannot import mine: .*run Fleet in the folder that holds it"),
    ],
)
def test_a_module_that_cannot_be_used_gives_one_line(plane, folder, source, line):
    if source:
        (folder / "mine.py").write_text(source)
    env = {"KUBECONFIG": plane.kubeconfig}
    assert re.search(line, refusal("run", "--controllers", "mine:controller", cwd=folder, env=env))
