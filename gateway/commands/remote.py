"""Asking the Stoker that is running with this config."""

from __future__ import annotations

import os
from collections.abc import Mapping

import aiohttp
import msgspec

from gateway.commands.settings import CommandError
from gateway.config.model import Config
from gateway.web.server import url_of


class NotRunning(CommandError):
    """Nothing listens at the config's address."""


async def post(config: Config, path: str, body: bytes, headers: Mapping[str, str] | None = None) -> bytes:
    """With the key in STOKER_API_KEY, or else the config's first admin key, or else its first."""
    url, headers = url_of(config.server.host, config.server.port), {**(headers or {})}
    keys = sorted(config.keys, key=lambda key: not key.admin)
    if secret := os.environ.get("STOKER_API_KEY") or (keys[0].key.get_secret_value() if keys else None):
        headers["authorization"] = f"Bearer {secret}"
    try:
        async with aiohttp.ClientSession() as session, session.post(url + path, data=body, headers=headers) as response:
            answer = await response.read()
    except aiohttp.ClientError:
        raise NotRunning(f"Stoker is not running at {url}.") from None
    if response.status == 200:
        return answer
    try:
        raise CommandError(msgspec.json.decode(answer)["error"]["message"])
    except (msgspec.DecodeError, KeyError, TypeError):
        raise CommandError(f"What listens at {url} is not Stoker: it answered {response.status}.") from None
