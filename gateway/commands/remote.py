"""Asking the Stoker that is running with this config."""

from __future__ import annotations

import os
import time
from collections.abc import Mapping
from contextlib import closing
from http.client import HTTPConnection, HTTPException

import msgspec

from gateway.config.model import Config
from gateway.errors import UserError

TIMEOUT_SECONDS = 30


class NotRunning(UserError):
    """Nothing listens at the config's address."""


class Refused(UserError):
    """Stoker understood, and said no."""


def key_of(config: Config) -> str | None:
    """The key in STOKER_API_KEY, or else the config's first admin key, or else its first. An expired one comes last."""
    keys = sorted(config.keys, key=lambda key: (key.expires_at <= time.time(), not key.admin))
    return os.environ.get("STOKER_API_KEY") or (keys[0].key.get_secret_value() if keys else None)


def ask(config: Config, path: str, body: bytes | None = None, headers: Mapping[str, str] | None = None) -> bytes:
    """By the standard library, as aiohttp takes longer to import than `stoker report` takes to run."""
    url, headers = config.server.url, {**(headers or {})}
    method = "GET" if body is None else "POST"
    if secret := key_of(config):
        headers["authorization"] = f"Bearer {secret}"
    try:
        with closing(HTTPConnection(url.removeprefix("http://"), timeout=TIMEOUT_SECONDS)) as connection:
            connection.request(method, path, body, {name: os.fsencode(value) for name, value in headers.items()})
            response = connection.getresponse()
            answer = response.read()
    except (OSError, HTTPException):
        raise NotRunning(f"Stoker is not running at {url}.") from None
    return answer_of(url, response.status, answer)


def answer_of(url: str, status: int, answer: bytes) -> bytes:
    if status == 200:
        return answer
    if status == 401 and b"has expired" not in answer:
        raise UserError(f"{url} takes no key that this shell has. Set STOKER_API_KEY to one of Stoker's keys.")
    try:
        message = msgspec.json.decode(answer)["error"]["message"]
    except (msgspec.DecodeError, KeyError, TypeError):
        raise UserError(f"What listens at {url} is not Stoker: it answered {status}.") from None
    raise UserError(message) if status == 401 else Refused(message)
