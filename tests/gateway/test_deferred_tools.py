"""`defer_tools`: which tools a model is shown, and how rounds go with routing, caches, votes and the record."""

import json
import threading
from itertools import pairwise

import pytest

from tests.support.deferring import (
    FUNCTIONS,
    MAIL,
    QUESTION,
    SEARCH,
    ChatAgent,
    MessagesAgent,
    ResponsesAgent,
    function,
    mails,
    searches,
    shown,
)
from tests.support.gateways import claude, in_order, local, paid, read_until, request_id_in, until
from tests.support.upstreams import CachingAnthropic, Tokens, Turn

PIN_BIG = {"x-stoker-backend": "big"}
ASKED = [{"role": "user", "content": QUESTION}]
TOOLS = [{"type": "function", "function": each} for each in FUNCTIONS]


@pytest.fixture
def serve(start, engine, openai_api):
    def serve(*names, context=None, **route):
        small = local(engine, context=context) if context else local(engine)
        backends = {"small": small, "big": paid(openai_api)}
        return start(backends=backends, routes=in_order(*(names or backends), defer_tools=True, **route))

    return serve


def attempts(record):
    return [(each["backend"], each["outcome"], each["deferral"]["round"]) for each in record["attempts"]]


def test_some_requests_are_left_alone(serve, engine, openai_api):
    gateway = serve()
    own_search = {"type": "function", "function": function("ToolSearch", "Loads tools.")}
    for fields in (
        {"tools": TOOLS[-19:]},
        {"tools": [*TOOLS, own_search]},
        {"tools": [*TOOLS[1:], TOOLS[0] | {"defer_loading": True}]},
        {"tools": [*TOOLS, TOOLS[0]]},
        {"tools": [*TOOLS, {"type": "function", "function": {"name": 7}}]},
        {"tools": TOOLS, "n": 2},
    ):
        reply = gateway.chat(ASKED, **fields)
        assert json.dumps(fields["tools"]).encode() in engine.requests[-1].body
        assert gateway.record(reply.id)["deferral"] is None
    tools = ResponsesAgent(gateway, stream=False).tools
    for fields in (
        {"tools": [*tools, {"type": "tool_search"}]},
        {"tools": tools, "previous_response_id": "resp_1"},
        {"tools": tools, "input": [{"type": "additional_tools", "role": "developer", "tools": []}, *ASKED]},
    ):
        gateway.request("/v1/responses", {"model": "auto", "input": QUESTION} | fields, PIN_BIG)
        assert json.dumps(fields["tools"]).encode() in openai_api.requests[-1].body


def test_hosted_used_and_allowed_tools_are_shown(serve, openai_api):
    agent = ResponsesAgent(serve("big"), stream=False)
    agent.tools += [{"type": "web_search"}, {"type": "custom", "name": "patch"}]
    agent.history = [
        *ASKED,
        {"type": "function_call", "call_id": "call_1", "name": "ledger_7", "arguments": "{}"},
        {"type": "function_call_output", "call_id": "call_1", "output": "Done."},
    ]
    agent.ask(None, tool_choice={"type": "allowed_tools", "mode": "auto", "tools": [agent.forcing("ledger_3")]})
    assert shown(openai_api.requests[0]) == [None, "patch", "get_weather", SEARCH, "ledger_7", "ledger_3"]


def test_a_namespace_is_deferred_tool_by_tool(serve, engine, openai_api):
    agent = ResponsesAgent(serve(), stream=True)
    agent.tools = [{"type": "namespace", "name": "office", "description": "Tools.", "tools": agent.tools}]
    engine.script(Turn(None, [("office__send_mail", MAIL)]), Turn(status=500))
    assert agent.ask().calls == [("send_mail", MAIL)]
    assert agent.history[1]["namespace"] == "office"
    agent.ask(None)
    namespace, _ = openai_api.requests[0].json["tools"]
    assert [each["name"] for each in namespace["tools"]] == ["get_weather", "send_mail"]


def test_the_search_tool_takes_a_name_that_the_client_does_not_use(serve, engine):
    own = [function(SEARCH, "Finds hammers."), function("search", "Finds anything.")]
    agent = ChatAgent(serve(), stream=True, functions=[*FUNCTIONS, *own])
    calls = [(SEARCH, {"id": "1"}), ("search", {"id": "2"})]
    engine.script(Turn("Wait.", [(f"{SEARCH}_2", '{"query": "hammers')], token_delay=0.002), Turn("Here.", calls))
    answer = agent.ask()
    assert (answer.text, answer.calls) == ("Wait.\n\nHere.", calls)
    assert shown(engine.requests[1])[:3] == ["get_weather", f"{SEARCH}_2", SEARCH]


def test_each_prompt_extends_the_last_and_a_restart_keeps_the_tools_in_use(serve, engine):
    agent = ChatAgent(serve(), stream=False)
    engine.script(searches("email journal"), mails())
    agent.ask()
    for number in range(10):
        agent.ask(f"Thanks, now entry {number} of the other journal.")
    turns = [request.json for request in engine.requests[1:]]
    turns[0]["messages"] = ASKED  # without the search
    for before, after in pairwise(turns):
        assert after["tools"] == before["tools"]
        assert after["messages"][: len(before["messages"])] == before["messages"]
    agent.gateway.__exit__()
    agent.gateway = serve()
    agent.ask("And again.")
    assert shown(engine.requests[-1]) == ["get_weather", SEARCH, "send_mail"]


def test_a_search_raises_no_alarm_and_the_next_turn_hits_the_cache(start, stack):
    provider = stack.enter_context(CachingAnthropic())
    gateway = start(backends={"claude": claude(provider)}, routes=in_order("claude", defer_tools=True))
    agent, system = MessagesAgent(gateway, stream=False), "Be brief. " * 600
    provider.script(Turn("Sunny."), Turn("Yes."), searches(), mails())
    questions = QUESTION, "Really?", "Tell Ann. " * 200, None
    *_, searching, after = [gateway.record(agent.ask(each, system=system).request_id) for each in questions]
    assert [each["cache"]["miss_cause"] for each in (*searching["attempts"], after)] == [None] * 3
    assert after["usage"]["cached_tokens"] == searching["usage"]["cache_write_tokens"] > 2000
    assert (after["conversation"], after["demand"]["turn"]) == (searching["conversation"], 4)


def test_the_clients_breakpoint_stays_at_the_end_of_the_tools(start, anthropic_api):
    gateway = start(backends={"claude": claude(anthropic_api)}, routes=in_order("claude", defer_tools=True))
    agent = MessagesAgent(gateway, stream=False)
    agent.tools[-1]["cache_control"] = {"type": "ephemeral"}
    agent.ask()
    assert ["cache_control" in each for each in anthropic_api.requests[0].json["tools"]] == [False, True]


def test_a_model_with_no_room_for_all_the_tools_is_chosen_explained_and_counted_for(serve):
    gateway = serve(context=2048)
    explained = gateway.request("/stoker/explain", {"model": "auto", "messages": ASKED, "tools": TOOLS}).json
    tools = MessagesAgent(gateway, stream=False).tools
    counted = gateway.request("/v1/messages/count_tokens", {"model": "auto", "messages": ASKED, "tools": tools}).json
    record = gateway.record(gateway.chat(ASKED, tools=TOOLS).id)
    assert (explained["backend"], explained["shown_tools"]) == (record["backend"], ["get_weather", SEARCH])
    assert record["backend"] == "small"
    assert explained["prompt_tokens"] == record["demand"]["prompt_tokens"]
    assert counted["input_tokens"] < 300


def test_each_round_is_paid_for_on_one_record_and_is_no_retry(serve, openai_api):
    gateway = serve("big")
    openai_api.script(searches(usage=Tokens(300, 10)), mails(usage=Tokens(400, 20)))
    record = gateway.record(gateway.chat(ASKED, tools=TOOLS).id)
    search, answer = (each["deferral"] for each in record["attempts"])
    assert attempts(record) == [("big", "ok", 1), ("big", "ok", 2)]
    assert record["cost_usd"] == pytest.approx((700 * 3 + 30 * 15) / 1e6)
    assert (search["is_search"], answer["is_search"]) == (True, False)
    assert record["deferral"] == {
        "rounds": 2,
        "tools": 24,
        "shown_tools": 2,
        "saved_tokens": answer["saved_tokens"] - 310,
        "saved_usd": pytest.approx((answer["saved_tokens"] * 3 - 300 * 3 - 10 * 15) / 1e6),
    }
    assert answer["saved_tokens"] == pytest.approx(len(json.dumps(FUNCTIONS)) / 4, rel=0.2)
    assert gateway.request("/stoker/report").json["retried"] == 0


@pytest.mark.parametrize("kind", [ChatAgent, MessagesAgent, ResponsesAgent])
def test_another_backend_goes_on_from_a_search_that_was_streamed(serve, engine, openai_api, kind):
    agent = kind(serve(), stream=True)
    engine.script(searches(text="One moment. ", token_delay=0.005), Turn(status=500))
    openai_api.script(searches("journal"), mails("Sending it."))
    answer = agent.ask()
    assert (answer.text, answer.calls) == ("One moment. Sending it.", [("send_mail", MAIL)])
    record = agent.gateway.record(answer.request_id)
    assert attempts(record) == [("small", "ok", 1), ("small", "failed", 2), ("big", "ok", 2), ("big", "ok", 3)]


def test_a_bad_call_after_a_search_is_escalated_unless_it_must_stay_local(serve, engine, openai_api):
    gateway, bad = serve(), Turn(None, [("send_mail", {})])
    engine.script(searches(), bad, searches(), bad)
    openai_api.script(mails())
    assert gateway.chat(ASKED, tools=TOOLS).backend == "big"
    assert "send_mail" in shown(openai_api.requests[0])
    assert gateway.chat(ASKED, {"x-stoker-local-only": "true"}, tools=TOOLS).backend == "small"
    assert len(openai_api.requests) == 1


def test_a_model_that_guessed_wrongly_at_a_tool_is_shown_it(serve, engine):
    agent = ChatAgent(serve("small"), stream=False)
    engine.script(Turn(None, [("send_mail", {"recipient": "Ann"})]), mails())
    assert agent.ask().calls == [("send_mail", MAIL)]
    assert shown(engine.requests[1]) == ["get_weather", SEARCH, "send_mail"]


def test_voters_search_for_themselves_and_agree_on_the_real_call(start, engine):
    def model(request):
        return mails() if "send_mail" in shown(request) or request.json["model"] == "b" else searches()

    engine.default = model
    prices = {"a": 0.01, "b": 0.02, "reference": 10}
    backends = {
        name: paid(engine, model=f"openai/{name}", price={"input": usd, "output": usd}) for name, usd in prices.items()
    }
    gateway = start(backends=backends, routes=in_order(*backends, defer_tools=True, strategy="agree"))
    answer = ChatAgent(gateway, stream=True).ask()
    assert answer.calls == [("send_mail", MAIL)]
    assert {vote["choice"] for vote in gateway.record(answer.request_id)["agreement"]["votes"]} == {1}
    assert [each.json["model"] for each in engine.requests].count("a") == 2


def test_text_streams_before_the_answer_ends_and_a_client_may_leave_between_rounds(serve, engine):
    gateway, gate = serve("small"), threading.Event()
    engine.script(searches(text="One moment."), mails(gate=gate))
    with gateway.begin({"messages": ASKED, "tools": TOOLS, "stream": True}) as connection:
        request_id = request_id_in(read_until(connection, b"moment"))
        until(lambda: len(engine.requests) == 2)
    record = until(lambda: (found := gateway.record(request_id)).get("attempts") and found)
    gate.set()
    assert record["status"] == "cancelled"
    assert attempts(record) == [("small", "ok", 1), ("small", "cancelled", 2)]


def test_a_search_counts_against_a_keys_tokens(start, engine):
    key = {"name": "ci", "key": "sk-" + "c" * 32, "limits": {"tokens_per_minute": 5000}}
    gateway = start(backends={"small": local(engine)}, routes=in_order("small", defer_tools=True), keys=[key])
    engine.script(searches(usage=Tokens(300, 4800)), mails(usage=Tokens(400, 10)))
    assert [gateway.chat(ASKED, key=key["key"], tools=TOOLS).status for _ in range(2)] == [200, 429]


def test_an_agents_own_tools_are_shown_from_the_start(serve, engine):
    gateway, marked = serve(), [each | {"name": f"mcp__office__{each['name']}"} for each in FUNCTIONS]

    def first_shown(own, others=FUNCTIONS, system="Be brief."):
        agent = ChatAgent(gateway, stream=False, functions=[*others, *(function(each, "Acts.") for each in own)])
        agent.history = [{"role": "system", "content": system}]
        agent.ask("Fix the test.")
        return shown(engine.requests[-1])[:-1]

    assert first_shown(["Bash", "read_file", "applyPatch", "read_mail"]) == ["Bash", "read_file", "applyPatch"]
    system = "Plan with todo_write. Use the Task tool or `skill`. Answer the question."
    assert first_shown(["todo_write", "task", "skill", "question"], system=system) == ["todo_write", "task", "skill"]
    assert first_shown(["plan", "mcp__disk__read_file"], marked) == ["plan"]
    assert first_shown([], system=", ".join(each["name"] for each in FUNCTIONS)) == []


@pytest.mark.parametrize("kind", [ChatAgent, MessagesAgent])
def test_a_refresh_after_a_search_hits_and_is_in_the_books_as_billed(start, stack, kind):
    provider = stack.enter_context(CachingAnthropic(clock=lambda: 0.0))
    backends, routes = {"claude": claude(provider, cache_lifetime="1s")}, in_order("claude", defer_tools=True)
    agent = kind(gateway := start(backends=backends, routes=routes, cache={"keep_warm": True}), stream=True)
    agent.history = [*ASKED, {"role": "assistant", "content": "Sunny. " * 2000}]
    provider.script(searches(), mails())
    assert agent.ask("Tell Ann.").calls == [("send_mail", MAIL)]
    until(lambda: gateway.metric("stoker_attempts_total") >= 3)
    assert provider.usages[2].cached > 2000
    report = gateway.request("/stoker/report").json
    assert report["total"]["cost_usd"] == pytest.approx(provider.bill_usd())
    assert [(each["requests"], each["searches"]) for each in report["deferral"].values()] == [(1, 1)]
