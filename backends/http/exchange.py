"""What the two clients have in common."""

from __future__ import annotations

import ipaddress
import urllib.request
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Protocol

from yarl import URL

STALE_WITHIN_SECONDS = 1.0
"""A connection that went stale in the pool fails within a round trip. After that, the request may have been billed."""


@dataclass(frozen=True, slots=True)
class Target:
    url: URL
    host: str
    """With its port, and without credentials: the only part of a URL that an error may show."""
    proxy: str | None
    is_plain: bool
    """It needs no TLS, proxy or login."""

    @classmethod
    def parse(cls, address: str) -> Target:
        url = URL(address)
        name = url.host or ""
        host = f"{name}:{url.port}"
        is_direct = _is_loopback(name) or urllib.request.proxy_bypass(host)
        proxy = None if is_direct else urllib.request.getproxies().get(url.scheme)
        return cls(url, host, proxy, url.scheme == "http" and bool(name) and not (proxy or url.user or url.password))


class Answer(Protocol):
    """An answer whose headers have come. Every failure is a BackendError."""

    @property
    def status(self) -> int: ...

    @property
    def headers(self) -> Mapping[str, str]: ...

    def take(self) -> bytes | None:
        """What has arrived: empty at the end, and None if there is nothing yet."""

    async def wait(self) -> bytes: ...

    def fail(self, error: Exception) -> None:
        """Raise this in whoever waits."""

    def close(self) -> None:
        """Hang up, unless the answer was whole."""


class Client(Protocol):
    async def send(
        self, target: Target, body: bytes | None, headers: Mapping[str, str], connect_seconds: float, reuse: bool
    ) -> Answer:
        """POST the body, or without one GET. Redirects are not followed, and cookies not kept."""

    async def close(self) -> None: ...


def _is_loopback(name: str) -> bool:
    try:
        address = ipaddress.ip_address(name)
    except ValueError:
        return name == "localhost"
    return address.is_loopback or address.is_unspecified
