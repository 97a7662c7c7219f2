"""One object's explanation: its state, the shard that owns it, and the causes."""

from collections.abc import Iterator, Sequence

import msgspec

from actors.leases import FleetLeases
from fleet.compositions.api import COMPOSITION, GROUP, SYMPHONY, Composition, Symphony, parse
from fleet.compositions.status.phase import Phase, stored_phase
from fleet.engine.partitions import LABEL, Key, label_of, parse_label
from fleet.explain.compositions import explain_composition, explain_symphony, symphony_phase
from fleet.explain.custom import explain_custom, state_of
from fleet.explain.findings import Cause, Finding, tree
from fleet.explain.holds import own_pauses, wide_pauses
from fleet.explain.inquiry import ClusterReader, Inquiry, if_readable
from fleet.kube.kinds import Kind, Obj
from fleet.kube.meta import Meta


class Report(msgspec.Struct, frozen=True, kw_only=True):
    kind: str
    namespace: str
    name: str
    state: str
    ready: bool | None
    running: bool | None
    """Whether a fleet runs. None if its Leases may not be read."""
    partition: str | None
    shard: str | None
    causes: Sequence[Finding]

    def lines(self) -> Iterator[str]:
        yield f"{Key(self.kind, self.namespace, self.name)} is {self.state}."
        if self.shard:
            yield f"It is in partition {self.partition}, which {self.shard} owns."
        elif self.running is None:
            yield "Its shard is unknown, since the fleet's Leases may not be read."
        yield from tree(self.causes)


async def explain(
    home: ClusterReader,
    target: ClusterReader,
    fleet: FleetLeases | None,
    kind: Kind,
    obj: Obj,
    fleet_namespace: str = "fleet-system",
) -> Report:
    meta = msgspec.convert(obj["metadata"], Meta)
    figures = fleet.driver.figures if fleet and fleet.live and fleet.driver else None
    inquiry = Inquiry(home, target, figures, fleet_namespace)
    state: str
    ready: bool | None
    if kind.resource == COMPOSITION.resource:
        composition = parse(obj, Composition)
        state, causes = stored_phase(composition), await explain_composition(inquiry, composition)
        ready = state == Phase.READY
    elif kind.resource == SYMPHONY.resource:
        symphony = parse(obj, Symphony)
        state = symphony_phase(symphony)
        causes = await if_readable("its compositions", explain_symphony(inquiry, symphony))
        ready = state == Phase.READY
    else:
        (state, ready), causes = state_of(obj, meta), await explain_custom(inquiry, obj, meta)
    partition = parse_label(meta.labels.get(LABEL))
    owner = fleet.owner(partition) if fleet and partition is not None else None
    shard = owner.name if owner and owner.live else None
    if kind.resource != COMPOSITION.resource:
        causes = [*await own_pauses(home.client, kind, meta), *causes]
    wide = await wide_pauses(home.client, meta.namespace, fleet_namespace)
    unexplained = ready is False and all(finding.cause is Cause.PENDING for finding in causes)
    causes = [*(finding for finding in wide if unexplained or finding.cause is Cause.PAUSED), *causes]
    if ready is False and not causes:
        causes = [Finding(Cause.PENDING, "nothing holds it back now, and its status has yet to show that")]
    return Report(
        kind=kind.kind,
        namespace=meta.namespace,
        name=meta.name,
        state=str(state),
        ready=ready,
        running=fleet.live if fleet else None,
        partition=None if partition is None else label_of(partition),
        shard=shard,
        causes=[*_unattended(fleet, partition, shard, kind), *causes],
    )


def _unattended(
    fleet: FleetLeases | None, partition: int | None, shard: str | None, kind: Kind
) -> Iterator[Finding]:
    if fleet and fleet.unwritable:
        yield Finding(
            Cause.NO_FLEET, f"no fleet can work: the API server stores nothing ({fleet.unwritable})"
        )
    elif fleet and not fleet.live:
        yield Finding(
            Cause.NO_FLEET,
            "no fleet is running; if one runs in another namespace, name it with --fleet-namespace",
        )
    elif kind.group == GROUP:
        return  # A Package or a set is in no partition.
    elif partition is None:
        yield Finding(
            Cause.NOT_ADMITTED,
            "no fleet has taken it in: is its controller on, and is it within the fleet's scope?",
        )
    elif fleet and shard is None:
        yield Finding(Cause.NO_OWNER, f"no shard owns its partition {label_of(partition)} at the moment")
