import contextlib
import os

import pytest

from tests.support.gateways import InProcess, InThread
from tests.support.upstreams import AnthropicUpstream, OpenAIUpstream

# No test reaches GitHub or compiles, unless it says so itself.
os.environ.update(STOKER_LLAMA_RELEASES="off", STOKER_LLAMA_BUILD="off")


@pytest.fixture
def stack():
    with contextlib.ExitStack() as stack:
        yield stack


@pytest.fixture
def engine(stack):
    return stack.enter_context(OpenAIUpstream())


@pytest.fixture
def second_engine(stack):
    return stack.enter_context(OpenAIUpstream())


@pytest.fixture
def openai_api(stack):
    return stack.enter_context(OpenAIUpstream())


@pytest.fixture
def anthropic_api(stack):
    return stack.enter_context(AnthropicUpstream())


@pytest.fixture
def start(stack, tmp_path):
    """Starts a gateway from a config's sections. All of a test's gateways share one state folder."""
    return lambda **config: stack.enter_context(InThread(tmp_path, config))


@pytest.fixture
def launch(stack, tmp_path):
    """The same, as a process."""
    return lambda env=None, **config: stack.enter_context(InProcess(tmp_path, config, env))
