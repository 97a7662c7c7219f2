from dataclasses import replace

import pytest

from fleet.kube.errors import Conflict, NotFound
from fleet.kube.lease import Lease, Leases


async def test_every_write_is_conditional_and_a_deleted_lease_stays_deleted(client, namespace):
    leases = Leases(client, namespace, timeout=30)
    first = await leases.create(Lease("one", "me", 15, 1_700_000_000.25, note="{}"))
    second = await leases.update(replace(first, holder=""))
    assert (second.holder, second.renewed, second.note) == ("", 1_700_000_000.25, "{}")
    assert await leases.list() == [second] == [await leases.find("one")]
    for stale in (leases.create, leases.update, leases.delete):
        with pytest.raises(Conflict):
            await stale(first)
    await leases.delete(second)
    with pytest.raises(NotFound):
        await leases.update(second)
    assert await leases.find("one") is None
