"""Auditing agreement: how often to ask the reference although voters agree, and what those audits show."""

from __future__ import annotations

from typing import NamedTuple

from routing.proof import wilson_interval


class MatchRate(NamedTuple):
    """With its 95% interval."""

    rate: float | None
    """None while agreed answers have been served that no audit speaks for."""
    low: float
    high: float


def match_rate(served: float, unaudited: float, weight: float, matched: float, squared: float) -> MatchRate | None:
    """Of `served` answers, all but the `unaudited` were the reference's own. The rest are sums over the audits.

    Audits have unequal chances, so each is weighted, and the interval is that of Kish's effective sample size.
    """
    if served <= 0:
        return None
    share = unaudited / served
    if weight <= 1e-9:
        return MatchRate(None if share else 1.0, 1 - share, 1.0)
    rate = min(max(matched / weight, 0.0), 1.0)
    return MatchRate(*(1 - share * (1 - each) for each in (rate, *wilson_interval(rate, weight**2 / squared))))
