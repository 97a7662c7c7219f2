"""The coordinator: reports and Leases in, orders and Lease writes out, time as an argument."""

import logging
import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Final

from actors.coordinator.handovers import Handovers
from actors.coordinator.loads import Loads
from actors.coordinator.member import EVERYTHING, Member, MemberPhase
from actors.coordinator.membership import Membership
from actors.coordinator.pacing import Pacer
from actors.coordinator.permits import Permits
from actors.coordinator.policy import CoordinatorPolicy
from actors.coordinator.reserved_permits import ReservedPermits
from actors.coordinator.scaling import Scaling
from actors.identity import Process
from actors.leases import Figures, LimitFigures, PaceFigures, PaceMark, Tallies
from actors.messages import Orders, Roster, ShardFigures, ShardReport, Summary
from actors.timing import SETTLE
from fleet.engine.partitions import CLUSTER
from fleet.kube.lease import Lease

log = logging.getLogger(__name__)

_WAIT_FOR_ALL_SHARDS: Final = 5.0
"""How long the first shard that is ready waits for the rest, so that it need not list everything alone."""
_TALLY_DELAY: Final = 0.25


@dataclass(frozen=True)
class CoordinatorTerm:
    """What a coordinator has from the driver's Lease when it has taken its epoch there."""

    coordinator: str
    driver: str
    epoch: int
    marks: Mapping[str, PaceMark]


class Coordinator:
    def __init__(
        self, policy: CoordinatorPolicy, term: CoordinatorTerm, roster: Roster, now: float, wall: float
    ) -> None:
        self.membership = Membership(term.driver, term.epoch, policy.timing, roster)
        self.pacers = {
            name: Pacer(interval, term.marks.get(name, PaceMark()), now, wall)
            for name, interval in policy.paces.items()
            if interval > 0
        }
        self.unsent_orders: dict[str, None] = {}
        """Shards whose orders have changed since they were last fetched."""
        self._plan_at = now
        self._count_at = math.inf
        self._policy = policy
        self._term = term
        self._members = self.membership.members
        self._loads = Loads(policy.objects_per_shard, policy.clusters_per_shard)
        self._scaling = Scaling(roster.shards, policy.max_shards, policy.shrink_after)
        self._handovers = Handovers()
        self._permits = {name: Permits(size) for name, size in policy.limits.items()}
        self._reserved = ReservedPermits()
        self._reserved.reserve(None, EVERYTHING, now if term.epoch == 1 else now + SETTLE)
        self._first_ready = math.inf
        self._totals: Tallies = {}
        self._sequence = 0

    @property
    def due(self) -> float:
        """When `round` should next be called."""
        return min(self._plan_at, self._count_at)

    def update_roster(self, roster: Roster, now: float) -> bool:
        """Returns whether the shards have changed, so that the Leases need a look."""
        before = self.membership.roster
        if roster.sequence <= before.sequence:
            return False
        self.membership.update_roster(roster)
        self._suspend_evicted()
        self._plan_at = now
        return (roster.running, roster.exited) != (before.running, before.exited)

    def observe(self, leases: Iterable[Lease], now: float, has_exited: Callable[[Process], bool]) -> None:
        self.membership.observe(leases, now, has_exited)
        self._suspend_evicted()
        for name in self.membership.vanished():
            self.remove_member(name, now)
        # Repeated until it answers, because nothing else tells a shard that there is a new coordinator.
        self.unsent_orders.update(
            (name, None) for name, each in self._members.items() if each.phase is MemberPhase.STAMPED
        )
        self._plan_at = now

    def remove_member(self, name: str, now: float) -> None:
        """The shard has stopped and its Lease is gone. Its partitions are free; its permits are not yet."""
        member = self._members.pop(name)
        permits = {limit: permits.forget(name) for limit, permits in self._permits.items()}
        for pacer in self.pacers.values():
            pacer.forget(name, now)
        if any(permits.values()) or (member.claimed and not member.heard):
            self._reserved.reserve(permits if member.heard else None, member.claimed, now + SETTLE)
        if member.claimed:
            how = "has stopped" if member.stopped else "let its Lease run out"
            log.warning("%s %s; its %d partitions go to others", name, how, len(member.claimed - {CLUSTER}))
        self.unsent_orders.pop(name, None)
        self._plan_at = now

    def report(self, report: ShardReport, now: float, wall: float) -> bool:
        """Returns whether the report counted. One from another epoch, or an overtaken one, does not."""
        member = self._members.get(report.shard)
        if member is None or member.phase not in (MemberPhase.STAMPED, MemberPhase.READY):
            return False
        if report.epoch != self._term.epoch or report.sequence <= member.heard:
            return False
        member.heard = report.sequence
        self._first_ready = min(self._first_ready, now)
        for name, permits in self._permits.items():
            if usage := report.limits.get(name):
                permits.report(member.name, usage)
        for name, pacer in self.pacers.items():
            if bid := report.paces.get(name):
                pacer.report(member.name, bid, now, wall)
        self._record_report(member, report, now)
        self.grant(now, wall)
        return True

    def grant(self, now: float, wall: float) -> None:
        for name, permits in self._permits.items():
            self.unsent_orders.update(dict.fromkeys(permits.grant(self._reserved.count(name))))
        for pacer in () if self._reserved.unknown else self.pacers.values():
            if shard := pacer.grant(now, wall):
                self.unsent_orders[shard] = None
            if now < (due := pacer.due()):
                self._plan_at = min(self._plan_at, due)

    def round(self, now: float, wall: float) -> Summary:
        """Everything whose cost grows with the number of shards."""
        members = sorted(self._members.values(), key=lambda member: member.slot)
        revisions = [member.revision for member in members]
        only_tallies = self._count_at <= now < self._plan_at
        if not only_tallies:
            self._plan(members, now)
        self._count_at = math.inf
        before, self._totals = self._totals, _total(member.tallies for member in members if member.ready)
        for member, revision in zip(members, revisions, strict=True):
            if member.revision != revision or (CLUSTER in member.target and self._totals != before):
                self.unsent_orders[member.name] = None
        self.grant(now, wall)
        return self._summary(members)

    def orders(self, shard: str) -> Orders:
        member = self._members[shard]
        self.unsent_orders.pop(shard, None)
        self._sequence += 1
        return Orders(
            coordinator=self._term.coordinator,
            epoch=self._term.epoch,
            sequence=self._sequence,
            revision=member.revision,
            partitions=member.target if member.ready else None,
            shards=max(len(self.membership.roster.running), self._scaling.count),
            grants={name: grants for name, each in self._permits.items() if (grants := each.grants(shard))},
            slots={name: slot for name, pacer in self.pacers.items() if (slot := pacer.slot(shard))},
            totals=self._totals if CLUSTER in member.target else {},
        )

    def _record_report(self, member: Member, report: ShardReport, now: float) -> None:
        before = (member.phase, member.acknowledged, member.claimed, member.synced)
        member.confirm(report.revision, report.held, report.synced)
        if before != (member.phase, member.acknowledged, member.claimed, member.synced):
            self._plan_at = now
        if report.load:
            self._loads.record(report.load)
        if report.tallies != member.tallies:
            member.tallies = report.tallies
            self._count_at = min(self._count_at, now + _TALLY_DELAY)

    def _suspend_evicted(self) -> None:
        for member in self._members.values():
            if member.phase is MemberPhase.EVICTED:
                for permits in self._permits.values():
                    permits.suspend(member.name)
                for pacer in self.pacers.values():
                    pacer.suspend(member.name)

    def _plan(self, members: list[Member], now: float) -> None:
        if self.membership.claims_known:
            self._arrange(members, now)
        self._reserved.review(members, now)
        calm = all(member.settled for member in members)
        timing = self._policy.timing
        self._plan_at = min(
            now + (timing.renew if calm else timing.retry), self._reserved.due(now), self._handovers.due(now)
        )

    def _arrange(self, members: list[Member], now: float) -> None:
        count = self._scaling.count
        if self._policy.automatic and self._loads.complete:
            self._scaling.review(self._loads, self.membership.roster.capacity, now)
            if self._scaling.count != count:
                log.info("going from %d to %d shards", count, self._scaling.count)
                count = self._scaling.count
        all_started = (
            sum(member.ready for member in members) >= count
            or now >= self._first_ready + _WAIT_FOR_ALL_SHARDS
        )
        if all_started or self._loads.complete:
            lagging = {member for member in members if self.membership.lags(member)}
            weights = self._loads.weights()
            self._handovers.plan(
                members, weights, now, shards=count, lagging=lagging, may_move=self._loads.complete
            )
        self._handovers.deliver(members)
        for member in members:
            if member.slot >= count and member.settled and not member.claimed:
                self.membership.evict(member)

    def _summary(self, members: list[Member]) -> Summary:
        weights, shards = self._loads.weights(), []
        for member in members:
            if member.ready:
                own = list(member.target - {CLUSTER})
                objects, load = int(self._loads.objects[own].sum()), float(weights[own].sum())
                shards.append(ShardFigures(member.slot, len(own), objects, round(load, 2)))
        limits = {
            name: LimitFigures(
                each.size, int(min(each.used + self._reserved.count(name), each.size)), each.waiting
            )
            for name, each in self._permits.items()
        }
        figures = Figures(
            shards=self._scaling.count,
            unserved=len(EVERYTHING) - sum(len(member.serving) for member in members),
            limits=limits,
            paces={name: PaceFigures(pacer.interval, pacer.waiting) for name, pacer in self.pacers.items()},
            tallies=self._totals,
            loads={shard.slot: shard.load for shard in shards},
        )
        self._sequence += 1
        dismissed = frozenset(self.membership.dismissed)
        return Summary(self._sequence, figures, tuple(shards), dismissed, self._handovers.moves)


def _total(tallies: Iterable[Tallies]) -> Tallies:
    totals: dict[str, Counter[str]] = {}
    for each in tallies:
        for name, counts in each.items():
            totals.setdefault(name, Counter()).update(counts)
    return {name: dict(counts) for name, counts in totals.items()}
