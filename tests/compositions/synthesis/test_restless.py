"""Compositions that are due again before their synthesis has ended, or as soon as it is applied."""

import asyncio
from itertools import count

import pytest

from fleet.compositions.api import COMPOSITION
from fleet.engine.partitions import partition_of
from fleet.engine.settings import DEFAULTS
from fleet.kube.kinds import NAMESPACE
from support.shard import EVERYTHING, shard
from support.tenant import Tenant, binding, compositions, computing, config_map, eno, gated, idle, ref
from support.waiting import eventually

SLOWED = "its own output keeps changing its input in"
NEXT = "str(int(inputs['in']['data']['n']) + 1)"


async def running(tenant, starts, number):
    """The uuid of that synthesis, once it has read its inputs."""
    await eventually(lambda: starts.exists() and len(starts.read_text()) == number)
    return (await tenant.status("app"))["inFlightSynthesis"]["uuid"]


async def annotate_input(tenant, number, _):
    await tenant.patch("in", {"metadata": {"annotations": {"beat": str(number)}}})


async def edit_spec(tenant, number, _):
    await tenant.patch("app", {"spec": {"synthesisEnv": [{"name": "V", "value": str(number)}]}}, COMPOSITION)


async def force(tenant, _, uuid):
    await tenant.patch("app", {"metadata": {"annotations": eno(force_resynthesis=uuid)}}, COMPOSITION)


async def overtaken_twice(tenant, engine, gate, change):
    """Returns the uuid of the second synthesis, once the shard has dealt with the change during it."""
    tenant.timing.quick = 0
    await tenant.put(config_map("in"))
    starts = gate.with_name("starts")
    command = ["sh", "-c", 'echo >> "$0"; exec "$@"', str(starts), *gated([config_map("out")], gate)]
    await tenant.synthesizer("app", command=command, refs=[ref("in", name="in")])
    await tenant.composition("app")
    first = await running(tenant, starts, 1)
    await change(tenant, 1, first)
    second = await running(tenant, starts, 2)
    await change(tenant, 2, second)
    await tenant.put(config_map("later"))
    await tenant.synthesizer("later", refs=[ref("later", name="later")])
    await tenant.composition("later")
    await tenant.reaches("later")  # So the shard has seen the change before it.
    await eventually(lambda: not engine.workqueue.running)
    return second


@pytest.mark.parametrize("change", [annotate_input, edit_spec, force])
async def test_a_synthesis_may_finish_under_steady_change_and_the_next_follows(tenant, tmp_path, change):
    async with tenant.shard() as engine:
        second = await overtaken_twice(tenant, engine, tmp_path / "gate", change)
        (tmp_path / "gate").touch()
        status = (await tenant.reaches("app"))["status"]
    assert status.get("previousSynthesis", {}).get("uuid") == second
    assert status["currentSynthesis"]["inputRevisions"] == status["inputRevisions"]


async def test_output_for_inputs_that_have_changed_since_is_applied_but_not_ready(tenant, tmp_path):
    async with tenant.shard() as engine:
        await overtaken_twice(tenant, engine, tmp_path / "gate", annotate_input)
        engine.limiter.on_change = lambda: None  # The next gets no permit.
        (tmp_path / "gate").touch()
        await tenant.shows("out", {"key": "value"})
        await idle(engine)
        status = await tenant.status("app")
    assert status["currentSynthesis"]["ready"]
    assert (status["simplified"]["status"], status["conditions"][0]["status"]) == (
        "PendingSynthesis",
        "False",
    )


@pytest.mark.parametrize("end", ["pause", "deletion"])
async def test_a_pause_and_a_deletion_end_even_a_synthesis_that_may_finish(tenant, tmp_path, end):
    async with tenant.shard(synthesis_timeout=600) as engine:
        await overtaken_twice(tenant, engine, tmp_path / "never", annotate_input)
        assert engine.jobs.running
        if end == "pause":
            paused = {"metadata": {"annotations": {"fleet.reconciler/paused": "true"}}}
            await tenant.patch("app", paused, COMPOSITION)
        else:
            await tenant.delete("app")
        await eventually(lambda: not engine.jobs.running)


def patching(name, value):
    head = {"apiVersion": "eno.azure.io/v1", "kind": "Patch", "metadata": {"name": name}}
    ops = f"[{{'op': 'add', 'path': '/data/copy', 'value': {value}}}]"
    return f"[{head} | {{'patch': {{'apiVersion': 'v1', 'kind': 'ConfigMap', 'ops': {ops}}}}}]"


async def feed(tenant, name, source, items):
    await tenant.synthesizer(name, command=computing(items), refs=[ref("in")])
    await tenant.composition(name, bindings=[binding("in", source)])


async def is_told(tenant, *names):
    async def told():
        for name in names:
            status = await tenant.status(name)
            if SLOWED in status.get("simplified", {}).get("error", ""):
                return status["simplified"]["status"] == "PendingSynthesis" and name
        return None

    async def announced():
        return [e for e in await tenant.events() if e["reason"] == "FeedbackLoop" and SLOWED in e["message"]]

    return await eventually(told) and await eventually(announced)


async def test_an_output_that_changes_its_own_input_is_slowed_and_told_until_it_is_mended(tenant):
    await tenant.put(config_map("in", {"n": "0"}))
    async with tenant.shard():
        await feed(tenant, "app", "in", f"[config_map('in', {{'n': {NEXT}}})]")
        assert await is_told(tenant, "app")
        assert int((await tenant.get("in"))["data"]["n"]) < 3 * (DEFAULTS.repairs.free + 1)
        await feed(tenant, "app", "in", "[config_map('in', {'n': '0'})]")
        await tenant.shows("in", {"n": "0"})
        assert "error" not in (await tenant.reaches("app"))["status"]["simplified"]


async def test_so_is_a_patch_that_does(tenant):
    await tenant.put(config_map("in"))
    async with tenant.shard():
        await feed(tenant, "app", "in", patching("in", "inputs['in']['metadata']['resourceVersion']"))
        assert await is_told(tenant, "app")


async def test_so_are_two_compositions_that_feed_each_other(tenant):
    await tenant.put(config_map("ping", {"n": "0"}))
    async with tenant.shard():
        await feed(tenant, "a", "ping", f"[config_map('pong', {{'n': {NEXT}}})]")
        await feed(tenant, "b", "pong", f"[config_map('ping', {{'n': {NEXT}}})]")
        assert await is_told(tenant, "a", "b")


async def test_also_from_different_shards(tenant):
    mine = partition_of(tenant.namespace, "")
    name = next(n for i in count() if partition_of(n := f"{tenant.namespace}-{i}", "") != mine)
    await tenant.client.create(
        NAMESPACE, {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}
    )
    other, labels = Tenant(tenant.plane, tenant.client, name), {"test": tenant.namespace}
    controller = compositions(composition_label_selector=f"test={tenant.namespace}", shared_namespaces=("*",))
    async with (
        shard(tenant.plane.cluster, controller, holding={mine}),
        shard(tenant.plane.cluster, controller, holding=EVERYTHING - {mine}),
    ):
        items = f"[config_map('out', {{'n': {NEXT} if inputs else '0'}})]"
        for one, two in ((tenant, other), (other, tenant)):
            await one.synthesizer("app", command=computing(items), refs=[ref("in", optional=True)])
            await one.composition("app", labels=labels, bindings=[binding("in", "out", two.namespace)])

        async def told():
            return [e for one in (tenant, other) for e in await one.events() if e["reason"] == "FeedbackLoop"]

        assert SLOWED in (await eventually(told))[0]["message"]


async def test_frequent_changes_by_others_are_not_slowed_down_a_chain_or_beside_a_patch(tenant):
    await tenant.put(config_map("in", {"n": "0"}))
    async with tenant.shard():
        copying = patching("in", "inputs['in']['data']['n']")
        await feed(tenant, "first", "in", f"[config_map('middle', {{'n': {NEXT}}})] + {copying}")
        await feed(tenant, "second", "middle", f"[config_map('last', {{'n': {NEXT}}})]")
        for number in range(2 * (DEFAULTS.repairs.free + 1)):
            await tenant.patch("in", {"data": {"n": str(number)}})
            await asyncio.gather(
                tenant.shows("last", {"n": str(number + 2)}),
                tenant.shows("in", {"n": str(number), "copy": str(number)}),
            )
    assert await tenant.events() == []
