"""An answer that stays cached behind its prompt, recognised in the next turn without its text."""

from __future__ import annotations

from msgspec import Struct
from xxhash import xxh3_64_intdigest as digest

from cache.similarity import Turn

LEAD_BYTES = 64
"""How far into a message the answer's start is looked for. A tool call's name is not the very first thing."""


class Answer(Struct, frozen=True, gc=False):
    start_digest: int
    start_bytes: int
    tokens: int

    @classmethod
    def of(cls, turn: Turn) -> Answer:
        return cls(digest(turn.answer_start), len(turn.answer_start), turn.answer_tokens)

    def is_echoed_in(self, text: bytes) -> bool:
        return any(digest(text[at : at + self.start_bytes]) == self.start_digest for at in range(LEAD_BYTES))
