"""Asking Anthropic how many tokens a prompt has."""

from __future__ import annotations

import msgspec
from msgspec.structs import replace

from gateway.dialects.base import ParsedRequest, Target, UpstreamRequest
from gateway.dialects.reader import PlainReader
from routing.price import Usage


class TokenCount(msgspec.Struct):
    input_tokens: int


class _CountReader(PlainReader):
    def _whole(self, body: bytes) -> bytes:
        self.usage = Usage(msgspec.json.decode(body, type=TokenCount).input_tokens)
        return body


def count_request(parsed: ParsedRequest, target: Target) -> UpstreamRequest:
    """For a backend that has the endpoint natively. It takes the same body as a request for an answer."""
    for_an_answer = parsed.dialect.upstream_request(parsed, target)
    return replace(for_an_answer, endpoint="messages/count_tokens", reader=_CountReader())
