"""From a resource to the composition, or other root, that it belongs to."""

from typing import Final

import msgspec

from fleet.compositions.api import COMPOSITION, SLICE
from fleet.engine.apply.owner_claims import CLAIM, Address, Claimant, read_claim
from fleet.engine.health import HEALTHY, health_of
from fleet.engine.partitions import Key
from fleet.explain.custom import explain_custom, state_of
from fleet.explain.findings import Cause, Explanation, Finding
from fleet.explain.inquiry import ClusterReader, Inquiry, if_readable
from fleet.explain.workloads import explain_pods
from fleet.kube.errors import ApiError, UnknownKind
from fleet.kube.kinds import Kind, Obj
from fleet.kube.meta import Meta

DEEPEST: Final = 5
"""A Pod is two owners below its Deployment or CronJob. Owner references can form a cycle."""


def claimant_on(kind: Kind, meta: Meta) -> Claimant | None:
    return read_claim(meta.annotations.get(CLAIM, ""), Address.of(kind, meta.namespace, meta.name))


async def find_claimant(place: ClusterReader, kind: Kind, meta: Meta) -> Claimant | None:
    """Of the object, or of the nearest one above it that bears a claim."""
    if kind.resource == SLICE.resource and (ref := meta.controller(COMPOSITION.kind)):
        return Claimant(COMPOSITION.group, Key(ref.kind, meta.namespace, ref.name), ref.uid)
    for _ in range(DEEPEST):
        if claimant := claimant_on(kind, meta):
            return claimant
        if (ref := next((each for each in meta.owner_references if each.controller), None)) is None:
            return None
        try:
            kind = await place.discovery.kind(ref.api_version, ref.kind)
            namespace = meta.namespace if kind.namespaced else ""
            above = await place.client.find(kind, namespace, ref.name, metadata_only=True)
        except (ApiError, UnknownKind):
            return None
        if above is None or above["metadata"]["uid"] != ref.uid:
            return None
        meta = msgspec.convert(above["metadata"], Meta)
    return None


async def explain_owned(inquiry: Inquiry, obj: Obj, meta: Meta) -> Explanation:
    """The resource by itself. `inquiry.home` is the cluster that it is on."""
    state, ready = state_of(obj, meta)
    if ready is not None:
        return Explanation(state, ready, await explain_custom(inquiry, obj, meta))
    if (verdict := health_of(obj)) == HEALTHY:
        return Explanation(verdict.health, True, [])
    pods = await if_readable("its Pods", explain_pods(inquiry.home.client, obj))
    return Explanation(verdict.health, False, [Finding(Cause.HEALTH, verdict.reason, pods)])
