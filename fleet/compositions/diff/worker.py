"""One shard's part in one preview: it answers for its partitions, and for those that it gains meanwhile."""

import asyncio
import logging
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from uuid import uuid4

from fleet.compositions.api import Composition, Synthesizer
from fleet.compositions.context import Context
from fleet.compositions.diff import protocol
from fleet.compositions.diff.bindings import Bindings
from fleet.compositions.diff.composition import diff_composition, outcome_with_reason
from fleet.compositions.diff.grouping import GroupCollector, single, within
from fleet.compositions.diff.outcomes import DiffGroup, DiffOutcome, DiffVerdict, Members
from fleet.compositions.diff.protocol import Answer, Request
from fleet.compositions.tallies import SYNTHESES
from fleet.engine.apply.liveness import ClusterAway
from fleet.engine.informer import Name
from fleet.engine.partitions import Key, partition_on
from fleet.engine.ratelimiter import Backoff
from fleet.engine.tasks import fan_out
from fleet.kube.errors import Conflict, KubeError
from fleet.kube.kinds import SECRET
from fleet.kube.meta import Meta

log = logging.getLogger(__name__)

TENANT = "(previews)"
"""All previews count as one tenant, so they get the permits that the real ones leave, and never the last."""
BATCH = 64
"""An answer is sent after about so many compositions, which is what a shard's death can waste."""
_ATTEMPTS = 5
_POLL_SECONDS = 0.25


def batches(members: Mapping[int, Sequence[Name]]) -> Iterator[list[int]]:
    batch, size = [], 0
    for partition, names in members.items():
        batch.append(partition)
        if (size := size + len(names)) >= BATCH:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


class DiffWorker:
    def __init__(self, context: Context, meta: Meta, request: Request) -> None:
        self.answered: set[int] = set()
        """By this shard or by any other."""
        self._context = context
        self._engine = context.engine
        self._meta = meta
        self._request = request
        self._retry = Backoff(request.timing.first_retry, 10)
        self._unsampled: Counter[int] = Counter()
        self._bindings = Bindings(self._engine.discovery, context.options)
        self._inputs = dict(request.inputs)
        self._positions = {name: position for position, name in enumerate(self._inputs)}
        self._bound: set[int] = set()

    async def run(self) -> None:
        """Until it is cancelled."""
        while True:
            if due := (self._engine.active & protocol.EVERY_PARTITION) - self.answered:
                try:
                    members = await self._list_members(due)
                except KubeError as error:
                    log.warning("Cannot find the compositions of the preview %s: %s", self._meta.name, error)
                    await asyncio.sleep(self._retry.after(_ATTEMPTS))
                    continue
                if not due <= self._engine.active:
                    continue  # A partition has moved meanwhile, and its compositions have left the cache.
                # This answer is sent even if it is empty: the caller learns that it has been heard.
                await self._send(due - members.keys(), ())
                for batch in batches(members):
                    await self._answer({p: members[p] for p in batch if p not in self.answered})
            await asyncio.sleep(_POLL_SECONDS)

    async def _list_members(self, partitions: frozenset[int]) -> dict[int, list[Name]]:
        """The compositions to try, by partition. Those outside the sample are only counted."""
        members = defaultdict(list)
        self._unsampled.clear()
        for name, composition in self._context.compositions.cache.items():
            if (home := partition_on(composition.metadata)) in partitions and await self._target(composition):
                if self._request.samples(*name):
                    members[home].append(name)
                else:
                    self._unsampled[home] += 1
        return members

    async def _target(self, composition: Composition) -> Synthesizer | None:
        """The version to run. None if the change does not concern the composition."""
        context, is_replaced = self._context, self._request.replaces_synthesizer_of(composition)
        target = self._request.candidate if is_replaced else None
        if not self._inputs:
            return target
        target = (
            target
            or context.producer(composition)
            or context.synthesizers.get("", composition.spec.synthesizer.name)
        )
        names = await self._bindings.of(composition, target.spec.refs if target else ())
        bound = {self._positions[name] for name in names if name in self._positions}
        self._bound |= bound
        return target if is_replaced or bound else None

    async def _answer(self, members: Mapping[int, Sequence[Name]]) -> None:
        collector, whole = GroupCollector(protocol.ANSWER_BYTES), set(members)

        async def look_at(member: tuple[int, Name]) -> None:
            partition, name = member
            outcome = await self._outcome(partition, name) if partition in whole else None
            if partition not in self._engine.active:
                # The move empties the caches and takes the Pod away, so the outcome means nothing.
                whole.discard(partition)
            elif outcome:
                collector.add(single(outcome, partition, "/".join(name)))

        each = ((partition, name) for partition, names in members.items() for name in names)
        await fan_out(look_at, each, min(self._context.options.concurrency_limit, BATCH))
        if partitions := frozenset(whole):
            groups = filter(None, map(partial(within, partitions=partitions), collector.groups()))
            await self._send(partitions, groups)

    async def _outcome(self, partition: int, name: Name) -> DiffOutcome | None:
        """None if the composition is no longer there to be asked about."""
        key, failures = Key("Preview", TENANT, uuid4().hex), 0
        while True:
            async with self._engine.limiter.permit(SYNTHESES, key):
                composition = self._context.compositions.cache.get(*name)
                if not (composition and partition in self._engine.active):
                    return None
                try:
                    if (target := await self._target(composition)) is None:
                        return None
                    return await diff_composition(self._context, composition, target, self._inputs)
                except ClusterAway:
                    return outcome_with_reason(DiffVerdict.UNKNOWN, composition, "its cluster is away")
                except KubeError as error:
                    if (failures := failures + 1) == _ATTEMPTS:
                        return outcome_with_reason(DiffVerdict.UNKNOWN, composition, str(error))
                except Exception as error:
                    log.exception("The preview of %s/%s ran into a bug", *name)
                    reason = f"internal error ({type(error).__name__}); see Fleet's log"
                    return outcome_with_reason(DiffVerdict.UNKNOWN, composition, reason)
            await asyncio.sleep(self._retry.after(failures))

    async def _send(self, partitions: frozenset[int], groups: Iterable[DiffGroup]) -> None:
        if shares := {p: Members(count) for p, count in self._unsampled.items() if p in partitions}:
            groups = [*groups, DiffGroup(DiffOutcome(DiffVerdict.UNSAMPLED), "", shares)]
        answer = Answer(partitions=partitions, groups=tuple(groups), bound=frozenset(self._bound))
        obj, failures = protocol.answer_object(self._meta, f"fleet-preview-{uuid4().hex}", answer), 0
        while True:
            try:
                await self._engine.client.create(SECRET, obj)
                break
            except Conflict:
                break  # An earlier attempt landed.
            except KubeError as error:
                if (failures := failures + 1).bit_count() == 1:
                    log.warning("Cannot answer the preview %s: %s", self._meta.name, error)
                await asyncio.sleep(self._retry.after(failures))
        self.answered |= answer.partitions
