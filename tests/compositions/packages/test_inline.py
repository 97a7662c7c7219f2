"""A Package of inline manifests, and the Synthesizer that it keeps."""

import time

from fleet.compositions.api import COMPOSITION, SYNTHESIZER
from fleet.compositions.diff.candidate import dry_run_synthesizer
from fleet.compositions.packages.api import PACKAGE
from fleet.compositions.packages.files import synthesizer_of
from fleet.compositions.rollouts import commands
from support.health import HEALTH
from support.tenant import binding, config_map, idle, ref
from support.waiting import eventually


def version(number, health="'Healthy'"):
    return {"resources": [config_map("${composition.metadata.name}", {"version": number}, {HEALTH: health})]}


async def test_expressions_see_the_composition_its_environment_and_its_inputs(tenant, packages):
    data = {
        "home": "${composition.metadata.namespace}",
        "tier": "${env.?TIER}",
        "text": "${inputs.settings.data.key}",
    }
    await packages.publish({"refs": [ref("settings")], "resources": [config_map("out", data)]})
    await tenant.put(config_map("settings", {"key": "a: ${b}\n"}))
    await tenant.composition("app", bindings=[binding("setings", "settings")])
    async with packages.shard():
        await packages.reaches(revision="inline")
        await tenant.reaches("app", "MissingInputs", "no ref has the key of the binding setings")
        await tenant.composition("app", bindings=[binding("settings"), binding("spare")])
        await tenant.shows("out", {"home": tenant.namespace, "text": "a: ${b}\n"})
        (warning,) = (await tenant.reaches("app"))["status"]["currentSynthesis"]["results"]
        assert "binding spare; the refs are: settings" in warning["message"]
        await tenant.put(config_map("settings", {"other": "secret"}))
        await tenant.reaches("app", "SynthesisBackoff", "spec.resources[0].data.text reads the field 'key'")
        assert await tenant.get("out")


async def test_an_edit_goes_out_in_waves_and_its_undo_outlasts_a_restart(tenant, packages):
    async def versions():
        return sorted([(await tenant.get(name))["data"]["version"] for name in "abcd"])

    await packages.publish(version("1"))
    async with packages.shard():
        for name in "abcd":
            await tenant.composition(name, "app")
        for name in "abcd":
            await tenant.reaches(name)
        await packages.publish(version("2", "'Degraded'"))
        await packages.rollout("Halted")
        assert await versions() == ["1", "1", "1", "2"]
        await commands.undo(tenant.client, "fleet-system", packages.name)
        await packages.reaches("Undone")
        undone = await synthesizer_of(await tenant.get(packages.name, PACKAGE), None, None)
        assert not (await dry_run_synthesizer(tenant.client, undone)).is_change
        await packages.rollout("Complete")
        for name in "abcd":
            await tenant.reaches(name)
    since = time.time()
    async with packages.shard(cluster=tenant.audited()) as engine:
        await packages.publish(version("2", "'Degraded'"), rollout_soak="0s")
        await tenant.reaches("a")
        await idle(engine)

        async def passed_on():
            return (await tenant.get(packages.name, SYNTHESIZER))["metadata"]["annotations"].get(
                "fleet.reconciler/rollout-soak"
            )

        await eventually(passed_on)
        writes = {(r.resource, r.verb) for r in await tenant.requests(since) if r.is_write}
        assert writes - {("configmaps", "update")} == {("synthesizers", "patch")}
        assert await versions() == ["1"] * 4
        await packages.publish(version("3"))
        for name in "abcd":
            await tenant.shows(name, {"version": "3"})
        await packages.reaches()
        assert not await passed_on()


async def test_a_synthesizer_of_someone_else_is_left_alone_until_it_goes(tenant, packages):
    before = await tenant.synthesizer("app", [config_map("theirs")])
    await packages.publish(version("1"))
    await tenant.composition("app")
    async with packages.shard():
        await packages.reaches("NameTaken")
        assert await tenant.get(packages.name, SYNTHESIZER) == before
        await tenant.delete(packages.name, SYNTHESIZER)
        await packages.reaches()
        await tenant.shows("app", {"version": "1"})
    owner = (await tenant.get(packages.name, SYNTHESIZER))["metadata"]["ownerReferences"][0]
    assert owner["uid"] == (await tenant.get(packages.name, PACKAGE))["metadata"]["uid"]


async def test_a_spec_that_is_wrong_says_why_and_pins_nothing(tenant, packages):
    git = {"git": {"url": "https://example.invalid/a"}}
    wrong = {
        "spec.resources[0].data.a is not valid CEL": {"resources": [config_map("a", {"a": "${HOME}"})]},
        "exactly one of": {"resources": []},
        "exactly one of resources": version("2") | {"source": git},
        "are for a chart": version("2") | {"values": {"a": 1}},
        "the key of no ref": {"source": git, "valuesFrom": ["typo"]},
        "is not a duration": {"source": {"git": git["git"] | {"interval": "daily"}}},
        "the limit is 128 KiB": version("2" * 140_000),
    }
    await packages.publish(version("1"))
    await tenant.composition("app")
    async with packages.shard():
        await tenant.reaches("app")
        for cause, spec in wrong.items():
            await packages.publish(spec)
            await packages.reaches("InvalidSpec", cause)
    assert (await tenant.get(packages.name, SYNTHESIZER))["metadata"]["generation"] == 1
    assert (await tenant.get("app", COMPOSITION))["status"]["simplified"]["status"] == "Ready"
