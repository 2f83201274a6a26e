"""A field that a server says it does not know: finding its name in the refusal, and doing without it."""

from __future__ import annotations

import re

from gateway.dialects.body import Json
from gateway.dialects.privacy import is_private
from gateway.dialects.quirks import options, tools
from gateway.dialects.quirks.draft import Draft, objects

MOST_FIELDS = 16
_PATH = r"([A-Za-z_][\w.\[\]-]{0,120})"
_QUOTED = rf"""['"`]{_PATH}['"`]"""
_PLACE = r"""loc['"]: ?[\[(]([^\])]{1,200})[\])]"""
_WORDINGS = tuple(
    re.compile(wording, re.IGNORECASE)
    for wording in (
        # OpenAI, serde, Go, and Python's own
        rf"""(?:unsupported|unknown|unrecognized|unexpected|extra) (?:keyword |request )?"""
        rf"""(?:parameter|field|argument|key|property)(?:s|\(s\))?(?: in object)?(?:: \[?['"`]?| ['"`]){_PATH}""",
        r"Unrecognized request arguments? supplied: ([\w, ]{1,400})",  # OpenAI, Azure
        rf"Unsupported value: {_QUOTED}.{{0,80}}Only the default",  # OpenAI
        rf"{_PLACE}\W+msg\W+Extra (?:inputs|fields)",  # pydantic, as at Mistral
        rf"""(?:extra_forbidden|Extra inputs are not permitted)['"], ?['"]{_PLACE}""",
        rf"(?<![\w.]){_PATH}: Extra inputs are not permitted",  # Anthropic
        rf"Extra inputs are not permitted, field: {_QUOTED}",  # Fireworks
        rf"Unknown name {_QUOTED}: Cannot find field",  # Gemini
        rf"""(?:{_QUOTED} ?: )?property {_QUOTED} is unsupported""",  # Groq, Cerebras
        rf"{_QUOTED} (?:is (?:not supported|unsupported|deprecated for)|was unexpected)",  # Groq, Anthropic
        rf"(?:Argument not supported(?: on this model)?:|does not support parameters?:?) \W{{0,2}}{_PATH}",  # xAI
    )
)
_LISTS = ("messages", "input", "system", "tools")
_ESSENTIAL = frozenset({
    *_LISTS, "model", "prompt", "suffix", "stream", "instructions", "functions", "function_call", "response_format",
    "text", "format", "output_format", "output_config", "grammar", "json_schema", "structured_outputs", "modalities",
    "audio", "max_output_tokens", "max_tool_calls", "previous_response_id", "conversation", "role", "content", "type",
    "id", "call_id", "tool_calls", "tool_call_id", "function", "arguments", "parameters", "input_schema", "image_url",
    "cache_salt",
})  # fmt: skip
_IN_MESSAGES = ("cache_control", "reasoning_content", "reasoning_details", "thinking_blocks")
"""Where a refusal gives one of these names alone, it may mean a message's field."""
_REPLACEMENTS = {
    "max_tokens": options.limit_as_max_completion_tokens,
    "max_completion_tokens": options.limit_as_max_tokens,
    "tool_choice": tools.choose_by_offering,
}


def named_in(refusal: str) -> str | None:
    """Those that a request can do without, with commas between: `store,messages.name,reasoning.summary`."""
    found = [" ".join(match.groups("")) for wording in _WORDINGS for match in wording.finditer(refusal)]
    paths = [path for each in found for path in ([each] if re.search("['\"]", each) else each.split(","))]
    return ",".join(sorted(set(filter(None, map(_field, paths))))[:MOST_FIELDS]) or None


def _field(path: str) -> str | None:
    words = [word for word in re.findall(r"[A-Za-z_][\w-]*", path) if word != "body"]
    if not words or words[-1] in _ESSENTIAL or words[-1].startswith("guided_") or words[0] == "response_format":
        return None
    if words[0] in _LISTS:
        return f"{words[0]}.{words[-1]}"
    return ".".join(words) if len(words) <= 2 else None


def drop(draft: Draft, fields: str) -> None:
    for field in fields.split(","):
        name, _, inner = field.partition(".")
        if name not in draft.body:  # xAI spells the names in camel case
            name = re.sub("(?<=[a-z])([A-Z])", r"_\1", name).lower()
        if is_private(name, draft.body.get(name)) or (name == "n" and draft.get("n") != 1):
            continue
        if name in _LISTS:
            _drop_from_items(draft, name, inner)
        elif inner:
            draft.drop_inside(name, inner)
        elif name not in _REPLACEMENTS:
            draft.drop(name)
        elif draft.endpoint == "chat/completions":
            _REPLACEMENTS[name](draft)
        if name in _IN_MESSAGES:
            _drop_from_items(draft, "messages", name)
        if "cache_control" in (name, inner):
            _drop_from_items(draft, "tools", "cache_control")


def _drop_from_items(draft: Draft, list_name: str, name: str) -> None:
    def edit(item: Json) -> Json:
        holders = [item, *objects(item.get("content")), *objects(item.get("tool_calls"))]
        holders += objects([item.get("function")])
        if name == "name":  # a speaker's can go, but not a tool's
            holders = [item] * ("role" in item)
        dropped = [holder.pop(name, None) for holder in holders]
        draft.left_out += [f"{list_name}.{name}"] * any(dropped)
        return item

    draft.edit_items(list_name, b'"%b"' % re.escape(name.encode()), edit)
