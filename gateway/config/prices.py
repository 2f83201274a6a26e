"""What a backend costs: the user's figures first, then litellm's table."""

from __future__ import annotations

from collections.abc import Mapping
from datetime import UTC
from functools import lru_cache
from zoneinfo import ZoneInfo

from backends.cloud.price_table import Listing, listing
from backends.config import BackendConfig
from routing.price import OffPeak, Price, Rates

_RATES = ("input", "output", "cache_read", "cache_write", "cache_write_1h")
_CACHE_RATES = _RATES[2:]
_LONG_WRITE = "cache_write_12h"
"""Only the table has it, and only for some models."""
_ANTHROPIC_RATIOS = {"cache_read": 0.1, "cache_write": 1.25, "cache_write_1h": 2.0}
_EXAMPLE = "`price: {input: …, output: …}`, in USD per million tokens"

_Figures = dict[str, float]


class NoPriceError(ValueError):
    """The config's figures and the table do not add up to one price."""


def price_of(backend: BackendConfig) -> Price:
    """Raises `NoPriceError`, though never for a backend that `read_config` returned."""
    given = _figures(backend.price)
    if given and backend.price.per_hour is not None:
        raise NoPriceError("there are both token prices and `per_hour`. Keep one kind")
    if not given and (not backend.is_cloud or backend.price.per_hour is not None):
        return Price(per_hour=backend.price.per_hour)

    listed = listing(backend.model) if backend.is_cloud and backend.model else None
    table = _figures(listed) if listed else {}
    if "input" in given:
        writes_nothing = backend.serves in ("embedding", "rerank") or (listed and not table.get("output"))
        if "output" not in given and not writes_nothing:
            raise NoPriceError("`input` has no `output` beside it. Add it, or say `serves: embedding`")
        return _with_extras((_rates(given, _ratios(backend.model, table)),), listed)
    if "output" in given or (given and not listed):
        raise NoPriceError(f"this is part of a token price, with no `input`. Write {_EXAMPLE}")
    if not listed:
        raise NoPriceError(f"no price is known for this model. Check its name (provider/model), or add {_EXAMPLE}")

    return _with_extras(_listed_tiers(backend.model, listed, given), listed)


@lru_cache(maxsize=1024)
def listed_price(model: str) -> Price | None:
    """Of a model that is no backend: one that a client asked for, or that a provider called on by itself."""
    listed = listing(model)
    return _with_extras(_listed_tiers(model, listed, {}), listed) if listed else None


def _listed_tiers(model: str | None, listed: Listing, given: _Figures) -> tuple[Rates, ...]:
    ratios = _ratios(model, _figures(listed))
    tiers = [_rates(_figures(tier) | given, ratios, tier.above_tokens) for tier in listed.tiers]
    return _rates(_figures(listed) | given, ratios), *tiers


def _with_extras(tiers: tuple[Rates, ...], listed: Listing | None) -> Price:
    if listed is None:
        return Price(tiers)
    standard = {0: _figures(listed)} | {tier.above_tokens: _figures(tier) for tier in listed.tiers}
    zone = ZoneInfo(listed.off_peak_zone) if listed.off_peak_zone else UTC
    reasoning_ratio = listed.reasoning / listed.output if listed.reasoning and listed.output else 1.0
    return Price(
        tiers,
        variants={
            name: tuple(_variant(rates, standard, prices) for rates in tiers)
            for name, prices in listed.variants.items()
        },
        off_peak=OffPeak(listed.off_peak_windows, zone) if "off_peak" in listed.variants else None,
        multipliers=listed.multipliers,
        search_usd=listed.search_usd,
        reasoning_surcharge=tiers[0].output * (reasoning_ratio - 1),
        has_unknown_charges=listed.has_unknown_charges,
    )


def _variant(rates: Rates, standard: Mapping[int, _Figures], variant: Mapping[int, Mapping[str, float]]) -> Rates:
    """Each rate is scaled as the table's is, so that a discount of the user's own carries over."""
    is_listed = "input" in variant.get(rates.above_tokens, {})
    above = rates.above_tokens if is_listed else 0
    ratios = {
        name: figure / standard[above][name] for name, figure in variant[above].items() if standard[above].get(name)
    }
    scaled = {name: figure * ratios.get(name, ratios["input"]) for name, figure in _figures(rates).items()}
    return Rates(**scaled, above_tokens=rates.above_tokens, is_guessed=not is_listed)


def _figures(source: object) -> _Figures:
    return {name: figure for name in (*_RATES, _LONG_WRITE) if (figure := getattr(source, name, None)) is not None}


def _ratios(model: str | None, table: _Figures) -> _Figures:
    """Each cache rate as a multiple of the input rate."""
    usual = _ANTHROPIC_RATIOS if (model or "").startswith("anthropic/") else dict.fromkeys(_CACHE_RATES, 1.0)
    if not table.get("input"):
        return usual
    return usual | {name: table[name] / table["input"] for name in (*_CACHE_RATES, _LONG_WRITE) if name in table}


def _rates(figures: _Figures, ratios: _Figures, above_tokens: int = 0) -> Rates:
    derived = {name: figures["input"] * ratio for name, ratio in ratios.items()}
    return Rates(**({"output": 0.0} | derived | figures), above_tokens=above_tokens, is_guessed=False)
