"""Runs something only while the CRD of its kind is established."""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any

from fleet.engine.informer import Informer
from fleet.engine.tasks import end_tasks
from fleet.kube.client import Client
from fleet.kube.discovery import kinds_of
from fleet.kube.kinds import CRD, Kind


async def while_served(
    client: Client,
    kind: Kind,
    serve: Callable[[], Coroutine[Any, Any, None]],
    on_absent: Callable[[], None] = lambda: None,
) -> None:
    changed = asyncio.Event()
    crd: Informer[bool] = Informer(
        client,
        CRD,
        lambda obj, _: kind in kinds_of(obj) or None,
        lambda *_: changed.set(),
        fields=f"metadata.name={kind.resource}",
    )
    serving: list[asyncio.Task[None]] = []
    async with asyncio.TaskGroup() as group:
        group.create_task(crd.run())
        await crd.synced.wait()
        while True:
            changed.clear()
            if not crd.get("", kind.resource):
                await end_tasks(serving)
                serving = []
                on_absent()
            elif not serving:
                serving = [group.create_task(serve())]
            await changed.wait()
