"""What agents need around the dialects: strict templates, token counts and the list of models."""

import anthropic
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gateway.dialects.chat.roles import folded
from tests.support.gateways import HELLO, claude, in_order, local
from tests.support.properties import seeded
from tests.support.upstreams import Tokens, Turn

HISTORY = [
    {"role": role, "content": text}
    for role, text in [("system", "a"), ("developer", "b"), ("user", "c"), ("system", "d"), ("user", "e")]
]


def test_a_template_that_refuses_the_roles_is_asked_again_folded_and_remembered(start, engine):
    engine.script(Turn(status=500, error="Conversation roles must alternate user/assistant/user/assistant/..."))
    gateway = start(backends={"small": local(engine)}, routes=in_order("small", max_attempts=1))
    assert [gateway.chat(HISTORY).status for _ in range(2)] == [200, 200]
    strict = [{"role": "system", "content": "a\n\nb"}, {"role": "user", "content": "c\n\nd\n\ne"}]
    assert [request.json["messages"] for request in engine.requests] == [HISTORY, strict, strict]


@seeded
@given(st.lists(st.lists(st.sampled_from(["system", "user", "tool"]), min_size=1, max_size=3), min_size=2, max_size=4))
def test_folding_keeps_every_word_in_order_and_each_turn_extends_the_last(turns):
    roles = [role for turn in turns for role in (*turn, "assistant")]
    messages = [{"role": role, "content": f"w{index}"} for index, role in enumerate(roles)]
    shorter, longer = folded(messages[: -len(turns[-1]) - 2]), folded(messages[:-1])
    assert longer[: len(shorter)] == shorter
    assert [w for m in longer for w in m["content"].split() if w != "."] == [m["content"] for m in messages[:-1]]
    assert "system" not in [message["role"] for message in longer[1:]]


def test_tokens_are_counted_by_anthropic_only_for_a_request_that_would_go_there(start, engine, anthropic_api):
    engine.default = Turn(usage=Tokens(1, 1))
    gateway = start(backends={"small": local(engine), "sonnet": claude(anthropic_api)})
    count = gateway.anthropic().messages.with_raw_response.count_tokens
    messages = [{"role": "user", "content": "word" * 500}]

    estimated = count(model="auto", messages=messages)
    assert (estimated.parse().input_tokens, anthropic_api.requests) == (pytest.approx(500, rel=0.05), [])
    assert gateway.record(estimated.headers["x-stoker-request-id"])["cost_usd"] == 0
    exact = count(model="sonnet", messages=messages).parse().input_tokens
    assert (exact, engine.requests) == (len(anthropic_api.requests[0].body) // 4, [])
    assert count(model="sonnet", messages=HELLO, extra_headers={"x-stoker-local-only": "true"}).parse().input_tokens
    assert len(anthropic_api.requests) == 1


def test_both_sdks_list_the_models_with_each_routes_real_context(start, engine, anthropic_api):
    backends = {"small": local(engine, context=4096), "sonnet": claude(anthropic_api, context=200_000)}
    routes = {"wide": {"backends": list(backends)}, "home": {"backends": list(backends), "on_overflow": "refuse"}}
    gateway = start(backends=backends, routes=routes)
    expected = {"wide": 200_000, "home": 4096, "small": 4096, "sonnet": 200_000}
    assert {model.id: model.max_input_tokens for model in gateway.anthropic().models.list()} == expected
    assert {model.id: model.context_length for model in gateway.openai().models.list()} == expected
    with pytest.raises(anthropic.NotFoundError) as refusal:
        gateway.anthropic().models.retrieve("other")
    assert refusal.value.body["error"]["type"] == "not_found_error"
