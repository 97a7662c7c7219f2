"""Gives a local fleet a bad day, and saves what `fleet ui` shows of it:  python docs/screenshot.py

The page takes the font Inter if the machine has it.
"""

import asyncio
import io
import itertools
import re
import sys
import tempfile
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path

from PIL import Image

from bench.browser import headless_browser
from bench.program import running
from fleet.compositions.api import COMPOSITION, SYNTHESIZER
from fleet.compositions.rollouts.commands import look_up
from fleet.engine.tasks import fan_out
from fleet.kube.client import connect
from fleet.kube.config import Cluster
from fleet.kube.kinds import CONFIG_MAP, NAMESPACE, Obj

PICTURE = Path(__file__).with_name("ui.png")
PATIENCE_SECONDS = 600

_FIRST = ("amber", "birch", "cedar", "delta", "ember", "fjord", "grove", "harbor", "iris", "juniper", "kite")
_SECOND = "bank books cloud foods games health labs media motors music post rail shoes solar sport tools toys"
TENANTS = [f"{a}-{b}" for a, b in itertools.product((*_FIRST, "lumen", "maple", "north"), _SECOND.split())]


def storefront(given: Obj, env: Mapping[str, str]) -> list[Obj]:
    return [_object("v1", "ConfigMap", "storefront", data=given["items"][0]["data"])]


def search(given: Obj, env: Mapping[str, str], image: str = "search:4.1", fault: str = "") -> list[Obj]:
    labels, fault = {"app": "search"}, env.get("FAULT", fault)
    pod = {
        "metadata": {"labels": labels, "annotations": {"fleet.reconciler/simulate": fault}},
        "spec": {"containers": [{"name": "search", "image": image}]},
    }
    return [
        _object("v1", "ConfigMap", "search", data={"index": "products"}),
        _object(
            "apps/v1", "Deployment", "search", spec={"selector": {"matchLabels": labels}, "template": pod}
        ),
    ]


def next_search(given: Obj, env: Mapping[str, str]) -> list[Obj]:
    settings, deployment = search(given, env, "search:4.2", "crash" if "OLD_INDEX" in env else "")
    deployment["spec"] |= {"progressDeadlineSeconds": 5} if "OLD_INDEX" in env else {}
    return [settings, deployment]


def uploads(given: Obj, env: Mapping[str, str]) -> list[Obj]:
    spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    claim = _object("v1", "PersistentVolumeClaim", "uploads", spec=spec)
    return [_object("v1", "ConfigMap", "uploads"), *([] if "NO_VOLUME" in env else [claim])]


def _object(api_version: str, kind: str, name: str, namespace: str = "", **fields: Obj) -> Obj:
    metadata = {"name": name} | ({"namespace": namespace} if namespace else {})
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, **fields}


def _synthesizer(name: str, function: str = "", **spec: object) -> Obj:
    spec["image"] = f"python://screenshot:{function or name}"
    return _object("eno.azure.io/v1", "Synthesizer", name, spec=spec)


def _composition(name: str, tenant: str, **env: str) -> Obj:
    variables = [{"name": key, "value": value} for key, value in env.items()]
    bindings = [{"key": "settings", "resource": {"name": "settings"}}] * (name == "storefront")
    spec = {"synthesizer": {"name": name}, "synthesisEnv": variables, "bindings": bindings}
    return _object("eno.azure.io/v1", "Composition", name, tenant, spec=spec)


@asynccontextmanager
async def bad_day(folder: Path) -> AsyncIterator[str]:
    """Yields the page's link."""
    command = [sys.executable, "-m", "fleet", "dev", "--dir", str(folder), "--runtime", "process"]
    command += ["--allow-python", "screenshot"]
    async with running(command, folder / "log", {"PYTHONPATH": str(PICTURE.parent)}) as dev:
        while not (link := re.search(r"http://\S+token=\S+", dev.log.read_text())):
            await dev.during(asyncio.sleep(0.5), PATIENCE_SECONDS)
        async with connect(Cluster(str(folder / "kubeconfig"))) as client, asyncio.timeout(PATIENCE_SECONDS):

            async def apply(kind, objects) -> None:
                await fan_out(partial(client.apply, kind), iter(objects), 8)

            async def all_ready() -> bool:
                statuses = [each.get("status", {}) for each in await client.items(COMPOSITION)]
                return all(status.get("simplified", {}).get("status") == "Ready" for status in statuses)

            ref = {"key": "settings", "resource": {"version": "v1", "kind": "ConfigMap"}}
            await apply(NAMESPACE, (_object("v1", "Namespace", name) for name in TENANTS))
            await apply(
                CONFIG_MAP, (_object("v1", "ConfigMap", "settings", t, data={"a": "b"}) for t in TENANTS)
            )
            await apply(
                SYNTHESIZER,
                [_synthesizer("storefront", refs=[ref]), *map(_synthesizer, ("search", "uploads"))],
            )
            await apply(COMPOSITION, (_composition("storefront", tenant) for tenant in TENANTS))
            await apply(COMPOSITION, (_composition("uploads", tenant) for tenant in TENANTS[30::83]))
            for number, tenant in enumerate(TENANTS[3::7]):
                await apply(
                    COMPOSITION,
                    [_composition("search", tenant, **{"OLD_INDEX": "yes"} if number % 3 == 1 else {})],
                )
            while not await all_ready():
                await asyncio.sleep(1)

            await apply(SYNTHESIZER, [_synthesizer("search", "next_search")])
            await apply(
                COMPOSITION, (_composition("uploads", t, NO_VOLUME="yes") for t in TENANTS[30:120:83])
            )
            for tenant in TENANTS[12::47]:
                await client.delete(CONFIG_MAP, tenant, "settings")
            await apply(COMPOSITION, (_composition("search", t, FAULT="hang") for t in TENANTS[21::56]))
            while not (await look_up(client, "fleet-system", "search")).rollout.halt:
                await asyncio.sleep(1)
        yield link[0]


async def photograph(link: str) -> None:
    async with headless_browser() as browser:
        page = await browser.new_page(viewport={"width": 1280, "height": 920}, device_scale_factor=1.5)
        page.set_default_timeout(PATIENCE_SECONDS * 1000)
        await page.goto(link)
        await page.get_by_text("Rollout of search: Halted").wait_for()
        await page.get_by_text("2 held deletions").wait_for()
        picture = Image.open(io.BytesIO(await page.screenshot()))
    picture.convert("RGB").quantize(256, Image.Quantize.MAXCOVERAGE, kmeans=4).save(PICTURE, optimize=True)


async def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        async with bad_day(Path(folder)) as link:
            await photograph(link)


if __name__ == "__main__":
    asyncio.run(main())
