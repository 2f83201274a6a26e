"""Commands in a shell that lacks the secrets which the config names."""

import json

import pytest

from gateway.commands.settings import load, load_for_engines, load_for_ledger
from gateway.config.errors import ConfigError
from tests.support.gateways import HELLO, Gateway, local, paid

KEYS = [{"name": "boss", "key": "${BOSS_KEY}", "admin": True}]


def test_commands_that_call_no_backend_need_no_cloud_key(start, openai_api, monkeypatch):
    monkeypatch.setenv("CLOUD_KEY", "sk-up")
    gateway = start(backends={"big": paid(openai_api, api_key="${CLOUD_KEY}")})
    monkeypatch.delenv("CLOUD_KEY")
    reply = gateway.chat()
    assert gateway.command("feedback", "accept").stdout == f"Accepted request {reply.id}.\n"
    gateway.__exit__()

    request = json.dumps({"model": "auto", "messages": HELLO})
    assert json.loads(gateway.command("report", "--json").stdout)["total"]["accepted"] == 1
    assert json.loads(gateway.command("replay", "--json").stdout)["requests"] == 1
    assert json.loads(gateway.command("explain", "-", "--json", input=request).stdout)["backend"] == "big"
    assert "no value for CLOUD_KEY" in gateway.command("check").stderr


def test_without_a_key_for_the_running_stoker_feedback_says_how_to_give_one(start, engine, monkeypatch):
    monkeypatch.setenv("BOSS_KEY", "secret-boss")
    gateway = start(backends={"small": local(engine)}, keys=KEYS)
    monkeypatch.delenv("BOSS_KEY")
    assert "Set STOKER_API_KEY" in gateway.command("feedback", "accept").stderr


@pytest.mark.parametrize(
    ("loader", "needed"),
    [
        (load, {"BOSS_KEY", "CLOUD_KEY", "ENGINE_KEY", "HUB_TOKEN", "LEDGER_URL"}),
        (load_for_engines, {"ENGINE_KEY", "HUB_TOKEN", "LEDGER_URL"}),
        (load_for_ledger, {"LEDGER_URL"}),
    ],
)
def test_each_kind_of_command_needs_only_the_variables_that_it_uses(tmp_path, engine, monkeypatch, loader, needed):
    backends = {
        "big": paid(engine, api_key="${CLOUD_KEY}"),
        "small": local(engine, api_key="${ENGINE_KEY}"),
        "own": {"engine": "llama.cpp", "model": "hf:org/repo", "env": {"HF_TOKEN": "${HUB_TOKEN}"}},
    }
    path = Gateway(tmp_path, {"backends": backends, "keys": KEYS, "database": "${LEDGER_URL}"}).path
    names = ("BOSS_KEY", "CLOUD_KEY", "ENGINE_KEY", "HUB_TOKEN", "LEDGER_URL")

    def is_needed(missing):
        for name in names:
            monkeypatch.setenv(name, "" if name == missing else "sqlite:///ledger")
        try:
            loader(path)
        except ConfigError as error:
            return missing in str(error)
        return False

    assert set(filter(is_needed, names)) == needed
