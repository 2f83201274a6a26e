"""`/v1/responses`: which way a request goes to a backend, and how its failures are told."""

from __future__ import annotations

import time
import uuid
from collections.abc import Mapping
from typing import ClassVar

from backends.http import sse
from backends.interface import Capabilities, Endpoint
from gateway.dialects.base import ParsedRequest, Target, UpstreamRequest
from gateway.dialects.body import Json
from gateway.dialects.chat import dialect as chat
from gateway.dialects.chat.history import translated_history
from gateway.dialects.openai import OpenAIDialect, error_body
from gateway.dialects.reader import Reader
from gateway.dialects.reasoning import maker_of
from gateway.dialects.responses import native
from gateway.dialects.responses.from_chat import TranslatingReader, envelope
from gateway.dialects.responses.items import ID_MARK, raw_items
from gateway.dialects.responses.request import ParsedResponsesRequest, parse_request
from gateway.dialects.responses.to_chat import translated
from gateway.dialects.segments import SegmentMemo
from gateway.dialects.translations import Settled
from gateway.failures import Failure, Kind

# Codex sends a failed request again unless it knows the code as a lasting one.
_LASTING_CODES: dict[Kind, str] = {
    **dict.fromkeys(("invalid_request", "forbidden", "not_found", "too_large"), "invalid_prompt"),
    **dict.fromkeys(("budget_spent", "out_of_credit"), "insufficient_quota"),
}
_CLIENTS_NAMES = {"reasoning_effort": "reasoning.effort", "reasoning_content": "reasoning"}


class Responses(OpenAIDialect):
    path = "/v1/responses"
    endpoint: ClassVar[Endpoint] = "responses"
    summary = "OpenAI's responses"
    example: ClassVar[Json] = {"model": "auto", "input": "Hello!"}
    cache_setting_fields = ("tool_choice", "reasoning")
    effort_fields = ("reasoning",)
    form_fields = ("tool_choice", "text")
    history = "input"
    instructions = "instructions"

    def parse(self, body: bytes, memo: SegmentMemo) -> ParsedRequest:
        return parse_request(self, body, memo)

    def obstacle(self, parsed: ParsedRequest, capabilities: Capabilities) -> str | None:
        return None if self.endpoint in capabilities.native else _ours(parsed).chat_obstacle

    def upstream_request(self, parsed: ParsedRequest, target: Target) -> UpstreamRequest:
        if self.endpoint in target.capabilities.native:
            beta = target.client_headers.get(b"openai-beta")
            headers = {"openai-beta": beta.decode("latin-1")} if beta else {}
            body, left_out = native.outgoing(parsed.fields, target)
            return UpstreamRequest(self.endpoint, body, native.ResponsesReader(), headers, left_out)
        translation = translated(_ours(parsed), target)
        history = translated_history(translation.source, translation.body, target, parsed.translations)
        echo = envelope(parsed.fields, target.capabilities.model or parsed.model or "", int(time.time()))
        prefill = "".join(last["content"] for last in history.latest[-1:] if last["role"] == "assistant")
        maker = maker_of(target.capabilities)
        reader = TranslatingReader(uuid.uuid4().hex, echo, translation.toolbox, parsed.stream, prefill, maker=maker)
        body, unfit = chat.outgoing(translation.body, parsed.stream, target, history, is_translated=True)
        left_out = translation.left_out + tuple(_CLIENTS_NAMES.get(name, name) for name in unfit)
        return UpstreamRequest("chat/completions", body, reader, left_out=left_out)

    def as_chat(self, parsed: ParsedRequest, with_history: bool) -> tuple[Json, tuple[str, ...]]:
        translation = translated(_ours(parsed), Target(Capabilities()))
        history = translation.source.translate(raw_items(parsed.fields) if with_history else [], Settled())
        unseen = ("input",) if _ours(parsed).chat_obstacle and not with_history else ()
        left_out = tuple(dict.fromkeys(translation.left_out + history.left_out + unseen))
        return translation.body | {"messages": history.messages}, left_out

    def error_event(self, failure: Failure, reader: Reader | None) -> bytes:
        """Codex reads the error inside `response`. The SDK only yields that, but raises at one beside it."""
        error = error_body(failure)["error"]
        answer_id, number = f"resp{ID_MARK}", 0
        if reader:
            answer_id, number = reader.answer_id or answer_id, reader.sequence_number
        inner = {"code": _LASTING_CODES.get(failure.kind, error["code"]), "message": error["message"]}
        response = {"id": answer_id, "object": "response", "status": "failed", "output": [], "error": inner}
        event = {"type": "response.failed", "sequence_number": number, "response": response, "error": error}
        return sse.event(event, "response.failed")

    def keep_alive(self, client_headers: Mapping[bytes, bytes]) -> bytes:
        """Only an event resets Codex's idle limit. The SDK's stream helper would refuse one before the opening."""
        if client_headers.get(b"originator", b"").lower().startswith(b"codex"):
            return sse.event({"type": "keepalive"}, "keepalive")
        return super().keep_alive(client_headers)


def _ours(parsed: ParsedRequest) -> ParsedResponsesRequest:
    assert isinstance(parsed, ParsedResponsesRequest), "a dialect is asked only about the requests that it parsed"
    return parsed
