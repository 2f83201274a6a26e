"""The real Codex, through `stoker launch`, on a scripted local model."""

import pytest

from tests.support.agents import launch_agent, npm_package
from tests.support.gateways import local
from tests.support.upstream_base import Tokens
from tests.support.upstreams import Turn

PACKAGE = "@openai/codex@0.177.4"
CONFIG = """
model = "another-providers"
model_provider = "elsewhere"
check_for_update_on_startup = false
analytics.enabled = false
feedback.enabled = false
features.plugins = false
features.apps = false

[model_providers.elsewhere]
name = "The user's own, which must be passed over"
base_url = "{url}"
"""


@pytest.fixture
def project(tmp_path):
    (tmp_path / "project").mkdir()
    return tmp_path / "project"


@pytest.fixture
def codex(project, start, engine, openai_api, tmp_path):
    program = npm_package("codex", PACKAGE) / "node_modules/.bin/codex"
    gateway = start(backends={"small": local(engine, context=65536)}, keys=[{"name": "me", "key": "k" * 24}])
    home = tmp_path / "home"
    (home / ".codex").mkdir(parents=True)
    (home / ".codex/config.toml").write_text(CONFIG.format(url=openai_api.url))

    def run(*arguments):
        # Its sandbox cannot start in most containers, and the only commands are the script's own.
        arguments = ["exec", "--skip-git-repo-check", "-s", "danger-full-access", *arguments]
        return launch_agent(program, gateway, arguments, project, HTTP_PROXY=openai_api.url)

    return run


def test_codex_runs_a_command_and_reports_what_it_found(codex, engine, project):
    (project / "note.txt").write_text("The kettle is on.")
    engine.script(Turn(None, [("exec_command", {"cmd": "cat note.txt"})], "I should read it."), Turn("Tea is coming."))

    done = codex("What does the note say?")

    assert (done.returncode, done.stdout.strip()) == (0, "Tea is coming."), done.stderr
    first, second = (request.json for request in engine.requests)
    *repeated, call, result = second["messages"]
    assert (repeated, second["tools"]) == (first["messages"], first["tools"])
    assert call["reasoning_content"] == "I should read it."
    assert "The kettle is on." in result["content"]
    assert "for 2 requests" in done.stderr


def test_codex_edits_a_file_with_its_custom_tool(codex, engine, project):
    patch = "*** Begin Patch\n*** Add File: new.txt\n+Fresh.\n*** End Patch\n"
    engine.script(Turn(None, [("apply_patch", {"input": patch})]), Turn("Added."))

    done = codex("-m", "gpt-5.5", "Add a file.")  # it offers this tool only to models that it knows

    assert done.returncode == 0, done.stderr
    assert (project / "new.txt").read_text() == "Fresh.\n"


def test_codex_asks_again_when_a_stream_breaks(codex, engine):
    engine.script(Turn("One two three four.", fault="close_after_two"), Turn("Whole."))

    done = codex("Count.")

    assert (done.returncode, done.stdout.strip()) == (0, "Whole."), done.stderr


def test_keep_alives_hold_codex_past_its_idle_limit(codex, engine, monkeypatch):
    monkeypatch.setattr("gateway.web.client.QUIET_SECONDS", 0.2)
    engine.default = Turn("Late.", delay=4)

    done = codex("-c", "model_providers.stoker-launch.stream_idle_timeout_ms=2000", "Take your time.")

    assert (done.stdout.strip(), len(engine.requests)) == ("Late.", 1), done.stderr


def test_codex_compacts_its_history_before_the_routes_context_is_full(codex, engine):
    nearly_full = Turn(None, [("exec_command", {"cmd": "true"})], usage=Tokens(60_000, 5))
    engine.script(nearly_full, Turn("A short summary."), Turn("Going on."))

    done = codex("Begin.")

    assert done.stdout.strip() == "Going on.", done.stderr
    assert b"A short summary." in engine.requests[-1].body


@pytest.mark.parametrize("delay", [0, 1.5], ids=["as a status", "behind keep-alives"])
def test_codex_compacts_its_history_after_an_overflow(codex, engine, monkeypatch, delay):
    monkeypatch.setattr("gateway.web.client.QUIET_SECONDS", 1)
    overflow = Turn(status=400, error="The request exceeds the available context size.", delay=delay)
    first = Turn("First.", usage=Tokens(100, 1))  # it compacts only if earlier turns used a small part of the context
    engine.script(first, overflow, Turn("A short summary."), Turn("Going on."))
    codex("Begin.")

    assert "ran out of room" in codex("resume", "--last", "More.").stderr
    done = codex("resume", "--last", "Again.")

    assert done.stdout.strip() == "Going on.", done.stderr
    assert b"A short summary." in engine.requests[-1].body
