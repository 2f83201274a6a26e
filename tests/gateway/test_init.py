import json
import os
import socket
from datetime import date
from pathlib import Path

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from typer.testing import CliRunner

from backends.cloud.price_table import listing
from backends.placement.hardware import Hardware
from gateway.cli import app
from gateway.config.reader import read_config
from gateway.errors import UserError
from gateway.policy import Policy
from gateway.setup.cloud_models import PROVIDERS, reachable
from gateway.setup.hardware import this_machine
from gateway.setup.writer import Commented, render
from tests.backends.placement.headers import moe, write
from tests.support.gateways import HELLO, claude, local
from tests.support.properties import seeded
from tests.support.stores import ABLE, SMALL, WITH_TOOLS, filled, into_ollama, model_at

GIB = 2**30
CONFIG = Path("stoker.yaml")
KEYS = {provider.key_variable: "sk-secret" for provider in PROVIDERS}
AWKWARD_TEXT = st.lists(st.sampled_from("a1 :#-,[]{}*&!|>'\"\\%@~\t\r\n\0\x1b\x85\xa0\u2028é模")).map("".join)


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    for name in (*KEYS, "HF_HOME", "HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", "XDG_CACHE_HOME", "OLLAMA_HOST"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("OLLAMA_MODELS", str(tmp_path / "ollama"))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("gateway.commands.init.this_machine", lambda: Hardware((), 8 * GIB, 16 * GIB))
    return tmp_path


@pytest.fixture
def studio(home):
    folder = home / ".lmstudio/models/maker/repository"
    folder.mkdir(parents=True)
    return folder


def stoker(*words):
    return CliRunner().invoke(app, words, catch_exceptions=False).stdout


def init():
    stoker("init", "--yes")
    return read_config(CONFIG, os.environ)


def test_an_empty_machine_gets_the_trial_model_and_a_suggestion():
    assert "SmolLM2" in init().backends["local"].model
    assert "hf:unsloth/Qwen3-4B" in CONFIG.read_text()


def test_without_a_terminal_it_does_not_ask():
    assert "Wrote stoker.yaml" in stoker("init")


def test_a_config_is_never_overwritten():
    CONFIG.write_text("mine")
    with pytest.raises(UserError, match="exists already"):
        init()
    assert CONFIG.read_text() == "mine"


def test_a_model_with_tools_beats_a_larger_one_without(home, studio):
    model_at(studio / "large.gguf", ABLE)
    into_ollama(home / "ollama", "hf.co/maker/tools/8b", model_at(home / "new.gguf", template=WITH_TOOLS))
    assert init().backends["local"].model == "ollama:hf.co/maker/tools:8b"
    assert "cannot serve a coding agent: it is too small" in CONFIG.read_text()


def test_the_largest_model_that_fits_is_chosen(studio):
    model_at(studio / "small.gguf", template=WITH_TOOLS)
    able = model_at(studio / "able.gguf", ABLE, WITH_TOOLS)
    model_at(studio / "huge.gguf", {"layers": 40, "width": 8192, "experts": 0, "shared": 32768}, WITH_TOOLS)
    backend = init().backends["local"]
    assert (backend.model, backend.context) == (str(able), 65536)
    assert "hf:" not in CONFIG.read_text()


def test_files_that_cannot_chat_are_skipped(home, studio):
    whole = model_at(studio / "whole.gguf")
    for name in ("mmproj-F16.gguf", "mtp-model.gguf", "._model.gguf", "model.gguf.part", "a-00001-of-00002.gguf"):
        model_at(studio / name, ABLE, WITH_TOOLS)
    cut = model_at(studio / "cut.gguf", ABLE, WITH_TOOLS)
    os.truncate(cut, cut.stat().st_size - 100)
    large = {"blk.0.attn_q": (8192, 32768)}
    filled(write(studio / "vectors.gguf", "bert", {"block_count": 1, "pooling_type": 1}, large, template=WITH_TOOLS))
    filled(write(studio / "helper.gguf", "dflash", {"block_count": 1}, large, template=WITH_TOOLS))
    (studio / "page.gguf").write_text("<html>")
    (studio / "gone.gguf").symlink_to("nowhere")
    (studio / "loop").symlink_to(studio)
    into_ollama(home / "ollama", "library/pulling/latest", model_at(home / "new.gguf", ABLE, WITH_TOOLS)).unlink()

    told = stoker("init", "--yes")
    assert read_config(CONFIG, {}).backends["local"].model == str(whole)
    skipped = {line.split()[0] for line in told.splitlines() if "is skipped" in line}
    assert skipped == {"a-00001-of-00002", "cut", "vectors", "helper", "page", "gone", "pulling:latest"}


@pytest.mark.parametrize("name", ["my model: v2 #1", "模型 é", "${HOME} {a, b}", 'it\'s "x" \\n'])
def test_an_odd_file_name_is_kept(studio, name):
    file = model_at(studio / f"{name}.gguf")
    assert init().backends["local"].model == str(file)


def test_lm_studios_own_folder_is_followed(home, studio):
    file = model_at(home / "disk/maker/repository/model.gguf")
    (home / ".lmstudio/settings.json").write_text(json.dumps({"downloadsFolder": str(home / "disk")}), "utf-8-sig")
    assert init().backends["local"].model == str(file)


def test_a_split_model_in_the_hub_cache_is_named_by_its_first_link(home):
    repository = home / ".cache/huggingface/hub/models--maker--model"
    blobs, snapshot = repository / "blobs", repository / "snapshots/abc/Q4_K_M"
    for folder in (blobs, snapshot):
        folder.mkdir(parents=True)
    moe(blobs / "model.gguf", shard_tensors=8, **SMALL)
    for shard in sorted(blobs.iterdir()):
        (snapshot / shard.name).symlink_to(filled(shard.rename(blobs / shard.name[6:11])))
    assert init().backends["local"].model == str(snapshot / "model-00001-of-00002.gguf")


def test_a_file_that_only_ollama_can_run_is_left_to_it(home, monkeypatch):
    monkeypatch.setenv("OLLAMA_HOST", "0.0.0.0:11500")
    tensors = {"blk.0.attn_q": (256, 256), "v.blk.0.attn_q": (256, 256)}
    file = filled(write(home / "new.gguf", "gemma3", {"block_count": 1}, tensors))
    into_ollama(home / "ollama", "library/gemma3/4b", file)
    backend = init().backends["local"]
    assert (backend.engine, backend.model, backend.url) == ("ollama", "gemma3:4b", ("http://127.0.0.1:11500",))


@pytest.mark.parametrize("variables", [*([name] for name in KEYS), list(KEYS)], ids="+".join)
def test_a_key_gives_priced_models_and_a_budget_and_stays_secret(monkeypatch, variables):
    for name in variables:
        monkeypatch.setenv(name, "sk-secret")
    told = stoker("init", "--yes") + stoker("check") + CONFIG.read_text()
    assert all(f"${{{name}}}" in CONFIG.read_text() for name in variables)
    assert read_config(CONFIG, os.environ).budget.usd == 10
    assert not [word for word in ("sk-secret", "Warning", "deprecation") if word in told]


def test_a_retired_model_gives_way_to_its_successor(monkeypatch):
    retired = listing("anthropic/claude-sonnet-4-5")
    monkeypatch.setitem(PROVIDERS[0].models, "medium", ("sonnet", "claude-sonnet-4-5"))
    models = reachable(KEYS, date.fromisoformat(retired.retired_on))["anthropic"]
    assert models["medium"].model == f"anthropic/{retired.successor}"


def test_check_tells_of_a_retired_model_and_its_successor():
    CONFIG.write_text("backends: {old: {engine: cloud, model: anthropic/claude-sonnet-4-5}}")
    assert "Its successor is claude-sonnet-5-5" in stoker("check")


@pytest.mark.parametrize(
    ("key", "asked", "backends"),
    [
        ("ANTHROPIC_API_KEY", "claude-3-5-haiku-20241022", ("local", "anthropic-haiku")),
        ("ANTHROPIC_API_KEY", "claude-opus-5-5[1m]", ("anthropic-opus",)),
        ("ANTHROPIC_API_KEY", "gpt-6.2-sol", ("local", "anthropic-sonnet")),
        ("OPENAI_API_KEY", "gpt-5.4-mini", ("local", "openai-luna")),
        ("OPENAI_API_KEY", "gpt-5.3-codex", ("openai-sol",)),
        ("OPENAI_API_KEY", "gpt-6.3-astra", ("openai-astra",)),
        ("NO_KEY", "claude-sonnet-5-5", ("local",)),
    ],
)
def test_each_of_an_agents_tiers_has_a_route(studio, monkeypatch, key, asked, backends):
    model_at(studio / "able.gguf", ABLE, WITH_TOOLS)
    monkeypatch.setenv(key, "sk-secret")
    assert Policy(init()).resolve(asked, None).route.backends == backends


def test_background_calls_go_local_and_the_model_asked_for_does_the_work(
    studio, monkeypatch, start, engine, anthropic_api
):
    model_at(studio / "able.gguf", ABLE, WITH_TOOLS)
    monkeypatch.setenv("ANTHROPIC_API_KEY", "sk-secret")
    init()
    config = yaml.safe_load(CONFIG.read_text())
    scripted = {name: claude(anthropic_api, model=entry["model"]) for name, entry in config["backends"].items()}
    gateway = start(**config | {"backends": scripted | {"local": local(engine)}})
    bodies = [
        {"model": f"claude-{tier}-5-5", "max_tokens": 9, "messages": HELLO} for tier in ("haiku", "sonnet", "opus")
    ]
    answered = [gateway.request("/v1/messages", body).backend for body in bodies]
    assert answered == ["local", "anthropic-sonnet", "anthropic-opus"]


def test_a_card_is_seen_without_an_engine_or_a_connection(home, monkeypatch):
    (home / "nvidia-smi").write_text("#!/bin/sh\necho '23000, 24564, NVIDIA GeForce RTX 4090'\n")
    (home / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(home))
    monkeypatch.setattr("gateway.setup.hardware.likely_accelerators", lambda: ["cuda"])
    monkeypatch.setattr("backends.placement.bandwidth.remembered", lambda *_: ())
    monkeypatch.setattr(socket, "socket", lambda *_: pytest.fail("it opened a socket"))
    assert [card.free_bytes for card in this_machine().devices] == [23000 * 2**20]


@seeded
@given(AWKWARD_TEXT, AWKWARD_TEXT)
def test_any_text_and_comment_are_written_so_that_they_read_back(text, comment):
    written = render({"a": Commented({"b": Commented(text, comment), "c": [{"d": [text]}]}, comment)}, comment)
    assert yaml.safe_load(written) == {"a": {"b": text, "c": [{"d": [text]}]}}


@pytest.mark.parametrize("asked", ["claude-sonnet-4-6", "claude-opus-4-6", "claude-fable-5", "claude-sonnet-5-5"])
def test_a_claude_that_is_chosen_by_name_is_the_one_that_answers(monkeypatch, asked):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "sk-secret")
    assert [each.model for each in Policy(init()).resolve(asked, None).profiles] == [f"anthropic/{asked}"]
