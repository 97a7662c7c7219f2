"""The least that converging can cost: a bare client that sends Fleet's writes and decides nothing."""

from datetime import UTC, datetime
from time import monotonic
from uuid import uuid4

import msgspec
import orjson
from msgspec.structs import replace

from bench import workload
from bench.population import check_converged, tenanted
from bench.suite import Run
from bench.testbed import for_each
from fleet.compositions.api import (
    COMPOSITION,
    FINALIZER,
    SLICE,
    CompositionStatus,
    ResourceState,
    SliceRef,
    SliceStatus,
    Synthesis,
)
from fleet.compositions.controller import FIELD_MANAGER
from fleet.compositions.status import Situation, describe
from fleet.compositions.stored import owner_reference, put_status
from fleet.engine.intake import admission
from fleet.engine.owned.claims import Address, Owner, digest_of, marks
from fleet.engine.partitions import partition_of
from fleet.kube.client import Client
from fleet.kube.kinds import CONFIG_MAP, Obj
from fleet.kube.meta import Meta

CONCURRENCIES = (4, 16, 64)
TRIAL = 400


async def best_concurrency(run: Run, compositions: int, tenants: int) -> int:
    count = min(compositions, TRIAL)
    async with tenanted(tenants) as bed:
        await _rate(bed.client, count // 2, tenants, max(CONCURRENCIES), "warm-up")
        rates = {n: await _rate(bed.client, count, tenants, n, f"trial-{n}") for n in CONCURRENCIES}
    run.progress("floor at concurrency " + ", ".join(f"{n}: {rate:.0f}/s" for n, rate in rates.items()))
    return max(rates, key=rates.__getitem__)


async def floor_rate(run: Run, compositions: int, tenants: int, concurrency: int) -> float:
    """Compositions a second, on a control plane of its own."""
    async with tenanted(tenants) as bed:
        rate = await _rate(bed.client, compositions, tenants, concurrency, "app")
        await check_converged(run, bed)
    return rate


async def _rate(client: Client, count: int, tenants: int, concurrency: int, name: str) -> float:
    start = monotonic()
    compositions = (workload.composition(index, tenants, name) for index in range(count))
    await for_each(compositions, lambda composition: _converge(client, composition), concurrency)
    return count / (monotonic() - start)


async def _converge(client: Client, composition: Obj) -> None:
    meta, now = _meta(await client.create(COMPOSITION, composition)), datetime.now(UTC)
    patch = admission(meta, partition_of(meta.namespace, meta.name), FINALIZER)
    meta = _meta(await client.patch(COMPOSITION, meta.namespace, meta.name, patch or {}))

    async def report(status: CompositionStatus) -> Meta:
        return _meta(await put_status(client, COMPOSITION, meta, describe(meta, status, Situation(), now)))

    synthesis = Synthesis(str(uuid4()), 1, 1, initialized=now, attempts=1)
    meta = await report(CompositionStatus(in_flight_synthesis=synthesis))
    resources = workload.resources(meta.namespace, meta.name)
    slice_ = _meta(await client.create(SLICE, _slice(meta, synthesis, resources)))
    synthesis = replace(synthesis, synthesized=now, resource_slices=(SliceRef(slice_.name),))
    meta = await report(CompositionStatus(current_synthesis=synthesis))
    for resource in resources:
        metadata = resource["metadata"]
        address = Address(CONFIG_MAP, meta.namespace, metadata["name"])
        for field, values in marks(
            Owner.of(COMPOSITION, meta), address, digest_of(resource), labelled=True
        ).items():
            metadata[field] = metadata.get(field, {}) | values
        await client.apply(CONFIG_MAP, resource, manager=FIELD_MANAGER)
    await put_status(client, SLICE, slice_, SliceStatus((ResourceState(True, now),) * len(resources)))
    await report(CompositionStatus(current_synthesis=replace(synthesis, reconciled=now, ready=now)))


def _slice(meta: Meta, synthesis: Synthesis, resources: list[Obj]) -> Obj:
    return {
        "apiVersion": SLICE.api_version,
        "kind": SLICE.kind,
        "metadata": {
            "namespace": meta.namespace,
            "name": f"{meta.name}-{synthesis.uuid[:8]}-0",
            "labels": meta.labels,
            "finalizers": [FINALIZER],
            "ownerReferences": [owner_reference(COMPOSITION, meta)],
        },
        "spec": {
            "synthesisUUID": synthesis.uuid,
            "resources": [{"manifest": orjson.dumps(resource).decode()} for resource in resources],
        },
    }


def _meta(obj: Obj) -> Meta:
    return msgspec.convert(obj["metadata"], Meta)
