import json
from datetime import UTC, datetime, timedelta

from msgspec.structs import replace

from fleet.compositions.api import InputRevision, Ref, RefResource, Synthesizer, SynthesizerSpec
from fleet.compositions.packages.api import PackageSpec
from fleet.compositions.packages.snapshot import Revision, synthesizer_spec
from fleet.compositions.rollouts import commands
from fleet.compositions.rollouts.history import describe_change, updated
from fleet.compositions.rollouts.record import (
    InputChange,
    Rollout,
    StoredRollout,
    Version,
    parse_record,
    record_object,
)
from fleet.compositions.rollouts.wave_transitions import edited, input_edited
from fleet.kube.meta import Meta
from support.fleet import fleet
from support.waiting import eventually
from support.waves import NEVER, program

NOW = datetime(2026, 3, 4, tzinfo=UTC)
GOOD = Rollout("uid", 2, good=Version(1, SynthesizerSpec("app:1")))


def edit(rollout, generation, spec):
    return edited(rollout, Synthesizer(metadata=Meta(uid="uid", generation=generation), spec=spec))


def after(*rollouts):
    history = ()
    for minute, rollout in enumerate(rollouts):
        history = updated(history, rollout, NOW + timedelta(minutes=minute))
    return history


def told(history):
    return [(change.generation, change.state, describe_change(change)) for change in history]


def test_an_edit_supersedes_the_one_before_and_only_the_last_twenty_stay():
    edits = [edit(GOOD, number, SynthesizerSpec(f"app:{number}")) for number in range(2, 30)]
    history = after(*edits)
    assert told(history) == [
        *((n, "Superseded", "image") for n in range(10, 29)),
        (29, "Progressing", "image"),
    ]
    assert history[-2].ended == history[-1].started == NOW + timedelta(minutes=27)
    assert updated(history, edits[-1], NOW) == history


def test_each_change_of_an_input_has_an_entry_and_leaves_its_generations_alone():
    ref = Ref("key", RefResource(kind="ConfigMap"))
    first, second = (
        input_edited(GOOD, InputChange(ref, "shop", "flags", (InputRevision("key", version),)))
        for version in "12"
    )
    assert told(after(GOOD, first, first, GOOD, second, replace(second, halt="1 of 1 failed"))) == [
        (1, "Complete", ""),
        (1, "Complete", "ConfigMap shop/flags"),
        (1, "Halted", "ConfigMap shop/flags; halted: 1 of 1 failed"),
    ]


def test_a_packages_own_fields_are_named_without_their_values():
    old = synthesizer_spec(PackageSpec(values={"db": {"password": "a", "port": 1}}), Revision("1.0", "x"))
    new = synthesizer_spec(PackageSpec(values={"db": {"password": "b", "port": 1}}), Revision("1.1", "y"))
    good = replace(GOOD, good=Version(1, old))
    assert after(edit(good, 2, new))[-1].fields == ("revision", "values.db.password")
    many = synthesizer_spec(PackageSpec(values={f"key{n}": n for n in range(100)}), Revision("1.0", "x"))
    assert after(edit(good, 2, many))[-1].fields[-1] == "94 more"


def test_a_record_without_a_history_or_with_a_damaged_one_still_counts_and_tells_its_versions():
    rollout = replace(GOOD, good=Version(5, SynthesizerSpec("app:5")), former=GOOD.good)
    obj = record_object("home", StoredRollout("app", "1", rollout))
    for data in ({"history": "[{"}, {}):
        kept = {key: value for key, value in obj["data"].items() if key != "history"}
        stored = parse_record(obj | {"data": kept | data})
        assert stored.rollout == rollout
        assert told(updated(stored.history, rollout, None)) == [(1, "Complete", ""), (5, "Complete", "image")]


async def test_the_command_tells_of_a_halt_and_of_undos_with_no_fleet_running(tenant, waves):
    async def is_known_good(generation):
        good = (await waves.state("Complete")).last_good
        return good and good.generation == generation

    await waves.publish(program("one"), rollout="1")
    await waves.compose("web")
    async with waves.shard(tenant.plane.cluster, health_delay=0.1):
        await waves.all_ready()
        await eventually(lambda: is_known_good(1))
        await waves.publish(
            program("two", NEVER) | {"image": "bad\x1b[2J"}, rollout="1", rollout_deadline="1ms"
        )
        halt = (await waves.state("Halted")).halt
        await waves.annotate(rollout_deadline=None)
        await commands.undo(waves.client, waves.home, waves.name)
        await waves.all_ready()
        await eventually(lambda: is_known_good(3))
        await waves.publish(program("four"), rollout="1")
        await waves.state("Complete")
    await commands.undo(waves.client, waves.home, waves.name)

    flags = (
        "rollout",
        "history",
        waves.name,
        "--namespace",
        waves.home,
        "--kubeconfig",
        tenant.plane.kubeconfig,
    )
    changes = json.loads(fleet(*flags, "-o", "json").stdout)["changes"]
    assert [(c["generation"], c["state"], c["fields"], c["restores"], c["halt"]) for c in changes] == [
        (1, "Complete", [], 0, ""),
        (2, "Undone", ["command", "image"], 0, halt),
        (3, "Complete", [], 1, ""),
        (4, "Undone", ["command"], 0, ""),
        (5, "Undoing", [], 3, ""),
    ]
    assert changes[1]["started"] <= changes[1]["ended"] == changes[2]["started"]
    text = fleet(*flags).stdout
    assert f"command, image; halted: {halt}\n" in text and "\x1b" not in text
    assert text.endswith("restores generation 3\n\nLast good version: generation 3\n")
