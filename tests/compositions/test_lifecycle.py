"""A composition from its creation to its deletion, on the real API server."""

import time

from fleet.compositions.api import COMPOSITION, FINALIZER, SYNTHESIZER
from fleet.kube.kinds import CONFIG_MAP
from support.tenant import config_map, eno, idle
from support.waiting import eventually


async def test_a_composition_is_applied_repaired_changed_and_removed(tenant):
    async with tenant.shard():
        await tenant.emit("app", [config_map("kept", {"v": "1"}), config_map("dropped")])
        await tenant.reaches("app")

        await tenant.patch("kept", {"data": {"v": "edited", "theirs": "x"}})
        await tenant.shows("kept", {"v": "1", "theirs": "x"})
        await tenant.delete("dropped", CONFIG_MAP)
        await tenant.shows("dropped", {"key": "value"})

        await tenant.synthesizer("app", [config_map("kept", {"v": "2"})])
        await tenant.reaches("app")
        assert (await tenant.get("kept"))["data"] == {"v": "2", "theirs": "x"}
        assert await tenant.get("dropped") is None

        await tenant.delete("app")
        await tenant.gone("app", COMPOSITION)
        assert await tenant.get("kept") is None

        async def no_slices():
            return not await tenant.slices()

        await eventually(no_slices)


async def test_a_new_composition_costs_four_writes_more_than_its_resources_and_no_read(tenant):
    tenant.timing.quick = 600
    async with tenant.shard(cluster=tenant.audited()) as engine:
        await tenant.synthesizer("app", [config_map(name) for name in "abc"])
        await tenant.emit("first", [config_map("starts-the-watch")])
        await tenant.reaches("first")
        await idle(engine)
        since = time.time()
        await tenant.composition("app")
        await tenant.reaches("app")
        await idle(engine)

    assert [(r.verb, r.resource, r.subresource) for r in await tenant.requests(since)] == [
        ("patch", "compositions", ""),
        ("create", "resourceslices", ""),
        *[("patch", "configmaps", "")] * 3,
        ("update", "resourceslices", "status"),
        ("update", "compositions", "status"),
    ]
    assert await tenant.events() == []


async def test_a_synthesis_that_changes_nothing_keeps_its_slices_and_costs_one_write(tenant):
    tenant.timing.quick = 600
    async with tenant.shard(cluster=tenant.audited()) as engine:
        await tenant.emit("app", [config_map("a")])
        first = (await tenant.reaches("app"))["status"]["currentSynthesis"]
        await idle(engine)
        since = time.time()
        for value in "12":
            await tenant.composition("app", synthesisEnv=[{"name": "UNUSED", "value": value}])
            last = (await tenant.reaches("app"))["status"]["currentSynthesis"]
            await idle(engine)
        made = [(r.verb, r.resource, r.subresource) for r in await tenant.requests(since)]
        assert made == [("update", "compositions", "status")] * 2
        assert last["uuid"] != first["uuid"] and last["resourceSlices"] == first["resourceSlices"]

        await tenant.emit("app", [config_map("b")])
        await tenant.reaches("app")
        assert await tenant.get("a") is None


async def test_an_empty_output_is_ready_at_once_and_needs_no_slice(tenant):
    async with tenant.shard():
        await tenant.emit("app", [])
        status = (await tenant.reaches("app"))["status"]
    current = status["currentSynthesis"]
    assert current["synthesized"] == current["reconciled"] == current["ready"]
    assert await tenant.slices() == []
    assert [(c["type"], c["status"], c["observedGeneration"]) for c in status["conditions"]] == [
        ("Ready", "True", 1)
    ]


async def test_a_composition_waits_for_its_synthesizer_and_survives_its_removal(tenant):
    async with tenant.shard():
        await tenant.composition("selecting", synthesizer="none")
        selector = {"spec": {"synthesizer": {"name": None, "labelSelector": {"matchLabels": {"a": "b"}}}}}
        await tenant.patch("selecting", selector, COMPOSITION)
        await tenant.reaches("selecting", "MissingSynthesizer", "labelSelector")

        await tenant.composition("app")
        await tenant.reaches("app", "MissingSynthesizer", tenant.synthesizer_name("app"))
        await tenant.synthesizer("app", [config_map("a")])
        await tenant.reaches("app")

        await tenant.client.delete(SYNTHESIZER, "", tenant.synthesizer_name("app"))
        await tenant.reaches("app", "MissingSynthesizer")
        await tenant.delete("a", CONFIG_MAP)
        await tenant.shows("a", {"key": "value"})


async def test_the_ready_condition_says_what_is_waited_for_from_creation_to_deletion(tenant):
    async def says(reason, text):
        async def said():
            (ready,) = (await tenant.status("app")).get("conditions", [{}])
            assert ready.get("reason") == reason and text in ready.get("message", ""), ready
            return ready

        assert (await eventually(said))["status"] == str(reason == "Ready")

    annotations = eno(readiness="has(self.data.up)", deletion_strategy="foreground")
    hold = ["example.com/hold"]
    async with tenant.shard() as engine:
        await tenant.emit("app", [config_map("a", None, annotations, finalizers=hold)])
        await says("NotReady", f"ConfigMap {tenant.namespace}/a")
        await idle(engine)
    waiting = await tenant.get("app", COMPOSITION)
    async with tenant.shard() as engine:
        await idle(engine)
        assert await tenant.get("app", COMPOSITION) == waiting
        await tenant.patch("a", {"data": {"up": ""}})
        await says("Ready", "")

        await tenant.patch("app", {"metadata": {"finalizers": [FINALIZER, *hold]}}, COMPOSITION)
        await tenant.delete("app")
        await says("Deleting", "example.com/hold")
        await tenant.patch("a", {"metadata": {"finalizers": None}})
        await says("Deleting", "other finalizers")


async def test_status_writes_leave_a_users_fields_theirs_to_remove(tenant):
    async with tenant.shard():
        await tenant.emit("app", [], labels={"a": "1"}, annotations={"a": "1"}, synthesisEnv=[{"name": "A"}])
        await tenant.reaches("app")
        emptied = await tenant.composition("app")
    assert "a" not in emptied["metadata"]["labels"] and "annotations" not in emptied["metadata"]
    assert list(emptied["spec"]) == ["synthesizer"]
