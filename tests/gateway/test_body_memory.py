"""All the bodies in memory together have a limit, which no key and no kind of request can take for itself."""

import gc
import gzip
import http.client
import json
import threading

import openai
import pytest

from gateway.errors import UserError
from gateway.pipeline.request import RequestContext
from tests.support.gateways import local, until
from tests.support.upstreams import Tokens, Turn

MIB = 2**20
KEYS = [{"name": "ann", "key": "key-of-ann", "admin": True}, {"name": "bob", "key": "key-of-bob"}]
CHAT = "/v1/chat/completions"


def picture(size_mib):
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64," + "A" * (size_mib * MIB)}}
    return [{"role": "user", "content": [image]}]


def body_of(size_mib):
    return json.dumps({"model": "auto", "messages": picture(size_mib)}).encode()


@pytest.fixture
def gate():
    return threading.Event()


@pytest.fixture
def gateway(start, engine):
    engine.default = lambda request: Turn(usage=Tokens(1000, 1))
    return start(server={"body_memory": "64MiB"}, keys=KEYS, backends={"small": local(engine, images=True)})


@pytest.fixture
def full(gateway, engine, gate, stack):
    """Ann's two requests under way have 40 of the 42 MiB that her large ones may have."""
    engine.script(*[Turn(gate=gate, usage=Tokens(1000, 1))] * 2)
    stack.callback(gate.set)
    for _ in range(2):
        stack.enter_context(gateway.begin({"messages": picture(20)}))
    until(lambda: len(engine.requests) == 2)
    return gateway


def test_a_key_past_its_share_is_told_to_come_back_and_then_gets_in(full, gate):
    with pytest.raises(openai.RateLimitError, match=r"64 MiB.*server\.body_memory") as refusal:
        full.openai().chat.completions.create(model="auto", messages=picture(3))
    headers = refusal.value.response.headers
    assert (headers["retry-after"], "x-should-retry" in headers) == ("2", False)
    assert "server.body_memory" in json.dumps(full.record(headers["x-stoker-request-id"]))

    gate.set()
    until(lambda: full.chat(picture(3)).status == 200)


def test_small_requests_and_other_keys_still_pass(full):
    replies = [full.chat(), full.chat(picture(3), key="key-of-bob"), full.chat(picture(13), key="key-of-bob")]
    assert [reply.status for reply in replies] == [200, 200, 503]


def test_every_form_of_body_counts_at_its_real_size(full):
    body = body_of(3)
    chunked = http.client.HTTPConnection("127.0.0.1", full.port)
    chunked.request("POST", CHAT, iter([body[:MIB], body[MIB:]]), {"x-api-key": "key-of-ann"})
    assert chunked.getresponse().status == 429
    chunked.close()
    assert full.request(CHAT, gzip.compress(body, 1), {"content-encoding": "gzip"}).status == 429
    assert full.request("/stoker/explain", body).status == 429
    assert full.request(CHAT, body_of(16)).status == 429  # urllib has the connection closed after the answer


def test_a_stalled_upload_holds_only_what_it_has_sent(gateway, stack):
    for _ in range(3):
        stalled = http.client.HTTPConnection("127.0.0.1", gateway.port)
        stack.callback(stalled.close)
        stalled.request("POST", CHAT, b"{", {"x-api-key": "key-of-ann", "content-length": str(30 * MIB)})
    assert gateway.chat(picture(13)).status == 200


def test_a_large_request_that_waited_for_a_slot_goes_out_whole(start, engine, gate):
    engine.script(Turn(gate=gate), Turn(usage=Tokens(1000, 1)))
    gateway = start(backends={"small": local(engine, images=True, max_concurrent=1)})
    with gateway.begin({}), until(lambda: engine.requests and gateway.begin({"messages": picture(2)})):
        until(lambda: gateway.backend("small")["waiting"] == 1)
        gate.set()
        until(lambda: len(engine.requests) == 2)
    assert engine.requests[1].json["messages"] == picture(2)


@pytest.mark.parametrize("status", [400, 500])
def test_a_failed_request_is_freed_without_waiting_for_the_collector(gateway, engine, stack, status):
    engine.default = lambda request: Turn(status=status)
    gc.disable()
    stack.callback(gc.enable)
    assert gateway.chat().status >= 400
    until(lambda: not any(type(each) is RequestContext for each in gc.get_objects()))


def test_a_limit_that_the_largest_request_would_never_fit_is_refused(start, engine):
    with pytest.raises(UserError, match="at least 64MiB"):
        start(server={"body_memory": "32MiB"}, backends={"small": local(engine)})


def test_nesting_is_still_measured_on_both_sides_of_a_large_image(gateway):
    nested = b'%b"%b",%b0%b' % (b"[" * 150, b"A" * MIB, b"[" * 100, b"]" * 250)
    reply = gateway.request(CHAT, b'{"messages":[{"role":"user","content":"Hi"}],"metadata":%b}' % nested)
    assert (reply.status, b"nested more than 200" in reply.body) == (400, True)
