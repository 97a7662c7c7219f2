"""A shard's warm Pods: which Synthesizers ask for them, which Pod a synthesis gets, and when one retires."""

import asyncio
import logging
from collections.abc import Sequence
from contextlib import suppress
from contextvars import Context
from functools import partial
from typing import Final, NamedTuple

import msgspec

from fleet.compositions.api import Synthesizer
from fleet.compositions.errors import SynthesisFailed
from fleet.compositions.runners.interface import RunRequest
from fleet.compositions.runners.pod.control import PodControl
from fleet.compositions.runners.pod.endpoint import PodOutput
from fleet.compositions.runners.pod.failures import PodFailure
from fleet.compositions.runners.pod.warm_pod import WarmPod
from fleet.engine.informer import Source
from fleet.engine.manager import Engine
from fleet.engine.metadata import PREFIX
from fleet.engine.partitions import partition_on
from fleet.kube.duration import parse_duration

log = logging.getLogger(__name__)

KEEP_WARM: Final = PREFIX + "keep-warm"
"""On a Synthesizer: for how long a Pod waits for another synthesis."""

_RETIRE_SECONDS: Final = 5


def idle_seconds(synthesizer: str, annotation: str) -> float:
    """Zero means a Pod for each synthesis. Raises SynthesisFailed."""
    with suppress(ValueError):
        if (seconds := parse_duration(annotation.strip() or "0")) >= 0:
            return seconds
    raise SynthesisFailed(
        f"Synthesizer {synthesizer}: {KEEP_WARM} must be a duration such as 5m, or 0, not {annotation[:64]!a}"
    )


class _Version(NamedTuple):
    """A rollout or `fleet diff` runs other specs beside the live one."""

    synthesizer: str
    spec: bytes


class WarmPool:
    def __init__(self, engine: Engine, control: PodControl) -> None:
        self._engine, self._control = engine, control
        self._annotations: dict[str, str] = {}
        self._warned: set[str] = set()
        self._pods: dict[WarmPod, _Version] = {}
        self._idle: dict[_Version, dict[WarmPod, asyncio.TimerHandle]] = {}
        engine.on_dropped.append(self._drop)

    def observe(self, old: Synthesizer | None, new: Synthesizer | None, _: Source) -> None:
        """Must be told of every Synthesizer."""
        synthesizer = new or old
        if synthesizer is None or (old and new and _settings(old) == _settings(new)):
            return
        name = synthesizer.metadata.name
        self._annotations.pop(name, None)
        self._warned.discard(name)
        if new and KEEP_WARM in new.metadata.annotations:
            self._annotations[name] = new.metadata.annotations[KEEP_WARM]
        for pod, version in self._pods.items():
            if version.synthesizer == name:
                pod.retire_after_run()
                if pod in self._idle.get(version, ()):
                    pod.retire()

    def serves(self, request: RunRequest) -> bool:
        """Raises SynthesisFailed."""
        return self._idle_seconds(request.synthesizer) > 0

    async def run(self, request: RunRequest, files: Sequence[bytes]) -> PodOutput | PodFailure:
        version = _Version(request.synthesizer, msgspec.json.encode(request.spec, order="sorted"))
        while True:
            seconds = self._idle_seconds(request.synthesizer)
            pod = self._take(version) or self._start(version, request)
            try:
                outcome = await pod.run(request, files)
            finally:
                self._put_back(version, pod, seconds)
            if pod.is_touched and request.synthesizer not in self._warned:
                self._warned.add(request.synthesizer)
                log.warning(
                    "Synthesizer %s left something outside TMPDIR, or what cannot be removed; "
                    "a warm Pod is not used again after that",
                    request.synthesizer,
                )
            # A Pod goes with its partition. That is no failure of a synthesis whose own partition stays.
            moved = not self._owns(pod) and pod.partition != partition_on(request.composition)
            if isinstance(outcome, PodOutput) or not moved:
                return outcome

    async def close(self) -> None:
        await _retire(list(self._pods))

    async def _drop(self, lost: frozenset[int]) -> None:
        """A shard that stops may have no successor, so it deletes its Pods itself."""
        await _retire([pod for pod in self._pods if pod.partition in lost])

    def _idle_seconds(self, synthesizer: str) -> float:
        return idle_seconds(synthesizer, self._annotations.get(synthesizer, ""))

    def _owns(self, pod: WarmPod) -> bool:
        return pod.partition in self._engine.active

    def _take(self, version: _Version) -> WarmPod | None:
        """The one that was used last, so that those which are not needed stay idle and retire."""
        while version in self._idle:
            pod = next(reversed(self._idle[version]))
            self._end_idling(version, pod)
            if pod.is_usable and self._owns(pod):
                return pod
            pod.retire()
        return None

    def _start(self, version: _Version, request: RunRequest) -> WarmPod:
        pod = WarmPod(self._control, request)
        self._pods[pod] = version
        pod.life.add_done_callback(partial(self._forget, pod), context=Context())
        return pod

    def _put_back(self, version: _Version, pod: WarmPod, seconds: float) -> None:
        if pod.is_usable and self._owns(pod):
            loop = asyncio.get_running_loop()
            timer = loop.call_at(min(loop.time() + seconds, pod.expires), pod.retire, context=Context())
            self._idle.setdefault(version, {})[pod] = timer
        else:
            pod.retire()

    def _end_idling(self, version: _Version, pod: WarmPod) -> None:
        if timer := self._idle.get(version, {}).pop(pod, None):
            timer.cancel()
            if not self._idle[version]:
                del self._idle[version]

    def _forget(self, pod: WarmPod, _: object) -> None:
        self._end_idling(self._pods.pop(pod), pod)


async def _retire(pods: Sequence[WarmPod]) -> None:
    for pod in pods:
        pod.retire()
    if pods:
        await asyncio.wait([pod.life for pod in pods], timeout=_RETIRE_SECONDS)


def _settings(synthesizer: Synthesizer) -> object:
    return synthesizer.metadata.uid, synthesizer.spec, synthesizer.metadata.annotations.get(KEEP_WARM)
