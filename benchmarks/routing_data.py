"""Questions whose outcome is known for every model, the checks that are simulated on them, and fixed policies."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from random import Random
from statistics import fmean
from typing import NamedTuple

import numpy

from backends.engines import ENGINES
from benchmarks.cache_data import records
from routing.inputs import EngineTraits, Profile
from routing.price import Price, Rates
from routing.router import REJECTION_CALLS

SETS = ("zeroeval", "bfcl", "mmlu")


class Answer(NamedTuple):
    is_right: bool
    prompt_tokens: int
    output_tokens: int
    passes: bool = True


class Question(NamedTuple):
    task: str | None
    answers: dict[str, Answer]
    """By model."""


class Served(NamedTuple):
    tried: list[str]
    cost_usd: float
    is_accepted: bool


@dataclass(frozen=True)
class Scenario:
    name: str
    has_feedback: bool = False
    has_check: bool = False
    catches: float = 0.0
    """The share of wrong answers that are rejected by the check."""
    false_alarms: float = 0.0
    min_acceptance: float | None = None


PERFECT = Scenario("perfect check", has_check=True, catches=1.0)
FLAWED = Scenario("80% check and feedback", has_feedback=True, has_check=True, catches=0.8, false_alarms=0.05)
FEEDBACK = Scenario("feedback only", has_feedback=True)
UNJUDGED = Scenario("no verdicts")


class Score(NamedTuple):
    acceptance: float
    request_usd: float

    @classmethod
    def of(cls, served: Sequence[Served]) -> Score:
        return cls(fmean(each.is_accepted for each in served), fmean(each.cost_usd for each in served))

    @classmethod
    def mean(cls, scores: Iterable[Score]) -> Score:
        return cls(*map(fmean, zip(*scores, strict=True)))

    @property
    def accepted_usd(self) -> float:
        return self.request_usd / self.acceptance

    def total_usd(self, strongest: Score) -> float:
        """Spend plus rejections, for each request."""
        return self.request_usd + (1 - self.acceptance) * REJECTION_CALLS * strongest.request_usd


@dataclass(frozen=True)
class Outcomes:
    profiles: dict[str, Profile]
    questions: list[Question]

    def dealt(self, scenario: Scenario, seed: int) -> Outcomes:
        """Shuffled, with the check's word on every answer, so that all policies meet the same luck."""
        rng = Random(f"deal {seed}")

        def checked(answer: Answer) -> Answer:
            rejects = scenario.false_alarms if answer.is_right else scenario.catches
            return answer._replace(passes=rng.random() >= rejects)

        shuffled = rng.sample(self.questions, len(self.questions))
        questions = [Question(task, {name: checked(each) for name, each in by.items()}) for task, by in shuffled]
        return Outcomes(self.profiles, questions)

    def cost_usd(self, model: str, answer: Answer) -> float:
        (rates,) = self.profiles[model].price.tiers
        return (answer.prompt_tokens * rates.input + answer.output_tokens * rates.output) / 1e6

    def cascade(self, *models: str) -> Score:
        """Each in turn, until an answer passes."""
        served = []
        for _, answers in self.questions:
            tried = list(models[: next((at + 1 for at, name in enumerate(models) if answers[name].passes), None)])
            cost_usd = sum(self.cost_usd(name, answers[name]) for name in tried)
            served.append(Served(tried, cost_usd, answers[tried[-1]].is_right))
        return Score.of(served)

    def oracle(self) -> Score:
        """The cheapest right answer, or else the cheapest."""
        best = [
            min((not answer.is_right, self.cost_usd(name, answer), name) for name, answer in answers.items())
            for _, answers in self.questions
        ]
        return Score.of([Served([name], cost_usd, not is_wrong) for is_wrong, cost_usd, name in best])


def cloud(name: str, input_usd: float, output_usd: float) -> Profile:
    """Prices are for a million tokens."""
    return Profile(
        name,
        EngineTraits(is_cloud=True),
        name,
        False,
        Price((Rates(input_usd, output_usd, input_usd, input_usd, input_usd),)),
    )


def laptop(name: str = "laptop") -> Profile:
    return Profile(name, EngineTraits(best_for=ENGINES["llama.cpp"].best_for), name, True, Price())


def load(folder: Path, name: str) -> Outcomes:
    """The files give each answer's cost, from which each model's two prices are recovered."""
    rows, profiles = records(folder, name), {}
    for model in rows[0]["outcomes"]:
        table = numpy.array([[row["outcomes"][model][key] for key in ("in", "out", "usd")] for row in rows])
        prices = numpy.linalg.lstsq(table[:, :2], table[:, 2] * 1e6)[0]
        profiles[model] = cloud(model, *(round(float(each), 3) for each in prices))
    questions = [
        Question(row["task"], {model: Answer(bool(o["ok"]), o["in"], o["out"]) for model, o in row["outcomes"].items()})
        for row in rows
    ]
    return Outcomes(profiles, questions)


def made_up(seed: int, models: int, tasks: int, count: int) -> Outcomes:
    """Dearer models are mostly abler, each has its good and bad tasks, and a hard question is hard for all."""
    rng = Random(f"made up {seed}")
    ranks = {f"model-{at}": at / (models - 1) for at in range(models)}
    profiles = {name: cloud(name, 0.03 * 100**rank, 0.12 * 100**rank) for name, rank in ranks.items()}
    able = {name: 0.2 + 1.6 * rank + rng.gauss(0, 0.3) for name, rank in ranks.items()}
    ease = {f"task-{at}": rng.gauss(0, 0.5) for at in range(tasks)}
    skill = {task: {name: able[name] + ease[task] + rng.gauss(0, 0.3) for name in able} for task in ease}
    questions = []
    for task in rng.choices(list(ease), k=count):
        hardness, tokens = rng.gauss(0, 1), rng.randint(100, 900)
        answers = {name: Answer(each > rng.gauss(hardness, 0.8), tokens, 150) for name, each in skill[task].items()}
        questions.append(Question(task if tasks > 1 else None, answers))
    return Outcomes(profiles, questions)
