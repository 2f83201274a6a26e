"""The cache package's entry point: match a prompt to earlier ones, predict its hit, and learn from the real one."""

from __future__ import annotations

from collections import defaultdict
from math import gcd

from msgspec import Struct

from cache.config import DEFAULT_MEMORY_BYTES
from cache.diagnosis import Miss, diagnose
from cache.history import PrefixMatch, PromptHistory
from cache.index import CacheId
from cache.prediction import CachePrediction, CachePredictor
from cache.tool_order import ToolOrder
from cache.volatile import VolatileLines

LARGEST_PAGE_TOKENS = 64


class ReportedCounts(Struct, frozen=True):
    """What a backend said of a prompt that it has read. `None` is a count that it did not give."""

    prompt_tokens: int | None
    cached_tokens: int | None
    answer_tokens: int = 0
    answer: str = ""


class Monitor:
    def __init__(self, memory_bytes: int = DEFAULT_MEMORY_BYTES) -> None:
        self.history = PromptHistory(memory_bytes)
        self.tool_order = ToolOrder()
        self.volatile_lines = VolatileLines()
        self.predictors: defaultdict[tuple[str, str], CachePredictor] = defaultdict(CachePredictor)
        self.lessons = 0
        """How many requests it has learned from."""
        self._pages: defaultdict[tuple[str, str], int] = defaultdict(lambda: LARGEST_PAGE_TOKENS)

    def remember(self, match: PrefixMatch) -> None:
        """The request is going ahead."""
        turn, earlier_turn, harm = match.turn, match.earlier_turn, match.harmful_difference
        if earlier_turn and harm and harm.change == "volatile_text":
            before, after = (each.prompt.segments[harm.at] for each in (earlier_turn, turn))
            if after.role == "system":
                self.volatile_lines.note(turn.chain[0], before.text, after.text)
        self.history.remember(match)

    def predict(
        self, match: PrefixMatch, cache_id: CacheId, now: float, own_marks: dict[int, float], repair: bool
    ) -> CachePrediction:
        return self.predictors[cache_id.backend].predict(match, cache_id, now, own_marks, repair)

    def settle(
        self, match: PrefixMatch, prediction: CachePrediction, report: ReportedCounts, sent_at: float
    ) -> Miss | None:
        """None for a hit, and when the backend did not say."""
        predictor, miss = self.predictors[prediction.cache_id.backend], None
        if report.cached_tokens is not None:
            tokens = report.prompt_tokens or prediction.prompt_tokens
            # Engines keep whole pages, of a size that divides every count that they report.
            page = self._pages[prediction.cache_id.backend] = gcd(
                self._pages[prediction.cache_id.backend], report.cached_tokens
            )
            miss = diagnose(match, prediction, predictor, tokens, report.cached_tokens, page, sent_at)
        predictor.learn(match, prediction, report.prompt_tokens, report.cached_tokens, sent_at)
        self.lessons += 1
        turn = match.turn
        turn.cache_id, turn.tokens, turn.answer_tokens = prediction.cache_id, report.prompt_tokens, report.answer_tokens
        self.history.note_answer(turn, report.answer)
        return miss
