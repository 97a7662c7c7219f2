"""Flux's kustomize-controller and helm-controller. All instances share one source, which spares Flux most."""

from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

from bench import workload
from bench.peers.contender import INSTANCE, UNLIMITED, Contender, has_ready_condition, manifest, running_peer
from bench.peers.folder import described, find
from bench.peers.sources import CHART_VERSION, Artifact, Sources, plain_manifests, serving
from bench.program import MeasuredProgram
from bench.testbed import Testbed
from fleet.kube.kinds import Kind, Obj

KUSTOMIZATION = Kind("kustomize.toolkit.fluxcd.io", "v1", "Kustomization", "kustomizations")
HELM_RELEASE = Kind("helm.toolkit.fluxcd.io", "v2", "HelmRelease", "helmreleases")
_SOURCES = "source.toolkit.fluxcd.io"
OCI_REPOSITORY = Kind(_SOURCES, "v1", "OCIRepository", "ocirepositories")
GIT_REPOSITORY = Kind(_SOURCES, "v1", "GitRepository", "gitrepositories")
BUCKET = Kind(_SOURCES, "v1", "Bucket", "buckets")
HELM_CHART = Kind(_SOURCES, "v1", "HelmChart", "helmcharts")

_INTERVAL = {"interval": "24h"}
"""So that no instance is due a second time during the race."""
_STAND_IN = "A stand-in for source-controller serves the artifact on loopback, and its cost is not counted."


def kustomize_controller(folder: Path | None, workers: int) -> Contender:
    async def publish(bed: Testbed, sources: Sources) -> None:
        spec = {"url": sources.registry, "insecure": True}
        await _publish(bed, OCI_REPOSITORY, spec, sources.manifests, f"latest@{sources.manifests.digest}")

    def spec(namespace: str) -> Obj:
        return _INTERVAL | {
            "sourceRef": _reference(OCI_REPOSITORY),
            "targetNamespace": namespace,
            "prune": True,
        }

    kinds = [KUSTOMIZATION, OCI_REPOSITORY, GIT_REPOSITORY, BUCKET]
    controller = _controller(folder, "kustomize", workers, kinds, publish, spec)
    return replace(controller, resources=lambda _: plain_manifests())


def helm_controller(folder: Path | None, workers: int) -> Contender:
    async def publish(bed: Testbed, sources: Sources) -> None:
        spec = {"chart": INSTANCE, "sourceRef": {"kind": "HelmRepository", "name": workload.NAME}}
        await _publish(bed, HELM_CHART, spec, sources.chart, CHART_VERSION)

    def spec(namespace: str) -> Obj:
        return _INTERVAL | {"chartRef": _reference(HELM_CHART), "install": {"disableWait": True}}

    return _controller(folder, "helm", workers, [HELM_RELEASE, HELM_CHART, OCI_REPOSITORY], publish, spec)


def _controller(
    folder: Path | None,
    id: str,
    workers: int,
    kinds: Sequence[Kind],
    publish: Callable[[Testbed, Sources], Awaitable[None]],
    spec: Callable[[str], Obj],
) -> Contender:
    """It watches all the `kinds`, and reconciles the first."""
    (program,), crds = find(folder, "flux", [f"{id}-controller"], kinds)
    flags = (
        f"--concurrent={workers}",
        f"--kube-api-qps={UNLIMITED}",
        f"--kube-api-burst={UNLIMITED}",
        "--min-retry-delay=10ms",
        "--log-level=error",
        "--metrics-addr=0",
        "--health-addr=0",
    )

    @asynccontextmanager
    async def start(bed: Testbed) -> AsyncIterator[Sequence[MeasuredProgram]]:
        async with serving() as sources:
            await publish(bed, sources)
            async with running_peer(bed, program, flags) as controller:
                yield [controller]

    settings = f"{described(program, flags)}. {_STAND_IN}"
    return Contender(id, program.name, settings, crds, start, kinds[0], spec, has_ready_condition)


def _reference(kind: Kind) -> Obj:
    return {"kind": kind.kind, "namespace": workload.NAME, "name": workload.NAME}


async def _publish(bed: Testbed, kind: Kind, spec: Obj, artifact: Artifact, revision: str) -> None:
    """Creates a source with the status that source-controller would give it."""
    now = f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}"
    stored = artifact._asdict() | {"path": "artifact.tgz", "revision": revision, "lastUpdateTime": now}
    ready = {
        "type": "Ready",
        "status": "True",
        "reason": "Succeeded",
        "message": "",
        "lastTransitionTime": now,
    }
    status = {"observedGeneration": 1, "artifact": stored, "conditions": [ready]}
    await bed.client.create(kind, manifest(kind, workload.NAME, _INTERVAL | spec, workload.NAME))
    await bed.client.patch(kind, workload.NAME, workload.NAME, {"status": status}, subresource="status")
