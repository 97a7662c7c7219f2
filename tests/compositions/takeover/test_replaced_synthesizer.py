from fleet.compositions.api import SYNTHESIZER
from support.tenant import config_map


async def test_a_recreated_synthesizer_rolls_out_on_enos_crds(eno):
    tenant = eno.tenant
    await tenant.emit("app", [config_map("out", {"version": "one"})])
    async with tenant.shard():
        await tenant.reaches("app")
    await tenant.client.delete(SYNTHESIZER, "", tenant.synthesizer_name("app"))
    await tenant.synthesizer("app", [config_map("out", {"version": "two"})])
    async with tenant.shard():
        await tenant.shows("out", {"version": "two"})
