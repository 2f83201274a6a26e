"""The Stoker that is running with a config, or else one that runs for as long as a command needs it."""

from __future__ import annotations

import secrets
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

import aiohttp
import msgspec
from pydantic import SecretStr

from gateway.commands.remote import NotRunning, answer_of, key_of
from gateway.commands.settings import load, load_for_ledger
from gateway.commands.stored import announce_ledger
from gateway.config.identity import CONFIG_HEADER, config_digest
from gateway.config.model import Config, KeyConfig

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
    def key_config(self) -> KeyConfig | None:
        """What the config says of the key that it sends."""
        return _key_with(self.config, self.key)

    @property
    def most_at_once(self) -> int | None:
        """The `concurrent` limit of the key that it sends."""
        return key.limits.concurrent if (key := self.key_config) and key.limits else None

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
async def running_stoker(
    path: Path | None, *, key_to_lend: Callable[[Config], str | None] | None = None
) -> AsyncIterator[RunningStoker]:
    """A temporary one runs on this event loop and takes no signals. It leaves no engine, and a flushed ledger.

    `key_to_lend` is for a key that another program will hold, and chooses one of a running Stoker's. A temporary one
    makes a key that ends with it instead.
    """
    config = load_for_ledger(path)
    announce_ledger(config)
    url, found = config.server.url, await _config_served_at(config.server.url)
    is_temporary = found != config_digest(config)
    key = key_to_lend(config) if key_to_lend and not is_temporary else key_of(config)
    async with AsyncExitStack() as stack:
        if is_temporary:
            from gateway.web.server import serving_briefly  # most of the program

            config = load(path)
            if key_to_lend:
                config, key = _with_lent_key(config, key)
            url = await stack.enter_async_context(serving_briefly(config, config.server.port if found is None else 0))
        http = aiohttp.ClientSession(
            url,
            headers={"content-type": "application/json"} | ({"authorization": f"Bearer {key}"} if key else {}),
            connector=aiohttp.TCPConnector(limit=0),
            timeout=aiohttp.ClientTimeout(),
        )
        yield RunningStoker(config, url, key, is_temporary, await stack.enter_async_context(http))


def _key_with(config: Config, secret: str | None) -> KeyConfig | None:
    return next((key for key in config.keys if key.key.get_secret_value() == secret), None)


def _with_lent_key(config: Config, secret: str | None) -> tuple[Config, str | None]:
    """It has the name, and so the budget and limits, of the key that it stands for. It is never an admin."""
    owner = _key_with(config, secret)
    if owner is None:
        return config, secret
    lent = owner.model_copy(update={"key": SecretStr(secrets.token_urlsafe(32)), "admin": False, "metrics": False})
    return config.model_copy(update={"keys": (*config.keys, lent)}), lent.key.get_secret_value()


async def _config_served_at(url: str) -> str | None:
    """Empty if what answers does not say, and None if nothing does. No key is sent: it may be another's server."""
    try:
        async with aiohttp.request("GET", f"{url}/ready", timeout=PROBE_TIMEOUT, allow_redirects=False) as response:
            return response.headers.get(CONFIG_HEADER, "")
    except (aiohttp.ClientError, TimeoutError):
        return None
