"""Real opencode, openai-agents, aider and OpenAI's Node SDK finish a task, against a scripted local model."""

import json

import pytest

from tests.support.agents import launch_opencode, npm_package, python_package, run_agent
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

NODE_AGENT = """
import fs from "node:fs";
import OpenAI from "openai";

const client = new OpenAI();
const read = { name: "read_note", parameters: { type: "object" }, function: () => fs.readFileSync("note.txt", "utf8") };
const runner = client.chat.completions.runTools({
  model: "auto",
  stream: true,
  messages: [{ role: "user", content: "What does the note say?" }],
  tools: [{ type: "function", function: read }],
});
console.log(await runner.finalContent());
console.log((await client.responses.stream({ model: "auto", input: "Name this." }).finalResponse()).output_text);
"""

NODE_EMBEDDING = """
import OpenAI from "openai";

const answer = await new OpenAI().embeddings.create({ model: "auto", input: "a cat" });
console.log(JSON.stringify(Array.from(answer.data[0].embedding)));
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


def test_opencode(start, engine, openai_api, project):
    engine.default = reads_with(("read", {"filePath": str(project / "note.txt")}))
    gateway = start(backends={"small": local(engine, context=32768)})
    provider = {"npm": "@ai-sdk/openai-compatible", "options": {"baseURL": openai_api.url}, "models": {"big": {}}}
    settings = {"provider": {"own": provider}, "enabled_providers": ["own"], "agent": {"build": {"model": "own/big"}}}
    settings |= {"model": "own/big", "small_model": "own/big"}

    done = launch_opencode(gateway, "What does note.txt say?", project, settings)

    assert "The tool said" in done.stdout and "marmalade" in done.stdout, done.stderr
    assert "This run cost" in done.stderr
    assert not openai_api.requests
    assert gateway.metric("stoker_requests_total", shape="agent", status="ok") == 2


def test_openai_agents(start, engine, project):
    engine.default = reads_with(("read_note", {}))
    gateway = start(backends={"small": local(engine)})
    python = python_package("openai-agents", "openai-agents==0.30.0") / "bin" / "python"
    env = {"OPENAI_BASE_URL": f"{gateway.url}/v1", "OPENAI_API_KEY": "unused", "OPENAI_AGENTS_DISABLE_TRACING": "1"}

    assert run_agent([python, "-c", AGENT], project, **env) == "The tool said: marmalade\n"
    assert gateway.metric("stoker_requests_total", shape="agent", status="ok") == 2


def test_aider(start, engine, project):
    engine.default = Turn("note.txt\n```\n<<<<<<< SEARCH\nmarmalade\n=======\nhoney\n>>>>>>> REPLACE\n```\n")
    gateway = start(backends={"small": local(engine)})
    aider = python_package("aider", "aider-chat==0.86.2") / "bin" / "aider"
    # Of a model that it has not been told about, aider looks for a description on the web.
    described = {"litellm_provider": "openai", "mode": "chat", "max_input_tokens": 32768}
    (project / ".aider.model.metadata.json").write_text(json.dumps({"openai/auto": described}))
    quiet = ["--no-analytics", "--no-check-update", "--no-show-release-notes", "--no-git", "--yes-always"]
    task = ["--model", "openai/auto", "--edit-format", "diff", "--message", "Make it honey.", "note.txt"]
    env = {"OPENAI_API_BASE": f"{gateway.url}/v1", "OPENAI_API_KEY": "unused", "LITELLM_LOCAL_MODEL_COST_MAP": "True"}

    run_agent([aider, *quiet, *task], project, **env)

    assert (project / "note.txt").read_text().strip() == "honey"
    assert "marmalade" in str(engine.requests[0].json["messages"])
    assert gateway.metric("stoker_requests_total", status="ok") == 1


def run_node(script, gateway, project):
    (project / "node_modules").symlink_to(npm_package("openai-node", "openai@7.83.0") / "node_modules")
    env = {"OPENAI_BASE_URL": f"{gateway.url}/v1", "OPENAI_API_KEY": "unused"}
    return run_agent(["node", "--input-type=module", "--eval", script], project, **env)


def test_openais_node_sdk(start, engine, project):
    engine.default = reads_with(("read_note", {}))
    gateway = start(backends={"small": local(engine)})
    assert run_node(NODE_AGENT, gateway, project) == "The tool said: marmalade\nA title\n"


def test_openais_node_sdk_reads_embeddings_from_a_backend_that_sends_only_floats(start, engine, project):
    vector = [0.5, -0.25, 0.125, 1.0]
    engine.default = Turn(extra={"data": [{"object": "embedding", "index": 0, "embedding": vector}]})
    gateway = start(backends={"small": local(engine)})
    assert json.loads(run_node(NODE_EMBEDDING, gateway, project)) == vector
