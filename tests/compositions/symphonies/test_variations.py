"""What a symphony asks of its compositions, as pure decisions."""

import re
from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fleet.compositions.api import Composition, Symphony, parse
from fleet.compositions.symphonies import variations
from fleet.engine import partitions
from fleet.kube.meta import Meta

EARLY, LATE, NOW = (datetime(year, 1, 1, tzinfo=UTC) for year in (2020, 2021, 2022))
NAMES = st.sampled_from("abcdef")


def symphony(**wanted):
    listed = [{"synthesizer": {"name": name}} | variation for name, variation in wanted.items()]
    return parse({"metadata": {"uid": "1", "generation": 3}, "spec": {"variations": listed}}, Symphony)


def member(synthesizer, ready=LATE, spec=None, **metadata):
    current = {"observedCompositionGeneration": 1, "synthesized": EARLY, "reconciled": EARLY, "ready": ready}
    obj = {
        "metadata": {"generation": 1} | metadata,
        "spec": {"synthesizer": {"name": synthesizer}} | (spec or {}),
        "status": {"currentSynthesis": current},
    }
    return parse(obj, Composition)


@given(st.dictionaries(NAMES, st.lists(NAMES, max_size=3)))
def test_dependencies_come_first_and_only_what_a_cycle_blocks_is_skipped(graph):
    wanted = symphony(**{n: {"dependsOn": [{"synthesizer": d} for d in on]} for n, on in graph.items()})
    order, skipped = variations.creation_order(variations.by_synthesizer(wanted))
    assert sorted(order + skipped) == sorted(graph)
    for index, name in enumerate(order):
        assert graph.keys() & graph[name] <= set(order[:index])
    for name in skipped:
        assert set(graph[name]) & set(skipped)


@pytest.mark.parametrize(
    ("second", "optional", "ready"),
    [
        (member("b"), False, LATE),
        (member("b", ready=None), False, None),
        (member("b", generation=2), False, None),
        (member("b", deletionTimestamp=NOW), False, None),
        (member("b", spec={"synthesisEnv": [{"name": "OUTDATED"}]}), False, None),
        (None, False, None),
        (None, True, EARLY),
        (member("b", ready=None), True, EARLY),
    ],
)
def test_the_symphony_is_ready_when_the_last_required_composition_is(second, optional, ready):
    existing = {"a": member("a", EARLY)} | ({"b": second} if second else {})
    status = variations.summarize(symphony(a={}, b={"optional": optional}), existing, "", NOW)
    assert (status.ready, status.observed_generation, status.conditions[0].status) == (
        ready,
        3,
        str(bool(ready)),
    )


def test_the_oldest_composition_stays_unless_it_is_being_deleted():
    going = member("a", name="going", creationTimestamp=EARLY, deletionTimestamp=NOW)
    old, new = member("a", name="z", creationTimestamp=LATE), member("a", name="a", creationTimestamp=NOW)
    unwanted = member("b", creationTimestamp=NOW, name="b")
    assert variations.sort_out([new, going, unwanted, old], {"a"}) == ({"a": old}, [new, unwanted])


def test_a_variation_cannot_touch_the_labels_that_fleet_depends_on():
    [variation] = symphony(a={"labels": {partitions.LABEL: "", variations.MEMBER: "x"}}).spec.variations
    composition = member("a", labels={partitions.LABEL: "000"})
    assert variations.removals(variation, composition) == variations.additions(variation, composition) == {}


def test_long_names_stay_short_valid_and_apart():
    first, second = (variations.name_for(symphony(), "a" * 51 + "." + end * 200) for end in "xy")
    assert first != second and len(first) <= 63 and ".-" not in first


def test_a_release_name_outlives_the_symphony_and_is_one_that_helm_takes():
    def release(name, synthesizer, uid="1"):
        return variations.release_for(Symphony(metadata=Meta(name=name, uid=uid)), synthesizer)

    assert release("shop", "db") == release("shop", "db", uid="2")
    names = [
        release("a-b", "c"),
        release("a", "b-c"),
        release("a." * 99 + "a", "b"),
        release("a." * 99 + "a", "c"),
    ]
    assert len(set(names)) == 4
    assert all(re.fullmatch("[a-z][-a-z0-9]{0,51}[a-z0-9]", name) for name in names)
