"""What one backend's caches are expected to do with a prompt, learned from what they did with earlier ones."""

from __future__ import annotations

from collections import defaultdict

from msgspec import Struct
from msgspec.structs import replace

from cache.answer import Answer
from cache.breakpoints import will_go_on, worth_marking
from cache.forks import Fork, Forks
from cache.history import PrefixMatch, Turn
from cache.index import CacheEntry, CacheId, PrefixIndex
from cache.recent import Recent
from cache.rules import HOUR_SECONDS, LOOKBACK_SEGMENTS, Rules
from cache.tokens import LEAST_INFORMATIVE_TOKENS, TokenCounter, is_plausible

TRUSTED = 0.9
RELIABILITY_WINDOW = 20
SAVED_ANSWERS = 2048


class CachePrediction(Struct, gc=False):
    cache_id: CacheId
    prompt_tokens: int
    held: int
    """The longest prefix that the cache should hold, in segments."""
    nominal_tokens: int
    """What should be a hit, by the rules."""
    cached_tokens: int
    """What is expected to be, given how reliably this backend has followed them."""
    warm_tokens: int
    """What would be, if the conversation had been here all along."""
    write_tokens: int
    marks: dict[int, float]
    """For a cache that keeps only some prefixes: those it will keep, with their lifetimes in seconds."""
    places_marks: bool
    """They are Stoker's breakpoints rather than the client's."""
    forks: list[Fork]
    """Where it leaves what the cache holds, if that is within its tools and instructions."""
    lengthens_marks: bool = False
    """Stoker asks for an hour at every breakpoint."""

    def for_an_hour(self) -> CachePrediction:
        return replace(self, marks=dict.fromkeys(self.marks, HOUR_SECONDS), lengthens_marks=True)


class Reliability:
    """How often a backend's cache has really held a prefix that its rules say it should."""

    def __init__(self) -> None:
        self.share = self._mean = 1.0
        self._samples = 1

    def note(self, had_the_prefix: bool) -> None:
        self._samples = min(self._samples + 1, RELIABILITY_WINDOW)
        self._mean += (had_the_prefix - self._mean) / self._samples
        self.share = 1.0 if self._mean >= TRUSTED else self._mean


class CachePredictor:
    def __init__(self) -> None:
        self.counters: defaultdict[int, TokenCounter] = defaultdict(TokenCounter)
        self.indexes: defaultdict[int, PrefixIndex] = defaultdict(PrefixIndex)
        self.saved_answers: Recent[int, Answer] = Recent(SAVED_ANSWERS)
        """From before a restart, by the hash of their prompts."""
        self._forks = Forks()
        self._reliability = Reliability()
        self._ignores_reordering: dict[tuple[str, str], bool] = {}
        """By reordering and role: whether the engine or its template sorts it away."""

    def counter(self, turn: Turn) -> TokenCounter:
        """Each API key has its own, since a token's size depends on the kind of text as much as on the model."""
        return self.counters[turn.chain[0]]

    def predict(
        self, match: PrefixMatch, cache_id: CacheId, now: float, own_marks: dict[int, float], repair: bool
    ) -> CachePrediction:
        """`own_marks` are the client's breakpoints, if they reach this backend."""
        rules, turn, index = cache_id.rules, match.turn, self.indexes[cache_id.replica]
        counter = self.counter(turn)
        places_marks = repair and rules.keeps == "breakpoints" and not own_marks
        held, marks = self._held(match, cache_id, now, own_marks, places_marks)
        nominal = self._prefix_tokens(turn, held, index)
        estimated = counter.prefix(turn.prompt, held) if held else 0
        prompt_tokens = round(nominal + counter.prefix(turn.prompt, len(turn.prompt.segments)) - estimated)

        forks = []
        if rules.keeps == "every_prefix":
            if held < turn.prompt.preamble:
                forks = self._forks.find(turn, counter.prefix(turn.prompt, turn.prompt.preamble), index, cache_id, now)
            nominal = (
                self._forks.hit_tokens(forks, prompt_tokens)
                if forks
                else nominal + self._tokens_past_last_segment(match, cache_id, now, held)
            )
            if (reordering := _reordering(match)) and self._ignores_reordering.get(reordering):
                nominal = max(nominal, self._tokens_if_sorted(match, cache_id, now))
        most_cached = prompt_tokens - rules.keeps_answer  # an engine must process one token
        nominal = _rounded_by_rules(min(round(nominal), most_cached), rules)

        cached = round(nominal * self._reliability.share)
        warm = max(self._warm_tokens(match, rules, prompt_tokens, marks), cached)
        written = max(self._kept_tokens(match, rules, prompt_tokens, marks, repair) - cached, 0)
        return CachePrediction(
            cache_id, prompt_tokens, held, nominal, cached, warm, written, marks, places_marks and bool(marks), forks
        )

    def learn(
        self, match: PrefixMatch, prediction: CachePrediction, tokens: int | None, cached: int | None, sent_at: float
    ) -> None:
        """The backend has read the prompt, and reported these counts."""
        if cached is not None:
            self._learn_from_hit(match, prediction, cached, sent_at)
        if tokens:
            self.counter(match.turn).learn(match.turn.prompt, tokens)
        tokens = tokens or prediction.prompt_tokens
        if tokens >= prediction.cache_id.rules.minimum_tokens:
            self._add_to_index(match.turn, prediction, tokens, sent_at)

    def _held(
        self, match: PrefixMatch, cache_id: CacheId, now: float, own_marks: dict[int, float], places_marks: bool
    ) -> tuple[int, dict[int, float]]:
        turn, rules, index = match.turn, cache_id.rules, self.indexes[cache_id.replica]
        prompt, count, counter = turn.prompt, len(turn.prompt.segments), self.counter(turn)
        if rules.keeps == "every_prefix":
            return index.longest(turn.chain, cache_id, now), {}

        def is_readable(length: int) -> bool:
            entry = index.get(turn.chain[length])
            if entry is None or not index.holds(turn.chain[length], cache_id, now):
                return False
            return rules.keeps == "whole_prompts" or length <= prompt.preamble or entry.settings == turn.settings_digest

        if rules.keeps == "breakpoints" and not places_marks:
            in_reach = {length for mark in own_marks for length in range(mark, max(mark - LOOKBACK_SEGMENTS, 0), -1)}
            return max(filter(is_readable, in_reach), default=0), own_marks
        held = next(filter(is_readable, range(count, 0, -1)), 0)
        lengths = worth_marking(match, held) if places_marks else {count, match.shared} - {0}
        # A mark on too little is ignored at no charge, so the estimate gets the benefit of the doubt.
        long_enough = (each for each in lengths if 1.5 * counter.prefix(prompt, each) >= rules.minimum_tokens)
        return held, dict.fromkeys(sorted(long_enough), rules.lifetime_seconds or 0.0)

    def _prefix_tokens(self, turn: Turn, length: int, index: PrefixIndex) -> float:
        """Exact where an earlier request ended there."""
        entry = index.get(turn.chain[length]) if length else None
        if entry is None:
            return 0.0
        if entry.segments == length:
            return entry.tokens
        return entry.scale * self.counter(turn).prefix(turn.prompt, length)

    def _tokens_past_last_segment(self, match: PrefixMatch, cache_id: CacheId, now: float, held: int) -> float:
        """A hit goes past the last whole segment: into a changed one, or through the answer that was generated."""
        earlier_turn, prompt, index = match.earlier_turn, match.turn.prompt, self.indexes[cache_id.replica]
        if held == len(prompt.segments):
            return 0
        if earlier_turn is None or held != match.shared:
            answer = self.saved_answers.get(match.turn.chain[held]) if cache_id.rules.keeps_answer else None
            return answer.tokens if answer and answer.is_echoed_in(prompt.segments[held].text) else 0
        if match.difference is None:
            is_echoed = earlier_turn.answer_start and earlier_turn.answer_start in prompt.segments[held].text
            return (
                earlier_turn.answer_tokens
                if is_echoed and cache_id.rules.keeps_answer and cache_id.is_same_cache(earlier_turn.cache_id)
                else 0
            )
        entry = index.get(earlier_turn.chain[held + 1])
        if not (entry and index.holds(earlier_turn.chain[held + 1], cache_id, now)):
            return 0
        counter = self.counter(match.turn)
        counted_already = counter.count(0, 0, 0) if held else 0  # the template's opening
        return entry.scale * (counter.count(match.difference.shared_bytes, 0, 1) - counted_already)

    def _tokens_if_sorted(self, match: PrefixMatch, cache_id: CacheId, now: float) -> float:
        """What it would share with the earlier turn, but for the segment that is only reordered."""
        earlier_turn, index, length = match.earlier_turn, self.indexes[cache_id.replica], match.shared + 1
        assert earlier_turn, "a reordering is found by comparing with one"
        for was, now_is in zip(
            earlier_turn.prompt.segments[length:], match.turn.prompt.segments[length:], strict=False
        ):
            if was.digest != now_is.digest:
                break
            length += 1
        return (
            self._prefix_tokens(earlier_turn, length, index)
            if index.holds(earlier_turn.chain[length], cache_id, now)
            else 0
        )

    def _warm_tokens(self, match: PrefixMatch, rules: Rules, prompt_tokens: int, marks: dict[int, float]) -> int:
        if not (match.continues and match.shared and (marks or rules.keeps != "breakpoints")):
            return 0
        warm = self.counter(match.turn).prefix(match.turn.prompt, match.shared)
        return round(min(warm, prompt_tokens) * self._reliability.share) if warm >= rules.minimum_tokens else 0

    def _kept_tokens(
        self, match: PrefixMatch, rules: Rules, prompt_tokens: int, marks: dict[int, float], repair: bool
    ) -> int:
        """What a cache that charges for writes will hold afterwards."""
        if not rules.charges_writes:
            return 0
        keeps_all = rules.keeps == "every_prefix" and (will_go_on(match) or not repair)
        kept = self.counter(match.turn).prefix(match.turn.prompt, max(marks)) if marks else prompt_tokens * keeps_all
        return round(min(kept, prompt_tokens)) if kept >= rules.minimum_tokens else 0

    def _learn_from_hit(self, match: PrefixMatch, prediction: CachePrediction, cached: int, sent_at: float) -> None:
        if (reordering := _reordering(match)) and prediction.held <= match.shared:
            if_sorted = self._tokens_if_sorted(match, prediction.cache_id, sent_at)
            if (
                self._ignores_reordering.get(reordering)
                or if_sorted - prediction.nominal_tokens >= LEAST_INFORMATIVE_TOKENS
            ):
                self._ignores_reordering[reordering] = cached >= 0.95 * if_sorted > 0
            if self._ignores_reordering.get(reordering):
                return
        if prediction.forks:
            self._forks.learn(prediction.forks, prediction.prompt_tokens, cached)
        # While the layout is in doubt, a short hit is no fault of the backend's.
        if min([prediction.nominal_tokens, *(fork.tokens for fork in prediction.forks)]) >= LEAST_INFORMATIVE_TOKENS:
            self._reliability.note(cached >= prediction.nominal_tokens / 2)

    def _add_to_index(self, turn: Turn, prediction: CachePrediction, tokens: int, sent_at: float) -> None:
        cache_id, prompt, index = prediction.cache_id, turn.prompt, self.indexes[prediction.cache_id.replica]
        count, counter = len(prompt.segments), self.counter(turn)
        scale = tokens / max(counter.prefix(prompt, count), 1)
        # A count that the text cannot explain still tells how long this prompt is, but no shorter one.
        scale = scale if 0.8 < scale < 1.25 or is_plausible(prompt, tokens) else min(scale, 1.0)

        def entry(lifetime_seconds: float | None) -> CacheEntry:
            return CacheEntry(sent_at, lifetime_seconds, cache_id.epoch, turn.settings_digest, count, tokens, scale)

        if cache_id.rules.keeps == "every_prefix":
            index.extend(turn.chain, prediction.held, entry(cache_id.rules.lifetime_seconds))
            for layout in [fork.layout for fork in prediction.forks]:
                index.put_parts(layout.prefixes(0, len(layout.text)), turn.chain[prompt.preamble])
            return
        if prediction.held and (read := index.get(turn.chain[prediction.held])):  # a read renews it
            index.put([turn.chain[prediction.held]], replace(read, at=sent_at))
        for length, lifetime_seconds in prediction.marks.items():
            if length != prediction.held and scale * counter.prefix(prompt, length) >= cache_id.rules.minimum_tokens:
                index.put([turn.chain[length]], entry(lifetime_seconds))


def _rounded_by_rules(tokens: int, rules: Rules) -> int:
    return tokens // rules.step_tokens * rules.step_tokens if tokens >= rules.minimum_tokens else 0


def _reordering(match: PrefixMatch) -> tuple[str, str] | None:
    difference = match.difference
    if difference is None or difference.change not in ("key_order", "tool_order"):
        return None
    return difference.change, match.turn.prompt.segments[difference.at].role
