"""A cloud model: relayed natively where the provider speaks the dialect, and through litellm elsewhere."""

from __future__ import annotations

import asyncio
import os
import re
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from backends.cloud.price_table import Listing, listing
from backends.config import BackendConfig
from backends.interface import Capabilities, Endpoint, NotSent, Outgoing, Response
from backends.relay import Relay

if TYPE_CHECKING:
    from backends.cloud.litellm_bridge import Bridge

# Stands in for the key at a custom `url`, so that litellm does not reach for the one in the environment.
_NO_KEY = "none"
# One thread, as several would keep the interpreter's lock from the event loop while many backends load.
_LOADER = ThreadPoolExecutor(1, thread_name_prefix="litellm-loader")


@dataclass(frozen=True, slots=True)
class _Api:
    """A provider's own API, which Stoker relays to byte for byte."""

    url: str
    endpoints: frozenset[Endpoint]
    key_variable: str
    key_header: str
    key_prefix: str = ""
    headers: Mapping[str, str] = field(default_factory=dict)
    needs_litellm: bool = False


_APIS = {
    "openai": _Api(
        "https://api.openai.com/v1",
        frozenset({"chat/completions", "completions", "embeddings", "responses", "responses/input_tokens"}),
        key_variable="OPENAI_API_KEY",
        key_header="authorization",
        key_prefix="Bearer ",
    ),
    "anthropic": _Api(
        "https://api.anthropic.com/v1",
        frozenset({"messages", "messages/count_tokens"}),
        key_variable="ANTHROPIC_API_KEY",
        key_header="x-api-key",
        headers={"anthropic-version": "2023-06-01"},
        needs_litellm=True,
    ),
}


class Cloud:
    """Sends to one cloud model. Queueing and health are its caller's."""

    def __init__(self, config: BackendConfig, relay: Relay) -> None:
        assert config.model is not None, "the config refuses a cloud backend without a model"
        listed = listing(config.model) or Listing(input=0, output=0)
        provider, name = config.model.split("/", 1) if "/" in config.model else (listed.provider, config.model)
        self._config = config
        self._relay = relay
        self._model = f"{provider}/{name}" if provider else name
        self._api = api = _APIS.get(provider)
        # An address in the environment is never used for these two: it often points back at this gateway.
        self._urls: tuple[str | None, ...] = (
            tuple(map(_versioned, config.url or (api.url,))) if api else config.url or (None,)
        )
        self._keys = tuple(map(self._key_for, self._urls))
        self._bridge: Bridge | None = None
        self._warming = asyncio.Lock()
        self.capabilities = Capabilities(
            model=name,
            server=provider,
            supports=listed.supports,
            serves=config.serves or listed.serves,
            context=config.context or listed.context,
            max_output=listed.max_output,
            tools=listed.tools if config.tools is None else config.tools,
            images=listed.images if config.images is None else config.images,
            thinks=listed.thinks,
            slots=config.max_concurrent,
            native=api.endpoints if api else frozenset(),
        )

    async def warm(self) -> None:
        """Load litellm off the event loop, if this backend can need it."""
        if self._api is None or self._api.needs_litellm:
            await self._warm_bridge()

    async def post(self, request: Outgoing, *, on_close: Callable[[], None]) -> Response:
        """Send, and wait for the answer's status. `on_close` is called once, however the request ends."""
        api, url, key = self._api, self._urls[request.replica], self._keys[request.replica]
        if api and key is None:
            on_close()
            raise NotSent(f"{self._model} has no key: give the backend an `api_key`, or set {api.key_variable}")
        if api and (request.endpoint in api.endpoints or not api.needs_litellm):
            headers = {**api.headers, **{name.lower(): value for name, value in request.headers.items()}}
            return await self._relay.post(
                f"{url}/{request.endpoint}",
                request.body,
                {**headers, api.key_header: f"{api.key_prefix}{key}"},
                self._config.timeouts,
                reuse_connection=not request.needs_new_connection,
                stream=request.stream,
                on_close=on_close,
            )
        try:
            bridge = self._bridge or await self._warm_bridge()
        except BaseException:
            on_close()
            raise
        base_url = url.removesuffix("/v1") if api and url else url
        return await bridge.post(request, base_url, key, on_close=on_close)

    def _key_for(self, url: str | None) -> str | None:
        """The environment's key is for the provider's own host alone. `None` leaves it to litellm to find."""
        if self._config.api_key is not None:
            return self._config.api_key.get_secret_value()
        if url and self._api and url == self._api.url:
            return os.environ.get(self._api.key_variable) or None
        return _NO_KEY if url else None

    async def _warm_bridge(self) -> Bridge:
        async with self._warming:
            if self._bridge is None:
                self._bridge = await asyncio.get_running_loop().run_in_executor(_LOADER, self._load_bridge)
                self.capabilities = replace(self.capabilities, options=self._bridge.options)
            return self._bridge

    def _load_bridge(self) -> Bridge:
        from backends.cloud.litellm_bridge import Bridge

        return Bridge(self._model, self._config)


def _versioned(url: str) -> str:
    url = url.rstrip("/")
    return url if re.search(r"://[^/]+.*/v\d", url) else f"{url}/v1"
