"""What the requests with one `x-stoker-run` came to. This is the JSON of `GET /stoker/runs/{name}`."""

from __future__ import annotations

from msgspec import Struct
from sqlalchemy import Connection, select

from gateway.ledger.packing import unpack
from gateway.ledger.tables import requests
from gateway.ledger.tally import Tally, entries


class RunTotals(Struct):
    requests: int
    failed: int
    cost_usd: float
    local_usd: float
    """The part of the cost that is engine time."""
    saving_usd: float
    """As in the report."""


def run_totals(connection: Connection, run: str, key: str | None) -> RunTotals:
    query = select(requests.c.record).where(requests.c.run == run)
    total, local_usd = Tally(), 0.0
    for stored in connection.scalars(query if key is None else query.where(requests.c.key == key)):
        for part, tally in entries(unpack(stored)):
            total, local_usd = total.plus(tally), local_usd + part.local * tally.cost_usd
    saving_usd = total.most_expensive_usd - total.cost_usd
    return RunTotals(round(total.requests), round(total.failed), total.cost_usd, local_usd, saving_usd)
