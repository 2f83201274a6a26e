"""Recent prompts, and which of them a new one follows. One owner's prompts are never compared with another's."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Hashable, Iterator
from itertools import accumulate, islice
from operator import xor

from msgspec import Struct

from cache.config import DEFAULT_MEMORY_BYTES
from cache.difference import Difference, compare
from cache.kinship import Turn, kinship, likeness, shared_segments
from cache.prompt import SEGMENT_BYTES, Prompt
from cache.recent import is_over_budget

__all__ = ["History", "Sighting", "Turn"]

TURN_BYTES = 5000
"""What a turn and its clues take in memory, with its share of what the rest of Stoker keeps of it."""
LOOKBACK_SEGMENTS = 256
"""The most that one turn is expected to add to a conversation."""
LINES_PER_SESSION = 6
"""A client's one conversation key can carry several lines of prompts: titles, sub-agents."""
MAX_SUSPECTS = 32
ANSWER_START_BYTES = 48
EDGE_BYTES = 32
"""This much of a segment's start, and of its end, is the clue by which a changed copy of it is found."""
WORTH_NAMING_BYTES = 128
WORTH_NAMING_IN_A_QUESTION_BYTES = 2048
"""Questions are meant to differ, and often end alike."""


class Sighting(Struct):
    """A prompt, placed among the earlier ones."""

    turn: Turn
    session: str | None
    relative: Turn | None = None
    continues: bool = False
    """The relative is the turn before in this conversation, rather than just a similar prompt."""
    shared: int = 0
    """How many leading segments the two have in common."""
    difference: Difference | None = None

    @property
    def is_repeat(self) -> bool:
        return self.relative is not None and self.relative.chain[-1] == self.turn.chain[-1]

    @property
    def harmful_difference(self) -> Difference | None:
        """A difference that spoils a prefix which would otherwise have been reused."""
        difference, prompt = self.difference, self.turn.prompt
        if difference is None or self.continues:
            return difference
        least = WORTH_NAMING_BYTES if difference.at < prompt.preamble else WORTH_NAMING_IN_A_QUESTION_BYTES
        alike = prompt.ends[difference.at] + difference.shared_bytes + difference.resent_bytes
        return difference if difference.resent_bytes >= least and 2 * alike >= prompt.size else None


class History:
    def __init__(self, max_bytes: int = DEFAULT_MEMORY_BYTES) -> None:
        self._max_bytes = max_bytes
        self._turns: OrderedDict[Turn, None] = OrderedDict()
        self._by_clue: dict[Hashable, Turn] = {}
        self._bytes = 0

    def recognise(self, prompt: Prompt, settings: int, owner: int, session: str | None, new_id: str) -> Sighting:
        """Changes nothing. `new_id` names the conversation, if this turn starts one."""
        # Each digest is hashed with its place. A hash of integers is the same in every process.
        placed = map(hash, enumerate([each.digest for each in prompt.segments]))
        chain = list(accumulate(placed, xor, initial=owner))
        turn = Turn(prompt, chain, settings, new_id, session)
        if not prompt.segments:
            return Sighting(turn, session)
        before = self._turn_before(turn)
        relative = before or self._likest(turn)
        if relative is None:
            return Sighting(turn, session)
        sighting = Sighting(turn, session, relative, before is not None, shared_segments(relative, turn))
        if sighting.shared < min(len(chain), len(relative.chain)) - 1:
            has_recurred = relative.departed_at == sighting.shared
            sighting.difference = compare(relative.prompt, prompt, sighting.shared, has_recurred)
            turn.departed_at = sighting.shared if sighting.harmful_difference else None
        # Strangers can open with the same words, so an opening is continued only once and repeated by no one.
        if before and (before.prompt.is_conversation or not (before.is_continued or sighting.is_repeat)):
            turn.conversation, turn.number = before.conversation, before.number + (not sighting.is_repeat)
        return sighting

    def remember(self, sighting: Sighting) -> None:
        turn, before = sighting.turn, sighting.relative if sighting.continues else None
        if before:
            before.is_continued = True
            turn.site = before.site  # where the conversation is warm, until this turn has been served
            if before.prompt.is_conversation or sighting.is_repeat:
                self._forget(before)
        owner, count = turn.chain[0], len(turn.prompt.segments)
        clues = [turn.chain[-1], _tail(turn, count), ("stem", turn.chain[-2]), *_likenesses(turn)]
        clues += [("opening", turn.chain[turn.prompt.opening]), ("last", owner, turn.prompt.segments[-1].digest)]
        if sighting.session:
            slots = [(owner, sighting.session, line) for line in range(LINES_PER_SESSION)]
            clues.append(next((slot for slot in slots if slot not in self._by_clue), None) or self._stalest(slots))
        turn.clues = tuple(clues)
        self._by_clue.update(dict.fromkeys(clues, turn))
        self._turns[turn] = None
        self._bytes += _weight_bytes(turn)
        while is_over_budget(len(self._turns), self._bytes, self._max_bytes):
            self._forget(next(iter(self._turns)))

    def note_answer(self, turn: Turn, answer: str) -> None:
        """If its only question is later rewritten, the answer is all that a turn can be known by."""
        turn.answer_start = _start(answer.encode())
        if turn in self._turns and not turn.prompt.is_conversation:
            clue = "answer", turn.chain[turn.prompt.preamble], turn.answer_start
            turn.clues += (clue,)
            self._by_clue[clue] = turn

    def _turn_before(self, turn: Turn) -> Turn | None:
        lengths = range(len(turn.chain) - 1, max(len(turn.chain) - 1 - LOOKBACK_SEGMENTS, 0), -1)
        exact = next(filter(None, (self._by_clue.get(turn.chain[length]) for length in lengths)), None)
        if exact and not (exact.is_continued and turn.prompt.is_conversation):
            return exact
        # An opening that has gone on already is either a stranger's too, or all that an edit has left intact.
        suspects = dict.fromkeys(islice(filter(None, self._suspects(turn, lengths)), MAX_SUSPECTS))
        present = {each.digest for each in turn.prompt.segments}
        ranks = {each: kinship(each, turn, present) for each in suspects if each.prompt.is_conversation or not exact}
        kin = {each: rank for each, rank in ranks.items() if rank}
        return max(kin, key=kin.__getitem__, default=exact)

    def _suspects(self, turn: Turn, lengths: range) -> Iterator[Turn | None]:
        """Turns that this one may follow with a change: found by how they ended, or by what else they share."""
        prompt, found = turn.prompt, self._by_clue.get
        yield from (found(_tail(turn, length)) for length in lengths)
        if prompt.is_conversation:
            others = [found(("stem", turn.chain[length])) for length in lengths if length > prompt.preamble]
            others += [found(("opening", turn.chain[prompt.opening])), *self._lines(turn)]
            others += map(found, _likenesses(turn))
            yield from (other for other in others if other and len(other.chain) < len(turn.chain))
            yield found(("last", turn.chain[0], prompt.segments[prompt.preamble].digest))
            yield found(("answer", turn.chain[prompt.preamble], _start(prompt.segments[prompt.opening].text)))

    def _likest(self, turn: Turn) -> Turn | None:
        if turn.prompt.size < WORTH_NAMING_BYTES:
            return None
        clues = [("stem", turn.chain[-2]), _tail(turn, len(turn.prompt.segments)), *_likenesses(turn)]
        others = [other for other in dict.fromkeys([*map(self._by_clue.get, clues), *self._lines(turn)]) if other]
        return max(others, key=lambda other: likeness(other, turn)) if len(others) > 1 else next(iter(others), None)

    def _lines(self, turn: Turn) -> list[Turn | None]:
        lines = range(LINES_PER_SESSION if turn.session else 0)
        return [self._by_clue.get((turn.chain[0], turn.session, line)) for line in lines]

    def _stalest(self, slots: list[tuple[int, str, int]]) -> Hashable:
        """One-off prompts give way first."""
        return min(slots, key=lambda slot: self._by_clue[slot].number)

    def _forget(self, turn: Turn) -> None:
        if turn in self._turns:
            del self._turns[turn]
            self._bytes -= _weight_bytes(turn)
            for clue in turn.clues:
                if self._by_clue.get(clue) is turn:
                    del self._by_clue[clue]


def _weight_bytes(turn: Turn) -> int:
    return TURN_BYTES + turn.prompt.size + SEGMENT_BYTES * len(turn.chain)


def _start(answer: bytes) -> bytes:
    return answer.strip()[:ANSWER_START_BYTES]


def _tail(turn: Turn, length: int) -> Hashable:
    segments = turn.prompt.segments
    return (
        turn.chain[0],
        segments[length - 1].digest,
        length - 2 >= turn.prompt.preamble and segments[length - 2].digest,
    )


def _likenesses(turn: Turn) -> Iterator[Hashable]:
    prompt, owner = turn.prompt, turn.chain[0]
    if prompt.preamble:
        yield "preamble", turn.chain[prompt.preamble]
    for segment in prompt.segments[: min(prompt.preamble + 1, 4)]:
        yield owner, segment.text[:EDGE_BYTES]
        if len(segment.text) > EDGE_BYTES:
            yield segment.text[-EDGE_BYTES:], owner
            yield owner, segment.role, segment.size
