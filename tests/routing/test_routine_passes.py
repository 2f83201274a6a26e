"""Passes of the built-in checks are learned in batches, without losing one or delaying a failure."""

import random

from msgspec.structs import replace

from routing.acceptance import Observation
from routing.routine_passes import BATCH, LONG_RUN, RoutinePasses

PASSING = Observation("passing", ("small", "model"), "chat", None, "", False)


def after_a_run(length: int, observation: Observation = PASSING) -> RoutinePasses:
    passes = RoutinePasses()
    for _ in range(length):
        passes.due(observation, 1, 1)
    return passes


def test_a_long_run_is_learned_a_batch_at_a_time():
    passes = after_a_run(LONG_RUN)
    assert [each for _ in range(2 * BATCH) for each in passes.due(PASSING, 1, 1)] == [(BATCH, BATCH)] * 2


def test_a_failure_is_learned_at_once_after_the_passes_before_it():
    assert after_a_run(LONG_RUN + 3).due(PASSING, 0, 1) == [(3, 3), (0, 1)]


def test_verdicts_are_never_held():
    for verdict in (replace(PASSING, check_set_id="own"), replace(PASSING, about="being_right")):
        assert after_a_run(LONG_RUN, verdict).due(verdict, 1, 1) == [(1, 1)]


def test_no_outcome_is_lost_or_counted_twice():
    rng, passes = random.Random(0), RoutinePasses()
    outcomes = [*rng.choices([(1, 1), (0, 1), (-1, -1), (5, 5)], [2000, 1, 1, 1], k=20_000), (0, 1)]
    learned = [each for outcome in outcomes for each in passes.due(PASSING, *outcome)]
    assert list(map(sum, zip(*learned, strict=True))) == list(map(sum, zip(*outcomes, strict=True)))
