"""The front door: admits a request, then hands inference to the pipeline and the rest to FastAPI."""

from __future__ import annotations

from starlette.types import Receive, Scope, Send

from gateway.dialects.table import CHAT, DIALECTS, MESSAGES
from gateway.failures import Failure
from gateway.pipeline.client import Client
from gateway.stoker import Stoker
from gateway.web.endpoints import endpoints
from gateway.web.page import challenge

OPEN_PATHS = ("/health", "/ready")


class Front:
    def __init__(self, stoker: Stoker) -> None:
        self._stoker = stoker
        self._endpoints = endpoints(stoker)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        method, path = scope["method"], scope["path"]
        headers, dialect = dict(scope["headers"]), DIALECTS.get(path)
        errors_in = dialect or (
            MESSAGES if b"anthropic-version" in headers or path.startswith("/v1/messages") else CHAT
        )
        client = Client(headers, errors_in, receive, send)
        try:
            key = self._stoker.policy.access.admit(method, client.headers, needs_key=path not in OPEN_PATHS)
            if dialect is None:
                await self._endpoints({**scope, "state": {"key": key, "client": client}}, receive, send)
            elif method == "POST":
                await self._stoker.pipeline.serve(client, dialect, key)
            else:
                raise Failure("method_not_allowed", f"{path} takes POST.")
        except Failure as failure:
            sign_in = challenge(path, failure)
            await (sign_in(scope, receive, send) if sign_in else client.refuse(failure))
