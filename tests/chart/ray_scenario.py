"""The chart's driver on a Ray head and two workers, each a `ray start` in a Pod of the chart's RayCluster.

test_on_ray.py runs this in a network of its own.
"""

import asyncio
import contextlib
import importlib.metadata
import os
import secrets
import subprocess
import sys

import psutil

from actors.runtimes.private_ray import LOOPBACK, loopback_environment
from fleet.compositions.runners.pod.manifest import POD
from fleet.kube.access import missing_rights
from fleet.kube.kinds import CONFIG_MAP, LEASE, NAMESPACE, SECRET
from fleet.local.ports import free_ports
from support.audit import requests
from support.chart import ROOT, Release, ray_groups, render, restricted_namespace, the
from support.fleet import fleet
from support.guards import ACCOUNT, allow
from support.kubelet import kubelet
from support.node import running_node, service_account
from support.tenant import Tenant, config_map

HOME = "fleet-system"
COMMON = {"replicas": 1, "env": [{"name": "PYTHONPATH", "value": str(ROOT / "tests")}]}
UNCONFINED = dict.fromkeys(LOOPBACK, "1")
"""`ray start` refuses to start a worker without this, and with it Ray uses whatever network there is."""

_CLAIM_VERSION = """
import json, sys, ray
head, key = ray._raylet.GcsClient(address=sys.argv[1]), b"CLUSTER_METADATA"
claim = json.loads(head.internal_kv_get(key, namespace=b"cluster")) | {"ray_version": sys.argv[2]}
head.internal_kv_put(key, json.dumps(claim).encode(), True, namespace=b"cluster")
"""


def as_kuberay_would(name, group, variables, *words):
    """But with ports of its own, since these nodes share an address."""
    template, (port,) = group["template"], free_ports(1)
    (container,) = template["spec"]["containers"]
    parameters = {"num-cpus": container["resources"]["requests"]["cpu"]} | group["rayStartParams"]
    assert container["readinessProbe"]["tcpSocket"]["port"] == int(parameters["node-manager-port"])
    parameters["node-manager-port"] = port
    parameters |= dict.fromkeys(("min-worker-port", "max-worker-port", "dashboard-agent-listen-port"), 0)
    container = container | {
        "command": ["ray", "start", "--block", *words, *(f"--{k}={v}" for k, v in parameters.items())],
        "env": [*container["env"], *({"name": k, "value": v} for k, v in variables.items())],
        **{f"{kind}Probe": {"tcpSocket": {"port": port}} for kind in ("startup", "readiness", "liveness")},
    }
    metadata = template["metadata"] | {"name": name, "namespace": HOME}
    return {"metadata": metadata, "spec": template["spec"] | {"containers": [container]}}


def actors_in(pod):
    """Those that the Pod's raylet started, and not what they forked in turn."""
    (raylet,) = [process for process in pod.processes() if is_named(process, "raylet")]
    return [process for process in raylet.children() if is_named(process, "ray::ClusterA")]


def is_named(process, prefix):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.name().startswith(prefix)


async def test_the_scenario(plane, client, tmp_path):
    assert [name for name, link in psutil.net_if_stats().items() if link.isup] == ["lo"]
    cluster = the(render(COMMON | {"ray": {"enabled": True}}), "RayCluster")
    head, workers = ray_groups(cluster)
    (port,) = free_ports(1)
    address, token = f"127.0.0.1:{port}", {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(16)}

    async def claim_version(version):
        command = [sys.executable, "-c", _CLAIM_VERSION, address, version]
        await asyncio.to_thread(
            subprocess.run, command, env=os.environ | loopback_environment(tmp_path) | token, check=True
        )

    await restricted_namespace(client, HOME)
    await service_account(client, HOME)
    await Release(plane, HOME).install(
        COMMON
        | {
            "ray": {"enabled": True, "address": address, "tokenSecret": "ray"},
            "compositions": {"impersonate": ACCOUNT},
            "networkPolicy": {"rayNodes": [{"podSelector": {}}]},
            "flags": {
                "shards": 2,
                "allow-python": "support",
                "synthesis-timeout": "3m",
                "lease-duration": "1m",
            },
        }
    )
    async with kubelet(plane, client, HOME) as node, running_node(client, HOME):

        def ready(*names):
            return node.until(lambda: all(name in node.pods and node.pods[name].ready for name in names))

        (driver,) = await node.until(lambda: node.drivers)
        await node.until(lambda: f"Waiting for Ray at {address}" in driver.logs())
        await client.create(POD, as_kuberay_would("head", head, token, "--head", f"--port={port}"))
        await ready("head")
        for name in ("one", "two"):
            await client.create(
                POD, as_kuberay_would(name, workers, token | UNCONFINED, f"--address={address}")
            )
        await ready("one", "two")

        await claim_version("2.0.0")
        # The driver's container has waited for this.
        secret = {"metadata": {"name": "ray", "namespace": HOME}}
        await client.create(SECRET, secret | {"stringData": {"auth_token": token["RAY_AUTH_TOKEN"]}})
        await node.until(lambda: "waiting for the Ray cluster to be upgraded" in driver.logs())
        assert "Ray: 2.0.0" in driver.logs()

        wrong = (
            loopback_environment(tmp_path)
            | token
            | {"RAY_AUTH_TOKEN": "wrong", "KUBECONFIG": plane.kubeconfig}
        )
        flags = ("--ray-address", address, "--listen", "127.0.0.1:0", "--log-level", "error")
        stranger = await asyncio.to_thread(fleet, "run", *flags, env=wrong)
        assert (stranger.returncode, stranger.stderr.count("\n")) == (2, 1), stranger.stderr
        assert "cannot join the Ray cluster" in stranger.stderr and "token" in stranger.stderr

        assert [(await driver.get(path))[0] for path in ("/healthz", "/readyz")] == [200, 503]
        assert await client.items(LEASE, namespace=HOME) == []

        await claim_version(importlib.metadata.version("ray"))
        tenants = [Tenant(plane, client, f"tenant-{number}") for number in range(12)]
        for tenant in tenants:
            await client.create(NAMESPACE, {"metadata": {"name": tenant.namespace}})
            await allow(tenant)
            await tenant.synthesizer("echo", image="python://support.echo:synthesize")
            await tenant.composition("echo", synthesisEnv=[{"name": "VERSION", "value": tenant.namespace}])
        await tenants[0].emit("in-a-pod", [config_map("in-a-pod")])
        await node.leader()
        for tenant in tenants:
            await tenant.reaches("echo")
            await tenant.shows("echo", {"version": tenant.namespace})
        await tenants[0].shows("in-a-pod", {"key": "value"})

        async def both_shards_have_objects():
            counts = (await driver.scrape()).values("fleet_shard_objects")
            assert len(counts) == 2 and min(counts) > 0 and sum(counts) == len(tenants) + 1, counts
            return True

        await node.until(both_shards_have_objects)
        assert [len(actors_in(node.pods[name])) for name in ("head", "one", "two")] == [0, 1, 1]
        assert len(actors_in(driver)) == 1, "the coordinator"

        # It acted as its tenants, with no right of its own to write what they asked for.
        user = f"system:serviceaccount:{HOME}:fleet"
        assert [r for r in requests(plane) if r.user == user and r.code in (401, 403)] == []
        verbs = ("list", "watch", "get", "create", "patch", "delete")
        lacking = await missing_rights(client.acting_as(user), CONFIG_MAP, verbs, namespace="tenant-0")
        assert set(lacking) == {"create", "patch", "delete"}
