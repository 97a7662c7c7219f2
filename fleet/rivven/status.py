"""A cluster's status, from that of its StatefulSet and from what its brokers say."""

from datetime import UTC, datetime

from fleet import Context
from fleet.rivven.api import BROKER_PORT, ClusterPhase, Obj, RivvenCluster
from fleet.rivven.naming import broker_host, child_name
from fleet.rivven.survey import Survey


def phase(desired: int, ready: int, updated: int, *, pending: bool = False) -> ClusterPhase:
    if ready == 0:
        return ClusterPhase.PROVISIONING
    if ready == desired and not pending:
        return ClusterPhase.RUNNING
    return ClusterPhase.UPDATING if ready < desired and updated < desired else ClusterPhase.DEGRADED


def report(
    cluster: RivvenCluster,
    ctx: Context,
    brokers: Obj | None,
    desired: int,
    found: Survey,
    notes: list[str],
    failure: str = "",
) -> None:
    """`failure` is the reason why the cluster cannot be run as it is specified, if there is one."""
    meta, counts = cluster.metadata, (brokers or {}).get("status", {})
    ready, updated = counts.get("readyReplicas", 0), counts.get("updatedReplicas", 0)
    pending = found.pending if ready else {}
    if found.plain_text and not failure:
        failure, notes = "PlainText", [found.plain_text, *notes]
    hosts = (broker_host(meta.name, meta.namespace, ordinal) for ordinal in range(ready))
    ctx.set_status(
        phase=ClusterPhase.FAILED if failure else phase(desired, ready, updated, pending=bool(pending)),
        replicas=counts.get("replicas", 0),
        ready_replicas=ready,
        updated_replicas=updated,
        observed_generation=meta.generation,
        broker_endpoints=[f"{host}.cluster.local:{BROKER_PORT}" for host in hosts],
        leader=child_name(meta.name, str(found.leader)) if ready and found.leader is not None else None,
        message="; ".join([*notes, *pending.values()] if failure else [*pending.values(), *notes]) or None,
    )
    if failure:
        ctx.set_condition("Ready", False, failure, notes[0])
    elif pending and ready >= desired:
        ctx.set_condition("Ready", False, *next(iter(pending.items())))
    else:
        reason = "AllReplicasReady" if ready >= desired else "ReplicasNotReady"
        ctx.set_condition("Ready", ready >= desired, reason, f"{ready}/{desired} replicas ready")
    if "NoLeader" in pending:
        ctx.set_condition("Available", False, "NoLeader")
    elif ready and found.leader is None:
        ctx.set_condition("Available", None, "LeaderUnknown")
    else:
        ctx.set_condition("Available", ready > 0, "AtLeastOneReplicaReady" if ready else "NoReplicasReady")
    if ctx.status_changed:
        ctx.set_status(last_updated=datetime.now(UTC).replace(microsecond=0))
