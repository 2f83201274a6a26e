"""`stoker launch`, with a shell script in the client's place. The real clients are in tests/live."""

import json
import os
import signal
import subprocess
import sys

import pytest
from pydantic import SecretStr
from typer.testing import CliRunner

from gateway.cli import app
from gateway.commands import report
from gateway.commands.launch.command import run
from gateway.commands.launch.models import choose_models
from gateway.config.reader import read_config
from gateway.config.starter import starter_config
from gateway.errors import UserError
from gateway.ledger.database import location
from gateway.policy import Policy
from tests.support.gateways import HELLO, Gateway, local, paid
from tests.support.upstream_base import Tokens
from tests.support.upstreams import Turn

ASK = f"""
import os, urllib.request
def ask(**headers):
    headers |= {{"x-api-key": os.environ["ANTHROPIC_AUTH_TOKEN"]}}
    body = {json.dumps({"model": "auto", "messages": HELLO}).encode()!r}
    url = os.environ["ANTHROPIC_BASE_URL"] + "/v1/chat/completions"
    urllib.request.urlopen(urllib.request.Request(url, body, headers))
own = dict([os.environ["ANTHROPIC_CUSTOM_HEADERS"].split(": ")])
"""
KEY = "k" * 24


@pytest.fixture
def install(tmp_path, monkeypatch):
    def install(script, name="claude", interpreter="/bin/sh"):
        (tmp_path / name).write_text(f"#!{interpreter}\n{script}\n")
        (tmp_path / name).chmod(0o755)

    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("STOKER_API_KEY", raising=False)
    return install


def test_it_tells_what_this_run_cost_and_no_other(start, openai_api, install, capfd):
    openai_api.default = Turn(usage=Tokens(100_000, 10_000))
    gateway = start(backends={"big": paid(openai_api)}, keys=[{"name": "me", "key": KEY}])
    install(f"{ASK}\nask(**own); ask(); ask(**{{'x-stoker-run': 'other'}}); ask(**own)", interpreter=sys.executable)

    assert run("claude", [], gateway.path, None) == 0

    said = capfd.readouterr()
    assert "This run cost $0.90 for 2 requests" in said.err
    assert "Cloud turns (big) are billed to the API key" in said.err
    assert (said.out, KEY in said.err) == ("", False)


def test_a_key_sees_only_its_own_part_of_a_run(start, engine):
    keys = [{"name": name, "key": name * 24} for name in "ab"]
    gateway = start(backends={"small": local(engine)}, keys=keys)
    gateway.chat(headers={"x-stoker-run": "shared"}, key="a" * 24)
    assert [gateway.request("/stoker/runs/shared", key=name * 24).json["requests"] for name in "ab"] == [1, 0]


def test_a_stoker_that_it_starts_keeps_off_the_clients_screen(engine, install, tmp_path):
    engine.script(Turn(status=500))
    gateway = Gateway(tmp_path, {"backends": {"small": local(engine)}})
    install(
        f"{ASK}\ntry: ask(**own)\nfinally: print(os.sys.argv[1:], flush=True); os._exit(7)", interpreter=sys.executable
    )

    command = [sys.executable, "-m", "gateway", "launch", "claude", "-c", gateway.path, "--", "-c", "a b", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)

    assert (done.returncode, done.stdout) == (7, "['-c', 'a b', '--help']\n"), done.stderr
    assert "failed on small" in (tmp_path / "state/launch.log").read_text()
    assert "failed on small" not in done.stderr


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_is_the_clients_to_act_on(start, engine, install, capfd, number):
    gateway = start(backends={"small": local(engine)})
    install(f"kill -{int(number)} {os.getpid()}; exec /bin/sleep 30")
    assert run("claude", [], gateway.path, None) == 128 + number
    assert "This run sent no requests" in capfd.readouterr().err


@pytest.mark.parametrize(
    ("settings", "warning"),
    [({"context": 8192}, "context of 8,192 tokens is too small"), ({"tools": False}, "small: it cannot call tools")],
)
def test_it_warns_of_a_route_that_cannot_serve_the_client(start, engine, openai_api, install, capfd, settings, warning):
    rule = {"when": {"tools": True}, "use": ["small"]}
    backends = {"small": local(engine, **settings), "big": paid(openai_api, context=200_000)}
    gateway = start(backends=backends, routes={"auto": {"backends": ["small", "big"], "rules": [rule]}})
    install("", "codex")
    run("codex", [], gateway.path, None)
    assert warning in capfd.readouterr().err


def test_the_users_own_credentials_and_providers_do_not_reach_the_client(start, engine, install, capfd, monkeypatch):
    for name in ("ANTHROPIC_API_KEY", "CLAUDE_CODE_OAUTH_TOKEN", "CLAUDE_CODE_USE_BEDROCK"):
        monkeypatch.setenv(name, "the-users-own")
    install("/usr/bin/env")
    run("claude", [], start(backends={"small": local(engine, context=65536)}).path, None)
    environment = capfd.readouterr().out
    assert "CLAUDE_CODE_MAX_CONTEXT_TOKENS=65536" in environment
    assert "the-users-own" not in environment


@pytest.mark.parametrize(
    ("aliases", "route", "tiers", "keeps_names"),
    [
        ({}, None, ["auto", "auto", "auto"], True),
        ({"auto": []}, None, ["auto", "auto", "auto"], False),
        ({"quick": ["claude-haiku-*"], "work": ["claude-*"]}, None, ["work", "work", "quick"], True),
        ({"auto": [], "work": ["claude-sonnet-*"]}, None, ["auto", "work", "auto"], False),
        ({"auto": ["claude-*"], "private": []}, "private", ["private", "private", "private"], False),
    ],
)
def test_every_tier_has_a_route(engine, tmp_path, aliases, route, tiers, keeps_names):
    routes = {name: {"backends": ["small"], "aliases": each} for name, each in aliases.items()}
    policy = Policy(read_config(Gateway(tmp_path, {"backends": {"small": local(engine)}, "routes": routes}).path, {}))
    models = choose_models(policy, [each.name for each in policy.destinations(None)], route)
    assert (list(models.tiers.values()), models.keeps_claudes_names) == (tiers, keeps_names)


@pytest.mark.parametrize(("own", "is_replaced"), [("gpt-5.5", False), ("qwen3", True)])
def test_codex_keeps_a_model_that_a_route_answers_to(start, openai_api, install, capfd, monkeypatch, own, is_replaced):
    gateway = start(backends={"big": paid(openai_api)}, routes={"gpt": {"backends": ["big"], "aliases": ["gpt-*"]}})
    (gateway.folder / "config.toml").write_text(f'model = "{own}"')
    monkeypatch.setenv("CODEX_HOME", str(gateway.folder))
    install('echo "$@"', "codex")
    run("codex", [], gateway.path, None)
    assert ('-c model="gpt"' in capfd.readouterr().out) == is_replaced


def test_what_is_missing_is_named_with_the_next_step(start, engine, install, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(UserError, match="npm install -g @openai/codex"):
        run("codex", [], None, None)
    install("", "codex")
    with pytest.raises(UserError, match="stoker init"):
        run("codex", [], None, None)
    with pytest.raises(UserError, match="Use one of: auto, small"):
        run("codex", [], start(backends={"small": local(engine)}).path, "nope")


@pytest.mark.parametrize("path", ["/v1/messages", "/v1/chat/completions", "/v1/responses"])
def test_the_trial_models_refusals_give_the_next_step(start, engine, monkeypatch, path):
    monkeypatch.setattr("gateway.pipeline.serve.is_trial", lambda _: True)
    gateway, long = start(backends={"small": local(engine, context=64)}), [{"role": "user", "content": "word " * 999}]
    reply = gateway.request(path, {"model": "auto", "max_tokens": 9, "input" if "resp" in path else "messages": long})
    assert "`stoker init`" in reply.json["error"]["message"]


def test_a_command_says_which_ledger_it_read(engine, tmp_path, capsys):
    report.run(Gateway(tmp_path, {"backends": {"small": local(engine)}}).path, None, as_json=True)
    assert capsys.readouterr().err == f"Ledger: {tmp_path}/state/ledger.sqlite\n"


def test_a_ledger_is_named_without_its_password():
    url = SecretStr("postgresql://me:one@db:5432/stoker?password=two")
    assert location(starter_config(None).model_copy(update={"database": url})) == "postgresql://db:5432/stoker"


def test_it_tells_its_version():
    assert CliRunner().invoke(app, ["--version"]).output.startswith("stoker 0.")


def test_a_client_holds_none_of_stokers_secrets(openai_api, install, tmp_path, monkeypatch):
    variables = {"ODD": "hush-odd", "OPENAI_API_KEY": "hush-usual", "MASTER": "hush" * 6, "GH_TOKEN": "the-projects"}
    for name, value in (variables | {"PASS": "hush-header"}).items():
        monkeypatch.setenv(name, value)
    keys = [{"name": "boss", "key": "${MASTER}", "admin": True}]
    big = paid(openai_api, api_key="${ODD}", headers={"x-pass": "Bearer ${PASS}"})
    gateway = Gateway(tmp_path, {"backends": {"big": big}, "keys": keys})
    install(f"{ASK}\nask(**own); print(os.environ)", interpreter=sys.executable)

    done = subprocess.run(
        [sys.executable, "-m", "gateway", "launch", "claude", "-c", gateway.path], capture_output=True, text=True
    )

    assert ("hush" in done.stdout, "the-projects" in done.stdout) == (False, True), done.stderr
    assert "MASTER, ODD, OPENAI_API_KEY" in done.stderr
    assert "for 1 request" in done.stderr
    assert "gets the key" not in done.stderr


@pytest.fixture
def key_given(start, engine, install, capfd, monkeypatch):
    """By a running Stoker that has an admin key and these. A key's secret is its name."""

    def key_given(route=None, **lesser):
        keys = [{"name": name, "key": name} | each for name, each in ({"boss": {"admin": True}} | lesser).items()]
        monkeypatch.setenv("ELSEWHERE", "elsewhere")
        gateway = start(backends={"small": local(engine)}, keys=keys)
        monkeypatch.delenv("ELSEWHERE")
        install('printf "$ANTHROPIC_AUTH_TOKEN"')
        run("claude", [], gateway.path, route)
        return capfd.readouterr().out

    return key_given


def test_an_agent_gets_the_first_lesser_key_that_will_work(key_given):
    unfit = {"scraper": {"metrics": True}, "old": {"expires": "2020-01-01"}, "unset": {"key": "${ELSEWHERE}"}}
    assert key_given(**unfit, narrow={"routes": ["small"]}, agent={}, later={}) == "agent"


@pytest.mark.parametrize("lesser", [{}, {"narrow": {"routes": ["small"]}}])
def test_an_agent_is_not_given_an_admin_key_unasked(key_given, lesser):
    with pytest.raises(UserError, match=r"no key for route auto .* Add one to `keys`"):
        key_given("auto", **lesser)


def test_an_agent_gets_any_key_that_the_user_names(key_given, monkeypatch):
    monkeypatch.setenv("STOKER_API_KEY", "boss")
    assert key_given(agent={}) == "boss"
