"""Finding requests, and what their records and the report say of failures, keys and misses."""

import time
from urllib.parse import urlencode

import pytest

from gateway.commands import report
from tests.support.gateways import HELLO, InThread, in_order, local, paid
from tests.support.upstreams import OpenAIUpstream, Tokens, Turn

KEYS = [{"name": "me", "key": "admin-secret", "admin": True}, {"name": "ci", "key": "ci-secret"}]
ODD_TASK = "50% o'_&x=1"


@pytest.fixture(scope="module")
def traffic(tmp_path_factory):
    with OpenAIUpstream() as engine, OpenAIUpstream(Turn(usage=Tokens(1_000_000, 0, cached=0))) as cloud:
        config = {"backends": {"laptop": local(engine), "big": paid(cloud)}, "routes": in_order("laptop", "big")}
        with InThread(tmp_path_factory.mktemp("search"), config | {"keys": KEYS}) as gateway:
            engine.script(Turn(), Turn(status=500))
            ids = {
                "plain": gateway.chat(headers={"x-stoker-task": ODD_TASK}).id,
                "failover": gateway.chat(key="ci-secret").id,
                "refused": gateway.chat(model="absent").id,
                "direct": gateway.chat(model="laptop", key="ci-secret").id,
            }
            yield gateway, ids


def found(traffic, caller=None, **query):
    gateway, ids = traffic
    names = {request_id: name for name, request_id in ids.items()}
    return [names[each["id"]] for each in gateway.request(f"/stoker/requests?{urlencode(query)}", key=caller).json]


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ({"key": "ci"}, ["direct", "failover"]),
        ({"backend": "laptop"}, ["direct", "plain"]),
        ({"route": "auto"}, ["failover", "plain"]),
        ({"task": ODD_TASK}, ["plain"]),
        ({"task": "%"}, []),
        ({"task": "", "key": "me"}, ["refused"]),
        ({"status": "failed"}, ["refused"]),
        ({"retried": "true"}, ["failover"]),
        ({"retried": "false", "key": "ci", "status": "ok"}, ["direct"]),
    ],
)
def test_filters_narrow_the_list(traffic, query, expected):
    assert found(traffic, **query) == expected


def test_pages_follow_each_other(traffic):
    pages = [found(traffic, limit=2, before=traffic[1][last]) for last in ("direct", "failover", "plain")]
    assert pages == [["refused", "failover"], ["plain"], []]


def test_no_filter_shows_a_key_anothers_requests(traffic):
    gateway, ids = traffic
    assert (found(traffic, "ci-secret", key="me"), found(traffic, "ci-secret", route="auto")) == ([], ["failover"])
    assert gateway.request(f"/stoker/requests?before={ids['refused']}", key="ci-secret").status == 400


@pytest.mark.parametrize("query", ["model=x", "status=bad", "miss_cause=x", "retried=x", "before=x", "task=%00"])
def test_a_bad_parameter_is_refused_by_name(traffic, query):
    refusal = traffic[0].request(f"/stoker/requests?{query}")
    assert (refusal.status, query.partition("=")[0] in refusal.json["error"]["message"]) == (400, True)


def test_only_an_admin_sees_spend_by_key(traffic, capsys):
    gateway = traffic[0]
    whole, own = (gateway.request("/stoker/report", key=key).json for key in ("admin-secret", "ci-secret"))
    assert (list(whole["by_key"]), whole["retried"], "by_key" in own) == (["ci", "me"], 1, False)
    assert whole["by_key"]["ci"]["cost_usd"] == own["total"]["cost_usd"] == pytest.approx(3, abs=0.01)
    assert gateway.metric("stoker_report_key_cost_usd", window="1d", key="ci") == pytest.approx(3, abs=0.01)
    report.run(gateway.path, None, as_json=False)
    assert ["ci", "2", "$3.00"] in [line.split()[:3] for line in capsys.readouterr().out.splitlines()]


def test_today_begins_at_midnight_utc(start, engine, monkeypatch):
    real_time, midnight = time.time, (time.time() // 86400 + 1) * 86400
    gateway = start(backends={"laptop": local(engine)})
    for at in (midnight - 60, midnight + 60):
        ahead = at - real_time()
        monkeypatch.setattr(time, "time", lambda ahead=ahead: real_time() + ahead)
        gateway.chat()
    counts = [gateway.request(f"/stoker/report?{span}").json["total"]["requests"] for span in ("period=day", "days=1")]
    assert counts == [1, 2]
    assert gateway.request("/stoker/history?period=day").json["periods"][0]["at"] == midnight


@pytest.mark.parametrize(
    ("turn", "status", "words"),
    [
        (Turn(status=500, error="Cannot read 'swordfish'"), 500, "an error of its own"),
        (Turn(status=500, error="CUDA out of memory on 'swordfish'"), 500, "ran out of memory"),
        (Turn(status=400, error={"message": "swordfish", "code": "swordfish"}), 400, "refused the request"),
        (Turn(status=401, error="swordfish"), 401, "`api_key`"),
        (Turn(status=429, error="insufficient_quota for swordfish"), 429, "out of credit"),
        (Turn(fault="error_event_first", error="swordfish"), None, "held an error"),
    ],
)
def test_a_failure_keeps_its_status_and_cause_but_not_an_echo_of_the_prompt(start, engine, turn, status, words):
    gateway = start(backends={"laptop": local(engine)})
    engine.default = turn
    gateway.chat([{"role": "user", "content": "swordfish"}], stream=True)
    listed = gateway.request("/stoker/requests")
    (record,) = listed.json
    assert (record["attempts"][0]["upstream_status"], words in record["cause"]) == (status, True)
    assert b"swordfish" not in listed.body


def test_a_backend_that_has_gone_is_named_as_the_cause(start, engine):
    gateway = start(backends={"laptop": local(engine)})
    engine.__exit__()
    assert "could not connect" in gateway.record(gateway.chat().id)["cause"]


def test_a_miss_on_a_replaced_answer_is_found_and_said_to_have_no_price(start, engine, openai_api):
    backends = {"big": paid(openai_api, price={"input": 3, "output": 15}), "laptop": local(engine)}
    gateway = start(backends=backends, routes=in_order("big", "laptop", checks=[{"regex": "Hello"}]))
    openai_api.script(*(Turn(text, usage=Tokens(2400, 5, cached=0)) for text in ("Hello.", "No.")))
    for clock in ("10:15:00", "10:16:30"):
        system = {"role": "system", "content": f"It is {clock}.\n" + "Be brief. " * 900}
        last = gateway.chat([system, *HELLO], {"x-stoker-session": "one"})
    (miss,) = [each for each in gateway.request("/stoker/report").json["misses"] if each["unpriced_backends"]]
    assert (last.backend, miss["cause"], miss["unpriced_backends"]) == ("laptop", "volatile_text", ["big"])
    assert [each["id"] for each in gateway.request("/stoker/requests?miss_cause=volatile_text").json] == [last.id]


def test_a_budget_with_money_left_says_that_it_is_refusing_until_it_pays_again(start, openai_api):
    gateway = start(backends={"big": paid(openai_api)}, budget={"usd": 0.1, "per": "day"})
    assert gateway.chat([{"role": "user", "content": "word " * 50_000}]).status == 402
    assert gateway.status()["budgets"][0]["is_refusing"]
    assert gateway.chat(max_tokens=5).status == 200
    assert "is_refusing" not in gateway.status()["budgets"][0]
