"""Real opencode and openai-agents finish a task with a tool call, against a scripted local model."""

import json

import pytest

from tests.support.agents import npm_package, python_package, run_agent
from tests.support.gateways import local
from tests.support.upstreams import Turn

pytestmark = pytest.mark.timeout(900)

AGENT = """
import sys
from agents import Agent, Runner, function_tool

@function_tool
def read_note() -> str:
    return open("note.txt").read()

print(Runner.run_sync(Agent(name="reader", model="auto", tools=[read_note]), "What does the note say?").final_output)
"""


@pytest.fixture
def project(tmp_path):
    folder = tmp_path / "project"
    folder.mkdir()
    (folder / "note.txt").write_text("marmalade")
    return folder


def reads_with(call):
    def turn(request):
        body = request.json
        results = [str(message["content"]) for message in body["messages"] if message["role"] == "tool"]
        if not body.get("tools"):
            return Turn("A title")
        return Turn(f"The tool said: {results[-1]}") if results else Turn(None, tool_calls=[call])

    return turn


def test_opencode(start, engine, project):
    engine.default = reads_with(("read", {"filePath": str(project / "note.txt")}))
    gateway = start(backends={"small": local(engine)})
    provider = {"npm": "@ai-sdk/openai-compatible", "options": {"baseURL": f"{gateway.url}/v1"}, "models": {"auto": {}}}
    settings = {"provider": {"stoker": provider}, "model": "stoker/auto", "enabled_providers": ["stoker"]}
    (project / "opencode.json").write_text(json.dumps(settings | {"autoupdate": False, "share": "disabled"}))
    opencode = npm_package("opencode", "opencode-ai@1.19.5") / "node_modules" / ".bin" / "opencode"
    quiet = {f"OPENCODE_DISABLE_{name}": "1" for name in ("MODELS_FETCH", "DEFAULT_PLUGINS", "LSP_DOWNLOAD")}

    said = run_agent([opencode, "run", "What does note.txt say?"], project, npm_config_offline="true", **quiet)

    assert "The tool said" in said and "marmalade" in said
    assert gateway.metric("stoker_requests_total", shape="agent", status="ok") == 2


def test_openai_agents(start, engine, project):
    engine.default = reads_with(("read_note", {}))
    gateway = start(backends={"small": local(engine)})
    python = python_package("openai-agents", "openai-agents==0.30.0") / "bin" / "python"
    env = {"OPENAI_BASE_URL": f"{gateway.url}/v1", "OPENAI_API_KEY": "unused", "OPENAI_AGENTS_DISABLE_TRACING": "1"}

    assert run_agent([python, "-c", AGENT], project, **env) == "The tool said: marmalade\n"
    assert gateway.metric("stoker_requests_total", shape="agent", status="ok") == 2
