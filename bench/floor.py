"""The least that a change can cost: a bare client that sends Fleet's writes, or only the applies."""

from collections.abc import Awaitable, Callable, Sequence
from datetime import UTC, datetime
from functools import partial
from time import monotonic
from typing import TypeVar
from uuid import uuid4

import msgspec
import orjson
import uvloop
from msgspec.structs import replace

from bench import workload
from bench.population import check_converged, settled, with_tenants
from bench.suite import SuiteRun
from fleet.compositions.api import (
    COMPOSITION,
    FINALIZER,
    SLICE,
    SYNTHESIZER,
    Composition,
    CompositionStatus,
    ResourceState,
    SliceRef,
    SliceStatus,
    Synthesis,
    parse,
)
from fleet.compositions.cached_client import owner_reference, put_status
from fleet.compositions.controller import FIELD_MANAGER
from fleet.compositions.status.phase import Situation, describe
from fleet.engine.apply.owner_claims import Address, Owner, digest_of, marks
from fleet.engine.informer import name_of
from fleet.engine.intake import intake_patch
from fleet.engine.partitions import LABEL, label_of, partition_of
from fleet.engine.tasks import fan_out
from fleet.kube.client import Client
from fleet.kube.kinds import CONFIG_MAP, Obj
from fleet.kube.meta import Meta

T = TypeVar("T")

CONCURRENCIES = (4, 16, 64)
TRIAL = 300

_converge_floors: dict[tuple[object, ...], float] = {}


def converge_floor(run: SuiteRun, count: int, tenants: int, repeat: int) -> float:
    """Compositions a second. The variants of one command share their floor."""
    key = (run.cluster, count, tenants, repeat)
    if key not in _converge_floors:
        _converge_floors[key] = uvloop.run(_converge_floor(run, count, tenants))
    return _converge_floors[key]


async def _converge_floor(run: SuiteRun, count: int, tenants: int) -> float:
    async with with_tenants(run, tenants) as bed:
        compositions = [workload.composition(index, tenants, bound=False) for index in range(count)]
        rate = await _best_rate(run, compositions, lambda composition: _converge(bed.client, composition))
        await check_converged(run, bed)
    return rate


def applies_floor(run: SuiteRun, count: int, tenants: int, *, changed: bool = False) -> float:
    """Compositions' worth of resources a second. With `changed`, only what a rollout changes."""
    return uvloop.run(_applies_floor(run, count, tenants, changed))


async def _applies_floor(run: SuiteRun, count: int, tenants: int, changed: bool) -> float:
    async def apply(index: int, version: int = 1) -> None:
        namespace, name = name_of(workload.composition(index, tenants))
        resources = workload.resources(namespace, name, version=version)
        for resource in resources if version == 1 else resources[:1]:
            await bed.client.apply(CONFIG_MAP, resource, manager="bench")

    async with with_tenants(run, tenants) as bed:
        if changed:
            await fan_out(apply, iter(range(count)), max(CONCURRENCIES))
        return await _best_rate(run, range(count), partial(apply, version=2 if changed else 1))


async def members_floor(run: SuiteRun, count: int) -> float:
    """One composition in each namespace, created with its label and its finalizer, as a set does."""

    async def converge(index: int) -> None:
        composition = workload.composition(index, count, bound=False)
        label = label_of(partition_of(workload.tenant(index), ""))
        composition["metadata"]["labels"][LABEL], composition["metadata"]["finalizers"] = label, [FINALIZER]
        await _synthesize(
            bed.client, _meta(await bed.client.create(COMPOSITION, composition)), CompositionStatus()
        )

    async with with_tenants(run, count) as bed:
        rate = await _best_rate(run, range(count), converge)
        await check_converged(run, bed)
    return rate


async def targets_floor(run: SuiteRun, hub: Client, compositions: Sequence[tuple[Obj, Client]]) -> float:
    """Each composition comes with the client of the cluster that its resources go to."""
    return await _best_rate(run, compositions, lambda each: _converge(hub, *each))


async def rollout_floor(run: SuiteRun, count: int, tenants: int) -> float:
    async with settled(run, count, tenants) as bed:
        await bed.client.apply(SYNTHESIZER, workload.synthesizer(inputs=True, version=2), manager="bench")
        compositions = [
            parse(obj, Composition) for obj in await bed.client.items(COMPOSITION, labels=workload.LABEL)
        ]
        rate = await _best_rate(
            run, compositions, lambda each: _synthesize(bed.client, each.metadata, each.status)
        )
        await check_converged(run, bed)
    return rate


async def _best_rate(run: SuiteRun, items: Sequence[T], step: Callable[[T], Awaitable[None]]) -> float:
    """The first items warm the server up and try each concurrency. The rest are timed at the best."""

    async def rate(part: Sequence[T], concurrency: int) -> float:
        start = monotonic()
        await fan_out(step, iter(part), concurrency)
        return len(part) / (monotonic() - start)

    size = min(TRIAL, len(items) // 10)
    await rate(items[:size], max(CONCURRENCIES))
    rates = {n: await rate(items[size * turn :][:size], n) for turn, n in enumerate(CONCURRENCIES, 1)}
    run.progress("floor at concurrency " + ", ".join(f"{n}: {rate:.0f}/s" for n, rate in rates.items()))
    return await rate(items[size * (len(rates) + 1) :], max(rates, key=rates.__getitem__))


async def _converge(client: Client, composition: Obj, target: Client | None = None) -> None:
    meta = _meta(await client.create(COMPOSITION, composition))
    patch = intake_patch(meta, partition_of(meta.namespace, meta.name), FINALIZER)
    meta = _meta(await client.patch(COMPOSITION, meta.namespace, meta.name, patch or {}))
    await _synthesize(client, meta, CompositionStatus(), target)


async def _synthesize(
    client: Client, meta: Meta, status: CompositionStatus, target: Client | None = None
) -> None:
    """The first synthesis writes every resource, and the second only the one that changes."""
    now, previous = datetime.now(UTC), status.current_synthesis
    version = 2 if previous else 1

    async def report(status: CompositionStatus) -> Meta:
        situation = Situation(inputs=status.input_revisions)
        return _meta(await put_status(client, COMPOSITION, meta, describe(meta, status, situation, now)))

    synthesis = Synthesis(
        str(uuid4()), 1, version, initialized=now, attempts=1, input_revisions=status.input_revisions
    )
    meta = await report(replace(status, in_flight_synthesis=synthesis))
    resources = workload.resources(meta.namespace, meta.name, version=version)
    slice_ = _meta(await client.create(SLICE, _slice(meta, synthesis, resources)))
    synthesis = replace(synthesis, synthesized=now, resource_slices=(SliceRef(slice_.name),))
    status = replace(status, current_synthesis=synthesis, previous_synthesis=previous)
    meta = await report(status)
    for resource in resources[:1] if previous else resources:
        metadata = resource["metadata"]
        address = Address(CONFIG_MAP, meta.namespace, metadata["name"])
        for field, values in marks(
            Owner.of(COMPOSITION, meta), address, digest_of(resource), labelled=True
        ).items():
            metadata[field] = metadata.get(field, {}) | values
        await (target or client).apply(CONFIG_MAP, resource, manager=FIELD_MANAGER)
    await put_status(client, SLICE, slice_, SliceStatus((ResourceState(True, now),) * len(resources)))
    await report(replace(status, current_synthesis=replace(synthesis, reconciled=now, ready=now)))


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
