"""Where an API begins, given whichever of its addresses a user has pasted."""

from __future__ import annotations

import ipaddress
import re
from dataclasses import dataclass, replace
from urllib.parse import parse_qs, urlsplit

_VERSION = re.compile(r"/v\d\w*(?:/|$)")
# Only after a version is a single word surely an endpoint: Azure has a base URL that ends in /models.
_ENDPOINT = re.compile(
    r"(.*)/chat/completions|(.*(?:/v\d\w*(?:/openai)?|/openai/deployments/[^/]+))"
    r"/(?:chat|completions|embeddings|messages|models|rerank|responses)"
)
_OLLAMAS_OWN = re.compile(r"(.*)/api(?:/(?:chat|embed|embeddings|generate|tags))?/v1")


@dataclass(frozen=True, slots=True)
class BaseUrl:
    origin: str
    path: str
    query: str = ""
    is_exact: bool = False
    """It was cut from an endpoint's address, so nothing can be missing."""

    @classmethod
    def parse(cls, url: str) -> BaseUrl:
        parts = urlsplit(url)
        origin, path = f"{parts.scheme}://{parts.netloc.lower()}", parts.path.rstrip("/")
        if endpoint := _ENDPOINT.fullmatch(path):
            return cls(origin, endpoint[1] or endpoint[2] or "", parts.query, is_exact=True)
        return cls(origin, path, parts.query)

    def __str__(self) -> str:
        return self.origin + self.path

    @property
    def api_version(self) -> str | None:
        return next(iter(parse_qs(self.query).get("api-version", ())), None)

    def versioned(self) -> BaseUrl:
        """With /v1, unless it has a version, as /v1beta/openai has, or is an Azure deployment's."""
        is_whole = self.is_exact or _VERSION.search(self.path) or "/openai/deployments/" in self.path
        return self if is_whole else replace(self, path=f"{self.path}/v1")

    def root(self) -> BaseUrl:
        """Where an engine's own pages are, such as /health."""
        return replace(self, path=self.path.removesuffix("/v1"))

    def outside_ollamas_api(self) -> BaseUrl | None:
        """Of a versioned URL that may mean Ollama's own /api. Only the server can tell: OpenRouter's is /api/v1."""
        found = _OLLAMAS_OWN.fullmatch(self.path)
        return replace(self, path=f"{found[1]}/v1") if found else None

    def at(self, endpoint: str) -> str:
        is_beside_version = endpoint in ("infill", "beta/completions")  # llama.cpp's and DeepSeek's
        path = self.path.removesuffix("/v1").removesuffix("/beta") if is_beside_version else self.path
        url = f"{self.origin}{path}/{endpoint.removeprefix('/')}"
        return f"{url}{'&' if '?' in url else '?'}{self.query}" if self.query else url


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"
