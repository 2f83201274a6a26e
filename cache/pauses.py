"""How long conversations pause.

Time is counted in *steps*, each a little shorter than a short-lived entry. Step 0 begins when a request is sent, and a
refresh at the start of step k keeps the entry for a request that comes during it. A pause is evidence whether or not
it was refreshed, so nothing is spent on exploring, and a conversation that never returns counts against every step.
"""

from __future__ import annotations

from typing import NamedTuple

_SPANS = (1, 1, 1, 2, 3, 5, 7, 8, 12)
"""Long pauses are rare, so this many steps in a row share their evidence."""
_SPAN_OF_STEP = tuple(span for span, steps in enumerate(_SPANS) for _ in range(steps))
MAX_STEPS = len(_SPAN_OF_STEP)

REMEMBERED_PAUSES = 500
"""Older evidence fades, since traffic changes."""
FIRST_GUESS_WEIGHT = 4
EVERYONES_WEIGHT = 10
"""In a conversation's odds, the others' pauses count as this many of its own."""
EVERYONES_TURNS = 40
"""The same for step 0, which every turn reaches."""


class Odds(NamedTuple):
    """For one step, given that the conversation is idle at its start."""

    returns: float
    reuses: float
    """That it returns, times the share of the entry that it then has a use for."""


FIRST_GUESS = (Odds(0.9, 0.9), Odds(0.2, 0.2), *[Odds(0.0, 0.0)] * (len(_SPANS) - 2))
"""One refresh pays, until a few conversations have failed to return."""


class Pauses:
    """Those of one conversation, or of many."""

    __slots__ = ("_reached", "_returned", "_reused")

    def __init__(self) -> None:
        self._reached, self._returned, self._reused = ([0.0] * len(_SPANS) for _ in range(3))

    def note_idle(self, step: int) -> None:
        """It counts as lost until it returns, so a crowd that falls silent at once is not all refreshed on a guess."""
        if step == 1:
            for counts in (self._reached, self._returned, self._reused):
                counts[:] = [count * (1 - 1 / REMEMBERED_PAUSES) for count in counts]
        self._reached[_SPAN_OF_STEP[step]] += 1

    def note_return(self, step: int, reused_share: float) -> None:
        self._returned[_SPAN_OF_STEP[step]] += 1
        self._reused[_SPAN_OF_STEP[step]] += reused_share

    def odds(self, everyone: Pauses) -> list[Odds]:
        """For each step."""
        by_span = []
        for span, guess in enumerate(FIRST_GUESS):
            usual = everyone._updated(span, guess, FIRST_GUESS_WEIGHT)
            by_span.append(self._updated(span, usual, _SPANS[span] * EVERYONES_WEIGHT if span else EVERYONES_TURNS))
        return [by_span[span] for span in _SPAN_OF_STEP]

    def _updated(self, span: int, prior: Odds, weight: float) -> Odds:
        # A turn that may yet be followed at once is no sign of a long pause, so step 0 counts only those that are over.
        reached = weight + (
            max(self._reached[span], self._returned[span]) if span else self._returned[0] + self._reached[1]
        )
        return Odds(
            (self._returned[span] + weight * prior.returns) / reached,
            (self._reused[span] + weight * prior.reuses) / reached,
        )
