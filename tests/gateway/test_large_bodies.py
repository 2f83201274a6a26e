"""Work that grows with a body is done off the event loop, or is bounded."""

import asyncio
import gc
import json
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from backends.cloud.litellm_requests import MAX_OBJECTS, UnsendableRequest, arguments
from backends.cloud.litellm_response import Head, Produced
from backends.config import Timeouts
from backends.interface import Capabilities
from backends.threads import LARGE_BODY_BYTES
from cache.history import PromptHistory
from cache.tool_order import ToolOrder
from gateway.dialects.base import Target
from gateway.dialects.chat.answer import ChatReader
from gateway.dialects.chat.dialect import Chat
from gateway.dialects.responses.from_chat import TranslatingReader
from gateway.dialects.segments import SegmentMemo
from gateway.dialects.table import DIALECTS
from gateway.pipeline.large_bodies import off_the_loop_if_large
from tests.support.gateways import WEATHER, in_order, local, until
from tests.support.upstream_base import Turn

STEPS = [
    (Chat, "parse"),
    (PromptHistory, "match"),
    (ToolOrder, "restore"),
    (Chat, "upstream_request"),
    (ChatReader, "whole"),
    (Chat, "as_chat"),
]


def note_threads(monkeypatch, owner, name, seen):
    step = getattr(owner, name)

    def noting(*arguments, **options):
        seen[name] = threading.current_thread().name.startswith("large-bodies")
        return step(*arguments, **options)

    monkeypatch.setattr(owner, name, noting)


@pytest.mark.parametrize(("size", "in_thread"), [(100_000, False), (LARGE_BODY_BYTES, True)])
def test_only_a_large_request_and_answer_are_read_in_a_thread(start, engine, monkeypatch, size, in_thread):
    gateway, seen = start(backends={"one": local(engine)}, routes=in_order("one", checks=["tool_calls"])), {}
    for owner, name in STEPS:
        note_threads(monkeypatch, owner, name, seen)
    engine.script(Turn("y" * size))
    reply = gateway.chat([{"role": "user", "content": "x" * size}], tools=[WEATHER], tool_choice="none")
    assert reply.json["choices"][0]["message"]["content"] == "y" * size
    assert seen == {name: in_thread for _, name in STEPS}


def test_large_requests_that_come_together_are_each_matched_against_those_before(start, engine, monkeypatch):
    gateway, matches, remember = (
        start(backends={"one": local(engine)}, routes=in_order("one")),
        [],
        PromptHistory.remember,
    )
    monkeypatch.setattr(PromptHistory, "remember", lambda self, match: (matches.append(match), remember(self, match)))
    shared = [{"role": "system", "content": f"Rule {number}."} for number in range(LARGE_BODY_BYTES // 30)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda question: gateway.chat([*shared, {"role": "user", "content": question}]), "abcd"))
    assert [match.shared for match in matches] == [0, *[len(shared)] * 3]


def test_collections_pause_for_a_large_body_and_resume_even_if_it_is_refused():
    assert not asyncio.run(off_the_loop_if_large(LARGE_BODY_BYTES, gc.isenabled))
    with pytest.raises(json.JSONDecodeError):
        asyncio.run(off_the_loop_if_large(LARGE_BODY_BYTES, json.loads, "{"))
    assert gc.isenabled()


def test_a_piece_of_one_streamed_call_does_not_revisit_the_others(monkeypatch):
    dialect, looked_up = DIALECTS["/v1/responses"], []
    parsed = dialect.parse(b'{"model": "auto", "input": "Hi", "stream": true}', SegmentMemo())
    reader = dialect.upstream_request(parsed, Target(Capabilities())).reader
    assert isinstance(reader, TranslatingReader)

    class Counting(dict):
        def __contains__(self, index):
            looked_up.append(index)
            return super().__contains__(index)

    monkeypatch.setattr(reader, "_calls", Counting())
    for index in range(50):
        call = {"index": index, "id": f"call_{index}", "function": {"name": "weather", "arguments": '{"a":1}'}}
        reader.feed(b"data: %b\n\n" % json.dumps({"choices": [{"delta": {"tool_calls": [call]}}]}).encode())
    assert looked_up == list(range(50))


def test_an_answer_from_litellm_is_made_in_another_thread_and_in_order():
    async def pieces():
        yield Head(429, 7.0)
        for number in range(200):
            yield b"%d %d," % (number, threading.get_ident() != reader)

    async def read():
        response, body = Produced(pieces(), Timeouts(), lambda: None), b""
        await response.open()
        while piece := await response.read():
            body += piece
        return response.status, response.retry_after_seconds, body

    reader = threading.get_ident()
    assert asyncio.run(read()) == (429, 7.0, b"".join(b"%d 1," % number for number in range(200)))


def test_an_answer_from_litellm_that_is_not_read_is_not_made_without_end_and_stops_when_closed():
    made, stopped = [], threading.Event()

    async def pieces():
        try:
            for number in range(10_000):
                made.append(number)
                yield b"."
        finally:
            stopped.set()

    async def leave():
        response = Produced(pieces(), Timeouts(), lambda: None)
        await response.open()
        await asyncio.to_thread(until, lambda: len(made) >= 64)
        response.close()
        await asyncio.to_thread(until, stopped.is_set)

    asyncio.run(leave())
    assert len(made) <= 66


def test_litellm_is_not_handed_more_objects_than_it_can_encode_quickly():
    def body(objects):
        return {"messages": [{"role": "user", "content": [{"type": "text", "text": "{}"}] * (objects - 2)}]}

    assert len(arguments("chat/completions", body(MAX_OBJECTS), "gemini")["messages"][0]["content"]) == MAX_OBJECTS - 2
    with pytest.raises(UnsendableRequest, match="more than 60,000 JSON objects cannot be sent to gemini"):
        arguments("chat/completions", body(MAX_OBJECTS + 1), "gemini")
