"""A scripted Anthropic that keeps a prompt cache by the documented rules, sharing no code with Stoker's own."""

import hashlib
import json
import re
import time
from dataclasses import dataclass, replace

from tests.support.upstream_anthropic import AnthropicUpstream, _blocks
from tests.support.upstream_base import NO_USAGE, Tokens, words

LOOKBACK_BLOCKS = 20
LIFETIME_SECONDS = {"5m": 300, "1h": 3600}
IMAGE_TOKENS = 1000


@dataclass(frozen=True)
class Prefix:
    """The prompt up to the end of one block. `ttl` is set where there is a breakpoint."""

    digest: str
    tokens: int
    ttl: str | None


class CachingAnthropic(AnthropicUpstream):
    """`usages` has the `Tokens` of each answered request, in the order in which the answers began.

    `lifetime_seconds` stands for five minutes, and an hour shrinks in proportion.
    """

    def __init__(self, default=None, *, clock=time.monotonic, lifetime_seconds=300, minimum_tokens=1024, port=0):
        super().__init__(default, port=port)
        self.clock = clock
        self.lifetime_seconds = lifetime_seconds
        self.minimum_tokens = minimum_tokens
        self.usages = []
        self.billed = []  # each answer's `usage`, as it was sent
        self._entries = {}  # digest -> (ttl, expiry)
        self._lookups = {}  # request number -> (its start, its prefixes, the one it found)

    def bill_usd(self):
        """At Sonnet's published prices."""
        millionths = sum(
            3 * usage["input_tokens"]
            + 0.3 * usage["cache_read_input_tokens"]
            + 3.75 * usage["cache_creation"]["ephemeral_5m_input_tokens"]
            + 6 * usage["cache_creation"]["ephemeral_1h_input_tokens"]
            + 15 * usage["output_tokens"]
            for usage in self.billed
        )
        return millionths / 1e6

    def endpoints(self):
        answer = super().endpoints()["/v1/messages"]
        return {
            "/v1/messages": lambda request, turn: answer(request, self._begin_answer(request, turn)),
            "/v1/messages/count_tokens": lambda request, turn: {"input_tokens": _prefixes(request.json)[-1].tokens},
        }

    def objection(self, request):
        return super().objection(request) or _caching_objection(request.json)

    def turn_for(self, request):
        # The cache is searched on arrival and written when the answer begins, so parallel cold requests all miss.
        now, prefixes = self.clock(), _prefixes(request.json)
        held = [
            prefix
            for index, breakpoint in enumerate(prefixes)
            if breakpoint.ttl
            for prefix in prefixes[max(0, index + 1 - LOOKBACK_BLOCKS) : index + 1]
            if prefix.digest in self._entries and self._entries[prefix.digest][1] > now
        ]
        self._lookups[request.number] = now, prefixes, max(held, key=lambda prefix: prefix.tokens, default=None)
        return super().turn_for(request)

    def _begin_answer(self, request, turn):
        started, prefixes, found = self._lookups.pop(request.number)
        marked = [prefix for prefix in prefixes if prefix.ttl and prefix.tokens >= self.minimum_tokens]
        if found:
            self._keep(found.digest, self._entries[found.digest][0], started)
        read = found.tokens if found else 0
        for prefix in marked:
            if prefix is not found:
                self._keep(prefix.digest, prefix.ttl, started)
        written = max([read, *(prefix.tokens for prefix in marked)]) - read
        for_an_hour = max([read, *(prefix.tokens for prefix in marked if prefix.ttl == "1h")]) - read
        if request.json["max_tokens"] == 0:
            turn = replace(turn, text=None, tool_calls=(), reasoning=None, finish="length")
        tokens = Tokens(prefixes[-1].tokens, len(words(turn.text)) + len(turn.calls), read, written)
        self.usages.append(tokens)
        usage = {
            "input_tokens": tokens.prompt - read - written,
            "cache_read_input_tokens": read,
            "cache_creation_input_tokens": written,
            "cache_creation": {
                "ephemeral_5m_input_tokens": written - for_an_hour,
                "ephemeral_1h_input_tokens": for_an_hour,
            },
            "output_tokens": tokens.completion,
        }
        self.billed.append(usage)
        return replace(turn, usage=NO_USAGE, extra={"usage": usage, **turn.extra})

    def _keep(self, digest, ttl, started):
        expiry = started + LIFETIME_SECONDS[ttl] * self.lifetime_seconds / LIFETIME_SECONDS["5m"]
        if digest not in self._entries or expiry > self._entries[digest][1]:
            self._entries[digest] = ttl, expiry


def _caching_objection(body):
    ttls = [prefix.ttl for prefix in _prefixes(body) if prefix.ttl]
    if not set(ttls) <= set(LIFETIME_SECONDS):
        return "cache_control.ttl: Input should be '5m' or '1h'"
    if "5m" in ttls and "1h" in ttls[ttls.index("5m") :]:
        return "a ttl='1h' cache_control block must not come after a ttl='5m' cache_control block"
    needs_output = {
        "streaming": body.get("stream"),
        "thinking": (body.get("thinking") or {}).get("type") not in (None, "disabled"),
        "an output format": body.get("output_format") or (body.get("output_config") or {}).get("format"),
        "a forced tool_choice": (body.get("tool_choice") or {}).get("type") in ("any", "tool"),
    }
    if body.get("max_tokens") == 0 and any(needs_output.values()):
        return f"max_tokens: 0 cannot be used with {next(name for name, used in needs_output.items() if used)}"
    return None


def _prefixes(body):
    running, tokens, prefixes = hashlib.sha256(json.dumps(body.get("model")).encode()), 0, []
    for context, block in _in_cache_order(body):
        running.update(json.dumps([context, _unmarked(block)]).encode())
        tokens += 1 + _count(_unmarked(block))
        ttl = next(filter(None, map(_ttl, [block, *_inner(block)])), None)
        prefixes.append(Prefix(running.hexdigest(), tokens, ttl))
    if prefixes and not prefixes[-1].ttl:
        prefixes[-1] = replace(prefixes[-1], ttl=_ttl(body))
    return prefixes or [Prefix(running.hexdigest(), 0, None)]


def _in_cache_order(body):
    """Each block, with whatever else must be the same for it to be found again."""
    for tool in body.get("tools") or ():
        yield "tools", tool
    for block in _blocks(body.get("system") or None):
        if not block["text"].startswith("x-anthropic-billing-header:"):
            yield "system", block
    said = [(message["role"], block) for message in body["messages"] for block in _blocks(message["content"])]
    has_images = any(part["type"] == "image" for _, block in said for part in [block, *_inner(block)])
    for role, block in said:
        yield [role, body.get("tool_choice"), body.get("thinking"), has_images], block


def _inner(block):
    return _blocks(block.get("content")) if block.get("type") == "tool_result" else []


def _ttl(block):
    return block["cache_control"].get("ttl", "5m") if block.get("cache_control") else None


def _unmarked(block):
    """The API parses a block's own fields; the order of keys counts inside a schema or a call's input."""
    fields = {name: block[name] for name in sorted(block) if name != "cache_control"}
    return fields | {"content": [_unmarked(part) for part in _inner(block)]} if _inner(block) else fields


def _count(value):
    """A token for each word and each mark of punctuation."""
    if isinstance(value, dict):
        if value.get("type") == "text" and "text" in value:
            return _count(value["text"])
        return IMAGE_TOKENS if value.get("type") == "image" else _count([list(pair) for pair in value.items()])
    if isinstance(value, list):
        return sum(map(_count, value))
    return len(re.findall(r"\w+|[^\w\s]", str(value)))
