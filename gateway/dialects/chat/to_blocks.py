"""A chat history as Anthropic's system prompt and turns. A longer history extends a shorter one, block for block."""

from __future__ import annotations

import base64
import re
from collections.abc import Iterator
from itertools import groupby, takewhile

import msgspec
from msgspec import Raw, Struct

from backends.cloud.litellm_requests import UnsendableRequest, pick
from gateway.dialects.body import Json
from gateway.dialects.translations import VOICES, Voice

_INSTRUCTORS = ("system", "developer")
_THINKING_FIELDS = {"thinking": ("type", "thinking", "signature"), "redacted_thinking": ("type", "data")}
_DATA_URL = re.compile(r"data:([\w.+/-]+)(?:;[\w-]+=[\w.-]+)*;base64,")
_SILENCE = {"type": "text", "text": "."}
"""Stands for a user's turn that is empty, which Anthropic refuses."""


class _Outline(Struct):
    role: str
    content: str | list[Json] | None = None
    tool_calls: list[Raw] | None = None


_OUTLINE = msgspec.json.Decoder(_Outline)


def system_and_turns(history: list[Json], takes_late_system: bool) -> tuple[list[Json], list[Json]]:
    """`history` has been mended for Claude."""
    leading = list(takewhile(_instructs, history))
    said = [(message, _blocks(message)) for message in history[len(leading) :]]
    said = [(message, blocks) for message, blocks in said if blocks or message["role"] == "user"]
    turns: list[Json] = []
    for is_assistants, run in groupby(said, lambda each: each[0]["role"] == "assistant"):
        if is_assistants:
            turns.append({"role": "assistant", "content": [block for _, blocks in run for block in blocks]})
        else:
            turns += _others_turns(list(run), takes_late_system)
    if not turns:
        raise UnsendableRequest("it needs a message beside the system prompt")
    if turns[-1]["role"] == "assistant" and (last := turns[-1]["content"][-1])["type"] == "text":
        last["text"] = last["text"].rstrip()  # a text to be continued may not end in white space
    return [block for message in leading for block in _blocks(message)], turns


def voice_of(raw: Raw) -> Voice:
    """An answer that may come to no blocks is no place to cut: the turns on both sides of it would have been one."""
    message = _OUTLINE.decode(raw)
    if message.role != "assistant":
        return VOICES.get(message.role, "user")
    return "assistant" if message.tool_calls or _content(message.content or "") else "other"


def _instructs(message: Json) -> bool:
    return message["role"] in _INSTRUCTORS


def _others_turns(run: list[tuple[Json, list[Json]]], takes_late_system: bool) -> list[Json]:
    """Results open the user's turn. A system message may only close it, and anywhere else becomes a note within it."""
    closing: list[Json] = []
    while takes_late_system and _instructs(run[-1][0]) and not all(_instructs(message) for message, _ in run):
        closing[:0] = run.pop()[1]
    results: list[Json] = []
    rest: list[Json] = []
    for message, blocks in run:
        if message["role"] == "tool":
            results += blocks
        elif _instructs(message):
            rest += [block | {"text": f"<system>\n{block['text']}\n</system>"} for block in blocks]
        else:
            rest += blocks
    users = {"role": "user", "content": results + rest or [_SILENCE]}
    return [users, {"role": "system", "content": closing}] if closing else [users]


def _blocks(message: Json) -> list[Json]:
    role, content = message["role"], message.get("content") or message.get("refusal") or ""
    if role == "assistant":
        blocks = [*_said_and_thought(content, message.get("thinking_blocks") or [])]
        blocks += map(_tool_use, message.get("tool_calls") or ())
    elif role == "tool":
        result = content if isinstance(content, str) else _content(content)
        blocks = [{"type": "tool_result", "tool_use_id": message["tool_call_id"], "content": result}]
    elif role == "user" or role in _INSTRUCTORS:
        blocks = _content(content)
    else:
        raise UnsendableRequest(f"it knows no role {role[:40]!r}")
    if (mark := message.get("cache_control")) and blocks and blocks[-1]["type"] not in _THINKING_FIELDS:
        blocks[-1].setdefault("cache_control", mark)
    return blocks


def _said_and_thought(content: str | list[Json], thoughts: list[Json]) -> Iterator[Json]:
    """Each thought goes back where it stood in the text."""
    if not isinstance(content, str):
        blocks = _content(content)
        yield from [] if any(block["type"] in _THINKING_FIELDS for block in blocks) else map(_thought, thoughts)
        yield from blocks
        return
    start = 0
    for thought in thoughts:
        end = max(start, thought.get("text_offset") or 0)
        yield from _content(content[start:end])
        yield _thought(thought)
        start = end
    yield from _content(content[start:])


def _thought(given: Json) -> Json:
    kind = "redacted_thinking" if given.get("data") else "thinking"
    return pick({"thinking": ""} | given | {"type": kind}, _THINKING_FIELDS[kind])


def _tool_use(call: Json) -> Json:
    function = call["function"]
    block = {"type": "tool_use", "id": call["id"], "name": function["name"], "input": Raw(function["arguments"])}
    return block | _mark(call)


def _content(content: str | list[Json]) -> list[Json]:
    """Without what Anthropic refuses: blank text, and thinking that it did not sign."""
    if isinstance(content, str):
        return [{"type": "text", "text": content}] if content and not content.isspace() else []
    blocks: list[Json] = []
    for part in content:
        kind = part["type"]
        if kind in ("text", "refusal"):
            blocks += [block | _mark(part) for block in _content(part[kind] or "")]
        elif kind in _THINKING_FIELDS:
            blocks += [_thought(part)] if part.get("signature") or part.get("data") else []
        elif kind in ("image_url", "file"):
            blocks.append(_attachment(kind, part[kind]) | _mark(part))
        else:
            raise UnsendableRequest(f"it takes no content of type {kind[:40]!r}")
    return blocks


def _attachment(kind: str, given: str | Json) -> Json:
    url = given if isinstance(given, str) else given.get("url") or given.get("file_data") or ""
    if kind == "image_url" and url.startswith("https://"):  # Anthropic fetches it
        is_pdf = url.partition("?")[0].lower().endswith(".pdf")
        return {"type": "document" if is_pdf else "image", "source": {"type": "url", "url": url}}
    if not (head := _DATA_URL.match(url)):
        raise UnsendableRequest(f"Stoker does not download what a request links to: send `{kind}` as base64 data")
    media_type, data = head[1].lower().replace("/jpg", "/jpeg"), url[head.end() :]
    if media_type.startswith("text/"):
        return {"type": "document", "source": {"type": "text", "media_type": "text/plain", "data": _text_in(data)}}
    source = {"type": "base64", "media_type": media_type, "data": data}
    return {"type": "image" if media_type.startswith("image/") else "document", "source": source}


def _text_in(data: str) -> str:
    try:
        return base64.b64decode(data).decode("utf-8-sig")
    except ValueError:
        raise UnsendableRequest("a text file must be UTF-8, in base64") from None


def _mark(holder: Json) -> Json:
    return {"cache_control": mark} if (mark := holder.get("cache_control")) else {}
