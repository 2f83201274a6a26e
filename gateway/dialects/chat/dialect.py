"""OpenAI chat completions and plain completions: the requests."""

from __future__ import annotations

from typing import Annotated, Any, ClassVar

import msgspec
from msgspec import Meta, Raw, Struct

from backends.interface import Endpoint
from cache.prompt import Prompt, Role, Segment
from gateway.dialects import body as bodies
from gateway.dialects.base import ParsedRequest, Target, UpstreamRequest
from gateway.dialects.body import Fields, Json
from gateway.dialects.chat.answer import ChatReader
from gateway.dialects.chat.fitting import lost_on_the_way
from gateway.dialects.chat.history import History, own_history
from gateway.dialects.chat.legacy_functions import FunctionsReader, as_tools, has_functions
from gateway.dialects.hints import add_hints
from gateway.dialects.openai import Count, OpenAIDialect
from gateway.dialects.quirks.draft import LIMITS
from gateway.dialects.quirks.table import OPENAI
from gateway.dialects.segments import SegmentMemo, segment
from gateway.dialects.workarounds import fit
from gateway.failures import Failure

_ROLES: dict[str, Role] = {
    "system": "system",
    "developer": "system",
    "assistant": "assistant",
    "tool": "tool",
    "function": "tool",
}
Limit = Annotated[int, Meta(ge=-1, le=2**40)]  # llama.cpp takes -1 for no limit


class _Options(Struct):
    model: str | None = None
    stream: bool | None = None
    stream_options: Json | None = None
    max_tokens: Limit | None = None
    max_completion_tokens: Limit | None = None
    n: Count | None = None
    prompt_cache_key: str | None = None


class _Message(Struct):
    role: str
    content: str | list[Json] | None = None
    reasoning_content: str | None = None
    reasoning: Any = None
    tool_calls: list[Json] | None = None
    tool_call_id: str | None = None
    function_call: Json | None = None


_OPTIONS = msgspec.json.Decoder(_Options)
_MESSAGE = msgspec.json.Decoder(_Message)
_TOOLS = msgspec.json.Decoder(list[Json] | None)


class Chat(OpenAIDialect):
    path = "/v1/chat/completions"
    endpoint: ClassVar[Endpoint] = "chat/completions"
    summary = "OpenAI's chat completions"
    example: ClassVar[Json] = {"model": "auto", "messages": [{"role": "user", "content": "Hello!"}]}
    # Beside OpenAI's own, those that engines and other providers have added.
    cache_setting_fields = (
        "tool_choice", "reasoning_effort", "reasoning", "thinking", "output_config", "chat_template_kwargs",
        "cache_salt",
    )  # fmt: skip
    effort_fields = ("reasoning_effort", "reasoning")
    form_fields = ("tool_choice", "function_call", "response_format")
    early_end_fields: ClassVar[tuple[str, ...]] = ("stop",)

    def parse(self, body: bytes, memo: SegmentMemo) -> ParsedRequest:
        split = memo.histories.split(body, "messages", _message_segment)
        tools = split.fields.get("tools") or split.fields.get("functions")
        listed = memo.segments([tools], _tools_segment, "tools") if tools else []
        prompt = memo.histories.prompt(split, [each for each in listed if each.size])
        return self._parsed(split.fields, prompt, memo)

    def upstream_request(self, parsed: ParsedRequest, target: Target) -> UpstreamRequest:
        is_legacy = has_functions(parsed.fields)
        fields = as_tools(parsed.fields) if is_legacy else parsed.fields
        reader = (FunctionsReader if is_legacy else ChatReader)(
            parsed.wants_usage,
            bool(target.capabilities.request_fields),
            parsed.choices,
            model=target.capabilities.model or parsed.model or "",
            estimated_prompt_tokens=parsed.prompt.tokens,
            is_chat=self.history == "messages",
        )
        history = own_history(fields, target, parsed.translations) if "messages" in fields else None
        body, left_out = outgoing(fields, parsed.stream, target, history)
        return UpstreamRequest(self.endpoint, body, reader, left_out=left_out)

    def as_chat(self, parsed: ParsedRequest, with_history: bool) -> tuple[Json, tuple[str, ...]]:
        return dict(as_tools(parsed.fields) if has_functions(parsed.fields) else parsed.fields), ()

    def _parsed(self, fields: Fields, prompt: Prompt, memo: SegmentMemo, prompts: int = 1) -> ParsedRequest:
        options = bodies.options(fields, _OPTIONS)
        limits = [limit for limit in (options.max_tokens, options.max_completion_tokens) if limit not in (None, -1)]
        return ParsedRequest(
            self,
            fields,
            prompt,
            options.model,
            stream=bool(options.stream),
            max_tokens=max(limits, default=None),
            choices=(options.n or 1) * prompts,
            wants_usage=not options.stream or bool((options.stream_options or {}).get("include_usage")),
            session=options.prompt_cache_key,
            translations=memo.translations,
        )


class Completions(Chat):
    path = "/v1/completions"
    endpoint = "completions"
    summary = "OpenAI's plain completions"
    example: ClassVar[Json] = {"model": "auto", "prompt": "Once upon a time", "max_tokens": 64}
    early_end_fields = ("prompt",)  # the text may already be complete
    takes_cache_hints = False
    history = "prompt"

    def parse(self, body: bytes, memo: SegmentMemo) -> ParsedRequest:
        fields = bodies.split(body, history="")
        if "prompt" not in fields or "messages" in fields:
            raise Failure("invalid_request", "`prompt` is required, and `messages` go to /v1/chat/completions.")
        with bodies.reading("`prompt`"):
            prompt = msgspec.json.decode(fields["prompt"], type=str | list[Raw])
        is_several = isinstance(prompt, list) and bool(prompt) and not bytes(prompt[0]).isdigit()
        text = prompt if isinstance(prompt, str) else bytes(fields["prompt"])
        return self._parsed(fields, Prompt.of([segment("user", [text])]), memo, len(prompt) if is_several else 1)

    def as_chat(self, parsed: ParsedRequest, with_history: bool) -> tuple[Json, tuple[str, ...]]:
        return {**parsed.fields, "messages": [{"role": "user", "content": parsed.fields["prompt"]}]}, ()


def outgoing(
    fields: Fields | Json, stream: bool, target: Target, history: History | None = None, *, is_translated: bool = False
) -> tuple[bytes, tuple[str, ...]]:
    """The body for one backend, and what was left out of it. All else keeps the client's bytes and order."""
    capabilities = target.capabilities
    body: dict[str, Any] = {**fields, **capabilities.request_fields}
    if history:
        body["messages"] = history.to_be_fitted
    if capabilities.model:
        body["model"] = capabilities.model
    add_hints(body, target.hints)
    if stream:
        asked = msgspec.json.decode(body["stream_options"]) if "stream_options" in body else None
        body["stream_options"] = {**(asked or {}), "include_usage": True}
    endpoint: Endpoint = "chat/completions" if "messages" in body else "completions"
    if target.max_tokens is not None:
        usual = "max_completion_tokens" if capabilities.server in OPENAI and "messages" in body else "max_tokens"
        for name in [name for name in LIMITS if name in body] or [usual]:
            body[name] = target.max_tokens
    added = body.keys() - fields.keys() - capabilities.request_fields.keys()
    left_out = fit(endpoint, body, capabilities, target.workarounds, is_translated=is_translated)
    if history:
        body["messages"] = history.completed(body["messages"])
        left_out = tuple(dict.fromkeys(history.left_out + left_out))
    left_out += lost_on_the_way(body, capabilities)
    return msgspec.json.encode(body), tuple(name for name in left_out if name not in added)


def _message_segment(raw: Raw) -> Segment:
    message = _MESSAGE.decode(raw)
    thought = message.reasoning_content or message.reasoning
    texts: list[str | bytes] = [thought] if thought and isinstance(thought, str) else []
    media = []
    if isinstance(message.content, list):
        for part in message.content:
            if isinstance(text := part.get("text", part.get("refusal")), str):
                texts.append(text)
            else:
                media.append(part.get(str(part.get("type"))))
    elif message.content:
        texts.append(message.content)
    calls = [call.get("function") or call.get("custom") for call in message.tool_calls] if message.tool_calls else []
    if message.function_call:
        calls.append(message.function_call)
    return segment(_ROLES.get(message.role, "user"), texts, media, calls)


def _tools_segment(raw: Raw) -> Segment:
    tools = _TOOLS.decode(raw)
    if not tools:
        return Segment("tools")
    return segment("tools", [msgspec.json.encode(tool.get("function", tool)) for tool in tools])
