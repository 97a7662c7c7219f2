"""Explains an object of any other kind, such as a RivvenCluster, from its conditions and its workloads."""

import asyncio
from datetime import datetime

from fleet.engine.partitions import LABEL
from fleet.explain.findings import Cause, Finding, since
from fleet.explain.inquiry import Inquiry, held_by, if_readable
from fleet.explain.workloads import WORKLOADS, explain_pods
from fleet.kube.client import Client
from fleet.kube.kinds import EVENT, Kind, Obj
from fleet.kube.meta import Meta


def _status(obj: Obj) -> Obj:
    return status if isinstance(status := obj.get("status"), dict) else {}


def _conditions(obj: Obj) -> list[Obj]:
    conditions = _status(obj).get("conditions")
    return [c for c in conditions if isinstance(c, dict)] if isinstance(conditions, list) else []


def state_of(obj: Obj, meta: Meta) -> tuple[str, bool | None]:
    """In one word, and whether that is ready. None for an object that has no Ready condition."""
    ready = next((c for c in _conditions(obj) if c.get("type") == "Ready"), None)
    if meta.deleting:
        return "Deleting", False
    if _is_behind(obj, meta):
        return "Pending", False
    verdict = ready.get("status") == "True" if ready else None
    return str(
        _status(obj).get("phase") or {True: "Ready", False: "NotReady", None: "Unknown"}[verdict]
    ), verdict


def _is_behind(obj: Obj, meta: Meta) -> bool:
    observed = _status(obj).get("observedGeneration")
    return isinstance(observed, int) and observed < meta.generation


async def explain_custom(inquiry: Inquiry, obj: Obj, meta: Meta) -> list[Finding]:
    if state_of(obj, meta)[1]:
        return []
    findings = held_by("it", meta, meta.finalizers) if meta.deleting else []
    if _is_behind(obj, meta) and not meta.deleting:
        findings.append(Finding(Cause.PENDING, f"its status does not show generation {meta.generation} yet"))
    unmet = [c for c in _conditions(obj) if c.get("status") != "True"]
    for condition in unmet:
        words = (
            f"{condition.get('type')} is {condition.get('status')}",
            *map(condition.get, ("reason", "message")),
        )
        findings.append(Finding(Cause.CONDITION, "the condition " + ": ".join(str(w) for w in words if w)))
    message = _status(obj).get("message")
    if message and all(message != condition.get("message") for condition in unmet):
        findings.append(Finding(Cause.CONDITION, f"its status says: {message}"))
    client = inquiry.home.client
    said = " ".join(finding.message for finding in findings)
    findings += await if_readable("its Events", _last_warning(client, meta, said))
    if LABEL in meta.labels and not meta.deleting:
        looks = (if_readable(f"its {kind.plural}", _workloads(client, kind, meta)) for kind in WORKLOADS)
        findings += [finding for found in await asyncio.gather(*looks) for finding in found]
    return findings


async def _last_warning(client: Client, meta: Meta, said: str) -> list[Finding]:
    """A controller's error is often nowhere else. `said` is what has been told already."""
    fields = f"involvedObject.uid={meta.uid},type=Warning"
    events = await client.items(EVENT, namespace=meta.namespace or "default", fields=fields)
    last = max(events, key=_time_of, default=None)
    if last is None or last.get("message", "") in said:
        return []
    words = f"{last.get('reason')}: {last['message']}"
    return [Finding(Cause.WARNING, f"its last warning, {since(_time_of(last))} ago: {words}")]


def _time_of(event: Obj) -> datetime:
    return datetime.fromisoformat(event.get("lastTimestamp") or event["metadata"]["creationTimestamp"])


async def _workloads(client: Client, kind: Kind, owner: Meta) -> list[Finding]:
    findings = []
    for child in await client.items(kind, namespace=owner.namespace, labels=f"{LABEL}={owner.labels[LABEL]}"):
        if all(reference["uid"] != owner.uid for reference in child["metadata"].get("ownerReferences", ())):
            continue
        pods = await explain_pods(client, child)
        wanted, ready = child["spec"].get("replicas", 0), _status(child).get("readyReplicas", 0)
        if pods or ready < wanted:
            count = f"has {ready} of {wanted} replicas ready" if wanted else "is not ready"
            findings.append(Finding(Cause.WORKLOAD, f"{kind.kind} {child['metadata']['name']} {count}", pods))
    return findings
