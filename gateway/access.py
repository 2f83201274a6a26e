"""Who may come in."""

from __future__ import annotations

import base64
import binascii
import hashlib
import re
import time
from collections.abc import Iterator, Mapping, Sequence

from gateway.config.model import KeyConfig
from gateway.failures import Failure
from routing.names import matches_name

Headers = Mapping[bytes, bytes]

KEY_HEADERS = (b"x-api-key", b"api-key", b"x-goog-api-key", b"x-litellm-api-key", b"ocp-apim-subscription-key")
"""Beside `Authorization`: Anthropic's, Azure's, Google's, LiteLLM's and Azure API Management's."""
SHORTEST_DISTINCT_KEY_BYTES = 8
_LOOPBACK = rb"(?:localhost\.?|127(?:\.\d{1,3}){3}|\[::1\])(?::\d+)?"
_OWN_HOST = re.compile(_LOOPBACK, re.IGNORECASE)
_OWN_ORIGIN = re.compile(rb"https?://" + _LOOPBACK, re.IGNORECASE)


class Expired(Failure):
    def __init__(self, key: KeyConfig) -> None:
        advice = "Ask whoever runs Stoker for a new key, or a later `expires`."
        super().__init__("unauthenticated", f"The key {key.name} has expired ({key.expires}). {advice}")
        self.key_name = key.name


class Access:
    def __init__(self, keys: Sequence[KeyConfig], origins: Sequence[str] = ()) -> None:
        self._origins = origins
        self._longest_first = sorted((key.key.get_secret_value().encode() for key in keys), key=len, reverse=True)
        # Looked up by digest, so that the time a comparison takes says nothing of a key.
        self._keys = {hashlib.sha256(key.key.get_secret_value().encode()).digest(): key for key in keys}

    def admit(self, method: str, headers: Headers, needs_key: bool = True) -> KeyConfig | None:
        """The caller's key, or None where there are no keys."""
        if not self._keys:
            self._refuse_web_pages(headers)
        elif needs_key:
            for secret in _secrets(method, headers):
                if key := self._keys.get(hashlib.sha256(secret).digest()):
                    if key.expires and time.time() >= key.expires_at:
                        raise Expired(key)
                    return key
            raise Failure("unauthenticated", "Send one of Stoker's keys, as `Authorization: Bearer` or `x-api-key`.")
        return None

    def without_keys(self, path: bytes) -> bytes:
        """A short key is hidden only as a whole segment: gaps in ordinary words would spell it out."""
        for secret in self._longest_first:
            if len(secret) >= SHORTEST_DISTINCT_KEY_BYTES:
                path = path.replace(secret, b"***")
        return b"/".join(b"***" if hashlib.sha256(part).digest() in self._keys else part for part in path.split(b"/"))

    def lists(self, origin: bytes) -> bool:
        """Whether `server.cors` lets this origin's pages call."""
        return any(matches_name(listed, origin.decode("latin-1").lower()) for listed in self._origins)

    def _refuse_web_pages(self, headers: Headers) -> None:
        """Any page in the user's browser can post to loopback, or point its own name at it."""
        if not _OWN_HOST.fullmatch(headers.get(b"host", b"localhost")):
            raise Failure("forbidden", "Without `keys` in its config, Stoker answers only to localhost and 127.0.0.1.")
        origin = headers.get(b"origin")
        if origin is not None and not (_OWN_ORIGIN.fullmatch(origin) or self.lists(origin)):
            raise Failure(
                "forbidden", "Without `keys`, Stoker answers other sites' pages only if `server.cors` has them."
            )


def confined_to(key: KeyConfig | None) -> str | None:
    """The name of the only key whose requests this caller may see and judge, or None if it may see all."""
    return None if key is None or key.admin else key.name


def admit_to_metrics(key: KeyConfig | None) -> None:
    if key and not (key.admin or key.metrics):
        raise Failure("forbidden", "/metrics tells of every key. To read it, give this key `metrics: true`.")


def _secrets(method: str, headers: Headers) -> Iterator[bytes]:
    for name in (b"authorization", *KEY_HEADERS):
        if name in headers:
            scheme, _, credentials = headers[name].partition(b" ")
            yield credentials.strip() if scheme.lower() == b"bearer" else headers[name].strip()
    scheme, _, credentials = headers.get(b"authorization", b"").partition(b" ")
    if scheme.lower() == b"basic" and method == "GET":  # a browser sends these unasked, so they may only read
        try:
            yield base64.b64decode(credentials).partition(b":")[2]
        except binascii.Error:
            return
