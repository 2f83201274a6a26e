import asyncio
import socket

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer as Server

from backends import attached
from backends.interface import Capabilities, NotSent, QueueFull, RateLimited
from tests.support.fleets import apply, ask, open_fleet, read_all, request, until

MODELS = {"data": [{"id": "own", "max_model_len": 4096}]}


def props(context=2048, **caps):
    return {
        "default_generation_settings": {"n_ctx": context},
        "total_slots": 4,
        "modalities": {"vision": False},
        "chat_template_caps": caps,
    }


@pytest.fixture
async def fleet(tmp_path):
    async with open_fleet(tmp_path) as fleet:
        yield fleet


@pytest.fixture
async def serve():
    """Starts a server that has these pages, and answers a chat with where and how it was asked."""
    servers = []

    async def start(pages, port=0):
        async def page(asked):
            return web.json_response(pages[asked.path]) if asked.path in pages else web.Response(status=404)

        async def chat(asked):
            return web.json_response({"port": asked.url.port, "authorization": asked.headers.get("Authorization")})

        app = web.Application()
        app.add_routes([web.post("/v1/chat/completions", chat), web.get("/{path:.*}", page)])
        servers.append(server := Server(app, port=port))
        await server.start_server()
        server.url = f"http://127.0.0.1:{server.port}"
        return server

    yield start
    for server in servers:
        await server.close()


@pytest.mark.parametrize("engine", ["llama.cpp", "sglang", "llama-cpp-python", "openai-compatible"])
@pytest.mark.parametrize("pages", [{}, {"/props": [1], "/v1/models": {"data": 7}}], ids=["none", "odd"])
async def test_a_server_that_tells_nothing_is_still_usable(fleet, serve, engine, pages):
    server = await serve(pages)
    backend = await apply(fleet, a={"engine": engine, "url": server.url, "local": True, "model": "m", "api_key": "k"})
    assumed = Capabilities(model="m", server=engine, cuts_long_prompts=engine not in ("llama.cpp", "sglang"))
    assert (backend.capabilities, backend.status().state) == (assumed, "ready")
    assert (await ask(backend))["authorization"] == "Bearer k"


@pytest.mark.parametrize("shows_calls", [True, False])
async def test_llama_cpp_has_tools_only_if_its_template_can_show_a_call(fleet, serve, shows_calls):
    server = await serve({"/props": props(supports_tools=True, supports_tool_calls=shows_calls), "/v1/models": MODELS})
    backend = await apply(fleet, a={"engine": "llama.cpp", "url": server.url})
    assert backend.capabilities == Capabilities(
        server="llama.cpp", model="own", context=2048, cuts_long_prompts=False, tools=shows_calls, images=False, slots=4
    )


async def test_the_configs_word_comes_first_and_follows_a_reload(fleet, serve):
    settings = {"engine": "llama.cpp", "url": (await serve({"/props": props(supports_tools=False)})).url}
    backend = await apply(fleet, a={**settings, "context": 100, "tools": True, "max_concurrent": 1})
    assert (backend.capabilities.context, backend.capabilities.tools, backend.capabilities.slots) == (100, True, 1)
    backend = await apply(fleet, a=settings)
    assert (backend.capabilities.context, backend.capabilities.tools, backend.capabilities.slots) == (2048, False, 4)


async def test_what_an_attached_sglang_lacks_is_said_once_and_made_up_for(fleet, serve, caplog):
    pages = {"/v1/models": MODELS, "/server_info": {"enable_cache_report": False, "tool_call_parser": None}}
    urls = [(await serve(pages)).url for _ in range(2)]
    capabilities = (await apply(fleet, a={"engine": "sglang", "model": "org/model:q4", "url": urls})).capabilities
    assert (capabilities.model, capabilities.context, capabilities.tools) == ("own", 4096, False)
    assert capabilities.request_fields == {"return_cached_tokens_details": True}
    assert (caplog.text.count("--enable-cache-report"), caplog.text.count("--tool-call-parser")) == (1, 1)


@pytest.mark.parametrize(("model", "expected"), [(None, ("own", 4096)), ("own", ("own", 4096)), ("x", ("x", None))])
async def test_a_compatible_server_lends_a_context_only_to_the_model_it_lists(fleet, serve, model, expected):
    url = (await serve({"/v1/models": MODELS})).url
    backend = await apply(fleet, a={"engine": "openai-compatible", "url": url, "local": True, "model": model})
    assert (backend.capabilities.model, backend.capabilities.context) == expected


async def test_urls_are_replicas_with_or_without_v1_and_the_smallest_context_counts(fleet, serve):
    one, two = await serve({"/props": props(8192)}), await serve({"/props": props(512)})
    backend = await apply(fleet, a={"engine": "llama.cpp", "url": [one.url, f"{two.url}/v1/"]})
    assert [(await ask(backend, replica=replica))["port"] for replica in (0, 1)] == [one.port, two.port]
    assert backend.capabilities.context == 512


async def test_an_engine_that_goes_and_comes_back_is_learned_afresh(fleet, serve):
    server = await serve({"/props": props(512)})
    port = server.port
    backend = await apply(fleet, a={"engine": "llama.cpp", "url": server.url})
    await server.close()
    with pytest.raises(NotSent):
        await ask(backend)
    await until(lambda: backend.status().state == "down")
    assert backend.status().replicas[0].unavailable_seconds > 0

    await serve({"/props": props(8192)}, port)
    await until(lambda: backend.status().state == "ready")
    assert (backend.capabilities.context, backend.status().replicas[0].epoch) == (8192, 1)


async def test_an_idle_engine_is_seen_to_go_and_return_and_is_probed_only_for_a_request(fleet, serve, monkeypatch):
    monkeypatch.setattr(attached, "PING_INTERVAL_SECONDS", 0.01)
    monkeypatch.setattr(attached, "UNREACHABLE_PROBE_INTERVAL_SECONDS", 0.01)
    server = await serve({"/props": props(512)})
    port, settings = server.port, {"engine": "llama.cpp", "url": server.url}
    await apply(fleet, a=settings, remote=settings | {"local": False, "price": {"input": 1, "output": 1}})
    await server.close()
    await until(lambda: fleet.backends["a"].state == "down")
    assert fleet.backends["remote"].state == "ready"

    await serve({"/props": props(8192)}, port)
    backend = fleet.backends["a"]
    await until(lambda: backend.state == "ready")
    assert backend.capabilities.context == 512
    await backend.ready()
    assert backend.capabilities.context == 8192


async def test_an_engine_that_is_not_up_yet_does_not_stop_the_start(fleet, serve):
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        port = reserved.getsockname()[1]
        backend = await apply(fleet, a={"engine": "llama.cpp", "url": f"http://127.0.0.1:{port}"})
    assert backend.status().state == "down"

    await serve({"/props": props()}, port)
    await backend.ready()
    assert (backend.status().state, backend.capabilities.context) == ("ready", 2048)


async def test_the_queue_is_bounded_and_a_waiter_that_leaves_frees_its_place(fleet, serve):
    url = (await serve({})).url
    backend = await apply(fleet, a={"engine": "sglang", "url": url, "max_concurrent": 1, "max_queue": 1})
    entry = await backend.send(request())
    leaving = asyncio.create_task(backend.send(request()))
    await until(lambda: backend.status().waiting == 1)
    with pytest.raises(QueueFull):
        await ask(backend)

    leaving.cancel()
    await until(lambda: backend.status().waiting == 0)
    admitted_as_it_leaves = asyncio.create_task(backend.send(request()))
    await until(lambda: backend.status().waiting == 1)
    entry.close()
    admitted_as_it_leaves.cancel()

    await read_all(await backend.send(request()))
    assert (backend.status().waiting, backend.status().replicas[0].in_flight) == (0, 0)


async def test_a_cooling_replica_shows_in_the_status_but_only_a_rate_limited_one_is_refused(fleet, serve):
    backend = await apply(fleet, a={"engine": "sglang", "url": [(await serve({})).url] * 2})
    for _ in range(3):
        backend.failed(0, "500")
    backend.failed(1, "429", retry_after_seconds=30)
    cooling, limited = backend.status().replicas
    assert (cooling.unavailable_seconds > 0, cooling.rate_limited, limited.rate_limited) == (True, False, True)
    assert 0 < limited.unavailable_seconds <= 30
    assert "port" in await ask(backend, replica=0)
    with pytest.raises(RateLimited):
        await ask(backend, replica=1)


async def test_a_cloud_backend_takes_a_slot_like_any_other(fleet, serve):
    url = (await serve({})).url
    backend = await apply(fleet, a={"engine": "cloud", "model": "openai/gpt-4o", "url": url, "api_key": "k"})
    response = await backend.send(request())
    assert (backend.capabilities.model, backend.status().replicas[0].in_flight) == ("gpt-4o", 1)
    assert b"Bearer k" in await read_all(response)
    assert backend.status().replicas[0].in_flight == 0


@pytest.mark.parametrize("status", [502, 503, 504])
async def test_an_idle_engine_is_seen_to_die_behind_a_proxy_and_a_refusal_shows_it_is_back(fleet, monkeypatch, status):
    monkeypatch.setattr(attached, "PING_INTERVAL_SECONDS", 0.01)
    monkeypatch.setattr(attached, "UNREACHABLE_PROBE_INTERVAL_SECONDS", 0.01)
    statuses = [200]

    async def proxy(_):
        return web.json_response(MODELS, status=statuses[-1])

    app = web.Application()
    app.router.add_get("/{path:.*}", proxy)
    async with Server(app) as server:
        backend = await apply(fleet, a={"engine": "vllm", "url": str(server.make_url(""))})
        statuses.append(status)
        await until(lambda: backend.state == "down")
        assert str(status) in backend.status().last_error
        statuses.append(401)
        await until(lambda: backend.state == "ready")
