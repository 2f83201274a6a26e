"""Acceptance over several backends. Verdicts are seldom spread as traffic is, so each backend is a stratum."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from gateway.ledger.tally import Tally
from routing.proof import wilson_interval


class Estimate(NamedTuple):
    acceptance: float | None = None
    interval: tuple[float, float] | None = None
    coverage: float | None = None
    """The share of the answers that the verdicts stand for."""
    accepted: float = 0.0
    """Of all the answers, judged or not."""


def weighted_acceptance(backends: Iterable[Tally]) -> Estimate:
    """Answers that no verdict stands for may be all right or all wrong, and widen the interval by their share."""
    tallies = list(backends)
    strata = [(_represented(each), each) for each in tallies if each.judged]
    if not strata:
        return Estimate()
    represented, served = sum(weight for weight, _ in strata), sum(map(_served, tallies))
    rate = sum(weight * each.accepted / each.judged for weight, each in strata) / represented
    effective_verdicts = represented**2 / sum(weight**2 / each.judged for weight, each in strata)  # Kish's
    low, high = wilson_interval(rate, effective_verdicts)
    coverage = represented / served
    return Estimate(rate, (low * coverage, 1 - (1 - high) * coverage), coverage, rate * served)


def _served(backend: Tally) -> float:
    """A request that failed or was cancelled is no answer, though it may have been given a verdict."""
    return max(backend.requests - backend.failed - backend.cancelled, backend.judged)


def _represented(backend: Tally) -> float:
    """A built-in check gives a verdict only when it rejects. Those alone say nothing of the answers that passed."""
    has_only_checks_rejections = not backend.accepted and backend.judged <= _served(backend) - backend.passed
    return backend.judged if has_only_checks_rejections else _served(backend)
