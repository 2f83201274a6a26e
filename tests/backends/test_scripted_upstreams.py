"""Other tests trust these upstreams to speak as the real ones do, so the official SDKs judge them here."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor

import anthropic
import openai
import pytest

from tests.support.upstreams import AnthropicUpstream, CachingAnthropic, OpenAIUpstream, Tokens, Turn, signature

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


MARK = {"cache_control": {"type": "ephemeral"}}
SYSTEM = {"type": "text", "text": "rule " * 1100}
TOOL = {"name": "add", "input_schema": {"type": "object", "properties": {"a": {}, "b": {}}}}
BASE = {"model": "m", "max_tokens": 9, "tools": [TOOL], "system": [SYSTEM | MARK], "messages": ASK["messages"]}


def user(*blocks):
    return [{"role": "user", "content": list(blocks)}]


def text(words):
    return {"type": "text", "text": words}


@pytest.fixture
def caching(stack):
    """The upstream, and a function that sends it BASE, with changes, at a given second."""
    now = [0]
    upstream = stack.enter_context(CachingAnthropic(clock=lambda: now[0]))
    client = stack.enter_context(anthropic.Anthropic(base_url=upstream.url, **STRICT))

    def send(second=0, **changes):
        now[0] = second
        return client.messages.create(**BASE, extra_body=changes).usage

    return upstream, send


@pytest.mark.parametrize(
    ("change", "kept"),
    [
        ({"messages": user(text("Hi"), *[text("more")] * 19)}, "all"),
        ({"system": [text("x-anthropic-billing-header: cch=1"), SYSTEM | MARK]}, "all"),
        ({"messages": user(text("Hi"), *[text("more")] * 20)}, "system"),
        ({"messages": user(text("Hi"), {"type": "image", "source": {}})}, "system"),
        ({"tool_choice": {"type": "any"}}, "system"),
        ({"thinking": {"type": "adaptive"}}, "system"),
        ({"model": "other"}, "nothing"),
        ({"tools": [TOOL | {"input_schema": {"type": "object", "properties": {"b": {}, "a": {}}}}]}, "nothing"),
        ({"system": [SYSTEM], "cache_control": None}, "nothing"),
    ],
)
def test_the_caching_anthropic_keeps_what_a_change_leaves_intact(caching, change, kept):
    _, send = caching
    system = send().cache_creation_input_tokens
    rest = send(**MARK).cache_creation_input_tokens
    assert system > 1100 > rest > 0
    assert send(**MARK | change).cache_read_input_tokens == {"all": system + rest, "system": system, "nothing": 0}[kept]


@pytest.mark.parametrize(("ttl", "seconds"), [("5m", 300), ("1h", 3600)])
def test_reads_renew_an_entry_until_it_is_left_alone(caching, ttl, seconds):
    upstream, send = caching
    system = [SYSTEM | {"cache_control": {"type": "ephemeral", "ttl": ttl}}]
    assert getattr(send(system=system).cache_creation, f"ephemeral_{ttl}_input_tokens") > 1100
    for lifetimes in (0.9, 1.8, 2.9):
        send(lifetimes * seconds, system=system)
    assert [usage.cached > 0 for usage in upstream.usages] == [False, True, True, False]


def test_a_read_lands_only_where_enough_was_written(caching):
    _, send = caching
    assert send(system=[text("Short.") | MARK]).cache_creation_input_tokens == 0
    assert send(system=[SYSTEM], **MARK).cache_creation_input_tokens > 1100
    assert send().cache_read_input_tokens == 0


def test_parallel_cold_requests_all_miss(caching):
    upstream, send = caching
    gate = threading.Event()
    upstream.script(Turn(gate=gate), lambda request: gate.set() or Turn())
    with ThreadPoolExecutor() as pool:
        assert [usage.cache_read_input_tokens for usage in pool.map(send, [0, 0])] == [0, 0]
    assert send().cache_read_input_tokens > 1100


def test_no_max_tokens_warms_the_cache_without_output(caching):
    _, send = caching
    assert send(max_tokens=0).output_tokens == 0
    assert send().cache_read_input_tokens > 1100
    for refused in ({"stream": True}, {"thinking": {"type": "adaptive"}}, {"tool_choice": {"type": "any"}}):
        with pytest.raises(anthropic.BadRequestError, match="max_tokens: 0"):
            send(max_tokens=0, **refused)
