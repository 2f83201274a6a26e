"""What the Messages dialect sends, and what it makes of an upstream's bytes."""

import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from backends.interface import Capabilities
from gateway.dialects.base import Target
from gateway.dialects.messages.from_chat import FromChat
from gateway.dialects.messages.native_answer import MessagesReader
from gateway.dialects.segments import SegmentMemo
from gateway.dialects.table import MESSAGES
from gateway.failures import Failure
from routing.price import Usage
from tests.support.gateways import HELLO
from tests.support.properties import in_pieces, seeded
from tests.support.upstreams import AnthropicUpstream, OpenAIUpstream, Request, Tokens, Turn

LOCAL = Target(Capabilities())
ANTHROPIC = Capabilities(native=frozenset({"messages"}))
MARK = {"cache_control": {"type": "ephemeral"}}
IMAGE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AAAA"}}
TOOL = {"name": "look", "input_schema": {"type": "object", "properties": {"why": {}, "at": {}}}}
CALL = {"type": "tool_use", "id": "call_1", "name": "look", "input": {"why": 1, "at": 2}}
RESULT = {"type": "tool_result", "tool_use_id": "call_1", "content": "Seen."}
THOUGHT = {"type": "thinking", "thinking": "Hm.", "signature": "sig"}


def text(words):
    return {"type": "text", "text": words}


def parsed(**fields):
    body = {"model": "auto", "max_tokens": 9000, "messages": HELLO} | fields
    return MESSAGES.parse(json.dumps(body).encode(), SegmentMemo())


def upstream_request(target=LOCAL, **fields):
    return MESSAGES.upstream_request(parsed(**fields), target)


def sent(target=LOCAL, **fields):
    return json.loads(upstream_request(target, **fields).body)


def messages_of(role, *blocks):
    words = st.text(max_size=5)
    content = words | st.lists(words.map(text) | st.sampled_from(blocks), max_size=4)
    return st.fixed_dictionaries({"role": st.just(role), "content": content})


histories = st.lists(
    messages_of("user", IMAGE, RESULT, RESULT | {"content": [IMAGE]})
    | messages_of("assistant", CALL, THOUGHT)
    | messages_of("system", text("A reminder.")),
    min_size=2,
    max_size=6,
)


@seeded
@given(histories)
def test_a_longer_conversation_extends_the_shorter(history):
    shorter, longer = (sent(system="Rules.", messages=each)["messages"] for each in (history[:-1], history))

    assert json.dumps(longer).startswith(json.dumps(shorter)[:-1])
    assert parsed(messages=history).prompt.segments[:-1] == parsed(messages=history[:-1]).prompt.segments


@seeded
@given(histories)
def test_breakpoints_block_lists_and_the_billing_block_change_nothing(history):
    def marked(content):
        return [block | MARK for block in ([text(content)] if isinstance(content, str) else content)]

    plain = {"system": "Rules.", "tools": [TOOL], "messages": history}
    dressed = {
        "system": [text(f"x-anthropic-billing-header: cch={len(history)};"), *marked("Rules.")],
        "tools": [TOOL | MARK],
        "messages": [message | {"content": marked(message["content"])} for message in history],
    }

    assert upstream_request(**dressed).body == upstream_request(**plain).body
    digests = [[segment.digest for segment in parsed(**each).prompt.segments] for each in (dressed, plain)]
    assert digests[0] == digests[1]


def test_a_tool_turn_keeps_its_order_its_images_its_error_and_its_late_system_message():
    history = [
        *HELLO,
        {"role": "assistant", "content": [THOUGHT, CALL]},
        {"role": "user", "content": [RESULT | {"is_error": True, "content": [text("Blurred."), IMAGE]}]},
        {"role": "system", "content": "A reminder."},
    ]
    fields = {"system": [text("One."), text("Two.")], "tools": [TOOL], "messages": history}

    system, _, assistant, tool, attachment, late = sent(**fields)["messages"]

    assert (system, late) == ({"role": "system", "content": "One.\n\nTwo."}, history[-1])
    assert assistant["reasoning_content"] == "Hm."
    assert assistant["tool_calls"][0]["function"]["arguments"] == '{"why":1,"at":2}'
    assert tool["content"].startswith("Error: Blurred.")
    assert attachment["content"][-1]["image_url"] == {"url": "data:image/png;base64,AAAA"}
    roles = [segment.role for segment in parsed(**fields).prompt.segments]
    assert roles == ["tools", "system", "user", "assistant", "tool", "system"]


def test_settings_become_chats():
    choice = {"type": "any", "disable_parallel_tool_use": True}
    output = {"effort": "max", "format": {"type": "json_schema", "schema": TOOL["input_schema"]}}
    history = [*HELLO, {"role": "assistant", "content": "It is"}]

    body = sent(messages=history, tools=[TOOL], tool_choice=choice, output_config=output, stop_sequences=["."], top_k=5)

    assert list(body["response_format"]["json_schema"]["schema"]["properties"]) == ["why", "at"]
    assert (body["tool_choice"], body["parallel_tool_calls"], body["reasoning_effort"]) == ("required", False, "high")
    assert (body["stop"], body["top_k"], body["continue_final_message"]) == (["."], 5, True)


@pytest.mark.parametrize(
    ("model", "kept", "lost"),
    [("gpt-4.1", "temperature", ("thinking", "top_k")), ("gpt-5", "reasoning_effort", ("temperature", "top_k"))],
)
def test_openai_is_sent_only_what_it_knows(model, kept, lost):
    target = Target(Capabilities(model=model, server="openai"))

    attempt = upstream_request(target, top_k=5, temperature=0.5, thinking={"type": "enabled", "budget_tokens": 2000})

    assert set(json.loads(attempt.body)) == {"model", "messages", "max_completion_tokens", kept}
    assert attempt.left_out == lost


@pytest.mark.parametrize(("limit", "budget"), [(8500, 8000), (8000, 4000), (1025, 1024), (1024, None)])
def test_a_lowered_limit_keeps_the_thinking_budget_valid(limit, budget):
    body = sent(Target(ANTHROPIC, limit), thinking={"type": "enabled", "budget_tokens": 8000})

    assert (body["max_tokens"], body.get("thinking", {}).get("budget_tokens")) == (limit, budget)


def events_of(upstream, path, turn):
    request = Request(path, {}, b'{"stream": true, "stream_options": {"include_usage": true}}', 1)
    return [event.encode() for event in upstream().endpoints()[path](request, turn)]


def read(reader, pieces):
    out = b"".join(map(reader.feed, pieces)) + reader.finish()
    return re.sub(rb"msg_\w+", b"", out), reader.usage, reader.transcript


RICH = Turn("Café ☕ first.", [("look", {"at": "é"}), ("look", {})], "Let me see.", usage=Tokens(90, 7, 50, 10))
STREAMS = {
    "chat": (lambda: FromChat("small", 1), events_of(OpenAIUpstream, "/v1/chat/completions", RICH)),
    "native": (MessagesReader, events_of(AnthropicUpstream, "/v1/messages", RICH)),
}


@pytest.mark.parametrize("kind", STREAMS)
@seeded
@given(st.lists(st.integers(0, 10_000), max_size=30), st.sampled_from([b"\n", b"\r\n"]))
def test_an_answer_does_not_depend_on_where_chunks_break(kind, cuts, newline):
    reader, events = STREAMS[kind]

    out, usage, transcript = read(reader(), in_pieces(b"".join(events).replace(b"\n", newline), cuts))

    assert (out, usage, transcript) == read(reader(), events)
    assert (usage.prompt_tokens, usage.completion_tokens, "".join(transcript.text)) == (90, 7, RICH.text)
    assert [json.loads("".join(call.arguments)) for call in transcript.calls.values()] == [{"at": "é"}, {}]
    assert transcript.finish_reason == "tool_calls"


def test_anthropics_opening_is_not_yet_an_answer():
    reader, events = MessagesReader(), STREAMS["native"][1]

    reader.feed(b"".join(events[:3]) + events[-1])

    assert not reader.began
    with pytest.raises(Failure):
        reader.finish()


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"cache_creation": {"ephemeral_1h_input_tokens": 4}}, Usage(35, 2, 20, 5, 4)),
        ({"cache_read_input_tokens": -20}, Usage(15, 2, None, 5)),
        ({"input_tokens": "many", "output_tokens": -2}, Usage(None, None, 20, 5)),
    ],
)
def test_only_sound_counts_are_believed(changes, expected):
    usage = {"input_tokens": 10, "cache_read_input_tokens": 20, "cache_creation_input_tokens": 5, "output_tokens": 2}
    reader = MessagesReader()

    reader.whole(json.dumps({"content": [], "usage": usage | changes}).encode())

    assert reader.usage == expected


def answer(message, **choice):
    body = json.dumps({"choices": [{"message": message, **choice}]}).encode()
    return json.loads(FromChat("small", 1, ["END"]).whole(body))


def calling(*arguments):
    return {"tool_calls": [{"id": "call_0", "function": {"name": "look", "arguments": each}} for each in arguments]}


def test_a_call_cut_off_by_the_limit_is_not_passed_off_as_whole():
    message = answer(calling('{"at": 1}', '{"at": 2, "wh'), finish_reason="length")

    assert ([block["input"] for block in message["content"]], message["stop_reason"]) == ([{"at": 1}], "max_tokens")


def test_ids_that_an_engine_repeats_are_made_unique():
    turns = [answer(calling("", "{}"), finish_reason="stop") for _ in range(2)]

    assert len({block["id"] for turn in turns for block in turn["content"]}) == 4


def test_a_stop_sequence_is_named_where_the_engine_names_it():
    message = answer({"content": "x"}, finish_reason="stop", matched_stop="END")

    assert (message["stop_reason"], message["stop_sequence"]) == ("stop_sequence", "END")


@pytest.mark.parametrize(("extras", "content"), [({"timings": {"prompt_ms": 1}}, "[[1]]"), ({}, "[1]]")])
def test_only_the_continuation_of_a_prefill_comes_back(extras, content):
    reader = upstream_request(messages=[*HELLO, {"role": "assistant", "content": "["}]).reader

    body = reader.whole(json.dumps({"choices": [{"message": {"content": content}}]} | extras).encode())

    assert json.loads(body)["content"] == [text("[1]]")]
