"""A composition's resources by readiness group, each with its health and its troubled Pods."""

import asyncio
from contextlib import suppress
from itertools import groupby

from fleet.compositions.apply.health_checks import HealthChecks
from fleet.compositions.apply.plan import Entry
from fleet.engine.health import Health
from fleet.engine.tasks import fan_out
from fleet.explain.inquiry import Inquiry, if_readable
from fleet.explain.workloads import explain_pods
from fleet.kube.errors import KubeError
from fleet.kube.kinds import Obj
from fleet.ui.detail.output import Output
from fleet.ui.detail.secrets import Secrets

SHOWN = 200
"""Each can cost a request. Those that are not ready go first."""
PATIENCE_SECONDS = 5

_WIDTH = 16
_WORDS = {Health.PROGRESSING: "progressing", Health.DEGRADED: "degraded"}
_WITHOUT_STATUS = ("ConfigMap", "Secret")


async def resource_tree(there: Inquiry | None, output: Output, secrets: Secrets) -> list[Obj]:
    """Where a resource cannot be read, what Fleet has recorded of it has to do."""
    entries = [e for e in output.current if not (e.resource.deleted and e.state.deleted)]
    shown = {entry: _recorded(entry) for entry in sorted(entries, key=lambda e: bool(e.state.ready))[:SHOWN]}

    async def look(entry: Entry) -> None:
        with suppress(KubeError):
            if there and _can_tell(entry) and (live := await there.find_resource(entry)):
                shown[entry] |= await _observed(there, entry, live)

    with suppress(TimeoutError):
        async with asyncio.timeout(PATIENCE_SECONDS):
            await fan_out(look, iter(shown), _WIDTH)
    blank = secrets.redactor.blank
    for each in shown.values():
        each |= {key: blank(each[key]) for key in ("name", "reason")} | {"pods": [*map(blank, each["pods"])]}
    groups = []
    for number, members in groupby(sorted(entries, key=lambda e: e.group), key=lambda e: e.group):
        found = [shown.get(entry) for entry in members]
        groups.append({"group": number, "resources": [*filter(None, found)], "more": found.count(None)})
    return groups


def _can_tell(entry: Entry) -> bool:
    resource, state = entry.resource, entry.state
    has_checks = resource.directives.checks or resource.directives.health_check
    has_rule = not resource.patch and resource.kind not in _WITHOUT_STATUS
    is_applied = state.reconciled and not (state.reconciliation_error or resource.deleted)
    return bool(is_applied and (has_checks or has_rule))


def _recorded(entry: Entry) -> Obj:
    resource, state = entry.resource, entry.state
    if state.reconciliation_error:
        health, reason = "degraded", state.reconciliation_error
    elif resource.deleted:
        health, reason = "progressing", "it has left the output, and is yet to be deleted"
    elif state.ready:
        health, reason = "ready", ""
    else:
        health, reason = (
            "progressing",
            "it is not ready" if state.reconciled else "it has not been applied yet",
        )
    kind = f"Patch of {resource.kind}" if resource.patch else resource.kind
    names = {"kind": kind, "namespace": resource.namespace, "name": resource.name}
    return names | {"health": health, "reason": reason, "pods": []}


async def _observed(there: Inquiry, entry: Entry, live: Obj) -> Obj:
    checks, client = HealthChecks(), there.target.client
    await checks.check(entry, live, client)
    if (worst := checks.worst([entry])) is None:
        return {}
    pods = await if_readable("its Pods", explain_pods(client, live))
    health, reason = worst[1]
    return {"health": _WORDS[health], "reason": reason, "pods": [finding.message for finding in pods]}
