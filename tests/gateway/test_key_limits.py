"""A key's `limits` and `expires`, on one Stoker."""

import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, date, datetime, timedelta

import anthropic
import openai
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError

from gateway.commands.remote import answer_of
from gateway.config.model import KeyConfig, LimitsConfig
from gateway.errors import UserError
from gateway.limits.window import Ask, Window
from tests.support.batches import Batch, line
from tests.support.gateways import HELLO, local, until
from tests.support.properties import seeded
from tests.support.upstreams import Tokens, Turn


@pytest.fixture
def with_key(start, engine):
    def with_key(**settings):
        keys = [{"name": "ci", "key": "sk-ci", "admin": True, **settings}, {"name": "other", "key": "sk-other"}]
        return start(backends={"small": local(engine)}, keys=keys)

    return with_key


def test_a_race_admits_exactly_the_requests_of_a_minute_and_spares_other_keys(with_key, engine):
    gateway = with_key(limits={"requests_per_minute": 5})
    with ThreadPoolExecutor(12) as pool:
        statuses = list(pool.map(lambda _: gateway.chat().status, range(12)))
    assert (sorted(statuses), len(engine.requests)) == ([200] * 5 + [429] * 7, 5)
    assert gateway.chat(key="sk-other").status == 200


def test_each_sdk_gets_its_own_rate_limit_error_and_the_ledger_a_record(with_key):
    gateway = with_key(limits={"requests_per_minute": 1})
    gateway.chat()
    with pytest.raises(openai.RateLimitError, match="requests_per_minute") as chat:
        gateway.openai().chat.completions.create(model="auto", messages=HELLO, stream=True)
    with pytest.raises(openai.RateLimitError) as responses:
        gateway.openai().responses.create(model="auto", input="Hello?")
    with pytest.raises(anthropic.RateLimitError) as messages:
        gateway.anthropic().messages.create(model="auto", messages=HELLO, max_tokens=9)
    assert (chat.value.code, messages.value.body["error"]["type"]) == ("rate_limit_exceeded", "rate_limit_error")
    assert all(0 < int(each.value.response.headers["retry-after"]) <= 60 for each in (chat, responses, messages))
    record = gateway.record(chat.value.response.headers["x-stoker-request-id"])
    assert (record["key"], record["route"], record["error"]) == ("ci", "auto", "rate_limited")


def test_tokens_count_as_reported_and_a_prompt_over_the_whole_limit_is_not_to_be_retried(with_key, engine):
    engine.default = Turn(usage=Tokens(100, 400))
    gateway = with_key(limits={"tokens_per_minute": 1000})
    too_long = gateway.chat([{"role": "user", "content": "word " * 2000}])
    assert (too_long.status, too_long.headers["x-should-retry"]) == (429, "false")
    assert [gateway.chat(stream=True).status for _ in range(3)] == [200, 200, 429]


def test_a_place_comes_free_however_its_request_ends(with_key, engine):
    gateway, gate = with_key(limits={"concurrent": 1}), threading.Event()
    engine.default = Turn(gate=gate)
    with gateway.begin({}):
        until(lambda: engine.requests)
        assert gateway.chat().status == 429
    until(lambda: engine.requests[0].disconnected)
    gate.set()
    engine.default = Turn(status=400)
    until(lambda: gateway.chat().status == 400)
    engine.default = Turn()
    assert [gateway.chat(stream=stream).status for stream in (True, False, True)] == [200] * 3


def test_an_expired_key_is_told_so_and_one_on_its_last_day_works(start, engine):
    today = (datetime.now(UTC) + timedelta(minutes=5)).date()
    keys = [{"name": "old", "key": "old", "expires": date(2020, 1, 1)}, {"name": "new", "key": "new", "expires": today}]
    gateway = start(backends={"small": local(engine)}, keys=keys)
    with pytest.raises(openai.AuthenticationError, match=r"has expired \(2020-01-01\)"):
        gateway.openai("old").models.list()
    assert (gateway.chat(key="old").status, gateway.chat(key="new").status) == (401, 200)


@pytest.mark.parametrize(
    ("expires", "hours"),
    [("1970-01-02", 48), ("1970-01-02T00:00:00Z", 24), ("1970-01-02 06:00", 30), ("1970-01-02t06:00+02:00", 28)],
)
def test_an_expiry_is_in_utc_unless_it_names_a_zone(expires, hours):
    assert KeyConfig(name="a", key="b", expires=expires).expires_at == pytest.approx(hours * 3600)


@pytest.mark.parametrize("expires", [30, "30d", "06/30/2027", "2027-02-30", True])
def test_an_expiry_that_is_no_date_is_refused(expires):
    with pytest.raises(ValidationError, match="such as 2027-06-30"):
        KeyConfig(name="a", key="b", expires=expires)


@seeded
@given(st.lists(st.tuples(st.floats(0, 25), st.integers(0, 1), st.integers(1, 100)), max_size=60))
def test_no_minute_is_over_a_limit_and_waiting_as_told_is_enough(arrivals):
    limits, windows = LimitsConfig(requests_per_minute=4, tokens_per_minute=200), [Window(), Window()]
    now, admitted = 1000.0, []
    for pause, replica, tokens in arrivals:
        now, ask = now + pause, Ask("", "ci", limits, tokens)
        if refusal := ask.refusal(windows, now):
            assert ask.refusal(windows, now + refusal.retry_after_seconds + 1e-6) is None
            continue
        windows[replica].start(tokens, now)
        windows[replica].end(tokens, tokens, now)
        admitted.append((now, tokens))
        last_minute = [tokens for at, tokens in admitted if at > now - 60]
        assert len(last_minute) <= 4 and sum(last_minute) <= 200


def test_a_batch_keeps_within_its_keys_concurrent_limit(with_key, engine):
    engine.default = Turn(delay=0.02)
    gateway = with_key(limits={"concurrent": 2})
    assert Batch(gateway, map(line, range(8))).run()[0] == 0
    assert [record["status"] for record in gateway.request("/stoker/requests").json] == ["ok"] * 8


def test_a_command_says_that_its_key_has_expired(with_key):
    gateway = with_key(expires="2020-01-01")
    with pytest.raises(UserError, match="The key ci has expired"):
        answer_of(gateway.url, 401, gateway.request("/stoker/status").body)


def test_a_run_may_be_named_after_a_branch(with_key):
    gateway = with_key()
    gateway.chat(headers={"x-stoker-run": "fix/login"})
    assert [gateway.request(f"/stoker/runs/fix{slash}login").json["requests"] for slash in ("/", "%2F")] == [1, 1]
