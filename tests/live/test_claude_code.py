"""Real Claude Code, unchanged, through Stoker to scripted models."""

import json

import pytest

from tests.support.agents import npm_package, run_agent
from tests.support.gateways import claude, local
from tests.support.upstreams import Turn, signature

PACKAGE = "@anthropic-ai/claude-code@2.1.358"
PASSWORD = "heliotrope-4471"


@pytest.fixture(scope="session")
def program():
    return npm_package("claude-code", PACKAGE) / "node_modules" / ".bin" / "claude"


@pytest.fixture
def note(tmp_path):
    path = tmp_path / "project" / "note.txt"
    path.parent.mkdir()
    path.write_text(f"The password is {PASSWORD}.\n")
    return path


@pytest.fixture
def ask(program, note, tmp_path):
    def ask(gateway, question, *arguments):
        env = {
            "TMPDIR": str(tmp_path),
            "ANTHROPIC_BASE_URL": gateway.url,
            "ANTHROPIC_API_KEY": "unused",
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
            "DISABLE_TELEMETRY": "1",
            "DISABLE_AUTOUPDATER": "1",
        }
        command = [program, "-p", question, "--output-format", "json", "--allowedTools", "Read", *arguments]
        return json.loads(run_agent(command, note.parent, **env))["result"]

    return ask


def reads(note):
    return Turn("I will look.", [("Read", {"file_path": str(note)})], reasoning="It is in the note.")


def tells(request):
    return Turn(PASSWORD if PASSWORD.encode() in request.body else "The tool's result never came.")


def test_it_uses_a_tool_on_a_local_model_whose_prompt_only_grows(start, engine, ask, note):
    engine.script(reads(note), tells)

    assert ask(start(backends={"small": local(engine)}), "What is the password?") == PASSWORD

    first, second = (request.json for request in engine.requests)
    assert second["tools"] == first["tools"]
    assert second["messages"][: len(first["messages"])] == first["messages"]
    assert second["messages"][len(first["messages"])]["reasoning_content"] == "It is in the note."
    assert b"x-anthropic-billing-header" not in engine.requests[0].body


def test_it_uses_a_tool_on_anthropic_and_keeps_its_betas_and_signatures(start, anthropic_api, ask, note):
    anthropic_api.script(reads(note), tells)

    assert ask(start(backends={"sonnet": claude(anthropic_api)}), "What is the password?") == PASSWORD

    _, second = anthropic_api.requests
    assert "claude-code" in second.headers["anthropic-beta"]
    assert signature("It is in the note.").encode() in second.body
    assert second.json["system"][0]["text"].startswith("x-anthropic-billing-header")


def test_it_compacts_its_history_when_a_local_model_overflows(start, engine, ask, note):
    overflow = {"type": "exceed_context_size_error", "message": "Full.", "n_prompt_tokens": 33000, "n_ctx": 32768}
    gateway = start(backends={"small": local(engine)})
    engine.script(reads(note), Turn("An early answer."))
    ask(gateway, "What is the password?")
    engine.script(Turn(status=400, error=overflow), Turn("<summary>We read a note.</summary>"), Turn("Going on."))

    assert ask(gateway, "And then?", "--continue") == "Going on."

    assert b"We read a note." in engine.requests[-1].body
    assert b"I will look." not in engine.requests[-1].body
