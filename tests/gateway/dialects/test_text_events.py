"""An event that looks like an earlier one is read more quickly, and to the same effect."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gateway.dialects.chat.answer import ChatReader
from gateway.dialects.chat.mender import Mender
from gateway.dialects.chat.text_events import TextEvent
from gateway.dialects.messages.from_chat import FromChat
from gateway.dialects.responses.from_chat import TranslatingReader
from gateway.dialects.responses.tools import Toolbox
from tests.support.properties import seeded

FIELDS = ("content", "reasoning_content", "reasoning")
ENVELOPE = {"id": "c", "object": "chat.completion.chunk", "created": 1, "model": "m"}
texts = st.sampled_from(["a", "m", "c", "é", '"', "\\", "", "content", '","role":"x', "<think>", "</think>", None, 7])
beside_the_text = st.sampled_from([{}] * 6 + [{"role": "assistant"}, {"reasoning_content": "a"}, {"refusal": "a"}])
beside_the_choices = st.sampled_from([{}] * 6 + [{"usage": {"prompt_tokens": 3}}, {"id": "d"}, {"token": "a"}])


def event(delta, beside=None, is_ascii=False):
    document = ENVELOPE | {"choices": [{"index": 0, "delta": delta}]} | (beside or {})
    return json.dumps(document, ensure_ascii=is_ascii).encode()


READERS = {
    "chat": lambda: ChatReader(wants_usage=True),
    "messages": lambda: FromChat("m", 3),
    "responses": lambda: TranslatingReader("0", {}, Toolbox(), stream=True),
}


def outcome(dialect, events, at_once=False):
    """What the client is sent, and what is noted."""
    reader, stream = READERS[dialect](), [b"data: %b\n\n" % each for each in [*events, b"[DONE]"]]
    reader.answer_id, out = "the same", b""
    for chunk in [b"".join(stream)] if at_once else stream:
        out += b"" if reader.failure else reader.feed(chunk)
    return out, reader.transcript, reader.output_bytes, reader.usage, reader.failure is None


def outcome_in_full(dialect, events):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(TextEvent, "like", lambda *_: None)
        return outcome(dialect, events)


@pytest.mark.parametrize("dialect", READERS)
@seeded
@given(st.lists(st.tuples(texts, beside_the_text, beside_the_choices, st.booleans()), min_size=6, max_size=24))
def test_a_stream_comes_to_the_same_as_when_each_event_is_read_in_full(dialect, parts):
    events = [event({"content": text} | more, beside, is_ascii) for text, more, beside, is_ascii in parts]
    assert outcome(dialect, events) == outcome_in_full(dialect, events)


@pytest.mark.parametrize("dialect", READERS)
@seeded
@given(st.lists(st.tuples(st.sampled_from(FIELDS), beside_the_text, st.lists(texts, min_size=9)), max_size=4))
def test_so_does_one_with_long_runs_of_text_or_thinking(dialect, runs):
    events = [event(more | {field: text}) for field, more, run in runs for text in run]
    assert outcome(dialect, events) == outcome(dialect, events, at_once=True) == outcome_in_full(dialect, events)


@pytest.mark.parametrize("field", FIELDS)
@pytest.mark.parametrize("more", [{}, {"role": "assistant", "content": ""}])
def test_few_events_of_a_long_run_are_read_in_full(field, more, monkeypatch):
    read, in_full = [], Mender.event
    monkeypatch.setattr(Mender, "event", lambda mender, data: read.append(data) or in_full(mender, data))
    outcome("chat", [event(more | {field: f"word {number}"}) for number in range(100)])
    assert 0 < len(read) < 5


def like(data, text):
    return TextEvent.like(data, data, text)


def test_only_an_event_that_differs_in_nothing_but_its_text_is_taken():
    known = like(event({"content": "a"}), "a")
    assert known.texts_in(b"data: " + event({"content": 'é"'})) == ['é"']
    assert known.texts_in(b"data: " + event({"content": "b", "refusal": "No."})) is None


def test_the_same_text_in_another_field_is_not_mistaken_for_the_content():
    assert like(event({"content": "a"}, {"token": "a"}), "a") is None


@pytest.mark.parametrize("dialect", READERS)
@pytest.mark.parametrize("broken", [b'"a","b"', b'"\xe4\xb8"', b'"a', b""])
def test_an_event_that_is_not_json_fails_though_it_looks_like_the_usual_one(dialect, broken):
    events = [event({"content": "word"})] * 6
    assert not outcome(dialect, [*events, events[0].replace(b'"word"', broken)])[-1]


def test_an_odd_event_at_the_end_of_a_long_run_does_not_have_the_run_read_over_and_over(monkeypatch):
    sizes, texts_in = [], TextEvent.texts_in
    monkeypatch.setattr(TextEvent, "texts_in", lambda usual, run: sizes.append(len(run)) or texts_in(usual, run))
    events = [event({"content": "word"})] * 2000 + [event({"content": ""})]
    outcome("chat", events, at_once=True)
    assert 0 < sum(sizes) < 2 * sum(map(len, events))
