"""`/ui`: the page's files, and the two lists that only it needs. The rest it reads from the report and the status."""

from __future__ import annotations

import time
from collections import defaultdict
from importlib.resources import files
from pathlib import PurePath
from typing import Annotated

import msgspec
from msgspec import Meta, Struct
from sqlalchemy import Connection, literal, select
from starlette.responses import RedirectResponse, Response

from gateway.failures import Failure
from gateway.ledger.record import Record
from gateway.ledger.tables import requests, totals
from gateway.ledger.tally import Tally
from gateway.ledger.totals import DAY_SECONDS, grouped
from gateway.views.report import Figures, figures
from gateway.web.routes import Visit

STEPS_SECONDS = (300, 1800, 4 * 3600, DAY_SECONDS, 7 * DAY_SECONDS)
MAX_STEPS = 60

_FILES = files("gateway.web") / "ui"
_MEDIA_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_HEADERS = {
    "content-security-policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'",
    "x-content-type-options": "nosniff",
    "cache-control": "no-cache",
}


class Period(Struct):
    at: int
    local_usd: float
    """The part of the spend that is engine time."""
    figures: Figures


class History(Struct):
    step_seconds: int
    periods: list[Period]
    """Oldest first, quiet ones included. Together they are the report's total for the same days."""


class _Span(Struct):
    days: Annotated[float, Meta(gt=0, le=366)] = 1


class _Count(Struct):
    limit: Annotated[int, Meta(ge=1, le=500)] = 50


async def index(_: Visit) -> Response:
    return _file("index.html")


async def to_index(_: Visit) -> Response:
    return RedirectResponse("../ui")  # relative, so that it keeps a proxy's scheme and prefix


async def part(visit: Visit) -> Response:
    return _file(visit.name)


async def history(visit: Visit) -> History:
    days = visit.query(_Span).days
    await visit.stoker.journal.flush()
    return await visit.stoker.database.read(
        lambda connection: _history(connection, time.time(), days, visit.confined_to)
    )


async def recent(visit: Visit) -> list[Record]:
    limit = visit.query(_Count).limit
    await visit.stoker.journal.flush()
    return await visit.stoker.database.read(lambda connection: _latest(connection, limit, visit.confined_to))


def challenge(path: str, failure: Failure) -> Response | None:
    """What makes a browser ask for a password. An API's client gets its dialect's error instead."""
    if failure.kind != "unauthenticated" or path.split("/")[:2] != ["", "ui"]:
        return None
    return Response(
        "Stoker needs a key. Reload this page, and give one of the `keys` in its config as the password. "
        "The user name does not matter.\n",
        failure.status,
        {"www-authenticate": 'Basic realm="Stoker: any name, and a key as the password", charset="UTF-8"'},
        "text/plain",
    )


def _history(connection: Connection, now: float, days: float, key: str | None) -> History:
    since = now - days * DAY_SECONDS
    step = next(step for step in STEPS_SECONDS if step * MAX_STEPS >= days * DAY_SECONDS)
    # Written into the SQL: PostgreSQL would not see one expression in two bound copies of it.
    start = totals.c.at - totals.c.at % literal(step, literal_execute=True)
    sums: defaultdict[tuple[int, bool], Tally] = defaultdict(Tally)
    sums.update(grouped(connection, [start, totals.c.local], since, key))
    periods = [
        Period(at, sums[at, True].cost_usd, figures(sums[at, True].plus(sums[at, False])))
        for at in range(int(since // step * step), int(now) + 1, step)
    ]
    return History(step, periods)


def _latest(connection: Connection, limit: int, key: str | None) -> list[Record]:
    query = select(requests.c.record).order_by(requests.c.at.desc()).limit(limit)
    stored = connection.scalars(query if key is None else query.where(requests.c.key == key))
    return [msgspec.json.decode(each, type=Record) for each in stored]


def _file(name: str) -> Response:
    for file in _FILES.iterdir():
        if file.name == name:
            return Response(file.read_bytes(), headers=_HEADERS, media_type=_MEDIA_TYPES.get(PurePath(name).suffix))
    raise Failure("not_found", "The page has no such file. It is at /ui.")
