"""Most events of a stream differ only in their text. Once one has been read in full, the rest need not be."""

from __future__ import annotations

import msgspec
from msgspec import Struct

from backends.http import sse
from gateway.dialects.chat.chunk import CHUNK, Choice, Chunk, Delta

_TEXT = msgspec.json.Decoder(str)
_OTHER_TEXT = "\0 another text"
_ONLY_TEXT = [Choice(0, Delta(content=_OTHER_TEXT))]
_ONLY_THOUGHT = [
    [Choice(0, delta)]
    for content in (None, "")
    for delta in (Delta(content=content, reasoning_content=_OTHER_TEXT), Delta(content=content, reasoning=_OTHER_TEXT))
]
_DATA = b"data: "


class TextEvent(Struct, frozen=True, gc=False):
    """The bytes around the text, in an event that does nothing but add text or thinking to the first choice."""

    before: bytes
    after: bytes
    is_thought: bool
    mended: tuple[bytes, bytes] | None
    """The same for the data that goes out, where that differs: many servers repeat the role in each event."""

    @classmethod
    def like(cls, given: bytes, mended: bytes, text: str) -> TextEvent | None:
        """From an event's data as it came, and as it was mended."""
        try:
            before, after, came = _around(text, given)
            mended_before, mended_after, goes = _around(text, mended)
        except msgspec.DecodeError:
            return None
        is_thought = goes.choices in _ONLY_THOUGHT
        has_counts = came.usage is not None or came.usage_so_far or came.timings or came.sglext
        if has_counts or text == _OTHER_TEXT or not (is_thought or goes.choices == _ONLY_TEXT):
            return None
        if _words(came) != _words(goes):
            return None
        return cls(_DATA + before, after, is_thought, None if given == mended else (mended_before, mended_after))

    def text_in(self, event: bytes) -> str | None:
        """None if the event differs in anything else."""
        if not (event.startswith(self.before) and event.endswith(self.after)):
            return None
        try:
            return _TEXT.decode(event[len(self.before) : -len(self.after)])
        except msgspec.DecodeError:
            return None

    def relayed(self, event: bytes, text: str) -> bytes:
        """What a chat client gets for it."""
        return sse.frame(msgspec.json.encode(text).join(self.mended)) if self.mended else event + b"\n\n"


def _around(text: str, data: bytes) -> tuple[bytes, bytes, Chunk]:
    """What the event says with another text in that place proves whether the right place was found."""
    before, _, after = data.rpartition(msgspec.json.encode(text))
    return before, after, CHUNK.decode(before + msgspec.json.encode(_OTHER_TEXT) + after)


def _words(chunk: Chunk) -> list[object]:
    deltas = [choice.delta for choice in chunk.choices or () if choice.delta]
    return [(delta.content, delta.reasoning_content, delta.reasoning) for delta in deltas]
