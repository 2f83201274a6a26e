"""A Messages request as a prompt. Each part is read once, and what routing needs of it is kept with its segment."""

from __future__ import annotations

from operator import attrgetter, itemgetter

import msgspec
from msgspec import Raw
from msgspec.structs import asdict

from cache.prompt import Prompt, Role, Segment
from gateway.dialects.body import Fields, Json
from gateway.dialects.messages.content import UNTRANSLATABLE, translated
from gateway.dialects.messages.history import needs_mending
from gateway.dialects.messages.request import MESSAGE, SYSTEM, THINKING, TOOLS, blocks, instructions, steady_system
from gateway.dialects.segments import SegmentMemo, segment

_ABSENT = Segment("system")
_ONLY_RESULTS = {"tool_result"}
_TYPE, _FUNCTION = attrgetter("type"), itemgetter("function")


class ToolsSegment(Segment, frozen=True, gc=False):
    hosted: tuple[str, ...] = ()
    has_functions: bool = False


class MessageSegment(Segment, frozen=True, gc=False):
    untranslatable: str | None = None
    needs_mending: bool = False
    """Anthropic would refuse it as it stands."""
    has_thinking: bool = False


def fields_and_prompt(body: bytes, memo: SegmentMemo) -> tuple[Fields, Prompt]:
    """The prompt has the tools if any, the system prompt if any, then one segment for each of `messages`."""
    split = memo.histories.split(body, "messages", _message_segment)
    fields = split.fields
    preamble = memo.segments([fields["tools"]], _tools_segment, "tools") if "tools" in fields else []
    preamble += memo.segments([Raw(steady_system(fields))], _system_segment, "system") if "system" in fields else []
    return fields, memo.histories.prompt(split, [each for each in preamble if each.size])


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
    texts, media, calls = [], [], list[Json]()
    for turn in translated(message):
        texts.append(turn.get("reasoning_content"))
        if isinstance(content := turn["content"], str):
            texts.append(content)
        else:
            texts += [part.get("text") for part in content]
            media += [part for part in content if "text" not in part]
        if "tool_calls" in turn:
            calls += map(_FUNCTION, turn["tool_calls"])
    kinds = set(map(_TYPE, blocks(message.content)))
    role: Role = "tool" if kinds == _ONLY_RESULTS else message.role
    untranslatable = next((part["what"] for part in media if part["type"] == UNTRANSLATABLE), None) if media else None
    return MessageSegment(
        **asdict(segment(role, filter(None, texts), media, calls)),
        untranslatable=untranslatable,
        needs_mending=needs_mending(message),
        has_thinking=not kinds.isdisjoint(THINKING),
    )
