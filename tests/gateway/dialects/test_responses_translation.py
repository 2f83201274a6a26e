"""Responses to chat and back, without a network."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from backends.interface import Capabilities
from gateway.dialects.base import Target
from gateway.dialects.reasoning import maker_of
from gateway.dialects.responses.dialect import Responses
from gateway.dialects.responses.from_chat import TranslatingReader
from gateway.dialects.responses.native import ResponsesReader
from gateway.dialects.responses.tools import Toolbox, function_name
from gateway.dialects.segments import SegmentMemo
from tests.support.properties import in_pieces, seeded
from tests.support.upstreams import OpenAIUpstream, Request, Tokens, Turn

IMAGE = {"type": "input_image", "image_url": "data:image/png;base64,AAAA", "detail": "auto"}
CHAT_IMAGE = {"type": "image_url", "image_url": {"url": IMAGE["image_url"]}}
TURN = Turn("Snø ☃ falls.", [("f", {"city": "Tromsø"}), ("g", {})], "Hm, ja.", usage=Tokens(9, 4, cached=2))


def parsed(**body):
    return Responses().parse(json.dumps({"input": "Hi."} | body).encode(), SegmentMemo())


def sent(workarounds=(), backend="small", **body):
    target = Target(Capabilities(model=backend), workarounds=frozenset(workarounds))
    return json.loads(Responses().upstream_request(parsed(**body), target).body)


def said(role, content):
    return {"role": role, "content": content}


def call(call_id):
    return {"type": "function_call", "call_id": call_id, "name": "f", "arguments": "{}"}


def result(call_id, output):
    return {"type": "function_call_output", "call_id": call_id, "output": output}


def thought(text):
    return {"type": "reasoning", "summary": [{"type": "summary_text", "text": text}]}


def function(name):
    return {"type": "function", "name": name}


def stream_of(path):
    request = Request(path, {}, b'{"stream": true, "stream_options": {"include_usage": true}}', 1)
    return b"".join(event.encode() for event in OpenAIUpstream().endpoints()[path](request, TURN))


def translating(backend="small"):
    return TranslatingReader("0", {}, Toolbox(), stream=True, maker=maker_of(Capabilities(model=backend)))


def answer_to(*deltas, backend="small"):
    reader = translating(backend)
    chunks = [{"choices": [{"delta": delta}]} for delta in deltas] + [{"choices": [{"finish_reason": "stop"}]}]
    out = reader.feed("".join(f"data: {json.dumps(chunk)}\n\n" for chunk in chunks).encode()) + reader.finish()
    return json.loads(out.rsplit(b"data: ", 1)[1])["response"]["output"]


def test_items_become_the_messages_that_a_chat_template_expects():
    history = [
        said("developer", "Be brief."),
        said("user", [{"type": "input_text", "text": "See:"}, IMAGE]),
        *(thought("Hm."), said("assistant", [{"type": "output_text", "text": "Wait."}]), call("a"), call("b")),
        *(result("a", [IMAGE]), result("b", "Done.")),
        said("developer", "Hurry."),
    ]

    calls = [{"id": each, "type": "function", "function": {"name": "f", "arguments": "{}"}} for each in "ab"]
    assert sent(instructions="You help.", input=history)["messages"] == [
        said("system", "You help.\n\nBe brief."),
        said("user", [{"type": "text", "text": "See:"}, CHAT_IMAGE]),
        said("assistant", "Wait.") | {"reasoning_content": "Hm.", "tool_calls": calls},
        said("tool", "The result is attached.") | {"tool_call_id": "a"},
        said("tool", "Done.") | {"tool_call_id": "b"},
        said("user", [{"type": "text", "text": "From the result of a:"}, CHAT_IMAGE]),
        said("system", "Hurry."),
    ]


@pytest.mark.parametrize(
    ("choice", "chosen", "offered"),
    [
        ("required", "required", "fg"),
        (function("g"), {"type": "function", "function": {"name": "g"}}, "fg"),
        ({"type": "allowed_tools", "mode": "required", "tools": [function("g")]}, "required", "g"),
    ],
)
def test_a_choice_of_tools_is_kept(choice, chosen, offered):
    body = sent(tools=[function("f"), function("g")], tool_choice=choice)

    assert (body["tool_choice"], [tool["function"]["name"] for tool in body["tools"]]) == (chosen, list(offered))


def test_a_schema_keeps_its_order():
    wanted = {"name": "out", "schema": {"properties": {"reasoning": {}, "answer": {}}}, "strict": True}

    response_format = sent(text={"format": {"type": "json_schema", **wanted}})["response_format"]

    assert json.dumps(response_format) == json.dumps({"type": "json_schema", "json_schema": wanted})


def test_long_and_odd_namespaces_give_distinct_names_that_providers_take():
    names = {function_name(namespace, "f") for namespace in ("a" * 80, "b" + "a" * 80, "a.b", "a_b")}

    assert len(names) == 4
    assert all(len(name) <= 64 and name.isidentifier() for name in names)


def test_signed_thinking_goes_round_exactly_wherever_it_stood():
    first = {"type": "thinking", "thinking": "One, two.", "signature": "s1", "index": 0}
    hidden = {"type": "redacted_thinking", "data": "xyz", "index": 1}
    late = {"type": "thinking", "thinking": "Three.", "index": 2, "text_offset": 3}
    output = answer_to(
        {"reasoning_content": "One, ", "thinking_blocks": [{"type": "thinking", "thinking": "One, ", "index": 0}]},
        {"reasoning_content": "two.", "thinking_blocks": [first | {"thinking": "two."}, hidden]},
        {"content": "So "},
        {"reasoning_content": "Three.", "thinking_blocks": [late]},
        {"thinking_blocks": [{"type": "thinking", "thinking": "", "signature": "s2", "index": 2}]},
        {"content": "there."},
        backend="claude",
    )

    message = sent(backend="claude", input=[item | {"id": None} for item in output])["messages"][0]

    assert (message["content"], message["thinking_blocks"]) == (
        "So there.",
        [first, hidden, late | {"signature": "s2"}],
    )


def test_a_call_with_a_late_name_or_no_id_or_no_arguments_is_still_valid():
    late, bare = answer_to(
        {"tool_calls": [{"index": 0, "function": {"arguments": '{"a"'}}]},
        {"tool_calls": [{"index": 0, "function": {"name": "f", "arguments": ":1}"}}]},
        {"tool_calls": [{"index": 1, "function": {"name": "g"}}]},
    )

    assert (late["arguments"], bare["arguments"]) == ('{"a":1}', "{}")
    assert "" != late["call_id"] != bare["call_id"]


def test_a_prompt_has_its_tools_then_its_instructions_then_a_segment_for_each_item():
    listed = {"type": "additional_tools", "role": "developer", "tools": [function("f")]}
    prompt = parsed(
        instructions="Help.", input=[listed, said("user", "Hi."), thought("Hm."), call("a"), result("a", "")]
    ).prompt

    roles = ["tools", "system", "system", "user", "assistant", "assistant", "tool"]
    assert [segment.role for segment in prompt.segments] == roles
    assert prompt.segments[0] == parsed(tools=[function("f")]).prompt.segments[0]


def test_ids_status_and_the_form_of_content_do_not_change_a_prompt():
    dressed = said("user", [{"type": "input_text", "text": "Hi."}]) | {
        "type": "message",
        "id": "m",
        "status": "completed",
    }

    assert parsed(input="Hi.").prompt == parsed(input=[dressed]).prompt != parsed(input="Ho.").prompt
    assert parsed(input=[call("a")]).prompt == parsed(input=[call("a") | {"id": "fc_1"}]).prompt


texts = st.text(min_size=1, max_size=6)
from_client = st.builds(said, st.sampled_from(["user", "developer", "system"]), texts)
from_model = st.one_of(texts.map(thought), st.builds(said, st.just("assistant"), texts), texts.map(call))
results = st.builds(result, texts, texts | st.just([IMAGE]))
turns = st.tuples(st.lists(from_model, min_size=1, max_size=3), st.lists(results | from_client, min_size=1, max_size=3))


@seeded
@given(st.lists(from_client, min_size=1, max_size=3), st.lists(turns, min_size=1, max_size=3), st.booleans())
def test_each_turn_only_adds_to_the_messages_whatever_ids_the_items_carry(history, later, fold):
    workarounds = ["fold_roles"] * fold
    for answer, reply in later:
        before = sent(workarounds, instructions="Help.", input=history)["messages"]
        history = [item | {"id": f"x_stoker{len(history)}"} for item in [*history, *answer, *reply]]
        after = sent(workarounds, instructions="Help.", input=history)["messages"]

        assert after[: len(before)] == before
        assert len(after) > len(before)


@pytest.mark.parametrize(
    ("new_reader", "stream"),
    [(translating, stream_of("/v1/chat/completions")), (ResponsesReader, stream_of("/v1/responses"))],
    ids=["translated", "native"],
)
@seeded
@given(cuts=st.lists(st.integers(0, 10_000), max_size=30))
def test_an_answer_does_not_depend_on_where_its_chunks_break(new_reader, stream, cuts):
    whole, broken = new_reader(), new_reader()

    assert b"".join(map(broken.feed, in_pieces(stream, cuts))) + broken.finish() == whole.feed(stream) + whole.finish()
    transcript = broken.transcript
    assert ("".join(transcript.text), transcript.finish_reason) == (TURN.text, "tool_calls")
    assert [(called.name, "".join(called.arguments)) for called in transcript.calls.values()] == TURN.calls
    assert (broken.usage.prompt_tokens, broken.usage.cached_tokens) == (9, 2)


def test_a_native_response_that_fails_after_its_opening_has_not_begun():
    reader, stream = ResponsesReader(), stream_of("/v1/responses")
    failed = {"type": "response.failed", "response": {"error": {"code": "context_length_exceeded", "message": "No."}}}

    reader.feed(stream[: stream.index(b"event: response.reasoning_summary_text.delta")])
    reader.feed(f"data: {json.dumps(failed)}\n\n".encode())

    assert (reader.began, reader.failure.kind) == (False, "context_overflow")


def test_a_garbled_call_in_the_history_is_sent_as_an_object():
    messages = sent(input=[call("a") | {"arguments": '{"ci'}, result("a", "Not JSON.")])["messages"]
    assert json.loads(messages[0]["tool_calls"][0]["function"]["arguments"]) == {"invalid_arguments": '{"ci'}
