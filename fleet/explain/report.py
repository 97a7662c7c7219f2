"""One object's explanation: its state, the shard that owns it, and the causes."""

import dataclasses
from collections.abc import Iterator, Sequence

import msgspec
from msgspec.structs import replace

from actors.leases import FleetLeases
from fleet.compositions.api import COMPOSITION, SYMPHONY, Composition, Symphony, parse
from fleet.compositions.clusters.api import TARGET_CLUSTER
from fleet.compositions.status.phase import Phase, stored_phase
from fleet.engine.apply.owner_claims import Claimant
from fleet.engine.partitions import LABEL, Key, label_of, parse_label
from fleet.errors import UserError
from fleet.explain.compositions import explain_composition, explain_symphony, symphony_phase
from fleet.explain.custom import explain_custom, state_of
from fleet.explain.findings import Cause, Explanation, Finding, tree
from fleet.explain.groups import explain_group, is_group
from fleet.explain.holds import is_root, own_pauses, wide_pauses
from fleet.explain.inquiry import ClusterReader, Inquiry, if_readable
from fleet.explain.owners import claimant_on, explain_owned, find_claimant
from fleet.kube.kinds import Kind, Obj
from fleet.kube.meta import Meta

_ROOTS = (COMPOSITION.resource, SYMPHONY.resource)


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
    compositions: dict[str, int] | None = None
    """By status, for what stands for many."""
    owner: dict[str, str] | None = None
    """The kind, namespace and name of the root that a resource belongs to."""

    def lines(self) -> Iterator[str]:
        yield f"{Key(self.kind, self.namespace, self.name)} is {self.state}."
        if self.compositions is not None:
            counts = ", ".join(f"{count} {status}" for status, count in self.compositions.items())
            yield f"Compositions: {counts or 'none'}"
        elif self.shard:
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
    *,
    found_on: ClusterReader | None = None,
) -> Report:
    """`found_on` is the cluster that has `obj`, if that is not `home`."""
    meta = msgspec.convert(obj["metadata"], Meta)
    figures = fleet.driver.figures if fleet and fleet.live and fleet.driver else None
    inquiry = Inquiry(home, target, figures, fleet_namespace)
    if found_on is None and (kind.resource in _ROOTS or is_group(kind)):
        report = await _report(inquiry, fleet, kind, obj)
        if claimant := claimant_on(kind, meta):
            owner = Finding(Cause.OWNER, f"it belongs to {claimant.key}")
            return replace(report, owner=claimant.key._asdict(), causes=[*report.causes, owner])
        return report
    if claimant := await find_claimant(found_on or home, kind, meta):
        own = await explain_owned(dataclasses.replace(inquiry, home=found_on or home), obj, meta)
        if found_on is None:
            own = own.after(*await own_pauses(home.client, kind, meta) if is_root(obj) else ())
        return await _with_owner(inquiry, fleet, Key(kind.kind, meta.namespace, meta.name), own, claimant)
    if found_on:
        raise UserError(f"{Key(kind.kind, meta.namespace, meta.name)} there belongs to no composition")
    return await _report(inquiry, fleet, kind, obj)


async def _with_owner(
    inquiry: Inquiry, fleet: FleetLeases | None, key: Key, own: Explanation, claimant: Claimant
) -> Report:
    report = Report(
        **key._asdict(),
        state=str(own.state),
        ready=own.ready,
        running=fleet.live if fleet else None,
        partition=None,
        shard=None,
        causes=(),
        owner=claimant.key._asdict(),
    )
    belongs, home = f"it belongs to {claimant.key}", inquiry.home

    async def look() -> list[Finding]:
        nonlocal report
        kind = await home.discovery.locate(claimant.group, claimant.key.kind)
        if not (kind and (obj := await home.client.find(kind, claimant.key.namespace, claimant.key.name))):
            advice = "if this is a target, ask its hub and add --cluster NAME"
            return [Finding(Cause.OWNER, f"{belongs}, which does not exist here; {advice}")]
        owner = await _report(inquiry, fleet, kind, obj)
        report = replace(report, partition=owner.partition, shard=owner.shard)
        others = [each for each in owner.causes if not _is_health_of(key, each)]
        return [Finding(Cause.OWNER, f"{belongs}, which is {owner.state}", others)]

    found = await if_readable(f"its owner, {claimant.key}", look())
    return replace(report, causes=[*own.causes, *found])


def _is_health_of(key: Key, finding: Finding) -> bool:
    return finding.cause is Cause.HEALTH and finding.message.startswith(f"{key} is ")


async def _explanation(inquiry: Inquiry, kind: Kind, obj: Obj, meta: Meta) -> Explanation:
    state: str
    if kind.resource == COMPOSITION.resource:
        composition = parse(obj, Composition)
        state = stored_phase(composition)
        return Explanation(state, state == Phase.READY, await explain_composition(inquiry, composition))
    if kind.resource == SYMPHONY.resource:
        symphony = parse(obj, Symphony)
        causes = await if_readable("its compositions", explain_symphony(inquiry, symphony))
        state = symphony_phase(symphony)
        found = Explanation(state, state == Phase.READY, causes)
    elif is_group(kind):
        found = await explain_group(inquiry, kind, obj, meta)
    else:
        found = Explanation(*state_of(obj, meta), await explain_custom(inquiry, obj, meta))
    if kind.resource == TARGET_CLUSTER.resource:
        return found  # It cannot be paused.
    return found.after(*await own_pauses(inquiry.home.client, kind, meta))


async def _report(inquiry: Inquiry, fleet: FleetLeases | None, kind: Kind, obj: Obj) -> Report:
    meta = msgspec.convert(obj["metadata"], Meta)
    state, ready, causes, compositions = await _explanation(inquiry, kind, obj, meta)
    partition = None if is_group(kind) else parse_label(meta.labels.get(LABEL))
    owner = fleet.owner(partition) if fleet and partition is not None else None
    shard = owner.name if owner and owner.live else None
    wide = await wide_pauses(inquiry.home.client, meta.namespace, inquiry.fleet_namespace)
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
        compositions=compositions,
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
    elif is_group(kind):
        return  # It is in no partition.
    elif partition is None:
        unowned = "" if kind.resource in _ROOTS else "it belongs to no composition, and "
        question = "is its controller on, and is it within the fleet's scope?"
        yield Finding(Cause.NOT_ADMITTED, f"{unowned}no fleet has taken it in: {question}")
    elif fleet and shard is None:
        yield Finding(Cause.NO_OWNER, f"no shard owns its partition {label_of(partition)} at the moment")
