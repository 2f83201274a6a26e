"""Every endpoint that is not inference."""

from __future__ import annotations

from typing import Annotated

import msgspec
from msgspec import Meta, Struct
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4
from starlette.responses import Response

from gateway.dialects.body import reading
from gateway.dialects.models import listing, model_card
from gateway.failures import Failure
from gateway.ledger.amendments import Judging
from gateway.ledger.totals import start_of
from gateway.views.report import report
from gateway.web import page
from gateway.web.counting import count_tokens
from gateway.web.routes import Visit, route


class _Span(Struct):
    days: Annotated[float, Meta(ge=0, le=36500)] | None = None


async def health(_: Visit) -> object:
    return {"status": "ok"}


async def ready(visit: Visit) -> object:
    if visit.stoker.is_draining:
        raise Failure("unavailable", "Stoker is shutting down.")
    return {"status": "ready"}


async def models(visit: Visit) -> object:
    destinations = visit.stoker.policy.destinations(visit.key)
    return listing([model_card(each.name, visit.stoker.planner.context_of(each)) for each in destinations])


async def model(visit: Visit) -> object:
    return model_card(visit.name, visit.stoker.planner.context_of(visit.stoker.policy.resolve(visit.name, visit.key)))


async def feedback(visit: Visit) -> object:
    with reading("feedback"):
        judging = msgspec.json.decode(await visit.client.body(), type=Judging)
    return {"accepted": judging.accepted, "requests": await visit.stoker.verdicts.feedback(judging, visit.key)}


async def explain(visit: Visit) -> object:
    return visit.stoker.explain(await visit.client.body(), visit.client.headers, visit.key)


async def record(visit: Visit) -> object:
    found = await visit.stoker.journal.find(visit.name) if visit.name.isprintable() else None
    if found is None or visit.confined_to not in (None, found.key or ""):
        raise Failure("not_found", "There is no such request.")
    shown = msgspec.to_builtins(found)
    if found.key == (visit.key.name if visit.key else None):  # not even an admin sees another key's words
        shown["cache"]["excerpt"] = visit.stoker.accounts.caching.excerpts.get(found.id)
    return shown


async def totals(visit: Visit) -> object:
    since = start_of(visit.query(_Span).days)
    await visit.stoker.journal.flush()
    return await visit.stoker.database.read(lambda connection: report(connection, since, visit.confined_to))


async def status(visit: Visit) -> object:
    return visit.stoker.overview(visit.key)


async def metrics(visit: Visit) -> object:
    return Response(await visit.stoker.metrics.exposition(), media_type=CONTENT_TYPE_PLAIN_0_0_4)


ROUTES = (
    route("GET", "/health", health),
    route("GET", "/ready", ready),
    route("GET", "/metrics", metrics),
    route("GET", "/v1/models", models),
    route("GET", "/v1/models/{name:path}", model),
    route("POST", "/v1/messages/count_tokens", count_tokens),
    route("POST", "/v1/feedback", feedback),
    route("POST", "/stoker/explain", explain),
    route("GET", "/stoker/status", status),
    route("GET", "/stoker/report", totals),
    route("GET", "/stoker/history", page.history),
    route("GET", "/stoker/requests", page.recent),
    route("GET", "/stoker/requests/{name}", record),
    route("GET", "/ui", page.index),
    route("GET", "/ui/", page.to_index),
    route("GET", "/ui/{name}", page.part),
)
