"""Which saved KV state may be used again, and which is dropped."""

import os
from types import SimpleNamespace

import pytest

from backends.config import BackendConfig
from backends.engines.llama_state import savable
from backends.interface import Prefixes
from backends.launched.state_files import SavedState, StateFiles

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


async def opened(tmp_path, limit_bytes=100):
    files = StateFiles(tmp_path / "kv-state")
    files.configure(["a", "../b"], limit_bytes)
    await files.read()
    await files.tidy()
    files.make_folder()
    return files


async def publish(files, backend, used_at, *prefixes):
    draft = files.folder / "draft"
    draft.write_text(str(used_at) * 10)
    prompt = Prefixes(dict.fromkeys(prefixes, 1))
    state = SavedState(backend=backend, settings="", identity="", prompt=prompt, tokens=1, used_at=used_at)
    await files.publish(draft, state)
    return state


def kept(files):
    return sorted(path.read_text()[0] for path in files.folder.glob("*.kv"))


async def test_a_lower_cap_drops_the_oldest_of_any_backend(tmp_path):
    files = await opened(tmp_path)
    for used_at, name in enumerate(["a", "../b", "a"]):
        await publish(files, name, used_at, used_at)
    assert kept(await opened(tmp_path, 25)) == ["1", "2"]


async def test_a_later_turn_replaces_its_own_state_and_no_other(tmp_path):
    files = await opened(tmp_path)
    for used_at, prefixes in enumerate([(7, 2**64), (7, -(2**64)), (7, 2**64, 9)]):
        await publish(files, "a", used_at, *prefixes)
    assert kept(await opened(tmp_path)) == ["1", "2"]


@pytest.mark.parametrize("label", [b"", b"\xff{", b"[]", b'{"format": 2}', None])
async def test_what_is_not_a_whole_state_of_this_version_is_deleted(tmp_path, label):
    files = await opened(tmp_path)
    whole, other = await publish(files, "a", 1, 1), await publish(files, "a", 2, 2)
    (files.folder / "0123456789abcdef-identity-checksum.kv").write_text("as earlier releases named it")
    if label is None:
        (files.folder / other.file_name).write_text("cut")
    else:
        (files.folder / f"{other.name}.json").write_bytes(label)
    assert [state.name for state in (await opened(tmp_path)).of("a")] == [whole.name]
    assert {path.stem for path in files.folder.iterdir()} == {whole.name}
