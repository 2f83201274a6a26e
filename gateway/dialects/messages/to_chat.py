"""A Messages request as a chat request."""

from __future__ import annotations

import re

from backends.interface import Capabilities
from gateway.dialects import body as bodies
from gateway.dialects.base import ParsedRequest, Target
from gateway.dialects.body import Fields, Json
from gateway.dialects.messages.content import with_state
from gateway.dialects.messages.history import plain_id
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
)

_PROVIDER_STATE = ("container", "mcp_servers", "thread", "resumption", "compaction")
_SAMPLING = ("temperature", "top_p", "top_k")
_TOOL_CHOICES = {"auto": "auto", "any": "required", "none": "none"}
_EFFORTS = {"low": "low", "medium": "medium", "high": "high", "xhigh": "high", "max": "high"}
_OPENAI_REASONERS = re.compile(r"(?:o\d|gpt-[5-9])(?!.*chat)")
_OPENAI_ID_CHARS = 40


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
    for index, message in enumerate(message_segments(parsed.prompt)):
        if message.untranslatable:
            return f"messages[{index}] holds content that needs Anthropic's own API: {message.untranslatable}"
    return None


def chat_request(parsed: ParsedRequest, options: MessagesOptions, target: Target) -> tuple[Json, tuple[str, ...]]:
    """The chat body, and the names of what had to be left out of it."""
    fields, is_openai = parsed.fields, "responses" in target.capabilities.native
    may_think = "drop_thinking" not in target.workarounds
    tools = TOOLS.decode(fields.get("tools", b"null")) or []
    body: Json = {
        "model": parsed.model or "",
        "messages": _messages(fields, target.capabilities, may_think and not is_openai),
    }
    body |= _tools([tool for tool in tools if not tool.is_hosted], options.tool_choice, is_openai)
    body |= {name: fields[name] for name in _SAMPLING if name in fields}
    if options.max_tokens is not None:
        body["max_completion_tokens" if is_openai else "max_tokens"] = max(options.max_tokens, 1)
    if options.stop_sequences:
        body["stop"] = options.stop_sequences
    if output := (options.output_config and options.output_config.format) or options.output_format:
        body["response_format"] = {"type": "json_schema", "json_schema": {"name": "output", "schema": output.schema}}
    if may_think:
        body |= _thinking(options)
    if body["messages"] and body["messages"][-1]["role"] == "assistant":
        body |= {"continue_final_message": True, "add_generation_prompt": False}
    if parsed.stream:
        body["stream"] = True
    left_out = [tool.name or str(tool.type) for tool in tools if tool.is_hosted]
    if is_openai:
        left_out += _fit_to_openai(body, target.capabilities)
    return body, tuple(left_out)


def _messages(fields: Fields, capabilities: Capabilities, keep_thinking: bool) -> list[Json]:
    system = instructions(SYSTEM.decode(fields.get("system", b"null")))
    messages: list[Json] = [{"role": "system", "content": system}] if system else []
    for raw in bodies.items(fields, "messages"):
        messages += with_state(MESSAGE.decode(raw), capabilities)
    if not keep_thinking:
        for message in messages:
            message.pop("reasoning_content", None)
    return messages


def _tools(tools: list[Tool], choice: ToolChoice | None, is_openai: bool) -> Json:
    if not tools:
        return {}
    settings: Json = {"tools": [_function(tool, is_openai) for tool in tools]}
    if choice:
        named = {"type": "function", "function": {"name": choice.name}}
        settings["tool_choice"] = _TOOL_CHOICES.get(choice.type, named)
    # Said either way: Messages allows parallel calls by default, and not every engine does.
    if (is_serial := bool(choice and choice.disable_parallel_tool_use)) or not is_openai:
        settings["parallel_tool_calls"] = not is_serial
    return settings


def _function(tool: Tool, is_openai: bool) -> Json:
    parameters = tool.input_schema or {"type": "object", "properties": {}}
    function: Json = {"name": tool.name, "description": tool.description or "", "parameters": parameters}
    if tool.strict and not is_openai:  # OpenAI's strict mode refuses optional properties, which Anthropic's allows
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


def _fit_to_openai(body: Json, capabilities: Capabilities) -> list[str]:
    """OpenAI refuses what it does not know. Returns the names of the client's settings that this cost."""
    reasons = _OPENAI_REASONERS.match(capabilities.model or "")
    lost = [name for name in (_SAMPLING if reasons else ("top_k",)) if body.pop(name, None) is not None]
    if body.pop("continue_final_message", None):
        lost.append("prefill")
    for name in ("chat_template_kwargs", "add_generation_prompt", *(() if reasons else ("reasoning_effort",))):
        body.pop(name, None)
    for message in body["messages"]:
        for holder, name in [(message, "tool_call_id"), *((call, "id") for call in message.get("tool_calls", ()))]:
            if len(holder.get(name, "")) > _OPENAI_ID_CHARS:
                holder[name] = plain_id(holder[name])
    return lost
