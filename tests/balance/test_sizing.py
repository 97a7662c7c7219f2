import pytest

from fleet.balance import Demand, shard_count


@pytest.mark.parametrize(
    ("present", "amount", "pieces", "expected"),
    [
        (0, 0, 0, 1),
        (0, 101, None, 2),
        (3, 360, None, 3),
        (3, 361, None, 4),
        (3, 180, None, 3),
        (3, 179, None, 2),
        (1, 1000, 2, 2),
        (5, 1000, 2, 5),
        (1, 10**6, None, 16),
        (20, 10**6, None, 16),
    ],
)
def test_the_count_changes_only_outside_the_band(present, amount, pieces, expected):
    assert shard_count(present, Demand(amount, 100, pieces=pieces), most=16) == expected


def test_any_demand_grows_the_fleet_and_only_all_shrink_it():
    assert shard_count(2, Demand(10, 100), Demand(2.0, 0.5), most=16) == 4
    assert shard_count(4, Demand(10, 100), Demand(1.4, 0.5), most=16) == 4
    assert shard_count(4, Demand(10, 100), Demand(0.9, 0.5), most=16) == 2


def test_an_amount_that_hovers_does_not_flap():
    for amount in range(1, 1500):
        for start in (1, 5, 16):
            counts = [start]
            for wobble in (0, 5, 0, 5, 0, 5):
                counts.append(shard_count(counts[-1], Demand(amount + wobble, 100), most=16))
            assert len(set(counts[3:])) == 1, (amount, counts)
