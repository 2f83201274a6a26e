"""Finding records. Every filter is a column of one index, so a search reads only the records that match."""

from __future__ import annotations

from typing import Annotated

from pydantic import BaseModel, Field, model_validator
from sqlalchemy import ColumnElement, Connection, and_, func, select, tuple_

from cache.diagnosis import FIXES
from gateway.failures import Failure
from gateway.ledger.packing import unpack
from gateway.ledger.record import Record, Status
from gateway.ledger.tables import IS_RETRIED, requests

_Name = Annotated[str, Field(pattern=r"^[^\x00]*$")]  # PostgreSQL's text cannot hold that character
_Cause = Annotated[str, Field(pattern=f"^({'|'.join(FIXES)})$")]


class Search(BaseModel, frozen=True):
    """The parameters of `GET /stoker/requests`. A record must match all that are given."""

    key: _Name | None = Field(None, description="A key's name.")
    backend: _Name | None = Field(None, description="The one that answered, or else the last that was tried.")
    route: _Name | None = None
    task: _Name | None = Field(None, description="Its `x-stoker-task`. Empty finds requests that had none.")
    status: Status | None = None
    miss_cause: _Cause | None = Field(None, description="Of its answer, or of the costliest miss of its other calls.")
    retried: bool | None = Field(None, description="Whether another attempt followed a failure or a rejection.")
    before: _Name | None = Field(None, description="The id of the last record of the page before.")
    limit: int = Field(50, ge=1, le=500)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown(cls, given: dict[str, object]) -> dict[str, object]:
        """A misspelt filter would otherwise seem to match everything."""
        if unknown := [name for name in given if name not in cls.model_fields]:
            known = ", ".join(cls.model_fields)
            raise Failure("invalid_request", f"There is no parameter {unknown[0][:64]!r}. Use any of: {known}.")
        return given


def find_records(connection: Connection, search: Search, owner: str | None) -> list[Record]:
    """Newest first. With an owner, among that key's requests alone."""
    equal = search.model_dump(exclude={"miss_cause", "before", "limit"}, exclude_none=True)
    matches = [*_owned_by(owner), *(requests.c[name] == value for name, value in equal.items())]
    if search.before is not None:
        matches.append(_older_than(connection, search.before, owner))
    newest = select(requests.c.at, requests.c.id).order_by(requests.c.at.desc(), requests.c.id.desc())
    queries = [newest.where(*matches).limit(search.limit)]
    if search.miss_cause:  # one query for each column: PostgreSQL would not answer an OR from the index alone
        columns = requests.c.miss_cause, requests.c.other_miss_cause
        queries = [queries[0].where(column == search.miss_cause) for column in columns]
    found = sorted({(at, name) for query in queries for at, name in connection.execute(query)}, reverse=True)
    page = [name for _, name in found[: search.limit]]
    stored = connection.scalars(select(requests.c.record).where(requests.c.id.in_(page)))
    records = map(unpack, stored)
    return sorted(records, key=lambda record: page.index(record.id))


def count_retried(connection: Connection, since: float, owner: str | None) -> int:
    matches = requests.c.at >= since, IS_RETRIED, *_owned_by(owner)
    return connection.scalar(select(func.count()).where(*matches)) or 0


def _owned_by(owner: str | None) -> list[ColumnElement[bool]]:
    return [] if owner is None else [requests.c.key == owner]


def _older_than(connection: Connection, request_id: str, owner: str | None) -> ColumnElement[bool]:
    at = connection.scalar(select(requests.c.at).where(requests.c.id == request_id, *_owned_by(owner)))
    if at is None:
        raise Failure("invalid_request", "`before` is not the id of a stored request. Start again without it.")
    return and_(requests.c.at <= at, tuple_(requests.c.at, requests.c.id) < (at, request_id))
