"""What one backend's caches are expected to do with a prompt, learned from what they did with earlier ones."""

from __future__ import annotations

from collections import defaultdict

from msgspec import Struct
from msgspec.structs import replace

from cache.breakpoints import will_go_on, worth_marking
from cache.forks import Fork, Forks
from cache.history import Sighting, Turn
from cache.index import Holding, Shelf, Site
from cache.rules import LOOKBACK_SEGMENTS, Rules
from cache.tokens import LEAST_TELLING_TOKENS, TokenCounter, is_plausible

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
    forks: list[Fork]
    """Where it leaves what the cache holds, if that is within its tools and instructions."""


class Reliability:
    """How often a backend has had what it should have had."""

    def __init__(self) -> None:
        self.share = self._mean = 1.0
        self._samples = 1

    def note(self, kept_its_word: bool) -> None:
        self._samples = min(self._samples + 1, RELIABILITY_WINDOW)
        self._mean += (kept_its_word - self._mean) / self._samples
        self.share = 1.0 if self._mean >= TRUSTED else self._mean


class Forecaster:
    def __init__(self) -> None:
        self.counter = TokenCounter()
        self.shelves: defaultdict[int, Shelf] = defaultdict(Shelf)
        self._forks = Forks(self.counter)
        self._reliability = Reliability()
        self._is_undone: dict[tuple[str, str], bool] = {}
        """By reordering and role: whether the engine or its template sorts it away."""

    def outlook(self, sighting: Sighting, site: Site, now: float, own_marks: dict[int, float], repair: bool) -> Outlook:
        """`own_marks` are the client's breakpoints, if they reach this backend."""
        rules, turn, shelf = site.rules, sighting.turn, self.shelves[site.replica]
        places_marks = repair and rules.keeps == "breakpoints" and not own_marks
        held, marks = self._held(sighting, site, now, own_marks, places_marks)
        due = self._prefix_tokens(turn, held, shelf)
        estimated = self.counter.prefix(turn.prompt, held) if held else 0
        prompt_tokens = round(due + self.counter.prefix(turn.prompt, len(turn.prompt.segments)) - estimated)

        forks = []
        if rules.keeps == "every_prefix":
            if held < turn.prompt.preamble:
                forks = self._forks.find(turn, shelf, site, now)
            due = (
                self._forks.hit_tokens(forks, prompt_tokens) if forks else due + self._run_on(sighting, site, now, held)
            )
            if (reordering := _reordering(sighting)) and self._is_undone.get(reordering):
                due = max(due, self._tokens_if_sorted(sighting, site, now))
        due = _granted(min(round(due), prompt_tokens - rules.keeps_answer), rules)  # an engine must process one token

        cached = round(due * self._reliability.share)
        warm = max(self._warm_tokens(sighting, rules, prompt_tokens, marks), cached)
        written = max(self._kept_tokens(sighting, rules, prompt_tokens, marks, repair) - cached, 0)
        return Outlook(
            site, prompt_tokens, held, due, cached, warm, written, marks, places_marks and bool(marks), forks
        )

    def learn(
        self, sighting: Sighting, outlook: Outlook, tokens: int | None, cached: int | None, sent_at: float
    ) -> None:
        """The backend has read the prompt, and reported these counts."""
        if cached is not None:
            self._learn_from_hit(sighting, outlook, cached, sent_at)
        if tokens:
            self.counter.learn(sighting.turn.prompt, tokens)
        tokens = tokens or outlook.prompt_tokens
        if tokens >= outlook.site.rules.minimum_tokens:
            self._shelve(sighting.turn, outlook, tokens, sent_at)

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

    def _prefix_tokens(self, turn: Turn, length: int, shelf: Shelf) -> float:
        """Exact where an earlier request ended there."""
        holding = shelf.get(turn.chain[length]) if length else None
        if holding is None:
            return 0.0
        return (
            holding.tokens if holding.segments == length else holding.scale * self.counter.prefix(turn.prompt, length)
        )

    def _run_on(self, sighting: Sighting, site: Site, now: float, held: int) -> float:
        """A hit goes past the last whole segment: into a changed one, or through the answer that was generated."""
        relative, prompt, shelf = sighting.relative, sighting.turn.prompt, self.shelves[site.replica]
        if relative is None or held != sighting.shared or held == len(prompt.segments):
            return 0
        if sighting.difference is None:
            is_echoed = relative.answer_start and relative.answer_start in prompt.segments[held].text
            return relative.answer_tokens if is_echoed and site.rules.keeps_answer and relative.site == site else 0
        holding = shelf.get(relative.chain[held + 1])
        if not (holding and shelf.holds(relative.chain[held + 1], site, now)):
            return 0
        counted_already = self.counter.count(0, 0, 0) if held else 0  # the template's opening
        return holding.scale * (self.counter.count(sighting.difference.shared_bytes, 0, 1) - counted_already)

    def _tokens_if_sorted(self, sighting: Sighting, site: Site, now: float) -> float:
        """What it would share with its relative, but for the segment that is only reordered."""
        relative, shelf, length = sighting.relative, self.shelves[site.replica], sighting.shared + 1
        assert relative, "a reordering is found by comparing with one"
        for was, now_is in zip(relative.prompt.segments[length:], sighting.turn.prompt.segments[length:], strict=False):
            if was.digest != now_is.digest:
                break
            length += 1
        return self._prefix_tokens(relative, length, shelf) if shelf.holds(relative.chain[length], site, now) else 0

    def _warm_tokens(self, sighting: Sighting, rules: Rules, prompt_tokens: int, marks: dict[int, float]) -> int:
        if not (sighting.continues and sighting.shared and (marks or rules.keeps != "breakpoints")):
            return 0
        warm = self.counter.prefix(sighting.turn.prompt, sighting.shared)
        return round(min(warm, prompt_tokens) * self._reliability.share) if warm >= rules.minimum_tokens else 0

    def _kept_tokens(
        self, sighting: Sighting, rules: Rules, prompt_tokens: int, marks: dict[int, float], repair: bool
    ) -> int:
        """What a cache that charges for writes will hold afterwards."""
        if not rules.charges_writes:
            return 0
        keeps_all = rules.keeps == "every_prefix" and (will_go_on(sighting) or not repair)
        kept = self.counter.prefix(sighting.turn.prompt, max(marks)) if marks else prompt_tokens * keeps_all
        return round(min(kept, prompt_tokens)) if kept >= rules.minimum_tokens else 0

    def _learn_from_hit(self, sighting: Sighting, outlook: Outlook, cached: int, sent_at: float) -> None:
        if (reordering := _reordering(sighting)) and outlook.held <= sighting.shared:
            if_sorted = self._tokens_if_sorted(sighting, outlook.site, sent_at)
            if self._is_undone.get(reordering) or if_sorted - outlook.due_tokens >= LEAST_TELLING_TOKENS:
                self._is_undone[reordering] = cached >= 0.95 * if_sorted > 0
            if self._is_undone.get(reordering):
                return
        if outlook.forks:
            self._forks.learn(outlook.forks, outlook.prompt_tokens, cached)
        # While the layout is in doubt, a short hit is no fault of the backend's.
        if min([outlook.due_tokens, *(fork.tokens for fork in outlook.forks)]) >= LEAST_TELLING_TOKENS:
            self._reliability.note(cached >= outlook.due_tokens / 2)

    def _shelve(self, turn: Turn, outlook: Outlook, tokens: int, sent_at: float) -> None:
        site, prompt, shelf = outlook.site, turn.prompt, self.shelves[outlook.site.replica]
        count = len(prompt.segments)
        scale = tokens / max(self.counter.prefix(prompt, count), 1)
        # A count that the text cannot explain still tells how long this prompt is, but no shorter one.
        scale = scale if 0.8 < scale < 1.25 or is_plausible(prompt, tokens) else min(scale, 1.0)

        def holding(lifetime_seconds: float | None) -> Holding:
            return Holding(sent_at, lifetime_seconds, site.epoch, turn.settings, count, tokens, scale)

        if site.rules.keeps == "every_prefix":
            shelf.extend(turn.chain, outlook.held, holding(site.rules.lifetime_seconds))
            for layout in [fork.layout for fork in outlook.forks]:
                shelf.put_parts(layout.prefixes(0, len(layout.text)), turn.chain[prompt.preamble])
            return
        if outlook.held and (read := shelf.get(turn.chain[outlook.held])):  # a read renews it
            shelf.put([turn.chain[outlook.held]], replace(read, at=sent_at))
        for length, lifetime_seconds in outlook.marks.items():
            if length != outlook.held and scale * self.counter.prefix(prompt, length) >= site.rules.minimum_tokens:
                shelf.put([turn.chain[length]], holding(lifetime_seconds))


def _granted(tokens: int, rules: Rules) -> int:
    return tokens // rules.step_tokens * rules.step_tokens if tokens >= rules.minimum_tokens else 0


def _reordering(sighting: Sighting) -> tuple[str, str] | None:
    difference = sighting.difference
    if difference is None or difference.change not in ("key_order", "tool_order"):
        return None
    return difference.change, sighting.turn.prompt.segments[difference.at].role
