"""Every endpoint that is not inference or the page. A docstring here is its description in /openapi.json."""

import time
from typing import Annotated

import msgspec
from fastapi import APIRouter, Query, Request, Response
from msgspec import Struct
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4
from starlette.responses import PlainTextResponse

from gateway.access import admit_to_metrics, confined_to
from gateway.causes import cause_of
from gateway.config.identity import CONFIG_HEADER, config_digest
from gateway.dialects.body import Json, reading
from gateway.dialects.counting import TokenCount
from gateway.dialects.models import listing, model_card
from gateway.dialects.table import CHAT, MESSAGES
from gateway.failures import Failure
from gateway.ledger.amendments import FeedbackReceipt, FeedbackRequest, Labels
from gateway.ledger.periods import Period, first_day_of
from gateway.ledger.record import COUNTING, Record
from gateway.ledger.search import Search, find_records
from gateway.ledger.totals import DAY_SECONDS, start_of
from gateway.pipeline.request import Caller, label, new_record
from gateway.views.explanation import Explanation
from gateway.views.history import SpendHistory, spend_history
from gateway.views.report import Report, report
from gateway.views.runs import RunTotals, run_totals
from gateway.views.status import Overview
from gateway.web.dependencies import Gateway, Key, RawBody, RawHeaders, StructRoute
from gateway.web.errors import error_response
from gateway.web.openapi import takes_json
from gateway.web.responses import JsonResponse

router = APIRouter(route_class=StructRoute)

_Period = Annotated[Period | None, Query(description="In place of `days`: the current one, as budgets count it.")]


class Liveness(Struct):
    status: str


@router.get("/health", tags=["Operations"], openapi_extra={"security": []})
async def health() -> JsonResponse[Liveness]:
    """The process is alive."""
    return JsonResponse(Liveness("ok"))


@router.get("/ready", tags=["Operations"], openapi_extra={"security": []})
async def ready(stoker: Gateway) -> JsonResponse[Liveness]:
    """It is taking requests, and not shutting down."""
    if stoker.is_draining:
        raise Failure("unavailable", "Stoker is shutting down.")
    # A temporary Stoker may end at any moment, so no other command should take it for its own.
    digest = "" if stoker.is_temporary else config_digest(stoker.policy.config)
    return JsonResponse(Liveness("ready"), headers={CONFIG_HEADER: digest})


@router.get("/metrics", tags=["Operations"], response_class=PlainTextResponse)
async def metrics(stoker: Gateway, key: Key) -> Response:
    """For Prometheus. Where there are keys, it takes one that has `admin` or `metrics`."""
    admit_to_metrics(key)
    return Response(await stoker.metrics.exposition(), media_type=CONTENT_TYPE_PLAIN_0_0_4)


@router.get("/stoker/status", tags=["Operations"])
async def status(stoker: Gateway, key: Key) -> JsonResponse[Overview]:
    """Backends, budgets, the ledger, and why the last reload was refused. A key sees what it may use, an admin all."""
    return JsonResponse(stoker.overview(key))


@router.get("/v1/models", tags=["Models"])
async def list_models(stoker: Gateway, key: Key) -> JsonResponse[Json]:
    """The routes and backends that this key may ask for, in a form that OpenAI's and Anthropic's clients both read."""
    cards = [model_card(each.name, stoker.context_of(each)) for each in stoker.policy.destinations(key)]
    return JsonResponse(listing(cards))


@router.get("/v1/models/{name:path}", tags=["Models"])
async def get_model(name: str, stoker: Gateway, key: Key) -> JsonResponse[Json]:
    """One route, backend or alias."""
    return JsonResponse(model_card(name, stoker.context_of(stoker.policy.resolve(name, key))))


@router.post("/v1/messages/count_tokens", tags=["Models"], openapi_extra=takes_json(MESSAGES.example))
async def count_tokens(
    request: Request, body: RawBody, headers: RawHeaders, stoker: Gateway, key: Key
) -> JsonResponse[TokenCount] | Response:
    """A prompt's tokens: exact where it would go to Anthropic, and else the estimate that routing uses."""
    request.state.record = record = new_record(COUNTING, key)
    about = {"x-stoker-request-id": record.id}
    try:
        tokens = await stoker.internal.count_tokens(body, Caller.of(key, headers), record)
        record.status = "ok"
        return JsonResponse(TokenCount(tokens), headers=about)
    except Failure as failure:
        record.fail(failure.kind, cause_of(failure))
        return error_response(request.scope, failure, about)
    finally:
        stoker.accounts.close_request(record)


@router.post("/stoker/explain", tags=["Routing"], openapi_extra=takes_json(CHAT.example))
async def explain(body: RawBody, headers: RawHeaders, stoker: Gateway, key: Key) -> JsonResponse[Explanation]:
    """Where a chat request would go, and why. Nothing is sent to a model."""
    return JsonResponse(await stoker.explain(body, headers, key))


@router.post("/v1/feedback", tags=["Routing"], openapi_extra=takes_json(FeedbackRequest(True, "latest")))
async def feedback(body: RawBody, stoker: Gateway, key: Key) -> JsonResponse[FeedbackReceipt]:
    """A verdict on one request (`id`) or on a whole conversation (`session`). It is stored before this answers."""
    with reading("feedback"):
        given = msgspec.json.decode(body, type=FeedbackRequest)
    return JsonResponse(await stoker.learning.take_feedback(given, key))


@router.post("/stoker/labels", tags=["Routing"], openapi_extra=takes_json(Labels({})))
async def labels(body: RawBody, stoker: Gateway, key: Key) -> JsonResponse[Labels]:
    """Verdicts on requests that had `x-stoker-example`, by id. Each replaces that of the example's earlier trial."""
    with reading("labels"):
        given = msgspec.json.decode(body, type=Labels)
    await stoker.learning.take_labels(given, key)
    return JsonResponse(given)


@router.get("/stoker/report", tags=["Ledger"])
async def get_report(
    stoker: Gateway, key: Key, days: Annotated[float | None, Query(ge=0, le=36500)] = None, period: _Period = None
) -> JsonResponse[Report]:
    """What `stoker report --json` prints. Unless the key is `admin`, it covers only its own requests."""
    since = _start_of(days, period)
    await stoker.journal.flush()
    found = await stoker.database.read(lambda connection: report(connection, since, confined_to(key)))
    found.targets = stoker.standings(key, since)
    return JsonResponse(found)


@router.get("/stoker/runs/{name:path}", tags=["Ledger"])
async def get_run(name: str, stoker: Gateway, key: Key) -> JsonResponse[RunTotals]:
    """What the requests with this `x-stoker-run` cost and saved. Unless the key is `admin`, only its own count."""
    run, owner = label(name, "A run's name") or "", confined_to(key)
    await stoker.journal.flush()
    return JsonResponse(await stoker.database.read(lambda connection: run_totals(connection, run, owner)))


@router.get("/stoker/history", tags=["Ledger"])
async def get_history(
    stoker: Gateway, key: Key, days: Annotated[float | None, Query(gt=0, le=366)] = None, period: _Period = None
) -> JsonResponse[SpendHistory]:
    """The report's total, period by period. It covers one day, unless told otherwise."""
    await stoker.journal.flush()
    since, owner = _start_of(days if days or period else 1, period), confined_to(key)
    return JsonResponse(await stoker.database.read(lambda connection: spend_history(connection, since, owner)))


@router.get("/stoker/requests", tags=["Ledger"])
async def list_requests(stoker: Gateway, key: Key, search: Annotated[Search, Query()]) -> JsonResponse[list[Record]]:
    """The records that match, newest first. Unless the key is `admin`, they are its own."""
    await stoker.journal.flush()
    owner = confined_to(key)
    return JsonResponse(await stoker.database.read(lambda connection: find_records(connection, search, owner)))


@router.get("/stoker/requests/{request_id}", tags=["Ledger"])
async def get_request(request_id: str, stoker: Gateway, key: Key) -> JsonResponse[Record]:
    """One record. For the key that sent the request, `cache.excerpt` shows the words that caused a miss."""
    found = await stoker.journal.find(request_id) if request_id.isprintable() else None
    if found is None or confined_to(key) not in (None, found.key or ""):
        raise Failure("not_found", "There is no such request.")
    shown = msgspec.to_builtins(found)
    if found.key == (key.name if key else None):  # not even an admin sees another key's words
        shown["cache"]["excerpt"] = stoker.caching.excerpt(found.id)
    return JsonResponse(shown)


def _start_of(days: float | None, period: Period | None) -> float:
    if period and days is not None:
        raise Failure("invalid_request", "Give either `days` or `period`.")
    return first_day_of(period, int(time.time() // DAY_SECONDS)) * DAY_SECONDS if period else start_of(days)
