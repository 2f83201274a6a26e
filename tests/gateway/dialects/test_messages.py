"""Anthropic's SDK through Stoker, to each kind of backend."""

import json

import anthropic
import pytest

from tests.support.gateways import HELLO, InThread, claude, in_order, local, paid
from tests.support.upstream_odd import OddUpstream
from tests.support.upstreams import NO_USAGE, AnthropicUpstream, OpenAIUpstream, Tokens, Turn, signature

WEATHER = {"name": "weather", "input_schema": {"type": "object", "properties": {"city": {"type": "string"}}}}
SEARCH = {"type": "web_search_20250305", "name": "web_search"}
THINK = {"type": "enabled", "budget_tokens": 2000}
PDF = {"type": "document", "source": {"type": "base64", "media_type": "application/pdf", "data": "JVBERg=="}}

everywhere = pytest.mark.parametrize("backend", ["local", "odd", "openai", "anthropic"])
both_ways = pytest.mark.parametrize("stream", [False, True], ids=["plain", "streamed"])


@pytest.fixture(scope="module")
def upstreams():
    with (
        OpenAIUpstream() as engine,
        OpenAIUpstream() as openai_api,
        AnthropicUpstream() as anthropic_api,
        OddUpstream() as odd,
    ):
        yield {"local": engine, "odd": odd, "openai": openai_api, "anthropic": anthropic_api}


@pytest.fixture(scope="module")
def gateway(upstreams, tmp_path_factory):
    backends = {
        "local": local(upstreams["local"]),
        "odd": local(upstreams["odd"]),
        "openai": paid(upstreams["openai"]),
        "anthropic": claude(upstreams["anthropic"]),
    }
    config = {"backends": backends, "routes": in_order("local", "anthropic"), "budget": "none"}
    with InThread(tmp_path_factory.mktemp("messages"), config) as gateway:
        yield gateway


def ask(gateway, model, stream=False, messages=HELLO, **fields):
    fields = {"model": model, "messages": messages, "max_tokens": 4000} | fields
    with gateway.anthropic() as client:
        if not stream:
            return client.messages.create(**fields)
        with client.messages.stream(**fields) as events:
            return events.get_final_message()


def post(gateway, model, headers=None, **fields):
    return gateway.request("/v1/messages", {"model": model, "messages": HELLO, "max_tokens": 4000} | fields, headers)


def answered(message, history=HELLO):
    """The history after a turn, with a result for each of its calls or else a new question."""
    calls = [block for block in message.content if block.type == "tool_use"]
    results = [{"type": "tool_result", "tool_use_id": call.id, "content": "Sunny."} for call in calls]
    return [*history, {"role": "assistant", "content": message.content}, {"role": "user", "content": results or "So?"}]


@everywhere
@both_ways
def test_text_comes_with_usage_in_anthropics_convention(gateway, upstreams, backend, stream):
    upstreams[backend].script(Turn("Hi there, café.", finish="length", usage=Tokens(1000, 3, 800, 100)))

    message = ask(gateway, backend, stream, system="Be brief.")

    assert ([block.text for block in message.content], message.stop_reason) == (["Hi there, café."], "max_tokens")
    usage = message.usage
    assert (usage.input_tokens, usage.cache_read_input_tokens, usage.cache_creation_input_tokens) == (100, 800, 100)
    assert usage.output_tokens == 3


@everywhere
@both_ways
def test_interleaved_calls_make_a_round_trip(gateway, upstreams, backend, stream):
    upstreams[backend].script(Turn("Looking.", [("weather", {"city": "Oslo"}), ("weather", {"city": "Lima"})]))

    first = ask(gateway, backend, stream, tools=[WEATHER])
    second = ask(gateway, backend, stream, answered(first), tools=[WEATHER])

    assert [block.input for block in first.content[1:]] == [{"city": "Oslo"}, {"city": "Lima"}]
    assert (first.stop_reason, second.stop_reason) == ("tool_use", "end_turn")
    assert all(upstreams[backend].requests[-1].body.count(call.id.encode()) == 2 for call in first.content[1:])


@everywhere
@both_ways
def test_thinking_is_returned_and_goes_back_where_it_is_accepted(gateway, upstreams, backend, stream):
    upstreams[backend].script(Turn("Four.", reasoning="Two and two."))

    message = ask(gateway, backend, stream, thinking=THINK)
    ask(gateway, backend, stream, answered(message), thinking=THINK)

    assert (message.content[0].thinking, message.content[1].text) == ("Two and two.", "Four.")
    assert (b"Two and two." in upstreams[backend].requests[-1].body) == (backend != "openai")


@everywhere
@both_ways
def test_errors_come_in_the_form_that_clients_act_on(gateway, upstreams, backend, stream):
    words = "maximum context length is 4096 tokens. However, your messages resulted in 5000 tokens"
    overflow = "prompt is too long: 5000 tokens > 4096 maximum"
    upstreams[backend].script(Turn(status=400, error=overflow if backend == "anthropic" else words), Turn(status=529))

    with pytest.raises(anthropic.BadRequestError) as too_long:
        ask(gateway, backend, stream)
    with pytest.raises(anthropic.APIStatusError) as busy:
        ask(gateway, backend, stream)

    assert too_long.value.body == {"type": "error", "error": {"type": "invalid_request_error", "message": overflow}}
    assert (busy.value.status_code, busy.value.body["error"]["type"]) == (503, "overloaded_error")
    assert ask(gateway, backend).stop_reason == "end_turn"


@pytest.mark.parametrize("backend", ["local", "anthropic"])
@pytest.mark.parametrize("fault", ["close_after_two", "clean_end_after_two", "error_event_after_two"])
def test_a_broken_stream_never_ends_cleanly(gateway, upstreams, backend, fault):
    upstreams[backend].script(Turn("One two three four.", fault=fault))

    with pytest.raises(anthropic.APIStatusError):
        ask(gateway, backend, stream=True)

    assert ask(gateway, backend).stop_reason == "end_turn"


@both_ways
def test_a_call_that_is_not_json_goes_to_the_next_backend(gateway, upstreams, stream):
    upstreams["local"].script(Turn(None, [("weather", '{"city": "Os')]), Turn())
    upstreams["anthropic"].script(Turn(None, [("weather", {"city": "Oslo"})]))

    assert [block.input for block in ask(gateway, "auto", stream, tools=[WEATHER]).content] == [{"city": "Oslo"}]
    assert ask(gateway, "local").stop_reason == "end_turn"


@both_ways
def test_missing_usage_is_estimated_for_the_client(gateway, upstreams, stream):
    upstreams["local"].script(Turn("word " * 40, usage=NO_USAGE))

    usage = ask(gateway, "local", stream, system="x" * 4000).usage

    assert (usage.input_tokens, usage.output_tokens) == (pytest.approx(1000, abs=20), 50)


@both_ways
@pytest.mark.parametrize("backend", ["openai", "anthropic"])
def test_cache_reads_and_writes_are_priced_alike(gateway, upstreams, backend, stream):
    upstreams[backend].script(Turn(usage=Tokens(1000, 10, 800, 100)))

    record = gateway.record(post(gateway, backend, stream=stream).id)

    assert record["cost_usd"] == pytest.approx((100 * 3 + 800 * 0.3 + 100 * 3.75 + 10 * 15) / 1e6)
    assert (record["usage"]["prompt_tokens"], record["cost_basis"]) == (1000, "reported")


def test_anthropic_gets_the_clients_bytes_and_betas_but_not_its_key(gateway, upstreams):
    system = b'[{"type": "text", "text": "x-anthropic-billing-header: v=1;", "cache_control": {"type":"ephemeral"}}]'
    history = b'[ {"content": "caf\\u00e9", "role": "user"} ]'
    body = b'{"novel":1.50,"model":"anthropic","max_tokens":9,"system":%b,"messages":%b}' % (system, history)
    headers = {"anthropic-beta": "one,two", "anthropic-version": "2026-10-21", "x-api-key": "mine"}

    assert gateway.request("/v1/messages?beta=true", body, headers).status == 200

    sent = upstreams["anthropic"].requests[-1]
    assert sent.body == body.replace(b'"anthropic"', b'"claude-sonnet-4-5"')
    assert [sent.headers[name] for name in headers] == ["one,two", "2026-10-21", "sk-up"]


def test_a_conversation_moves_between_backends_and_only_real_signatures_reach_anthropic(gateway, upstreams):
    upstreams["anthropic"].script(Turn("One.", reasoning="Signed."))
    upstreams["local"].script(Turn("\n\n", [("weather", {})], reasoning="Unsigned."))
    settings = {"tools": [WEATHER], "thinking": {"type": "adaptive"}}
    history = answered(ask(gateway, "anthropic", True, **settings))
    history = answered(ask(gateway, "local", True, history, **settings), history)
    before = len(upstreams["anthropic"].requests)

    ask(gateway, "anthropic", True, history, **settings)

    (sent,) = upstreams["anthropic"].requests[before:]
    assert sent.json["messages"][1]["content"][0]["signature"] == signature("Signed.")
    assert [block["type"] for block in sent.json["messages"][3]["content"]] == ["tool_use"]


def test_a_local_turn_in_a_tool_loop_goes_on_at_anthropic_without_a_thinking_budget(gateway, upstreams):
    upstreams["local"].script(Turn(None, [("weather", {})], reasoning="Unsigned."))
    history = answered(ask(gateway, "local", tools=[WEATHER], thinking=THINK))
    edits = {"context_management": {"edits": [{"type": "clear_thinking_20251015"}]}}

    ask(gateway, "anthropic", False, history, tools=[WEATHER], thinking=THINK, extra_body=edits)

    sent = upstreams["anthropic"].requests[-1].json
    assert ("thinking" in sent, sent["context_management"]) == (False, {"edits": []})


def test_another_models_signature_odd_ids_and_empty_turns_are_mended(gateway, upstreams):
    thought = {"type": "thinking", "thinking": "Hm.", "signature": "another model's"}
    call = {"type": "tool_use", "id": "functions.weather:0", "name": "weather", "input": {}}
    history = [
        *(*HELLO, {"role": "assistant", "content": []}, *HELLO),
        {"role": "assistant", "content": [thought, {"type": "text", "text": ""}, call]},
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": call["id"]}]},
    ]

    assert post(gateway, "anthropic", messages=history).status == 200
    assert len(upstreams["anthropic"].requests[-1].json["messages"]) == 4


def test_a_backend_that_refuses_thinking_settings_is_asked_without_them(gateway, upstreams):
    upstreams["local"].script(Turn(status=400, error="property 'chat_template_kwargs' is unsupported"))

    assert post(gateway, "local", thinking=THINK).status == 200
    assert set(upstreams["local"].requests[-1].json) == {"model", "messages", "max_tokens", "reasoning_effort"}


def test_a_hosted_tool_among_others_is_named_as_left_out(gateway, upstreams):
    reply = post(gateway, "auto", tools=[SEARCH, WEATHER])

    assert (reply.backend, reply.headers["x-stoker-left-out"]) == ("local", "web_search")
    assert [tool["function"]["name"] for tool in upstreams["local"].requests[-1].json["tools"]] == ["weather"]


@pytest.mark.parametrize(
    ("fields", "named"),
    [
        ({"tools": [SEARCH]}, "web_search"),
        ({"tools": [SEARCH, WEATHER], "tool_choice": {"type": "tool", "name": "web_search"}}, "web_search"),
        ({"messages": [{"role": "user", "content": [PDF]}]}, "application/pdf"),
        ({"messages": [{"role": "user", "content": [{"type": "image", "source": {"type": "file"}}]}]}, "image (file)"),
        ({"mcp_servers": [{"name": "docs"}]}, "mcp_servers"),
    ],
)
def test_what_only_anthropic_has_goes_there_or_is_refused_by_name(gateway, fields, named):
    refused = post(gateway, "local", **fields)

    assert post(gateway, "auto", **fields).backend == "anthropic"
    assert refused.status == 400
    assert named in refused.json["error"]["message"]


@pytest.mark.parametrize(
    ("fields", "named"),
    [
        ({"messages": []}, "`messages`"),
        ({"messages": [{"role": "tool", "content": "x"}]}, "messages[0]"),
        ({"messages": [{"role": "user", "content": [{"type": "text", "text": 5}]}]}, "content[0].text"),
        ({"system": 5}, "system"),
        ({"tools": [5]}, "tools"),
        ({"max_tokens": -1}, "max_tokens"),
    ],
)
def test_a_malformed_request_is_refused_with_its_place(gateway, fields, named):
    reply = post(gateway, "local", **fields)

    assert (reply.status, reply.json["type"]) == (400, "error")
    assert named in reply.json["error"]["message"]


def test_a_user_id_is_a_session_only_if_it_holds_one(gateway):
    session = "0b9f6c1e-7a52-4c0d-9d0e-3f1a2b4c5d6e"
    ids = (json.dumps({"device_id": "d", "session_id": session}), f"user_1_account__session_{session}", session)

    records = [gateway.record(post(gateway, "local", metadata={"user_id": each}).id) for each in ids]

    assert [record["session"] == session for record in records] == [True, True, False]
