"""The cache package's face: recognise a prompt, foresee each cache's answer to it, and learn from the real one."""

from __future__ import annotations

from collections import defaultdict
from math import gcd

from msgspec import Struct

from cache.config import DEFAULT_MEMORY_BYTES
from cache.diagnosis import Miss, diagnose
from cache.forecast import Forecaster, Outlook
from cache.history import History, Sighting
from cache.index import Site
from cache.tool_order import ToolOrder
from cache.volatile import VolatileLines

LARGEST_PAGE_TOKENS = 64


class Report(Struct, frozen=True):
    """What a backend said of a prompt that it has read. `None` is a count that it did not give."""

    prompt_tokens: int | None
    cached_tokens: int | None
    answer_tokens: int = 0
    answer: str = ""


class Monitor:
    def __init__(self, memory_bytes: int = DEFAULT_MEMORY_BYTES) -> None:
        self.history = History(memory_bytes)
        self.tool_order = ToolOrder()
        self.volatile_lines = VolatileLines()
        self._forecasters: defaultdict[tuple[str, str], Forecaster] = defaultdict(Forecaster)
        self._pages: defaultdict[tuple[str, str], int] = defaultdict(lambda: LARGEST_PAGE_TOKENS)

    def remember(self, sighting: Sighting) -> None:
        """The request is going ahead."""
        turn, relative, harm = sighting.turn, sighting.relative, sighting.harmful_difference
        if relative and harm and harm.change == "volatile_text":
            before, after = (each.prompt.segments[harm.at] for each in (relative, turn))
            if after.role == "system":
                self.volatile_lines.note(turn.chain[0], before.text, after.text)
        self.history.remember(sighting)

    def outlook(self, sighting: Sighting, site: Site, now: float, own_marks: dict[int, float], repair: bool) -> Outlook:
        return self._forecasters[site.backend].outlook(sighting, site, now, own_marks, repair)

    def settle(self, sighting: Sighting, outlook: Outlook, report: Report, sent_at: float) -> Miss | None:
        """None for a hit, and when the backend did not say."""
        forecaster, miss = self._forecasters[outlook.site.backend], None
        if report.cached_tokens is not None:
            tokens = report.prompt_tokens or outlook.prompt_tokens
            # Engines keep whole pages, of a size that divides every count that they report.
            page = self._pages[outlook.site.backend] = gcd(self._pages[outlook.site.backend], report.cached_tokens)
            miss = diagnose(sighting, outlook, forecaster, tokens, report.cached_tokens, page, sent_at)
        forecaster.learn(sighting, outlook, report.prompt_tokens, report.cached_tokens, sent_at)
        turn = sighting.turn
        turn.site, turn.tokens, turn.answer_tokens = outlook.site, report.prompt_tokens, report.answer_tokens
        self.history.note_answer(turn, report.answer)
        return miss
