"""The chart, and the real `helm`."""

import asyncio
import json
import os
import subprocess
import tempfile
from pathlib import Path

import yaml

from fleet.kube.kinds import NAMESPACE, Kind
from fleet.local import tools

ROOT = Path(__file__).parents[2]
CHART = ROOT / "helm/fleet"
RAY_CLUSTER = Kind("ray.io", "v1", "RayCluster", "rayclusters")
ALL_CONTROLLERS = {"flux": {"enabled": True}, "rivven": {"enabled": True}}
MONITORING = {"monitoring": {"serviceMonitor": True, "alerts": True, "dashboard": True}}

_UNCHECKED = "--disable-openapi-validation"
"""Without it Helm parses an OpenAPI document for each object, only to leave the checking to the server."""


class Refused(Exception):
    pass


def helm(*arguments, values=None, kubeconfig=os.devnull):
    """Returns its output. A warning counts as a refusal: that is how the server reports an unknown field."""
    with tempfile.TemporaryDirectory() as home:
        result = subprocess.run(
            [tools.helm(), *map(str, arguments), *([] if values is None else ["--values", "-"])],
            input=json.dumps(values),
            env={"HOME": home, "KUBECONFIG": str(kubeconfig)},
            capture_output=True,
            text=True,
            timeout=120,
        )
    if result.returncode or result.stderr:
        raise Refused(result.stderr or result.stdout)
    return result.stdout


def documents(text):
    return [document for document in yaml.load_all(text, yaml.CSafeLoader) if document]


def render(values=None, name="fleet", namespace="fleet-system"):
    return documents(helm("template", name, CHART, "--namespace", namespace, values=values or {}))


def of_kind(objects, kind):
    return [obj for obj in objects if obj["kind"] == kind]


def the(objects, kind):
    (found,) = of_kind(objects, kind)
    return found


def ray_groups(cluster):
    """The head's, and the workers'."""
    return cluster["spec"]["headGroupSpec"], *cluster["spec"]["workerGroupSpecs"]


async def restricted_namespace(client, name):
    labels = {f"pod-security.kubernetes.io/{mode}": "restricted" for mode in ("enforce", "warn")}
    await client.create(NAMESPACE, {"metadata": {"name": name, "labels": labels}})
    return name


class Release:
    def __init__(self, plane, namespace):
        self._plane, self.namespace = plane, namespace

    async def install(self, values, chart=CHART):
        await self._helm("install", "fleet", chart, _UNCHECKED, values=values)

    async def upgrade(self, values, chart=CHART):
        await self._helm("upgrade", "fleet", chart, _UNCHECKED, values=values)

    async def uninstall(self):
        await self._helm("uninstall", "fleet")

    async def manifest(self):
        return documents(await self._helm("get", "manifest", "fleet"))

    async def _helm(self, *arguments, values=None):
        arguments += ("--namespace", self.namespace)
        return await asyncio.to_thread(helm, *arguments, values=values, kubeconfig=self._plane.kubeconfig)
