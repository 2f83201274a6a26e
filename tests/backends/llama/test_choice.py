import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from backends.llama import conda
from backends.llama.binary import supported_flags
from backends.llama.builds import Receipt, keep
from backends.llama.choice import find_llama_server
from backends.llama.machine import instruction_sets
from backends.models.errors import ModelError
from backends.models.store import engines_folder
from tests.backends.llama.scripts import CANNOT_START, server_script, write_program


def write_server(folder, script=None):
    return write_program(folder / "llama-server", script or server_script())


def compiled(script=None, needs=()):
    folder = write_server(engines_folder() / "compiled", script).parent
    return keep(folder, Receipt("source", "1", "cpu", instruction_sets() | set(needs))).binary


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
        supported_flags(write_server(tmp_path, CANNOT_START))


def test_a_build_for_this_processor_beats_the_stopgap():
    conda.install_engine()
    assert compiled() == find_llama_server()


def test_a_build_is_not_even_started_on_a_processor_that_lacks_its_instructions(tmp_path):
    compiled(f"#!/bin/sh\n: > {tmp_path}/started\n", needs=["avx1024"])
    assert find_llama_server() == conda.engine_binary()
    assert not (tmp_path / "started").exists()


def test_a_build_that_no_longer_starts_is_passed_over():
    compiled(CANNOT_START)
    assert find_llama_server() == conda.engine_binary()


def test_a_build_with_a_damaged_receipt_is_passed_over():
    compiled().with_name("build.json").write_text("{")
    assert find_llama_server() == conda.engine_binary()


def test_a_gpu_is_not_given_up_for_a_faster_cpu_build(channel):
    channel.programs["llama-server"] = server_script("CUDA0")
    conda.install_engine()
    compiled()
    assert find_llama_server() == conda.engine_binary()
