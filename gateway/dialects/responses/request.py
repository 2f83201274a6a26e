"""Reading a Responses request: its prompt, and whether only OpenAI's own API could serve it."""

from __future__ import annotations

import re
from typing import Any

import msgspec
from msgspec import Raw, Struct

from cache.prompt import Prompt, Role, Segment
from gateway.dialects import body as bodies
from gateway.dialects.base import Dialect, ParsedRequest
from gateway.dialects.body import Fields, Json
from gateway.dialects.openai import Count
from gateway.dialects.responses.items import CALLS, OUTPUTS, TOOL_LISTS, Item, is_our_id, raw_items, read_item
from gateway.dialects.responses.tools import ResponsesToolChoice, Toolbox, function_name
from gateway.dialects.segments import SegmentMemo, segment
from gateway.failures import Failure

_ROLES: dict[str | None, Role] = {"system": "system", "developer": "system", "user": "user"}
_STATE = {
    "previous_response_id": "send the whole history in `input`",
    "conversation": "send the whole history in `input`",
    "prompt": "send its text as `instructions`",
}
_NOT_STORED = "was made by Stoker, which stores no answers: send the whole history in `input`, with `store: false`."
_EMPTY = Segment("system")
_OPENS_A_LIST_OF_ITEMS = re.compile(rb"\[\s*\{")


class _Options(Struct):
    model: str | None = None
    stream: bool | None = None
    background: bool | None = None
    max_output_tokens: Count | None = None
    prompt_cache_key: str | None = None
    tool_choice: str | ResponsesToolChoice | None = None
    previous_response_id: str | None = None
    conversation: Any = None
    prompt: Any = None


class ParsedResponsesRequest(ParsedRequest, frozen=True, kw_only=True):
    chat_obstacle: str | None = None
    """Why it cannot be translated to chat, if it cannot."""
    tool_lists: tuple[int, ...] = ()
    """The places in `input` of the items that list tools."""


class _Noted(Segment, frozen=True, kw_only=True):
    """A segment with what bears on translation, so that the memo spares a second reading for that too."""

    obstacle: str | None = None
    has_functions: bool = False


_OPTIONS = msgspec.json.Decoder(_Options)
_TOOLS = msgspec.json.Decoder(list[Json] | None)
_INSTRUCTIONS = msgspec.json.Decoder(str | None)


def parse_request(dialect: Dialect, body: bytes, memo: SegmentMemo) -> ParsedResponsesRequest:
    split = memo.histories.split(body, "input", _item_segment)
    fields = split.fields
    options = bodies.options(fields, _OPTIONS)
    if options.background:
        raise Failure("invalid_request", "Stoker cannot account for a `background` response: stream it instead.")
    if is_our_id(options.previous_response_id):
        raise Failure("invalid_request", f"That `previous_response_id` {_NOT_STORED}")
    preamble = _segment_of(fields, "tools", memo) + _segment_of(fields, "instructions", memo)
    if _OPENS_A_LIST_OF_ITEMS.match(fields.get("input", b"")):
        prompt = memo.histories.prompt(split, preamble)
    else:
        prompt = Prompt.of(preamble + memo.segments(raw_items(fields), _item_segment, "input"))
    noted = [each for each in prompt.segments if type(each) is _Noted]
    places: list[int] = []
    if sum(each.role == "tools" for each in noted) > sum(each.role == "tools" for each in preamble):
        places = [at for at, each in enumerate(prompt.segments[len(preamble) :]) if each.role == "tools"]
        prompt = _with_tools_first(prompt, preamble)
    return ParsedResponsesRequest(
        dialect,
        fields,
        prompt,
        options.model,
        stream=bool(options.stream),
        max_tokens=options.max_output_tokens,
        session=options.prompt_cache_key,
        translations=memo.translations,
        chat_obstacle=_obstacle(options, noted),
        tool_lists=tuple(places),
    )


def _obstacle(options: _Options, noted: list[_Noted]) -> str | None:
    for name, advice in _STATE.items():
        if getattr(options, name):
            return f"`{name}` needs the provider that stores it: {advice}"
    if isinstance(options.tool_choice, ResponsesToolChoice) and options.tool_choice.is_hosted:
        return "`tool_choice` demands a hosted tool, which needs an `openai/` backend"
    has_functions = any(each.has_functions for each in noted)
    return next((each.obstacle for each in noted if not (each.role == "tools" and has_functions)), None)


def _segment_of(fields: Fields, name: str, memo: SegmentMemo) -> list[Segment]:
    normalise = _tools_segment if name == "tools" else _instructions_segment
    return [each for each in memo.segments([fields[name]], normalise, name) if each.size] if name in fields else []


def _with_tools_first(prompt: Prompt, preamble: list[Segment]) -> Prompt:
    """All lists of tools become one segment. An item that was such a list keeps its place, empty."""
    first, *others = lists = [each for each in prompt.segments if each.role == "tools"]
    merged = segment("tools", [each.text for each in lists]) if others else first
    items = [_EMPTY if each.role == "tools" else each for each in prompt.segments[len(preamble) :]]
    return Prompt.of([merged, *(each for each in preamble if each.role != "tools"), *items])


def _instructions_segment(raw: Raw) -> Segment:
    text = _INSTRUCTIONS.decode(raw)
    return segment("system", [text]) if text else _EMPTY


def _tools_segment(raw: Raw) -> Segment:
    return _listed(_TOOLS.decode(raw))


def _listed(tools: list[Json] | None) -> Segment:
    if not tools:
        return _EMPTY
    toolbox = Toolbox(tools)
    listed = segment("tools", [*map(bytes, toolbox.functions.values()), *toolbox.hosted])
    names = ", ".join(name[:40] for name in toolbox.hosted[:8])
    obstacle = f"its only tools are hosted ones ({names}), which need an `openai/` backend" if names else None
    return _Noted(**msgspec.structs.asdict(listed), obstacle=obstacle, has_functions=bool(toolbox.functions))


def _item_segment(raw: Raw) -> Segment:
    item = read_item(raw)
    if item.type in TOOL_LISTS:
        return _listed(item.tools)
    if item.type == "item_reference" and is_our_id(item.id):
        raise Failure("invalid_request", f"The item that an `item_reference` names {_NOT_STORED}")
    found = _normalised(item, raw)
    return _Noted(**msgspec.structs.asdict(found), obstacle=obstacle) if (obstacle := item.obstacle) else found


def _normalised(item: Item, raw: Raw) -> Segment:
    if item.type in CALLS:
        name = function_name(item.namespace, item.name or "")
        return segment("assistant", [], calls=[{"name": name, "arguments": item.arguments or item.input}])
    if item.type in ("message", "reasoning", *OUTPUTS):
        role = "tool" if item.type in OUTPUTS else _ROLES.get(item.role, "assistant")
        return segment(role, [item.text], [part.media or part for part in item.parts if part.words is None])
    # A hosted tool's `result` can be a whole image, which says nothing of what it costs in a prompt.
    bare = bodies.edited(bytes(raw), status=None, result=None, id=item.id if item.type == "item_reference" else None)
    return segment("tool" if str(item.type).endswith("_output") else "assistant", [bare])
