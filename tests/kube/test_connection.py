"""The wire, against servers that answer as proxies and load balancers may."""

import asyncio
import contextlib
import gc
import weakref

import pytest
import uvloop
from hypothesis import given, settings
from hypothesis import strategies as st

from fleet.kube.connection import BACKLOG, Connection, NotHttp, head
from support.waiting import eventually

REQUEST = head("GET", "/", [])
OK = b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok"
CHUNKED = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"


@contextlib.asynccontextmanager
async def connected():
    """A connection, and the writer at its far end."""
    accepted = asyncio.Queue()
    async with await asyncio.start_server(lambda _, far: accepted.put_nowait(far), "127.0.0.1", 0) as server:
        near = Connection(memoryview(bytearray(4096)))
        await asyncio.get_running_loop().create_connection(lambda: near, *server.sockets[0].getsockname())
        far = await accepted.get()
        try:
            yield near, far
        finally:
            near.close()
            far.transport.abort()


async def answered(near, far, answer, *, then_close=False, stream=False, timeout=60):
    asking = asyncio.ensure_future(near.ask(REQUEST, timeout, stream=stream))
    await asyncio.sleep(0)
    far.write(answer)
    if then_close:
        far.write_eof()
    return await asking


@pytest.mark.parametrize(
    ("answer", "reusable"),
    [
        (OK, True),
        (CHUNKED + b"1\r\no\r\n1\r\nk\r\n0\r\nTrailer: x\r\n\r\n", True),
        (b"HTTP/1.1 100 Continue\r\n\r\n" + OK, True),
        (OK.replace(b"Content-Length", b"connection: close\r\ncontent-length"), False),
        (OK + OK.replace(b"ok", b"no"), False),
    ],
)
async def test_an_answer_is_read_however_it_is_framed(answer, reusable):
    async with connected() as (near, far):
        assert await answered(near, far, answer) == b"ok"
        assert (near.status, near.is_open) == (200, reusable)
        if reusable:
            assert await answered(near, far, OK) == b"ok"


async def test_an_answer_without_a_length_ends_with_its_connection():
    async with connected() as (near, far):
        assert await answered(near, far, b"HTTP/1.0 200 OK\r\n\r\nok", then_close=True) == b"ok"


@settings(max_examples=40)
@given(st.sampled_from([OK, CHUNKED + b"2\r\nok\r\n0\r\n\r\n"]), st.data())
def test_an_answer_that_is_cut_short_is_never_taken_for_whole(answer, data):
    async def ask(part):
        async with connected() as (near, far):
            await answered(near, far, part, then_close=True)

    with pytest.raises(ConnectionError):
        uvloop.run(ask(answer[: data.draw(st.integers(0, len(answer) - 1))]))


async def test_another_protocol_is_named_as_such():
    async with connected() as (near, far):
        with pytest.raises(NotHttp):
            await answered(near, far, b"SSH-2.0\r\n")


async def test_bytes_that_nobody_asked_for_end_the_connection():
    async with connected() as (near, far):
        far.write(b"HTTP/1.1 408 Request Timeout\r\nContent-Length: 0\r\n\r\n")
        await eventually(lambda: not near.is_open)
        with pytest.raises(ConnectionError):
            await near.ask(REQUEST, 60)


async def test_a_cancelled_request_leaves_its_answer_to_no_other():
    async with connected() as (near, _):
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(near.ask(REQUEST, 60), 0.01)
        assert not near.is_open


async def test_each_request_has_its_own_deadline():
    async with connected() as (near, far):
        await answered(near, far, OK, timeout=600)
        with pytest.raises(TimeoutError):
            await near.ask(REQUEST, 0.01)


async def test_an_idle_connection_closes():
    async with connected() as (near, far):
        await answered(near, far, OK)
        near.mark_idle(0.01)
        await eventually(lambda: not near.is_open)


async def test_a_lost_connection_lets_go_of_its_transport():
    async with connected() as (near, far):
        transport = weakref.ref(near.transport)
        far.close()
        await eventually(lambda: near.transport is not transport())
        gc.collect()
        assert transport() is None


async def test_a_refused_stream_comes_whole_with_its_advice():
    async with connected() as (near, far):
        answer = OK.replace(b"200 OK", b"429 No\r\nretry-AFTER: 7")
        assert await answered(near, far, answer, stream=True) == b"ok"
        assert (near.status, near.retry_after) == (429, "7")


async def test_a_stream_that_breaks_first_gives_what_it_brought():
    async with connected() as (near, far):
        await answered(near, far, CHUNKED + b"2\r\nok\r\n", then_close=True, stream=True)
        await eventually(lambda: not near.is_open)
        assert await near.read(100) == b"ok"
        with pytest.raises(ConnectionError):
            await near.read(100)


async def test_a_slow_reader_holds_the_server_back_and_loses_nothing():
    body = bytes(range(256)) * BACKLOG
    async with connected() as (near, far):
        await answered(near, far, CHUNKED + b"%x\r\n%b\r\n0\r\n\r\n" % (len(body), body), stream=True)
        await eventually(lambda: not near.transport.is_reading())
        assert far.transport.get_write_buffer_size() > 0
        got = bytearray()
        while data := await near.read(100_000):
            got += data
        assert got == body


@pytest.mark.parametrize(
    ("target", "value"), [("/a b", ""), ("/a\r\nX: y", ""), ("/é", ""), ("/", "a\r\nX: y"), ("/", "\0")]
)
def test_no_text_breaks_out_of_its_place(target, value):
    with pytest.raises(ValueError, match="control character"):
        head("GET", target, [("Impersonate-User", value)])
