"""The ledger's totals as metrics, so that a dashboard shows what `stoker report` does.

Counters cannot: a verdict may be replaced, and they restart with the process. Nor can Prometheus subtract one reading
from another, as Stoker may not have been running at a range's start. So each window is summed here.
"""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable, Iterator

from prometheus_client import generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.metrics_core import Metric
from prometheus_client.registry import Collector
from sqlalchemy import Connection

from gateway.ledger.database import Database, DatabaseError
from gateway.ledger.tally import Tally, regrouped
from gateway.ledger.totals import busiest_tasks, grouped
from gateway.views.agreement import AgreementFigures, agreement_figures

MAX_TASK_LABELS = 50
"""Clients choose tasks freely, so further ones are counted together as `other`. The ledger keeps them apart."""
WINDOW_SECONDS = {"1h": 3600, "1d": 86400, "7d": 7 * 86400, "all": None}
MIN_FRESH_SECONDS = 5
MAX_READING_SHARE = 0.02
"""A long ledger is read less often, so that scrapes take no more than this of the database's time."""
MAX_WAIT_SECONDS = 2

_COLUMNS = ("route", "backend", "shape", "task", "local", "miss_cause")
_FIELDS_BY_LABELS = {
    ("route", "backend", "shape", "task", "local"): {
        "requests": "Requests.",
        "failed": "Requests that failed.",
        "cancelled": "Requests that the client left before their end.",
        "passed": "Answers that no check rejected.",
        "judged": "Requests that have a verdict.",
        "accepted": "Requests whose verdict is accepted.",
        "escalations": "Answers that were rejected and replaced.",
        "judged_escalations": "Escalations in requests that have a verdict.",
        "cost_usd": "Spend on all attempts.",
        "judged_cost_usd": "Spend on requests that have a verdict.",
    },
    ("route", "backend"): {
        "reported_tokens": "Prompt tokens whose cached part was reported.",
        "cached_tokens": "Reported tokens that were read from a cache.",
        "predicted_tokens": "Reported tokens that were predicted to be cached.",
        "saved_usd": "Saved against no cache, less writes and refreshes.",
    },
    ("route", "backend", "cause"): {
        "lost_tokens": "Tokens that misses cost.",
        "lost_usd": "Dollars that misses cost.",
    },
}
_AGREEMENT: dict[str, tuple[str, Callable[[AgreementFigures], float | None]]] = {
    "requests": ("Requests answered on a route with `strategy: agree`.", lambda f: f.requests),
    "voted": ("Of those, the ones put to the vote.", lambda f: f.voted),
    "agreed": ("Of those, the ones that voters agreed on.", lambda f: f.agreed),
    "audits": ("Of those, the ones that the reference audited.", lambda f: f.audits),
    "unconfirmed": ("Answers served while the reference could not be asked.", lambda f: f.unconfirmed),
    "cost_usd": ("Spend, voters and audits included.", lambda f: f.cost_usd),
    "reference_usd": ("What the reference alone would have cost.", lambda f: f.reference_usd),
    "match_rate": ("How often served answers match the reference's.", lambda f: f.match_rate),
    "match_low": ("The lower end of its 95% interval.", lambda f: f.match_interval[0] if f.match_interval else None),
    "match_high": ("The upper end.", lambda f: f.match_interval[1] if f.match_interval else None),
}

_Row = tuple[dict[str, str], Tally]


class ReportMetrics:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._text = b""
        self._fresh_until = 0.0
        self._reading: asyncio.Task[None] | None = None

    async def exposition(self) -> bytes:
        """The last reading, if a new one is slow. Nothing if it failed: old figures would outvote a replica's new."""
        if self._reading is None or (self._reading.done() and time.monotonic() > self._fresh_until):
            self._reading = asyncio.create_task(self._read())
        await asyncio.wait([self._reading], timeout=MAX_WAIT_SECONDS)
        return self._text

    async def _read(self) -> None:
        began = time.monotonic()
        try:
            self._text = await self._database.read(lambda connection: generate_latest(_Windows(connection)))
        except DatabaseError:
            self._text = generate_latest(_Unreadable())
        else:
            self._fresh_until = began + max(MIN_FRESH_SECONDS, (time.monotonic() - began) / MAX_READING_SHARE)


class _Unreadable(Collector):
    def collect(self) -> Iterator[Metric]:
        yield _readable(False)


class _Windows(Collector):
    def __init__(self, connection: Connection) -> None:
        now = time.time()
        starts = {window: now - seconds if seconds else 0 for window, seconds in WINDOW_SECONDS.items()}
        tasks = busiest_tasks(connection, starts.values(), MAX_TASK_LABELS)
        self._rows = [row for window, since in starts.items() for row in _rows(connection, window, since, tasks)]
        self._usd_by_key = {
            (window, key): tally.cost_usd
            for window, since in starts.items()
            for (key,), tally in grouped(connection, ["key"], since, None)
        }

    def collect(self) -> Iterator[Metric]:
        yield _readable(True)
        for labels, fields in _FIELDS_BY_LABELS.items():
            sums = self._sums(("window", *labels))
            for field, text in fields.items():
                family = GaugeMetricFamily(f"stoker_report_{field}", text, labels=("window", *labels))
                for values, tally in sums.items():
                    family.add_metric(values, getattr(tally, field))
                yield family
        yield from self._agreement()
        by_key = GaugeMetricFamily("stoker_report_key_cost_usd", "Spend of each key.", labels=("window", "key"))
        for values, usd in self._usd_by_key.items():
            by_key.add_metric(values, usd)
        yield by_key

    def _agreement(self) -> Iterator[Metric]:
        sums = self._sums(("window", "route"))
        routes = {values: agreement_figures(tally) for values, tally in sums.items() if tally.agreement_requests}
        for name, (text, read) in _AGREEMENT.items():
            family = GaugeMetricFamily(f"stoker_report_agreement_{name}", text, labels=("window", "route"))
            for values, figures in routes.items():
                if (value := read(figures)) is not None:
                    family.add_metric(values, value)
            yield family

    def _sums(self, names: tuple[str, ...]) -> dict[tuple[str, ...], Tally]:
        rows = (row for row in self._rows if row[0]["cause"] or "cause" not in names)
        return regrouped((tuple(labels[name] for name in names), tally) for labels, tally in rows)


def _rows(connection: Connection, window: str, since: float, tasks: list[str]) -> Iterator[_Row]:
    for values, tally in grouped(connection, _COLUMNS, since, None, named_tasks=tasks):
        labels = dict(zip(_COLUMNS, values, strict=True))
        yield labels | {"window": window, "local": str(labels["local"]).lower(), "cause": labels["miss_cause"]}, tally


def _readable(is_readable: bool) -> Metric:
    return GaugeMetricFamily("stoker_ledger_readable", "1 if the latest reading of the ledger worked.", is_readable)
