"""What servers say of themselves."""

import pytest

from backends.config import BackendConfig
from backends.engines import ENGINES

INSTANCE = {"id": "gemma:2", "config": {"context_length": 4096, "parallel": 4}}
GEMMA = {"type": "llm", "key": "gemma", "max_context_length": 262144, "loaded_instances": [INSTANCE]}
LM_STUDIO = {
    "/api/v1/models": {
        "models": [
            {"type": "embedding", "key": "nomic", "max_context_length": 2048, "loaded_instances": []},
            GEMMA | {"capabilities": {"vision": True, "trained_for_tool_use": True}},
        ]
    }
}


async def probe(engine, pages, **settings):
    async def get(path, question=None):
        return pages.get(path)

    config = BackendConfig(engine=engine, url="http://127.0.0.1:1", local=True, **settings)
    return await ENGINES[engine].probe(get, config)


def listing(*models):
    return {"/v1/models": {"data": list(models)}}


@pytest.mark.parametrize("model", [None, "gemma", "gemma:2"])
async def test_lm_studio_has_the_context_with_which_the_model_was_loaded(model):
    told = await probe("lm-studio", LM_STUDIO, model=model)
    assert (told.model, told.context, told.slots, told.tools, told.images) == (model or "gemma:2", 4096, 4, True, True)


async def test_a_model_that_lm_studio_has_not_loaded_has_no_known_context():
    told = await probe("lm-studio", LM_STUDIO, model="nomic")
    assert (told.serves, told.context, len(told.notes)) == ("embedding", None, 1)


async def test_an_older_lm_studio():
    told = await probe(
        "lm-studio", {"/api/v0/models": {"data": [{"id": "a", "type": "vlm", "loaded_context_length": 9}]}}
    )
    assert (told.model, told.context, told.images, told.tools) == ("a", 9, True, None)


async def test_vllms_adapter_has_the_context_of_its_model():
    pages = listing({"id": "base", "max_model_len": 8192}, {"id": "sql", "parent": "base", "max_model_len": None})
    assert (await probe("vllm", pages, model="sql")).context == 8192


async def test_llama_server_as_a_router_is_asked_about_the_model():
    props = {"/props": {"role": "router"}, "/props?model=org%2Fb%3AQ4": {"default_generation_settings": {"n_ctx": 768}}}
    told = await probe("llama.cpp", listing({"id": "a"}, {"id": "org/b:Q4"}) | props, model="org/b:Q4")
    assert (told.model, told.context) == ("org/b:Q4", 768)


@pytest.mark.parametrize(
    ("name", "owner", "server", "context", "cuts"),
    [
        ("qwen3:8b", "library", "ollama", None, True),
        ("someone/model:latest", "someone", "ollama", None, True),
        ("gemma", "organization_owner", "lm-studio", 4096, True),
        ("m", "llamacpp", "llama.cpp", None, False),
        ("m", "vllm", "vllm", None, False),
        ("m", "sglang", "sglang", None, False),
        ("m", "system", "", None, True),
    ],
)
async def test_a_compatible_server_is_recognised(name, owner, server, context, cuts):
    pages = listing({"id": name, "owned_by": owner}) | LM_STUDIO | {"/api/version": {"version": "0.24.0"}}
    told = await probe("openai-compatible", pages)
    assert (told.server, told.context, told.cuts_long_prompts) == (server, context, cuts)
