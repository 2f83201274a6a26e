"""Turning messages into the segments of a prompt, without reading any message twice."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

import msgspec
from msgspec import Raw
from xxhash import xxh3_64_intdigest as digest

from cache.prompt import BYTES_PER_TOKEN, Role, Segment
from gateway.dialects.body import MAX_DEPTH, check_depth, reading

LEAD_BYTES = 256
MEDIA_TOKENS = 1000
"""What an image or a file is taken to cost. Its bytes say little about that."""
GENERATION = 20_000


def segment(role: Role, texts: Iterable[str | bytes], media: Iterable[Any] = ()) -> Segment:
    text = b"\n".join([part.encode() if isinstance(part, str) else part for part in texts])
    attached = [msgspec.json.encode(item) for item in media]
    return Segment(
        role,
        digest=digest(b"\0".join([role.encode(), text, *attached])),
        size=len(text) + len(attached) * MEDIA_TOKENS * BYTES_PER_TOKEN + 4 * BYTES_PER_TOKEN,  # and its role marks
        lead=digest(text[:LEAD_BYTES]),
        has_media=bool(attached),
    )


class SegmentMemo:
    """Segments by the hash of their raw bytes. An agent resends its whole history, so nearly all are found here.

    It keeps two generations: the older is dropped when the newer is full, and what is still in use has moved over.
    """

    def __init__(self) -> None:
        self._new: dict[int, Segment] = {}
        self._old: dict[int, Segment] = {}

    def segments(self, raws: list[Raw], normalise: Callable[[Raw], Segment], name: str) -> list[Segment]:
        seed = id(normalise)  # the same bytes may mean something else in another dialect
        keys = [digest(raw, seed) for raw in raws]
        found: list[Any] = list(map(self._new.get, keys))
        for index in [index for index, known in enumerate(found) if known is None]:
            known = self._old.get(keys[index])
            if known is None:
                check_depth(bytes(raws[index]), MAX_DEPTH - 2)
                with reading(f"`{name}[{index}]`"):
                    known = normalise(raws[index])
            found[index] = self._new[keys[index]] = known
        if len(self._new) > GENERATION:
            self._old, self._new = self._new, {}
        return found
