"""The Dockerfile's steps, in a folder and without a container engine.

The dependencies are borrowed from this environment. `make test-deploy` builds the whole image.
"""

import json
import os
import re
import shutil
import subprocess
import sysconfig
import venv
from dataclasses import dataclass
from pathlib import Path

import pytest

from fleet.compositions.runners.pod import courier
from fleet.local import tools
from fleet.local.node import sandbox
from support.chart import ROOT, documents, render, the

STEPS = re.findall(r"^([A-Z]+) (.*)", (ROOT / "Dockerfile").read_text().replace("\\\n", ""), re.MULTILINE)
NEEDS_ROOT = ("apt-get", "useradd", "/usr/local/bin")


def only(instruction):
    (argument,) = [argument for name, argument in STEPS if name == instruction]
    return argument


@dataclass
class Image:
    folder: Path

    def moved(self, text):
        return re.sub(r"(?<![\w/])/(src|home)\b", rf"{self.folder}/\1", text)

    def copy(self, *sources, to):
        target = Path(self.moved(to))
        for source in sources:
            assert f"!{Path(source).parts[0]}" in (ROOT / ".dockerignore").read_text().splitlines()
            if (ROOT / source).is_dir():
                shutil.copytree(ROOT / source, target, ignore=shutil.ignore_patterns("__pycache__"))
            else:
                target.mkdir(exist_ok=True)
                shutil.copy(ROOT / source, target)

    def run(self, *command):
        """As the chart's Pods do: with the image's user and variables, a read-only root, and no checkout."""
        user, group = map(int, only("USER").split(":"))
        variables = [word.split("=") for word in self.moved(only("ENV")).split()]
        container = {
            "command": command,
            "env": [{"name": name, "value": value} for name, value in variables],
            "securityContext": {"runAsUser": user, "runAsGroup": group},
        }
        image = sandbox.Image(Path("/"), str(self.folder / "bin"))
        words = sandbox.arguments({"spec": {}}, container, image, self.folder, ROOT / "fleet")
        result = subprocess.run(
            [tools.bubblewrap(), "--unshare-net", *words], env={}, capture_output=True, text=True
        )
        assert result.returncode == 0, result.stderr
        return result.stdout


@pytest.fixture(scope="module")
def image(tmp_path_factory):
    """A virtual environment stands in for the base image's Python."""
    image = Image(tmp_path_factory.mktemp("image"))
    venv.create(image.folder, symlinks=True)
    (packages,) = image.folder.glob("lib/*/site-packages")
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    (image.folder / "home/fleet").mkdir(parents=True)
    path = f"{image.folder / 'bin'}{os.pathsep}{os.defpath}"
    for instruction, argument in STEPS:
        if instruction == "COPY":
            *sources, target = argument.split()
            image.copy(*sources, to=target)
        elif instruction == "RUN" and not any(word in argument for word in NEEDS_ROOT):
            command = ["sh", "-c", image.moved(argument)]
            subprocess.run(command, env=os.environ | {"PATH": path}, cwd=image.folder, check=True)
    yield image
    shutil.rmtree(image.folder)


def test_the_entry_point_has_every_controller(image):
    printed = image.run(*json.loads(only("ENTRYPOINT")), "crds", "--controllers", "compositions,flux,rivven")
    assert {crd["spec"]["names"]["kind"] for crd in documents(printed)} >= {"Composition", "RivvenCluster"}


def test_it_has_what_shards_synthesis_pods_and_kuberay_start(image):
    modules = (
        courier.__name__,
        "actors.runtimes.ray_cluster",
        "ray.scripts.scripts",
        "ray.autoscaler._private.kuberay.run_autoscaler",
        "ray.autoscaler.v2.monitor",
    )
    program = f"import fleet, {', '.join(modules)}; print(fleet.__file__, ray.__version__)"
    origin, version = image.run("python3", "-I", "-c", program).split()
    assert Path(origin).is_relative_to(image.folder)
    assert version == the(render({"ray": {"enabled": True}}), "RayCluster")["spec"]["rayVersion"]
    assert (image.folder / "home/fleet/ray_bootstrap_config.yaml").read_text() == "{}\n"


def test_its_user_is_the_charts():
    security = the(render(), "Deployment")["spec"]["template"]["spec"]["securityContext"]
    assert only("USER") == f"{security['runAsUser']}:{security['runAsGroup']}"
