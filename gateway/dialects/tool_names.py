"""Tool names that every provider takes, in a request of any dialect, and the client's own back in the answer."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping

import msgspec
from xxhash import xxh3_64_hexdigest

from gateway.dialects.body import Fields, Json
from gateway.dialects.translations import Translations

MAX_NAME_CHARS = 64
_HASH_CHARS = 8
_UNFIT_CHARACTER = re.compile(r"[^\w-]", re.ASCII)
_UNFIT_NAME = re.compile(rb'"name"\s*:\s*"(?![\w-]{0,%d}")' % MAX_NAME_CHARS)
_ALIAS = re.compile(rb'"[\w-]{1,%d}_[0-9a-f]{%d}"' % (MAX_NAME_CHARS, _HASH_CHARS))
_HOLDERS = ("tools", "tool_choice", "allowed_tools", "messages", "input", "content", "tool_calls", "function", "custom")
"""The fields that lead to a tool's name. Schemas and arguments are the client's own, and are not entered."""
_NAMED_TYPES = ("function", "custom", "function_call", "custom_tool_call", "tool", "tool_use", "tool_reference")


def fitting_name(name: str) -> str:
    """It depends on nothing else, so it is the same each turn. The end is kept, since names start with their server."""
    safe = _UNFIT_CHARACTER.sub("_", name)
    if safe == name and len(name) <= MAX_NAME_CHARS:
        return name
    return f"{safe[_HASH_CHARS + 1 - MAX_NAME_CHARS :]}_{xxh3_64_hexdigest(name.encode())[:_HASH_CHARS]}"


def may_offer_unfit_names(fields: Fields, translations: Translations) -> bool:
    tools = fields.get("tools") or fields.get("functions")
    return bool(tools and translations.whole(tools, _has_unfit_name))


def _has_unfit_name(tools: bytes) -> bool:
    return _UNFIT_NAME.search(tools) is not None


def with_fitting_names(body: bytes) -> tuple[bytes, dict[bytes, bytes]]:
    """The body, and for each new name the client's, both as JSON."""
    request, originals = msgspec.json.decode(body), {}
    for holder, key in _names_in(request, ""):
        if (alias := fitting_name(holder[key])) != holder[key]:
            originals[msgspec.json.encode(alias)], holder[key] = msgspec.json.encode(holder[key]), alias
    return msgspec.json.encode(request) if originals else body, originals


def with_original_names(answer: bytes, originals: Mapping[bytes, bytes]) -> bytes:
    """A new name has a hash in it, so a JSON string that equals one can mean nothing else."""
    return _ALIAS.sub(lambda found: originals.get(found[0], found[0]), answer)


def _names_in(value: object, field: str) -> Iterator[tuple[Json, str]]:
    if isinstance(value, list):
        for each in value:
            yield from _names_in(each, field)
    elif isinstance(value, dict):
        kind = value.get("type")
        is_tool = field in ("function", "custom") or "input_schema" in value or value.get("role") == "tool"
        if is_tool or kind in _NAMED_TYPES:
            yield from ((value, key) for key in ("name", "tool_name") if isinstance(value.get(key), str))
        elif field == "content" and kind != "tool_result":
            return
        for holder in _HOLDERS if kind != "tool_use" else ():
            if holder in value:
                yield from _names_in(value[holder], holder)
