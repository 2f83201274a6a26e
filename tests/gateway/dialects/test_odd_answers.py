"""The strict SDKs through Stoker, to servers that answer oddly or take only some names and forms."""

import base64
import json
import math
import re
import struct

import openai
import pytest

from tests.support.gateways import HELLO, WEATHER, InThread, claude, local, paid
from tests.support.upstream_odd import OddUpstream
from tests.support.upstreams import AnthropicUpstream, OpenAIUpstream, Turn

CALLS = [("weather", {"city": "Oslo"}), ("weather", {"city": "Lima"})]
SCHEMA = WEATHER["function"]["parameters"]
NAMES = ["mcp__" + "x" * 67, "maps.find", "maps_find"]
both_ways = pytest.mark.parametrize("stream", [False, True], ids=["plain", "streamed"])


@pytest.fixture(scope="module")
def upstreams():
    with OddUpstream() as odd, OpenAIUpstream() as openai_api, AnthropicUpstream() as anthropic_api:
        yield {"odd": odd, "openai": openai_api, "anthropic": anthropic_api}


@pytest.fixture(scope="module")
def gateway(upstreams, tmp_path_factory):
    backends = {
        "odd": local(upstreams["odd"]),
        "openai": paid(upstreams["openai"]),
        "anthropic": claude(upstreams["anthropic"]),
    }
    routes = {"auto": {"backends": ["odd"], "checks": ["tool_calls", "json"]}}
    with InThread(tmp_path_factory.mktemp("odd"), {"backends": backends, "routes": routes, "budget": "none"}) as it:
        yield it


def chat(gateway, stream, **fields):
    completions, fields = gateway.openai().chat.completions, {"model": "auto", "messages": HELLO} | fields
    if not stream:
        return completions.create(**fields).choices[0]
    with completions.stream(**fields) as events:
        return events.get_final_completion().choices[0]


@both_ways
@pytest.mark.parametrize("upstream_streams", [False, True])
def test_chat_is_valid_whether_or_not_the_server_streams(gateway, upstreams, monkeypatch, stream, upstream_streams):
    monkeypatch.setattr(upstreams["odd"], "streams", upstream_streams)
    upstreams["odd"].script(Turn("Looking.", CALLS))

    choice = chat(gateway, stream, tools=[WEATHER])

    assert [(call.function.name, json.loads(call.function.arguments)) for call in choice.message.tool_calls] == CALLS
    assert (choice.message.content, choice.finish_reason) == ("Looking.", "tool_calls")


def test_checks_judge_the_text_after_the_think_tags(gateway, upstreams):
    upstreams["odd"].script(Turn('{"a": 1}', reasoning="Hm."), Turn("Not JSON.", reasoning="Hm."))

    replies = [gateway.chat(response_format={"type": "json_object"}) for _ in range(2)]

    assert [gateway.record(reply.id)["attempts"][0]["outcome"] for reply in replies] == ["ok", "rejected"]


@pytest.mark.parametrize(("choice", "left_out"), [("required", "tool_choice"), ("auto", None)])
def test_a_forced_call_that_never_came_is_named(gateway, upstreams, choice, left_out):
    upstreams["odd"].script(Turn("No."))

    reply = gateway.chat(model="odd", tools=[WEATHER], tool_choice=choice)

    assert (reply.status, reply.headers["x-stoker-left-out"]) == (200, left_out)


def test_fragments_of_claudes_calls_have_no_nulls(gateway, upstreams):
    upstreams["anthropic"].script(Turn(None, CALLS))

    stream = gateway.chat(model="anthropic", tools=[WEATHER], stream=True).body

    assert b"Oslo" in stream
    assert not re.search(rb'"(id|name|type)": ?null', stream)


@both_ways
def test_legacy_functions_are_sent_as_tools_and_answered_in_their_own_form(gateway, upstreams, stream):
    upstreams["odd"].script(Turn(None, CALLS))
    past = {"name": "weather", "arguments": "{}"}
    history = [*HELLO, {"role": "assistant", "function_call": past}, {"role": "function", **past, "content": "Where?"}]

    choice = chat(gateway, stream, messages=history, functions=[WEATHER["function"]], function_call={"name": "weather"})

    called, sent = choice.message.function_call, upstreams["odd"].requests[-1].json
    assert (called.name, json.loads(called.arguments)) == CALLS[0]
    assert (choice.finish_reason, choice.message.tool_calls) == ("function_call", None)
    assert (sent["tools"], sent.keys() & {"functions", "function_call"}) == ([WEATHER], set())
    assert sent["tool_choice"] in ("required", {"type": "function", "function": {"name": "weather"}})
    assert sent["messages"][1]["tool_calls"][0]["id"] == sent["messages"][2]["tool_call_id"]


def naming(path, name):
    """A request that offers all of NAMES, forces this one, and has called it before."""
    call, result = {"name": name, "arguments": "{}"}, "Sunny."
    if path == "responses":
        history = [{"type": "function_call", **call}, {"type": "function_call_output", "output": result}]
        return {
            "tools": [{"type": "function", "name": each, "parameters": SCHEMA} for each in NAMES],
            "tool_choice": {"type": "function", "name": name},
            "input": [*HELLO, *(item | {"call_id": "a12345678"} for item in history)],
        }
    if path == "messages":
        used = {"type": "tool_use", "id": "a12345678", "name": name, "input": {}}
        answered = {"type": "tool_result", "tool_use_id": "a12345678", "content": result}
        return {
            "max_tokens": 99,
            "tools": [{"name": each, "input_schema": SCHEMA} for each in NAMES],
            "tool_choice": {"type": "tool", "name": name},
            "messages": [*HELLO, {"role": "assistant", "content": [used]}, {"role": "user", "content": [answered]}],
        }
    called = {"role": "assistant", "tool_calls": [{"id": "a12345678", "type": "function", "function": call}]}
    return {
        "tools": [{"type": "function", "function": {"name": each, "parameters": SCHEMA}} for each in NAMES],
        "tool_choice": {"type": "function", "function": {"name": name}},
        "messages": [*HELLO, called, {"role": "tool", "tool_call_id": "a12345678", "content": result}],
    }


def names_in(body):
    return [name.decode() for name in re.findall(rb'"name": ?"([^"]*)"', body)]


def call_the_commonest(request):
    return Turn(None, [(max(names := names_in(request.body), key=names.count), {"city": "Oslo"})])


@pytest.mark.parametrize("backend", ["odd", "openai", "anthropic"])
@pytest.mark.parametrize("path", ["chat/completions", "messages", "responses"])
def test_tool_names_are_fitted_everywhere_and_come_back_as_they_were(gateway, upstreams, path, backend):
    for name, stream in zip(NAMES, (False, True), strict=False):
        upstreams[backend].script(call_the_commonest)

        reply = gateway.request(f"/v1/{path}", naming(path, name) | {"model": backend, "stream": stream})

        sent = names_in(upstreams[backend].requests[-1].body)
        assert all(re.fullmatch(r"[\w-]{1,64}", each) for each in sent)
        assert max(map(sent.count, sent)) > 1
        assert name in names_in(reply.body)
        assert set(names_in(reply.body)) <= set(NAMES)


def test_a_name_that_is_only_in_the_history_is_fitted_once_it_is_refused(gateway, upstreams):
    refusal = "Invalid 'messages[1].tool_calls[0].function.name': string does not match pattern."
    upstreams["openai"].script(Turn(status=400, error=refusal))

    assert gateway.chat(naming("chat", "maps.find")["messages"], model="openai").status == 200
    assert ["." in names_in(request.body)[0] for request in upstreams["openai"].requests[-2:]] == [True, False]


def test_checks_see_the_clients_own_tool_names(gateway, upstreams):
    upstreams["odd"].script(call_the_commonest)

    reply = gateway.chat(**naming("chat", NAMES[0]))

    assert gateway.record(reply.id)["attempts"][0]["judgement"]["passed"]


def test_embeddings_come_in_the_form_that_was_asked_for(gateway):
    asked = {"model": "odd", "input": ["a", "b"]}

    floats = gateway.openai().embeddings.create(**asked, encoding_format="float")
    packed = gateway.request("/v1/embeddings", asked | {"encoding_format": "base64"}).json["data"]

    unpacked = [list(struct.unpack("<8f", base64.b64decode(item["embedding"]))) for item in packed]
    assert [(item.index, item.embedding) for item in floats.data] == list(enumerate(unpacked))
    assert floats.usage.total_tokens > 0


def test_dimensions_that_a_server_ignores_are_honoured_or_refused(gateway):
    def vector(**fields):
        answer = gateway.openai().embeddings.create(model="odd", input="a", encoding_format="float", **fields)
        return answer.data[0].embedding

    first = vector()[:3]
    assert vector(dimensions=3) == pytest.approx([value / math.hypot(*first) for value in first])
    with pytest.raises(openai.BadRequestError, match="vectors have 8"):
        vector(dimensions=9)
