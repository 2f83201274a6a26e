"""The front door: admits a request, then hands inference to the pipeline and the rest to its endpoint."""

from __future__ import annotations

from starlette.exceptions import HTTPException
from starlette.routing import Router
from starlette.types import Receive, Scope, Send

from gateway.dialects.table import CHAT, DIALECTS, MESSAGES
from gateway.failures import Failure
from gateway.ledger.database import DatabaseError
from gateway.pipeline.client import Client
from gateway.stoker import Stoker
from gateway.web.endpoints import ROUTES
from gateway.web.page import challenge

OPEN_PATHS = ("/health", "/ready")


class Front:
    def __init__(self, stoker: Stoker) -> None:
        self._stoker = stoker
        # Its redirects say http://, so behind a TLS proxy a client would send its key again in the clear.
        self._router = Router(ROUTES, redirect_slashes=False)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        method, path = scope["method"], scope["path"]
        headers, dialect = dict(scope["headers"]), DIALECTS.get(path)
        is_anthropics = b"anthropic-version" in headers or path.startswith("/v1/messages")
        client = Client(headers, dialect or (MESSAGES if is_anthropics else CHAT), receive, send)
        try:
            key = self._stoker.policy.access.admit(method, headers, needs_key=path not in OPEN_PATHS)
            if dialect is None:
                # With an `app` in the scope, the router raises for a wrong path or method rather than answering.
                await self._router({**scope, "app": self, "admitted": (self._stoker, client, key)}, receive, send)
            elif method == "POST":
                await self._stoker.pipeline.serve(client, dialect, key)
            else:
                raise HTTPException(405)
        except (Failure, DatabaseError, HTTPException) as error:
            failure = _as_failure(error, method)
            sign_in = challenge(path, failure)
            await (sign_in(scope, receive, send) if sign_in else client.refuse(failure))


def _as_failure(error: Failure | DatabaseError | HTTPException, method: str) -> Failure:
    if isinstance(error, Failure):
        return error
    if isinstance(error, DatabaseError):
        return Failure("unavailable", str(error))
    if error.status_code == 405:
        return Failure("method_not_allowed", f"This endpoint does not take {method}.")
    return Failure("not_found", "There is no such endpoint. An OpenAI client's base URL ends in /v1.")
