import asyncio
import logging
from contextlib import aclosing, contextmanager

import pytest

from fleet.compositions.crds import definitions
from fleet.compositions.rollouts.record import LABEL as ROLLOUT_RECORD
from fleet.kube.client import Client
from fleet.kube.install import apply_all
from fleet.kube.kinds import CONFIG_MAP
from support.packages import Packages
from support.tenant import Tenant
from support.tools import path_with_tools


@pytest.fixture
async def tenant(plane, client, namespace, caplog):
    """A namespace on a control plane with Fleet's CRDs. An error in Fleet's log fails the test."""
    await apply_all(client, definitions())
    yield Tenant(plane, client, namespace)
    # The next test's shard would write to a rollout that this one has left unfinished.
    for record in await client.items(CONFIG_MAP, namespace="fleet-system", labels=ROLLOUT_RECORD):
        await client.delete(CONFIG_MAP, "fleet-system", record["metadata"]["name"])
    assert not [
        record.getMessage() for record in caplog.get_records("call") if record.levelno >= logging.ERROR
    ]


@pytest.fixture
def lag(tenant):
    """`with lag(kind):` holds back that kind's watch events. Name the fixture before a shard starts."""
    watch, pauses = Client.watch, {}

    async def lagging(client, kind, *args, **options):
        async with aclosing(watch(client, kind, *args, **options)) as events:
            async for event in events:
                if pause := pauses.get(kind.resource):
                    await pause.wait()
                yield event

    @contextmanager
    def pausing(kind):
        pauses[kind.resource] = asyncio.Event()
        try:
            yield
        finally:
            pauses.pop(kind.resource).set()

    tenant.interceptors["watch"] = lagging
    return pausing


@pytest.fixture
async def packages(tenant, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", path_with_tools())
    async with Packages(tenant, tmp_path / "cache") as packages:
        yield packages
