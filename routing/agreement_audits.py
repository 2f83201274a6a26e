"""Auditing agreement: how often to ask the reference although voters agree, and what those audits show."""

from __future__ import annotations

from math import inf
from typing import NamedTuple

from routing.counts import Counts
from routing.proof import wilson_interval

FIRST_AUDITS = 3
"""The nth vote is audited with a chance of this many in n."""
LEAST_CHANCE = 0.02
TOLERATED_MISMATCH = 0.15
"""Of agreed answers, without `min_match`. Once audits show more, further audits bring the served rate down to it."""
WORTHLESS_MISMATCH = 0.5
"""Once audits show more, agreement is no sign of a right answer, and none is served."""
CONFIRMED_MISMATCH = 0.1
"""A voter dissented from a confirmed answer, so those are audited until they are proven to mismatch no more often."""
GUARANTEE_Z = 2.2
"""Wider than a 90% bound, as it is looked at after every audit."""


class MatchRate(NamedTuple):
    """With its 95% interval."""

    rate: float | None
    """None while agreed answers have been served that no audit speaks for."""
    low: float
    high: float


def audit_chance(number: float, matching: Counts, on_task: Counts, agreeing: Counts, min_match: float | None) -> float:
    """For a panel's vote with this number. `matching` is of all its audits, and the other two of this task alone."""
    if 1 - on_task.interval[1] > WORTHLESS_MISMATCH:
        return 1.0
    chance = max(FIRST_AUDITS / number, LEAST_CHANCE)
    if 1 - on_task.interval[1] > TOLERATED_MISMATCH:
        chance = max(chance, _to_hold(TOLERATED_MISMATCH, 1 - on_task.rate))
    if min_match is not None:
        # The reference answers whatever voters do not agree on, so only the rest can differ from it.
        most_mismatch = 1 - wilson_interval(matching.rate, matching.total, GUARANTEE_Z)[0]
        most_mismatch = max(most_mismatch, 1 - on_task.rate)
        chance = max(chance, _to_hold(1 - min_match, most_mismatch * agreeing.interval[1]))
    return min(chance, 1.0)


def confirmed_audit_chance(matching: Counts, agreeing: Counts, min_match: float | None) -> float:
    """The least for an answer that a confirmer settled. `matching` is of the audits of such answers."""
    guaranteed = 0.0 if min_match is None else audit_chance(inf, matching, matching, agreeing, min_match)
    return max(_to_hold(CONFIRMED_MISMATCH, 1 - matching.interval[0]), guaranteed)


def least_confirmed_audit_chance(matching: Counts) -> float:
    return _to_hold(CONFIRMED_MISMATCH, 1 - matching.interval[1])


def least_audit_chance(matching: Counts, agreeing: Counts, min_match: float | None) -> float:
    """What will be needed in the long run, at best."""
    mismatch = 1 - matching.interval[1]
    if mismatch > WORTHLESS_MISMATCH:
        return 1.0
    guaranteed = 0.0 if min_match is None else _to_hold(1 - min_match, mismatch * agreeing.rate)
    return max(_to_hold(TOLERATED_MISMATCH, mismatch), guaranteed)


def _to_hold(allowed: float, mismatch: float) -> float:
    """An audited request gets the reference's answer, so auditing this share leaves only the allowed mismatch."""
    return 1 - allowed / mismatch if mismatch > allowed else 0.0


def match_rate(served: float, unaudited: float, weight: float, matched: float, squared: float) -> MatchRate | None:
    """Of `served` answers, all but the `unaudited` were the reference's own. The rest are sums over the audits.

    Audits have unequal chances, so each is weighted, and the interval is that of Kish's effective sample size.
    The unaudited answers are a sample too, which widens it where they are few.
    """
    if served <= 0:
        return None
    share = unaudited / served
    if weight <= 1e-9:
        return MatchRate(None if share else 1.0, 1 - share, 1.0)
    rate = min(max(matched / weight, 0.0), 1.0)
    count = 1 / (squared / weight**2 + 1 / max(unaudited, 1))
    return MatchRate(*(1 - share * (1 - each) for each in (rate, *wilson_interval(rate, count))))
