"""With `defer_tools`, the client gets one ordinary answer: in each dialect, native or translated, streamed or not."""

import anthropic
import openai
import pytest

from tests.support.deferring import (
    MAIL,
    PARIS,
    SEARCH,
    ChatAgent,
    MessagesAgent,
    ResponsesAgent,
    mails,
    searches,
    shown,
)
from tests.support.gateways import InThread, claude, local, paid
from tests.support.upstreams import AnthropicUpstream, OpenAIUpstream, Tokens, Turn

WAYS = {
    "chat": (ChatAgent, "engine"),
    "messages": (MessagesAgent, "claude"),
    "messages_as_chat": (MessagesAgent, "engine"),
    "responses": (ResponsesAgent, "gpt"),
    "responses_as_chat": (ResponsesAgent, "engine"),
}


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    with OpenAIUpstream() as engine, OpenAIUpstream() as gpt, AnthropicUpstream() as anthropic_api:
        backends = {"engine": local(engine), "gpt": paid(gpt), "claude": claude(anthropic_api)}
        routes = {f"on-{name}": {"backends": [name], "defer_tools": True} for name in backends}
        with InThread(tmp_path_factory.mktemp("deferred"), {"backends": backends, "routes": routes}) as gateway:
            yield gateway, {"engine": engine, "gpt": gpt, "claude": anthropic_api}


@pytest.fixture(params=WAYS)
def way(request):
    return WAYS[request.param]


@pytest.fixture
def model(served, way):
    upstream = served[1][way[1]]
    upstream.requests.clear()
    return upstream


@pytest.fixture
def plain_agent(served, way):
    agent = way[0](served[0], stream=False)
    agent.model = f"on-{way[1]}"
    return agent


@pytest.fixture(params=[False, True], ids=["whole", "streamed"])
def agent(request, plain_agent):
    plain_agent.stream = request.param
    return plain_agent


def test_a_search_loads_the_tool_and_the_client_gets_only_the_call(agent, model):
    model.script(searches(usage=Tokens(300, 7)), mails(usage=Tokens(500, 11)))
    answer = agent.ask()
    first, second = map(shown, model.requests)
    assert (answer.calls, answer.is_calling, answer.tokens) == ([("send_mail", MAIL)], True, (500, 18))
    assert first == ["get_weather", SEARCH]
    assert second == [*first, "send_mail"]
    assert b"These tools can now be called: send_mail" in model.requests[1].body
    assert SEARCH not in str(agent.events)


def test_what_was_streamed_before_a_search_is_part_of_one_message(agent, model):
    model.script(searches(text="One moment. ", reasoning="I need mail."), mails("Sending it.", reasoning="Found it."))
    answer = agent.ask()
    assert answer.text == "One moment. " * agent.stream + "Sending it."
    assert (b"One moment." in model.requests[1].body) == agent.stream
    assert b"I need mail." in model.requests[1].body
    assert answer.calls == [("send_mail", MAIL)]
    assert agent.gateway.record(answer.request_id)["answer_id"] == answer.id
    assert SEARCH not in str(agent.events)
    assert agent.ask(None).text == "Hello."


def test_a_search_beside_real_calls_ends_the_turn_and_serves_the_next(agent, model):
    calls = [(SEARCH, {"query": "email"}), ("get_weather", PARIS), (SEARCH, {}), ("get_weather", {"city": "Rome"})]
    model.script(Turn(None, calls))
    assert agent.ask().calls == calls[1::2]
    assert SEARCH not in str(agent.events)
    agent.ask(None)
    assert shown(model.requests[1]) == ["get_weather", SEARCH, "send_mail"]


def test_a_model_that_never_stops_searching_is_stopped(agent, model):
    model.script(*[searches("journal")] * 4)
    answer = agent.ask()
    assert [SEARCH in shown(request) for request in model.requests] == [True, True, True, False]
    assert (answer.calls, answer.is_calling) == ([], False)
    assert SEARCH not in str(agent.events)


def test_a_required_call_is_a_real_one(plain_agent, model):
    model.script(searches(), mails())
    answer = plain_agent.ask(tool_choice=plain_agent.required)
    assert answer.calls == [("send_mail", MAIL)]
    assert model.requests[1].json["tool_choice"] == model.requests[0].json["tool_choice"]


def test_a_forced_tool_is_shown(plain_agent, model):
    model.script(mails())
    plain_agent.ask(tool_choice=plain_agent.forcing("send_mail"))
    assert "send_mail" in shown(model.requests[0])


def test_a_valid_call_to_a_tool_that_was_not_shown_is_honoured(plain_agent, model):
    model.script(mails())
    answer = plain_agent.ask()
    assert answer.calls == [("send_mail", MAIL)]
    assert [each["outcome"] for each in plain_agent.gateway.record(answer.request_id)["attempts"]] == ["ok"]


@pytest.mark.parametrize("agent", [True], ids=["streamed"], indirect=True)
def test_a_failure_after_a_search_is_an_error(agent, model):
    model.script(searches(text="One moment."), Turn(status=400))
    with pytest.raises((openai.APIError, anthropic.APIError), match="Scripted failure"):
        agent.ask()


def test_the_rounds_share_the_limit_on_output(plain_agent, model):
    field = "max_output_tokens" if isinstance(plain_agent, ResponsesAgent) else "max_tokens"
    model.script(searches(usage=Tokens(300, 700)), searches("journal", usage=Tokens(300, 300)), mails())
    plain_agent.ask(**{field: 4000})
    limits = [each.json.get("max_tokens") or each.json["max_output_tokens"] for each in model.requests]
    assert limits == [4000, 3300, 3000]


@pytest.mark.parametrize("agent", [True], ids=["streamed"], indirect=True)
def test_a_wrong_guess_at_a_tool_is_not_streamed(agent, model):
    model.script(Turn(None, [("send_mail", {"recipient": "Ann"})], token_delay=0.002), mails())
    assert agent.ask().calls == [("send_mail", MAIL)]
    assert "recipient" not in str(agent.events)
