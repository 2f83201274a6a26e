"""What an exception from litellm means: a refusal to relay, or a backend that failed."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

import aiohttp
import httpx
import msgspec
import openai

from backends.cloud.litellm_requests import UnsendableRequest
from backends.cloud.litellm_response import Head
from backends.http.retry_after import retry_after_seconds
from backends.interface import CANNOT_BE_SENT, BackendError, NotSent, TimedOut

_NOT_CONNECTED = (aiohttp.ClientConnectorError, httpx.ConnectError, httpx.ConnectTimeout)
_OVERFLOW = "context_length_exceeded"
_UNREADABLE_ANSWER = 422
"""litellm's own status for a 200 that it cannot read. That is no refusal: the provider has billed it."""
_LITELLM_PREFIX = re.compile(r"^(?:[\w.]+(?:Error|Exception)(?::| -) )+")


def failure_of(error: Exception, provider: str) -> BackendError:
    """litellm's own message is left out: it can quote the URL, the prompt or the answer."""
    if any(isinstance(cause, _NOT_CONNECTED) for cause in _causes(error)):
        return NotSent(f"could not connect to {provider}")
    if isinstance(error, openai.APITimeoutError):
        return TimedOut(f"{provider} did not answer in time")
    return BackendError(f"{provider} broke off, or its answer could not be read ({type(error).__name__})")


def refusal_of(error: Exception, key: str | None, *, is_overflow: bool) -> tuple[Head, bytes] | None:
    """The error answer to relay, if the provider gave one, or if the request was refused before it was sent.

    `is_overflow` is litellm's own finding, which misses some.
    """
    causes: list[Any] = list(_causes(error))
    # litellm rewrites statuses and invents responses, so look for the one that came over the wire.
    answered = [cause for cause in causes if type(cause).__name__.endswith("HTTPStatusError")]
    if answered:
        response = answered[-1].response
        head = Head(response.status_code, retry_after_seconds(response.headers), response.headers)
    elif isinstance(error, UnsendableRequest):
        head = Head(400)
    elif getattr(error, "status_code", None) == _UNREADABLE_ANSWER:
        return None
    elif isinstance(error, openai.BadRequestError | openai.AuthenticationError | openai.RateLimitError):
        head = Head(error.status_code)
    else:
        return None
    overflowed = is_overflow or _OVERFLOW in repr(causes)
    details = {
        "message": _message(error, key),
        "type": "invalid_request_error" if head.status < 500 else "api_error",
        "param": None,
        "code": CANNOT_BE_SENT if isinstance(error, UnsendableRequest) else _OVERFLOW if overflowed else None,
    }
    return head, msgspec.json.encode({"error": details})


def _message(error: Exception, key: str | None) -> str:
    """The provider's own words where litellm quotes them, less the key and any URL."""
    text = str(error)
    quoted = re.search(r'"message":\s*"((?:[^"\\]|\\.)*)"', text)
    text = quoted[1].replace('\\"', '"') if quoted else _LITELLM_PREFIX.sub("", text.partition("\n")[0])
    text = re.sub(rf"(?<!\w){re.escape(key)}(?!\w)", "[key]", text) if key else text
    return re.sub(r"https?://\S+", "[url]", text)[:1000]


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__ or error.__context__
