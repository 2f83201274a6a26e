"""Chat translated into Anthropic's Messages, and its answers back."""

import json
import random
from itertools import pairwise

import pytest
from openai.lib.streaming.chat import ChatCompletionStreamState
from openai.types.chat import ChatCompletion, ChatCompletionChunk

from backends.cloud.provider import Cloud
from backends.config import BackendConfig
from backends.interface import Capabilities
from gateway.dialects.base import Target
from gateway.dialects.chat.dialect import Chat
from gateway.dialects.chat.other_apis import in_the_backends_api
from gateway.dialects.headers import for_client
from gateway.dialects.segments import SegmentMemo
from gateway.failures import Declined, Failure
from tests.support.gateways import HELLO, WEATHER

OLDER, NEWER = "claude-sonnet-4-5", "claude-opus-4-8"
TEXTS = ("Hi.", 'é "quoted"\n', "😀 and more", " padded ")
MARK = {"cache_control": {"type": "ephemeral"}}
USAGE = {"input_tokens": 10, "cache_read_input_tokens": 80, "cache_creation_input_tokens": 10, "output_tokens": 1}
START = {"type": "message_start", "message": {"id": "msg_1", "model": OLDER, "content": [], "usage": USAGE}}
STOP = {"type": "message_stop"}


def translated(messages=HELLO, model=OLDER, **fields):
    target = Target(Cloud(BackendConfig(engine="cloud", model=f"anthropic/{model}"), None).capabilities)
    parsed = Chat().parse(json.dumps({"messages": messages, **fields}).encode(), SegmentMemo())
    return in_the_backends_api(Chat().request_for(parsed, target), target, parsed.translations)


def sent(*arguments, **fields):
    return json.loads(translated(*arguments, **fields).body)


def text(words):
    return {"type": "text", "text": words}


def whole_answer(content, stop_reason="end_turn"):
    request = translated()
    request.translator.feed(json.dumps(START["message"] | {"content": content, "stop_reason": stop_reason}).encode())
    return ChatCompletion.model_validate_json(request.reader.whole(request.translator.finish()), strict=True)


def streamed_answer(events, rng):
    request = translated(stream=True, stream_options={"include_usage": True})
    wire = "".join(f"event: x\ndata: {json.dumps(event, ensure_ascii=False)}\n\n" for event in events).encode()
    cuts = [0, *sorted(rng.sample(range(len(wire)), 5)), None]
    pieces = [*(request.translator.feed(wire[start:end]) for start, end in pairwise(cuts)), request.translator.finish()]
    out = b"".join(map(request.reader.feed, pieces))
    if request.reader.failure:
        raise request.reader.failure
    state = ChatCompletionStreamState()
    for event in (out + request.reader.finish()).split(b"\n\n")[:-2]:
        state.handle_chunk(ChatCompletionChunk.model_validate_json(event.removeprefix(b"data: "), strict=True))
    return state.current_completion_snapshot


def events_of(content, stop_reason="end_turn"):
    yield START
    for index, block in enumerate(content):
        fields = {name: block[name] for name in ("text", "thinking", "signature") if name in block}
        empty = dict.fromkeys(fields, "") | ({"input": {}} if "input" in block else {})
        yield {"type": "content_block_start", "index": index, "content_block": block | empty}
        fields |= {"partial_json": json.dumps(block["input"])} if block.get("input") else {}
        for name, value in fields.items():
            for piece in [value] if name == "signature" else (value[:2], value[2:]):
                yield {"type": "content_block_delta", "index": index, "delta": {name: piece}}
        yield {"type": "content_block_stop", "index": index}
    yield {"type": "message_delta", "delta": {"stop_reason": stop_reason}, "usage": {"output_tokens": 7}}
    yield STOP


def random_content(rng):
    """Texts stand apart, since chat joins those that meet."""
    content = []
    for number in range(rng.randint(1, 4)):
        signed = {"type": "thinking", "thinking": rng.choice(("", *TEXTS)), "signature": f"s{number}"}
        content += [rng.choice((signed, {"type": "redacted_thinking", "data": f"d{number}"}))]
        content += [text(rng.choice(TEXTS))] * rng.randint(0, 1)
    for number in range(rng.randint(0, 3)):
        arguments = rng.choice(({}, {"city": rng.choice(TEXTS), "id": 2**70}))
        content.append({"type": "tool_use", "id": f"toolu_{number:012}", "name": "weather", "input": arguments})
    return content


def random_history(rng):
    history = [{"role": "system", "content": "Be brief."}, *HELLO]
    for _ in range(rng.randint(1, 8)):
        ids = rng.sample(("a", "a.b", "a:b", "call_0"), rng.randint(0, 3))
        arguments = rng.choice(("", "{}", "[1]", '{"ci', '{"city": "Oslo"}'))
        calls = [{"id": each, "function": {"name": "weather", "arguments": arguments}} for each in ids]
        others = [{"role": "tool", "tool_call_id": each, "content": rng.choice(("", *TEXTS))} for each in ids]
        for role in rng.choices(("user", "system", "developer"), k=rng.randint(not ids, 2)):
            words = rng.choice((" ", *TEXTS))
            others.append({"role": role, "content": rng.choice((words, [text(words)]))})
        rng.shuffle(others)
        history += [{"role": "assistant", "content": rng.choice(TEXTS + (None,) * len(ids)), "tool_calls": calls}]
        history += others
        yield list(history)


@pytest.mark.parametrize("stream", [False, True])
def test_any_answer_comes_back_to_claude_as_it_was_given(stream):
    for seed in range(30):
        content = random_content(rng := random.Random(seed))
        answer = streamed_answer(events_of(content), rng) if stream else whole_answer(content)
        said = answer.choices[0].message.model_dump(exclude_none=True, warnings=False)
        assert sent([*HELLO, said, *HELLO])["messages"][1]["content"] == content, seed


@pytest.mark.parametrize("model", [OLDER, NEWER])
def test_any_history_keeps_anthropics_rules_and_only_grows(model):
    for seed in range(30):
        earlier = []
        for history in random_history(random.Random(seed)):
            turns = sent(history, model)["messages"]
            blocks = [(turn["role"], block) for turn in turns for block in turn["content"]]
            ids = [block["id"] for _, block in blocks if "id" in block]
            assert len(set(ids)) == len(ids) == sum(len(each.get("tool_calls", ())) for each in history), seed
            assert all(block.get("text", ".").strip() for _, block in blocks), seed
            for before, turn in pairwise(turns):
                calls = {block["id"] for block in before["content"] if "id" in block}
                assert {block["tool_use_id"] for block in turn["content"][: len(calls)]} == calls, seed
                assert turn["role"] != "system" or (before["role"], model) == ("user", NEWER), seed
                assert before["role"] != "system" or turn["role"] == "assistant", seed
            assert blocks[: len(earlier)] == earlier, seed
            earlier = blocks if turns[-1]["role"] != "assistant" else earlier


def test_a_late_system_message_is_a_note_only_where_the_model_takes_none():
    history = [*HELLO, {"role": "developer", "content": "Be brief."}]
    assert sent(history)["messages"][0]["content"][1] == text("<system>\nBe brief.\n</system>")
    assert sent(history, NEWER)["messages"][1] == {"role": "system", "content": [text("Be brief.")]}


@pytest.mark.parametrize(
    ("given", "kind", "source"),
    [
        ({"url": "data:image/jpg;base64,AAAA"}, "image", {"media_type": "image/jpeg", "data": "AAAA"}),
        ({"url": "https://pictures.invalid/cat"}, "image", {"type": "url", "url": "https://pictures.invalid/cat"}),
        ({"file_data": "data:application/pdf;base64,AAAA"}, "document", {"media_type": "application/pdf"}),
        ({"file_data": "data:text/csv;charset=utf-8;base64,aGk="}, "document", {"type": "text", "data": "hi"}),
    ],
)
def test_pictures_and_files_arrive_with_their_breakpoints(given, kind, source):
    name = "image_url" if "url" in given else "file"
    (block,) = sent([{"role": "user", "content": [{"type": name, name: given, **MARK}]}])["messages"][0]["content"]
    assert block == {"type": kind, "source": block["source"] | source, **MARK}


@pytest.mark.parametrize(
    "part", [{"type": "file", "file": {"file_id": "f"}}, {"type": "image_url", "image_url": "http://a.invalid/b"}]
)
def test_what_would_have_to_be_downloaded_is_declined(part):
    with pytest.raises(Declined, match="as base64"):
        translated([{"role": "user", "content": [part]}])


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"stop": "END", "user": "u1"}, {"stop_sequences": ["END"], "metadata": {"user_id": "u1"}}),
        ({"user": "someone@example.com", "tool_choice": "required"}, {"metadata": None, "tool_choice": None}),
        ({"max_completion_tokens": 9}, {"max_tokens": 9}),
        ({}, {"max_tokens": 64_000}),
        (
            {"tools": [WEATHER], "tool_choice": "required", "parallel_tool_calls": False},
            {"tool_choice": {"type": "any", "disable_parallel_tool_use": True}},
        ),
        (
            {"tools": [WEATHER], "tool_choice": {"type": "function", "function": {"name": "weather"}}},
            {"tool_choice": {"type": "tool", "name": "weather"}},
        ),
        (
            {"model": NEWER, "reasoning_effort": "minimal"},
            {"thinking": {"type": "adaptive", "display": "summarized"}, "output_config": {"effort": "low"}},
        ),
    ],
)
def test_options_take_anthropics_form(fields, expected):
    body = sent(**fields)
    assert {name: body.get(name) for name in expected} == expected


def test_a_schema_is_closed_and_what_cannot_be_enforced_is_told():
    schema = {"type": "object", "properties": {"minimum": {"oneOf": [{"type": "integer", "minimum": 1}]}}}
    body = sent(response_format={"type": "json_schema", "json_schema": {"name": "n", "schema": schema}})
    assert body["output_config"]["format"]["schema"] == {
        "type": "object",
        "properties": {"minimum": {"anyOf": [{"type": "integer", "description": '{"minimum":1}'}]}},
        "additionalProperties": False,
    }


def test_what_a_tool_loses_is_named():
    function = {"name": "look", "strict": True, "parameters": {"anyOf": [{"required": ["a"]}]}}
    request = translated(tools=[{"type": "function", "function": function}], seed=1)
    assert request.left_out == ("seed", "tools.anyOf", "tools.strict")
    assert json.loads(request.body)["tools"] == [{"name": "look", "input_schema": {"type": "object", "properties": {}}}]


@pytest.mark.parametrize(
    ("given", "expected"), [("stop_sequence", "stop"), ("max_tokens", "length"), ("refusal", "content_filter")]
)
def test_stop_reasons_and_counts_get_openais_names(given, expected):
    streamed = streamed_answer(events_of([text("So")], given), random.Random(0))
    assert whole_answer([text("So")], given).choices[0].finish_reason == streamed.choices[0].finish_reason == expected
    usage = streamed.usage
    assert (usage.prompt_tokens, usage.completion_tokens, usage.prompt_tokens_details.cached_tokens) == (100, 7, 80)


@pytest.mark.parametrize("ending", [[], [STOP], [{"type": "error", "error": {"type": "overloaded_error"}}]])
def test_a_stream_without_a_stop_reason_is_no_answer(ending):
    with pytest.raises(Failure):
        streamed_answer([*list(events_of([text("So")]))[:-2], *ending], random.Random(0))


def test_anthropics_rate_limits_also_have_openais_names():
    assert for_client({"anthropic-ratelimit-tokens-remaining": "7"})["x-ratelimit-remaining-tokens"] == "7"


@pytest.mark.parametrize("thought_at", [0, 2])
def test_a_learned_budget_goes_only_with_a_long_turn_that_opened_with_thought(thought_at):
    messages = [{"role": "user", "content": "x" * 5000}]
    for number in range(3):
        call = {"id": f"c{number}", "type": "function", "function": {"name": "f", "arguments": "{}"}}
        thoughts = [{"thinking": "Hm.", "signature": "signed"}] * (number == thought_at)
        messages.append({"role": "assistant", "tool_calls": [call], "thinking_blocks": thoughts})
        messages.append({"role": "tool", "tool_call_id": call["id"], "content": "Done."})
    supports = {"reasoning": True, "adaptive_thinking": True, "legacy_thinking": True}
    claude = Capabilities("claude", "anthropic", supports, native=frozenset({"messages"}))
    target = Target(claude, workarounds=frozenset({"think_within_a_budget"}))
    parsed = Chat().parse(json.dumps({"messages": messages, "reasoning_effort": "high"}).encode(), SegmentMemo())
    body = in_the_backends_api(Chat().request_for(parsed, target), target, parsed.translations).body
    assert (b"budget_tokens" in body) == (thought_at == 0)
