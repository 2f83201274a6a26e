"""A Responses request as a chat request. The same history always gives the same messages, and a longer one adds."""

from __future__ import annotations

from itertools import groupby, takewhile

import msgspec
from msgspec import Raw, Struct

from backends.interface import Capabilities
from gateway.dialects import body as bodies
from gateway.dialects import privacy
from gateway.dialects.base import Target
from gateway.dialects.body import Fields, Json
from gateway.dialects.reasoning import is_claude, is_readable, restored, unsealed
from gateway.dialects.responses.items import CALLS, OUTPUTS, TOOL_LISTS, Item, raw_items, read_item, voice_of
from gateway.dialects.responses.request import ParsedResponsesRequest
from gateway.dialects.responses.tools import ResponsesToolChoice, Toolbox, custom_arguments, function_name
from gateway.dialects.translations import Part, Settled, Source

# Engines know three levels, and refuse the others.
_EFFORTS = {"minimal": "low", "low": "low", "medium": "medium", "high": "high", "xhigh": "high", "max": "high"}
_NOT_FOR_THE_MODEL = (
    "model", "input", "stream", "stream_options", "store", "include", "metadata", "client_metadata", "user",
    "safety_identifier", "service_tier", "prompt_cache_key", "prompt_cache_options", "prompt_cache_retention",
)  # fmt: skip
_ASKS_NOTHING = (b"null", b"false", b"0", b"[]", b'"disabled"')


class _Text(Struct):
    format: Json | None = None
    verbosity: str | None = None


class _Reasoning(Struct):
    effort: str | None = None


class _Options(Struct):
    tool_choice: str | ResponsesToolChoice | None = None
    parallel_tool_calls: bool | None = None
    max_output_tokens: int | None = None
    temperature: float | None = None
    top_p: float | None = None
    text: _Text | None = None
    reasoning: _Reasoning | None = None


class _Holder(Struct):
    tools: list[Json] | None = None


class Translation(Struct, frozen=True):
    body: Json
    """Still without its messages."""
    source: Source
    toolbox: Toolbox
    left_out: tuple[str, ...]


_OPTIONS = msgspec.json.Decoder(_Options)
_HOLDERS = msgspec.json.Decoder(list[_Holder])
_UNDERSTOOD = frozenset({*_Options.__struct_fields__, "tools", "instructions", *_NOT_FOR_THE_MODEL})


def translated(parsed: ParsedResponsesRequest, target: Target) -> Translation:
    fields, options = parsed.fields, bodies.options(parsed.fields, _OPTIONS)
    toolbox = parsed.translations.whole(_all_tools(parsed), _toolbox)
    left_out = [*toolbox.hosted]
    private = privacy.carried(fields)
    unknown = [name for name in fields if name not in _UNDERSTOOD and name not in private]
    left_out += [name for name in unknown if bytes(fields[name]) not in _ASKS_NOTHING]

    text, effort = options.text or _Text(), options.reasoning.effort if options.reasoning else None
    level = None if "drop_thinking" in target.workarounds else _EFFORTS.get(effort or "")
    if level and is_claude(target.capabilities) and _is_anothers_turn(raw_items(fields)):
        level = None
    left_out += ["text.verbosity"] * bool(text.verbosity) + ["reasoning.effort"] * bool(effort and not level)
    tools = toolbox.chat_fields(options.tool_choice)
    body = {
        "model": fields.get("model"),
        "messages": [],
        **tools,
        "parallel_tool_calls": options.parallel_tool_calls if tools else None,
        "response_format": _response_format(text.format or {}),
        "reasoning_effort": level,
        "max_tokens": options.max_output_tokens,
        "temperature": options.temperature,
        "top_p": options.top_p,
        "stream": parsed.stream or None,
        **private,
    }
    given = {name: value for name, value in body.items() if value is not None}
    return Translation(given, _source(fields, target), toolbox, tuple(dict.fromkeys(left_out)))


def _all_tools(parsed: ParsedResponsesRequest) -> bytes:
    """A JSON array of the objects that have `tools`: the request itself, then some of its items."""
    items = raw_items(parsed.fields) if parsed.tool_lists else []
    return msgspec.json.encode([{"tools": parsed.fields.get("tools")}, *(items[at] for at in parsed.tool_lists)])


def _toolbox(holders: bytes) -> Toolbox:
    return Toolbox(tool for holder in _HOLDERS.decode(holders) for tool in holder.tools or ())


def _source(fields: Fields, target: Target) -> Source:
    capabilities, may_think = target.capabilities, "drop_thinking" not in target.workarounds
    instructions = bytes(fields.get("instructions", b"null"))

    def translate(items: list[Raw], before: Settled) -> Part:
        opening = not before.json and msgspec.json.decode(instructions)
        kept = [Item("message", role="system", content=opening)] if opening else []
        left_out = []
        for item in map(read_item, items):
            if item.type == "reasoning" and not _is_taken(item, capabilities, may_think):
                left_out.append("reasoning")
            elif item.type in ("message", "reasoning", *CALLS, *OUTPUTS):
                kept.append(item)
            elif item.type not in TOOL_LISTS:
                left_out.append(str(item.type))
        return Part(_messages(kept, capabilities), tuple(left_out))

    is_list = bytes(memoryview(fields.get("input", b""))[:1]) == b"["
    history = fields["input"] if is_list else Raw(msgspec.json.encode(raw_items(fields)))
    return Source(history, voice_of, translate, ("responses", instructions, capabilities, may_think))


def _is_taken(reasoning: Item, capabilities: Capabilities, may_think: bool) -> bool:
    """Claude takes back only its own thinking, and others any that is plain text. A call's signature always goes."""
    if not may_think:
        return bool(unsealed([reasoning.seal], capabilities).call_extras)
    if is_claude(capabilities):
        return is_readable(reasoning.seal, capabilities)
    return not reasoning.is_providers_reasoning


def _is_anothers_turn(items: list[Raw]) -> bool:
    """Claude refuses to think in a round of tool calls that another model opened. Its own calls' ids say `toolu`."""
    turn = takewhile(lambda item: item.role != "user", map(read_item, reversed(items)))
    calls = [item for item in turn if item.type in CALLS]
    return bool(calls) and not str(calls[-1].call_id).startswith("toolu")


def _messages(items: list[Item], capabilities: Capabilities) -> list[Json]:
    messages: list[Json] = []
    for role, group in groupby(items, _role):
        run = list(group)
        if role == "assistant":
            messages += _assistant_turn(run, capabilities)
        elif role == "tool":
            messages += _tool_results(run)
        elif role == "system" and not messages and not any(map(_media, run)):
            messages.append({"role": role, "content": "\n\n".join(item.text for item in run)})
        else:
            messages += [{"role": role, "content": _content(item)} for item in run]
    return messages


def _role(item: Item) -> str:
    return "tool" if item.type in OUTPUTS else "system" if item.role == "developer" else item.role or "assistant"


def _media(item: Item) -> list[Json]:
    return [media for part in item.parts if (media := part.media)]


def _content(item: Item) -> str | list[Json]:
    if not _media(item):
        return item.text
    return [part.media or {"type": "text", "text": part.words} for part in item.parts if part.media or part.words]


def _assistant_turn(run: list[Item], capabilities: Capabilities) -> list[Json]:
    """Text that thinking or a call interrupted is put together as it was written: a signature covers it."""
    texts, thoughts, seals, calls, previous = [], [], [], [], None
    for item in run:
        if item.type == "message":
            texts += ["\n\n" if previous == "message" else "", item.text]
        elif item.type == "reasoning":
            thoughts.append(item.text)
            seals.append(item.seal)
        else:
            calls.append(_tool_call(item))
        previous = item.type
    message: Json = {"role": "assistant", "content": "".join(texts)}
    if any(thoughts):
        message["reasoning_content"] = "".join(thoughts)
    if calls:
        message["tool_calls"] = calls
    return [restored(message, unsealed(seals, capabilities)) if any(seals) else message]


def _tool_call(item: Item) -> Json:
    arguments = custom_arguments(item.input or "") if item.type == "custom_tool_call" else item.arguments or "{}"
    function = {"name": function_name(item.namespace, item.name or ""), "arguments": arguments}
    return {"id": item.call_id, "type": "function", "function": function}


def _tool_results(run: list[Item]) -> list[Json]:
    """Chat's tool messages hold only text, and nothing may stand between them: their images follow as the user's."""
    results: list[Json] = []
    attached: list[Json] = []
    for item in run:
        if media := _media(item):
            attached += [{"type": "text", "text": f"From the result of {item.call_id}:"}, *media]
        text = item.text or ("The result is attached." if media else "")
        results.append({"role": "tool", "tool_call_id": item.call_id, "content": text})
    return [*results, {"role": "user", "content": attached}] if attached else results


def _response_format(given: Json) -> Json | None:
    if given.get("type") == "json_schema":
        return {"type": "json_schema", "json_schema": {name: given[name] for name in given if name != "type"}}
    return None if given.get("type") in (None, "text") else given
