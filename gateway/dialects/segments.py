"""Turning messages into the segments of a prompt, without reading any message twice."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import msgspec
from msgspec import Raw
from xxhash import xxh3_64_intdigest as digest

from cache.config import DEFAULT_MEMORY_BYTES
from cache.prompt import BYTES_PER_TOKEN, Role, Segment
from gateway.dialects.body import MAX_DEPTH, MAX_TOOLS, UNREADABLE, check_depth, check_spelt_out, refusal_of
from gateway.dialects.histories import Histories, Normalise
from gateway.dialects.translations import Translations
from gateway.failures import Failure

MEDIA_TOKENS = 1000
"""What an image or a file is taken to cost. Its bytes say little about that."""
ROLE_TOKENS = 4
ENTRY_BYTES = 400
_ITEM_DEPTH = MAX_DEPTH - 2


def segment(role: Role, texts: Iterable[str | bytes], media: Iterable[Any] = (), calls: Iterable[Any] = ()) -> Segment:
    """Calls come without their ids: few templates show those, and some clients make up new ones each turn."""
    lines = [part.encode() if isinstance(part, str) else part for part in texts]
    if called := b"\n".join(map(msgspec.json.encode, calls)) if calls else b"":
        lines.append(called)
    text = b"\n".join(lines)
    if role == "tools" and text.count(b"\n") >= MAX_TOOLS:
        raise Failure("invalid_request", f"There are more than {MAX_TOOLS:,} tools.")
    attached = list(map(msgspec.json.encode, media)) if media else ()
    size = len(text) + (len(attached) * MEDIA_TOKENS + ROLE_TOKENS) * BYTES_PER_TOKEN
    return Segment(role, digest(b"\0".join((role.encode(), text, *attached))), size, text, bool(attached), 0, called)


class SegmentMemo:
    """Segments by the hash of their raw bytes. An agent resends its whole history, so nearly all are found here.

    It keeps two generations: the older is dropped when the newer is full, and what is still in use has moved over.
    """

    def __init__(self, max_bytes: int = DEFAULT_MEMORY_BYTES) -> None:
        self.translations = Translations(max_bytes)
        self.histories = Histories(max_bytes, self.segments)
        self._new: dict[int, Segment] = {}
        self._old: dict[int, Segment] = {}
        self._new_bytes, self._generation_bytes = 0, max_bytes // 8

    def segments(self, raws: list[Raw], normalise: Normalise, name: str, first: int = 0) -> list[Segment]:
        seed = id(normalise)  # the same bytes may mean something else in another dialect
        found: list[Segment] = []
        new_bytes = 0
        try:
            for raw in raws:
                if (known := self._new.get(key := digest(raw, seed))) is None:
                    known = self._new[key] = self._old.get(key) or _read(raw, normalise)
                    new_bytes += len(known.text) + ENTRY_BYTES
                    check_spelt_out(name, new_bytes)
                found.append(known)
        except UNREADABLE as error:
            raise refusal_of(error, f"`{name}[{first + len(found)}]`") from None
        finally:  # or requests that are refused would fill it without end
            self._new_bytes += new_bytes
            if self._new_bytes > self._generation_bytes:
                self._old, self._new, self._new_bytes = self._new, {}, 0
        return found


def _read(raw: Raw, normalise: Normalise) -> Segment:
    document = bytes(raw)
    if len(document) > 2 * _ITEM_DEPTH:
        check_depth(document, _ITEM_DEPTH)
    found = normalise(raw)
    if document.find(b'"cache_control"') > 0:  # inside a string, its quotes would be escaped
        return msgspec.structs.replace(found, mark_seconds=3600 if b'"1h"' in document else 300)
    return found
