"""What in a request's body can make it cost more than its text, for a budget to set aside.

The body is searched as bytes, so that one set of patterns serves every dialect. Inside a string their quotes would be
escaped, so text that only mentions a field does not match.
"""

from __future__ import annotations

import re
from collections import Counter

import msgspec
from msgspec import Raw

from gateway.dialects.body import Fields, edited, items
from routing.allowance import Exposure

_TYPES = re.compile(
    rb'"type"\s*:\s*"(?:(?P<image>image|image_url|input_image|computer_screenshot)"'
    rb'|(?P<file>file|input_file|document|input_audio|video_url|container_upload)"'
    rb'|(?P<stored>item_reference)"'
    rb"|(?P<hosted_tool>web_search|web_fetch|file_search|code_execution|code_interpreter|advisor_|mcp))"
)
_STORED_PROMPTS = ("previous_response_id", "conversation")
_MOST_USES = re.compile(rb'"max_uses"\s*:\s*(\d{1,3})')
_ANTHROPICS_TOOL = re.compile(rb'"type"\s*:\s*"(?:web_search|web_fetch|advisor)_20\d{6}"')
_LIFETIME = re.compile(rb'"ttl"\s*:\s*"(1h|12h)"')
_WHOLE_NUMBER = re.compile(rb'"?(\d{1,9})')
_MODEL = re.compile(rb'"model"\s*:\s*"([\w.-]{1,128})"')
_NAME = re.compile(rb'"(\w{1,32})"')
_PROMPT_FIELDS = ("messages", "input", "prompt", "system", "instructions", "tools", "functions", "query", "documents")
SUMMARY_TOKENS = 16_384
MAX_OTHER_MODELS = 8
USUAL_TOOL_USES = 10
"""Where the request sets no limit on a hosted tool."""


def exposure_of(fields: Fields) -> Exposure:
    given = {name: value for name, raw in fields.items() if (value := bytes(raw)) != b"null"}
    body = b",".join(given.values())
    kinds = Counter(match.lastgroup for match in _TYPES.finditer(body))
    names_stored_prompt = any(name in given for name in _STORED_PROMPTS) or given.get("prompt", b"")[:1] == b"{"
    lifetimes = set(_LIFETIME.findall(body))
    may_compact = b'"compact' in given.get("context_management", b"")
    other_models = _MODEL.findall(given.get("tools", b"") + given.get("fallbacks", b""))

    def named(field: str) -> list[str]:
        return [name.decode() for name in _NAME.findall(given.get(field, b"")[:40])]

    return Exposure(
        images=kinds["image"],
        has_files=bool(kinds["file"]),
        has_stored_prompt=names_stored_prompt or bool(kinds["stored"]),
        tool_uses=_tool_uses(given),
        rereads_prompt=bool(_ANTHROPICS_TOOL.search(given.get("tools", b""))),
        cache_hours=12 if b"12h" in lifetimes else 1 if lifetimes else 0,
        service_tier=next(iter(named("service_tier")), None),
        modes=(*named("speed"), *named("inference_geo")),
        extra_output_tokens=len(given.get("prediction", b"")) + SUMMARY_TOKENS * may_compact,
        other_models=tuple(dict.fromkeys(name.decode() for name in other_models))[:MAX_OTHER_MODELS],
    )


def bytes_beside_the_prompt(fields: Fields) -> int:
    """A provider may read any option to the model, as it does a schema or a suffix. A query goes with each document."""
    size = sum(len(raw) for name, raw in fields.items() if name not in _PROMPT_FIELDS)
    if "query" in fields and bytes(fields.get("documents", b""))[:1] == b"[":
        size += len(fields["query"]) * len(msgspec.json.decode(fields["documents"], type=list[Raw]))
    return size


def drafts_per_choice(fields: Fields) -> int:
    """With `best_of`, more answers are written and billed than are returned."""
    best_of = _WHOLE_NUMBER.match(bytes(fields.get("best_of", b"")))
    return max(int(best_of[1]), 1) if best_of else 1


def _tool_uses(given: dict[str, bytes]) -> int:
    tools = given.get("tools", b"")
    hosted = sum(match.lastgroup == "hosted_tool" for match in _TYPES.finditer(tools))
    hosted += "web_search_options" in given or "mcp_servers" in given
    if hosted and (limit := given.get("max_tool_calls", b"")).isdigit():
        return int(limit[:6])
    limits = [int(limit) for limit in _MOST_USES.findall(tools)] if hosted else []
    return sum(limits) + USUAL_TOOL_USES * max(hosted - len(limits), 0)


def limited_tools(fields: Fields) -> list[Raw]:
    """Anthropic's tools, each of its own held to the uses that were set aside for it."""
    tools = [bytes(tool) for tool in items(fields, "tools")]
    is_unlimited = [_ANTHROPICS_TOOL.search(tool) and not _MOST_USES.search(tool) for tool in tools]
    return [
        Raw(edited(tool, max_uses=USUAL_TOOL_USES) if needs_limit else tool)
        for tool, needs_limit in zip(tools, is_unlimited, strict=True)
    ]
