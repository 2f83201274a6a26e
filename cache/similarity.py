"""Whether one prompt is an earlier turn of another's conversation, though the client has changed part of it.

Clients put a clock in the instructions, trim old messages and rewrite tool results, so prefixes alone lose the thread.
What counts here is how many of the earlier prompt's messages are still in the new one, wherever they stand:

    earlier   S  U1 A1 U2 A2 U3
    new       S' U2 A2 U3 A3 U4    three of its five messages are kept: the same conversation, trimmed
    stranger  S  U1 A7 U8 A8 U9    one of five is kept: another conversation, unless U1 is long enough to state a task

`history.py` finds the few earlier turns that are worth comparing.
"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Hashable
from dataclasses import dataclass

from cache.difference import overlap
from cache.index import CacheId
from cache.prompt import Prompt, Segment

CONVINCING_SEGMENTS = 4
"""Unrelated conversations seldom have this many messages in common."""
TELLING_OPENING_BYTES = 64
"""An opening this long states a task. A shorter one is a greeting, which unrelated conversations share."""


@dataclass(slots=True, eq=False)
class Turn:
    """One request's prompt, and in time what became of it."""

    prompt: Prompt
    chain: list[int]
    """A hash of each prefix of the segments, starting with the empty one, whose hash is the API key's."""
    settings_digest: int
    conversation: str
    session: str | None = None
    number: int = 1
    departed_at: int | None = None
    """Where it departed from the turn before, if it did."""
    is_continued: bool = False
    tools: list[bytes] | None = None
    """As they went out, after any repair."""
    cache_id: CacheId | None = None
    """Where it was served."""
    tokens: int | None = None
    """As that cache's backend counted them."""
    answer_start: bytes = b""
    answer_tokens: int = 0
    lookup_keys: tuple[Hashable, ...] = ()


def shared_segments(one: Turn, other: Turn) -> int:
    most = min(len(one.chain), len(other.chain))
    return bisect_left(range(most), True, key=lambda at: one.chain[at] != other.chain[at]) - 1


def common_prefix(earlier: Turn, turn: Turn) -> tuple[int, int]:
    """The leading segments that two prompts share, and the bytes that they share of the next."""
    at = shared_segments(earlier, turn)
    pair = [each.prompt.segments[at] for each in (earlier, turn) if at < len(each.prompt.segments)]
    return at, sum(overlap(*pair)) if len(pair) == 2 else 0


def similarity(earlier: Turn, turn: Turn, present: set[int]) -> tuple[bool, int] | None:
    """None for another conversation. Else a sort key: whether all its later messages are kept, and the bytes kept.

    `present` has the digests of `turn`'s segments.
    """
    old, new = earlier.prompt, turn.prompt
    messages = old.segments[old.preamble :]
    if not messages or new.preamble == len(new.segments):
        return None
    kept = [each for each in messages if each.digest in present]
    alike_bytes = 0 if messages[0].digest in present else sum(overlap(messages[0], new.segments[new.preamble]))
    if not _is_same_conversation(earlier, turn, kept, alike_bytes):
        return None
    # Another run of the same task can have more in common, but it will have messages of its own too.
    is_whole = old.is_conversation and all(each.digest in present for each in messages[1:])
    return is_whole, alike_bytes + sum([each.size for each in kept])


def _is_same_conversation(earlier: Turn, turn: Turn, kept: list[Segment], alike_bytes: int) -> bool:
    old, new = earlier.prompt, turn.prompt
    messages, first = old.segments[old.preamble :], new.segments[new.preamble]
    is_one_session = turn.session is not None and earlier.session == turn.session
    if not new.is_conversation:  # a batch of different questions can share one conversation key
        return is_one_session and len(kept) == len(messages)
    shared, answer = shared_segments(earlier, turn), new.segments[new.opening].text
    if not kept:  # only a first turn whose one message has been rewritten can still be found
        is_answered = bool(earlier.answer_start) and answer.lstrip().startswith(earlier.answer_start)
        follows_on = is_one_session or (is_answered and not earlier.is_continued)
        is_half_alike = 2 * alike_bytes >= len(messages[0].text)
        return len(messages) == 1 and ((shared >= new.preamble > 0 and follows_on) or is_half_alike)
    keeps_many = len(kept) >= min(len(messages) / 2, CONVINCING_SEGMENTS)
    opening_bytes = old.ends[old.opening] - old.ends[old.preamble]
    has_same_task = shared >= old.opening and opening_bytes >= TELLING_OPENING_BYTES
    has_its_answer = bool(earlier.answer_start) and earlier.answer_start in answer
    is_trimmed_to_its_end = first in kept and (len(kept) > 1 or has_its_answer)
    return is_one_session or keeps_many or has_same_task or is_trimmed_to_its_end
