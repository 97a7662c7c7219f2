"""Fleet's side of each race: with no limit raised."""

import os
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from dataclasses import replace

from bench import workload
from bench.peers.contender import INSTANCE, Contender, manifest, resources_in
from bench.peers.sources import Sources, plain_manifests, serving
from bench.population import is_ready
from bench.program import MeasuredProgram
from bench.testbed import Testbed
from fleet.compositions.api import COMPOSITION
from fleet.compositions.crds import definitions
from fleet.compositions.packages.api import PACKAGE, package_definition
from fleet.compositions.sets.api import set_definition
from fleet.kube.install import apply_all
from fleet.kube.kinds import Obj
from fleet.local import tools


def composition_spec(namespace: str) -> Obj:
    return {"synthesizer": {"name": workload.NAME}}


def inline(*flags: str) -> Contender:
    def package(_: Sources) -> Obj:
        resources = resources_in("${composition.metadata.namespace}")
        return manifest(PACKAGE, workload.NAME, {"resources": resources})

    return _fleet("inline", "an inline Package", package, flags)


def manifests(*flags: str) -> Contender:
    def package(sources: Sources) -> Obj:
        source = {"oci": {"url": sources.registry, "insecure": True}}
        return manifest(PACKAGE, workload.NAME, {"source": source})

    fleet = _fleet("manifests", "a Package of manifests in an OCI artifact", package, flags)
    return replace(fleet, resources=lambda _: plain_manifests())


def chart(*flags: str) -> Contender:
    def package(sources: Sources) -> Obj:
        os.environ["PATH"] = f"{tools.helm().parent}{os.pathsep}{os.environ['PATH']}"
        source = {"helm": {"repository": sources.repository, "chart": INSTANCE}}
        return manifest(PACKAGE, workload.NAME, {"source": source})

    return _fleet("chart", "a Package of a chart", package, flags)


def script(*flags: str) -> Contender:
    synthesizer = workload.synthesizer(runner="exec")
    return _fleet(
        "exec", "a shell script as its Synthesizer", lambda _: synthesizer, ("--runner", "exec", *flags)
    )


def _fleet(id: str, work: str, template: Callable[[Sources], Obj], flags: Sequence[str]) -> Contender:
    @asynccontextmanager
    async def start(bed: Testbed) -> AsyncIterator[Sequence[MeasuredProgram]]:
        async with serving() as sources:
            await apply_all(bed.client, [template(sources)])
            async with bed.fleet(*flags) as fleet:
                yield [fleet]

    crds = [*definitions(), package_definition(), set_definition()]
    settings = f"{' '.join(['fleet run', *flags])}, with {work}"
    return Contender(
        id, f"Fleet ({id})", settings, crds, start, COMPOSITION, composition_spec, is_ready, is_peer=False
    )
