"""Changing one setting at a time, and keeping a change only if it wins beyond noise."""

from __future__ import annotations

import math
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from dataclasses import dataclass
from statistics import median
from typing import NamedTuple

from backends.tuning.settings import Settings
from backends.tuning.variants import Variant

ROUNDS = 3
LEAST_GAIN = 1.03
GREATEST_LOSS = 1.05
"""For either workload, so that one kind of user does not pay for the other's gain."""


class Times(NamedTuple):
    """The seconds that each workload took."""

    chat: float
    agent: float

    @property
    def overall(self) -> float:
        return math.sqrt(self.chat * self.agent)


Measure = Callable[[Settings], Awaitable[Times | None]]
"""Starts the engine with these settings and times it. None if it does not run with them."""


@dataclass(frozen=True, slots=True)
class Comparison:
    variant: Variant
    times: Times | None
    incumbent_times: Times
    settings: Settings
    """The best so far."""
    is_kept: bool = False


async def search(
    settings: Settings, times: Times, variants: Sequence[Variant], measure: Measure
) -> AsyncIterator[Comparison]:
    """Starts from `settings`, which took `times`. It may be stopped after any trial."""
    for variant in variants:
        if variant.arguments == settings.get(variant.setting, ()):
            continue
        challenger = {**settings, variant.setting: variant.arguments}
        challenger_times = await measure(challenger)
        is_kept = False
        if challenger_times and _beats([challenger_times], [times]):
            # That may have been luck, so it does not count. Both are timed afresh, in turns.
            is_kept, challenger_times, times = await _duel(challenger, settings, times, measure)
        yield Comparison(variant, challenger_times, times, challenger if is_kept else settings, is_kept)
        if is_kept and challenger_times:
            settings, times = challenger, challenger_times


async def _duel(
    challenger: Settings, incumbent: Settings, known: Times, measure: Measure
) -> tuple[bool, Times | None, Times]:
    new: list[Times] = []
    old: list[Times] = []
    for round_number in range(ROUNDS):
        turns = [(old, incumbent), (new, challenger)]
        for samples, settings in reversed(turns) if round_number % 2 else turns:
            if (times := await measure(settings)) is None:
                return False, None, known
            samples.append(times)
        if not _beats(new, old):
            break
    return _beats(new, old), _median(new), _median(old)


def _beats(new: Sequence[Times], old: Sequence[Times]) -> bool:
    """Its slowest run must beat the other's fastest, and its usual one by a margin."""
    is_apart = max(times.overall for times in new) < min(times.overall for times in old)
    usual, usual_old = _median(new), _median(old)
    harms_neither = all(ours <= theirs * GREATEST_LOSS for ours, theirs in zip(usual, usual_old, strict=True))
    return is_apart and harms_neither and usual.overall * LEAST_GAIN <= usual_old.overall


def _median(samples: Sequence[Times]) -> Times:
    return Times(*map(median, zip(*samples, strict=True)))
