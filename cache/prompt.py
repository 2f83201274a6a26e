"""A prompt as a cache sees it: a sequence of segments, whatever API it came in."""

from __future__ import annotations

from typing import Literal

from msgspec import Struct

Role = Literal["tools", "system", "user", "assistant", "tool"]

BYTES_PER_TOKEN = 4
"""The usual size of a token in English and in code, used until a backend's own counts are known."""


class Segment(Struct, frozen=True, gc=False):
    """One message, or the tool list, with everything that does not reach the model left out."""

    role: Role
    digest: int
    size: int
    """In bytes of text. An image counts as the text that would cost as much."""
    lead: int
    """A digest of the first few hundred bytes, which the prompts of a batch have in common."""
    has_media: bool = False


class Prompt(Struct, frozen=True):
    segments: tuple[Segment, ...]
    size: int

    @classmethod
    def of(cls, segments: list[Segment]) -> Prompt:
        return cls(tuple(segments), sum([segment.size for segment in segments]))

    @property
    def tokens(self) -> int:
        return self.size // BYTES_PER_TOKEN

    @property
    def has_tools(self) -> bool:
        return bool(self.segments) and self.segments[0].role == "tools"

    @property
    def has_media(self) -> bool:
        return True in [segment.has_media for segment in self.segments]

    @property
    def is_conversation(self) -> bool:
        return any(segment.role == "assistant" for segment in self.segments)

    @property
    def preamble_tokens(self) -> int:
        """The tools and instructions that stand before the first turn."""
        size = 0
        for segment in self.segments:
            if segment.role not in ("tools", "system"):
                break
            size += segment.size
        return size // BYTES_PER_TOKEN
