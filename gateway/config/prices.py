"""What a backend costs: the user's figures first, then litellm's table."""

from __future__ import annotations

from backends.cloud.price_table import listing
from backends.config import BackendConfig
from routing.price import Price, Rates

_RATES = ("input", "output", "cache_read", "cache_write", "cache_write_1h")
_CACHE_RATES = _RATES[2:]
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
        return Price(tiers=(_rates(given, _ratios(backend, table)),))
    if "output" in given or (given and not listed):
        raise NoPriceError(f"this is part of a token price, with no `input`. Write {_EXAMPLE}")
    if not listed:
        raise NoPriceError(f"no price is known for this model. Check its name (provider/model), or add {_EXAMPLE}")

    ratios = _ratios(backend, table)
    tiers = [_rates(_figures(tier) | given, ratios, tier.above_tokens) for tier in listed.tiers]
    return Price(tiers=(_rates(table | given, ratios), *tiers))


def _figures(source: object) -> _Figures:
    return {name: figure for name in _RATES if (figure := getattr(source, name)) is not None}


def _ratios(backend: BackendConfig, table: _Figures) -> _Figures:
    """Each cache rate as a multiple of the input rate."""
    usual = _ANTHROPIC_RATIOS if (backend.model or "").startswith("anthropic/") else dict.fromkeys(_CACHE_RATES, 1.0)
    if not table.get("input"):
        return usual
    return usual | {name: table[name] / table["input"] for name in _CACHE_RATES if name in table}


def _rates(figures: _Figures, ratios: _Figures, above_tokens: int = 0) -> Rates:
    derived = {name: figures["input"] * ratio for name, ratio in ratios.items()}
    return Rates(**({"output": 0.0} | derived | figures), above_tokens=above_tokens)
