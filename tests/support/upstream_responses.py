"""A turn in the form of OpenAI's Responses API."""

import uuid

from tests.support.upstream_base import Event, halves, words


def responses(request, turn):
    body, tokens = request.json, turn.tokens(request)
    is_cut_short = turn.finish == "length"
    response = {
        "id": f"resp_{uuid.uuid4().hex}",
        "object": "response",
        "created_at": 1,
        "model": body.get("model", ""),
        "status": "incomplete" if is_cut_short else "completed",
        "incomplete_details": {"reason": "max_output_tokens"} if is_cut_short else None,
        "error": None,
        "output": list(_items(turn)),
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": [],
        "usage": tokens
        and {
            "input_tokens": tokens.prompt,
            "input_tokens_details": {"cached_tokens": tokens.cached or 0, "cache_write_tokens": tokens.written or 0},
            "output_tokens": tokens.completion,
            "output_tokens_details": {"reasoning_tokens": 0},
            "total_tokens": tokens.prompt + tokens.completion,
            **turn.billed,
        },
        **turn.extra,
    }
    if not body.get("stream"):
        return response
    return [
        Event({"type": f"response.{name}", "sequence_number": number, **fields}, f"response.{name}", "delta" in fields)
        for number, (name, fields) in enumerate(_events(response))
    ]


def _items(turn):
    tag = uuid.uuid4().hex[:12]
    if turn.reasoning:
        summary = [{"type": "summary_text", "text": turn.reasoning}]
        yield {"type": "reasoning", "id": f"rs_{tag}", "summary": summary, "encrypted_content": f"gAAAA{tag}"}
    if turn.text:
        part = {"type": "output_text", "text": turn.text, "annotations": []}
        yield {"type": "message", "id": f"msg_{tag}", "role": "assistant", "status": "completed", "content": [part]}
    for index, (name, arguments) in enumerate(turn.calls):
        ids = {"id": f"fc_{tag}{index}", "call_id": f"call_{tag}{index}"}
        yield {"type": "function_call", **ids, "name": name, "arguments": arguments, "status": "completed"}


def _events(response):
    yield "created", {"response": response | {"status": "in_progress", "output": [], "usage": None}}
    for index, item in enumerate(response["output"]):
        growing_field, empty, events = _KINDS[item["type"]]
        yield "output_item.added", {"output_index": index, "item": item | {growing_field: empty}}
        for name, fields in events(item):
            yield name, {"item_id": item["id"], "output_index": index, **fields}
        yield "output_item.done", {"output_index": index, "item": item}
    yield response["status"], {"response": response}


def _message_events(item):
    part, place = item["content"][0], {"content_index": 0}
    yield "content_part.added", {**place, "part": part | {"text": ""}}
    yield from (("output_text.delta", {**place, "delta": word, "logprobs": []}) for word in words(part["text"]))
    yield "output_text.done", {**place, "text": part["text"], "logprobs": []}
    yield "content_part.done", {**place, "part": part}


def _reasoning_events(item):
    part, place = item["summary"][0], {"summary_index": 0}
    yield "reasoning_summary_part.added", {**place, "part": part | {"text": ""}}
    yield from (("reasoning_summary_text.delta", {**place, "delta": word}) for word in words(part["text"]))
    yield "reasoning_summary_text.done", {**place, "text": part["text"]}
    yield "reasoning_summary_part.done", {**place, "part": part}


def _call_events(item):
    yield from (("function_call_arguments.delta", {"delta": half}) for half in halves(item["arguments"]))
    yield "function_call_arguments.done", {"arguments": item["arguments"], "name": item["name"]}


_KINDS = {
    "message": ("content", [], _message_events),
    "reasoning": ("summary", [], _reasoning_events),
    "function_call": ("arguments", "", _call_events),
}
