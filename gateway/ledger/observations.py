"""What records show about each backend's answers. It is stored as a log, which each Stoker reads and then follows."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import cast

import msgspec
from msgspec import Struct
from sqlalchemy import Connection, select

from gateway.ledger.record import AttemptRecord, Record, copy_as
from gateway.ledger.tables import observations
from routing.acceptance import Observation
from routing.shape import Shape

ObservationCounts = dict[Observation, tuple[float, float]]
"""For each kind of observation, the good outcomes and all outcomes."""

REMEMBERED = 10_000
"""Entries of each kind that are read at a start. Older ones have faded to nothing."""


class _Stored(Struct, array_like=True):
    """An observation as the ledger has it: a JSON array, in this order."""

    about: str
    backend: tuple[str, str]
    shape: str
    task: str | None
    check_set_id: str
    is_retry: bool


class LogEntry(Struct):
    number: int
    at: float
    writer: str
    observation: Observation
    good: float
    count: float


def observed(added: Iterable[Record], withdrawn: Iterable[Record] = ()) -> ObservationCounts:
    """A record that changes is withdrawn as it was, and added as it is."""
    sums: ObservationCounts = {}
    for sign, records in ((1, added), (-1, withdrawn)):
        for record in records:
            for attempt in record.attempts:
                for observation, is_good, weight in _outcomes(record, attempt):
                    good, count = sums.get(observation, (0.0, 0.0))
                    sums[observation] = good + sign * weight * is_good, count + sign * weight
    return {each: amounts for each, amounts in sums.items() if any(abs(amount) > 1e-9 for amount in amounts)}


def store(connection: Connection, counts: ObservationCounts, writer: str, at: float) -> None:
    rows = [
        {
            "at": at,
            "writer": writer,
            "is_verdict": observation.is_verdict,
            "observation": msgspec.json.encode(copy_as(_Stored, observation)).decode(),
            "good": good,
            "count": count,
        }
        for observation, (good, count) in counts.items()
    ]
    if rows:
        connection.execute(observations.insert(), rows)


def since(connection: Connection, number: int) -> list[LogEntry]:
    """Verdicts are rare beside built-in checks' results, so each kind has its own allowance."""
    entries, column = [], observations.c
    for is_verdict in (True, False):
        newer = select(column.number, column.at, column.writer, column.observation, column.good, column["count"])
        newer = newer.where(column.number > number, column.is_verdict == is_verdict)
        for position, at, writer, stored, good, count in connection.execute(
            newer.order_by(column.number.desc()).limit(REMEMBERED)
        ):
            observation = copy_as(Observation, msgspec.json.decode(stored, type=_Stored))
            entries.append(LogEntry(position, at, writer, observation, good, count))
    return sorted(entries, key=lambda entry: entry.number)


def _outcomes(record: Record, attempt: AttemptRecord) -> Iterator[tuple[Observation, bool, float]]:
    judgement = attempt.judgement
    if judgement is None or judgement.is_void or record.shape is None:
        return
    feedback = record.feedback if attempt is record.answer else None
    right, weight = (feedback.accepted, feedback.weight) if feedback else (judgement.spot_check_passed, 1.0)
    about = (
        (attempt.backend, attempt.model),
        cast(Shape, record.shape),
        record.task,
        judgement.check_set_id,
        attempt.follows_rejection,
    )
    # Feedback outranks a check: an answer that was accepted after all should have passed.
    passed = judgement.passed or (judgement.passed is False and bool(right) and weight == 1)
    if judgement.passed is not None:
        yield Observation("passing", *about), passed, 1.0
    if right is not None and (passed or judgement.passed is None):
        yield Observation("being_right", *about), right, weight
