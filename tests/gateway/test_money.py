"""Costs in the ledger, and budgets."""

import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.gateways import claude, local, paid, read_until, request_id_in, until
from tests.support.upstreams import Tokens, Turn

A_DOLLAR = Turn(usage=Tokens(10, 1000))
DEAR = {"input": 0, "output": 1000}


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(("provider", "configure"), [("openai_api", paid), ("anthropic_api", claude)])
@pytest.mark.parametrize(
    ("tokens", "price", "usd"),
    [
        (Tokens(2_000_000, 0, 1_840_000, 160_000), {"input": 3, "cache_read": 0.3, "cache_write": 3.75}, 1.152),
        (Tokens(1000, 0, 800, 100), {"input": 1, "cache_read": 0.1, "cache_write": 1.25}, 0.000305),
    ],
)
def test_cache_reads_and_writes_are_priced_alike_for_every_provider(
    start, request, provider, configure, tokens, price, usd, stream
):
    upstream = request.getfixturevalue(provider).script(Turn(usage=tokens))
    gateway = start(backends={"big": configure(upstream, price=price | {"output": 0})})
    record = gateway.record(gateway.chat(stream=stream).id)
    assert (record["cost_usd"], record["cost_basis"]) == (pytest.approx(usd), "reported")
    assert record["usage"]["prompt_tokens"] == tokens.prompt
    assert gateway.metric("stoker_cost_usd_total") == pytest.approx(usd)


def test_a_paid_stream_that_is_left_is_charged_for_its_whole_prompt(start, openai_api):
    openai_api.script(Turn("a b c " + "more " * 1000, token_delay=0.01))
    gateway = start(backends={"big": paid(openai_api)}, budget={"usd": 5, "per": "day"})
    with gateway.begin({"stream": True, "messages": [{"role": "user", "content": "word" * 10_000}]}) as connection:
        request_id = request_id_in(read_until(connection, b'"c "'))
    until(lambda: openai_api.requests[0].disconnected)

    record = gateway.record(request_id)
    assert (record["status"], record["cost_basis"], len(record["attempts"])) == ("cancelled", "estimated", 1)
    assert record["cost_usd"] == pytest.approx(10_000 * 3e-6, rel=0.05)
    until(lambda: gateway.status()["budgets"][0]["spent_usd"] == pytest.approx(record["attempts"][0]["budget_usd"]))


@pytest.mark.parametrize("model", ["openai/gpt-4.1", "openai/gpt-5.5"])
def test_a_budget_counts_the_words_that_were_on_their_way_when_a_stream_was_left(start, openai_api, model):
    openai_api.script(Turn("a b c " + "more " * 1000, token_delay=0.01))
    gateway = start(backends={"big": paid(openai_api, model=model, price=DEAR)}, budget={"usd": 5, "per": "day"})
    with gateway.begin({"stream": True, "max_tokens": 400}) as connection:
        request_id = request_id_in(read_until(connection, b'"c "'))

    (attempt,) = until(lambda: gateway.record(request_id).get("attempts"))
    assert attempt["cost_usd"] < attempt["budget_usd"] == pytest.approx(400 * DEAR["output"] / 1e6)


def test_a_providers_refusal_costs_nothing(start, openai_api):
    openai_api.script(Turn(status=500))
    gateway = start(backends={"big": paid(openai_api)})
    assert gateway.record(gateway.chat().id)["cost_usd"] == 0


@pytest.mark.parametrize("limit", [{"max_tokens": 1000}, {}])
def test_of_twenty_calls_at_once_a_budget_for_one_admits_one(start, openai_api, limit):
    openai_api.default = Turn(usage=Tokens(10, 1000), delay=0.1)
    gateway = start(backends={"big": paid(openai_api, price=DEAR)}, budget={"usd": 1.2, "per": "day"})
    with ThreadPoolExecutor(20) as pool:
        replies = list(pool.map(lambda _: gateway.chat(**limit), range(20)))
    assert sorted(reply.status for reply in replies) == [200] + [402] * 19
    assert {reply.headers["x-should-retry"] for reply in replies if reply.status == 402} == {"false"}
    assert len(openai_api.requests) == 1


def test_a_request_blocked_only_by_holds_waits_for_them(start, openai_api):
    gate = threading.Event()
    openai_api.script(Turn(gate=gate))
    gateway = start(backends={"big": paid(openai_api, price=DEAR)}, budget={"usd": 1.2, "per": "day"})
    with ThreadPoolExecutor(2) as pool:
        replies = [pool.submit(gateway.chat, max_tokens=1000) for _ in range(2)]
        until(lambda: openai_api.requests)
        with pytest.raises(TimeoutError):
            replies[0].result(0.2), replies[1].result(0.2)
        assert len(openai_api.requests) == 1
        gate.set()
        assert [reply.result().status for reply in replies] == [200, 200]


def test_a_huge_max_tokens_is_lowered_to_what_the_budget_can_pay(start, openai_api):
    gateway = start(backends={"big": paid(openai_api)}, budget={"usd": 0.15, "per": "day"})
    assert gateway.chat(max_tokens=128_000).status == 200
    assert 9_900 < openai_api.requests[0].json["max_tokens"] <= 10_000


def test_a_spent_budget_holds_across_a_restart_and_local_backends_go_on(start, engine, openai_api):
    openai_api.default = A_DOLLAR
    config = {
        "backends": {"big": paid(openai_api, price=DEAR), "small": local(engine)},
        "routes": {"auto": {"backends": ["big", "small"], "strategy": "ordered"}},
        "budget": {"usd": 1, "per": "month"},
    }
    gateway = start(**config)
    first = gateway.chat()
    assert [first.backend, gateway.chat().backend] == ["big", "small"]
    gateway.__exit__()

    gateway = start(**config)
    assert (gateway.chat().backend, gateway.chat(model="big").status) == ("small", 402)
    assert gateway.record(first.id)["cost_usd"] == 1


def test_a_keys_budget_binds_only_that_key(start, openai_api):
    openai_api.default = A_DOLLAR
    keys = [
        {"name": "me", "key": "secret-me", "admin": True},
        {"name": "ci", "key": "secret-ci", "budget": {"usd": 1, "per": "week"}},
    ]
    gateway = start(backends={"big": paid(openai_api, price=DEAR)}, keys=keys)
    assert [gateway.chat(key=f"secret-{name}").status for name in ("me", "ci", "ci", "me")] == [200, 200, 402, 200]


@pytest.mark.parametrize(("budget", "expected"), [({}, [(10, "day")]), ({"budget": "none"}, [])])
def test_a_route_that_mixes_local_and_paid_gets_a_budget_unless_told(start, engine, openai_api, budget, expected):
    gateway = start(backends={"small": local(engine), "big": paid(openai_api)}, **budget)
    assert [(each["usd"], each["per"]) for each in gateway.status()["budgets"]] == expected


def test_a_ledger_from_a_newer_release_is_refused_and_left_alone(start, engine, tmp_path):
    start(backends={"small": local(engine)}).__exit__()
    with sqlite3.connect(tmp_path / "state" / "ledger.sqlite") as database:
        database.execute("UPDATE alembic_version SET version_num = '99'")
    with pytest.raises(Exception, match="format 99, from a newer Stoker"):
        start(backends={"small": local(engine)})


def test_a_request_that_is_left_while_queued_costs_nothing(start, openai_api):
    openai_api.script(Turn(gate=threading.Event()))
    gateway = start(backends={"big": paid(openai_api, max_concurrent=1)})
    with gateway.begin({}):
        until(lambda: openai_api.requests)
        with gateway.begin({}):
            until(lambda: gateway.backend("big")["waiting"])
        until(lambda: gateway.metric("stoker_requests_total", status="cancelled"))
        assert gateway.metric("stoker_cost_usd_total") == 0
