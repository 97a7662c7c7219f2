import asyncio
import socket
from contextlib import asynccontextmanager, suppress
from urllib.parse import urlsplit

import pytest
import yaml

from fleet.errors import UserError
from fleet.kube.client import connect
from fleet.kube.config import Cluster
from fleet.kube.errors import Unreachable
from fleet.kube.kinds import NAMESPACE
from fleet.kube.proxies import proxy_for


def chosen(server, configured="", **environment):
    proxy = proxy_for(urlsplit(f"https://{server}"), configured, environment)
    return proxy and proxy.geturl()


@pytest.mark.parametrize(
    ("no_proxy", "straight", "by_proxy"),
    [
        ("", "localhost 127.0.0.2 [::1]", "127.example 10.96.0.1"),
        ("a.example, *", "10.96.0.1 b.example", ""),
        ("10.96.0.1/12,fd00::/8", "10.100.0.1 [fd00::1]:6443 [::ffff:10.96.0.1]", "10.112.0.1 a.example"),
        ("10.96.0.1,fd00::1", "10.96.0.1:6443 [fd00:0::1]", "110.96.0.1 [fd00::2]"),
        ("10.96.0.1:443,[fd00::1]:6443", "10.96.0.1 [fd00::1]:6443", "10.96.0.1:6443 [fd00::1]"),
        (" Corp.Example ", "corp.example a.b.CORP.example", "acorp.example"),
        ("*.corp.example", "a.corp.example", "corp.example"),
        (".corp.example:6443", "a.corp.example:6443", "a.corp.example corp.example:6443"),
        ("bücher.example", "xn--bcher-kva.example", "bucher.example"),
        (",:443,0.1,10.96.0.0/99,a/b,[", "", "10.96.0.1 a.example"),
    ],
)
def test_no_proxy_is_read_as_go_reads_it(no_proxy, straight, by_proxy):
    wanted = dict.fromkeys(straight.split()) | dict.fromkeys(by_proxy.split(), "http://proxy:3128")
    assert {
        server: chosen(server, HTTPS_PROXY="proxy:3128", NO_PROXY=no_proxy) for server in wanted
    } == wanted


def test_the_kubeconfig_goes_before_upper_case_variables_and_those_before_lower_case():
    assert chosen("localhost", "socks5://a", HTTPS_PROXY="b", NO_PROXY="*") == "socks5://a"
    assert chosen("api", HTTPS_PROXY="b", https_proxy="c", NO_PROXY="x", no_proxy="*") == "http://b"
    assert chosen("api", HTTPS_PROXY="", https_proxy="c") == "http://c"
    assert chosen("api", HTTP_PROXY="d", ALL_PROXY="e") is None


@pytest.mark.parametrize("proxy", ["socks4://ann:hush@a", "http://", "http://a:port", "http://a..b"])
def test_an_address_of_no_proxy_is_refused_without_being_quoted(proxy):
    with pytest.raises(UserError, match=r"^proxy-url must be an .* or socks5:// address$"):
        chosen("api", proxy)


@asynccontextmanager
async def socks_proxy(plane, folder, login):
    """It leads to the plane whatever it is asked for. Gives a cluster behind it, and the requests."""
    asked, writers = [], []

    async def counted(reader):
        return await reader.readexactly((await reader.readexactly(1))[0])

    async def pump(reader, writer):
        with suppress(OSError):
            while data := await reader.read(65536):
                writer.write(data)
        writer.close()

    async def serve(reader, writer):
        writers.append(writer)
        await reader.readexactly(1)
        await counted(reader)
        writer.write(b"\5\2")
        await reader.readexactly(1)
        if (await counted(reader), await counted(reader)) != (b"ann", b"p@ss"):
            return writer.write(b"\1\1")
        writer.write(b"\1\0")
        assert await reader.readexactly(4) == b"\5\1\0\3"
        asked.append((await counted(reader), int.from_bytes(await reader.readexactly(2))))
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", plane.port)
        writers.append(far_writer)
        writer.write(b"\5\0\0\1" + bytes(6))
        return await asyncio.gather(pump(reader, far_writer), pump(far_reader, writer))

    server = await asyncio.start_server(serve, "127.0.0.1", 0)
    try:
        yield behind(plane, folder, f"{login}@127.0.0.1:{server.sockets[0].getsockname()[1]}"), asked
    finally:
        for each in (server, *writers):
            each.close()


def behind(plane, folder, proxy):
    config = yaml.safe_load(plane.kubeconfig.read_text())
    change = {"server": f"https://localhost:{plane.port}", "proxy-url": f"socks5://{proxy}"}
    config["clusters"][0]["cluster"].update(change)
    (folder / "config").write_text(yaml.safe_dump(config))
    return Cluster(str(folder / "config"))


async def test_a_socks_proxy_is_given_its_login_and_the_servers_name(plane, tmp_path):
    async with socks_proxy(plane, tmp_path, "ann:p%40ss") as (cluster, asked), connect(cluster) as client:
        assert await client.items(NAMESPACE)
        assert await client.get(NAMESPACE, "", "default")
    assert asked == [(b"localhost", plane.port)]


@pytest.mark.parametrize("login", ["ann:wrong", "ann"])
async def test_a_socks_proxy_that_refuses_is_named_as_the_cause(plane, tmp_path, login):
    async with socks_proxy(plane, tmp_path, login) as (cluster, _), connect(cluster) as client:
        with pytest.raises(Unreachable, match="the SOCKS proxy refused") as failure:
            await client.get(NAMESPACE, "", "default")
    assert not failure.value.sent and "wrong" not in str(failure.value)


async def test_a_socks_proxy_that_is_down_is_not_bypassed(plane, tmp_path):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        async with connect(behind(plane, tmp_path, f"127.0.0.1:{closed.getsockname()[1]}")) as client:
            with pytest.raises(Unreachable, match="connection refused"):
                await client.get(NAMESPACE, "", "default")
