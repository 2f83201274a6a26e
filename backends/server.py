"""One running engine, as seen over HTTP."""

from __future__ import annotations

import re
from collections.abc import Callable

from backends.config import BackendConfig
from backends.engines import ENGINES
from backends.interface import Capabilities, Outgoing, Response
from backends.relay import Relay

PROBE_TIMEOUT_SECONDS = 10.0


class Server:
    def __init__(self, url: str, key: str | None, config: BackendConfig, relay: Relay) -> None:
        url = url.rstrip("/")
        self._root = url.removesuffix("/v1")
        # Some compatible APIs live under another version, such as /v1beta/openai.
        self._api = url if re.search(r"[^/]/v\d\w*(/|$)", url) else f"{url}/v1"
        self._engine = ENGINES[config.engine]
        self._headers = {"Authorization": f"Bearer {key}"} if key else {}
        self._relay = relay

    async def get(self, path: str, question: object = None) -> object | None:
        url = self._api + path.removeprefix("/v1") if path.startswith("/v1/") else self._root + path
        return await self._relay.get_json(url, self._headers, PROBE_TIMEOUT_SECONDS, question)

    async def probe(self, config: BackendConfig) -> Capabilities | None:
        """What it says of itself; `None` if it answers but says nothing. Raises `NotSent` if it is unreachable."""
        return await self._engine.probe(self.get, config)

    async def post(self, request: Outgoing, config: BackendConfig, on_close: Callable[[], None]) -> Response:
        may_reuse = self._engine.reuses_connection_after_stream or not request.stream
        return await self._relay.post(
            f"{self._api}/{request.endpoint}",
            request.body,
            {**request.headers, **self._headers} if request.headers else self._headers,
            config.timeouts,
            reuse_connection=may_reuse and not request.needs_new_connection,
            stream=request.stream,
            on_close=on_close,
        )
