"""What goes in comes out: bytes, usage and errors."""

import json

import openai
import pytest

from tests.support.gateways import HELLO, WEATHER, claude, local, paid
from tests.support.upstreams import NO_USAGE, Tokens, Turn


def test_a_chat_is_answered_with_its_headers_and_record(start, engine):
    engine.script(Turn("Hi there.", usage=Tokens(12, 3, cached=8)))
    gateway = start(backends={"small": local(engine)})

    raw = gateway.openai().chat.completions.with_raw_response.create(model="anything", messages=HELLO)

    assert raw.parse().choices[0].message.content == "Hi there."
    assert (raw.headers["x-stoker-backend"], raw.headers["x-stoker-shape"]) == ("small", "chat")
    record = gateway.record(raw.headers["x-stoker-request-id"])
    assert (record["route"], record["status"], record["cost_basis"]) == ("auto", "ok", "reported")
    assert record["usage"].items() >= {"prompt_tokens": 12, "cached_tokens": 8, "cache_write_tokens": None}.items()
    assert float(raw.headers["x-stoker-cost-usd"]) == pytest.approx(record["cost_usd"], abs=1e-12)
    assert record["cost_usd"] > 0
    assert gateway.metric("stoker_requests_total", backend="small", status="ok") == 1
    assert gateway.metric("stoker_cached_tokens_total") == 8


def test_only_the_model_changes_on_the_way_up_and_nothing_on_the_way_down(start, engine):
    engine.script(Turn(extra={"vendor": {"z": 1, "a": 2}}))
    gateway = start(backends={"small": local(engine, model="real-name")})
    schema = b'{"type": "json_schema", "json_schema": {"schema": {"properties": {"reasoning": {}, "answer": {}}}}}'
    history = b'[{"role":"assistant", "reasoning_content":"caf\\u00e9","content":null},{"role":"user","content":"x"}]'
    body = b'{"novel":1.50,"model":"auto","messages":%b,"response_format":%b}' % (history, schema)

    reply = gateway.request("/v1/chat/completions", body, {"cookie": "mine"}, key="clients-secret")

    assert engine.requests[0].body == body.replace(b'"auto"', b'"real-name"')
    assert b'"vendor": {"z": 1, "a": 2}' in reply.body
    assert not {"authorization", "cookie"} & {name.lower() for name in engine.requests[0].headers}


@pytest.mark.parametrize("asked", [False, True])
def test_a_streams_usage_is_always_obtained_and_shown_only_if_asked(start, engine, asked):
    engine.script(Turn("One two three.", usage=Tokens(40, 3)))
    gateway = start(backends={"small": local(engine)})

    options = {"stream_options": {"include_usage": True}} if asked else {}
    stream = gateway.openai().chat.completions.create(model="auto", messages=HELLO, stream=True, **options)
    chunks = list(stream)

    assert "".join(c.choices[0].delta.content or "" for c in chunks if c.choices) == "One two three."
    assert [chunk.usage.prompt_tokens for chunk in chunks if chunk.usage or not chunk.choices] == [40] * asked
    assert stream.response.headers["x-stoker-backend"] == "small"
    assert gateway.record(stream.response.headers["x-stoker-request-id"])["usage"]["completion_tokens"] == 3


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("provider", ["engine", "openai_api", "anthropic_api"])
def test_tool_calls_and_reasoning_come_back_from_every_kind_of_backend(start, request, provider, stream):
    upstream = request.getfixturevalue(provider)
    calls = [("weather", {"city": "Oslo"}), ("weather", {"city": "Lima"})]
    upstream.script(Turn(None, tool_calls=calls, reasoning="Two cities."))
    configure = {"engine": local, "openai_api": paid, "anthropic_api": claude}[provider]
    chat = start(backends={"it": configure(upstream)}).openai().chat.completions

    if stream:
        with chat.stream(model="auto", messages=HELLO, tools=[WEATHER]) as events:
            message = events.get_final_completion().choices[0].message
    else:
        message = chat.create(model="auto", messages=HELLO, tools=[WEATHER]).choices[0].message

    assert [(call.function.name, json.loads(call.function.arguments)) for call in message.tool_calls] == calls
    assert message.reasoning_content == "Two cities."


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.filterwarnings("ignore:deprecated")
def test_plain_completions(start, engine, stream):
    client = start(backends={"small": local(engine)}).openai(_strict_response_validation=not stream)
    answer = client.completions.create(model="auto", prompt="Once", stream=stream)
    assert "".join(part.choices[0].text for part in (answer if stream else [answer])) == "Hello."


def test_embeddings_and_reranking_go_to_the_backend_that_serves_them(start, engine, second_engine, openai_api):
    gateway = start(
        backends={
            "talk": local(engine, serves="chat"),
            "vectors": local(second_engine, serves="embedding"),
            "sorter": local(openai_api, serves="rerank"),
        }
    )

    embedded = gateway.openai().embeddings.create(model="auto", input=["a", "b"], encoding_format="float")
    ranked = gateway.request("/v1/rerank", {"model": "auto", "query": "q", "documents": ["a", "b"]})

    assert len(embedded.data) == len(ranked.json["results"]) == 2
    assert (ranked.backend, ranked.headers["x-stoker-shape"]) == ("sorter", "embedding")
    assert (len(engine.requests), second_engine.requests[0].path) == (0, "/v1/embeddings")


def test_a_route_with_two_embedding_models_refuses_to_mix_them(start, engine, second_engine):
    gateway = start(backends={"a": local(engine, model="e5"), "b": local(second_engine, model="bge")})
    with pytest.raises(openai.BadRequestError, match="cannot be mixed"):
        gateway.openai().embeddings.create(model="auto", input="a")
    assert gateway.request("/v1/embeddings", {"model": "b", "input": "a"}).backend == "b"


def test_a_model_is_a_route_a_backend_or_an_alias(start, engine, second_engine):
    gateway = start(
        backends={"a": local(engine, context=4096), "b": local(second_engine)},
        routes={"wide": {"backends": ["a"], "aliases": ["gpt-*"]}, "exact": {"backends": ["b"], "aliases": ["gpt-5"]}},
    )
    assert [gateway.chat(model=name).backend for name in ("wide", "b", "gpt-4o", "gpt-5")] == ["a", "b", "a", "b"]
    with pytest.raises(openai.NotFoundError, match="wide, exact, a, b"):
        gateway.openai().chat.completions.create(model="other", messages=HELLO)
    models = gateway.openai().models
    assert [model.id for model in models.list()] == ["wide", "exact", "a", "b"]
    assert models.retrieve("gpt-4o").context_length == 4096


def test_usage_that_was_not_reported_is_marked_as_estimated(start, openai_api):
    openai_api.script(Turn("x" * 400, usage=NO_USAGE))
    gateway = start(backends={"big": paid(openai_api)})
    record = gateway.record(gateway.chat([{"role": "user", "content": "y" * 4000}]).id)
    assert (record["cost_basis"], record["usage"]["cached_tokens"]) == ("estimated", None)
    assert record["cost_usd"] == pytest.approx(1000 * 3e-6 + 100 * 15e-6, rel=0.05)


def nested(depth):
    return b"[" * depth + b"]" * depth


@pytest.mark.parametrize(
    ("body", "status", "says"),
    [
        (b"", 400, "Invalid request body"),
        (b'{"messages": [', 400, "Invalid request body"),
        (b"[]", 400, "Expected `object`"),
        (b'{"model": "auto"}', 400, "`messages` is required"),
        (b'{"messages": []}', 400, "empty"),
        (b'{"messages": [{"role": "user"}, {"content": "x"}]}', 400, "messages[1]"),
        (b'{"messages": [{"role": "user", "content": "\xff"}]}', 400, "messages[0]"),
        (b'{"messages": [{"role": "user"}], "stream": "yes"}', 400, "stream"),
        (b'{"messages": [{"role": "user"}], "x": %b}' % nested(200), 400, "200 deep"),
        (b'{"messages": [{"role": "user", "x": %b}]}' % nested(198), 400, "200 deep"),
        (b'{"messages": [{"role": "user"}], "x": %b}' % nested(1_000_000), 400, "200 deep"),
        (b'{"messages": [%b]}' % b",".join([b'{"role":"user"}'] * 20_001), 400, "20,000"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_bodies_are_refused_with_the_cause_and_recorded(start, engine, body, status, says):
    gateway = start(backends={"small": local(engine)})
    reply = gateway.request("/v1/chat/completions", body)
    assert (reply.status, engine.requests) == (status, [])
    assert says in reply.json["error"]["message"]
    assert gateway.record(reply.id)["status"] == "failed"


def test_a_body_over_the_limit_is_refused_before_it_is_sent(start, engine):
    gateway = start(backends={"small": local(engine)})
    reply = gateway.request("/v1/chat/completions", b"{", {"content-length": str(32 * 2**20 + 1)})
    assert (reply.status, "32 MiB" in reply.json["error"]["message"]) == (413, True)


def test_unknown_paths_and_methods_get_errors_in_the_same_shape(start, engine):
    gateway = start(backends={"small": local(engine)})
    replies = [gateway.request("/v2/chat/completions", {}), gateway.request("/v1/chat/completions")]
    assert [(r.status, r.json["error"]["code"]) for r in replies] == [(404, "not_found"), (405, "method_not_allowed")]
