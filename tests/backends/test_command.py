"""Servers that are launched from the user's own command."""

import json
import sys
from pathlib import Path

import psutil
import pytest
from pydantic import ValidationError

from backends.config import BackendConfig
from backends.engines import command
from backends.engines.engine import LaunchError
from backends.launched.launch import refuse_if_exposed
from backends.sharing.pools import ALL_GPUS, RAM
from tests.support.fleets import apply, ask, is_running, open_fleet


def config(*parts, **settings):
    return BackendConfig(engine="command", command=[*parts, "--port", "{port}"], **settings)


async def test_servers_of_unknown_size_take_turns_behind_a_key_and_see_no_cloud_key(tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-dummy")
    parts = [
        sys.executable,
        str(Path(__file__).with_name("fake_engine.py")),
        "--folder",
        str(tmp_path),
        "--port={port}",
    ]
    one = {"engine": "command", "command": parts, "env": {"STOKER_ENGINE_KEY": "{key}", "CUDA_VISIBLE_DEVICES": ""}}
    async with open_fleet(tmp_path) as fleet:
        first = await ask(await apply(fleet, one=one, two=one | {"args": ["--context-length", "500"]}))
        second = await ask(fleet.backends["two"])
        assert (is_running(first), fleet.backends["two"].capabilities.context) == (False, 500)
        process = fleet.backends["two"].upstream._life.process
        port = next(each for each in psutil.Process(second).cmdline() if each.startswith("--port="))[7:]
        assert process.listening_hosts(int(port)) == {"127.0.0.1"}
    started = json.loads((tmp_path / f"{second}.json").read_text())
    assert not is_running(second) and "OPENAI_API_KEY" not in started["env"]
    assert len(started["env"]["API_KEY"]) > 32 and started["env"]["API_KEY"] not in str(started["argv"])


def test_its_size_is_that_of_the_weights_that_it_names_or_its_vram(tmp_path):
    (tmp_path / "m.gguf").write_bytes(b"x" * 100)

    def needs(*parts, **settings):
        fitted = command.prepare(config("server", *parts, **settings)).sizing.fit({RAM: 9000}, 0).needs
        return fitted[RAM], fitted[ALL_GPUS]

    assert [needs(f"--model={tmp_path}/m.gguf"), needs(vram=50), needs("x" * 5000)] == [(100, 0), (0, 50), (9000, 0)]


def test_vllm_is_kept_on_loopback():
    assert command.prepare(config("/opt/bin/vllm", "serve")).command[-2:] == ["--host", "127.0.0.1"]


def test_a_server_may_be_open_to_other_machines_only_where_its_command_says_so():
    refuse_if_exposed({"127.0.0.1", "::1"}, [])
    refuse_if_exposed({"0.0.0.0"}, ["--host=0.0.0.0"])
    with pytest.raises(LaunchError, match="other machines can reach it"):
        refuse_if_exposed({"0.0.0.0"}, ["--port", "8000"])


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        ({"engine": "command"}, "needs a `command`"),
        ({"engine": "command", "command": ["server", "--port", "8000"]}, "needs a `command`"),
        ({"engine": "command", "url": "http://127.0.0.1:1"}, "openai-compatible"),
        ({"engine": "sglang", "model": "m", "command": ["server", "{port}"]}, "only `engine: command`"),
    ],
)
def test_a_wrong_entry_is_refused(settings, complaint):
    with pytest.raises(ValidationError, match=complaint):
        BackendConfig(**settings)
