"""Ollama's own API, both ways."""

import base64
import json
import random
import struct
from itertools import pairwise

import pytest

from backends.config import BackendConfig
from backends.engines import ollama
from backends.engines.ollama_requests import translate
from backends.interface import CannotBeSent, Capabilities
from tests.support.fleets import request
from tests.support.gateways import HELLO, WEATHER, in_order, local

CONFIG = BackendConfig(engine="ollama", url="http://127.0.0.1:1", model="m")
THINKS = {"reasoning": True}
DONE = {"done": True, "done_reason": "stop", "prompt_eval_count": 30, "eval_count": 5}


def translated(endpoint="chat/completions", supports=THINKS, **body):
    told = Capabilities(context=9000, supports=supports)
    return translate(request({"model": "m", "messages": HELLO, **body}, endpoint), told, CONFIG)


def sent(**body):
    return json.loads(translated(**body).body)


def answer(translation, document):
    return json.loads(translation.translator.feed(json.dumps(document).encode()) + translation.translator.finish())


def test_it_is_given_its_context_and_may_not_cut():
    body = sent(max_completion_tokens=7, stop="x", temperature=0, response_format={"type": "json_object"})
    assert body["options"] == {"num_ctx": 9000, "num_predict": 7, "stop": ["x"], "temperature": 0}
    assert (body["truncate"], body["shift"], body["stream"], body["format"]) == (False, False, False, "json")


def test_a_history_with_images_thoughts_and_calls():
    picture = {"type": "image_url", "image_url": {"url": "data:image/png;base64,QUJD"}}
    call = {"id": "c1", "type": "function", "function": {"name": "weather", "arguments": '{"city": "Oslo"}'}}
    messages = [
        {"role": "developer", "content": [{"type": "text", "text": "Look."}, picture]},
        {"role": "assistant", "content": None, "reasoning_content": "Hm.", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "c1", "content": "Cold."},
    ]
    called = {"id": "c1", "function": {"name": "weather", "arguments": {"city": "Oslo"}}}
    assert sent(messages=messages)["messages"] == [
        {"role": "system", "content": "Look.", "images": ["QUJD"]},
        {"role": "assistant", "content": "", "thinking": "Hm.", "tool_calls": [called]},
        {"role": "tool", "content": "Cold.", "tool_call_id": "c1", "tool_name": "weather"},
    ]


@pytest.mark.parametrize(
    ("fields", "supports", "think"),
    [
        ({}, THINKS, None),
        ({"reasoning_effort": "high"}, THINKS, True),
        ({"reasoning_effort": "none"}, THINKS, False),
        ({"chat_template_kwargs": {"enable_thinking": False}}, THINKS, False),
        ({"reasoning": {"effort": "xhigh"}}, THINKS | {"reasoning_levels": True}, "high"),
        ({"reasoning_effort": "high"}, {}, None),
    ],
)
def test_thinking_is_asked_only_of_a_model_that_can(fields, supports, think):
    assert sent(supports=supports, **fields).get("think") == think


def test_a_forced_call_is_held_to_its_tools_schema_and_comes_back_as_a_call():
    parameters = {"properties": {"at": {"$ref": "#/$defs/Hour"}}, "$defs": {"Hour": {"type": "integer"}}}
    tools = [WEATHER, {"type": "function", "function": {"name": "wake", "parameters": parameters}}]
    translation = translated(tools=tools, tool_choice={"type": "function", "function": {"name": "wake"}})
    (schema,) = json.loads(translation.body)["format"]["anyOf"]
    assert schema["properties"] == {"name": {"const": "wake"}, "arguments": {"properties": {"at": {"type": "integer"}}}}
    (choice,) = answer(translation, DONE | {"message": {"content": '{"name": "wake", "arguments": {"at": 7}}'}})[
        "choices"
    ]
    assert choice["message"]["tool_calls"][0]["function"] == {"name": "wake", "arguments": '{"at":7}'}
    assert (choice["finish_reason"], choice["message"]["content"]) == ("tool_calls", None)


@pytest.mark.parametrize(
    "fields",
    [
        {"n": 2},
        {"messages": [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": "https://a.test/b"}}]}]},
        {"messages": [{"role": "assistant", "tool_calls": [{}]}]},
        {"tools": [WEATHER], "tool_choice": {"function": {"name": "other"}}},
        {"endpoint": "embeddings", "input": [1, 2]},
        {"endpoint": "rerank"},
        {"supports": {"remote": True}},
    ],
)
def test_what_it_cannot_take_is_declined(fields):
    with pytest.raises(CannotBeSent):
        translated(**fields)


def test_a_declined_request_frees_its_slot_and_goes_to_the_next_backend(start, engine, second_engine):
    desk = {"engine": "ollama", "url": engine.url, "model": "m", "max_concurrent": 1}
    gateway = start(backends={"desk": desk, "next": local(second_engine)}, routes=in_order("desk", "next"))
    assert [gateway.chat(n=2).backend for _ in range(2)] == ["next", "next"]
    assert "/api/chat" not in [each.path for each in engine.requests]


def test_a_stream_reads_the_same_wherever_it_is_broken():
    call = {"function": {"name": "weather", "arguments": {"city": "Köln"}}}
    pieces = [{"thinking": "Hm."}, {"content": "Grüß\n"}, {"tool_calls": [call]}, {"tool_calls": [call]}]
    lines = [*({"message": each} for each in pieces), DONE]
    wire, rng = "\n".join(json.dumps(each, ensure_ascii=False) for each in lines).encode(), random.Random(1)
    for _ in range(30):
        translator, cuts = translated(stream=True).translator, [0, *sorted(rng.sample(range(len(wire)), 6)), None]
        out = b"".join(translator.feed(wire[a:b]) for a, b in pairwise(cuts)) + translator.finish()
        *events, usage = [json.loads(each[6:]) for each in out.split(b"\n\n")[:-2]]
        deltas = [each["choices"][0]["delta"] for each in events]
        assert deltas[:2] == [{"role": "assistant", "reasoning_content": "Hm."}, {"content": "Grüß\n"}]
        assert [each["tool_calls"][0]["index"] for each in deltas[2:4]] == [0, 1]
        assert (events[-1]["choices"][0]["finish_reason"], usage["usage"]["total_tokens"]) == ("tool_calls", 35)


def test_an_error_in_a_stream_stays_an_error():
    assert translated(stream=True).translator.feed(b'{"error": "No."}\n') == b'data: {"error":{"message":"No."}}\n\n'


def test_embeddings_are_never_cut_and_come_as_base64_if_asked():
    translation = translated("embeddings", input="a", encoding_format="base64")
    assert (translation.path, json.loads(translation.body)["truncate"]) == ("/api/embed", False)
    (vector,) = answer(translation, {"embeddings": [[0.5, -1]], "prompt_eval_count": 2})["data"]
    assert struct.unpack("<2f", base64.b64decode(vector["embedding"])) == (0.5, -1)


@pytest.mark.parametrize(
    ("parameters", "version", "context", "cuts"),
    [("", "0.24.0", 32768, False), ("num_ctx   8192", "0.9.1", 8192, True)],
)
async def test_what_it_says_of_a_model(parameters, version, context, cuts):
    facts = {"general.architecture": "qwen3", "qwen3.context_length": 262144}
    shown = {"capabilities": ["completion", "tools"], "model_info": facts, "parameters": parameters}

    async def get(path, question=None):
        return {"/api/show": shown, "/api/version": {"version": version}}.get(path)

    told = await ollama.probe(get, CONFIG)
    assert (told.serves, told.tools, told.images, "reasoning_effort" in told.options) == ("chat", True, False, False)
    assert (told.context, told.cuts_long_prompts) == (context, cuts)


def test_a_gateway_forces_a_call_through_it(start, engine):
    shown = {"capabilities": ["completion", "tools"]}
    answered = DONE | {"message": {"content": '{"name": "weather", "arguments": {}}'}}
    engine.endpoints = lambda: {"/api/show": lambda *_: shown, "/api/chat": lambda *_: answered}
    gateway = start(backends={"desk": {"engine": "ollama", "url": engine.url, "model": "m"}})
    reply = gateway.chat(tools=[WEATHER], tool_choice="required", reasoning_effort="high").json
    assert reply["choices"][0]["finish_reason"] == "tool_calls"
    assert "think" not in engine.requests[-1].json
