"""Chat clients on Claude, with histories that other models wrote."""

import pytest

from tests.support.gateways import HELLO, WEATHER, claude, local
from tests.support.upstreams import Turn, signature

AUDIO = {"type": "input_audio", "input_audio": {"data": "AAAA", "format": "wav"}}
IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}


@pytest.fixture
def model():
    return "anthropic/claude-sonnet-4-5"


@pytest.fixture
def gateway(start, engine, anthropic_api, model):
    sonnet = claude(anthropic_api, model=model, url=f"{anthropic_api.url}/v1/messages")
    return start(backends={"small": local(engine), "sonnet": sonnet})


@pytest.fixture
def sent(gateway, anthropic_api):
    def sent(messages=HELLO, **fields):
        reply = gateway.chat(messages, model="sonnet", tools=[WEATHER], **fields)
        assert reply.status == 200, reply.body
        return anthropic_api.requests[-1].json

    return sent


def round_trip(call_id, arguments="{}", **fields):
    call = {"id": call_id, "type": "function", "function": {"name": "weather", "arguments": arguments}}
    return [
        {"role": "assistant", "tool_calls": [call], **fields},
        {"role": "tool", "tool_call_id": call_id, "content": "Sunny."},
    ]


@pytest.mark.parametrize("model", ["anthropic/claude-sonnet-4-5", "azure_ai/claude-sonnet-4-5"], ids=["own", "litellm"])
@pytest.mark.parametrize("stream", [False, True])
def test_a_thinking_conversation_moves_to_claude_and_back(gateway, engine, anthropic_api, stream):
    history, chat = [*HELLO], gateway.openai().chat.completions
    for model, calls in [("small", 1), ("sonnet", 0), ("sonnet", 1), ("small", 1), ("sonnet", 0)]:
        upstream = engine if model == "small" else anthropic_api
        upstream.script(Turn("Well.", [("weather", {"city": "Oslo"})] * calls, "Let me see."))
        options = {"model": model, "messages": history, "tools": [WEATHER], "reasoning_effort": "low"}
        if stream:
            with chat.stream(**options) as events:
                said = events.get_final_completion().choices[0].message
        else:
            said = chat.create(**options).choices[0].message
        results = [{"role": "tool", "tool_call_id": call.id, "content": "Sunny."} for call in said.tool_calls or ()]
        history += [said, *(results or HELLO)]

    first, second, third = (request.json for request in anthropic_api.requests)
    assert ["thinking" in body for body in (first, second, third)] == [False, True, True]
    assert third["messages"][: len(second["messages"])] == second["messages"]
    assert third["messages"][5]["content"][0]["signature"] == signature("Let me see.")


def test_odd_and_repeated_tool_ids_become_distinct_at_the_first_try(sent, anthropic_api):
    history = [*HELLO, *(message for each in ("a.b", "a:b", "call_0", "call_0") for message in round_trip(each))]
    shorter, longer = sent(history[:-2])["messages"], sent(history)["messages"]
    ids = [message["content"][0]["id"] for message in longer[1::2]]
    assert [message["content"][0]["tool_use_id"] for message in longer[2::2]] == ids
    assert (len(set(ids)), longer[:-2], len(anthropic_api.requests)) == (4, shorter, 2)


def test_a_streams_thinking_fragments_are_joined_where_they_stood(sent):
    fragments = [{"thinking": "Let ", "text_offset": 3}, {"thinking": "me."}, {"signature": signature("Let me.")}]
    blocks = [{"type": "thinking", "index": 0} | each for each in fragments]
    before, thought, *_ = sent([*HELLO, *round_trip("a", content="So.", thinking_blocks=blocks)])["messages"][1][
        "content"
    ]
    assert before["text"] == "So."
    assert thought == {"type": "thinking", "thinking": "Let me.", "signature": signature("Let me.")}


@pytest.mark.parametrize("arguments", ['{"ci', "[1]"])
def test_a_garbled_call_does_not_end_the_conversation(sent, arguments):
    (call,) = sent([*HELLO, *round_trip("a", arguments)])["messages"][1]["content"]
    assert call["input"] == {"invalid_arguments": arguments}


@pytest.mark.parametrize(("limit", "budget"), [(500, None), (3000, 1500), (9000, 4096), (-1, 4096)])
def test_the_thinking_budget_fits_the_limit(sent, limit, budget):
    body = sent(reasoning_effort="high", max_tokens=limit)
    assert body.get("thinking", {}).get("budget_tokens") == budget


@pytest.mark.parametrize("said", [{"refusal": "No."}, {"content": [{"type": "refusal", "refusal": "No."}]}])
def test_a_past_refusal_stays_in_the_history(sent, said):
    assert sent([*HELLO, {"role": "assistant", **said}, *HELLO])["messages"][1]["content"][0]["text"] == "No."


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"n": 2}, "`n`"),
        ({"messages": [{"role": "user", "content": [AUDIO]}]}, "input_audio"),
        ({"messages": [{"role": "system", "content": [IMAGE]}, *HELLO]}, "image_url"),
        ({"tools": [{"type": "function", "name": "weather"}]}, "`function`"),
        ({"stop": [5]}, "stop"),
        ({"response_format": "json"}, "response_format"),
        ({"response_format": {"type": "json_schema", "json_schema": {"name": "city"}}}, "`schema`"),
    ],
)
def test_what_cannot_be_sent_is_a_400_that_names_it(gateway, anthropic_api, fields, cause):
    reply = gateway.chat(model="sonnet", **fields)
    assert (reply.status, anthropic_api.requests) == (400, [])
    assert cause in reply.json["error"]["message"]
