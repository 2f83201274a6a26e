"""`/v1/responses` through the official SDK, on every kind of backend."""

import json

import openai
import pytest

from tests.support.gateways import WEATHER, claude, in_order, local, paid
from tests.support.upstreams import Tokens, Turn, signature

TOOL = {"type": "function", **WEATHER["function"]}
SEARCH = {"type": "web_search"}
PATCH = {"type": "custom", "name": "patch", "format": {"type": "grammar", "syntax": "regex", "definition": "@@.+"}}
MAPS = {"type": "namespace", "name": "maps", "description": "Places.", "tools": [TOOL]}
QUESTION = {"role": "user", "content": "Weather?"}
OVERFLOW = {"message": "Your input exceeds the context window.", "code": "context_length_exceeded"}
BACKENDS = {"engine": local, "odd_engine": local, "openai_api": paid, "anthropic_api": claude}

every_way = pytest.mark.parametrize("way", ["plain", "events", "helper"])


@pytest.fixture(params=list(BACKENDS))
def served(request, start):
    upstream = request.getfixturevalue(request.param)
    return start(backends={"it": BACKENDS[request.param](upstream)}), upstream


def ask(gateway, way="plain", **fields):
    responses, fields = gateway.openai().responses, {"model": "auto", "input": "Hello?"} | fields
    if way == "plain":
        return responses.create(**fields)
    if way == "helper":
        with responses.stream(**fields) as stream:
            list(stream)
            return stream.get_final_response()
    events = list(responses.create(stream=True, **fields))
    response = events[-1].response
    assert [event.sequence_number for event in events] == list(range(len(events)))
    assert [event.item for event in events if event.type == "response.output_item.done"] == response.output
    for index, item in enumerate(response.output):
        grown = "".join(event.delta for event in events if hasattr(event, "delta") and event.output_index == index)
        assert grown == words_of(item)
    return response


def words_of(item):
    parts = getattr(item, "summary", None) or getattr(item, "content", None)
    return parts[0].text if parts else getattr(item, "arguments", None) or item.input


def post(gateway, headers=None, **fields):
    return gateway.request("/v1/responses", {"model": "auto", "input": "Hello?"} | fields, headers)


def test_text_thinking_and_interleaved_calls_come_back_with_their_usage(served):
    gateway, upstream = served
    calls = [("weather", {"city": "Oslo"}), ("weather", {"city": "Lima"})]
    upstream.default = Turn("Let me look.", calls, "Two cities.", usage=Tokens(1000, 9, cached=800, written=100))

    for way in ("plain", "events", "helper"):
        response = ask(gateway, way, tools=[TOOL])

        thought, _, first, second = response.output
        assert (thought.summary[0].text, response.output_text) == ("Two cities.", "Let me look.")
        assert [(call.name, json.loads(call.arguments)) for call in (first, second)] == calls
        assert first.call_id != second.call_id
        usage, cache = response.usage, response.usage.input_tokens_details
        assert (usage.input_tokens, cache.cached_tokens, cache.cache_write_tokens) == (1000, 800, 100)
        assert (response.status, usage.output_tokens) == ("completed", 9)
    assert gateway.metric("stoker_cached_tokens_total") == 3 * 800


def test_an_answer_cut_short_is_incomplete(served):
    gateway, upstream = served
    upstream.default = Turn("One two", finish="length")

    for way in ("plain", "events"):
        response = ask(gateway, way, max_output_tokens=20)
        assert (response.status, response.incomplete_details.reason) == ("incomplete", "max_output_tokens")
        assert response.output_text == "One two"


def test_errors_keep_their_status_and_code(served):
    gateway, upstream = served

    for way in ("plain", "events", "helper"):
        upstream.script(Turn(status=400, error=OVERFLOW), Turn(status=400, error="No such mood."))
        with pytest.raises(openai.BadRequestError) as overflow:
            ask(gateway, way)
        assert overflow.value.code == "context_length_exceeded"
        with pytest.raises(openai.BadRequestError, match="No such mood"):
            ask(gateway, way)


@pytest.mark.parametrize("fault", ["close_after_two", "clean_end_after_two", "error_event_after_two"])
def test_a_stream_that_breaks_makes_the_sdk_raise(served, fault):
    gateway, upstream = served
    upstream.script(Turn("One two three four.", fault=fault, token_delay=0.02))
    stream, seen = gateway.openai().responses.create(model="auto", input="Count.", stream=True), []

    with pytest.raises(openai.APIError, match="it: "):
        seen.extend(event.type for event in stream)

    assert "response.output_text.delta" in seen
    assert not {"response.completed", "response.output_item.done"} & set(seen)
    assert gateway.record(stream.response.headers["x-stoker-request-id"])["status"] == "failed"


@pytest.mark.parametrize("fault", ["close_before_events", "error_event_first", "html"])
@pytest.mark.parametrize("first", [local, paid])
def test_a_stream_that_fails_before_any_content_is_failed_over(start, engine, second_engine, first, fault):
    engine.script(Turn(fault=fault))
    second_engine.script(Turn("From the second."))
    gateway = start(backends={"a": first(engine), "b": local(second_engine)}, routes=in_order("a", "b"))

    assert ask(gateway, "helper").output_text == "From the second."
    assert len(engine.requests) == 1


def test_keep_alives_hold_the_sdk_and_failover_goes_on_behind_them(start, engine, second_engine, monkeypatch):
    monkeypatch.setattr("gateway.web.client.QUIET_SECONDS", 0.02)
    engine.script(Turn(status=500, delay=0.15))
    second_engine.script(Turn("From the second."))
    gateway = start(backends={"a": local(engine), "b": local(second_engine)}, routes=in_order("a", "b"))

    assert ask(gateway, "helper").output_text == "From the second."


def test_a_native_request_changes_only_in_its_model(start, openai_api):
    openai_api.script(Turn(extra={"vendor": {"z": 1, "a": 2}}))
    gateway = start(backends={"it": paid(openai_api)})
    items = b'[ {"type":"novel", "output":7}, {"role":"user", "content":"caf\\u00e9 msg_stoker1"} ]'
    body = b'{"novel":1.50,"model":"auto","input":%b,"tools":[ {"type":"web_search"} ]}' % items

    reply = gateway.request("/v1/responses", body, {"OpenAI-Beta": "responses=v9"})

    assert openai_api.requests[0].body == body.replace(b'"auto"', b'"big"')
    assert openai_api.requests[0].headers["openai-beta"] == "responses=v9"
    assert b'"vendor": {"z": 1, "a": 2}' in reply.body


def test_a_limit_is_lowered_to_fit_either_way(start, engine, openai_api):
    gateway = start(backends={"near": local(engine, context=1000), "far": paid(openai_api, context=1000)})

    for model in ("near", "far"):
        ask(gateway, model=model, max_output_tokens=5000)

    assert 900 < engine.requests[0].json["max_tokens"] == openai_api.requests[0].json["max_output_tokens"] < 1000


@every_way
def test_namespaced_and_custom_tools_go_out_as_functions_and_come_back_as_themselves(start, engine, way):
    engine.script(Turn(None, [("maps__weather", {"city": "Oslo"}), ("patch", {"input": '@@ "x"\n'})]))
    gateway = start(backends={"it": local(engine)})
    history = [{"type": "additional_tools", "role": "developer", "tools": [PATCH]}, QUESTION]

    weather, patch = ask(gateway, way, input=history, tools=[MAPS]).output

    assert (weather.namespace, weather.name) == ("maps", "weather")
    assert (patch.type, patch.name, patch.input) == ("custom_tool_call", "patch", '@@ "x"\n')
    offered = [tool["function"] for tool in engine.requests[0].json["tools"]]
    assert [tool["name"] for tool in offered] == ["maps__weather", "patch"]
    assert "@@.+" in offered[1]["description"]
    ask(gateway, input=[*history, weather.to_dict(), patch.to_dict()], tools=[MAPS])
    sent = [call["function"] for call in engine.requests[1].json["messages"][-1]["tool_calls"]]
    assert [(call["name"], json.loads(call["arguments"])) for call in sent] == [
        ("maps__weather", {"city": "Oslo"}),
        ("patch", {"input": '@@ "x"\n'}),
    ]


def test_what_is_left_out_is_named_in_a_header_and_the_record(start, engine):
    gateway = start(backends={"it": local(engine)})
    searched = {"type": "web_search_call", "id": "ws_1", "status": "completed"}

    reply = post(gateway, input=[QUESTION, searched, QUESTION], tools=[TOOL, SEARCH], max_tool_calls=2)

    assert reply.headers["x-stoker-left-out"] == "web_search, max_tool_calls, web_search_call"
    assert gateway.record(reply.id)["left_out"] == ["web_search", "max_tool_calls", "web_search_call"]
    assert reply.json["store"] is False


def test_what_needs_the_provider_goes_there_or_is_refused_with_advice(start, engine, openai_api):
    gateway = start(backends={"near": local(engine), "far": paid(openai_api)}, routes=in_order("near", "far"))
    stored_file = {"role": "user", "content": [{"type": "input_file", "file_id": "file_1"}]}

    for fields, advice in [
        ({"previous_response_id": "resp_1"}, "whole history"),
        ({"conversation": "conv_1"}, "whole history"),
        ({"prompt": {"id": "pmpt_1"}, "input": None}, "`instructions`"),
        ({"input": [{"type": "item_reference", "id": "msg_1"}]}, "the item itself"),
        ({"input": [{"type": "compaction", "encrypted_content": "gAAAA"}]}, "as messages"),
        ({"input": [stored_file]}, "inline"),
        ({"tools": [SEARCH]}, "web_search"),
        ({"tools": [TOOL, SEARCH], "tool_choice": SEARCH}, "hosted tool"),
    ]:
        assert post(gateway, **fields).backend == "far"
        refused = post(gateway, model="near", **fields)
        assert refused.status == 400
        assert advice in refused.json["error"]["message"]
    assert not engine.requests


def test_bad_requests_are_refused_by_name_before_any_backend_is_asked(start, engine, openai_api):
    gateway = start(backends={"near": local(engine), "far": paid(openai_api)})
    ours = ask(gateway, model="near")
    damaged = {"type": "reasoning", "summary": [], "encrypted_content": "stoker:e"}

    for model, fields, cause in [
        ("far", {"previous_response_id": ours.id}, "stores no answers"),
        ("far", {"input": [{"type": "item_reference", "id": ours.output[0].id}]}, "stores no answers"),
        ("far", {"background": True}, "background"),
        ("near", {"input": []}, "empty"),
        ("near", {"input": 7}, "`input`"),
        ("near", {"input": [QUESTION, {"content": "x"}]}, "input[1]"),
        ("near", {"input": [{"role": "user", "content": [7]}]}, "input[0]"),
        ("near", {"input": [{"type": "function_call", "name": "f"}]}, "call_id"),
        ("near", {"input": [QUESTION, damaged]}, "damaged"),
        ("near", {"tools": [{"type": "function"}]}, "name"),
        ("near", {"tools": [MAPS, TOOL | {"name": "maps__weather"}]}, "rename"),
        ("near", {"tools": [TOOL], "tool_choice": {"type": "function", "name": "other"}}, "other"),
        ("near", {"text": "plain"}, "text"),
    ]:
        reply = post(gateway, model=model, **fields)
        assert (reply.status, cause in reply.json["error"]["message"]) == (400, True), reply.json
    assert (len(engine.requests), len(openai_api.requests)) == (1, 0)


def test_a_backend_that_refuses_a_reasoning_effort_is_asked_without_it(start, engine):
    engine.script(Turn(status=400, error="Unrecognized request argument supplied: reasoning_effort"))

    reply = post(start(backends={"it": local(engine)}), reasoning={"effort": "xhigh"})

    assert [request.json.get("reasoning_effort") for request in engine.requests] == ["high", None]
    assert (reply.status, reply.headers["x-stoker-left-out"]) == (200, "reasoning.effort")


def test_claude_thinks_through_its_own_round_of_calls(start, anthropic_api):
    anthropic_api.script(Turn(None, [("weather", {"city": "Oslo"})], "Look it up."))
    gateway, fields = start(backends={"it": claude(anthropic_api)}), {"tools": [TOOL], "reasoning": {"effort": "low"}}
    thought, call = post(gateway, **fields).json["output"]
    result = {"type": "function_call_output", "call_id": call["call_id"], "output": "Snow."}

    assert post(gateway, input=[QUESTION, thought, call, result], **fields).status == 200

    assert ["thinking" in request.json for request in anthropic_api.requests] == [True, True]


def test_reasoning_that_openai_cannot_decrypt_is_dropped_with_the_ids_that_refer_to_it(start, openai_api):
    refusal = Turn(status=400, error={"message": "Unverified.", "code": "invalid_encrypted_content"})
    openai_api.script(Turn("Hi.", reasoning="Hm."), refusal)
    gateway = start(backends={"it": paid(openai_api)})
    thought, message = post(gateway).json["output"]

    assert post(gateway, input=[QUESTION, thought, message, QUESTION]).status == 200

    del message["id"]
    assert openai_api.requests[2].json["input"] == [QUESTION, message, QUESTION]


@pytest.mark.parametrize("way", ["plain", "events"])
def test_a_conversation_moves_between_backends_and_each_gets_only_its_own_thinking(
    start, engine, openai_api, anthropic_api, way
):
    gateway = start(backends={"near": local(engine), "gpt": paid(openai_api), "claude": claude(anthropic_api)})
    for upstream, thought in [(engine, "Local idea."), (openai_api, "GPT idea."), (anthropic_api, "Claude's  idea.\n")]:
        upstream.default = Turn("Looking.", [("weather", {"city": "Oslo"})], thought)
    history = [QUESTION]

    for model in ("near", "gpt", "claude", "claude", "near", "gpt"):
        output = ask(gateway, way, model=model, input=history, tools=[TOOL], reasoning={"effort": "low"}).output
        history += [item.to_dict() for item in output]
        history.append({"type": "function_call_output", "call_id": output[-1].call_id, "output": "Snow."})

    to_openai = openai_api.requests[-1]
    assert b"stoker" not in to_openai.body
    assert [item for item in to_openai.json["input"] if "id" in item] == history[5:8]
    assert len(to_openai.json["input"]) == 1 + 5 * 3 + 1
    assert len(anthropic_api.requests) == 2
    blocks = [block for message in anthropic_api.requests[-1].json["messages"] for block in message["content"]]
    assert [block for block in blocks if block["type"] == "thinking"] == [
        {"type": "thinking", "thinking": "Claude's  idea.\n", "signature": signature("Claude's  idea.\n")}
    ]
    to_engine = engine.requests[-1]
    assert [message["role"] for message in to_engine.json["messages"]] == ["user", *["assistant", "tool"] * 4]
    assert to_engine.json["messages"][1]["reasoning_content"] == "Local idea."
    assert b"GPT idea" not in to_engine.body
    assert b"signature" not in to_engine.body
