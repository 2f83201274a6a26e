"""A Messages request as a prompt. Each part is read once, and what routing needs of it is kept with its segment."""

from __future__ import annotations

import msgspec
from msgspec import Raw
from msgspec.structs import asdict

from cache.prompt import Prompt, Role, Segment
from gateway.dialects.body import Fields
from gateway.dialects.messages.content import UNTRANSLATABLE, translated
from gateway.dialects.messages.history import needs_mending
from gateway.dialects.messages.request import MESSAGE, SYSTEM, THINKING, TOOLS, blocks, instructions
from gateway.dialects.segments import SegmentMemo, segment

_ABSENT = Segment("system")


class ToolsSegment(Segment, frozen=True, gc=False):
    hosted: tuple[str, ...] = ()
    has_functions: bool = False


class MessageSegment(Segment, frozen=True, gc=False):
    untranslatable: str | None = None
    needs_mending: bool = False
    """Anthropic would refuse it as it stands."""
    has_thinking: bool = False


def prompt_of(fields: Fields, memo: SegmentMemo) -> Prompt:
    """The tools if any, the system prompt if any, then one segment for each of `messages`."""
    preamble = [
        memo.segments([fields[name]], normalise, name)[0]
        for name, normalise in (("tools", _tools_segment), ("system", _system_segment))
        if name in fields
    ]
    messages = memo.history(fields, "messages", _message_segment)
    return Prompt.of([each for each in preamble if each.size] + messages)


def message_segments(prompt: Prompt) -> list[MessageSegment]:
    return [each for each in prompt.segments if isinstance(each, MessageSegment)]


def _tools_segment(raw: Raw) -> Segment:
    if not (tools := TOOLS.decode(raw)):
        return _ABSENT
    hosted = tuple(tool.name or str(tool.type) for tool in tools if tool.is_hosted)
    definitions = segment("tools", map(msgspec.json.encode, tools))
    return ToolsSegment(**asdict(definitions), hosted=hosted, has_functions=len(hosted) < len(tools))


def _system_segment(raw: Raw) -> Segment:
    text = instructions(SYSTEM.decode(raw))
    return segment("system", [text]) if text else _ABSENT


def _message_segment(raw: Raw) -> Segment:
    message = MESSAGE.decode(raw)
    turns = translated(message)
    texts: list[str | bytes] = []
    media = []
    for turn in turns:
        parts = [{"text": turn["content"]}] if isinstance(turn["content"], str) else turn["content"]
        texts += [turn.get("reasoning_content", ""), *(part.get("text", "") for part in parts)]
        media += [part for part in parts if "text" not in part]
    calls = [call["function"] for turn in turns for call in turn.get("tool_calls", ())]
    kinds = {block.type for block in blocks(message.content)}
    role: Role = "tool" if kinds == {"tool_result"} else message.role
    return MessageSegment(
        **asdict(segment(role, filter(None, texts), media, calls)),
        untranslatable=next((part["what"] for part in media if part["type"] == UNTRANSLATABLE), None),
        needs_mending=needs_mending(message),
        has_thinking=not kinds.isdisjoint(THINKING),
    )
