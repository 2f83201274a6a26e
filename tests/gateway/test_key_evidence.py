"""Whose verdicts steer whose traffic."""

from random import Random

import pytest
from sqlalchemy import create_engine, func, select

from gateway.ledger import observations, tables
from routing.acceptance import Observation
from routing.router import EXPLORING_REQUESTS, Router
from tests.support import routing
from tests.support.gateways import HELLO, local, paid, until
from tests.support.upstreams import Tokens, Turn

KEYS = [
    {"name": "boss", "key": "boss", "admin": True},
    {"name": "private", "key": "private", "local_only": True},
    {"name": "ann", "key": "ann"},
    {"name": "bob", "key": "bob"},
]


@pytest.fixture
def config(engine, openai_api):
    engine.default = openai_api.default = Turn(usage=Tokens(1000, 0))
    return {"backends": {"small": local(engine), "big": paid(openai_api)}, "keys": KEYS}


def question(number):
    return [{"role": "user", "content": f"Question {number}?"}]


def judge(gateway, request_id, accepted, by):
    assert gateway.request("/v1/feedback", {"id": request_id, "accepted": accepted}, key=by).status == 200


def reject_answers(gateway, count, of, by):
    for number in range(count):
        judge(gateway, gateway.chat(question(number), model="small", key=of).id, False, by)


def odds(gateway, key):
    explained = gateway.request("/stoker/explain", {"model": "auto", "messages": HELLO}, key=key).json
    return next(each["p_accepted"] for each in explained["candidates"] if each["backend"] == "small")


def test_a_local_only_keys_rejections_send_no_other_key_to_the_paid_backend(start, config):
    gateway = start(**config)
    before = odds(gateway, "bob")
    reject_answers(gateway, 4, of="private", by="private")
    assert odds(gateway, "private") < before == odds(gateway, "bob") == odds(gateway, "boss")
    assert {gateway.chat(question(number), key="bob").backend for number in range(20)} == {"small"}


def test_an_admins_feedback_on_anyones_request_teaches_everyone(start, config):
    gateway = start(**config)
    reject_answers(gateway, 10, of="ann", by="boss")
    explained = gateway.request("/stoker/explain", {"model": "auto", "messages": HELLO}, key="bob").json
    assert explained["candidates"][0]["backend"] == "big"


@pytest.mark.parametrize("checks", [["complete"], [{"regex": "never said"}]])
@pytest.mark.parametrize(("key", "moves_others"), [("ann", False), ("boss", True)])
def test_checks_of_a_keys_answers_move_others_only_if_it_is_admin(start, config, engine, checks, key, moves_others):
    gateway = start(**config, routes={"auto": {"backends": ["small"], "checks": checks}})
    engine.default, before = Turn(""), odds(gateway, "bob")
    gateway.chat(key=key)
    until(lambda: odds(gateway, key) < before)
    assert (odds(gateway, "bob") < before) == moves_others


def test_a_key_cannot_take_back_what_an_admin_taught(start, config):
    gateway = start(**config)
    before, request_id = odds(gateway, "bob"), gateway.chat(key="ann", headers={"x-stoker-session": "s"}).id
    judge(gateway, request_id, True, by="ann")
    gateway.request("/v1/feedback", {"session": "s", "accepted": False}, key="boss")
    judge(gateway, request_id, True, by="ann")
    assert (gateway.record(request_id)["verdict"], odds(gateway, "bob") < before) == ("rejected", True)


def test_keys_stay_apart_after_a_restart(start, config):
    gateway = start(**config)
    reject_answers(gateway, 4, of="ann", by="ann")
    reject_answers(gateway, 1, of="bob", by="boss")
    learned = [odds(gateway, key) for key in ("ann", "bob", "boss")]
    gateway.__exit__()
    gateway = start(**config)
    assert [odds(gateway, key) for key in ("ann", "bob", "boss")] == pytest.approx(learned, abs=0.001)


def verdict(key):
    return Observation("being_right", ("a", "a"), "chat", None, "", False, key)


def decision(router, key, rng=None, **asked):
    return routing.decide(
        routing.engine("a"), router=router, asked=routing.features(key=key, is_confined=True, **asked), rng=rng
    )


def test_a_keys_verdicts_start_exploration_only_for_it_and_others_do_not_use_that_up():
    router = Router()
    router.learn(verdict("ann"), 1, 1, now=0)
    for _ in range(EXPLORING_REQUESTS):
        assert decision(router, "bob", Random(0)) == decision(router, "bob")
        router.commit(routing.features(key="bob", is_confined=True), decision(router, "bob"))
    assert decision(router, "ann", Random(0)) != decision(router, "ann")


def test_a_keys_verdicts_add_to_the_shared_ones_verdict_for_verdict():
    apart, together = Router(), Router()
    for router, key in ((apart, "ann"), (together, None)):
        router.learn(verdict(None), 29, 30, now=0)
        router.learn(verdict(key), 0, 4, now=0)
    accepted = [decision(router, "ann").candidates[0].p_accepted for router in (apart, together)]
    assert accepted[0] == pytest.approx(accepted[1], abs=0.003)


def test_a_long_shared_record_does_not_drown_a_keys_own():
    router = Router()
    router.learn(verdict(None), 1000, 1000, now=0)
    router.learn(verdict("ann"), 0, 20, now=0)
    assert decision(router, "ann").candidates[0].p_accepted < 0.75


def test_a_keys_verdicts_do_not_age_the_shared_ones():
    router = Router()
    router.learn(verdict(None), 0, 20, now=0)
    before = decision(router, "bob")
    router.learn(verdict("ann"), 30_000, 30_000, now=0)
    assert decision(router, "bob") == before


def test_a_keys_long_prompts_do_not_raise_the_price_of_anothers_wrong_answer():
    router, big = Router(), routing.cloud("big", 3, prompt_tokens=100_000)
    before = decision(router, "bob").rejection_cost_usd
    router.commit(
        asked := routing.features(key="ann", is_confined=True), routing.decide(big, router=router, asked=asked)
    )
    assert decision(router, "bob").rejection_cost_usd == before


def test_a_busy_key_crowds_nobody_out_of_the_log(monkeypatch):
    monkeypatch.setattr(observations, "REMEMBERED", 4)
    monkeypatch.setattr(observations, "REMEMBERED_IN_ALL", 9)
    with create_engine("sqlite://").begin() as connection:
        tables.metadata.create_all(connection)
        for at, key in enumerate([None] * 5 + ["bob"] * 2 + ["ann"] * 20):
            observations.store(connection, {verdict(key): (1, 1)}, "writer", at)
        read = observations.since(connection, 0)
        observations.forget_faded(connection)

        assert [entry.at for entry in read] == [1, 2, 3, 4, 5, 6, 24, 25, 26]
        assert observations.since(connection, 0) == read
        assert connection.scalar(select(func.count()).select_from(tables.observations)) == len(read)
