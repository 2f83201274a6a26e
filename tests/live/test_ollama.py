"""Real Ollama, through its own API and through its copy of OpenAI's."""

import contextlib
import json
import os
import re
import subprocess
import urllib.request

import gguf
import pytest
import yaml
from gguf.scripts.gguf_new_metadata import MetadataDetails, copy_with_new_metadata

from backends.models.resolve import resolve_gguf
from backends.models.store import cache_folder
from tests.live.conftest import MODEL, installed
from tests.support.gateways import STOKER, WEATHER, InProcess, free_port, in_order, local, until

pytestmark = pytest.mark.timeout(900)

DEFAULT_CONTEXT = 1024
TEMPLATE = """{{ if .Suffix }}{{ .Prompt }}[gap]{{ .Suffix }}{{ else }}{{ if .Tools }}<|im_start|>system
You can call these tools: {{ range .Tools }}{{ .Function.Name }} {{ end }}<|im_end|>
{{ end }}{{ range .Messages }}<|im_start|>{{ .Role }}
{{ .Content }}{{ range .ToolCalls }}<tool_call>{"name": "{{ .Function.Name }}", "arguments": {{ .Function.Arguments }}}\
</tool_call>{{ end }}<|im_end|>
{{ end }}<|im_start|>assistant
{{ end }}"""
CITY = {"type": "object", "properties": {"city": {"enum": ["Paris"]}}, "required": ["city"]}
TOOL = WEATHER["function"] | {"parameters": CITY}
QUESTION = {"role": "user", "content": "What is the weather in Paris?"}
RESULT = "It is 31 degrees and sunny in Paris. " * 10
GREEDY = {"temperature": 0}


def words(count, word="cat"):
    return {"role": "user", "content": f" {word}" * count}


def with_pooling(source, target):
    """Ollama embeds only with a model whose file says how to pool."""
    pooling = MetadataDetails(gguf.GGUFValueType.UINT32, gguf.PoolingType.MEAN.value)
    copy_with_new_metadata(
        gguf.GGUFReader(source), gguf.GGUFWriter(target, "llama"), {"llama.pooling_type": pooling}, []
    )
    return target


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    return tmp_path_factory.mktemp("ollama")


@pytest.fixture(scope="module")
def ollama(pytestconfig, home):
    binary = installed(pytestconfig, "ollama/bin/ollama")
    host = f"127.0.0.1:{free_port()}"
    env = {
        "HOME": str(home),
        "OLLAMA_HOST": host,
        "OLLAMA_NO_CLOUD": "1",
        "OLLAMA_CONTEXT_LENGTH": str(DEFAULT_CONTEXT),
    }
    weights = resolve_gguf(MODEL)
    models = {
        "small": (weights, TEMPLATE),
        "bare": (weights, re.sub("</?tool_call>", "", TEMPLATE)),  # Ollama then takes plain JSON for a call
        "pooled": (with_pooling(weights, home / "pooled.gguf"), "{{ .Prompt }}"),
    }

    def answers():
        with contextlib.suppress(OSError), urllib.request.urlopen(f"http://{host}/api/version"):
            return True

    with subprocess.Popen([binary, "serve"], env=env, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            until(answers, 60)
            for name, (path, template) in models.items():
                (home / "Modelfile").write_text(f'FROM {path}\nPARAMETER num_thread 1\nTEMPLATE """{template}"""\n')
                subprocess.run([binary, "create", name], cwd=home, env=env, check=True, capture_output=True)
            yield f"http://{host}"
        finally:
            server.terminate()


@pytest.fixture(scope="module")
def desk(ollama, tmp_path_factory):
    backend = {"engine": "ollama", "url": ollama, "model": "small", "context": DEFAULT_CONTEXT + 512}
    with InProcess(tmp_path_factory.mktemp("desk"), {"backends": {"desk": backend}}) as gateway:
        yield gateway


@pytest.mark.parametrize("stream", [False, True])
def test_chat_with_tools(desk, stream):
    def ask(messages, tool_choice):
        chat = desk.openai().chat.completions
        options = {"model": "auto", "messages": messages, "tools": [WEATHER | {"function": TOOL}], **GREEDY}
        options |= {"tool_choice": tool_choice, "max_completion_tokens": 40}
        if not stream:
            return chat.create(**options)
        with chat.stream(**options, stream_options={"include_usage": True}) as events:
            return events.until_done().current_completion_snapshot

    first = ask([QUESTION], "required")
    (call,) = first.choices[0].message.tool_calls
    assert (call.function.name, json.loads(call.function.arguments)) == ("weather", {"city": "Paris"})
    result = {"role": "tool", "tool_call_id": call.id, "content": RESULT}
    second = ask([QUESTION, first.choices[0].message, result], "auto")
    assert second.choices[0].message.content and second.usage.completion_tokens <= 40
    assert second.usage.prompt_tokens > first.usage.prompt_tokens + 100


def test_messages_with_tools_and_thinking_that_the_model_lacks(desk):
    tools = [{"name": "weather", "input_schema": CITY}]
    options = {"model": "auto", "tools": tools, "max_tokens": 40, "extra_body": GREEDY}
    api = desk.anthropic().messages
    with api.stream(**options, messages=[QUESTION], tool_choice={"type": "tool", "name": "weather"}) as events:
        first = events.get_final_message()
    (call,) = first.content
    assert (first.stop_reason, call.name, call.input) == ("tool_use", "weather", {"city": "Paris"})
    result = {"role": "user", "content": [{"type": "tool_result", "tool_use_id": call.id, "content": RESULT}]}
    history = [QUESTION, {"role": "assistant", "content": first.content}, result]
    second = api.create(**options, messages=history, thinking={"type": "adaptive"})
    assert second.content[0].text and second.usage.input_tokens > first.usage.input_tokens + 100


def test_responses_with_tools(desk):
    options = {"model": "auto", "tools": [{"type": "function", **TOOL}], "max_output_tokens": 40, **GREEDY}
    first = desk.openai().responses.create(**options, input=[QUESTION], tool_choice="required")
    (call,) = first.output
    assert (call.name, json.loads(call.arguments)) == ("weather", {"city": "Paris"})
    result = {"type": "function_call_output", "call_id": call.call_id, "output": RESULT}
    second = desk.openai().responses.create(**options, input=[QUESTION, call, result], reasoning={"effort": "high"})
    assert second.output_text and second.usage.input_tokens > first.usage.input_tokens + 100


@pytest.mark.parametrize("stream", [False, True])
def test_a_call_that_ollama_finds_itself(start, ollama, stream):
    gateway = start(backends={"bare": {"engine": "ollama", "url": ollama, "model": "bare", "context": 512}})
    call = {"name": {"const": "weather"}, "arguments": CITY}
    schema = {"type": "object", "properties": call, "required": list(call)}  # so small a model needs this help
    form = {"type": "json_schema", "json_schema": {"name": "call", "schema": schema}}
    reply = gateway.chat([QUESTION], tools=[WEATHER], response_format=form, max_tokens=60, stream=stream, **GREEDY)
    assert b'"arguments":"{\\"city\\":\\"Paris\\"}"' in reply.body and b'"finish_reason":"tool_calls"' in reply.body


def test_an_input_is_embedded_whole_or_is_an_overflow(start, ollama):
    gateway = start(backends={"vectors": {"engine": "ollama", "url": ollama, "model": "pooled", "context": 640}})
    answer = gateway.openai(_strict_response_validation=False).embeddings.create(
        model="auto", input=["A cat.", " cat" * 520]
    )
    assert ([len(each.embedding) for each in answer.data], answer.usage.prompt_tokens > 520) == ([576, 576], True)
    too_long = gateway.request("/v1/embeddings", {"model": "auto", "input": " cat" * 700})
    assert too_long.json["error"]["code"] == "context_length_exceeded"


def test_behind_openais_api_an_input_that_it_cuts_is_an_overflow(start, ollama):
    gateway = start(backends={"it": {"engine": "openai-compatible", "url": ollama, "model": "pooled", "local": True}})
    short, long = (gateway.request("/v1/embeddings", {"model": "it", "input": " cat" * size}) for size in (20, 1500))
    assert (short.status, long.json["error"]["code"]) == (200, "context_length_exceeded")


def test_a_completion_continues_its_text_and_a_suffix_reaches_the_model(desk):
    def complete(**fields):
        body = {"model": "auto", "prompt": "The capital of France is", "max_tokens": 4, **GREEDY, **fields}
        return desk.request("/v1/completions", body).json

    assert "Paris" in complete()["choices"][0]["text"]
    assert complete(suffix=" cat" * 50)["usage"]["prompt_tokens"] > 50


def test_a_prompt_past_its_default_context_is_answered_whole_and_one_past_ours_is_an_overflow(desk):
    assert desk.chat([words(1100)], max_tokens=1).json["usage"]["prompt_tokens"] > 1100
    digits = {"role": "user", "content": "7" * 2000}  # Stoker's estimate is too low to rule it out
    assert desk.chat([digits], max_tokens=1).json["error"]["code"] == "context_length_exceeded"


@pytest.mark.parametrize(
    "messages",
    [
        [words(1100, "dog")],
        [words(1100, "hen"), {"role": "assistant", "content": "Yes."}, QUESTION],
        [*[{"role": "user", "content": "Go."}, {"role": "assistant", "content": "So."}] * 90, QUESTION],
    ],
    ids=["cut", "dropped", "tiny messages"],
)
def test_behind_openais_api_a_prompt_that_it_shortens_is_moved(launch, ollama, engine, messages):
    compatible = {"engine": "openai-compatible", "url": ollama, "model": "small", "local": True, "context": 32768}
    gateway = launch(backends={"desk": compatible, "big": local(engine)}, routes=in_order("desk", "big"))
    reply = gateway.chat(messages, max_tokens=1, stream=True)
    assert reply.body.count(b'"model": "scripted"') == reply.body.count(b"data: {") > 0
    assert [each.get("error") for each in gateway.record(reply.id)["attempts"]] == ["context_overflow", None]
    assert gateway.backend("desk")["context"] == DEFAULT_CONTEXT
    assert "OLLAMA_CONTEXT_LENGTH" in gateway.log


@pytest.mark.usefixtures("ollama")
def test_init_then_serve_answer_from_ollamas_own_file(home, tmp_path):
    env = {name: value for name, value in os.environ.items() if name.startswith(("PATH", "PYTHON", "STOKER"))}
    env |= {"HOME": str(home), "XDG_CACHE_HOME": str(cache_folder().parent), "HF_HOME": str(tmp_path)}
    subprocess.run([STOKER, "init", "--yes"], cwd=tmp_path, env=env, check=True)
    config = yaml.safe_load((tmp_path / "stoker.yaml").read_text())
    assert config["backends"]["local"]["model"] in ("ollama:small:latest", "ollama:bare:latest")

    with InProcess(tmp_path / "served", config, env | {"OLLAMA_MODELS": ""}) as gateway:
        question = [{"role": "user", "content": "What is the capital of France?"}]
        answer = gateway.openai().chat.completions.create(model="auto", messages=question, max_tokens=20, **GREEDY)
        assert "Paris" in answer.choices[0].message.content
        mapped = {each.path for child in gateway.children() for each in child.memory_maps()}
        assert mapped & {str(blob) for blob in home.glob(".ollama/models/blobs/*")}
