"""The brake under default settings, and whose change it lets through."""

from fleet.compositions.api import COMPOSITION, SYMPHONY
from fleet.compositions.status.deletion_hold import REMOVED
from fleet.kube.kinds import CRD, NAMESPACE
from support.first_outputs import leave_unnamed
from support.removals import PVC, approve, held, lives, maps, volume_claim
from support.resources import GO, becomes, custom, let_go, neighbour, told
from support.samples import new_crd
from support.shard import generous_limiter
from support.tenant import binding, computing, config_map, idle, ref
from support.waiting import eventually

SIZED = computing(
    '[config_map(f"m{n}", {}) for n in range(min(int(i["data"]["n"]) for i in inputs.values()))]'
)


async def test_an_empty_output_takes_no_claim_namespace_or_crd(tenant):
    (kind, crd), made = new_crd(), f"{tenant.namespace}-made"
    async with tenant.shard():
        await tenant.emit("app", [volume_claim("data"), custom(NAMESPACE, made), crd])
        await tenant.reaches("app")
        await tenant.synthesizer("app", [])
        await held(tenant, "3 of 3 resources")
    for name, each in ("data", PVC), (made, NAMESPACE), (kind.resource, CRD):
        assert await lives(tenant, name, each)


async def test_a_tenant_may_shrink_its_output_and_nobody_else(tenant):
    shared = await neighbour(tenant)
    for place in (tenant, shared):
        await place.put(config_map("size", {"n": "9"}))
    refs = [ref("size"), ref("limit", name="size", namespace=shared.namespace)]
    await tenant.synthesizer("app", command=SIZED, refs=refs)
    await tenant.synthesizer("small", maps(1))
    async with tenant.shard():
        await tenant.composition("app", bindings=[binding("size")])
        await tenant.reaches("app")
        await shared.put(config_map("size", {"n": "4"}))
        await held(tenant, "5 of 9")
        # The tenant's own change does not make the other one the tenant's.
        await tenant.put(config_map("size", {"n": "3"}))
        await held(tenant, "6 of 9")
        for place in (tenant, shared):
            await place.put(config_map("size", {"n": "10"}))
        await eventually(lambda: tenant.get("m9"))
        await tenant.put(config_map("size", {"n": "4"}))
        await tenant.gone("m4")
        await tenant.composition("app", "small")
        await tenant.gone("m1")


async def test_a_change_that_comes_through_another_composition_is_not_the_tenants(tenant):
    def output(size):
        spec = {
            "synthesizer": {"name": tenant.synthesizer_name("by-env")},
            "synthesisEnv": [{"name": "N", "value": size}],
        }
        return [config_map("size", {"n": size}), custom(COMPOSITION, "nested", spec=spec)]

    by_env = computing('[config_map(f"e{n}", {}) for n in range(int(os.environ["N"]))]')
    await tenant.synthesizer("by-env", command=by_env)
    await tenant.synthesizer("bound", command=SIZED, refs=[ref("size")])
    async with tenant.shard():
        await tenant.emit("app", output("3"))
        await tenant.composition("bound", bindings=[binding("size")])
        for name in ("app", "nested", "bound"):
            await tenant.reaches(name)
        await tenant.synthesizer("app", output("0"))
        for name in ("nested", "bound"):
            await held(tenant, "3 of 3", name)


async def test_a_rename_is_no_shrinking_and_an_undo_is_held_only_for_data(tenant):
    renamed = [config_map(f"n{number}") for number in range(2)]
    async with tenant.shard():
        for items in (maps(2), renamed, [*renamed, *maps(12)], renamed, [*renamed, volume_claim("data")]):
            await tenant.emit("app", items)
            await tenant.reaches("app")
        assert await tenant.get("m0") is None
        await tenant.synthesizer("app", renamed)
        await held(tenant, "1 PersistentVolumeClaim")


async def test_a_composition_in_the_output_is_held_for_the_data_that_it_takes_along(tenant):
    def nested(name):
        return custom(COMPOSITION, name, spec={"synthesizer": {"name": tenant.synthesizer_name(name)}})

    await tenant.synthesizer("db", [volume_claim("data")])
    await tenant.synthesizer("web", [config_map("web")])
    async with tenant.shard():
        await tenant.emit("app", [nested("db"), nested("web"), *maps(2)])
        for name in ("app", "db", "web"):
            await tenant.reaches(name)
        await tenant.synthesizer("app", [nested("db"), *maps(2)])
        await tenant.gone("web")
        await tenant.synthesizer("app", maps(2))
        await held(tenant, "1 Composition")


async def play(tenant, *names):
    variations = [{"synthesizer": {"name": tenant.synthesizer_name(name)}} for name in names]
    await tenant.put(custom(SYMPHONY, "all", spec={"variations": variations}), SYMPHONY)


async def member(tenant, synthesizer):
    async def named():
        found = await tenant.client.items(COMPOSITION, namespace=tenant.namespace)
        wanted = tenant.synthesizer_name(synthesizer)
        return [each["metadata"]["name"] for each in found if each["spec"]["synthesizer"]["name"] == wanted]

    return (await eventually(named))[0]


async def test_a_removed_variation_is_judged_as_an_empty_output(tenant):
    await tenant.synthesizer("db", [volume_claim("data")])
    await tenant.synthesizer("web", maps(2))
    async with tenant.shard():
        await play(tenant, "db", "web")
        await becomes(tenant, "all", lambda obj: obj.get("status", {}).get("ready"), SYMPHONY)
        db = await member(tenant, "db")
        await play(tenant)
        await held(tenant, "(1 PersistentVolumeClaim) with its variation", db)
        await tenant.gone("m0")
        assert "stays until its removal is approved" in (await told(tenant, "VariationSkipped"))[0]
        await play(tenant, "db")
        await tenant.reaches(db)
        assert await lives(tenant, "data", PVC)
        await play(tenant)
        await approve(tenant, await held(tenant, "1 of 1", db), db)
        await tenant.gone(db, COMPOSITION)
    assert not await lives(tenant, "data", PVC)


async def test_a_variation_stays_until_the_one_in_its_place_is_ready(tenant):
    await tenant.synthesizer("old", [config_map("old")])
    await tenant.synthesizer("new", [config_map("new", None, GO)])
    async with tenant.shard(removal_deadline=0.2) as engine:
        await play(tenant, "old")
        await tenant.reaches(old := await member(tenant, "old"))
        await play(tenant, "mistyped")
        await held(tenant, "1 of 1", old)
        await play(tenant, "new")
        await tenant.reaches(await member(tenant, "new"), "NotReady")
        await idle(engine)
        assert await tenant.get("old")
        await let_go(tenant, "new")
        await tenant.gone("old")


async def test_a_variation_whose_output_no_status_names_waits_for_the_one_in_its_place(tenant):
    await tenant.synthesizer("old", [config_map("old")])
    async with tenant.shard():
        await play(tenant, "old")
        old = await tenant.reaches(await member(tenant, "old"))
    holding = await leave_unnamed(tenant.client, old)
    await play(tenant, "mistyped")
    async with tenant.shard(holding=holding, limiter=generous_limiter(most=0)):
        await becomes(
            tenant,
            old["metadata"]["name"],
            lambda obj: REMOVED in obj["metadata"]["annotations"],
            COMPOSITION,
        )
    assert await lives(tenant, "old")
