"""Turning messages into the segments of a prompt, without reading any message twice."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

import msgspec
from msgspec import Raw
from xxhash import xxh3_64_intdigest as digest

from cache.config import DEFAULT_MEMORY_BYTES
from cache.prompt import BYTES_PER_TOKEN, SEGMENT_BYTES, Role, Segment
from gateway.dialects.body import (
    MAX_BODY_BYTES,
    MAX_DEPTH,
    MAX_TOOLS,
    UNREADABLE,
    Fields,
    check_depth,
    items,
    refusal_of,
)
from gateway.dialects.bookmarks import LEAST_BYTES, UNSETTLED_ITEMS, Bookmark, Bookmarks, glance_at, start_of
from gateway.dialects.translations import Translations
from gateway.failures import Failure

MEDIA_TOKENS = 1000
"""What an image or a file is taken to cost. Its bytes say little about that."""
ROLE_TOKENS = 4
ENTRY_BYTES = 400


def segment(role: Role, texts: Iterable[str | bytes], media: Iterable[Any] = (), calls: Iterable[Any] = ()) -> Segment:
    """Calls come without their ids: few templates show those, and some clients make up new ones each turn."""
    called = list(map(msgspec.json.encode, calls)) if calls else []
    text = b"\n".join([part.encode() if isinstance(part, str) else part for part in texts] + called)
    if role == "tools" and text.count(b"\n") >= MAX_TOOLS:
        raise Failure("invalid_request", f"There are more than {MAX_TOOLS:,} tools.")
    attached = list(map(msgspec.json.encode, media)) if media else []
    size = len(text) + (len(attached) * MEDIA_TOKENS + ROLE_TOKENS) * BYTES_PER_TOKEN
    whole = digest(b"\0".join([role.encode(), text, *attached]))
    return Segment(role, whole, size, text, bool(attached), 0, b"\n".join(called))


class _Read(Bookmark, frozen=True, eq=False):
    digest: int
    segments: list[Segment]

    def is_in(self, document: bytes) -> bool:
        return digest(memoryview(document)[: self.length], hash(self.key)) == self.digest


class SegmentMemo:
    """Segments by the hash of their raw bytes. An agent resends its whole history, so nearly all are found here.

    It keeps two generations: the older is dropped when the newer is full, and what is still in use has moved over.
    """

    def __init__(self, max_bytes: int = DEFAULT_MEMORY_BYTES) -> None:
        self.translations = Translations(max_bytes)
        self._bookmarks = Bookmarks[_Read](max_bytes)
        self._new: dict[int, Segment] = {}
        self._old: dict[int, Segment] = {}
        self._new_bytes, self._generation_bytes = 0, max_bytes // 8

    def history(self, fields: Fields, name: str, normalise: Callable[[Raw], Segment]) -> list[Segment]:
        """One segment for each item of a list, which is read on from where an earlier request left off."""
        history, seed = bytes(fields.get(name, b"")), id(normalise)
        mark = self._bookmarks.take(history, seed)
        known = mark.segments if mark else []
        raws = items({name: Raw(b"[" + history[mark.length :])} if mark else fields, name, len(known))
        segments = known + self.segments(raws, normalise, name, len(known))
        unsettled = raws[-UNSETTLED_ITEMS:]
        may_bookmark = len(history) > LEAST_BYTES and len(segments) > len(unsettled)
        if may_bookmark and (length := start_of(unsettled, history)) >= LEAST_BYTES:
            self._leave_bookmark(history, length, seed, segments[: -len(unsettled)])
        return segments

    def _leave_bookmark(self, history: bytes, length: int, seed: int, segments: list[Segment]) -> None:
        weight, read = length + SEGMENT_BYTES * len(segments), digest(memoryview(history)[:length], hash(seed))
        self._bookmarks.leave(_Read(seed, length, glance_at(history, length), weight, read, segments))

    def segments(
        self, raws: list[Raw], normalise: Callable[[Raw], Segment], name: str, first: int = 0
    ) -> list[Segment]:
        seed = id(normalise)  # the same bytes may mean something else in another dialect
        keys = [digest(raw, seed) for raw in raws]
        found: list[Any] = list(map(self._new.get, keys))
        text_bytes = 0
        try:
            for index in [index for index, known in enumerate(found) if known is None]:
                known = self._old.get(keys[index]) or _read(raws[index], normalise)
                found[index] = self._new[keys[index]] = known
                self._new_bytes += len(known.text) + ENTRY_BYTES
                if (text_bytes := text_bytes + len(known.text)) > 2 * MAX_BODY_BYTES:  # namespaces multiply text
                    raise Failure("too_large", f"`{name}` comes to over {MAX_BODY_BYTES >> 19} MiB, spelt out.")
        except UNREADABLE as error:
            raise refusal_of(error, f"`{name}[{first + index}]`") from None
        finally:  # or requests that are refused would fill it without end
            if self._new_bytes > self._generation_bytes:
                self._old, self._new, self._new_bytes = self._new, {}, 0
        return found


def _read(raw: Raw, normalise: Callable[[Raw], Segment]) -> Segment:
    document = bytes(raw)
    if len(document) > MAX_DEPTH:
        check_depth(document, MAX_DEPTH - 2)
    found = normalise(raw)
    if document.find(b'"cache_control"') > 0:  # inside a string, its quotes would be escaped
        return msgspec.structs.replace(found, mark_seconds=3600 if b'"1h"' in document else 300)
    return found
