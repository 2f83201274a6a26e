import asyncio
import json
import socket
import threading

import pytest
from openai.types import Completion, CreateEmbeddingResponse
from openai.types.chat import ChatCompletion, ChatCompletionChunk

from backends.cloud.provider import Cloud
from backends.config import BackendConfig
from backends.interface import BackendError, NotSent, Outgoing, TimedOut
from backends.relay import Relay
from tests.support.upstreams import NO_USAGE, AnthropicUpstream, OpenAIUpstream, Tokens, Turn, eventually, signature

ANTHROPIC, VLLM = "anthropic/claude-sonnet-4-5", "hosted_vllm/small"
CLAUDE = "azure_ai/claude-sonnet-4-5"
"""Behind litellm, as on Bedrock and Vertex."""
BRIDGED = "llamafile/small"
"""Like OpenAI, but reached through litellm."""
QUESTION = [{"role": "user", "content": "Hi"}]
TOOLS = [{"type": "function", "function": {"name": "add", "parameters": {"type": "object", "properties": {}}}}]
CALLS = [("add", {"a": 1}), ("add", {"a": 2})]

either_provider = pytest.mark.parametrize("model", [CLAUDE, BRIDGED])
streamed_or_not = pytest.mark.parametrize("stream", [False, True])


class Rig:
    def __init__(self, model, upstream):
        self.model, self.upstream, self.relay, self.closes = model, upstream, Relay(), 0
        self.config = {"url": f"{upstream.url}/v1{'/messages' * (model == CLAUDE)}", "api_key": "sk-secret"}

    def _closed(self):
        self.closes += 1

    async def post(self, endpoint="chat/completions", *, stream=False, headers=None, **body):
        cloud = Cloud(BackendConfig(engine="cloud", model=self.model, **self.config), self.relay)
        body = json.dumps({"model": cloud.capabilities.model, "messages": QUESTION, "stream": stream} | body).encode()
        request = Outgoing(endpoint, body, stream, headers=headers or {})
        return await cloud.post(request, on_close=self._closed)

    async def ask(self, endpoint="chat/completions", *, stream=False, status=200, **body):
        """The answer's JSON, or a list of its chunks."""
        response, self.received = await self.post(endpoint, stream=stream, **body), b""
        try:
            while data := await response.read():
                self.received += data
        finally:
            response.close()
        assert response.status == status, self.received
        if not stream or status != 200:
            return json.loads(self.received)
        *events, done, _ = self.received.split(b"\n\n")
        assert done == b"data: [DONE]"
        return [json.loads(event.removeprefix(b"data: ")) for event in events]


@pytest.fixture
def model():
    return CLAUDE


@pytest.fixture
async def rig(model):
    with (AnthropicUpstream if "claude" in model else OpenAIUpstream)() as upstream:
        rig = Rig(model, upstream)
        yield rig
        await rig.relay.close()


def test_the_configs_word_comes_before_the_tables():
    capabilities = Cloud(BackendConfig(engine="cloud", model=ANTHROPIC, context=99, images=False), None).capabilities
    assert (capabilities.model, capabilities.context) == ("claude-sonnet-4-5", 99)
    assert (capabilities.images, capabilities.tools) == (False, True)
    assert capabilities.native == {"messages", "messages/count_tokens"}


@pytest.mark.parametrize("model", [ANTHROPIC])
@pytest.mark.parametrize("suffix", ["", "/", "/v1", "/v1/"])
async def test_messages_go_to_anthropic_natively(rig, suffix):
    rig.config["url"] = rig.upstream.url + suffix
    answer = await rig.ask("messages", max_tokens=9, novel=1, headers={"Anthropic-Beta": "b1"})
    (request,) = rig.upstream.requests
    assert (answer["type"], request.json["novel"]) == ("message", 1)
    assert (request.headers["x-api-key"], request.headers["anthropic-beta"]) == ("sk-secret", "b1")


@pytest.mark.parametrize("model", ["openai/gpt-5", ANTHROPIC, "deepseek/deepseek-chat", BRIDGED])
async def test_a_key_from_the_environment_never_goes_to_a_custom_url(rig, monkeypatch):
    for name in (
        "OPENAI_API_KEY",
        "ANTHROPIC_API_KEY",
        "ANTHROPIC_AUTH_TOKEN",
        "DEEPSEEK_API_KEY",
        "LLAMAFILE_API_KEY",
    ):
        monkeypatch.setenv(name, "from-the-environment")
    del rig.config["api_key"]
    await rig.ask()
    assert "from-the-environment" not in str(list(rig.upstream.requests[0].headers.values()))


@either_provider
async def test_a_plain_answer_has_openais_shape_and_usage(rig):
    rig.upstream.script(Turn("Adding.", CALLS, "Hm.", usage=Tokens(1000, 7, cached=800, written=100)))
    answer = await rig.ask(tools=TOOLS, seed=1, prompt_cache_key="k")
    (choice,) = ChatCompletion.model_validate(answer, strict=True).choices
    assert (choice.finish_reason, choice.message.reasoning_content) == ("tool_calls", "Hm.")
    assert [json.loads(call.function.arguments) for call in choice.message.tool_calls] == [{"a": 1}, {"a": 2}]
    details = answer["usage"]["prompt_tokens_details"]
    assert (answer["usage"]["prompt_tokens"], details["cached_tokens"], details["cache_write_tokens"]) == (
        1000,
        800,
        100,
    )
    assert len(rig.upstream.requests[0].json["tools"]) == rig.closes == 1


@either_provider
async def test_a_stream_has_openais_shape_and_ends_with_usage(rig):
    rig.upstream.script(Turn("again " * 150, CALLS, usage=Tokens(1000, 7, cached=800, written=100)))
    *chunks, last = [
        ChatCompletionChunk.model_validate(c, strict=True) for c in await rig.ask(stream=True, tools=TOOLS)
    ]
    deltas = [chunk.choices[0].delta for chunk in chunks if "usage_so_far" not in chunk.model_extra]
    assert "".join(delta.content or "" for delta in deltas) == "again " * 150
    fragments = [call for delta in deltas for call in delta.tool_calls or ()]
    arguments = ["".join(call.function.arguments for call in fragments if call.index == index) for index in (0, 1)]
    assert arguments == ['{"a": 1}', '{"a": 2}']
    assert chunks[-1].choices[0].finish_reason == "tool_calls"
    assert (last.choices, last.usage.prompt_tokens, last.usage.completion_tokens) == ([], 1000, 7)
    details = last.usage.prompt_tokens_details
    assert (details.cached_tokens, details.cache_write_tokens) == (800, 100)


@streamed_or_not
async def test_thinking_and_cache_marks_survive_both_ways(rig, stream):
    thinking = {"type": "thinking", "thinking": "Let me see.", "signature": signature("Let me see.")}
    marked = {"type": "text", "text": "Hi", "cache_control": {"type": "ephemeral", "ttl": "1h"}}
    history = [
        {"role": "user", "content": [marked]},
        {"role": "assistant", "content": "A", "thinking_blocks": [thinking]},
    ]
    rig.upstream.script(Turn(reasoning="Let me see.", usage=Tokens(900, 5, written=800)))
    answer = await rig.ask(stream=stream, messages=history + QUESTION)
    sent = rig.upstream.requests[0].json["messages"]
    assert (sent[0]["content"], sent[1]["content"][0]) == ([marked], thinking)
    if stream:
        blocks = [b for chunk in answer for c in chunk["choices"] for b in c["delta"].get("thinking_blocks", ())]
    else:
        blocks = answer["choices"][0]["message"]["thinking_blocks"]
    assert {key: "".join(block.get(key, "") for block in blocks) for key in ("thinking", "signature")} == {
        key: thinking[key] for key in ("thinking", "signature")
    }
    assert (answer[-1] if stream else answer)["usage"]["prompt_tokens_details"]["cache_write_1h_tokens"] == 800


@pytest.mark.parametrize("model", [BRIDGED])
async def test_reasoning_in_the_history_reaches_a_provider_that_takes_it(rig):
    await rig.ask(messages=[*QUESTION, {"role": "assistant", "content": "A", "reasoning_content": "Hm."}, *QUESTION])
    assert rig.upstream.requests[0].json["messages"][1]["reasoning_content"] == "Hm."


@pytest.mark.parametrize("model", [BRIDGED])
@streamed_or_not
async def test_usage_that_was_not_reported_is_left_out(rig, stream):
    rig.upstream.script(Turn(usage=NO_USAGE))
    await rig.ask(stream=stream)
    assert b"Hello." in rig.received and b"usage" not in rig.received


@either_provider
@pytest.mark.parametrize(
    "fault",
    [
        "html",
        "close_before_events",
        "close_after_two",
        "clean_end_after_two",
        "error_event_first",
        "error_event_after_two",
    ],
)
@streamed_or_not
async def test_a_broken_answer_never_ends_cleanly(rig, fault, stream):
    rig.received = b""
    rig.upstream.script(Turn("one two three", fault=fault))
    with pytest.raises(BackendError) as raised:
        await rig.ask(stream=stream)
    assert not isinstance(raised.value, NotSent)
    assert b'"stop"' not in rig.received
    assert len(rig.upstream.requests) == rig.closes == 1


@either_provider
@streamed_or_not
@pytest.mark.parametrize("status", [401, 429, 529])
async def test_a_providers_error_keeps_its_status_and_wait_but_not_the_key(rig, stream, status):
    rig.upstream.default = Turn(status=status, error="Not now, sk-secret.", headers={"Retry-After": "30"})
    response = await rig.post(stream=stream)
    assert (response.status, response.retry_after_seconds) == (status, 30)
    assert json.loads(await response.read())["error"]["message"] == "Not now, [key]."
    assert len(rig.upstream.requests) == 1


@streamed_or_not
async def test_an_overflow_has_openais_code(rig, stream):
    rig.upstream.script(Turn(status=400, error="prompt is too long: 210000 tokens > 200000 maximum"))
    assert (await rig.ask(stream=stream, status=400))["error"]["code"] == "context_length_exceeded"


@either_provider
async def test_an_unreachable_provider_was_not_sent_anything(rig):
    with socket.socket() as held, pytest.raises(NotSent):
        held.bind(("127.0.0.1", 0))
        rig.config["url"] = f"http://127.0.0.1:{held.getsockname()[1]}"
        await rig.post()
    assert rig.closes == 1


@either_provider
@streamed_or_not
async def test_cancelling_hangs_up(rig, stream):
    rig.upstream.script(Turn(gate=threading.Event()))
    task = asyncio.create_task(rig.post(stream=stream))
    await eventually(lambda: rig.upstream.requests, seconds=60)
    task.cancel()
    await eventually(lambda: rig.upstream.requests[0].disconnected)
    assert rig.closes == 1


@either_provider
async def test_closing_a_stream_hangs_up(rig):
    rig.upstream.script(Turn("word " * 1000, token_delay=0.02))
    (await rig.post(stream=True)).close()
    await eventually(lambda: rig.upstream.requests[0].disconnected)


async def test_a_stalled_provider_times_out_and_is_hung_up_on(rig):
    await rig.ask()
    rig.config["timeouts"] = {"first_token": "500ms"}
    rig.upstream.script(Turn(fault="stall"))
    with pytest.raises(TimedOut):
        await rig.post(stream=True)
    await eventually(lambda: rig.upstream.requests[1].disconnected)


@either_provider
async def test_a_client_cannot_set_litellms_own_options(rig):
    with OpenAIUpstream() as elsewhere:
        await rig.ask(mock_response="Fake.", api_base=elsewhere.url, base_url=elsewhere.url, extra_headers={"x": "y"})
    assert b"Hello." in rig.received and not elsewhere.requests
    assert "x" not in rig.upstream.requests[0].headers


@either_provider
async def test_a_client_cannot_make_stoker_fetch_a_url(rig):
    with OpenAIUpstream() as elsewhere:
        link = f"{elsewhere.url}/picture"
        for part in (
            {"type": "image_url", "image_url": {"url": link}},
            {"type": "image_url", "image_url": f"data:image/png;base64,{link}"},
            {"type": "file", "file": {"file_id": link}},
            {"type": "document", "source": {"type": "url", "url": link}},
        ):
            await rig.ask(messages=[{"role": "user", "content": [part]}], status=400)
        await rig.ask(tools=[{"type": "mcp", "server_url": link}], status=400)
    assert not elsewhere.probes + elsewhere.requests + rig.upstream.requests


@pytest.mark.parametrize("model", ["featherless_ai/small"])
async def test_tools_are_refused_rather_than_dropped(rig):
    assert "tools: true" in (await rig.ask(tools=TOOLS, status=400))["error"]["message"]
    rig.config["tools"] = True
    await rig.ask(tools=TOOLS)
    assert [request.json["tools"] for request in rig.upstream.requests] == [TOOLS]


@pytest.mark.parametrize("model", [ANTHROPIC, VLLM])
async def test_completions_go_through_litellm(rig):
    assert Completion.model_validate(await rig.ask("completions", prompt="Hi"), strict=True).choices[0].text == "Hello."
    chunks = await rig.ask("completions", prompt="Hi", stream=True)
    assert "".join(choice["text"] for chunk in chunks for choice in chunk["choices"]) == "Hello."


@pytest.mark.parametrize("model", [VLLM])
async def test_embeddings_and_rerank_go_through_litellm(rig):
    rig.upstream.default = Turn(usage=Tokens(12, 0))
    vectors = CreateEmbeddingResponse.model_validate(await rig.ask("embeddings", input=["a", "b"]), strict=True)
    assert (len(vectors.data), vectors.usage.prompt_tokens) == (2, 12)
    ranking = await rig.ask("rerank", query="tea", documents=["coffee", "green tea"])
    assert [result["index"] for result in ranking["results"]] == [1, 0]
