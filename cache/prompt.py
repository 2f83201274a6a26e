"""A prompt as a cache sees it: a sequence of segments, whatever API it came in."""

from __future__ import annotations

from array import array
from itertools import accumulate, takewhile
from operator import attrgetter, xor
from typing import Literal

from msgspec import Struct

Role = Literal["tools", "system", "user", "assistant", "tool"]

BYTES_PER_TOKEN = 4
"""The usual size of a token in English and in code, used until a backend's own counts are known."""
SEGMENT_BYTES = 250
"""What a segment takes in memory, beside its text."""
_RUN_BYTES = 16
_RUNS = tuple(bytes([each]) * _RUN_BYTES for each in b" \t\n-=_*#.")
_SIZE, _DIGEST, _HAS_MEDIA = attrgetter("size"), attrgetter("digest"), attrgetter("has_media")


class Segment(Struct, frozen=True, gc=False):
    """One message, or the tool list, with everything that does not reach the model left out."""

    role: Role
    digest: int = 0
    size: int = 0
    """In bytes of text. An image counts as the text that would cost as much."""
    text: bytes = b""
    """Kept in memory for a while, to tell how a later prompt differs. Tools have a line each."""
    has_media: bool = False
    mark_seconds: int = 0
    """The lifetime that the client's own cache breakpoint here asks for."""
    calls: bytes = b""
    """The tool calls that end its text."""


class Prompt(Struct, frozen=True):
    segments: tuple[Segment, ...]
    ends: list[int]
    """The size of the first 0, 1, 2, … segments."""
    preamble: int
    """How many segments, of tools and instructions, stand before the first turn."""
    opening: int
    """How many stand before the first answer. They are the same in every request of a conversation."""
    has_media: bool
    has_tools: bool
    is_conversation: bool
    """It holds an answer. A first turn does not: nothing yet tells it from a single question."""
    size: int
    tools_size: int
    hashes: array[int]
    """A hash of the first 0, 1, 2, … segments. It is the same in every process."""

    @classmethod
    def of(cls, segments: list[Segment]) -> Prompt:
        return _NOTHING.continued(0, segments)

    def continued(self, kept: int, added: list[Segment]) -> Prompt:
        """Its first `kept` segments, and then others. The work is in proportion to those."""
        segments = self.segments[:kept] + tuple(added)
        preamble = opening = 0
        for each in segments:
            if each.role == "assistant":
                break
            preamble += preamble == opening and each.role in ("tools", "system")
            opening += 1
        ends, hashes = self.ends[:kept], self.hashes[:kept]
        ends += accumulate(map(_SIZE, added), initial=self.ends[kept])
        placed = map(hash, enumerate(map(_DIGEST, added), kept))
        hashes.extend(accumulate(placed, xor, initial=self.hashes[kept]))
        has_media = any(map(_HAS_MEDIA, segments if self.has_media else added))
        has_tools = bool(segments) and segments[0].role == "tools"
        tools_size, is_conversation = ends[has_tools], opening < len(segments)
        return Prompt(
            segments, ends, preamble, opening, has_media, has_tools, is_conversation, ends[-1], tools_size, hashes
        )

    @property
    def tokens(self) -> int:
        return self.size // BYTES_PER_TOKEN

    def tokens_saved_by_runs(self) -> int:
        """How much too high `tokens` is for padding and ruled lines, of which about 32 bytes make a token."""
        text = b"".join([each.text for each in self.segments])
        run_bytes = _RUN_BYTES * sum(map(text.count, _RUNS))
        return run_bytes // BYTES_PER_TOKEN - run_bytes // 32

    @property
    def media_tokens(self) -> int:
        """The part of `tokens` that is a guess for images and files."""
        return sum([each.size - len(each.text) for each in self.segments if each.has_media]) // BYTES_PER_TOKEN

    @property
    def asks_about_media(self) -> bool:
        """Some has come since the latest answer. A tool's does not count, though chat has it in a user's message."""
        since = list(takewhile(lambda each: each.role != "assistant", reversed(self.segments)))
        return not any(each.role == "tool" for each in since) and any(each.has_media for each in since)

    @property
    def preamble_tokens(self) -> int:
        return self.ends[self.preamble] // BYTES_PER_TOKEN


_NOTHING = Prompt((), [0], 0, 0, False, False, False, 0, 0, array("q", [0]))
