"""What kind of work a request is."""

from __future__ import annotations

from collections import OrderedDict
from dataclasses import dataclass
from typing import Literal

from cache.prompt import Prompt

Shape = Literal["chat", "agent", "batch", "long_context", "embedding"]

LONG_PREFIX_TOKENS = 1024
LONG_CONTEXT_TOKENS = 8192
BATCH_CONCURRENCY = 4
BATCH_LINGER_SECONDS = 10.0
"""A batch stays one between its waves."""
LEAD_BYTES = 256
"""The prompts of a batch have at least this much of their start in common."""
MAX_OPENINGS = 1024


@dataclass(slots=True)
class Opening:
    """The traffic on one way of starting a prompt."""

    in_flight: int = 0
    batch_until: float = 0.0


class Shapes:
    """Tells shapes apart. Only `batch` needs memory: it is a fact about several requests of one key."""

    def __init__(self) -> None:
        self._openings: OrderedDict[int, Opening] = OrderedDict()

    def of(self, prompt: Prompt, now: float, key: str | None = None, is_batch: bool = False) -> Shape:
        """`is_batch`: its client says so."""
        if prompt.has_tools:
            return "agent"
        if prompt.is_conversation:
            return "agent" if prompt.tokens >= LONG_PREFIX_TOKENS else "chat"
        opening = self._openings.get(_lead(prompt, key))
        if is_batch or (opening and (opening.in_flight + 1 >= BATCH_CONCURRENCY or now < opening.batch_until)):
            return "batch"
        # Long instructions are written to be reused. Calling their first turn `chat` would move the second one cold.
        has_long_preamble = prompt.preamble_tokens >= LONG_PREFIX_TOKENS
        if prompt.tokens >= LONG_CONTEXT_TOKENS and not (has_long_preamble and opening):
            return "long_context"
        return "agent" if has_long_preamble else "chat"

    def enter(self, prompt: Prompt, now: float, key: str | None = None) -> None:
        """Count a one-turn request as in flight, until `leave`."""
        if prompt.is_conversation:
            return
        lead = _lead(prompt, key)
        opening = self._openings.setdefault(lead, Opening())
        self._openings.move_to_end(lead)
        opening.in_flight += 1
        if opening.in_flight >= BATCH_CONCURRENCY:
            opening.batch_until = now + BATCH_LINGER_SECONDS
        if len(self._openings) > MAX_OPENINGS:
            self._openings.popitem(last=False)

    def leave(self, prompt: Prompt, key: str | None = None) -> None:
        if not prompt.is_conversation and (opening := self._openings.get(_lead(prompt, key))):
            opening.in_flight = max(opening.in_flight - 1, 0)  # it may have been forgotten and seen anew meanwhile


def _lead(prompt: Prompt, key: str | None) -> int:
    return hash((key, prompt.segments[0].text[:LEAD_BYTES] if prompt.segments else b""))
