import random
from dataclasses import replace

import pytest

from backends.sharing.policy import Obstacle, Schedule, Tenant, cache_share, decide, obstacle
from backends.sharing.pools import RAM, gpu_pool

ROOM = {RAM: 10, "GPU 0": 10, "GPU 1": 10}


def serving(size, pool=RAM, **facts):
    return Tenant({pool: size}, "serving", **{"load_seconds": 2.0} | facts)


def waiting(size, pool=RAM, **facts):
    return Tenant({pool: size}, "waiting", **facts)


def test_what_fits_loads_at_once_and_each_gpu_counts_by_itself():
    other_gpu, same_gpu = waiting(8, "GPU 1"), waiting(8, "GPU 0")
    assert decide([serving(8, "GPU 0"), same_gpu, other_gpu], ROOM, 0).admit == (other_gpu,)


def test_an_engines_first_gpu_is_the_first_that_it_is_shown():
    assert gpu_pool(0, {"CUDA_VISIBLE_DEVICES": "1"}) == gpu_pool(1, {}) != gpu_pool(0, {})


def test_a_busy_model_keeps_serving_for_a_turn_in_proportion_to_its_load_time():
    for load_seconds in (2, 60):
        tenants = [serving(8, load_seconds=load_seconds), waiting(8)]
        assert decide(tenants, ROOM, 1) == Schedule(review_at=5 * load_seconds)
        assert decide(tenants, ROOM, 5 * load_seconds) == Schedule(leave=(tenants[0],))


def test_a_pause_ends_a_turn_early_but_not_before_the_request_that_loaded_the_model_is_sent():
    assert decide([serving(8, load_seconds=60, idle_since=10), waiting(8)], ROOM, 11).review_at == 40
    assert decide([serving(8, load_seconds=0.01, idle_since=0), waiting(8)], ROOM, 0.5) == Schedule(review_at=1)


def test_a_loading_model_is_never_evicted():
    assert decide([Tenant({RAM: 8}, "loading"), waiting(8)], ROOM, 1e6) == Schedule()


@pytest.mark.parametrize(
    "loss", [{"load_seconds": 9}, {"cache_seconds": 30}, {"idle_since": 990}, {"idle_since": None}], ids=str
)
def test_only_what_is_cheapest_to_lose_is_evicted(loss):
    cheap, costly = serving(4, idle_since=100), serving(4, **{"idle_since": 100} | loss)
    for holders in ([cheap, costly], [costly, cheap]):
        assert decide([*holders, waiting(5)], ROOM, 1000).leave == (cheap,)


def test_a_cheap_model_stays_if_its_going_would_not_help():
    small, large = serving(1, idle_since=0), serving(8, load_seconds=50, idle_since=900)
    assert decide([small, large, waiting(8)], ROOM, 1000).leave == (large,)


def test_a_model_that_no_request_awaits_gives_up_rather_than_evict():
    preloading = waiting(8, idle_since=0)
    assert decide([serving(8, idle_since=0), preloading], ROOM, 1000) == Schedule(leave=(preloading,))


def test_a_small_latecomer_does_not_take_the_room_that_a_large_one_waits_for():
    draining = replace(serving(5), phase="draining")
    assert decide([draining, waiting(2, since=2), waiting(9, since=1)], ROOM, 3) == Schedule(leave=(draining,))


def test_a_drain_is_called_off_when_nobody_waits_any_more():
    assert decide([replace(serving(8), phase="draining")], ROOM, 3) == Schedule()


def test_the_obstacle_is_the_rest_of_the_turn_the_drain_and_what_is_lost():
    unloaded, holder = Tenant({RAM: 8}, "out"), serving(8, cache_seconds=7, answer_seconds=3)
    assert obstacle(unloaded, [holder], ROOM, 4) == Obstacle(6 + 3, 2 + 7)
    assert obstacle(unloaded, [holder, waiting(8, load_seconds=10)], ROOM, 4).wait_seconds == 9 + 60
    assert obstacle(unloaded, [serving(2)], ROOM, 4) == Obstacle()


@pytest.mark.parametrize("seed", range(20))
def test_under_endless_features_memory_is_never_exceeded_and_every_wait_is_bounded(seed):
    rng = random.Random(seed)
    tenants = [waiting(rng.randint(1, 10), load_seconds=rng.randint(1, 4)) for _ in range(5)]
    one_round_seconds = sum(6 * tenant.load_seconds + 3 for tenant in tenants)

    def advanced(tenant, decision, now):
        if tenant in decision.admit:
            return replace(tenant, phase="loading", since=now)
        if tenant.phase == "loading" and now >= tenant.since + tenant.load_seconds:
            return replace(tenant, phase="serving", since=now)
        if tenant.phase == "draining":
            return replace(tenant, phase="waiting", since=now)
        if tenant in decision.leave:
            assert now - tenant.since >= 5 * tenant.load_seconds
            return replace(tenant, phase="draining")
        return tenant

    for now in range(400):
        decision = decide(tenants, ROOM, now)
        tenants = [advanced(tenant, decision, now) for tenant in tenants]
        assert sum(tenant.needs[RAM] for tenant in tenants if tenant.phase != "waiting") <= 10
        assert all(now - tenant.since <= one_round_seconds for tenant in tenants if tenant.phase == "waiting")


@pytest.mark.parametrize(
    ("others", "claimed", "share"),
    [
        ([], [], 8),
        ([{}], [], 4),
        ([{RAM: 4}], [], 2),
        ([{RAM: 9}], [{RAM: 9}], 8),
        ([{RAM: 2}], [{RAM: 7}], 1),
    ],
    ids=["alone", "beside one of unknown size", "beside a known one", "taking turns", "rather than evict"],
)
def test_a_prompt_cache_gets_a_share_of_the_ram_that_the_models_leave(others, claimed, share):
    assert cache_share({RAM: 2}, others, claimed, ROOM) == share
