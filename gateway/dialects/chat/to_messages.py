"""A chat request as a Messages request, for Anthropic's own API."""

from __future__ import annotations

import re
from typing import Any, Literal

import msgspec
from msgspec import Raw, Struct
from msgspec.structs import replace

from backends.cloud.claude import Past, mended_history, with_fitted_thinking
from backends.cloud.litellm_requests import UnsendableRequest, pick
from backends.interface import Capabilities
from gateway.dialects.base import Target, UpstreamRequest
from gateway.dialects.body import Json
from gateway.dialects.chat.from_messages import FromMessages
from gateway.dialects.chat.to_blocks import system_and_turns, voice_of
from gateway.dialects.quirks.tools import throughout
from gateway.dialects.translations import Part, Settled, Source, Translations
from gateway.dialects.workarounds import fit, reach_of
from gateway.failures import Declined

UNLISTED_OUTPUT_TOKENS = 32_000
"""Anthropic demands a limit. This one is for a model whose own the price table does not give."""
_BUDGET_TOKENS = {"minimal": 1024, "low": 1024, "medium": 2048, "high": 4096, "xhigh": 8192, "max": 16_384}
"""litellm's, so that an effort means the same on Bedrock and Vertex."""
_CHOICES = {"auto": "auto", "none": "none", "required": "any"}
_REFUSED_AS_USER_ID = re.compile(r".*@.*|\+?[\d\s()-]{7,}|.{257,}", re.DOTALL)
"""An e-mail address, a telephone number, or too long a name."""
_REFUSED_AT_THE_TOP = ("anyOf", "oneOf", "allOf")
# Anthropic's docs, "Structured outputs schema rules"
_ENFORCED_KEYWORDS = frozenset({
    "type", "title", "description", "default", "enum", "const", "anyOf", "allOf", "$ref", "$defs", "definitions",
    "properties", "required", "additionalProperties", "items", "pattern",
})  # fmt: skip
_ENFORCED_VALUES = {
    "format": ("date-time", "time", "date", "duration", "email", "hostname", "uri", "ipv4", "ipv6", "uuid"),
    "minItems": (0, 1),
}


class _Function(Struct):
    name: str
    description: str | None = None
    parameters: Json | None = None
    strict: bool | None = None
    cache_control: Any = None


class _Tool(Struct):
    function: _Function | None = None
    cache_control: Any = None


class _AllowedTools(Struct):
    mode: Literal["auto", "required"]
    tools: list[_Tool]


class _Choice(Struct):
    function: _Function | None = None
    allowed_tools: _AllowedTools | None = None


class _Schema(Struct):
    schema: Json


class _Format(Struct):
    json_schema: _Schema | None = None


class _Effort(Struct):
    effort: str | None = None


class _Chat(Struct):
    model: str
    messages: Raw
    stream: bool | None = None
    max_tokens: int | None = None
    """A quirk has given the limit this name."""
    n: int | None = None
    temperature: Any = None
    top_p: Any = None
    stop: str | list[str] | None = None
    user: str | None = None
    tools: Raw = Raw(b"null")
    tool_choice: Literal["auto", "none", "required"] | _Choice | None = None
    parallel_tool_calls: bool | None = None
    response_format: _Format | None = None
    reasoning_effort: str | _Effort | None = None
    thinking: Json | None = None
    cache_control: Any = None


class _Notes(Struct, frozen=True):
    past: Past
    system: list[Json]


class _Offered(Struct, frozen=True):
    tools: list[tuple[str, Raw]]
    """Each by its name, in Anthropic's form."""
    left_out: list[str]


_CHAT = msgspec.json.Decoder(_Chat)
_ITEMS = msgspec.json.Decoder(list[Raw])
_MESSAGE = msgspec.json.Decoder(Json)
_TOOLS = msgspec.json.Decoder(list[_Tool] | None)


def through_messages(sent: UpstreamRequest, target: Target, translations: Translations) -> UpstreamRequest:
    """Whatever dialect `sent` was made from, its reader still gets a chat answer."""
    try:
        chat = _CHAT.decode(sent.body)
        offered = translations.whole(chat.tools, _offered)
        settled, latest = _history(chat, target, translations)
        body = _messages_request(chat, latest, offered, target.capabilities)
    except (msgspec.ValidationError, UnsendableRequest) as error:
        raise Declined(f"the request cannot be sent to Claude: {error}") from None
    except (AttributeError, KeyError, TypeError):
        raise Declined("a message or an option is not as OpenAI's chat API describes it") from None
    unfit = fit("messages", body, target.capabilities, target.workarounds)
    return replace(
        sent,
        endpoint="messages",
        body=msgspec.json.encode(body | {"messages": settled.before(body["messages"])}),
        left_out=tuple(dict.fromkeys((*sent.left_out, *offered.left_out, *settled.left_out, *unfit))),
        translator=FromMessages(is_stream=bool(chat.stream)),
    )


def _history(chat: _Chat, target: Target, translations: Translations) -> tuple[Settled, Part]:
    """The turns that have settled are fitted to the model already. The latest are fitted with the whole request."""
    capabilities, workarounds = target.capabilities, target.workarounds

    def turns_of(items: list[Raw], before: Settled) -> Part:
        earlier: _Notes = before.notes or _Notes(Past(), [])
        history, past = mended_history(list(map(_MESSAGE.decode, items)), earlier.past)
        system, turns = system_and_turns(history, capabilities.supports.get("mid_conversation_system", False))
        return Part(turns, notes=_Notes(past, earlier.system + system))

    def fitted_turns_of(items: list[Raw], before: Settled) -> Part:
        part = turns_of(items, before)
        request = {"messages": part.messages}
        unfit = fit("messages", request, capabilities, workarounds)
        return Part(request["messages"], unfit, part.notes)

    thinking: Json = {"thinking": _thinking(chat, capabilities)[0]}
    if reach_of("messages", thinking, capabilities, workarounds) == "history":
        return Settled(), turns_of(_ITEMS.decode(chat.messages), Settled())
    key = "to messages", capabilities, workarounds
    settled, items = translations.history(Source(chat.messages, voice_of, fitted_turns_of, key))
    return settled, turns_of(items, settled)


def _messages_request(chat: _Chat, latest: Part, offered: _Offered, capabilities: Capabilities) -> Json:
    if chat.n not in (None, 1):
        raise UnsendableRequest("it gives one answer to a request, so leave `n` out")
    notes: _Notes = latest.notes
    limit = chat.max_tokens if chat.max_tokens not in (None, -1) else capabilities.max_output or UNLISTED_OUTPUT_TOKENS
    thinking, output_config = _thinking(chat, capabilities)
    if thinking and (budget_tokens := thinking.get("budget_tokens")):
        asked = {"max_tokens": limit, "thinking": thinking}
        thinking = with_fitted_thinking(asked, budget_tokens, notes.past).get("thinking")
    if chat.response_format and (given := chat.response_format.json_schema):
        output_config["format"] = {"type": "json_schema", "schema": throughout(given.schema, _enforceable)}
    body = {
        "model": chat.model,
        "max_tokens": limit,
        **_tool_fields(chat, offered),
        "system": notes.system or None,
        "messages": latest.messages,
        "thinking": thinking,
        "output_config": output_config or None,
        "temperature": chat.temperature,
        "top_p": chat.top_p,
        "stop_sequences": ([chat.stop] if isinstance(chat.stop, str) else chat.stop) if chat.stop else None,
        "metadata": {"user_id": chat.user} if chat.user and not _REFUSED_AS_USER_ID.fullmatch(chat.user) else None,
        "cache_control": chat.cache_control,
        "stream": chat.stream or None,
    }
    return pick(body, tuple(body))


def _thinking(chat: _Chat, capabilities: Capabilities) -> tuple[Json | None, Json]:
    """`thinking` and `output_config`. An effort becomes a budget for a model that cannot think adaptively."""
    effort = chat.reasoning_effort.effort if isinstance(chat.reasoning_effort, _Effort) else chat.reasoning_effort
    if not effort or effort == "none":
        return chat.thinking, {}
    if effort not in _BUDGET_TOKENS:
        raise UnsendableRequest(f"`reasoning_effort` must be none, {', '.join(_BUDGET_TOKENS)}")
    if capabilities.supports.get("adaptive_thinking"):
        return chat.thinking or {"type": "adaptive", "display": "summarized"}, {"effort": effort}
    return chat.thinking or {"type": "enabled", "budget_tokens": _BUDGET_TOKENS[effort]}, {}


def _offered(listed: bytes) -> _Offered:
    tools = _TOOLS.decode(listed) or []
    translated = [(_function_of(tool).name, Raw(msgspec.json.encode(_tool(tool)))) for tool in tools]
    return _Offered(translated, _lost_from(tools))


def _tool_fields(chat: _Chat, offered: _Offered) -> Json:
    tools, asked = [tool for _, tool in offered.tools], chat.tool_choice
    choice: Json
    if not isinstance(asked, _Choice):
        choice = {"type": _CHOICES[asked or "auto"]}
    elif allowed := asked.allowed_tools:
        names = {_function_of(tool).name for tool in allowed.tools}
        tools, choice = [tool for name, tool in offered.tools if name in names], {"type": _CHOICES[allowed.mode]}
    else:
        choice = {"type": "tool", "name": _function_of(asked).name}
    if chat.parallel_tool_calls is False and asked != "none":
        choice["disable_parallel_tool_use"] = True
    return {"tools": tools, "tool_choice": choice if asked or len(choice) > 1 else None} if tools else {}


def _function_of(holder: _Tool | _Choice) -> _Function:
    if holder.function is None:
        raise UnsendableRequest("it takes only tools of type `function`, each described in a field `function`")
    return holder.function


def _tool(tool: _Tool) -> Json:
    function = _function_of(tool)
    schema = {name: value for name, value in (function.parameters or {}).items() if name not in _REFUSED_AT_THE_TOP}
    described = {
        "name": function.name,
        "description": function.description,
        "input_schema": schema | {"type": "object", "properties": schema.get("properties") or {}},
        "cache_control": tool.cache_control or function.cache_control,
    }
    return pick(described, tuple(described))


def _lost_from(tools: list[_Tool]) -> list[str]:
    """Anthropic's strict mode is for few tools with simple schemas, and refuses a request that has more."""
    functions = list(map(_function_of, tools))
    lost = [f"tools.{name}" for each in functions for name in _REFUSED_AT_THE_TOP if name in (each.parameters or ())]
    return lost + ["tools.strict"] * any(each.strict for each in functions)


def _enforceable(given: Json) -> Json:
    """Anthropic refuses an open object, and a keyword that it cannot enforce. The model is told of those instead."""
    schema, told = {}, {}
    for name, value in given.items():
        if name in _ENFORCED_KEYWORDS or value in _ENFORCED_VALUES.get(name, ()):
            schema[name] = value
        elif name == "oneOf":
            schema["anyOf"] = value
        elif not name.startswith("$"):
            told[name] = value
    if told:
        schema["description"] = f"{schema.get('description') or ''} {msgspec.json.encode(told).decode()}".lstrip()
    is_object = "properties" in schema or "object" in (schema.get("type") or ())
    is_map = isinstance(others := schema.get("additionalProperties"), dict) and others  # closed, it would stay empty
    return schema | {"additionalProperties": False} if is_object and not is_map else schema
