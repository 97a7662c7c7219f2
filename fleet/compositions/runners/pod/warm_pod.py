"""A warm Pod as its shard sees it, from its creation to its deletion. `warm_courier` is the other side."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from contextvars import Context
from typing import Any

from fleet.compositions.runners.interface import RunRequest
from fleet.compositions.runners.limits import MAX_OUTPUT_BYTES
from fleet.compositions.runners.pod.control import PodControl
from fleet.compositions.runners.pod.courier import MAX_STDERR_BYTES
from fleet.compositions.runners.pod.endpoint import PodOutput
from fleet.compositions.runners.pod.failures import PodFailure
from fleet.compositions.runners.pod.link import Link
from fleet.compositions.runners.pod.manifest import warm_pod_for
from fleet.engine.partitions import partition_on
from fleet.kube.kinds import Obj

_RETIRED = PodFailure("the synthesizer's Pod was retired")
_SILENT = PodFailure("the synthesizer's Pod stopped answering")
_HUNG_UP = PodFailure("the connection to the synthesizer's Pod was lost")

_STATUS_SECONDS = 3
"""For the status of a Pod that has hung up to say why."""
_CANCEL_SECONDS = 3
"""For a Pod to confirm that the program has ended."""


class WarmPod:
    """It runs one synthesis at a time."""

    def __init__(self, control: PodControl, request: RunRequest) -> None:
        manifest = warm_pod_for(request, control.options, fleet=control.fleet, timeout=control.timeout)
        self._control, self._loop = control, asyncio.get_running_loop()
        self.partition = partition_on(request.composition)
        self.expires = self._loop.time() + control.options.warm_lifetime
        self._outcome = control.follow(manifest["metadata"]["name"])
        self._attached: asyncio.Future[Link] = self._loop.create_future()
        self._delivery: asyncio.Future[PodOutput] | None = None
        self._usable = True
        self.is_touched = False
        """Whether a program has left something that the next could find."""
        # It outlives the synthesis that starts it, so it takes along neither its pause nor its Secrets.
        self.life = asyncio.create_task(self._live(manifest), context=Context())

    @property
    def is_usable(self) -> bool:
        return self._usable and not self._outcome.settled.done() and self._loop.time() < self.expires

    def retire(self) -> None:
        self._outcome.settle(_RETIRED)

    def retire_after_run(self) -> None:
        self._usable = False

    async def run(self, request: RunRequest, files: Sequence[bytes]) -> PodOutput | PodFailure:
        """However it returns, the program has ended or the Pod has been deleted."""
        delivery: asyncio.Future[PodOutput] = self._loop.create_future()
        self._delivery = delivery
        link = None
        try:
            if await self._while_alive(self._attached):
                link = self._attached.result()
                link.send("run", files)
                if await self._while_alive(delivery):
                    return delivery.result()
            return self._outcome.settled.result()
        finally:
            try:
                if link and not delivery.done():
                    link.send("cancel")
                    if await self._while_alive(delivery, _CANCEL_SECONDS):
                        request.stderr[:] = delivery.result().stderr
            finally:
                self._delivery = None
                if not delivery.done():
                    self.retire()
                    await asyncio.wait([self.life])

    async def _while_alive(self, awaited: asyncio.Future[Any], seconds: float | None = None) -> bool:
        either = awaited, self._outcome.settled
        await asyncio.wait(either, timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
        return awaited.done()

    async def _live(self, manifest: Obj) -> None:
        control, failed = self._control, False
        try:
            with control.endpoint.attachment(self._serve) as ticket:
                ticket["silence"] = control.options.warm_silence
                if refusal := await control.create(manifest, ticket):
                    self._outcome.settle(refusal)
                else:
                    failed = await asyncio.shield(self._outcome.settled) is not _RETIRED
                    failed &= self._delivery is not None
        finally:
            self.retire()
            await control.dispose(manifest["metadata"]["name"], failed=failed)

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        link = Link(reader, writer, self._control.options.warm_silence)
        self._attached.set_result(link)
        try:
            with suppress(ValueError):
                await link.run(self._receive, (MAX_OUTPUT_BYTES + 1, MAX_STDERR_BYTES))
        except TimeoutError:
            self._outcome.settle(_SILENT)
        finally:
            self._usable = False
            self._loop.call_later(_STATUS_SECONDS, self._outcome.settle, _HUNG_UP)

    async def _receive(self, message: dict[str, Any], parts: list[bytes]) -> None:
        if self._delivery is None or self._delivery.done() or not isinstance(message.get("status"), int):
            raise ValueError("not the delivery of a run")
        self.is_touched = message.get("clean") is not True
        self._usable &= not self.is_touched
        self._delivery.set_result(PodOutput(message["status"], *parts))
