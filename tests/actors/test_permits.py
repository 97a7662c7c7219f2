from collections import Counter
from random import Random

import pytest

from actors.coordinator.permits import Permits
from fleet.engine.desk import Desk
from fleet.engine.partitions import Key


class Rig:
    """The coordinator's side of one limit, and the desks of some shards."""

    def __init__(self, size, shards=1):
        self.permits = Permits(size)
        self.limits = []
        self.holding = []
        for shard in range(shards):
            desk = Desk()
            desk.on_grant = lambda key, shard=shard: self.holding.append((shard, key))
            self.limits.append(desk.limit("work"))

    def want(self, shard, tenant, count=1):
        for index in range(count):
            self.limits[shard].acquire(Key("Root", tenant, f"{shard}-{index}"))

    def finish(self, index=0):
        shard, key = self.holding.pop(index)
        self.limits[shard].release(key)
        return key.tenant

    def report(self, shard):
        self.permits.report(str(shard), self.limits[shard].usage())
        self.permits.grant(0)

    def deliver(self, shard):
        if grants := self.permits.grants(str(shard)):
            self.limits[shard].grant(grants)

    def settle(self, shards=None):
        for _ in range(5):
            for shard in shards or range(len(self.limits)):
                self.report(shard)
                self.deliver(shard)
        return Counter(key.tenant for _, key in self.holding)


@pytest.mark.parametrize("shards", [1, 3])
def test_a_tenant_that_holds_a_permit_never_gets_the_last(shards):
    rig = Rig(3, shards)
    for shard in range(shards):
        rig.want(shard, "hog", 10)
    assert rig.settle() == {"hog": 2}
    rig.want(0, "modest")
    assert rig.settle() == {"hog": 2, "modest": 1}


def test_a_limit_of_one_passes_between_the_shards_of_one_tenant_without_another_report():
    rig = Rig(1, shards=2)
    rig.want(0, "spread")
    rig.want(1, "spread")
    assert rig.settle() == {"spread": 1}
    rig.finish()
    rig.report(0)
    assert rig.permits.grants("1").tenants == ("spread",)


def test_a_tenant_passed_over_on_one_shard_is_served_when_it_lets_go_on_another():
    rig = Rig(2, shards=2)
    rig.want(0, "spread")
    rig.want(1, "spread")
    rig.settle()
    rig.want(0, "other")
    rig.finish()
    rig.report(0)
    assert rig.permits.grants("1").tenants == ("spread",)


def test_permits_go_round_the_shards_and_their_tenants():
    rig = Rig(1, shards=2)
    rig.want(0, "a", 100)
    rig.want(0, "b", 100)
    rig.want(1, "c", 100)
    served = Counter()
    rig.settle()
    rig.finish()  # It was granted before the second shard had spoken.
    for _ in range(40):
        rig.settle()
        served[rig.finish()] += 1
    assert served == {"a": 10, "b": 10, "c": 20}


def test_a_frozen_shard_cannot_swallow_the_limit():
    rig = Rig(12, shards=4)
    rig.settle()
    for tenant in range(50):
        rig.want(0, f"frozen-{tenant}")
        rig.want(1, f"awake-{tenant}")
    rig.report(0)
    assert rig.settle([1]).total() == 9
    assert rig.permits.forget("0") == 3
    assert rig.settle([1]).total() == 12


def test_reserved_permits_are_not_granted():
    rig = Rig(3)
    for tenant in "abc":
        rig.want(0, tenant)
    rig.permits.report("0", rig.limits[0].usage())
    assert rig.permits.grant(float("inf")) == []
    assert rig.permits.grant(2) == ["0"]


@pytest.mark.parametrize("seed", range(30))
def test_the_limit_holds_in_any_interleaving_and_all_work_gets_done(seed):
    random = Random(seed)
    size = random.choice([1, 2, 3, 10])
    rig = Rig(size, shards=3)
    for _ in range(400):
        shard = random.randrange(3)
        match random.randrange(4):
            case 0:
                rig.want(shard, random.choice("abcd"), random.randrange(4))
            case 1:
                rig.report(shard)
            case 2:
                rig.deliver(shard)
            case 3 if rig.holding:
                rig.finish(random.randrange(len(rig.holding)))
        assert len(rig.holding) <= rig.permits.used <= size
        assert max(Counter(key.tenant for _, key in rig.holding).values(), default=0) <= max(size - 1, 1)
    while rig.settle():
        rig.finish()
    assert (rig.permits.used, rig.permits.waiting) == (0, 0)
