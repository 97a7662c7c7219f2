"""Sets over several namespaces. A label keeps each test's shard to its own members."""

import json
import time

import pytest

from fleet.compositions.api import COMPOSITION, FINALIZER, SYNTHESIZER
from fleet.compositions.diff.set_members import describe_set, diff_set, version_of
from fleet.compositions.rollouts import commands
from fleet.compositions.set_member import LEAVING, SET
from fleet.compositions.sets.api import COMPOSITION_SET
from fleet.compositions.sets.counts import is_too_many
from fleet.engine import partitions
from fleet.kube.kinds import CONFIG_MAP, NAMESPACE
from support.first_outputs import leave_unnamed
from support.fleet import fleet
from support.health import HEALTH
from support.packages import manifest
from support.removals import stateful_set, volume_claim
from support.shard import generous_limiter, shard
from support.tenant import compositions, config_map, idle
from support.waiting import eventually

OUTPUT = config_map(
    "${composition.metadata.name}",
    {"tier": "${env.?TIER.orValue('')}"},
    {HEALTH: "${env.?HEALTH.orValue('true')}"},
)


class Sets:
    def __init__(self, packages):
        self.packages, self.tenant, self.client, self.name = (
            packages,
            packages.tenant,
            packages.client,
            packages.name,
        )
        self.own = {"test": self.name}
        self.tenant.timing.set_removal = 0.5

    def shard(self, **options):
        scope = {"composition_namespace": "", "composition_label_selector": f"test={self.name}"}
        return self.packages.shard(**scope, **options)

    async def namespace(self, name, selected=True, **labels):
        metadata = {"name": f"{self.name}-{name}", "labels": labels | (self.own if selected else {})}
        await self.client.apply(
            NAMESPACE, {"apiVersion": "v1", "kind": "Namespace", "metadata": metadata}, manager="test"
        )

    def spec(self, env=None, metadata=None, **members):
        variables = [{"name": name, "value": value} for name, value in (env or {}).items()]
        template = {
            "metadata": {"labels": self.own} | (metadata or {}),
            "spec": {"synthesizer": {"name": self.name}, "synthesisEnv": variables},
        }
        return {
            k: v
            for k, v in ({"namespaces": {"matchLabels": self.own}, "template": template} | members).items()
            if v is not None
        }

    async def publish(self, *arguments, **members):
        await self.packages.publish(self.spec(*arguments, **members), COMPOSITION_SET)

    async def reaches(self, reason="Ready", message="", **counts):
        return await self.packages.reaches(reason, message, COMPOSITION_SET, **counts)

    async def members(self):
        found = await self.client.items(COMPOSITION, labels=f"{SET}={self.name}")
        short = (
            f"{c['metadata']['namespace']}/{c['metadata']['name']}".replace(f"{self.name}-", "")
            for c in found
        )
        return dict(zip((name.removesuffix(f"/{self.name}") for name in short), found, strict=True))

    async def tiers(self, *names):
        return [
            (await self.client.get(CONFIG_MAP, f"{self.name}-{name}", self.name))["data"]["tier"]
            for name in names
        ]

    async def are(self, *names):
        async def reached():
            assert sorted(await self.members()) == sorted(names)
            return True

        await eventually(reached)


@pytest.fixture
async def sets(packages):
    await packages.publish({"resources": [OUTPUT]})
    sets = Sets(packages)
    yield sets
    for member in (await sets.members()).values():  # The next test's intake would take them on.
        place = COMPOSITION, member["metadata"]["namespace"], member["metadata"]["name"]
        await sets.client.patch(*place, {"metadata": {"finalizers": None}})
        await sets.client.delete(*place)


async def test_each_namespace_gets_one_with_no_write_for_labelling_and_then_all_is_silent(tenant, sets):
    for name, tier in (("a", "gold"), ("b", "silver")):
        await sets.namespace(name, tier=tier)
    await sets.namespace("other", selected=False)
    since = time.time()
    async with sets.shard(cluster=tenant.audited()):
        await sets.publish({"TIER": "${namespace.metadata.labels.tier}"})
        await sets.reaches(members=2, ready=2, updated=2)
        writes = {
            (r.verb, r.subresource)
            for r in await tenant.requests(since)
            if r.resource == "compositions" and r.is_write
        }
        assert writes == {("create", ""), ("update", "status")}
        assert FINALIZER in (await sets.members())["a"]["metadata"]["finalizers"]

        await sets.namespace("c")
        status = await sets.reaches("MembersFailed", "reads the field 'tier'", failed=1, ready=2)
        assert status["failures"][0].startswith(f"{sets.name}-c: spec.template.spec.synthesisEnv[0].value")
        await sets.namespace("c", tier="bronze")
        await sets.namespace("a", tier="tin")
        await sets.namespace("b")
        await sets.reaches("MembersFailed", f"{sets.name}-b", failed=1, ready=3)
        await eventually(lambda: _equal(sets.tiers(*"abc"), ["tin", "silver", "bronze"]))

        await sets.namespace("b", tier="silver")
        await sets.client.patch(COMPOSITION, f"{sets.name}-a", sets.name, {"spec": {"synthesisEnv": None}})
        gone = (await sets.members())["c"]["metadata"]
        await sets.client.delete(COMPOSITION, gone["namespace"], gone["name"])

        async def is_mended():
            members = await sets.members()
            assert (
                members["a"]["spec"].get("synthesisEnv")
                and members.get("c", {"metadata": gone})["metadata"]["uid"] != gone["uid"]
            )
            assert all(
                each["status"]["conditions"][0]["status"] == "True"
                for each in members.values()
                if "status" in each
            )
            return all("status" in each for each in members.values())

        await eventually(is_mended)
        await sets.reaches(members=3, ready=3)
    since = time.time()
    async with sets.shard(cluster=tenant.audited()) as engine:
        await eventually(
            lambda: engine.tally("~sets").get(f"{sets.name}/ready") == 3 and len(engine.tally("~sets")) == 3
        )
        await idle(engine)
        assert not [r for r in await tenant.requests(since) if r.is_write]


async def _equal(found, expected):
    assert await found == expected
    return True


async def test_an_edit_of_the_template_is_previewed_goes_out_in_waves_halts_and_is_undone(tenant, sets):
    for name in "abcd":
        await sets.namespace(name)
    async with sets.shard():
        await sets.publish({"TIER": "1"})
        await sets.reaches(ready=4)
        await sets.namespace("e", selected=False, extra=sets.name)
        await sets.namespace("f", selected=False, extra=sets.name)
        await sets.namespace("a", extra=sets.name)
        other = sets.spec({"TIER": "2"}, namespaces={"matchLabels": {"extra": sets.name}})
        report = await diff_set(sets.client, version_of(manifest(COMPOSITION_SET, sets.name, other)))
        assert report["counts"] == {"removed": 3, "fails": 0, "changed": 1, "added": 2, "unchanged": 0}
        assert '  spec.synthesisEnv[TIER]: "1" → "2"' in list(describe_set(report))

        await sets.publish({"TIER": "2", "HEALTH": "'Degraded'"})
        await sets.packages.rollout("Halted", f"set.{sets.name}")
        await sets.namespace("e")
        await sets.reaches("Degraded", members=5, ready=4, degraded=1, updated=1)
        assert sorted(await sets.tiers(*"abcde")) == ["1", "1", "1", "1", "2"]
        await commands.undo(sets.client, "fleet-system", f"set.{sets.name}")
        await sets.reaches("Undone", ready=5, updated=5)

        await sets.publish({"TIER": "${namespace.metadata.labels.extra == '' ? '' : '3'}"})
        await sets.packages.rollout("Complete", f"set.{sets.name}")
        await sets.reaches("MembersFailed", failed=4, ready=5)
        assert await sets.tiers(*"abcde") == ["3", "1", "1", "1", "1"]


async def test_a_template_that_names_no_synthesizer_stops_at_one_and_its_fix_goes_on(sets):
    for name in "abc":
        await sets.namespace(name)
    async with sets.shard():
        await sets.publish()
        await sets.reaches(ready=3)
        wrong = sets.spec()
        wrong["template"]["spec"]["synthesizer"]["name"] = "absent"
        await sets.packages.publish(wrong, COMPOSITION_SET, rollout_deadline="1s")
        await sets.packages.rollout("Halted", f"set.{sets.name}")
        await sets.reaches("Degraded", ready=2, degraded=1)
        await sets.publish({"TIER": "fixed"})
        await sets.reaches(ready=3, updated=3)
        await eventually(lambda: _equal(sets.tiers(*"abc"), ["fixed"] * 3))


async def test_one_removal_goes_ahead_and_many_or_data_wait_for_an_approval(tenant, sets):
    keeping = "${env.?TIER.orValue('') == 'data' ? optional.of(CLAIM) : optional.none()}"
    await sets.packages.publish(
        {"resources": [OUTPUT, keeping.replace("CLAIM", json.dumps(volume_claim("data")))]}
    )
    for name in "abcde":
        await sets.namespace(name)
    await sets.namespace("data", tier="data")
    async with sets.shard():
        await sets.publish({"TIER": "${namespace.metadata.labels.?tier}"})
        await sets.reaches(ready=6)
        await sets.namespace("a", selected=False)
        await sets.namespace("data", selected=False, tier="data")
        await sets.reaches("DeletionHeld", "the removal of 1 waits", members=4, leaving=1)
        await sets.are(*"bcde", "data")
        assert not await sets.client.find(CONFIG_MAP, f"{sets.name}-a", sets.name)

        await sets.publish(namespaces=None)
        await sets.reaches("DeletionHeld", "the removal of 5 waits", members=0)
        await sets.namespace("b", selected=False)
        await sets.publish()
        await sets.reaches("DeletionHeld", "the removal of 2 waits", ready=3)
        assert LEAVING not in (await sets.members())["c"]["metadata"]["labels"]
        done = fleet(
            "rollout", "approve", f"set/{sets.name}", "--yes", "--kubeconfig", tenant.plane.kubeconfig
        )
        assert "PersistentVolumeClaim" in done.stdout and "Approved for 2" in done.stdout, done.stderr
        await sets.are(*"cde")


async def test_a_deleted_set_leaves_its_members_unless_it_prunes(sets):
    await sets.namespace("a")
    async with sets.shard():
        await sets.publish()
        await sets.reaches(ready=1)
        before = (await sets.members())["a"]["metadata"]["uid"]
        await sets.client.delete(COMPOSITION_SET, "", sets.name)
        await sets.tenant.gone(f"set.{sets.name}", SYNTHESIZER)
        await sets.publish({"TIER": "again"}, prune=True)
        await sets.reaches(ready=1, updated=1)
        assert (await sets.members())["a"]["metadata"]["uid"] == before
        await sets.client.delete(COMPOSITION_SET, "", sets.name)
        await sets.tenant.gone(sets.name, COMPOSITION_SET)
        assert not await sets.members()
        await sets.tenant.gone(f"set.{sets.name}", SYNTHESIZER)


async def test_items_are_known_by_name_and_no_strangers_composition_is_taken(tenant, sets):
    def listing(*names, **metadata):
        items = [
            {"name": name, "home": f"{sets.name}-{'absent' if name == 'lost' else 'a'}"} for name in names
        ]
        return sets.publish(None, {"namespace": "${item.home}"} | metadata, namespaces=None, list=items)

    await sets.namespace("a", selected=False)
    theirs = {"namespace": f"{sets.name}-a", "name": f"{sets.name}-taken", "labels": sets.own}
    stranger = manifest(COMPOSITION, "", {"synthesizer": {"name": sets.name}}) | {"metadata": theirs}
    await sets.client.create(COMPOSITION, stranger)
    async with sets.shard():
        await listing("x", "y", "taken", "lost")
        status = await sets.reaches("MembersFailed", ready=2, failed=2)
        assert [each.partition(": ")[2] for each in status["failures"]] == [
            "there is no such namespace",
            f"the name {sets.name}-taken is another composition's",
        ][:: -1 if status["failures"][0].endswith("'s") else 1]
        before = {name: each["metadata"]["uid"] for name, each in (await sets.members()).items()}
        await sets.client.delete(COMPOSITION, theirs["namespace"], theirs["name"])
        await sets.are("a/x", "a/y", "a/taken")
        await listing("taken", "z", "y", "x", name="renamed-${item.name}")
        await sets.reaches(ready=4, updated=4)
        after = {name: each["metadata"]["uid"] for name, each in (await sets.members()).items()}
        assert before.items() < after.items() and len(after) == 4


async def test_a_spec_that_is_wrong_says_why_and_changes_no_member(sets):
    await sets.namespace("a")
    async with sets.shard():
        await sets.publish()
        await sets.reaches(ready=1)
        for cause, spec in {
            "no field spec.namespaces.matchLabel": sets.spec(namespaces={"matchLabel": sets.own}),
            "no field spec.template.spec.binding": sets.spec(template={"spec": {"binding": []}}),
            "In and NotIn need values": sets.spec(
                namespaces={"matchExpressions": [{"key": "a", "operator": "In"}]}
            ),
            "unknown variable": sets.spec({"A": "${item.name}"}),
            "two items named x": sets.spec(list=[{"name": "x"}] * 2),
            "the template needs metadata.namespace": sets.spec(namespaces=None, list=[{"name": "x"}]),
        }.items():
            await sets.packages.publish(spec, COMPOSITION_SET)
            await sets.reaches("InvalidSpec", cause, ready=1)


async def test_only_the_owner_of_a_partition_stamps_and_no_removal_is_judged_while_a_shard_is_missing(
    tenant, sets
):
    for name in "abcdef":
        await sets.namespace(name, **({partitions.SPREAD_LABEL: "true"} if name == "f" else {}))
    await sets.publish()
    options = {"composition_label_selector": f"test={sets.name}", "timing": tenant.timing}
    moved = frozenset(partitions.partition_of(f"{sets.name}-{name}", "") for name in "ab")
    async with sets.shard() as engine:
        await sets.reaches(ready=6)
        await engine.drop(moved)
        await sets.namespace("c", selected=False)
        for name in "gh":
            await sets.namespace(name)
        await sets.are(*"abcdefgh")

        async def state():
            return (await sets.members())["c"]["metadata"]["labels"].get(LEAVING)

        await eventually(state)
        async with shard(tenant.plane.cluster, compositions(**options), holding=moved) as other:
            await eventually(lambda: other.tally("~sets").get(f"{sets.name}/ready") == 2)
            assert await state() == "pending"
        await engine.gain(moved)
        await sets.are(*"abdefgh")


@pytest.mark.parametrize(
    ("leaving", "staying", "expected"),
    [
        (1, 0, False),
        (2, 1, True),
        (2, 2, False),
        (9, 100, False),
        (10, 100, True),
        (99, 9901, False),
        (100, 9900, True),
    ],
)
def test_how_many_removals_are_too_many(leaving, staying, expected):
    assert is_too_many(leaving, staying) is expected


async def test_a_member_whose_stateful_set_has_volumes_is_held(sets):
    claim = volume_claim("data")
    templates = [{"metadata": {"name": "data"}, "spec": claim["spec"]}]
    await sets.packages.publish({"resources": [OUTPUT, stateful_set("db", volumeClaimTemplates=templates)]})
    await sets.namespace("a")
    async with sets.shard():
        await sets.publish()
        await eventually(lambda: sets.client.find(CONFIG_MAP, f"{sets.name}-a", sets.name))
        await sets.namespace("a", selected=False)
        await sets.reaches("DeletionHeld", "the removal of 1 waits")


async def test_a_member_whose_output_no_status_names_takes_it_along_unless_it_has_volumes(sets):
    templates = [{"metadata": {"name": "data"}, "spec": volume_claim("data")["spec"]}]
    database = json.dumps(stateful_set("db", volumeClaimTemplates=templates))
    keeping = "${env.?TIER.orValue('') == 'data' ? optional.of(DB) : optional.none()}"
    await sets.packages.publish({"resources": [OUTPUT, keeping.replace("DB", database)]})
    await sets.namespace("plain")
    await sets.namespace("data", tier="data")

    async def applied():
        members = await sets.members()
        assert len(members) == 2
        assert all(
            each.get("status", {}).get("currentSynthesis", {}).get("reconciled") for each in members.values()
        )
        return members

    async with sets.shard():
        await sets.publish({"TIER": "${namespace.metadata.labels.?tier}"})
        members = await eventually(applied)
    holding = await leave_unnamed(sets.client, *members.values())
    for name in members:
        await sets.namespace(name, selected=False)
        leaving = {"metadata": {"labels": {LEAVING: "allowed"}}}
        await sets.client.patch(COMPOSITION, f"{sets.name}-{name}", sets.name, leaving)
    async with sets.shard(holding=holding, limiter=generous_limiter(most=0)) as engine:
        await sets.are("data")
        await idle(engine)
    assert not await sets.client.find(CONFIG_MAP, f"{sets.name}-plain", sets.name)
    assert "deletionTimestamp" not in (await sets.members())["data"]["metadata"]


async def test_a_preview_tells_of_a_package_that_does_not_exist(sets):
    await sets.namespace("a")
    version = version_of(manifest(COMPOSITION_SET, sets.name, sets.spec()))
    (group,) = (await diff_set(sets.client, version))["groups"]
    assert (group["verdict"], group["reason"]) == (
        "fails",
        f"there is no Package or Synthesizer '{sets.name}'",
    )
    assert (await diff_set(sets.client, version, [sets.name]))["counts"]["added"] == 1
