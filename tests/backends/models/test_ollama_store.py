import json
import os

import pytest

from backends.config import BackendConfig
from backends.engines.gguf_model import fetch_model
from backends.models.errors import ModelError
from backends.models.resolve import resolve_gguf
from tests.support.stores import into_ollama, model_at


@pytest.fixture
def add(tmp_path, monkeypatch):
    monkeypatch.setenv("OLLAMA_MODELS", str(tmp_path))

    def add(name="library/qwen3/latest", jinja="{{ messages }}", **layers):
        return into_ollama(tmp_path, name, model_at(tmp_path / "new.gguf", template=jinja), **layers)

    return add


@pytest.mark.parametrize(
    ("stored", "asked"),
    [
        ("library/qwen3/latest", "qwen3"),
        ("library/qwen3/8b-Q4_K_M", "Qwen3:8b-q4_k_m"),
        ("library/qwen3/8b", "registry.ollama.ai/library/qwen3:8b"),
        ("library/qwen3/8b", "library/qwen3:8b"),
        ("someone/coder/latest", "someone/coder"),
        ("hf.co/unsloth/Qwen3-GGUF/Q8_0", "hf.co/unsloth/Qwen3-GGUF:Q8_0"),
        ("localhost:5000/team/coder/latest", "localhost:5000/team/coder"),
    ],
)
def test_a_name_is_read_as_ollama_reads_it(add, stored, asked):
    add("library/other/latest")
    blob = add(stored)
    assert resolve_gguf(f"ollama:{asked}") == blob


@pytest.mark.parametrize("name", ["qwen3:8b", "", "../../blobs", "*"])
def test_an_unknown_name_lists_what_ollama_has(add, name):
    add()
    with pytest.raises(ModelError, match="name one of: qwen3:latest"):
        resolve_gguf(f"ollama:{name}")


@pytest.mark.usefixtures("add")
def test_an_empty_store_is_named():
    with pytest.raises(ModelError, match="OLLAMA_MODELS"):
        resolve_gguf("ollama:qwen3")


def test_a_half_pulled_model_is_refused(add):
    os.truncate(add(), 5000)
    with pytest.raises(ModelError, match="ollama pull qwen3:latest"):
        resolve_gguf("ollama:qwen3")


@pytest.mark.parametrize(
    ("manifest", "told"),
    [
        ("", "cannot be read"),
        ("[]", "cannot be read"),
        (json.dumps({"layers": [{"mediaType": "application/vnd.ollama.image.model", "digest": "../x"}]}), "be read"),
        ('{"layers": null}', "cloud model"),
    ],
)
def test_a_manifest_without_weights_is_explained(add, tmp_path, manifest, told):
    add()
    next(tmp_path.glob("manifests/*/*/*/*")).write_text(manifest)
    with pytest.raises(ModelError, match=told):
        resolve_gguf("ollama:qwen3")


def test_a_fine_tune_is_never_served_as_its_base(add):
    add(adapter="weights")
    with pytest.raises(ModelError, match="engine: ollama"):
        resolve_gguf("ollama:qwen3")


def test_a_launch_takes_the_projector_and_tells_what_it_leaves_out(add, caplog):
    add(jinja=None, projector="eyes", system="You are a pirate.")
    model = fetch_model(BackendConfig(engine="llama.cpp", model="ollama:qwen3"))
    assert (model.name, model.projector.read_text()) == ("qwen3", "eyes")
    assert "Set `chat_template`" in caplog.text
    assert "without the SYSTEM prompt" in caplog.text
