"""The duty's decisions, on the sums of real shards' rolls."""

from collections import Counter
from datetime import UTC, datetime, timedelta
from random import Random

import pytest
from hypothesis import given
from hypothesis import settings as hypothesis_settings
from hypothesis import strategies as st
from msgspec.structs import replace

from fleet.compositions.api import Composition, Synthesizer, parse
from fleet.compositions.rollouts.count import count_of, decode_reports, encode_report
from fleet.compositions.rollouts.members import MemberState, member_state, renumbered
from fleet.compositions.rollouts.order import EVERYBODY, bucket_of, rank_of, widened
from fleet.compositions.rollouts.record import NOBODY, StoredRollout, parse_record, record_object
from fleet.compositions.rollouts.settings import settings_of
from fleet.compositions.rollouts.target import target_revision
from fleet.compositions.rollouts.wave_counter import WaveCounter, group_of
from fleet.compositions.rollouts.wave_transitions import RolloutClock, advanced, begun, edited
from fleet.compositions.synthesis.scheduling import Reason, new_synthesis
from fleet.engine.partitions import COUNT, Key
from support.waves import settings

START = datetime(2025, 1, 1, tzinfo=UTC)
HALVES = (frozenset(range(COUNT // 2)), frozenset(range(COUNT // 2, COUNT)))


def synthesizer(generation):
    metadata = {"name": "app", "uid": "u", "generation": generation}
    return parse({"metadata": metadata, "spec": {"image": str(generation)}}, Synthesizer)


def composition(number, generation):
    status = {"currentSynthesis": {"observedSynthesizerGeneration": generation}}
    return parse({"metadata": {"name": f"c{number}", "uid": str(number)}, "status": status}, Composition)


def from_good_to(generation):
    rollout = begun(synthesizer(generation), synthesizer(1))
    return replace(rollout, good=replace(rollout.good, unproven=False))


class Model:
    """Compositions on generation 1, each of which has its outcome as soon as its wave starts."""

    def __init__(self, outcomes, **annotations):
        self.outcomes = outcomes
        self.settings = settings_of(settings(**annotations))
        self.stored = StoredRollout("app", "1", from_good_to(2))
        self.now = self.counts_from = START

    @property
    def rollout(self):
        return self.stored.rollout

    def reached(self):
        return [n for n in range(len(self.outcomes)) if rank_of(self.rollout, str(n)) <= self.rollout.cutoff]

    def report(self, half):
        reached = set(self.reached())
        roll = WaveCounter(self.stored, self.rollout, HALVES[half])
        for number, outcome in list(enumerate(self.outcomes))[half::2]:
            known = number in reached or outcome in (MemberState.EXEMPT, MemberState.HELD, MemberState.AWAY)
            each = composition(number, 2 if number in reached else 1)
            roll.count(Key("", "t", f"c{number}"), each, outcome if known else MemberState.PENDING)
        return decode_reports({encode_report(roll.report()): 1})

    def step(self):
        count = count_of(self.stored, self.report(0) + self.report(1))
        moment = RolloutClock(now=self.now, counts_from=self.counts_from)
        before, rollout = self.rollout, advanced(self.rollout, self.settings, count, moment)
        stored = record_object(
            "home", StoredRollout("app", str(int(self.stored.resource_version) + 1), rollout)
        )
        self.stored = parse_record(stored)
        return self.rollout != before

    def run(self, seconds=0):
        self.now += timedelta(seconds=seconds)
        while self.rollout.candidate and self.step():
            pass
        return self.rollout.state, len(self.reached())


@hypothesis_settings(max_examples=30)
@given(st.integers(0, 99), st.integers(1, 3000), st.floats(0, 1))
def test_a_cut_off_becomes_exact_in_a_few_rounds_and_never_lets_in_too_many(seed, size, share):
    random = Random(seed)
    ranks, wanted, cutoff = [random.randint(0, EVERYBODY) for _ in range(size)], round(size * share), NOBODY
    for _ in range(5):
        buckets = Counter(bucket_of(rank, cutoff) for rank in ranks if rank > cutoff)
        cutoff = widened(cutoff, buckets, wanted - (size - buckets.total()))
        assert sum(rank <= cutoff for rank in ranks) <= wanted and len(buckets) < 200
    assert sum(rank <= cutoff for rank in ranks) == wanted


def test_only_a_sum_over_each_partition_once_and_for_this_record_is_a_count():
    model = Model([MemberState.HEALTHY] * 10, rollout="1")
    first, second = model.report(0), model.report(1)
    assert count_of(model.stored, first + second).total == 10
    model.step()
    fresh = model.report(0)
    for totals in ([], fresh, fresh + fresh, fresh + second, fresh + fresh + model.report(1)):
        assert count_of(model.stored, totals) is None


def test_each_wave_has_its_size_and_its_soak():
    model = Model([MemberState.HEALTHY] * 200, rollout="1,0.5%,10%,50%", rollout_soak="1m")
    seen = [model.run(seconds) for seconds in (0, 59, 1, 60, 60)]
    assert seen == [("Soaking", size) for size in (1, 1, 20, 100, 200)]
    model.now += timedelta(minutes=1)
    assert model.step() and model.rollout.confirming and model.rollout.candidate
    assert model.run()[0] == "Complete"
    assert (model.rollout.last_good.generation, model.rollout.former.generation) == (2, 1)


def test_a_relapse_starts_the_soak_and_the_deadline_again():
    model = Model([MemberState.HEALTHY] * 5, rollout="1", rollout_soak="2h")
    model.run()
    model.outcomes = [MemberState.FAILING] * 5
    assert model.run(7199) == ("Progressing", 1)
    model.outcomes = [MemberState.HEALTHY] * 5
    assert [model.run(10), model.run(7199), model.run(1)] == [("Soaking", 1), ("Soaking", 1), ("Soaking", 5)]


def test_a_shortened_list_lets_in_the_rest_only_after_a_healthy_wave():
    model = Model([MemberState.HEALTHY] * 20, rollout="1,10%,50%", rollout_soak="1m")
    model.run()
    assert model.run(60) == ("Soaking", 2)
    model.settings = settings_of(settings(rollout="1", rollout_soak="1m"))
    assert [model.run(59), model.run(1), model.run(60)[0]] == [("Soaking", 2), ("Soaking", 20), "Complete"]


@pytest.mark.parametrize(
    ("outcome", "size", "harmed"), [(MemberState.FAILING, 20, 1), (MemberState.FAILED, 3, 3)]
)
def test_allowed_failures_alone_pass_no_wave(outcome, size, harmed):
    model = Model([outcome] * size, rollout="1,50%", rollout_max_failures="5")
    assert [model.run(), model.run(3600)] == [("Progressing", harmed), ("Halted", harmed)]
    assert model.rollout.halt.startswith(f"{harmed} of {harmed} not ready")


@pytest.mark.parametrize("culprit", [MemberState.FAILED, MemberState.PENDING])
@pytest.mark.parametrize(
    ("later", "expected"),
    [
        (MemberState.HEALTHY, ("Complete", 0)),
        (MemberState.FAILING, ("Halted", 1)),
        (MemberState.PENDING, ("Halted", 1)),
        (MemberState.HELD, ("Halted", 1)),
    ],
)
def test_a_halt_ends_only_when_those_that_caused_it_are_healthy(culprit, later, expected):
    model = Model([culprit] * 5, rollout="1")
    model.run()
    assert model.run(3600) == ("Halted", 1)
    (canary,) = model.reached()
    model.outcomes = [later if number == canary else MemberState.HEALTHY for number in range(5)]
    assert model.run(60) == expected


def test_a_halt_that_does_not_say_when_it_ends_stays():
    model = Model([MemberState.FAILED] * 5, rollout="1")
    model.run()
    model.stored = model.stored._replace(rollout=replace(model.rollout, resumes_at=0))
    model.outcomes = [MemberState.HEALTHY] * 5
    assert model.run() == ("Halted", 1)


def test_only_a_synthesis_that_keeps_failing_has_failed():
    rollout = begun(synthesizer(2), synthesizer(1))

    def standing(attempts, **flight):
        status = {
            "simplified": {"error": "no"},
            "currentSynthesis": {"observedSynthesizerGeneration": 1, "ready": START},
            "inFlightSynthesis": {"observedSynthesizerGeneration": 2, "attempts": attempts} | flight,
        }
        return member_state(rollout, parse({"status": status}, Composition), held=False)

    assert [standing(n, canceled=START) for n in (1, 2, 3, 4)] == ["failing", "failing", "failed", "failed"]
    assert [standing(n) for n in (1, 2, 3, 4)] == ["pending", "pending", "failing", "failed"]


def test_an_undo_waits_for_the_output_but_not_for_a_failure():
    rollout = edited(begun(synthesizer(2), synthesizer(1)), replace(synthesizer(3), spec=synthesizer(1).spec))

    def labels(**flight):
        status = {
            "currentSynthesis": {"observedSynthesizerGeneration": 2},
            "inFlightSynthesis": {"observedSynthesizerGeneration": 3} | flight,
        }
        return group_of(rollout, parse({"status": status}, Composition), MemberState.PENDING).state

    assert [labels(), labels(canceled=START)] == ["pending", "healthy"]


def test_what_an_earlier_synthesizer_of_the_name_made_is_healthy_and_not_up_to_date():
    live = synthesizer(1)
    meta = replace(live.metadata, creation_timestamp=START, annotations=settings(rollout="1"))
    live = replace(live, metadata=meta)
    before = START - timedelta(seconds=1)
    status = {
        "simplified": {"status": "MissingSynthesizer", "error": "there is no Synthesizer 'app'"},
        "currentSynthesis": {"observedSynthesizerGeneration": 1, "initialized": before, "ready": before},
    }
    old = parse({"status": status}, Composition)
    assert member_state(begun(live, None), renumbered(old, live, None), held=False) is MemberState.PENDING
    by_a_slow_clock = new_synthesis(old, live, (), Reason.SYNTHESIZER_MODIFIED, "uuid", before)
    new = replace(old, status=replace(old.status, current_synthesis=by_a_slow_clock))
    assert renumbered(new, live, None) is new


def test_time_without_a_fleet_does_not_use_up_a_deadline():
    model = Model([MemberState.PENDING] * 5, rollout="1", rollout_deadline="1m")
    model.run()
    model.counts_from += timedelta(hours=1)
    assert [model.run(3660), model.run(1)] == [("Progressing", 1), ("Halted", 1)]


@hypothesis_settings(max_examples=60)
@given(
    st.lists(
        st.sampled_from([MemberState.EXEMPT, MemberState.HELD, MemberState.PENDING]), min_size=1, max_size=20
    ),
    st.sampled_from([MemberState.PENDING, MemberState.FAILED, MemberState.UNCHECKED]),
)
def test_a_bad_version_harms_one_healthy_composition_whatever_the_others_are(outcomes, bad):
    outcomes = [bad if outcome is MemberState.PENDING else outcome for outcome in outcomes]
    model = Model(outcomes, rollout="1,50%")
    model.run()
    state, _ = model.run(3600)
    assert model.rollout.last_good.generation == 1
    assert (state == "Complete") == (set(outcomes) == {MemberState.EXEMPT})
    assert sum(outcomes[number] is bad for number in model.reached()) == (bad in outcomes)


def test_an_edit_right_after_the_annotation_leaves_the_version_in_use_as_the_good_one():
    for in_use, good in ((1, 1), (7, None)):
        stored = StoredRollout("app", "1", edited(begun(synthesizer(1), None), synthesizer(2)))
        roll = WaveCounter(stored, stored.rollout, HALVES[0] | HALVES[1])
        roll.count(Key("", "t", "c"), composition(0, in_use), MemberState.HEALTHY)
        moment = RolloutClock(now=START, counts_from=START)
        rollout = advanced(
            stored.rollout, settings_of(settings(rollout="1")), count_of(stored, [roll.report()]), moment
        )
        assert (rollout.good and rollout.good.generation, rollout.incumbent) == (good, None)


def test_to_move_from_another_synthesizer_is_no_way_around_the_waves():
    stored = StoredRollout("app", "1", begun(synthesizer(2), synthesizer(1)))
    live = replace(
        synthesizer(2), metadata=replace(synthesizer(2).metadata, annotations=settings(rollout="1"))
    )
    moved = composition(0, 2)
    moved = replace(moved, metadata=replace(moved.metadata, generation=1))
    targets = [
        target_revision(live, stored, each, None).target.spec.image for each in (composition(0, 2), moved)
    ]
    assert targets == ["2", "1"]


def test_a_wave_waits_if_its_clusters_went_away_on_the_change_and_passes_over_those_that_were():
    assert Model([MemberState.LOST] * 10, rollout="1").run(seconds=86400) == ("Waiting", 1)
    assert Model([MemberState.AWAY] * 10, rollout="1").run()[0] == "Waiting"
    assert Model([MemberState.HEALTHY] + [MemberState.AWAY] * 9, rollout="1,50%").run()[0] == "Complete"
