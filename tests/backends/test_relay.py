import asyncio
import socket
import threading
import time
from contextlib import asynccontextmanager, suppress
from email.utils import formatdate

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from backends.config import Timeouts
from backends.http.retry_after import retry_after_seconds
from backends.interface import BackendError, NotSent, StaleConnection, TimedOut
from backends.relay import Relay
from tests.support.upstreams import OpenAIUpstream, Turn, eventually

OK = b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\n{}"


class Caller:
    def __init__(self):
        self.relay = Relay()
        self.closes = 0

    def _closed(self):
        self.closes += 1

    async def post(self, url, *, stream=False, reuse=True, headers=None, **timeouts):
        return await self.relay.post(
            f"{url}/v1/chat/completions",
            b'{"stream":  true}' if stream else b'{"z": 1,  "a": 2}',
            headers or {},
            Timeouts(**timeouts),
            reuse_connection=reuse,
            stream=stream,
            on_close=self._closed,
        )


@pytest.fixture
async def caller():
    caller = Caller()
    yield caller
    await caller.relay.close()


@pytest.fixture
def upstream():
    with OpenAIUpstream() as upstream:
        yield upstream


@pytest.fixture
def deaf_port():
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield held.getsockname()[1]


@asynccontextmanager
async def wire(talk):
    """A server that runs `talk(next_request, write)` on each connection, then hangs up."""

    async def connected(reader, writer):
        try:
            await talk(lambda: reader.readuntil(b"}"), writer.write)
        except asyncio.IncompleteReadError:
            pass
        finally:
            writer.close()

    server = await asyncio.start_server(connected, "127.0.0.1", 0)
    yield f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
    server.close()


async def drain(response):
    body = b""
    while data := await response.read():
        body += data
    return body


async def test_bytes_pass_untouched_and_the_slot_is_returned_once(caller, upstream):
    response = await caller.post(upstream.url, headers={"Authorization": "Bearer k"})
    assert b"Hello." in await drain(response)
    assert (response.status, caller.closes) == (200, 0)
    response.close()
    response.close()
    assert caller.closes == 1
    assert upstream.requests[0].body == b'{"z": 1,  "a": 2}'
    assert upstream.requests[0].headers["authorization"] == "Bearer k"


async def test_redirects_cookies_and_proxies_for_loopback_are_ignored(caller, upstream, deaf_port, monkeypatch):
    monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{deaf_port}")
    monkeypatch.setenv("no_proxy", "")
    upstream.script(Turn(status=307, headers={"Location": "/v1/completions", "Set-Cookie": "a=b", "Retry-After": "7"}))
    response = await caller.post(upstream.url)
    assert (response.status, response.retry_after_seconds) == (307, 7)
    await caller.post(upstream.url)
    assert [request.headers.get("cookie") for request in upstream.requests] == [None, None]


async def test_other_hosts_are_reached_through_the_proxy(caller, upstream, monkeypatch):
    monkeypatch.setenv("http_proxy", upstream.url)
    monkeypatch.setenv("no_proxy", "")
    await caller.post("http://engine.invalid")
    assert upstream.requests[0].headers["host"] == "engine.invalid"


@pytest.mark.parametrize("headers", [{}, {"Authorization": "Bearer hunter2"}, {"x-api-key": "hunter2\n"}])
async def test_an_unreachable_upstream_is_named_without_its_secrets(caller, deaf_port, headers):
    with pytest.raises(NotSent, match=f"127.0.0.1:{deaf_port}") as raised:
        await caller.post(f"http://me:hunter2@127.0.0.1:{deaf_port}", headers=headers)
    assert "hunter2" not in str(raised.value)
    assert caller.closes == 1


async def test_a_request_lost_on_a_kept_connection_is_reported_and_not_sent_twice(caller):
    seen = []

    async def answer_only_the_first(next_request, write):
        seen.append(await next_request())
        write(OK)
        seen.append(await next_request())

    async with wire(answer_only_the_first) as url:
        assert await drain(await caller.post(url)) == b"{}"
        with pytest.raises(StaleConnection):
            await caller.post(url)
    assert len(seen) == 2


async def test_a_stray_part_of_a_response_never_reaches_the_next_caller(caller):
    async def talk(next_request, write):
        if b"stream" in await next_request():
            write(OK)
        else:
            write(OK + b"HTTP/1.1 200 OK\r\nContent-Length: 6\r\n\r\nsec")
            await next_request()
            write(b"ret" + OK)

    async with wire(talk) as url:
        await drain(await caller.post(url))
        with suppress(BackendError):
            assert await drain(await caller.post(url, stream=True)) == b"{}"


async def test_a_request_lost_on_a_fresh_connection_is_not_sent_twice(caller):
    seen = []

    async def hang_up(next_request, write):
        seen.append(await next_request())

    async with wire(hang_up) as url:
        with pytest.raises(BackendError) as raised:
            await caller.post(url)
    assert not isinstance(raised.value, NotSent)
    assert len(seen) == 1


@pytest.mark.parametrize(("reuse", "expected"), [(True, 1), (False, 3)])
async def test_connections_are_reused_only_if_asked(caller, reuse, expected):
    connections = []

    async def answer_all(next_request, write):
        connections.append(write)
        while await next_request():
            write(OK)

    async with wire(answer_all) as url:
        for _ in range(3):
            response = await caller.post(url, reuse=reuse)
            await drain(response)
            response.close()
    assert len(connections) == expected


async def test_cancelling_before_the_headers_hangs_up_and_returns_the_slot(caller, upstream):
    upstream.script(Turn(gate=threading.Event()))
    task = asyncio.create_task(caller.post(upstream.url))
    await eventually(lambda: upstream.requests)
    task.cancel()
    await eventually(lambda: upstream.requests[0].disconnected)
    assert caller.closes == 1


async def test_closing_an_unfinished_stream_hangs_up(caller, upstream):
    upstream.script(Turn(token_delay=60))
    response = await caller.post(upstream.url, stream=True)
    await response.read()
    response.close()
    await eventually(lambda: upstream.requests[0].disconnected)


async def test_a_cut_stream_is_an_error(caller, upstream):
    upstream.script(Turn("a b c", fault="close_after_two"))
    with pytest.raises(BackendError, match="before its answer was complete"):
        await drain(await caller.post(upstream.url, stream=True))


@pytest.mark.parametrize("turn", [Turn(delay=60), Turn(fault="stall")])
async def test_first_token_covers_the_whole_of_a_plain_answer(caller, upstream, turn):
    upstream.script(turn)
    with pytest.raises(TimedOut, match="first_token"):
        await drain(await caller.post(upstream.url, first_token="50ms"))


async def test_keep_alive_comments_do_not_extend_first_token(caller):
    async def only_comments(next_request, write):
        await next_request()
        write(b"HTTP/1.1 200 OK\r\n\r\n")
        for _ in range(500):
            write(b": ping\n\n")
            await asyncio.sleep(0.01)

    async with wire(only_comments) as url:
        with pytest.raises(TimedOut, match="first_token"):
            await drain(await caller.post(url, stream=True, first_token="100ms"))


async def test_silence_after_the_first_event_times_out_even_if_reads_are_interrupted(caller, upstream):
    upstream.script(Turn(token_delay=60))
    response = await caller.post(upstream.url, stream=True, idle="100ms")
    await response.read()
    response.began()
    with pytest.raises(TimedOut, match="idle"):
        for _ in range(200):
            with suppress(TimeoutError):
                await asyncio.wait_for(response.read(), 0.02)


async def test_neither_a_long_answer_nor_a_slow_reader_times_out(caller, upstream):
    upstream.script(Turn("word " * 40, token_delay=0.03))
    response = await caller.post(upstream.url, stream=True, first_token="500ms", idle="300ms")
    response.began()
    await response.read()
    await response.read()
    await asyncio.sleep(0.4)
    assert (await drain(response)).endswith(b"data: [DONE]\n\n")


async def test_get_json_tells_an_absent_page_from_an_absent_server(caller, upstream, deaf_port):
    assert await caller.relay.get_json(f"{upstream.url}/health", {}, 5) == {"status": "ok"}
    assert await caller.relay.get_json(f"{upstream.url}/props", {}, 5) is None
    with pytest.raises(NotSent):
        await caller.relay.get_json(f"http://127.0.0.1:{deaf_port}/health", {}, 5)


def test_retry_after_is_read_in_each_form():
    assert retry_after_seconds({"retry-after": "9", "retry-after-ms": "1500"}) == 1.5
    assert 3500 < retry_after_seconds({"retry-after": formatdate(time.time() + 3600, usegmt=True)}) <= 3600
    assert retry_after_seconds({"retry-after": formatdate(0, usegmt=True)}) == 0
    assert [retry_after_seconds({"retry-after": value}) for value in ("soon", "nan", "inf")] == [None] * 3


@settings(derandomize=True)
@given(st.text() | st.floats().map(str) | st.from_regex(r"\d+ Jan \d+ \d+:\d+:\d+ GMT", fullmatch=True))
def test_any_retry_after_gives_a_usable_wait_or_none(value):
    seconds = retry_after_seconds({"retry-after": value})
    assert seconds is None or 0 <= seconds < float("inf")


@pytest.mark.parametrize(
    "reply",
    [
        b"HTTP/1.1 100 Continue\r\n\r\n" + OK,
        b"HTTP/1.0 200 OK\r\n\r\n{}",
        b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n1\r\n{\r\n1\r\n}\r\n0\r\nA-Trailer: 1\r\n\r\n",
    ],
)
async def test_an_answer_may_be_framed_in_any_way_and_come_byte_by_byte(caller, reply):
    async def talk(next_request, write):
        await next_request()
        for byte in reply:
            write(bytes([byte]))
            await asyncio.sleep(0)

    async with wire(talk) as url:
        assert await drain(await caller.post(url)) == b"{}"


@pytest.mark.parametrize("reply", [b"SSH-2.0-Server\r\n\r\n", OK[:-1]])
async def test_what_is_not_a_whole_http_answer_is_an_error(caller, reply):
    async def talk(next_request, write):
        await next_request()
        write(reply)

    async with wire(talk) as url:
        with pytest.raises(BackendError):
            await drain(await caller.post(url))


async def test_a_large_answer_survives_a_reader_that_starts_late_and_its_connection_is_used_again(caller):
    body = bytes(range(256)) * 20_000

    async def talk(next_request, write):
        for reply in (b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%b" % (len(body), body), OK):
            await next_request()
            write(reply)

    async with wire(talk) as url:
        response = await caller.post(url)
        await asyncio.sleep(0.05)
        assert (await drain(response) == body, await drain(await caller.post(url))) == (True, b"{}")
