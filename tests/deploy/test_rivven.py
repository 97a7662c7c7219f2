"""Rivven's real brokers and client, with Fleet installed by the chart."""

import asyncio
import base64
import re
import subprocess
from contextlib import asynccontextmanager

import aiohttp
import pytest
import pytest_asyncio
from aiohttp import web

from fleet.kube.kinds import NAMESPACE, SECRET, Kind
from fleet.local.pki import LOOPBACK, Authority
from support.chart import Release, restricted_namespace
from support.cluster.build import FLEET, rivven_client
from support.cluster.images import buildah
from support.cluster.network import GATEWAY
from support.cluster.scenario import HOME, image_values
from support.resources import custom
from support.tenant import Tenant
from support.waiting import eventually

pytestmark = [pytest.mark.asyncio(loop_scope="module"), pytest.mark.timeout(900)]

RIVVEN = Kind("rivven.hupe1980.github.io", "v1alpha1", "RivvenCluster", "rivvenclusters")
SERVICE = Kind("", "v1", "Service", "services")
SOON = {f"{kind}Probe": {"initialDelaySeconds": 3, "periodSeconds": 2} for kind in ("liveness", "readiness")}


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def installed(cluster):
    release = Release(cluster.plane, await restricted_namespace(cluster.client, HOME))
    only_rivven = {"compositions": {"enabled": False}, "rivven": {"enabled": True}, "replicas": 1}
    await release.install(only_rivven | image_values(FLEET))
    yield cluster
    assert cluster.network.strays() == []


@pytest_asyncio.fixture(loop_scope="module")
async def events(installed, request):
    """A RivvenCluster named `events`, in a namespace of its own."""
    name = await restricted_namespace(installed.client, f"events-{len(installed.kubelet.history)}")
    yield Events(installed, Tenant(installed.plane, installed.client, name))
    await installed.client.delete(NAMESPACE, "", name)


class Events:
    def __init__(self, cluster, tenant):
        self._cluster, self.tenant = cluster, tenant

    async def specify(self, **spec):
        await self.tenant.put(custom(RIVVEN, "events", **({"spec": spec} if spec else {})), RIVVEN)

    async def reaches(self, phase, reason, besides=lambda status: True):
        async def reached():
            obj = await self.tenant.get("events", RIVVEN)
            status = obj.get("status", {})
            assert (status.get("phase"), status.get("observedGeneration")) == (
                phase,
                obj["metadata"]["generation"],
            ), status
            assert status["conditions"][0]["reason"] == reason and besides(status), status
            return status

        return await eventually(reached, 120)

    def brokers(self):
        return {pod.name: pod for pod in self._cluster.kubelet.pods(self.tenant.namespace)}

    async def address(self, port):
        return f"{(await self.tenant.get('rivven-events', SERVICE))['spec']['clusterIP']}:{port}"

    async def client(self, version, *words):
        """What the real client prints, through the Service."""
        command = (rivven_client(version), *words, "--server", await self.address(9092))
        done = await asyncio.to_thread(subprocess.run, command, capture_output=True, text=True, timeout=30)
        assert done.returncode == 0, done.stderr[:500]
        return done.stdout

    async def serves_metrics(self):
        async def scraped():
            try:
                async with aiohttp.request("GET", f"http://{await self.address(9090)}/metrics") as response:
                    return "rivven_raft_is_leader" in await response.text()
            except aiohttp.ClientError:
                return False

        await eventually(scraped)

    async def has_leader(self, voters):
        """Waits for Running, and returns the Pod that the status names, which must agree."""
        status = await self.reaches(
            "Running", "AllReplicasReady", lambda status: status["replicas"] == voters
        )
        leader = self.brokers()[status["leader"]]
        async with aiohttp.request("GET", f"http://{leader.ip}:9094/metrics") as response:
            metrics = (await response.text()).splitlines()
        assert {"rivven_raft_is_leader 1", f"rivven_raft_cluster_voters {voters}"} <= set(metrics)
        return leader

    async def refuses_messages(self):
        for broker in self.brokers().values():
            command = (rivven_client("0.0.4"), "topic", "create", "orders", "--server", f"{broker.ip}:9092")
            await asyncio.to_thread(subprocess.run, command, capture_output=True, check=True)
        with pytest.raises(AssertionError, match="UNKNOWN_TOPIC_OR_PARTITION"):
            await self.client("0.0.4", "produce", "orders", "one", "--partition", "0")


@pytest.mark.parametrize(("spec", "version"), [({}, "0.0.18"), ({"version": "0.0.4"} | SOON, "0.0.4")])
async def test_a_client_reads_all_that_it_sent_to_a_broker_that_was_killed(events, spec, version):
    await events.specify(**spec)
    status = await events.reaches("Running", "AllReplicasReady")
    assert status["leader"] == "rivven-events-0"
    await events.serves_metrics()
    await events.client(version, "topic", "create", "orders")
    sent = [f"message-{number}" for number in range(50)]
    for message in sent:
        await events.client(version, "produce", "orders", message, "--partition", "0")

    await events.brokers()["rivven-events-0"].signal("KILL")
    await events.reaches("Provisioning", "ReplicasNotReady", lambda status: "leader" not in status)
    status = await events.reaches("Running", "AllReplicasReady")
    await events.serves_metrics()
    if "only once it is created again" in status["message"]:
        assert "orders" not in await events.client(version, "topic", "list")
        await events.client(version, "topic", "create", "orders")
    assert re.findall(r"message-\d+", await events.client(version, "consume", "orders")) == sent


async def test_three_brokers_start_but_cannot_read_each_others_votes(events):
    await events.specify(replicas=3, **SOON)
    status = await events.reaches("Degraded", "NoLeader")
    assert "leader" not in status and "elects no leader and takes no message" in status["message"]
    await events.serves_metrics()
    log = events.brokers()["rivven-events-0"].log("rivven")
    # That is the binary decoder's word for the JSON that its peer has answered in.
    await eventually(lambda: log.read_text().count("Found a bool that wasn't 0 or 1") > 20)
    await events.refuses_messages()
    assert [pod.statuses["rivven"]["restartCount"] for pod in events.brokers().values()] == [0, 0, 0]


@asynccontextmanager
async def proxy_that_asks_for_binary_answers(events):
    """Yields the variable that sends a broker's requests through it."""

    async def forward(request):
        if not (broker := events.brokers().get(request.url.host.partition(".")[0])):
            return web.Response(status=502)
        headers = {name: value for name, value in request.headers.items() if name.lower() != "accept"}
        url, body = f"http://{broker.ip}:9094{request.path}", await request.read()
        try:
            async with session.post(url, headers=headers, data=body, skip_auto_headers=["Accept"]) as answer:
                return web.Response(status=answer.status, body=await answer.read())
        except aiohttp.ClientError:
            return web.Response(status=502)

    async with aiohttp.ClientSession() as session:
        await (runner := web.ServerRunner(web.Server(forward), shutdown_timeout=1)).setup()
        await web.TCPSite(runner, GATEWAY, 3128).start()
        try:
            yield {"name": "HTTP_PROXY", "value": f"http://{GATEWAY}:3128"}
        finally:
            await runner.cleanup()


async def test_with_that_one_header_mended_they_elect_and_scale_and_still_take_no_message(events):
    async with proxy_that_asks_for_binary_answers(events) as variable:
        for replicas in (3, 4, 3):
            await events.specify(replicas=replicas, env=[variable], **SOON)
            await events.has_leader(voters=replicas)
        await events.refuses_messages()


async def test_with_that_header_the_status_follows_an_election(events):
    """On a new cluster: a leader sends a log of over 1 KB compressed, which its peers cannot read."""
    async with proxy_that_asks_for_binary_answers(events) as variable:
        await events.specify(replicas=3, env=[variable], **SOON)
        frozen = await events.has_leader(voters=3)
        await frozen.signal("STOP")
        await events.reaches(
            "Degraded", "ReplicasNotReady", lambda s: s.get("leader") not in (None, frozen.name)
        )
        await events.has_leader(voters=3)
        assert frozen.killed_by_probe == 1


@pytest.mark.parametrize("version", ["0.0.4", "0.0.18"])
async def test_a_release_is_found_out_that_serves_plain_text_under_another_name(events, version, tmp_path):
    buildah("tag", f"ghcr.io/hupe1980/rivvend:{version}", f"localhost/mirrored:{version}")
    pair = map(base64.b64encode, Authority(tmp_path, "ca").issue("broker", hosts=LOOPBACK))
    data = dict(zip(("tls.crt", "tls.key"), map(bytes.decode, pair), strict=True))
    await events.tenant.put(custom(SECRET, "certificate", data=data), SECRET)
    await events.specify(
        image=f"localhost/mirrored:{version}", tls={"enabled": True, "secretName": "certificate"}
    )
    await events.reaches("Failed", "PlainText")


async def test_a_later_release_really_cannot_start_in_cluster_mode(events):
    await events.specify(replicas=2, version="0.0.18")
    await events.reaches("Failed", "Unsupported")
    buildah("tag", "ghcr.io/hupe1980/rivvend:0.0.18", "localhost/mirrored:clustered")
    await events.specify(replicas=2, image="localhost/mirrored:clustered")

    async def last_words():
        pod = await events.tenant.get("rivven-events-0", Kind("", "v1", "Pod", "pods"))
        return "Is a directory" in str(pod and pod["status"])

    await eventually(last_words)
    await events.reaches("Provisioning", "ReplicasNotReady")
