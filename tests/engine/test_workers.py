import asyncio
from types import SimpleNamespace

from fleet.engine.jobs import Jobs
from fleet.engine.partitions import Key
from fleet.engine.workers import Workers
from fleet.kube.congestion import TENANT


async def test_a_job_and_a_reconcile_write_for_their_keys_tenant_whoever_starts_them():
    tenants = asyncio.Queue()

    async def note(*_):
        tenants.put_nowait(TENANT.get())

    workers = Workers(note)
    TENANT.set("another")
    Jobs(workers).start(Key("Composition", "shop", "app"), SimpleNamespace(run=note), 0, lambda _: None)
    assert [await tenants.get(), await tenants.get()] == ["shop", "shop"]
    await workers.close()
