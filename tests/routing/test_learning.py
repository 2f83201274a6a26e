"""What the router makes of verdicts, on made-up outcomes."""

from random import Random
from statistics import median

import pytest

from benchmarks.routing_data import FEEDBACK, FLAWED, PERFECT, Answer, Outcomes, Question, cloud, laptop, made_up
from benchmarks.routing_simulation import Simulation, cloud_share, simulated, verdicts_to_leave
from routing.evidence import Evidence

PAIR = {"laptop": laptop(), "big": cloud("big", 3, 15)}


def question(task=None, **is_right):
    return Question(task, {name: Answer(right, 500, 100) for name, right in is_right.items()})


def firsts(simulation, asked, count):
    return [simulation.serve(asked).tried[0] for _ in range(count)]


@pytest.mark.parametrize(("scenario", "slack"), [(PERFECT, 0), (FLAWED, 0.02)])
def test_checking_and_escalating_matches_the_strongest_model_for_under_half_its_cost(scenario, slack):
    outcomes = made_up(0, models=4, tasks=3, count=1000)
    strongest = max(map(outcomes.cascade, outcomes.profiles))
    score = simulated(outcomes.dealt(scenario, 0), scenario, 0)
    assert score.acceptance >= strongest.acceptance - slack
    assert score.accepted_usd < 0.45 * strongest.accepted_usd


def test_a_tasks_verdicts_count_in_whatever_shape_its_traffic_takes():
    evidence = Evidence()
    evidence.add("laptop", "chat", "sums", good=96, count=100, age=0)
    as_graded, as_batch = (evidence.rate("laptop", shape, "sums", 0.8, 0) for shape in ("chat", "batch"))
    assert as_batch == as_graded == (pytest.approx(0.93, abs=0.01), 100)


def test_feedback_alone_gives_each_task_the_cheapest_backend_that_can_do_it():
    simulation, easy = Simulation(PAIR, FEEDBACK, 0), question("easy", laptop=True, big=True)
    hard = question("hard", laptop=False, big=True)
    went = [firsts(simulation, easy, 1) + firsts(simulation, hard, 1) for _ in range(100)]
    assert went[30:] == [["laptop", "big"]] * 70


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("accepted_before", "delay"), [(0, 0), (0, 20), (20, 0), (100, 0)])
def test_twenty_rejections_move_their_task_and_no_other(accepted_before, delay, seed):
    simulation = Simulation(PAIR, FEEDBACK, seed, delay)
    for task in ["sql", "prose"] * accepted_before:
        simulation.serve(question(task, laptop=True, big=True))
    assert firsts(simulation, question("sql", laptop=False, big=True), delay + 40)[delay + 20 :] == ["big"] * 20
    for task in ("prose", "never seen", None):
        assert firsts(simulation, question(task, laptop=True, big=True), 3) == ["laptop"] * 3


def test_a_backend_that_fails_at_many_tasks_is_not_given_a_new_one():
    simulation = Simulation(PAIR, FEEDBACK, 0, delay=0)
    for task in "abcdef":
        firsts(simulation, question(task, laptop=False, big=True), 5)
    assert firsts(simulation, question("new", laptop=False, big=True), 1) == ["big"]


def test_one_rejection_does_not_send_work_to_the_cloud():
    simulation = Simulation(PAIR, FEEDBACK, 0, delay=0)
    simulation.serve(question(laptop=False, big=True))
    assert firsts(simulation, question(laptop=True, big=True), 50) == ["laptop"] * 50


def test_cheap_long_shots_do_not_use_up_the_attempts():
    profiles = {f"poor-{at}": cloud(f"poor-{at}", 0.01, 0.01) for at in range(5)} | {"big": PAIR["big"]}
    rng = Random(0)
    questions = [
        question(**{name: rng.random() < (0.9 if name == "big" else 0.1) for name in profiles}) for _ in range(500)
    ]
    assert simulated(Outcomes(profiles, questions).dealt(PERFECT, 0), PERFECT, 0).acceptance > 0.88


@pytest.mark.parametrize("tasks", [1, 20])
def test_a_backend_that_gets_worse_is_left_within_100_verdicts(tasks):
    outcomes = made_up(0, models=3, tasks=tasks, count=1500)
    assert median(verdicts_to_leave(outcomes, seed) for seed in range(3)) <= 100


def test_a_backend_that_gets_better_is_found_again():
    simulation = Simulation(PAIR, FEEDBACK, 0, delay=0)
    assert firsts(simulation, question(laptop=False, big=True), 200)[-1] == "big"
    assert firsts(simulation, question(laptop=True, big=True), 3000)[-100:] == ["laptop"] * 100


@pytest.mark.parametrize("stream", [False, True])
def test_without_verdicts_only_malformed_answers_reach_the_cloud(stream):
    clouds = [cloud("tiny", 0.01, 0.02), cloud("top", 15, 75)]
    assert cloud_share(clouds, 0, stream, seed=0) == 0
    assert cloud_share(clouds, 0.02, stream, seed=0) < 0.035


def test_an_outcome_that_is_taken_back_leaves_no_mark():
    evidence = Evidence()
    for task in "abc" * 5:
        evidence.add("model", "chat", task, 1, 1, age=0)
    before = [evidence.rate("model", "chat", task, 0.8, age=0)[0] for task in "ad"]
    for count in (1, -1):
        evidence.add("model", "chat", "a", 0, count, age=0)
    assert [evidence.rate("model", "chat", task, 0.8, age=0)[0] for task in "ad"] == pytest.approx(before, abs=0.001)
