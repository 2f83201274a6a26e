"""One running engine, as seen over HTTP."""

from __future__ import annotations

from collections.abc import Callable

from backends.config import BackendConfig
from backends.engines import ENGINES
from backends.extras import with_extra_body, with_headers
from backends.http.base_url import BaseUrl
from backends.interface import Capabilities, Outgoing, Response
from backends.relay import Relay

PROBE_TIMEOUT_SECONDS = 10.0


class Server:
    def __init__(self, url: str, key: str | None, config: BackendConfig, relay: Relay) -> None:
        self._api = BaseUrl.parse(url).versioned()
        self._engine = ENGINES[config.engine]
        self._headers = {"Authorization": f"Bearer {key}"} if key else {}
        self._probe_headers = with_headers(self._headers, config.headers)
        self._relay = relay

    async def get(self, path: str, question: object = None) -> object | None:
        url = self._api.at(path.removeprefix("/v1")) if path.startswith("/v1/") else self._api.root().at(path)
        return await self._relay.get_json(url, self._probe_headers, PROBE_TIMEOUT_SECONDS, question)

    async def probe(self, config: BackendConfig) -> Capabilities | None:
        """What it says of itself; `None` if it answers but says nothing. Raises `NotSent` if it is unreachable."""
        other = self._api.outside_ollamas_api()
        if other and not await self._lists_models(self._api) and await self._lists_models(other):
            self._api = other
        return await self._engine.probe(self.get, config)

    async def _lists_models(self, api: BaseUrl) -> bool:
        listing = await self._relay.get_json(api.at("models"), self._probe_headers, PROBE_TIMEOUT_SECONDS)
        return isinstance(listing, dict) and "data" in listing

    async def post(self, request: Outgoing, config: BackendConfig, on_close: Callable[[], None]) -> Response:
        may_reuse = self._engine.reuses_connection_after_stream or not request.stream
        return await self._relay.post(
            self._api.at(request.endpoint),
            with_extra_body(request.body, request.endpoint, config.extra_body),
            with_headers({**request.headers, **self._headers} if request.headers else self._headers, config.headers),
            config.timeouts,
            reuse_connection=may_reuse and not request.needs_new_connection,
            stream=request.stream,
            on_close=on_close,
        )
