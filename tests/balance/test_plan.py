import random
from collections import Counter

import numpy as np
import pytest

from fleet.balance import UNASSIGNED, Levelling, place, shard_loads

both_rules = pytest.mark.parametrize("rule", Levelling)


def fleets(count=400):
    """Small fleets that are full of ties, gaps, pins and shards that are going away."""
    for seed in range(count):
        dice = random.Random(seed)
        items = range(dice.randrange(30))
        sizes = dice.choice([(0, 1, 2, 3), (1, 1, 1, 5, 40), range(100)])
        homes = dice.choice([range(-1, 7), (-1,), (0,), (0, 0, 0, 1, 2)])
        yield {
            "names": [f"tenant-{number}" for number in dice.sample(range(200), len(items))],
            "weights": [dice.choice(sizes) for _ in items],
            "present": [dice.choice(homes) for _ in items],
            "pins": [dice.randrange(8) if dice.random() < 0.1 else UNASSIGNED for _ in items],
            "anchored": [dice.random() < 0.1 for _ in items],
            "cooling": [dice.random() < 0.2 for _ in items],
            "shards": dice.choice([range(dice.randint(1, 6)), dice.sample(range(7), dice.randint(1, 5))]),
            "threshold": dice.choice([0, 0.01, 0.25, 0.25, 1]),
        }


def flux_rules(names, weights, present, pins, anchored, cooling, shards, threshold):
    """The rules for Flux tenants, written the slow and obvious way."""
    everyone = range(len(names))
    pinned = {i for i in everyone if pins[i] in shards and not anchored[i]}
    homes = {i: present[i] for i in everyone if present[i] in shards or (anchored[i] and present[i] >= 0)}
    homes |= {i: pins[i] for i in pinned}

    def load(shard):
        return sum(weights[i] for i in homes if homes[i] == shard)

    for i in sorted(set(everyone) - set(homes), key=lambda i: (-weights[i], names[i])):
        homes[i] = min(sorted(shards), key=load)
    free = [i for i in everyone if weights[i] and not (i in pinned or anchored[i] or cooling[i])]
    total = sum(map(load, shards))
    while threshold and total:
        heaviest, lightest = max(sorted(shards), key=load), min(sorted(shards), key=load)
        gap = load(heaviest) - load(lightest)
        options = [(abs(gap - 2 * weights[i]), weights[i], names[i], i) for i in free if homes[i] == heaviest]
        if gap * len(shards) / total <= threshold or not options or min(options)[0] >= gap:
            break
        homes[min(options)[-1]] = lightest
    return [homes[i] for i in everyone]


def test_widest_gap_follows_the_flux_rules():
    for fleet in fleets(1500):
        assert place(**fleet, levelling=Levelling.WIDEST_GAP).assignment.tolist() == flux_rules(**fleet), (
            fleet
        )


@both_rules
def test_the_order_of_the_input_does_not_matter(rule):
    for fleet in fleets():
        fleet["weights"] = [weight / 7 for weight in fleet["weights"]]
        order = random.Random(0).sample(range(len(fleet["names"])), len(fleet["names"]))
        columns = ("names", "weights", "present", "pins", "anchored", "cooling")
        shuffled = fleet | {column: [fleet[column][i] for i in order] for column in columns}
        expected = place(**fleet, levelling=rule).assignment[order]
        assert place(**shuffled, levelling=rule).assignment.tolist() == expected.tolist(), fleet


@both_rules
@pytest.mark.parametrize("scale", [0.1, 1e-300, 1e300])
def test_the_unit_of_weight_does_not_matter(rule, scale):
    for fleet in fleets(100):
        scaled = fleet | {"weights": np.multiply(fleet["weights"], scale)}
        expected = place(**fleet, levelling=rule).assignment.tolist()
        assert place(**scaled, levelling=rule).assignment.tolist() == expected, fleet


@both_rules
@pytest.mark.parametrize("closed", [(), (1,)])
def test_a_second_run_moves_nobody(rule, closed):
    for fleet in fleets():
        fleet |= {"levelling": rule, "closed": closed, "weights": np.divide(fleet["weights"], 7)}
        assert not place(**fleet | {"present": place(**fleet).assignment}).moves.size, fleet


@both_rules
def test_levelling_never_widens_the_spread_or_moves_what_must_stay(rule):
    for fleet in fleets():
        fleet["present"] = place(**fleet | {"threshold": 0}).assignment
        plan = place(**fleet, levelling=rule)
        before, after = (
            shard_loads(fleet["weights"], homes, 8)[list(fleet["shards"])]
            for homes in (fleet["present"], plan.assignment)
        )
        assert before.min() <= after.min() <= after.max() <= before.max(), fleet
        for i in plan.moves:
            assert fleet["weights"][i] and fleet["pins"][i] not in fleet["shards"], fleet
            assert not fleet["anchored"][i] and not fleet["cooling"][i], fleet


@pytest.mark.parametrize("cap", [0, 1, 3])
def test_capped_runs_keep_to_the_cap_house_everyone_and_settle(cap):
    for fleet in fleets(150):
        for _ in range(40 if cap else 2):
            plan = place(**fleet, max_moves=cap)
            assert sum(fleet["present"][i] != UNASSIGNED for i in plan.moves) <= cap, fleet
            assert UNASSIGNED not in plan.assignment, fleet
            fleet["present"] = plan.assignment
            if not plan.moves.size:
                break
        assert not place(**fleet, max_moves=None if cap else 0).moves.size, fleet


def test_a_closed_shard_keeps_its_items_and_gets_none():
    for fleet in fleets():
        fleet |= {"shards": range(3), "pins": np.where(np.array(fleet["present"]) == 1, -1, fleet["pins"])}
        plan = place(**fleet, closed=[1])
        assert (plan.assignment == 1).tolist() == [shard == 1 for shard in fleet["present"]], fleet


def test_without_an_open_shard_nothing_changes():
    plan = place([1, 2, 3], [4], [4, 9, UNASSIGNED], closed=[4])
    assert plan.assignment.tolist() == [4, 9, UNASSIGNED]
    assert not plan.moves.size


def test_shard_indexes_may_be_huge():
    assert place([2, 1], [7, 10**15], 10**16).assignment.tolist() == [7, 10**15]


def test_one_huge_item_leaves_no_shard_idle():
    homes = place([1000] + [1] * 90, 4, [0] * 31 + [1] * 60).assignment
    counts = Counter(homes.tolist())
    assert counts[homes[0]] == 1
    assert all(26 <= count <= 35 for shard, count in counts.items() if shard != homes[0])
    assert len(counts) == 4


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("threshold", [0.02, 0.25])
def test_resizing_moves_little(seed, threshold):
    weights = np.random.default_rng(seed).pareto(1.5, 20_000) + 1
    weights = np.minimum(weights, weights.sum() / 15)
    ten = place(weights, 10).assignment
    nine = place(weights, 9, ten, threshold=threshold)
    assert set(ten[nine.moves]) == {9}
    grown = place(weights, 10, nine.assignment, threshold=threshold)
    loads = shard_loads(weights, grown.assignment, 10)
    assert np.ptp(loads) <= threshold * loads.mean()
    assert weights[grown.moves].sum() <= 1.1 * loads.mean() * (1 - 0.9 * threshold)


@pytest.mark.parametrize("weights", [[-1], [float("nan")], [float("inf")], [[1]]])
def test_bad_weights_are_refused(weights):
    with pytest.raises(ValueError, match="weights"):
        place(weights, 2)
