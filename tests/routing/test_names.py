"""Which backend a client's `model` stands for."""

from random import Random

import pytest

from routing.acceptance import Observation
from routing.names import named
from routing.router import Router
from tests.support.routing import cloud, features, order


@pytest.mark.parametrize(
    ("asked", "wanted", "other"),
    [
        ("claude-opus-4-5", "anthropic/claude-opus-4-5-20251101", "anthropic/claude-opus-4"),
        ("claude-opus-4-5-latest", "anthropic/claude-opus-4-5", "anthropic/claude-opus-4"),
        ("claude-opus-4-5[1m]", "openrouter/anthropic/claude-opus-4.5", "anthropic/claude-haiku-4-5"),
        ("claude-opus-4-5-20251101", "bedrock/us.anthropic.claude-opus-4-5-20251101-v1:0", "anthropic/claude-opus-4-5"),
        ("claude-opus-4-5-20251101", "vertex_ai/claude-opus-4-5@20251101", "anthropic/claude-opus-4-5-20250101"),
        ("gpt-4o-2024-05-13", "openai/gpt-4o-2024-05-13", "openai/gpt-4o"),
        ("gpt-4o", "openai/gpt-4o", "openai/gpt-4o-2024-05-13"),
        ("gpt-4.1", "azure/gpt-4.1", "openai/gpt-5.1"),
        ("azure/gpt-4o", "azure/gpt-4o", "openai/gpt-4o"),
    ],
)
def test_a_name_stands_for_the_closest_model(asked, wanted, other):
    profiles = [cloud(other, 1).profile, cloud(wanted, 1).profile]
    assert [profile.model for profile in named(profiles, asked)] == [wanted]


def test_another_dates_model_is_not_the_one_asked_for():
    assert named([cloud("openai/gpt-4o-2024-05-13", 1).profile], "gpt-4o-2024-08-06") == []


def test_chance_never_puts_a_cheaper_model_before_the_one_asked_for():
    router, rng, asked = Router(), Random(1), features(requested_model="opus")
    router.learn(Observation("being_right", ("opus", "opus"), "chat", None, "", False), 40, 50, 0)
    backends = cloud("haiku", 1), cloud("opus", 5)
    assert {order(*backends, asked=asked, router=router, rng=rng)[0] for _ in range(200)} == {"opus"}
