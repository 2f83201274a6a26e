"""What the report says that `defer_tools` saved, or would have."""

import pytest

from gateway.commands import report
from tests.support.catalogues import catalogue, tool
from tests.support.gateways import HELLO, PRICE, in_order, local, paid
from tests.support.upstreams import Tokens, Turn

TOOLS = catalogue(100)
QUESTION = [{"role": "user", "content": "Archive invoice 7."}]
LATER = [*QUESTION, {"role": "assistant", "content": "Done."}, *HELLO]
SEARCH = Turn(None, [("search_tools", {"query": "share a recipe"})])


@pytest.fixture
def gateway(start, openai_api, engine):
    routes = in_order("big", defer_tools=True) | {"off": {"backends": ["big"]}, "home": {"backends": ["small"]}}
    return start(backends={"big": paid(openai_api), "small": local(engine)}, routes=routes)


def figures(gateway):
    return gateway.request("/stoker/report").json["deferral"]


def printed(gateway, capsys):
    report.run(gateway.path, None, as_json=False)
    return capsys.readouterr().out


def test_the_saving_is_the_difference_between_two_bills_with_the_search_counted(gateway, openai_api, capsys):
    openai_api.script(SEARCH)
    deferred, whole = (gateway.record(gateway.chat(QUESTION, tools=TOOLS, model=name).id) for name in ("auto", "off"))

    found = figures(gateway)["auto"]

    assert (found["requests"], found["searches"], found["deferrable_requests"]) == (1, 1, 0)
    assert found["saved_usd"] == pytest.approx(whole["cost_usd"] - deferred["cost_usd"], rel=0.15)
    assert f"saved {found['saved_tokens']:,} tokens and saved $" in printed(gateway, capsys)


def test_tools_that_would_have_been_cached_save_only_a_cache_read(gateway, openai_api):
    openai_api.script(Turn(usage=Tokens(1000, 5, cached=1000)))
    gateway.chat(QUESTION, tools=TOOLS)
    found = figures(gateway)["auto"]
    assert found["saved_usd"] == pytest.approx(found["saved_tokens"] * PRICE["cache_read"] / 1e6)


def test_a_tool_that_is_added_to_a_long_conversation_is_reported_as_a_loss(gateway, openai_api, capsys):
    openai_api.script(SEARCH, Turn(usage=Tokens(30_000, 5, cached=0)))
    gateway.chat([{"role": "user", "content": "Hello. " * 16_000}, *LATER[1:]], tools=TOOLS)
    record = gateway.request("/stoker/requests").json[0]
    assert gateway.record(record["id"])["attempts"][-1]["deferral"]["saved_usd"] < -0.05
    assert figures(gateway)["auto"]["saved_usd"] < 0
    assert "tokens and cost $" in printed(gateway, capsys)


def test_a_route_that_does_not_defer_is_told_about_what_deferring_saves(gateway, capsys):
    for route in ("auto", "off"):
        gateway.chat(QUESTION, tools=TOOLS, model=route)
    found = figures(gateway)
    assert found["off"]["would_save_usd"] == pytest.approx(found["auto"]["saved_usd"], rel=0.1)
    assert f"would have saved {found['off']['would_save_tokens']:,} tokens and saved $" in printed(gateway, capsys)


def test_the_estimate_prices_cached_tools_as_cached(gateway, openai_api):
    openai_api.script(Turn(usage=Tokens(9000, 5, cached=8990)))
    gateway.chat(LATER, tools=TOOLS, model="off")
    found = figures(gateway)["off"]
    assert found["would_save_usd"] == pytest.approx(found["would_save_tokens"] * PRICE["cache_read"] / 1e6)


def test_a_local_model_is_told_of_tokens_alone(gateway, capsys):
    gateway.chat(QUESTION, tools=TOOLS, model="home")
    assert f"would have saved {figures(gateway)['home']['would_save_tokens']:,} tokens." in printed(gateway, capsys)


def test_nothing_is_said_of_a_few_tools_or_of_a_client_that_defers_by_itself(gateway):
    for tools in (TOOLS[:10], [*TOOLS, tool("ToolSearch")]):
        assert gateway.chat(QUESTION, tools=tools, model="off").status == 200
    assert figures(gateway) == {}
