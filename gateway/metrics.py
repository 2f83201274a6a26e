"""Prometheus metrics. Every label's values are bounded, by the config or by a cap."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.metrics_core import Metric
from prometheus_client.registry import Collector

from backends.interface import MemoryUse, Tier
from gateway.ledger.record import AttemptRecord, CacheRecord, Record
from gateway.status import BackendView, BudgetView, Overview

MAX_TASK_LABELS = 50
"""Clients choose tasks freely, so further ones are counted together as `other`. The ledger keeps them apart."""
_SECONDS = (0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300, 600)


class Metrics:
    def __init__(self, overview: Callable[[], Overview]) -> None:
        self._registry = registry = CollectorRegistry()
        self._tasks: set[str] = set()
        registry.register(_OverviewCollector(overview))
        ProcessCollector(namespace="stoker", registry=registry)

        def counter(name: str, text: str, *labels: str) -> Counter:
            return Counter(name, text, labels, namespace="stoker", registry=registry)

        def histogram(name: str, text: str, *labels: str) -> Histogram:
            return Histogram(name, text, labels, namespace="stoker", registry=registry, buckets=_SECONDS)

        work = ("route", "backend", "shape", "task")
        self._requests = counter("requests", "Requests, by how they ended.", *work, "status")
        self._cost = counter("cost_usd", "Spend on all attempts.", *work, "local")
        self._verdicts = counter(
            "verdicts", "Verdicts, as they come. One may replace another.", *work, "verdict", "source"
        )
        self._attempts = counter("attempts", "Attempts, by how they ended.", "backend", "outcome")
        self._prompt = counter("prompt_tokens", "Prompt tokens, cache reads and writes included.", "backend")
        self._cached = counter("cached_tokens", "Prompt tokens read from a cache.", "backend")
        self._written = counter("cache_write_tokens", "Prompt tokens written to a paid cache.", "backend")
        self._completion = counter("completion_tokens", "Tokens generated.", "backend")
        self._reported = counter("cache_reported_tokens", "Prompt tokens whose cached part was reported.", "backend")
        self._predicted = counter("cache_predicted_tokens", "Of those, the ones predicted to be cached.", "backend")
        self._saved = Gauge(
            "stoker_cache_saved_usd", "Saved against no cache, less writes.", ["backend"], registry=registry
        )
        self._misses = counter("cache_misses", "Misses, by cause.", "backend", "cause")
        self._lost_tokens = counter("cache_lost_tokens", "Tokens that misses cost.", "backend", "cause")
        self._lost_usd = counter("cache_lost_usd", "Dollars that misses cost.", "backend", "cause")
        self._repairs = counter("cache_repairs", "Repairs made.", "backend", "repair")
        self._duration = histogram("attempt_seconds", "Time from sending to the end of a whole answer.", "backend")
        self._first_token = histogram("first_token_seconds", "Time from sending to a stream's first token.", "backend")

    def count(self, record: Record) -> None:
        if not record.is_errand:
            self._requests.labels(*self._work(record, record.backend), record.status).inc()
        self.count_attempts(record, [each for attempt in record.attempts for each in (attempt, *attempt.audits)])
        self.count_verdict(record)

    def count_attempts(self, record: Record, attempts: list[AttemptRecord]) -> None:
        for attempt in attempts:
            self._cost.labels(*self._work(record, attempt.backend), str(attempt.local).lower()).inc(attempt.cost_usd)
            self._count_attempt(attempt)

    def count_verdict(self, record: Record) -> None:
        if record.verdict:
            self._verdicts.labels(*self._work(record, record.backend), record.verdict, record.verdict_source).inc()

    def exposition(self) -> bytes:
        return generate_latest(self._registry)

    def _count_attempt(self, attempt: AttemptRecord) -> None:
        backend, usage = attempt.backend, attempt.usage
        self._attempts.labels(backend, attempt.outcome).inc()
        for counter, tokens in (
            (self._prompt, usage.prompt_tokens),
            (self._cached, usage.cached_tokens),
            (self._written, usage.cache_write_tokens),
            (self._completion, usage.completion_tokens),
        ):
            if tokens is not None:
                counter.labels(backend).inc(tokens)
        if attempt.cache:
            self._count_cache(attempt, attempt.cache)
        if attempt.outcome in ("ok", "rejected"):
            self._duration.labels(backend).observe(attempt.seconds)
        if attempt.first_token_seconds is not None:
            self._first_token.labels(backend).observe(attempt.first_token_seconds)

    def _count_cache(self, attempt: AttemptRecord, cache: CacheRecord) -> None:
        backend = attempt.backend
        if attempt.usage.cached_tokens is not None:
            self._reported.labels(backend).inc(attempt.usage.prompt_tokens or 0)
            self._predicted.labels(backend).inc(cache.predicted_tokens or 0)
            self._saved.labels(backend).inc(cache.saved_usd)
        if cause := cache.miss_cause:
            self._misses.labels(backend, cause).inc()
            self._lost_tokens.labels(backend, cause).inc(cache.lost_tokens)
            self._lost_usd.labels(backend, cause).inc(cache.lost_usd)
        for repair in cache.repairs:
            self._repairs.labels(backend, repair).inc()

    def _work(self, record: Record, backend: str | None) -> tuple[str, str, str, str]:
        return record.route or "", backend or "", record.shape or "", self._task_label(record.task)

    def _task_label(self, task: str | None) -> str:
        if task and len(self._tasks) < MAX_TASK_LABELS:
            self._tasks.add(task)
        return "" if not task else task if task in self._tasks else "other"


class _OverviewCollector(Collector):
    """Levels, read at each scrape from the same overview that `/stoker/status` shows."""

    def __init__(self, overview: Callable[[], Overview]) -> None:
        self._overview = overview

    def collect(self) -> Iterator[Metric]:
        overview = self._overview()
        for kind, name, text, read in _PER_BACKEND:
            yield _family(kind, name, text, ["backend"], (([b.name], read(b)) for b in overview.backends))
        yield from _memory_families({b.name: b.memory for b in overview.backends if b.memory})
        for name, text, read_budget in _PER_BUDGET:
            budgets = (([b.key or "", b.per], read_budget(b)) for b in overview.budgets)
            yield _family(GaugeMetricFamily, name, text, ["key", "per"], budgets)
        ledger = overview.ledger
        yield GaugeMetricFamily("stoker_ledger_waiting_records", "Records not yet stored.", ledger.waiting_records)
        yield CounterMetricFamily("stoker_ledger_dropped_records", "Records lost in an outage.", ledger.dropped_records)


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
