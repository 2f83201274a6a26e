"""PromQL, written once. A job's targets are replicas of one ledger."""

from __future__ import annotations

from dataclasses import dataclass

STEP = "$__rate_interval"


@dataclass(frozen=True)
class Ledger:
    """The ledger's totals over a window, for the dashboard's selection."""

    filters: tuple[str, ...]
    window: str = "$window"

    def total(self, field: str, by: str = "") -> str:
        """Each replica reports the whole ledger, so one of them is taken."""
        matchers = ", ".join(['job="$job"', f'window="{self.window}"', *(f'{f}=~"${f}"' for f in self.filters)])
        within = ", ".join(filter(None, ("instance", by)))
        return f"max by ({by}) (sum by ({within}) (stoker_report_{field}{{{matchers}}}))"

    def ratio(self, part: str, whole: str, by: str = "") -> str:
        return ratio(self.total(part, by), self.total(whole, by))

    def answers(self, by: str = "") -> str:
        return f"({self.total('requests', by)} - {self.total('failed', by)} - {self.total('cancelled', by)})"

    def acceptance(self, by: str = "") -> str:
        """As in the report: weighted by the answers of each backend that has verdicts beyond built-in rejections."""
        each = ", ".join(dict.fromkeys(filter(None, (by, "backend"))))
        accepted, judged, passed = (self.total(field, each) for field in ("accepted", "judged", "passed"))
        answers = self.answers(each)
        weight = f"(({answers} and ({accepted} > 0 or {judged} > {answers} - {passed})) or {judged} > 0)"
        return f"(sum by ({by}) ({weight} * {accepted} / {judged}) / sum by ({by}) ({weight}))"

    def per_accepted(self, by: str = "") -> str:
        return ratio(self.total("cost_usd", by), f"{self.acceptance(by)} * {self.answers(by)}")


def ratio(part: str, whole: str) -> str:
    """Nothing, rather than infinity, where the whole is zero."""
    return f"{part} / ({whole} > 0)"


def own(metric: str, *matchers: str) -> str:
    """A series that each process keeps for itself."""
    return f"stoker_{metric}{{" + ", ".join(['job="$job"', 'backend=~"$backend"', *matchers]) + "}"


def rate(metric: str, by: str = "backend") -> str:
    return f"sum by ({by}) (rate({own(metric)}[{STEP}]))"


def events(series: str, by: str) -> str:
    """increase() alone misses what a series held when it appeared, which for a rare event is the event."""
    return f"sum by ({by}) (({series} unless {series} offset {STEP}) or increase({series}[{STEP}]))"


def quantile(share: float, histogram: str, by: str = "backend") -> str:
    """The comparison drops the NaN of an idle spell."""
    return f"histogram_quantile({share}, {rate(f'{histogram}_bucket', f'le, {by}'.rstrip(', '))}) >= 0"


def named(query: str, label: str) -> str:
    """For a label that may be empty."""
    return f'label_replace({query}, "{label}", "(none)", "{label}", "")'
