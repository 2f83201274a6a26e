"""What records show about each backend's answers. It is stored as a log, which each Stoker reads and then follows."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import cache
from typing import Any, cast

import msgspec
from msgspec import Struct
from msgspec.structs import replace
from sqlalchemy import JSON, Connection, Select, Text, bindparam, func, select, type_coerce

from gateway.ledger.record import AgreementRecord, AttemptRecord, Judgement, Record, copy_as
from gateway.ledger.tables import observations
from gateway.ledger.writing import insert_many
from routing.acceptance import Observation
from routing.shape import Shape

ObservationCounts = dict[Observation, tuple[float, float]]
"""For each kind of observation, the good outcomes and all outcomes."""

REMEMBERED = 10_000
"""Of each kind, the latest entries that are kept for everyone, and for each key. Older ones have faded to nothing."""
REMEMBERED_IN_ALL = 50_000
"""So that a start stays quick. The shared entries come first, and the keys have equal parts of the rest."""
_NEWS = select(
    func.max(observations.c.number), func.count().filter(observations.c.writer != bindparam("writer"))
).where(observations.c.number > bindparam("number"))


class _Stored(Struct, array_like=True):
    """An observation as the ledger has it: a JSON array, in this order."""

    about: str
    backend: tuple[str, str]
    shape: str
    task: str | None
    check_set_id: str
    is_retry: bool
    key: str | None = None
    target: tuple[str, float] | None = None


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
            outcomes = [outcome for attempt in record.attempts for outcome in _outcomes(record, attempt)]
            if record.agreement:
                outcomes += _of_votes(record, record.agreement)
            if record.decision and record.decision.min_acceptance:
                outcomes[:0] = _delivered(record, record.decision.min_acceptance)  # weighed by what was known before
            for observation, is_good, weight in outcomes:
                good, count = sums.get(observation, (0.0, 0.0))
                sums[observation] = good + sign * weight * is_good, count + sign * weight
    return {each: amounts for each, amounts in sums.items() if any(abs(amount) > 1e-9 for amount in amounts)}


def store(connection: Connection, counts: ObservationCounts, writer: str, at: float) -> None:
    rows = [
        (at, writer, observation.is_verdict, msgspec.json.encode(copy_as(_Stored, observation)).decode(), good, count)
        for observation, (good, count) in counts.items()
    ]
    insert_many(connection, observations, rows)


def since(connection: Connection, number: int) -> list[LogEntry]:
    column = observations.c
    newer = select(column.number, column.at, column.writer, column.observation, column.good, column["count"])
    rows = connection.execute(newer.where(column.number.in_(_remembered(number))).order_by(column.number)).all()
    read = cache(_from_stored)  # most entries repeat an earlier one's observation
    return [
        LogEntry(position, at, writer, read(stored), good, count) for position, at, writer, stored, good, count in rows
    ]


def news(connection: Connection, number: int, writer: str) -> tuple[list[LogEntry], int]:
    """The entries since this one, and the last one's number. If all are this writer's own, they are not read."""
    last, of_others = connection.execute(_NEWS, {"number": number, "writer": writer}).one()
    entries = since(connection, number) if of_others else []
    return entries, max([last or number, *(entry.number for entry in entries)])  # more may have come meanwhile


def forget_faded(connection: Connection) -> None:
    faded = select(observations.c.number).except_(select(_remembered(0).subquery()))
    connection.execute(observations.delete().where(observations.c.number.in_(faded)))


def _from_stored(stored: str) -> Observation:
    return copy_as(Observation, msgspec.json.decode(stored, type=_Stored))


def _remembered(after: int) -> Select[Any]:
    """The entries' numbers. Built-in checks' results never crowd out verdicts, nor one key's entries another's."""
    column = observations.c
    stored = type_coerce(column.observation.cast(Text().with_variant(JSON(), "postgresql")), JSON)
    key = stored[_Stored.__struct_fields__.index("key")].as_string()
    place = func.row_number().over(partition_by=(key, column.is_verdict), order_by=column.number.desc())
    ranked = select(column.number, key.is_not(None).label("has_key"), place.label("place"))
    of = ranked.where(column.number > after).subquery().c
    kept = select(of.number).where(of.place <= REMEMBERED)
    return kept.order_by(of.has_key, of.place, of.number.desc()).limit(REMEMBERED_IN_ALL)


def _outcomes(record: Record, attempt: AttemptRecord) -> Iterator[tuple[Observation, bool, float]]:
    judgement = attempt.judgement
    if judgement is None or judgement.is_void or record.shape is None:
        return
    if record.example and not record.feedback:  # or a file that is run again would count its checks' results again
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
    # A key chooses its prompts, and so what checks find. Only an admin's word on its answers counts for others.
    checks_key = record.key if record.is_confined else None
    verdicts_key = (record.key if feedback.is_confined else None) if feedback else checks_key
    # Feedback outranks a check: an answer that was accepted after all should have passed.
    passed = judgement.passed or (judgement.passed is False and bool(right) and weight == 1)
    if judgement.passed is not None:
        yield Observation("passing", *about, checks_key), passed, 1.0
    if right is not None and (passed or judgement.passed is None):
        yield Observation("being_right", *about, verdicts_key), right, weight


def _of_votes(record: Record, agreement: AgreementRecord) -> Iterator[tuple[Observation, bool, float]]:
    has_agreed = agreement.outcome in ("agreed", "audited")
    # A vote that an outage spoiled says nothing of the traffic.
    was_spoiled = not has_agreed and any(
        each.abstained == "failed" and each.role != "reference" for each in agreement.votes
    )
    if not agreement.panel or record.status != "ok" or was_spoiled:
        return
    shape: Shape = "chat"  # the panel has the kind of prompt, which says more
    about = (agreement.reference, ""), shape, record.task, agreement.panel, False
    key = record.key if record.is_confined else None
    yield Observation("agreeing", *about, key), has_agreed, 1.0
    if had_confirmer := any(each.role == "confirmer" for each in agreement.votes):
        yield Observation("confirming", *about, key), has_agreed, 1.0
    if agreement.matched is not None:
        yield Observation("confirmed_matching" if had_confirmer else "matching", *about, key), agreement.matched, 1.0


def _delivered(record: Record, min_acceptance: float) -> Iterator[tuple[Observation, bool, float]]:
    """The answer that went out, for its route's target. It counts for the key that got it, whoever judged it."""
    answer = record.answer
    if answer is None or record.status != "ok" or record.shape is None or record.route is None:
        return
    judgement = answer.judgement or Judgement()
    if judgement.is_void:
        return
    served = Observation(
        "serving",
        (answer.backend, answer.model),
        cast(Shape, record.shape),
        record.task,
        judgement.check_set_id,
        is_retry=False,
        key=record.key if record.is_confined else None,
        target=(record.route, min_acceptance),
    )
    yield served, True, 1.0
    judged = replace(served, about="delivering", is_retry=answer.follows_rejection)
    verdict = record.verdict == "accepted", record.feedback.weight if record.feedback else 1.0
    if judgement.passed and judgement.is_verdict:
        yield judged, True, 1.0
        if record.verdict_source != "check":
            yield replace(judged, about="bearing_out"), *verdict
    elif record.verdict:
        yield judged, *verdict
