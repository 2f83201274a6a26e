"""Checks, escalation, and steering a conversation that is stuck."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from gateway.ledger.database import DatabaseError
from gateway.pipeline import learning
from tests.support.gateways import HELLO, WEATHER, in_order, local, paid, until
from tests.support.upstreams import Tokens, Turn

GOOD_CALL = Turn(None, tool_calls=[("weather", {"city": "Oslo"})])
SCHEMA = {"type": "json_schema", "json_schema": {"name": "city", "schema": WEATHER["function"]["parameters"]}}


@pytest.fixture
def pair(start, engine, openai_api):
    """A local backend and a paid one, routed by cost."""

    def pair(**route):
        backends = {"small": local(engine), "big": paid(openai_api)}
        return start(backends=backends, routes={"auto": {"backends": list(backends), **route}})

    return pair


def outcomes(record):
    return [(attempt["backend"], attempt["outcome"]) for attempt in record["attempts"]]


@pytest.mark.parametrize(
    ("bad", "fields", "good", "check"),
    [
        (Turn(" "), {}, Turn(), "complete"),
        (Turn("I think that " + "it is so, and " * 60), {}, Turn(), "complete"),
        (Turn('{"city": 7}'), {"response_format": SCHEMA}, Turn('{"city": "Oslo"}'), "json"),
        (Turn("Sure! {}"), {"response_format": {"type": "json_object"}}, Turn("{}"), "json"),
        (Turn(None, tool_calls=[("wether", {"city": "Oslo"})]), {"tools": [WEATHER]}, GOOD_CALL, "tool_calls"),
        (Turn(None, tool_calls=[("weather", {"town": "Oslo"})]), {"tools": [WEATHER]}, GOOD_CALL, "tool_calls"),
        (Turn(None, tool_calls=[("weather", '{"city": ')]), {"tools": [WEATHER]}, GOOD_CALL, "tool_calls"),
        (Turn('<tool_call>{"name": "weather"}'), {"tools": [WEATHER]}, GOOD_CALL, "tool_calls"),
        (Turn("Sunny."), {"tools": [WEATHER], "tool_choice": "required"}, GOOD_CALL, "tool_calls"),
    ],
)
def test_a_malformed_answer_is_escalated_and_both_attempts_are_charged(
    pair, engine, openai_api, bad, fields, good, check
):
    engine.default, openai_api.default = bad, good
    gateway = pair()
    reply = gateway.chat(**fields)
    record = gateway.record(reply.id)
    assert (outcomes(record), reply.backend) == ([("small", "rejected"), ("big", "ok")], "big")
    assert (record["attempts"][0]["judgement"]["rejected_by"], record["verdict"]) == (check, None)
    assert record["cost_usd"] == pytest.approx(sum(each["cost_usd"] for each in record["attempts"]))


def calling(value, **schema):
    tool = {"type": "function", "function": {"name": "read", "parameters": {"properties": {"p": schema}}}}
    return Turn(None, tool_calls=[("read", {"p": value})]), tool


def test_a_good_answer_that_only_looks_odd_is_not_escalated(pair, engine):
    gateway, (_, read) = pair(strategy="ordered"), calling(1)
    custom = {
        "role": "assistant",
        "tool_calls": [{"id": "c", "type": "custom", "custom": {"name": "sh", "input": "ls"}}],
    }
    for engine.default, tool in [
        (Turn("It printed <function read at 0x7f>, as it was already bound."), read),
        (Turn('```json\n{"name": "app", "parameters": {}}\n```\nPlease read it.'), read),
        calling(19.99, multipleOf=0.01),
        calling(None, type="string", nullable=True),
        calling(0.5, minimum=0, exclusiveMinimum=True),
        (calling(1)[0], {"type": "function", "function": {"name": "read", "parameters": {"$schema": []}}}),
        (Turn(extra={"choices": [{"message": custom}]}), {"type": "custom", "custom": {"name": "sh"}}),
    ]:
        assert outcomes(gateway.record(gateway.chat(tools=[tool]).id)) == [("small", "ok")], engine.default
    for engine.default, tool in [calling(19.995, multipleOf=0.01), calling(7, type="string", nullable=True)]:
        assert outcomes(gateway.record(gateway.chat(tools=[tool], temperature=1).id))[0] == ("small", "rejected")


def test_an_answer_cut_by_the_clients_own_limit_is_neither_escalated_nor_learned_from(pair, engine):
    engine.default = Turn('{"city": "Os', finish="length")
    gateway = pair()
    before = gateway.request("/stoker/explain", {"model": "auto", "messages": HELLO}).json["candidates"][0]
    reply = gateway.chat(response_format=SCHEMA, max_tokens=4)
    gateway.request("/v1/feedback", {"id": reply.id, "accepted": False})
    after = gateway.request("/stoker/explain", {"model": "auto", "messages": HELLO}).json["candidates"][0]
    assert (reply.backend, after["p_accepted"]) == ("small", before["p_accepted"])


def test_when_all_are_rejected_the_best_is_returned_and_a_header_says_so(pair, engine, openai_api):
    engine.default, openai_api.default = Turn("Sydney"), Turn("")
    gateway = pair(checks=["complete", {"regex": "Canberra"}])
    reply = gateway.chat()
    assert (reply.status, reply.backend, reply.json["choices"][0]["message"]["content"]) == (200, "small", "Sydney")
    assert (reply.headers["x-stoker-verdict"], reply.headers["x-stoker-rejected-by"]) == ("rejected", "regex")
    record = gateway.record(reply.id)
    assert (record["backend"], record["verdict"], record["verdict_source"]) == ("small", "rejected", "check")


@pytest.mark.parametrize("obstacle", ["worth", "privacy", "outage"])
def test_a_rejected_answer_stands_when_no_better_can_or_should_be_had(pair, engine, openai_api, obstacle):
    engine.default, openai_api.default = Turn("Sydney"), Turn(status=500 if obstacle == "outage" else 200)
    gateway = pair(checks=[{"regex": "Canberra"}], **{"rejection_cost": 1e-6} if obstacle == "worth" else {})
    reply = gateway.chat(headers={"x-stoker-local-only": str(obstacle == "privacy")})
    assert (reply.status, reply.backend, len(openai_api.requests)) == (200, "small", obstacle == "outage")


TOOL = WEATHER["function"]
WITH_TOOLS = {
    "chat/completions": {"messages": HELLO, "tools": [WEATHER]},
    "messages": {
        "messages": HELLO,
        "max_tokens": 99,
        "tools": [{"name": "weather", "input_schema": TOOL["parameters"]}],
    },
    "responses": {"input": HELLO, "tools": [{"type": "function", **TOOL}]},
}


@pytest.mark.parametrize("dialect", WITH_TOOLS)
@pytest.mark.parametrize(
    "bad",
    [Turn(None, tool_calls=[("weather", arguments)], token_delay=0.01) for arguments in ({"town": "Lima"}, '{"Lima')]
    + [Turn('<tool_call> {"name": "weather", "Lima"}', token_delay=0.01)],
)
def test_a_local_streams_bad_tool_call_is_held_and_escalated(pair, engine, openai_api, dialect, bad):
    engine.default, openai_api.default = bad, GOOD_CALL
    gateway = pair()
    reply = gateway.request(f"/v1/{dialect}", {"model": "auto", "stream": True} | WITH_TOOLS[dialect])
    assert (reply.backend, b"Lima" in reply.body) == ("big", False)
    assert outcomes(gateway.record(reply.id)) == [("small", "rejected"), ("big", "ok")]


def turns(count, *extra):
    said = [{"role": "assistant", "content": "Well."}, {"role": "user", "content": "And?"}]
    return [*HELLO, *said * (count - 1), *extra]


def test_a_relayed_streams_rejection_steers_the_next_turn_and_hold_streams_escalates_it(pair, engine, openai_api):
    engine.default, openai_api.default = Turn("It is Sydney"), Turn("It is Canberra")
    gateway = pair(checks=[{"regex": "Canberra"}])
    first = gateway.chat(turns(1), stream=True)
    assert (first.backend, gateway.record(first.id)["verdict"]) == ("small", "rejected")
    assert outcomes(gateway.record(gateway.chat(turns(2), stream=True).id)) == [("big", "ok")]

    held = pair(checks=[{"regex": "Canberra"}], hold_streams=True).chat(stream=True)
    assert (held.backend, b"Sydney" in held.body) == ("big", False)


def test_an_http_check_gets_chat_forms_and_its_word_is_a_verdict(pair, validator):
    validator.reply = lambda body: {"accepted": body["backend"] == "big"}
    gateway = pair(checks=[{"http": validator.url}])
    reply = gateway.request("/v1/responses", {"model": "auto", "input": "Hello?"}, {"x-stoker-task": "greet"})
    record, seen = gateway.record(reply.id), validator.seen[0]
    assert (record["backend"], record["verdict"], record["verdict_source"]) == ("big", "accepted", "check")
    assert (seen["request_id"], seen["task"], seen["request"]["messages"]) == (reply.id, "greet", HELLO)
    assert seen["response"]["choices"][0]["message"]["content"] == "Hello."


@pytest.mark.parametrize("reply", [lambda _: None, lambda _: {"accepted": "no"}, lambda _: threading.Event().wait(0.5)])
def test_a_checker_that_fails_or_hangs_gives_no_verdict_and_loses_no_answer(pair, validator, reply):
    validator.reply = reply
    gateway = pair(checks=["complete", {"http": validator.url, "timeout": "100ms"}])
    record = gateway.record(gateway.chat().id)
    assert (outcomes(record), record["verdict"]) == ([("small", "ok")], None)


def test_a_relayed_stream_ends_before_its_http_check_does(pair, validator):
    gate = threading.Event()
    validator.reply = lambda _: gate.wait(5) and {"accepted": False}
    gateway = pair(checks=[{"http": validator.url}])
    reply = gateway.chat(stream=True)
    assert gateway.record(reply.id)["verdict"] is None
    gate.set()
    until(lambda: gateway.record(reply.id)["verdict"] == "rejected")


@pytest.mark.parametrize("stream", [False, True])
def test_an_audit_is_a_verdict_whose_cost_counts_and_never_sees_a_private_request(start, engine, openai_api, stream):
    openai_api.default = Turn("I cannot accept that.\nREJECT", usage=Tokens(1000, 0))
    routes = in_order("small", checks=[{"audit": "big", "share": 1}])
    gateway = start(
        backends={"small": local(engine), "big": paid(openai_api)}, routes=routes, budget={"usd": 1, "per": "day"}
    )
    gateway.chat(headers={"x-stoker-local-only": "true"}, stream=stream)
    request_id = gateway.chat(stream=stream).id
    record = until(lambda: (found := gateway.record(request_id))["verdict"] and found)

    assert (record["verdict"], record["verdict_source"], len(openai_api.requests)) == ("rejected", "audit", 1)
    assert record["cost_usd"] == pytest.approx(0.003, abs=1e-5)
    assert gateway.request("/stoker/report").json["by"]["backend"]["big"]["cost_usd"] == pytest.approx(0.003)
    assert gateway.status()["budgets"][0]["spent_usd"] == pytest.approx(0.003)


@pytest.fixture
def unwritable(start, engine, openai_api, monkeypatch):
    """A gateway whose database has refused a stream's late verdict, that request's id, and a way to end the fault."""
    refusals, amend_one = [], learning.amend_one

    def refuse(*arguments):
        refusals.append(arguments)
        raise DatabaseError("the disk is full")

    monkeypatch.setattr(learning, "amend_one", refuse)
    monkeypatch.setattr(learning, "RETRY_SECONDS", 0.01)
    openai_api.default = Turn("REJECT", usage=Tokens(1000, 0))
    routes = in_order("small", checks=[{"audit": "big", "share": 1}])
    gateway = start(backends={"small": local(engine), "big": paid(openai_api)}, routes=routes)
    request_id = gateway.chat(stream=True).id
    until(lambda: refusals)
    return gateway, request_id, lambda: monkeypatch.setattr(learning, "amend_one", amend_one)


def test_a_late_verdict_and_its_cost_wait_for_the_database(unwritable):
    gateway, request_id, bring_back = unwritable
    bring_back()
    record = until(lambda: (found := gateway.record(request_id))["verdict"] and found)
    assert (record["verdict"], record["cost_usd"]) == ("rejected", pytest.approx(0.003, abs=1e-5))


def test_a_verdict_that_waits_for_the_database_holds_up_no_shutdown(unwritable, caplog):
    gateway, request_id, _ = unwritable
    gateway.__exit__()
    assert f"verdict on request {request_id} is lost" in caplog.text


def test_an_audits_acceptance_does_not_outrank_a_checks_rejection(pair, openai_api, validator):
    openai_api.default, validator.reply = Turn("ACCEPT"), lambda _: {"accepted": False}
    gateway = pair(checks=[{"audit": "big", "share": 1}, {"http": validator.url}], max_attempts=1, strategy="ordered")
    record = gateway.record(gateway.chat().id)
    assert (record["attempts"][0]["judgement"]["audited"], record["verdict"]) == (True, "rejected")


def test_a_judge_that_says_it_cannot_accept_has_not_accepted(pair, openai_api):
    gateway = pair(checks=[{"audit": "big", "share": 1}], max_attempts=1, strategy="ordered")
    openai_api.script(*map(Turn, ("I can't accept this.", "Not accepted: REJECT", "No errors, so ACCEPT")))
    assert [gateway.record(gateway.chat().id)["verdict"] for _ in range(3)] == [None, "rejected", "accepted"]


def test_an_audit_that_does_not_apply_is_no_trouble(pair, openai_api, caplog):
    gateway = pair(checks=[{"audit": "big", "share": 1}], backends=["big", "small"], strategy="ordered")
    backends = [gateway.chat(headers={"x-stoker-local-only": private}).backend for private in ("false", "true")]
    assert (backends, len(openai_api.requests), "no verdict" in caplog.text) == (["big", "small"], 1, False)


def test_one_repeated_question_does_not_move_others_that_share_its_key(pair):
    gateway = pair()
    questions = [[{"role": "user", "content": text}] for text in ("One?", "One?", "Two?", "Three?")]
    backends = [gateway.chat(each, prompt_cache_key="faq-v1", temperature=0).backend for each in questions]
    assert backends == ["small", "big", "small", "small"]


def test_a_rejection_steers_only_while_it_stands_and_a_second_moves_the_conversation_for_good(pair):
    gateway, backends = pair(strategy="ordered"), []
    for count, verdicts in enumerate([(False, True), (False, True, False), (), (False,), (), ()], 1):
        reply = gateway.chat(turns(count), {"x-stoker-session": "run"})
        backends.append(reply.backend)
        for accepted in verdicts:
            gateway.request("/v1/feedback", {"id": reply.id, "accepted": accepted})
    assert backends == ["small", "small", "big", "small", "big", "big"]


def test_a_regenerated_turn_moves_up_once_and_is_no_verdict(pair):
    gateway = pair()
    replies = [gateway.chat(turns(count), temperature=0) for count in (1, 2, 2, 3, 4)]
    assert [reply.backend for reply in replies] == ["small", "small", "big", "small", "small"]
    assert gateway.chat([{"role": "user", "content": "Another conversation."}]).backend == "small"
    assert gateway.request("/stoker/report").json["total"]["judged"] == 0


def test_sampling_is_not_being_stuck(pair, engine):
    gateway = pair()
    backends = [gateway.chat(turns(2), temperature=0.8).backend for _ in range(3)]
    backends += [gateway.chat(turns(3), seed=seed, temperature=0).backend for seed in range(3)]
    backends += [gateway.chat().backend for _ in range(3)]
    engine.default = Turn(delay=0.2)
    with ThreadPoolExecutor(3) as pool:
        backends += pool.map(lambda _: gateway.chat(turns(4), temperature=0).backend, range(6))
    assert set(backends) == {"small"}


@pytest.mark.parametrize(
    ("results", "last"),
    [
        (["No such city."] * 3, "big"),
        (["Error: failed while running"] * 3, "big"),
        (["Status: pending"] * 3, "small"),
        (['{"status": "running", "error": null, "jobs": "0 failed"}'] * 3, "small"),
        (["10%", "50%", "90%"], "small"),
    ],
)
def test_the_same_call_with_the_same_result_is_a_loop_but_polling_is_not(pair, results, last):
    gateway, messages, backends = pair(), list(HELLO), []
    for number, result in enumerate(results):
        backends.append(gateway.chat(messages, tools=[WEATHER]).backend)
        call = {"id": f"call_{number}", "type": "function", "function": {"name": "weather", "arguments": "{}"}}
        messages.append({"role": "assistant", "content": f"Try {number}.", "tool_calls": [call]})
        messages.append({"role": "tool", "tool_call_id": call["id"], "content": result})
    assert [*backends, gateway.chat(messages, tools=[WEATHER]).backend] == ["small"] * 3 + [last]
