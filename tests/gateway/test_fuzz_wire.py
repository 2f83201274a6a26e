"""Damaged requests and answers raise nothing but a Failure, all the way from parsing to the checks."""

import json
from contextlib import suppress

import pytest
from msgspec.structs import replace

from backends.interface import Capabilities
from cache.config import CacheConfig
from cache.index import CacheId
from cache.monitor import Monitor, ReportedCounts
from cache.rules import ANTHROPIC, ENGINE
from gateway.checks.answer import answer_of, expected_form
from gateway.dialects.base import Target
from gateway.dialects.body import reading
from gateway.dialects.hints import Hints, marks_at
from gateway.dialects.quirks.table import QUIRKS
from gateway.dialects.segments import SegmentMemo
from gateway.dialects.table import DIALECTS
from gateway.dialects.upstream_errors import failure_from
from gateway.failures import Failure
from gateway.pipeline.fingerprint import Fingerprinter
from tests.support.checks import faults_of
from tests.support.gateways import WEATHER, claude, local, paid
from tests.support.mutation import damaged, encoded, rounds
from tests.support.properties import in_pieces
from tests.support.samples import REQUESTS
from tests.support.upstream_base import Request
from tests.support.upstreams import AnthropicUpstream, OpenAIUpstream, Tokens, Turn

CAPABILITIES = [
    Capabilities("engine"),
    Capabilities("gpt", native=frozenset({"chat/completions", "responses"})),
    Capabilities("claude", native=frozenset({"messages"}), options=frozenset({"tools"})),
]
CACHES = [
    CacheId(("engine", "m"), 0, 0, replace(ENGINE, rebuilds_tools=True)),
    CacheId(("claude", "m"), 0, 0, ANTHROPIC),
]
ANSWER = Turn("It rains.", [("weather", {"city": "Oslo"}), ("patch", {"input": "+"})], "Hm.", usage=Tokens(9, 3, 2, 1))
WORKAROUNDS = [quirk.name for quirk in QUIRKS if quirk.edit] + [
    "lower_limit:5",
    "without:messages.name,tool_choice,top_k",
]
ERRORS = [
    {"error": {"code": 400, "type": "exceed_context_size_error", "n_prompt_tokens": 50, "n_ctx": 40}},
    {"type": "error", "error": {"type": "overloaded_error", "message": "prompt is too long: 50 tokens > 40 maximum"}},
    {"object": "error", "message": "roles should alternate", "code": 500, "detail": "/home/a"},
]


@pytest.mark.parametrize("path", REQUESTS)
def test_a_damaged_request_is_repaired_translated_and_diagnosed_or_refused(path):
    monitor, memo, passed = Monitor(), SegmentMemo(), 0
    for number, rng in enumerate(rounds(300)):
        body = encoded(rng, REQUESTS[path] | {"stream": rng.random() < 0.5}, REQUESTS)
        body = body.replace(b"10:00", b"10:%02d" % (number % 60))
        session, fingerprinter = rng.choice([None, "one"]), Fingerprinter(monitor, memo)
        with suppress(Failure):
            parsed = DIALECTS[path].parse(body, memo)
            with reading("request body"):
                parsed, found = fingerprinter.analyze(
                    parsed, CacheConfig(move_volatile=True), None, session, str(number)
                )
            fingerprinter.commit(found)
            match = found.match
            capabilities, count = rng.choice(CAPABILITIES), len(parsed.prompt.segments)
            if parsed.dialect.obstacle(parsed, capabilities):
                continue
            takes_marks = count and parsed.dialect.takes_cache_hints and capabilities.model == "claude"
            hints = Hints(marks_at(parsed.prompt, [rng.randint(1, count)]) if takes_marks else ())
            workarounds = frozenset(rng.sample(WORKAROUNDS, rng.choice([0, 2, 12])))
            with reading("request body"):
                upstream_request = parsed.dialect.upstream_request(
                    parsed, Target(capabilities, rng.choice([None, 7]), workarounds, {}, hints)
                )
            assert isinstance(json.loads(upstream_request.body.decode(errors="replace"), parse_int=str), dict)
            if count:
                prediction = monitor.predict(match, rng.choice(CACHES), number, {}, True)
                monitor.settle(
                    match, prediction, ReportedCounts(rng.choice([None, 2000]), rng.choice([0, 64, 9999])), number
                )
            passed += 1
    assert passed > 30


def answer_to(upstream_request, stream, turn=ANSWER):
    """As an upstream of that API would give it: one document, or the events of a stream."""
    upstream = (
        AnthropicUpstream() if upstream_request.endpoint == "messages" else OpenAIUpstream(timings={"prompt_ms": 1})
    )
    path = f"/v1/{upstream_request.endpoint}"
    answer = upstream.endpoints()[path](Request(path, {}, upstream_request.body, 1), turn)
    return [each.data for each in answer] if stream else [answer]


@pytest.mark.parametrize("path", REQUESTS)
def test_a_damaged_answer_is_read_and_checked_or_is_the_upstreams_failure(path):
    outcomes = set()
    for rng in rounds(100):
        parsed = DIALECTS[path].parse(
            json.dumps(REQUESTS[path] | {"stream": rng.random() < 0.7}).encode(), SegmentMemo()
        )
        upstream_request = parsed.dialect.upstream_request(parsed, Target(rng.choice(CAPABILITIES)))
        reader, events = upstream_request.reader, answer_to(upstream_request, parsed.stream)
        data = [each.encode() if isinstance(each, str) else json.dumps(each).encode() for each in events]
        for at in rng.choices(range(len(events)), k=rng.choice([1, 2])):
            data[at] = rng.choice([encoded(rng, events[at], events + ERRORS)] * 4 + [rng.choice(data), b""])
        try:
            if parsed.stream:
                stream = b"".join(b"data: %b\n\n" % each for each in data)
                for piece in in_pieces(damaged(rng, stream) if rng.random() < 0.1 else stream, [rng.randrange(9999)]):
                    reader.feed(piece)
                    if reader.failure:
                        raise reader.failure
                reader.finish()
            else:
                reader.whole(data[0])
            outcomes.add("read")
            if parsed.dialect.service == "chat":
                answer = answer_of(reader.transcript)
                faults = faults_of(answer, expected_form(parsed, answer, is_cloud=False))
                assert all(isinstance(fault, str | None) for fault in faults.values())
        except Failure as failure:
            assert b"error" in parsed.dialect.error_event(failure, reader)
            outcomes.add("failed")
    assert outcomes == {"read", "failed"}


def test_a_damaged_error_is_told_in_every_dialect():
    for rng in rounds(1000):
        failure = failure_from(rng.choice([None, 302, 400, 429, 500]), encoded(rng, rng.choice(ERRORS), ERRORS))
        assert all(b"error" in dialect.error_event(failure, None) for dialect in DIALECTS.values())


def test_no_damaged_request_is_a_fault_of_the_whole_gateway(start, engine, openai_api, anthropic_api, caplog):
    """This reaches what the tests above do not: routing, the checks, pricing and the ledger."""
    for upstream in (engine, openai_api, anthropic_api):
        upstream.default = Turn("{}", [(WEATHER["function"]["name"], {"city": "Oslo"})])
    backends = {"small": local(engine), "gpt": paid(openai_api), "claude": claude(anthropic_api)}
    gateway, statuses = start(backends=backends, cache={"move_volatile": True}), []
    for rng in rounds(100):
        path = rng.choice(list(REQUESTS)[:4])
        model = rng.choice(["small", "gpt", "claude"] if path == "/v1/messages" else ["small", "gpt"])
        body = encoded(rng, REQUESTS[path] | {"model": model, "stream": rng.random() < 0.5}, REQUESTS)
        statuses.append(gateway.request(path, body).status)
    assert [each.exc_text for each in caplog.records if each.exc_info and "aiohttp" not in each.name] == []
    assert 500 not in statuses
    assert statuses.count(200) > 20
    assert gateway.request("/stoker/report").status == 200
