"""What a whole soak came to, and its tables."""

import math
import sqlite3
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from benchmarks.soak_books import Books
from benchmarks.soak_load import DIALECTS
from benchmarks.soak_site import BUDGETED, LIMITS, PAID
from gateway.metrics.report import MAX_TASK_LABELS

GROWTH = 1.1
"""Level means that the last rounds' highest figure is within this of the middle rounds'."""


class Finding(NamedTuple):
    subject: str
    text: str
    holds: bool


class Level(NamedTuple):
    """Taken between rounds, with no request under way."""

    requests: int
    seconds: int
    cpu_seconds: int
    memory_mib: int
    tasks: int
    sockets: int
    series: int
    label_values: int
    """Of the label that has most."""


_TITLES = (
    "Seconds",
    "Stoker's CPU, seconds",
    "Memory, MiB",
    "Tasks",
    "Open files and sockets",
    "Metric series",
    "Most values of a label",
)


def _listed(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{count:,} {name}" for name, count in counts.items())


def coverage(books: Books) -> Iterator[Finding]:
    """A soak that never took a path shows nothing about it."""
    outcomes, paths = books.outcomes, books.paths
    yield Finding("Clients", _listed(dict(outcomes.most_common())), outcomes["whole"] > outcomes.total() / 2)
    for backend in ("local", *PAID):
        counts = {dialect: paths[f"{dialect} to {backend}"] for dialect in DIALECTS}
        yield Finding(f"Whole answers from `{backend}`", _listed(counts), all(counts.values()))
    votes = {name: paths[f"vote: {name}"] for name in ("agreed", "audited", "disagreed")}
    yield Finding("Votes", _listed(votes), all(votes.values()))
    searches = paths["after a search"]
    yield Finding("Deferred tools", f"{searches:,} whole answers after a search", searches > 0)
    refusals = {f"by `{name}`": books.refusals[key] for key, limits in LIMITS.items() for name in limits}
    yield Finding("Refused for a limit", _listed(refusals), all(refusals.values()))


def spending(ledger: sqlite3.Connection, books: Books, metrics_usd: float, budget_usd: float) -> Iterator[Finding]:
    rows = " UNION ALL ".join(f"SELECT requests, cost_usd FROM {table}" for table in ("totals", "unsummarized"))
    counted, totals_usd = ledger.execute(f"SELECT total(requests), total(cost_usd) FROM ({rows})").fetchone()
    (spent_usd,) = ledger.execute("SELECT total(usd) FROM spending").fetchone()
    (holds,) = ledger.execute("SELECT count(*) FROM holds").fetchone()
    counts, usd, sent = books.counts, books.usd, books.outcomes.total()

    text = f"{counts['records']:,}, and {counted:,.0f} in the totals, for {sent:,} requests"
    text += f"; {counts['verdicts']:,} acknowledged verdicts"
    yield Finding("Records", text, counts["records"] == counted == sent and counts["verdicts"] > 0)
    text = f"Records ${usd['records']:.6f}, totals ${totals_usd:.6f}, metrics ${metrics_usd:.6f}"
    yield Finding("All spend", text, all(math.isclose(usd["records"], each) for each in (totals_usd, metrics_usd)))
    text = f"Attempts ${usd['attempts']:.6f}, budgets ${spent_usd:.6f}, {holds} reservations left"
    yield Finding("Paid spend", text, math.isclose(usd["attempts"], spent_usd) and not holds)
    text = f"${usd['billed']:.6f} billed and ${usd['charged']:.6f} charged for {counts['exact']:,} answers with counts"
    text += f"; {counts['estimated']:,} others charged by estimate"
    yield Finding("The upstreams' own bills", text, counts["exact"] > 0 and math.isclose(usd["billed"], usd["charged"]))
    keys = [f"${books.billed_usd[key]:.4f} billed and {books.refusals[key]:,} refused" for key in BUDGETED]
    ran_out = all(books.refusals[key] and books.billed_usd[key] for key in BUDGETED)
    yield Finding(f"Budgets of ${budget_usd:g}", "; ".join(keys), ran_out)


def growth(levels: list[Level], streams: int) -> Finding:
    # Idle connections to upstreams are kept for a while, so sockets swing by up to a crowd's worth.
    # Rare combinations of labels keep adding series for a long while, but no label may keep taking new values.
    texts, is_level = [], True
    for name, slack in {"memory_mib": 0, "tasks": 2, "sockets": streams, "label_values": MAX_TASK_LABELS}.items():
        middle, last = (max(getattr(level, name) for level in part) for part in (levels[3:7], levels[7:]))
        texts.append(f"{name} {middle:,} and {last:,}")
        is_level &= last <= middle * GROWTH + slack
    return Finding("Highest in rounds 4 to 7, and after", ", ".join(texts), is_level)


def print_tables(findings: list[Finding], levels: list[Level]) -> None:
    print("\n| | |\n|---|---|")
    for subject, text, holds in findings:
        print(f"| {subject} | {'' if holds else '**FAILED** '}{text} |")
    print()
    columns = zip(*levels[:1], *levels[1::2], strict=True)
    for title, figures in zip(("At rest, after requests", *_TITLES), columns, strict=True):
        print(f"| {title} |", *(f"{figure:,} |" for figure in figures))
        if title not in _TITLES:
            print("|---" * (len(figures) + 1) + "|")
