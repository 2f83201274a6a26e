import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from backends.http.sse import EventSplitter, data_of, frame
from cache.prompt import Segment
from gateway.dialects.body import check_depth
from gateway.dialects.segments import SegmentMemo
from gateway.dialects.table import CHAT, DIALECTS
from gateway.dialects.upstream_errors import failure_from
from gateway.failures import Failure
from tests.support.properties import in_pieces, seeded

TRICKY = st.text('[]{}"\\ a\n', max_size=8)
DOCUMENTS = st.recursive(TRICKY, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TRICKY, inner, max_size=3))


def depth_of(value):
    inner = value.values() if isinstance(value, dict) else value
    return 0 if isinstance(value, str) else 1 + max(map(depth_of, inner), default=0)


@seeded
@given(DOCUMENTS)
def test_depth_is_measured_exactly_whatever_the_strings_hold(value):
    document = json.dumps([[value]]).encode()
    check_depth(document, depth_of(value) + 2)
    with pytest.raises(Failure):
        check_depth(document, depth_of(value) + 1)


@seeded
@given(
    st.lists(st.from_regex(rb"[a-c:]{1,5}(\n[a-c:]{1,5})?", fullmatch=True), max_size=5),
    st.sampled_from([b"\n", b"\r\n", b"\r"]),
    st.lists(st.integers(0, 500), max_size=30),
)
def test_events_do_not_depend_on_line_ends_or_where_chunks_break(payloads, newline, cuts):
    stream = b"".join(b": comment\n\nid: 7\n" + frame(data, "name") for data in payloads).replace(b"\n", newline)
    splitter = EventSplitter()
    events = [event for piece in in_pieces(stream, cuts) for event in splitter.feed(piece)]
    assert [data for event in events if (data := data_of(event))] == payloads


@seeded
@given(st.sampled_from([None, 400, 500]), DOCUMENTS.map(lambda e: json.dumps({"error": e}).encode()) | st.binary())
def test_any_error_body_becomes_a_failure(status, body):
    assert failure_from(status, body).status >= 400


WORDS = st.sampled_from(["a" * 3000, "b" * 3000, "],[", "short"])


@seeded
@given(
    st.lists(
        st.tuples(st.integers(0, 12), st.lists(WORDS, min_size=1, max_size=6), st.sampled_from([None, 1])), max_size=8
    )
)
def test_reading_on_from_a_bookmark_gives_what_reading_afresh_does(edits):
    memo, messages = SegmentMemo(max_bytes=50_000), []
    for kept, words, indent in edits:
        messages = [*messages[:kept], *({"role": "user", "content": word} for word in words)]
        tools = [{"type": "function", "function": {"name": "ab"[kept % 2]}}] * (kept % 3)
        body = json.dumps({"tools": tools, "messages": messages, "seed": kept}, indent=indent).encode()
        assert read(body, memo) == read(body, SegmentMemo())


def read(body, memo, dialect=CHAT):
    try:
        parsed = dialect.parse(body, memo)
    except Failure as failure:
        return failure.message
    return parsed.prompt, parsed.fields


LONG = json.dumps([{"role": "user", "content": letter * 2000} for letter in "abcdefgh"])
SHORT = LONG[: LONG.index("{")] + LONG[LONG.rindex("{") :]


@pytest.mark.parametrize(
    "body",
    [
        '{"metadata": {"messages": LONG}, "messages": SHORT}',
        '{"messages": LONG, "messages": SHORT}',
        '{"messages": SHORT, "messages": LONG}',
        '{"not \\"messages": LONG, "messages": SHORT}',
        '{"metadata": {"messages": LONG}}',
        '{"messages": LONG, "model": }',
        '{"messages": LONG',
    ],
)
def test_a_known_history_in_an_odd_place_or_a_broken_body_is_read_as_if_it_were_new(body):
    memo, body = SegmentMemo(), body.replace("LONG", LONG).replace("SHORT", SHORT).encode()
    CHAT.parse(b'{"messages": %b}' % LONG.encode(), memo)
    assert read(body, memo) == read(body, SegmentMemo())


def test_a_history_that_one_dialect_has_read_is_new_to_another():
    memo, body, messages = SegmentMemo(), b'{"messages": %b}' % LONG.encode(), DIALECTS["/v1/messages"]
    CHAT.parse(body, memo)
    assert read(body, memo, messages) == read(body, SegmentMemo(), messages) != read(body, memo)


def test_only_the_end_of_a_known_history_is_left_to_read():
    histories, body = SegmentMemo().histories, b'{"messages": %b}' % LONG.encode()

    def normalise(raw):
        return Segment("user")

    histories.prompt(histories.split(body, "messages", normalise), [])
    assert json.loads(histories.split(body, "messages", normalise).unread) == json.loads(LONG)[-3:]


def test_limits_and_places_count_the_part_of_a_history_that_was_read_before():
    memo, messages = SegmentMemo(), [{"role": "user"}] * 19_999
    CHAT.parse(json.dumps({"messages": messages}).encode(), memo)
    with pytest.raises(Failure, match=r"messages\[19999\]"):
        CHAT.parse(json.dumps({"messages": [*messages, {}]}).encode(), memo)
    CHAT.parse(json.dumps({"messages": messages}).encode(), memo)
    with pytest.raises(Failure, match="20,001"):
        CHAT.parse(json.dumps({"messages": messages + messages[:2]}).encode(), memo)
