"""One test for each rule of docs/routing.md that no other here covers, so that none can be switched off unnoticed."""

from random import Random

import pytest

from routing.acceptance import Observation
from routing.decision import ExclusionReason
from routing.inputs import RetryProgress
from routing.router import EXPLORING_REQUESTS, Router
from routing.speed import Timing
from tests.support.routing import cloud, decide, engine, features, order

MY_CHECK = [{"http": "http://127.0.0.1/check"}]
AFTER_A_REJECTION = RetryProgress(1, was_rejected=True)


def excluded(*snapshots, **options):
    return {each.backend: each.kind for each in decide(*snapshots, **options).excluded}


def figures(*snapshots, **options):
    """Of the first that is listed."""
    name = snapshots[0].profile.name
    return next(each for each in decide(*snapshots, **options).candidates if each.backend == name)


def taught(backend, good, count, about="being_right", check_set_id="", router=None):
    router = router or Router()
    router.learn(Observation(about, (backend, backend), "chat", None, check_set_id, False), good, count, now=0)
    return router


def measured(*pairs, asked=None):
    """A router that has timed each backend at so many seconds an answer."""
    router = Router()
    for snapshot, seconds in pairs:
        router.estimates.add(snapshot.profile, asked or features(), Timing(1000, 100, seconds, seconds), now=0)
    return router


@pytest.mark.parametrize(
    ("backend", "asked", "kind"),
    [
        (cloud("a", 1), {"local_only": True}, "privacy"),
        (engine("a", serves="embedding"), {}, "service"),
        (engine("a", exclusion=ExclusionReason("api", "it lacks it")), {}, "api"),
        (engine("a", tools=False), {"tools": True}, "tools"),
        (engine("a", images=False), {"images": True}, "images"),
        (engine("a", context=700), {}, "context"),
        (engine("a", "openai-compatible", context=900), {}, "context"),
        (cloud("a", 1, budget_left_usd=0), {}, "budget"),
        (engine("a", unavailable_seconds=5), {}, "health"),
    ],
)
def test_a_backend_that_cannot_or_may_not_serve_is_excluded(backend, asked, kind):
    assert excluded(backend, engine("b"), asked=features(**asked)) == {"a": kind}


def test_an_engine_that_refuses_long_prompts_itself_gets_the_close_cases():
    assert order(engine("a", context=900)) == ["a"]


@pytest.mark.parametrize(
    ("when", "matching"),
    [
        ({"key": "ci"}, {"key": "ci"}),
        ({"tools": True}, {"tools": True}),
        ({"images": True}, {"images": True}),
        ({"min_prompt_tokens": 2000}, {"prompt_tokens": 2000}),
        ({"max_prompt_tokens": 500}, {"prompt_tokens": 500}),
    ],
)
def test_each_condition_of_a_rule_counts(when, matching):
    both, rules = (engine("a"), engine("b")), [{"when": when, "use": ["b"]}]
    assert (order(*both, rules=rules), order(*both, rules=rules, asked=features(**matching))) == (["a", "b"], ["b"])


def test_vectors_of_two_models_are_never_mixed():
    asked = features(service="embedding", shape="embedding")
    assert order(engine("a", serves="embedding"), engine("b", serves="embedding"), asked=asked) == []
    assert order(engine("a", serves="embedding"), engine("unknown"), asked=asked) == ["a"]


def test_an_overflow_spills_unless_the_route_refuses():
    both = engine("a", context=500), cloud("big", 3)
    assert (order(*both), order(*both, on_overflow="refuse")) == (["big"], [])


def test_the_last_backend_is_tried_while_it_cools_down_unless_it_asked_for_the_pause():
    assert order(engine("a", unavailable_seconds=5)) == ["a"]
    assert order(engine("a", unavailable_seconds=5, rate_limited=True)) == []


def test_an_ordered_route_goes_as_listed():
    assert order(cloud("big", 3), engine("a"), strategy="ordered") == ["big", "a"]


def test_a_retry_that_costs_more_than_it_gains_is_not_made():
    assert excluded(cloud("big", 3), rejection_cost=1e-6, progress=AFTER_A_REJECTION) == {"big": "worth"}


def test_a_long_prompt_is_as_worth_a_retry_as_the_usual_short_one():
    router = Router()
    router.commit(features(), decide(cloud("big", 3, prompt_tokens=1), router=router))
    assert order(cloud("big", 3, prompt_tokens=100_000), router=router, progress=AFTER_A_REJECTION) == ["big"]


def test_a_rejection_costs_ten_usual_calls_to_the_most_expensive_backend():
    router, usual = Router(), decide(engine("a"), cloud("big", 3))
    router.commit(features(), usual)
    long = decide(engine("a"), cloud("big", 3, prompt_tokens=100_000), router=router)
    assert long.rejection_cost_usd == pytest.approx(10 * usual.most_expensive_usd)


def test_a_prompt_that_was_rejected_once_is_taken_to_be_harder():
    assert figures(engine("a"), progress=AFTER_A_REJECTION).p_accepted < figures(engine("a")).p_accepted


def test_malformed_answers_that_could_be_chance_do_not_send_work_away():
    both, stream = (engine("a"), cloud("tiny", 0.001)), features(stream=True)
    assert order(*both, asked=stream, router=taught("a", 18, 20, "passing"), rejection_cost=1)[0] == "a"
    assert order(*both, asked=stream, router=taught("a", 100, 200, "passing"), rejection_cost=1)[0] == "tiny"


def test_an_answer_that_can_be_withdrawn_makes_a_cheap_first_try_worthwhile():
    both = engine("a", prior=0.5), cloud("big", 3, prior=0.9)
    assert order(*both, checks=MY_CHECK)[0] == "a"
    assert order(*both, checks=MY_CHECK, asked=features(stream=True))[0] == "big"


@pytest.mark.parametrize(
    ("first", "settings", "asked", "hold", "can_withdraw"),
    [
        (engine("a"), {}, {"tools": True}, "tool_calls", True),
        (engine("a"), {"checks": MY_CHECK}, {"tools": True}, "tool_calls", True),
        (engine("a"), {"checks": ["tool_calls", {"regex": "x"}]}, {"tools": True}, "tool_calls", False),
        (engine("a"), {"checks": ["complete"]}, {"tools": True}, "nothing", False),
        (engine("a"), {"max_attempts": 1}, {"tools": True}, "nothing", False),
        (engine("a"), {}, {}, "nothing", False),
        (cloud("a", 1), {}, {"tools": True}, "nothing", False),
        (cloud("a", 1), {"hold_streams": True}, {}, "everything", True),
        (cloud("a", 1), {"hold_streams": True, "max_attempts": 1}, {}, "everything", False),
        (cloud("a", 1), {"hold_streams": True, "checks": []}, {}, "nothing", False),
    ],
)
def test_how_much_of_a_stream_is_held(first, settings, asked, hold, can_withdraw):
    candidate = figures(first, cloud("big", 3), asked=features(stream=True, **asked), **settings)
    assert (candidate.hold, candidate.can_withdraw) == (hold, can_withdraw)


def test_a_long_shot_is_passed_over_when_the_attempt_is_worth_more_to_another():
    backends = [cloud(f"poor-{at}", 0.001, prior=0.05) for at in range(3)] + [cloud(name, 3) for name in "xy"]
    assert order(*backends, checks=MY_CHECK, max_attempts=5)[0].startswith("poor")
    assert order(*backends, checks=MY_CHECK, max_attempts=2)[0] in "xy"


def test_what_one_backend_got_past_a_check_is_expected_of_the_others():
    check_set_id = "the same"
    router = taught("a", 5, 50, check_set_id=check_set_id)
    leaky, trusted = (
        each._acceptance.odds(engine("b").profile, features(), check_set_id, False, 0) for each in (router, Router())
    )
    assert leaky.right_if_passes < 0.5 < trusted.right_if_passes


def test_a_runner_up_gets_a_first_turn_now_and_then_so_that_its_speed_is_known():
    both = engine("a"), engine("b", "sglang")

    def firsts(asked, *snapshots, **settings):
        router, served = measured((both[0], 1)), []
        for _ in range(40):
            router.commit(asked, decision := decide(*snapshots, router=router, asked=asked, **settings))
            served.append(decision.candidates[0].backend)
        return served

    assert [at for at, name in enumerate(firsts(features(), *both)) if name == "b"] == [3, 7, 11]
    assert "b" not in firsts(features(), *both, strategy="ordered")
    assert "b" not in firsts(features(is_conversation=True), *both)
    assert "b" not in firsts(features(), both[0], engine("b", "sglang", load_seconds=9))
    assert "b" not in firsts(features(), both[0], engine("b", "sglang", prior=0.5))


def test_a_runner_up_that_is_nearly_as_fast_goes_on_being_measured():
    both = engine("a"), engine("b")
    router, served = measured((both[0], 1), (both[1], 1.1)), []
    for _ in range(40):
        router.commit(features(), decision := decide(*both, router=router))
        served.append(decision.candidates[0].backend)
    assert served[12:].count("b") == 2


def test_only_first_turns_soon_after_a_verdict_are_left_to_chance():
    def is_drawn(router, **asked):
        options = {"router": router, "asked": features(**asked)}
        return figures(engine("a"), rng=Random(0), **options).p_accepted != figures(engine("a"), **options).p_accepted

    router = taught("a", 1, 1)
    assert (is_drawn(Router()), is_drawn(router), is_drawn(router, turn=2)) == (False, True, False)
    for _ in range(EXPLORING_REQUESTS):
        router.commit(features(), decide(engine("a")))
    assert not is_drawn(router)


def test_evidence_fades_with_time():
    router = taught("a", 0, 20)
    assert (
        figures(engine("a"), router=router).p_accepted < 0.5 < figures(engine("a"), router=router, now=1e8).p_accepted
    )


@pytest.mark.parametrize(
    ("backends", "settings", "first"),
    [
        ([engine("a"), cloud("big", 3)], {}, "big"),
        ([engine("a", prior=0.9), cloud("poor", 3, prior=0.5)], {}, "a"),
        ([engine("a"), cloud("big", 3, prior=0.5)], {"strategy": "ordered"}, "big"),
        ([engine("a", per_hour=50), engine("b", per_hour=90), cloud("big", 0.1)], {}, "big"),
        ([cloud("a", 0.1), engine("slow", per_hour=50)], {}, "a"),
    ],
    ids=["more expensive", "clearly worse", "listed later", "remote", "local"],
)
def test_a_stuck_conversation_goes_to_a_stronger_backend(backends, settings, first):
    assert order(*backends, asked=features(escalated_from=("a",)), **settings)[0] == first


def test_a_cached_prefix_keeps_a_conversation_where_it_is():
    assert order(cloud("cold", 2), cloud("warm", 3, cached_tokens=1000))[0] == "warm"


def test_the_cost_of_warming_another_cache_is_spread_over_the_turns_to_come():
    long = {"prompt_tokens": 5000, "warm_tokens": 5000}
    both = cloud("cheap", 1, **long), cloud("warm", 4, cached_tokens=5000, **long)
    assert [order(*both, asked=features(turn=turn))[0] for turn in (2, 10)] == ["warm", "cheap"]


def test_a_queue_counts_when_waiting_costs():
    assert order(engine("busy", queue_depth=3), engine("free"), wait_cost_per_hour=1)[0] == "free"


def test_measured_speeds_replace_the_assumed_ones():
    both = engine("a"), engine("b", "sglang")
    assert order(*both, router=measured((both[0], 9), (both[1], 1)))[0] == "b"


def test_one_keys_long_answers_change_nothing_that_is_expected_of_anothers():
    router, backend = Router(), engine("a")
    router.estimates.add(backend.profile, features(key="essays"), Timing(10, 9000, 90, 90), now=0)
    expected = [router.estimates.output_tokens(backend.profile, features(key=key)) for key in ("essays", "other")]
    assert expected == [9000, 256]
