import subprocess
import sys

import pytest

from backends.cloud.price_table import listing


def test_a_listing_has_prices_per_million_and_limits():
    sonnet = listing("anthropic/claude-sonnet-4-5")
    assert (sonnet.input, sonnet.output) == (3, 15)
    assert (sonnet.cache_read, sonnet.cache_write, sonnet.cache_write_1h) == (0.3, 3.75, 6)
    assert (sonnet.provider, sonnet.serves, sonnet.tools, sonnet.cache_min_tokens) == ("anthropic", "chat", True, 1024)
    assert sonnet == listing("claude-sonnet-4-5")


@pytest.mark.parametrize(("model", "above"), [("gemini/gemini-2.5-pro", 200_000), ("dashscope/qwen-flash", 256_000)])
def test_long_prompts_have_dearer_tiers(model, above):
    listed = listing(model)
    (tier,) = listed.tiers
    assert tier.above_tokens == above
    assert tier.input > listed.input and tier.output > listed.output and tier.cache_read > listed.cache_read


def test_an_alias_has_the_price_of_its_model():
    assert listing("anthropic/claude-sonnet-latest").input > 0


@pytest.mark.parametrize("model", ["openai/no-such-model", "groq/gpt-5", "cohere/rerank-v3.5", "sample_spec", ""])
def test_a_model_without_a_token_price_at_that_provider_is_not_listed(model):
    assert listing(model) is None


def test_a_write_price_of_zero_does_not_make_written_tokens_free():
    assert listing("deepseek/deepseek-chat").cache_write is None


def test_an_openai_backend_never_imports_litellm():
    program = """
import asyncio, sys
from backends.cloud.provider import Cloud
from backends.config import BackendConfig
cloud = Cloud(BackendConfig(engine="cloud", model="openai/gpt-5"), relay=None)
asyncio.run(cloud.warm())
print(cloud.capabilities.context, "litellm" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True).split() == ["272000", "False"]
