import pytest

from actors.messages import Capacity
from actors.runtimes.capacity import local_capacity

V2 = ("cpu.max", "memory.max")
V1 = ("cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us", "memory/memory.limit_in_bytes")


@pytest.mark.parametrize(
    ("names", "limited", "unlimited"),
    [
        (V2, ("50000 100000", 600 << 20), ("max 100000", "max")),
        (V1, (50000, 100000, 600 << 20), (-1, 100000, 2**63)),
    ],
    ids=["v2", "v1"],
)
def test_a_containers_limits_bound_the_shards(tmp_path, names, limited, unlimited):
    def capacity(values):
        for name, value in zip(names, values, strict=True):
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / name).write_text(f"{value}\n")
        return local_capacity(tmp_path)

    machine = local_capacity(tmp_path)
    assert (capacity(limited), capacity(unlimited)) == (Capacity(cores=1, shards=2), machine)
