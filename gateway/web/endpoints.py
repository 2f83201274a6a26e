"""Every endpoint that is not inference. The caller has been admitted."""

from __future__ import annotations

import time
from typing import Annotated

import msgspec
from fastapi import FastAPI, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4
from starlette.exceptions import HTTPException

from gateway.access import confined_to
from gateway.dialects.body import reading
from gateway.dialects.models import listing, model_card
from gateway.failures import Failure
from gateway.ledger.amendments import Judging
from gateway.ledger.database import DatabaseError
from gateway.pipeline.client import Client
from gateway.stoker import Stoker
from gateway.views.report import report
from gateway.web.counting import count_tokens
from gateway.web.page import page


def endpoints(stoker: Stoker) -> FastAPI:
    app = FastAPI(openapi_url=None)
    app.include_router(page(stoker))

    @app.get("/health")
    async def health() -> Response:
        return _json({"status": "ok"})

    @app.get("/ready")
    async def ready() -> Response:
        if stoker.is_draining:
            raise Failure("unavailable", "Stoker is shutting down.")
        return _json({"status": "ready"})

    @app.get("/v1/models")
    async def models(request: Request) -> Response:
        destinations = stoker.policy.destinations(request.state.key)
        return _json(listing([model_card(each.name, stoker.planner.context_of(each)) for each in destinations]))

    @app.get("/v1/models/{name:path}")
    async def model(request: Request, name: str) -> Response:
        return _json(model_card(name, stoker.planner.context_of(stoker.policy.resolve(name, request.state.key))))

    @app.post("/v1/messages/count_tokens")
    async def count(request: Request) -> Response:
        client = request.state.client
        tokens = await count_tokens(stoker, client, request.state.key)
        return _json({"input_tokens": tokens}, {"x-stoker-request-id": client.record.id})

    @app.post("/v1/feedback")
    async def feedback(request: Request) -> Response:
        with reading("feedback"):
            judging = msgspec.json.decode(await request.state.client.body(), type=Judging)
        judged = await stoker.verdicts.feedback(judging, request.state.key)
        return _json({"accepted": judging.accepted, "requests": judged})

    @app.post("/stoker/explain")
    async def explain(request: Request) -> Response:
        client = request.state.client
        return _json(stoker.explain(await client.body(), client.headers, request.state.key))

    @app.get("/stoker/requests/{request_id}")
    async def record(request: Request, request_id: str) -> Response:
        found = await stoker.journal.find(request_id) if request_id.isprintable() else None
        if found is None or confined_to(request.state.key) not in (None, found.key or ""):
            raise Failure("not_found", "There is no such request.")
        shown, key = msgspec.to_builtins(found), request.state.key
        if found.key == (key.name if key else None):  # not even an admin sees another key's words
            shown["cache"]["excerpt"] = stoker.accounts.caching.excerpts.get(found.id)
        return _json(shown)

    @app.get("/stoker/report")
    async def totals(request: Request, days: Annotated[float | None, Query(ge=0, le=36500)] = None) -> Response:
        await stoker.journal.flush()
        since, owner = 0.0 if days is None else time.time() - days * 86400, confined_to(request.state.key)
        return _json(await stoker.database.read(lambda connection: report(connection, since, owner)))

    @app.get("/stoker/status")
    async def status(request: Request) -> Response:
        return _json(stoker.overview(request.state.key))

    @app.get("/metrics")
    async def metrics() -> Response:
        return Response(await stoker.metrics.exposition(), media_type=CONTENT_TYPE_PLAIN_0_0_4)

    @app.exception_handler(Failure)
    @app.exception_handler(DatabaseError)
    @app.exception_handler(HTTPException)
    @app.exception_handler(RequestValidationError)
    async def refuse(request: Request, error: Exception) -> Response:
        return _Refusal(request.state.client, _as_failure(request, error))

    return app


class _Refusal(Response):
    def __init__(self, client: Client, failure: Failure) -> None:
        self._client, self._failure = client, failure

    async def __call__(self, *_: object) -> None:
        await self._client.refuse(self._failure)


def _as_failure(request: Request, error: Exception) -> Failure:
    if isinstance(error, Failure):
        return error
    if isinstance(error, RequestValidationError):
        return Failure("invalid_request", "; ".join(f"{each['loc'][-1]}: {each['msg']}" for each in error.errors()))
    if not isinstance(error, HTTPException):
        return Failure("unavailable", str(error))
    if error.status_code == 405:
        return Failure("method_not_allowed", f"This endpoint does not take {request.method}.")
    return Failure("not_found", "There is no such endpoint. An OpenAI client's base URL ends in /v1.")


def _json(value: object, headers: dict[str, str] | None = None) -> Response:
    return Response(msgspec.json.encode(value), headers=headers, media_type="application/json")
