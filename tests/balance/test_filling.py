import heapq

import numpy as np
import pytest

from fleet.balance.filling import fill


@pytest.mark.parametrize("shards", [1, 7, 64, 500])
@pytest.mark.parametrize("tail", [0.8, 1.5, 4])
@pytest.mark.parametrize("head_start", [1, 10_000])
def test_rounds_answer_as_a_heap_does(shards, tail, head_start):
    random = np.random.default_rng(shards)
    units = np.sort((random.pareto(tail, 10_000) * 20).astype(np.int64))[::-1]
    loads = random.integers(head_start, size=shards)
    heap = sorted((load, shard) for shard, load in enumerate(loads.tolist()))
    expected = [heapq.heapreplace(heap, (heap[0][0] + weight, heap[0][1]))[1] for weight in units.tolist()]
    assert fill(units, loads).tolist() == expected
