"""Models that need OpenAI's Responses API get it from any client."""

import pytest

from tests.support.gateways import HELLO, WEATHER, paid
from tests.support.upstreams import Tokens, Turn

CALLING = Turn(
    "Looking.", [("weather", {"city": "Oslo"}), ("weather", {"city": "Lima"})], "Hm.", usage=Tokens(900, 30, 800)
)
MODELS = ("gpt-5.6", "gpt-5.4", "gpt-5.3-codex", "unlisted")


@pytest.fixture
def gateway(start, openai_api):
    return start(backends={name: paid(openai_api, model=f"openai/{name}") for name in MODELS})


def test_a_chat_client_makes_a_round_of_calls(gateway, openai_api):
    completions, asked = gateway.openai().chat.completions, {"model": "gpt-5.6", "tools": [WEATHER], "max_tokens": 500}
    openai_api.script(CALLING, CALLING)
    whole = completions.create(messages=HELLO, seed=1, **asked)
    streamed = list(completions.create(messages=HELLO, stream=True, **asked))
    message = whole.choices[0].message
    results = [{"role": "tool", "tool_call_id": call.id, "content": "Rain."} for call in message.tool_calls]
    completions.create(messages=[*HELLO, message.model_dump(exclude_none=True), *results], **asked)

    pieces = [call for chunk in streamed for call in chunk.choices[0].delta.tool_calls or ()]
    arguments = ["".join(each.function.arguments for each in pieces if each.index == index) for index in (0, 1)]
    assert arguments == [call.function.arguments for call in message.tool_calls] == [text for _, text in CALLING.calls]
    assert whole.choices[0].finish_reason == streamed[-1].choices[0].finish_reason == "tool_calls"
    assert (message.content, whole.usage.prompt_tokens_details.cached_tokens) == ("Looking.", 800)
    sent = openai_api.requests[-1].json
    kinds = ["user", "reasoning", "assistant", *["function_call"] * 2, *["function_call_output"] * 2]
    assert [item.get("type") or item["role"] for item in sent["input"]] == kinds
    assert sent["tools"] == [{"type": "function", **WEATHER["function"], "strict": False}]
    assert (sent["store"], sent["max_output_tokens"]) == (False, 500)
    assert gateway.request("/stoker/requests").json[-1]["attempts"][0]["left_out"] == ["seed"]


def test_a_messages_client_gets_calls_too(gateway, openai_api):
    openai_api.script(CALLING)
    tool = {"name": "weather", "input_schema": WEATHER["function"]["parameters"]}
    with gateway.anthropic().messages.stream(model="gpt-5.6", messages=HELLO, tools=[tool], max_tokens=500) as stream:
        answer = stream.get_final_message()
    assert [block.input["city"] for block in answer.content if block.type == "tool_use"] == ["Oslo", "Lima"]
    assert openai_api.requests[0].path == "/v1/responses"


def test_responses_is_used_only_where_chat_would_be_refused(gateway, openai_api):
    for model, fields, path in [
        ("gpt-5.3-codex", {}, "/v1/responses"),
        ("gpt-5.6", {}, "/v1/chat/completions"),
        ("gpt-5.6", {"tools": [WEATHER], "reasoning_effort": "none"}, "/v1/chat/completions"),
        ("gpt-5.4", {"tools": [WEATHER]}, "/v1/chat/completions"),
        ("gpt-5.4", {"tools": [WEATHER], "reasoning_effort": "low"}, "/v1/responses"),
    ]:
        assert (gateway.chat(model=model, **fields).status, openai_api.requests[-1].path) == (200, path), (
            model,
            fields,
        )

    openai_api.script(Turn(status=404, error="This model is only supported in v1/responses and not in chat."))
    assert (gateway.chat(model="unlisted").status, openai_api.requests[-1].path) == (200, "/v1/responses")

    for fault in ("error_event_first", "clean_end_after_two"):
        openai_api.script(Turn("a b c d", fault=fault))
        assert b'"error"' in gateway.chat(model="gpt-5.3-codex", stream=True).body, fault
