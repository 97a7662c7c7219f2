"""A shard dies after each write of a synthesis, and its successor finds whatever has happened meanwhile."""

import asyncio
import json
from collections import Counter
from itertools import product

from fleet.compositions.api import COMPOSITION, SLICE
from fleet.compositions.slices.adoption import adopt_first_outputs
from fleet.engine.release import Released
from fleet.kube.client import Client
from fleet.kube.errors import Unreachable
from fleet.kube.kinds import CONFIG_MAP
from fleet.kube.selectors import parse_selector
from support.first_outputs import leave_unnamed
from support.tenant import config_map, gated, idle
from support.waiting import eventually

# One resource keeps its name from version to version, and one does not.
_OUTPUT = {"apiVersion": "config.kubernetes.io/v1", "kind": "ResourceList"}
_OUTPUT["items"] = [config_map("%s", {"version": "%s"})] * 2
_SCRIPT = 'printf "$0" "$COMPOSITION_NAME" "$VERSION" "$COMPOSITION_NAME.$VERSION" "$VERSION"'
MEANWHILE = ("nothing", "edited", "deleted")


async def publish(tenant):
    tenant.timing.quick = 600
    await tenant.synthesizer("app", command=["sh", "-c", _SCRIPT, json.dumps(_OUTPUT)])


async def edit(tenant, name, version):
    await tenant.composition(name, "app", synthesisEnv=[{"name": "VERSION", "value": version}])


async def crash(tenant, names, version):
    """Each composition's name begins with the number of writes that it gets."""
    written, refused = Counter(), set()

    async def change(client, call, kind, namespace, name):
        owner = next((each for each in names if name.startswith(each)), None)
        if owner and kind in (COMPOSITION, SLICE, CONFIG_MAP):
            if written[owner] == int(owner[0]):
                refused.add(owner)
                raise Unreachable("the shard is dead", sent=False)
            written[owner] += 1
        return await Client._change(client, call, kind, namespace, name)

    tenant.interceptors["_change"] = change
    async with tenant.shard():
        for name in names:
            await edit(tenant, name, version)
        await eventually(lambda: refused == set(names))
    del tenant.interceptors["_change"]


async def recover(tenant, names, version):
    wanted = {}
    for name in names:
        if name.endswith("deleted"):
            await tenant.delete(name)
        else:
            wanted[name] = "last" if name.endswith("edited") else version
            await edit(tenant, name, wanted[name])

    async def only_the_named_slices():
        statuses = [await tenant.status(name) for name in wanted]
        syntheses = [
            s.get(which, {}) for s in statuses for which in ("currentSynthesis", "previousSynthesis")
        ]
        named = {ref["name"] for synthesis in syntheses for ref in synthesis.get("resourceSlices", ())}
        assert {each["metadata"]["name"] for each in await tenant.slices()} == named
        return True

    async with tenant.shard():
        for name in names:
            await (tenant.reaches(name) if name in wanted else tenant.gone(name, COMPOSITION))
        await eventually(only_the_named_slices)
    found = await tenant.client.items(CONFIG_MAP, namespace=tenant.namespace)
    assert {
        each["metadata"]["name"]: each["data"]["version"] for each in found if "version" in each["data"]
    } == {each: version for name, version in wanted.items() for each in (name, f"{name}.{version}")}


async def test_nothing_is_lost_or_left_after_a_crash_in_the_first_synthesis(tenant):
    # The label, the slice, two resources, the slice's status and the composition's.
    names = [f"{writes}-{what}" for writes, what in product(range(6), MEANWHILE)]
    await publish(tenant)
    await crash(tenant, names, "first")
    assert await tenant.get("4-deleted.first") and await tenant.status("4-deleted") == {}
    await recover(tenant, names, "first")


async def test_nothing_is_lost_or_left_after_a_crash_in_a_later_synthesis(tenant):
    # The slice, the status that names it, two resources, a removal and the slice's status.
    names = [f"{writes}-{what}" for writes, what in product(range(7), MEANWHILE)]
    await publish(tenant)
    async with tenant.shard() as engine:
        for name in names:
            await edit(tenant, name, "first")
        for name in names:
            await tenant.reaches(name)
        await idle(engine)
    await crash(tenant, names, "second")
    await recover(tenant, names, "second")


async def test_a_release_names_a_first_output_for_a_controller_that_would_not_look_for_it(tenant):
    await publish(tenant)
    await crash(tenant, ["3-applied"], "first")
    await adopt_first_outputs(tenant.client, Released())
    current = (await tenant.status("3-applied"))["currentSynthesis"]
    (slice_,) = await tenant.slices()
    assert current["resourceSlices"] == [{"name": slice_["metadata"]["name"]}]
    assert current["uuid"] == slice_["spec"]["synthesisUUID"]


def statuses_at_applies(tenant):
    """What the server has as the status of `app`, whenever a shard writes a ConfigMap."""
    seen = []

    async def change(client, call, kind, namespace, name):
        if call.write and kind == CONFIG_MAP and namespace == tenant.namespace:
            seen.append(await tenant.status("app"))
        return await Client._change(client, call, kind, namespace, name)

    tenant.interceptors["_change"] = change
    return seen


async def test_a_first_synthesis_that_is_recorded_just_as_it_ends_has_its_end_recorded_too(tenant, tmp_path):
    tenant.timing.quick = 0.001
    seen, ending, recorded = statuses_at_applies(tenant), asyncio.Event(), asyncio.Event()

    async def replace(client, kind, obj, **options):
        status = obj["status"] if kind == COMPOSITION else {}
        if "currentSynthesis" in status:
            ending.set()
            await recorded.wait()
        elif "inFlightSynthesis" in status:
            (tmp_path / "gate").touch()
            await ending.wait()
        answer = await Client.replace(client, kind, obj, **options)
        if "inFlightSynthesis" in status:
            recorded.set()
        return answer

    tenant.interceptors["replace"] = replace
    await tenant.synthesizer("app", command=gated([config_map("a")], tmp_path / "gate"))
    async with tenant.shard():
        await tenant.composition("app")
        await tenant.reaches("app")
    assert "currentSynthesis" in seen[0] and "inFlightSynthesis" not in seen[0]


async def test_a_synthesis_that_finds_an_earlier_first_output_records_it_at_once(tenant):
    """That output may be for another target, and take the composition to a shard that knows nothing of it."""
    tenant.timing.quick = 600
    async with tenant.shard():
        await tenant.emit("app", [config_map("a")])
        first = await tenant.reaches("app")
    holding = await leave_unnamed(tenant.client, first)
    await tenant.delete("a", CONFIG_MAP)
    seen = statuses_at_applies(tenant)
    async with tenant.shard(holding=holding):
        await tenant.shows("a", {"key": "value"})
    assert seen[0]["currentSynthesis"]["uuid"] == first["status"]["currentSynthesis"]["uuid"]


async def test_a_stale_list_leads_to_no_first_output_for_a_composition_that_is_gone(tenant, lag):
    tenant.timing.quick = 600
    async with tenant.shard():
        await tenant.emit("app", [config_map("a")])
        stale = await tenant.reaches("app")
        await tenant.delete("app")
        await tenant.gone("app", COMPOSITION)
        await tenant.gone(stale["status"]["currentSynthesis"]["resourceSlices"][0]["name"], SLICE)
    del stale["status"]
    reported = asyncio.Event()

    async def list_behind(client, kind, each, **options):
        version = await Client.list(client, kind, each, **options)
        labels = options.get("labels")
        if kind == COMPOSITION and labels and parse_selector(labels).matches(stale["metadata"]["labels"]):
            each(stale)
            return int(stale["metadata"]["resourceVersion"])
        return version

    async def replace(client, kind, obj, **options):
        if kind == COMPOSITION and {"inFlightSynthesis", "currentSynthesis"} & obj["status"].keys():
            reported.set()
        return await Client.replace(client, kind, obj, **options)

    tenant.interceptors |= {"list": list_behind, "replace": replace}
    with lag(COMPOSITION):
        async with tenant.shard() as engine:
            await eventually(reported.is_set)
            await idle(engine)
            assert await tenant.get("a") is None and await tenant.slices() == []
