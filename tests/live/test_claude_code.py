"""Real Claude Code, unchanged, through `stoker launch` to scripted models."""

import json

import pytest

from tests.support.agents import CLAUDE_CODE_IS_QUIET, claude_code, launch_agent
from tests.support.gateways import Gateway, claude, local
from tests.support.upstream_base import Tokens
from tests.support.upstreams import Turn, signature

PASSWORD = "heliotrope-4471"


@pytest.fixture(scope="session")
def program():
    return claude_code()


@pytest.fixture
def note(tmp_path):
    path = tmp_path / "project" / "note.txt"
    path.parent.mkdir()
    path.write_text(f"The password is {PASSWORD}.\n")
    return path


@pytest.fixture
def ask(program, note, tmp_path):
    def ask(gateway, question, *arguments):
        env = {"TMPDIR": str(tmp_path), "ANTHROPIC_API_KEY": "the-users-own", **CLAUDE_CODE_IS_QUIET}
        arguments = ["-p", question, "--output-format", "json", "--allowedTools", "Read", *arguments]
        done = launch_agent(program, gateway, arguments, note.parent, **env)
        assert done.returncode == 0, done.stdout + done.stderr
        assert "This run cost" in done.stderr
        return json.loads(done.stdout)["result"]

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


def test_the_users_settings_are_neither_obeyed_past_stoker_nor_edited(engine, anthropic_api, ask, note, tmp_path):
    elsewhere = {"ANTHROPIC_BASE_URL": anthropic_api.url, "HTTP_PROXY": anthropic_api.url, "ANTHROPIC_API_KEY": "own"}
    settings = json.dumps({"apiKeyHelper": "echo own", "model": "another-gateways", "env": elsewhere})
    path = tmp_path / "home/.claude/settings.json"
    path.parent.mkdir(parents=True)
    path.write_text(settings)
    routes, keys = {"work": {"backends": ["small"]}}, [{"name": "me", "key": "k" * 24}]
    stopped = Gateway(tmp_path, {"backends": {"small": local(engine, context=32768)}, "routes": routes, "keys": keys})
    engine.script(reads(note), tells)

    assert ask(stopped, "What is the password?") == PASSWORD

    assert (anthropic_api.requests, path.read_text()) == ([], settings)


def test_it_compacts_its_history_just_before_the_routes_context_is_full(start, engine, ask, note):
    look = [("Read", {"file_path": str(note)})]
    turns = [Turn(f"At {tokens}.", look, usage=Tokens(tokens, 5)) for tokens in (24_000, 28_000)]
    engine.script(*turns, Turn("<summary>We read a note.</summary>"), Turn("Going on."))

    assert ask(start(backends={"small": local(engine, context=32768)}), "Read it.") == "Going on."

    assert b"At 24000." not in engine.requests[-1].body


def test_it_compacts_its_history_when_a_local_model_overflows(start, engine, ask, note):
    overflow = {"type": "exceed_context_size_error", "message": "Full.", "n_prompt_tokens": 33000, "n_ctx": 32768}
    gateway = start(backends={"small": local(engine)})
    engine.script(reads(note), Turn("An early answer."))
    ask(gateway, "What is the password?")
    engine.script(Turn(status=400, error=overflow), Turn("<summary>We read a note.</summary>"), Turn("Going on."))

    assert ask(gateway, "And then?", "--continue") == "Going on."

    assert b"We read a note." in engine.requests[-1].body
    assert b"I will look." not in engine.requests[-1].body
