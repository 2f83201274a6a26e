"""Most events of a stream differ only in their text. Once one has been read in full, the rest need not be."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import islice, takewhile
from operator import methodcaller

import msgspec
from msgspec import Struct

from gateway.dialects.body import UNREADABLE
from gateway.dialects.chat.chunk import CHUNK, Choice, Chunk, Delta

_LONGEST_RUN = 32
"""One odd event spoils a whole run, which is then tried again from further on."""
_TEXTS = msgspec.json.Decoder(list[str])
_OTHER_TEXT = "\0 another text"
_ONLY_TEXT = [Choice(0, Delta(content=_OTHER_TEXT))]
_ONLY_THOUGHT = [
    [Choice(0, delta)]
    for content in (None, "")
    for delta in (Delta(content=content, reasoning_content=_OTHER_TEXT), Delta(content=content, reasoning=_OTHER_TEXT))
]


class TextEvent(Struct, frozen=True, gc=False):
    """The bytes around the text, in an event that does nothing but add text or thinking to the first choice."""

    before: bytes
    after: bytes
    between: bytes
    """From one such event's text to the next one's."""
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
        before = b"data: " + before
        between = after + b"\n\n" + before
        return cls(before, after, between, is_thought, None if given == mended else (mended_before, mended_after))

    def leading(self, events: Iterable[bytes]) -> list[bytes]:
        """Those at the head of the events that open and close like this one."""
        opened = takewhile(methodcaller("startswith", self.before), islice(events, _LONGEST_RUN))
        return list(takewhile(methodcaller("endswith", self.after), opened))

    def texts_in(self, events: bytes) -> list[str] | None:
        """Of one event, or of several together. None if any has no text, or differs in more than that."""
        if not (events.startswith(self.before) and events.endswith(self.after)):
            return None
        try:
            texts = _TEXTS.decode(b"[%b]" % events[len(self.before) : -len(self.after)].replace(self.between, b","))
        except UNREADABLE:
            return None
        return texts if all(texts) and len(texts) == events.count(b"\n\n") + 1 else None


def _around(text: str, data: bytes) -> tuple[bytes, bytes, Chunk]:
    """What the event says with another text in that place proves whether the right place was found."""
    before, _, after = data.rpartition(msgspec.json.encode(text))
    return before, after, CHUNK.decode(before + msgspec.json.encode(_OTHER_TEXT) + after)


def _words(chunk: Chunk) -> list[object]:
    deltas = [choice.delta for choice in chunk.choices or () if choice.delta]
    return [(delta.content, delta.reasoning_content, delta.reasoning) for delta in deltas]
