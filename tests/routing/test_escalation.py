"""Sticky escalation by itself. tests/gateway/test_checks.py has it through a running Stoker."""

import pytest

from cache.prompt import Prompt, Segment
from routing.escalation import StickyEscalation

CHAT = Prompt.of([Segment("user"), Segment("assistant"), Segment("user")])


def rounds(result):
    one = [Segment("assistant", calls=b"ls"), Segment("tool", text=result)]
    return Prompt.of([Segment("user"), *one * 3])


@pytest.fixture
def escalation():
    return StickyEscalation()


def turn(escalation, prompt=CHAT, repeat_key=None, answered_by="small"):
    """The backends that it had to go above."""
    assessed = escalation.assess("c", prompt, repeat_key)
    escalation.commit("c", assessed)
    if answered_by:
        escalation.answered("c", answered_by, assessed)
    return assessed.backends


def test_a_turn_that_is_asked_for_again_moves_that_turn_only(escalation):
    assert [turn(escalation, repeat_key=key) for key in (1, 1, 2)] == [(), ("small",), ()]


def test_repeats_that_do_not_wait_for_the_answer_are_sampling(escalation):
    turn(escalation, repeat_key=1, answered_by=None)
    assert [turn(escalation, repeat_key=1) for _ in range(2)] == [(), ()]


@pytest.mark.parametrize(
    ("result", "moved"), [(b"No such file", ("small",)), (b"still running", ()), (b"Error while waiting", ("small",))]
)
def test_a_loop_moves_it_and_polling_does_not(escalation, result, moved):
    turn(escalation)
    assert turn(escalation, rounds(result)) == moved


def test_the_new_backend_is_not_blamed_for_the_old_ones_loop(escalation):
    turn(escalation)
    assert [turn(escalation, rounds(b"No such file"), answered_by="big") for _ in range(2)] == [("small",)] * 2


@pytest.mark.parametrize(("rejections", "later"), [(1, ()), (2, ("small",))])
def test_one_rejection_moves_a_turn_and_two_move_the_rest(escalation, rejections, later):
    turn(escalation)
    for number in range(rejections):
        escalation.rejected("c", str(number), "small")
    assert ("small" in turn(escalation), turn(escalation)) == (True, later)


def test_a_rejection_that_is_taken_back_moves_nothing(escalation):
    turn(escalation)
    escalation.rejected("c", "1", "small")
    escalation.accepted("c", "1")
    assert turn(escalation) == ()


def test_a_new_question_that_only_shares_the_key_is_not_moved(escalation):
    for _ in range(2):
        turn(escalation, repeat_key=1)
    assert turn(escalation, Prompt.of([Segment("user")])) == ()


def test_looking_changes_nothing(escalation):
    turn(escalation)
    escalation.rejected("c", "1", "small")
    assert [escalation.assess("c", CHAT, None).backends for _ in range(2)] == [("small",)] * 2
