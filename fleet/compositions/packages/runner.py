"""Renders a Package for one composition: inline manifests in the shard, and a source beside it."""

import os
from collections import OrderedDict
from hashlib import blake2b
from pathlib import Path
from typing import Any, Final

import msgspec
import orjson

from fleet.compositions.cel.marks import unmarked, without_marks
from fleet.compositions.errors import SynthesisFailed
from fleet.compositions.helm_protocol import MAX_LOOKUPS, Lookup, release_of
from fleet.compositions.packages import output_worker
from fleet.compositions.packages.contents import Form
from fleet.compositions.packages.snapshot import Compiled, compiled
from fleet.compositions.packages.sources.cache import SourceCache
from fleet.compositions.packages.sources.session import PROXIES
from fleet.compositions.packages.tools import ToolError, run_tool
from fleet.compositions.packages.values import keys_of, values_for
from fleet.compositions.runners.environment import base_environment
from fleet.compositions.runners.interface import Printed, RunnerOptions, RunRequest
from fleet.compositions.shims.helm import template_command
from fleet.compositions.shims.helm_output import Installation
from fleet.compositions.shims.helm_server import helm_flags
from fleet.compositions.shims.kustomize import build_command
from fleet.compositions.shims.tool import output_of, read_input
from fleet.engine.redaction import Redactor, secret_values
from fleet.errors import UserError
from fleet.kube.encoding import yaml_safe
from fleet.kube.kinds import Obj
from fleet.processes.pool import WorkerDied, WorkerPool

_OFFLINE: Final = {name: "http://0.0.0.0:0" for name in PROXIES if "no_" not in name.lower()} | {
    "GIT_ALLOW_PROTOCOL": "none",
    "HOME": "/nonexistent",
}
"""A tool that renders finds no plugin, and fetches no schema or base."""
_SALT: Final = os.urandom(16)
"""A digest of values is stored in the status, where it must not help to guess a Secret's."""
_FOLDERS_KEPT: Final = 32


class PackageRunner:
    def __init__(self, options: RunnerOptions, sources: SourceCache) -> None:
        self._sources = sources
        self._env = base_environment(options) | _OFFLINE
        self._workers = WorkerPool(output_worker.__name__)
        self._outputs: OrderedDict[Path, bytes] = OrderedDict()
        """Of the folders that are no chart, and so the same for every composition."""

    async def run(self, request: RunRequest) -> Printed:
        try:
            package = compiled(request.spec.command)
            if package.snapshot.spec.resources:
                return Printed(output_of(package.resources.fill(_variables(request))))
            return Printed(await self._render(request, package))
        except UserError as error:
            raise SynthesisFailed(Redactor(request.secrets).ends(str(error), 1000)) from None
        except ToolError as error:
            raise request.failure(str(error), error.stderr) from None
        except WorkerDied as death:
            raise SynthesisFailed(f"the process that parses the output {death}") from None

    async def close(self) -> None:
        await self._sources.close()
        await self._workers.close()

    async def _render(self, request: RunRequest, package: Compiled) -> bytes:
        snapshot, meta = package.snapshot, request.composition
        values = values_for(package, _variables(request))
        installation = Installation(release_of(meta), meta.namespace, snapshot.spec.upgrade_crds)
        path = getattr(snapshot.spec.remote, "path", "")
        given = msgspec.json.encode([snapshot.revision, path, installation, values], order="sorted")
        digest = blake2b(given, digest_size=12, key=_SALT if request.secrets else b"").hexdigest()
        if request.cluster and (stored := await request.cluster.rendered_from(digest)) is not None:
            return output_of([orjson.Fragment(manifest) for manifest in stored])
        form, folder = await self._sources.locate(snapshot)
        if form is Form.CHART:
            return await self._chart(request, folder, installation, values)
        if folder not in self._outputs:
            printed = (
                (await run_tool(build_command(folder), self._env)).stdout
                if form is Form.KUSTOMIZATION
                else b""
            )
            self._outputs[folder] = await self._parse(
                request, output_worker.Request(form, str(folder)), printed
            )
        self._outputs.move_to_end(folder)
        while len(self._outputs) > _FOLDERS_KEPT:
            self._outputs.popitem(last=False)
        return self._outputs[folder]

    async def _chart(
        self, request: RunRequest, chart: Path, installation: Installation, values: Obj
    ) -> bytes:
        cluster, answers = request.cluster, dict[Lookup, list[Obj]]()
        facts = await cluster.facts(installation.release) if cluster else None

        async def answer(lookup: Lookup) -> list[Obj]:
            if cluster and lookup not in answers:
                if len(answers) == MAX_LOOKUPS:
                    raise SynthesisFailed(f"the chart makes more than {MAX_LOOKUPS} lookups")
                answers[lookup] = await cluster.answer(lookup)
                request.secrets = [*request.secrets, *secret_values(answers[lookup])]
            return answers[lookup]

        async with helm_flags(facts, answer) as flags:
            command = template_command(str(chart), installation, flags)
            printed, _ = await run_tool(command, self._env, yaml_safe(orjson.dumps(values)))
        asked = output_worker.Request(Form.CHART, str(chart), installation.on(facts), keys_of(values))
        return await self._parse(request, asked, printed)

    async def _parse(self, request: RunRequest, asked: output_worker.Request, printed: bytes) -> bytes:
        tenant = request.composition.namespace
        reply, _ = await self._workers.call(tenant, msgspec.json.encode(asked), b"\n", printed)
        if reply.startswith(output_worker.FAILED):
            raise UserError(reply[1:].decode())
        return bytes(reply)


def _variables(request: RunRequest) -> dict[str, Any]:
    meta, (inputs, _) = request.composition, read_input(request.input)
    metadata = {"name": meta.name, "namespace": meta.namespace, "uid": meta.uid}
    marks = {"labels": unmarked(meta.labels), "annotations": unmarked(meta.annotations)}
    return {
        "composition": {"metadata": metadata | marks},
        "env": {variable.name: variable.value for variable in request.env},
        "inputs": {key: without_marks(obj) for key, obj in inputs.items()},
    }
