from types import SimpleNamespace

import pytest

from backends.config import BackendConfig
from backends.engines.arguments import service_of
from backends.engines.llama_cpp import placement

MOE = SimpleNamespace(header=SimpleNamespace(is_moe=True))


def llama(**settings):
    return BackendConfig(engine="llama.cpp", model="model.gguf", **settings)


@pytest.mark.parametrize(
    ("args", "service"),
    [
        ([], None),
        (["--embeddings", "--pooling", "mean"], "embedding"),
        (["--is-embedding"], "embedding"),
        (["--embedding", "false"], None),
        (["--reranking"], "rerank"),
        (["--embeddings", "--pooling=rank"], "rerank"),
    ],
)
def test_args_tell_what_a_model_serves(args, service):
    assert service_of(llama(args=args)) == service


def test_placement_set_by_hand_is_left_alone():
    assert placement(llama(args=["--n-cpu-moe", "12"], vram="1GiB"), MOE, None, {"--fit"}) == []


def test_a_build_that_cannot_fit_keeps_the_experts_in_ram():
    assert "--cpu-moe" in placement(llama(), MOE, None, {"--cpu-moe"})


@pytest.mark.parametrize(("vram", "margins"), [("6GiB", "4096,2048"), ("100GiB", "256,256")])
def test_a_vram_share_becomes_a_margin_on_each_device(tmp_path, vram, margins):
    binary = tmp_path / "llama-server"
    binary.write_text("#!/bin/sh\necho 'CUDA0: A (9000 MiB, 8192 MiB free)'; echo 'CUDA1: B (9000 MiB, 4096 MiB free)'")
    binary.chmod(0o755)
    assert placement(llama(vram=vram), MOE, binary, {"--fit"})[-2:] == ["--fit-target", margins]
