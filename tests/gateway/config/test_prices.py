import pytest

from backends.cloud.price_table import Listing, PriceTier
from backends.config import BackendConfig
from gateway.config import prices
from gateway.config.prices import NoPriceError, price_of
from routing.price import Price, Rates

TABLE = {
    "acme/large": Listing(
        4, 20, cache_read=1, cache_write=6, tiers=(PriceTier(1000, 8, 30, cache_read=2, cache_write=12),)
    ),
    "acme/embed": Listing(2, 0, serves="embedding"),
}


@pytest.fixture(autouse=True)
def table(monkeypatch):
    monkeypatch.setattr(prices, "listing", TABLE.get)


def price(model, engine="cloud", serves=None, **figures):
    return price_of(BackendConfig(engine=engine, model=model, serves=serves, price=figures))


def test_a_listed_model_has_the_tables_tiers():
    assert price("acme/large").tiers == (Rates(4, 20, 1, 6, 4), Rates(8, 30, 2, 12, 8, above_tokens=1000))


def test_the_users_input_drops_the_tiers_and_keeps_the_cache_ratios():
    assert price("acme/large", input=2, output=7).tiers == (Rates(2, 7, 0.5, 3, 2),)


def test_the_users_cache_rate_wins_in_every_tier_even_at_zero():
    assert [(tier.input, tier.cache_read) for tier in price("acme/large", cache_read=0).tiers] == [(4, 0), (8, 0)]


def test_an_unlisted_model_gets_its_providers_usual_cache_rates():
    assert price("anthropic/new", input=10, output=50).tiers == (Rates(10, 50, 1, 12.5, 20),)
    assert price("other/new", input=10, output=50).tiers == (Rates(10, 50, 10, 10, 10),)


def test_an_embedding_model_needs_no_output_price():
    assert price("acme/embed", input=1) == price("other/embed", serves="embedding", input=1)
    assert price("acme/embed", input=1).tiers == (Rates(1, 0, 1, 1, 1),)


def test_only_cloud_backends_consult_the_table():
    assert price("acme/large", engine="sglang") == Price()
    assert price("acme/large", engine="sglang", per_hour=0) == Price(per_hour=0)
    assert price("acme/large", engine="sglang", input=2, output=7).tiers == (Rates(2, 7, 2, 2, 2),)


@pytest.mark.parametrize("figures", [{"input": 1}, {"output": 1}, {"cache_read": 1, "per_hour": 1}])
def test_the_table_does_not_complete_a_muddled_price(figures):
    with pytest.raises(NoPriceError):
        price("acme/large", **figures)
