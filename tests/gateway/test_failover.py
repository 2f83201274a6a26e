"""Upstreams that fail, stall and overflow, and clients that leave."""

import threading
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest

from gateway.web import client
from tests.support.gateways import HELLO, free_port, in_order, local, paid, read_until, request_id_in, until
from tests.support.upstreams import Turn

LONG = "one two three four five six seven eight"
OVERFLOWS = {
    "llama.cpp": {"type": "exceed_context_size_error", "message": "too big", "n_prompt_tokens": 5000, "n_ctx": 4096},
    "sglang": "Input length (5000 tokens) exceeds the maximum allowed length (4096 tokens).",
    "older sglang": "The input (5000 tokens) is longer than the model's context length (4096 tokens).",
    "anthropic": "prompt is too long: 5000 tokens > 4096 maximum",
}


@pytest.fixture
def pair(start, engine, second_engine):
    first = local(engine, timeouts={"first_token": "300ms", "idle": "300ms"})
    return start(backends={"first": first, "second": local(second_engine)}, routes=in_order("first", "second"))


def text_of(stream):
    return "".join(chunk.choices[0].delta.content or "" for chunk in stream)


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    "fault",
    [
        *(Turn(status=status) for status in (401, 404, 429, 500)),
        *(Turn(fault=fault) for fault in ("close_before_events", "error_event_first", "html", "stall")),
    ],
    ids=lambda turn: turn.fault or turn.status,
)
def test_a_failure_before_the_first_byte_goes_to_the_next_backend(pair, engine, fault, stream):
    engine.script(fault)
    reply = pair.chat(stream=stream)
    assert (reply.status, reply.backend, b"Hello." in reply.body) == (200, "second", True)
    attempts = pair.record(reply.id)["attempts"]
    assert [(each["backend"], each["outcome"]) for each in attempts] == [("first", "failed"), ("second", "ok")]


@pytest.mark.parametrize("fault", ["close_after_two", "clean_end_after_two", "error_event_after_two"])
def test_a_stream_that_breaks_off_raises_in_the_sdk(pair, engine, second_engine, fault):
    engine.script(Turn(LONG, fault=fault, token_delay=0.02))
    stream = pair.openai().chat.completions.create(model="auto", messages=HELLO, stream=True)
    with pytest.raises(openai.APIError, match="first: "):
        text_of(stream)
    assert pair.record(stream.response.headers["x-stoker-request-id"])["status"] == "failed"
    assert second_engine.requests == []


def test_a_stream_that_fails_everywhere_keeps_its_status(pair, engine, second_engine):
    engine.script(Turn(status=500))
    second_engine.script(Turn(fault="error_event_first", error={"message": "The queue is full.", "code": 503}))
    reply = pair.chat(stream=True)
    assert (reply.status, "The queue is full." in reply.json["error"]["message"]) == (503, True)


def test_another_replica_is_tried_first(start, engine):
    urls = [f"http://127.0.0.1:{free_port()}", engine.url]
    gateway = start(backends={"pool": local(engine, url=urls)})
    assert [gateway.chat().status for _ in range(4)] == [200] * 4


def test_retry_after_is_kept_and_passed_on(start, engine):
    engine.script(Turn(status=429, headers={"retry-after": "30"}))
    gateway = start(backends={"small": local(engine)})
    replies = [gateway.chat(), gateway.chat()]
    assert [(r.status, 25 < int(r.headers["retry-after"]) <= 30) for r in replies] == [(429, True)] * 2
    assert len(engine.requests) == 1


def test_a_backend_that_keeps_failing_is_rested_unless_it_is_the_only_one(pair, engine):
    engine.default = Turn(status=500)
    assert [pair.chat().backend for _ in range(10)] == ["second"] * 10
    assert len(engine.requests) < 6
    assert pair.metric("stoker_backend_up", backend="first") == 0
    engine.default = Turn()
    assert pair.chat(model="first").status == 200


def test_attempts_are_bounded(start, engine):
    engine.default = Turn(status=500)
    gateway = start(backends={name: local(engine) for name in "abc"}, routes=in_order(*"abc", max_attempts=2))
    assert (gateway.chat().status, len(engine.requests)) == (502, 2)


@pytest.mark.parametrize("how", ["header", "rule", "key"])
def test_a_local_only_request_never_reaches_the_cloud(start, engine, openai_api, how):
    engine.default = Turn(status=500)
    rules = [{"use": ["small", "big"]}, {"when": {"task": "private"}, "local_only": True}]
    gateway = start(
        backends={"small": local(engine), "big": paid(openai_api)},
        routes=in_order("small", "big", rules=rules),
        keys=[{"name": "me", "key": "secret-1", "admin": True, "local_only": how == "key"}],
    )
    headers = {"header": {"x-stoker-local-only": "True"}, "rule": {"x-stoker-task": "private"}}.get(how)
    assert (gateway.chat(headers=headers).status, openai_api.requests) == (502, [])


@pytest.mark.parametrize("said", OVERFLOWS.values(), ids=OVERFLOWS)
@pytest.mark.parametrize("on_overflow", ["spill", "refuse"])
def test_an_engines_overflow_spills_or_tells_the_client_to_compact(start, engine, openai_api, said, on_overflow):
    engine.script(Turn(status=400, error=said))
    backends = {"small": local(engine), "big": paid(openai_api)}
    reply = start(backends=backends, routes=in_order("small", "big", on_overflow=on_overflow)).chat(stream=True)
    if on_overflow == "spill":
        assert reply.backend == "big"
    else:
        assert (reply.status, reply.json["error"]["code"], openai_api.requests) == (400, "context_length_exceeded", [])
        assert "4096 tokens. However, your messages resulted in 5000" in reply.json["error"]["message"]


def test_a_prompt_that_clearly_does_not_fit_is_not_sent(start, engine):
    reply = start(backends={"small": local(engine, context=100)}).chat([{"role": "user", "content": "word " * 500}])
    assert (reply.status, reply.json["error"]["code"], engine.requests) == (400, "context_length_exceeded", [])


def test_max_tokens_is_lowered_to_fit_and_corrected_by_the_engines_own_count(start, engine):
    said = "Requested token count exceeds the model's maximum context length of 4096 tokens. You requested a total"
    engine.script(Turn(status=400, error=f"{said} of 4190 tokens: 100 tokens from the input messages and 4090 more."))
    reply = start(backends={"small": local(engine, context=4096)}).chat(max_tokens=128_000)
    first, second = (request.json["max_tokens"] for request in engine.requests)
    assert (reply.status, first < 4096, 3990 <= second <= 3996) == (200, True, True)


@pytest.mark.parametrize("stream", [False, True])
def test_a_client_that_leaves_before_the_first_token_frees_everything(start, engine, second_engine, stream):
    engine.script(Turn(gate=threading.Event()))
    backends = {"first": local(engine, max_concurrent=1), "second": local(second_engine)}
    gateway = start(backends=backends, routes=in_order("first", "second"))
    with gateway.begin({"stream": stream}):
        until(lambda: engine.requests)
        with gateway.begin({"stream": stream}):
            until(lambda: gateway.backend("first")["waiting"] == 1)
        until(lambda: gateway.backend("first")["waiting"] == 0)
    until(lambda: engine.requests[0].disconnected)

    assert gateway.chat().backend == "first"
    assert (len(engine.requests), second_engine.requests) == (2, [])
    assert gateway.metric("stoker_requests_total", status="cancelled") == 2


def test_a_full_queue_is_refused_at_once(start, engine):
    engine.script(Turn(gate=threading.Event()))
    gateway = start(backends={"small": local(engine, max_concurrent=1, max_queue=0)})
    with gateway.begin({}):
        until(lambda: engine.requests)
        reply = gateway.chat()
    assert (reply.status, "max_queue" in reply.json["error"]["message"]) == (503, True)


def test_keep_alives_hold_a_slow_stream_and_failover_goes_on_behind_them(start, engine, second_engine, monkeypatch):
    monkeypatch.setattr(client, "QUIET_SECONDS", 0.05)
    gate = threading.Event()
    engine.script(Turn(status=500, gate=gate))
    backends = {"first": local(engine), "second": local(second_engine)}
    gateway = start(backends=backends, routes=in_order("first", "second"))
    with gateway.begin({"stream": True}) as connection:
        head = read_until(connection, b": keep-alive")
        gate.set()
        rest = read_until(connection, b"[DONE]")
    assert (b" 200 " in head, b"x-stoker-backend" in head, b"Hello." in rest) == (True, False, True)
    assert gateway.record(request_id_in(head))["backend"] == "second"


def test_a_client_that_stops_reading_is_let_go(start, engine, monkeypatch):
    monkeypatch.setattr(client, "QUIET_SECONDS", 0.05)
    monkeypatch.setattr(client, "STALL_SECONDS", 0.2)
    engine.script(Turn(("x" * 100_000 + " ") * 300))
    gateway = start(backends={"small": local(engine)})
    with gateway.begin({"stream": True}):
        until(lambda: gateway.metric("stoker_requests_total", status="cancelled"))
    assert gateway.backend("small")["in_flight"] == 0


def test_retry_after_binds_the_requests_already_queued(start, engine):
    engine.default = Turn(status=429, headers={"retry-after": "30"}, delay=0.2)
    gateway = start(backends={"small": local(engine, max_concurrent=1)})
    with ThreadPoolExecutor(5) as pool:
        assert [reply.status for reply in pool.map(lambda _: gateway.chat(), range(5))] == [429] * 5
    assert len(engine.requests) == 1


def test_a_provider_without_credit_is_passed_over_though_it_says_400(pair, engine):
    engine.script(Turn(status=400, error="Your credit balance is too low to access the API."))
    assert pair.chat().backend == "second"


def test_an_estimate_alone_never_cuts_a_limit_that_may_fit(start, engine):
    start(backends={"small": local(engine, context=1024)}).chat(
        [{"role": "user", "content": "x" * 4000}], max_tokens=200
    )
    assert engine.requests[0].json["max_tokens"] == 200
