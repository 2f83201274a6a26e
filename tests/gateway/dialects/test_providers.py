"""One conversation with tools and thinking, moved through a scripted copy of every provider in turn."""

import contextlib
import re

import pytest

from tests.support.conversations import CONVERSATIONS, Said
from tests.support.gateways import InThread, local, paid
from tests.support.providers import PROVIDERS, VLLM, Anthropic, Gemini, LMStudio, Ollama, OpenAIResponses
from tests.support.upstreams import Turn

CALLS = [("weather", {"city": "Oslo"}), ("weather", {"city": "Lima"})]


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    """Each copy is behind a route of its own name, and once more as a server of which Stoker knows nothing."""
    with contextlib.ExitStack() as stack:
        copies = {kind.__name__.lower(): stack.enter_context(kind()) for kind in PROVIDERS}
        backends = {}
        for name, copy in copies.items():
            is_engine = isinstance(copy, VLLM | LMStudio | Ollama)
            backends[name] = local(copy) if is_engine else paid(copy, model=copy.name, url=f"{copy.url}/v1")
            needs_own_api = isinstance(copy, Anthropic | OpenAIResponses)
            backends[f"unknown-{name}"] = dict(backends[name]) if needs_own_api else local(copy, model="m")
        routes = {f"to-{name}": {"backends": [name]} for name in backends}
        config = {"backends": backends, "routes": routes}
        yield stack.enter_context(InThread(tmp_path_factory.mktemp("providers"), config)), copies


@pytest.mark.parametrize(("known", "stream"), [(True, True), (False, False)], ids=["known", "unknown"])
@pytest.mark.parametrize("dialect", CONVERSATIONS)
def test_a_conversation_moves_through_every_provider(world, dialect, known, stream):
    """Each takes over in the middle of another's round of calls, and is then sent its own calls back."""
    gateway, copies = world
    conversation = CONVERSATIONS[dialect](gateway).say("What is the weather?")
    for name, copy in copies.items():
        route = f"to-{name}" if known else f"to-unknown-{name}"
        for streams in (stream, not stream):
            copy.default = Turn("I will look.", CALLS, reasoning=f"{name} thinks it over.")
            assert conversation.step(route, streams) == Said("I will look.", CALLS), name
    for name, copy in reversed(copies.items()):
        copy.default = Turn("Sunny.", reasoning="That is all.")
        assert conversation.step(f"to-{name}" if known else f"to-unknown-{name}", stream) == Said("Sunny.", []), name
        conversation.say("And tomorrow?")
    for name, copy in copies.items():
        assert not any(b"stoker:" in each.body or b"c3Rva2Vy" in each.body for each in copy.requests), name
        assert not [each for each in copy.refused if re.search("Invalid `signature`|Corrupted|encrypted", str(each))]


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("dialect", CONVERSATIONS)
@pytest.mark.parametrize(
    ("name", "state"), [("gemini", Gemini.signature("weather")), ("openairesponses", "gAAAA")], ids=["gemini", "openai"]
)
def test_a_provider_that_is_not_sent_chat_gets_its_own_state_back(world, name, state, dialect, stream):
    gateway, copies = world
    copies[name].default = Turn(None, CALLS, reasoning="Let me look.")
    conversation = CONVERSATIONS[dialect](gateway).say("What is the weather?")
    for _ in range(2):
        conversation.step(f"to-{name}", stream)
    assert copies[name].requests[-1].body.count(state.encode()) == 1
