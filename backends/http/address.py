"""An upstream's URL, and the way to it."""

from __future__ import annotations

import urllib.request
from dataclasses import dataclass

from yarl import URL

from backends.http.base_url import is_loopback


@dataclass(frozen=True, slots=True)
class Address:
    url: URL
    host: str
    """With its port, and without credentials: the only part of a URL that an error may show."""
    proxy: str | None

    @classmethod
    def parse(cls, text: str) -> Address:
        url = URL(text)
        name = url.host or ""
        host = f"{name}:{url.port}"
        is_direct = is_loopback(name) or name in ("0.0.0.0", "::") or urllib.request.proxy_bypass(host)
        return cls(url, host, None if is_direct else urllib.request.getproxies().get(url.scheme))
