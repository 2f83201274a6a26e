"""Where one prompt first departs from an earlier one, and in what way."""

from __future__ import annotations

import re
from bisect import bisect_left
from collections.abc import Callable
from typing import Literal

from msgspec import Struct

from cache.prompt import Prompt, Segment
from cache.volatile import MAX_LINES, WORD_BYTES, changed_by_itself

Change = Literal["volatile_text", "key_order", "tool_order", "tools_changed", "system_changed", "history_edited"]

CONTEXT_BYTES = 40
MAX_STUDIED_BYTES = 64 * 1024
"""A longer stretch of difference is taken for an edit, unread."""
MAX_STUDIED_TOOLS_BYTES = 2**20
_JSON_PIECE = re.compile(rb'[^{}\[\],\\\s"]+')


class Difference(Struct, frozen=True):
    at: int
    """The first segment that differs."""
    change: Change
    shared_bytes: int
    """At the start of that segment."""
    resent_bytes: int
    """What comes after the difference, though the earlier prompt had it too."""
    before: bytes
    after: bytes


def compare(old: Prompt, new: Prompt, at: int, has_recurred: bool) -> Difference:
    """`has_recurred`: the earlier prompt departed from its own predecessor at the same place."""
    was, now = old.segments[at], new.segments[at]
    head, tail = overlap(was, now)
    before, after = (_middle(each.text, head, tail) for each in (was, now))
    change = _kind(was, now, before, after, has_recurred) or (
        "system_changed" if at < max(old.preamble, new.preamble) else "history_edited"
    )
    if change in ("volatile_text", "key_order", "tool_order"):
        tail = now.size - head
    elif was.role == now.role == "tools":
        tail = max(sum(map(len, set(was.text.split(b"\n")) & set(now.text.split(b"\n")))) - head, tail)
    earlier = {each.digest for each in old.segments[at:]}
    resent = sum([each.size for each in new.segments[at + 1 :] if each.digest in earlier])
    resent += now.size if now.digest in earlier else tail
    return Difference(at, change, head, resent, before[: 4 * CONTEXT_BYTES], after[: 4 * CONTEXT_BYTES])


def overlap(one: Segment, other: Segment) -> tuple[int, int]:
    """The bytes that two segments share at the start, and at the end."""
    if one.role != other.role:
        return 0, 0
    first, second = one.text, other.text
    head = _longest(min(len(first), len(second)), lambda size: first[:size] == second[:size])
    return head, _longest(min(len(first), len(second)) - head, lambda size: first[-size:] == second[-size:])


def _longest(most: int, is_shared: Callable[[int], bool]) -> int:
    return bisect_left(range(1, most + 1), True, key=lambda size: not is_shared(size))


def _middle(text: bytes, head: int, tail: int) -> bytes:
    """What differs, with whole words around it."""
    end = len(text) - tail
    lead, trail = text[max(head - CONTEXT_BYTES, 0) : head], text[end : end + CONTEXT_BYTES]
    lead = lead.lstrip(WORD_BYTES) or lead if head > CONTEXT_BYTES else lead
    return lead + text[head:end] + (trail.rstrip(WORD_BYTES) or trail if tail > CONTEXT_BYTES else trail)


def _kind(was: Segment, now: Segment, before: bytes, after: bytes, has_recurred: bool) -> Change | None:
    is_tools = "tools" in (was.role, now.role)
    if was.role == now.role and was.text != now.text:
        # History that a client has parsed and written again may be spaced differently as well.
        may_be_reordered = len(was.text) == len(now.text) or was.role in ("assistant", "tool")
        if may_be_reordered and (reordering := _reordering(was, now, before, after)):
            return reordering
        if _is_volatile(before, after, has_recurred):
            return "volatile_text"
    return "tools_changed" if is_tools else None


def _reordering(was: Segment, now: Segment, before: bytes, after: bytes) -> Change | None:
    if was.role == "tools" and len(now.text) <= MAX_STUDIED_TOOLS_BYTES:
        old_tools, new_tools = ([_pieces(line) for line in each.text.split(b"\n")] for each in (was, now))
        return (
            "key_order" if old_tools == new_tools else "tool_order" if sorted(old_tools) == sorted(new_tools) else None
        )
    is_json = b'":' in after and len(after) <= MAX_STUDIED_BYTES
    return "key_order" if is_json and _pieces(before) == _pieces(after) else None


def _pieces(text: bytes) -> list[bytes]:
    return sorted(_JSON_PIECE.findall(text.replace(b":", b" ")))


def _is_volatile(before: bytes, after: bytes, has_recurred: bool) -> bool:
    old_lines, new_lines = before.split(b"\n", MAX_LINES), after.split(b"\n", MAX_LINES)
    if len(old_lines) == len(new_lines):  # a clock at the top and an id at the bottom have much between them
        changed = [pair for pair in zip(old_lines, new_lines, strict=True) if pair[0] != pair[1]]
        before, after = (b"\n".join(lines) for lines in zip(*changed, strict=True))
    return len(before) + len(after) <= MAX_STUDIED_BYTES and changed_by_itself(before, after, has_recurred)
