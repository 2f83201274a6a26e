"""Each backend gets a request in the form that it reads: known beforehand, or learned from its refusal."""

import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from xxhash import xxh3_64_hexdigest

from backends.cloud.price_table import listing
from backends.interface import Capabilities
from gateway.dialects.base import Target
from gateway.dialects.quirks.past_calls import NO_RESULT
from gateway.dialects.quirks.table import QUIRKS
from gateway.dialects.segments import SegmentMemo
from gateway.dialects.table import DIALECTS
from gateway.dialects.upstream_errors import failure_from
from gateway.dialects.workarounds import workarounds_for
from tests.support.gateways import HELLO, WEATHER
from tests.support.properties import seeded

CHAT, MESSAGES, RESPONSES = "/v1/chat/completions", "/v1/messages", "/v1/responses"
PLAIN = Capabilities(server="openai-compatible")
CLOCK = {"type": "function", "function": {"name": "clock", "parameters": {}}}
NAMED = {"type": "function", "function": {"name": "weather"}}
LOOK = {"name": "look", "input_schema": {"type": "object"}}
PREFILL = [*HELLO, {"role": "assistant", "content": "It is"}]
ADAPTIVE = {"thinking": {"type": "adaptive"}, "output_config": {"effort": "xhigh"}, "max_tokens": 32000}
SCHEMA = {"type": "json_schema", "json_schema": {"name": "it", "schema": {"required": ["city"]}}}
GONE = object()


def cloud(model):
    server, _, name = model.partition("/")
    native = {"anthropic": {"messages"}, "openai": {"chat/completions", "responses"}}.get(server, {"chat/completions"})
    return Capabilities(name, server, listing(model).supports if listing(model) else {}, native=frozenset(native))


def fitted(capabilities, fields, path=CHAT, workarounds=(), limit=None):
    body = {"model": "auto"} | ({"input": "Hello?"} if path == RESPONSES else {"messages": HELLO}) | fields
    parsed = DIALECTS[path].parse(json.dumps(body).encode(), SegmentMemo())
    sent = parsed.dialect.upstream_request(parsed, Target(capabilities, limit, frozenset(workarounds)))
    return json.loads(sent.body), list(sent.left_out)


def assert_has(body, expected):
    assert {name: body.get(name, GONE) for name in expected} == expected


def history(call_id="a", **fields):
    call = {"id": call_id, "type": "function", "function": {"name": "weather", "arguments": "{}"}}
    result = {"role": "tool", "tool_call_id": call_id, "content": "Sunny."}
    return [*HELLO, {"role": "assistant", "tool_calls": [call], **fields}, result]


def tool_with(parameters):
    return [{"type": "function", "function": {"name": "it", "parameters": parameters}}]


def forbidden(*places):
    extra = [
        {"type": "extra_forbidden", "loc": ["body", *at], "msg": "Extra inputs are not permitted"} for at in places
    ]
    return {"detail": extra}


KNOWN = [
    (
        cloud("anthropic/claude-haiku-4-5"),
        CHAT,
        {"reasoning_effort": "low", "messages": history()},
        {"reasoning_effort": GONE},
        ["reasoning_effort"],
    ),
    (PLAIN, CHAT, {"max_completion_tokens": 9}, {"max_tokens": 9, "max_completion_tokens": GONE}, []),
    (PLAIN, CHAT, {"max_completion_tokens": 9, "max_tokens": None}, {"max_tokens": 9}, []),
    (PLAIN, MESSAGES, {"speed": "fast", "metadata": {"user_id": "u"}}, {"speed": GONE}, ["speed"]),
    (Capabilities("gpt-5", PLAIN.server), CHAT, {"max_tokens": 9}, {"max_completion_tokens": 9}, []),
    (
        cloud("openai/gpt-5"),
        CHAT,
        {"max_tokens": 9, "temperature": 0.2},
        {"max_completion_tokens": 9, "max_tokens": GONE, "temperature": GONE},
        ["temperature"],
    ),
    (cloud("openai/gpt-5"), CHAT, {"max_tokens": -1}, {"max_completion_tokens": GONE, "max_tokens": GONE}, []),
    (cloud("openai/gpt-5.1"), CHAT, {"temperature": 0.2}, {"temperature": 0.2}, []),
    (
        cloud("openai/gpt-5"),
        RESPONSES,
        {"top_p": 0.2, "reasoning": {"effort": "xhigh", "summary": "auto"}},
        {"top_p": GONE, "reasoning": {"effort": "high", "summary": "auto"}},
        ["reasoning.effort", "top_p"],
    ),
    (
        cloud("anthropic/claude-haiku-4-5"),
        MESSAGES,
        ADAPTIVE,
        {"thinking": {"type": "enabled", "budget_tokens": 16000}, "output_config": GONE},
        ["output_config.effort"],
    ),
    (
        cloud("anthropic/claude-haiku-4-5"),
        MESSAGES,
        ADAPTIVE | {"max_tokens": 500},
        {"thinking": GONE},
        ["thinking", "output_config.effort"],
    ),
    (
        cloud("anthropic/claude-haiku-4-5"),
        CHAT,
        {"thinking": {"type": "adaptive"}},
        {"thinking": GONE, "reasoning_effort": "high"},
        [],
    ),
    (
        cloud("anthropic/claude-sonnet-4-6"),
        MESSAGES,
        ADAPTIVE,
        {"thinking": {"type": "adaptive"}, "output_config": {"effort": "high"}},
        ["output_config.effort"],
    ),
    (cloud("anthropic/claude-sonnet-5-5"), MESSAGES, ADAPTIVE, ADAPTIVE, []),
    (cloud("anthropic/claude-of-tomorrow"), MESSAGES, ADAPTIVE, ADAPTIVE, []),
    (
        cloud("anthropic/claude-sonnet-5-5"),
        MESSAGES,
        {"thinking": {"type": "enabled", "budget_tokens": 2000}, "top_k": 5},
        {"thinking": {"type": "adaptive"}, "top_k": GONE},
        ["thinking.budget_tokens", "top_k"],
    ),
    (
        cloud("anthropic/claude-sonnet-5-5"),
        MESSAGES,
        {"thinking": {"type": "disabled"}},
        {"thinking": GONE},
        ["thinking"],
    ),
    (
        cloud("anthropic/claude-sonnet-5-5"),
        CHAT,
        {"tools": [WEATHER], "tool_choice": "required"},
        {"tool_choice": "auto"},
        ["tool_choice"],
    ),
    (
        cloud("anthropic/claude-sonnet-5-5"),
        MESSAGES,
        {"tools": [LOOK], "tool_choice": {"type": "tool", "name": "look"}},
        {"tool_choice": {"type": "auto"}},
        ["tool_choice"],
    ),
    (
        cloud("anthropic/claude-haiku-4-5"),
        MESSAGES,
        {"messages": [*HELLO, {"role": "system", "content": "Mind."}]},
        {"messages": [*HELLO, {"role": "user", "content": "Mind."}]},
        [],
    ),
    (
        Capabilities(server="llama.cpp"),
        CHAT,
        {"tools": [CLOCK, WEATHER], "tool_choice": NAMED},
        {"tools": [WEATHER], "tool_choice": "required"},
        [],
    ),
    (
        Capabilities(server="ollama"),
        CHAT,
        {"tools": [CLOCK, WEATHER], "tool_choice": NAMED},
        {"tools": [WEATHER], "tool_choice": GONE},
        ["tool_choice"],
    ),
    (
        cloud("deepseek/deepseek-reasoner"),
        CHAT,
        {"messages": history()},
        {"messages": history(reasoning_content=" ")},
        [],
    ),
    (
        cloud("deepseek/deepseek-reasoner"),
        MESSAGES,
        {"thinking": {"type": "disabled"}},
        {"thinking": {"type": "disabled"}},
        [],
    ),
    (
        cloud("mistral/mistral-large-latest"),
        CHAT,
        {"seed": 1, "store": False, "top_k": 5, "messages": PREFILL},
        {"random_seed": 1, "seed": GONE, "store": GONE, "messages": [*HELLO, PREFILL[1] | {"prefix": True}]},
        ["top_k"],
    ),
    (
        PLAIN,
        CHAT,
        {"tools": [CLOCK, WEATHER], "tool_choice": NAMED},
        {"tools": [WEATHER], "tool_choice": "required"},
        [],
    ),
    (PLAIN, MESSAGES, {"context_management": {"edits": [{}]}, "service_tier": "auto"}, {}, ["context_management"]),
    (PLAIN, MESSAGES, {"service_tier": "standard_only"}, {"service_tier": GONE}, ["service_tier"]),
    (cloud("xai/grok-4"), MESSAGES, {"stop_sequences": ["."]}, {"stop": GONE}, ["stop_sequences"]),
]
LEARNED = [
    ("parameter.enable_thinking must be set to false for non-streaming calls", {}, {"stream": True}, []),
    ("Cannot use tools with stream", {"stream": True}, {"stream": GONE, "stream_options": GONE}, []),
    ("Unrecognized key(s) in object: 'seed'", {"seed": 1}, {"seed": GONE}, ["seed"]),
    (
        '`tool_choice` must either be a named tool, "auto", or "none".',
        {"tools": [WEATHER], "tool_choice": NAMED},
        {"tool_choice": NAMED},
        [],
    ),
    (
        "System role not supported",
        {"messages": [{"role": "system", "content": "Mind."}, *HELLO]},
        {"messages": [{"role": "user", "content": "Mind.\n\nHello?"}]},
        [],
    ),
    (
        "messages.1.content.0.tool_use.id: String should match pattern",
        {"messages": history("f.g:0") + history()},
        {"messages": history(f"call_{xxh3_64_hexdigest(b'f.g:0')}") + history()},
        [],
    ),
    (
        "An assistant message with 'tool_calls' must be followed by tool messages",
        {"messages": history()[:2] + history("b")},
        {"messages": [*history()[:2], history()[2] | {"content": NO_RESULT}, *history("b")]},
        [],
    ),
    (
        "contents[2].parts[0].function_response.name: Name cannot be empty.",
        {"messages": history()},
        {"messages": [*history()[:2], history()[2] | {"name": "weather"}]},
        [],
    ),
    (
        'The "function.arguments" parameter of the code model must be in JSON format.',
        {"messages": json.loads(json.dumps(history()).replace("{}", ""))},
        {"messages": history()},
        [],
    ),
    (
        "In context=('properties', 'a'), array schema missing items.",
        {"tools": tool_with({"properties": {"a": {"type": "array"}}})},
        {"tools": tool_with({"properties": {"a": {"type": "array", "items": {}}}})},
        [],
    ),
    ('"m" does not support thinking', {"reasoning_effort": "low"}, {"reasoning_effort": GONE}, ["reasoning_effort"]),
    (
        "Unsupported parameter: 'max_tokens' is not supported with this model. Use 'max_completion_tokens' instead.",
        {"max_tokens": 9},
        {"max_completion_tokens": 9, "max_tokens": GONE},
        [],
    ),
    (
        "Invalid max_tokens value, the valid range of max_tokens is [1, 8192]",
        {"max_tokens": 32000},
        {"max_tokens": 8192},
        [],
    ),
    (
        "Invalid tool_choice type: 'object'. Supported string values: none, auto, required",
        {"tools": [CLOCK, WEATHER], "tool_choice": NAMED},
        {"tools": [WEATHER], "tool_choice": "required"},
        [],
    ),
    (
        "deepseek-reasoner does not support this tool_choice",
        {"tools": [WEATHER], "tool_choice": "required"},
        {"tool_choice": "auto"},
        ["tool_choice"],
    ),
    (
        "The `reasoning_content` in the thinking mode must be passed back to the API.",
        {"messages": history()},
        {"messages": history(reasoning_content=" ")},
        [],
    ),
    (
        "messages[0].role: unknown variant `developer`, expected one of `system`, `user`",
        {"messages": [{"role": "developer", "content": "Mind."}]},
        {"messages": [{"role": "system", "content": "Mind."}]},
        [],
    ),
    (
        "messages[0].content must be a string",
        {"messages": [{"role": "user", "content": [{"type": "text", "text": "Hello?"}]}]},
        {"messages": HELLO},
        [],
    ),
    (
        "Assistant message must have either content or tool_calls, but not none.",
        {"messages": [{"role": "assistant", "content": ""}]},
        {"messages": [{"role": "assistant", "content": "(empty)"}]},
        [],
    ),
    (
        "Invalid 'messages[1].tool_calls': empty array.",
        {"messages": [*HELLO, PREFILL[1] | {"tool_calls": []}]},
        {"messages": PREFILL},
        [],
    ),
    ("Invalid 'tools': empty array.", {"tools": [], "tool_choice": "auto"}, {"tools": GONE, "tool_choice": GONE}, []),
    (
        forbidden(["stream_options"], ["user"], ["messages", 1, "assistant", "reasoning_content"]),
        {"stream": True, "user": "u", "messages": history(reasoning_content="Hm.")},
        {"stream_options": GONE, "user": GONE, "messages": history()},
        ["messages.reasoning_content", "user"],
    ),
    (
        "'messages.0' : for 'role:user' must be satisfied[('messages.0' : property 'name' is unsupported)]",
        {"messages": [HELLO[0] | {"name": "Al"}, *history()[1:]]},
        {"messages": history()},
        ["messages.name"],
    ),
    (
        "Unknown parameter: 'messages[0].content[0].cache_control'.",
        {
            "messages": [
                {"role": "user", "content": [{"type": "text", "text": "Hi", "cache_control": {"type": "ephemeral"}}]}
            ]
        },
        {"messages": [{"role": "user", "content": [{"type": "text", "text": "Hi"}]}]},
        ["messages.cache_control"],
    ),
    (
        "Unrecognized request arguments supplied: min_p, top_k",
        {"min_p": 0.1, "top_k": 5, "seed": 1},
        {"min_p": GONE, "top_k": GONE, "seed": 1},
        ["min_p", "top_k"],
    ),
    (
        'Invalid JSON payload received. Unknown name "store": Cannot find field.',
        {"store": True},
        {"store": GONE},
        ["store"],
    ),
    (
        "Argument not supported on this model: presencePenalty",
        {"presence_penalty": 1},
        {"presence_penalty": GONE},
        ["presence_penalty"],
    ),
    (
        "Unsupported value: 'temperature' does not support 0.2 with this model. Only the default (1) is.",
        {"temperature": 0.2},
        {"temperature": GONE},
        ["temperature"],
    ),
    (
        "`temperature` and `top_p` cannot both be specified for this model.",
        {"temperature": 0.2, "top_p": 0.5},
        {"temperature": 0.2, "top_p": GONE},
        ["top_p"],
    ),
    (
        "Invalid 'stop': array too long. Expected an array with maximum length 4, but got 5.",
        {"stop": list("abcde")},
        {"stop": list("abcd")},
        ["stop"],
    ),
    (
        'invalid reasoning value: \'xhigh\' (must be "high", "medium", "low", or "none")',
        {"reasoning_effort": "xhigh"},
        {"reasoning_effort": "high"},
        ["reasoning_effort"],
    ),
    (
        "'response_format.type' must be 'json_schema' or 'text'",
        {"response_format": {"type": "json_object"}},
        {"response_format": {"type": "json_schema", "json_schema": {"name": "output", "schema": {"type": "object"}}}},
        [],
    ),
    (
        "'messages' must contain the word 'json' in some form",
        {"response_format": {"type": "json_object"}},
        {"messages": [{"role": "system", "content": "Answer in json."}, *HELLO]},
        [],
    ),
    (
        "This response_format type is unavailable now",
        {"response_format": SCHEMA},
        {"response_format": {"type": "json_object"}},
        ["json_schema"],
    ),
    (
        '[{"code": "invalid_union_discriminator", "path": [0, "function", "parameters", "type"]}]',
        {"tools": tool_with({})},
        {"tools": tool_with({"type": "object", "properties": {}})},
        [],
    ),
    (
        "JSON schema conversion failed: Pattern must start with '^' and end with '$'",
        {"tools": tool_with({"properties": {"pattern": {"pattern": "a"}}})},
        {"tools": tool_with({"properties": {"pattern": {}}})},
        ["tools.pattern"],
    ),
    (
        "Unknown name \"$schema\" at 'tools[0].function_declarations[0].parameters': Cannot find field.",
        {
            "tools": tool_with(
                {
                    "$schema": "x",
                    "$defs": {"n": {"type": ["string", "null"]}},
                    "additionalProperties": False,
                    "properties": {
                        "title": {"$ref": "#/$defs/n"},
                        "kind": {"const": "a"},
                        "self": {"$ref": "#/$defs/no"},
                    },
                }
            )
        },
        {
            "tools": tool_with(
                {
                    "properties": {
                        "title": {"type": "string", "nullable": True},
                        "kind": {"type": "string", "enum": ["a"]},
                        "self": {},
                    }
                }
            )
        },
        ["tools.additionalProperties"],
    ),
]


@pytest.mark.parametrize(("capabilities", "path", "fields", "expected", "named"), KNOWN)
def test_a_known_quirk_needs_no_refusal(capabilities, path, fields, expected, named):
    body, left_out = fitted(capabilities, fields, path)

    assert_has(body, expected)
    assert left_out == named


@pytest.mark.parametrize(("refusal", "fields", "expected", "named"), LEARNED)
def test_a_refusal_tells_how_to_ask(refusal, fields, expected, named):
    failure = failure_from(400, json.dumps({"error": {"message": refusal}}).encode())

    body, left_out = fitted(PLAIN, fields, workarounds=failure.workarounds[:1])

    assert_has(body, expected)
    assert left_out == named


@pytest.mark.parametrize(
    "field",
    [
        {"provider": {"data_collection": "deny"}},
        {"data_retention": "none"},
        {"response_format": SCHEMA},
        {"tools": [WEATHER]},
        {"n": 2},
        {"max_tokens": 9},
    ],
)
def test_what_gives_a_request_its_meaning_or_its_privacy_is_never_dropped(field):
    ((name, value),) = field.items()
    learned = [*workarounds_for(f"Unknown parameter: '{name}'."), "without:max_completion_tokens"]

    assert value in fitted(PLAIN, field, workarounds=learned)[0].values()


@pytest.mark.parametrize("path", [CHAT, MESSAGES, RESPONSES])
def test_a_privacy_option_survives_translation(path):
    body, left_out = fitted(cloud("openrouter/qwen/qwen3-coder"), {"provider": {"zdr": True}}, path)

    assert (body["provider"], left_out) == ({"zdr": True}, [])


def test_a_budgets_limit_arrives_under_the_name_that_is_read():
    assert_has(fitted(PLAIN, {"max_completion_tokens": 900}, limit=7)[0], {"max_tokens": 7})
    assert_has(fitted(cloud("openai/gpt-5"), {"max_tokens": 900}, limit=7)[0], {"max_completion_tokens": 7})


@pytest.mark.parametrize("path", [CHAT, MESSAGES])
def test_a_model_that_takes_no_prefill_is_asked_to_continue(path):
    body, left_out = fitted(cloud("anthropic/claude-sonnet-4-6"), {"messages": PREFILL}, path)

    assert (body["messages"][:2], body["messages"][2]["role"], left_out) == (PREFILL, "user", ["prefill"])


def test_no_budget_is_set_in_a_round_of_calls_that_began_without_thought():
    call = {"type": "tool_use", "id": "a", "name": "look", "input": {}}
    result = {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "a"}]}
    fields = ADAPTIVE | {"messages": [*HELLO, {"role": "assistant", "content": [call]}, result]}

    assert "thinking" not in fitted(cloud("anthropic/claude-haiku-4-5"), fields, MESSAGES)[0]


def test_a_recursive_schema_is_cut_where_it_repeats():
    tools = tool_with({"properties": {"next": {"$ref": "#"}}})

    body, left_out = fitted(PLAIN, {"tools": tools}, workarounds=["use_openapi_schemas"])

    assert body["tools"] == tool_with({"properties": {"next": {"properties": {"next": {}}}}})
    assert left_out == ["tools.$ref"]


@seeded
@given(st.lists(st.text(min_size=1, max_size=40), min_size=2, max_size=4, unique=True))
def test_mistral_gets_ids_of_nine_letters_and_digits_the_same_each_turn(ids):
    engine = Capabilities("Devstral-Small", "llama.cpp")
    messages = [message for each in ids for message in history(each)]

    shorter, longer = (fitted(engine, {"messages": each})[0]["messages"] for each in (messages[:-3], messages))

    mapped = [message["tool_call_id"] for message in longer[2::3]]
    assert longer == [message for each in mapped for message in history(each)]
    assert longer[:-3] == shorter
    assert len({each for each in mapped if re.fullmatch("[a-zA-Z0-9]{9}", each)}) == len(ids)


def test_messages_that_need_no_edit_keep_their_bytes():
    body = b'{"messages": [ {"content": "caf\\u00e9",  "role": "user"}, {"role": "developer", "content": "Mind."} ]}'
    parsed = DIALECTS[CHAT].parse(body, SegmentMemo())

    sent = parsed.dialect.upstream_request(parsed, Target(cloud("deepseek/deepseek-chat")))

    assert b'{"content": "caf\\u00e9",  "role": "user"},{"role":"system"' in sent.body


def test_every_quirk_has_its_own_name_a_source_and_a_way_to_be_found():
    assert len({quirk.name for quirk in QUIRKS}) == len(QUIRKS)
    assert [quirk.name for quirk in QUIRKS if not (quirk.source and (quirk.holds or quirk.refusal))] == []
