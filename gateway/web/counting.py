"""Counting a prompt's tokens, as the backend that would answer it counts them."""

from __future__ import annotations

from contextlib import suppress

import msgspec
from starlette.responses import Response

from backends.interface import Backend, BackendError, Outgoing
from gateway.dialects.base import Target
from gateway.dialects.table import MESSAGES
from gateway.failures import Failure
from gateway.ledger.record import COUNTING
from gateway.pipeline.attempt import all_of
from gateway.pipeline.exchange import Exchange, new_record
from gateway.web.routes import Visit, as_json


class _Count(msgspec.Struct):
    input_tokens: int


async def count_tokens(visit: Visit) -> Response:
    """Exact where the request would go to Anthropic, and else the estimate that routing uses. No model is loaded."""
    stoker, client, key = visit.stoker, visit.client, visit.key
    record = client.record = new_record(COUNTING, key)
    record.status = "failed"
    try:
        exchange = stoker.planner.size_up(MESSAGES, await client.body(), client.headers, key, record, is_trial=True)
        record.decision = decision = stoker.planner.decide(exchange)
        tokens = exchange.demand.prompt_tokens
        if decision.candidates:
            best = decision.candidates[0]
            record.backend = best.backend
            tokens = await _ask(stoker.fleet.backends[best.backend], exchange) or best.prompt_tokens
        record.status = "ok"
        return as_json({"input_tokens": tokens}, {"x-stoker-request-id": record.id})
    except Failure as failure:
        record.error = failure.kind
        raise
    finally:
        stoker.accounts.settle(record, None)


async def _ask(backend: Backend, exchange: Exchange) -> int | None:
    if COUNTING not in backend.abilities.native:
        return None
    with suppress(BackendError, Failure, msgspec.DecodeError):
        passage = MESSAGES.passage(exchange.call, Target(backend.abilities, client_headers=exchange.headers))
        response = await backend.send(Outgoing("messages/count_tokens", passage.body, headers=passage.headers))
        try:
            return msgspec.json.decode(await all_of(response), type=_Count).input_tokens
        finally:
            response.close()
    return None
