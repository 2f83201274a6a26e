"""How far a hit runs into tools and instructions that a cache has seen only in other versions.

It ends where they fork from the closest version. Where that is, in tokens, depends on whether the chat template puts
the tools first, and on the words that it adds: both are learned from reported hits.
"""

from __future__ import annotations

from bisect import bisect_left

from msgspec import Struct

from cache.history import Turn
from cache.index import CacheId, PrefixIndex
from cache.layout import HASHED_LENGTHS, PreambleLayout
from cache.recent import Recent
from cache.tokens import LEAST_INFORMATIVE_TOKENS

MINOR_SHARE = 0.1
"""Of a prompt. llama.cpp takes an empty slot rather than reuse less."""


class KnownFork(Struct, frozen=True, gc=False):
    """A fork whose hit was reported. Others nearby are measured from it."""

    weight: float
    tokens: int


START = KnownFork(0, 3)  # a template's first words


class Fork(Struct, frozen=True, gc=False):
    layout: PreambleLayout
    shared_bytes: int = 0
    weight: float = 0
    tokens: float = 0
    """Expected to be a hit, if the layout is the right one."""


class Forks:
    def __init__(self) -> None:
        self._tools_come_first: bool | None = None
        self._is_order_proven = False
        self._skips_minor_hits = False
        self._known_forks: Recent[int, KnownFork] = Recent(4096)
        """By prefix: the nearest that lies at or just after its end."""

    def find(self, turn: Turn, preamble_tokens: float, index: PrefixIndex, cache_id: CacheId, now: float) -> list[Fork]:
        """In the likelier layout, and in the other while that is still possible."""
        first = cache_id.rules.tools_come_first if self._tools_come_first is None else self._tools_come_first
        is_in_doubt = turn.prompt.has_tools and turn.prompt.preamble > 1 and not self._is_order_proven
        layouts = [
            PreambleLayout.of(turn, order, cache_id.rules.rebuilds_tools)
            for order in (first, not first)[: 1 + is_in_doubt]
        ]
        return [self._fork(layout, preamble_tokens, index, cache_id, now) for layout in layouts]

    def hit_tokens(self, forks: list[Fork], prompt_tokens: int) -> float:
        tokens = forks[0].tokens
        return 0 if self._skips_minor_hits and tokens < MINOR_SHARE * prompt_tokens else tokens

    def learn(self, forks: list[Fork], prompt_tokens: int, cached: int) -> None:
        ranked = sorted(forks, key=lambda fork: abs(fork.tokens - cached))
        best, lead = ranked[0], ranked[0].tokens - ranked[-1].tokens
        if abs(lead) >= LEAST_INFORMATIVE_TOKENS and not self._is_order_proven:
            self._tools_come_first = best.layout.tools_come_first
            self._is_order_proven = lead > 0  # a short hit may be an eviction
        if 0 < max(best.tokens, cached) < MINOR_SHARE * prompt_tokens:
            self._skips_minor_hits = not cached
        # A hit that is well short of the fork tells of a version that was lost, and not of this place.
        if cached and best.tokens * 0.9 - 8 <= cached <= best.tokens * 1.3 + LEAST_INFORMATIVE_TOKENS:
            for prefix in best.layout.prefixes(best.shared_bytes * 0.8 - 16, best.shared_bytes):
                if (known := self._known_forks.get(prefix)) and known.weight < best.weight:
                    break
                self._known_forks.put(prefix, KnownFork(best.weight, cached))

    def _fork(self, layout: PreambleLayout, tokens: float, index: PrefixIndex, cache_id: CacheId, now: float) -> Fork:
        def is_new(size: int) -> bool:
            return size > len(layout.text) or not index.holds_part(layout.prefix(size), cache_id, now)

        first_new = bisect_left(HASHED_LENGTHS, True, key=is_new)
        if not first_new:
            return Fork(layout)
        shared = HASHED_LENGTHS[first_new - 1]
        weight = layout.weight(min(round(shared * 1.025), len(layout.text)))  # halfway to the next hashed length
        per_weight = tokens / max(layout.weight(len(layout.text)), 1)
        known_fork = next(filter(None, map(self._known_forks.get, layout.prefixes(0, shared))), START)
        return Fork(layout, shared, weight, max(known_fork.tokens + per_weight * (weight - known_fork.weight), 1))
