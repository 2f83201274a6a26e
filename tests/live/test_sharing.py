"""Two real models and room for one, under mixed traffic."""

import random
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import pytest

from tests.support.gateways import until

pytestmark = pytest.mark.timeout(900)

MODELS = {"small": "HuggingFaceTB/SmolLM2-135M-Instruct", "granite": "ibm-granite/granite-3.1-1b-a400m-instruct"}
ROOM_MIB = 1650
CLIENTS, REQUESTS = 12, 96
# Without a system message, each template puts in a long one, and reading it would take most of the time.
QUESTION = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Hello"}]


def test_two_models_take_turns_and_no_request_fails(launch):
    settings = {"engine": "llama.cpp", "context": 1024, "args": ["--threads", "1", "--device", "none"]}
    gateway = launch(
        memory={"ram": f"{ROOM_MIB}MiB"}, backends={name: settings | {"model": model} for name, model in MODELS.items()}
    )
    until(lambda: all(gateway.backend(name)["memory"] for name in MODELS), 600)
    until(lambda: [gateway.backend(name)["state"] for name in MODELS] == ["ready", "unloaded"])
    assert gateway.metric("stoker_backend_planned_bytes") > ROOM_MIB * 2**20

    names = random.Random(0).choices(list(MODELS), k=REQUESTS)
    create = gateway.openai().chat.completions.create

    def ask(name):
        chunks = list(create(model=name, messages=QUESTION, max_tokens=2, temperature=0, stream=True))
        held = [backend["memory"]["allocated_bytes"].get("ram", 0) for backend in gateway.status()["backends"]]
        assert sum(held) <= ROOM_MIB * 2**20
        return any(choice.finish_reason for chunk in chunks for choice in chunk.choices)

    with ThreadPoolExecutor(CLIENTS) as clients:
        assert all(clients.map(ask, names))

    loads = gateway.metric("stoker_backend_loads_total")
    alternations = sum(one != other for one, other in pairwise(names))
    print(f"{REQUESTS} requests, {alternations} alternations, {loads:g} loads")
    assert 2 <= loads <= alternations / 3
    assert gateway.metric("stoker_attempts_total") == gateway.metric("stoker_attempts_total", outcome="ok")
    assert gateway.metric("stoker_backend_restarts_total") == 0
