"""What a gateway learns from refusals, and what it will not send a request without."""

import pytest

from tests.support.gateways import HELLO, WEATHER, claude, in_order, local
from tests.support.providers import DeepSeek, Mistral
from tests.support.upstreams import Turn

DENY = {"provider": {"data_collection": "deny"}}
PICTURE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AAAA"}}
LOOK = {"name": "look", "input_schema": {"type": "object"}}


def after_a_call(*result, thought=()):
    call = {"type": "tool_use", "id": "toolu_01", "name": "look", "input": {}}
    answer = {"type": "tool_result", "tool_use_id": "toolu_01", "content": list(result)}
    messages = [*HELLO, {"role": "assistant", "content": [*thought, call]}, {"role": "user", "content": [answer]}]
    return {"model": "auto", "max_tokens": 9000, "tools": [LOOK], "messages": messages}


def test_a_lossy_fix_is_remembered_for_the_key_that_needed_it(start, engine):
    def ollama(request):
        thinks = "reasoning_effort" in request.json
        return Turn(status=400, error='"m" does not support thinking') if thinks else Turn()

    engine.default = ollama
    keys = [{"name": name, "key": name * 24} for name in "ab"]
    gateway = start(backends={"it": local(engine)}, keys=keys)

    replies = [gateway.chat(key=name * 24, reasoning_effort="low") for name in "aab"]

    assert [reply.headers["x-stoker-left-out"] for reply in replies] == ["reasoning_effort"] * 3
    assert ["reasoning_effort" in each.json for each in engine.requests] == [True, False, False, True, False]


def test_a_fix_that_did_not_help_is_not_remembered(start, engine):
    refusal = Turn(status=400, error="Use 'max_completion_tokens' instead, and roles must alternate")
    engine.script(refusal, refusal)
    gateway = start(backends={"it": local(engine)})

    assert [gateway.chat(max_tokens=9).status for _ in range(2)] == [200, 200]
    assert ["max_tokens" in each.json for each in engine.requests] == [True, False, False, True]


@pytest.mark.parametrize("provider", [Mistral, DeepSeek])
def test_an_unnamed_server_teaches_its_rules_once(start, stack, provider):
    upstream = stack.enter_context(provider(model="scripted"))
    gateway = start(backends={"it": local(upstream)})
    thought = [{"type": "thinking", "thinking": "Hm.", "signature": ""}] * (provider is Mistral)
    body = after_a_call({"type": "text", "text": "Seen."}, thought=thought) | {"top_k": 5}

    first = gateway.request("/v1/messages", body)
    refusals = len(upstream.refused)
    second = gateway.request("/v1/messages", body)

    assert (first.status, second.status) == (200, 200)
    assert 0 < refusals == len(upstream.refused)


def test_a_provider_that_cannot_be_sent_a_privacy_option_is_not_sent_the_prompt(start, engine, anthropic_api):
    backends = {"sonnet": claude(anthropic_api), "small": local(engine)}
    gateway = start(backends=backends, routes=in_order("sonnet", "small"))

    assert gateway.chat(**DENY).backend == "small"
    assert engine.requests[0].json["provider"] == DENY["provider"]
    alone = gateway.chat(model="sonnet", tools=[WEATHER], **DENY)
    assert (alone.status, "privacy option `provider`" in alone.json["error"]["message"]) == (400, True)
    assert not anthropic_api.requests


def test_a_note_stands_in_for_a_tools_picture_only_where_no_model_can_see(start, engine, second_engine):
    def unaware(request):
        return Turn(status=500, error="image input is not supported") if b"AAAA" in request.body else Turn()

    engine.default = unaware
    backends = {"text": local(engine, images=False), "unknown": local(engine), "eyes": local(second_engine)}
    gateway = start(backends=backends, routes=in_order("text", "unknown", "eyes"))
    body = after_a_call(PICTURE)

    assert gateway.request("/v1/messages", body).backend == "eyes"
    for model in ("text", "unknown"):
        reply = gateway.request("/v1/messages", body | {"model": model})
        assert (reply.status, reply.headers["x-stoker-left-out"]) == (200, "image")
        assert "reads only text" in engine.requests[-1].json["messages"][-1]["content"]
        question = {"model": model, "messages": [{"role": "user", "content": [PICTURE]}]}
        assert gateway.request("/v1/messages", body | question).status == 400
