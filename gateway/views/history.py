"""The ledger over time: the JSON of `GET /stoker/history`."""

from __future__ import annotations

import time
from collections import defaultdict

from msgspec import Struct
from sqlalchemy import Connection

from gateway.ledger.tally import Tally
from gateway.ledger.totals import DAY_SECONDS, grouped
from gateway.views.report import Figures, figures

STEPS_SECONDS = (300, 1800, 4 * 3600, DAY_SECONDS, 7 * DAY_SECONDS)
MAX_STEPS = 60


class Period(Struct):
    at: int
    local_usd: float
    """The part of the spend that is engine time."""
    figures: Figures


class SpendHistory(Struct):
    step_seconds: int
    periods: list[Period]
    """Oldest first, quiet ones included. Together they are the report's total for the same days."""


def spend_history(connection: Connection, since: float, key: str | None) -> SpendHistory:
    now = time.time()
    step = next(step for step in STEPS_SECONDS if step * MAX_STEPS >= now - since)
    backends: defaultdict[int, list[Tally]] = defaultdict(list)
    local_usd: defaultdict[int, float] = defaultdict(float)
    for (at, is_local, _), tally in grouped(connection, ["local", "backend"], since, key, step):
        backends[at].append(tally)
        local_usd[at] += is_local * tally.cost_usd
    starts = range(int(since // step * step), int(now) + 1, step)
    periods = [Period(at, local_usd[at], figures(backends[at])) for at in starts]
    return SpendHistory(step, periods)
