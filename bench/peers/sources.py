"""The manifests and the chart, and the server on loopback that both Fleet and Flux fetch them from."""

import io
import tarfile
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from hashlib import sha256
from typing import NamedTuple

import orjson
import yaml
from aiohttp import web

from bench.peers.contender import INSTANCE, resources_in
from fleet.kube.kinds import Obj

CHART_VERSION = "1.0.0"


class Artifact(NamedTuple):
    url: str
    digest: str


class Sources(NamedTuple):
    registry: str
    """The OCI repository of the manifests."""
    repository: str
    """The Helm repository of the chart."""
    manifests: Artifact
    chart: Artifact


def plain_manifests() -> list[Obj]:
    """The same for every tenant, since nothing in them is filled in."""
    resources = resources_in("any")
    for obj in resources:
        del obj["metadata"]["namespace"]
    return resources


@asynccontextmanager
async def serving() -> AsyncIterator[Sources]:
    manifests = _archive({"resources.yaml": yaml.dump_all(plain_manifests())})
    about = {"apiVersion": "v2", "name": INSTANCE, "version": CHART_VERSION}
    template = "\n---\n".join(orjson.dumps(obj).decode() for obj in resources_in("{{ .Release.Namespace }}"))
    chart = _archive({f"{INSTANCE}/Chart.yaml": yaml.dump(about), f"{INSTANCE}/templates/all.yaml": template})
    image = orjson.dumps({"schemaVersion": 2, "layers": [{"digest": _digest(manifests)}]})
    layer = f"/v2/{INSTANCE}/blobs/{_digest(manifests)}"
    index = {"apiVersion": "v1", "entries": {INSTANCE: [about | {"urls": ["chart.tgz"]}]}}
    files = {
        f"/v2/{INSTANCE}/manifests/latest": image,
        f"/v2/{INSTANCE}/manifests/{_digest(image)}": image,
        layer: manifests,
        "/index.yaml": orjson.dumps(index),
        "/chart.tgz": chart,
    }

    async def answer(request: web.BaseRequest) -> web.Response:
        return web.Response(body=files.get(request.path), status=200 if request.path in files else 404)

    runner = web.ServerRunner(web.Server(answer, access_log=None))
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        host = f"127.0.0.1:{runner.addresses[0][1]}"
        yield Sources(
            f"oci://{host}/{INSTANCE}",
            f"http://{host}",
            Artifact(f"http://{host}{layer}", _digest(manifests)),
            Artifact(f"http://{host}/chart.tgz", _digest(chart)),
        )
    finally:
        await runner.cleanup()


def _archive(files: Mapping[str, str]) -> bytes:
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
        for name, text in files.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(content := text.encode())
            archive.addfile(entry, io.BytesIO(content))
    return buffer.getvalue()


def _digest(content: bytes) -> str:
    return f"sha256:{sha256(content).hexdigest()}"
