"""What one backend's caches are expected to do with a prompt, learned from what they did with earlier ones."""

from __future__ import annotations

from collections import defaultdict

from msgspec import Struct
from msgspec.structs import replace

from cache.breakpoints import will_go_on, worth_marking
from cache.difference import overlap
from cache.history import Sighting
from cache.index import Holding, Shelf, Site
from cache.rules import LOOKBACK_SEGMENTS
from cache.tokens import TokenCounter, is_plausible

LEAST_TELLING_TOKENS = 64
"""A smaller hit or miss says nothing of how a cache behaves."""
TRUSTED = 0.9
RELIABILITY_WINDOW = 20


class Outlook(Struct, gc=False):
    site: Site
    prompt_tokens: int
    held: int
    """The longest prefix that the cache should hold, in segments."""
    due_tokens: int
    """What should be a hit, by the rules."""
    cached_tokens: int
    """What is expected to be, given how this backend has kept to them."""
    warm_tokens: int
    """What would be, if the conversation had been here all along."""
    write_tokens: int
    marks: dict[int, float]
    """For a cache that keeps only some prefixes: those it will keep, with their lifetimes in seconds."""
    places_marks: bool
    """They are Stoker's breakpoints rather than the client's."""


class Forecaster:
    def __init__(self) -> None:
        self.counter = TokenCounter()
        self.shelves: defaultdict[int, Shelf] = defaultdict(Shelf)
        self._reliability, self._samples = 1.0, 1

    def outlook(self, sighting: Sighting, site: Site, now: float, own_marks: dict[int, float], repair: bool) -> Outlook:
        """`own_marks` are the client's breakpoints, if they reach this backend."""
        rules, prompt = site.rules, sighting.turn.prompt
        places_marks = repair and rules.keeps == "breakpoints" and not own_marks
        held, marks = self._held(sighting, site, now, own_marks, places_marks)
        holding = self.shelves[site.replica].get(sighting.turn.chain[held]) if held else None
        held_tokens, estimated = self._tokens(sighting, held, holding), self.counter.prefix(prompt, held) * bool(held)
        prompt_tokens = round(held_tokens + self.counter.prefix(prompt, len(prompt.segments)) - estimated)

        due = held_tokens
        if rules.keeps == "every_prefix":
            due = self._to_the_token(sighting, site, now, held, held_tokens)
        due = min(round(due), prompt_tokens - rules.keeps_answer)  # an engine must process one token, to answer
        due = due // rules.step_tokens * rules.step_tokens if due >= rules.minimum_tokens else 0

        reliability = 1.0 if self._reliability >= TRUSTED else self._reliability
        cached = round(due * reliability)
        can_warm = sighting.continues and (bool(marks) or rules.keeps != "breakpoints")
        warm = self.counter.prefix(prompt, sighting.shared) if can_warm and sighting.shared else 0
        warm = max(round(min(warm, prompt_tokens) * reliability) if warm >= rules.minimum_tokens else 0, cached)
        written = 0
        if rules.charges_writes and (marks or (rules.keeps == "every_prefix" and (will_go_on(sighting) or not repair))):
            kept = self.counter.prefix(prompt, max(marks)) if marks else prompt_tokens
            written = max(round(min(kept, prompt_tokens)) - cached, 0) if kept >= rules.minimum_tokens else 0
        return Outlook(site, prompt_tokens, held, due, cached, warm, written, marks, places_marks and bool(marks))

    def learn(
        self, sighting: Sighting, outlook: Outlook, tokens: int | None, cached: int | None, sent_at: float
    ) -> None:
        """The backend has read the prompt, and reported these counts."""
        turn, site, prompt = sighting.turn, outlook.site, sighting.turn.prompt
        if tokens:
            self.counter.learn(prompt, tokens)
        if cached is not None and outlook.due_tokens >= LEAST_TELLING_TOKENS:
            self._samples = min(self._samples + 1, RELIABILITY_WINDOW)
            kept_its_word = cached >= outlook.due_tokens / 2
            self._reliability += (kept_its_word - self._reliability) / self._samples
        tokens = tokens or outlook.prompt_tokens
        if tokens < site.rules.minimum_tokens:
            return
        count = len(prompt.segments)
        scale = tokens / max(self.counter.prefix(prompt, count), 1)
        # A count that the text cannot explain still tells how long this prompt is, but no shorter one.
        scale = scale if 0.8 < scale < 1.25 or is_plausible(prompt, tokens) else min(scale, 1.0)

        def holding(lifetime_seconds: float | None) -> Holding:
            return Holding(sent_at, lifetime_seconds, site.epoch, turn.settings, count, tokens, scale)

        shelf = self.shelves[site.replica]
        if site.rules.keeps == "every_prefix":
            shelf.put(turn.chain, holding(site.rules.lifetime_seconds))
            return
        if outlook.held and (read := shelf.get(turn.chain[outlook.held])):  # a read renews it
            shelf.put([turn.chain[outlook.held]], replace(read, at=sent_at))
        for length, lifetime_seconds in outlook.marks.items():
            if length != outlook.held and scale * self.counter.prefix(prompt, length) >= site.rules.minimum_tokens:
                shelf.put([turn.chain[length]], holding(lifetime_seconds))

    def _held(
        self, sighting: Sighting, site: Site, now: float, own_marks: dict[int, float], places_marks: bool
    ) -> tuple[int, dict[int, float]]:
        turn, rules, shelf = sighting.turn, site.rules, self.shelves[site.replica]
        prompt, count = turn.prompt, len(turn.prompt.segments)
        if rules.keeps == "every_prefix":
            return shelf.longest(turn.chain, site, now), {}

        def is_readable(length: int) -> bool:
            holding = shelf.get(turn.chain[length])
            if holding is None or not shelf.holds(turn.chain[length], site, now):
                return False
            return rules.keeps == "whole_prompts" or length <= prompt.preamble or holding.settings == turn.settings

        if rules.keeps == "breakpoints" and not places_marks:
            in_reach = {length for mark in own_marks for length in range(mark, max(mark - LOOKBACK_SEGMENTS, 0), -1)}
            return max(filter(is_readable, in_reach), default=0), own_marks
        held = next(filter(is_readable, range(count, 0, -1)), 0)
        lengths = worth_marking(sighting, held) if places_marks else {count, sighting.shared} - {0}
        # A mark on too little is ignored at no charge, so the estimate gets the benefit of the doubt.
        long_enough = (each for each in lengths if 1.5 * self.counter.prefix(prompt, each) >= rules.minimum_tokens)
        return held, dict.fromkeys(sorted(long_enough), rules.lifetime_seconds or 0.0)

    def _tokens(self, sighting: Sighting, held: int, holding: Holding | None) -> float:
        if holding is None:
            return 0.0
        if holding.segments == held:
            return holding.tokens
        return holding.scale * self.counter.prefix(sighting.turn.prompt, held)

    def _to_the_token(self, sighting: Sighting, site: Site, now: float, held: int, held_tokens: float) -> float:
        """A hit runs on past the last whole segment: into a changed one, or through the answer that was generated."""
        relative, prompt, shelf = sighting.relative, sighting.turn.prompt, self.shelves[site.replica]
        system_is_first = prompt.has_tools and prompt.preamble > 1 and not site.rules.tools_come_first
        if system_is_first and held == 1:
            held_tokens = 0.0
        if relative is None or held != sighting.shared or held == len(prompt.segments):
            return held_tokens
        if (difference := sighting.difference) is None:
            is_echoed = relative.answer_start and relative.answer_start in prompt.segments[held].text
            was_made_here = site.rules.keeps_answer and relative.site == site
            return held_tokens + (relative.answer_tokens if is_echoed and was_made_here else 0)
        if not shelf.holds(relative.chain[held + 1], site, now):
            return held_tokens
        holding = shelf.get(relative.chain[held + 1])
        scale, count = holding.scale if holding else 1.0, self.counter.count
        if prompt.segments[held].role != "tools":
            within = count(difference.shared_bytes, 0, 1) - (count(0, 0, 0) if held_tokens else 0)
            return held_tokens + scale * within
        if not (system_is_first and relative.prompt.preamble > relative.prompt.has_tools):
            return scale * count(0, difference.shared_bytes, 1)
        was, now_is = relative.prompt.segments[relative.prompt.has_tools], prompt.segments[1]
        if was.digest == now_is.digest:
            return scale * count(now_is.size, difference.shared_bytes, 2)
        return scale * count(overlap(was, now_is)[0], 0, 1)
