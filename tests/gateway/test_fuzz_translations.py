"""Damage on the way to and from Ollama, infill, votes and deferred tools ends in a result or a stated failure."""

import json
from contextlib import suppress

import pytest

from backends.config import BackendConfig
from backends.engines.ollama_requests import translate
from backends.interface import BackendError, CannotBeSent, Capabilities, Outgoing
from backends.translated import Translated
from gateway.checks.answer import answer_of
from gateway.deferral.selector import Selector
from gateway.dialects.base import Target
from gateway.dialects.body import reading
from gateway.dialects.segments import SegmentMemo
from gateway.dialects.table import DIALECTS
from gateway.failures import Failure
from gateway.pipeline.ballots import vote_of
from routing.votes import agree, vote
from tests.gateway.test_fuzz_wire import CAPABILITIES, answer_to
from tests.support.deferring import FUNCTIONS, ChatAgent, MessagesAgent, ResponsesAgent, mails, searches
from tests.support.gateways import WEATHER
from tests.support.mutation import encoded, mutated, rounds
from tests.support.samples import REQUESTS
from tests.support.upstreams import Turn

OLLAMA = BackendConfig(engine="ollama", url="http://127.0.0.1:9", model="m")
OLLAMAS_REQUESTS = {
    "chat/completions": REQUESTS["/v1/chat/completions"] | {"tools": [WEATHER]},
    "completions": {"prompt": "a", "suffix": "b", "logprobs": 2},
    "embeddings": {"input": ["a"], "encoding_format": "base64"},
}
OLLAMAS_LINE = {
    "message": {"content": "Hi", "thinking": "Hm.", "tool_calls": [{"function": {"name": "a", "arguments": {"b": 1}}}]},
    "response": "Hi",
    "logprobs": [{"token": "Hi", "logprob": -0.5, "bytes": [72], "top_logprobs": [{"token": "Ho", "logprob": -1}]}],
    "embeddings": [[0.5, 1]],
    **{"done": True, "done_reason": "stop", "prompt_eval_count": 9, "prompt_eval_cached_count": 2, "eval_count": 3},
}
INFILLS = {
    "/infill": {"input_prefix": "a", "input_suffix": "b", "prompt": " ", "n_predict": 5, "stop": ["\n"], "seed": 1}
    | {"input_extra": [{"filename": "c.py", "text": "c"}], "response_fields": ["content", "timings/prompt_n"]},
    "/v1/completions": {"prompt": "a", "suffix": "b", "stop": "\n", "stream_options": {"include_usage": True}},
}
INFILLED = {"content": "c", "stop": True, "stop_type": "eos", "tokens_evaluated": 9, "tokens_predicted": 1} | {
    "timings": {"cache_n": 4, "prompt_ms": 2.5},
    "choices": [{"index": 0, "text": "c", "delta": {"content": "c"}, "finish_reason": "stop"}],
    "usage": {"prompt_tokens": 9, "completion_tokens": 1, "prompt_tokens_details": {"cached_tokens": 4}},
}
AGENTS = {"/v1/chat/completions": ChatAgent, "/v1/messages": MessagesAgent, "/v1/responses": ResponsesAgent}


class Canned:
    status, headers, began, close = 200, None, None, None

    def __init__(self, *chunks):
        self._chunks = iter(chunks)

    async def read(self):
        return next(self._chunks, b"")


def for_ollama(endpoint, body, stream):
    return translate(Outgoing(endpoint, body, stream), Capabilities("m", supports={"thinking": True}), OLLAMA)


def read_by(reader, documents, stream):
    if not stream:
        return reader.whole(documents[0])
    read = reader.feed(b"".join(b"data: %b\n\n" % each for each in documents))
    if reader.failure:
        raise reader.failure
    return read + reader.finish()


def test_a_damaged_request_is_put_in_ollamas_form_or_not_sent():
    sent = 0
    for rng in rounds(200):
        endpoint = rng.choice(["chat/completions", *OLLAMAS_REQUESTS])
        with suppress(Failure, CannotBeSent):
            parsed = DIALECTS[f"/v1/{endpoint}"].parse(
                encoded(rng, OLLAMAS_REQUESTS[endpoint], REQUESTS), SegmentMemo()
            )
            with reading("request body"):
                body = parsed.dialect.upstream_request(parsed, Target(Capabilities("m", server="ollama"))).body
            sent += isinstance(json.loads(for_ollama(endpoint, body, parsed.stream).body), dict)
    assert sent > 20


async def test_ollamas_damaged_answer_is_translated_or_is_its_failure():
    outcomes = set()
    for rng in rounds(200):
        endpoint = rng.choice(list(OLLAMAS_REQUESTS))
        stream = endpoint != "embeddings" and rng.random() < 0.5
        body = OLLAMAS_REQUESTS[endpoint] | {"tool_choice": rng.choice(["auto", "required"])}
        line = encoded(rng, OLLAMAS_LINE, [OLLAMAS_LINE, {"error": "It broke."}])
        answer = Translated(
            Canned(line[:9], line[9:]), for_ollama(endpoint, json.dumps(body).encode(), stream).translator
        )
        try:
            while await answer.read():
                outcomes.add("translated")
        except BackendError:
            outcomes.add("failed")
    assert outcomes == {"translated", "failed"}


def test_a_damaged_infill_or_its_answer_is_translated_or_a_failure():
    filled = 0
    for rng in rounds(200):
        path, server = rng.choice(list(INFILLS)), rng.choice(["llama.cpp", "mistral", "deepseek", "vllm"])
        request, capabilities = INFILLS[path] | {"stream": rng.random() < 0.5}, Capabilities("m", server=server)
        body = rng.choice([json.dumps(request).encode(), encoded(rng, request, INFILLS)])
        with suppress(Failure):
            parsed = DIALECTS[path].parse(body, SegmentMemo())
            if not parsed.dialect.obstacle(parsed, capabilities):
                with reading("request body"):
                    reader = parsed.dialect.upstream_request(parsed, Target(capabilities)).reader
                filled += bool(read_by(reader, [encoded(rng, INFILLED)], parsed.stream))
    assert filled > 20


def test_an_infill_whose_last_event_is_not_utf8_is_the_upstreams_failure():
    parsed = DIALECTS["/infill"].parse(json.dumps(INFILLS["/infill"] | {"stream": True}).encode(), SegmentMemo())
    reader = parsed.dialect.upstream_request(parsed, Target(Capabilities("m", server="llama.cpp"))).reader
    with pytest.raises(Failure, match="not the JSON"):
        read_by(reader, [b'{"content": "c", "stop": true, "prompt": "\xff"}'], stream=True)


def test_any_call_or_json_has_a_vote_that_agrees_with_itself_whatever_the_schema():
    schema = {"type": "object", "required": ["a"], "$defs": {"n": {"type": ["number", "null"], "default": 1}}}
    schema["properties"] = {"a": {"$ref": "#/$defs/n"}, "b": {"type": "array", "items": {"anyOf": [{"enum": ["x"]}]}}}
    arguments, voted = {"a": 1.0, "b": ["x", {"path": "A"}], "reasoning": "Hm."}, 0
    for rng in rounds(200):
        said, form = encoded(rng, arguments).decode(errors="replace"), mutated(rng, schema)
        tools = [{"function": {"name": "f", "parameters": form}}]
        for ask in (
            {"text": None, "calls": [{"name": "f", "arguments": said}], "tools": tools},
            {"text": said, "schema": form if isinstance(form, dict) else {}},
        ):
            cast = vote(**ask)
            assert cast is None or (agree(cast, vote(**ask)) and len({cast, vote(**ask)}) == 1)
            voted += cast is not None
    assert voted > 100


def with_many_tools(path):
    request = {name: value for name, value in REQUESTS[path].items() if name != "tool_choice"}
    return request | {"tools": [*request["tools"], *AGENTS[path](None, False).tools]}


@pytest.mark.parametrize("path", AGENTS)
async def test_damaged_tools_are_deferred_or_sent_whole_or_refused(path):
    request, selector, deferred = with_many_tools(path), Selector(), 0
    rest = request["tools"][-len(FUNCTIONS) + 2 :]
    for rng in rounds(12):
        changed = mutated(rng, request | {"tools": request["tools"][: -len(rest)]}, REQUESTS)
        if not (isinstance(changed, dict) and isinstance(changed.get("tools"), list)):
            continue
        with suppress(Failure):
            body = json.dumps(changed | {"tools": changed["tools"] + rest}).encode()
            parsed = DIALECTS[path].parse(body, SegmentMemo())
            with reading("request body"):
                if deferral := await selector.defer(parsed, None):
                    deferred += deferral.request(SegmentMemo()).prompt.tools_size < parsed.prompt.tools_size
    assert deferred


@pytest.mark.parametrize("path", AGENTS)
async def test_a_damaged_round_is_voted_on_and_spliced_or_is_the_upstreams_failure(path):
    selector, spliced = Selector(), 0
    turns = [searches(text="Looking."), mails(), Turn("Both.", [*searches().calls, *mails().calls], "Hm.")]
    for rng in rounds(30):
        body = json.dumps(with_many_tools(path) | {"stream": rng.random() < 0.7}).encode()
        deferral = await selector.defer(DIALECTS[path].parse(body, SegmentMemo()), None)
        parsed = deferral.request(SegmentMemo())
        upstream_request = parsed.dialect.upstream_request(parsed, Target(rng.choice(CAPABILITIES)))
        reader, events = upstream_request.reader, answer_to(upstream_request, parsed.stream, rng.choice(turns))
        data = [each.encode() if isinstance(each, str) else json.dumps(each).encode() for each in events]
        data[at] = encoded(rng, events[at := rng.randrange(len(events))], events)
        with suppress(Failure):
            read, said = read_by(reader, data, parsed.stream), reader.transcript
            deferral.set_searches_apart(said)
            vote_of(deferral.original, answer_of(said))
            splicer = deferral.splicer(deferral.catalog, deferral.original.fields["tools"], None, 1)
            shown = splicer.splice(read) if parsed.stream else splicer.whole(read)
            _, found = await selector.search(deferral, said.searches)
            if deferral.wants_another_round(said):
                deferral.next_round(splicer.exchange(found)).with_exchanges(parsed, SegmentMemo())
            spliced += bool(shown + splicer.close() if parsed.stream else shown)
    assert spliced > 5


async def test_an_opening_that_is_no_message_is_the_upstreams_failure_when_it_is_spliced():
    parsed = DIALECTS["/v1/messages"].parse(json.dumps(with_many_tools("/v1/messages")).encode(), SegmentMemo())
    deferral = await Selector().defer(parsed, None)
    splicer = deferral.splicer(deferral.catalog, parsed.fields["tools"], None, 0)
    with pytest.raises(Failure, match="not in the form"):
        splicer.splice(b'data: {"type": "message_start", "message": "Hello"}\n\n')
