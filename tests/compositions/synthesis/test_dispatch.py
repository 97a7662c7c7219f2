"""Syntheses in flight: their permits, and what ends them."""

from datetime import datetime

import pytest

from fleet.compositions.api import COMPOSITION, SYNTHESIZER
from fleet.compositions.tallies import ROLLOUT, SYNTHESES
from fleet.engine.limits import Grants
from fleet.kube.errors import Conflict, Unreachable
from support.relay import Relay
from support.shard import generous_limiter
from support.tenant import binding, config_map, eno, gated, idle, ref
from support.waiting import eventually


def held(engine):
    return sum(engine.limiter.limit(SYNTHESES).usage().holders.values())


async def flight(tenant, name, attempts=1):
    async def flying():
        found = (await tenant.status(name)).get("inFlightSynthesis", {})
        return found if found.get("attempts") == attempts and "canceled" not in found else None

    return await eventually(flying)


async def test_a_change_replaces_the_synthesis_in_flight(tenant, tmp_path):
    script = f'if [ -z "$V" ]; then touch {tmp_path}/started; sleep 600; fi; exec "$@"'
    async with tenant.shard(synthesis_timeout=600) as engine:
        await tenant.synthesizer("app", command=["sh", "-c", script, "sh", *gated([], tmp_path)])
        await tenant.composition("app")
        first = await flight(tenant, "app")
        assert set(first) == {
            *("uuid", "initialized", "attempts"),
            *("observedCompositionGeneration", "observedSynthesizerGeneration"),
        }
        await eventually((tmp_path / "started").exists)

        await tenant.composition("app", synthesisEnv=[{"name": "V", "value": "2"}])
        status = (await tenant.reaches("app"))["status"]
        await eventually(lambda: held(engine) == 0)
    assert status["currentSynthesis"]["uuid"] != first["uuid"]
    assert "previousSynthesis" not in status and "inFlightSynthesis" not in status
    assert await tenant.events() == []


async def test_a_deferred_reason_lets_the_synthesis_in_flight_finish(tenant, tmp_path):
    async with tenant.shard() as engine:
        await tenant.synthesizer("app", command=gated([config_map("a", {"v": "1"})], tmp_path / "gate"))
        await tenant.composition("app")
        first = await flight(tenant, "app")
        await tenant.synthesizer("app", [config_map("a", {"v": "2"})])
        await tenant.emit("later", [])
        await tenant.reaches("later")  # So the shard has seen the change before it.
        await eventually(lambda: not engine.workqueue.running)
        (tmp_path / "gate").touch()
        status = (await tenant.reaches("app"))["status"]
    assert status["previousSynthesis"]["uuid"] == first["uuid"]
    assert status["currentSynthesis"]["deferred"]


async def test_a_synthesis_can_be_forced_once_for_each_uuid(tenant):
    async with tenant.shard() as engine:
        await tenant.emit("app", [])
        first = (await tenant.reaches("app"))["status"]["currentSynthesis"]["uuid"]
        await tenant.composition("app", annotations=eno(force_resynthesis=first))

        async def previous():
            return (await tenant.status("app")).get("previousSynthesis")

        await eventually(previous)
        await idle(engine)
        assert (await previous())["uuid"] == first


async def test_deletion_ends_the_synthesis_in_flight(tenant, tmp_path):
    async with tenant.shard(synthesis_timeout=600) as engine:
        await tenant.synthesizer("app", command=gated([config_map("a")], tmp_path / "never"))
        await tenant.composition("app")
        await flight(tenant, "app")
        await tenant.delete("app")
        await tenant.gone("app", COMPOSITION)
        await eventually(lambda: held(engine) == 0)


async def test_a_new_owner_counts_and_cancels_what_was_in_flight_and_retries_at_once(tenant, tmp_path):
    async with tenant.shard():
        await tenant.synthesizer("app", command=gated([config_map("a")], tmp_path / "gate"))
        await tenant.composition("app")
        await flight(tenant, "app")
    ten_minutes = {"status": {"inFlightSynthesis": {"attempts": 20}}}
    await tenant.patch("app", ten_minutes, COMPOSITION, subresource="status")
    (tmp_path / "gate").touch()

    limiter, counted = generous_limiter(), []
    grant = limiter.on_change
    limiter.on_change = lambda: (counted.append(limiter.limit(SYNTHESES).usage()), grant())
    async with tenant.shard(limiter=limiter):
        assert (counted[0].holders, counted[0].seen) == ({tenant.namespace: 1}, 0)
        assert (await tenant.reaches("app"))["status"]["currentSynthesis"]["attempts"] == 21


async def test_waiting_for_a_permit_writes_no_status_and_urgent_reasons_go_first(tenant, tmp_path):
    async with tenant.shard(limiter=generous_limiter(most=1)) as engine:
        permits = engine.limiter.limit(SYNTHESES)
        await tenant.emit("old", [])
        await tenant.reaches("old")
        await tenant.synthesizer("holder", command=gated([], tmp_path / "gate"))
        await tenant.composition("holder")
        await flight(tenant, "holder")

        before = await tenant.composition("old", synthesisEnv=[{"name": "V", "value": "2"}])
        await eventually(lambda: permits.usage().waiting == 1)
        await tenant.emit("new", [])
        await eventually(lambda: permits.usage().waiting == 2 and not engine.workqueue.running)
        assert await tenant.status("old") == before["status"]
        assert "inFlightSynthesis" not in await tenant.status("new")

        (tmp_path / "gate").touch()
        new, old = [(await tenant.reaches(name))["status"]["currentSynthesis"] for name in ("new", "old")]
    assert new["synthesized"] < old["initialized"]


async def test_deferred_syntheses_start_only_on_a_slot_and_a_new_owner_knows_the_last(tenant):
    names = ["a", "b", "c"]

    async def updated():
        currents = [(await tenant.status(name))["currentSynthesis"] for name in names]
        return [current for current in currents if current.get("deferred")]

    async with tenant.shard(limiter=generous_limiter(paces={ROLLOUT: 60})) as engine:
        pace = engine.limiter.pace(ROLLOUT)
        await tenant.synthesizer("app", waves=False, refs=[ref("slow", defer=True, optional=True)])
        await tenant.put(config_map("c"))
        for name in names:
            await tenant.composition(name, "app", bindings=[binding("slow", name)])
        for name in names:
            await tenant.reaches(name)

        await tenant.put(config_map("c", {"key": "changed"}))
        await eventually(lambda: pace.bid().waiting == 1)
        await tenant.synthesizer(
            "app", waves=False, refs=[ref("slow", defer=True, optional=True)], image="other"
        )
        for slot in range(3):
            await eventually(lambda slot=slot: pace.bid().waiting == 3 - slot)
            await idle(engine)
            assert len(await updated()) == slot == pace.bid().uses and held(engine) == 0
            pace.grant(slot + 1)
        await idle(engine)
        order = sorted(await updated(), key=lambda current: current["initialized"])
    assert [bool(current.get("inputRevisions")) for current in order] == [True, False, False]

    async with tenant.shard(limiter=generous_limiter(paces={ROLLOUT: 60})) as engine:
        observed = engine.limiter.pace(ROLLOUT).bid().observed
    assert observed == datetime.fromisoformat(order[-1]["initialized"]).timestamp()


async def test_no_deferred_synthesis_starts_from_an_outdated_view_of_its_synthesizer(tenant, lag):
    async with tenant.shard(limiter=generous_limiter(paces={ROLLOUT: 60})) as engine:
        pace = engine.limiter.pace(ROLLOUT)
        await tenant.emit("app", [])
        before = (await tenant.reaches("app"))["status"]
        await tenant.synthesizer("app", [config_map("withdrawn")])
        await eventually(lambda: pace.bid().waiting)

        with lag(SYNTHESIZER):
            await tenant.synthesizer("app", [config_map("mended")])
            pace.grant(1)
            await idle(engine)
            assert await tenant.status("app") == before
        await eventually(lambda: pace.bid().waiting)
        pace.grant(2)
        await tenant.reaches("app")
    assert await tenant.get("withdrawn") is None


async def test_a_dispatch_whose_answer_is_lost_keeps_its_permit_until_it_is_cancelled(tenant, tmp_path):
    tenant.timing.quick = 0
    async with Relay(tenant.plane, tmp_path) as relay, tenant.shard(cluster=relay.cluster) as engine:
        replace = engine.client.replace

        async def unanswered(*args, **options):
            engine.client.replace = replace
            relay.lose_answers()
            try:
                return await replace(*args, **options)
            finally:
                relay.refusing = True
                relay.cut()

        await tenant.synthesizer("app")
        await tenant.emit("opens-a-connection", [])
        await tenant.reaches("opens-a-connection")
        await idle(engine)
        engine.client.replace = unanswered
        await tenant.composition("app")
        await flight(tenant, "app")
        await eventually(lambda: relay.refusing)
        tries = relay.accepted
        await eventually(lambda: relay.accepted > tries + 20)
        assert held(engine) == 1

        relay.refusing = False
        assert (await tenant.reaches("app"))["status"]["currentSynthesis"]["attempts"] == 2
        await eventually(lambda: held(engine) == 0)


async def test_a_dispatch_that_is_still_on_its_way_can_no_longer_land_when_its_permit_returns(tenant):
    tenant.timing.quick = 0
    async with tenant.shard(limiter=generous_limiter(most=0)) as engine:
        permits, delayed = engine.limiter.limit(SYNTHESES), []
        await tenant.emit("app", [])
        await eventually(lambda: permits.usage().waiting)
        await idle(engine)

        async def delay(*args, **options):
            del engine.client.replace
            delayed.append(lambda: tenant.client.replace(*args, **options))
            raise Unreachable("no answer", sent=True)

        engine.client.replace = delay
        permits.grant(Grants(0, (tenant.namespace,)))
        await eventually(lambda: delayed and held(engine) == 0)
        with pytest.raises(Conflict):
            await delayed[0]()


@pytest.mark.parametrize("quick", [0, 600])
async def test_a_completion_whose_answer_is_lost_is_no_failure(tenant, caplog, quick):
    tenant.timing.quick = quick
    async with tenant.shard() as engine:
        replace = engine.client.replace

        async def unanswered(kind, obj, **options):
            answer = await replace(kind, obj, **options)
            if "currentSynthesis" not in obj["status"]:
                return answer
            engine.client.replace = replace
            raise Unreachable("no answer", sent=True)

        engine.client.replace = unanswered
        await tenant.emit("app", [config_map("a")])
        assert (await tenant.reaches("app"))["status"]["currentSynthesis"]["attempts"] == 1
        await idle(engine)
        assert held(engine) == 0
    assert "synthesis failed" not in caplog.text
