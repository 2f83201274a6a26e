"""`min_acceptance`, through the router and the observations that serve."""

from dataclasses import replace
from random import Random
from statistics import fmean

import pytest
from pydantic import ValidationError

from benchmarks.routing_data import FEEDBACK, FLAWED, PERFECT, UNJUDGED, Answer, Question, cloud
from benchmarks.routing_simulation import Simulation
from gateway.config.model import Route
from routing.acceptance import Observation
from routing.inputs import BackendSnapshot, RequestFeatures, RetryProgress
from routing.proof import is_proven, lower_bound
from routing.router import Router

PROFILES = {"small": cloud("small", 0.1, 0.1), "mid": cloud("mid", 1, 1), "big": cloud("big", 10, 10)}
CHECK = {"http": "http://127.0.0.1/check"}


def serve(simulation, count, rates, task=None, stream=False, catches=1.0):
    """Gives the delivered rate, and the share of requests that reached `big`."""
    rng, served = Random(f"{count} {rates}"), []
    for _ in range(count):
        rights = [rng.random() < rate for rate in rates]
        answers = [Answer(right, 100, 100, right or rng.random() >= catches) for right in rights]
        served.append(simulation.serve(Question(task, dict(zip(PROFILES, answers, strict=True))), stream=stream))
    return fmean(each.is_accepted for each in served), fmean("big" in each.tried for each in served)


def aiming(scenario, target=0.9):
    return Simulation(PROFILES, replace(scenario, min_acceptance=target), seed=0, delay=10)


def route(**settings):
    return Route(**{"backends": tuple(PROFILES), "min_acceptance": 0.9} | settings)


def labelled(router=None, task=None, key=None, **counts):
    router = router or Router()
    for name, (accepted, total) in counts.items():
        observation = Observation("being_right", PROFILES[name].identity, "chat", task, "", False, key)
        router.learn(observation, accepted, total, 0.0)
    return router


def decide(router, config=None, progress=None, rng=None, shape="chat", **features):
    snapshots = [BackendSnapshot(profile=profile, prompt_tokens=100) for profile in PROFILES.values()]
    features = RequestFeatures("auto", shape, 100, **features)
    return router.decide(config or route(), features, snapshots, 0.0, progress or RetryProgress(), rng)


def first(*arguments, **settings):
    return decide(*arguments, **settings).candidates[0].backend


def states(simulation, **settings):
    return [each.state for each in simulation.router.targets.standings({"auto": route(**settings)})]


def test_proof_is_the_lower_end_of_wilsons_interval_and_is_harder_among_many():
    assert lower_bound(95, 100) == pytest.approx(0.9008, abs=1e-4)
    assert is_proven(95, 100, 0.9, backends=3)
    assert not is_proven(95, 100, 0.9, backends=6)
    assert not is_proven(0, 0, 0.01)


def test_until_something_is_proven_the_most_trusted_serves():
    assert first(Router()) == "big"
    decision = decide(labelled(small=(93, 100), mid=(93, 100), big=(92, 100)))
    assert decision.candidates[0].backend == "big"
    assert "nothing is proven to meet the target of 90%" in decision.reason


def test_the_cheapest_proven_backend_serves_alone_and_in_a_batch():
    router = labelled(small=(93, 100), mid=(97, 100), big=(100, 100))
    assert {first(router, shape=shape, rng=Random(at)) for shape in ("chat", "batch") for at in range(40)} == {"mid"}
    assert "97 of 100 accepted" in decide(router).reason


def test_in_a_listed_order_the_first_proven_backend_serves():
    router = labelled(small=(99, 100), mid=(99, 100))
    snapshots = [BackendSnapshot(profile=PROFILES[name], prompt_tokens=100) for name in ("big", "mid", "small")]
    decision = router.decide(route(strategy="ordered"), RequestFeatures("auto", "chat", 100), snapshots, 0.0)
    assert decision.candidates[0].backend == "mid"


def test_if_nothing_meets_the_target_the_best_serves_whatever_its_price():
    decision = decide(labelled(small=(50, 100), mid=(80, 100), big=(65, 100)))
    assert decision.candidates[0].backend == "mid"
    assert "nothing is known to meet" in decision.reason


def test_proof_is_for_one_task():
    router = labelled(task="easy", small=(100, 100))
    assert [first(router, task=task) for task in ("easy", "hard", None)] == ["small", "big", "big"]


def test_a_keys_own_verdicts_steer_only_that_key():
    router = labelled(labelled(mid=(1000, 1000)), key="ann", mid=(30, 40))
    labelled(router, key="bob", small=(100, 100))
    assert [first(router, key=key, is_confined=True) for key in ("ann", "bob", "eve")] == ["big", "small", "mid"]


def test_a_long_good_record_does_not_hide_a_model_that_has_got_worse():
    router = labelled(small=(990, 1000))
    for at in range(30):
        labelled(router, small=(at % 2, 1))
    assert first(router) == "big"


def test_under_an_audit_a_cheaper_backend_gets_the_share_that_the_target_can_spare():
    audited, rng = route(checks=({"audit": "big"},)), Random(0)
    firsts = [first(Router(), audited, rng=rng) for _ in range(500)]
    assert 0.06 < firsts.count("small") / 500 < 0.14


def test_with_a_check_the_target_is_held_and_no_more_is_bought():
    delivered, on_big = serve(aiming(PERFECT), 800, (0.6, 0.6, 0.95))
    assert 0.895 <= delivered <= 0.915
    assert on_big < 0.1  # escalating every rejected answer would send 16%


def test_what_a_check_lets_through_counts_against_the_target():
    assert serve(aiming(FLAWED), 800, (0.6, 0.8, 0.98), catches=0.7)[0] >= 0.89


def test_an_easy_task_does_not_hide_a_hard_one():
    simulation = aiming(PERFECT)
    rates = [
        (serve(simulation, 10 + at, (1, 1, 1), "easy"), serve(simulation, 10 + at, (0.5, 0.6, 1), "hard"))
        for at in range(40)
    ]
    assert fmean(hard[0] for _, hard in rates[20:]) >= 0.89


@pytest.mark.parametrize(("scenario", "stream"), [(FEEDBACK, False), (PERFECT, True)])
def test_answers_that_cannot_be_withdrawn_hold_the_target_when_a_model_drifts(scenario, stream):
    simulation, catches = aiming(scenario), scenario.catches
    before, on_big = serve(simulation, 700, (0.96, 0.8, 0.99), stream=stream, catches=catches)
    after, _ = serve(simulation, 700, (0.5, 0.8, 0.99), stream=stream, catches=catches)
    assert before >= 0.9
    assert on_big < 0.35
    assert after >= 0.88


def test_a_route_that_is_ahead_still_retries_when_it_has_no_answer_to_give():
    checked, router = route(checks=(CHECK,)), Router()
    ahead = Observation(
        "delivering", ("small", "small"), "chat", None, checked.check_set.id, False, None, ("auto", 0.9)
    )
    router.learn(ahead, 200, 200, 0.0)
    with_answer = decide(router, checked, RetryProgress(1, True, has_answer=True))
    assert not with_answer.candidates
    assert "ahead of the target of 90%" in with_answer.excluded[0].reason
    assert decide(router, checked, RetryProgress(1, True, has_answer=False)).candidates
    assert decide(router, checked, RetryProgress(1, True, True), key="ann", is_confined=True).candidates


def test_a_target_is_missed_while_it_is_out_of_reach_and_met_again_after():
    simulation = aiming(PERFECT)
    assert serve(simulation, 200, (0.2, 0.2, 0.5))[1] > 0.5
    assert states(simulation, checks=(CHECK,)) == ["missed"]
    serve(simulation, 400, (0.9, 0.9, 1))
    assert states(simulation, checks=(CHECK,)) == ["met"]


def test_without_verdicts_the_standing_is_that_of_the_backend_that_serves():
    simulation = aiming(UNJUDGED)
    serve(simulation, 5, (1, 1, 1))
    assert states(simulation) == ["unproven"]
    labelled(simulation.router, big=(70, 100))
    assert states(simulation) == ["missed"]
    assert states(simulation, min_acceptance=0.5) == []


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"min_acceptance": 95}, "for 95%, write 0.95"),
        ({"min_acceptance": "99.5%"}, "write 0.995"),
        ({"min_acceptance": 1}, "above 0 and below 1"),
        ({"min_acceptance": 0}, "above 0 and below 1"),
        ({"min_acceptance": float("nan")}, "above 0 and below 1"),
        ({"rejection_cost": 1}, "keep one"),
    ],
)
def test_a_target_without_a_meaning_is_refused(settings, message):
    with pytest.raises(ValidationError, match=message):
        route(**settings)
