"""Which tools are shown for a message, and which a search finds."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gateway.deferral.search import ToolIndex
from gateway.deferral.sizes import MAX_SHOWN
from tests.support.catalogues import catalogue, tool
from tests.support.properties import seeded

TOOLS = [
    *catalogue(200),
    tool("mcp__github__listPRs"),
    tool("HTTPProxySettings"),
    tool("wx", "The weather forecast for a city."),
    tool("op_1", "Runs it.", postcode={"type": "string"}),
    tool("op_2", "Runs it.", to={"anyOf": [{"type": "array", "items": {"enum": ["fahrenheit", "kelvin"]}}]}),
    tool("op_3", "查询城市的天气预报"),
    tool("op_4", "メールを送信する"),
    tool("op_5", "Перевести деньги на счёт"),
    tool("op_6", "Réserver une table au café"),
    tool("op_7", "Die Rechnungsnummer suchen"),
    tool("op_8", "주식 가격을 조회합니다"),
]
NOISE = "Export each contract, lock the warehouse, and restore the podcast. " * 40


def index_of(tools):
    return ToolIndex([json.dumps(each).encode() for each in tools])


@pytest.fixture(scope="module")
def index():
    return index_of(TOOLS)


def names(positions):
    return [TOOLS[at]["function"]["name"] for at in positions]


@pytest.mark.parametrize(
    ("message", "wanted"),
    [
        ("Could you archive those invoices?", "archive_invoice"),
        ("Which PRs are open on GitHub?", "mcp__github__listPRs"),
        ("Change my http proxy", "HTTPProxySettings"),
        ("Whats the wether forcast?", "wx"),
        ("Look up this postcode", "op_1"),
        ("20 degrees in Kelvin", "op_2"),
        ("北京明天的天气怎么样", "op_3"),
        ("田中さんにメールして", "op_4"),
        ("ПЕРЕВЕДИ маме денег", "op_5"),
        ("reserver un cafe", "op_6"),
        ("Wo ist meine Rechnung?", "op_7"),
        ("삼성 주식 가격 알려줘", "op_8"),
        ("For the invoice, the customer and the weather, use `op_1`.", "op_1"),
        ("Archive the invoice once listPRs is done.", "mcp__github__listPRs"),
    ],
)
def test_the_tool_that_fits_comes_first(index, message, wanted):
    assert names(index.relevant(message))[0] == wanted


def test_a_long_intent_does_not_crowd_out_short_ones(index):
    long = "Send a link to the invoice to a colleague, so the number that is shown on its page stands in the record"
    shown = names(index.relevant(f"{long}. Rename the photo and tell me the weather."))
    assert {"share_invoice", "rename_photo", "wx"} <= set(shown)


@pytest.mark.parametrize("tag", ["system-reminder", "environment_context", "environment_details", "INSTRUCTIONS"])
def test_a_clients_boilerplate_is_not_the_users_request(index, tag):
    block = f"<{tag}>\n{NOISE}\n</{tag}>"
    assert index.relevant(f"{block}Will the weather hold?{block}") == index.relevant("Will the weather hold?")
    assert index.relevant(block) == []


@pytest.mark.parametrize("message", ["What is the weather?\n{}", "{}\nWhat is the weather?"])
def test_a_question_is_found_at_either_end_of_a_huge_paste(index, message):
    assert "wx" in names(index.relevant(message.format("<system-reminder> lorem ipsum dolor.\n" * 100_000)))


def test_each_search_finds_tools_that_are_not_yet_shown(index):
    first = index.search("invoice", ())
    second = index.search("invoice details", first)
    assert all(name.endswith("_invoice") for name in names(first))
    assert second and not set(first) & set(second)


def test_a_search_finds_a_tool_that_shares_no_word_with_it_but_is_like_one_that_does():
    tools = [tool("dollar_rate", "The currency's rate."), tool("convert_currency"), tool("tide")]
    assert index_of(tools).search("dollars", [0]) == [1]


@pytest.mark.parametrize(
    "form",
    [
        {"name": "x", "input_schema": {"properties": {"tide": {}}}},
        {"type": "function", "name": "x", "description": None, "parameters": {"properties": {"tide": {}}}},
        {"type": "custom", "custom": {"name": "x", "description": "Tides."}},
        {"type": "namespace", "name": "x", "tools": [{"type": "function", "name": "get_tide"}]},
    ],
)
def test_every_dialects_form_is_read_among_malformed_tools(form):
    assert index_of([None, {"function": 3, "name": [1]}, form]).relevant("When is the tide?") == [2]


def test_the_last_of_the_most_tools_that_a_request_may_have_is_found():
    tools = [tool(f"t{number}") for number in range(4095)] + [tool("tide")]
    assert index_of(tools).relevant("When is the tide?") == [4095]


def test_another_index_chooses_the_same_from_any_thread(index):
    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(index_of(TOOLS).relevant, [NOISE] * 8)) == [index.relevant(NOISE)] * 8


@seeded
@given(st.lists(st.text(st.characters()) | st.sampled_from(["invoice", "<ide_x>", "</ide_x>", " and ", "*:("])))
def test_any_text_gives_a_few_different_tools(index, parts):
    shown = index.relevant("".join(parts))
    assert len(set(shown)) == len(shown) <= MAX_SHOWN
