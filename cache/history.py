"""Recent prompts, and which of them a new one follows. One owner's prompts are never compared with another's."""

from __future__ import annotations

from bisect import bisect_left
from collections import OrderedDict
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from itertools import accumulate

from msgspec import Struct

from cache.difference import Difference, compare, overlap
from cache.index import Site
from cache.prompt import Prompt

MAX_TURNS = 2048
MAX_BYTES = 48 * 2**20
LOOKBACK_SEGMENTS = 256
"""The most that one turn is expected to add to a conversation."""
LINES_PER_SESSION = 6
"""A client's one conversation key can carry several lines of prompts: titles, sub-agents."""
EDGE_BYTES = 32
"""This much of a segment's start, and of its end, is the clue by which a changed copy of it is found."""
WORTH_NAMING_BYTES = 128
WORTH_NAMING_IN_A_QUESTION_BYTES = 2048
"""Questions are meant to differ, and often end alike."""


@dataclass(slots=True, eq=False)
class Turn:
    """One request's prompt, and in time what became of it."""

    prompt: Prompt
    chain: list[int]
    """A hash of each prefix of the segments, from the empty one, which stands for the owner."""
    settings: int
    conversation: str
    number: int = 1
    departed_at: int | None = None
    """Where it departed from the turn before, if it did."""
    is_continued: bool = False
    tools: list[bytes] | None = None
    site: Site | None = None
    answer_start: bytes = b""
    answer_tokens: int = 0
    clues: tuple[Hashable, ...] = ()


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
    def __init__(self) -> None:
        self._turns: OrderedDict[Turn, None] = OrderedDict()
        self._by_clue: dict[Hashable, Turn] = {}
        self._bytes = 0

    def recognise(self, prompt: Prompt, settings: int, owner: int, session: str | None, new_id: str) -> Sighting:
        """Changes nothing. `new_id` names the conversation, if this turn starts one."""
        chain = list(accumulate([each.digest for each in prompt.segments], _link, initial=owner))
        turn = Turn(prompt, chain, settings, new_id)
        if not prompt.segments:
            return Sighting(turn, session)
        before = self._turn_before(turn, session)
        relative = before or self._likest(turn, session)
        if relative is None:
            return Sighting(turn, session)
        sighting = Sighting(turn, session, relative, before is not None, _shared(relative, turn))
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
        if sighting.session:
            slots = [(owner, sighting.session, line) for line in range(LINES_PER_SESSION)]
            clues.append(next((slot for slot in slots if slot not in self._by_clue), None) or self._stalest(slots))
        turn.clues = tuple(clues)
        self._by_clue.update(dict.fromkeys(clues, turn))
        self._turns[turn] = None
        self._bytes += turn.prompt.size
        while len(self._turns) > MAX_TURNS or (self._bytes > MAX_BYTES and len(self._turns) > 1):
            self._forget(next(iter(self._turns)))

    def _turn_before(self, turn: Turn, session: str | None) -> Turn | None:
        """Found by how it ended, so that a change anywhere before that does not hide it."""
        prompt, found = turn.prompt, self._by_clue.get
        lengths = range(len(prompt.segments), max(len(prompt.segments) - LOOKBACK_SEGMENTS, 0), -1)
        for length in lengths:
            if exact := found(turn.chain[length]):
                return exact
            if (ended_alike := found(_tail(turn, length))) and _may_precede(ended_alike, turn, session):
                return ended_alike
        if not prompt.is_conversation:
            return None
        # Its last message has changed.
        others = [found(("stem", turn.chain[length])) for length in lengths if length > prompt.preamble]
        others += [*self._lines(turn, session), *map(found, _likenesses(turn))]
        shorter = (other for other in others if other and len(other.chain) < len(turn.chain))
        return next((other for other in shorter if _may_precede(other, turn, session)), None)

    def _likest(self, turn: Turn, session: str | None) -> Turn | None:
        clues = [("stem", turn.chain[-2]), _tail(turn, len(turn.prompt.segments)), *_likenesses(turn)]
        others = [
            other for other in dict.fromkeys([*map(self._by_clue.get, clues), *self._lines(turn, session)]) if other
        ]
        return max(others, key=lambda other: _likeness(other, turn)) if len(others) > 1 else next(iter(others), None)

    def _lines(self, turn: Turn, session: str | None) -> list[Turn | None]:
        return [
            self._by_clue.get((turn.chain[0], session, line)) for line in range(LINES_PER_SESSION if session else 0)
        ]

    def _stalest(self, slots: list[tuple[int, str, int]]) -> Hashable:
        """One-off prompts give way first."""
        return min(slots, key=lambda slot: self._by_clue[slot].number)

    def _forget(self, turn: Turn) -> None:
        if turn in self._turns:
            del self._turns[turn]
            self._bytes -= turn.prompt.size
            for clue in turn.clues:
                if self._by_clue.get(clue) is turn:
                    del self._by_clue[clue]


def _link(prefix: int, digest: int) -> int:
    return hash((prefix, digest))  # of integers, so the same in every process


def _shared(one: Turn, other: Turn) -> int:
    most = min(len(one.chain), len(other.chain))
    return bisect_left(range(most), True, key=lambda at: one.chain[at] != other.chain[at]) - 1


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


def _likeness(other: Turn, turn: Turn) -> tuple[int, int]:
    at = _shared(other, turn)
    pair = [each.prompt.segments[at] for each in (other, turn) if at < len(each.prompt.segments)]
    return at, sum(overlap(*pair)) if len(pair) == 2 else 0


def _may_precede(other: Turn, turn: Turn, session: str | None) -> bool:
    """Whether enough of the other's turns are in this prompt for the two to be one conversation."""
    old, new = other.prompt, turn.prompt
    is_one_session = any(isinstance(clue, tuple) and clue[1] == session for clue in other.clues) if session else False
    if not (new.is_conversation or is_one_session):
        return False
    turns, present = old.segments[old.preamble :], {each.digest for each in new.segments}
    missing = [each for each in turns if each.digest not in present]
    if len(turns) == len(missing) == 1 and new.preamble < len(new.segments):
        is_alike = 2 * sum(overlap(turns[0], new.segments[new.preamble])) >= len(turns[0].text)
        return is_alike or (is_one_session and _shared(other, turn) >= new.preamble > 0)
    return 2 * len(missing) <= len(turns) or (is_one_session and len(missing) < len(turns))
