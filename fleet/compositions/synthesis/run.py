"""One synthesis, from the moment that it may be in flight until it is known to be over."""

import asyncio
import logging
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace as changed
from functools import partial
from typing import NamedTuple

from msgspec.structs import replace

from fleet.compositions import metrics
from fleet.compositions.api import (
    COMPOSITION,
    INTERRUPTED,
    Composition,
    CompositionStatus,
    InputRevision,
    SliceRef,
    Synthesis,
    SynthesisResult,
    Synthesizer,
    in_flight,
)
from fleet.compositions.apply import lost_slices
from fleet.compositions.brake.authorship import find_author
from fleet.compositions.brake.check import judge
from fleet.compositions.brake.removal import hold_for
from fleet.compositions.context import Context
from fleet.compositions.errors import SynthesisFailed
from fleet.compositions.helm_protocol import HOOK
from fleet.compositions.inputs.revisions import revision_of
from fleet.compositions.inputs.tracker import NotAllowed
from fleet.compositions.slices.first_output import first_name
from fleet.compositions.slices.items import Item
from fleet.compositions.slices.job_outcomes import runs_so_far
from fleet.compositions.slices.model import Identity, Slice
from fleet.compositions.status.deletion_hold import DeletionHold, hold_in
from fleet.compositions.status.phase import TIMED_OUT, Situation, progressed
from fleet.compositions.synthesis.hooks import first_progress
from fleet.compositions.synthesis.resourcelist import Output
from fleet.compositions.synthesis.synthesize import InputsNotReady, request_for, synthesize, timed_out
from fleet.compositions.synthesis.tombstones import with_tombstones
from fleet.compositions.synthesis.unchanged import as_ready_as, keeps_slices
from fleet.compositions.target_name import results_for
from fleet.engine.apply.liveness import ClusterAway
from fleet.engine.lost_namespaces import is_root_gone
from fleet.engine.partitions import Key
from fleet.engine.pause import Paused
from fleet.engine.ratelimiter import Backoff
from fleet.engine.redaction import Redactor, secret_values
from fleet.kube.errors import Conflict, KubeError, NotFound
from fleet.kube.meta import Meta
from fleet.logs import REDACT

log = logging.getLogger(__name__)

ERROR_LENGTH = 1000
SETTLE = Backoff(0.05, 5)
CAN_LAND_SECONDS = 10
"""Well beyond the time that the server is given for a dispatch."""


class Interrupted(Exception):
    pass


class Held(Exception):
    def __init__(self, hold: DeletionHold) -> None:
        super().__init__(hold.summary)
        self.results = hold.results()


class Produced(NamedTuple):
    output: Output
    revisions: tuple[InputRevision, ...]
    takes_over: bool


class SynthesisRun:
    """Holds a permit, and returns it only when the synthesis is over and no stored status says otherwise.

    Without a `target` nothing runs: the synthesis is a predecessor's, or its dispatch got no answer.
    """

    def __init__(
        self,
        context: Context,
        key: Key,
        composition: Composition,
        synthesis: Synthesis,
        situation: Situation,
        target: Synthesizer | None = None,
    ) -> None:
        self._context = context
        self._key = key
        self._composition = composition
        self._synthesis = synthesis
        self._situation = situation
        self._target = target
        self._now, self._clock = context.options.timing.now, asyncio.get_running_loop().time
        self._started = self._clock()
        self._interrupted = False
        self._interruption: asyncio.Timeout | None = None
        self._secrets: list[bytes] = []

    def interrupt(self) -> None:
        self._interrupted = True
        if self._interruption and not self._interruption.expired():
            self._interruption.reschedule(0)

    async def run(self) -> None:
        failure = await self._synthesize(self._target) if self._target else (INTERRUPTED,)
        if failure and not await self._cancel(failure):
            failure = ()
        self._context.permits.release(self._key)
        if self._target:
            self._report(self._target, failure)

    async def _synthesize(self, target: Synthesizer) -> tuple[SynthesisResult, ...]:
        """Empty if the synthesis became the current one; else what went wrong."""
        try:
            produced = await self._produce_until_interrupted(target)
            with self._context.engine.pauses.guarding(self._key):
                await self._store(target, produced)
        except (Interrupted, Paused, ClusterAway):
            return (INTERRUPTED,)
        except (SynthesisFailed, Held) as failure:
            return failure.results
        except KubeError as error:
            return SynthesisFailed(Redactor(self._secrets).ends(str(error), ERROR_LENGTH)).results
        except Exception as error:
            log.exception("%s: the synthesis ran into a bug", self._key)
            return SynthesisFailed(f"internal error ({type(error).__name__}); see Fleet's log").results
        return ()

    async def _produce_until_interrupted(self, target: Synthesizer) -> Produced:
        # A pause that came during the dispatch found no job to interrupt.
        if not (self._interrupted or self._context.engine.pauses.of(self._key)):
            try:
                # The inputs were in order at the dispatch, so a change has overtaken this synthesis.
                with suppress(TimeoutError, NotAllowed, InputsNotReady):
                    async with asyncio.timeout(None) as self._interruption:
                        return await self._produce(target)
            finally:
                self._interruption = None
        raise Interrupted

    async def _produce(self, target: Synthesizer) -> Produced:
        context, limit = self._context, self._context.options.synthesis_timeout
        try:
            async with asyncio.timeout(limit):
                inputs = await context.inputs.read(self._composition, target.spec.refs)
        except TimeoutError:
            raise timed_out("the inputs could not be read", limit) from None
        self._secrets = secret_values(obj for _, obj in inputs)
        REDACT.set(Redactor(self._secrets).blank)
        request = request_for(self._composition, target, inputs, self._secrets, self._synthesis.uuid)
        release = context.release(self._composition)
        try:
            output = await synthesize(context.runner, request, limit, release)
        finally:  # A chart may have looked up more.
            self._secrets = list(request.secrets)
            REDACT.set(Redactor(self._secrets).blank)
        return Produced(output, tuple(revision_of(obj, key) for key, obj in inputs), release.takes_over)

    async def _store(self, target: Synthesizer, produced: Produced) -> None:
        context, composition, items = self._context, self._composition, produced.output.items
        meta, current = composition.metadata, composition.status.current_synthesis
        found = await context.slices.of(meta, current)
        old = [slice_ for slice_ in found if slice_]
        if len(old) < len(found):
            old.append(await lost_slices.stand_in(context, composition, old))
        results = produced.output.results + results_for(meta)
        done = replace(self._synthesis, results=results, input_revisions=produced.revisions)
        self._situation = changed(self._situation, inputs=produced.revisions, apply_error="")
        if current and keeps_slices(composition, old, items, target.metadata.name):
            done = replace(done, synthesized=self._now(), resource_slices=current.resource_slices)
        else:
            done = await self._create_slices(target, produced, old, done)
        await self._make_current(done)
        dropped = composition.status.previous_synthesis
        if dropped and current and dropped.resource_slices != current.resource_slices:
            context.slices.retire(meta.namespace, dropped)

    async def _create_slices(
        self, target: Synthesizer, produced: Produced, old: Sequence[Slice], done: Synthesis
    ) -> Synthesis:
        context, composition, items = self._context, self._composition, produced.output.items
        meta, current = composition.metadata, composition.status.current_synthesis
        approved = await self._pass_brake(target, old, items, done)
        entries, history = with_tombstones(
            current,
            old,
            items,
            partial(context.identify, meta),
            synthesizer=target.metadata.name,
            approved=approved,
            now=self._now(),
        )
        annotations = history.annotations()
        if any(HOOK in item.manifest for item in items):
            undo = context.is_undo(target)
            hooks = first_progress(
                composition, old, done, items, takes_over=produced.takes_over, is_undo=undo
            )
            annotations |= hooks.annotations()
        done = replace(done, synthesized=(now := self._now()))
        done = await context.slices.create(composition, done, entries, annotations, runs_so_far(old))
        return done if done.resource_slices else progressed(done, (), now)

    async def _pass_brake(
        self, target: Synthesizer, old: Sequence[Slice], items: Sequence[Item], done: Synthesis
    ) -> frozenset[Identity]:
        """Raises Held. Returns the resources whose loss someone has approved."""
        composition, current = self._composition, self._composition.status.current_synthesis
        if (removal := await judge(self._context, composition, old, items)) is None:
            return frozenset()
        if not removal.is_too_much(await find_author(self._context, composition, old, target, done)):
            return frozenset()
        hold = hold_for(removal, composition.metadata.uid, current.uuid if current else "")
        if not hold.is_approved(self._latest_meta()):
            raise Held(hold)
        return removal.targets | removal.locked

    async def _make_current(self, done: Synthesis) -> None:
        def complete(status: CompositionStatus) -> CompositionStatus:
            previous = status.current_synthesis
            return replace(
                status,
                in_flight_synthesis=None,
                current_synthesis=as_ready_as(previous, done),
                previous_synthesis=previous,
            )

        writer, meta = self._context.status, self._composition.metadata
        # Its slice tells of it. An earlier one may be for another target, and so for another shard.
        can_wait = done.resource_slices == (SliceRef(first_name(meta)),) and done.uuid == self._synthesis.uuid
        can_wait &= self._composition.status.current_synthesis is None
        composition = self._context.compositions.cache.get(self._key.namespace, self._key.name)
        while (
            composition
            and self._is_in_flight(composition)
            and not (self._interrupted or composition.metadata.deleting)
        ):
            can_wait &= writer.is_postponed(meta)  # Or a stored status shows it in flight.
            if can_wait and writer.postpone(composition, complete(composition.status), self._situation):
                return None
            with suppress(Conflict):
                return await self._write(composition, complete)
            composition = await self._read()
        raise Interrupted

    async def _cancel(self, results: tuple[SynthesisResult, ...]) -> bool:
        """False if it became the current synthesis after all, by a write that got no answer."""

        def cancel(status: CompositionStatus) -> CompositionStatus:
            ended = replace(self._synthesis, canceled=self._now(), results=results)
            return replace(status, in_flight_synthesis=ended)

        self._situation = changed(self._situation, pending=None if self._synthesis.deferred else "")
        failures, current = 0, None
        while True:
            try:
                try:
                    composition = await self._read()
                    current = composition.status.current_synthesis if composition else None
                    if composition and (
                        self._is_in_flight(composition) or self._dispatch_may_land(composition)
                    ):
                        await self._write(composition, cancel)
                except NotFound as error:
                    if not await is_root_gone(self._context.engine.client, self._key, error):
                        raise
                return current is None or current.uuid != self._synthesis.uuid
            except KubeError as error:
                failures += 1
                if failures >= 8 and failures.bit_count() == 1:
                    log.warning("%s: cannot record the end of its synthesis: %s", self._key, error)
                await asyncio.sleep(SETTLE.after(failures))

    def _latest_meta(self) -> Meta:
        latest = self._context.compositions.cache.get(self._key.namespace, self._key.name)
        return (latest or self._composition).metadata

    def _is_in_flight(self, composition: Composition) -> bool:
        flight = in_flight(composition)
        return flight is not None and flight.uuid == self._synthesis.uuid

    def _dispatch_may_land(self, composition: Composition) -> bool:
        """An unanswered dispatch can still land on the version that it names. Any write rules that out."""
        untouched = composition.metadata.resource_version == self._composition.metadata.resource_version
        untouched &= composition.status.current_synthesis == self._composition.status.current_synthesis
        return untouched and self._clock() < self._started + CAN_LAND_SECONDS

    async def _read(self) -> Composition | None:
        read = await self._context.compositions.read(self._key.namespace, self._key.name)
        return read and self._context.status.as_shown(read)

    async def _write(
        self, composition: Composition, change: Callable[[CompositionStatus], CompositionStatus]
    ) -> None:
        await self._context.status.write(composition.metadata, change(composition.status), self._situation)

    def _report(self, target: Synthesizer, failure: tuple[SynthesisResult, ...]) -> None:
        if not failure:
            result = "success"
        elif failure == (INTERRUPTED,):
            result = "interrupted"
        elif hold := hold_in(failure):
            result = "held"
            self._context.engine.events.emit(
                COMPOSITION, self._composition.metadata, "DeletionHeld", f"synthesis held: {hold.summary}"
            )
        else:
            result = "timeout" if failure[0].tags == TIMED_OUT else "error"
            message = f"synthesis failed: {failure[0].message}"
            self._context.engine.events.emit(
                COMPOSITION, self._composition.metadata, "SynthesisFailed", message
            )
        metrics.count_synthesis(target.metadata.name, result, self._clock() - self._started)
