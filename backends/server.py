"""One running engine, as seen over HTTP."""

from __future__ import annotations

from collections.abc import Callable

from msgspec.structs import replace

from backends.config import BackendConfig
from backends.engines import ENGINES
from backends.engines.engine import Engine, Translation
from backends.extras import with_extra_body, with_headers
from backends.http.base_url import BaseUrl
from backends.interface import Capabilities, Outgoing, Response
from backends.relay import Relay
from backends.threads import LARGE_BODY_BYTES, in_thread
from backends.translated import Translated

PROBE_TIMEOUT_SECONDS = 10.0


class Server:
    def __init__(self, url: str, key: str | None, config: BackendConfig, relay: Relay) -> None:
        self._api = BaseUrl.parse(url).versioned()
        self._engine = ENGINES[config.engine]
        self._headers = {"Authorization": f"Bearer {key}"} if key else {}
        self._probe_headers = with_headers(self._headers, config.headers)
        self._relay = relay
        self._told = Capabilities()

    async def get(self, path: str, question: object = None, seconds: float | None = None) -> object | None:
        timeout_seconds = seconds or PROBE_TIMEOUT_SECONDS
        return await self._relay.get_json(self._url_of(path), self._probe_headers, timeout_seconds, question)

    def _url_of(self, path: str) -> str:
        return self._api.at(path.removeprefix("/v1")) if path.startswith("/v1/") else self._api.root().at(path)

    async def probe(self, config: BackendConfig) -> Capabilities | None:
        """What it says of itself; `None` if it answers but says nothing. Raises `NotSent` if it is unreachable."""
        other = self._api.outside_ollamas_api()
        if other and not await self._lists_models(self._api) and await self._lists_models(other):
            self._api = other
        told = await self._engine.probe(self.get, config)
        self._told = told or self._told
        return told

    async def ping(self) -> None:
        """Raises `NotSent` if it is not there. A refusal shows that it is."""
        await self._relay.ping(self._url_of(self._recognised.ping_path), self._probe_headers, PROBE_TIMEOUT_SECONDS)

    async def context_in_force(self) -> int | None:
        ask, model = self._recognised.context_in_force, self._told.model
        return await ask(self.get, model) if ask and model else None

    async def _lists_models(self, api: BaseUrl) -> bool:
        listing = await self._relay.get_json(api.at("models"), self._probe_headers, PROBE_TIMEOUT_SECONDS)
        return isinstance(listing, dict) and "data" in listing

    async def post(self, request: Outgoing, config: BackendConfig, on_close: Callable[[], None]) -> Response:
        has_safer_api = request.may_be_too_long and self._told.supports.get("own_api")
        if not (translate := (self._recognised if has_safer_api else self._engine).translate):
            return await self._post(self._api.at(request.endpoint), request.body, request, config, on_close)

        def call() -> Translation:  # `extra_body` may have fields of either API, so it is merged into both forms
            body = with_extra_body(request.body, request.endpoint, config.extra_body)
            return translate(replace(request, body=body), self._told, config)

        try:
            sent = call() if len(request.body) < LARGE_BODY_BYTES else await in_thread(call)
        except BaseException:
            on_close()
            raise
        response = await self._post(self._api.root().at(sent.path), sent.body, request, config, on_close)
        return Translated(response, sent.translator) if response.status == 200 else response

    @property
    def _recognised(self) -> Engine:
        """The engine that it has turned out to be, whatever the config calls it."""
        return ENGINES.get(self._told.server, self._engine)

    async def _post(
        self, url: str, body: bytes, request: Outgoing, config: BackendConfig, on_close: Callable[[], None]
    ) -> Response:
        may_reuse = not request.stream or self._recognised.reuses_connection_after_stream
        return await self._relay.post(
            url,
            with_extra_body(body, request.endpoint, config.extra_body),
            with_headers({**request.headers, **self._headers} if request.headers else self._headers, config.headers),
            config.timeouts,
            reuse_connection=may_reuse and not request.needs_new_connection,
            stream=request.stream,
            on_close=on_close,
        )
