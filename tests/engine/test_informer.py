"""A partitioned cache on the real API server."""

import asyncio
import time

import msgspec
import pytest

from fleet.engine import partitions
from fleet.engine.informer import Informer, PartitionedInformer, Source
from fleet.kube.kinds import CONFIG_MAP
from fleet.kube.meta import Meta
from support.audit import requests
from support.samples import config_map
from support.waiting import eventually


class Observed:
    def __init__(self, client, namespace):
        self.client, self.namespace, self.changes = client, namespace, []
        self.cache = PartitionedInformer(
            client,
            CONFIG_MAP,
            lambda obj, _: obj["data"]["v"],
            lambda *change: self.changes.append(change),
            covered=frozenset({1}),
            namespace=namespace,
        )

    async def put(self, name, partition, value):
        labels = {partitions.LABEL: partitions.label_of(partition)}
        metadata = {"namespace": self.namespace, "name": name, "labels": labels}
        obj = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"v": value}}
        return await self.client.apply(CONFIG_MAP, obj)

    async def catch_up(self):
        await self.put("marker", 1, value := f"marker-{time.monotonic()}")
        await eventually(lambda: self.cache.get(self.namespace, "marker") == value)

    def seen(self):
        return [change for change in self.changes if not str(change[1]).startswith("marker")]


@pytest.fixture
async def observed(client, namespace):
    observed = Observed(client, namespace)
    running = asyncio.create_task(observed.cache.run())
    await observed.cache.synced.wait()
    yield observed
    running.cancel()
    await asyncio.wait([running])


async def test_an_own_write_shows_at_once_and_its_echo_not_at_all(observed, namespace):
    observed.cache.remember(await observed.put("a", 1, "mine"))
    assert observed.cache.get(namespace, "a") == "mine"
    await observed.catch_up()
    assert [change[:2] for change in observed.seen()] == [(None, "mine")]


async def test_a_late_answer_does_not_bring_back_what_was_deleted_since(observed, client, namespace):
    answer = await observed.put("a", 1, "mine")
    await client.delete(CONFIG_MAP, namespace, "a")
    await observed.catch_up()
    observed.cache.remember(answer)
    assert observed.cache.get(namespace, "a") is None


async def test_gaining_lists_only_the_new_partition_and_replays_nothing(observed, client, namespace, plane):
    await observed.put("kept", 1, "kept")
    await observed.catch_up()
    await observed.put("ghost", 2, "ghost")
    await client.delete(CONFIG_MAP, namespace, "ghost")
    latest = await observed.put("gained", 2, "gained")
    version = int(latest["metadata"]["resourceVersion"])
    await client.list(CONFIG_MAP, lambda _: None, namespace=namespace, not_older_than=version)
    since = time.time()

    await observed.cache.gain(frozenset({1, 2}))
    await observed.put("gained", 2, "changed")
    await observed.catch_up()

    assert observed.seen() == [
        (None, "kept", Source.EVENT),
        (None, "gained", Source.LIST),
        ("gained", "changed", Source.EVENT),
    ]

    def lists():
        return [r.uri for r in requests(plane, since) if (r.namespace, r.verb) == (namespace, "list")]

    (listed,) = await eventually(lists)
    selector = listed.partition("?")[2].split("&")[0]
    assert "002" in selector and "001" not in selector


async def test_dropping_forgets_a_partition_and_hears_no_more_of_it(observed, namespace):
    await observed.put("a", 2, "before")
    await observed.cache.gain(frozenset({1, 2}))
    await observed.catch_up()
    observed.cache.drop(frozenset({2}))
    observed.cache.remember(await observed.put("a", 2, "after"))
    await observed.catch_up()
    assert [change[:2] for change in observed.seen()] == [(None, "before"), ("before", None)]


async def test_a_relist_fills_the_index_and_keeps_only_what_parse_wants(client, namespace):
    informer = Informer(client, CONFIG_MAP, lambda obj, _: obj["data"].get("v") or None, namespace=namespace)
    by_value = informer.index_by(lambda value: [value])

    async def relisted(**values):
        for name, value in values.items():
            await client.apply(CONFIG_MAP, config_map(namespace, name, v=value))
        await informer.relist()
        return {value: sorted(name for _, name in by_value[value]) for value in informer}

    assert await relisted(a="x", b="x", c="") == {"x": ["a", "b"]}
    assert await relisted(a="y", b="", c="y") == {"y": ["a", "c"]}
    assert "x" not in by_value


async def test_a_state_counts_as_changed_only_after_the_latest_gain_of_its_own_partition(observed):
    async def put(name, partition):
        return msgspec.convert((await observed.put(name, partition, "any"))["metadata"], Meta)

    cache, early = observed.cache, await put("early", 2)
    cache.notes_gains = True
    await cache.gain(frozenset({2}))
    late, other = await put("late", 2), await put("other", 3)
    await cache.gain(frozenset({2, 3}))
    assert [cache.changed_since_gain(meta) for meta in (early, late, other)] == [False, True, False]
    cache.drop(frozenset({2}))
    await cache.gain(frozenset({2, 3}))
    assert not cache.changed_since_gain(late)
