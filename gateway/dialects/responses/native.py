"""Relaying to a provider that speaks Responses itself: the few edits on the way up, and reading on the way down."""

from __future__ import annotations

import re
from typing import Any

import msgspec
from msgspec import Raw, Struct

from backends.http import sse
from gateway.dialects.base import Target
from gateway.dialects.body import Fields, edited
from gateway.dialects.chat.chunk import as_text
from gateway.dialects.hints import add_hints
from gateway.dialects.reader import Reader
from gateway.dialects.responses.items import CALLS, raw_items, read_item
from gateway.dialects.responses.native_mender import StreamMender
from gateway.dialects.responses.tools import function_name
from gateway.dialects.upstream_errors import failure_from
from gateway.dialects.usage import counts_in
from gateway.dialects.workarounds import fit
from gateway.failures import Failure

_MAY_BE_OURS = re.compile(rb"stoker[:0-9a-f]")
LEAST_OUTPUT_TOKENS = 16
"""OpenAI refuses a lower limit."""


def outgoing(fields: Fields, target: Target) -> tuple[bytes, tuple[str, ...]]:
    """The body, and the names of what was left out of it."""
    body: dict[str, Any] = dict(fields)
    if target.capabilities.model:
        body["model"] = target.capabilities.model
    if target.max_tokens is not None:
        body["max_output_tokens"] = max(target.max_tokens, LEAST_OUTPUT_TOKENS)
    if target.max_tool_uses:
        body["max_tool_calls"] = target.max_tool_uses
    drop_thinking = "drop_thinking" in target.workarounds
    if "input" in fields and (drop_thinking or _MAY_BE_OURS.search(fields["input"])):
        items = raw_items(fields)
        kept = [_acceptable(raw, drop_thinking) for raw in items]
        if any(new is not old for new, old in zip(kept, items, strict=True)):
            body["input"] = [raw for raw in kept if raw is not None]
    add_hints(body, target.hints)
    left_out = fit("responses", body, target.capabilities, target.workarounds)
    return msgspec.json.encode(body), left_out + ("reasoning",) * drop_thinking


def _acceptable(raw: Raw, drop_thinking: bool) -> Raw | None:
    """OpenAI looks ids up: it refuses one that it did not make, or one whose reasoning item is gone."""
    if not (drop_thinking or _MAY_BE_OURS.search(raw)):
        return raw
    item = read_item(raw)
    if not (drop_thinking or item.is_ours):
        return raw
    if item.type == "reasoning":
        return None
    return Raw(edited(bytes(raw), id=None)) if item.id and item.type in ("message", *CALLS) else raw


class _Part(Struct, gc=False):
    type: str = ""
    text: str | None = None


class _Item(Struct, gc=False):
    type: str = ""
    content: list[_Part] | str | None = None
    call_id: str | None = None
    namespace: str | None = None
    name: str | None = None
    arguments: Any = None
    action: Any = None


def is_charged_for(item_type: str, action: object) -> bool:
    """A search's visits to the pages that it found are free."""
    is_visit = isinstance(action, dict) and action.get("type") in ("open_page", "find", "find_in_page")
    return item_type in _CHARGED_CALLS and not is_visit


_CHARGED_CALLS = ("web_search_call", "file_search_call", "code_interpreter_call", "image_generation_call")


class _Incomplete(Struct, gc=False):
    reason: str | None = None


class _Response(Struct, gc=False):
    id: str | None = None
    status: str | None = None
    error: Any = None
    incomplete_details: _Incomplete | None = None
    output: list[_Item] | None = None
    usage: Any = None
    service_tier: Any = None


class _Event(Struct, gc=False):
    type: str = "error"
    sequence_number: int | None = None
    output_index: int | None = None
    delta: Any = None
    item: _Item | None = None
    response: _Response | None = None
    error: Any = None


_RESPONSE = msgspec.json.Decoder(_Response)
_EVENT = msgspec.json.Decoder(_Event)


class ResponsesReader(Reader):
    def __init__(self) -> None:
        super().__init__()
        self._done: list[_Item] = []
        self._mender = StreamMender()

    def _whole(self, body: bytes) -> bytes:
        self._conclude(_RESPONSE.decode(body))
        return body

    def _event(self, data: bytes) -> bytes:
        event = _EVENT.decode(data)
        if event.type == "error" or event.error:
            raise failure_from(None, data)
        if event.delta:
            self.began = True
            self.output_bytes += len(str(event.delta))
        elif event.item:
            # An empty message or thought is only an opening. A call, or a hosted tool at work, is more.
            self.began |= event.item.type not in ("message", "reasoning")
            if event.type == "response.output_item.added" and event.item.type == "function_call":
                self._transcribe(event.item)  # its name decides whether the stream is held
            elif event.type == "response.output_item.done":
                self._done.append(event.item)
                self.hosted_calls += [event.item.type] * is_charged_for(event.item.type, event.item.action)
        elif event.response:
            self.answer_id, self.service_tier = event.response.id, event.response.service_tier
            if event.type in ("response.completed", "response.incomplete", "response.failed"):
                event.response.status = event.type.removeprefix("response.")
                self._conclude(event.response)
                self.ended = True
        *missing, data = self._mender.mended(data, event.type, event.output_index)
        out = b"".join([self._framed(each, _EVENT.decode(each)) for each in missing]) if missing else b""
        return out + self._framed(data, event)

    def _framed(self, data: bytes, event: _Event) -> bytes:
        number = max(event.sequence_number or 0, self.sequence_number)
        self.sequence_number = number + 1
        return sse.frame(data if number == event.sequence_number else edited(data, sequence_number=number), event.type)

    def _conclude(self, response: _Response) -> None:
        self.answer_id = response.id
        self.report, self.service_tier, self.usage = response.usage, response.service_tier, counts_in(response.usage)
        self.hosted_calls = [
            item.type for item in response.output or self._done if is_charged_for(item.type, item.action)
        ]
        if response.error:
            raise failure_from(None, msgspec.json.encode({"error": response.error}))
        if response.status not in ("completed", "incomplete"):
            raise Failure("upstream_error", "its response did not come to an end")
        self.began = self.finished = True
        self.transcript.calls.clear()  # those were only openings
        for item in response.output or self._done:
            self._transcribe(item)
        if response.status == "completed":
            self.transcript.finish_reason = "tool_calls" if self.transcript.calls else "stop"
        else:
            is_filtered = response.incomplete_details == _Incomplete("content_filter")
            self.transcript.finish_reason = "content_filter" if is_filtered else "length"

    def _transcribe(self, item: _Item) -> None:
        transcript = self.transcript
        if item.type == "function_call":
            called = transcript.call(len(transcript.calls))
            called.id, called.name = item.call_id or "", function_name(item.namespace, item.name or "")
            called.arguments.append(as_text(item.arguments))
        elif item.type == "message" and isinstance(item.content, list):
            transcript.text += [part.text for part in item.content if part.text]
            transcript.has_other_content |= any(part.type != "output_text" for part in item.content)
        elif item.type != "reasoning":
            transcript.has_other_content = True
            transcript.has_other_calls |= bool(item.call_id) or item.type == "mcp_approval_request"
