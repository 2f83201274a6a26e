"""Prices and limits of cloud models, from the table that ships with litellm, read without importing it."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache, lru_cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import msgspec

from backends.config import Service

_Entry = dict[str, Any]

_PRICE_KEYS = {
    "input": "input_cost_per_token",
    "output": "output_cost_per_token",
    "cache_read": "cache_read_input_token_cost",
    "cache_write": "cache_creation_input_token_cost",
    "cache_write_1h": "cache_creation_input_token_cost_above_1hr",
    "cache_write_12h": "cache_creation_input_token_cost_above_12hr",
}
_SERVICE_TIERS = ("priority", "flex", "ultrafast", "balanced")
_MODES = ("fast", "us")
_UNKNOWN_CHARGES = ("scheduled_pricing", "citation_cost_per_token", "input_cost_per_request")
_TIER_KEY = re.compile(r"input_cost_per_token_above_(\d+)k_tokens")
_SERVICES: dict[str, Service] = {
    "chat": "chat",
    "completion": "chat",
    "responses": "chat",
    "embedding": "embedding",
    "rerank": "rerank",
}
# The table files some providers' models under variants of their name, such as `bedrock_converse`.
_FAMILIES = ("bedrock", "cohere", "fireworks_ai", "vertex_ai")
# Providers that resell another's models at its prices.
_RESOLD_FROM = {"azure_ai": ("azure", "openai")}


@dataclass(frozen=True, slots=True)
class PriceTier:
    """Prices, in USD per million, for a request whose prompt is longer than `above_tokens`."""

    above_tokens: int
    input: float
    output: float
    cache_read: float | None = None
    cache_write: float | None = None
    cache_write_1h: float | None = None
    cache_write_12h: float | None = None


@dataclass(frozen=True, slots=True)
class Listing:
    """One model's entry. Prices are in USD per million tokens; `None` means that the table does not say."""

    input: float
    output: float
    cache_read: float | None = None
    cache_write: float | None = None
    cache_write_1h: float | None = None
    cache_write_12h: float | None = None
    tiers: tuple[PriceTier, ...] = ()
    """In rising order."""
    variants: Mapping[str, Mapping[int, Mapping[str, float]]] = field(default_factory=dict)
    """By service tier, or `off_peak`, and then by `above_tokens`: the prices that the table gives for that case."""
    off_peak_windows: tuple[tuple[tuple[int, ...], int, int], ...] = ()
    """ISO weekdays in `off_peak_zone`, then a start and an end in minutes of the UTC day."""
    off_peak_zone: str | None = None
    multipliers: Mapping[str, float] = field(default_factory=dict)
    search_usd: tuple[float, ...] = ()
    reasoning: float | None = None
    has_unknown_charges: bool = False
    thinks: bool = False
    supports: Mapping[str, bool] = field(default_factory=dict)
    """Its `supports_*` keys, without that prefix, with `chat_api` and `thinking_always_on`."""
    retired_on: str | None = None
    """An ISO date."""
    successor: str | None = None
    context: int | None = None
    max_output: int | None = None
    tools: bool | None = None
    images: bool | None = None
    serves: Service | None = None
    cache_min_tokens: int | None = None
    provider: str = ""


@lru_cache(maxsize=1024)
def listing(model: str) -> Listing | None:
    """Look up litellm's name for a model. One that has no token price, or a price of zero, is not listed."""
    entry = _find(model, _table())
    if entry is None:
        return None
    ranges = sorted(entry.get("tiered_pricing", ()), key=lambda prices: prices.get("range", [0])[0])
    base = _prices(ranges[0] if ranges else {}) | _prices(entry)
    if not base.get("input"):
        return None
    base.setdefault("output", 0.0)
    tiers = {int(prices["range"][0]): _prices(prices) for prices in ranges[1:]}
    suffixes = {int(key[1]) * 1000: f"_above_{key[1]}k_tokens" for key in filter(None, map(_TIER_KEY.fullmatch, entry))}
    tiers |= {above: _prices(entry, suffix) for above, suffix in suffixes.items()}
    variants = {
        name: {above: _prices(entry, f"{suffix}_{name}") for above, suffix in {0: "", **suffixes}.items()}
        for name in _SERVICE_TIERS
    }
    off_peak, modes = entry.get("off_peak_pricing", {}), entry.get("provider_specific_entry", {})
    variants["off_peak"] = {0: _prices(off_peak)}
    return Listing(
        **base,
        tiers=tuple(PriceTier(above, **base | tiers[above]) for above in sorted(tiers)),
        variants={name: prices for name, prices in variants.items() if "input" in prices[0]},
        off_peak_windows=_windows(off_peak),
        off_peak_zone=off_peak.get("weekday_timezone"),
        multipliers={mode: modes[mode] for mode in _MODES if mode in modes},
        search_usd=tuple(set(entry.get("search_context_cost_per_query", {}).values())),
        reasoning=round(entry.get("output_cost_per_reasoning_token", 0) * 1e6, 9) or None,
        has_unknown_charges=any(entry.get(name) for name in _UNKNOWN_CHARGES),
        thinks=bool(entry.get("supports_reasoning")),
        supports={key.removeprefix("supports_"): bool(entry[key]) for key in entry if key.startswith("supports_")}
        | {"chat_api": entry.get("mode") != "responses", "thinking_always_on": bool(entry.get("thinking_always_on"))},
        retired_on=entry.get("deprecation_date"),
        successor=entry.get("successor_model"),
        context=entry.get("max_input_tokens"),
        max_output=entry.get("max_output_tokens"),
        tools=entry.get("supports_function_calling"),
        images=entry.get("supports_vision"),
        serves=_SERVICES.get(entry.get("mode", "")),
        cache_min_tokens=entry.get("prompt_cache_min_tokens"),
        provider=_provider(entry),
    )


@cache
def providers() -> set[str]:
    """Those that have models in the table. litellm knows a few more."""
    return {"amazon_nova", "anthropic", "openai", *(name.partition("/")[0] for name in _table() if "/" in name)}


def litellm_file(name: str) -> Path:
    spec = find_spec("litellm")
    assert spec is not None and spec.origin is not None, "litellm is a dependency"
    return Path(spec.origin).parent / name


@cache
def _table() -> dict[str, msgspec.Raw]:
    path = litellm_file("model_prices_and_context_window_backup.json")
    return msgspec.json.decode(path.read_bytes(), type=dict[str, msgspec.Raw])


def _find(model: str, table: dict[str, msgspec.Raw]) -> _Entry | None:
    """Under its whole name, or else under its bare name if that entry is the same provider's."""
    if entry := _entry(model, table):
        return entry
    provider, _, name = model.partition("/")
    entry = _entry(name.removeprefix("converse/").removeprefix("invoke/"), table)
    return entry if entry and _provider(entry) in (_family(provider), *_RESOLD_FROM.get(provider, ())) else None


def _entry(name: str, table: dict[str, msgspec.Raw]) -> _Entry | None:
    if name not in table or name == "sample_spec":
        return None
    entry = msgspec.json.decode(table[name], type=_Entry)
    return (_entry(entry["alias_of"], table) or {}) | entry if "alias_of" in entry else entry


def _provider(entry: _Entry) -> str:
    return _family(entry.get("litellm_provider", ""))


def _family(provider: str) -> str:
    return next((family for family in _FAMILIES if provider.startswith(family)), provider)


def _prices(entry: _Entry, suffix: str = "") -> dict[str, Any]:
    """A zero here means "no separate charge": such tokens are billed as ordinary input, never as free."""
    found = {name: entry.get(key + suffix) for name, key in _PRICE_KEYS.items()}
    return {name: round(per_token * 1e6, 9) for name, per_token in found.items() if per_token}


def _windows(off_peak: _Entry) -> tuple[tuple[tuple[int, ...], int, int], ...]:
    """The table writes one span as `14:00-00:00`, alone or in a list, for all days or in `windows` with `weekdays`."""
    windows = []
    for window in [off_peak, *off_peak.get("windows", ())]:
        for start, end in re.findall(r"(\d+:\d+)-(\d+:\d+)", str(window.get("hours_utc"))):
            windows.append((tuple(window.get("weekdays", range(1, 8))), _minutes(start), _minutes(end)))
    return tuple(windows)


def _minutes(time: str) -> int:
    hours, minutes = time.split(":")
    return int(hours) * 60 + int(minutes)
