"""Fill-in-the-middle: either way of asking, on every form that backends have."""

import json
from dataclasses import replace

import pytest
from openai.types import Completion

from tests.support.gateways import InThread, local, paid
from tests.support.upstream_base import Event, words
from tests.support.upstreams import OpenAIUpstream, Tokens, Turn

MIDDLE = "return a + b"
INFILL = {"input_prefix": "def add(a, b):\n", "prompt": "    ", "input_suffix": "\nadd(1, 2)", "n_predict": 20}
COMPLETION = {"prompt": "def add(a, b):\n    ", "suffix": "\nadd(1, 2)", "max_tokens": 20}
PATHS = {
    "llama": "/infill",
    "mistral": "/v1/fim/completions",
    "deepseek": "/beta/completions",
    "big": "/v1/completions",
}
MISTRALS_FIELDS = {"model", "prompt", "suffix", "stream", "temperature", "top_p", "stop", "max_tokens", "random_seed"}


class Filler(OpenAIUpstream):
    def endpoints(self):
        more = {"/infill": self._infill, "/v1/fim/completions": self._fim, "/beta/completions": self._completion}
        return super().endpoints() | more | {"/api/show": lambda *_: {}, "/api/generate": self._generate}

    def _generate(self, request, turn):
        return {"response": turn.text, "done": True, "done_reason": "stop", "prompt_eval_count": 30, "eval_count": 5}

    def objection(self, request):
        if "/fim/" in request.path and not request.json.keys() <= MISTRALS_FIELDS:
            return "Extra inputs are not permitted"
        return None

    def _fim(self, request, turn):
        request = replace(request, body=json.dumps(request.json | {"stream_options": {"include_usage": True}}))
        return self._chat(request, turn)

    def _infill(self, request, turn):
        tokens = turn.tokens(request)
        last = {"content": "", "stop": True, "stop_type": "eos", "timings": {"cache_n": 4, "prompt_ms": 2.5}}
        last |= {"tokens_evaluated": tokens.prompt, "tokens_predicted": tokens.completion, "tokens_cached": 99}
        if not request.json.get("stream"):
            return last | {"content": turn.text}
        return [*(Event({"content": word, "stop": False}, is_delta=True) for word in words(turn.text)), Event(last)]


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    props = {"default_generation_settings": {"n_ctx": 4096}}
    with Filler(Turn(MIDDLE, usage=Tokens(30, 5)), props=props) as upstream:
        backends = {
            "llama": {"engine": "llama.cpp", "url": upstream.url},
            "sglang": local(upstream, engine="sglang"),
            "mistral": paid(upstream, model="mistral/codestral-latest"),
            "deepseek": paid(upstream, model="deepseek/deepseek-chat", url=f"{upstream.url}/v1"),
            "big": paid(upstream),
            "ollama": local(upstream, engine="ollama", model="coder"),
        }
        routes = {
            "auto": {"backends": ["big"]},
            "code": {"backends": ["sglang", "llama", "mistral"], "strategy": "ordered", "aliases": ["infill"]},
        }
        keys = [
            {"name": "boss", "key": "secret-boss", "admin": True},
            {"name": "ann", "key": "secret-ann", "routes": ["mistral"], "budget": {"usd": 0.01, "per": "day"}},
        ]
        config = {"backends": backends, "routes": routes, "keys": keys}
        with InThread(tmp_path_factory.mktemp("infill"), config) as gateway:
            gateway.upstream = upstream
            yield gateway


def events_of(reply):
    return [json.loads(line[6:]) for line in reply.body.splitlines() if line.startswith(b"data: {")]


def assert_it_was_sent_and_recorded(gateway, backend, reply):
    request, usage = gateway.upstream.requests[-1], gateway.record(reply.id)["usage"]
    sent = request.json
    if backend == "llama":
        found = sent["input_prefix"] + sent.get("prompt", ""), sent["input_suffix"], sent["n_predict"]
    else:
        found = sent["prompt"], sent["suffix"], sent["max_tokens"]
    assert (request.path, found) == (PATHS[backend], tuple(COMPLETION.values()))
    assert (usage["prompt_tokens"], usage["completion_tokens"]) == (30, 5)


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("backend", PATHS)
def test_infill_is_answered_by_every_form(gateway, backend, stream):
    reply = gateway.request("/infill", INFILL | {"model": backend, "stream": stream, "top_k": 40, "seed": -1})
    pieces = events_of(reply) if stream else [reply.json]
    assert "".join(piece["content"] for piece in pieces) == MIDDLE
    assert ([piece["stop"] for piece in pieces].index(True), pieces[-1]["tokens_predicted"]) == (len(pieces) - 1, 5)
    assert reply.headers["x-stoker-left-out"] == (None if backend == "llama" else "top_k")
    assert_it_was_sent_and_recorded(gateway, backend, reply)


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("backend", PATHS)
def test_a_suffix_is_used_by_every_form(gateway, backend, stream):
    options = {"stream": True, "stream_options": {"include_usage": True}} if stream else {}
    reply = gateway.request("/v1/completions", COMPLETION | {"model": backend, "seed": 7, "stop": "\n"} | options)
    pieces = events_of(reply) if stream else [Completion.model_validate(reply.json).model_dump()]
    choices = [choice for piece in pieces for choice in piece["choices"]]
    assert "".join(choice["text"] for choice in choices) == MIDDLE
    assert (choices[-1]["finish_reason"], pieces[-1]["usage"]["total_tokens"]) == ("stop", 35)
    assert_it_was_sent_and_recorded(gateway, backend, reply)


def test_infill_reaches_ollamas_own_api(gateway):
    reply = gateway.request("/infill", INFILL | {"model": "ollama"})
    sent = gateway.upstream.requests[-1].json
    assert (sent["prompt"], sent["suffix"], sent["options"]["num_predict"]) == tuple(COMPLETION.values())
    assert (reply.json["content"], reply.json["tokens_predicted"]) == (MIDDLE, 5)


def test_llama_vim_gets_the_fields_that_it_names_and_the_record_its_counts(gateway):
    extra = [{"filename": "a.py", "text": "x = 1\n" * 9000}]
    wanted = ["content", "timings/prompt_ms", "timings/nothing"]
    reply = gateway.request("/infill", INFILL | {"input_extra": extra, "response_fields": wanted})
    assert (reply.backend, reply.body) == ("llama", b'{"content":"return a + b","timings/prompt_ms":2.5}')
    assert gateway.upstream.requests[-1].json["input_extra"] == extra
    assert gateway.record(reply.id)["usage"]["cached_tokens"] == 4


def test_a_backend_without_a_form_is_passed_over_unless_the_suffix_is_empty(gateway):
    def ask(**fields):
        return gateway.request("/v1/completions", COMPLETION | {"model": "code"} | fields)

    assert (ask().backend, ask(suffix="").backend) == ("llama", "sglang")
    assert "no way to take a suffix" in ask(model="sglang").json["error"]["message"]
    assert "one answer" in ask(n=2).json["error"]["message"]


def test_a_model_without_the_tokens_is_passed_over_and_stays_healthy(gateway):
    for _ in range(4):
        gateway.upstream.script(Turn(status=501, error="Infill is not supported by this model"))
        assert gateway.request("/infill", INFILL).backend == "mistral"
    assert gateway.chat(model="llama").status == 200


def test_warming_the_cache_is_never_paid_for(gateway):
    replies = [gateway.request("/infill", INFILL | {"model": model, "n_predict": 0}) for model in ("llama", "big")]
    assert [reply.status for reply in replies] == [200, 400]


def test_a_key_without_a_model_gets_its_own_route_and_its_budget_limits_the_answer(gateway):
    reply = gateway.request("/infill", INFILL | {"n_predict": -1}, key="secret-ann")
    assert (reply.backend, float(reply.headers["x-stoker-cost-usd"])) == ("mistral", pytest.approx(165e-6))
    assert 0 < gateway.upstream.requests[-1].json["max_tokens"] < 0.01 / 15e-6


def test_a_stream_that_breaks_off_ends_in_an_error(gateway):
    gateway.upstream.script(Turn(MIDDLE, fault="clean_end_after_two"))
    assert "error" in events_of(gateway.request("/infill", INFILL | {"model": "llama", "stream": True}))[-1]


@pytest.mark.parametrize(
    ("path", "body", "named"),
    [
        ("/infill", {"input_prefix": "a"}, "input_suffix"),
        ("/infill", INFILL | {"n_cmpl": 2}, "n_cmpl"),
        ("/v1/completions", COMPLETION | {"model": "llama", "suffix": 1}, "suffix"),
    ],
)
def test_a_bad_field_is_named(gateway, path, body, named):
    reply = gateway.request(path, body)
    assert (reply.status, named in reply.json["error"]["message"]) == (400, True)
