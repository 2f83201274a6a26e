"""The Stoker that is running with a config, or else one that runs for as long as a command needs it."""

from __future__ import annotations

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

import aiohttp
import msgspec

from gateway.commands.remote import NotRunning, answer_of, key_of
from gateway.commands.settings import load, load_for_ledger
from gateway.commands.stored import announce_ledger
from gateway.config.identity import CONFIG_HEADER, config_digest
from gateway.config.model import Config

T = TypeVar("T")

PROBE_TIMEOUT = aiohttp.ClientTimeout(total=10)


@dataclass(frozen=True)
class RunningStoker:
    config: Config
    url: str
    key: str | None = field(repr=False)
    is_temporary: bool
    http: aiohttp.ClientSession
    """Takes paths, and sends the key. It limits neither connections nor time: Stoker does that."""

    @property
    def most_at_once(self) -> int | None:
        """The `concurrent` limit of the key that it sends."""
        sent = (key for key in self.config.keys if key.key.get_secret_value() == self.key)
        return next((key.limits.concurrent for key in sent if key.limits), None)

    async def ask(
        self, path: str, kind: type[T], body: bytes | None = None, headers: dict[str, str] | None = None
    ) -> T:
        """The answer to a GET, or with a body to a POST. Raises `Refused` if Stoker says no."""
        try:
            async with self.http.request("GET" if body is None else "POST", path, data=body, headers=headers) as reply:
                return msgspec.json.decode(answer_of(self.url, reply.status, await reply.read()), type=kind)
        except aiohttp.ClientError:
            raise NotRunning(f"Stoker is no longer running at {self.url}.") from None


@asynccontextmanager
async def running_stoker(path: Path | None) -> AsyncIterator[RunningStoker]:
    """A temporary one runs on this event loop and takes no signals. It leaves no engine, and a flushed ledger."""
    config = load_for_ledger(path)
    announce_ledger(config)
    url, found = config.server.url, await _config_served_at(config.server.url)
    is_temporary = found != config_digest(config)
    async with AsyncExitStack() as stack:
        if is_temporary:
            from gateway.web.server import serving_briefly  # most of the program

            config = load(path)
            url = await stack.enter_async_context(serving_briefly(config, config.server.port if found is None else 0))
        key = key_of(config)
        http = aiohttp.ClientSession(
            url,
            headers={"content-type": "application/json"} | ({"authorization": f"Bearer {key}"} if key else {}),
            connector=aiohttp.TCPConnector(limit=0),
            timeout=aiohttp.ClientTimeout(),
        )
        yield RunningStoker(config, url, key, is_temporary, await stack.enter_async_context(http))


async def _config_served_at(url: str) -> str | None:
    """Empty if what answers does not say, and None if nothing does. No key is sent: it may be another's server."""
    try:
        async with aiohttp.request("GET", f"{url}/ready", timeout=PROBE_TIMEOUT, allow_redirects=False) as response:
            return response.headers.get(CONFIG_HEADER, "")
    except (aiohttp.ClientError, TimeoutError):
        return None
