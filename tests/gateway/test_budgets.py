"""A budget holds, whatever is in a prompt, whatever clients abandon, and whatever the clock does."""

import base64
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import msgspec
import pytest
from msgspec import Raw

from gateway.config.reader import read_config
from gateway.dialects.exposure import exposure_of
from gateway.ledger.database import Database
from gateway.ledger.retention import prune
from gateway.ledger.tables import requests
from routing.allowance import Exposure
from tests.support.gateways import HELLO, InThread, claude, paid, read_until, until
from tests.support.upstreams import Tokens, Turn

PDF = {"type": "file", "file": {"file_data": "data:application/pdf;base64," + base64.b64encode(b"%PDF").decode()}}
YEAR_SECONDS = 365 * 86400


def a_day(usd):
    return {"usd": usd, "per": "day"}


@pytest.mark.parametrize(
    ("api", "body", "prompt_tokens"),
    [
        ("chat/completions", {"messages": [{"role": "user", "content": [PDF]}], "max_tokens": 100}, 100_000),
        ("chat/completions", {"messages": [{"role": "user", "content": "7 " * 40_000}], "max_tokens": 100}, 80_000),
        ("responses", {"input": "Go on.", "previous_response_id": "resp_1", "max_output_tokens": 100}, 150_000),
    ],
    ids=["a file", "dense text", "stored history"],
)
def test_calls_at_once_that_cost_more_than_they_look_stay_in_the_budget(start, openai_api, api, body, prompt_tokens):
    openai_api.default = Turn(usage=Tokens(prompt_tokens, 100), delay=0.02)
    openai_api.counted = Tokens(prompt_tokens, 0)
    gateway = start(backends={"big": paid(openai_api, context=200_000)}, budget=a_day(3))

    with ThreadPoolExecutor(30) as pool:
        statuses = list(pool.map(lambda _: gateway.request(f"/v1/{api}", body | {"model": "auto"}).status, range(30)))

    assert set(statuses) == {200, 402}
    assert 2 < statuses.count(200) * (prompt_tokens * 3 + 100 * 15) / 1e6 <= 3


@pytest.mark.parametrize("stream", [False, True])
def test_calls_that_are_left_while_the_model_thinks_use_up_the_budget(start, openai_api, stream):
    openai_api.default = Turn(delay=30)
    gateway = start(backends={"big": paid(openai_api)}, budget=a_day(0.2))

    for sent in range(1, 4):
        with gateway.begin({"messages": HELLO, "max_tokens": 4000, "stream": stream}):
            until(lambda sent=sent: len(openai_api.requests) == sent)
            time.sleep(0.1)
        until(lambda sent=sent: gateway.status()["budgets"][0]["spent_usd"] >= sent * 4000 * 15e-6)
    openai_api.default = Turn()
    last = gateway.chat(max_tokens=4000)

    allowed = openai_api.requests[-1].json["max_tokens"]
    assert (3 * 4000 + allowed) * 15e-6 <= 0.2
    assert last.headers["x-stoker-budget-max-tokens"] == str(allowed)
    left = gateway.request("/stoker/requests").json[-1]
    assert (left["cost_basis"], left["usage"]["completion_tokens"] >= 10) == ("estimated", True)


@pytest.mark.parametrize("model", ["gpt-5.6", "gpt-6-astra"])
def test_a_large_agent_turn_is_neither_refused_nor_cut_nor_costly_to_leave(start, openai_api, model):
    gateway = start(backends={"big": paid(openai_api, model=f"openai/{model}", price={})}, budget=a_day(10))
    turn = {"model": "auto", "input": "Please read the file, and fix it. " * 8000, "tools": [{"type": "web_search"}]}
    turn["max_output_tokens"] = 32_000
    openai_api.script(Turn(), Turn("a b c " + "more " * 1000, token_delay=0.01))

    whole = gateway.request("/v1/responses", turn)
    before_usd = gateway.status()["budgets"][0]["spent_usd"]
    with gateway.begin(turn | {"stream": True}, "/v1/responses") as connection:
        read_until(connection, b'"c "')

    sent = next(request.json for request in openai_api.requests if request.path == "/v1/responses")
    assert (whole.status, sent["max_output_tokens"]) == (200, 32_000)
    assert until(lambda: gateway.status()["budgets"][0]["spent_usd"] - before_usd) < 2 * before_usd


@pytest.mark.parametrize("stream", [False, True])
def test_a_file_whose_worst_case_is_past_the_budget_is_counted_first(start, anthropic_api, stream):
    gateway = start(backends={"big": claude(anthropic_api)}, budget=a_day(0.1))
    document = {"type": "document", "source": {"type": "file", "file_id": "file_1"}}
    body = {"model": "auto", "messages": [{"role": "user", "content": [document]}], "max_tokens": 100, "stream": stream}

    anthropic_api.counted = Tokens(100_000, 0)
    large = gateway.request("/v1/messages", body)
    anthropic_api.counted = Tokens(2000, 0)
    small = gateway.request("/v1/messages", body)

    assert (large.status, small.status) == (402, 200)
    assert [request.path for request in anthropic_api.requests].count("/v1/messages") == 1


@pytest.mark.parametrize(("usd", "limit"), [(5, 10), (500, None)])
def test_a_tight_budget_holds_hosted_tools_to_the_uses_set_aside(start, openai_api, anthropic_api, usd, limit):
    gateway = start(backends={"gpt": paid(openai_api), "big": claude(anthropic_api)}, budget=a_day(usd))
    search = {"type": "web_search_20250305", "name": "web_search"}

    gateway.request("/v1/responses", {"model": "gpt", "input": "News?", "tools": [{"type": "web_search"}]})
    gateway.request("/v1/messages", {"model": "big", "messages": HELLO, "max_tokens": 100, "tools": [search]})

    assert openai_api.requests[0].json.get("max_tool_calls") == limit
    assert anthropic_api.requests[0].json["tools"][0].get("max_uses") == limit


def test_a_conversations_counted_past_is_not_set_aside_again_by_the_byte(start, openai_api):
    first = [{"role": "user", "content": "7 " * 100_000}]
    openai_api.default = Turn(usage=Tokens(50_000, 2))
    gateway = start(backends={"big": paid(openai_api)}, budget=a_day(0.8))

    later = [*first, {"role": "assistant", "content": "Hello."}, *HELLO]

    assert [gateway.chat(messages, max_tokens=10).status for messages in (first, later)] == [200, 200]


@pytest.mark.parametrize(
    ("body", "exposure"),
    [
        ({"messages": [{"content": '{"type": "file", "ttl": "1h"}'}], "conversation": None}, Exposure()),
        ({"messages": [{"content": [{"type": "image"}, {"type": "document"}]}]}, Exposure(images=1, has_files=True)),
        ({"tools": [{"type": "web_search_20250305", "max_uses": 3}]}, Exposure(tool_uses=3, rereads_prompt=True)),
        ({"tools": [{"type": "web_search"}], "max_tool_calls": 40}, Exposure(tool_uses=40)),
        ({"web_search_options": {}, "service_tier": "priority"}, Exposure(tool_uses=10, service_tier="priority")),
        ({"cache_control": {"ttl": "1h"}, "speed": "fast"}, Exposure(cache_hours=1, modes=("fast",))),
        ({"prediction": {"content": "abc"}}, Exposure(extra_output_tokens=17)),
        ({"context_management": {"edits": [{"type": "compact_20260112"}]}}, Exposure(extra_output_tokens=16_384)),
        ({"prompt_cache_options": {"ttl": "12h"}}, Exposure(cache_hours=12)),
    ],
)
def test_what_can_cost_more_than_text_is_found(body, exposure):
    assert exposure_of({name: Raw(msgspec.json.encode(value)) for name, value in body.items()}) == exposure


def test_a_start_with_the_clock_a_year_ahead_deletes_nothing_and_blocks_no_later_day(tmp_path, openai_api, monkeypatch):
    config, clock = a_dollar_a_call(openai_api, a_day(1.0)), time.time

    for records, seconds in enumerate([0, YEAR_SECONDS, 3 * 86400, YEAR_SECONDS - 9 * 86400], start=1):
        monkeypatch.setattr(time, "time", lambda seconds=seconds: clock() + seconds)
        with InThread(tmp_path, config) as gateway:
            assert gateway.chat(max_tokens=1000).status == 200
        settings = read_config(gateway.path, {})
        with closing(Database(settings)) as database, database.transaction(exclusive=True) as connection:
            prune(connection, settings.retention)
            assert len(connection.execute(requests.select()).all()) == records


@pytest.fixture
def set_clock(monkeypatch):
    """To so many days from now."""
    clock = time.time
    return lambda days: monkeypatch.setattr(time, "time", lambda: clock() + days * 86400)


def a_dollar_a_call(upstream, budget):
    upstream.default = Turn(usage=Tokens(10, 1000))
    return {"backends": {"big": paid(upstream, price={"input": 0, "output": 1000})}, "budget": budget}


def test_a_clock_that_is_set_back_and_then_right_again_gets_no_more_than_the_budget(start, openai_api, set_clock):
    gateway, statuses = start(**a_dollar_a_call(openai_api, a_day(2))), []
    for days in (0, -3, -5, 0, 1):
        set_clock(days)
        statuses.append(gateway.chat(max_tokens=1000).status)
    assert statuses == [200, 200, 402, 402, 200]


@pytest.mark.parametrize(("per", "days"), [("day", [0, -9000]), ("month", [-200, 0, -40])])
def test_a_start_with_the_clock_in_an_earlier_period_gets_no_fresh_budget(
    tmp_path, openai_api, set_clock, caplog, per, days
):
    config, replies = a_dollar_a_call(openai_api, {"usd": 1, "per": per}), []
    for day in days:
        set_clock(day)
        with InThread(tmp_path, config) as gateway:
            replies.append(gateway.chat(max_tokens=1000))
    assert [reply.status for reply in replies] == [200] * (len(days) - 1) + [402]
    assert caplog.text.count("Set the clock right") == 1
