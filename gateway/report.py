"""What the ledger adds up to. This is the JSON of `stoker report --json` and `GET /stoker/report`."""

from __future__ import annotations

from typing import Any

from msgspec import Struct
from sqlalchemy import Connection

from cache.diagnosis import FIXES
from gateway.ledger.tables import totals
from gateway.ledger.tally import Tally
from gateway.ledger.totals import grouped

DIMENSIONS = ("route", "backend", "shape", "task")


class Figures(Struct):
    requests: int
    failed: int
    cost_usd: float
    prompt_tokens: int
    completion_tokens: int
    cached_tokens: int
    hit_rate: float | None
    """Of the prompt tokens whose backends said how many were cached."""
    predicted_hit_rate: float | None
    cache_saved_usd: float
    cache_lost_usd: float

    @classmethod
    def of(cls, tally: Tally) -> Figures:
        return cls(
            round(tally.requests),
            round(tally.failed),
            tally.cost_usd,
            round(tally.prompt_tokens),
            round(tally.completion_tokens),
            round(tally.cached_tokens),
            _ratio(tally.cached_tokens, tally.reported_tokens),
            _ratio(tally.predicted_tokens, tally.reported_tokens),
            tally.saved_usd,
            tally.lost_usd,
        )


class MissFigures(Struct):
    cause: str
    misses: int
    lost_tokens: int
    lost_usd: float
    lost_seconds: float
    fix: str


class Report(Struct):
    total: Figures
    by: dict[str, dict[str, Figures]]
    """For each dimension, its values, dearest first."""
    misses: list[MissFigures]
    """Dearest first."""


def report(connection: Connection, since: float = 0.0, key: str | None = None) -> Report:
    def by(name: str) -> list[tuple[Any, Tally]]:
        return [(value, tally) for (value,), tally in grouped(connection, [totals.c[name]], since, key)]

    misses = [
        MissFigures(
            cause, round(each.attempts), round(each.lost_tokens), each.lost_usd, each.lost_seconds, FIXES[cause]
        )
        for cause, each in by("miss_cause")
        if cause
    ]
    return Report(
        Figures.of(grouped(connection, [], since, key)[0][1]),
        {
            name: {value: Figures.of(tally) for value, tally in sorted(by(name), key=lambda row: -row[1].cost_usd)}
            for name in DIMENSIONS
        },
        sorted(misses, key=lambda miss: (-miss.lost_usd, -miss.lost_tokens)),
    )


def _ratio(part: float, whole: float) -> float | None:
    return part / whole if whole else None
