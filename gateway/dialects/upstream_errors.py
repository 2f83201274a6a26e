"""What an upstream's error means, whichever engine or provider wrote it."""

from __future__ import annotations

import re
from typing import Any

import msgspec

from backends.interface import CANNOT_BE_SENT
from gateway.dialects.workarounds import workarounds_for
from gateway.failures import Declined, Failure, Kind, NeedsWorkaround, Overflow, Refused

MAX_MESSAGE_CHARS = 600

_OVERFLOW = re.compile(
    r"exceed_context_size_error|context_length_exceeded|maximum context length|exceeds? the (?:available )?context"
    r"|exceeds the maximum allowed length|longer than the model's context|prompt is too long|exceed context (?:limit|w)"
    r"|input token count.{0,40}exceeds|too large to process|larger than the max context"
    r"|context (?:the )?overflows|greater than the context length"  # LM Studio
    r"|maximum (?:prompt|model) length|reduce the length of the (?:messages|prompt)|input is too long"
    r"|`inputs` tokens \+ `max_new_tokens`|exceeded model token limit|exceeds max length|range of input length",
    re.IGNORECASE,
)
_PROMPT_TOKENS = re.compile(
    r'"n_prompt_tokens": ?(\d+)'  # llama.cpp
    r"|(\d+) tokens from the input|[Ii]nput(?: length)? \((\d+) tokens\)"  # SGLang
    r"|(\d+) in the messages|resulted in (\d+) tokens|(\d+) input tokens"  # OpenAI, vLLM
    r"|too long: (\d+)|context limit: (\d+)"  # Anthropic
    r"|keep the first (\d+) tokens|n_keep: (\d+)"  # LM Studio
    r"|(?:request|Prompt) contains (\d+) tokens"  # xAI, Mistral
)
_CONTEXT = re.compile(
    r'n_ctx"?: ?(\d+)|(?:context|allowed|prompt|model) length (?:is |of (?:only )?|\()(\d+)'
    r"|(?:>|\\u003e) (\d+)|(\d+) maximum context"
)
_OUT_OF_CREDIT = re.compile(
    r"insufficient[_ ](?:quota|balance|credits|funds)|credit balance|usage limits"
    r"|billing_(?:hard_limit|not_active|error)|used all available credits|exceeded_current_quota",
    re.IGNORECASE,
)
_WRONG_KEY = re.compile(r"API key not valid|Incorrect API key")
"""Gemini and xAI tell it with a 400."""
_NO_SUCH_MODEL_OR_PATH = re.compile(
    r"(?i:\bmodels?\b.{0,120}(?:not found|not exist|not available)|^model: |no such (?:model|endpoint)|invalid url"
    r"|deployment.{0,40}not exist|^(?:404\W*)?(?:page |resource )?not found\W*$|^no message$|^cannot post)"
    r"|^File Not Found$"  # llama.cpp
)
"""A 404 for what the config names, and not for something that the request does, such as a file."""
_THE_CLIENTS_FAULT = re.compile(r"Failed to parse tool call arguments as JSON|n_cmpl cannot")
"""Told with a 500, though the backend is well: llama.cpp, of a call in the history, or too many choices."""
_PAGE_TITLE = re.compile(r"<title>([^<]*)</title>", re.IGNORECASE)
_KEY = re.compile(r"\b(?:sk|xai|gsk|pplx)[-_][\w*-]{12,}|\bAIza[\w-]{20,}")
_SERVER_PATH = re.compile(r"(?<![\w:/])/(?:home|root|usr|opt|var|tmp|mnt|srv|data|Users|workspace|sgl-workspace)/\S+")
_STATUS_OF_TYPE = {
    "invalid_request_error": 400,
    "rate_limit_error": 429,
    "rate_limit_exceeded": 429,
    "overloaded_error": 529,
}
_REFUSALS: dict[int, Kind] = {
    **dict.fromkeys((400, 409, 415, 422, 451, 501), "invalid_request"),
    403: "forbidden",
    404: "not_found",
    413: "too_large",
}
_FAULTS: dict[int, Kind] = {408: "timeout", 429: "rate_limited", 503: "unavailable", 504: "timeout", 529: "unavailable"}
_REASON_FIELDS = ("message", "detail", "msg", "error", "errors", "error_message", "Message", "title")


def failure_from(status: int | None, body: bytes, retry_after_seconds: float | None = None) -> Failure:
    """`status` is None for an error that came inside a 200."""
    failure = _meaning(status, body, retry_after_seconds)
    failure.upstream_status = status
    return failure


def _meaning(status: int | None, body: bytes, retry_after_seconds: float | None) -> Failure:
    text = body[:16384].decode(errors="replace")
    error = _error_in(text)
    if error.get("code") == CANNOT_BE_SENT:
        return Declined(str(error.get("message"))[:MAX_MESSAGE_CHARS])
    status = status or _status_in(error)
    if status not in (401, 403, 429) and _OVERFLOW.search(text):
        return Overflow(_number(_PROMPT_TOKENS, text), _number(_CONTEXT, text))
    if status == 401 or _WRONG_KEY.search(text):  # not the client's key, and the provider's message may quote ours
        return Failure("upstream_error", f"it refused Stoker's credentials ({status}): check its api_key")
    reason = _KEY.sub("…", _SERVER_PATH.sub("…", _reason_in(error)))[:MAX_MESSAGE_CHARS] or "no message"
    message = f"it answered {status}: {reason}"
    code = code if isinstance(code := error.get("code"), str) and code.isidentifier() else None
    if status == 402 or (status < 500 and _OUT_OF_CREDIT.search(text)):
        return Refused("out_of_credit", message, status)
    if _THE_CLIENTS_FAULT.search(text):
        return Refused("invalid_request", message)
    if status in (400, 404, 422, 500) and (workarounds := workarounds_for(text)):
        return NeedsWorkaround(workarounds, message)
    if status in _REFUSALS and not (status == 404 and _NO_SUCH_MODEL_OR_PATH.search(reason)):
        return Refused(_REFUSALS[status], message, code=code)
    return Failure(_FAULTS.get(status, "upstream_error"), message, retry_after_seconds=retry_after_seconds)


def _error_in(text: str) -> dict[str, Any]:
    try:
        document = msgspec.json.decode(text)
    except (msgspec.DecodeError, RecursionError):
        title = _PAGE_TITLE.search(text)
        return {"message": " ".join((title[1] if title else "" if text.lstrip().startswith("<") else text).split())}
    if isinstance(document, list) and document:  # Gemini
        document = document[0]
    if not isinstance(document, dict):
        return {"message": document}
    return document["error"] if isinstance(document.get("error"), dict) else document  # SGLang's errors are flat


def _reason_in(error: object, depth: int = 0) -> str:
    """Servers nest it, list it, or in OpenRouter's case keep the provider's own beside one that says nothing."""
    if depth > 4 or not isinstance(error, dict | list):
        return error if isinstance(error, str) else ""
    if isinstance(error, list):
        return "; ".join(filter(None, (_reason_in(each, depth + 1) for each in error[:4])))
    reasons = [_reason_in(error.get(name), depth + 1) for name in _REASON_FIELDS]
    place = ".".join(map(str, error["loc"])) if isinstance(error.get("loc"), list) else ""
    raw = error["metadata"].get("raw") if isinstance(error.get("metadata"), dict) else None
    inner = _reason_in(_error_in(raw) if isinstance(raw, str) else raw, depth + 1)
    return ": ".join(dict.fromkeys(filter(None, (place, *reasons, inner))))


def _status_in(error: dict[str, Any]) -> int:
    code = error.get("code")
    if isinstance(code, int) and code >= 400:
        return code
    return _STATUS_OF_TYPE.get(str(code)) or _STATUS_OF_TYPE.get(str(error.get("type")), 500)


def _number(pattern: re.Pattern[str], text: str) -> int | None:
    match = pattern.search(text)
    return int(next(filter(None, match.groups()))[:12]) if match else None
