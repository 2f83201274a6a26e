"""The policy of `strategy: agree`: who votes, when it pays, and what audits show."""

from random import Random
from statistics import fmean

import pytest
from msgspec.structs import replace

from benchmarks.agreement_simulation import Question, Recorded, Run, Simulation, simulated
from benchmarks.routing_data import cloud, laptop
from gateway.config.model import Route
from routing.acceptance import Observation
from routing.agreement_audits import match_rate
from routing.agreement_poll import Ask, Ballot, Plan, next_step
from routing.agreement_voters import Panel, panel_of, reference_of
from routing.inputs import BackendSnapshot, RequestFeatures
from routing.price import Usage
from routing.router import Router

PRICES = {"tiny": 0.01, "small": 0.03, "mini": 0.3, "middle": 2, "near": 9, "big": 10}
PROFILES = {name: cloud(name, usd, usd) for name, usd in PRICES.items()}
TINY, SMALL, MINI, MIDDLE, NEAR, BIG = PROFILES.values()
FEATURES = RequestFeatures("auto", "chat", 100)


def route_of(profiles, **settings):
    return Route(backends=tuple(each.name for each in profiles), strategy="agree", **settings)


def plan_for(profiles, features=FEATURES, kind="short answer", router=None, **settings):
    router, route = router or Router(), route_of(profiles, **settings)
    snapshots = [BackendSnapshot(profile=each, prompt_tokens=100) for each in profiles]
    return router.agreement.plan(route, features, kind, snapshots, router.decide(route, features, snapshots, 0))


def questions(count, agree, match, seed=0, task=None):
    rng, made = Random(seed), []
    for _ in range(count):
        votes = {name: name for name in PROFILES}
        if rng.random() < agree:
            votes |= dict.fromkeys(["small", "mini"], "big" if rng.random() < match else "wrong")
        answers = {name: Recorded(None, vote, Usage(100, 100), vote == "big") for name, vote in votes.items()}
        made.append(Question({}, task, "short answer", answers))
    return made


@pytest.mark.parametrize(
    ("profiles", "has_tools", "expected"),
    [
        (PROFILES.values(), False, ("big", ["small", "mini"], MIDDLE)),
        (PROFILES.values(), True, ("big", ["tiny", "small", "mini"], None)),
        ([laptop(), MIDDLE, BIG], False, ("big", ["laptop", "middle"], None)),
        ([laptop("a"), laptop("b"), laptop("c")], False, ("c", ["a", "b"], None)),
        ([TINY, MINI, replace(MINI, name="resold", model="other/mini"), BIG], False, ("big", ["tiny", "resold"], None)),
    ],
)
def test_voters_are_the_strongest_different_models_that_are_cheap(profiles, has_tools, expected):
    route, profiles = route_of(profiles), list(profiles)
    reference = reference_of(route, profiles)
    panel = panel_of(route, reference, profiles, has_tools)
    assert (reference.name, [each.name for each in panel.seated()], panel.confirmer) == expected


@pytest.mark.parametrize(
    ("profiles", "features", "kind"),
    [
        ([MINI, BIG], FEATURES, "short answer"),
        ([cloud("a", 8, 8), NEAR, BIG], FEATURES, "short answer"),
        ([SMALL, MINI, BIG], replace(FEATURES, tools=True, prompt_tokens=20_000), "agent turn"),
        ([SMALL, MINI, BIG], replace(FEATURES, is_conversation=True, escalated_from=("mini",)), "open"),
    ],
)
def test_a_vote_that_cannot_help_is_not_held(profiles, features, kind):
    step = next_step(plan_for(profiles, features, kind), [])
    assert (step.profiles, step.role, step.is_held) == ((BIG,), "reference", False)


def test_a_confirmer_counts_only_with_the_most_expensive_voter():
    plan = Plan(reference=BIG, reason="", panel=Panel((MINI, SMALL), 2, MIDDLE))
    split = [Ballot(SMALL, "voter", 1), Ballot(MINI, "voter", 2)]
    assert next_step(plan, split).profiles == (MIDDLE,)
    assert next_step(plan, [*split, Ballot(MIDDLE, "confirmer", 2)]).outcome == "agreed"
    assert next_step(plan, [*split, Ballot(MIDDLE, "confirmer", 1)]).profiles == (BIG,)


def test_the_weakest_voter_only_breaks_a_tie_and_the_stronger_answer_is_served():
    features = replace(FEATURES, tools=True)
    plan = replace(plan_for([TINY, SMALL, MINI, BIG], features), audit_chance=0.0)
    split = [Ballot(SMALL, "voter", 1), Ballot(MINI, "voter", 2)]
    assert (next_step(plan, []).profiles, next_step(plan, split).profiles) == ((SMALL, MINI), (TINY,))
    assert next_step(plan, [*split, Ballot(TINY, "voter", 2)]).backend == "mini"
    named = plan_for([TINY, SMALL, MINI, BIG], features, voters=("mini", "tiny", "small"))
    assert next_step(named, []).profiles == (TINY, SMALL)


def test_whatever_backends_do_agreement_is_claimed_only_for_two_different_models():
    rng, twin = Random(0), replace(MINI, name="twin")
    for _ in range(1000):
        profiles = [*rng.sample([TINY, SMALL, MINI, twin, MIDDLE, NEAR], rng.randint(1, 6)), BIG]
        plan = plan_for(profiles, replace(FEATURES, tools=rng.random() < 0.5))
        plan, ballots = replace(plan, obstacle=rng.choice([None, "down"]), audit_chance=0.5, draw=rng.random()), {}
        while isinstance(step := next_step(plan, list(ballots.values())), Ask):
            for profile in step.profiles:
                assert profile.name not in ballots
                why = rng.choice([None, None, None, "failed", "rejected", "cut_off"])
                ballots[profile.name] = Ballot(profile, step.role, None if why else rng.randint(1, 2), why)
        assert not (plan.obstacle and "big" in ballots)
        served = ballots.get(step.backend)
        if step.outcome == "agreed":
            assert len({each.profile.model for each in ballots.values() if each.choice == (served.choice or 0)}) > 1
        elif step.outcome != "unconfirmed":
            assert step.backend == "big"
        assert served.abstained != "failed" if served else all(each.abstained == "failed" for each in ballots.values())


def test_min_match_holds_where_voters_often_agree_on_another_answer():
    asked = questions(600, agree=0.9, match=0.87)
    assert simulated(asked, PROFILES, 0).match < 0.93
    run = simulated(asked, PROFILES, 0, min_match=0.95)
    assert run.match >= 0.95
    assert run.spend < 0.95


def test_voters_that_agree_wrongly_are_given_up_with_no_setting():
    run = simulated(questions(300, agree=1, match=0), PROFILES, 0)
    assert run.match == 1
    assert run.spend < 1.01


def test_voting_stops_where_it_does_not_pay_and_resumes_when_it_does():
    simulation, prose = Simulation(PROFILES, 0), questions(200, agree=0, match=0)
    assert Run.of(prose, [simulation.serve(each) for each in prose], BIG).spend < 1.02
    later = [simulation.serve(each).agreement.outcome for each in questions(400, agree=1, match=1)]
    assert later[-50:].count("agreed") > 40


def test_a_confined_key_steers_only_its_own_votes():
    router, confined = Router(), replace(FEATURES, key="a", is_confined=True)
    panel_id = plan_for([SMALL, MINI, BIG]).panel_id
    router.learn(Observation("agreeing", ("big", ""), "chat", None, panel_id, False, "a"), 0, 40, 0)
    assert not plan_for([SMALL, MINI, BIG], confined, router=router).panel.seats
    assert plan_for([SMALL, MINI, BIG], router=router).panel.seats


def test_the_match_rate_is_unbiased_although_poor_traffic_is_audited_more():
    rng, errors, covered = Random(0), [], 0
    for _ in range(200):
        audits, served = [], []
        for chance, match in [(0.6, 0.5), (0.1, 0.95)] * 200:
            is_match = rng.random() < match
            audits.append(((1 - chance) / chance, is_match)) if rng.random() < chance else served.append(is_match)
        sums = [sum(column) for column in zip(*[(w, w * is_match, w * w) for w, is_match in audits], strict=True)]
        told, truth = match_rate(400, len(served), *sums), 1 - served.count(False) / 400
        errors.append(told.rate - truth)
        covered += told.low <= truth <= told.high
    assert abs(fmean(errors)) < 0.01
    assert covered >= 185
