"""Counters and histograms for the request path. Only the event loop touches them, so they are plain sums, unlocked."""

from __future__ import annotations

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator
from itertools import accumulate

from prometheus_client.core import CounterMetricFamily, HistogramMetricFamily
from prometheus_client.metrics_core import Metric
from prometheus_client.registry import Collector

_SECONDS = (0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 120.0, 300.0, 600.0)


class Counter(Collector):
    def __init__(self, name: str, text: str, labels: tuple[str, ...]) -> None:
        self._name, self._text, self._labels = name, text, labels
        self.sums: defaultdict[tuple[str, ...], float] = defaultdict(float)

    def collect(self) -> Iterator[Metric]:
        family = CounterMetricFamily(self._name, self._text, labels=self._labels)
        for values, total in self.sums.items():
            family.add_metric(values, total)
        yield family


class Timings(Collector):
    """A histogram of seconds for each backend."""

    def __init__(self, name: str, text: str) -> None:
        self._name, self._text = name, text
        self._counts: defaultdict[str, list[int]] = defaultdict(lambda: [0] * (len(_SECONDS) + 1))
        self._seconds: defaultdict[str, float] = defaultdict(float)

    def expect(self, backend: str) -> None:
        self._seconds[backend] += 0

    def observe(self, backend: str, seconds: float) -> None:
        self._counts[backend][bisect_left(_SECONDS, seconds)] += 1
        self._seconds[backend] += seconds

    def collect(self) -> Iterator[Metric]:
        family = HistogramMetricFamily(self._name, self._text, labels=["backend"])
        for backend, seconds in self._seconds.items():
            buckets = zip((*map(str, _SECONDS), "+Inf"), accumulate(self._counts[backend]), strict=True)
            family.add_metric([backend], list(buckets), seconds)
        yield family
