"""Feedback, what is learned from it, and the report and replay that are made of it."""

import json
import threading

import pytest

from gateway.commands import feedback, replay, report
from gateway.errors import UserError
from tests.support.gateways import HELLO, WEATHER, claude, in_order, local, paid, until
from tests.support.upstream_anthropic_cache import CachingAnthropic
from tests.support.upstreams import Tokens, Turn


@pytest.fixture
def config(engine, openai_api):
    engine.default = openai_api.default = Turn(usage=Tokens(1000, 0))
    return {"backends": {"small": local(engine, model="s1"), "big": paid(openai_api)}}


def judge(gateway, accepted, key=None, **which):
    return gateway.request("/v1/feedback", {"accepted": accepted, **which}, key=key)


def odds(gateway, task=None):
    headers = {"x-stoker-task": task} if task else {}
    candidates = gateway.request("/stoker/explain", {"model": "auto", "messages": HELLO}, headers).json["candidates"]
    return {each["backend"]: each["p_accepted"] for each in candidates}


def test_feedback_takes_either_id_and_a_repeat_replaces_the_verdict(start, config):
    gateway = start(**config)
    reply = gateway.chat()
    assert judge(gateway, True, id=reply.json["id"]).json["requests"] == [reply.id]
    when_accepted = odds(gateway)["small"]
    for accepted in (False, False, True):
        judge(gateway, accepted, id=reply.id)

    record, total = gateway.record(reply.id), gateway.request("/stoker/report").json["total"]
    assert (record["verdict"], record["verdict_source"], total["judged"], total["accepted"]) == (
        "accepted",
        "feedback",
        1,
        1,
    )
    assert odds(gateway)["small"] == pytest.approx(when_accepted, abs=0.002)


@pytest.mark.parametrize(
    ("body", "status"),
    [
        ({"id": "nothing"}, 404),
        ({"id": "\0"}, 404),
        ({}, 400),
        ({"id": "a", "session": "b"}, 400),
        ({"accepted": "no"}, 400),
    ],
)
def test_feedback_that_names_nothing_is_refused(start, config, body, status):
    assert start(**config).request("/v1/feedback", {"accepted": True} | body).status == status


def test_a_key_judges_only_its_own(start, config):
    keys = [{"name": name, "key": f"secret-{name}", "admin": name == "boss"} for name in ("boss", "ann", "bob")]
    gateway = start(**config, keys=keys)
    request_id = gateway.chat(key="secret-ann", headers={"x-stoker-session": "s"}).id
    for which in ({"id": request_id}, {"session": "s"}, {"id": "latest"}):
        assert [judge(gateway, True, f"secret-{name}", **which).status for name in ("bob", "ann", "boss")] == [
            404,
            200,
            200,
        ]


def test_feedback_that_is_outranked_says_so(start, config, capsys):
    gateway = start(**config, keys=[{"name": "boss", "key": "boss", "admin": True}, {"name": "ann", "key": "ann"}])
    first, second = (gateway.chat(key="ann", headers={"x-stoker-session": "run"}).id for _ in range(2))
    assert judge(gateway, True, "boss", id=first).json["outranked"] == []
    assert judge(gateway, False, "ann", id=first).json["outranked"] == [first]
    assert judge(gateway, False, "ann", session="run").json["outranked"] == [first]

    feedback.run(False, "run", True, gateway.path, None)
    judge(gateway, True, "boss", id=second)
    feedback.run(False, "run", True, gateway.path, None)
    assert capsys.readouterr().out.splitlines() == [
        "Rejected a conversation of 2 requests, except 1 whose earlier feedback outranks this.",
        "Nothing changed: earlier feedback on a conversation of 2 requests outranks this.",
    ]


def test_a_conversations_verdict_reaches_every_step_but_weighs_as_one(start, config):
    gateway = start(**config)
    for turn in range(10):
        gateway.chat([{"role": "user", "content": f"Step {turn}"}], {"x-stoker-session": "run-1"})
    before = odds(gateway)["small"]
    assert len(judge(gateway, False, session="run-1").json["requests"]) == 10
    found = gateway.request("/stoker/report").json
    assert (found["total"]["judged"], found["conversations"]["judged"], found["conversations"]["accepted"]) == (
        10,
        1,
        0,
    )
    assert 0.01 < before - odds(gateway)["small"] < 0.04


def test_a_conversations_cache_refreshes_cost_but_are_not_among_its_steps(start, stack):
    backends = {"sonnet": claude(stack.enter_context(CachingAnthropic(lifetime_seconds=60)), cache_lifetime="1s")}
    gateway = start(backends=backends, cache={"keep_warm": True})
    opening = [{"role": "system", "content": "Be good. " * 1000}, *HELLO]
    later = [*opening, {"role": "assistant", "content": "Hello."}, *HELLO]
    asked = [gateway.chat(messages, {"x-stoker-session": "run"}).id for messages in (opening, later)]
    until(lambda: gateway.metric("stoker_attempts_total") >= 3)

    assert sorted(judge(gateway, True, session="run").json["requests"]) == sorted(asked)
    records = [gateway.record(each) for each in asked]
    assert sum(record["feedback"]["weight"] for record in records) == 1
    total = gateway.request("/stoker/report").json["total"]
    assert total["cost_per_accepted_usd"] * 2 > sum(record["cost_usd"] for record in records) * 1.01


def test_what_is_learned_is_by_task_survives_a_restart_and_goes_with_the_model(start, config):
    gateway = start(**config)
    for _ in range(20):
        for task in ("easy", "hard"):
            judge(gateway, task == "easy", id=gateway.chat(model="small", headers={"x-stoker-task": task}).id)
    late = gateway.chat(model="small").id
    learned = odds(gateway, "hard")["small"]
    gateway.__exit__()

    gateway = start(**config)
    assert odds(gateway, "hard")["small"] == pytest.approx(learned, abs=0.02)
    assert odds(gateway, "easy")["small"] > 0.75 > 0.5 > learned
    assert next(iter(odds(gateway, "hard"))) == "big"
    assert judge(gateway, True, id=late).status == 200
    gateway.__exit__()

    config["backends"]["small"]["model"] = "s2"
    fresh = odds(start(**config), "hard")
    assert fresh["small"] == fresh["big"]


def test_the_command_judges_the_latest_request_even_while_stoker_is_stopped(start, config):
    gateway = start(**config)
    first = gateway.chat(headers={"x-stoker-session": "run-1"}).id
    assert gateway.command("feedback", "reject").stdout == f"Rejected request {first}.\n"
    second = gateway.chat([{"role": "user", "content": "Next."}], {"x-stoker-session": "run-2"}).id
    gateway.__exit__()
    assert gateway.command("feedback", "accept", "run-2").returncode == 0
    assert "no such request" in gateway.command("feedback", "accept", "run-3").stderr
    gateway = start(**config)
    assert [gateway.record(each)["verdict"] for each in (first, second)] == ["rejected", "accepted"]


def test_the_report_charges_all_spend_to_what_was_accepted(start, config, engine):
    config["backends"]["small"]["price"] = {"input": 1, "output": 1}
    gateway = start(**config, routes={"auto": {"backends": ["small", "big"], "strategy": "ordered"}})
    engine.script(Turn("", usage=Tokens(1000, 0)))
    escalated, wrong, _unjudged = (gateway.chat(headers={"x-stoker-task": "[red]"}).id for _ in range(3))
    judge(gateway, True, id=escalated)
    judge(gateway, False, id=wrong)

    found = json.loads(gateway.command("report", "--json").stdout)
    total, small = found["total"], found["by"]["backend"]["small"]
    figures = [total[name] for name in ("cost_usd", "cost_per_accepted_usd", "cost_per_passed_usd", "saving_usd")]
    assert figures == pytest.approx([0.006, 0.006, 0.002, 0.003])
    assert (total["verdict_coverage"], total["acceptance"], total["escalations"]) == pytest.approx((2 / 3, 1 / 3, 1))
    assert total["acceptance_interval"] == pytest.approx([0.0416, 0.8520], abs=1e-4)
    assert (small["acceptance"], small["cost_per_accepted_usd"]) == (0, None)
    assert "[red]" in gateway.command("report").stdout


def test_the_report_says_so_when_nothing_was_accepted(start, config, capsys):
    gateway = start(**config)
    judge(gateway, False, id=gateway.chat(headers={"x-stoker-session": "run"}).id)
    report.run(gateway.path, None, as_json=False)
    printed = capsys.readouterr().out
    assert "No request with a verdict was accepted: 0% (" in printed
    assert "No conversation with a verdict was accepted: 0% (" in printed


def test_a_command_with_another_data_folder_does_not_report_an_empty_ledger_as_the_running_ones(start, config, capsys):
    gateway = start(**config)
    elsewhere = gateway.folder / "other" / "stoker.yaml"
    elsewhere.parent.mkdir()
    elsewhere.write_text(gateway.path.read_text())
    with pytest.raises(UserError, match="does not keep its ledger in"):
        report.run(elsewhere, None, as_json=True)
    gateway.__exit__()
    report.run(elsewhere, None, as_json=False)
    assert str(elsewhere.parent / "state") in capsys.readouterr().out


@pytest.fixture
def with_unfinished(start, config, openai_api):
    """A gateway that has answered one request, which was accepted. Another failed, and a third was left."""
    gateway, gate = start(**config, routes=in_order("big", max_attempts=1)), threading.Event()
    openai_api.script(Turn(usage=Tokens(1000, 0)), Turn(status=500), Turn(gate=gate))
    judge(gateway, True, id=gateway.chat().id)
    gateway.chat()
    with gateway.begin({}):
        until(lambda: len(openai_api.requests) == 3)
    until(lambda: len(gateway.request("/stoker/requests").json) == 3)
    gate.set()
    return gateway


def test_a_request_that_failed_or_was_cancelled_is_no_accepted_result(with_unfinished):
    total = with_unfinished.request("/stoker/report").json["total"]
    assert total["cost_per_accepted_usd"] == pytest.approx(total["cost_usd"])


def test_replay_scores_no_request_that_failed_or_was_cancelled(with_unfinished, capsys):
    replay.run(with_unfinished.path, None, as_json=True)
    found = json.loads(capsys.readouterr().out)
    assert (found["requests"], found["unfinished"]) == (1, 2)
    for side in (found["recorded"], found["estimated"]):
        assert (side["answers"], side["accepted"], side["cost_usd"]) == ({"big": 1}, 1, pytest.approx(0.003))


def test_replay_charges_for_an_audit_only_while_the_policy_has_it(start, config):
    gateway = start(**config, routes=in_order("small", checks=[{"audit": "big", "share": 1}]))
    gateway.chat()
    costs = []
    for edited in (gateway.config, config | {"routes": in_order("small")}):
        gateway.save(edited)
        costs.append(json.loads(gateway.command("replay", "--json").stdout)["estimated"]["cost_usd"])
    assert costs == pytest.approx([0.003, 0], abs=1e-4)


def test_replay_prices_an_edited_policy_and_agrees_with_the_one_that_ran(start, config, openai_api):
    gateway = start(**config)
    for _ in range(10):
        judge(gateway, True, id=gateway.chat().id)
    gateway.__exit__()
    sent = len(openai_api.requests)

    def replayed(**edits):
        gateway.save(config | edits)
        return json.loads(gateway.command("replay", "--json").stdout)

    same = replayed()
    assert same["moved"] <= sent
    assert same["estimated"]["cost_usd"] <= same["recorded"]["cost_usd"] * 1.1
    cloud = replayed(routes={"auto": {"backends": ["big"]}})
    assert (cloud["estimated"]["answers"], cloud["estimated"]["cost_usd"]) == ({"big": 10}, pytest.approx(0.03))
    capped = replayed(routes={"auto": {"backends": ["big"]}}, budget={"usd": 0.01, "per": "month"})
    assert capped["estimated"]["unserved"] == 6
    assert ("answered by big" in gateway.command("replay").stdout, len(openai_api.requests)) == (True, sent)


def test_no_saving_is_claimed_against_a_backend_that_could_not_have_answered(start, config, openai_api):
    config["backends"]["dear"] = paid(openai_api, price={"input": 99, "output": 99}, tools=False)
    config["backends"]["small"] |= {"tools": False, "price": {"per_hour": 1000}}
    gateway = start(**config)
    assert gateway.chat(tools=[WEATHER]).backend == "big"
    assert gateway.request("/stoker/report").json["total"]["saving_usd"] == 0
