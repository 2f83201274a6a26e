"""What every call to a model gets, whoever makes it."""

import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import combinations

import pytest

from gateway.checks.regex import Regex
from gateway.dialects.messages.dialect import Messages
from tests.support.gateways import HELLO, WEATHER, claude, in_order, local, paid, until
from tests.support.upstreams import OpenAIUpstream, Turn

BAD_CALL = Turn(None, tool_calls=[("weather", {"town": "Lima"})], token_delay=0.005)
BAD_TEXT = Turn(f"{7**90} " * 10, token_delay=0.001)
REJECTS = {"complete": [BAD_TEXT], "tool_calls": [BAD_CALL], "regex": [BAD_TEXT]}
REJECTS |= dict.fromkeys(["http", "audit"], (BAD_CALL, BAD_TEXT))
MIXES = [mix for size in range(7) for mix in combinations([*REJECTS, "json"], size)]


@pytest.mark.parametrize("stream", [False, True])
def test_an_audit_survives_one_failing_replica_of_its_judge(start, stack, engine, stream):
    broken, sound = (stack.enter_context(OpenAIUpstream(turn)) for turn in (Turn(status=500), Turn("REJECT")))
    routes = in_order("small", checks=[{"audit": "judge", "share": 1}])
    gateway = start(backends={"small": local(engine), "judge": local(broken, sound)}, routes=routes)

    audits = []
    while not broken.requests:  # a question is placed on a replica by its hash
        request_id = gateway.chat([{"role": "user", "content": f"Question {len(audits)}?"}], stream=stream).id
        record = until(lambda request_id=request_id: (found := gateway.record(request_id))["verdict"] and found)
        audits.append([each["outcome"] for each in record["attempts"][0]["judgement"]["audits"]])

    assert (audits[-1], record["verdict"]) == (["failed", "ok"], "rejected")


def test_a_check_that_raises_loses_no_answer_and_logs_no_text(start, engine, monkeypatch, caplog):
    async def run(self, context):
        raise KeyError("the answer's words")

    monkeypatch.setattr(Regex, "run", run)
    gateway = start(backends={"small": local(engine)}, routes=in_order("small", checks=[{"regex": "x"}]))

    reply = gateway.chat()

    assert (reply.status, gateway.record(reply.id)["verdict"]) == (200, None)
    assert ("it raised KeyError" in caplog.text, "the answer's words" in caplog.text) == (True, False)


def test_a_key_that_may_not_name_the_judge_is_still_audited(start, engine, openai_api):
    openai_api.default = Turn("REJECT")
    keys = [{"name": "team", "key": "team-key-0123456789abcdef", "routes": ["auto"], "admin": True}]
    routes = in_order("small", checks=[{"audit": "big", "share": 1}])
    gateway = start(backends={"small": local(engine), "big": paid(openai_api)}, routes=routes, keys=keys)
    assert gateway.record(gateway.chat().id)["verdict"] == "rejected"


def test_a_failed_count_falls_back_on_the_estimate_and_costs_the_backend_nothing(start, anthropic_api):
    gateway = start(backends={"claude": claude(anthropic_api)})
    anthropic_api.script(Turn(status=429, headers={"retry-after": "60"}))

    counted = gateway.request("/v1/messages/count_tokens", {"model": "auto", "messages": HELLO})

    assert (len(anthropic_api.requests), counted.json["input_tokens"] > 0) == (1, True)
    assert (gateway.backend("claude")["is_up"], gateway.record(counted.id)["attempts"]) == (True, [])


@pytest.mark.parametrize("hold_streams", [False, True])
@pytest.mark.parametrize("tools", [None, [WEATHER]], ids=["plain", "tools"])
def test_what_the_router_assumes_about_withdrawing_a_stream_is_what_the_relay_does(
    start, stack, engine, openai_api, validator, hold_streams, tools
):
    """For every mix of checks: it counts on withdrawing exactly when the usual rejected answer is withdrawn."""
    judge = stack.enter_context(OpenAIUpstream(Turn("REJECT")))
    validator.reply = lambda _: {"accepted": False}
    entries = {"regex": {"regex": "Hello"}, "http": {"http": validator.url}, "audit": {"audit": "judge", "share": 1}}
    route = {"backends": ["small", "big"], "strategy": "ordered", "hold_streams": hold_streams, "rejection_cost": 9}
    routes = {"+".join(("mix", *mix)): route | {"checks": [entries.get(each, each) for each in mix]} for mix in MIXES}
    gateway = start(backends={"small": local(engine), "big": paid(openai_api), "judge": local(judge)}, routes=routes)

    for name, mix in zip(routes, MIXES, strict=True):
        # With tools the usual answer is a call, but a regex only ever rejects text.
        engine.default = BAD_CALL if tools and "regex" not in mix else BAD_TEXT
        reply = gateway.chat([{"role": "user", "content": f"{name}?"}], model=name, stream=True, tools=tools)
        record = gateway.record(reply.id)

        assumed, was_withdrawn = record["decision"]["candidates"][0]["can_withdraw"], len(record["attempts"]) == 2
        if any(engine.default in REJECTS.get(check, ()) for check in mix):
            assert was_withdrawn == assumed, mix
        else:
            assert assumed == (hold_streams and bool(mix)), mix


def test_others_are_served_while_a_large_body_is_read_and_translated(start, engine, monkeypatch):
    gateway, inside, go_on = start(backends={"small": local(engine)}), threading.Semaphore(0), threading.Semaphore(0)

    def paused(step):
        def run(*arguments):
            inside.release()
            assert go_on.acquire(timeout=10)
            return step(*arguments)

        return run

    for name in ("parse", "upstream_request"):
        monkeypatch.setattr(Messages, name, paused(getattr(Messages, name)))
    large = {"model": "auto", "max_tokens": 9, "messages": [{"role": "user", "content": "word " * 120_000}]}
    with ThreadPoolExecutor(1) as pool:
        reply = pool.submit(gateway.request, "/v1/messages", large)
        for _ in range(2):
            assert inside.acquire(timeout=10)
            assert gateway.chat().status == 200
            go_on.release()
    assert reply.result().status == 200
