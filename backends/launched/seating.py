"""Which slot a request gets, which saved state is put there first, and which slots make way. Pure policy."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from backends.interface import Prefixes
from backends.launched.state_files import SavedState

LEAST_USEFUL_SHARE = 0.1
"""Of another conversation's state. Less is computed sooner than the whole is written or read."""
FULL_SHARE = 0.8
"""Of a shared context. When it runs out, the engine drops idle slots unsaved, so long answers are left some room."""


@dataclass(slots=True, eq=False)
class Slot:
    number: int
    prompt: Prefixes | None = None
    """The latest that it was given."""
    is_worth_saving: bool = False
    tokens: int = 0
    used_at: float = 0.0
    is_busy: bool = False

    def clear(self) -> None:
        self.prompt, self.is_worth_saving, self.tokens = None, False, 0


def choose(prompt: Prefixes, idle: Sequence[Slot], saved: Sequence[SavedState]) -> tuple[Slot, SavedState | None]:
    """The state that serves most of the prompt, in the slot that is cheapest to take."""

    def rank(holder: Slot | SavedState) -> tuple[int, bool, bool, float]:
        is_slot = isinstance(holder, Slot)
        is_free = isinstance(holder, Slot) and not must_save(holder, prompt)
        return _useful_bytes(prompt, holder.prompt), is_free, is_slot, holder.used_at

    def reluctance(slot: Slot) -> tuple[bool, bool, float]:
        # Work that is not saved, such as code completion, stays in one slot, where its prompts may still start alike.
        return must_save(slot, prompt), (slot.prompt is not None) == prompt.may_go_on, slot.used_at

    holders: list[Slot | SavedState] = [*idle, *saved]
    best = max(holders, key=rank)
    if not _useful_bytes(prompt, best.prompt):
        return min(idle, key=reluctance), None
    return (best, None) if isinstance(best, Slot) else (min(idle, key=reluctance), best)


def must_save(slot: Slot, newcomer: Prefixes) -> bool:
    return slot.is_worth_saving and slot.prompt is not None and not newcomer.supersedes(slot.prompt)


def crowded_out(others: Sequence[Slot], tokens: int, shared_context: int) -> list[Slot]:
    """The idle slots, least recently used first, that must be emptied for this many more tokens."""
    excess = tokens + sum(slot.tokens for slot in others) - FULL_SHARE * shared_context
    leaving = []
    for slot in sorted(others, key=lambda slot: slot.used_at):
        if excess > 0 and slot.prompt and not slot.is_busy:
            leaving.append(slot)
            excess -= slot.tokens
    return leaving


def _useful_bytes(prompt: Prefixes, held: Prefixes | None) -> int:
    if held is None:
        return 0
    shared_bytes = prompt.shared_bytes(held)
    return shared_bytes if prompt.supersedes(held) or shared_bytes >= LEAST_USEFUL_SHARE * held.size_bytes else 0
