"""What records teach the router. Stored as a log, which each Stoker reads at its start and then follows."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import msgspec
from msgspec import Struct
from sqlalchemy import Connection, select

from gateway.ledger.record import AttemptRecord, Record
from gateway.ledger.tables import lessons
from routing.acceptance import Lesson

Taught = dict[Lesson, tuple[float, float]]
"""For each lesson, the good outcomes and all outcomes."""

REMEMBERED = 10_000
"""Entries of each kind that are read at a start. Older ones have faded to nothing."""


class Entry(Struct):
    number: int
    at: float
    writer: str
    lesson: Lesson
    good: float
    count: float


def taught(added: Iterable[Record], withdrawn: Iterable[Record] = ()) -> Taught:
    """A record that changes is withdrawn as it was, and added as it is."""
    sums: Taught = {}
    for sign, records in ((1, added), (-1, withdrawn)):
        for record in records:
            for attempt in record.attempts:
                for lesson, is_good, weight in _outcomes(record, attempt):
                    good, count = sums.get(lesson, (0.0, 0.0))
                    sums[lesson] = good + sign * weight * is_good, count + sign * weight
    return {lesson: amounts for lesson, amounts in sums.items() if any(abs(amount) > 1e-9 for amount in amounts)}


def store(connection: Connection, news: Taught, writer: str, at: float) -> None:
    rows = [
        {"at": at, "writer": writer, "is_verdict": lesson.is_verdict, "lesson": msgspec.json.encode(lesson).decode()}
        | {"good": good, "count": count}
        for lesson, (good, count) in news.items()
    ]
    if rows:
        connection.execute(lessons.insert(), rows)


def since(connection: Connection, number: int) -> list[Entry]:
    """Verdicts are rare beside built-in checks' results, so each kind has its own allowance."""
    entries = []
    for is_verdict in (True, False):
        newer = select(lessons).where(lessons.c.number > number, lessons.c.is_verdict == is_verdict)
        for row in connection.execute(newer.order_by(lessons.c.number.desc()).limit(REMEMBERED)).mappings():
            lesson = msgspec.json.decode(row["lesson"], type=Lesson)
            entries.append(Entry(row["number"], row["at"], row["writer"], lesson, row["good"], row["count"]))
    return sorted(entries, key=lambda entry: entry.number)


def _outcomes(record: Record, attempt: AttemptRecord) -> Iterator[tuple[Lesson, bool, float]]:
    judgement = attempt.judgement
    if judgement is None or judgement.is_void or record.shape is None:
        return
    feedback = record.feedback if attempt is record.answer else None
    right, weight = (feedback.accepted, feedback.weight) if feedback else (judgement.audited, 1.0)
    about = (attempt.backend, attempt.model), record.shape, record.task, judgement.gate, attempt.is_retry
    # Feedback outranks a check: an answer that was accepted after all should have passed.
    passed = judgement.passed or (judgement.passed is False and bool(right) and weight == 1)
    if judgement.passed is not None:
        yield Lesson("passing", *about), passed, 1.0
    if right is not None and (passed or judgement.passed is None):
        yield Lesson("being_right", *about), right, weight
