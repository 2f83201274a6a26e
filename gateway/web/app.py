"""The ASGI application. It admits a request, and hands inference to the pipeline and everything else to FastAPI.

Inference bypasses the framework: it is the hot path, and it relays bytes that no model class should touch.
"""

from __future__ import annotations

from starlette.middleware.cors import CORSMiddleware
from starlette.types import Receive, Scope, Send

from gateway.access import Expired
from gateway.dialects.table import DIALECTS
from gateway.failures import Failure
from gateway.pipeline.request import new_record
from gateway.stoker import Stoker
from gateway.telemetry.access_log import line_of
from gateway.telemetry.exchange import Exchange
from gateway.telemetry.output import LineWriter
from gateway.web.api import create_api
from gateway.web.body_memory import BodyClaim, BodyMemory
from gateway.web.client import AsgiClient
from gateway.web.errors import error_response, wrong_method
from gateway.web.openapi import RESPONSE_HEADERS
from gateway.web.paths import usual_path

OPEN_PATHS = ("/health", "/ready")


class App:
    def __init__(self, stoker: Stoker, access_log: LineWriter | None = None) -> None:
        self._stoker = stoker
        self._access_log = access_log
        self._api = create_api(stoker)
        self._bodies = BodyMemory()
        self._serve_page = CORSMiddleware(
            self._serve,
            allow_origin_regex=".*",  # only the origins that the config lists at that moment get this far
            allow_methods=("GET", "HEAD", "POST"),
            allow_headers=("*",),
            allow_private_network=True,
            expose_headers=(*RESPONSE_HEADERS, "retry-after", "x-should-retry", "*"),
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        scope["state"]["headers"] = headers = dict(scope["headers"])
        policy, origin = self._stoker.policy, headers.get(b"origin")
        serve = self._serve_page if origin and policy.access.lists(origin) else self._serve
        log, traces = self._access_log if policy.config.server.access_log else None, self._stoker.traces
        if not (log or traces):
            await serve(scope, receive, send)
            return
        exchange = Exchange(scope, send)
        try:
            if traces and scope["method"] == "POST" and (path := usual_path(scope["path"])) in DIALECTS:
                with traces.request(exchange, path):
                    await serve(scope, receive, exchange.send)
            else:
                await serve(scope, receive, exchange.send)
        finally:
            is_probe = scope["path"] in OPEN_PATHS and exchange.status == 200
            if log and not is_probe:
                log.write(line_of(exchange, policy.access))

    async def _serve(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["path"] not in DIALECTS:
            scope = {**scope, "path": usual_path(scope["path"])}
        method, path, state = scope["method"], scope["path"], scope["state"]
        dialect, headers = DIALECTS.get(path), state["headers"]
        try:
            state["key"] = key = self._stoker.policy.access.admit(method, headers, needs_key=path not in OPEN_PATHS)
            if dialect and method != "POST":
                raise wrong_method(method)
        except Failure as failure:
            await _turn_away(failure, scope, receive, send)
            return
        with BodyClaim(self._bodies, key.name if key else None, self._stoker.policy.config.server.body_memory) as claim:
            if dialect:
                state["record"] = record = new_record(dialect.endpoint, key)
                client = AsgiClient(headers, dialect, receive, send, claim, state["line"])
                await self._stoker.pipeline.serve(client, dialect, key, headers, record)
            else:
                state["claim"] = claim
                # FastAPI does not answer HEAD as GET by itself. The server still sees HEAD, and leaves the body out.
                admitted = {**scope, "method": "GET" if method == "HEAD" else method}
                await self._api(admitted, receive, send)


async def _turn_away(failure: Failure, scope: Scope, receive: Receive, send: Send) -> None:
    """Its record is for the log and the traces. It is not stored, or anyone could fill the ledger."""
    scope["state"]["record"] = record = new_record("", scope["state"].get("key"))
    record.status, record.error = "failed", failure.kind
    if isinstance(failure, Expired):
        record.key = failure.key_name
    await error_response(scope, failure, {"x-stoker-request-id": record.id})(scope, receive, send)
