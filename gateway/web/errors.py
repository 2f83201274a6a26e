"""How a failure becomes an HTTP response."""

from __future__ import annotations

import math
from collections.abc import Mapping

from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.types import Scope

from gateway.dialects.table import CHAT, DIALECTS, MESSAGES
from gateway.failures import Failure, NeverFits
from gateway.ledger.database import DatabaseError
from gateway.web.paths import advice_on
from gateway.web.responses import JsonResponse

HANDLED_ERRORS = (Failure, DatabaseError, HTTPException, RequestValidationError)
_PAGES = ("ui", "docs")


def error_response(scope: Scope, failure: Failure, headers: Mapping[str, str] | None = None) -> Response:
    """In the dialect that the client seems to speak. A browser that lacks a key is made to ask for a password."""
    path = scope["path"]
    if failure.kind == "unauthenticated" and path.removeprefix("/").partition("/")[0] in _PAGES:
        return PlainTextResponse(
            "Stoker needs a key. Reload this page, and give one of the `keys` in its config as the password. "
            "The user name does not matter.\n",
            failure.status,
            {"www-authenticate": 'Basic realm="Stoker: any name, and a key as the password", charset="UTF-8"'},
        )
    dialect = DIALECTS.get(path) or (MESSAGES if _is_anthropics(scope) else CHAT)
    return JsonResponse(dialect.error_body(failure), failure.status, {**retry_advice(failure), **(headers or {})})


def retry_advice(failure: Failure) -> dict[str, str]:
    """The headers that the official SDKs obey."""
    is_final = failure.kind in ("budget_spent", "out_of_credit") or isinstance(failure, NeverFits)
    advice = {"x-should-retry": "false"} if is_final else {}
    if failure.retry_after_seconds is not None:
        advice["retry-after"] = str(math.ceil(failure.retry_after_seconds))
    return advice


def wrong_method(method: str) -> Failure:
    return Failure("method_not_allowed", f"This endpoint does not take {method}.")


async def handle_error(request: Request, error: Exception) -> Response:
    return error_response(request.scope, _as_failure(error, request))


def _is_anthropics(scope: Scope) -> bool:
    return b"anthropic-version" in dict(scope["headers"]) or MESSAGES.path in scope["path"]


def _as_failure(error: Exception, request: Request) -> Failure:
    if isinstance(error, Failure):
        return error
    if isinstance(error, RequestValidationError):
        first = error.errors()[0]
        return Failure("invalid_request", f"Invalid {first['loc'][0]}: `{first['loc'][-1]}`: {first['msg']}")
    if not isinstance(error, HTTPException):
        return Failure("unavailable", str(error))
    if error.status_code == 405:
        return wrong_method(request.method)
    advice = advice_on(request.scope["path"], _is_anthropics(request.scope))
    return Failure("not_found", f"There is no such endpoint. {advice}")
