"""Real engines, launched and attached through `Fleet`."""

import json
import os
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import aiohttp
import psutil
import pytest

from tests.support.fleets import apply, ask, is_running, open_fleet, read_all, request, until

pytestmark = pytest.mark.timeout(900)

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
MOE_MODEL = "ibm-granite/granite-3.1-1b-a400m-instruct"
SYSTEM = {"role": "system", "content": "You answer questions about geography, briefly and plainly. " * 20}
QUESTION = {"role": "user", "content": "What is the capital of France?"}


@pytest.fixture
async def fleet(tmp_path):
    async with open_fleet(tmp_path) as fleet:
        yield fleet


def chat(backend, *messages, **fields):
    return {"model": backend.capabilities.model, "messages": messages, "max_tokens": 16, "temperature": 0, **fields}


async def streamed_text(backend):
    content = await read_all(await backend.send(request(chat(backend, QUESTION, stream=True))))
    events = [json.loads(line[6:]) for line in content.splitlines() if line.startswith(b"data: {")]
    return "".join(choice["delta"].get("content") or "" for event in events for choice in event["choices"])


async def cached_on_a_second_turn(backend):
    first = await ask(backend, chat(backend, SYSTEM, QUESTION))
    turns = [{"role": "assistant", "content": first["choices"][0]["message"]["content"]}, QUESTION]
    second = await ask(backend, chat(backend, SYSTEM, QUESTION, *turns))
    return second["usage"]["prompt_tokens_details"]["cached_tokens"] / first["usage"]["prompt_tokens"]


def engine_process():
    (process,) = [child for child in psutil.Process().children() if "--port" in child.cmdline()]
    return process


def url_of(process):
    command = process.cmdline()
    return f"http://127.0.0.1:{command[command.index('--port') + 1]}"


async def status_without_the_key(process):
    body = {"model": "any", "messages": [QUESTION], "max_tokens": 1}
    async with aiohttp.request("POST", f"{url_of(process)}/v1/chat/completions", json=body) as answer:
        return answer.status


async def test_sglang_is_launched_behind_a_key_reports_its_cache_and_leaves_no_process(fleet, sglang_backend):
    backend = await apply(fleet, sglang=sglang_backend)
    await backend.ready()
    capabilities = backend.capabilities
    assert (capabilities.model, capabilities.serves, capabilities.images) == (MODEL, "chat", False)
    assert capabilities.slots and not capabilities.request_fields
    assert capabilities.tools is False, "this model's template has no tools, so no parser can be detected"

    assert "Paris" in await streamed_text(backend)
    assert await cached_on_a_second_turn(backend) > 0.9

    process = engine_process()
    family = [process, *process.children(recursive=True)]
    key = process.environ()["STOKER_ENGINE_KEY"]
    assert len(family) > 1 and not any(key in " ".join(member.cmdline()) for member in family)
    assert await status_without_the_key(process) == 401

    await apply(fleet, sglang=sglang_backend, attached={"engine": "sglang", "url": url_of(process), "api_key": key})
    assert fleet.backends["attached"].capabilities == capabilities

    await fleet.close()
    await until(lambda: not any(is_running(member.pid) for member in family))


async def test_llama_cpp_python_streams_a_chat_behind_a_key(fleet, llama_cpp_python):
    backend = await apply(fleet, python=llama_cpp_python)
    await backend.ready()
    assert (backend.capabilities.tools, backend.capabilities.slots) == (False, 1)
    assert "Paris" in await streamed_text(backend)
    assert await status_without_the_key(engine_process()) == 401


async def test_llama_cpp_gives_one_request_the_whole_context_and_recovers_from_a_kill(fleet):
    backend = await apply(fleet, llama={"engine": "llama.cpp", "model": MODEL, "args": ["-t", "1", "--parallel", "2"]})
    await backend.ready()
    assert (backend.capabilities.context, backend.capabilities.slots, backend.capabilities.tools) == (8192, 2, False)
    assert await cached_on_a_second_turn(backend) > 0.9
    assert await status_without_the_key(engine_process()) == 401

    os.kill(engine_process().pid, signal.SIGKILL)
    await until(lambda: backend.status().state == "down")
    assert "Paris" in await streamed_text(backend)
    assert backend.status().restarts == 1


async def test_llama_cpp_embeds_an_input_longer_than_its_default_batch(fleet):
    settings = {"engine": "llama.cpp", "model": MODEL, "serves": "embedding", "context": 1024, "args": ["-t", "1"]}
    answer = await ask(await apply(fleet, llama=settings), {"input": "word " * 600}, endpoint="embeddings")
    assert len(answer["data"][0]["embedding"]) == 576


async def test_an_moe_model_keeps_its_context_and_calls_tools_with_a_template_that_can(fleet):
    template = str(Path(__file__).with_name("granite-tools.jinja"))
    settings = {"engine": "llama.cpp", "model": MOE_MODEL, "chat_template": template, "args": ["-t", "1"]}
    backend = await apply(fleet, moe=settings)
    await backend.ready()
    assert (backend.capabilities.context, backend.capabilities.tools) == (32768, True)

    city = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
    tools = [
        {"type": "function", "function": {"name": "weather", "description": "A city's weather", "parameters": city}}
    ]
    question = {"role": "user", "content": "What is the weather in Paris?"}
    answer = await ask(backend, chat(backend, question, tools=tools, tool_choice="required", max_tokens=64))
    assert answer["choices"][0]["message"]["tool_calls"][0]["function"]["name"] == "weather"


def test_requests_that_fit_the_context_only_one_at_a_time_all_succeed(launch):
    gateway = launch(backends={"llama": {"engine": "llama.cpp", "model": MODEL, "context": 512}})
    prompts = [[{"role": "user", "content": f"{number} " * 150}] for number in range(3)]  # far denser than estimated
    with ThreadPoolExecutor() as pool:
        assert [reply.status for reply in pool.map(lambda each: gateway.chat(each, max_tokens=8), prompts)] == [200] * 3
