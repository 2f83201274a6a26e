"""The ASGI application. It admits a request, and hands inference to the pipeline and everything else to FastAPI.

Inference bypasses the framework: it is the hot path, and it relays bytes that no model class should touch.
"""

from __future__ import annotations

from starlette.middleware.cors import CORSMiddleware
from starlette.types import Receive, Scope, Send

from gateway.dialects.table import DIALECTS
from gateway.failures import Failure
from gateway.stoker import Stoker
from gateway.web.api import create_api
from gateway.web.client import AsgiClient
from gateway.web.errors import error_response, wrong_method
from gateway.web.openapi import RESPONSE_HEADERS
from gateway.web.paths import usual_path

OPEN_PATHS = ("/health", "/ready")


class App:
    def __init__(self, stoker: Stoker) -> None:
        self._stoker = stoker
        self._api = create_api(stoker)
        self._serve_page = CORSMiddleware(
            self._serve,
            allow_origin_regex=".*",  # only the origins that the config lists at that moment get this far
            allow_methods=("GET", "HEAD", "POST"),
            allow_headers=("*",),
            allow_private_network=True,
            expose_headers=(*RESPONSE_HEADERS, "retry-after", "x-should-retry", "*"),
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        origin = dict(scope["headers"]).get(b"origin")
        serve = self._serve_page if origin and self._stoker.policy.access.lists(origin) else self._serve
        await serve(scope, receive, send)

    async def _serve(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["path"] not in DIALECTS:
            scope = {**scope, "path": usual_path(scope["path"])}
        method, path, headers = scope["method"], scope["path"], dict(scope["headers"])
        dialect = DIALECTS.get(path)
        try:
            key = self._stoker.policy.access.admit(method, headers, needs_key=path not in OPEN_PATHS)
            if dialect and method != "POST":
                raise wrong_method(method)
        except Failure as failure:
            await error_response(scope, failure)(scope, receive, send)
            return
        if dialect:
            await self._stoker.pipeline.serve(AsgiClient(headers, dialect, receive, send), dialect, key, headers)
        else:
            # FastAPI does not answer HEAD as GET by itself. The server still sees HEAD, and leaves the body out.
            admitted = {**scope, "method": "GET" if method == "HEAD" else method, "state": {"key": key}}
            await self._api(admitted, receive, send)
