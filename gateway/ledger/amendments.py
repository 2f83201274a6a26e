"""Changing stored records: by feedback, or by a check that ended after its answer did."""

from __future__ import annotations

import time
from collections.abc import Callable, Hashable, Mapping
from typing import Annotated

import msgspec
from msgspec import Struct
from msgspec.structs import replace
from sqlalchemy import ColumnElement, Connection, RowMapping, select

from gateway.failures import Failure
from gateway.ledger import conversations, observations, totals
from gateway.ledger.packing import Packer, unpack
from gateway.ledger.record import Feedback, Record
from gateway.ledger.tables import BUCKETS, requests, row_of

LATEST = "latest"
MAX_CONVERSATION_REQUESTS = 5000
MAX_LABELS = 500
_CONVERSATION_COLUMNS = (requests.c.session_or_conversation_id, requests.c.conversation_id)


class FeedbackRequest(Struct, frozen=True):
    """The body of `POST /v1/feedback`."""

    accepted: bool
    id: str | None = None
    """A request's id, its answer's own, or `latest`."""
    session: str | None = None
    """A conversation key, a record's `conversation`, or `latest`."""


class Labels(Struct, frozen=True):
    """The body of `POST /stoker/labels`."""

    accepted: Annotated[dict[str, bool], msgspec.Meta(max_length=MAX_LABELS)]
    """By request id."""


class Amended(Struct, frozen=True):
    records: list[Record]
    """The clients' own: a conversation's verdict reaches its cache refreshes too, but only for their cost."""
    observed: observations.ObservationCounts
    outranked: frozenset[str] = frozenset()
    """The ids of those that kept earlier feedback, as it outranks the new."""


class FeedbackReceipt(Struct):
    """The answer to `POST /v1/feedback`."""

    accepted: bool
    requests: list[str]
    """The ids of the requests that the feedback was for."""
    outranked: list[str] = []
    """Those of them that it did not change: earlier feedback on them outranks it."""

    @classmethod
    def of(cls, feedback_request: FeedbackRequest, amended: Amended) -> FeedbackReceipt:
        ids = [record.id for record in amended.records]
        return cls(feedback_request.accepted, ids, [each for each in ids if each in amended.outranked])


def judge(
    connection: Connection, feedback_request: FeedbackRequest, caller: str | None, confined_to: str | None, writer: str
) -> Amended:
    """A repeat replaces the verdict, unless that outranks it."""
    name = feedback_request.session if feedback_request.id is None else feedback_request.id
    if name is None or None not in (feedback_request.id, feedback_request.session):
        raise Failure("invalid_request", "Give either `id` or `session`.")
    matches = _matches(name, is_one_request=bool(feedback_request.id))
    # An admin's own requests come first: two keys may use one session name.
    owners = [caller] if confined_to else dict.fromkeys([caller, None])
    rows = (_newest(connection, match, owner) for owner in owners for match in matches if name.isprintable())
    found = next(filter(None, rows), None)
    if found is None:
        raise Failure("not_found", "There is no such request or conversation, or its answer has not ended yet.")

    feedback = Feedback(feedback_request.accepted, is_confined=confined_to is not None)
    if feedback_request.id:
        if (record := unpack(found["record"])).example:
            return label(connection, {record.id: feedback.accepted}, confined_to, writer)
        return _give(connection, [found["record"]], feedback, writer)
    column = _CONVERSATION_COLUMNS[name == found[requests.c.conversation_id]]
    whole = select(requests).where(column == found[column], requests.c.key == found["key"])
    steps = connection.execute(whole.order_by(requests.c.at.desc()).limit(MAX_CONVERSATION_REQUESTS)).all()
    asked = sum(step.answer_id is not None for step in steps)
    # It weighs as one verdict, however long: failed runs go on longest.
    share = replace(feedback, weight=1 / max(asked, 1), is_for_conversation=True)
    return _give(connection, [step.record for step in steps], share, writer)


def label(connection: Connection, accepted: Mapping[str, bool], confined_to: str | None, writer: str) -> Amended:
    """Verdicts on trials of examples, by request id. Each replaces that of an earlier trial of the same thing."""
    query = select(requests.c.record).where(requests.c.id.in_([each for each in accepted if each.isprintable()]))
    stored = list(connection.scalars(query if confined_to is None else query.where(requests.c.key == confined_to)))
    trials = [record for record in map(unpack, stored) if record.example and record.status == "ok"]
    if len(trials) < len(accepted):
        raise Failure("not_found", "Each label must be for a request that had x-stoker-example, and was answered.")
    latest = {_subject(record): record.id for record in sorted(trials, key=lambda record: record.at)}
    examples = {record.example for record in trials}
    earlier = select(requests.c.record).where(requests.c.example.in_(examples), requests.c.id.not_in(list(accepted)))
    stored += [each for each in connection.scalars(earlier) if _subject(unpack(each)) in latest]

    def change(record: Record) -> None:
        if latest[_subject(record)] == record.id:
            record.take_feedback(Feedback(accepted[record.id], is_confined=confined_to is not None))
        else:
            record.drop_feedback()

    amended = amend(connection, stored, change, writer)
    return replace(amended, records=[record for record in amended.records if record.id in accepted])


def amend_one(connection: Connection, request_id: str, change: Callable[[Record], None], writer: str) -> Amended:
    stored = list(connection.scalars(select(requests.c.record).where(requests.c.id == request_id)))
    return amend(connection, stored, change, writer)


def amend(connection: Connection, stored: list[bytes], change: Callable[[Record], None], writer: str) -> Amended:
    before, after = ([unpack(each) for each in stored] for _ in range(2))
    for record in after:
        change(record)
    packer, changes = Packer(), totals.Changes()
    old_rows, rows = ([row_of(record, packer) for record in records] for records in (before, after))
    for row in rows:
        connection.execute(requests.update().where(requests.c.id == row.id), row._asdict())
    conversations.count(connection, rows, old_rows)
    for old, new in zip(before, after, strict=True):
        changes.withdraw(old)
        changes.count(new)
    changes.store(connection)
    counts = observations.observed(after, before)
    observations.store(connection, counts, writer, time.time())
    return Amended([record for record in after if not record.is_refresh], counts)


def _give(connection: Connection, stored: list[bytes], feedback: Feedback, writer: str) -> Amended:
    amended = amend(connection, stored, lambda record: record.take_feedback(feedback), writer)
    return replace(amended, outranked=frozenset(each.id for each in amended.records if each.feedback != feedback))


def _subject(trial: Record) -> Hashable:
    """What its label is evidence of, and for whom. Of the trials that share this, one counts."""
    answer, key = trial.answer, trial.key if trial.is_confined else None
    checks = answer.judgement.check_set_id if answer and answer.judgement else None
    return trial.example, trial.backend, answer and answer.model, checks, trial.task, key


def _matches(name: str, is_one_request: bool) -> list[ColumnElement[bool]]:
    """The ways in which a name may be meant, the likeliest first."""
    if name == LATEST:
        return [requests.c.answer_id.is_not(None)]
    if is_one_request:
        return [requests.c.id == name, requests.c.bucket.in_(range(BUCKETS)) & (requests.c.answer_id == name)]
    return [column == name for column in _CONVERSATION_COLUMNS]


def _newest(connection: Connection, match: ColumnElement[bool], owner: str | None) -> RowMapping | None:
    query = select(requests).where(match).order_by(requests.c.at.desc()).limit(1)
    return connection.execute(query if owner is None else query.where(requests.c.key == owner)).mappings().first()
