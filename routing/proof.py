"""What a sample of verdicts proves of a rate. The router and `stoker eval` share this, so that they agree."""

from __future__ import annotations

from functools import cache
from math import sqrt
from statistics import NormalDist

Z_95 = 1.96
TAIL = 0.05
"""The chance that a rate is below its 90% interval."""
ANY_TAIL = 0.10
"""The most chance that the rate of any one of several backends is below its interval."""
PRESUMPTION_WEIGHT = 20.0
DOUBT = 0.1
"""How far below the target any backend but the most trusted is presumed to be. Each further place adds a tenth."""


def wilson_interval(rate: float, count: float, z: float = Z_95) -> tuple[float, float]:
    """At 95%, unless `z` says otherwise."""
    centre, spread = rate * count + z**2 / 2, z * sqrt(rate * (1 - rate) * count + z**2 / 4)
    return max(centre - spread, 0) / (count + z**2), min((centre + spread) / (count + z**2), 1)


def interval(accepted: float, total: float, backends: int = 1) -> tuple[float, float]:
    """The 90% interval of one of so many backends. Past three it widens, as the best of many is partly lucky."""
    if total <= 0:
        return 0.0, 1.0
    return wilson_interval(min(max(accepted / total, 0), 1), total, _z(backends))


def lower_bound(accepted: float, total: float, backends: int = 1) -> float:
    return interval(accepted, total, backends)[0]


def is_proven(accepted: float, total: float, target: float, backends: int = 1) -> bool:
    """Whether these verdicts show that one of so many backends meets the target."""
    return lower_bound(accepted, total, backends) >= target


def presumed_rate(accepted: float, total: float, target: float, place: int) -> float:
    """Where none is proven, the highest serves. The most trusted, at place 0, has a start that luck seldom beats."""
    prior = target - (DOUBT * (1 + place / 10) if place else 0)
    return (accepted + prior * PRESUMPTION_WEIGHT) / (total + PRESUMPTION_WEIGHT)


@cache
def _z(backends: int) -> float:
    """One backend would serve without proof, so the others share the chance of a false one."""
    return NormalDist().inv_cdf(1 - min(TAIL, ANY_TAIL / max(backends - 1, 1)))
