"""The promises while targets come and go. `target_storm.py` says how to replay a seed that fails."""

import gc
import logging
import os
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import pytest

from fleet.compositions.clusters import controller
from fleet.compositions.clusters.target import Target
from fleet.compositions.clusters.targets import Access, Reach, Targets
from fleet.engine.workqueue import WorkQueue
from support.simulation.server import BrokenPromise
from support.simulation.target_storm import weather
from support.simulation.work import answering, nothing

SEEDS = range(int(os.environ.get("SIMULATION_SEEDS", "3")))
TARGETS = int(os.environ.get("SIMULATION_TARGETS", "40"))


def prepare():
    logging.disable(logging.WARNING)
    gc.set_threshold(100_000)  # Or a quarter of the time goes into collecting.


@pytest.fixture(scope="module")
def apart():
    """Calls a function in a process with fixed hashes, since a seed's course depends on the order of sets."""
    with ProcessPoolExecutor(1, get_context("spawn"), prepare) as pool:
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("PYTHONHASHSEED", "0")
            pool.submit(nothing).result()
        yield lambda *call: pool.submit(*call).result()


@pytest.mark.parametrize("seed", SEEDS)
def test_the_promises_hold(apart, seed):
    assert apart(weather, seed, TARGETS)


def test_a_seed_replays(apart):
    assert apart(weather, 6, 12) == apart(weather, 6, 12)


def away_until_reached(self, key, composition, reach=Targets.reach):
    access = reach(self, key, composition)
    return Access(Reach.AWAY, "not yet reached") if access.reach is Reach.UNDECIDED else access


def review_without_letting_go(self, name, review=Targets._review):
    if self.stored.get("", name):
        review(self, name)


def count_no_cluster(self, *change, changed=Targets._stored_changed):
    changed(self, *change)
    self._engine.clusters[:] = [0] * len(self._engine.clusters)


async def is_gone_if_away(self, name):
    return name not in self.connected or self.connected[name].trouble is not None


SABOTAGE = {
    "the recorded uid": ("rebuilt", 40, Target, "accepts", lambda self, identity: True),
    "proving that a cluster is gone": ("forgotten: the resource", 40, Targets, "is_gone", is_gone_if_away),
    "keeping a cluster in use": ("forgotten: .* was in use", 40, controller, "users_of", answering(0)),
    "giving workers back": ("stalled", 100, WorkQueue, "step_aside", nothing),
    "waiting for a first answer": ("at rest", 12, Targets, "reach", away_until_reached),
    "waking what waits": ("converge", 12, Target, "changed", lambda self: self._shared.changed(self.name)),
    "disconnecting": ("not let go of", 20, Targets, "_review", review_without_letting_go),
    "weighing clusters": ("shards .* clusters", 20, Targets, "_stored_changed", count_no_cluster),
}


def weather_without(mechanism):
    _, targets, *patch = SABOTAGE[mechanism]
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(*patch)
        for seed in range(100):
            weather(seed, targets)


@pytest.mark.parametrize("mechanism", SABOTAGE)
def test_a_promise_breaks_without(apart, mechanism):
    with pytest.raises(BrokenPromise, match=SABOTAGE[mechanism][0]):
        apart(weather_without, mechanism)
