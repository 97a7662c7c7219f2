"""One shard's count of the compositions in one rollout."""

from collections import Counter, OrderedDict, defaultdict

from fleet.compositions.api import Composition
from fleet.compositions.rollouts.count import MemberGroup, WavePosition, WaveReport
from fleet.compositions.rollouts.members import (
    MemberState,
    born,
    has_candidate,
    has_failed,
    is_candidate,
    is_changed,
    latest_generation,
    takes_part,
)
from fleet.compositions.rollouts.order import bucket_of, rank_of
from fleet.compositions.rollouts.record import Rollout, StoredRollout
from fleet.compositions.rollouts.rings import Labels
from fleet.compositions.status.phase import is_away
from fleet.engine.partitions import CLUSTER, Key


class WaveCounter:
    """Good for one state of the record and one set of partitions. When either changes, it is replaced."""

    def __init__(self, stored: StoredRollout, rollout: Rollout, held: frozenset[int]) -> None:
        self.rollout = rollout
        self.held = held
        self._stored = stored
        self._partitions = sum(1 << partition for partition in held - {CLUSTER})
        self._group_of: dict[Key, MemberGroup] = {}
        self._sizes: Counter[MemberGroup] = Counter()
        self._inside: defaultdict[MemberState, OrderedDict[Key, None]] = defaultdict(OrderedDict)
        self._born_by = 0

    @property
    def needs_labels(self) -> bool:
        return bool(self.rollout.rings and self._group_of)

    def count(
        self,
        key: Key,
        composition: Composition,
        state: MemberState,
        labels: Labels = None,
        *,
        relapsed: bool = False,
    ) -> bool:
        """Whether that has changed the count."""
        group = group_of(self.rollout, composition, state, labels, relapsed=relapsed)
        if group == self._group_of.get(key):
            return False
        self.remove(key)
        if group:
            self._group_of[key] = group
            self._sizes[group] += 1
            self._born_by = max(self._born_by, born(composition))
            if group.place is not WavePosition.OUTSIDE:
                self._inside[group.state][key] = None
        return True

    def remove(self, key: Key) -> None:
        if group := self._group_of.pop(key, None):
            self._sizes[group] -= 1
            self._inside[group.state].pop(key, None)

    def report(self) -> WaveReport:
        firsts = {state: next(iter(keys)) for state, keys in self._inside.items() if keys}
        return WaveReport(
            synthesizer=self._stored.synthesizer,
            resource_version=self._stored.resource_version,
            partitions=self._partitions,
            groups=list((+self._sizes).items()),
            born_by=self._born_by,
            examples={state: f"{key.namespace}/{key.name}" for state, key in firsts.items()},
        )


def group_of(
    rollout: Rollout,
    composition: Composition,
    state: MemberState,
    labels: Labels = None,
    *,
    relapsed: bool = False,
) -> MemberGroup | None:
    if not takes_part(rollout, composition):
        return None
    lacking = not has_candidate(rollout, composition)
    if rollout.undoing:
        is_over = is_candidate(rollout, composition.status.current_synthesis) or has_failed(composition)
        state = MemberState.HEALTHY if is_over and not lacking else MemberState.PENDING
        is_awaited = is_changed(rollout, composition) and not is_away(composition)
        return MemberGroup(WavePosition.EARLIER_WAVE, state) if is_awaited else None
    if rollout.incumbent:
        behind = latest_generation(composition) != rollout.incumbent.generation
        return (
            None
            if behind and state is MemberState.EXEMPT
            else MemberGroup(WavePosition.OUTSIDE, state, behind=behind)
        )
    rank = rank_of(rollout, composition.metadata.uid, labels)
    if rank <= rollout.cutoff:
        place = WavePosition.PRESENT_WAVE if rank > rollout.floor else WavePosition.EARLIER_WAVE
        return MemberGroup(place, state, relapsed=relapsed)
    # These can last for days, and every report would carry all the buckets. The first one lets nobody in.
    resting = rollout.halt or rollout.paused or rollout.waiting or rollout.healthy_since
    bucket = 0 if resting and not rollout.confirming else bucket_of(rank, rollout.cutoff)
    return MemberGroup(WavePosition.OUTSIDE, state, bucket, behind=lacking and not rollout.wave)
