"""With `defer_tools`, real Granite copes with more tools than fit, and real opencode with a large MCP server."""

import json
import sys
from pathlib import Path

import pytest

from tests.live.test_tool_round_trips import GRANITE
from tests.support import catalogues
from tests.support.agents import launch_opencode
from tests.support.catalogues import catalogue
from tests.support.deferring import shown
from tests.support.gateways import WEATHER, in_order, local
from tests.support.upstreams import Turn

pytestmark = pytest.mark.timeout(900)


def test_granite_makes_the_right_call_among_more_tools_than_its_context_holds(launch):
    routes = in_order("granite", defer_tools=True) | {"whole": {"backends": ["granite"]}}
    gateway = launch(backends={"granite": GRANITE}, routes=routes)
    question = [{"role": "user", "content": "What is the weather in Paris?"}]
    options = {"tools": [*catalogue(199), WEATHER], "tool_choice": "required", "temperature": 0, "max_tokens": 80}

    refused = gateway.chat(question, model="whole", **options)
    answer = gateway.openai().chat.completions.create(model="auto", messages=question, **options)

    assert refused.json["error"]["code"] == "context_length_exceeded"
    (call,) = answer.choices[0].message.tool_calls
    assert (call.function.name, json.loads(call.function.arguments)) == ("weather", {"city": "Paris"})


def test_opencode_finishes_a_task_with_an_mcp_server_of_100_tools(start, engine, tmp_path):
    """The task names the first tool's work. The second is found only by a search."""
    steps = [("office_archive_invoice", "put an invoice away"), ("office_share_recipe", "send a recipe to someone")]

    def turn(request):
        if not shown(request):
            return Turn("A title")
        results = [str(each["content"]) for each in request.json["messages"] if each["role"] == "tool"]
        ran = [each for each in results if "Ran " in each]
        if len(ran) == len(steps):
            return Turn(" ".join(ran))
        name, query = steps[len(ran)]
        return Turn(None, [(name, {"number": 7}) if name in shown(request) else ("search_tools", {"query": query})])

    engine.default = turn
    gateway = start(backends={"small": local(engine, context=32768)}, routes=in_order("small", defer_tools=True))
    project = tmp_path / "project"
    project.mkdir()
    server = [sys.executable, str(Path(catalogues.__file__).with_name("mcp_server.py")), "100"]
    settings = {"mcp": {"office": {"type": "local", "command": server, "timeout": 60_000}}}

    done = launch_opencode(gateway, "Archive invoice 7, and do the usual.", project, settings)

    assert "Ran archive_invoice on 7. Ran share_recipe on 7." in done.stdout, done.stderr
    assert "search_tools" not in done.stdout + done.stderr
    records = gateway.request("/stoker/requests?status=ok").json
    deferrals = [found for each in records if (found := gateway.record(each["id"])["deferral"])]
    assert sorted(each["rounds"] for each in deferrals) == [1, 1, 2]
    assert all(each["tools"] > 100 and each["shown_tools"] < 30 for each in deferrals)
