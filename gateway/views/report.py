"""What the ledger adds up to. This is the JSON of `stoker report --json` and `GET /stoker/report`."""

from __future__ import annotations

from math import sqrt
from typing import Any

from msgspec import Struct
from msgspec.structs import asdict
from sqlalchemy import Connection, case, func, select

from cache.diagnosis import FIXES
from gateway.ledger.tables import requests, totals
from gateway.ledger.tally import Tally
from gateway.ledger.totals import grouped

DIMENSIONS = ("route", "backend", "shape", "task")
Z_95 = 1.96


class Results(Struct):
    judged: int
    accepted: int
    verdict_coverage: float | None
    acceptance: float | None
    acceptance_interval: tuple[float, float] | None
    """Wilson's, at 95%."""
    cost_per_accepted_usd: float | None
    """All spend on what has a verdict, rejected attempts and audits included, over what was accepted."""


class Figures(Results):
    requests: int
    failed: int
    escalations: int
    cost_usd: float
    cost_per_passed_usd: float | None
    saving_usd: float
    """Against the model that was asked for, where that has a price, and else the route's most expensive backend."""
    prompt_tokens: int
    completion_tokens: int
    cached_tokens: int
    hit_rate: float | None
    """Of the prompt tokens whose backends said how many were cached."""
    predicted_hit_rate: float | None
    cache_saved_usd: float
    cache_lost_usd: float


class Conversations(Results):
    """From the records that are still kept. A conversation's verdict is that of its last request to have one."""

    conversations: int


class MissFigures(Struct):
    cause: str
    misses: int
    lost_tokens: int
    lost_usd: float
    lost_seconds: float
    fix: str


class Report(Struct):
    total: Figures
    conversations: Conversations
    by: dict[str, dict[str, Figures]]
    """For each dimension, its values, most expensive first."""
    misses: list[MissFigures]
    """Most expensive first."""


def report(connection: Connection, since: float = 0.0, key: str | None = None) -> Report:
    def by(name: str) -> list[tuple[Any, Tally]]:
        rows = [(value, tally) for (value,), tally in grouped(connection, [totals.c[name]], since, key)]
        return sorted(rows, key=lambda row: -row[1].cost_usd)

    misses = [
        MissFigures(
            cause, round(each.attempts), round(each.lost_tokens), each.lost_usd, each.lost_seconds, FIXES[cause]
        )
        for cause, each in by("miss_cause")
        if cause
    ]
    return Report(
        figures(grouped(connection, [], since, key)[0][1]),
        _conversations(connection, since, key),
        {name: {value: figures(tally, name == "backend") for value, tally in by(name)} for name in DIMENSIONS},
        sorted(misses, key=lambda miss: (-miss.lost_usd, -miss.lost_tokens)),
    )


def figures(tally: Tally, is_backend: bool = False) -> Figures:
    """A backend also answers for its answers that were rejected and replaced."""
    answers = tally.judged + tally.judged_escalations * is_backend
    return Figures(
        **asdict(_results(tally.requests, tally.judged, answers, tally.accepted, tally.judged_cost_usd)),
        requests=round(tally.requests),
        failed=round(tally.failed),
        escalations=round(tally.escalations),
        cost_usd=tally.cost_usd,
        cost_per_passed_usd=_ratio(tally.cost_usd, tally.passed),
        saving_usd=tally.most_expensive_usd - tally.cost_usd,
        prompt_tokens=round(tally.prompt_tokens),
        completion_tokens=round(tally.completion_tokens),
        cached_tokens=round(tally.cached_tokens),
        hit_rate=_ratio(tally.cached_tokens, tally.reported_tokens),
        predicted_hit_rate=_ratio(tally.predicted_tokens, tally.reported_tokens),
        cache_saved_usd=tally.saved_usd,
        cache_lost_usd=tally.lost_usd,
    )


def _conversations(connection: Connection, since: float, key: str | None) -> Conversations:
    def last(verdict: str) -> Any:
        return func.coalesce(func.max(case((requests.c.verdict == verdict, requests.c.at))), 0)

    each = select(
        func.sum(requests.c.cost_usd).label("usd"),
        case((last("accepted") > last("rejected"), 1), else_=0).label("accepted"),
        case((func.count(requests.c.verdict) > 0, 1), else_=0).label("judged"),
    )
    each = each.where(requests.c.at >= since, requests.c.session_or_conversation_id.is_not(None))
    each = each if key is None else each.where(requests.c.key == key)
    of = each.group_by(requests.c.key, requests.c.session_or_conversation_id).subquery().c
    sums = select(func.count(), func.sum(of.judged), func.sum(of.accepted), func.sum(of.usd * of.judged))
    count, judged, accepted, usd = (float(value or 0) for value in connection.execute(sums).one())
    return Conversations(**asdict(_results(count, judged, judged, accepted, usd)), conversations=round(count))


def _results(count: float, judged: float, answers: float, accepted: float, judged_cost_usd: float) -> Results:
    interval = None
    if answers:
        centre = accepted + Z_95**2 / 2
        spread = Z_95 * sqrt(accepted * (answers - accepted) / answers + Z_95**2 / 4)
        interval = max(centre - spread, 0) / (answers + Z_95**2), min((centre + spread) / (answers + Z_95**2), 1)
    coverage, acceptance = _ratio(judged, count), _ratio(accepted, answers)
    return Results(round(judged), round(accepted), coverage, acceptance, interval, _ratio(judged_cost_usd, accepted))


def _ratio(part: float, whole: float) -> float | None:
    return part / whole if whole else None
