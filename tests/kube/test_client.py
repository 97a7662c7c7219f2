import asyncio
import time
from contextlib import aclosing

import pytest

from fleet.kube.client import connect
from fleet.kube.errors import Conflict, Invalid, NotFound
from fleet.kube.kinds import CONFIG_MAP, NAMESPACE, Kind
from fleet.kube.transport import POOL
from support.audit import requests
from support.samples import config_map
from support.waiting import eventually

ROLE = Kind("rbac.authorization.k8s.io", "v1", "Role", "roles")
MINE = {"mine": "yes"}


async def test_an_object_goes_through_every_verb(plane, namespace):
    seen = []
    async with connect(plane.cluster, observe=lambda *call: seen.append(call)) as client:
        created = await client.create(CONFIG_MAP, config_map(namespace, "a", x="1"))
        await client.replace(CONFIG_MAP, {**created, "data": {"x": "2"}})
        with pytest.raises(Conflict) as stale:
            await client.replace(CONFIG_MAP, created)
        await client.patch(CONFIG_MAP, namespace, "a", {"data": {"y": "3"}})
        await client.patch(CONFIG_MAP, namespace, "a", [{"op": "remove", "path": "/data/y"}])
        await client.apply(CONFIG_MAP, config_map(namespace, "a", x="4"), manager="other")
        tried = await client.apply(CONFIG_MAP, config_map(namespace, "a", x="5"), dry_run=True)
        stored = await client.get(CONFIG_MAP, namespace, "a")
        await client.delete(CONFIG_MAP, namespace, "a", uid=created["metadata"]["uid"])
        assert await client.find(CONFIG_MAP, namespace, "a") is None

    assert not stale.value.may_have_landed
    assert (tried["data"], stored["data"]) == ({"x": "5"}, {"x": "4"})
    assert {entry["manager"] for entry in stored["metadata"]["managedFields"]} == {"fleet", "other"}
    assert {kind for _, kind, _ in seen} == {"ConfigMap"}
    assert ", ".join(f"{verb} {code}" for verb, _, code in seen) == (
        "create 201, update 200, update 409, patch 200, patch 200, "
        "apply 200, dry-run 200, get 200, delete 200, get 404"
    )


@pytest.mark.parametrize("condition", [{"uid": "another"}, {"resource_version": "1"}])
async def test_a_delete_keeps_to_its_preconditions(client, namespace, condition):
    await client.create(CONFIG_MAP, config_map(namespace, "a"))
    with pytest.raises(Conflict):
        await client.delete(CONFIG_MAP, namespace, "a", **condition)


async def test_an_apply_keeps_every_character(client, namespace):
    odd = "".join(map(chr, [*range(0x100), 0x2028, 0x2029, 0xFEFF, 0xFFFE, 0xFFFF, 0x1F600]))
    for text in (odd, "\x7f", "a \x85 b"):
        applied = await client.apply(CONFIG_MAP, config_map(namespace, "a", text=text))
        assert applied["data"]["text"] == text


async def test_only_a_status_that_names_the_object_proves_absence(client):
    with pytest.raises(NotFound):
        await client.find(Kind("nothing.example.com", "v1", "Thing", "things"), "default", "a")
    with pytest.raises(NotFound):
        await client.find(Kind("", "v1", "Thing", "things"), "default", "a")
    with pytest.raises(NotFound) as homeless:
        await client.create(CONFIG_MAP, config_map("nowhere", "nowhere"))
    assert not homeless.value.names("nowhere")
    assert await client.find(NAMESPACE, "", "nowhere") is None
    assert await client.find(CONFIG_MAP, "nowhere", "nowhere") is None


@pytest.mark.parametrize("bad", ["", ".", "..", "a/status", "../secrets/a", "%2e%2e", "\ud800", None, 7])
async def test_a_name_that_would_change_the_path_is_never_sent(plane, bad):
    sent = []
    async with connect(plane.cluster, observe=lambda *call: sent.append(call)) as client:
        for namespace, name in (("default", bad), (bad, "a")):
            for attempt in (
                client.get(CONFIG_MAP, namespace, name),
                client.delete(CONFIG_MAP, namespace, name),
                client.patch(CONFIG_MAP, namespace, name, {}),
                client.apply(CONFIG_MAP, config_map(namespace, name)),
                client.replace(CONFIG_MAP, config_map(namespace, name)),
            ):
                with pytest.raises(Invalid):
                    await attempt
    assert not sent


async def test_an_odd_name_stays_a_name(client, namespace):
    name = "a b?dryRun=All&c#d:é"
    role = {
        "apiVersion": ROLE.api_version,
        "kind": "Role",
        "metadata": {"name": name, "namespace": namespace},
    }
    await client.apply(ROLE, role)
    assert [item["metadata"]["name"] for item in await client.items(ROLE, namespace=namespace)] == [name]
    with pytest.raises(Invalid):
        await client.items(ROLE, namespace=namespace, labels="a=b&watch=true")


async def test_lists_select_and_name_the_kind(client, namespace):
    await client.create(CONFIG_MAP, config_map(namespace, "other"))
    created = await client.create(CONFIG_MAP, config_map(namespace, "a", MINE, x="1"))
    newest, items = int(created["metadata"]["resourceVersion"]), []

    version = await client.list(
        CONFIG_MAP, items.append, namespace=namespace, labels="mine in (yes, no)", not_older_than=newest
    )
    assert items == [created]
    assert version >= newest

    bare = {key: value for key, value in created.items() if key != "data"}
    found = await client.items(CONFIG_MAP, namespace=namespace, fields="metadata.name=a", metadata_only=True)
    assert found == [bare]
    assert await client.get(CONFIG_MAP, namespace, "a", metadata_only=True) == bare
    assert await client.items(CONFIG_MAP, namespace=namespace, labels="none") == []


async def test_objects_of_several_mebibytes_pass_through_lists_and_watches(client, namespace):
    text = "<" * 1_000_000  # The server writes each as six bytes.
    first = await client.create(CONFIG_MAP, config_map(namespace, "a", MINE, text=text))
    await client.create(CONFIG_MAP, config_map(namespace, "b", MINE, text=text))

    items = await client.items(CONFIG_MAP, namespace=namespace, labels="mine")
    assert [item["data"]["text"] == text for item in items] == [True, True]
    version = int(first["metadata"]["resourceVersion"])
    async with aclosing(client.watch(CONFIG_MAP, version, namespace=namespace, labels="mine")) as events:
        change, obj = await anext(events)
    assert (change, obj["metadata"]["name"], obj["data"]["text"] == text) == ("ADDED", "b", True)
    for name in "ab":
        await client.delete(CONFIG_MAP, namespace, name)


async def test_a_request_that_is_too_large_is_invalid(client, namespace):
    with pytest.raises(Invalid) as refused:
        await client.create(CONFIG_MAP, config_map(namespace, "a", text="x" * (3 * 2**20)))
    assert refused.value.code == 413


async def test_watches_leave_the_pool_to_other_requests(plane, namespace, background):
    seen = []
    async with connect(plane.cluster, observe=lambda verb, *_: seen.append(verb)) as client:
        version = await client.list(CONFIG_MAP, lambda _: None, namespace=namespace, not_older_than=None)
        streams = [
            client.watch(CONFIG_MAP, version, namespace=namespace, labels="mine") for _ in range(POOL + 1)
        ]
        firsts = [background(anext(stream)) for stream in streams]
        await eventually(lambda: seen.count("watch") == len(streams))

        await client.get(NAMESPACE, "", namespace)
        await client.create(CONFIG_MAP, config_map(namespace, "a", MINE))
        assert {change for change, _ in await asyncio.gather(*firsts)} == {"ADDED"}
        for stream in streams:
            await stream.aclose()


async def test_the_server_is_told_the_timeout(plane, client, namespace):
    since = time.time()
    await client.create(CONFIG_MAP, config_map(namespace, "a"), timeout=30.5)
    writes = await eventually(
        lambda: [r for r in requests(plane, since) if r.namespace == namespace and r.resource == "configmaps"]
    )
    assert [write.uri.partition("?")[2] for write in writes] == ["fieldManager=fleet&timeout=30.5s"]


async def test_other_paths_can_be_asked(client):
    assert (await client.request("GET", "/version"))["major"] == "1"
    assert await client.read("/livez/ping") == b"ok"
    with pytest.raises(Invalid):
        await client.request("GET", "/api/v1/namespaces/a/../b")
