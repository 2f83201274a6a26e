import random

import pytest

from routing.evaluation import Score, recommend
from routing.proof import is_proven


def score(name, right, total=100, usd=1.0):
    return Score(name, {at: at < right for at in range(total)}, usd * total, 1.0)


def test_the_cheapest_that_is_proven_is_recommended():
    choice = recommend([score("big", 99, usd=9), score("mid", 97, usd=3), score("small", 92)], 0.9, 3)
    assert (choice.name, choice.basis, choice.best) == ("mid", "meets_target", "big")
    assert [call.backend for call in choice.close_calls] == ["small"]


def test_where_none_is_proven_the_best_is_recommended():
    choice = recommend([score("big", 93, usd=9), score("small", 50)], 0.9, 2)
    assert (choice.name, choice.basis) == ("big", "none_proven")
    assert [call.backend for call in choice.close_calls] == ["big"]


@pytest.mark.parametrize(("right", "recommended"), [(95, "small"), (93, "small"), (88, "big")])
def test_without_a_target_it_is_the_cheapest_that_is_not_clearly_worse(right, recommended):
    assert recommend([score("big", 95, usd=9), score("small", right)], None, 2).name == recommended


def test_a_backend_that_answered_few_examples_is_not_recommended():
    assert recommend([score("big", 95, usd=9), score("small", 40, total=40)], 0.8, 2).name == "big"


def test_nothing_is_recommended_without_answers():
    assert recommend([score("big", 0, total=0)], 0.9, 1) is None


def test_a_rate_at_the_target_is_too_close_to_settle():
    assert recommend([score("small", 90)], 0.9, 1).close_calls[0].more_labels is None


def test_the_labels_that_are_asked_for_are_the_fewest_that_give_proof():
    rng, close = random.Random(1), 0
    for _ in range(200):
        total = rng.randint(20, 300)
        right = rng.randint(int(0.91 * total) + 1, total)
        for call in recommend([score("small", right, total)], 0.9, 5).close_calls:
            close, enough = close + 1, total + call.more_labels
            assert is_proven(right / total * enough, enough, 0.9, 5)
            assert not is_proven(right / total * (enough - 1), enough - 1, 0.9, 5)
    assert close > 20


@pytest.mark.parametrize(("right", "recommended"), [(93, "big"), (94, "big"), (95, "small")])
def test_where_none_is_proven_a_lucky_cheap_backend_does_not_outrank_the_most_trusted(right, recommended):
    assert recommend([score("big", 92, usd=9), score("small", right)], 0.95, 2).name == recommended
