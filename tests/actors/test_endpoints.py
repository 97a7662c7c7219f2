"""The driver's HTTP server, as probes, scrapers and stray clients see it."""

import asyncio
import contextlib

import aiohttp
import pytest

from actors.driver.endpoints import serve_endpoints

LARGE = b"series 1\n" * 1_000_000


@pytest.fixture
async def address():
    async def metrics():
        return LARGE

    async with serve_endpoints(("127.0.0.1", 0), lambda: "no leader", metrics) as address:
        yield address


async def ask(address, method, path):
    async with aiohttp.request(method, "http://{}:{}{}".format(*address, path)) as response:
        return response.status, await response.read()


async def send(address, request):
    reader, writer = await asyncio.open_connection(*address)
    with contextlib.closing(writer), contextlib.suppress(ConnectionError):
        writer.write(request)
        writer.write_eof()
        return await reader.read()
    return b""


async def test_each_path_and_method_has_its_answer(address):
    assert await ask(address, "GET", "/healthz?verbose") == (200, b"ok\n")
    assert await ask(address, "GET", "/readyz") == (503, b"no leader\n")
    assert await ask(address, "GET", "/metrics") == (200, LARGE)
    assert await ask(address, "GET", "/") == (404, b"try /metrics, /healthz or /readyz\n")
    assert (await ask(address, "DELETE", "/healthz"))[0] == 405
    head = await send(address, b"HEAD /healthz HTTP/1.0\r\n\r\n")
    assert head.startswith(b"HTTP/1.1 200 OK\r\n") and head.endswith(b"\r\n\r\n")


async def test_a_stray_client_holds_up_no_probe_and_logs_nothing(address, caplog):
    _, silent = await asyncio.open_connection(*address)
    with contextlib.closing(silent):
        assert (await send(address, b"hello\r\n\r\n")).startswith(b"HTTP/1.1 400 ")
        assert await send(address, b"GET /healthz") == b""
        assert await ask(address, "GET", "/healthz") == (200, b"ok\n")
    assert not [record for record in caplog.records if record.levelname in ("WARNING", "ERROR")]
