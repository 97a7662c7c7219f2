"""`fleet run` under steady change, while its processes and its API server are killed and frozen.

Leaving `steady_change` checks that all is Ready with nothing left over, that the concurrency limit and single
ownership held throughout, and that the compositions that did not change were not written to.
"""

import asyncio
import contextlib
import re
import signal
import time

import psutil
import pytest

from fleet.compositions.api import COMPOSITION, SLICE
from fleet.engine import partitions
from fleet.kube.kinds import CONFIG_MAP, NAMESPACE
from support.fleet import Fleet
from support.processes import alive
from support.trial import (
    FLAGS,
    LEASE_SECONDS,
    LIMIT,
    PATIENCE,
    QUIET,
    SHORT_LEASE,
    TENANTS,
    a_tenant_and_its_shard,
    pids,
    private_plane,
    shard_of,
    trial_on,
)
from support.waiting import eventually

SHARDS = 3
ANY = range(SHARDS)
NO_RAY = "open(__file__ + '.imported', 'w').close()\n"


class Replicas:
    """The `fleet run` commands on one control plane. One of them lives on from test to test."""

    def __init__(self, plane, folder):
        self.plane = plane
        self.ray = folder / "ray.py"
        self.ray.write_text(NO_RAY)
        self._started = []

    def start(self):
        flags = ("--runtime", "process", "--shards", SHARDS, *SHORT_LEASE, *FLAGS)
        replica = Fleet("run", *flags, kubeconfig=self.plane.kubeconfig, env={"PYTHONPATH": self.ray.parent})
        self._started.append(replica.__enter__())
        return replica

    def keep(self, count):
        """Stops all but the newest that still run."""
        kept = [each for each in self._started if each.process.poll() is None][::-1][:count]
        for replica in self._started:
            if replica not in kept:
                replica.__exit__()
        self._started = kept
        return kept


@pytest.fixture(scope="module")
def replicas(tmp_path_factory):
    with private_plane() as plane:
        replicas = Replicas(plane, tmp_path_factory.mktemp("path"))
        yield replicas
        replicas.keep(0)


@pytest.fixture
def leader(replicas):
    (leader,) = replicas.keep(1) or [replicas.start()]
    yield leader
    print(leader.logs())
    assert "Traceback" not in leader.logs()


@pytest.fixture
async def trial(replicas, leader):
    async with trial_on(replicas.plane) as trial:
        await leader.ready()
        yield trial


@contextlib.contextmanager
def frozen(pid):
    process = psutil.Process(pid)
    process.suspend()
    try:
        yield process
    finally:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.resume()


async def ended(processes):
    await eventually(lambda: not alive(processes), PATIENCE)


async def standby_of(replicas):
    standby = replicas.start()
    await standby.printed("standing by")
    assert (standby.get("/healthz")[0], standby.get("/readyz")[0]) == (200, 503)
    return standby


def holdings(fleet):
    return {shard.name: shard.note.partitions for shard in fleet.shards}


async def test_the_process_runtime_never_imports_ray(replicas, trial):
    await trial.served(TENANTS[0])
    assert not replicas.ray.with_suffix(".py.imported").exists()


async def test_a_shard_killed_while_the_limit_is_full(trial):
    async with trial.steady_change():
        pid = shard_of(await trial.ledger(SHARDS), QUIET[0]).note.process.pid
        async with trial.holding(LIMIT) as synthesizers:
            # Each of these would take the dead shard's permit, if it came back too soon.
            await asyncio.gather(*map(trial.change, TENANTS))
            psutil.Process(pid).kill()
            await ended(synthesizers[QUIET[0]])
            await trial.ledger(SHARDS, without=[pid])
        await trial.served(QUIET[0])


async def test_a_shard_frozen_past_its_lease(trial):
    async with trial.steady_change():
        tenant, shard = a_tenant_and_its_shard(await trial.ledger(SHARDS), ANY[1:])
        with contextlib.ExitStack() as thaw:
            async with trial.mid_synthesis(tenant):
                process = thaw.enter_context(frozen(shard.note.process.pid))
            await trial.served(tenant)
        await ended([process])
        await trial.ledger(SHARDS, without=[process.pid])


@pytest.mark.parametrize("fault", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "frozen"])
async def test_a_lost_coordinator_is_replaced_and_the_shards_stay(trial, fault):
    async with trial.steady_change():
        before = await trial.ledger(SHARDS)
        coordinator = psutil.Process(before.driver.coordinator.pid)
        async with trial.holding(LIMIT - 1) as synthesizers:
            coordinator.send_signal(fault)
            after = await trial.ledger(SHARDS, without=[coordinator.pid])
            # They all ask at once, and the successor must know that it has only one permit for them.
            await asyncio.gather(*map(trial.served, TENANTS))
            assert all(map(alive, synthesizers.values()))
    assert (holdings(after), alive([coordinator])) == (holdings(before), [])


async def test_a_crash_looping_shard_backs_off_while_the_others_serve(trial, leader):
    async def successor(slot, gone):
        """Once it has a Lease, which is before it has had the time to take partitions."""
        fleet = await trial.leases()
        return next((s for s in fleet.shards if s.note.slot == slot and s.name not in gone), None)

    async with trial.steady_change():
        tenant, shard = a_tenant_and_its_shard(await trial.ledger(SHARDS), ANY)
        slot, gone, waits = shard.note.slot, [], []
        while len(waits) < 2:
            psutil.Process(shard.note.process.pid).kill()
            killed = time.monotonic()
            gone.append(shard.name)
            line = rf"{shard.name} has ended; starting another (?:now|in (\d+)s)"
            wait = (await leader.until(lambda line=line: re.search(line, leader.logs())))[1]
            if wait:
                waits.append(int(wait))
                await trial.served(tenant)
            shard = await eventually(lambda: successor(slot, gone), PATIENCE)
            assert time.monotonic() - killed >= int(wait or 0)
        await trial.ledger(SHARDS)
    assert waits[1] == 2 * waits[0]


async def test_a_partition_label_edited_in_mid_synthesis(trial):
    async with trial.steady_change():
        fleet = await trial.ledger(SHARDS)
        home = shard_of(fleet, "relabelled")
        elsewhere = min(next(shard for shard in fleet.shards if shard != home).note.partitions)
        await trial.admit("relabelled")
        for label in (partitions.label_of(elsewhere), "junk", None):
            async with trial.mid_synthesis("relabelled") as synthesizers:
                patch = {"metadata": {"labels": {partitions.LABEL: label}}}
                await trial.client.patch(COMPOSITION, "relabelled", "held", patch)
                await ended(synthesizers)


async def test_spread_switched_on_and_off_in_mid_synthesis(trial):
    names = [f"app-{index}" for index in range(6)]
    await trial.admit("huge", *names)
    async with trial.steady_change():
        for spread in ("true", None):
            async with trial.mid_synthesis("huge", names[0]) as synthesizers:
                patch = {"metadata": {"labels": {partitions.SPREAD_LABEL: spread}}}
                await trial.client.patch(NAMESPACE, "", "huge", patch)
                await ended(synthesizers)
            await trial.converged("huge")
    assert len({each.agent for each in trial.referee.requests() if each.namespace == "huge"}) > 1


@pytest.mark.parametrize("seconds", [0, LEASE_SECONDS + 1], ids=["restart", "longer than the Lease"])
async def test_an_api_server_outage_moves_nothing(trial, replicas, seconds):
    async with trial.steady_change():
        before = await trial.ledger(SHARDS)
        async with trial.mid_synthesis(TENANTS[0]):
            replicas.plane.stop_apiserver()
        try:
            await asyncio.sleep(seconds)
        finally:
            await asyncio.to_thread(replicas.plane.start_apiserver)
        await trial.served(TENANTS[0])
    after = await trial.ledger(SHARDS)
    assert (holdings(after), pids(after)) == (holdings(before), pids(before))


async def test_the_shards_carry_on_while_the_driver_alone_is_frozen(trial, leader):
    async with trial.steady_change():
        before = await trial.ledger(SHARDS)
        with frozen(leader.process.pid):

            async def lease_ran_out():
                fleet = await trial.leases()
                return not fleet.live and fleet.silent >= LEASE_SECONDS

            await eventually(lease_ran_out)
            await trial.served(TENANTS[0])
        after = await trial.ledger(SHARDS)
        await trial.served(TENANTS[1])
    assert (holdings(after), pids(after)) == (holdings(before), pids(before))


async def test_a_standby_replaces_a_frozen_driver_and_what_thaws_writes_nothing(trial, replicas, leader):
    standby = await standby_of(replicas)
    async with trial.steady_change():
        before = await trial.ledger(SHARDS)
        tenant, shard = QUIET[0], shard_of(before, QUIET[0])
        with frozen(leader.process.pid):
            # With its driver frozen, nothing kills this shard. It thaws with a finished synthesis in hand.
            with contextlib.ExitStack() as thaw:
                async with trial.holding(1):
                    process = thaw.enter_context(frozen(shard.note.process.pid))
                    since = time.time()
                await standby.ready()
                await trial.served(tenant)
            await ended([process])
        await leader.printed("standing by")
        assert (leader.get("/healthz")[0], leader.get("/readyz")[0]) == (200, 503)
        await trial.ledger(SHARDS, without=pids(before))
    # Nothing but the shard's own fence can stop this write: a new slice has no version to be conditional on.
    slices = [each for each in trial.referee.requests() if each.resource == SLICE.plural and each.is_write]
    writers = {each.agent for each in slices if each.namespace == tenant and each.time > since}
    assert writers and f"fleet/{shard.name}" not in writers
    assert await leader.stop() == 0


async def test_a_standby_replaces_a_killed_driver(trial, replicas, leader):
    standby = await standby_of(replicas)
    async with trial.steady_change():
        async with trial.mid_synthesis(TENANTS[0]):
            await leader.stop(signal.SIGKILL)
        await standby.ready()
        await trial.served(TENANTS[0])


async def test_a_restart_repairs_what_drifted_and_changes_nothing_else(trial, replicas, leader):
    before = await trial.converged()
    assert await leader.stop() == 0
    edited, deleted = ((CONFIG_MAP.kind, tenant, "still") for tenant in TENANTS[:2])
    await trial.client.patch(CONFIG_MAP, *edited[1:], {"data": {"version": "edited"}}, manager="test")
    await trial.client.delete(CONFIG_MAP, *deleted[1:])

    restarted = replicas.start()
    await restarted.ready()
    await trial.converged()
    # A clean stop lets all work finish, so nothing that the restart set off is still to come.
    await restarted.until(
        lambda: restarted.status()["tallies"]["fleet_queue{state}"] == {"waiting": 0, "running": 0}
    )
    assert await restarted.stop() == 0

    after = await trial.converged()
    assert {key for key in before | after if before.get(key) != after.get(key)} == {edited, deleted}
