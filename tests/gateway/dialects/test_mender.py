"""Whatever oddities an upstream's chat answer has, a client gets the same answer, valid by OpenAI's schema."""

import json
from itertools import accumulate

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from openai.lib.streaming.chat import ChatCompletionStreamState
from openai.types.chat import ChatCompletion, ChatCompletionChunk

from gateway.dialects.chat.answer import ChatReader
from gateway.dialects.chat.arguments import repaired
from gateway.dialects.messages.from_chat import FromChat
from gateway.failures import Failure
from tests.support.properties import in_pieces, seeded
from tests.support.upstream_base import Event
from tests.support.upstream_odd import ODDITIES, UNNAMED, UNNUMBERED, OddUpstream
from tests.support.upstreams import OpenAIUpstream, Request, Tokens, Turn

ENVELOPE = {"id": "c", "object": "chat.completion.chunk", "created": 1, "model": "m"}
arguments = st.dictionaries(st.sampled_from("ab"), st.sampled_from(["é", "}", "{", {"c": {}}]), max_size=2)
turns = st.builds(
    Turn,
    st.sampled_from(["Four.", "a <think> b </think> c", "<b>é</b>"]),
    st.lists(st.tuples(st.sampled_from(["look", "find"]), arguments), max_size=3),
    st.sampled_from([None, "Two < three."]),
    usage=st.just(Tokens(9, 4)),
)


def sent_by(upstream, turn, stream):
    body = json.dumps({"model": "m", "stream": stream, "stream_options": {"include_usage": True}}).encode()
    answer = upstream.endpoints()["/v1/chat/completions"](Request("", {}, body, 1), turn)
    return b"".join(map(Event.encode, answer)) if stream else json.dumps(answer, indent=1).encode() + b"\n\n"


def relayed(reader, *pieces):
    out = b"".join(map(reader.feed, pieces))
    if reader.failure:
        raise reader.failure
    return out + reader.finish()


def chunks_in(stream):
    *events, done, _ = stream.split(b"\n\n")
    assert done == b"data: [DONE]"
    return [json.loads(event.removeprefix(b"data: ")) for event in events]


def gathered(chunks):
    """As OpenAI's SDK puts a stream together."""
    state = ChatCompletionStreamState()
    for chunk in chunks:
        state.handle_chunk(ChatCompletionChunk.model_validate(chunk, strict=True))
    return state.current_completion_snapshot


def stream_of(*choices, **fields):
    return b"".join(Event(ENVELOPE | {"choices": [choice]} | fields).encode() for choice in choices)


@seeded
@given(turns, st.sets(st.sampled_from(list(ODDITIES))), st.booleans(), st.booleans(), st.lists(st.integers(0, 9999)))
def test_no_oddity_changes_what_a_client_gets(turn, oddities, is_streamed, wants_stream, cuts):
    assume(not (is_streamed and oddities & UNNAMED and oddities & UNNUMBERED))
    body, reader = sent_by(OddUpstream(oddities=oddities), turn, is_streamed), ChatReader(wants_usage=True)

    if wants_stream:
        chunks = chunks_in(relayed(reader, *in_pieces(body, cuts)))
        assert ["usage" in chunk for chunk in chunks] == [False] * (len(chunks) - 1) + [True]
        assert len({chunk["id"] for chunk in chunks}) == 1
        pieces = [piece for chunk in chunks[:-1] for piece in chunk["choices"][0]["delta"].get("tool_calls", ())]
        assert "null" not in json.dumps(pieces)
        answer = gathered(chunks)
    else:
        answer = ChatCompletion.model_validate(json.loads(reader.whole(body)), strict=True)

    (choice,), calls = answer.choices, answer.choices[0].message.tool_calls or []
    assert [(call.function.name, json.loads(call.function.arguments)) for call in calls] == turn.tool_calls
    assert [(call.id, call.type) for call in calls] == [(c.id, "function") for c in reader.transcript.calls.values()]
    assert len({call.id for call in calls}) == len(calls)
    assert (choice.message.role, choice.finish_reason) == ("assistant", "tool_calls" if calls else "stop")
    assert choice.message.content.endswith(turn.text)
    assert ("".join(reader.transcript.text), answer.usage.total_tokens) == (turn.text, 13)


@seeded
@given(turns)
def test_a_well_formed_answer_passes_as_bytes(turn):
    stream, whole = sent_by(OpenAIUpstream(), turn, True), sent_by(OpenAIUpstream(), turn, False)

    assert relayed(ChatReader(wants_usage=True), stream) == stream
    assert ChatReader(wants_usage=True).whole(whole) == whole


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("<think>Hm.</think>Four.", [("thinking", "Hm."), ("text", "Four.")]),
        ("\n<think>\na </t\n\nb\n</think>\n\n<think>", [("thinking", "a </t\n\nb"), ("text", "<think>")]),
        ("<think>\n\n</think>\n\nFour.", [("text", "Four.")]),
        ("<think>Cut </thi", [("thinking", "Cut </thi")]),
        ("So <think>x</think>", [("text", "So <think>x</think>")]),
        (" <thin", [("text", " <thin")]),
    ],
)
def test_only_opening_think_tags_are_thinking_wherever_chunks_break(content, expected):
    for size in range(1, len(content) + 1):
        deltas = [{"delta": {"content": content[at : at + size]}} for at in range(0, len(content), size)]
        out, said = relayed(FromChat("m", 1), stream_of(*deltas), b"data: [DONE]\n\n"), {}
        for line in out.splitlines():
            delta = json.loads(line[6:]).get("delta", {}) if line.startswith(b"data") else {}
            for kind in delta.keys() & {"thinking", "text"}:
                said[kind] = said.get(kind, "") + delta[kind]
        assert list(said.items()) == expected


def piece(call_id, name, arguments, **fields):
    return {"id": call_id, "function": {"name": name, "arguments": arguments}, **fields}


@pytest.mark.parametrize(
    ("pieces", "expected"),
    [
        ([piece("", "f", {"a": 1}), piece("", "f", {"a": 1})], [("f", '{"a":1}')] * 2),
        ([piece("x", "f", "{}", index=0), piece("x", "g", "{}", index=0)], [("f", "{}"), ("g", "{}")]),
        ([piece("x", "f", '{"a"'), piece("y", "f", "{"), piece("x", "", ":1}"), piece("y", "", "}")],
         [("f", '{"a":1}'), ("f", "{}")]),
        ([piece("x", "f", "{", index=0), piece("y", None, "}", index=0)], [("f", "{}")]),
        ([piece("x", "f", "{", index=0), piece("x", "f", "}", index=0), piece("x", "f", "{}", index=0)], [("f", "{}")]),
        ([piece("x", "get_", "", index=0), piece(None, "time", "", index=0)], [("get_time", "{}")]),
        ([piece("x", "f", "{}", index=0), piece("x", "f", '{"a":1}', index=0)], [("f", '{"a":1}')]),
        ([piece("", "", "", index=0), piece("x", "f", "null", index=1)], [("f", "{}")]),
    ],
    ids=[
        "no ids", "one id", "interleaved by id", "an id for each fragment", "said again", "a name in two",
        "a placeholder", "an empty call",
    ],
)  # fmt: skip
def test_fragments_find_their_call(pieces, expected):
    stream = stream_of(*({"delta": {"tool_calls": [each]}} for each in pieces), {"finish_reason": "stop"})

    calls = gathered(chunks_in(relayed(ChatReader(wants_usage=False), stream))).choices[0].message.tool_calls

    assert [(call.function.name, call.function.arguments) for call in calls] == expected


WAYS_TO_SEND = {
    "in order": lambda parts: parts,
    "all so far": lambda parts: list(accumulate(parts)),
    "after a placeholder": lambda parts: ["{}", *parts],
    "before a placeholder": lambda parts: [*parts, "{}"],
    "twice": lambda parts: [*parts, "".join(parts)],
    "quoted": lambda parts: [json.dumps("".join(parts))],
}


@pytest.mark.parametrize("way", WAYS_TO_SEND)
@pytest.mark.parametrize("meant", ["{}", '{"a":{"a":{"a":1}}}', '{"a":[{"a":[]}],"b":"}{}{"}'])
def test_arguments_arrive_once_however_they_are_sent(way, meant):
    for size in range(1, len(meant) + 1):
        first, *rest = sent = WAYS_TO_SEND[way]([meant[at : at + size] for at in range(0, len(meant), size)])
        pieces = [piece("x", "f", first, index=0), *({"index": 0, "function": {"arguments": each}} for each in rest)]
        deltas = [{"index": 0, "delta": {"tool_calls": [each]}} for each in pieces]
        chunks = chunks_in(relayed(ChatReader(False), stream_of(*deltas, {"finish_reason": "stop"})))
        said = [each for chunk in chunks for each in chunk["choices"][0]["delta"].get("tool_calls", ())]
        assert "".join(each["function"]["arguments"] for each in said) == meant
        assert way == "all so far" or repaired("".join(sent)) == meant


def test_two_different_objects_are_not_taken_for_one():
    assert repaired('{"a":1}{"a":2}') == '{"a":1}{"a":2}'


def test_a_stream_that_just_stops_is_not_passed_off_as_whole():
    stream = stream_of({"delta": {"content": "One"}})
    with pytest.raises(Failure, match="ended before"):
        relayed(ChatReader(wants_usage=True), stream)
    with pytest.raises(Failure, match="ended before"):
        ChatReader(wants_usage=True).whole(stream)


def test_a_plain_error_in_place_of_a_stream_keeps_its_reason():
    with pytest.raises(Failure, match="No such mood"):
        relayed(ChatReader(wants_usage=True), b'{\n\n"error": {"message": "No such mood."}}')


def test_null_counts_are_estimated_for_the_client_and_stay_unknown_in_the_accounts():
    reader = ChatReader(wants_usage=True, estimated_prompt_tokens=7)
    usage = dict.fromkeys(("prompt_tokens", "completion_tokens", "total_tokens"))

    answer = reader.whole(json.dumps({"choices": [{"message": {"content": "x" * 8}}], "usage": usage}).encode())

    assert json.loads(answer)["usage"] == {"prompt_tokens": 7, "completion_tokens": 2, "total_tokens": 9}
    assert (reader.usage.prompt_tokens, reader.usage.completion_tokens) == (None, None)


def test_llama_cpps_count_of_one_choice_is_made_that_of_all():
    counted = {"usage": {"prompt_tokens": 5, "completion_tokens": 4, "total_tokens": 9}, "timings": {"predicted_n": 4}}
    choices = [{"index": index, "message": {"content": "x" * size}} for index, size in enumerate([10, 20])]
    endings = [stream_of({"index": index, "delta": {"content": "x"}, "finish_reason": "stop"}) for index in (0, 1)]
    report = Event(ENVELOPE | {"choices": []} | counted).encode()

    whole = json.loads(ChatReader(True, choices=2).whole(json.dumps({"choices": choices} | counted).encode()))
    last = chunks_in(relayed(ChatReader(True, choices=2), endings[0], report, endings[1], report))[-1]
    plain = stream_of(*({"index": index, "text": "x", "finish_reason": "stop"} for index in (0, 1)), **counted)
    completed = chunks_in(relayed(ChatReader(True, choices=2, is_chat=False), plain))[-1]

    assert [each["usage"]["completion_tokens"] for each in (whole, last, completed)] == [12, 8, 8]
