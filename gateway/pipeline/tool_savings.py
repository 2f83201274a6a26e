"""What deferring tools saved, or would have. Tools lead the prompt, so they are mostly a cheap cache read."""

from __future__ import annotations

from msgspec.structs import replace

from cache.prompt import BYTES_PER_TOKEN
from gateway.deferral.deferred import Deferral
from gateway.deferral.selector import may_defer
from gateway.deferral.sizes import most_shown
from gateway.dialects.transcript import Transcript
from gateway.ledger.record import AttemptRecord, DeferrableRecord, RoundRecord, copy_as
from gateway.pipeline.ranker import AttemptPlan
from routing.price import Price, Usage

_OWN_SEARCH = (b'"ToolSearch"', b'"tool_search', b'"defer_loading"')


def priced_round(plan: AttemptPlan, attempt: AttemptRecord, made: RoundRecord, said: Transcript) -> RoundRecord:
    """Where there is a cache, the whole list is taken to have been in it, which is cautious."""
    price, usage, deferral = plan.profile.price, copy_as(Usage, attempt.usage), plan.request.deferral
    if not (deferral and price.tiers and usage.prompt_tokens):
        return made
    if made.is_search or (attempt.outcome == "rejected" and deferral.guessed_at(said)):
        return replace(made, saved_usd=-attempt.cost_usd)
    whole_tokens, cached = usage.prompt_tokens + made.saved_tokens, 0
    if usage.cached_tokens is not None:
        new_tokens = usage.prompt_tokens * _new_bytes(deferral) // plan.request.parsed.prompt.size
        cached = max(usage.cached_tokens + made.saved_tokens, whole_tokens - new_tokens)
    return replace(made, saved_usd=_change_usd(price, usage, whole_tokens, cached))


def _new_bytes(deferral: Deferral) -> int:
    """What no cache would have held. Adding a tool loses the history's too, which is deferral's fault."""
    prompt = deferral.original.prompt
    answers = [at for at, each in enumerate(prompt.segments) if each.role == "assistant"]
    return prompt.size - prompt.ends[answers[-1] if answers and deferral.has_grown else prompt.preamble]


def deferrable(plan: AttemptPlan, answer: AttemptRecord) -> DeferrableRecord | None:
    """Of an answer on a route that does not defer. It supposes no search, and that each conversation starts cold."""
    parsed = plan.request.parsed
    if plan.request.destination.route.defer_tools or not may_defer(parsed):
        return None
    prompt, usage = parsed.prompt, copy_as(Usage, answer.usage)
    if not usage.prompt_tokens or parsed.translations.whole(parsed.fields["tools"], _has_own_search):
        return None
    tools = prompt.segments[0].text.count(b"\n") + 1
    hidden_bytes = prompt.tools_size * (tools - most_shown(tools) - 1) // tools  # the search tool is one more
    hidden = min(hidden_bytes // BYTES_PER_TOKEN, usage.prompt_tokens * hidden_bytes // prompt.size)
    cached = max((usage.cached_tokens or 0) - hidden, 0) if prompt.is_conversation else 0
    price = plan.profile.price
    saved_usd = -_change_usd(price, usage, usage.prompt_tokens - hidden, cached) if price.tiers else 0.0
    return DeferrableRecord(hidden, saved_usd)


def _has_own_search(tools: bytes) -> bool:
    return any(sign in tools for sign in _OWN_SEARCH)


def _change_usd(price: Price, usage: Usage, prompt_tokens: int, cached_tokens: int) -> float:
    """How much more the call would cost with this prompt. What is not read is written, if the real call wrote."""
    cached = min(cached_tokens, prompt_tokens)
    written = prompt_tokens - cached if usage.cache_write_tokens else 0
    other = replace(usage, prompt_tokens=prompt_tokens, cached_tokens=cached, cache_write_tokens=written)
    return price.cost_usd(other, 0) - price.cost_usd(usage, 0)
