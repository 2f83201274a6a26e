"""Other tests trust these upstreams to speak as the real ones do, so the official SDKs judge them here."""

import json

import anthropic
import openai
import pytest

from tests.support.upstreams import AnthropicUpstream, OpenAIUpstream, Tokens, Turn, signature

CALLS = [("add", {"a": 1, "b": 2}), ("look", {"for": "tea"})]
FULL = Turn("Two calls.", CALLS, "Let me think.", usage=Tokens(1000, 9, cached=800, written=100))
ASK = {"model": "m", "messages": [{"role": "user", "content": "Hi"}]}
STRICT = {"api_key": "dummy", "max_retries": 0, "_strict_response_validation": True}


def test_the_openai_sdk_accepts_every_endpoint():
    with OpenAIUpstream(FULL) as upstream, openai.OpenAI(base_url=f"{upstream.url}/v1", **STRICT) as client:
        with client.chat.completions.stream(**ASK, stream_options={"include_usage": True}) as stream:
            chats = [stream.get_final_completion(), client.chat.completions.create(**ASK)]
        for chat in chats:
            calls = chat.choices[0].message.tool_calls
            assert [(call.function.name, json.loads(call.function.arguments)) for call in calls] == CALLS
            assert chat.usage.prompt_tokens_details.cached_tokens == 800
        assert not any(chunk.usage for chunk in client.chat.completions.create(**ASK, stream=True))
        with client.responses.stream(model="m", input="Hi") as stream:
            responses = [stream.get_final_response(), client.responses.create(model="m", input="Hi")]
        assert [response.output_text for response in responses] == ["Two calls."] * 2
        assert client.completions.create(model="m", prompt="Hi").choices[0].text == "Two calls."
        assert len(client.embeddings.create(model="m", input=["a", "b"], encoding_format="float").data) == 2
        assert [model.id for model in client.models.list()] == ["scripted"]


def test_the_anthropic_sdk_accepts_every_endpoint():
    with AnthropicUpstream(FULL) as upstream, anthropic.Anthropic(base_url=upstream.url, **STRICT) as client:
        with client.messages.stream(**ASK, max_tokens=99) as stream:
            messages = [stream.get_final_message(), client.messages.create(**ASK, max_tokens=99)]
        for message in messages:
            assert message.content[0].signature == signature("Let me think.")
            assert [(block.name, block.input) for block in message.content[2:]] == CALLS
            assert (message.usage.input_tokens, message.usage.output_tokens) == (100, 9)
        assert client.messages.count_tokens(**ASK).input_tokens > 0


@pytest.mark.parametrize(
    ("blocks", "complaint"),
    [
        ([{"type": "thinking", "thinking": "Mine.", "signature": "foreign"}], "signature"),
        ([{"type": "text", "text": "a", "cache_control": {"type": "ephemeral"}}] * 5, "maximum of 4"),
        ([{"type": "tool_result", "tool_use_id": "toolu_1", "content": "3"}], "tool_use"),
        ([{"type": "text", "text": ""}], "non-empty"),
    ],
)
def test_the_scripted_anthropic_refuses_what_the_real_one_does(blocks, complaint):
    with (
        AnthropicUpstream() as upstream,
        anthropic.Anthropic(base_url=upstream.url, **STRICT) as client,
        pytest.raises(anthropic.BadRequestError, match=complaint),
    ):
        client.messages.create(model="m", max_tokens=9, messages=[{"role": "user", "content": blocks}])
