"""How far a rollout has come, by the stored state of its compositions."""

from collections import Counter
from collections.abc import Iterable

from fleet.compositions.api import Composition, CompositionSpec, CompositionStatus, Synthesis
from fleet.compositions.rollouts.members import has_candidate, takes_part
from fleet.compositions.rollouts.record import Rollout
from fleet.compositions.rollouts.set_members import seen_by, synthesizers_of
from fleet.compositions.synthesis.scheduling import ignores_side_effects
from fleet.kube.meta import Meta
from fleet.ui.rows import Row

WAITING = "waiting"
"""Counts those that the change has not reached."""


def memberships(composition: Composition) -> dict[str, Composition]:
    """For each synthesizer whose rollouts reach it, as little of it as `Progress` reads."""
    kept = {}
    for name in synthesizers_of(composition):
        seen = seen_by(name, composition)
        meta, latest = seen.metadata, seen.status.in_flight_synthesis or seen.status.current_synthesis
        if latest and not (meta.deleting or ignores_side_effects(seen)):
            ran = Synthesis(
                observed_synthesizer_generation=latest.observed_synthesizer_generation,
                input_revisions=latest.input_revisions,
            )
            kept[name] = Composition(
                metadata=Meta(namespace=meta.namespace, creation_timestamp=meta.creation_timestamp),
                spec=CompositionSpec(bindings=seen.spec.bindings),
                status=CompositionStatus(current_synthesis=ran),
            )
    return kept


def _basis(rollout: Rollout) -> object:
    return rollout.uid, rollout.candidate, rollout.input, rollout.born_by, rollout.wave > 0


class Progress:
    def __init__(self, rollout: Rollout, members: Iterable[tuple[Row, Composition]]) -> None:
        self.counts: Counter[str] = Counter()
        """By health, and WAITING."""
        self.failing: dict[str, Row] = {}
        """Those that have the change and are not ready, since a wave's deadline also halts a rollout."""
        self._rollout = rollout
        for row, member in members:
            self.count(row, member, 1)

    def holds_for(self, rollout: Rollout) -> bool:
        """A further wave, a halt or a pause changes no count."""
        return _basis(rollout) == _basis(self._rollout)

    def count(self, row: Row, member: Composition, change: int) -> None:
        if not takes_part(self._rollout, member):
            return
        state = row.health if has_candidate(self._rollout, member) else WAITING
        self.counts[state] += change
        if state in ("ready", WAITING):
            return
        if change > 0:
            self.failing[row.order] = row
        else:
            del self.failing[row.order]
