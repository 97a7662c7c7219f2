"""Puts the workload on a testbed, waits for it, and checks the outcome."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager

from bench import workload
from bench.subject import Subject
from bench.suite import Run
from bench.testbed import Testbed, for_each, testbed
from fleet.compositions.api import COMPOSITION, SLICE
from fleet.compositions.crds import definitions
from fleet.engine.cache import Cache, Name, Source, name_of
from fleet.kube.kinds import CONFIG_MAP, NAMESPACE, Obj


@asynccontextmanager
async def tenanted(tenants: int) -> AsyncIterator[Testbed]:
    """A testbed with the CRDs, the synthesizer and the tenants' namespaces."""
    async with testbed([*definitions(), workload.SYNTHESIZER]) as bed:
        await for_each(range(tenants), lambda index: bed.client.create(NAMESPACE, workload.tenant(index)))
        yield bed


async def converge(run: Run, bed: Testbed, fleet: Subject, compositions: Sequence[Obj]) -> None:
    """Creates the compositions, and returns when a watch has seen all of them Ready."""
    pending = {name_of(composition) for composition in compositions}
    done = asyncio.Event()

    def observe(old: Name | None, new: Name | None, source: Source) -> None:
        if new in pending:
            pending.remove(new)
            if len(pending) % 1000 == 0:
                run.progress(f"{len(compositions) - len(pending)} of {len(compositions)} ready")
            if not pending:
                done.set()

    ready: Cache[Name | None] = Cache(bed.client, COMPOSITION, _name_if_ready, observe)
    watching = asyncio.create_task(ready.run())
    try:
        await ready.synced.wait()
        await for_each(compositions, lambda composition: bed.client.create(COMPOSITION, composition))
        await fleet.during(done.wait(), 120 + len(compositions) / 5)
    finally:
        watching.cancel()


async def check_converged(run: Run, bed: Testbed) -> None:
    """Every composition is Ready, with one slice and its resources, and nothing is left over."""
    compositions = await bed.client.items(COMPOSITION)
    run.check(all(_name_if_ready(c, None) for c in compositions), "every composition is Ready")
    slices = await bed.client.items(SLICE, metadata_only=True)
    run.check(len(slices) == len(compositions), "each composition has one slice")
    wanted = {name_of(r): r["data"] for c in compositions for r in workload.resources(*name_of(c))}
    found = {name_of(r): r["data"] for r in await bed.client.items(CONFIG_MAP, labels="app")}
    run.check(found == wanted, "the resources are exactly those of the compositions")


def _name_if_ready(composition: Obj, _: Name | None) -> Name | None:
    ready = composition.get("status", {}).get("simplified", {}).get("status") == "Ready"
    return name_of(composition) if ready else None
