"""Troubles that would disturb other tests, so they share a control plane of their own."""

import asyncio
import tempfile
from pathlib import Path

import pytest

from fleet.kube.client import Client, connect
from fleet.kube.config import Cluster
from fleet.kube.credentials import Credentials
from fleet.kube.discovery import API_SERVICE, Discovery
from fleet.kube.encoding import JSON
from fleet.kube.errors import Forbidden, Throttled, UnknownKind
from fleet.kube.install import apply_all
from fleet.kube.kinds import CONFIG_MAP, Kind
from fleet.kube.watch import Reflector
from fleet.local import ControlPlane
from support.samples import Mirror, config_map
from support.shard import intercepted
from support.versions import since
from support.waiting import eventually

FLOW_SCHEMA = Kind("flowcontrol.apiserver.k8s.io", "v1", "FlowSchema", "flowschemas", namespaced=False)


@pytest.fixture(scope="module")
def plane():
    with (
        tempfile.TemporaryDirectory(prefix="fleet-test-") as directory,
        ControlPlane(Path(directory), controller_manager=False) as plane,
    ):
        yield plane


def manifest(api_version, kind, name, **fields):
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, **fields}


async def test_a_watch_survives_a_restart_and_learns_what_it_missed(
    plane, client, relay, namespace, background
):
    await client.create(CONFIG_MAP, config_map(namespace, "deleted"))
    mirror = Mirror()
    async with connect(relay.cluster) as relayed:
        background(Reflector(relayed, CONFIG_MAP, mirror, namespace=namespace).run())
        await eventually(lambda: "deleted" in mirror.objects)
        relay.refusing = True
        relay.cut()
        await client.delete(CONFIG_MAP, namespace, "deleted")
        await client.create(CONFIG_MAP, config_map(namespace, "missed"))
        plane.stop_apiserver()
        plane.start_apiserver()
        relay.refusing = False

        await eventually(lambda: mirror.lists == 2)
        assert list(mirror.objects) == ["missed"]
        await client.create(CONFIG_MAP, config_map(namespace, "later"))
        await eventually(lambda: ("changed", "later") in mirror.events)


async def unfinished_upload(plane, cluster, namespace):
    """A level without seats still runs one request at a time. This is that one, until it is closed."""
    tls = (await Credentials.load(cluster)).current.tls
    reader, writer = await asyncio.open_connection("127.0.0.1", plane.port, ssl=tls)
    headers = "Host: 127.0.0.1\r\nContent-Length: 2\r\nExpect: 100-continue"
    writer.write(f"POST {CONFIG_MAP.path(namespace)} HTTP/1.1\r\n{headers}\r\n\r\n".encode())
    await reader.readline()
    return writer


@since(30, "a priority level without seats")
async def test_priority_and_fairness_is_waited_out(plane, client, namespace, background):
    rules = {"verbs": ["*"], "apiGroups": ["*"], "resources": ["*"], "namespaces": ["*"]}
    flow = {
        "matchingPrecedence": 100,
        "priorityLevelConfiguration": {"name": "no-seats"},
        "rules": [{"subjects": [{"kind": "User", "user": {"name": "busy"}}], "resourceRules": [rules]}],
    }
    limited = {"nominalConcurrencyShares": 0, "borrowingLimitPercent": 0, "limitResponse": {"type": "Reject"}}
    group = FLOW_SCHEMA.api_version
    await apply_all(
        client,
        [
            manifest(
                group, "PriorityLevelConfiguration", "no-seats", spec={"type": "Limited", "limited": limited}
            ),
            manifest(group, "FlowSchema", "busy", spec=flow),
            manifest(
                "rbac.authorization.k8s.io/v1",
                "ClusterRoleBinding",
                "busy",
                roleRef={
                    "apiGroup": "rbac.authorization.k8s.io",
                    "kind": "ClusterRole",
                    "name": "cluster-admin",
                },
                subjects=[{"kind": "User", "name": "busy"}],
            ),
        ],
    )
    seen, passes, uploads = [], [], []

    async def gate():
        passes.append(None)

    cluster = Cluster(str(plane.kubeconfig_for("busy")))
    async with connect(cluster, gate=gate, observe=lambda verb, _, code: seen.append((verb, code))) as busy:

        async def throttled():
            uploads.append(await unfinished_upload(plane, cluster, namespace))
            try:
                await busy.apply(CONFIG_MAP, config_map(namespace, "probe"), dry_run=True, timeout=0.9)
            except Throttled as error:
                return error
            except Forbidden:
                pass
            uploads.pop().close()
            return None

        error = await eventually(throttled)
        assert error.retry_after >= 1
        assert not error.may_have_landed

        mirror = Mirror()
        background(Reflector(busy, CONFIG_MAP, mirror, namespace=namespace).run())
        write = background(busy.create(CONFIG_MAP, config_map(namespace, "a")))
        await eventually(lambda: ("create", 429) in seen and ("list", 429) in seen)
        await client.delete(FLOW_SCHEMA, "", "busy")
        uploads.pop().close()
        await write
        await eventually(lambda: "a" in mirror.objects)
    assert len(passes) == seen.count(("create", 429)) + 1


@pytest.mark.parametrize("aggregated_discovery", [True, False])
async def test_a_broken_aggregated_api_hides_nothing_and_proves_nothing(client, aggregated_discovery):
    def as_an_old_server(client, *arguments, **options):
        return Client.request(client, *arguments, **options | {"accept": JSON})

    if not aggregated_discovery:
        client = intercepted(client, {"request": as_an_old_server})
    spec = {
        "group": "broken.example.com",
        "version": "v1",
        "service": {"namespace": "default", "name": "no-such-service"},
        "insecureSkipTLSVerify": True,
        "groupPriorityMinimum": 100,
        "versionPriority": 100,
    }
    name = "v1.broken.example.com"
    await client.apply(API_SERVICE, manifest(API_SERVICE.api_version, "APIService", name, spec=spec))

    async def known_to_be_broken():
        service = await client.get(API_SERVICE, "", name)
        return [c for c in service["status"].get("conditions", ()) if c["reason"] == "ServiceNotFound"]

    try:
        await eventually(known_to_be_broken)
        discovery = Discovery(client, refresh_pause=0.01)
        assert await discovery.kind("v1", "ConfigMap") == CONFIG_MAP
        assert (await discovery.find("deploy")).resource == "deployments.apps"
        assert await discovery.locate("other.example.com", "Thing") is None
        with pytest.raises(UnknownKind, match="aggregated API"):
            await discovery.locate("broken.example.com", "Thing")
    finally:
        await client.delete(API_SERVICE, "", name)  # The server would not get ready again with it.
