"""Which address, key and fields a cloud backend's requests have. Nothing here leaves the loopback interface."""

import json
import os
import random
import subprocess
import sys

import pytest

from backends.cloud import account
from backends.cloud.account import Account
from backends.cloud.apis import native_providers
from backends.cloud.provider import Cloud
from backends.config import BackendConfig
from backends.extras import with_extra_body
from backends.http.base_url import BaseUrl
from backends.interface import NotSent, Outgoing
from backends.relay import Relay
from backends.server import Server
from tests.support.upstreams import OpenAIUpstream

CHAT = {"messages": [{"role": "user", "content": "Hi"}], "max_tokens": 5}
AWS = {"aws_access_key_id": "AKIADUMMY", "aws_secret_access_key": "dummy", "aws_region_name": "us-east-1"}


@pytest.fixture(autouse=True)
def no_credentials(monkeypatch, tmp_path):
    for name in list(os.environ):
        if name.endswith(("_KEY", "_TOKEN", "_API_BASE")) or name.startswith(("AWS_", "AZURE_", "GOOGLE_", "VERTEX")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")


@pytest.fixture
async def relay():
    relay = Relay()
    yield relay
    await relay.close()


@pytest.fixture
def sent(relay):
    """What a backend at `path` on a scripted upstream sends, whatever the answer."""

    async def sent(model, path="/v1", endpoint="chat/completions", body=CHAT, **settings):
        with OpenAIUpstream() as upstream:
            backend = Cloud(cloud(model, url=upstream.url + path, **settings), relay)
            (await backend.post(Outgoing(endpoint, json.dumps(body).encode()), on_close=lambda: None)).close()
            [request] = upstream.requests
            return request

    return sent


def cloud(model, **settings):
    return BackendConfig(engine="cloud", model=model, **settings)


def place(model, **settings):
    return Account.of(cloud(model, **settings)).places[0]


@pytest.mark.parametrize("provider", ["openrouter", "deepseek", "mistral", "groq", "perplexity", "scaleway"])
async def test_chat_reaches_a_provider_byte_for_byte(sent, provider):
    body = CHAT | {"provider": {"data_collection": "deny"}}
    request = await sent(f"{provider}/m", body=body, api_key="k")
    assert (request.path, request.headers["authorization"]) == ("/v1/chat/completions", "Bearer k")
    assert request.body == json.dumps(body).encode()


def test_no_native_provider_loads_litellm():
    program = """
import asyncio, sys
from backends.cloud.apis import native_providers
from backends.cloud.provider import Cloud
from backends.config import BackendConfig
for name in native_providers():
    asyncio.run(Cloud(BackendConfig(engine="cloud", model=f"{name}/m"), None).warm())
sys.exit("litellm" in sys.modules)
"""
    assert len(native_providers()) > 70
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0


@pytest.mark.parametrize(
    ("model", "url", "base"),
    [
        ("deepseek/m", "http://proxy", "http://proxy"),
        ("groq/m", "http://proxy/groq/", "http://proxy/groq"),
        ("mistral/m", "http://proxy", "http://proxy/v1"),
        ("openai/m", "http://proxy/chat/completions", "http://proxy"),
        ("anthropic/m", "https://api.anthropic.com/v1/messages", "https://api.anthropic.com/v1"),
        ("openrouter/a/b", " https://OpenRouter.ai/api ", "https://openrouter.ai/api/v1"),
        ("groq/m", "https://api.groq.com", "https://api.groq.com/openai/v1"),
        ("deepseek/m", "https://api.deepseek.com/v1", "https://api.deepseek.com/v1"),
        ("scaleway/m", (), "https://api.scaleway.ai/v1"),
        ("gemini/m", "http://proxy/v1beta/models/m:generateContent", "http://proxy/v1beta"),
        ("gemini/m", "https://generativelanguage.googleapis.com/", "https://generativelanguage.googleapis.com/v1beta"),
        ("azure/m", "https://a.example/openai/responses?api-version=1", "https://a.example"),
        ("azure_ai/m", "https://a.example/models", "https://a.example/models"),
        ("cohere_chat/m", "http://proxy/v2/chat", "http://proxy/v2/chat"),
    ],
)
def test_a_providers_url_leads_to_its_base(model, url, base):
    assert str(place(model, url=url).url) == base


@pytest.mark.parametrize(
    ("url", "chat"),
    [
        *((f"http://h{end}", "http://h/v1/chat/completions") for end in ("", "/", "/v1/", "/v1/models", "/v1/chat")),
        ("http://v1/team/v1/chat/completions/", "http://v1/team/v1/chat/completions"),
        ("http://h/v1beta/openai/models", "http://h/v1beta/openai/chat/completions"),
        ("http://h/api/chat/completions", "http://h/api/chat/completions"),
        ("http://h/embeddings", "http://h/embeddings/v1/chat/completions"),
        ("http://h/openai/deployments/d?api-version=1", "http://h/openai/deployments/d/chat/completions?api-version=1"),
    ],
)
def test_an_engines_url_leads_to_its_endpoints(url, chat):
    assert BaseUrl.parse(url).versioned().at("chat/completions") == chat


@pytest.mark.parametrize("path", ["/api", "/api/generate", "/v1/models"])
async def test_an_attached_engine_is_found_and_gets_the_extras(relay, path):
    with OpenAIUpstream() as upstream:
        extras = {"headers": {"Authorization": "Token t"}, "extra_body": {"top_k": 3}}
        config = BackendConfig(engine="vllm", url=upstream.url + path, **extras)
        server = Server(config.url[0], "k", config, relay)
        assert await server.probe(config)
        response = await server.post(Outgoing("chat/completions", json.dumps(CHAT).encode()), config, lambda: None)
        response.close()
    assert (response.status, upstream.requests[0].json["top_k"]) == (200, 3)
    assert all(each.headers.getall("authorization") == ["Token t"] for each in upstream.requests + upstream.probes)


def test_the_environments_key_goes_only_to_the_providers_host_or_the_environments(monkeypatch):
    monkeypatch.setenv("GROQ_API_KEY", "from-the-environment\n")
    assert place("groq/m").key == place("groq/m", url="https://api.groq.com/x").key == "from-the-environment"
    assert place("groq/m", url="https://api.groq.com.example").key == "none"
    monkeypatch.setenv("GROQ_API_BASE", "http://proxy/groq")
    assert (str(place("groq/m").url), place("groq/m").key) == ("http://proxy/groq", "from-the-environment")


def test_a_short_name_at_fireworks_is_spelt_out():
    assert Account.of(cloud("fireworks_ai/gpt-oss-120b")).model == "accounts/fireworks/models/gpt-oss-120b"


@pytest.mark.parametrize(
    ("model", "settings", "named"),
    [
        ("deepseek/m", {}, "DEEPSEEK_API_KEY"),
        ("scaleway/m", {}, "SCW_SECRET_KEY"),
        ("hosted_vllm/m", {}, "HOSTED_VLLM_API_BASE"),
        ("gemini/m", {}, "GEMINI_API_KEY"),
        ("xai/responses/m", {}, "XAI_API_KEY"),
        ("azure/m", {"api_key": "k"}, "AZURE_API_BASE"),
        ("azure/m", {"url": "https://a.example"}, "AZURE_API_KEY is not sent"),
        ("bedrock/m", {}, "AWS_ACCESS_KEY_ID"),
        ("bedrock/m", {"options": {"aws_access_key_id": "a"}}, "aws_secret_access_key"),
    ],
)
def test_a_missing_credential_is_named(model, settings, named):
    [lack] = Account.of(cloud(model, **settings)).lacks()
    assert named in lack


@pytest.mark.parametrize(
    ("model", "settings"),
    [
        ("deepseek/m", {"headers": {"Authorization": "Bearer k"}}),
        ("hosted_vllm/m", {"url": "http://h"}),
        ("azure/m", {"url": "https://a.example", "options": {"azure_ad_token": "t"}}),
        ("bedrock/m", {"options": AWS}),
    ],
)
def test_a_whole_account_lacks_nothing(model, settings):
    assert not list(Account.of(cloud(model, **settings)).lacks())


async def test_a_missing_extra_is_named_before_anything_is_tried(monkeypatch):
    monkeypatch.setattr(account, "find_spec", lambda name: None)
    backend = Cloud(cloud("vertex_ai/m", url="http://127.0.0.1:1", options={"vertex_credentials": "{}"}), None)
    assert "stoker-gateway[vertex]" in backend.capabilities.notes[0]
    with pytest.raises(NotSent, match="`vertex` extra"):
        await backend.post(Outgoing("chat/completions", b"{}"), on_close=lambda: None)


@pytest.mark.parametrize(
    ("model", "path", "reached"),
    [
        ("openrouter/a/b", "/v1", "/v1/chat/completions"),
        ("anthropic/claude-haiku-4-5", "", "/v1/messages"),
        ("azure/m", "/openai/deployments/d/chat/completions?api-version=2", "/openai/deployments/d/chat/completions"),
        ("azure_ai/m", "/models", "/models/chat/completions"),
        ("gemini/m", "/v1", "/v1/models/m:generateContent"),
        ("gemini/m", "/v1beta/openai/", "/v1beta/openai/chat/completions"),
    ],
)
async def test_headers_and_fields_reach_every_kind_of_provider(sent, model, path, reached):
    extras = {"headers": {"X-Team": "hunter2"}, "extra_body": {"novel": {"b": 2}, "mock_response": "Fake."}}
    request = await sent(model, path, body=CHAT | {"novel": {"a": 1, "b": 1}}, api_key="k", **extras)
    assert (request.path, request.headers["x-team"], request.json["novel"]) == (reached, "hunter2", {"a": 1, "b": 2})
    assert b"hunter2" not in request.body


async def test_bedrock_is_signed_for_with_its_options(sent):
    guardrail = {"guardrailIdentifier": "g", "guardrailVersion": "1"}
    request = await sent("bedrock/amazon.nova-lite-v1:0", "", options=AWS, extra_body={"guardrailConfig": guardrail})
    assert request.headers["authorization"].startswith("AWS4-HMAC-SHA256 Credential=AKIADUMMY/")
    assert request.json["guardrailConfig"] == guardrail


async def test_azure_takes_a_token_in_place_of_the_environments_key(sent, monkeypatch):
    monkeypatch.setenv("AZURE_API_KEY", "from-the-environment")
    request = await sent("azure/m", "", options={"azure_ad_token": "t", "api_version": "2026-10-01"})
    assert (request.headers["authorization"], request.headers.get("api-key")) == ("Bearer t", None)


def test_every_extra_value_arrives_and_every_other_stays():
    chance = random.Random(1)

    def tree(depth):
        names = chance.sample("abcd", chance.randint(1, 3))
        return {n: tree(depth - 1) if depth and chance.random() < 0.5 else chance.choice([1, None, [2]]) for n in names}

    def check(given, extra, result):
        assert result.keys() == given.keys() | extra.keys()
        for name, value in result.items():
            if isinstance(given.get(name), dict) and isinstance(extra.get(name), dict):
                check(given[name], extra[name], value)
            else:
                assert value == extra.get(name, given.get(name))

    for _ in range(200):
        given, extra = tree(3), tree(3)
        check(given, extra, json.loads(with_extra_body(json.dumps(given).encode(), "messages", extra)))
