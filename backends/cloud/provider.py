"""A cloud model: relayed natively where the provider speaks the dialect, and through litellm elsewhere."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import TYPE_CHECKING

from backends.cloud.account import Account
from backends.cloud.apis import Api
from backends.cloud.claude import CHAT_OPTIONS
from backends.cloud.options import AS_HEADERS
from backends.config import BackendConfig
from backends.extras import with_extra_body, with_headers
from backends.interface import Capabilities, NotSent, Outgoing, Response
from backends.relay import Relay

if TYPE_CHECKING:
    from backends.cloud.litellm_bridge import Bridge

# One thread, as several would keep the interpreter's lock from the event loop while many backends load.
_LOADER = ThreadPoolExecutor(1, thread_name_prefix="litellm-loader")


class Cloud:
    """Sends to one cloud model. Queueing and health are its caller's."""

    def __init__(self, config: BackendConfig, relay: Relay) -> None:
        self._config = config
        self._relay = relay
        self._account = account = Account.of(config)
        self._headers = {AS_HEADERS[name]: value for name, value in config.options.items() if name in AS_HEADERS}
        self._headers |= config.headers
        self._obstacles = tuple(map(account.obstacle, account.places))
        self._bridge: Bridge | None = None
        self._warming = asyncio.Lock()
        listed, native = account.listed, account.api.endpoints if account.api else frozenset()
        self.capabilities = Capabilities(
            model=account.model,
            server=account.provider,
            supports=listed.supports,
            serves=config.serves or listed.serves,
            context=config.context or listed.context,
            max_output=listed.max_output,
            tools=listed.tools if config.tools is None else config.tools,
            images=listed.images if config.images is None else config.images,
            thinks=listed.thinks,
            slots=config.max_concurrent,
            native=native,
            options=CHAT_OPTIONS if "messages" in native else None,
            notes=tuple(account.lacks()),
        )

    async def warm(self) -> None:
        """Load litellm off the event loop, if this backend's usual requests need it."""
        usual = {"embedding": "embeddings", "rerank": "rerank"}.get(self.capabilities.serves or "", "chat/completions")
        if self._needs_litellm(usual):
            await self._warm_bridge()

    async def post(self, request: Outgoing, *, on_close: Callable[[], None]) -> Response:
        """Send, and wait for the answer's status. `on_close` is called once, however the request ends."""
        account = self._account
        if obstacle := self._obstacles[request.replica]:
            on_close()
            raise NotSent(obstacle)
        if account.api and self._is_native(request.endpoint):
            return await self._post_natively(account.api, request, on_close)
        try:
            bridge = self._bridge or await self._warm_bridge()
        except BaseException:
            on_close()
            raise
        return await bridge.post(request, on_close=on_close)

    def _needs_litellm(self, endpoint: str) -> bool:
        """Chat for Anthropic has become Messages before it comes here."""
        is_translated = endpoint == "chat/completions" and "messages" in self.capabilities.native
        return not (is_translated or self._is_native(endpoint))

    def _is_native(self, endpoint: str) -> bool:
        """litellm has nothing to add to OpenAI's API. Others get Responses only when their chat API points there."""
        native = self.capabilities.native
        is_pointed_to = endpoint == "responses" and "chat/completions" in native
        return endpoint in native or is_pointed_to or self._account.provider == "openai"

    async def _post_natively(self, api: Api, request: Outgoing, on_close: Callable[[], None]) -> Response:
        place = self._account.places[request.replica]
        assert place.url, "a missing address is an obstacle"
        headers = {**api.headers, **{name.lower(): value for name, value in request.headers.items()}}
        if place.key:
            headers[api.key_header] = f"{api.key_prefix}{place.key}"
        return await self._relay.post(
            place.url.at(request.endpoint),
            with_extra_body(request.body, request.endpoint, self._config.extra_body),
            with_headers(headers, self._headers),
            self._config.timeouts,
            reuse_connection=not request.needs_new_connection,
            stream=request.stream,
            on_close=on_close,
        )

    async def _warm_bridge(self) -> Bridge:
        async with self._warming:
            if self._bridge is None:
                self._bridge = await asyncio.get_running_loop().run_in_executor(_LOADER, self._load_bridge)
                if self._needs_litellm("chat/completions"):
                    self.capabilities = replace(self.capabilities, options=self._bridge.options)
            return self._bridge

    def _load_bridge(self) -> Bridge:
        from backends.cloud.litellm_bridge import Bridge

        return Bridge(self._account)
