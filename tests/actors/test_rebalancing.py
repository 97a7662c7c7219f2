"""What the whole protocol does in one situation at a time, in virtual time."""

from itertools import pairwise

import numpy as np
import pytest

from actors.coordinator.loads import Loads
from actors.coordinator.member import EVERYTHING
from actors.coordinator.scaling import Scaling
from actors.leases import DRIVER_LEASE, RELEASED
from actors.messages import Capacity, Load
from fleet.engine.partitions import COUNT
from fleet.kube.errors import Unreachable
from support.simulation.server import SimLeases
from support.simulation.world import World


def settle(world, shards, seconds=60):
    """Wait until that many shards share all partitions, and none is on the move."""

    def settled():
        owned = [partitions for partitions in world.owned().values() if partitions]
        whole = sum(map(len, owned)) == len(EVERYTHING) and world.leader is not None
        return whole and len(owned) == len(world.living(shards=True)) == shards

    assert world.loop.run(seconds, until=settled)
    return world.owned()


def started(world, shards):
    world.start_driver()
    return settle(world, shards)


def shard(world, slot):
    return next(each for each in world.living(shards=True) if each.role.slot == slot)


def served_without(world, slot, partitions):
    others = [owned for other, owned in world.owned().items() if other != slot]
    return partitions <= frozenset().union(*others) and world.leader is not None


def test_an_even_fleet_never_moves():
    with World(shards=4, objects_per_shard=2000) as world:
        world.objects = np.random.default_rng(0).poisson(8, COUNT)
        before = started(world, 4)
        world.loop.run(200)
        assert (world.owned(), world.leader.state.moves) == (before, 0)


def test_a_hot_partition_gets_a_shard_more_to_itself():
    with World(shards=4) as world:
        started(world, 4)
        world.heat[77] = 0.9
        world.loop.run(120)
        sizes = {77 in owned: len(owned) for owned in sorted(world.owned().values(), key=len, reverse=True)}
        assert sizes[True] < sizes[False] / 10


def test_the_count_follows_the_load_up_at_once_and_down_after_a_while():
    with World(shards=None, objects_per_shard=COUNT, shrink_after=60) as world:
        world.objects[:] = 2
        started(world, 2)
        world.objects[:] = 5
        assert {len(owned) // 10 for owned in settle(world, 5, seconds=20).values()} <= {19, 20, 21}
        world.objects[:] = 2
        world.loop.run(55)
        assert len(world.owned()) == 5
        assert settle(world, 2).keys() == {0, 1}
        assert world.leader.state.crashes.total() == 0


def test_a_restart_begins_with_the_count_it_had():
    with World(shards=None, objects_per_shard=COUNT) as world:
        world.objects[:] = 3
        started(world, 3)
        world.loop.run(5)
        world.leader.process.kill()
        world.loop.run(1)
        started(world, 3)
        assert world.leader.state.moves == 0


def test_a_killed_shard_is_replaced_and_only_its_partitions_move_meanwhile():
    with World(shards=3) as world:
        before = started(world, 3)
        shard(world, 0).process.kill()
        assert world.loop.run(1, until=lambda: served_without(world, 0, before[0]))
        assert all(before[slot] < world.owned()[slot] for slot in (1, 2))
        assert {len(owned) // 10 for owned in settle(world, 3).values()} <= {33, 34}


def test_partitions_that_took_long_to_list_are_not_moved_on_at_once():
    with World(shards=3) as world:
        before = started(world, 3)
        world.listing = (4, 4)
        shard(world, 0).process.kill()
        assert world.loop.run(5, until=lambda: served_without(world, 0, before[0]))
        assert not world.loop.run(10, until=lambda: world.owned()[0])
        settle(world, 3)


@pytest.mark.parametrize("phase", np.arange(0, 2, 0.4))
def test_a_frozen_shard_loses_its_partitions_when_its_lease_runs_out(phase):
    with World(shards=3) as world:
        before, frozen = started(world, 3), shard(world, 0)
        world.listing = (0, 0)
        world.loop.run(phase)
        frozen.process.frozen = True
        assert not world.loop.run(12, until=lambda: served_without(world, 0, before[0]))
        assert world.loop.run(4.2, until=lambda: served_without(world, 0, before[0]))
        assert world.loop.run(3, until=lambda: frozen.process.dead)


def test_a_shard_that_finds_no_room_is_reported_and_not_waited_for(caplog):
    with World(shards=2) as world:
        world.start_driver()
        world.loop.run(0.15)
        shard(world, 0).process.frozen = True
        world.loop.run(70)
        assert world.owned() == {1: EVERYTHING}
        (warning,) = [message for message in caplog.messages if "has not started" in message]
        assert warning.startswith("shard-0")


def test_a_crash_looping_shard_backs_off_while_the_others_carry_its_partitions():
    def crash():
        for each in world.living(shards=True):
            if each.role.slot == 0 and each.work:
                each.process.kill()

    with World(shards=2) as world:
        started(world, 2)
        world.loop.run(150, until=crash)
        births = [when for when, role in world.spawned if role.slot == 0]
        gaps = [later - earlier for earlier, later in pairwise(births)]
        assert len(births) <= 10 and gaps[-1] > 30
        assert world.owned()[1] == EVERYTHING


@pytest.mark.parametrize("fault", ["killed", "frozen"])
def test_a_new_coordinator_moves_nothing(fault):
    with World(shards=3) as world:
        before, (old,) = started(world, 3), world.living(shards=False)
        old.process.kill() if fault == "killed" else setattr(old.process, "frozen", True)
        world.loop.run(25)
        assert old.process.dead
        assert (settle(world, 3), world.leader.state.moves) == (before, 0)


def test_a_long_outage_moves_nothing_and_deposes_nobody():
    with World(shards=3) as world:
        before, leader = started(world, 3), world.leader
        world.start_driver()
        world.server.down = True
        shards = world.living(shards=True)
        assert world.loop.run(10, until=lambda: not any(each.work.could_write() for each in shards))
        world.loop.run(50)
        world.server.down = False
        for root in world.server.roots:
            world.disturb(root)
        assert world.loop.run(40, until=world.converged)
        assert (world.owned(), world.leader, len(world.spawned)) == (before, leader, 4)


def test_a_server_that_only_answers_reads_costs_the_shards_but_needs_no_operator(monkeypatch):
    def refuse(*arguments, **options):
        raise Unreachable("the database is full")

    with World(shards=3) as world:
        started(world, 3)
        shards, leader = world.living(shards=True), world.leader
        with monkeypatch.context() as patch:
            patch.setattr(world.server, "store", refuse)
            patch.setattr(SimLeases, "delete", lambda self, lease: self.update(lease))
            world.loop.run(60)
        assert all(each.process.dead for each in shards)
        settle(world, 3)
        assert world.leader is leader


@pytest.mark.parametrize(("machines", "soonest", "latest"), [(1, 0, 6), (1000, 26, 40)])
def test_a_successor_waits_out_the_leases_unless_it_can_prove_that_the_holders_exited(
    machines, soonest, latest
):
    with World(shards=2) as world:
        world.machines = machines
        started(world, 2)
        world.leader.process.kill()
        world.start_driver()
        assert not world.loop.run(soonest, until=lambda: world.leader)
        assert world.loop.run(latest - soonest, until=lambda: world.leader)


def test_a_driver_that_was_frozen_is_replaced_and_becomes_a_standby():
    with World(shards=2) as world:
        started(world, 2)
        first, second = world.leader, world.start_driver()
        first.process.frozen = True
        assert world.loop.run(25, until=second.state.ready.is_set)
        first.process.thaw()
        world.loop.run(3)
        assert world.leader is second and first.leadership.supervisor is None
        second.process.later(0, second.stop)
        assert world.loop.run(8, until=lambda: world.leader is first)


def test_a_clean_stop_hands_back_every_lease():
    with World(shards=2) as world:
        started(world, 2)
        driver = world.leader
        driver.process.later(0, driver.stop)
        assert world.loop.run(3, until=lambda: driver.process.dead)
        assert {name: lease.holder for name, lease in world.server.leases.items()} == {DRIVER_LEASE: RELEASED}


def test_leases_deleted_by_hand_break_no_promise():
    with World(shards=2) as world:
        started(world, 2)
        doomed = shard(world, 0)
        del (
            world.server.leases[f"fleet-{doomed.role.name}"],
            world.server.recorded[f"fleet-{doomed.role.name}"],
        )
        assert world.loop.run(3, until=lambda: doomed.process.dead)
        settle(world, 2)
        del world.server.leases[DRIVER_LEASE]
        world.loop.run(3)
        assert len(settle(world, 2)) == 2


@pytest.mark.parametrize(("limit", "wait", "messages"), [(3, 0.02, 7), (10, 0.05, 6), (100, 0.4, 0.5)])
def test_a_small_limit_is_reused_at_once_and_a_large_one_in_batches(limit, wait, messages):
    with World(shards=4, limit=limit, interval=0, roots=400) as world:
        world.durations = [0.2]
        started(world, 4)
        before, began = world.messages, world.loop.time()
        for root in world.server.roots:
            world.disturb(root)
        assert world.loop.run(60, until=world.converged)
        turn = (world.server.dispatches[-1][0] - began) / (400 / limit)
        assert turn < 0.2 + 0.05 + wait  # The work, its two writes, and the wait for a permit.
        assert world.messages - before < 400 * messages


def test_clusters_weigh_on_their_partitions_and_call_for_shards():
    loads, scaling, everything = Loads(5000, 250), Scaling(1, 64, 300), list(range(COUNT))
    clusters = [int(partition < 1000) for partition in everything]
    loads.record(Load(everything, [1] * COUNT, [0.0] * COUNT, 1.0, clusters))
    scaling.review(loads, Capacity(64, 64), 0)
    assert scaling.count == 4
    assert loads.weights()[0] - loads.weights()[1000] == pytest.approx(1 / 250)
