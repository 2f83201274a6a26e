import pytest

from cache.prompt import Prompt, Segment
from routing.shape import Shapes
from routing.speed import Drafts, Speeds, Timing
from tests.support.routing import cloud, engine, features, order


@pytest.mark.parametrize(("shape", "first"), [("chat", "llama"), ("agent", "sglang"), ("batch", "sglang")])
def test_before_any_measurement_each_engine_gets_the_shapes_it_is_made_for(shape, first):
    assert order(engine("sglang", "sglang"), engine("llama"), asked=features(shape=shape))[0] == first


def test_the_default_hourly_price_never_sends_a_request_away_but_the_users_own_does():
    assert order(cloud("tiny", 0.001), engine("laptop"))[0] == "laptop"
    assert order(cloud("tiny", 0.001), engine("laptop", per_hour=0.05))[0] == "tiny"
    assert order(cloud("tiny", 0.001), engine("laptop"), wait_cost_per_hour=1)[0] == "tiny"


def test_a_cheap_model_that_is_mostly_wrong_loses_to_a_dear_one():
    assert order(cloud("poor", 0.01, prior=0.3), cloud("good", 10, prior=0.9)) == ["good", "poor"]
    assert order(cloud("poor", 0.01, prior=0.3), cloud("good", 10, prior=0.9), rejection_cost=0) == ["poor", "good"]


def test_loading_is_in_the_price_and_in_the_first_token():
    assert order(engine("cold", load_seconds=60), engine("warm"))[0] == "warm"
    assert order(engine("cold", load_seconds=60), cloud("big", 3), max_first_token=30) == ["big", "cold"]


def test_the_first_use_rule_narrows_and_any_local_only_rule_binds():
    rules = [
        {"when": {"shape": ["agent", "batch"]}, "use": ["big", "b"]},
        {"when": {"min_prompt_tokens": 1000}, "use": ["a"]},
        {"when": {"task": "private"}, "local_only": True},
    ]
    snapshots = engine("a"), engine("b"), cloud("big", 3)
    assert order(*snapshots, rules=rules, strategy="ordered", asked=features(shape="agent")) == ["big", "b"]
    assert order(*snapshots, rules=rules, strategy="ordered", asked=features(shape="agent", task="private")) == ["b"]
    assert order(*snapshots, rules=rules) == ["a"]


def prompt(*parts):
    return Prompt.of([Segment(role, digest=index, size=4 * tokens) for index, (role, tokens) in enumerate(parts)])


@pytest.mark.parametrize(
    ("parts", "shape"),
    [
        ([("user", 50)], "chat"),
        ([("user", 50), ("assistant", 50), ("user", 10)], "chat"),
        ([("tools", 50), ("user", 10)], "agent"),
        ([("system", 2000), ("user", 10)], "agent"),
        ([("user", 2000), ("assistant", 50), ("user", 10)], "agent"),
        ([("user", 20_000)], "long_context"),
    ],
)
def test_shapes(parts, shape):
    assert Shapes().of(prompt(*parts), now=0) == shape


def test_a_batch_is_concurrent_requests_on_one_prefix_and_then_it_ends():
    shapes, question = Shapes(), prompt(("system", 100), ("user", 10))
    for _ in range(10):
        shapes.enter(question, now=0)
        shapes.leave(question)
    assert shapes.of(question, now=0) == "chat"
    for _ in range(4):
        shapes.enter(question, now=0)
    for _ in range(4):
        shapes.leave(question)
    assert [shapes.of(question, now) for now in (1, 60)] == ["batch", "chat"]


def test_what_drafts_gain_on_edits_is_not_expected_of_other_shapes():
    speeds, profile = Speeds(), engine("llama").profile
    # It reads 400 tokens a second and writes 50. Checking 400 drafted tokens takes 1 s, and 50 plain steps 1 s more.
    speeds.add(profile, "agent", Timing(400, 400, 3.0, 3.0, 1.0, Drafts(400, 350)), now=0)

    assert speeds.of(profile, "agent").decode(200) == pytest.approx(1.0)
    assert speeds.of(profile, "chat").decode(50) == pytest.approx(1.0)


def test_one_keys_batch_does_not_make_anothers_chat_one():
    shapes, question = Shapes(), prompt(("system", 100), ("user", 10))
    for _ in range(4):
        shapes.enter(question, now=0, key="a")
    assert [shapes.of(question, now=0, key=key) for key in "ab"] == ["batch", "chat"]
