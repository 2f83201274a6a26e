"""The policy behind `cache.keep_warm`, on a virtual clock."""

from math import inf

import pytest

from benchmarks.cache_warmth import RATES, fixed_usd, keep_warm_usd, made_up, other_traffic
from cache.lifetimes import Entry
from cache.warmth import CONVERSATION_BYTES, Billed, Warmth
from routing.price import Rates

TRAFFIC = other_traffic(50)


def entry(prefix, tokens=10_000, rates=RATES):
    return Entry("claude", prefix, 4 * tokens, tokens, tokens, rates, 300, is_first_turn=False)


def turn(warmth, name, prefix, now, request_bytes=1000, is_reused=True):
    warmth.resume(name, 40_000 * is_reused, (), now)
    warmth.keep(name, entry(prefix), Billed(0, 300), now, name, request_bytes)


def refreshed(warmth, end=inf):
    sent = []
    while (now := warmth.next_due) is not None and now <= end:
        sent += [request for _, request in warmth.due(now)]
    return sent


def taught(pause_seconds, max_bytes=2**30, is_reused=True):
    """A policy that has seen one conversation pause for this long, twenty times, up to time zero."""
    warmth = Warmth(max_bytes)
    for number in range(-20, 1):
        refreshed(warmth, number * pause_seconds)
        turn(warmth, "regular", number, number * pause_seconds, is_reused=is_reused)
    return warmth


@pytest.mark.parametrize("apart_seconds", [0, 600])
@pytest.mark.parametrize("name", list(TRAFFIC)[:3])
def test_it_loses_next_to_nothing_where_nothing_can_be_saved(name, apart_seconds):
    assert keep_warm_usd(TRAFFIC[name], apart_seconds) < 1.01 * fixed_usd(TRAFFIC[name])


@pytest.mark.parametrize("upgrades", [True, False])
def test_it_saves_on_a_mix_of_pauses_whether_or_not_the_provider_upgrades(upgrades):
    traces = made_up(30, 20, lambda rng: rng.uniform(600, 3000) if rng.random() < 0.3 else 20)
    assert keep_warm_usd(traces, 600, upgrades) < 0.75 * fixed_usd(traces)


def test_hundreds_of_conversations_are_all_refreshed():
    warmth, names = Warmth(2**30), [str(number) for number in range(300)]
    for now in range(0, 4000, 400):
        sent = refreshed(warmth, now)
        for number, name in enumerate(names):
            turn(warmth, name, 10_000 * now + number, now)
    assert sorted(sent) == sorted(names)


def test_a_conversations_own_pauses_count_beside_everyones():
    warmth = taught(400)
    for number in range(1, 1001):
        turn(warmth, str(number), number, 0)
    refreshed(warmth, 400)
    for name, prefix in (("regular", -100), ("stranger", -101)):
        turn(warmth, name, prefix, 400)
    assert set(refreshed(warmth)) == {"regular"}


def test_a_conversation_that_returns_with_another_prompt_is_not_worth_refreshing():
    assert refreshed(taught(400, is_reused=False)) == []


def test_the_longest_idle_give_way_when_memory_is_full():
    warmth = taught(400, max_bytes=3 * (CONVERSATION_BYTES + 1000))
    for number, name in enumerate("abc", 1):
        turn(warmth, name, number, number)
    assert refreshed(warmth, 300) == ["a", "b", "c"]


def test_a_request_too_large_to_hold_displaces_no_other():
    warmth = taught(400, max_bytes=100_000)
    turn(warmth, "huge", 1, 0, request_bytes=200_000)
    assert refreshed(warmth, 300) == ["regular"]


def test_a_conversation_is_found_by_its_prefix_when_its_name_is_lost():
    warmth = taught(400)
    warmth.resume("renamed", 0, [7, 0], 10)
    assert refreshed(warmth) == []


def test_an_entry_that_has_expired_or_was_lost_is_not_refreshed():
    assert taught(800).due(301) == []
    kept, lost = taught(800), taught(800)
    kept.due(285)
    lost.note_lost(lost.due(285)[0][0])
    assert (refreshed(kept, 600), refreshed(lost)) == (["regular"], [])


def test_an_hour_is_asked_for_only_where_it_has_a_price():
    warmth, unpriced = taught(3000), Rates(3, 15, 0.3, 3.75, 3)
    assert [warmth.wants_hour("new", entry(1, rates=rates), 0) for rates in (RATES, unpriced)] == [True, False]
