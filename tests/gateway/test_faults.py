"""The process is told to stop, is killed, or runs out of disk."""

import asyncio
import json
import resource
import sqlite3
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import msgspec
import pytest

from gateway.config.reader import read_config
from gateway.ledger.packing import unpack
from gateway.policy import Policy
from gateway.stoker import running
from tests.backends.fakes import FakeEngine
from tests.support.gateways import HELLO, Gateway, in_order, local, paid, read_until, request_id_in, until
from tests.support.upstreams import Tokens, Turn

ENDLESS = Turn("word " * 5000, token_delay=0.02)
STREAMS = {
    "/v1/chat/completions": {},
    "/v1/messages": {"max_tokens": 9000},
    "/v1/responses": {"input": "Hello?"},
}


def stored(gateway):
    with closing(sqlite3.connect(gateway.folder / "state" / "ledger.sqlite")) as database:
        return {
            name: msgspec.to_builtins(unpack(record))
            for name, record in database.execute("SELECT id, record FROM requests")
        }


def test_when_the_drain_runs_out_clients_get_an_error_and_every_request_is_stored(launch, stack, openai_api):
    openai_api.default = ENDLESS
    gateway = launch(backends={"big": paid(openai_api)}, server={"drain": "1s"})
    streams = [stack.enter_context(gateway.begin(body | {"stream": True}, path)) for path, body in STREAMS.items()]
    ids = [request_id_in(read_until(stream, b"\r\n\r\n")) for stream in streams]
    plain = stack.enter_context(gateway.begin({}))
    until(lambda: len(openai_api.requests) == 4)

    gateway.process.terminate()

    for stream in streams:
        assert b"shutting down" in read_until(stream, b"\r\n0\r\n\r\n")[-600:]
    refusal = read_until(plain, b"shutting down")
    assert (refusal[:12], gateway.process.wait(20), "Traceback" in gateway.log) == (b"HTTP/1.1 503", 0, False)
    records = stored(gateway)
    assert records.keys() == {*ids, request_id_in(refusal)}
    assert {(each["status"], each["error"], each["cost_usd"] > 0) for each in records.values()} == {
        ("failed", "unavailable", True)
    }


def test_sigkill_keeps_feedback_the_budget_and_all_but_the_last_second(launch, start, engine, openai_api):
    openai_api.default = Turn(usage=Tokens(10, 1000))
    config = {
        "backends": {"small": local(engine), "big": paid(openai_api, price={"input": 1, "output": 1000})},
        "routes": in_order("small"),
        "budget": {"usd": 2.01, "per": "month"},
    }
    gateway = launch(**config)
    older = [gateway.chat().id for _ in range(20)]
    time.sleep(1)  # the promise itself: nothing but time has them stored
    assert stored(gateway).keys() == set(older)
    assert gateway.chat(model="big", max_tokens=1000).status == 200
    openai_api.script(Turn(gate=threading.Event()))
    with gateway.begin({"model": "big", "max_tokens": 1000}):
        until(lambda: len(openai_api.requests) == 2)
        judged = gateway.chat().id
        assert gateway.request("/v1/feedback", {"id": judged, "accepted": False}).status == 200
        gateway.process.kill()
        gateway.process.wait()

    with closing(sqlite3.connect(gateway.folder / "state" / "ledger.sqlite")) as database, database:
        assert database.execute("UPDATE holds SET expires_at = expires_at - 30").rowcount == 1  # half a minute on
    restarted = start(**config)
    assert restarted.record(judged)["verdict"] == "rejected"
    assert restarted.status()["budgets"][0]["spent_usd"] == pytest.approx(2, rel=0.01)
    assert (restarted.chat(model="big", max_tokens=1000).status, len(openai_api.requests)) == (402, 2)


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs Linux")
def test_while_no_file_can_be_written_serving_goes_on_and_afterwards_all_is_stored(launch, engine, openai_api):
    """The limit binds the log as well as the ledger. tests/live/test_full_disk.py fills a real disk."""
    backends = {"big": paid(openai_api), "broken": local(engine), "small": local(engine)}
    gateway = launch(backends=backends, routes=in_order(*backends))
    before = resource.prlimit(gateway.process.pid, resource.RLIMIT_FSIZE, (0, resource.RLIM_INFINITY))
    engine.script(Turn(status=500))

    replies = [gateway.chat(stream=bool(number % 2)) for number in range(10)]
    until(lambda: gateway.status()["ledger"]["is_failing"])
    with ThreadPoolExecutor() as pool:
        replies += pool.map(lambda _: gateway.chat(), range(10))

    assert ({b"Hello." in reply.body for reply in replies}, openai_api.requests) == ({True}, [])
    assert gateway.record(replies[0].id)["status"] == "ok"
    assert gateway.request("/metrics").status == 200
    assert gateway.request("/v1/feedback", {"id": replies[0].id, "accepted": True}).status == 503
    resource.prlimit(gateway.process.pid, resource.RLIMIT_FSIZE, before)
    until(lambda: stored(gateway).keys() == {reply.id for reply in replies})
    until(lambda: not gateway.status()["ledger"]["is_failing"])
    assert gateway.chat().backend == "big"


def test_a_null_for_the_cached_count_is_unknown_and_no_miss(start, engine):
    engine.default = Turn(
        extra={"usage": {"prompt_tokens": 2000, "completion_tokens": 1, "prompt_tokens_details": None}}
    )
    gateway = start(backends={"small": local(engine)})
    prompt = [{"role": "system", "content": "rule " * 1600}, *HELLO]
    for record in [gateway.record(gateway.chat(prompt).id) for _ in range(2)]:
        assert (record["usage"]["prompt_tokens"], record["usage"]["cached_tokens"]) == (2000, None)
        assert record["cache"]["miss_cause"] is None


@pytest.mark.parametrize("path", STREAMS)
def test_a_system_message_added_each_turn_stays_where_it_stands(start, engine, path):
    gateway, history = start(backends={"small": local(engine)}), []
    for turn in range(3):
        history += [{"role": "user", "content": f"Step {turn}"}, {"role": "system", "content": f"Reminder {turn}"}]
        body = {"model": "auto", "max_tokens": 9, "input" if "responses" in path else "messages": history}
        assert gateway.request(path, body).status == 200
        history.append({"role": "assistant", "content": "Hello."})
    first, second, third = (request.json["messages"] for request in engine.requests)
    assert (third[: len(second)], second[: len(first)]) == (second, first)
    assert [message["content"] for message in third] == [message["content"] for message in history[:-1]]


def test_clients_that_leave_do_not_make_a_backend_look_unwell(start, engine, second_engine):
    engine.script(*[Turn(gate=threading.Event())] * 5)
    gateway = start(backends={"a": local(engine), "b": local(second_engine)}, routes=in_order("a", "b"))
    for count in range(1, 6):  # more than it takes to rest a backend that fails
        with gateway.begin({"stream": count % 2 == 0}):
            until(lambda count=count: len(engine.requests) == count)
        until(lambda: engine.requests[-1].disconnected)
    assert (gateway.backend("a")["is_up"], gateway.chat().backend, second_engine.requests) == (True, "a", [])


def test_scrapes_neither_load_nor_keep_an_engine(start, tmp_path):
    engine = FakeEngine(tmp_path)
    gateway = start(backends={"a": engine.config(idle_unload="200ms")})
    assert (gateway.metric("stoker_backend_loaded"), gateway.backend("a")["state"], engine.starts) == (
        0,
        "unloaded",
        [],
    )
    gateway.chat()
    until(lambda: gateway.metric("stoker_backend_loaded") == 0 and gateway.backend("a")["state"] == "unloaded")
    assert (gateway.metric("stoker_backend_loads_total"), len(engine.starts)) == (1, 1)


async def test_at_every_instant_of_a_reload_a_request_has_a_backend(tmp_path, engine):
    old, new = (read_config(Gateway(tmp_path, {"backends": {name: local(engine)}}).path, {}) for name in "ab")
    async with running(old) as stoker:
        reload = asyncio.create_task(stoker.apply(Policy(new)))
        while not reload.done():
            body = json.dumps({"model": "auto", "messages": HELLO}).encode()
            assert (await stoker.explain(body, {}, None)).candidates
            await asyncio.sleep(0)
        assert list(stoker.fleet.backends) == ["b"]


def test_a_plain_completion_with_messages_is_refused(start, engine):
    reply = start(backends={"small": local(engine)}).request("/v1/completions", {"prompt": "Hi", "messages": "?"})
    assert (reply.status, b"/v1/chat/completions" in reply.body) == (400, True)
