"""`/v1/messages`: reading a request, choosing between relay and translation, and Anthropic's shape of errors."""

from __future__ import annotations

import re
from typing import ClassVar

from msgspec import Raw

from backends.http import sse
from backends.interface import Capabilities, Endpoint
from gateway.dialects import body as bodies
from gateway.dialects.base import Dialect, ParsedRequest, Target, UpstreamRequest
from gateway.dialects.body import Json
from gateway.dialects.chat import dialect as chat
from gateway.dialects.chat.history import translated_history
from gateway.dialects.messages import native, to_chat
from gateway.dialects.messages.from_chat import FromChat
from gateway.dialects.messages.native_answer import MessagesReader
from gateway.dialects.messages.prompt import fields_and_prompt
from gateway.dialects.messages.request import OPTIONS
from gateway.dialects.reader import Reader
from gateway.dialects.reasoning import maker_of
from gateway.dialects.segments import SegmentMemo
from gateway.dialects.translations import Settled
from gateway.failures import Failure, Overflow

_ERROR_TYPES = {
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    503: "overloaded_error",
    504: "timeout_error",
}
# Claude Code puts its session inside the user id. Anyone else's names a person, who has many conversations.
_SESSION = re.compile(r'(?:"session_id": ?"|_session_)([0-9a-fA-F-]{36})')


class Messages(Dialect):
    path = "/v1/messages"
    endpoint: ClassVar[Endpoint] = "messages"
    summary = "Anthropic's messages"
    example: ClassVar[Json] = {"model": "auto", "max_tokens": 256, "messages": [{"role": "user", "content": "Hello!"}]}
    instructions = "system"
    cache_setting_fields = ("tool_choice", "thinking", "output_config")
    effort_fields = ("output_config",)
    form_fields = ("tool_choice", "output_config", "output_format")
    early_end_fields = ("stop_sequences",)

    def parse(self, body: bytes, memo: SegmentMemo) -> ParsedRequest:
        fields, prompt = fields_and_prompt(body, memo)
        options = bodies.options(fields, OPTIONS)
        session = options.metadata and _SESSION.search(options.metadata.user_id or "")
        return ParsedRequest(
            self,
            fields,
            prompt,
            options.model,
            stream=bool(options.stream),
            max_tokens=options.max_tokens,
            session=session[1] if session else None,
            translations=memo.translations,
        )

    def obstacle(self, parsed: ParsedRequest, capabilities: Capabilities) -> str | None:
        return None if self.endpoint in capabilities.native else to_chat.obstacle(parsed)

    def upstream_request(self, parsed: ParsedRequest, target: Target) -> UpstreamRequest:
        if self.endpoint in target.capabilities.native:
            relayed, left_out = native.outgoing(parsed, target)
            return UpstreamRequest(self.endpoint, relayed, MessagesReader(), native.headers(target), left_out)
        options = bodies.options(parsed.fields, OPTIONS)
        body, left_out = to_chat.chat_request(parsed, options, target)
        history = translated_history(to_chat.source(parsed.fields, target), body, target, parsed.translations)
        body |= to_chat.with_messages(history.latest)
        model = target.capabilities.model or parsed.model or ""
        prefill = body["messages"][-1]["content"] if "continue_final_message" in body else ""
        thinks = options.thinking is not None and options.thinking.type != "disabled"
        stops, maker = options.stop_sequences or (), maker_of(target.capabilities)
        reader = FromChat(model, parsed.prompt.tokens, stops, prefill, maker=maker, expects_thinking=thinks)
        repairs = ("billing_block",) * (b'"x-anthropic-billing-header:' in bytes(parsed.fields.get("system", b"")))
        outgoing, unfit = chat.outgoing(body, parsed.stream, target, history, is_translated=True)
        left_out += to_chat.in_clients_words(unfit, parsed.fields)
        return UpstreamRequest("chat/completions", outgoing, reader, left_out=left_out, repairs=repairs)

    def as_chat(self, parsed: ParsedRequest, with_history: bool) -> tuple[Json, tuple[str, ...]]:
        target = Target(Capabilities())
        body, left_out = to_chat.chat_request(parsed, bodies.options(parsed.fields, OPTIONS), target)
        items = bodies.items(parsed.fields, "messages") if with_history else [Raw(b'{"role":"user","content":"."}')]
        messages = to_chat.source(parsed.fields, target).translate(items, Settled()).messages
        return body | to_chat.with_messages(messages), left_out

    def error_body(self, failure: Failure) -> Json:
        error_type = _ERROR_TYPES.get(failure.status, "invalid_request_error" if failure.status < 500 else "api_error")
        error_type = "billing_error" if failure.kind == "out_of_credit" else error_type
        message = _too_long(failure) if isinstance(failure, Overflow) else failure.message
        return {"type": "error", "error": {"type": error_type, "message": failure.with_advice(message)}}

    def error_event(self, failure: Failure, reader: Reader | None) -> bytes:
        return sse.event(self.error_body(failure), "error")


def _too_long(overflow: Overflow) -> str:
    """Anthropic's own words, on which Claude Code compacts its history."""
    tokens, context = overflow.prompt_tokens, overflow.context
    if tokens and context and tokens > context:
        return f"prompt is too long: {tokens} tokens > {context} maximum"
    return "prompt is too long: it leaves no room for an answer in the context window"
