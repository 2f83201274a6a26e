import pytest

from backends.config import BackendConfig
from backends.engines.arguments import service_of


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
