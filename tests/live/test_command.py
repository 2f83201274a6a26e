"""Real servers that are launched from a command, and llama-server as a router of several models."""

import pytest

from backends.llama.choice import find_llama_server
from backends.models.resolve import resolve_gguf
from tests.live.conftest import MODEL, installed
from tests.support.fleets import apply, open_fleet
from tests.support.fleets import until as eventually
from tests.support.gateways import free_port, until

pytestmark = pytest.mark.timeout(900)

QUESTION = [{"role": "user", "content": "What is the capital of France?"}]


def test_two_llama_cpp_python_servers_take_turns_and_an_idle_one_is_unloaded(launch, pytestconfig):
    python, model = installed(pytestconfig, "llama-cpp-python/bin/python"), resolve_gguf(MODEL)
    command = [python, "-m", "llama_cpp.server", "--model", str(model), "--n_threads", "1", "--n_threads_batch", "1"]
    backend = {"engine": "command", "command": [*command, "--port", "{port}"]}
    backends = {"one": backend, "two": backend | {"args": ["--seed", "2"], "idle_unload": "2s"}}
    gateway = launch(backends=backends, memory={"ram": f"{model.stat().st_size * 3 // 2}B"})
    for name in backends:
        answer = gateway.chat(QUESTION, model=name, max_tokens=12, temperature=0).json
        assert "Paris" in answer["choices"][0]["message"]["content"]
    assert gateway.backend("one")["state"] == "unloaded"
    until(lambda: not any("llama_cpp.server" in each.cmdline() for each in gateway.children()), 30)


async def test_the_context_of_a_routers_model_is_learned(tmp_path):
    (tmp_path / "models").mkdir()
    for name in ("first", "second"):
        (tmp_path / "models" / f"{name}.gguf").symlink_to(resolve_gguf(MODEL))
    port = str(free_port())
    command = [str(find_llama_server()), "--models-dir", str(tmp_path / "models"), "-c", "768", "-t", "1"]
    command += ["--offline", "--port", "{port}"]
    settings = {"args": ["--port", port], "env": {"HOME": str(tmp_path)}, "api_key": "dummy"}
    attached = {"engine": "llama.cpp", "url": f"http://127.0.0.1:{port}", "model": "second", "api_key": "dummy"}
    async with open_fleet(tmp_path) as fleet:
        await (await apply(fleet, router={"engine": "command", "command": command, **settings}, it=attached)).ready()
        await eventually(lambda: fleet.backends["it"].capabilities.context, 60)
        assert (fleet.backends["it"].capabilities.model, fleet.backends["it"].capabilities.context) == ("second", 768)
