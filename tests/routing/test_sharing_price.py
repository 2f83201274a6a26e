import pytest

from routing.config import RouteConfig
from routing.estimates import Estimates
from routing.inputs import BackendSnapshot, EngineTraits, Profile, RequestFeatures
from routing.price import Price
from routing.speed import Timing

PROFILE = Profile("a", EngineTraits(), "a", True, Price(per_hour=3600))
FEATURES = RequestFeatures("auto", "chat", 1000, max_tokens=100)


def estimate(estimates=None, **facts):
    return (estimates or Estimates()).candidate(
        RouteConfig(backends=["a"]), FEATURES, BackendSnapshot(profile=PROFILE, prompt_tokens=1000, **facts)
    )


def test_an_eviction_costs_engine_time_and_the_wait_for_room_delays_the_first_token():
    free, blocked = estimate(), estimate(room_seconds=20, eviction_seconds=7)
    assert blocked.cost_usd - free.cost_usd == pytest.approx(7)
    assert blocked.first_token_seconds - free.first_token_seconds == pytest.approx(20)


def test_the_planned_speed_stands_in_only_until_one_is_measured():
    planned = estimate(planned_tokens_per_second=2)
    assert planned.seconds - planned.first_token_seconds == pytest.approx(50)

    estimates = Estimates()
    estimates.add(PROFILE, FEATURES, Timing(1000, 100, 5, 5, 1), now=0)
    assert estimate(estimates, planned_tokens_per_second=2).seconds == pytest.approx(5)
