"""Which saved KV state may be used again, and which is dropped."""

import os
from types import SimpleNamespace

import pytest

from backends.config import BackendConfig
from backends.engines.llama_state import savable
from backends.launched.state_files import StateFiles

LLAMA = {"engine": "llama.cpp", "model": "org/model", "context": 1024}


@pytest.mark.parametrize("change", ["weights", "context", "env"])
def test_state_belongs_to_one_model_and_its_settings(tmp_path, change):
    model = SimpleNamespace(path=tmp_path / "model.gguf", serves="chat", projector=None, context=1024)
    model.path.write_bytes(b"one")

    def identity(**settings):
        return savable(BackendConfig(**LLAMA | settings), model, tmp_path / "server", {"--slot-save-path"}).identity

    before = identity()
    assert identity(vram="1GiB") == before
    if change == "weights":
        os.utime(model.path, (1, 1))
    if change == "context":
        model.context = 2048
    assert identity(env={"LLAMA_ARG_CACHE_TYPE_K": "q8_0"} if change == "env" else {}) != before


async def test_a_lower_cap_drops_the_oldest_of_any_backend(tmp_path):
    files = StateFiles(tmp_path / "kv-state")
    files.configure(["a", "../b"], 100)
    files.make_folder()
    for used_at, name in enumerate(["a", "../b", "a"]):
        files.draft(name).write_text(str(used_at) * 10)
        await files.publish(name, "identity", used_at)
    files.configure(["a", "../b"], 25)
    await files.tidy()
    kept = sorted((tmp_path / "kv-state").iterdir(), key=lambda path: path.stat().st_mtime)
    assert [path.read_text()[0] for path in kept] == ["1", "2"]
