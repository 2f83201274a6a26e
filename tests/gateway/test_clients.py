"""What real clients send beside a plain JSON body: origins, encodings, key headers and nearly right paths."""

import codecs
import gzip
import json
import random
import zlib

import httpx
import pytest
from pydantic import ValidationError

from gateway.config.model import ServerConfig
from gateway.config.reader import read_config
from gateway.errors import UserError
from gateway.failures import Failure
from gateway.web.encodings import decompressed, zstd
from tests.support.gateways import HELLO, Gateway, InThread, claude, in_order, local, paid
from tests.support.upstreams import AnthropicUpstream, OpenAIUpstream, Turn

KEY = "boss-key-0123456789abcdef"
APP = "app://obsidian.md"
CHAT = {"model": "auto", "messages": HELLO, "max_tokens": 9}
BODY = json.dumps(CHAT).encode()
COMPRESSORS = [
    ("gzip", gzip.compress),
    ("X-Gzip", lambda body: gzip.compress(body[:9]) + gzip.compress(body[9:])),
    ("deflate", zlib.compress),
    ("deflate", lambda body: zlib.compress(body, wbits=-15)),
    ("zstd", zstd.compress),
    ("zstd", lambda body: zstd.compress(body[:9]) + zstd.compress(body[9:])),
]


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    with OpenAIUpstream() as engine, AnthropicUpstream() as anthropic:
        config = {
            "server": {"cors": [APP, "moz-extension://*"]},
            "keys": [{"name": "boss", "key": KEY, "admin": True}],
            "backends": {"org/small": local(engine), "big": paid(engine), "claude": claude(anthropic)},
            "routes": in_order("org/small") | {"both": {"backends": ["big", "org/small"], "strategy": "ordered"}},
        }
        with InThread(tmp_path_factory.mktemp("clients"), config) as gateway:
            gateway.engine, gateway.anthropic_api = engine, anthropic
            yield gateway


def preflight(gateway, origin):
    asked = {"method": "POST", "headers": "authorization,x-stainless-os", "private-network": "true"}
    headers = {f"access-control-request-{name}": value for name, value in asked.items()} | {"origin": origin}
    return httpx.options(f"{gateway.url}/v1/chat/completions", headers=headers, verify=False)


@pytest.mark.parametrize("origin", [APP, "moz-extension://3f2a"])
def test_a_listed_origins_preflight_passes_without_a_key(gateway, origin):
    reply = preflight(gateway, origin)
    allowed = [reply.headers[f"access-control-allow-{name}"] for name in ("origin", "headers", "private-network")]
    assert (reply.status_code, allowed) == (200, [origin, "authorization,x-stainless-os", "true"])
    assert "access-control-allow-credentials" not in reply.headers  # or it could borrow the browser's saved password


def test_another_origins_preflight_does_not(gateway):
    reply = preflight(gateway, f"{APP}.example.test")
    assert (reply.status_code, "access-control-allow-origin" in reply.headers) == (401, False)


@pytest.mark.parametrize(
    ("fields", "status"), [({}, 200), ({"stream": True}, 200), ({"key": "wrong"}, 401), ({"model": "none"}, 404)]
)
def test_a_listed_page_can_read_answers_streams_and_errors(gateway, fields, status):
    reply = gateway.chat(headers={"origin": APP}, **fields)
    assert (reply.status, reply.headers["access-control-allow-origin"]) == (status, APP)
    assert "x-stoker-request-id" in reply.headers["access-control-expose-headers"]


def test_origins_are_read_as_a_browser_spells_them():
    pasted = ["HTTP://LocalHost:3000/", "https://example.test:443", "http://[::1]:*"]
    assert ServerConfig(cors=pasted).cors == ("http://localhost:3000", "https://example.test", "http://[::1]:*")


@pytest.mark.parametrize("origin", ["localhost:3000", "https://example.test/chat", "null", "http://localhost*"])
def test_what_is_no_origin_is_refused(origin):
    with pytest.raises(ValidationError, match="with no path"):
        ServerConfig(cors=[origin])


@pytest.mark.parametrize("origin", ["*", "https://*", "http://*:3000"])
def test_every_site_may_be_listed_only_with_keys(tmp_path, origin):
    backend = {"engine": "openai-compatible", "url": "http://127.0.0.1:1", "local": True}
    saved = Gateway(tmp_path, {"server": {"cors": [origin]}, "backends": {"small": backend}})
    with pytest.raises(UserError, match="any site"):
        read_config(saved.path, {})


@pytest.mark.parametrize(("encoding", "compress"), COMPRESSORS)
def test_a_compressed_body_is_read(gateway, encoding, compress):
    assert gateway.request("/v1/chat/completions", compress(BODY), {"content-encoding": encoding}).status == 200
    assert gateway.engine.requests[-1].json["messages"] == HELLO


@pytest.mark.parametrize(("encoding", "compress"), COMPRESSORS)
async def test_a_body_of_any_size_unpacks_up_to_the_limit_and_a_cut_one_is_refused(encoding, compress):
    rng, most = random.Random(1), 200_000
    for size in (20, 2**17 - 1, 2**17, most - 1, most + 1):
        body = (rng.randbytes(rng.choice((1000, 30_000))) * 300)[:size]
        packed = compress(body)
        assert await decompressed(packed, encoding.encode(), most) == body[:most]
        if size < most:
            with pytest.raises(Failure, match="Content-Encoding says"):
                await decompressed(packed[:-3], encoding.encode(), most)


def test_a_body_that_unpacks_to_gigabytes_is_too_large(gateway):
    bomb = zstd.compress(bytes(2**24)) * 1000
    assert gateway.request("/v1/chat/completions", bomb, {"content-encoding": "zstd"}).status == 413


@pytest.mark.parametrize("encoding", ["gzip", "deflate", "zstd", "br"])
def test_a_wrong_or_unknown_encoding_is_named(gateway, encoding):
    reply = gateway.request("/stoker/explain", BODY, {"content-encoding": encoding})
    assert (reply.status, encoding in reply.json["error"]["message"]) == (400, True)


@pytest.mark.parametrize("body", [codecs.BOM_UTF8 + BODY, BODY.decode().encode("utf-16")])
def test_a_body_saved_on_windows_is_read(gateway, body):
    assert gateway.request("/v1/chat/completions", body).status == 200


@pytest.mark.parametrize("name", ["authorization", "x-api-key", "api-key", "x-goog-api-key", "x-litellm-api-key"])
def test_a_key_is_taken_from_any_usual_header_and_never_passed_on(gateway, name):
    sent = [KEY, f"Bearer {KEY}", "wrong"]
    assert [gateway.chat(key="unused", headers={name: value}).status for value in sent] == [200, 200, 401]
    assert KEY not in str(gateway.engine.requests[-1].headers)


@pytest.mark.parametrize(
    "path",
    [
        "/chat/completions",
        "/v1//chat/completions",
        "//v1/chat/completions/",
        "/v1/chat/completions?api-version=2024-10-21",
        "/messages",
        "/messages/count_tokens/",
    ],
)
def test_a_nearly_right_path_works(gateway, path):
    assert gateway.request(path, CHAT).status == 200


def test_models_are_found_by_nearly_right_paths_and_names_with_slashes(gateway):
    assert gateway.request("/models/").json["first_id"] == "auto"
    paths = ("/v1/models/org/small", "/v1/models/org%2Fsmall", "/models/org/small/")
    assert [gateway.request(path).json["id"] for path in paths] == ["org/small"] * 3


@pytest.mark.parametrize(
    ("path", "advice"),
    [
        ("/v1/v1/messages", "An Anthropic client adds /v1 itself: drop /v1"),
        ("/api/v1/messages", "with no path"),
        ("/v1/chat/completions/chat/completions", "address and /v1, with nothing more"),
        ("/v1/images/generations", "/docs lists"),
    ],
)
def test_a_wrong_base_url_is_explained(gateway, path, advice):
    reply = gateway.request(path, CHAT)
    assert (reply.status, advice in reply.json["error"]["message"]) == (404, True)


@pytest.mark.parametrize(("status", "stream"), [(200, False), (200, True), (400, False)])
def test_a_providers_request_id_and_rate_limits_reach_the_client_but_not_its_account(gateway, status, stream):
    passed = {"X-Request-Id": "req_1", "x-ratelimit-remaining-tokens": "7"}
    kept = {"set-cookie": "a=b", "openai-organization": "acme", "x-stoker-verdict": "rejected"}
    gateway.engine.script(Turn(status=status, headers=passed | kept))
    reply = gateway.chat(model="big", stream=stream)
    assert (reply.status, {name: reply.headers[name] for name in passed | kept if name in reply.headers}) == (
        status,
        passed,
    )


def test_after_a_failover_the_headers_are_those_of_the_backend_that_answered(gateway):
    gateway.engine.script(Turn(status=500, headers={"x-ratelimit-limit": "1"}), Turn(headers={"x-request-id": "two"}))
    headers = gateway.chat(model="both").headers
    assert (headers["x-request-id"], headers["x-ratelimit-limit"]) == ("two", None)


@pytest.mark.parametrize("path", ["/v1/messages", "/v1/chat/completions"])
@pytest.mark.parametrize(("status", "stream"), [(200, False), (200, True), (400, False), (400, True)])
def test_anthropics_headers_cross_both_ways_in_either_dialect(gateway, path, status, stream):
    passed = {"request-id": "req_1", "anthropic-ratelimit-tokens-remaining": "7"}
    gateway.anthropic_api.script(Turn(status=status, headers=passed))
    reply = gateway.request(path, CHAT | {"model": "claude", "stream": stream}, {"anthropic-workspace-id": "wrkspc_1"})
    assert (reply.status, {name: reply.headers[name] for name in passed}) == (status, passed)
    assert gateway.anthropic_api.requests[-1].headers["anthropic-workspace-id"] == "wrkspc_1"


def test_a_workspace_goes_to_no_other_provider(gateway):
    gateway.request("/v1/messages", CHAT | {"model": "big"}, {"anthropic-workspace-id": "wrkspc_1"})
    assert "anthropic-workspace-id" not in gateway.engine.requests[-1].headers
