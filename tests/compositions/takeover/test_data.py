"""Data that Eno left, on Eno's CRDs."""

from fleet.compositions.api import COMPOSITION
from support.removals import PVC, approve, held, lives, volume_claim


async def test_data_that_eno_was_about_to_delete_takes_a_yes_and_what_eno_found_there_stays(eno, forecast):
    tenant = eno.tenant
    await tenant.client.create(
        PVC, volume_claim("found", namespace=tenant.namespace), manager="kubectl-create"
    )
    await eno.leave("app", [volume_claim("found"), volume_claim("made")], stale=[volume_claim("stale")])
    assert "approved" in (await forecast(tenant))["wait", PVC.kind, "stale"]
    async with tenant.shard():
        hold = await held(tenant, "1 of 3 resources (1 PersistentVolumeClaim)")
        assert await lives(tenant, "stale", PVC)
        await approve(tenant, hold)
        await tenant.reaches("app")
        assert not await lives(tenant, "stale", PVC)
        await tenant.delete("app")
        await tenant.gone("app", COMPOSITION)
    assert await lives(tenant, "found", PVC) and not await lives(tenant, "made", PVC)
