"""What a composition's target cluster has to do with its state, and its resources there."""

from contextlib import suppress
from dataclasses import replace

from fleet.compositions.api import Composition
from fleet.compositions.clusters.api import TARGET_CLUSTER, parse_cluster
from fleet.compositions.clusters.lookup import connect_to
from fleet.compositions.status.phase import Phase, is_away, stored_phase
from fleet.compositions.target_name import target_of
from fleet.errors import UserError
from fleet.explain.findings import Cause, Finding
from fleet.explain.inquiry import ClusterReader, Inquiry, if_readable
from fleet.explain.resources import explain_resources
from fleet.kube.errors import ApiError, KubeError, one_line


async def explain_cluster(inquiry: Inquiry, composition: Composition) -> list[Finding]:
    """Empty unless its cluster is what holds it back."""
    shown, name = composition.status.simplified, target_of(composition)
    if shown and shown.status == Phase.INVALID_CLUSTER:
        return [Finding(Cause.CLUSTER, shown.error)]
    if not (shown and is_away(composition)):
        return []
    with suppress(ApiError):
        if name and (found := await inquiry.home.client.find(TARGET_CLUSTER, "", name)):
            for condition in parse_cluster(found).status.conditions[:1]:
                return [
                    Finding(Cause.CLUSTER, f"its cluster {name} is {condition.reason}: {condition.message}")
                ]
    return [Finding(Cause.CLUSTER, shown.error)]


async def explain_on_target(inquiry: Inquiry, composition: Composition) -> list[Finding]:
    """A cluster that the caller has named stands for every target."""
    if not (name := target_of(composition)) or inquiry.target is not inquiry.home:
        return await if_readable("its slices", explain_resources(inquiry, composition))
    if stored_phase(composition) is Phase.READY or not composition.status.current_synthesis:
        return []
    try:
        async with connect_to(inquiry.home.client, name, inquiry.fleet_namespace) as client:
            there = replace(inquiry, target=ClusterReader(client))
            return await if_readable("its slices", explain_resources(there, composition))
    except (KubeError, UserError) as error:
        remedy = "give your own kubeconfig for it with --remote-kubeconfig"
        return [
            Finding(Cause.UNREADABLE, f"cannot look at the cluster {name}: {one_line(str(error))}; {remedy}")
        ]
