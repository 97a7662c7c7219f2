"""The measured operator, on kopf: async handlers that adopt their children, and no Events.

Its client is Fleet's own, which is cheaper than the generated ones, so that only the frameworks differ.
It does less than the one on Fleet: it neither watches nor repairs its children.
"""

from contextlib import AsyncExitStack
from typing import Any

import kopf

from bench.operator_kit import GROUP, PLURAL, VERSION, config_maps
from fleet.kube.client import connect
from fleet.kube.config import Cluster
from fleet.kube.kinds import CONFIG_MAP

_resources = AsyncExitStack()


@kopf.on.login()
def log_in(**arguments: Any) -> kopf.ConnectionInfo | None:
    """Spares it the import of the `kubernetes` package."""
    return kopf.login_with_kubeconfig(**arguments)


@kopf.on.startup()
async def start(settings: kopf.OperatorSettings, memo: Any, **_: Any) -> None:
    settings.posting.enabled = False
    # Its default also writes to the status, which is one more request.
    settings.persistence.progress_storage = kopf.AnnotationsProgressStorage()
    memo.client = await _resources.enter_async_context(connect(Cluster().resolved()))


@kopf.on.cleanup()
async def stop(**_: Any) -> None:
    await _resources.aclose()


@kopf.on.create(GROUP, VERSION, PLURAL)
async def create(body: kopf.Body, patch: kopf.Patch, memo: Any, **_: Any) -> None:
    for manifest in config_maps(body["metadata"]["name"], body.spec["level"]):
        kopf.adopt(manifest)
        await memo.client.create(CONFIG_MAP, manifest)
    patch.status["level"] = body.spec["level"]


@kopf.on.update(GROUP, VERSION, PLURAL)
async def update(body: kopf.Body, patch: kopf.Patch, memo: Any, **_: Any) -> None:
    for manifest in config_maps(body["metadata"]["name"], body.spec["level"]):
        await memo.client.patch(CONFIG_MAP, body.meta.namespace, manifest["metadata"]["name"], manifest)
    patch.status["level"] = body.spec["level"]
