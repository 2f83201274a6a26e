"""Recent prompts, and which of them a new one follows. One API key's prompts are never compared with another's.

A prompt is a list of segments: its tools, then one for each message. Its *chain* has a hash for every prefix of that
list. The *preamble* is the tools and instructions, and the *opening* is all that comes before the first answer.

Each remembered turn is filed under several *lookup keys*: the hash of the whole prompt, and hashes of parts that an
edit is likely to leave alone. A new prompt is matched in up to three steps. S is a system prompt, U and A are messages:

    turn 1   S  U1
    turn 2   S  U1 A1 U2         1. One of its prefixes is all of turn 1, so it continues that turn.
    turn 3   S' U1 A1 U2 A2 U3   2. No prefix is an earlier prompt: a clock in S changed. But "A1 U2" is how turn 2
                                    ended, which is one of its lookup keys, and `similarity.py` agrees that this is the
                                    same conversation. So it continues turn 2, with a difference in segment 0.
    other    S' U9               3. It continues nothing. The most similar prompt, turn 3, still tells how much of it
                                    a cache could have held.
"""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Hashable, Iterator
from itertools import islice, repeat, zip_longest
from operator import attrgetter, xor

from msgspec import Struct

from cache.config import DEFAULT_MEMORY_BYTES
from cache.difference import Difference, compare
from cache.prompt import SEGMENT_BYTES, Prompt
from cache.recent import is_over_budget
from cache.similarity import Turn, common_prefix, shared_segments, similarity

__all__ = ["PrefixMatch", "PromptHistory", "Turn"]

TURN_BYTES = 5000
"""About what one remembered turn takes in memory beside its text, here and in the other indexes."""
LOOKBACK_SEGMENTS = 256
"""The most that one turn is expected to add to a conversation."""
THREADS_PER_SESSION = 6
"""A client's one conversation key can cover several threads of prompts: the main one, titles, sub-agents."""
MAX_POSSIBLE_PREDECESSORS = 32
ANSWER_START_BYTES = 48
EDGE_BYTES = 32
"""This much of a segment's start, and of its end, is a lookup key by which a changed copy of it is found."""
MIN_REPORTED_MISS_BYTES = 128
"""Between two unrelated prompts, a difference is reported as a miss only if this much after it is the same."""
MIN_REPORTED_QUESTION_MISS_BYTES = 2048
"""The same for a difference in a user's message. Those are meant to differ, and often end in the same words."""
_DIGEST = attrgetter("digest")


class PrefixMatch(Struct):
    """A prompt, placed among the earlier ones."""

    turn: Turn
    session: str | None
    earlier_turn: Turn | None = None
    continues: bool = False
    """`earlier_turn` is the one before in this conversation, rather than just a similar prompt."""
    shared: int = 0
    """How many leading segments the two have in common."""
    difference: Difference | None = None

    @property
    def is_repeat(self) -> bool:
        return self.earlier_turn is not None and self.earlier_turn.chain[-1] == self.turn.chain[-1]

    @property
    def harmful_difference(self) -> Difference | None:
        """A difference that spoils a prefix which would otherwise have been reused."""
        difference, prompt = self.difference, self.turn.prompt
        if difference is None or self.continues:
            return difference
        least = MIN_REPORTED_MISS_BYTES if difference.at < prompt.preamble else MIN_REPORTED_QUESTION_MISS_BYTES
        alike = prompt.ends[difference.at] + difference.shared_bytes + difference.resent_bytes
        return difference if difference.resent_bytes >= least and 2 * alike >= prompt.size else None


class PromptHistory:
    def __init__(self, max_bytes: int = DEFAULT_MEMORY_BYTES) -> None:
        self._max_bytes = max_bytes
        self._turns: OrderedDict[Turn, None] = OrderedDict()
        self._by_lookup_key: dict[Hashable, Turn] = {}
        self._bytes = 0

    def match(self, prompt: Prompt, settings_digest: int, owner: int, session: str | None, new_id: str) -> PrefixMatch:
        """Changes nothing. `owner` is a hash of the API key. `new_id` names a conversation that this turn starts."""
        chain = self._chain(prompt, owner)
        turn = Turn(prompt, chain, settings_digest, new_id, session)
        if not prompt.segments:
            return PrefixMatch(turn, session)
        before = self._turn_before(turn)
        earlier_turn = before or self._most_similar(turn)
        if earlier_turn is None:
            return PrefixMatch(turn, session)
        match = PrefixMatch(turn, session, earlier_turn, before is not None, shared_segments(earlier_turn, turn))
        if match.shared < min(len(chain), len(earlier_turn.chain)) - 1:
            has_recurred = earlier_turn.departed_at == match.shared
            match.difference = compare(earlier_turn.prompt, prompt, match.shared, has_recurred)
            turn.departed_at = match.shared if match.harmful_difference else None
        # Unrelated users can send the same first message. So a first turn passes its conversation id on to only one
        # later request, and not to an exact repeat of itself.
        if before and (before.prompt.is_conversation or not (before.is_continued or match.is_repeat)):
            turn.conversation, turn.number = before.conversation, before.number + (not match.is_repeat)
        return match

    def remember(self, match: PrefixMatch) -> None:
        turn, before = match.turn, match.earlier_turn if match.continues else None
        if before:
            before.is_continued = True
            turn.cache_id = before.cache_id  # where the conversation is warm, until this turn has been served
            if before.prompt.is_conversation or match.is_repeat:
                self._forget(before)
        owner = turn.chain[0]
        lookup_keys = [
            turn.chain[-1],
            next(_endings(turn)),
            ("all but last", turn.chain[-2]),
            *_fuzzy_keys(turn),
        ]
        lookup_keys += [("opening", turn.chain[turn.prompt.opening]), ("last", owner, turn.prompt.segments[-1].digest)]
        if match.session:
            slots = [(owner, match.session, thread) for thread in range(THREADS_PER_SESSION)]
            lookup_keys.append(
                next((slot for slot in slots if slot not in self._by_lookup_key), None) or self._shortest_thread(slots)
            )
        turn.lookup_keys = tuple(lookup_keys)
        self._by_lookup_key.update(dict.fromkeys(lookup_keys, turn))
        self._turns[turn] = None
        self._bytes += _weight_bytes(turn)
        while is_over_budget(len(self._turns), self._bytes, self._max_bytes):
            self._forget(next(iter(self._turns)))

    def note_answer(self, turn: Turn, answer: str) -> None:
        """A client may rewrite its first message. The turn can then be found only by the answer that it got."""
        turn.answer_start = _start(answer.encode())
        if turn in self._turns and not turn.prompt.is_conversation:
            lookup_key = "answer", turn.chain[turn.prompt.preamble], turn.answer_start
            turn.lookup_keys += (lookup_key,)
            self._by_lookup_key[lookup_key] = turn

    def turns(self) -> list[Turn]:
        return list(self._turns)

    def _chain(self, prompt: Prompt, owner: int) -> list[int]:
        """Each of the prompt's hashes, combined with the owner's. What an earlier turn has worked out is copied."""
        latest = map(xor, repeat(owner), islice(reversed(prompt.hashes), LOOKBACK_SEGMENTS))
        earlier = next(filter(None, map(self._by_lookup_key.get, latest)), None)
        known = earlier.chain[: len(prompt.hashes)] if earlier else []
        return [*known, *map(xor, repeat(owner), prompt.hashes[len(known) :])]

    def _turn_before(self, turn: Turn) -> Turn | None:
        prefixes = turn.chain[: max(len(turn.chain) - 1 - LOOKBACK_SEGMENTS, 0) : -1]
        exact = next(filter(None, map(self._by_lookup_key.get, prefixes)), None)
        if exact and not (exact.is_continued and turn.prompt.is_conversation):
            return exact
        # If the exact prefix has been continued already, this may be another user who began alike, or the same
        # conversation after an edit to its later messages. So look for a better match first.
        found = filter(None, self._possible_predecessors(turn, prefixes))
        possible = dict.fromkeys(islice(found, MAX_POSSIBLE_PREDECESSORS))
        if not possible:
            return exact
        present = {each.digest for each in turn.prompt.segments}
        ranks = {each: similarity(each, turn, present) for each in possible if each.prompt.is_conversation or not exact}
        related = {each: rank for each, rank in ranks.items() if rank}
        return max(related, key=related.__getitem__, default=exact)

    def _possible_predecessors(self, turn: Turn, prefixes: list[int]) -> Iterator[Turn | None]:
        """Turns that this one may follow with a change: found by how they ended, or by what else they share."""
        prompt, found = turn.prompt, self._by_lookup_key.get
        yield from filter(None, map(found, islice(_endings(turn), len(prefixes))))
        if prompt.is_conversation:
            past_preamble = prefixes[: len(prompt.segments) - prompt.preamble]
            others = list(map(found, zip(repeat("all but last"), past_preamble)))
            others += [found(("opening", turn.chain[prompt.opening])), *self._session_threads(turn)]
            others += map(found, _fuzzy_keys(turn))
            yield from (other for other in filter(None, others) if len(other.chain) < len(turn.chain))
            yield found(("last", turn.chain[0], prompt.segments[prompt.preamble].digest))
            yield found(("answer", turn.chain[prompt.preamble], _start(prompt.segments[prompt.opening].text)))

    def _most_similar(self, turn: Turn) -> Turn | None:
        if turn.prompt.size < MIN_REPORTED_MISS_BYTES:  # no miss of it could be reported
            return None
        lookup_keys = [
            ("all but last", turn.chain[-2]),
            next(_endings(turn)),
            *_fuzzy_keys(turn),
        ]
        others = [
            other
            for other in dict.fromkeys([*map(self._by_lookup_key.get, lookup_keys), *self._session_threads(turn)])
            if other
        ]
        if len(others) > 1:
            return max(others, key=lambda other: common_prefix(other, turn))
        return next(iter(others), None)

    def _session_threads(self, turn: Turn) -> list[Turn | None]:
        threads = range(THREADS_PER_SESSION if turn.session else 0)
        return [self._by_lookup_key.get((turn.chain[0], turn.session, thread)) for thread in threads]

    def _shortest_thread(self, slots: list[tuple[int, str, int]]) -> Hashable:
        """The thread with the fewest turns gives way, which is usually a one-off prompt."""
        return min(slots, key=lambda slot: self._by_lookup_key[slot].number)

    def _forget(self, turn: Turn) -> None:
        if turn in self._turns:
            del self._turns[turn]
            self._bytes -= _weight_bytes(turn)
            for lookup_key in turn.lookup_keys:
                if self._by_lookup_key.get(lookup_key) is turn:
                    del self._by_lookup_key[lookup_key]


def _weight_bytes(turn: Turn) -> int:
    return TURN_BYTES + turn.prompt.size + SEGMENT_BYTES * len(turn.chain)


def _start(answer: bytes) -> bytes:
    return answer.strip()[:ANSWER_START_BYTES]


def _endings(turn: Turn) -> Iterator[Hashable]:
    """The last two segments of the prompt, and then those of each shorter prefix. The preamble is never the first."""
    segments = turn.prompt.segments
    last = map(_DIGEST, reversed(segments))
    before_last = map(_DIGEST, islice(reversed(segments), 1, len(segments) - turn.prompt.preamble))
    return zip(repeat(("last two", turn.chain[0])), zip_longest(last, before_last))


def _fuzzy_keys(turn: Turn) -> Iterator[Hashable]:
    prompt, owner = turn.prompt, turn.chain[0]
    if prompt.preamble:
        yield "preamble", turn.chain[prompt.preamble]
    for segment in prompt.segments[: min(prompt.preamble + 1, 4)]:
        yield "start", owner, segment.text[:EDGE_BYTES]
        if len(segment.text) > EDGE_BYTES:
            yield "end", owner, segment.text[-EDGE_BYTES:]
            yield "size", owner, segment.role, segment.size
