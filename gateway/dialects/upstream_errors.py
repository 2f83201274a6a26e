"""What an upstream's error means, whichever engine or provider wrote it."""

from __future__ import annotations

import re
from typing import Any

import msgspec

from backends.interface import CANNOT_BE_SENT
from gateway.dialects.workarounds import workaround_for
from gateway.failures import Declined, Failure, Kind, NeedsWorkaround, Overflow

MAX_MESSAGE_CHARS = 600

_OVERFLOW = re.compile(
    r"exceed_context_size_error|context_length_exceeded|maximum context length|exceeds? the (?:available )?context"
    r"|exceeds the maximum allowed length|longer than the model's context|prompt is too long|exceed context (?:limit|w)"
    r"|input token count.{0,40}exceeds|too large to process|larger than the max context",
    re.IGNORECASE,
)
_PROMPT_TOKENS = re.compile(
    r'"n_prompt_tokens": ?(\d+)'  # llama.cpp
    r"|(\d+) tokens from the input|[Ii]nput(?: length)? \((\d+) tokens\)"  # SGLang
    r"|(\d+) in the messages|resulted in (\d+) tokens|(\d+) input tokens"  # OpenAI, vLLM
    r"|too long: (\d+)|context limit: (\d+)"  # Anthropic
)
_CONTEXT = re.compile(r'"n_ctx": ?(\d+)|(?:context|allowed) length (?:is |of |\()(\d+)|(?:>|\\u003e) (\d+)')
_NOT_THE_CLIENTS_FAULT = re.compile(r"credit balance|usage limits|API key not valid|LLM Provider NOT|n_cmpl cannot")
"""Told with a 400, though another backend would take the same request."""
_THE_CLIENTS_FAULT = re.compile(r"Failed to parse tool call arguments as JSON")
"""Told with a 500, though the backend is well: llama.cpp, of a call in the history."""
_SERVER_PATH = re.compile(r"(?<![\w:/])/(?:home|root|usr|opt|var|tmp|mnt|srv|data|Users|workspace|sgl-workspace)/\S+")
_STATUS_OF_TYPE = {
    "invalid_request_error": 400,
    "rate_limit_error": 429,
    "rate_limit_exceeded": 429,
    "overloaded_error": 529,
}
_KIND_OF_STATUS: dict[int, Kind] = {
    400: "invalid_request",
    408: "timeout",
    413: "too_large",
    422: "invalid_request",
    429: "rate_limited",
    503: "unavailable",
    504: "timeout",
    529: "unavailable",
}


def failure_from(status: int | None, body: bytes, retry_after_seconds: float | None = None) -> Failure:
    """`status` is None for an error that came inside a 200."""
    text = body[:16384].decode(errors="replace")
    error = _error_in(text)
    if error.get("code") == CANNOT_BE_SENT:
        return Declined(str(error.get("message"))[:MAX_MESSAGE_CHARS])
    status = status or _status_in(error)
    if status not in (401, 403, 429) and _OVERFLOW.search(text):
        return Overflow(_number(_PROMPT_TOKENS, text), _number(_CONTEXT, text))
    if status in (401, 403):  # not the client's key, and the provider's message may quote ours
        return Failure("upstream_error", f"it refused Stoker's credentials ({status}): check its api_key")
    message = _SERVER_PATH.sub("…", str(error.get("message") or error.get("detail") or "no message"))
    message = f"it answered {status}: {message[:MAX_MESSAGE_CHARS]}"
    if _THE_CLIENTS_FAULT.search(text):
        return Failure("invalid_request", message)
    if status in (400, 422, 500) and (workaround := workaround_for(text)):
        return NeedsWorkaround(workaround, message)
    kind = "upstream_error" if _NOT_THE_CLIENTS_FAULT.search(text) else _KIND_OF_STATUS.get(status, "upstream_error")
    return Failure(kind, message, retry_after_seconds=retry_after_seconds)


def _error_in(text: str) -> dict[str, Any]:
    try:
        document = msgspec.json.decode(text, type=dict[str, Any])
    except (msgspec.DecodeError, RecursionError):
        return {}
    error = document.get("error") or document  # SGLang's errors are flat
    return error if isinstance(error, dict) else {"message": error}


def _status_in(error: dict[str, Any]) -> int:
    code = error.get("code")
    if isinstance(code, int) and code >= 400:
        return code
    return _STATUS_OF_TYPE.get(str(code)) or _STATUS_OF_TYPE.get(str(error.get("type")), 500)


def _number(pattern: re.Pattern[str], text: str) -> int | None:
    match = pattern.search(text)
    return int(next(filter(None, match.groups()))[:12]) if match else None
