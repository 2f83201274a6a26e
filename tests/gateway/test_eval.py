"""`stoker eval`, run in this process against a gateway in a thread."""

import json
from itertools import groupby

import pytest

from gateway.commands.eval.command import run
from gateway.errors import UserError
from tests.support.gateways import WEATHER, Gateway, local, paid
from tests.support.upstreams import Turn

WRONG_EVERY = {"tiny": 2, "small": 5, "big": 1000}
PRICES = {"tiny": 0.1, "small": 0.2, "big": 10}
BOSS, GUEST = "b" * 24, "g" * 24
KEYS = [{"name": "boss", "key": BOSS, "admin": True}, {"name": "guest", "key": GUEST}]


def answer(request):
    number, model = int(request.json["messages"][0]["content"].split()[0]), request.json["model"]
    return Turn(f"The answer is {model if number % WRONG_EVERY[model] == 0 else number}.")


def asking(number, **fields):
    return {"messages": [{"role": "user", "content": f"{number} is what?"}], **fields}


def labelled(count):
    return [asking(number, expected=str(number)) for number in range(1, count + 1)]


def config_for(upstream, **route):
    upstream.default = answer
    backends = {
        name: paid(upstream, model=f"openai/{name}", price={"input": usd, "output": usd})
        for name, usd in PRICES.items()
    }
    return {"backends": backends, "routes": {"auto": {"backends": list(backends), **route}}}


def explained(gateway, key=None, task="sums"):
    return gateway.request("/stoker/explain", asking(999, model="auto"), {"x-stoker-task": task}, key).json


def learned(gateway, **asked):
    return {each["backend"]: round(each["p_accepted"], 3) for each in explained(gateway, **asked)["candidates"]}


def scores(result):
    return {name: (each["accepted"], each["total"]) for name, each in result["backends"].items()}


def gaps(result, backend):
    return [(gap["cause"], gap["examples"]) for gap in result["backends"][backend]["unanswered"]]


@pytest.fixture
def evaluate(tmp_path, capsys):
    def evaluate(gateway, lines, task="sums", route=None, as_json=True):
        path = tmp_path / "examples.jsonl"
        path.write_text("\n".join(map(json.dumps, lines)))
        run(path, gateway.path, route, task, as_json)
        printed = capsys.readouterr().out
        return json.loads(printed) if as_json else printed

    return evaluate


def test_each_backend_is_scored_and_agreement_too_at_no_further_cost(start, openai_api, evaluate):
    gateway = start(**config_for(openai_api, strategy="agree"))
    result = evaluate(gateway, labelled(20))

    assert scores(result) == {"tiny": (10, 20), "small": (16, 20), "big": (20, 20)}
    assert result["recommended"] == "big"
    assert [result["agreement"][name] for name in ("accepted", "agreed", "is_recommended")] == [20, 8, True]
    assert len(openai_api.requests) == 60
    assert not any("expected" in request.json for request in openai_api.requests)
    records = gateway.request("/stoker/requests?limit=100").json
    assert {(each["route"], each["task"], each["verdict_source"]) for each in records} == {("auto", "sums", "eval")}
    assert not any(each.get("agreement") for each in records)
    total = gateway.request("/stoker/report").json["total"]
    assert (total["cost_usd"], total["requests"], total["acceptance"]) == (pytest.approx(result["cost_usd"]), 0, None)


@pytest.mark.parametrize("checks", [["complete"], [{"regex": "answer"}]])
def test_labels_count_once_however_often_a_file_is_run(start, openai_api, evaluate, checks):
    gateway = start(**config_for(openai_api, checks=checks))
    before = learned(gateway)
    evaluate(gateway, labelled(6))
    once = learned(gateway)
    evaluate(gateway, labelled(6))
    twice = learned(gateway)
    evaluate(gateway, [line | {"expected": "nothing"} for line in labelled(6)])

    assert once["tiny"] < min(once["big"], before["tiny"])
    assert twice == once
    assert learned(gateway)["big"] < once["big"]


@pytest.mark.parametrize("task", ["sums", ""])
def test_a_later_stoker_serves_every_key_as_an_admins_labels_prove(start, openai_api, evaluate, tmp_path, task):
    config = config_for(openai_api, min_acceptance=0.55) | {"keys": KEYS}
    printed = evaluate(Gateway(tmp_path, config), labelled(20), task, as_json=False)
    gateway = start(**config)

    assert "Recommended: small, as it is the cheapest that is proven to meet the target of 55.0%." in printed
    assert "more labels would settle whether tiny meets 55.0%" in printed
    assert explained(gateway, GUEST, task)["backend"] == "small"
    assert gateway.status()["targets"] == []


def test_a_key_that_is_not_admin_teaches_and_labels_only_for_itself(start, openai_api, evaluate, monkeypatch):
    gateway = start(**config_for(openai_api), keys=KEYS)
    before = learned(gateway)
    monkeypatch.setenv("STOKER_API_KEY", GUEST)
    evaluate(gateway, labelled(4))
    trial = gateway.chat(headers={"x-stoker-backend": "big", "x-stoker-example": "one"}, **asking(1))

    assert learned(gateway) == before != learned(gateway, key=GUEST)
    assert gateway.request("/stoker/labels", {"accepted": {trial.id: False}}, key=GUEST).status == 404


def test_without_expected_the_reference_gives_the_label(start, openai_api, evaluate):
    gateway = start(**config_for(openai_api))
    openai_api.default = lambda request: Turn(status=400) if b"3 is" in request.body else answer(request)
    result = evaluate(gateway, [asking(1), asking(2), asking(3), asking(4, expected="5")])

    assert scores(result) == {"tiny": (1, 3), "small": (2, 3), "big": (2, 3)}
    assert (result["labelled_by_reference"], gaps(result, "tiny")) == (2, [("unlabelled", 1)])
    assert len(openai_api.requests) == 10


def test_an_outage_and_a_spent_budget_are_not_wrong_answers(start, engine, second_engine, openai_api, evaluate):
    engine.default, second_engine.default = Turn("1"), Turn(status=500)
    backends = {"well": local(engine), "down": local(second_engine), "big": paid(openai_api)}
    gateway = start(backends=backends, budget={"usd": 1e-9, "per": "day"})
    result = evaluate(gateway, labelled(30))

    assert scores(result) == {"well": (1, 30), "down": (0, 0), "big": (0, 0)}
    assert (gaps(result, "down"), gaps(result, "big")) == ([("unavailable", 30)], [("budget", 30)])
    assert len(second_engine.requests) < 15
    assert [each["backend"] for each in gateway.request("/stoker/requests?limit=99").json if each["verdict"]] == [
        "well"
    ] * 30


def test_rules_hold_and_local_backends_take_turns(start, engine, openai_api, evaluate):
    engine.default = Turn(None, [("weather", {"city": "Oslo"})])
    backends = {"one": local(engine, model="one"), "two": local(engine, model="two"), "big": paid(openai_api)}
    route = {"backends": list(backends), "rules": [{"when": {"task": "sums"}, "local_only": True}]}
    gateway = start(backends=backends, routes={"private": route})
    calls = [[{"name": "weather", "arguments": {"city": city}}] for city in ("Oslo", "oslo", "Rome")] + [[]]
    result = evaluate(gateway, [asking(1, tools=[WEATHER], expected=each, stream=True) for each in calls * 2])

    assert scores(result) == {"one": (4, 8), "two": (4, 8), "big": (0, 0)}
    assert (gaps(result, "big"), openai_api.requests) == ([("refused", 8)], [])
    assert [model for model, _ in groupby(request.json["model"] for request in engine.requests)] == ["one", "two"]
    assert gateway.chat(model="private", headers={"x-stoker-backend": "three"}).status == 400


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        ({"prompt": "Hi", "expected": "1"}, "no `messages`"),
        ({"messages": "Hi", "expected": "1"}, "messages"),
        (asking(1, max_tokens="many"), "max_tokens"),
        (asking(1, Expected="1"), "`Expected`, but no `expected`"),
        (asking(1, ideal="1"), "`ideal`, but no `expected`"),
        (asking(1, expected=" "), "no answer could match"),
        (asking(1, tools=[WEATHER], expected={"name": "wether", "arguments": {}}), "no answer could match"),
    ],
)
def test_a_bad_line_is_named_before_anything_is_spent(openai_api, evaluate, tmp_path, line, complaint):
    with pytest.raises(UserError, match=f"line 3: .*{complaint}"):
        evaluate(Gateway(tmp_path, config_for(openai_api)), [*labelled(2), line])
    assert openai_api.requests == []


def test_it_keeps_within_its_keys_concurrent_limit(start, engine, evaluate):
    engine.default = Turn("1", delay=0.02)
    gateway = start(backends={"small": local(engine)}, keys=[KEYS[0] | {"limits": {"concurrent": 1}}])

    assert scores(evaluate(gateway, labelled(4))) == {"small": (1, 4)}
    assert [each["status"] for each in gateway.request("/stoker/requests").json] == ["ok"] * 4
