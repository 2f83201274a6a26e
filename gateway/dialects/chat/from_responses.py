"""A Responses answer as a chat answer."""

from __future__ import annotations

from typing import Any

import msgspec
from msgspec import Struct

from backends.http import sse
from gateway.dialects.body import Json
from gateway.dialects.responses.native import is_charged_for

REASONING_FORMAT = "openai-responses-v1"
"""Encrypted reasoning goes to the client in `reasoning_details`, as OpenRouter hands it on."""
_DELTAS = {
    "response.output_text.delta": "content",
    "response.refusal.delta": "refusal",
    "response.reasoning_summary_text.delta": "reasoning_content",
    "response.reasoning_text.delta": "reasoning_content",
}
_USAGE_NAMES = {
    "input_tokens": "prompt_tokens",
    "input_tokens_details": "prompt_tokens_details",
    "output_tokens": "completion_tokens",
    "output_tokens_details": "completion_tokens_details",
}


class _Part(Struct):
    text: str = ""
    refusal: str = ""


class _Item(Struct):
    type: str
    id: str | None = None
    content: list[_Part] | None = None
    summary: list[_Part] | None = None
    encrypted_content: str | None = None
    call_id: str = ""
    name: str = ""
    arguments: str = ""
    input: str = ""
    action: Any = None


class _Response(Struct):
    id: str = ""
    created_at: float = 0
    model: str = ""
    status: str = "completed"
    service_tier: str | None = None
    error: Any = None
    incomplete_details: Json | None = None
    output: list[_Item] = []
    usage: Json | None = None


class _Event(Struct):
    type: str = "error"
    output_index: int = 0
    delta: Any = None
    item: _Item | None = None
    response: _Response | None = None


class FromResponses:
    """A `Translator`."""

    def __init__(self, is_stream: bool) -> None:
        self._is_stream = is_stream
        self._splitter, self._body = sse.EventSplitter(), bytearray()
        self._response = _Response()
        self._call_indexes: dict[int, int] = {}
        """By their places among the output items."""

    def feed(self, chunk: bytes) -> bytes:
        if not self._is_stream:
            self._body += chunk
            return b""
        return b"".join(self._event(data) for event in self._splitter.feed(chunk) if (data := sse.data_of(event)))

    def finish(self) -> bytes:
        if self._is_stream:
            return self.feed(b"\n\n")
        self._response = response = msgspec.json.decode(self._body, type=_Response)
        if response.error or response.status not in ("completed", "incomplete"):
            return msgspec.json.encode(_error(response))
        choice = {"message": _message(response.output), "finish_reason": _finish_reason(response)}
        return msgspec.json.encode(self._answer("chat.completion", choice) | {"usage": _usage(response)})

    def _event(self, data: bytes) -> bytes:
        event = _Event("done") if data == b"[DONE]" else msgspec.json.decode(data, type=_Event)
        if event.type == "error":
            error = msgspec.json.decode(data)
            return sse.event({"error": error.get("error") or error})
        if event.response:
            self._response = event.response
            return self._change_of_status(event.type.removeprefix("response."))
        delta = self._delta(event)
        return self._chunk({"delta": delta}) if delta else b""

    def _change_of_status(self, status: str) -> bytes:
        response = self._response
        if status == "created":
            return self._chunk({"delta": {"role": "assistant", "content": ""}})
        if status == "failed":
            return sse.event(_error(response))
        if status not in ("completed", "incomplete"):
            return b""
        ending = self._chunk({"delta": {}, "finish_reason": _finish_reason(response)})
        counts = self._answer("chat.completion.chunk", None) | {"usage": _usage(response)}
        return ending + sse.event(counts) + sse.frame(b"[DONE]")

    def _delta(self, event: _Event) -> Json | None:
        item, indexes = event.item, self._call_indexes
        if event.type in _DELTAS:
            return {_DELTAS[event.type]: event.delta}
        if event.type == "response.function_call_arguments.delta":
            return {
                "tool_calls": [{"index": indexes.get(event.output_index, 0), "function": {"arguments": event.delta}}]
            }
        if item is None:
            return None
        is_done = event.type == "response.output_item.done"
        if item.type == ("custom_tool_call" if is_done else "function_call"):
            return {"tool_calls": [{"index": indexes.setdefault(event.output_index, len(indexes)), **_call(item)}]}
        return {"reasoning_details": _details([item])} if is_done and item.encrypted_content else None

    def _chunk(self, choice: Json) -> bytes:
        return sse.event(self._answer("chat.completion.chunk", choice))

    def _answer(self, kind: str, choice: Json | None) -> Json:
        response = self._response
        choices = [{"index": 0, "logprobs": None, "finish_reason": None, **choice}] if choice else []
        answer = {"id": response.id, "object": kind, "created": int(response.created_at), "model": response.model}
        return answer | {"service_tier": response.service_tier, "choices": choices}


def _message(output: list[_Item]) -> Json:
    parts = [part for item in output if item.type == "message" for part in item.content or ()]
    thoughts = [part for item in output if item.type == "reasoning" for part in item.content or item.summary or ()]
    calls = [_call(item) for item in output if item.call_id]
    text, refusal = "".join(part.text for part in parts), "".join(part.refusal for part in parts)
    extras = {
        "tool_calls": calls,
        "reasoning_content": "\n\n".join(part.text for part in thoughts),
        "reasoning_details": _details(output),
    }
    message = {"role": "assistant", "content": text or (None if calls or refusal else ""), "refusal": refusal or None}
    return message | {name: value for name, value in extras.items() if value}


def _call(item: _Item) -> Json:
    if item.type == "custom_tool_call":
        return {"id": item.call_id, "type": "custom", "custom": {"name": item.name, "input": item.input}}
    return {"id": item.call_id, "type": "function", "function": {"name": item.name, "arguments": item.arguments}}


def _details(output: list[_Item]) -> list[Json]:
    return [
        {"type": "reasoning.encrypted", "format": REASONING_FORMAT, "id": item.id, "data": item.encrypted_content}
        for item in output
        if item.encrypted_content
    ]


def _finish_reason(response: _Response) -> str:
    if response.status == "incomplete":
        return "content_filter" if (response.incomplete_details or {}).get("reason") == "content_filter" else "length"
    return "tool_calls" if any(item.call_id for item in response.output) else "stop"


def _usage(response: _Response) -> Json | None:
    """Responses tells of its searches in the output, where chat has only `usage` for what is billed."""
    if response.usage is None:
        return None
    usage = {_USAGE_NAMES.get(name, name): value for name, value in response.usage.items()}
    searches = sum(is_charged_for(item.type, item.action) for item in response.output)
    return usage | ({"server_tool_use": {"web_search_requests": searches}} if searches else {})


def _error(response: _Response) -> Json:
    return {"error": response.error or {"message": "its response did not come to an end"}}
