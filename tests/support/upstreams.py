"""Scripted upstreams on real loopback sockets, for sync and async tests alike.

with OpenAIUpstream() as upstream:
    upstream.script(Turn(status=500), Turn("Second try."))
    ...  # call upstream.url
    assert upstream.requests[-1].json["model"] == "small"
"""

from tests.support.upstream_anthropic import AnthropicUpstream, signature
from tests.support.upstream_anthropic_cache import CachingAnthropic
from tests.support.upstream_base import NO_USAGE, Request, Tokens, Turn, eventually
from tests.support.upstream_openai import OpenAIUpstream

__all__ = [
    "NO_USAGE",
    "AnthropicUpstream",
    "CachingAnthropic",
    "OpenAIUpstream",
    "Request",
    "Tokens",
    "Turn",
    "eventually",
    "signature",
]
