"""Finds the resources that only a lost slice named, by the claim that they bear."""

from collections.abc import Sequence

import orjson

from fleet.compositions.api import COMPOSITION, Composition, ResourceState, SliceEntry
from fleet.compositions.apply.plan import by_target
from fleet.compositions.context import Context
from fleet.compositions.slices.model import Identity, Slice, parse_resource
from fleet.engine.apply.owner_claims import Address, Owner
from fleet.engine.apply.uncached import claimed_by
from fleet.kube.meta import Meta


async def stand_in(context: Context, composition: Composition, left: Sequence[Slice]) -> Slice:
    """A slice, never stored, of what bears the composition's claim and is in none of those that are `left`.

    A resource has its manifest of the synthesis before, or else one that only names it.
    """
    meta, cluster = composition.metadata, context.cluster_of(composition.metadata)
    claimed = await claimed_by(cluster, Owner.of(COMPOSITION, meta))
    for kind in {address.kind for address in claimed}:
        await cluster.discovery.kind(kind.api_version, kind.kind)  # An identity needs its kind's scope.
    named = {context.identify(meta, r) for slice_ in left for r in slice_.resources if not r.patch}
    previous = await context.slices.peek(meta, composition.status.previous_synthesis)
    earlier = by_target(previous, context.identifier(meta))
    resources = tuple(
        earlier[target].resource if target in earlier else parse_resource(_bare(address))
        for address in claimed
        if (target := Identity(address.kind.group, address.kind.kind, *address[1:])) not in named
    )
    return Slice(Meta(), "", resources, (ResourceState(reconciled=True),) * len(resources))


def _bare(address: Address) -> SliceEntry:
    metadata = {"name": address.name, "namespace": address.namespace}
    manifest = {"apiVersion": address.kind.api_version, "kind": address.kind.kind, "metadata": metadata}
    return SliceEntry(manifest=orjson.dumps(manifest).decode())
