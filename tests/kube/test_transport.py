import asyncio
import base64
import socket
import ssl
import time
from contextlib import aclosing

import pytest
import yaml

from fleet.kube import connection_pool
from fleet.kube.client import connect
from fleet.kube.config import Cluster
from fleet.kube.errors import ApiError, Conflict, Invalid, Unreachable
from fleet.kube.kinds import CONFIG_MAP, NAMESPACE
from fleet.kube.transport import POOL
from fleet.local.folder import Folder
from support.relay import Relay
from support.samples import config_map
from support.waiting import eventually


def cluster_at(folder, port, scheme="http", **more):
    config = {
        "current-context": "c",
        "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u"}}],
        "clusters": [{"name": "c", "cluster": {"server": f"{scheme}://127.0.0.1:{port}", **more}}],
        "users": [{"name": "u", "user": {"token": "hush"}}],
    }
    (folder / "config").write_text(yaml.safe_dump(config))
    return Cluster(str(folder / "config"))


@pytest.fixture
async def web_server(tmp_path):
    """Something that is not an API server: it gives one answer to everything."""
    heard, servers = [], []

    async def start(answer):
        async def serve(reader, writer):
            heard.append(await reader.readuntil(b"\r\n\r\n"))
            writer.write(answer)
            writer.close()

        servers.append(await asyncio.start_server(serve, "127.0.0.1", 0))
        return cluster_at(tmp_path, servers[-1].sockets[0].getsockname()[1]), heard

    yield start
    for server in servers:
        server.close()


async def test_a_refused_connection_sent_nothing(tmp_path):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        async with connect(cluster_at(tmp_path, closed.getsockname()[1], "https")) as client:
            with pytest.raises(Unreachable, match="connection refused") as failure:
                await client.create(CONFIG_MAP, config_map("default", "a"))
    assert not failure.value.sent
    assert not failure.value.may_have_landed


async def test_no_redirect_is_followed_and_no_token_sent_in_the_clear(web_server):
    cluster, heard = await web_server(b"HTTP/1.1 307 X\r\nLocation: /elsewhere\r\nContent-Length: 0\r\n\r\n")
    async with connect(cluster) as client:
        with pytest.raises(ApiError, match="redirect"):
            await client.get(NAMESPACE, "", "default")
    assert len(heard) == 1
    assert b"hush" not in heard[0]


@pytest.mark.parametrize(
    "answer", [b"HTTP/1.0 200 OK\r\n\r\n<html>\n", b"HTTP/1.0 200 OK\r\n\r\n[]\n", b"SSH-2.0\r\n"]
)
async def test_another_kind_of_server_is_unreachable(web_server, answer):
    cluster, _ = await web_server(answer)
    async with connect(cluster) as client:
        for attempt in (
            client.get(NAMESPACE, "", "a"),
            client.items(NAMESPACE),
            anext(client.watch(NAMESPACE, 1)),
        ):
            with pytest.raises(Unreachable):
                await attempt


async def test_a_proxy_is_used(plane, tmp_path):
    async with Relay(plane, tmp_path, proxy=True) as proxy, connect(proxy.cluster) as client:
        await client.get(NAMESPACE, "", "default")
        assert proxy.accepted == 1


@pytest.mark.parametrize(
    ("scheme", "opening", "error"),
    [("https", b"CONNECT 127.0.0.1:9 ", Unreachable), ("http", b"GET http://127.0.0.1:9/api/", ApiError)],
)
async def test_a_proxy_is_given_its_login_and_never_the_token(web_server, tmp_path, scheme, opening, error):
    cluster, heard = await web_server(b"HTTP/1.1 407 No\r\nContent-Length: 0\r\n\r\n")
    async with connect(cluster) as client:
        proxy = client.server.replace("//", "//ann:p%40ss@")
    async with connect(cluster_at(tmp_path, 9, scheme, **{"proxy-url": proxy})) as client:
        with pytest.raises(error, match="407") as failure:
            await client.get(NAMESPACE, "", "default")
    assert heard[0].startswith(opening)
    assert b"\r\nProxy-Authorization: Basic " + base64.b64encode(b"ann:p@ss") in heard[0]
    assert b"hush" not in heard[0]
    assert "ann" not in str(failure.value).replace("cannot", "")


async def test_a_proxy_that_speaks_tls_carries_the_servers_tls(plane, tmp_path, monkeypatch):
    folder = Folder(plane.directory)
    serving = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    serving.load_cert_chain(folder.apiserver_identity)
    monkeypatch.setenv("SSL_CERT_FILE", str(folder.authority.file))
    async with Relay(plane, tmp_path, proxy=True, tls=serving) as proxy, connect(proxy.cluster) as client:
        assert await client.items(NAMESPACE)
        assert proxy.accepted == 1


async def test_each_address_of_a_name_is_tried(plane, monkeypatch):
    loop = asyncio.get_running_loop()
    resolve = loop.getaddrinfo

    async def with_a_dead_one(host, port, **flags):
        return await resolve("127.0.0.2", port, **flags) + await resolve(host, port, **flags)

    monkeypatch.setattr(loop, "getaddrinfo", with_a_dead_one)
    async with connect(plane.cluster) as client:
        assert await client.get(NAMESPACE, "", "default")


async def test_an_address_that_is_only_slow_gets_its_full_time(plane, monkeypatch):
    monkeypatch.setattr(connection_pool, "_ADDRESS_SECONDS", 0)
    await test_each_address_of_a_name_is_tried(plane, monkeypatch)


async def test_a_proxy_may_give_its_answer_a_length(plane, tmp_path):
    async with Relay(plane, tmp_path, proxy=True) as proxy, connect(proxy.cluster) as client:
        proxy.greeting = b"HTTP/1.0 200 OK\r\nContent-Length: 0\r\n\r\n"
        assert await client.get(NAMESPACE, "", "default")


async def test_a_closed_client_sends_nothing_again(relay, namespace, background):
    sending = asyncio.Event()

    async def gate():
        sending.set()

    async with connect(relay.cluster, gate=gate) as client:
        await client.get(NAMESPACE, "", namespace)
        relay.silence()
        write = background(client.create(CONFIG_MAP, config_map(namespace, "a")))
        await sending.wait()
    with pytest.raises(Unreachable):
        await write
    assert relay.accepted == 1


async def test_a_user_name_cannot_add_a_header(client):
    with pytest.raises(Invalid, match="line break"):
        await client.acting_as("ann\r\nImpersonate-Group: system:masters").get(NAMESPACE, "", "default")


async def test_a_list_leaves_its_connection_for_the_next_request_unlike_an_abandoned_watch(relay, namespace):
    async with connect(relay.cluster) as client:
        version = await client.list(CONFIG_MAP, lambda _: None, namespace=namespace)
        await client.create(CONFIG_MAP, config_map(namespace, "a"))
        async with aclosing(client.watch(CONFIG_MAP, version, namespace=namespace)) as events:
            await anext(events)
        assert relay.accepted == 1
        assert await client.get(CONFIG_MAP, namespace, "a")
        assert relay.accepted == 2


async def test_stale_connections_cost_one_attempt_and_the_gate_sees_each(relay, namespace):
    passes, codes = [], []

    async def gate():
        passes.append(relay.accepted)

    async with connect(relay.cluster, gate=gate, observe=lambda *call: codes.append(call[2])) as client:
        await asyncio.gather(*(client.get(NAMESPACE, "", namespace) for _ in range(4)))
        relay.make_stale()
        await client.create(CONFIG_MAP, config_map(namespace, "a"))
        relay.make_stale()
        await client.get(CONFIG_MAP, namespace, "a")
    assert codes[4:] == [0, 201, 0, 200]
    assert passes == [4, 5], "the gate comes after the connection is made"


@pytest.mark.parametrize("write", ["timed replace", "timed delete", "json patch", "generated name"])
async def test_some_writes_are_never_sent_twice(client, relay, namespace, write):
    obj = await client.create(CONFIG_MAP, config_map(namespace, "a"))
    before = await client.items(CONFIG_MAP, namespace=namespace, fields="metadata.name!=kube-root-ca.crt")
    async with connect(relay.cluster) as relayed:
        await relayed.get(NAMESPACE, "", namespace)
        relay.lose_answers()
        writes = {
            "timed replace": lambda: relayed.replace(CONFIG_MAP, {**obj, "data": {"x": "1"}}, timeout=30),
            "timed delete": lambda: relayed.delete(CONFIG_MAP, namespace, "a", timeout=30),
            "json patch": lambda: relayed.patch(
                CONFIG_MAP, namespace, "a", [{"op": "add", "path": "/data", "value": {"x": "1"}}]
            ),
            "generated name": lambda: relayed.create(
                CONFIG_MAP, {"metadata": {"namespace": namespace, "generateName": "a-"}}
            ),
        }
        with pytest.raises(Unreachable) as failure:
            await writes[write]()
    assert failure.value.may_have_landed
    assert relay.accepted == 1
    after = await client.items(CONFIG_MAP, namespace=namespace, fields="metadata.name!=kube-root-ca.crt")
    assert after != before


async def test_a_failure_after_a_repeat_admits_that_the_first_may_have_landed(relay, namespace):
    async with connect(relay.cluster) as client:
        obj = await client.create(CONFIG_MAP, config_map(namespace, "a"))
        relay.lose_answers()
        with pytest.raises(Conflict) as failure:
            await client.replace(CONFIG_MAP, {**obj, "data": {"x": "1"}})
    assert failure.value.may_have_landed


async def test_a_timed_write_gives_up_on_silence_and_on_the_idle_connections(relay, namespace):
    async with connect(relay.cluster) as client:
        await asyncio.gather(*(client.get(NAMESPACE, "", namespace) for _ in range(3)))
        relay.silence()
        with pytest.raises(Unreachable, match="no answer in time") as failure:
            await client.create(CONFIG_MAP, config_map(namespace, "a"), timeout=0.01)
        assert failure.value.sent
        assert await client.find(CONFIG_MAP, namespace, "a") is None


@pytest.mark.parametrize("refusal", [RuntimeError("no"), TimeoutError("no"), OSError("no"), Conflict(409)])
async def test_a_gate_that_raises_stops_writes_only(plane, namespace, refusal):
    async def gate():
        raise refusal

    async with connect(plane.cluster, gate=gate) as client:
        with pytest.raises(type(refusal)) as raised:
            await client.create(CONFIG_MAP, config_map(namespace, "a"))
        assert raised.value is refusal
        await client.apply(CONFIG_MAP, config_map(namespace, "a"), dry_run=True)
        assert await client.find(CONFIG_MAP, namespace, "a") is None


async def test_writes_wait_at_a_shut_gate_while_reads_pass_and_connections_die(relay, namespace, background):
    opened, waiting = asyncio.Event(), []

    async def gate():
        waiting.append(None)
        await opened.wait()

    async with connect(relay.cluster, gate=gate) as client:
        objects = [config_map(namespace, f"a{number}", {"mine": ""}) for number in range(POOL + 1)]
        writes = [background(client.create(CONFIG_MAP, obj, timeout=60)) for obj in objects]
        await eventually(lambda: len(waiting) == POOL)
        relay.cut()
        await eventually(lambda: not relay.links)
        assert await client.items(CONFIG_MAP, namespace=namespace, labels="mine") == []
        assert await client.find(CONFIG_MAP, namespace, "a0") is None
        opened.set()
        assert len(await asyncio.gather(*writes)) == POOL + 1


async def test_requests_beyond_a_seconds_worth_wait_their_turn(client):
    client.qps = 20
    began = time.monotonic()
    await asyncio.gather(*(client.read("/livez/ping") for _ in range(30)))
    assert time.monotonic() - began > 0.45
