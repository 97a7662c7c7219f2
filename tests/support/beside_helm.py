"""Takes a chart through its life with the real Helm and with Fleet, and notes what each step leaves."""

import asyncio
import json
import time
from contextlib import suppress
from typing import NamedTuple

from fleet.compositions.api import COMPOSITION, SLICE
from fleet.compositions.rollouts import commands
from fleet.compositions.shims.tool import objects_in
from fleet.compositions.slices.hook_progress import HOOKS
from fleet.kube.catalog import patchable_kinds
from fleet.kube.errors import NotFound
from fleet.local import tools
from support.audit import requests
from support.sources import run
from support.waiting import eventually

STEPS = ("install", "values", "upgrade", "undo", "delete")
_SERVERS_OWN = ("uid", "resourceVersion", "creationTimestamp", "generation", "managedFields", "finalizers")
_MACHINERY = (
    "compositions",
    "resourceslices",
    "synthesizers",
    "packages",
    "events",
    "selfsubjectaccessreviews",
)


class Life(NamedTuple):
    chart: str
    versions: tuple[str, str]
    values: tuple[dict, dict]
    release: str = "app"


class Step(NamedTuple):
    objects: dict
    """Each field by its path, for each object."""
    hooks: list
    """The creations and deletions of hooks, in their order."""


class Comparison:
    def __init__(self, packages, repository, life):
        self._packages, self._repository, self._life = packages, repository, life
        self._tenant, self._client = packages.tenant, packages.client
        self._touched = set()

    async def helm(self, *arguments):
        kubeconfig = self._tenant.audited().kubeconfig
        await asyncio.to_thread(
            run, tools.helm(), f"--kubeconfig={kubeconfig}", "-n", self._tenant.namespace, *arguments
        )

    async def install_with_helm(self, version=0, values=0):
        life, folder = self._life, self._repository.folder
        (file := folder / "values.json").write_text(json.dumps(life.values[values]))
        archive = folder / f"{life.chart}-{life.versions[version]}.tgz"
        await self.helm("upgrade", "--install", life.release, archive, "--values", file)

    async def publish(self, version=0, values=0):
        life = self._life
        source = {"repository": self._repository.url, "chart": life.chart, "version": life.versions[version]}
        escaped = json.loads(json.dumps(life.values[values]).replace("${", "$${"))
        await self._packages.publish({"source": {"helm": source}, "values": escaped})
        await self._packages.reaches()
        await self._tenant.composition(life.release, "app")
        await self._settled()

    async def with_helm(self):
        release = self._life.release
        return await self._steps(
            self.install_with_helm,
            lambda: self.install_with_helm(0, 1),
            lambda: self.install_with_helm(1, 1),
            lambda: self.helm("rollback", release),
            lambda: self.helm("uninstall", release),
        )

    async def with_fleet(self):
        async def undo():
            await commands.undo(self._client, "fleet-system", self._packages.name)
            await self._settled()

        async def delete():
            await self._tenant.delete(self._life.release)
            await self._tenant.gone(self._life.release, COMPOSITION)

        async with self._packages.shard(cluster=self._tenant.audited(), shared_namespaces=("*",)):
            return await self._steps(
                self.publish, lambda: self.publish(0, 1), lambda: self.publish(1, 1), undo, delete
            )

    async def _settled(self):
        await self._tenant.reaches(self._life.release)
        await self._packages.rollout("Complete")

        async def has_removed_the_rest():
            current = (await self._tenant.status(self._life.release))["currentSynthesis"]
            for ref in current.get("resourceSlices", ()):
                each = await self._tenant.get(ref["name"], SLICE)
                assert "events" not in each["metadata"].get("annotations", {}).get(HOOKS, "")
                pairs = zip(each["spec"]["resources"], each["status"]["resources"], strict=True)
                assert all(state.get("deleted") for entry, state in pairs if entry.get("deleted"))
            return True

        await eventually(has_removed_the_rest)

    async def _steps(self, *actions):
        steps = []
        for action in actions:
            since = time.time()
            await action()
            await self._tenant.requests(since)
            writes = [r for r in requests(self._tenant.plane, since) if self._is_of_the_chart(r)]
            self._touched |= {(r.resource, r.namespace, r.name) for r in writes}
            steps.append((await self._objects(), [(r.verb, r.resource, r.name) for r in writes]))
        await self._wipe()
        return dict(
            zip(STEPS, (Step(objects, self._of_hooks(writes)) for objects, writes in steps), strict=True)
        )

    def _is_of_the_chart(self, request):
        is_record = request.name.startswith("sh.helm.release") or "fleet-system" in (
            request.namespace,
            request.name,
        )
        is_ours = request.user == self._tenant.namespace and request.resource not in _MACHINERY
        return is_ours and request.is_write and request.code < 300 and request.name and not is_record

    def _of_hooks(self, writes):
        return [write for write in writes if write[0] in ("create", "delete") and write[1:] in self._hooks]

    async def find_hooks(self):
        self._kinds = {kind.plural: kind for kind in (await patchable_kinds(self._client))[0]}
        plurals, self._hooks = {kind.kind: plural for plural, kind in self._kinds.items()}, set()
        for version in self._life.versions:
            for values in self._life.values:
                archive = self._repository.folder / f"{self._life.chart}-{version}.tgz"
                command = [tools.helm(), "template", self._life.release, archive, "--values=-"]
                printed = await asyncio.to_thread(run, *command, input=json.dumps(values))
                for obj in objects_in(printed.encode(), "helm"):
                    if "helm.sh/hook" in (obj["metadata"].get("annotations") or {}):
                        self._hooks.add((plurals[obj["kind"]], obj["metadata"]["name"]))

    async def _objects(self):
        if any(resource not in self._kinds for resource, *_ in self._touched):
            self._kinds |= {kind.plural: kind for kind in (await patchable_kinds(self._client))[0]}

        async def settled():
            found = {name: await self._find(*name) for name in sorted(self._touched)}
            going = [n for n, obj in found.items() if obj and _is_going(obj)]
            assert not going, going
            return [{name: dict(_fields(_comparable(obj))) for name, obj in found.items() if obj}]

        return (await eventually(settled))[0]

    async def _find(self, resource, namespace, name):
        with suppress(NotFound):
            return await self._client.find(self._kinds[resource], namespace, name)
        return None

    async def _wipe(self):
        for resource, namespace, name in self._touched:
            with suppress(NotFound):
                await self._client.delete(self._kinds[resource], namespace, name)

        async def is_empty():
            return not await self._objects()

        await eventually(is_empty)


def _is_going(obj):
    has_expired = obj["kind"] == "Job" and obj["spec"].get("ttlSecondsAfterFinished") == 0
    return "deletionTimestamp" in obj["metadata"] or has_expired


def _comparable(obj):
    metadata = {key: value for key, value in obj["metadata"].items() if key not in _SERVERS_OWN}
    shareable = (
        "meta.helm.sh/" if "namespace" not in metadata or metadata["namespace"].startswith("kube-") else "-"
    )
    for field in ("labels", "annotations"):
        marks = ("fleet.reconciler/", "deployment.kubernetes.io/", "deprecated.daemonset.", shareable)
        metadata[field] = {k: v for k, v in metadata.get(field, {}).items() if not k.startswith(marks)}
    return obj | {"metadata": metadata, "status": {}}


def _fields(value, path=""):
    if isinstance(value, dict | list):
        for key, each in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _fields(each, f"{path}/{key}")
    else:
        yield path, value


def differences(helm, again, fleet):
    """A field that differs between two runs of Helm is random. It must only change in the same steps."""
    for number, step in enumerate(STEPS):
        if fleet[step].hooks != helm[step].hooks:
            yield f"{step}: hooks {fleet[step].hooks} in place of {helm[step].hooks}"
        theirs, ours = helm[step].objects, fleet[step].objects
        yield from (f"{step}: only one of them has {name}" for name in theirs.keys() ^ ours.keys())
        for name in theirs.keys() & ours.keys():
            for path in theirs[name].keys() | ours[name].keys():
                now, before = (
                    [run[each].objects.get(name, {}).get(path) for run in (helm, again, fleet)]
                    for each in (step, STEPS[number - 1])
                )
                is_random = now[0] != now[1] and None not in now
                if now[2] != now[0] and not (
                    is_random and (not number or (now[0] == before[0]) == (now[2] == before[2]))
                ):
                    yield f"{step}: {name} {path} is {now[2]!r:.80} in place of {now[0]!r:.80}"


async def compare(packages, repository, life):
    """Returns the differences, and what Fleet's steps left."""
    comparison = Comparison(packages, repository, life)
    await comparison.find_hooks()
    helm, again, fleet = (
        await comparison.with_helm(),
        await comparison.with_helm(),
        await comparison.with_fleet(),
    )
    return list(differences(helm, again, fleet)), fleet
