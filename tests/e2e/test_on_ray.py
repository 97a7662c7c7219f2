"""`fleet run` with its shards as Ray actors: on a private Ray, and on a cluster of two nodes."""

import asyncio
import contextlib
import ipaddress
import json
import signal
from itertools import pairwise

import psutil
import pytest

from support.fleet import Fleet
from support.ray_nodes import two_nodes
from support.trial import (
    FLAGS,
    LIMIT,
    PATIENCE,
    TENANTS,
    a_tenant_and_its_shard,
    private_plane,
    trial_on,
)
from support.waiting import eventually

COOLDOWN = 0.3

# Loaded by every Python process. It refuses what it reports, so that even a failing test sends nothing.
LOOPBACK_GUARD = """
import os, sys

def guard(event, args):
    if event == "socket.getaddrinfo":
        host = args[0]
    elif event in ("socket.connect", "socket.sendto") and isinstance(args[1], tuple):
        host = args[1][0]
    else:
        return
    with open(os.environ["ADDRESS_LOG"], "a") as log:
        print(host, file=log)
    if host not in (None, "localhost", "127.0.0.1", "::1"):
        raise PermissionError(host)

sys.addaudithook(guard)
"""


@pytest.fixture(scope="module")
def plane():
    with private_plane() as plane:
        yield plane


async def fills_the_limit_and_keeps_the_rest_waiting(trial):
    async def full():
        (limit,) = (await trial.leases()).driver.figures.limits.values()
        return (limit.used, limit.waiting) == (LIMIT, len(TENANTS) - LIMIT)

    async with contextlib.AsyncExitStack() as stack:
        for tenant in TENANTS[:LIMIT]:
            await stack.enter_async_context(trial.mid_synthesis(tenant))
        for tenant in TENANTS[LIMIT:]:
            await trial.change(tenant)
        await eventually(full, PATIENCE)
        await eventually(lambda: trial.referee.peak >= LIMIT, PATIENCE)
    await trial.converged()
    assert trial.referee.peak == LIMIT


async def paces_a_rollout_across_shards_and_a_coordinators_death(plane):
    async with trial_on(plane) as trial:
        fleet = await trial.ledger(4)
        await trial.publish()
        await eventually(lambda: len(trial.referee.dispatched) > 3, PATIENCE)
        psutil.Process(fleet.driver.coordinator.pid).kill()
        await trial.converged()
        await trial.referee.verdict(TENANTS)
    dispatches = [each for each in trial.referee.requests() if each.subresource and "timeout=" in each.uri]
    dispatches = [each for each in dispatches if each.code == 200]
    assert len(dispatches) >= 2 * len(TENANTS)
    assert len({each.agent for each in dispatches}) > 1
    assert min(later.time - earlier.time for earlier, later in pairwise(dispatches)) >= COOLDOWN


def is_loopback(host):
    address = ipaddress.ip_address(host)
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


async def replaces_a_killed_shard(trial, home):
    tenant, shard = a_tenant_and_its_shard(await trial.ledger(4), range(4))
    async with trial.mid_synthesis(tenant) as (synthesizer, *_):
        # Ray's own processes have a HOME of their own, which is not for users' programs.
        assert (synthesizer.environ()["HOME"], synthesizer.cwd()) == (str(home), str(home.resolve()))
        psutil.Process(shard.note.process.pid).kill()
    await trial.served(tenant)
    await trial.ledger(4, without=[shard.note.process.pid])


def has_only_loopback_sockets(fleet):
    names, ends = set(), []
    for process in fleet.processes():
        with contextlib.suppress(psutil.NoSuchProcess):
            names.add(process.name())
            ends += [end for each in process.net_connections() for end in (each.laddr, each.raddr) if end]
    assert {"raylet", "gcs_server"} <= names
    assert [end for end in ends if not is_loopback(end.ip)] == []


async def test_a_private_ray_keeps_the_promises_and_to_loopback(plane, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(LOOPBACK_GUARD)
    addresses = tmp_path / "addresses"

    def run():
        flags = ("--shards", 4, "--rollout-cooldown", f"{COOLDOWN}s", "--log-format", "json", *FLAGS)
        env = {"HOME": tmp_path, "PYTHONPATH": tmp_path, "ADDRESS_LOG": addresses}
        return Fleet("run", *flags, kubeconfig=plane.kubeconfig, env=env, cwd=tmp_path)

    async with trial_on(plane) as trial:
        with run() as first:
            await first.ready()
            await trial.converged()
            await fills_the_limit_and_keeps_the_rest_waiting(trial)
            await paces_a_rollout_across_shards_and_a_coordinators_death(plane)
            await replaces_a_killed_shard(trial, tmp_path)
            has_only_loopback_sockets(first)

            async with trial.mid_synthesis(TENANTS[0]):
                done = len(trial.referee.dispatched)
                await asyncio.gather(*(trial.admit(tenant, "late", "changing") for tenant in TENANTS))
                await eventually(lambda: len(trial.referee.dispatched) > done + LIMIT, PATIENCE)
                await first.stop(signal.SIGKILL)

        with run() as second:
            await second.ready()
            await trial.converged()
            before_the_stop = second.logs()
            assert await second.stop() == 0
        await trial.referee.verdict(TENANTS)

    assert {"127.0.0.1"} <= set(addresses.read_text().split()) <= {"127.0.0.1", "::1", "localhost", "None"}
    assert not (tmp_path / ".ray").exists()
    # Left to itself, Ray prefixes the actors' lines, and has a paragraph to say about each that exits.
    assert {"driver", "coordinator"} <= {
        record["process"] for record in records(first.logs() + second.logs())
    }
    assert {record["level"] for record in records(second.logs().removeprefix(before_the_stop))} <= {"info"}


def records(logs):
    return [json.loads(line) for line in logs.splitlines()]


async def test_the_loss_of_one_of_two_nodes(plane):
    with two_nodes() as nodes:
        flags = ("--ray-address", nodes.address, "--shards", 2, "--log-format", "json", *FLAGS)
        with Fleet("run", *flags, kubeconfig=plane.kubeconfig, env=nodes.env) as fleet:
            async with trial_on(plane) as trial:
                await fleet.ready()
                async with trial.steady_change():
                    before = await trial.ledger(2)
                    assert before.driver.coordinator.pid in {process.pid for process in fleet.processes()}
                    node = [nodes.worker, *nodes.worker.children(recursive=True)]
                    there = {process.pid for process in node}
                    (lost,) = [shard for shard in before.shards if shard.note.process.pid in there]
                    tenant, _ = a_tenant_and_its_shard(before, [lost.note.slot])
                    async with trial.mid_synthesis(tenant):
                        for process in node:
                            with contextlib.suppress(psutil.NoSuchProcess):
                                process.kill()
                    await trial.served(tenant)
                    after = await trial.ledger(2, without=there)
                assert after.driver.coordinator == before.driver.coordinator
                assert await fleet.stop() == 0
                assert (await trial.leases()).shards == ()
    assert "error" not in {record["level"] for record in records(fleet.logs())}
