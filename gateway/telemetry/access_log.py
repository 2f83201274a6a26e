"""The access log's line. The path is the only text in it that a client chose."""

from __future__ import annotations

import time
from datetime import UTC, datetime
from urllib.parse import quote

import msgspec
from msgspec import Struct

from gateway.access import Access
from gateway.dialects.table import DIALECTS
from gateway.telemetry.exchange import Exchange

MAX_PATH_CHARS = 200


class Line(Struct, omit_defaults=True, gc=False):
    time: datetime
    method: str
    path: str
    status: int
    seconds: float
    client: str | None = None
    key: str | None = None
    id: str | None = None
    route: str | None = None
    backend: str | None = None
    outcome: str | None = None
    error: str | None = None
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    cost_usd: float | None = None


def line_of(exchange: Exchange, access: Access) -> bytes:
    scope, record = exchange.scope, exchange.record
    path, client = scope["path"], scope["client"]
    line = Line(
        datetime.fromtimestamp(exchange.at, UTC),
        scope["method"],
        path if path in DIALECTS else _harmless(path, access),
        exchange.status,
        int((time.time() - exchange.at) * 1e4) / 1e4,
        client[0] if client else None,
        exchange.key_name,
    )
    if record:
        line.id, line.route, line.backend = record.id, record.route, record.backend
        line.outcome, line.error, line.cost_usd = record.status, record.error, record.cost_usd
        line.prompt_tokens, line.completion_tokens = record.usage.prompt_tokens, record.usage.completion_tokens
    return msgspec.json.encode(line)


def _harmless(path: str, access: Access) -> str:
    """Some clients are given their key as a part of the base URL."""
    hidden = access.without_keys(path[: 5 * MAX_PATH_CHARS].encode(errors="replace"))
    return quote(hidden, safe="/:@*")[:MAX_PATH_CHARS]
