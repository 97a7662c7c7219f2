import numpy as np
import pytest

from fleet.balance import load_scores, place, smooth

NONE = np.zeros(1024)


def scores(objects=NONE, busy=NONE):
    return load_scores(objects, busy, objects_per_shard=10_000, busy_per_shard=0.6)


def test_empty_partitions_spread_evenly():
    assert np.bincount(place(scores(), 4).assignment).tolist() == [256] * 4


def test_the_noise_of_a_nearly_idle_fleet_moves_nothing():
    random = np.random.default_rng(0)
    present = place(scores(), 4).assignment
    for _ in range(50):
        busy = np.where(random.random(1024) < 0.01, random.random(1024) * 0.003, 0)
        assert not place(scores(random.poisson(0.2, 1024), busy), 4, present).moves.size


def test_a_hot_partition_gets_a_shard_to_itself():
    objects, busy = np.full(1024, 5), NONE.copy()
    present = place(scores(objects), 4).assignment
    busy[7] = 0.9
    homes = place(scores(objects, busy), 4, present).assignment
    assert np.flatnonzero(homes == present[7]).tolist() == [7]


def test_smoothing_halves_in_a_half_life_however_often_it_is_called():
    busy = np.array([1.0, 0.0])
    assert smooth(busy, [0, 30], 30, half_life=30) == pytest.approx([0.5, 0.5])
    for _ in range(15):
        busy = smooth(busy, [0, 2], 2, half_life=30)
    assert busy == pytest.approx([0.5, 0.5])


def test_a_reset_counter_or_a_stopped_clock_does_no_harm():
    assert smooth([1.0], [-500], 30, half_life=30) == pytest.approx([0.5])
    assert smooth([1.0], [5], 0, half_life=30) == pytest.approx([1.0])
