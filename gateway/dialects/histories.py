"""Reading a history on from where its conversation's last turn left off. What was read then is passed over."""

from __future__ import annotations

import secrets
from collections.abc import Callable
from contextlib import suppress

from msgspec import Raw, Struct

from cache.prompt import SEGMENT_BYTES, Prompt, Segment
from gateway.dialects.body import Fields, check_spelt_out, check_width, items, split
from gateway.dialects.bookmarks import LEAST_BYTES, Bookmark, Bookmarks, bytes_from
from gateway.failures import Failure

Normalise = Callable[[Raw], Segment]
"""Reads one item of a history, in one dialect."""

UNSETTLED_ITEMS = 3
"""Agents rewrite their last few messages, to move a cache breakpoint along."""
_STAND_IN = b'["%b",' % secrets.token_hex(8).encode()
"""Opens a history in place of the items that were read before. No client can know it."""


class _Progress(Struct, frozen=True):
    """What an earlier turn's request came to."""

    prompt: Prompt
    preamble: list[Segment]
    """Its first segments, which are not of the history."""
    items: int
    """How many of the history's lie before the bookmark."""


class SplitBody(Struct, frozen=True):
    fields: Fields
    name: str
    """Of the field that holds the history."""
    normalise: Normalise
    size_bytes: int
    known: _Progress | None = None
    """Of the earlier turn whose history this one begins with, if there is one."""
    unread: bytes = b""
    """A JSON array of the items that follow the known ones."""


class Histories:
    def __init__(self, max_bytes: int, segments_of: Callable[[list[Raw], Normalise, str, int], list[Segment]]) -> None:
        self._bookmarks = Bookmarks[_Progress](max_bytes)
        self._segments_of = segments_of

    def split(self, body: bytes, name: str, normalise: Normalise) -> SplitBody:
        start = _likely_start(body, name) if len(body) > LEAST_BYTES else -1
        if start >= 0 and (mark := self._bookmarks.take(memoryview(body)[start:], normalise)):
            check_width(body)
            with suppress(Failure):  # the whole body will tell where the fault is
                if found := _split_around(body, name, start, start + len(mark.original)):
                    fields, unread = found
                    return SplitBody(fields, name, normalise, len(body), mark.value, unread)
        return SplitBody(split(body, name), name, normalise, len(body))

    def prompt(self, body: SplitBody, preamble: list[Segment]) -> Prompt:
        """The preamble, then one segment for each item of the history."""
        known, name = body.known, body.name
        skipped = known.items if known else 0
        raws = items({name: Raw(body.unread)} if known else body.fields, name, skipped)
        added = self._segments_of(raws, body.normalise, name, skipped)
        if not known:
            prompt = Prompt.of(preamble + added)
        elif known.preamble == preamble:
            prompt = known.prompt.continued(len(preamble) + skipped, added)
        else:
            prompt = Prompt.of([*preamble, *known.prompt.segments[len(known.preamble) :][:skipped], *added])
        check_spelt_out(name, prompt.size)
        if len(body.fields[name]) > LEAST_BYTES:
            unsettled = raws[-UNSETTLED_ITEMS:]
            self._leave_bookmark(body, unsettled, _Progress(prompt, preamble, skipped + len(raws) - len(unsettled)))
        return prompt

    def _leave_bookmark(self, body: SplitBody, unsettled: list[Raw], progress: _Progress) -> None:
        history = memoryview(body.fields[body.name])
        length = len(history) - bytes_from(unsettled, body.unread or bytes(history))
        if progress.items and length >= LEAST_BYTES:
            prompt_bytes = progress.prompt.size + SEGMENT_BYTES * len(progress.prompt.segments)
            weight = body.size_bytes + prompt_bytes  # a view keeps the whole body
            self._bookmarks.leave(Bookmark(body.normalise, Raw(history[:length]), progress, weight))


def _likely_start(body: bytes, name: str) -> int:
    """Of the history, or -1. It may be that of another array with the same name."""
    for opening in (b'"%b":[' % name.encode(), b'"%b": [' % name.encode()):
        if (found := body.find(opening)) >= 0:
            return found + len(opening) - 1
    return -1


def _split_around(body: bytes, name: str, start: int, end: int) -> tuple[Fields, bytes] | None:
    """The fields, and the items after `end`. None if the stand-in shows that the history does not begin at `start`."""
    view = memoryview(body)
    fields = split(b"".join([view[:start], _STAND_IN, view[end:]]), name)
    shortened = bytes(fields.get(name, b""))
    if not shortened.startswith(_STAND_IN):
        return None
    rest = shortened[len(_STAND_IN) :]
    return fields | {name: Raw(view[start : end + len(rest)])}, b"[" + rest
