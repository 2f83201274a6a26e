"""Servers that speak Messages or Responses themselves, but not quite as the SDKs and agents expect."""

import json

from gateway.dialects.messages.native_answer import MessagesReader
from gateway.dialects.responses.native import ResponsesReader

USE = {"type": "tool_use", "id": "a", "name": "look", "input": {}}
CALL = {"type": "function_call", "call_id": "a", "name": "look", "arguments": "{}"}
SAID = {"type": "message", "id": "m", "content": [{"type": "output_text", "text": "Hi"}]}


def relayed(reader, *events):
    out = reader.feed("".join(f"data: {json.dumps(event)}\n\n" for event in events).encode()) + reader.finish()
    return [json.loads(line[6:]) for line in out.splitlines() if line.startswith(b"data: ")]


def test_a_messages_stream_gets_its_numbers_its_usage_and_its_stop_reason():
    start, opened, closed, end, _ = relayed(
        MessagesReader(),
        {"type": "message_start", "message": {"id": "m"}},
        {"type": "content_block_start", "index": 2, "content_block": USE},
        {"type": "content_block_stop", "index": 2},
        {"type": "message_delta", "delta": {"stop_reason": "end_turn"}},
    )

    assert start["message"] == {"id": "m", "content": [], "usage": {"input_tokens": 0, "output_tokens": 0}}
    assert (opened["index"], closed["index"]) == (0, 0)
    assert (end["delta"], end["usage"]) == ({"stop_reason": "tool_use"}, {"output_tokens": 0})


def test_a_whole_message_with_a_call_stops_for_it():
    answer = MessagesReader().whole(json.dumps({"content": [USE], "stop_reason": "end_turn"}).encode())

    assert json.loads(answer)["stop_reason"] == "tool_use"


def test_an_empty_final_output_is_made_of_the_items():
    done = {"type": "response.output_item.done", "output_index": 0, "item": CALL}

    events = relayed(ResponsesReader(), done, {"type": "response.completed", "response": {"output": []}})

    assert events[-1]["response"]["output"] == [CALL]


def test_bare_deltas_become_a_message():
    deltas = [{"type": "response.output_text.delta", "output_index": 0, "delta": piece} for piece in "Hi"]

    *_, done, end = relayed(ResponsesReader(), *deltas, {"type": "response.completed", "response": {"output": []}})

    assert (done["item"]["content"][0]["text"], end["response"]["output"]) == ("Hi", [done["item"]])


def test_items_that_were_never_opened_or_closed_are():
    delta = {"type": "response.output_text.delta", "output_index": 0, "item_id": "m", "delta": "Hi"}

    events = relayed(ResponsesReader(), delta, {"type": "response.completed", "response": {"output": [SAID, CALL]}})

    assert " ".join(event["type"].removeprefix("response.") for event in events) == (
        "output_item.added content_part.added output_text.delta output_item.done "
        "output_item.added output_item.done completed"
    )
    assert [event["item"] for event in events if event["type"].endswith("done")] == [SAID, CALL]
    assert [event["sequence_number"] for event in events] == list(range(7))
