"""`cache.keep_warm`, at a scripted Anthropic that enforces the rules on breakpoints and bills by them."""

import json
from math import inf

import msgspec
import pytest

from gateway.config.model import KeyConfig
from gateway.dialects.hints import Hints, add_hints
from tests.gateway.test_cache import DIALECTS, POLICY, conversation, send
from tests.support.gateways import claude, until
from tests.support.upstreams import CachingAnthropic

SHORT, LONG = {"type": "ephemeral"}, {"type": "ephemeral", "ttl": "1h"}
LONG_POLICY = POLICY * 8


@pytest.fixture
def clock():
    return [0.0]


@pytest.fixture
def upstream(stack, clock):
    return stack.enter_context(CachingAnthropic(clock=lambda: clock[0]))


def text(words, mark=None):
    return {"type": "text", "text": words} | ({"cache_control": mark} if mark else {})


def agent_turn(turns, system_mark=SHORT, **fields):
    """With the most breakpoints that are allowed, as a coding agent sets them."""
    *earlier, last = conversation(turns)[1:]
    return {
        "model": "auto",
        "max_tokens": 2000,
        "tools": [{"name": "look", "input_schema": {"type": "object"}, "cache_control": system_mark}],
        "system": [text("You are an agent.", system_mark), text(LONG_POLICY, system_mark)],
        "messages": [*earlier, {"role": "user", "content": [text(last["content"], SHORT | {"ttl": "5m"})]}],
        "extra_headers": {"x-claude-code-session-id": "one"},
        **fields,
    }


@pytest.mark.parametrize("dialect", ["chat/completions", "messages"])
def test_refreshes_and_one_hour_writes_are_in_the_books_as_they_were_billed(start, upstream, dialect):
    backends = {"sonnet": claude(upstream, cache_lifetime="1s")}
    gateway = start(backends=backends, cache={"keep_warm": True}, budget={"usd": 5, "per": "day"})
    for turns in (1, 2):
        send(gateway, dialect, conversation(turns, LONG_POLICY))
    until(lambda: gateway.metric("stoker_attempts_total") == 3)
    send(gateway, dialect, conversation(3, LONG_POLICY))

    assert (upstream.usages[2].cached, upstream.requests[2].json["max_tokens"] <= 1) == (
        upstream.usages[1].prompt,
        True,
    )
    assert upstream.billed[3]["cache_creation"]["ephemeral_1h_input_tokens"] > 0
    total = gateway.request("/stoker/report").json["total"]
    assert (total["requests"], total["cost_usd"]) == (3, pytest.approx(upstream.bill_usd(), rel=1e-9))
    assert gateway.status()["budgets"][0]["spent_usd"] == pytest.approx(total["cost_usd"])


@DIALECTS
def test_stokers_breakpoints_get_an_hour_when_a_turn_adds_little(start, upstream, clock, dialect):
    gateway = start(backends={"sonnet": claude(upstream)}, cache={"keep_warm": True})
    records = [send(gateway, dialect, conversation(turns, LONG_POLICY)) for turns in (1, 2, 3)]
    clock[0] += 1800
    send(gateway, dialect, conversation(4, LONG_POLICY))
    assert [record["cache"]["repairs"] for record in records] == [[], ["breakpoints"], ["breakpoints", "one_hour"]]
    assert upstream.usages[3].cached == upstream.usages[2].prompt


@pytest.mark.parametrize(
    ("turn", "cache"),
    [
        ({}, {}),
        ({}, {"repair": False}),
        ({"system_mark": LONG}, {}),
        ({"thinking": {"type": "enabled", "budget_tokens": 1024}}, {}),
    ],
    ids=["plain", "no repair", "mixed lifetimes", "thinking budget"],
)
def test_a_clients_own_breakpoints_all_get_the_hour(start, upstream, clock, turn, cache):
    gateway = start(backends={"sonnet": claude(upstream)}, cache={"keep_warm": True, **cache})
    with gateway.anthropic() as client:
        for turns, pause_seconds in ((1, 0), (2, 10), (3, 1800)):
            clock[0] += pause_seconds
            client.messages.create(**agent_turn(turns, **turn))
    second = upstream.requests[1].body
    assert (second.count(b'"cache_control"'), second.count(b'"1h"')) == (4, 4)
    assert upstream.usages[2].cached == upstream.usages[1].prompt
    assert gateway.request("/stoker/report").json["total"]["cost_usd"] == pytest.approx(upstream.bill_usd())


def test_only_real_breakpoints_are_lengthened():
    def body(mark):
        data = {"cache_control": SHORT, "content": [{"cache_control": SHORT}]}
        call = {"type": "tool_use", "input": data, "cache_control": None}
        result = {"type": "tool_result", "content": [text('"cache_control": {}', mark)]}
        return {
            "tools": [{"input_schema": {"properties": data}, "cache_control": SHORT | {"ttl": "12h"}}],
            "messages": [{"content": [call]}, {"content": [result]}, {"content": "Hi", "cache_control": mark}],
            "cache_control": mark,
        }

    sent = body(SHORT)
    add_hints(sent, Hints(for_an_hour=True))
    assert json.loads(msgspec.json.encode(sent)) == body(LONG)


def test_refreshes_stop_for_a_key_that_has_expired(start, upstream, monkeypatch):
    keys = [{"name": name, "key": name, "expires": "2999-01-01", "admin": True} for name in ("old", "new")]
    gateway = start(backends={"sonnet": claude(upstream, cache_lifetime="1s")}, cache={"keep_warm": True}, keys=keys)
    for name in ("old", "new"):
        assert gateway.chat(conversation(2, topic=name), {"x-stoker-session": name}, key=name).status == 200
        monkeypatch.setattr(KeyConfig, "expires_at", property(lambda key: 0 if key.name == "old" else inf))
    until(lambda: len(upstream.requests) > 2)
    assert b"about new" in upstream.requests[2].body
