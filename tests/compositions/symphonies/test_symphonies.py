"""Symphonies on the real API server."""

import time
from contextlib import aclosing

import pytest

from fleet.compositions.api import COMPOSITION, FINALIZER, SYMPHONY
from fleet.compositions.deletion_policy import FORCE_DELETE, SYMPHONY_DELETING
from fleet.compositions.helm_protocol import RELEASE
from fleet.engine import partitions
from fleet.engine.apply.owner_claims import SHARED
from support.resources import (
    GO,
    HOLD,
    becomes,
    claimant,
    custom,
    let_go,
    marks_on,
    overrides,
    told,
    uid,
    unhold,
)
from support.shard import shard
from support.tenant import binding, compositions, config_map, eno, idle
from support.waiting import eventually


class Orchestra:
    """One symphony, whose variations and compositions go by the short names of their synthesizers."""

    def __init__(self, tenant):
        self.tenant = tenant

    async def players(self, *names):
        for name in names:
            await self.tenant.synthesizer(name, [config_map(name)])

    async def play(self, variations, **spec):
        named = [
            {"synthesizer": {"name": self.tenant.synthesizer_name(n)}} | v for n, v in variations.items()
        ]
        return await self.tenant.put(custom(SYMPHONY, "all", spec={"variations": named} | spec), SYMPHONY)

    def after(self, name):
        return {"dependsOn": [{"synthesizer": self.tenant.synthesizer_name(name)}]}

    async def members(self):
        found = await self.tenant.client.items(COMPOSITION, namespace=self.tenant.namespace)
        members = {c["spec"]["synthesizer"]["name"].rpartition("-")[2]: c for c in found}
        assert len(members) == len(found)
        return members

    async def has_members(self, *names):
        async def listed():
            return sorted(await self.members()) == sorted(names)

        await eventually(listed)
        return await self.members()

    async def reaches(self, stage="ready"):
        def reached(obj):
            status = obj.get("status", {})
            return stage in status and status["observedGeneration"] == obj["metadata"]["generation"]

        return await becomes(self.tenant, "all", reached, SYMPHONY)


@pytest.fixture
def orchestra(tenant):
    return Orchestra(tenant)


def name_of(obj):
    return obj["metadata"]["name"]


def env(**values):
    return [{"name": name, "value": value} for name, value in values.items()]


async def test_each_variation_gets_a_composition_which_follows_it_and_goes_with_it(tenant, orchestra):
    await orchestra.players("a", "b")
    shared = {"bindings": [binding("x"), binding("y"), binding("y")], "synthesisEnv": env(A="all", B="all")}
    own = {"bindings": [binding("y", "own")], "synthesisEnv": env(B="own"), "labels": {"l": "1", "gone": "1"}}
    async with tenant.shard():
        await orchestra.play({"a": own, "b": {}}, **shared)
        symphony = await orchestra.reaches()
        a = (await orchestra.has_members("a", "b"))["a"]
        assert symphony["metadata"]["finalizers"] == [FINALIZER]
        assert name_of(a).startswith(tenant.synthesizer_name("a") + "-")
        assert [(o["uid"], o["controller"]) for o in a["metadata"]["ownerReferences"]] == [
            (uid(symphony), True)
        ]
        assert a["spec"]["bindings"] == [binding("x"), binding("y", "own")]
        assert a["spec"]["synthesisEnv"] == env(B="own", A="all")

        await tenant.patch(name_of(a), {"metadata": {"labels": {"theirs": "1"}}}, COMPOSITION)
        await orchestra.play({"a": {"labels": {"l": "2", "gone": ""}, "annotations": {"n": "1"}}})
        await orchestra.reaches()
        changed = (await orchestra.has_members("a"))["a"]
        labels = {k: v for k, v in changed["metadata"]["labels"].items() if "/" not in k}
        assert changed["metadata"]["annotations"].pop(RELEASE).startswith(f"all-{tenant.namespace}-a-")
        assert (labels, changed["metadata"]["annotations"]) == ({"l": "2", "theirs": "1"}, {"n": "1"})
        assert (uid(changed), list(changed["spec"])) == (uid(a), ["synthesizer"])
        assert await tenant.get("b") is None

        await tenant.delete(name_of(a))
        await becomes(tenant, name_of(a), lambda obj: uid(obj) != uid(a), COMPOSITION)


async def test_the_status_waits_for_all_but_optional_variations_and_a_restart_writes_nothing(
    tenant, orchestra
):
    await orchestra.players("a")
    await tenant.synthesizer("slow", [config_map("slow", None, GO)])
    async with tenant.shard() as engine:
        await orchestra.play({"a": {}, "slow": {}, "missing": {"optional": True}})
        assert "ready" not in (await orchestra.reaches("reconciled"))["status"]
        await let_go(tenant, "slow")
        status, members = (await orchestra.reaches())["status"], await orchestra.members()
        for stage in ("synthesized", "reconciled", "ready"):
            assert status[stage] == max(
                members[n]["status"]["currentSynthesis"][stage] for n in ("a", "slow")
            )
        assert status["conditions"][0]["status"] == "True"

        await orchestra.play({"a": {}, "slow": {}, "missing": {}})
        status = (await orchestra.reaches("observedGeneration"))["status"]
        assert status.keys() == {"observedGeneration", "conditions"}
        await tenant.reaches(name_of(members["missing"]), "MissingSynthesizer")
        await idle(engine)

    since = time.time()
    async with tenant.shard(cluster=tenant.audited()) as engine:
        await idle(engine)
    assert [r for r in await tenant.requests(since) if r.is_write] == []


async def test_dependencies_are_resolved_in_order_and_a_cycle_is_skipped(tenant, orchestra):
    await orchestra.players("app", "db")
    since, after = time.time(), orchestra.after
    async with tenant.shard(cluster=tenant.audited()):
        await orchestra.play({"app": after("db"), "db": {}, "x": after("y"), "y": after("x")})
        [message] = await told(tenant, "VariationSkipped")
        members = await orchestra.has_members("app", "db")
        await tenant.reaches(name_of(members["app"]))
        status = (await orchestra.reaches("conditions"))["status"]
    assert message == status["conditions"][0]["message"] and "ready" not in status
    assert f"circular dependency holds up {tenant.namespace}-x, {tenant.namespace}-y" in message
    assert members["app"]["spec"]["dependsOn"] == [
        {"name": name_of(members["db"]), "namespace": tenant.namespace}
    ]
    created = [
        r.name for r in await tenant.requests(since) if (r.verb, r.resource) == ("create", "compositions")
    ]
    assert created == [name_of(members["db"]), name_of(members["app"])]


async def test_a_variation_that_the_server_refuses_is_reported_and_stops_no_other(tenant, orchestra):
    await orchestra.players("good")
    async with tenant.shard():
        await orchestra.play({"bad": {"labels": {"a": "not a label"}}, "good": {}})
        assert "not a label" in (await told(tenant, "VariationSkipped"))[0]
        await becomes(tenant, "good", bool)
        await orchestra.play({"bad": {}, "good": {}})
        await orchestra.has_members("bad", "good")
        await orchestra.play({"bad": {"labels": {"a": "nor this"}}, "good": {}})
        assert "nor this" in (await orchestra.reaches("conditions"))["status"]["conditions"][0]["message"]


async def test_a_crash_or_a_stale_cache_makes_no_second_composition(tenant, orchestra):
    await orchestra.players("a", "b")
    async with tenant.shard():
        await orchestra.play({"a": {}})
        await orchestra.reaches()
    first = (await orchestra.members())["a"]
    # Without the cluster partition there is no intake, so a composition without its label stays unseen.
    async with shard(
        tenant.plane.cluster,
        compositions(composition_namespace=tenant.namespace),
        holding=range(partitions.COUNT),
    ):
        await tenant.patch(name_of(first), {"metadata": {"labels": {partitions.LABEL: None}}}, COMPOSITION)
        await orchestra.play({"a": {}, "b": {}})
        await orchestra.reaches()
    assert uid((await orchestra.has_members("a", "b"))["a"]) == uid(first)


async def test_of_two_compositions_the_oldest_stays_and_keeps_the_resources(tenant, orchestra):
    await orchestra.players("a")
    symphony = await orchestra.play({"a": {}})
    owner = {key: symphony[key] for key in ("apiVersion", "kind")} | {"name": "all", "uid": uid(symphony)}
    adoption = {"metadata": {"ownerReferences": [owner | {"controller": True}]}}
    await tenant.composition("older", "a", annotations=eno(disable_reconciliation="true"))
    await tenant.patch("older", adoption, COMPOSITION)
    async with tenant.shard():
        await tenant.composition("younger", "a")
        await tenant.reaches("younger")
        original = await tenant.get("a")
        assert claimant(original) == "younger"
        await tenant.patch("younger", adoption, COMPOSITION)
        await tenant.gone("younger", COMPOSITION)
        assert name_of((await orchestra.members())["a"]) == "older"
        await tenant.composition("older", "a")
        assert uid(await becomes(tenant, "a", lambda obj: claimant(obj) == "older")) == uid(original)


@pytest.mark.parametrize("same_manifest", [True, False])
async def test_one_edit_moves_a_resource_between_compositions(tenant, orchestra, same_manifest):
    unless_owner = {
        "path": 'self.metadata.annotations["eno.azure.io/disable-reconciliation"]',
        "value": "true",
        "condition": "!has(composition.metadata.annotations.owner)",
    }
    for name in "ab":
        data = None if same_manifest else {"by": name}
        await tenant.synthesizer(name, [config_map("moved", data, overrides(unless_owner))])

    async def hand_to(name):
        await orchestra.play({n: {"annotations": {"owner": "yes" if n == name else ""}} for n in "ab"})
        member = name_of((await orchestra.has_members("a", "b"))[name])
        return await becomes(tenant, "moved", lambda obj: claimant(obj) == member)

    async with tenant.shard():
        original = await hand_to("b")
        version = await tenant.client.list(COMPOSITION, id, namespace=tenant.namespace, not_older_than=None)
        moved = await hand_to("a")
        await orchestra.play({"a": {}})
        await orchestra.has_members("a")
    assert await tenant.get("moved") == moved and uid(moved) == uid(original)
    assert moved["data"] == ({"key": "value"} if same_manifest else {"by": "a"})
    assert SHARED not in marks_on(moved)

    owners = {claimant(original)}
    async with aclosing(tenant.client.watch(COMPOSITION, version, namespace=tenant.namespace)) as events:
        async for _, obj in events:
            (owners.add if "owner" in obj["metadata"].get("annotations", ()) else owners.discard)(
                name_of(obj)
            )
            assert len(owners) <= 1
            if owners == {claimant(moved)}:
                break


@pytest.mark.parametrize("propagation", ["Background", "Foreground"])
async def test_deleting_a_symphony_removes_no_resource(tenant, orchestra, lag, propagation):
    await orchestra.players("a", "b")
    async with tenant.shard():
        await orchestra.play({"a": orchestra.after("b"), "b": {}})
        await orchestra.reaches()
        before = [uid(await tenant.get(name)) for name in "ab"]
        member = name_of((await orchestra.members())["a"])
        await tenant.patch(member, {"metadata": {"finalizers": [FINALIZER, HOLD]}}, COMPOSITION)
        with lag(SYMPHONY):
            await tenant.delete("all", SYMPHONY, propagation=propagation)
            if propagation == "Foreground":  # The garbage collector gets there before the label does.
                await becomes(tenant, "a", lambda obj: not marks_on(obj))
        going = await becomes(
            tenant,
            member,
            lambda obj: (
                obj["metadata"]["finalizers"] == [HOLD] and SYMPHONY_DELETING in obj["metadata"]["labels"]
            ),
            COMPOSITION,
        )
        assert going["metadata"]["labels"][SYMPHONY_DELETING] == "true" and await tenant.get("all", SYMPHONY)
        await unhold(tenant, member, COMPOSITION)
        await tenant.gone("all", SYMPHONY)
    assert await orchestra.members() == {}
    assert [(uid(obj), marks_on(obj)) for obj in [await tenant.get(name) for name in "ab"]] == [
        (u, set()) for u in before
    ]


async def test_a_symphony_deleted_with_cascade_orphan_sets_its_compositions_free(tenant, orchestra):
    await orchestra.players("a")
    async with tenant.shard():
        await orchestra.play({"a": {}})
        await orchestra.reaches()
        await tenant.delete("all", SYMPHONY, propagation="Orphan")
        await tenant.gone("all", SYMPHONY)
    meta = (await orchestra.members())["a"]["metadata"]
    assert (
        not meta.keys() & {"deletionTimestamp", "ownerReferences"} and SYMPHONY_DELETING not in meta["labels"]
    )


async def test_a_stuck_composition_can_ask_to_go_once_its_symphony_is_gone(tenant, orchestra):
    await orchestra.players("forced", "patient")
    async with tenant.shard():
        await orchestra.play({"forced": {"annotations": {FORCE_DELETE: "true"}}, "patient": {}})
        await orchestra.reaches()
        names = [name_of(member) for _, member in sorted((await orchestra.members()).items())]
        await tenant.composition("user", "none", dependsOn=[{"name": name} for name in names])
        await tenant.reaches("user", "MissingSynthesizer")
        await tenant.delete("all", SYMPHONY)
        for name in names:
            await tenant.reaches(name, "WaitingOnDependents")
        await unhold(tenant, "all", SYMPHONY)
        await tenant.gone(names[0], COMPOSITION)
        await tenant.reaches(names[1], "WaitingOnDependents")
    assert await tenant.get("forced")
