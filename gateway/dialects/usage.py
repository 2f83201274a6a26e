"""What an upstream says that a call used, in every provider's spelling. Every reader goes through here."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

from routing.bill import Extras, Step
from routing.price import Usage

_MOST = 2**40
_NUMBERS = (int, float)
_DECIMAL = re.compile(r"[0-9]+(?:\.[0-9]+)?(?:[eE]-?[0-9]+)?")
_STANDARD = (None, "", "auto", "default", "standard", "on_demand", "global", "not_available")
"""Names for the ordinary service tier, speed and region."""
_FREE_TOOLS = ("web_search_requests", "web_fetch_requests", "tool_search_requests")
"""No charge of their own, but for searches, which are counted apart."""
_OTHER_READS = ("prompt_cache_hit_tokens", "cached_tokens", "num_cached_tokens")
_WRITES = ("cache_write_tokens", "cache_creation_tokens", "cache_creation_input_tokens")
_UNPRICED_COUNTS = ("num_sources_used", "num_server_side_tools_used", "num_search_queries", "citation_tokens")
_TICKS_PER_USD = 1e10  # xAI's unit


def counts_in(report: object) -> Usage:
    """From a `usage` object. A count that is missing or unsound is None."""
    if not isinstance(report, dict):
        return Usage()
    details = _part(report, "prompt_tokens_details", "input_tokens_details")
    count, detail = _counts(report).get, _counts(details).get
    read_apart, written_apart = count("cache_read_input_tokens"), count("cache_creation_input_tokens")
    prompt, total = count("prompt_tokens", count("input_tokens")), count("total_tokens", 0)
    completion, apart = count("completion_tokens", count("output_tokens")), (read_apart or 0) + (written_apart or 0)
    if prompt is not None and apart:
        # Anthropic leaves the cache out of the prompt, and so do some that resell it under OpenAI's names.
        is_anthropics = count("prompt_tokens") is None and not details
        if is_anthropics or apart > prompt or total == prompt + apart + (completion or 0):
            prompt += apart
    if prompt and completion is not None:  # some count thinking only in the total, or only in the details
        thinking = 0 if total else reasoning_tokens_in(report)
        completion = max(completion + (thinking if thinking > completion else 0), total - prompt)
    written = _largest(written_apart, *map(detail, _WRITES))
    return Usage(
        prompt or None,  # a prompt has tokens: a zero stands for a server that does not count
        completion if prompt else completion or None,
        _largest(detail("cached_tokens"), read_apart, *map(count, _OTHER_READS)),
        written,
        *(() if written is None else _written_for_long(report, details)),
    )


def _written_for_long(report: dict[str, Any], details: dict[str, Any]) -> tuple[int | None, int | None]:
    """The tokens that were written to the cache for one hour, and for twelve."""
    lifetimes = _part(report, "cache_creation") or _part(
        details, "cache_write_tokens_details", "cache_creation_token_details"
    )
    by_lifetime = _counts(lifetimes or _part(report, "cache_write_tokens_details")).get
    for_an_hour = by_lifetime("ephemeral_1h_input_tokens") if lifetimes else None
    return _largest(for_an_hour, _counts(details).get("cache_write_1h_tokens")), by_lifetime("ttl_12h_tokens")


def extras_in(report: object, service_tier: object = None, hosted_calls: Sequence[str] = ()) -> Extras:
    """OpenAI's APIs have the last two beside `usage`, in the answer itself."""
    report = report if isinstance(report, dict) else {}
    tools, tier = _counts(_part(report, "server_tool_use")), report.get("service_tier") or service_tier
    prompt = _counts(_part(report, "prompt_tokens_details", "input_tokens_details"))
    completion = _counts(_part(report, "completion_tokens_details", "output_tokens_details"))
    unknown = [name for name in tools if name not in _FREE_TOOLS and tools[name]]
    unknown += [name for name in ("audio_tokens",) if prompt.get(name) or completion.get(name)]
    unknown += filter(_counts(report).get, _UNPRICED_COUNTS)
    unknown += sorted(set(hosted_calls) - {"web_search_call"})
    searches = tools.get("web_search_requests") or prompt.get("web_search_requests")
    modes = report.get("speed"), report.get("inference_geo")
    iterations = report.get("iterations")
    return Extras(
        service_tier=_name(tier),
        modes=tuple(filter(None, map(_name, modes))),
        searches=searches or hosted_calls.count("web_search_call"),
        reasoning_tokens=reasoning_tokens_in(report),
        steps=tuple(map(_step, iterations)) if isinstance(iterations, list) else (),
        unknown=tuple(filter(None, map(_name, unknown[:8]))),
        cost_usd=_cost_usd(report),
    )


def reasoning_tokens_in(report: dict[str, Any]) -> int:
    return _counts(_part(report, "completion_tokens_details", "output_tokens_details")).get("reasoning_tokens", 0)


def _step(iteration: object) -> Step:
    model = iteration.get("model") if isinstance(iteration, dict) else None
    is_answer = isinstance(iteration, dict) and iteration.get("type") in ("message", "fallback_message")
    return Step(counts_in(iteration), _name(model), is_answer)


def _cost_usd(report: dict[str, Any]) -> float | None:
    """OpenRouter's, Perplexity's, DeepInfra's or xAI's own total."""
    if (ticks := report.get("cost_in_usd_ticks")) is not None:
        return _dollars(ticks / _TICKS_PER_USD) if type(ticks) is int and ticks < 2**63 else None
    cost = _dollars(_part(report, "cost").get("total_cost", report.get("cost", report.get("estimated_cost"))))
    if cost is not None and report.get("is_byok"):  # with the user's own key, that is only OpenRouter's fee
        upstream = _dollars(_part(report, "cost_details").get("upstream_inference_cost"))
        return None if upstream is None else cost + upstream
    return cost


def _counts(report: dict[str, Any]) -> dict[str, int]:
    """Those of its fields that are sound counts."""
    return {
        name: int(count)
        for name, count in report.items()
        if type(count) in _NUMBERS and 0 <= count <= _MOST and not count % 1
    }


def _part(report: dict[str, Any], *names: str) -> dict[str, Any]:
    for name in names:
        if isinstance(part := report.get(name), dict):
            return part
    return {}


def _largest(*counts: int | None) -> int | None:
    """Of one count's spellings. A server may fill those that it does not use with zeros."""
    return max(filter(None, counts), default=0 if 0 in counts else None)


def _dollars(value: Any) -> float | None:
    if isinstance(value, str) and _DECIMAL.fullmatch(value):
        value = float(value)
    return float(value) if type(value) in _NUMBERS and 0 <= value <= _MOST else None


def _name(value: object) -> str | None:
    """It will be stored and shown."""
    return value[:128] if isinstance(value, str) and value not in _STANDARD and value.isprintable() else None
