"""`stoker report`."""

from __future__ import annotations

import asyncio
import time
from contextlib import closing, suppress
from pathlib import Path

import msgspec

from gateway.commands.remote import ask
from gateway.commands.settings import config_path, load
from gateway.commands.tables import dollars, percent, print_table
from gateway.errors import UserError
from gateway.ledger.database import Database
from gateway.report import Figures, Report, report


def run(given: Path | None, days: float | None, as_json: bool) -> None:
    config = load(config_path(given))
    with suppress(UserError):  # a running Stoker stores its latest records before it answers this
        asyncio.run(ask(config, "/stoker/report?days=0"))
    with closing(Database(config)) as database, database.transaction() as connection:
        found = report(connection, 0.0 if days is None else time.time() - days * 86400)
    if as_json:
        print(msgspec.json.format(msgspec.json.encode(found)).decode())
    elif found.total.requests:
        _print(found)
    else:
        print("The ledger has no requests yet.")


def _print(found: Report) -> None:
    total = found.total
    print(f"{total.requests:,} requests ({total.failed:,} failed) cost {dollars(total.cost_usd)}.")
    print(
        f"Caches hit {percent(total.hit_rate)} of prompt tokens and saved {dollars(total.cache_saved_usd)};"
        f" misses lost {dollars(total.cache_lost_usd)}.\n"
    )
    for name, rows in found.by.items():
        if set(rows) != {""}:
            print_table([name, "requests", "spend", "cache hits"], (_row(*row) for row in rows.items()))
    if dear := [miss for miss in found.misses if miss.lost_tokens]:
        print("The dearest misses:")
        for miss in dear:
            waited = f", {miss.lost_seconds:,.1f} s of prefill" if miss.lost_seconds else ""
            print(
                f"  {dollars(miss.lost_usd)}  {miss.cause}: {miss.misses:,} times, {miss.lost_tokens:,} tokens{waited}"
            )
            print(f"      {miss.fix}")


def _row(name: str, figures: Figures) -> list[str]:
    return [name or "(none)", f"{figures.requests:,}", dollars(figures.cost_usd), percent(figures.hit_rate)]
