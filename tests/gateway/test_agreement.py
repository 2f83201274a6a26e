"""`strategy: agree`, from the client's side."""

import threading

import pytest

from gateway.errors import UserError
from routing import agreement_audits
from tests.support.gateways import HELLO, WEATHER, local, paid, until
from tests.support.upstreams import OpenAIUpstream, Tokens, Turn

PRICES = {"tiny": 0.01, "small": 0.03, "mini": 0.1, "big": 10}
USAGE = Tokens(100, 10)


def says(text, **more):
    return Turn(text, usage=USAGE, **more)


@pytest.fixture
def turns():
    return {"tiny": says("7"), "small": says("The answer is 42."), "mini": says("42"), "big": says("41")}


@pytest.fixture
def models(stack, turns):
    return stack.enter_context(OpenAIUpstream(lambda request: turns[request.json["model"]]))


@pytest.fixture
def voting(start, models):
    def voting(locals=(), route=None, **config):
        backends = {
            name: local(models, model=name)
            if name in locals
            else paid(models, model=f"openai/{name}", price={"input": usd, "output": usd})
            for name, usd in PRICES.items()
        }
        routes = {"auto": {"backends": list(backends), "strategy": "agree", **(route or {})}}
        return start(backends=backends, routes=routes, **config)

    return voting


@pytest.fixture
def no_audits(monkeypatch):
    monkeypatch.setattr(agreement_audits, "FIRST_AUDITS", 0)
    monkeypatch.setattr(agreement_audits, "LEAST_CHANCE", 1e-12)


def ask(gateway, **fields):
    reply = gateway.chat(**fields)
    assert reply.status == 200, reply.body
    return gateway.record(reply.id)


def asked(record):
    return sorted(attempt["backend"] for attempt in record["attempts"])


def test_voters_answer_if_they_agree_and_else_the_reference(voting, turns, no_audits):
    gateway = voting()
    record = ask(gateway)
    assert (record["backend"], asked(record)) == ("mini", ["mini", "small"])
    assert (record["verdict"], record["verdict_source"]) == ("accepted", "agreement")
    assert record["cost_usd"] == pytest.approx(110 * 0.13e-6)
    assert record["dearest_usd"] == pytest.approx(110 * 10e-6)
    gateway.request("/v1/feedback", {"id": record["id"], "accepted": False})
    assert gateway.record(record["id"])["verdict_source"] == "feedback"

    turns["small"] = says("43")
    record = ask(gateway)
    assert (record["backend"], asked(record)) == ("big", ["big", "mini", "small"])
    assert (record["agreement"]["outcome"], record["verdict_source"]) == ("disagreed", "reference")

    for turn, why in (says("42", finish="length"), "cut_off"), (says(""), "rejected"):
        turns["small"] = turn
        record = ask(gateway, max_tokens=10)
        assert (record["backend"], record["agreement"]["votes"][0]["abstained"]) == ("big", why)

    turns["small"], turns["tiny"] = Turn(status=500), says("42")
    record = ask(gateway)
    assert (record["agreement"]["outcome"], asked(record)) == ("agreed", ["mini", "small", "tiny"])

    assert asked(ask(gateway, n=2)) == ["big"]
    assert gateway.request("/v1/embeddings", {"model": "auto", "input": "a"}).backend == "big"


def test_every_dialect_streams_one_valid_answer(voting, turns, no_audits):
    gateway = voting()

    def heard():
        chunks = gateway.openai().chat.completions.create(model="auto", messages=HELLO, stream=True)
        yield "".join(chunk.choices[0].delta.content or "" for chunk in chunks if chunk.choices)
        with gateway.anthropic().messages.stream(model="auto", messages=HELLO, max_tokens=99) as stream:
            yield stream.get_final_text()
        with gateway.openai().responses.stream(model="auto", input="Hello?") as stream:
            yield stream.get_final_response().output_text
        yield gateway.anthropic().messages.create(model="auto", messages=HELLO, max_tokens=99).content[0].text
        yield gateway.openai().responses.create(model="auto", input="Hello?").output_text

    assert list(heard()) == ["42"] * 5
    turns["small"] = says("43")
    assert list(heard()) == ["41"] * 5

    turns.update({name: says(None, tool_calls=[("weather", {"city": "Oslo"})]) for name in ("tiny", "mini")})
    tool = {"name": "weather", "input_schema": WEATHER["function"]["parameters"]}
    with gateway.anthropic().messages.stream(model="auto", messages=HELLO, max_tokens=99, tools=[tool]) as stream:
        assert stream.get_final_message().content[0].input == {"city": "Oslo"}
        assert stream.response.headers["x-stoker-agreement"] == "agreed"


def test_an_audit_serves_the_reference_unless_that_fails(voting, turns):
    gateway = voting()
    record = ask(gateway, stream=True)
    assert (record["backend"], record["agreement"]["matched"], record["verdict_source"]) == ("big", False, "reference")

    turns["big"] = says("4 1 and more", fault="close_after_two")
    record = ask(gateway, stream=True)
    assert (record["backend"], record["agreement"]["outcome"]) == ("mini", "agreed")
    assert (record["agreement"].get("matched"), record["agreement"]["audit_chance"]) == (None, 0)


@pytest.mark.parametrize(
    ("config", "headers"), [({}, {"x-stoker-local-only": "true"}), ({"budget": {"usd": 1e-9, "per": "day"}}, {})]
)
def test_without_the_reference_a_disagreement_gets_no_verdict(voting, turns, models, config, headers):
    gateway = voting(locals=("small", "mini"), route={"voters": ["small", "mini"]}, **config)
    assert ask(gateway, headers=headers)["verdict_source"] == "agreement"
    turns["small"] = says("43")
    record = ask(gateway, headers=headers)
    assert (record["backend"], record["agreement"]["outcome"], record["verdict"]) == ("mini", "unconfirmed", None)
    assert {request.json["model"] for request in models.requests if request.body} == {"small", "mini"}


def test_a_vote_that_nobody_answers_tells_why_each_could_not(voting, turns):
    turns["mini"] = Turn(status=500, error="the disk is full")
    gateway = voting(locals=("mini",), route={"voters": ["small", "mini"]}, budget={"usd": 1e-9, "per": "day"})
    reply = gateway.chat()
    message = reply.json["error"]["message"]
    assert (reply.status, message.count("No backend of 'auto'"), "only for" in message) == (402, 1, False)
    assert all(each in message for each in ("the disk is full", "small: the overall budget", "big: the overall budget"))
    assert gateway.record(reply.id)["agreement"]["reason"].endswith("the reference gave no answer: budget spent")


def test_voters_run_at_once_and_a_client_that_leaves_cancels_and_books_each(voting, turns, models, stack):
    gate = threading.Event()
    turns.update(small=says("42", gate=gate), mini=says("42", gate=gate))
    gateway = voting()
    stack.callback(gate.set)
    with gateway.begin({"stream": True}):
        until(lambda: len(models.requests) == 2)
    (listed,) = until(lambda: gateway.request("/stoker/requests").json)
    record = gateway.record(listed["id"])
    assert (record["status"], record["verdict"], asked(record)) == ("cancelled", None, ["mini", "small"])
    assert all(each["outcome"] == "cancelled" and each["cost_usd"] > 0 for each in record["attempts"])


def test_that_voting_does_not_pay_survives_a_restart_and_stays_with_its_kind(voting, turns, monkeypatch):
    monkeypatch.setattr("routing.agreement.PROBE_SPEND", 1e-12)
    turns["small"] = says("43")
    first = voting()
    outcomes = [first.chat().headers["x-stoker-agreement"] for _ in range(35)]
    assert (outcomes[0], outcomes[-1]) == ("disagreed", "direct")
    first.__exit__()
    gateway = voting()
    assert asked(ask(gateway)) == ["big"]
    assert "mini" in asked(ask(gateway, messages=[{"role": "user", "content": "How many legs has a cat?"}]))
    assert "mini" in asked(ask(gateway, headers={"x-stoker-task": "sums"}))


@pytest.mark.parametrize(
    ("route", "told"),
    [
        ({"reference": "bigg"}, "Did you mean `big`"),
        ({"voters": ["mini", "mini"]}, "two different models"),
        ({"voters": ["mini", "big"], "reference": "big"}, "answers when they disagree"),
        ({"voters": list(PRICES)}, "no backend is left"),
        ({"min_match": 95}, "write 0.95"),
        ({"strategy": "cost", "min_match": 0.9}, "applies only to `strategy: agree`"),
        ({"min_acceptance": 0.9}, "use `min_match`"),
    ],
)
def test_a_mistake_in_the_route_is_named(voting, route, told):
    with pytest.raises(UserError, match=told):
        voting(route=route)
