"""The ledger and budgets, under requests and reports that are out of the ordinary."""

import time

import pytest

from gateway.dialects.usage import counts_in, extras_in
from routing.price import Usage
from tests.support.gateways import HELLO, InThread, claude, paid, read_until, request_id_in, until
from tests.support.upstreams import NO_USAGE, Tokens, Turn

DIGITS = "7 " * 40_000


def a_day(usd):
    return {"usd": usd, "per": "day"}


@pytest.mark.parametrize(
    ("more", "usage"),
    [
        ({"cache_read_input_tokens": 60, "total_tokens": 170}, Usage(160, 10, 60)),
        ({"cache_read_input_tokens": 60, "total_tokens": 110}, Usage(100, 10, 60)),
        ({"cache_read_input_tokens": 900}, Usage(1000, 10, 900)),
        ({"prompt_tokens": 100.0, "completion_tokens": 10.0}, Usage(100, 10)),
        ({"prompt_tokens": 100.5}, Usage(None, 10)),
        ({"completion_tokens_details": {"reasoning_tokens": 400}}, Usage(100, 410)),
        ({"completion_tokens_details": {"reasoning_tokens": 400}, "total_tokens": 510}, Usage(100, 410)),
        ({"prompt_tokens_details": {"cache_creation_input_tokens": 60}}, Usage(100, 10, None, 60)),
        ({"num_cached_tokens": 60}, Usage(100, 10, 60)),
        ({"prompt_tokens_details": {"cached_tokens": 0}, "prompt_cache_hit_tokens": 60}, Usage(100, 10, 60)),
    ],
)
def test_counts_in_other_spellings(more, usage):
    assert counts_in({"prompt_tokens": 100, "completion_tokens": 10} | more) == usage


@pytest.mark.parametrize(
    ("report", "usd"), [({"estimated_cost": 0.5}, 0.5), ({"cost": "5e-01"}, 0.5), ({"cost": "nan"}, None)]
)
def test_totals_in_other_spellings(report, usd):
    assert extras_in(report).cost_usd == usd


def test_a_budget_refuses_what_is_costly_outside_its_messages(start, openai_api, anthropic_api):
    haiku = claude(anthropic_api, model="anthropic/claude-haiku-5-5", price={})
    gateway = start(backends={"big": paid(openai_api), "haiku": haiku}, budget=a_day(0.1))
    chat = {"model": "big", "messages": HELLO, "max_tokens": 10}
    advisor = {"type": "advisor_20260301", "name": "advisor", "model": "claude-opus-5-5", "max_uses": 3}
    for api, body in [
        ("chat/completions", chat | {"response_format": {"type": "json_schema", "json_schema": {"name": DIGITS}}}),
        ("chat/completions", chat | {"prediction": {"type": "content", "content": DIGITS[:16_000]}}),
        ("chat/completions", chat | {"messages": [{"role": "assistant", "function_call": {"arguments": DIGITS}}]}),
        ("chat/completions", chat | {"messages": [{"role": "assistant", "tool_calls": [{"custom": DIGITS}]}]}),
        ("completions", {"model": "big", "prompt": "So", "max_tokens": 10, "suffix": DIGITS}),
        ("rerank", {"model": "big", "query": DIGITS[:800], "documents": ["a"] * 100}),
        ("messages", chat | {"model": "haiku", "tools": [advisor]}),
    ]:
        assert gateway.request(f"/v1/{api}", body).status == 402, list(body)
    assert gateway.request("/v1/chat/completions", chat).status == 200


def test_a_budget_limits_answers_that_are_not_returned_and_those_of_unknown_length(start, openai_api):
    gateway = start(backends={"big": paid(openai_api)}, budget=a_day(1))

    gateway.request("/v1/completions", {"model": "auto", "prompt": "So", "max_tokens": 8000, "best_of": 20})
    gateway.chat()

    assert openai_api.requests[0].json["max_tokens"] * 20 * 15e-6 <= 1
    assert openai_api.requests[1].json["max_completion_tokens"] * 15e-6 <= 1


def test_what_a_provider_does_not_tell_is_counted(start, openai_api):
    models = ("gpt-4.1", "gpt-5.5", "gpt-5-search-api", "unlisted")
    backends = {name: paid(openai_api, model=f"openai/{name}") for name in models}
    gateway = start(backends=backends, budget=a_day(100))

    def left(api, body, **turn):
        openai_api.script(Turn("a b c " + "more " * 500, token_delay=0.01, **turn))
        with gateway.begin(body | {"stream": True}, f"/v1/{api}") as connection:
            request_id = request_id_in(read_until(connection, b'"c "'))
        return until(lambda: gateway.record(request_id).get("attempts"))[0]

    def whole(model, **turn):
        openai_api.script(Turn(**turn))
        return gateway.record(gateway.chat(model=model, stream=True).id)["attempts"][0]

    asked = {"model": "gpt-4.1", "input": "So"}
    assert left("responses", asked | {"previous_response_id": "resp_1"})["budget_usd"] > 0.5
    assert left("responses", asked | {"input": DIGITS})["budget_usd"] > 80_000 * 3e-6
    assert left("responses", asked | {"tools": [{"type": "web_search"}]})["budget_usd"] > 0.1
    priority = left("chat/completions", {"model": "gpt-5.5"}, extra={"service_tier": "priority"})
    assert priority["extras"]["service_tier"] == "priority"
    assert left("chat/completions", {"model": "unlisted"}, delay=0.2)["usage"]["completion_tokens"] >= 20
    assert whole("gpt-5.5", usage=NO_USAGE, delay=0.2)["usage"]["completion_tokens"] >= 20
    searched = whole("gpt-5-search-api")
    assert (searched["cost_usd"] > 0.01, searched["cost_basis"]) == (True, "estimated")


def test_a_months_spending_still_counts_when_the_clock_goes_back_within_it(tmp_path, openai_api, monkeypatch):
    openai_api.default = Turn(usage=Tokens(10, 1000))
    backends = {"big": paid(openai_api, price={"input": 0, "output": 1000})}
    clock, statuses = time.time, []
    first_of_the_month = clock() - (time.gmtime().tm_mday - 1) * 86400

    for day in (20, 10):
        shift = first_of_the_month + day * 86400 - clock()
        monkeypatch.setattr(time, "time", lambda shift=shift: clock() + shift)
        with InThread(tmp_path, {"backends": backends, "budget": {"usd": 1, "per": "month"}}) as gateway:
            statuses.append(gateway.chat(max_tokens=1000).status)

    assert statuses == [200, 402]


def test_an_answer_that_litellm_cannot_read_is_charged_and_is_not_the_clients_fault(start, validator):
    validator.reply = lambda _: {"candidates": [{"content": {"parts": [{"text": "Hi."}]}, "finishReason": "STOP"}]}
    validator.url = validator.url.replace("/check", "/v1")
    gateway = start(backends={"big": paid(validator, model="gemini/m")})

    reply = gateway.chat()

    record = gateway.record(reply.id)
    assert (reply.status, record["cost_basis"], record["cost_usd"] > 0) == (502, "estimated", True)
