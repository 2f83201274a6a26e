"""Whether refreshing a paid cache is expected to cost less than letting it expire."""

from __future__ import annotations

from collections import Counter

MAX_REFRESHES = 12
PRIOR_WEIGHT = 4
PRIOR_RETURN = 0.3
"""The first guess at the chance that a conversation resumes within its first refresh. It halves with each one."""


class ResumeRates:
    """How often idle conversations come back, by how many refreshes they have had."""

    def __init__(self) -> None:
        self._refreshed: Counter[int] = Counter()
        self._returned: Counter[int] = Counter()

    def is_worth_refreshing(self, refreshes: int, read_usd: float, rewrite_usd: float) -> bool:
        prior = PRIOR_RETURN / 2**refreshes
        chance = (self._returned[refreshes + 1] + prior * PRIOR_WEIGHT) / (
            self._refreshed[refreshes + 1] + PRIOR_WEIGHT
        )
        return refreshes < MAX_REFRESHES and chance * (rewrite_usd - read_usd) > read_usd

    def reached(self, refreshes: int) -> None:
        """A conversation has been idle long enough for this refresh, whether or not it was made."""
        self._refreshed[refreshes] += 1

    def returned(self, refreshes: int) -> None:
        self._returned[refreshes] += 1
