"""Whether one prompt is an earlier turn of another's conversation, though the client has changed part of it."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Hashable
from dataclasses import dataclass

from cache.difference import overlap
from cache.index import Site
from cache.prompt import Prompt, Segment

TELLING_SEGMENTS = 4
"""Strangers seldom have this many messages in common."""


@dataclass(slots=True, eq=False)
class Turn:
    """One request's prompt, and in time what became of it."""

    prompt: Prompt
    chain: list[int]
    """A hash of each prefix of the segments, from the empty one, which stands for the owner."""
    settings: int
    conversation: str
    session: str | None = None
    number: int = 1
    departed_at: int | None = None
    """Where it departed from the turn before, if it did."""
    is_continued: bool = False
    tools: list[bytes] | None = None
    site: Site | None = None
    tokens: int | None = None
    """As that site counted them."""
    answer_start: bytes = b""
    answer_tokens: int = 0
    clues: tuple[Hashable, ...] = ()


def shared_segments(one: Turn, other: Turn) -> int:
    most = min(len(one.chain), len(other.chain))
    return bisect_left(range(most), True, key=lambda at: one.chain[at] != other.chain[at]) - 1


def likeness(other: Turn, turn: Turn) -> tuple[int, int]:
    """The leading segments that two prompts share, and the bytes that they share of the next."""
    at = shared_segments(other, turn)
    pair = [each.prompt.segments[at] for each in (other, turn) if at < len(each.prompt.segments)]
    return at, sum(overlap(*pair)) if len(pair) == 2 else 0


def kinship(other: Turn, turn: Turn, present: set[int]) -> tuple[bool, int] | None:
    """None for a stranger, and more for a likelier turn before. `present` has the digests of this turn's segments."""
    old, new = other.prompt, turn.prompt
    said = old.segments[old.preamble :]
    if not said or new.preamble == len(new.segments):
        return None
    kept = [each for each in said if each.digest in present]
    alike_bytes = 0 if said[0].digest in present else sum(overlap(said[0], new.segments[new.preamble]))
    if not _is_kin(other, turn, kept, alike_bytes):
        return None
    # Another run of the same task can have more in common, but it will have messages of its own too.
    is_whole = old.is_conversation and all(each.digest in present for each in said[1:])
    return is_whole, alike_bytes + sum([each.size for each in kept])


def _is_kin(other: Turn, turn: Turn, kept: list[Segment], alike_bytes: int) -> bool:
    old, new = other.prompt, turn.prompt
    said, first = old.segments[old.preamble :], new.segments[new.preamble]
    is_one_session = turn.session is not None and other.session == turn.session
    if not new.is_conversation:  # a batch of different questions can share one conversation key
        return is_one_session and len(kept) == len(said)
    shared, answer = shared_segments(other, turn), new.segments[new.opening].text
    if not kept:
        is_answered = bool(other.answer_start) and answer.lstrip().startswith(other.answer_start)
        is_vouched_for = shared >= new.preamble > 0 and (is_one_session or (is_answered and not other.is_continued))
        return len(said) == 1 and (is_vouched_for or 2 * alike_bytes >= len(said[0].text))
    if is_one_session or shared >= old.opening > old.preamble or len(kept) >= min(len(said) / 2, TELLING_SEGMENTS):
        return True
    # Trimmed to its last few messages, or to one and the answer that it got.
    return first in kept and (len(kept) > 1 or (bool(other.answer_start) and other.answer_start in answer))
