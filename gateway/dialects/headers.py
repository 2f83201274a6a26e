"""The headers that cross Stoker, beside a dialect's own. Credentials, cookies and the account's name never do."""

from __future__ import annotations

from collections.abc import Mapping

# OpenAI-Organization and OpenAI-Project are not here. The SDK sends them from the client's environment, and OpenAI
# refuses them with a key of another account, such as the backend's.
_FOR_SERVERS = {
    "anthropic": (b"anthropic-workspace-id", b"anthropic-user-profile-id"),  # the anthropic SDK
    "openai": (b"x-client-request-id",),  # OpenAI's API reference, "Debugging requests"
    "openrouter": (b"http-referer", b"x-title", b"x-openrouter-title"),  # OpenRouter's docs, "App attribution"
}
_REQUEST_IDS = frozenset({
    "x-request-id", "request-id", "apim-request-id", "x-amzn-requestid", "x-generation-id", "mistral-correlation-id",
    "x-ds-trace-id",
})  # fmt: skip
_RATE_LIMITS = ("x-ratelimit", "ratelimit", "anthropic-ratelimit-")
_OPENAIS_NAMES = {
    f"anthropic-ratelimit-{unit}-{figure}": f"x-ratelimit-{figure}-{unit}"
    for unit in ("requests", "tokens")
    for figure in ("limit", "remaining")
}
MAX_HEADERS, MAX_VALUE_CHARS = 40, 512


def for_backend(server: str, given: Mapping[bytes, bytes]) -> dict[str, str]:
    """Those of a client's headers that are meant for this kind of server."""
    chosen = {name.decode(): given[name].decode("latin-1") for name in _FOR_SERVERS.get(server, ()) if name in given}
    return {name: value for name, value in chosen.items() if _is_plain(value)}


def for_client(given: Mapping[str, str]) -> dict[str, str]:
    """A backend's request id and rate limits. Anthropic's also get the names that chat clients look for."""
    chosen = [
        (lower, value)
        for name, value in given.items()
        if ((lower := name.lower()) in _REQUEST_IDS or lower.startswith(_RATE_LIMITS)) and _is_plain(value)
    ]
    chosen += [(_OPENAIS_NAMES[name], value) for name, value in chosen if name in _OPENAIS_NAMES]
    return dict(chosen[:MAX_HEADERS])


def _is_plain(value: str) -> bool:
    return len(value) <= MAX_VALUE_CHARS and value.isascii() and value.isprintable()
