"""What becomes of a composition's resources when it is deleted, and every way in which that can stick."""

import asyncio
from contextlib import suppress
from dataclasses import replace

from fleet.compositions.api import COMPOSITION, FINALIZER, SLICE, SYMPHONY, SYNTHESIZER
from fleet.compositions.crds import definitions
from fleet.compositions.deletion_policy import SYMPHONY_DELETING
from fleet.engine.lost_namespaces import clear_lost_namespaces
from fleet.engine.ratelimiter import Backoff
from fleet.kube.client import connect
from fleet.kube.errors import Conflict, NotFound
from fleet.kube.install import apply_all
from fleet.kube.kinds import CONFIG_MAP, CRD, NAMESPACE, SECRET
from support.resources import (
    DEPLOYMENT,
    HOLD,
    becomes,
    custom,
    deployment,
    held,
    marks_on,
    overrides,
    protect,
    secret,
    terminating,
    told,
    unhold,
    waits_for,
)
from support.samples import new_crd
from support.tenant import Tenant, binding, computing, config_map, eno, idle, ref
from support.versions import since
from support.waiting import eventually

FOREGROUND = eno(deletion_strategy="foreground")


async def finishes(tenant, name="app"):
    await tenant.gone(name, COMPOSITION)

    async def no_slices():
        return not await tenant.slices()

    await eventually(no_slices)


async def test_groups_go_in_order_and_only_a_foreground_deletion_is_waited_for(tenant):
    items = [
        config_map("base"),
        config_map("second", None, eno(deletion_group=2)),
        held("first", eno(deletion_group=1) | FOREGROUND),
        held("background", eno(deletion_group=0)),
        deployment("ungrouped", FOREGROUND),
    ]
    items[-1]["metadata"]["finalizers"] = [HOLD]
    async with tenant.shard() as engine:
        await tenant.emit("app", items)
        await tenant.reaches("app")
        await tenant.delete("app")
        await waits_for(tenant, "app", f"/first: it is being deleted, and waits for {HOLD}")
        await terminating(tenant, "ungrouped", DEPLOYMENT)
        await idle(engine)
        assert await tenant.get("second") and await tenant.get("base")

        await unhold(tenant, "first")
        await tenant.gone("base")
        assert await tenant.get("second") is None
        await waits_for(tenant, "app", "/ungrouped: it is being deleted")
        await unhold(tenant, "ungrouped", DEPLOYMENT)
        await finishes(tenant)
    await terminating(tenant, "background")


async def test_an_orphan_outlives_its_composition_but_not_its_place_in_the_output(tenant):
    items = [config_map("orphan"), config_map("own-mind", None, eno(deletion_strategy=""))]
    async with tenant.shard():
        await tenant.emit("app", [*items, config_map("dropped")], annotations=eno(deletion_strategy="orphan"))
        await tenant.emit("cascade", [config_map("freed")])
        await tenant.reaches("app")
        await tenant.synthesizer("app", items)
        await tenant.reaches("app")
        await tenant.reaches("cascade")
        await tenant.delete("app")
        await tenant.delete("cascade", propagation="Orphan")
        await tenant.gone("app", COMPOSITION)
        await tenant.gone("cascade", COMPOSITION)
    assert await tenant.get("dropped") is await tenant.get("own-mind") is None
    assert marks_on(await tenant.get("orphan")) == set()
    assert await tenant.get("freed")


async def test_cascade_orphan_counts_although_the_garbage_collector_is_ahead_of_the_cache(tenant, lag):
    async with tenant.shard():
        await tenant.emit("app", [config_map("a")])
        await tenant.reaches("app")
        await tenant.composition("user", "none", dependsOn=[{"name": "app"}])
        await tenant.reaches("user", "MissingSynthesizer")
        with lag(SLICE):
            await tenant.delete("app", propagation="Orphan")
            await becomes(
                tenant, "app", lambda obj: obj["metadata"]["finalizers"] == [FINALIZER], COMPOSITION
            )
            await tenant.delete("user")
            await tenant.gone("app", COMPOSITION)
    assert await tenant.get("a")


async def test_overrides_that_fail_hold_up_only_a_delete_that_depends_on_them(tenant):
    unquoted = {"path": "self.metadata.annotations['eno.azure.io/replace']", "value": True}
    bad, late = overrides(unquoted), overrides(unquoted | {"condition": "has(self.data)"})
    patch = {
        "kind": "Patch",
        "apiVersion": "eno.azure.io/v1",
        "patch": {"apiVersion": "v1", "kind": "ConfigMap"},
    }
    patch["metadata"] = {
        "name": "patched",
        "annotations": overrides(unquoted, {"path": "self.patch.ops", "value": 1}),
    }
    theirs = [await tenant.put(config_map(name)) for name in ("foreign", "patched")]
    async with tenant.shard(deletion_brake=False):
        await tenant.emit("app", [config_map("dropped", None, bad)])
        await tenant.reaches("app", "Reconciling", "must be a string")
        await tenant.synthesizer("app", [])
        await tenant.reaches("app")

        await tenant.synthesizer("app", [config_map("foreign", None, bad), patch])
        await tenant.reaches("app", "Reconciling", "must be a string")
        await tenant.delete("app")
        await tenant.gone("app", COMPOSITION)

        await tenant.emit("late", [config_map("made", None, late)])
        await tenant.reaches("late", "Reconciling", "must be a string")
        await tenant.delete("late")
        await tenant.reaches("late", "Deleting", "must be a string")
        await tenant.patch("late", {"metadata": {"labels": {SYMPHONY_DELETING: "true"}}}, COMPOSITION)
        await tenant.gone("late", COMPOSITION)
    assert [await tenant.get(name) for name in ("foreign", "patched")] == theirs
    assert marks_on(await tenant.get("made")) == set()


@since(30, "admission policies")
async def test_a_refused_delete_keeps_the_finalizer_says_why_and_is_never_forgotten(tenant):
    open_, strict = eno(fail_open="true"), eno(fail_open="true") | FOREGROUND
    async with tenant.shard(deletion_brake=False):
        await tenant.emit("app", [config_map("a", None, open_)])
        await tenant.emit("strict", [config_map("b", None, strict)])
        for composition, name in ("app", "a"), ("strict", "b"):
            await tenant.reaches(composition)
            await protect(tenant, name)
            await tenant.synthesizer(composition, [])
        await tenant.reaches("app", "Ready", "it is protected")
        await tenant.reaches("strict", "Reconciling", "it is protected")

        await tenant.synthesizer("app", [config_map("c")])
        await tenant.reaches("app", "Ready", "it is protected")
        await tenant.delete("app")
        await tenant.reaches("app", "Deleting", f"ConfigMap {tenant.namespace}/a: ")
        await tenant.gone("c")
        assert "it is protected" in (await told(tenant, "DeleteFailed"))[0]

    async with tenant.shard(deletion_brake=False):
        for name in "ab":
            await protect(tenant, name, on=False)
        await tenant.gone("app", COMPOSITION)
        await tenant.reaches("strict")
    assert await tenant.get("a") is await tenant.get("b") is None


@since(30, "admission policies")
async def test_a_refusal_does_not_give_away_an_input_secret_even_once_that_is_gone(tenant, caplog):
    await tenant.put(secret("login", stringData={"pin": "hunter2-pin"}), SECRET)
    leak = '[config_map("a", {"key": base64.b64decode(inputs["login"]["data"]["pin"]).decode()})]'
    await tenant.synthesizer("app", command=computing(leak), refs=[ref("login", "secret", version="")])
    async with tenant.shard():
        await tenant.composition("app", bindings=[binding("login")])
        await tenant.reaches("app")
        await protect(tenant, "a")
        await tenant.delete("app")
        await tenant.reaches("app", "Deleting", "it is protected, and holds [redacted]")
        await tenant.delete("login", SECRET)
        await tenant.reaches("app", "Deleting", "answered 403; its message is withheld")
        await told(tenant, "DeleteFailed")
    assert "hunter2" not in f"{await tenant.events()} {caplog.text}"


async def test_deletion_needs_no_synthesizer_input_slice_or_crd(tenant):
    kind, crd = new_crd()
    await apply_all(tenant.client, [crd])
    await tenant.put(config_map("input"))
    await tenant.synthesizer("app", [config_map("a"), custom(kind, "w")], refs=[ref("input")])
    async with tenant.shard():
        await tenant.emit("sliceless", [config_map("b")])
        await tenant.reaches("sliceless")
        [lost] = await tenant.slices()
        await tenant.composition("app", bindings=[binding("input")])
        await tenant.composition("never-ran", "none")
        await tenant.reaches("app")
    await unhold(tenant, lost["metadata"]["name"], SLICE)
    await tenant.delete(lost["metadata"]["name"], SLICE)
    await tenant.delete(tenant.synthesizer_name("app"), SYNTHESIZER)
    await tenant.delete("input", CONFIG_MAP)
    await tenant.delete(kind.resource, CRD)
    await tenant.gone(kind.resource, CRD)
    for name in ("app", "sliceless", "never-ran"):
        await tenant.delete(name, propagation="Foreground")

    async with tenant.shard():
        for name in ("app", "sliceless", "never-ran"):
            await finishes(tenant, name)
    assert await tenant.get("a") is None


async def test_a_version_that_is_no_longer_served_proves_no_absence(tenant):
    tenant.timing.resource_retry = Backoff(0.05, 0.2)
    kind, crd = new_crd(("v1", "v2"))
    await apply_all(tenant.client, [crd])

    async def serve(*flags):
        ops = [{"op": "add", "path": f"/spec/versions/{n}/served", "value": on} for n, on in enumerate(flags)]
        await tenant.patch(kind.resource, ops, CRD)

    async def is_unserved():
        try:
            await tenant.get("w", kind)
        except NotFound:
            return True

    async with tenant.shard():
        await tenant.emit("app", [custom(kind, "w")])
        await tenant.reaches("app")
        await serve(False, False)
        await eventually(is_unserved)
        await tenant.delete("app")
        await tenant.reaches("app", "Deleting", "no version of it is served")
        await serve(False, True)
        await finishes(tenant)
    assert await tenant.get("w", replace(kind, version="v2")) is None


async def test_a_resource_that_the_cache_lacks_is_still_deleted(tenant):
    async with tenant.shard():
        await tenant.emit("app", [config_map("a")])
        await tenant.reaches("app")
    await tenant.patch("a", {"metadata": {"labels": None}})
    await tenant.delete("app")
    async with tenant.shard():
        await finishes(tenant)
    assert await tenant.get("a") is None


async def test_a_delete_from_a_stale_cache_spares_an_object_that_was_replaced(tenant, lag):
    async with tenant.shard():
        await tenant.emit("app", [config_map("a")])
        await tenant.reaches("app")
        with lag(CONFIG_MAP):
            await tenant.delete("a", CONFIG_MAP)
            theirs = await tenant.put(config_map("a"))
            await tenant.delete("app")
            await finishes(tenant)
    assert await tenant.get("a") == theirs


async def test_deletion_finishes_in_a_namespace_that_is_deleted_or_was_removed_by_force(tenant):
    async def populate(suffix):
        own = Tenant(tenant.plane, tenant.client, f"{tenant.namespace}-{suffix}")
        await own.put(custom(NAMESPACE, own.namespace), NAMESPACE)
        async with own.shard():
            await own.emit("app", [config_map("inside"), config_map(suffix, namespace=tenant.namespace)])
            await own.synthesizer("member", [config_map(f"{suffix}-member", namespace=tenant.namespace)])
            variations = [{"synthesizer": {"name": own.synthesizer_name("member")}}]
            await own.put(custom(SYMPHONY, "all", spec={"variations": variations}), SYMPHONY)
            await own.reaches("app")
            await becomes(own, "all", lambda obj: obj.get("status", {}).get("ready"), SYMPHONY)
        await own.delete(own.namespace, NAMESPACE)
        return own

    async def ends(own):
        async def empty():
            return not any(
                [await own.client.items(k, namespace=own.namespace) for k in (COMPOSITION, SYMPHONY, SLICE)]
            )

        await eventually(empty)
        await own.gone(own.namespace, NAMESPACE)

    async def deleted():
        own = await populate("deleted")
        # As the namespace controller may, ahead of the symphony that would label its member.
        await own.client.request("DELETE", COMPOSITION.path(own.namespace))
        async with own.shard():
            await ends(own)

    async def forced():
        own = await populate("forced")

        async def removed():
            if namespace := await own.get(own.namespace, NAMESPACE):
                with suppress(Conflict, NotFound):
                    await own.client.replace(NAMESPACE, namespace | {"spec": {}}, subresource="finalize")
            return namespace is None

        await eventually(removed)
        assert await own.get("app", COMPOSITION)
        async with own.shard() as engine:
            await clear_lost_namespaces(engine.client, engine.roots.namespaces)
            await ends(own)

    await asyncio.gather(deleted(), forced())
    for suffix in ("deleted", "forced"):
        assert await tenant.get(suffix) is None
        assert await tenant.get(f"{suffix}-member")


async def test_deleting_the_crds_removes_no_resource_and_says_why(new_plane):
    plane = new_plane(controller_manager=False)
    async with connect(plane.cluster) as client:
        await apply_all(client, definitions())
        tenant = Tenant(plane, client, "default")
        async with tenant.shard():
            await tenant.emit("app", [config_map("a"), deployment("web")])
            await tenant.reaches("app")
            for kind in (SLICE, COMPOSITION, SYMPHONY, SYNTHESIZER):
                await tenant.delete(kind.resource, CRD)
            for kind in (SLICE, COMPOSITION):
                await tenant.gone(kind.resource, CRD)
            assert "Composition CRD is being deleted" in (await told(tenant, "ResourcesKept"))[0]
        assert marks_on(await tenant.get("a")) == marks_on(await tenant.get("web", DEPLOYMENT)) == set()
