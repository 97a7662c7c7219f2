import random
from collections import Counter

import pytest
from msgspec.structs import replace

from fleet.compositions.api import (
    Composition,
    InputRevision,
    Ref,
    RefResource,
    Synthesizer,
    SynthesizerSpec,
    parse,
)
from fleet.compositions.rollouts.commands import LiveRollout
from fleet.compositions.rollouts.record import InputChange, Rollout, Version
from fleet.errors import UserError
from fleet.kube.meta import Meta
from fleet.ui.actions import Resume, Undo
from fleet.ui.filters import parse_filter
from fleet.ui.guard import is_own_host
from fleet.ui.rows import HEALTHS, row_of
from fleet.ui.screens.rollouts import input_change
from fleet.ui.table import Table


def row(namespace, name, status="Ready", error="", **metadata):
    obj = {
        "metadata": {"namespace": namespace, "name": name} | metadata,
        "spec": {"synthesizer": {"name": "site"}},
        "status": {"simplified": {"status": status, "error": error}},
    }
    return row_of(parse(obj, Composition))


ROWS = [
    row("shop", "web", labels={"tier": "gold"}),
    row("shop", "db", "Degraded", "Disk is full", annotations={"fleet.reconciler/paused": "true"}),
    row("blog", "edge", "Reconciling", annotations={"fleet.reconciler/cluster": "eu-1"}),
]


@pytest.mark.parametrize(
    ("given", "names"),
    [
        ({}, "web db edge"),
        ({"health": "Degraded, progressing"}, "db edge"),
        ({"status": "paused,ready"}, "web db"),
        ({"tenant": "shop", "selector": "tier!=gold"}, "db"),
        ({"tenant": "sho"}, ""),
        ({"cluster": "eu-1"}, "edge"),
        ({"cluster": "-"}, "web db"),
        ({"search": "FULL shop/"}, "db"),
        ({"search": ".*"}, ""),
        ({"cause": "Degraded: Disk is full"}, "db"),
    ],
)
def test_a_row_must_pass_every_filter(given, names):
    assert [each.name for each in parse_filter(given).apply(ROWS)] == names.split()


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"health": "sick"}, "'sick' is no health"),
        ({"status": "Up"}, "choose from"),
        ({"selector": "a in ("}, "a in"),
    ],
)
def test_a_bad_filter_is_refused_with_its_cause(given, cause):
    with pytest.raises(UserError, match=cause):
        parse_filter(given)


def test_errors_that_differ_only_in_their_own_names_have_one_cause():
    first, second = (row(space, "web", "Degraded", f"Deployment {space}/web is down") for space in ("a", "b"))
    assert first.cause == second.cause != row("a", "web", "Degraded", "Deployment a/web is gone").cause


def test_the_table_agrees_with_a_count_from_scratch_after_any_changes():
    dice, table, present = random.Random(1), Table(), {}
    for _ in range(500):
        name = dice.choice(["a", "a-b", "b"]), dice.choice(["x", "x-1", "y"])
        if name in present:
            table.remove(present.pop(name))
        if status := dice.choice(["", "Ready", "Degraded", "Unknown", "Reconciling"]):
            table.add(present.setdefault(name, row(*name, status)))
        rows = sorted(present.values(), key=lambda r: (HEALTHS.index(r.health), r.namespace, r.name))
        assert table.rows == rows
        assert dict(table.causes) == dict(Counter(r.cause for r in rows if r.cause))
        assert table.tenants == {
            tenant: [sum((r.namespace, r.health) == (tenant, health) for r in rows) for health in HEALTHS]
            for tenant, _ in present
        }


@pytest.mark.parametrize(
    ("header", "listening", "is_own"),
    [
        ("localhost:9000", "127.0.0.1", True),
        ("[::1]:80", "127.0.0.1", True),
        ("192.0.2.1:80", "127.0.0.1", False),
        ("192.0.2.1:80", "0.0.0.0", True),
        ("desk.example:80", "0.0.0.0", False),
        ("desk.example:80", "Desk.example", True),
        ("localhost.example", "127.0.0.1", False),
        ("127.0.0.1.example", "127.0.0.1", False),
        ("", "127.0.0.1", False),
        ("[", "0.0.0.0", False),
    ],
)
def test_only_names_that_nobody_else_can_point_here_are_answered(header, listening, is_own):
    assert is_own_host(header, listening) is is_own


FIRST, SECOND, THIRD = (Version(number, SynthesizerSpec(f"app:{number}")) for number in (1, 2, 3))


def live(rollout):
    return LiveRollout(Synthesizer(metadata=Meta(generation=3)), None, rollout)


def test_a_resume_releases_no_change_of_an_input_but_the_one_that_it_asked_about():
    def paused(version):
        ref = Ref("key", RefResource(kind="ConfigMap"))
        change = InputChange(ref, "shop", "flags", (InputRevision("key", version),))
        return Rollout("uid", 4, good=THIRD, candidate=THIRD, input=change, paused=True)

    asked = Resume("app", 3, halted=False, input=input_change(paused("1")))
    asked.check(live(paused("1")))
    for stale in (asked, replace(asked, input="")):
        with pytest.raises(UserError, match="ConfigMap shop/flags has changed meanwhile"):
            stale.check(live(paused("2")))


def test_an_undo_restores_no_generation_but_the_one_that_it_named():
    rollout = Rollout("uid", 3, good=replace(SECOND, unproven=True), former=FIRST, candidate=THIRD)
    asked = Undo("app", 3, to=1)
    asked.check(live(rollout))
    asked.check(live(replace(rollout, halt="1 of 1 failed")))
    with pytest.raises(UserError, match="no longer restore generation 1"):
        asked.check(live(replace(rollout, good=SECOND)))
