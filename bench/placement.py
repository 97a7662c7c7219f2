"""`fleet.balance` on a very large fleet, beside a plain-Python heap and consistent hashing."""

import heapq
import time
from collections.abc import Callable
from functools import partial
from typing import Final, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from bench.suite import Size, Suite, SuiteRun
from fleet.balance import place, shard_loads

_Weights = NDArray[np.float64]
_Answer = TypeVar("_Answer")

_THRESHOLD: Final = 0.25
_RING_POINTS: Final = 256


def measure(run: SuiteRun, *, tenants: int, shards: int) -> None:
    random = np.random.default_rng(0)
    heavy = random.pareto(1.5, tenants) + 1
    # A giant sets the bound by itself and so hides a poor spread. Cut to half a shard's share, none does.
    capped = np.minimum(heavy, heavy.sum() / shards / 2)
    _first_placement(run, "heavy", heavy, shards)
    _first_placement(run, "capped", capped, shards)
    _rebalance(run, heavy, shards, random)
    _resize(run, np.minimum(heavy, heavy.sum() / 20))


def _first_placement(run: SuiteRun, id: str, weights: _Weights, shards: int) -> None:
    fleet, as_list = f"{id} tail", weights.tolist()
    ours, heaps = [], []
    for _ in run.rounds(f"placing, {fleet}"):
        plan, seconds = _timed(partial(place, weights, shards, threshold=_THRESHOLD))
        ours.append(seconds)
        by_heap, seconds = _timed(partial(_heap, as_list, shards))
        heaps.append(seconds)
        _check_placed(run, plan.assignment, shards)
    by_ring, ring_seconds = _timed(partial(_ring, len(weights), shards))
    bound = max(weights.sum() / shards, weights.max())

    def fullest(assignment: ArrayLike) -> float:
        return float(shard_loads(weights, assignment, shards).max() / bound)

    run.check(fullest(plan.assignment) <= fullest(by_heap) * 1.001, "the plan is as even as the heap's")
    run.record(f"{id}.time", f"{fleet}: time", ours, "s", at_most=0.1)
    run.record(f"{id}.heap_time", f"{fleet}: time, heap", heaps, "s")
    run.record(f"{id}.hash_time", f"{fleet}: time, hashing", [ring_seconds], "s")
    run.record(f"{id}.speedup", f"{fleet}: speed-up", np.divide(heaps, ours).tolist(), "x heap", at_least=2.5)
    run.record(f"{id}.fullest", f"{fleet}: fullest", [fullest(plan.assignment)], "x bound", at_most=1.02)
    run.record(f"{id}.heap_fullest", f"{fleet}: fullest, heap", [fullest(by_heap)], "x bound")
    run.record(f"{id}.hash_fullest", f"{fleet}: fullest, hashing", [fullest(by_ring)], "x bound")


def _rebalance(run: SuiteRun, weights: _Weights, shards: int, random: np.random.Generator) -> None:
    present = place(weights, shards).assignment
    # Each tenant drifts, and so does each shard as a whole: among a thousand tenants, the first evens out.
    drifted = weights * random.lognormal(0, 0.3, len(weights)) * random.lognormal(0, 0.25, shards)[present]
    times = []
    for _ in run.rounds("rebalancing"):
        plan, seconds = _timed(partial(place, drifted, shards, present, threshold=_THRESHOLD))
        times.append(seconds)
        _check_placed(run, plan.assignment, shards)
    before, after = (shard_loads(drifted, each, shards) for each in (present, plan.assignment))
    # A shard with a single tenant has nothing to give.
    shared = after[np.bincount(plan.assignment, minlength=shards) != 1]
    again = place(drifted, shards, plan.assignment, threshold=_THRESHOLD)
    run.check(np.ptp(after) <= np.ptp(before), "the spread does not widen")
    run.check(not len(again.moves), "a second run moves nobody")
    run.record("rebalance.time", "rebalance: time", times, "s", at_most=1)
    run.record("rebalance.moves", "rebalance: moved", [len(plan.moves)], "tenants")
    if shared.any():
        run.record("rebalance.spread", "rebalance: spread", [np.ptp(shared) / shared.mean()], "x mean")


def _resize(run: SuiteRun, weights: _Weights) -> None:
    run.progress("resizing")
    ten = place(weights, 10).assignment
    shrunk = place(weights, 9, ten, threshold=_THRESHOLD)
    _check_placed(run, shrunk.assignment, 9)
    run.record(
        "shrink.moves", "10 to 9: others moved", [(ten[shrunk.moves] != 9).sum()], "tenants", at_most=0
    )

    grown = place(weights, 10, shrunk.assignment, threshold=_THRESHOLD)
    _check_placed(run, grown.assignment, 10)
    loads = shard_loads(weights, grown.assignment, 10)
    run.check(np.ptp(loads) <= _THRESHOLD * 1.001 * loads.mean(), "the tenth shard gets its share")
    # If the new shard gets x, the heaviest of the others keeps at least (total - x) / 9.
    least = loads.mean() * (1 - 0.9 * _THRESHOLD)
    rehashed = _ring(len(weights), 9) != _ring(len(weights), 10)
    run.record(
        "grow.weight", "9 to 10: weight moved", [weights[grown.moves].sum() / least], "x least", at_most=1.1
    )
    run.record(
        "grow.hash_weight", "9 to 10: weight moved, hashing", [weights[rehashed].sum() / least], "x least"
    )


def _check_placed(run: SuiteRun, assignment: NDArray[np.int64], shards: int) -> None:
    run.check(assignment.min() >= 0 and assignment.max() < shards, "every tenant is on a shard that exists")


def _timed(work: Callable[[], _Answer]) -> tuple[_Answer, float]:
    """All the work is on one thread, so its CPU time is what it takes on an idle machine."""
    start = time.thread_time()
    return work(), time.thread_time() - start


def _heap(weights: list[float], shards: int) -> list[int]:
    loads = [(0.0, shard) for shard in range(shards)]
    assignment = [0] * len(weights)
    for tenant in sorted(range(len(weights)), key=weights.__getitem__, reverse=True):
        load, shard = loads[0]
        assignment[tenant] = shard
        heapq.heapreplace(loads, (load + weights[tenant], shard))
    return assignment


def _ring(tenants: int, shards: int) -> NDArray[np.int64]:
    points = _hash(np.arange(shards * _RING_POINTS, dtype=np.uint64) | np.uint64(1 << 63))
    order = np.argsort(points)
    successors = np.searchsorted(points[order], _hash(np.arange(tenants, dtype=np.uint64)))
    return order[successors % len(points)] // _RING_POINTS


def _hash(values: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """The finalizer of SplitMix64."""
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
        values = (values ^ (values >> np.uint64(shift))) * np.uint64(factor)
    return values


SUITE: Final = Suite(
    "Place, rebalance and resize a very large fleet, beside a heap and consistent hashing.",
    measure,
    sizes={
        "tenants": Size("Tenants to place.", 1_000_000, quick=20_000, least=1000, most=20_000_000),
        "shards": Size("Shards to place them on.", 1024, quick=64, most=65_536),
    },
    repeats=5,
)
