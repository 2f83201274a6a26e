"""The starter model on real llama.cpp, through the `stoker` command. The first run downloads both."""

import psutil
import pytest

from gateway.config.starter import STARTER_MODEL
from tests.support.gateways import InProcess, in_order, local, until
from tests.support.upstreams import OpenAIUpstream, Turn

pytestmark = pytest.mark.timeout(1200)

LLAMA = {"engine": "llama.cpp", "model": STARTER_MODEL, "context": 1024, "args": ["--threads", "1"]}
QUESTION = [{"role": "user", "content": "What is the capital of France?"}]


def engines_of(gateway):
    return [child for child in gateway.children() if child.name() == "llama-server"]


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_it_answers_caches_fails_over_when_killed_recovers_and_dies_with_stoker(tmp_path, stack):
    spare = stack.enter_context(OpenAIUpstream(Turn("Spare.")))
    config = {"backends": {"llama": LLAMA, "spare": local(spare)}, "routes": in_order("llama", "spare")}
    gateway = stack.enter_context(InProcess(tmp_path, config))
    chat = gateway.openai().chat.completions

    stream = chat.create(model="auto", messages=QUESTION, temperature=0, max_tokens=20, stream=True)
    text = "".join(chunk.choices[0].delta.content or "" for chunk in stream)
    second = gateway.chat([*QUESTION, {"role": "assistant", "content": text}, *QUESTION], max_tokens=4)
    assert "Paris" in text
    assert gateway.record(second.id)["usage"]["cached_tokens"] > 30

    with gateway.begin({"max_tokens": 900, "ignore_eos": True}) as under_way:
        until(lambda: gateway.backend("llama")["in_flight"])
        engines_of(gateway)[0].kill()
        assert b"x-stoker-backend: spare" in under_way.recv(65536)
    until(lambda: gateway.chat(max_tokens=1).backend == "llama", 60)
    assert gateway.backend("llama")["restarts"] == 1

    (engine,) = engines_of(gateway)
    gateway.process.kill()
    until(lambda: is_gone(engine), 30)


def test_it_returns_embeddings(launch):
    gateway = launch(backends={"vectors": LLAMA | {"serves": "embedding"}})
    answer = gateway.openai().embeddings.create(model="auto", input=["a cat", "a tax form"], encoding_format="float")
    first, second = (item.embedding for item in answer.data)
    assert (len(first), first != second, answer.usage.prompt_tokens > 0) == (576, True, True)
    assert gateway.request("/v1/embeddings", {"input": "word " * 2000}).status == 400
