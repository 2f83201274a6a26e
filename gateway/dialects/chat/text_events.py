"""Most events of a stream differ only in their text. Once one has been read in full, the rest need not be."""

from __future__ import annotations

import msgspec
from msgspec import Struct

from gateway.dialects.chat.chunk import CHUNK, Choice, Delta

_TEXT = msgspec.json.Decoder(str)
_OTHER_TEXT = "\0 another text"
_ONLY_TEXT = [Choice(0, Delta(content=_OTHER_TEXT))]


class TextEvent(Struct, frozen=True, gc=False):
    """The bytes around the text, in a sound event that does nothing but add text to the first choice."""

    before: bytes
    after: bytes

    @classmethod
    def like(cls, data: bytes, text: str) -> TextEvent | None:
        """Putting another text in its place proves that the right place was found."""
        before, _, after = data.rpartition(msgspec.json.encode(text))
        try:
            chunk = CHUNK.decode(before + msgspec.json.encode(_OTHER_TEXT) + after)
        except msgspec.DecodeError:
            return None
        has_counts = chunk.usage is not None or chunk.usage_so_far or chunk.timings or chunk.sglext
        return cls(before, after) if chunk.choices == _ONLY_TEXT and text != _OTHER_TEXT and not has_counts else None

    def text_in(self, data: bytes) -> str | None:
        """None if the event differs in anything else."""
        if not (data.startswith(self.before) and data.endswith(self.after)):
            return None
        try:
            return _TEXT.decode(data[len(self.before) : len(data) - len(self.after)])
        except msgspec.DecodeError:
            return None
