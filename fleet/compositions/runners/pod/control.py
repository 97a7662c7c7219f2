"""Creates and deletes a shard's synthesis Pods, and tells what their statuses say."""

import asyncio
import time
from contextlib import suppress

from fleet.compositions.errors import SynthesisFailed
from fleet.compositions.runners.pod.cleanup import FAILED_AT, PodCleanup
from fleet.compositions.runners.pod.endpoint import Endpoint, PodOutput
from fleet.compositions.runners.pod.failures import DELETED, PodFailure, failure_of
from fleet.compositions.runners.pod.manifest import LABEL, POD, secret_for
from fleet.compositions.runners.pod.options import PodOptions
from fleet.engine.informer import PartitionedInformer, Source
from fleet.engine.manager import Engine, Service
from fleet.kube.errors import KubeError
from fleet.kube.kinds import SECRET, Obj

_CLEAN_UP_SECONDS = 3


class PodOutcome:
    """A Pod's output or its failure, whichever comes first."""

    def __init__(self, patience: float) -> None:
        self._patience = patience
        self._due = 0.0
        self.settled: asyncio.Future[PodOutput | PodFailure] = asyncio.get_running_loop().create_future()
        self._waiting: asyncio.TimerHandle | None = None

    def settle(self, outcome: PodOutput | PodFailure) -> None:
        if not self.settled.done():
            self.settled.set_result(outcome)

    def see(self, failure: PodFailure | None) -> None:
        """A failure that may pass is final once the Pod has had one such after another for too long."""
        loop, waiting, self._waiting = self.settled.get_loop(), self._waiting, None
        if waiting:
            waiting.cancel()
        if failure and failure.may_pass:
            self._due = self._due if waiting else loop.time() + self._patience
            self._waiting = loop.call_at(self._due, self.settle, failure)
        elif failure:
            self.settle(failure)


class PodControl:
    """A Pod carries a partition of its shard, so whoever owns that next sees it, and deletes it."""

    def __init__(self, engine: Engine, options: PodOptions, timeout: float) -> None:
        self.options, self.fleet, self.timeout = options, engine.namespace, timeout
        self.endpoint = Endpoint(options.address, options.ports, engine.client.server)
        self._client = engine.client
        self._cleanup = PodCleanup(engine.client, options.keep_failed)
        self._running: dict[str, PodOutcome] = {}
        self._pods = engine.add(
            PartitionedInformer(engine.client, POD, _slim, self._observe, namespace=options.namespace)
        )
        engine.add(Service(self._cleanup.run))

    async def prepare(self) -> None:
        """Comes before each run. Raises SynthesisFailed."""
        try:
            await self.endpoint.open()
        except OSError as error:
            raise SynthesisFailed(
                f"the shard cannot listen for Pods on --synthesis-address {self.options.address}: "
                f"{error.strerror}"
            ) from None
        # A dead shard's Pod is deleted before the run that takes over its permit starts.
        await self._cleanup.cleared()

    def follow(self, name: str) -> PodOutcome:
        """The Pod of that name is in use from now until `dispose`."""
        outcome = self._running[name] = PodOutcome(self.options.patience * self.timeout)
        return outcome

    async def create(self, pod: Obj, ticket: Obj) -> PodFailure | None:
        try:
            created = await self._client.create(POD, pod)
            self._pods.remember(created)
            # The Secret comes second, so that it has an owner from the start. The kubelet waits for it.
            await self._client.create(SECRET, secret_for(created, ticket))
        except KubeError as error:
            return PodFailure(f"cannot create the synthesizer's Pod: {str(error)[:1000]}")
        return None

    async def dispose(self, name: str, *, failed: bool) -> None:
        """If this fails, or the Pod's creation lands only afterwards, the Pod is a leftover."""
        namespace = self.options.namespace
        try:
            with suppress(KubeError, TimeoutError):
                async with asyncio.timeout(_CLEAN_UP_SECONDS):
                    if failed and self.options.keep_failed:
                        mark = {"metadata": {"annotations": {FAILED_AT: str(int(time.time()))}}}
                        self._pods.remember(await self._client.patch(POD, namespace, name, mark))
                    else:
                        await self._client.delete(POD, namespace, name)
        finally:
            del self._running[name]
            if pod := self._pods.get(namespace, name):
                self._cleanup.add(pod)

    def _observe(self, old: Obj | None, new: Obj | None, source: Source) -> None:
        meta = (new or old or {})["metadata"]
        if outcome := self._running.get(meta["name"]):
            outcome.see(failure_of(new) if new else DELETED)
        elif new and meta["labels"].get(LABEL) == self.fleet and not meta.get("deletionTimestamp"):
            self._cleanup.add(new, inherited=source is Source.LIST)
        else:
            self._cleanup.forget(meta["name"])


def _slim(pod: Obj, _: Obj | None) -> Obj:
    metadata = {key: value for key, value in pod["metadata"].items() if key != "managedFields"}
    return {"metadata": metadata, "status": pod.get("status")}
