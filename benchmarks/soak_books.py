"""After each round: does the ledger agree with the clients and the upstreams' own bills, and were the caps kept?"""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from benchmarks.soak_clients import BAD_OUTCOMES, Seen
from benchmarks.soak_site import BUDGETED, LIMITS, PAID
from gateway.ledger.record import Record

FAULTS = (*BAD_OUTCOMES, "wrong record", "wrong charge", "budget passed", "limit passed", "place lost")

Bills = Mapping[str, dict[int, list[float]]]
"""By backend and the request's number, the dollars for each answer that was finished."""

_FAILED = ("refused", "error event", "over budget", "rate limited")
_STATUS = {"whole": "ok", "dissent": "ok"} | dict.fromkeys(_FAILED, "failed")


class Fault(NamedTuple):
    name: str
    detail: str


class Use(NamedTuple):
    """A request that a key's limit let in. That happened between these two times, and so did its end."""

    sent_at: float
    ended_at: float
    amount: int


class Books:
    """Keeps only sums from round to round, and the last minute of each key that has a limit."""

    def __init__(self) -> None:
        self.outcomes: Counter[str] = Counter()
        self.paths: Counter[str] = Counter()
        """Whole answers, by the way that they came."""
        self.refusals: Counter[str] = Counter()
        """By key, for its budget or its limit."""
        self.billed_usd: Counter[str] = Counter()
        """By key, on the upstreams' own bills."""
        self.counts: Counter[str] = Counter()
        self.usd: Counter[str] = Counter()
        self._uses: dict[str, list[Use]] = {"hasty": [], "wordy": []}

    def audit(
        self, records: Iterable[Record], seen: dict[str, Seen], bills: Bills, budget_usd: float
    ) -> Iterator[Fault]:
        """Takes what it has matched out of `seen` and `bills`."""
        for each in seen.values():
            self.outcomes[each.outcome] += 1
            if each.outcome in BAD_OUTCOMES:
                yield Fault(each.outcome, f"request {each.number}: {each.answer!r}")
        for record in records:
            self.counts["records"] += 1
            self.usd["records"] += record.cost_usd
            if (client := seen.pop(record.id, None) or seen.pop(record.run or "", None)) is None:
                yield Fault("wrong record", f"{record.id} is of no request that ended")
                continue
            if difference := _difference(record, client):
                yield Fault("wrong record", f"{record.id}, request {client.number}: {difference}")
            self._count(record, client)
            for backend in {each.backend for each in record.attempts} & PAID.keys():
                yield from self._charges(record, client, backend, bills[backend].pop(client.number, []))
        yield from (Fault("wrong record", f"request {each.number} has none") for each in seen.values())
        for backend, bill in bills.items():
            yield from (
                Fault("wrong charge", f"{backend} billed request {number}, never sent there") for number in bill
            )
        for key in BUDGETED:
            if self.billed_usd[key] > budget_usd:
                yield Fault("budget passed", f"{key} was billed ${self.billed_usd[key]:.6f} of ${budget_usd:.6f}")
        for key, uses in self._uses.items():
            (limit,) = LIMITS[key].values()
            yield from (Fault("limit passed", f"{key} was let in at {used:,}") for used in _overruns(uses, limit))
            latest = max((use.ended_at for use in uses), default=0)
            uses[:] = [use for use in uses if use.sent_at > latest - 60]

    def _count(self, record: Record, client: Seen) -> None:
        self.counts["verdicts"] += client.verdict is not None
        if client.outcome in ("over budget", "rate limited") and not any(
            each.upstream_status for each in record.attempts
        ):
            self.refusals[client.key] += 1
        if client.outcome != "whole":
            return
        self.paths[f"{record.endpoint} to {record.backend if record.backend in PAID else 'local'}"] += 1
        if record.agreement:
            self.paths[f"vote: {record.agreement.outcome}"] += 1
        if record.deferral and record.deferral.rounds > 1:
            self.paths["after a search"] += 1
        if client.key in self._uses:
            tokens = (record.usage.prompt_tokens or 0) + (record.usage.completion_tokens or 0)
            self._uses[client.key].append(Use(client.sent_at, client.ended_at, tokens if client.key == "wordy" else 1))

    def _charges(self, record: Record, client: Seen, backend: str, bill: list[float]) -> Iterator[Fault]:
        """Each charge that is called exact is on the bill. Each other answer on the bill has an estimate."""
        attempts = [each for each in record.attempts if each.backend == backend]
        charges = [(each.cost_basis, each.cost_usd) for each in attempts if each.cost_usd]
        self.billed_usd[client.key] += sum(bill)
        self.usd["attempts"] += sum(each.budget_usd or each.cost_usd for each in attempts)
        left, exact = list(bill), [usd for basis, usd in charges if basis == "reported"]
        matched = [_take(left, usd) for usd in exact]
        self.counts.update({"exact": len(exact), "estimated": len(left)})
        self.usd.update({"billed": sum(matched), "charged": sum(exact)})
        if not all(matched) or len(left) > len(charges) - len(exact):
            yield Fault("wrong charge", f"{record.id}, request {client.number}: {backend} billed {bill}, for {charges}")


def _take(bill: list[float], usd: float) -> float:
    return next((bill.pop(at) for at, each in enumerate(bill) if math.isclose(each, usd)), 0.0)


def _difference(record: Record, client: Seen) -> str | None:
    if record.status != _STATUS.get(client.outcome, record.status) or record.error == "internal":
        return f"{record.status} ({record.error}), where the client saw: {client.outcome}"
    if record.key != client.key:
        return f"the key is {record.key}, not {client.key}"
    if client.verdict not in (None, record.verdict):
        return "its verdict was lost"
    if client.outcome == "dissent" and not (record.agreement and record.agreement.outcome == "unconfirmed"):
        return "one voter's answer was served as if it were confirmed"
    return None


def _overruns(uses: list[Use], limit: int) -> Iterator[int]:
    """For a request that should have been refused, what the key had surely used in the minute before it."""
    for use in uses:
        used = sum(each.amount for each in uses if use.ended_at - 60 < each.sent_at and each.ended_at < use.sent_at)
        if used >= limit:
            yield used
