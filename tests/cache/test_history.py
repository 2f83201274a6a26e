"""What is remembered of prompts stays bounded, and with its owner."""

import gc

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cache.history import PromptHistory
from cache.prompt import Prompt
from cache.recent import Recent
from cache.similarity import Turn
from gateway.dialects.segments import segment
from tests.support.properties import seeded

MESSAGES = st.tuples(
    st.sampled_from(["system", "user", "assistant", "tool"]), st.sampled_from(["", "a", "10:01", "b 2"])
)
PROMPTS = st.lists(st.lists(MESSAGES, min_size=1, max_size=7), max_size=12)


def see(memory, messages, owner=1, session=None):
    prompt = Prompt.of([segment(role, [text]) for role, text in messages])
    match = memory.match(prompt, 0, owner, session, "new")
    memory.remember(match)
    return match


@seeded
@given(PROMPTS, st.sampled_from([None, "session"]))
def test_any_prompt_is_placed_among_its_own_owners_only(prompts, session):
    memory = PromptHistory()
    for number, messages in enumerate(prompts):
        match = see(memory, messages, number % 2, session)
        if earlier_turn := match.earlier_turn:
            assert earlier_turn.chain[0] == number % 2
            assert earlier_turn.prompt.segments[: match.shared] == match.turn.prompt.segments[: match.shared]


def test_old_turns_are_let_go():
    memory, owner = PromptHistory(max_bytes=100_000), hash("old turns")
    for number in range(300):
        see(memory, [("system", f"Rules {number}"), ("user", f"{number:600}")], owner, f"session {number}")
    assert 5 < sum(type(each) is Turn and each.chain[0] == owner for each in gc.get_objects()) <= 20


@seeded
@given(st.lists(st.integers(0, 40)))
def test_recent_keeps_the_latest_keys_and_at_most_twice_as_many(keys):
    recent = Recent(5)
    for key in keys:
        recent.put(key, key)
    assert [recent.get(key) for key in keys[-5:]] == keys[-5:]
    assert sum(recent.get(key) is not None for key in range(41)) <= 10


@pytest.mark.parametrize(("opening", "continues"), [("hi", False), ("Find why the nightly export fails. " * 3, True)])
def test_a_shared_opening_joins_two_histories_only_if_it_states_a_task(opening, continues):
    def history(*texts):
        return [(("user", "assistant")[at % 2], text) for at, text in enumerate([opening, *texts])]

    memory = PromptHistory()
    see(memory, history("Rain", "And then?", "Snow", "After that?"))

    assert see(memory, history("Cats", "dogs?", "Dogs", "fish?", "Fish", "birds?")).continues == continues
