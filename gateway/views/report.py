"""What the ledger adds up to. This is the JSON of `stoker report --json` and `GET /stoker/report`."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable

from msgspec import UNSET, Struct, UnsetType
from msgspec.structs import asdict
from sqlalchemy import Connection

from cache.diagnosis import FIXES, Cause
from gateway.ledger import conversations
from gateway.ledger.search import count_retried
from gateway.ledger.tally import Tally, regrouped, sum_of
from gateway.ledger.totals import grouped
from gateway.views.agreement import AgreementFigures, agreement_by_route
from gateway.views.deferral import DeferralFigures, deferral_by_route
from gateway.views.weighting import Estimate, weighted_acceptance
from routing.proof import wilson_interval
from routing.target import Standing


class Results(Struct):
    judged: int
    accepted: int
    verdict_coverage: float | None
    acceptance: float | None
    acceptance_interval: tuple[float, float] | None
    """Wilson's, at 95%."""
    cost_per_accepted_usd: float | None
    """Rejected attempts and audits included."""


class Figures(Results):
    """Acceptance is weighted by each backend's answers. An accepted result costs all spend, over that share of them."""

    acceptance_coverage: float | None
    """The share of the answers that the verdicts stand for. A backend without verdicts is not in it."""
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
    """From the records that are still kept. A conversation's verdict is that of its last request to have one.

    One may span backends, so nothing is weighted: acceptance and its cost are of those that have a verdict.
    """

    conversations: int


class MissFigures(Struct):
    cause: str
    misses: int
    lost_tokens: int
    lost_usd: float
    lost_seconds: float
    fix: str
    unpriced_backends: list[str]
    """Paid ones that have no cache price, so that `lost_usd` leaves out their misses."""


class Report(Struct):
    total: Figures
    conversations: Conversations
    by: dict[str, dict[str, Figures]]
    """For each dimension, its values, most expensive first."""
    misses: list[MissFigures]
    """Most expensive first."""
    agreement: dict[str, AgreementFigures]
    """By route, for those with `strategy: agree`."""
    deferral: dict[str, DeferralFigures]
    """By route, for those that were sent many tools."""
    retried: int
    """Requests that failed over or were escalated, among the records that are still kept."""
    by_key: dict[str, Figures] | UnsetType = UNSET
    """By the key's name, most expensive first. Only for an admin."""
    targets: list[Standing] = []
    """How each task of a route with `min_acceptance` stands now."""


def report(connection: Connection, since: float = 0.0, key: str | None = None) -> Report:
    rows = grouped(connection, ["backend", "route", "shape", "miss_cause", "local"], since, key)
    backends = regrouped((backend, tally) for (backend, *_), tally in rows)
    routes = regrouped((route, tally) for (_, route, *_), tally in rows)
    by = {
        "route": _by(((route, backend), tally) for (backend, route, *_), tally in rows),
        "backend": _most_expensive_first({name: figures([each], is_backend=True) for name, each in backends.items()}),
        "shape": _by(((shape, backend), tally) for (backend, _, shape, *_), tally in rows),
        "task": _by(grouped(connection, ["task", "backend"], since, key)),
    }
    return Report(
        figures(list(backends.values())),
        _conversations(connection, since, key),
        by,
        _misses(regrouped(((cause, backend, is_local), tally) for (backend, _, _, cause, is_local), tally in rows)),
        agreement_by_route(routes),
        deferral_by_route(routes),
        count_retried(connection, since, key),
        _by(grouped(connection, ["key", "backend"], since, key)) if key is None else UNSET,
    )


def figures(backends: list[Tally], is_backend: bool = False) -> Figures:
    """From a tally for each backend. A backend's own figures count its answers that were rejected and replaced."""
    tally, estimate = sum_of(backends), weighted_acceptance(backends)
    if is_backend and (answers := tally.judged + tally.judged_escalations):
        rate = tally.accepted / answers
        estimate = estimate._replace(acceptance=rate, interval=wilson_interval(rate, answers))
    return Figures(
        **asdict(_results(tally.requests, tally.judged, tally.accepted, estimate, tally.cost_usd)),
        acceptance_coverage=estimate.coverage,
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


def _by(rows: Iterable[tuple[tuple[str, ...], Tally]]) -> dict[str, Figures]:
    """From tallies by a label and a backend."""
    backends: defaultdict[str, list[Tally]] = defaultdict(list)
    for (label, _), tally in regrouped(rows).items():
        backends[label].append(tally)
    return _most_expensive_first({label: figures(tallies) for label, tallies in backends.items()})


def _most_expensive_first(rows: dict[str, Figures]) -> dict[str, Figures]:
    return dict(sorted(rows.items(), key=lambda row: (-row[1].cost_usd, row[0])))


def _misses(rows: dict[tuple[Cause, str, bool], Tally]) -> list[MissFigures]:
    sums: defaultdict[Cause, Tally] = defaultdict(Tally)
    unpriced: defaultdict[str, list[str]] = defaultdict(list)
    for (cause, backend, is_local), tally in sorted(rows.items()):
        sums[cause] = sums[cause].plus(tally)
        if not is_local and tally.cost_usd and tally.lost_tokens and not tally.lost_usd:
            unpriced[cause].append(backend)
    misses = [
        MissFigures(
            cause,
            round(each.attempts),
            round(each.lost_tokens),
            each.lost_usd,
            each.lost_seconds,
            FIXES[cause],
            unpriced[cause],
        )
        for cause, each in sums.items()
        if cause
    ]
    return sorted(misses, key=lambda miss: (-miss.lost_usd, -miss.lost_tokens))


def _conversations(connection: Connection, since: float, key: str | None) -> Conversations:
    count, judged, accepted, usd = conversations.counted(connection, since, key)
    estimate = weighted_acceptance([Tally(requests=judged, judged=judged, accepted=accepted)])
    return Conversations(**asdict(_results(count, judged, accepted, estimate, usd)), conversations=round(count))


def _results(count: float, judged: float, accepted: float, estimate: Estimate, cost_usd: float) -> Results:
    coverage, each_usd = _ratio(judged, count), _ratio(cost_usd, estimate.accepted)
    return Results(round(judged), round(accepted), coverage, estimate.acceptance, estimate.interval, each_usd)


def _ratio(part: float, whole: float) -> float | None:
    return part / whole if whole else None
