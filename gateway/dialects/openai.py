"""What OpenAI's endpoints share: the shape of errors and of usage."""

from __future__ import annotations

from typing import Annotated

from msgspec import Meta

from backends.http import sse
from gateway.dialects.base import Dialect
from gateway.dialects.body import Json
from gateway.dialects.reader import Reader
from gateway.failures import Failure, Kind, Overflow, Refused

Count = Annotated[int, Meta(ge=0, le=2**40)]

_TYPES = {401: "authentication_error", 402: "insufficient_quota", 403: "permission_error", 429: "rate_limit_error"}
_CODES: dict[Kind, str] = {
    "context_overflow": "context_length_exceeded",
    "unauthenticated": "invalid_api_key",
    "out_of_credit": "insufficient_quota",
    "rate_limited": "rate_limit_exceeded",
}


def error_body(failure: Failure) -> Json:
    error_type = _TYPES.get(failure.status, "invalid_request_error" if failure.status < 500 else "server_error")
    error_type, message = "insufficient_quota" if failure.kind == "out_of_credit" else error_type, failure.message
    if isinstance(failure, Overflow) and failure.context and failure.prompt_tokens:
        # Clients recognise an overflow by OpenAI's own words as often as by its code.
        message += (
            f" This model's maximum context length is {failure.context} tokens."
            f" However, your messages resulted in {failure.prompt_tokens} tokens."
        )
    code = (isinstance(failure, Refused) and failure.code) or _CODES.get(failure.kind, failure.kind)
    return {"error": {"message": failure.with_advice(message), "type": error_type, "param": None, "code": code}}


class OpenAIDialect(Dialect):
    def error_body(self, failure: Failure) -> Json:
        return error_body(failure)

    def error_event(self, failure: Failure, reader: Reader | None) -> bytes:
        return sse.event(error_body(failure))
