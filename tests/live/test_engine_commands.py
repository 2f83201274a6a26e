"""`stoker engine` and `stoker tune`, and what speculation shows in the gateway."""

import os
import subprocess

import pytest

from backends.llama.choice import find_llama_server
from backends.models.resolve import resolve_gguf
from gateway.config.starter import STARTER_MODEL
from tests.backends.fakes import FakeLlama
from tests.backends.placement.headers import moe
from tests.support.fleets import is_running
from tests.support.gateways import STOKER, Gateway, local, until
from tests.support.releases import TAG, Mirror
from tests.support.upstreams import OpenAIUpstream

pytestmark = pytest.mark.timeout(1200)  # the first run fetches an engine and a model


@pytest.fixture
def env(tmp_path):
    """An empty cache, and no llama-server of the user's."""
    return os.environ | {"HOME": str(tmp_path), "XDG_CACHE_HOME": str(tmp_path / "cache"), "PATH": os.defpath}


def stoker(env, *arguments):
    return subprocess.run([STOKER, *arguments], env=env, cwd=env["HOME"], capture_output=True, text=True, timeout=600)


def test_show_installs_nothing(env):
    assert "No llama.cpp is installed" in stoker(env, "engine", "show").stdout


def test_an_installed_release_is_shown_and_serves(env, stack, launch):
    mirror, real = stack.enter_context(Mirror()), find_llama_server()
    mirror.publish("", {"llama-server": f'#!/bin/sh\nexec "{real}" "$@"\n'})

    installed = stoker(env | {"STOKER_LLAMA_RELEASES": mirror.url}, "engine", "install")

    assert installed.returncode == 0, installed.stderr
    assert f"release {TAG}" in stoker(env, "engine", "show").stdout
    backend = {"engine": "llama.cpp", "model": str(resolve_gguf(STARTER_MODEL)), "context": 512, "args": ["-t", "1"]}
    assert launch(env, backends={"llama": backend}).chat(max_tokens=2).status == 200


def test_what_tune_keeps_is_what_serve_runs(env, tmp_path, launch):
    llama = FakeLlama(tmp_path, flags=["--threads"])
    backends = {"llama": llama.config(moe(tmp_path / "m.gguf", layers=2), "--best-threads", 1)}

    tuned = Gateway(tmp_path, {"backends": backends}).command("tune", env=env)

    assert tuned.stdout.splitlines()[-1].endswith("runs llama with: --threads 1"), tuned.stdout + tuned.stderr
    starts = len(llama.starts)
    launch(env, backends=backends)
    until(lambda: len(llama.starts) > starts, 60)
    assert llama.passed("--threads")[-1] == "1"


def test_tune_stops_when_its_time_is_up_and_leaves_no_engine(env, tmp_path):
    llama = FakeLlama(tmp_path)
    backends = {"llama": llama.config(moe(tmp_path / "m.gguf", layers=2), "--load-when", tmp_path / "never")}

    tuned = Gateway(tmp_path, {"backends": backends}).command("tune", "--minutes", "0.03", env=env)

    assert (tuned.returncode, "Allow more --minutes" in tuned.stderr) == (1, True)
    assert not any(is_running(start["pid"]) for start in llama.starts)


def test_tune_names_the_backends_that_it_can_tune(env, tmp_path, engine):
    backends = {"mine": {"engine": "llama.cpp", "model": "org/repo"}, "theirs": local(engine)}
    assert "These are: mine." in Gateway(tmp_path, {"backends": backends}).command("tune", "theirs", env=env).stderr


@pytest.mark.parametrize("path", ["/v1/chat/completions", "/v1/messages"])
@pytest.mark.parametrize("stream", [False, True])
def test_draft_acceptance_is_counted(start, stack, path, stream):
    engine = stack.enter_context(OpenAIUpstream(timings={"prompt_ms": 1, "draft_n": 40, "draft_n_accepted": 30}))
    gateway = start(backends={"llama": local(engine)})

    body = {"model": "auto", "messages": [{"role": "user", "content": "Hi"}], "max_tokens": 99, "stream": stream}
    gateway.request(path, body)

    assert until(lambda: gateway.metric("stoker_draft_tokens_total", backend="llama")) == 40
    assert gateway.metric("stoker_draft_accepted_tokens_total", backend="llama") == 30
