"""Fill-in-the-middle on real llama.cpp. Granite has the tokens for it but not the skill, so its prompt is checked."""

import json

import pytest

from gateway.config.starter import STARTER_MODEL
from tests.support.gateways import InProcess

pytestmark = pytest.mark.timeout(1200)

GRANITE = {"engine": "llama.cpp", "model": "ibm-granite/granite-3.1-1b-a400m-instruct", "context": 4096}
PREFIX, SUFFIX = "def ", "(a, b):\n    return a + b\n"
INFILL = {"input_prefix": PREFIX, "input_suffix": SUFFIX, "n_predict": 3, "temperature": 0}


@pytest.fixture(scope="module")
def granite(tmp_path_factory):
    with InProcess(tmp_path_factory.mktemp("granite"), {"backends": {"granite": GRANITE}}) as gateway:
        yield gateway


@pytest.mark.parametrize("stream", [False, True])
def test_infill_puts_both_sides_of_the_cursor_to_the_model(granite, stream):
    reply = granite.request("/infill", INFILL | {"stream": stream})
    pieces = [json.loads(line.removeprefix(b"data: ")) for line in reply.body.splitlines() if line]
    assert pieces[-1]["prompt"].endswith(f"<fim_prefix>{PREFIX}<fim_suffix>{SUFFIX}<fim_middle>")
    assert "".join(piece["content"] for piece in pieces)
    assert granite.record(reply.id)["usage"]["prompt_tokens"] == pieces[-1]["tokens_evaluated"]


@pytest.mark.parametrize("stream", [False, True])
def test_a_completion_with_a_suffix_is_the_same_request(granite, stream):
    native = granite.request("/infill", INFILL | {"cache_prompt": False}).json
    body = {"model": "auto", "prompt": PREFIX, "suffix": SUFFIX, "max_tokens": 3, "temperature": 0, "stream": stream}
    reply = granite.request("/v1/completions", body | {"cache_prompt": False})
    pieces = [json.loads(line.removeprefix(b"data: ")) for line in reply.body.splitlines() if b"{" in line]
    assert "".join(piece["choices"][0]["text"] for piece in pieces) == native["content"]
    assert granite.record(reply.id)["usage"]["prompt_tokens"] == native["tokens_evaluated"]


def test_llama_vim_warms_the_cache_with_other_files(granite):
    extra = [{"filename": "numbers.py", "text": "".join(f"N{n} = {n}\n" for n in range(8))}]
    body = {"input_prefix": "", "input_suffix": "", "input_extra": extra, "prompt": "", "id_slot": 0}
    warming = granite.request("/infill", body | {"n_predict": 0, "samplers": [], "response_fields": [""]})
    reply = granite.request("/infill", body | {"prompt": "N8", "n_predict": 2, "samplers": ["top_k", "infill"]})
    assert (warming.status, warming.json) == (200, {})
    assert granite.record(reply.id)["usage"]["cached_tokens"] > 40


def test_a_model_without_the_tokens_says_so_and_goes_on_serving_chat(launch):
    gateway = launch(backends={"smol": {"engine": "llama.cpp", "model": STARTER_MODEL, "context": 512}})
    replies = [gateway.request("/infill", INFILL) for _ in range(4)]
    assert {(reply.status, b"Infill is not supported" in reply.body) for reply in replies} == {(400, True)}
    assert gateway.chat(max_tokens=1).status == 200
