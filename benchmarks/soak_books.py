"""After a soak: does the ledger agree with the clients, with itself, and with the paid upstream's own bill?"""

import math
import sqlite3
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import msgspec

from benchmarks.soak_load import Seen
from gateway.ledger.packing import unpack
from gateway.ledger.record import copy_as

Finding = tuple[bool, str]
_STATUS = {"whole": "ok", "refused": "failed", "error event": "failed"}


class _Attempt(msgspec.Struct):
    backend: str
    cost_usd: float
    cost_basis: str
    budget_usd: float | None


class _Record(msgspec.Struct):
    id: str
    status: str
    error: str | None
    verdict: str | None
    cost_usd: float
    attempts: list[_Attempt]


def audit(ledger: Path, seen: Seen, bill: dict[int, float], metrics_usd: float) -> Iterator[Finding]:
    with closing(sqlite3.connect(ledger)) as database:
        rows = database.execute("SELECT record FROM requests")
        records = [copy_as(_Record, unpack(row)) for (row,) in rows]
        counted, totals_usd = database.execute("SELECT sum(requests), sum(cost_usd) FROM totals").fetchone()
        (spent_usd,) = database.execute("SELECT total(usd) FROM spending").fetchone()
        (holds,) = database.execute("SELECT count(*) FROM holds").fetchone()
    yield from _records(records, seen, counted)

    records_usd = math.fsum(record.cost_usd for record in records)
    sums = f"records ${records_usd:.6f}, totals ${totals_usd:.6f}, metrics ${metrics_usd:.6f}"
    yield math.isclose(records_usd, totals_usd) and math.isclose(records_usd, metrics_usd), f"All spend: {sums}"
    paid = [each for record in records for each in record.attempts if each.backend == "paid"]
    paid_usd = math.fsum(each.budget_usd or each.cost_usd for each in paid)
    sums = f"attempts ${paid_usd:.6f}, budget ${spent_usd:.6f}, {holds} reservations left"
    yield paid_usd > 0 and math.isclose(paid_usd, spent_usd) and not holds, f"Paid spend: {sums}"
    yield from _bill(records, seen, bill)


def _records(records: list[_Record], seen: Seen, counted: float) -> Iterator[Finding]:
    by_id, sent = {record.id: record for record in records}, seen.outcomes.total()
    is_one_each = len(records) == sent == counted and seen.by_id.keys() <= by_id.keys()
    yield is_one_each, f"{len(records):,} records, and {counted:,.0f} in the totals, for {sent:,} requests"
    told = {request_id: _STATUS[outcome] for request_id, (_, outcome) in seen.by_id.items() if outcome in _STATUS}
    wrong = sum(record.status != told.get(record.id, record.status) or record.error == "internal" for record in records)
    yield not wrong, f"{wrong} records tell of a fault in Stoker, or differ from what their client saw"
    kept = sum(record.verdict == seen.verdicts.get(record.id, "") for record in records)
    yield 0 < kept == len(seen.verdicts), f"{kept:,} of {len(seen.verdicts):,} acknowledged verdicts are stored"


def _bill(records: list[_Record], seen: Seen, bill: dict[int, float]) -> Iterator[Finding]:
    """An answer whose counts never reached Stoker is charged by estimate."""
    charges = {record.id: each for record in records for each in record.attempts if each.backend == "paid"}
    charges = {request_id: each for request_id, each in charges.items() if each.cost_usd}
    by_number = {seen.by_id[request_id][0]: each for request_id, each in charges.items() if request_id in seen.by_id}
    exact = {number: each.cost_usd for number, each in by_number.items() if each.cost_basis == "reported"}
    wrong = sum(not math.isclose(usd, bill.get(number, 0)) for number, usd in exact.items())
    sums = f"billed ${math.fsum(bill.get(number, 0) for number in exact):.6f}, charged ${math.fsum(exact.values()):.6f}"
    yield bool(exact) and not wrong, f"{len(exact):,} paid answers with counts: {sums}, {wrong} differ"

    # A client that left early never learned its id, so those charges can only be counted.
    known, unmatched = {number for number, _ in seen.by_id.values()}, bill.keys() - by_number.keys()
    missed = len(unmatched & known) + max(len(unmatched - known) - (len(charges) - len(by_number)), 0)
    yield (
        not missed,
        f"{len(bill) - len(exact):,} other answers on the bill, left early or uncounted: {missed} not charged",
    )
