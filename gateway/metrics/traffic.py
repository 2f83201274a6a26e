"""Prometheus metrics. Every label's values are bounded, by the config or by a cap."""

from __future__ import annotations

import asyncio
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

from prometheus_client import (
    CollectorRegistry,
    Histogram,
    ProcessCollector,
    disable_created_metrics,
    generate_latest,
)
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.metrics_core import Metric
from prometheus_client.registry import Collector

from backends.interface import MemoryUse, Tier
from gateway.ledger.database import Database
from gateway.ledger.record import AttemptRecord, CacheRecord, Record
from gateway.ledger.totals import OTHER_TASKS
from gateway.metrics.report import MAX_TASK_LABELS, ReportMetrics
from gateway.views.status import BackendView, BudgetView, Overview

_SECONDS = (0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 120.0, 300.0, 600.0)

_Sums = defaultdict[str | tuple[str, ...], float]
"""By the value of a counter's label, or of each of several."""


@dataclass(eq=False)
class _Counter(Collector):
    """Only the event loop adds to it, so it does without the lock and the checks of the library's own."""

    name: str
    text: str
    labels: list[str]
    sums: _Sums

    def collect(self) -> Iterator[Metric]:
        rows = (([key] if isinstance(key, str) else list(key), total) for key, total in self.sums.copy().items())
        yield _family(CounterMetricFamily, self.name, self.text, self.labels, rows)


class Metrics:
    """Counters are this process's own, for rates. The ledger's totals, which replicas share, are added at a scrape."""

    def __init__(self, overview: Callable[[], Overview], database: Database) -> None:
        self._overview = overview
        self._report = ReportMetrics(database)
        self._registry = registry = CollectorRegistry()
        self._tasks: set[str] = set()
        # `labels` checks its values and takes a lock each time, which costs more than the observation.
        self._series: Callable[..., Any] = cache(lambda metric, *values: metric.labels(*values))
        self._counters: list[_Counter] = []
        self._histograms: list[Histogram] = []
        disable_created_metrics()  # type: ignore[no-untyped-call]  # they would double the number of series
        ProcessCollector(namespace="stoker", registry=registry)

        def counter(name: str, text: str, *labels: str) -> _Sums:
            self._counters.append(made := _Counter(name, text, list(labels), defaultdict(float)))
            registry.register(made)
            return made.sums

        def timings(name: str, text: str) -> Histogram:
            made = Histogram(f"stoker_{name}", text, ["backend"], buckets=_SECONDS, registry=registry)
            self._histograms.append(made)
            return made

        work = ("route", "backend", "shape", "task")
        self._requests = counter("requests", "Requests, by how they ended.", *work, "status")
        self._cost = counter("cost_usd", "Spend on all attempts.", *work, "local")
        self._verdicts = counter("verdicts", "Verdicts, as they come, even to replace one.", *work, "verdict", "source")
        self._attempts = counter("attempts", "Attempts, by how they ended.", "backend", "outcome", "error")
        self._prompt = counter("prompt_tokens", "Prompt tokens, cache reads and writes included.", "backend")
        self._cached = counter("cached_tokens", "Prompt tokens read from a cache.", "backend")
        self._written = counter("cache_write_tokens", "Prompt tokens written to a paid cache.", "backend")
        self._completion = counter("completion_tokens", "Tokens generated.", "backend")
        self._decoded = counter("decode_tokens", "Tokens after the first, in whole streams.", "backend")
        self._decoding = counter("decode_seconds", "Time after the first token, in whole streams.", "backend")
        self._drafted = counter("draft_tokens", "Tokens drafted by speculative decoding.", "backend")
        self._accepted = counter("draft_accepted_tokens", "Of those, the ones that the model accepted.", "backend")
        self._reported = counter("cache_reported_tokens", "Prompt tokens whose cached part was reported.", "backend")
        self._predicted = counter("cache_predicted_tokens", "Of those, the ones predicted to be cached.", "backend")
        self._misses = counter("cache_misses", "Misses, by cause.", "backend", "cause")
        self._repairs = counter("cache_repairs", "Repairs made.", "backend", "repair")
        self._duration = timings("attempt_seconds", "Time from sending to the end of a whole answer.")
        self._first_token = timings("first_token_seconds", "Time from sending to a stream's first token.")

    def count(self, record: Record) -> None:
        if not record.is_refresh:
            self._requests[*self._work(record, record.backend), record.status] += 1
        self.count_attempts(record, [each for attempt in record.attempts for each in (attempt, *attempt.model_calls)])
        self.count_verdict(record)

    def count_attempts(self, record: Record, attempts: list[AttemptRecord]) -> None:
        for attempt in attempts:
            self._cost[*self._work(record, attempt.backend), "true" if attempt.local else "false"] += attempt.cost_usd
            self._attempts[attempt.backend, attempt.outcome, attempt.error or ""] += 1
            self._count_tokens(attempt)
            self._count_time(attempt)
            if attempt.cache:
                self._count_cache(attempt, attempt.cache)

    def count_verdict(self, record: Record) -> None:
        if record.verdict:
            self._verdicts[*self._work(record, record.backend), record.verdict, record.verdict_source or ""] += 1

    async def exposition(self) -> bytes:
        report = await self._report.exposition()
        # With many keys or backends there are thousands of lines to write, which would hold up the event loop.
        return await asyncio.to_thread(self._text, self._overview(), len(asyncio.all_tasks())) + report

    def _text(self, overview: Overview, asyncio_tasks: int) -> bytes:
        for backend in overview.backends:
            self._start_at_zero(backend.name)
        return generate_latest(_OverviewCollector(overview, asyncio_tasks)) + generate_latest(self._registry)

    def _start_at_zero(self, backend: str) -> None:
        """A rate cannot see what a series held when it first appeared."""
        for histogram in self._histograms:
            histogram.labels(backend)
        for counter in self._counters:
            if counter.labels == ["backend"]:
                counter.sums.setdefault(backend, 0.0)

    def _count_tokens(self, attempt: AttemptRecord) -> None:
        backend, usage = attempt.backend, attempt.usage
        self._prompt[backend] += usage.prompt_tokens or 0
        self._cached[backend] += usage.cached_tokens or 0
        self._written[backend] += usage.cache_write_tokens or 0
        self._completion[backend] += usage.completion_tokens or 0
        if attempt.drafts:
            self._drafted[backend] += attempt.drafts.tokens
            self._accepted[backend] += attempt.drafts.accepted_tokens

    def _count_time(self, attempt: AttemptRecord) -> None:
        backend, first_token_seconds = attempt.backend, attempt.first_token_seconds
        if first_token_seconds is not None:
            self._series(self._first_token, backend).observe(first_token_seconds)
        if attempt.outcome in ("ok", "rejected"):
            self._series(self._duration, backend).observe(attempt.seconds)
            if first_token_seconds is not None and attempt.usage.completion_tokens:
                self._decoded[backend] += attempt.usage.completion_tokens - 1
                self._decoding[backend] += attempt.seconds - first_token_seconds

    def _count_cache(self, attempt: AttemptRecord, cache: CacheRecord) -> None:
        backend = attempt.backend
        if attempt.usage.cached_tokens is not None:
            self._reported[backend] += attempt.usage.prompt_tokens or 0
            self._predicted[backend] += cache.predicted_tokens or 0
        if cache.miss_cause:
            self._misses[backend, cache.miss_cause] += 1
        for repair in cache.repairs:
            self._repairs[backend, repair] += 1

    def _work(self, record: Record, backend: str | None) -> tuple[str, str, str, str]:
        return record.route or "", backend or "", record.shape or "", self._task_label(record.task)

    def _task_label(self, task: str | None) -> str:
        if task and len(self._tasks) < MAX_TASK_LABELS:
            self._tasks.add(task)
        return "" if not task else task if task in self._tasks else OTHER_TASKS


class _OverviewCollector(Collector):
    """Levels, read at each scrape from the same overview that `/stoker/status` shows."""

    def __init__(self, overview: Overview, asyncio_tasks: int) -> None:
        self._overview = overview
        self._asyncio_tasks = asyncio_tasks

    def collect(self) -> Iterator[Metric]:
        overview = self._overview
        for kind, name, text, read in _PER_BACKEND:
            yield _family(kind, name, text, ["backend"], (([b.name], read(b)) for b in overview.backends))
        yield from _memory_families({b.name: b.memory for b in overview.backends if b.memory})
        for name, text, read_budget in _PER_BUDGET:
            budgets = (([b.key or "", b.per], read_budget(b)) for b in overview.budgets)
            yield _family(GaugeMetricFamily, name, text, ["key", "per"], budgets)
        for state, text in _TARGET_STATES.items():
            routes = [each.route for each in overview.targets if each.state == state]
            tasks = (([route], routes.count(route)) for route in overview.routes)
            yield _family(GaugeMetricFamily, f"target_{state}", text, ["route"], tasks)
        ledger = overview.ledger
        yield GaugeMetricFamily("stoker_ledger_writable", "0 while writes to the ledger fail.", not ledger.is_failing)
        yield GaugeMetricFamily("stoker_ledger_waiting_records", "Records not yet stored.", ledger.waiting_records)
        yield CounterMetricFamily("stoker_ledger_dropped_records", "Records lost in an outage.", ledger.dropped_records)
        yield GaugeMetricFamily("stoker_asyncio_tasks", "Requests under way, and chores.", self._asyncio_tasks)


_Family = type[GaugeMetricFamily] | type[CounterMetricFamily]
_PER_BACKEND: tuple[tuple[_Family, str, str, Callable[[BackendView], float]], ...] = (
    (GaugeMetricFamily, "backend_up", "1 if it can take requests, now or after loading.", lambda b: b.is_up),
    (GaugeMetricFamily, "backend_loaded", "1 if its model is loaded.", lambda b: b.state in ("ready", "draining")),
    (GaugeMetricFamily, "backend_in_flight", "Requests that it is working on.", lambda b: b.in_flight),
    (GaugeMetricFamily, "backend_waiting", "Requests waiting for it in Stoker.", lambda b: b.waiting),
    (CounterMetricFamily, "backend_loads", "Times that its model was loaded.", lambda b: b.loads),
    (CounterMetricFamily, "backend_restarts", "Restarts after a crash.", lambda b: b.restarts),
)
_PER_BUDGET: tuple[tuple[str, str, Callable[[BudgetView], float]], ...] = (
    ("budget_usd", "A budget. The overall one has an empty key.", lambda b: b.usd),
    ("budget_spent_usd", "What is spent of it in this period.", lambda b: b.spent_usd),
)
_TARGET_STATES = {
    "missed": "Tasks of the last day, for each key, on which nothing that may serve meets min_acceptance.",
    "unproven": "Tasks of the last day, for each key, on which it is too soon to tell.",
}
_PER_TIER: tuple[tuple[str, str, Callable[[MemoryUse], Mapping[Tier, int]]], ...] = (
    ("backend_planned_bytes", "The memory that its plan calls for.", lambda use: use.planned_bytes),
    ("backend_allocated_bytes", "The memory that its running engine says it took.", lambda use: use.allocated_bytes),
)
_PER_PLAN: tuple[tuple[str, str, Callable[[MemoryUse], float | None]], ...] = (
    ("backend_cpu_expert_layers", "Layers whose routed experts are off the GPUs.", lambda use: use.cpu_expert_layers),
    ("backend_planned_disk_bytes_per_token", "Weights read from disk.", lambda use: use.disk_bytes_per_token),
    ("backend_planned_decode_tokens_per_second", "Predicted speed.", lambda use: use.decode_tokens_per_second),
)


def _memory_families(uses: Mapping[str, MemoryUse]) -> Iterator[Metric]:
    for name, text, by_tier in _PER_TIER:
        sizes = (([backend, tier], size) for backend, use in uses.items() for tier, size in by_tier(use).items())
        yield _family(GaugeMetricFamily, name, text, ["backend", "tier"], sizes)
    for name, text, read in _PER_PLAN:
        values = (([backend], value) for backend, use in uses.items() if (value := read(use)) is not None)
        yield _family(GaugeMetricFamily, name, text, ["backend"], values)


def _family(kind: _Family, name: str, text: str, labels: list[str], rows: Iterable[tuple[list[str], float]]) -> Metric:
    family = kind(f"stoker_{name}", text, labels=labels)
    for values, value in rows:
        family.add_metric(values, value)
    return family
