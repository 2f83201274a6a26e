"""Requests that one backend cannot take as they stand."""

import json

import pytest

from tests.support.gateways import HELLO, WEATHER, claude, in_order, local, paid
from tests.support.upstreams import OpenAIUpstream, Turn

AUDIO = {"type": "input_audio", "input_audio": {"data": "AAAA", "format": "wav"}}
LINKED_IMAGE = {"type": "image_url", "image_url": {"url": "http://pictures.invalid/cat"}}


def history(*call_ids, **fields):
    function = {"name": "weather", "arguments": "{}"}
    calls = [{"id": each, "type": "function", "function": function} for each in call_ids]
    results = [{"role": "tool", "tool_call_id": each, "content": "Sunny."} for each in call_ids]
    return [*HELLO, {"role": "assistant", "tool_calls": calls, **fields}, *results]


def test_refused_thinking_is_taken_out_of_a_chat_and_named(start, engine):
    gateway = start(backends={"it": local(engine)})
    engine.script(Turn(status=400, error="messages.1: Invalid `signature` in `thinking` block"))
    messages = history("a", reasoning_content="Hm.", thinking_blocks=[{"type": "thinking", "thinking": "Hm."}])
    reply = gateway.chat(messages, reasoning_effort="low", chat_template_kwargs={"enable_thinking": True}, seed=1)

    first, second = (request.json for request in engine.requests)
    assert (reply.status, first["messages"], second["messages"]) == (200, messages, history("a"))
    assert first.keys() - second.keys() == {"reasoning_effort", "chat_template_kwargs"}
    assert reply.headers["x-stoker-left-out"] == "reasoning_effort, chat_template_kwargs, reasoning_content"
    gateway.chat(messages, reasoning_effort="low")
    assert engine.requests[-1].json["messages"] == messages


def test_long_tool_ids_are_shortened_only_once_openai_has_refused_them(start, openai_api):
    gateway, messages = start(backends={"it": paid(openai_api)}), history("x" * 40, "x" * 41, "x" * 42)
    refusal = "Invalid 'messages[1].tool_calls[1].id': string too long. Expected a string with maximum length 40."
    openai_api.script(Turn(status=400, error=refusal))
    assert gateway.chat(messages, tools=[WEATHER]).status == 200

    first, second = openai_api.requests
    assert json.dumps(messages[1]).encode() in first.body
    ids = [call["id"] for call in second.json["messages"][1]["tool_calls"]]
    assert second.json["messages"] == history(*ids)
    assert (ids[0], len(set(ids)), max(map(len, ids))) == ("x" * 40, 3, 40)


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"n": 2}, "`n`"),
        ({"messages": [{"role": "user", "content": [AUDIO]}], "stream": True}, "input_audio"),
        ({"messages": [{"role": "user", "content": [LINKED_IMAGE]}]}, "does not download"),
    ],
)
def test_what_claude_cannot_take_goes_to_the_next_backend(start, engine, anthropic_api, fields, cause):
    backends = {"sonnet": claude(anthropic_api), "small": local(engine, images=True)}
    gateway = start(backends=backends, routes=in_order("sonnet", "small"))
    for _ in range(5):
        reply = gateway.chat(**fields)
        assert (reply.status, reply.backend) == (200, "small")
    assert gateway.record(reply.id)["attempts"][0]["cost_usd"] == 0
    alone = gateway.chat(model="sonnet", **fields)
    assert alone.status == 400 and cause in alone.json["error"]["message"]
    assert not anthropic_api.requests
    assert gateway.chat().backend == "sonnet"


def test_garbled_arguments_in_a_history_are_the_clients_fault(start, engine):
    gateway = start(backends={"it": local(engine)})
    error = {"code": 500, "message": "Failed to parse tool call arguments as JSON: parse error", "type": "server_error"}
    engine.script(*[Turn(status=500, error=error)] * 5)
    replies = [gateway.chat(history("a")) for _ in range(6)]
    assert [reply.status for reply in replies] == [400] * 5 + [200]
    assert "tool call arguments" in replies[0].json["error"]["message"]


def test_options_that_claude_lacks_are_named(start, engine, anthropic_api):
    gateway = start(backends={"sonnet": claude(anthropic_api), "small": local(engine)})
    lost = {"seed": 0, "logprobs": True, "web_search_options": {}, "response_format": {"type": "json_object"}}
    kept = {"temperature": 0.5, "stop": ["END"], "max_tokens": 9, "tools": [WEATHER], "presence_penalty": 0, "n": 1}
    reply = gateway.chat(model="sonnet", **lost, **kept)
    assert gateway.record(reply.id)["left_out"] == ["seed", "logprobs", "web_search_options", "json_object"]
    assert anthropic_api.requests[0].json.keys() == {
        *("model", "messages", "temperature", "stop_sequences", "max_tokens", "tools")
    }
    assert "x-stoker-left-out" not in gateway.chat(model="sonnet", **kept).headers
    assert "x-stoker-left-out" not in gateway.chat(model="small", **lost).headers

    body = {"model": "sonnet", "input": "Hello?", "text": {"format": {"type": "json_object"}}}
    assert gateway.request("/v1/responses", body).headers["x-stoker-left-out"] == "json_object"


@pytest.mark.parametrize(("timings", "text"), [({"prompt_ms": 1.0}, " Paris."), (None, "It is Paris.")])
def test_a_response_does_not_repeat_the_words_that_llama_cpp_continued(start, stack, timings, text):
    engine = stack.enter_context(OpenAIUpstream(Turn("It is Paris.")))
    engine.timings = timings
    responses = start(backends={"it": local(engine)}).openai().responses
    assert responses.create(model="auto", input=[*HELLO, {"role": "assistant", "content": "It is"}]).output_text == text
