"""Waves under a real API server. The cooldown never gives a slot, so whatever moves does so without it."""

from contextlib import asynccontextmanager
from dataclasses import replace

import pytest

from fleet.compositions.api import COMPOSITION, SYNTHESIZER
from fleet.compositions.preflight.dry_run_client import connect_dry_run
from fleet.compositions.preflight.run import preflight
from fleet.compositions.rollouts import commands
from fleet.compositions.rollouts.members import BEFORE
from fleet.compositions.rollouts.record import LABEL, record_name
from fleet.errors import UserError
from fleet.explain.inquiry import ClusterReader
from fleet.explain.report import explain
from fleet.kube.kinds import CONFIG_MAP, EVENT, NAMESPACE
from support.tenant import binding, compositions, config_map, ref
from support.waiting import eventually
from support.waves import NEVER, held, program, settings

NAMES = [f"c{number}" for number in range(6)]
PLAN = {"rollout": "1,50%"}


@asynccontextmanager
async def settled(tenant, waves, plan=PLAN, spec=None, health_delay=0.1, **env):
    """Six compositions, Ready on version `one`."""
    await waves.publish(program("one") | (spec or {}), **plan)
    for name in NAMES:
        await waves.compose(name, spec={"bindings": [binding("a"), binding("b")]}, **env)
    async with waves.shard(tenant.plane.cluster, health_delay=health_delay) as engine:
        await waves.all_ready()
        yield engine


def steer(action, waves):
    return action(waves.client, waves.home, waves.name)


async def causes(tenant, name):
    place = ClusterReader(tenant.client)
    obj = await tenant.get(name, COMPOSITION)
    report = await explain(place, place, None, COMPOSITION, obj, tenant.namespace)
    return {finding.cause: finding.message for finding in report.causes}


async def forecast(tenant):
    options = compositions(composition_namespace=tenant.namespace).options
    async with connect_dry_run(tenant.plane.cluster) as client:
        found = await preflight(client, tenant.plane.cluster, replace(options, namespace=tenant.namespace))
    return [(finding.action, finding.reason) for finding in found.findings]


async def own_change_shows(tenant, waves, name, version):
    await waves.compose(name, OWN="changed")
    await tenant.shows(name, {"version": version, "own": "changed"})


async def test_a_good_version_goes_wave_by_wave_and_the_record_goes_with_the_gate(tenant, waves):
    async with settled(tenant, waves) as engine:
        plan = PLAN | {"rollout_soak": "1h"}
        await waves.publish(program("two"), **plan)
        for wave, count in ((1, 1), (2, 3)):
            await eventually(lambda wave=wave: _is_in(waves, wave))
            await waves.state("Soaking")
            await held(engine, wave=6 - count)
            assert len(await waves.having("two")) == count
            assert engine.tally("fleet_rollout_wave{synthesizer}") == {waves.name: wave}
            # Far enough back for the soak to be over.
            record = await tenant.get(record_name(waves.name))
            rewound = record["data"]["rollout"].replace('"healthySince": "2', '"healthySince": "1')
            await tenant.patch(record_name(waves.name), {"data": {"rollout": rewound}})
        await waves.spread(two=6)
        await waves.annotate(rollout_soak=None)
        assert (await waves.state("Complete")).good.generation == 2
        await waves.told("RolloutComplete")
        assert len(await waves.told("WaveStarted")) == 3
        await held(engine)
        await eventually(lambda: not engine.tally("~waves"))

        await steer(commands.undo, waves)
        await waves.spread(one=6)
        await waves.state("Complete")
        with pytest.raises(UserError, match="no earlier good version"):
            await steer(commands.undo, waves)

        await waves.annotate(rollout="off")
        await tenant.gone(record_name(waves.name))
        await eventually(lambda: not engine.tally("fleet_rollout_state{synthesizer,state}"))


async def _is_in(waves, wave):
    return (await waves.record()).wave == wave


async def test_a_halt_keeps_all_others_on_the_good_version_until_a_fix_or_an_undo(tenant, waves):
    await tenant.put(config_map("a"))
    await tenant.put(config_map("b"))
    async with settled(tenant, waves, spec={"refs": [ref("a")]}) as engine:
        await waves.publish(program("two", NEVER) | {"refs": [ref("b")]}, **PLAN, rollout_deadline="500ms")
        halt = (await waves.state("Halted")).halt
        await waves.spread(one=5, two=1)
        await held(engine, halted=5)
        (canary,) = await waves.having("two")
        assert halt == f"1 of 1 not ready ({tenant.namespace}/{canary}) after 500ms"
        assert halt in (await waves.told("RolloutHalted"))[0]
        other = next(name for name in NAMES if name != canary)
        assert "stays on generation 1" in (said := (await causes(tenant, other))["Rollout"]) and halt in said
        assert halt in (await causes(tenant, canary))["Rollout"]
        assert await forecast(tenant) == [("wait", f"the rollout of {waves.name} is halted: {halt}")] * 5

        # The good version's own refs count, although the live one has dropped that input.
        before = (await tenant.status(other))["currentSynthesis"]["uuid"]
        await tenant.put(config_map("a", {"key": "new"}))

        async def synthesized_again():
            current = (await tenant.status(other))["currentSynthesis"]
            return current["uuid"] != before and current

        current = await eventually(synthesized_again)
        assert current["observedSynthesizerGeneration"] == 1
        assert [revision["key"] for revision in current["inputRevisions"]] == ["a"]
        bindings = {"bindings": [binding("a"), binding("b")]}
        for name in (other, "new"):
            await waves.compose(name, spec=bindings, OWN="changed")
            await tenant.shows(name, {"version": "one", "own": "changed"})

        await steer(commands.resume, waves)
        await waves.state("Halted")
        assert await waves.having("two") == {canary}

        await tenant.delete("new")
        await tenant.gone("new")
        await waves.publish(program("three", NEVER), **PLAN)
        await waves.spread(one=5, three=1)
        assert await waves.having("three") == {canary}

        await waves.annotate(freeze="true")
        await steer(commands.undo, waves)
        await waves.spread(one=6)
        await waves.state("Complete")
        live = await tenant.client.get(SYNTHESIZER, "", waves.name)
        assert (live["spec"]["command"], live["spec"]["refs"][0]["key"]) == (program("one")["command"], "a")
        await held(engine, frozen=5)
        await waves.annotate(freeze=None)
        await waves.all_ready()


async def test_failures_count_unless_they_were_there_before(tenant, waves):
    async with settled(tenant, waves, BROKEN="two"):
        await waves.publish(program("two"), **PLAN, rollout_max_failures="1")
        halt = (await waves.state("Halted")).halt
        assert halt.startswith("2 of 2 failed (such as ") and halt.endswith("and 1 may")

        for name in NAMES:
            await waves.compose(name)
        await steer(commands.resume, waves)
        await waves.publish(program("three"), **PLAN)
        await waves.state("Complete")
        await waves.compose(NAMES[0], BROKEN="three")
        await tenant.reaches(NAMES[0], "SynthesisBackoff")
        await waves.publish(program("three") | {"image": "other"}, **PLAN)
        await waves.state("Complete")
        await eventually(lambda: _attempted(tenant, NAMES[0], 4))

        async def unmarked():
            return BEFORE not in (await tenant.get(NAMES[0], COMPOSITION))["metadata"].get("annotations", {})

        await eventually(unmarked)


def guarded(version, script, path):
    """The program runs after this shell script, which has `path` as $0."""
    return program(version) | {
        "command": ["sh", "-c", f'{script}; exec "$@"', str(path), *program(version)["command"]]
    }


async def test_a_synthesis_that_fails_once_halts_nothing_and_holds_its_wave(tenant, waves, tmp_path):
    script = 'mkdir "$0/failed" && exit 1; until [ -e "$0/go" ]; do sleep 0.05; done'
    async with settled(tenant, waves) as engine:
        await waves.publish(guarded("two", script, tmp_path), **PLAN)

        async def retried():
            flights = [(await tenant.status(name)).get("inFlightSynthesis") for name in NAMES]
            return [flight["attempts"] for flight in flights if flight] == [2]

        await eventually(retried)
        assert (await waves.state("Progressing")).wave == 1
        assert engine.tally("fleet_held{cause}")["wave"] == 5
        (tmp_path / "go").touch()
        await waves.spread(two=6)
        await waves.told("RolloutComplete")
    assert not await tenant.client.items(
        EVENT, fields=f"involvedObject.name={waves.name},reason=RolloutHalted"
    )


async def test_a_halt_ends_when_the_failure_does(tenant, waves, tmp_path):
    async with settled(tenant, waves):
        await waves.publish(guarded("two", '[ -e "$0" ] || exit 1', tmp_path / "mended"), **PLAN)
        assert (await waves.state("Halted")).halt.startswith("1 of 1 failed")
        await waves.spread(one=6)
        (tmp_path / "mended").touch()
        await waves.spread(two=6)
        await waves.state("Complete")


async def test_a_halt_at_the_deadline_ends_when_the_wave_is_ready(tenant, waves):
    async with settled(tenant, waves):
        await waves.publish(program("two", "has(self.data.up)"), **PLAN, rollout_deadline="500ms")
        await waves.state("Halted")
        await waves.spread(one=5, two=1)
        await waves.annotate(rollout_deadline=None)
        await tenant.patch(*await waves.having("two"), {"data": {"up": "yes"}})
        await waves.spread(one=3, two=3)
        await waves.told("RolloutResumed")


async def _attempted(tenant, name, generation):
    return (await tenant.status(name))["inFlightSynthesis"]["observedSynthesizerGeneration"] == generation


async def test_a_version_that_needs_an_absent_input_halts_and_the_others_stay_ready(tenant, waves):
    async with settled(tenant, waves) as engine:
        await waves.publish(program("two") | {"refs": [ref("a")]}, **PLAN)

        async def phases():
            return sorted([(await tenant.status(name))["simplified"]["status"] for name in NAMES])

        async def one_lacks_it():
            return await phases() == ["MissingInputs"] + ["Ready"] * 5

        await eventually(one_lacks_it)
        await waves.annotate(rollout_deadline="1ms")
        await waves.state("Halted")
        await held(engine, halted=6)
        assert await phases() == ["Ready"] * 6


async def test_a_resource_that_stops_being_ready_starts_the_soak_again(tenant, waves):
    async with settled(tenant, waves, health_delay=3600):
        await waves.publish(program("two", "!has(self.data.crash)"), **PLAN, rollout_soak="1h")
        first = await waves.state("Soaking")
        (canary,) = await waves.having("two")
        await tenant.patch(canary, {"data": {"crash": "yes"}})
        await waves.state("Progressing")
        assert (await tenant.status(canary))["simplified"] == {"status": "Ready"}  # Which is stale.
        await tenant.patch(canary, {"data": {"crash": None}})
        assert (await waves.state("Soaking")).healthy_since > first.healthy_since


async def test_a_deleted_canary_is_replaced_and_a_paused_one_is_passed_over(tenant, waves):
    async with settled(tenant, waves):
        await waves.publish(program("two", NEVER), **PLAN)
        await waves.spread(one=5, two=1)
        await tenant.delete(*await waves.having("two"))
        await waves.spread(one=4, two=1)

        (canary,) = await waves.having("two")
        await tenant.patch(canary, {"metadata": {"annotations": settings(paused="true")}}, COMPOSITION)
        await waves.publish(program("three", NEVER), **PLAN)
        await waves.spread(one=3, two=1, three=1)


async def test_a_pause_and_a_setting_that_does_not_parse_hold_the_change(tenant, waves):
    async with settled(tenant, waves) as engine:
        await waves.publish(program("two"), rollout="1,ten")
        await waves.state("Waiting")
        await held(engine, invalid=6)
        assert "'ten' is neither a number" in (await waves.told("InvalidRollout"))[0]
        assert "'ten'" in (await causes(tenant, NAMES[0]))["InvalidSetting"]
        await own_change_shows(tenant, waves, NAMES[0], "one")

        await steer(commands.pause, waves)
        await waves.publish(program("three"), **PLAN)
        await waves.state("Paused")
        await held(engine, rollout_paused=6)
        await waves.spread(one=6)
        await steer(commands.resume, waves)
        await waves.spread(three=6)
        await waves.state("Complete")

        await tenant.patch(record_name(waves.name), {"data": {"format": "2"}})
        await waves.publish(program("four"), **PLAN)
        await held(engine, invalid=6)
        with pytest.raises(UserError, match="from a newer Fleet"):
            await steer(commands.undo, waves)
        assert (await tenant.get(record_name(waves.name)))["data"]["format"] == "2"
        await tenant.patch(record_name(waves.name), {"metadata": {"labels": {LABEL: None}}})
        await waves.spread(four=6)


async def test_an_edit_while_fleet_is_down_is_rolled_out_from_the_recorded_version(tenant, waves):
    async with settled(tenant, waves):
        await waves.state("Complete")
    await waves.publish(program("two", NEVER), **PLAN)
    await waves.compose("new")
    async with waves.shard(tenant.plane.cluster):
        await eventually(lambda: _has(waves, "two"))
        await waves.spread(one=6, two=1)


async def _has(waves, version):
    return bool(await waves.having(version))


async def test_the_annotation_may_come_with_the_change(tenant, waves):
    async with settled(tenant, waves, plan={}) as engine:
        await waves.publish(program("two", NEVER), **PLAN)
        await waves.spread(one=5, two=1)
        await held(engine, wave=5)
        await own_change_shows(tenant, waves, min(await waves.having("one")), "one")
        await steer(commands.undo, waves)
        await waves.spread(one=6)


async def test_without_a_known_good_version_the_others_keep_their_output(tenant, waves):
    async with settled(tenant, waves, plan={}):
        pass
    await waves.publish(program("two", NEVER), **PLAN)
    async with waves.shard(tenant.plane.cluster) as engine:
        await waves.spread(one=5, two=1)
        other = min(await waves.having("one"))
        await waves.compose(other, OWN="changed")
        await waves.compose("new")
        await held(engine, wave=6)
        await tenant.delete(other, CONFIG_MAP)
        await tenant.shows(other, {"version": "one", "own": ""})
        assert "nothing is synthesized" in (await causes(tenant, "new"))["Rollout"]
        with pytest.raises(UserError, match="no earlier good version"):
            await steer(commands.undo, waves)
        await waves.publish(program("three"), **PLAN)
        await waves.spread(three=7)


async def test_a_recreated_synthesizer_is_a_change_like_any_other(tenant, waves):
    async with settled(tenant, waves) as engine:
        await waves.publish(program("two"), **PLAN)
        await waves.state("Complete")
        await tenant.client.delete(SYNTHESIZER, "", waves.name)
        await tenant.gone(record_name(waves.name))
        await tenant.reaches(NAMES[0], "MissingSynthesizer")
        for version in ("three", "four"):  # The second has the generation that "two" had.
            await waves.publish(program(version, NEVER), **PLAN)
            await waves.spread(two=5, **{version: 1})
            await held(engine, wave=5)
            await waves.spread(two=5, **{version: 1})


async def test_a_frozen_namespace_makes_the_waves_wait(tenant, waves):
    async def freeze(value):
        patch = {"metadata": {"annotations": settings(freeze=value)}}
        await tenant.client.patch(NAMESPACE, "", tenant.namespace, patch)

    async with settled(tenant, waves) as engine:
        await freeze("true")
        await waves.told("Frozen", tenant.namespace)
        await waves.publish(program("two"), **PLAN)
        assert "frozen, paused or away" in (await waves.state("Waiting")).waiting
        await held(engine, frozen=6)
        assert f"Namespace {tenant.namespace} is frozen" in (await causes(tenant, NAMES[0]))["Freeze"]
        assert await forecast(tenant) == [("wait", f"Namespace {tenant.namespace} is frozen")] * 6
        await own_change_shows(tenant, waves, NAMES[0], "one")
        await freeze("false")
        await waves.spread(two=6)
        await waves.state("Complete")
