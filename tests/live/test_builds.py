"""Compiling llama.cpp while conda-forge's build serves, and what the compiled one then does."""

import os
import subprocess
import time

import pytest

from backends.llama import conda
from backends.models.resolve import resolve_gguf
from gateway.config.starter import STARTER_MODEL
from tests.support.gateways import STOKER, Gateway, InProcess
from tests.support.releases import TAG, Mirror

pytestmark = pytest.mark.timeout(2400)

VERSES = "".join(f"Lamp {word} burns in the tower by the sea.\n" for word in ("one", "two", "three", "four", "five"))
COPY = [{"role": "user", "content": f"Repeat this exactly:\n{VERSES}"}]


def machine(folder, **env):
    """The environment of a user with an empty cache and no llama-server."""
    return {"XDG_CACHE_HOME": str(folder / "cache"), "PATH": os.defpath, **env}


def llama(**settings):
    return {"engine": "llama.cpp", "model": str(resolve_gguf(STARTER_MODEL)), "context": 1024, **settings}


def engine_command(env, action):
    return subprocess.run([STOKER, "engine", action], env=os.environ | env, capture_output=True, text=True).stdout


@pytest.fixture(scope="module")
def upgrade(tmp_path_factory):
    """A first start, asked a question every few seconds until it runs on its own build. Returns each reply."""
    folder = tmp_path_factory.mktemp("upgrade")
    env, replies = machine(folder, STOKER_LLAMA_BUILD="on"), []
    with InProcess(folder, {"backends": {"llama": llama()}}, env) as gateway:
        while gateway.backend("llama")["loads"] < 2:
            assert "could not be compiled" not in gateway.log, gateway.log
            replies.append((gateway.chat(max_tokens=2), "Installed" in gateway.log))
            time.sleep(2)
        replies.append((gateway.chat(max_tokens=2), True))
        (binary,) = folder.glob("cache/stoker/engines/source-*/llama-server")
        assert str(binary) in [child.exe() for child in gateway.children()]
    return env, binary, replies


def test_the_stopgap_answers_while_the_build_runs_and_no_request_fails(upgrade):
    env, _, replies = upgrade
    assert [reply.status for reply, _ in replies] == [200] * len(replies)
    assert not replies[0][1]
    assert "compiled for this processor" in engine_command(env, "show")


def test_a_real_binary_in_upstreams_layout_is_installed_and_serves(upgrade, tmp_path, stack, launch):
    _, binary, _ = upgrade
    mirror = stack.enter_context(Mirror())
    mirror.publish("", {program.name: program for program in binary.parent.glob("llama-*")})
    env = machine(tmp_path, STOKER_LLAMA_RELEASES=mirror.url)

    assert launch(env, backends={"llama": llama()}).chat(max_tokens=2).status == 200
    assert f"release {TAG}" in engine_command(env, "show")


def test_speculation_leaves_a_greedy_answer_as_it_is(upgrade, launch):
    gateway = launch(upgrade[0], backends={"on": llama(), "off": llama(speculate=False)})

    on, off = (gateway.chat(COPY * 2, model=name, temperature=0, max_tokens=60) for name in ("on", "off"))

    assert on.json["choices"][0]["message"] == off.json["choices"][0]["message"]
    assert gateway.metric("stoker_draft_accepted_tokens_total", backend="on") > 10
    assert gateway.metric("stoker_draft_tokens_total", backend="off") == 0


def test_nothing_is_drafted_from_an_earlier_request(upgrade, launch):
    gateway = launch(upgrade[0], backends={"llama": llama()})
    question = [{"role": "user", "content": "Why is the sky blue?"}]

    # The second answer repeats the first word for word, so a shared pool of n-grams would draft all of it.
    answers = [gateway.chat(question, temperature=0, max_tokens=90).json for _ in range(2)]

    assert answers[1]["timings"].get("draft_n_accepted", 0) == answers[0]["timings"].get("draft_n_accepted", 0) < 30


@pytest.mark.parametrize("build", ["compiled", "stopgap"])
def test_every_token_has_its_logprobs(upgrade, launch, build):
    conda.install_engine()
    binary = upgrade[1] if build == "compiled" else conda.engine_binary()
    gateway = launch(backends={"llama": llama(binary=str(binary))})

    answer = gateway.chat(COPY * 2, temperature=0, max_tokens=60, logprobs=True, top_logprobs=2).json

    assert {len(token["top_logprobs"]) for token in answer["choices"][0]["logprobs"]["content"]} == {2}


def test_tune_times_the_real_engine(upgrade, tmp_path):
    command = [STOKER, "tune", "--config", Gateway(tmp_path, {"backends": {"llama": llama()}}).path]

    with subprocess.Popen(command, env=os.environ | upgrade[0], stdout=subprocess.PIPE, text=True) as tuning:
        has_compared = any("speed of chat" in line for line in tuning.stdout)
        tuning.terminate()

    assert has_compared
