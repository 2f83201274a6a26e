"""A Messages request as a chat request."""

from __future__ import annotations

import msgspec
from msgspec import Raw

from gateway.dialects import body as bodies
from gateway.dialects import privacy
from gateway.dialects.base import ParsedRequest, Target
from gateway.dialects.body import Fields, Json
from gateway.dialects.chat.history import voice_of
from gateway.dialects.messages.content import with_state
from gateway.dialects.messages.prompt import ToolsSegment, message_segments
from gateway.dialects.messages.request import (
    MESSAGE,
    OPTIONS,
    SYSTEM,
    TOOLS,
    MessagesOptions,
    Tool,
    ToolChoice,
    instructions,
    steady_system,
)
from gateway.dialects.quirks.draft import asks_something
from gateway.dialects.quirks.table import OPENAI
from gateway.dialects.translations import Part, Settled, Source

_PROVIDER_STATE = ("container", "mcp_servers", "thread", "resumption", "compaction")
_SAMPLING = ("temperature", "top_p", "top_k")
_TOOL_CHOICES = {"auto": "auto", "any": "required", "none": "none"}
_EFFORTS = {"low": "low", "medium": "medium", "high": "high", "xhigh": "high", "max": "high"}
_READ = frozenset({
    *MessagesOptions.__struct_fields__, *_PROVIDER_STATE, "system", "tools", "cache_control", "inference_geo",
})  # fmt: skip
"""Translated, or of no concern to the model."""
_CLIENTS_NAMES = {
    "stop": "stop_sequences", "continue_final_message": "prefill", "reasoning_content": "thinking_blocks",
    "parallel_tool_calls": "disable_parallel_tool_use", "response_format": "output_config.format",
}  # fmt: skip


def obstacle(parsed: ParsedRequest) -> str | None:
    """What in this request only Anthropic can serve."""
    for name in _PROVIDER_STATE:
        if name in parsed.fields and bytes(parsed.fields[name]) not in (b"null", b"[]"):
            return f"`{name}` needs Anthropic's own API"
    tools = parsed.prompt.segments[0]
    if isinstance(tools, ToolsSegment) and tools.hosted:
        choice = bodies.options(parsed.fields, OPTIONS).tool_choice or ToolChoice()
        if choice.name in tools.hosted or not (tools.has_functions or choice.type == "none"):
            return f"the tool {(choice.name or tools.hosted[0])[:64]} needs Anthropic's own API"
    for index, message in enumerate(message_segments(parsed.prompt) if parsed.prompt.has_media else ()):
        if message.untranslatable:
            return f"messages[{index}] holds content that needs Anthropic's own API: {message.untranslatable}"
    return None


def chat_request(parsed: ParsedRequest, options: MessagesOptions, target: Target) -> tuple[Json, tuple[str, ...]]:
    """The chat body, still without its messages, and the names of what had to be left out of it."""
    fields, is_openai = parsed.fields, target.capabilities.server in OPENAI
    may_think = "drop_thinking" not in target.workarounds
    functions, hosted = parsed.translations.whole(fields.get("tools", b"null"), _functions)
    body: Json = {"model": parsed.model or "", "messages": []}
    body |= _tools(functions, options.tool_choice, is_openai)
    body |= {name: fields[name] for name in _SAMPLING if name in fields}
    body |= privacy.carried(fields)
    if options.max_tokens is not None:
        body["max_completion_tokens" if is_openai else "max_tokens"] = max(options.max_tokens, 1)
    if options.stop_sequences:
        body["stop"] = options.stop_sequences
    if output := (options.output_config and options.output_config.format) or options.output_format:
        body["response_format"] = {"type": "json_schema", "json_schema": {"name": "output", "schema": output.schema}}
    if may_think:
        body |= _thinking(options)
    if parsed.stream:
        body["stream"] = True
    unread = [name for name in fields if name not in _READ and name not in body]
    left_out = [*hosted, *(name for name in unread if asks_something(name, fields[name]))]
    left_out += ["thinking"] * (not may_think and "thinking" in fields)
    return body, tuple(left_out)


def in_clients_words(left_out: tuple[str, ...], fields: Fields) -> tuple[str, ...]:
    """The templates' switch for thinking comes with an effort, which is named in its place."""
    names = _CLIENTS_NAMES | {"reasoning_effort": "thinking" if "thinking" in fields else "output_config.effort"}
    return tuple(names.get(name, name) for name in left_out if name != "chat_template_kwargs")


def source(fields: Fields, target: Target) -> Source:
    system = steady_system(fields)
    may_think = "drop_thinking" not in target.workarounds

    def translate(items: list[Raw], before: Settled) -> Part:
        opening = not before.json and instructions(SYSTEM.decode(system))
        messages: list[Json] = [{"role": "system", "content": opening}] if opening else []
        for raw in items:
            messages += with_state(MESSAGE.decode(raw), target.capabilities)
        if not may_think:
            for message in messages:
                message.pop("reasoning_content", None)
        return Part(messages)

    return Source(fields["messages"], voice_of, translate, ("messages", system, target.capabilities, may_think))


def with_messages(messages: list[Json]) -> Json:
    if messages and messages[-1]["role"] == "assistant":
        return {"messages": messages, "continue_final_message": True, "add_generation_prompt": False}
    return {"messages": messages}


def _functions(listed: bytes) -> tuple[Raw | None, tuple[str, ...]]:
    """Chat's `tools`, and the names of the hosted ones, which it cannot have."""
    tools = TOOLS.decode(listed) or []
    functions = [_function(tool) for tool in tools if not tool.is_hosted]
    hosted = tuple(tool.name or str(tool.type) for tool in tools if tool.is_hosted)
    return Raw(msgspec.json.encode(functions)) if functions else None, hosted


def _tools(functions: Raw | None, choice: ToolChoice | None, is_openai: bool) -> Json:
    if not functions:
        return {}
    settings: Json = {"tools": functions}
    if choice:
        named = {"type": "function", "function": {"name": choice.name}}
        settings["tool_choice"] = _TOOL_CHOICES.get(choice.type, named)
    # Said either way: Messages allows parallel calls by default, and not every engine does.
    if (is_serial := bool(choice and choice.disable_parallel_tool_use)) or not is_openai:
        settings["parallel_tool_calls"] = not is_serial
    return settings


def _function(tool: Tool) -> Json:
    parameters = tool.input_schema or {"type": "object", "properties": {}}
    function: Json = {"name": tool.name, "description": tool.description or "", "parameters": parameters}
    if tool.strict:
        function["strict"] = True
    return {"type": "function", "function": function}


def _thinking(options: MessagesOptions) -> Json:
    """Adaptive thinking, like no setting at all, leaves the switch where the model has it."""
    settings: Json = {}
    kind, budget = (options.thinking.type, options.thinking.budget_tokens) if options.thinking else (None, None)
    if kind in ("enabled", "disabled"):
        settings["chat_template_kwargs"] = {"enable_thinking": kind == "enabled"}
    effort = _EFFORTS.get(str(options.output_config and options.output_config.effort))
    if budget and not effort:
        effort = "low" if budget < 4096 else "medium" if budget < 16384 else "high"
    if effort and kind != "disabled":
        settings["reasoning_effort"] = effort
    return settings
