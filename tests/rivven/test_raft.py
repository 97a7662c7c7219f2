import pytest
from hypothesis import given
from hypothesis import strategies as st

from fleet.rivven.raft import Step, View, leader, next_step, replicas_needed

NEW = View()


def led(by, voters=3):
    return View(frozenset(range(voters)), by)


def views(*each):
    return {ordinal: view for ordinal, view in enumerate(each) if view}


@pytest.mark.parametrize(
    ("said", "expected"),
    [
        (views(led(1), led(1), led(1)), 1),
        (views(None, led(1), led(1)), 1),
        (views(led(0), led(2), led(2)), 2),  # The old leader is cut off.
        (views(led(0), None, None), None),
        (views(None, led(0), led(0)), None),  # They have not missed it yet.
        (views(led(0, 2), led(None, 2), led(0, 2)), None),  # The third is no voter.
        (views(NEW, NEW, NEW), None),
    ],
)
def test_a_leader_needs_most_of_its_voters(said, expected):
    assert leader(said) == expected


@pytest.mark.parametrize(
    ("desired", "said", "step", "replicas"),
    [
        (3, views(), None, 3),
        (3, views(NEW, NEW, NEW), Step(0, bootstrap=True), 3),
        (3, views(NEW, NEW, None), None, 3),
        (3, views(NEW, led(None), led(None)), None, 3),  # The first has lost its volume.
        (3, views(led(1), led(1), led(1)), None, 3),
        (4, views(led(1), led(1), led(1)), None, 4),
        (4, views(led(1), led(1), led(1), NEW), Step(1, learners=frozenset({3})), 4),
        (2, views(*[led(4, 5)] * 5), Step(4), 5),
        (2, views(led(0, 2), led(0, 2), led(4, 5)), None, 2),
        (2, views(led(None, 2), led(None, 2), led(None, 5)), None, 2),
        (2, views(led(None, 5), led(None, 5)), None, 5),  # They need the others back.
    ],
)
def test_the_voters_follow_the_spec(desired, said, step, replicas):
    assert (next_step(desired, said), replicas_needed(desired, said)) == (step, replicas)


@pytest.mark.parametrize(
    ("said", "started", "replicas"),
    [
        (views(), 5, 5),
        (views(None, None, led(None, 5)), 5, 5),
        (views(), 0, 2),
        (views(led(0, 2), led(0, 2)), 5, 2),
        (views(NEW, NEW), 5, 2),
    ],
)
def test_brokers_that_are_out_of_reach_keep_their_pods(said, started, replicas):
    assert replicas_needed(2, said, started) == replicas


ORDINALS = st.integers(0, 4)


@given(st.integers(2, 5), st.dictionaries(ORDINALS, st.builds(View, st.frozensets(ORDINALS), ORDINALS)))
def test_no_log_is_bootstrapped_over_and_no_voter_loses_its_pod(desired, said):
    step = next_step(desired, said)
    if step and step.bootstrap:
        assert all(not said[ordinal].voters for ordinal in {*said, *range(desired)})
    if (leading := leader(said)) is not None:
        assert max(said[leading].voters) < replicas_needed(desired, said) >= desired
