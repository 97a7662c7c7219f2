"""Real processes on the real API server."""

import ipaddress
import json
import os
import signal

from actors.ledger import read_fleet
from support.stamping import stamps
from support.stamping_driver import DriverProcess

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


def is_loopback(host):
    address = ipaddress.ip_address(host)
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


async def serves_through_crashes(driver, client, namespace, folder):
    """Returns the last ledger and stamp."""
    fleet = await driver.ready(client, 2)
    for victim in (fleet.shards[0].note.process.pid, fleet.driver.coordinator.pid):
        os.kill(victim, signal.SIGKILL)
        stamp = (await stamps(client, namespace, 5))[0]
    fleet = await driver.ready(client, 2, without=victim)
    assert (stamp["home"], stamp["directory"]) == (str(folder), str(folder.resolve()))
    lines = [json.loads(line) for line in driver.log.read_text().splitlines()]
    assert {"driver", "coordinator"} <= {line["process"] for line in lines}
    return fleet, stamp


async def test_processes_serve_without_ray_and_end_with_a_killed_driver(plane, client, namespace, tmp_path):
    settings = {"runtime": "process", "shards": 2, "lease_duration": 600, "qps": 1000}
    with DriverProcess(plane, namespace, tmp_path, **settings) as driver:
        fleet, stamp = await serves_through_crashes(driver, client, namespace, tmp_path)
        assert (stamp["ray"], stamp["qps"]) == ("False", "500.0")
        os.kill(fleet.shards[0].note.process.pid, signal.SIGSTOP)
        await driver.end(signal.SIGKILL)

    # It could not wait out Leases of ten minutes.
    with DriverProcess(plane, namespace, tmp_path, **settings | {"shards": 1}) as driver:
        await driver.ready(client, 1)
        assert await driver.end(signal.SIGTERM) == 0
    fleet = await read_fleet(client, namespace)
    assert (fleet.live, fleet.shards) == (False, ())


async def test_a_private_ray_talks_to_loopback_only_and_ends_with_a_killed_driver(
    plane, client, namespace, tmp_path
):
    (tmp_path / "sitecustomize.py").write_text(LOOPBACK_GUARD)
    addresses = tmp_path / "addresses"
    options = {"env": {"ADDRESS_LOG": str(addresses)}, "path": [tmp_path], "runtime": "ray", "shards": 2}
    with DriverProcess(plane, namespace, tmp_path, **options) as driver:
        await serves_through_crashes(driver, client, namespace, tmp_path)
        assert {"raylet", "gcs_server"} <= {process.name() for process in driver.family()}
        sockets = [each for process in driver.family() for each in process.net_connections()]
        assert all(is_loopback(end.ip) for each in sockets for end in (each.laddr, each.raddr) if end)
        await driver.end(signal.SIGKILL)
    assert {"127.0.0.1"} <= set(addresses.read_text().split()) <= {"127.0.0.1", "::1", "localhost", "None"}
    assert not (tmp_path / ".ray").exists()
