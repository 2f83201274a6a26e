"""The model that a client asks for counts."""

import pytest

from tests.support.gateways import HELLO, claude, local, paid
from tests.support.upstreams import Tokens, Turn

LONG = [{"role": "user", "content": "word " * 2000}]


@pytest.fixture
def backends(engine, anthropic_api):
    def model(name):
        return claude(anthropic_api, model=f"anthropic/claude-{name}-5-5", price={})

    return {"laptop": local(engine, context=512), "haiku": model("haiku"), "opus": model("opus")}


def answered_by(gateway, model, messages=HELLO, api="chat/completions", **fields):
    body = {"model": model, "max_tokens": 50, "input" if api == "responses" else "messages": messages, **fields}
    record = gateway.record(gateway.request(f"/v1/{api}", body).id)
    assert record["requested_model"] == model
    return record["backend"]


def test_without_routes_a_models_own_name_goes_to_it_and_any_other_is_routed(start, backends):
    gateway = start(backends=backends)
    names = ("claude-opus-5-5", "anthropic/claude-opus-5-5", "claude-haiku-5-5", "gpt-9")
    assert [answered_by(gateway, name) for name in names] == ["opus", "opus", "haiku", "laptop"]


def test_a_request_that_outgrows_the_local_model_goes_to_the_one_asked_for(start, backends):
    gateway = start(backends=backends, routes={"auto": {"backends": list(backends), "aliases": ["claude-*"]}})
    asked = [("claude-opus-5-5", HELLO), ("claude-opus-5-5", LONG), ("claude-other", LONG)]
    asked += [("claude-opus-5-5[1m]", LONG), ("claude-opus-5-5-20261001", LONG)]
    assert [answered_by(gateway, *each) for each in asked] == ["laptop", "opus", "haiku", "opus", "opus"]


def test_the_more_specific_alias_wins(start, backends):
    routes = {"big": {"backends": ["opus"], "aliases": ["claude-*"]}}
    routes["small"] = {"backends": ["laptop"], "aliases": ["claude-haiku-*", "opus[1m]"]}
    gateway = start(backends=backends, routes=routes)
    assert [answered_by(gateway, name) for name in ("claude-haiku-4", "claude-x", "opus[1m]")] == [
        "laptop",
        "opus",
        "laptop",
    ]


def test_rules_match_the_model_and_the_effort_in_every_dialect(start, backends):
    rules = [{"when": {"effort": ["high", "max"]}, "use": ["opus"]}, {"when": {"model": "*-mini"}, "use": ["haiku"]}]
    gateway = start(backends=backends, routes={"auto": {"backends": list(backends), "aliases": ["*"], "rules": rules}})

    assert answered_by(gateway, "gpt-mini") == "haiku"
    assert answered_by(gateway, "auto", reasoning_effort="low") == "laptop"
    assert answered_by(gateway, "auto", reasoning_effort="high") == "opus"
    assert answered_by(gateway, "auto", api="messages", output_config={"effort": "max"}) == "opus"
    assert answered_by(gateway, "auto", api="responses", reasoning={"effort": "high"}) == "opus"


@pytest.mark.parametrize(("model", "usd"), [("claude-haiku-5-5", 0.0015), ("gpt-5.5", 0.08), ("auto", 0.06)])
def test_the_saving_is_against_what_was_asked_for(start, backends, engine, model, usd):
    engine.default = Turn(usage=Tokens(10_000, 1000))
    gateway = start(backends=backends, routes={"auto": {"backends": list(backends), "aliases": ["*"]}})
    gateway.chat(model=model)
    total = gateway.request("/stoker/report").json["total"]
    assert total["saving_usd"] + total["cost_usd"] == pytest.approx(usd, rel=0.01)


def test_a_spent_budget_is_named_when_the_prompt_is_too_long_for_the_local_model(start, engine, openai_api):
    backends = {"laptop": local(engine, context=512), "big": paid(openai_api)}
    reply = start(backends=backends, budget={"usd": 0.0001, "per": "day"}).chat(LONG)
    assert (reply.status, "budget" in reply.json["error"]["message"]) == (402, True)


@pytest.mark.parametrize(("fields", "second"), [({}, "laptop"), ({"temperature": 0}, "big")], ids=["sampled", "greedy"])
def test_a_repeat_moves_that_turn_at_most(start, engine, openai_api, fields, second):
    gateway = start(backends={"laptop": local(engine), "big": paid(openai_api)})
    examples = [*HELLO, {"role": "assistant", "content": "Hi."}]

    def row(text):
        return answered_by(
            gateway, "auto", [*examples, {"role": "user", "content": text}], prompt_cache_key="k", **fields
        )

    assert [row(text) for text in ("one", "one", "two", "three")] == ["laptop", second, "laptop", "laptop"]


def test_a_retired_model_and_a_missing_cap_are_told_at_the_start(start, anthropic_api, caplog):
    caplog.set_level("INFO")
    start(backends={"old": claude(anthropic_api)})
    assert "Its successor is claude-sonnet-5-5" in caplog.text
    assert "Nothing caps what is spent" in caplog.text
