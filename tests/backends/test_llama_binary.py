import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import platformdirs
import pytest
import rattler

from backends.llama_binary import find_llama_server, supported_flags
from backends.models.errors import ModelError

HELP = """----- common params -----
-ngl,  --gpu-layers, --n-gpu-layers N   layers to offload, unlike --mentioned
                                        --wrapped text
--fim-qwen-1.5b-default                 a preset"""


def write_server(folder, script=f"echo '{HELP}'"):
    folder.mkdir(parents=True, exist_ok=True)
    binary = folder / "llama-server"
    binary.write_text(f"#!/bin/sh\n{script}\n")
    binary.chmod(0o755)
    return binary


@pytest.fixture(autouse=True)
def channel(tmp_path, monkeypatch):
    """A machine with no llama-server, and a stand-in for conda-forge."""
    channel = SimpleNamespace(installs=0, failure=None)

    async def solve(*_, **__):
        return [SimpleNamespace(name=rattler.PackageName("llama.cpp"), version="1", build="cpu", size=1)]

    async def install(_, prefix, **__):
        channel.installs += 1
        write_server(prefix / "bin")
        if channel.failure:
            (prefix / "half-written").touch()
            raise channel.failure

    monkeypatch.setattr(rattler, "solve", solve)
    monkeypatch.setattr(rattler, "install", install)
    monkeypatch.setattr(platformdirs, "user_cache_path", lambda name: tmp_path / name)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    monkeypatch.setitem(sys.modules, "llama_cpp", None)
    return channel


def test_the_config_beats_path_which_beats_llama_cpp_python(tmp_path, monkeypatch, channel):
    bundled = write_server(tmp_path / "site" / "llama_cpp" / "lib")
    (bundled.parents[1] / "__init__.py").write_text("raise RuntimeError('must not be imported')")
    monkeypatch.syspath_prepend(tmp_path / "site")
    monkeypatch.delitem(sys.modules, "llama_cpp")
    assert find_llama_server(None) == bundled
    on_path = write_server(tmp_path / "bin")
    assert find_llama_server(None) == on_path
    configured = write_server(tmp_path / "mine")
    assert find_llama_server(str(configured)) == configured
    assert channel.installs == 0


def test_a_wrong_configured_binary_is_an_error_not_a_fallback(tmp_path):
    write_server(tmp_path / "bin")
    with pytest.raises(ModelError, match=r"typo.*not an executable"):
        find_llama_server(str(tmp_path / "typo"))


def test_the_engine_is_fetched_once_however_many_ask(channel):
    with ThreadPoolExecutor(4) as pool:
        (binary,) = set(pool.map(find_llama_server, [None] * 4))
    assert binary.exists() and channel.installs == 1


def test_a_half_installed_engine_is_replaced(channel):
    channel.failure = RuntimeError("connection reset")
    with pytest.raises(ModelError, match="connection reset"):
        find_llama_server(None)
    channel.failure = None
    assert not (find_llama_server(None).parents[1] / "half-written").exists()
    assert channel.installs == 2


def test_flags_are_those_that_help_defines_not_those_it_mentions(tmp_path):
    expected = {"-ngl", "--gpu-layers", "--n-gpu-layers", "--fim-qwen-1.5b-default"}
    assert supported_flags(write_server(tmp_path)) == expected


def test_a_binary_that_cannot_start_shows_its_complaint(tmp_path):
    with pytest.raises(ModelError, match=r"status 127: no libcuda"):
        supported_flags(write_server(tmp_path, "echo no libcuda >&2; exit 127"))
