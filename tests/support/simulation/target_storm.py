"""One seeded run with targets, which come and go while the storm hits the shards. Then, in turn:

1. The fleet converges, although some targets never come back, and is sized and balanced by its clusters.
2. Many targets freeze with requests out, and that delays no repair on another.
3. A shard is killed, and nothing is written.

Replay one with its log:
`PYTHONHASHSEED=0 PYTHONPATH=tests python -m support.simulation.target_storm SEED TARGETS`.
"""

import base64
import json
import math
import random
import sys
from datetime import UTC, datetime
from functools import partial
from itertools import count

from fleet.compositions.clusters.api import IN_USE, REBUILT, TARGET_CLUSTER, home_of
from fleet.compositions.status.phase import is_away
from fleet.engine.settings import DEFAULTS
from fleet.kube.kinds import SECRET
from support.simulation.hub import Hub
from support.simulation.server import BrokenPromise
from support.simulation.storm import (
    CALM_SECONDS,
    STORM_SECONDS,
    Storm,
    is_whole,
    log_in_virtual_time,
    naming,
    settings_of,
)
from support.simulation.target import SimTarget, State
from support.simulation.target_work import TargetWork
from support.simulation.world import World

_SINCE = "2020-01-01T00:00:00Z"
_READY = {"type": "Ready", "status": "True", "reason": "Ready", "lastTransitionTime": _SINCE}
_SERVED = {"uid": "first", "version": "v1", "conditions": [_READY]}


class TargetWorld(World):
    work = TargetWork

    def __init__(self, seed, targets, **settings):
        super().__init__(seed, clusters_per_shard=math.ceil(targets / 3), **settings)
        random.seed(seed)  # For the jitter of reconnects.
        self.hub = Hub(self)
        # To deal the partitions out in turn would give all of these to one of two shards, or of three.
        names = (name for number in count() if home_of(name := f"c{number}") % 6 == 0)
        # Most are of one tenant, as the members of a set are.
        tenants = (f"tenant-{max(index % 8 - 5, 0)}" for index in range(targets))
        self.targets = {name: SimTarget(name, tenant) for tenant, name in zip(tenants, names, strict=False)}
        self.server.roots += [target.root for target in self.targets.values()]

    def register(self, target, **fields):
        self.store_secret(target)
        meta = {"name": target.name, "uid": target.name, "finalizers": [IN_USE] if fields else []}
        spec = {"secret": {"name": target.name}, "tenants": {}}
        self.hub.store(TARGET_CLUSTER, {"metadata": meta, "spec": spec, **fields})

    def store_secret(self, target):
        data = {"server": f"https://{target.name}", "config": json.dumps({"bearerToken": target.token})}
        encoded = {key: base64.b64encode(text.encode()).decode() for key, text in data.items()}
        meta = {"namespace": self.settings.namespace, "name": target.name}
        self.hub.store(SECRET, {"metadata": meta, "data": encoded})

    def reason_of(self, target):
        stored = self.hub.objects[TARGET_CLUSTER].get(target.name)
        return stored and (stored.get("status", {}).get("conditions") or [{"reason": "new"}])[0]["reason"]


class TargetStorm(Storm):
    def __init__(self, world):
        super().__init__(world)
        self.roots = [root for root in self.roots if root.key.name not in world.targets]
        world.hub.on_change = self._stored

    def blow(self):
        """Half of the targets have a fault. A tenth get a change, and a tenth drift, at any time."""
        super().blow()
        faults = [self.die, self.hang, self.slow_down, self.revoke, self.rebuild, self.join, self.lose]
        # A whole region goes at once.
        together = self.random.uniform(0, STORM_SECONDS)
        for target in self.world.targets.values():
            fault = self.random.choice(faults) if self.random.random() < 0.5 else None
            if fault == self.join:
                target.root.exists, target.resource = False, None
            else:
                self.world.register(target, status=_SERVED)
            if fault:
                target.has_faults = True
                self._later(self.random.choice([together, self._any_time()]), fault, target)
            for event, share in ((self.change, 0.1), (self.drift, 0.1), (self.leave, 0.05)):
                if self.random.random() < share:
                    self._later(self._any_time(), event, target)

    def die(self, target):
        self._pass_through(State.DEAD, target)
        target.cut_watches()

    def hang(self, target):
        self._pass_through(State.FROZEN, target)

    def slow_down(self, target):
        self._pass_through(State.SLOW, target)

    def lose(self, target):
        target.is_lost, target.state = True, self.random.choice([State.DEAD, State.FROZEN])

    def revoke(self, target):
        target.token = "second"
        target.cut_watches()
        self._later(self.random.choice([0, 8, 30]), self.world.store_secret, target)

    def rebuild(self, target):
        """That takes longer than a probe vouches for. Its watches may just fall silent."""

        def come_back():
            target.state, target.uid, target.resource = State.UP, "second", None
            if target.root.exists and self.random.random() < 0.8:
                self.change(target)

        target.state = self.random.choice([State.DEAD, State.FROZEN])
        if self.random.random() < 0.5:
            target.cut_watches()
        self._later(self.random.choice([8, 20]), come_back)

    def join(self, target):
        self.world.register(target)
        target.root.exists = True
        self.change(target)

    def leave(self, target):
        """The TargetCluster is deleted first, and must outlast its composition."""

        def delete_composition():
            root.deleted_at = datetime.fromtimestamp(self.world.loop.wall(), UTC)
            root.version += 1
            self.world.server.announce(root)

        if (root := target.root).exists and self.world.reason_of(target) != "new":
            self.world.hub.delete(TARGET_CLUSTER, target.name)
            self._later(self.random.choice([0, 5]), delete_composition)

    def change(self, target):
        if target.root.exists:
            self.world.disturb(target.root)

    def drift(self, target):
        if target.resource and target.state is State.UP:
            target.put("drifted")

    def _stored(self, kind, name, obj):
        target = self.world.targets[name]
        if kind is SECRET:
            return
        if obj is None:
            self.world.server.require(not target.root.exists, f"forgotten: {name} is gone, and was in use")
        elif not target.has_faults and (reason := self.world.reason_of(target)) != "Ready":
            self.world.server.require(False, f"false alarm: {name} has had no fault, and is {reason}")
        elif obj.get("status", {}).get("newUid"):
            self._later(self.random.choice([1, 10]), self._confirm, target)

    def _confirm(self, target):
        if target.confirmed != target.uid and self.world.reason_of(target):
            target.confirmed = target.uid
            self.world.hub.update(TARGET_CLUSTER, target.name, {"annotations": {REBUILT: target.uid}})

    def _pass_through(self, state, target):
        target.state = state
        self._later(self.random.choice([1, 8, 30]), partial(setattr, target, "state", State.UP))

    def _any_time(self):
        return self.random.uniform(0, STORM_SECONDS)

    def _later(self, *what):
        self.world.loop.outside(*what)


def weather(seed, targets):
    """Raises BrokenPromise if one was. Returns the dispatches."""
    with TargetWorld(seed, targets, **settings_of(seed)) as world, naming(seed):
        TargetStorm(world).rage()
        world.loop.run(30)  # Every fault has ended.
        _converge(world)
        _freeze_many(world)
        _restart(world)
        return world.server.dispatches


def _converge(world):
    world.objects[:] = 0
    if not world.loop.run(CALM_SECONDS, until=lambda: not _flaw(world)):
        raise BrokenPromise(f"the fleet did not converge again: {_flaw(world)}")


def _flaw(world):
    if not is_whole(world):
        return "a partition has no owner, or a synthesis is due"
    for target in world.targets.values():
        if flaw := _flaw_of(world, target):
            return f"{target.name} {flaw}"
    return _imbalance(world)


def _flaw_of(world, target):
    root, reason = target.root, world.reason_of(target)
    clients = [each for each in target.clients if not each.work.process.dead]
    watches = [each for each in target.inventories if each.client in clients]
    if not root.exists:
        return (reason or clients) and "is not let go of"
    if target.is_lost:
        return not (reason == "Unreachable" and is_away(root.composition)) and "is not told to be away"
    if root.deleted_at or target.resource != str(root.input):
        return f"has the resource {target.resource}"
    if (shown := (reason, root.status.simplified.status)) != ("Ready", "Ready"):
        return f"and its composition are {shown}"
    return (len(clients), len(watches)) != (1, 1) and f"has {len(clients)} clients and {len(watches)} watches"


def _imbalance(world):
    homes = [home_of(name) for name in world.hub.objects[TARGET_CLUSTER]]
    shares = [sum(home in active for home in homes) for active in world.owned().values()]
    if len(shares) < (world.settings.shards or 3):
        return f"only {len(shares)} shards for {len(homes)} clusters"
    # With the ballast of empty partitions and the spread that is let pass, a shard can have 1.72 shares.
    return max(shares) > 1.75 * len(homes) / len(shares) + 1 and f"the shards have {shares} clusters"


def _freeze_many(world):
    served = [each for each in world.targets.values() if each.root.exists and not each.is_lost]
    frozen, others = served[: len(served) // 2], served[len(served) // 2 :][:10]
    for target in frozen:
        target.put("drifted")
        target.state, target.has_faults = State.FROZEN, True
    world.loop.run(0.5)
    for target in others:
        target.put("drifted")
    if not world.loop.run(3, until=lambda: all(each.resource != "drifted" for each in others)):
        raise BrokenPromise("stalled: frozen targets hold up the repair of others")
    for target in frozen:
        target.state = State.UP
    _converge(world)


def _restart(world):
    world.loop.run(2)
    before = world.server.last_write
    world.random.choice(world.living(shards=True)).process.kill()
    world.loop.run(DEFAULTS.outage_seconds + 5)
    _converge(world)
    if world.server.last_write != before:
        raise BrokenPromise("at rest: at {:.2f}s, {} was written".format(*world.server.last_write))


if __name__ == "__main__":
    log_in_virtual_time()
    print(len(weather(*map(int, sys.argv[1:]))), "dispatches, and every promise kept")
