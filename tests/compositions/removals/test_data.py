"""What stays although its composition goes: data that Fleet did not make, and what is marked to be kept."""

import time
from datetime import datetime

import pytest

from fleet.compositions.api import COMPOSITION
from fleet.kube.install import apply_all
from fleet.kube.kinds import CONFIG_MAP, CRD, NAMESPACE
from support.removals import PV, PVC, approve, held, lives, maps, volume, volume_claim
from support.resources import claimant, custom, marks_on, neighbour, told
from support.samples import new_crd
from support.tenant import Tenant, config_map, eno
from support.waiting import eventually

ORIGIN = "fleet.reconciler/origin"


def inside(tenant, suffix):
    return Tenant(tenant.plane, tenant.client, f"{tenant.namespace}-{suffix}")


async def delete_app(tenant):
    await tenant.delete("app")
    await tenant.gone("app", COMPOSITION)


async def test_data_that_was_there_before_is_released_and_other_adopted_kinds_are_deleted(tenant):
    there, (kind, crd) = inside(tenant, "there"), new_crd()
    found = {
        NAMESPACE: custom(NAMESPACE, there.namespace),
        CRD: crd,
        PV: volume(tenant.namespace),
        # It may be a copy of one that Fleet made.
        PVC: volume_claim("theirs", {ORIGIN: "created"}),
    }
    for each, obj in (*found.items(), (CONFIG_MAP, config_map("adopted"))):
        await tenant.put(obj, each)
    await there.put(volume_claim("stranger"), PVC)
    async with tenant.shard():
        await tenant.emit("app", [*found.values(), config_map("adopted"), volume_claim("made")])
        await tenant.reaches("app")
        await tenant.synthesizer(
            "app", [*found.values(), config_map("adopted"), volume_claim("made", {"a": "b"})]
        )
        await tenant.reaches("app")
        await delete_app(tenant)
        assert "stays, since Fleet did not create it" in (await told(tenant, "ResourcesKept"))[0]
    for each, obj in found.items():
        assert marks_on(await lives(tenant, obj["metadata"]["name"], each)) == set()
    assert await lives(there, "stranger", PVC)
    assert await tenant.get("adopted") is await lives(tenant, "made", PVC) is None
    await tenant.delete(kind.resource, CRD)


async def test_without_a_record_the_managed_fields_tell_who_created_it(tenant):
    """As for all that Eno or an older Fleet wrote."""
    names = {how: f"{tenant.namespace}-{how}" for how in ("posted", "applied", "labelled", "made")}
    await tenant.client.create(NAMESPACE, custom(NAMESPACE, names["posted"]), manager="kubectl-create")
    await tenant.put(
        {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": names["applied"]}}, NAMESPACE
    )
    await tenant.put(custom(NAMESPACE, names["labelled"], {"team": "a"}), NAMESPACE)
    await tenant.client.create(PVC, volume_claim("posted", namespace=tenant.namespace), manager="helm")
    objects = [*((NAMESPACE, name) for name in names.values()), (PVC, "posted"), (PVC, "made")]
    async with tenant.shard():
        items = [volume_claim(name) if kind is PVC else custom(kind, name) for kind, name in objects]
        await tenant.emit("app", items)
        await tenant.reaches("app")
    for kind, name in objects:
        await tenant.patch(name, {"metadata": {"annotations": {ORIGIN: None, "edited": "later"}}}, kind)
    async with tenant.shard():
        await delete_app(tenant)
    gone = [name for kind, name in objects if not await lives(tenant, name, kind)]
    assert gone == [names["made"], "made"]


async def test_a_namespace_or_crd_that_fleet_made_stays_while_it_holds_what_is_not_to_go(tenant):
    other = await neighbour(tenant)
    places = {how: inside(tenant, how) for how in ("own", "claim", "claimed", "root", "orphan")}
    (used, used_crd), (unused, unused_crd) = new_crd(), new_crd()
    items = [
        *(custom(NAMESPACE, place.namespace) for place in places.values()),
        volume_claim("data", namespace=places["own"].namespace),
        config_map("kept", None, eno(deletion_strategy="orphan"), namespace=places["orphan"].namespace),
        *(used_crd, unused_crd, custom(used, "w"), custom(unused, "w")),
    ]
    async with tenant.shard(), other.shard():
        await tenant.emit("app", items)
        await tenant.reaches("app")
        await places["own"].put(config_map("litter"))
        await places["claim"].put(volume_claim("stranger"), PVC)
        await places["root"].composition("guest", "none")
        await other.emit(
            "app", [config_map("theirs", namespace=places["claimed"].namespace), custom(used, "w")]
        )
        await other.reaches("app")
        await delete_app(tenant)
        assert "holds objects that are not to go" in (await told(tenant, "ResourcesKept"))[0]
    assert [how for how, p in places.items() if not await lives(tenant, p.namespace, NAMESPACE)] == ["own"]
    assert await lives(other, "w", used) and not await lives(tenant, unused.resource, CRD)
    assert await tenant.get("w", used) is None


async def test_a_namespace_that_leaves_the_output_does_not_take_the_rest_along(tenant):
    made = inside(tenant, "made")
    rest = [volume_claim("data", namespace=made.namespace), *maps(2)]
    async with tenant.shard():
        await tenant.emit("app", [custom(NAMESPACE, made.namespace), *rest])
        await tenant.reaches("app")
        await tenant.synthesizer("app", rest)
        await approve(tenant, await held(tenant, "1 Namespace"))
        await tenant.reaches("app")
    assert await lives(tenant, made.namespace, NAMESPACE) and await lives(made, "data", PVC)


KEEPS = {
    "helm": {"annotations": {"helm.sh/resource-policy": "keep"}},
    "argo": {"annotations": {"argocd.argoproj.io/sync-options": "Validate=false, Prune=false"}},
    "argo-delete": {"annotations": {"argocd.argoproj.io/sync-options": "Delete=false"}},
    "flux": {"annotations": {"kustomize.toolkit.fluxcd.io/prune": "disabled"}},
    "flux-label": {"labels": {"kustomize.toolkit.fluxcd.io/prune": "disabled"}},
}


@pytest.mark.parametrize("how", ["deleted", "dropped"])
async def test_the_marks_of_helm_argo_cd_and_flux_keep_an_object(tenant, how):
    marked = [config_map(name, **metadata) for name, metadata in KEEPS.items()]
    async with tenant.shard():
        await tenant.emit("app", [*marked, config_map("by-hand"), config_map("plain"), *maps(7)])
        await tenant.reaches("app")
        await tenant.patch("by-hand", {"metadata": KEEPS["helm"]})
        if how == "deleted":
            await delete_app(tenant)
        else:
            await tenant.synthesizer("app", maps(7))
            await tenant.reaches("app")
    assert await tenant.get("plain") is None
    for name in (*KEEPS, "by-hand"):
        assert marks_on(await lives(tenant, name)) == set()


async def test_a_kept_crd_keeps_other_tenants_objects(tenant):
    kind, crd = new_crd()
    crd["metadata"] |= KEEPS["helm"]
    other = await neighbour(tenant)
    async with tenant.shard():
        await tenant.emit("app", [crd])
        await tenant.reaches("app")
        await apply_all(
            tenant.client, [custom(kind, "w") | {"metadata": {"name": "w", "namespace": other.namespace}}]
        )
        await delete_app(tenant)
    assert await lives(tenant, kind.resource, CRD) and await lives(other, "w", kind)


async def test_an_object_in_another_namespace_is_taken_over_only_on_request_or_from_a_predecessor(tenant):
    other = await neighbour(tenant)
    theirs = await other.put(config_map("theirs", {"key": "theirs"}))
    await other.put(config_map("asked-for"))
    for name, manager in ("eno", "eno"), ("migrated", "helm"):
        await other.client.apply(CONFIG_MAP, config_map(name, namespace=other.namespace), manager=manager)

    def there(name, annotations=None):
        return config_map(name, {"key": "ours"}, annotations, namespace=other.namespace)

    asked = there("asked-for", {"fleet.reconciler/adopt": "true"})
    async with tenant.shard(migrating_field_managers=("helm",), fail_open=True):
        # To have been switched off, or to have failed open, is not to have had it.
        off = eno(disable_reconciliation="true")
        await tenant.emit("app", [there("theirs"), asked, there("eno"), there("migrated")], annotations=off)
        await tenant.reaches("app")
        await tenant.composition("app")
        await tenant.reaches("app", "Ready", "theirs: it exists already, in another namespace")
        for name in ("asked-for", "eno", "migrated"):
            assert claimant(await other.shows(name, {"key": "ours"})) == "app"
        await delete_app(tenant)
    assert await other.get("theirs") == theirs


async def test_what_a_tenant_has_left_at_home_is_not_another_tenants_to_take(tenant):
    other = await neighbour(tenant)
    async with tenant.shard(), other.shard():
        await other.emit("app", [config_map("left")], annotations=eno(deletion_strategy="orphan"))
        await other.reaches("app")
        await delete_app(other)
        await tenant.emit("app", [config_map("left", {"key": "ours"}, namespace=other.namespace)])
        await tenant.reaches("app", "Reconciling", "in another namespace")
        await delete_app(tenant)
        await other.composition("app")
        await other.reaches("app")
    assert (await other.get("left"))["data"] == {"key": "value"}


async def test_data_whose_fields_were_migrated_before_origins_were_recorded_stays(tenant):
    theirs = await tenant.client.create(PVC, volume_claim("data", namespace=tenant.namespace), manager="helm")
    # managedFields count in whole seconds.
    born = datetime.fromisoformat(theirs["metadata"]["creationTimestamp"]).timestamp()
    await eventually(lambda: time.time() >= born + 1)
    async with tenant.shard(migrating_field_managers=("helm",)):
        await tenant.emit("app", [volume_claim("data")])
        await tenant.reaches("app")
    await tenant.patch("data", {"metadata": {"annotations": {ORIGIN: None}}}, PVC)
    async with tenant.shard(migrating_field_managers=("helm",)):
        await delete_app(tenant)
    assert await lives(tenant, "data", PVC)


async def test_to_share_a_tenants_object_from_elsewhere_gives_no_right_to_change_it(tenant):
    other = await neighbour(tenant)
    async with tenant.shard(), other.shard():
        await other.emit("app", [config_map("theirs", namespace=other.namespace)])
        await other.reaches("app")
        await tenant.emit("app", [config_map("theirs", namespace=other.namespace)])
        await tenant.reaches("app")
        await tenant.synthesizer("app", [config_map("theirs", {"key": "ours"}, namespace=other.namespace)])
        await tenant.reaches("app", "Reconciling", "in another namespace")
    assert (await other.get("theirs"))["data"] == {"key": "value"}
