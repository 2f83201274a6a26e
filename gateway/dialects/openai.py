"""What OpenAI's endpoints share: the shape of errors and of usage."""

from __future__ import annotations

from typing import Annotated

from msgspec import Meta, Struct

from gateway.dialects import sse
from gateway.dialects.base import Dialect
from gateway.dialects.body import Json
from gateway.dialects.reader import Reader
from gateway.failures import Failure, Kind, Overflow
from routing.price import Usage

Count = Annotated[int, Meta(ge=0, le=2**40)]

_TYPES = {401: "authentication_error", 402: "insufficient_quota", 403: "permission_error", 429: "rate_limit_error"}
_CODES: dict[Kind, str] = {
    "context_overflow": "context_length_exceeded",
    "unauthenticated": "invalid_api_key",
    "rate_limited": "rate_limit_exceeded",
}


class PromptDetails(Struct, gc=False):
    cached_tokens: Count | None = None
    cache_write_tokens: Count | None = None
    cache_write_1h_tokens: Count | None = None


class CompletionDetails(Struct, gc=False):
    reasoning_tokens: Count | None = None


class ChatUsage(Struct, gc=False):
    prompt_tokens: Count | None = None
    completion_tokens: Count | None = None
    total_tokens: Count | None = None
    prompt_tokens_details: PromptDetails | None = None
    completion_tokens_details: CompletionDetails | None = None

    def counts(self) -> Usage:
        details = self.prompt_tokens_details or PromptDetails()
        return Usage(
            self.prompt_tokens or None,  # a prompt has tokens: a zero stands for a server that does not count
            self.completion_tokens if self.prompt_tokens else self.completion_tokens or None,
            details.cached_tokens,
            details.cache_write_tokens,
            details.cache_write_1h_tokens,
        )


def error_body(failure: Failure) -> Json:
    error_type = _TYPES.get(failure.status, "invalid_request_error" if failure.status < 500 else "server_error")
    message = failure.message
    if isinstance(failure, Overflow) and failure.context and failure.prompt_tokens:
        # Clients recognise an overflow by OpenAI's own words as often as by its code.
        message += (
            f" This model's maximum context length is {failure.context} tokens."
            f" However, your messages resulted in {failure.prompt_tokens} tokens."
        )
    code = _CODES.get(failure.kind, failure.kind)
    return {"error": {"message": message, "type": error_type, "param": None, "code": code}}


class OpenAIDialect(Dialect):
    def error_body(self, failure: Failure) -> Json:
        return error_body(failure)

    def error_event(self, failure: Failure, reader: Reader | None) -> bytes:
        return sse.event(error_body(failure))
