"""Backends on the real engines that scripts/install-live-tools installs."""

import pytest

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def installed(pytestconfig, path):
    tool = pytestconfig.rootpath / ".tools" / path
    if not tool.exists():
        pytest.fail(f"{tool} is missing: run scripts/install-live-tools", pytrace=False)
    return str(tool)


@pytest.fixture(scope="session")
def sglang_backend(pytestconfig):
    return {
        "engine": "sglang",
        "model": MODEL,
        "context": 4096,
        "python": installed(pytestconfig, "sglang/python"),
        "args": [
            *("--device", "cpu", "--attention-backend", "torch_native"),
            *("--max-total-tokens", "16384"),  # or the cache is sized from the machine's free RAM
            *("--nccl-port", "29517"),  # never bound: naming one skips a search for a free port on all interfaces
        ],
        "env": {"OMP_NUM_THREADS": "1"},
    }


@pytest.fixture(scope="session")
def llama_cpp_python(pytestconfig):
    return {
        "engine": "llama-cpp-python",
        "model": MODEL,
        "context": 2048,
        "python": installed(pytestconfig, "llama-cpp-python/bin/python"),
        "args": ["--n_threads", "1", "--n_threads_batch", "1"],
    }
